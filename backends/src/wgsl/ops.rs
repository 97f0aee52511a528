//! Each scalar operation as WGSL with the language's value. Operands are names or literals.
//!
//! A narrow integer is held in an `i32` or a `u32`, already wrapped to its range. An `f16` or a `bf16`
//! is held as its bits, so no shader needs the `f16` feature.

use tegula_ir::scalar::{self, BinOp, Elem, Reducer, Scalar, UnOp};

/// The WGSL type that holds an element.
pub fn holder(elem: Elem) -> &'static str {
    match elem {
        Elem::F32 => "f32",
        Elem::Bool => "bool",
        Elem::F64 | Elem::I64 => unreachable!("a GPU kernel has no 64-bit types"),
        _ if elem.is_signed_int() => "i32",
        _ => "u32",
    }
}

pub fn literal(value: Scalar) -> String {
    let float = f32::from_bits(value.bits as u32);
    match (value.elem, value.as_int()) {
        (Elem::Bool, _) => (value.bits != 0).to_string(),
        (Elem::F32, _) if float.is_normal() || value.bits == 0 => format!("{float:?}f"),
        // A driver may assume that no constant is an infinity, a NaN, a subnormal or a negative zero.
        (Elem::F32, _) => format!("bitcast<f32>({:#x}u | run.zero)", value.bits),
        (Elem::I32, Some(lowest)) if lowest == i32::MIN.into() => format!("i32({lowest})"),
        (elem, Some(signed)) if elem.is_signed_int() => format!("{signed}i"),
        _ => format!("{}u", value.bits),
    }
}

/// The value that `op` leaves any other unchanged by.
pub fn identity(op: BinOp, elem: Elem) -> String {
    literal(match op {
        BinOp::Mul => Reducer::Prod.identity(elem),
        BinOp::Min => Reducer::Min.identity(elem),
        BinOp::Max => Reducer::Max.identity(elem),
        BinOp::And => scalar::unary(UnOp::Not, Scalar::zero(elem)),
        _ => Scalar::zero(elem),
    })
}

/// A `u32` with the bits of a value's holder.
pub fn to_word(elem: Elem, value: &str) -> String {
    match holder(elem) {
        "u32" => value.into(),
        "bool" => format!("u32({value})"),
        _ => format!("bitcast<u32>({value})"),
    }
}

pub fn from_word(elem: Elem, word: &str) -> String {
    match holder(elem) {
        "u32" => word.into(),
        "bool" => format!("({word} != 0u)"),
        holder => format!("bitcast<{holder}>({word})"),
    }
}

/// The narrow element that starts at `bit` of a word.
pub fn from_field(elem: Elem, word: &str, bit: &str) -> String {
    match elem.is_signed_int() {
        true => format!("extractBits(bitcast<i32>({word}), {bit}, {}u)", elem.bits()),
        false => from_word(elem, &format!("extractBits({word}, {bit}, {}u)", elem.bits())),
    }
}

/// Brings the result of an operation in 32 bits back to the range of its type.
fn wrap(elem: Elem, value: String) -> String {
    if elem.is_int() && elem.bits() < 32 {
        format!("extractBits({value}, 0u, {}u)", elem.bits())
    } else {
        value
    }
}

pub fn unary(op: UnOp, elem: Elem, a: &str) -> String {
    let (holder, width) = (holder(elem), elem.bits());
    let own_bits = || format!("extractBits({}, 0u, {width}u)", to_word(elem, a));
    let function = match op {
        UnOp::Neg if holder == "u32" => return wrap(elem, format!("0u - {a}")),
        UnOp::Neg => return wrap(elem, format!("-{a}")),
        UnOp::Not if elem == Elem::Bool => return format!("!{a}"),
        UnOp::Not => return wrap(elem, format!("~{a}")),
        UnOp::Abs => return wrap(elem, format!("abs({a})")),
        UnOp::CountOnes if width < 32 => return format!("{holder}(countOneBits({}))", own_bits()),
        UnOp::LeadingZeros if width < 32 => {
            return format!("{holder}(countLeadingZeros({}) - {}u)", own_bits(), 32 - width);
        }
        UnOp::CountOnes => "countOneBits",
        UnOp::LeadingZeros => "countLeadingZeros",
        UnOp::Sqrt => "sqrt",
        UnOp::Rsqrt => "inverseSqrt",
        UnOp::Floor => "floor",
        UnOp::Ceil => "ceil",
        UnOp::Round => "round",
        UnOp::Trunc => "trunc",
        UnOp::ToBits => "bitcast<u32>",
        UnOp::FromBits => "bitcast<f32>",
        UnOp::IsNan => "is_nan",
        UnOp::Exp => "exp_of",
        UnOp::Expm1 => "expm1_of",
        UnOp::Log => "log_of",
        UnOp::Log1p => "log1p_of",
        UnOp::Log2 => "log2_of",
        UnOp::Sin => "sin_of",
        UnOp::Cos => "cos_of",
        UnOp::Tan => "tan_of",
        UnOp::Tanh => "tanh_of",
        UnOp::Erf => "erf_of",
    };
    format!("{function}({a})")
}

pub fn binary(op: BinOp, elem: Elem, a: &str, b: &str) -> String {
    let holder = holder(elem);
    let infix = |symbol: &str| format!("{a} {symbol} {b}");
    let count = || format!("u32({b} & {})", elem.bits() - 1);
    match op {
        BinOp::Add => wrap(elem, infix("+")),
        BinOp::Sub => wrap(elem, infix("-")),
        BinOp::Mul => wrap(elem, infix("*")),
        BinOp::Div if elem.is_float() => infix("/"),
        BinOp::Rem if elem.is_float() => format!("{a} - {b} * floor({a} / {b})"),
        BinOp::Div => wrap(elem, format!("divide_{holder}({a}, {b})")),
        BinOp::Rem => format!("remainder_{holder}({a}, {b})"),
        BinOp::Min if elem.is_float() => format!("select({a}, {b}, {b} < {a})"),
        BinOp::Max if elem.is_float() => format!("select({a}, {b}, {a} < {b})"),
        BinOp::Min => format!("min({a}, {b})"),
        BinOp::Max => format!("max({a}, {b})"),
        BinOp::And => infix("&"),
        BinOp::Or => infix("|"),
        BinOp::Xor => infix(if elem == Elem::Bool { "!=" } else { "^" }),
        BinOp::Shl => wrap(elem, format!("{a} << {}", count())),
        BinOp::Shr => format!("{a} >> {}", count()),
        BinOp::MulHi => format!("high_half_{holder}({a}, {b})"),
        BinOp::Pow => format!("pow_of({a}, {b})"),
        BinOp::Atan2 => format!("atan2_of({a}, {b})"),
        BinOp::Eq => infix("=="),
        // WGSL's own may be false of a NaN.
        BinOp::Ne if elem.is_float() => format!("!({a} == {b})"),
        BinOp::Ne => infix("!="),
        BinOp::Lt => infix("<"),
        BinOp::Le => infix("<="),
    }
}

/// A quotient or a remainder by a positive constant, where that needs no correction of signs.
pub fn by_constant(op: BinOp, elem: Elem, a: &str, is_natural: bool, by: i64) -> Option<String> {
    let (holder, is_power) = (holder(elem), by.count_ones() == 1);
    match op {
        BinOp::Div if is_power => Some(format!("{a} >> {}u", by.ilog2())),
        BinOp::Rem if is_power => Some(format!("{a} & {}", by - 1)),
        BinOp::Div if is_natural => Some(format!("{holder}(u32({a}) / {by}u)")),
        BinOp::Rem if is_natural => Some(format!("{holder}(u32({a}) % {by}u)")),
        _ => None,
    }
}

pub fn cast(from: Elem, to: Elem, a: &str) -> String {
    match (from, to) {
        _ if from == to => a.into(),
        (Elem::F16, _) => cast(Elem::F32, to, &format!("widen_f16({a})")),
        (Elem::Bf16, _) => cast(Elem::F32, to, &format!("bitcast<f32>({a} << 16u)")),
        (_, Elem::Bool) => binary(BinOp::Ne, from, a, "0"),
        (Elem::I32 | Elem::U32, Elem::Bf16) => format!("round_to_bf16(odd_float_{}({a}))", holder(from)),
        (_, Elem::F16 | Elem::Bf16) => format!("round_to_{to}({})", cast(from, Elem::F32, a)),
        (Elem::F32, _) => {
            let (lowest, highest) = to.int_range().expect("the other types are integers");
            let whole = format!("saturate_{}({a})", holder(to));
            if to.bits() < 32 { format!("clamp({whole}, {lowest}, {highest})") } else { whole }
        }
        _ if from == Elem::Bool || to == Elem::F32 => format!("{}({a})", holder(to)),
        _ if holder(from) == holder(to) => wrap(to, a.into()),
        _ => wrap(to, format!("bitcast<{}>({a})", holder(to))),
    }
}
