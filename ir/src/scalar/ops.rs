//! The value of each operation. Maths functions come from `libm`, so they are the same on every host.
//!
//! The operands must have a type that the operation is defined on, as `accepts` says.

use half::{bf16, f16};

use super::{BinOp, Elem, Mode, Reducer, Scalar, UnOp};

/// Applies the `f32` or the `f64` form of a function, whichever the operands have.
macro_rules! float {
    ($single:expr, $double:expr, $first:ident $(, $rest:ident)*) => {
        if $first.elem == Elem::F32 {
            Scalar::f32($single(f32::from_bits($first.bits as u32) $(, f32::from_bits($rest.bits as u32))*))
        } else {
            Scalar::f64($double(f64::from_bits($first.bits) $(, f64::from_bits($rest.bits))*))
        }
    };
}

#[inline]
pub fn unary(op: UnOp, a: Scalar) -> Scalar {
    let int = |value| Scalar::int(a.elem, value);
    match op {
        UnOp::Neg if a.elem.is_float() => float!(|x: f32| -x, |x: f64| -x, a),
        UnOp::Abs if a.elem.is_float() => float!(f32::abs, f64::abs, a),
        UnOp::Neg => int(a.widened().wrapping_neg()),
        UnOp::Abs => int(a.widened().wrapping_abs()),
        UnOp::Not if a.elem == Elem::Bool => Scalar::bool(a.bits == 0),
        UnOp::Not => int(!a.widened()),
        UnOp::CountOnes => int(a.bits.count_ones().into()),
        UnOp::LeadingZeros => int((a.bits.leading_zeros() - (64 - a.elem.bits())).into()),
        UnOp::Sqrt => float!(f32::sqrt, f64::sqrt, a),
        UnOp::Rsqrt => float!(|x: f32| 1.0 / x.sqrt(), |x: f64| 1.0 / x.sqrt(), a),
        UnOp::Exp => float!(libm::expf, libm::exp, a),
        UnOp::Expm1 => float!(libm::expm1f, libm::expm1, a),
        UnOp::Log => float!(libm::logf, libm::log, a),
        UnOp::Log1p => float!(libm::log1pf, libm::log1p, a),
        UnOp::Log2 => float!(libm::log2f, libm::log2, a),
        UnOp::Sin => float!(libm::sinf, libm::sin, a),
        UnOp::Cos => float!(libm::cosf, libm::cos, a),
        UnOp::Tan => float!(libm::tanf, libm::tan, a),
        UnOp::Tanh => float!(libm::tanhf, libm::tanh, a),
        UnOp::Erf => float!(libm::erff, libm::erf, a),
        UnOp::Floor => float!(f32::floor, f64::floor, a),
        UnOp::Ceil => float!(f32::ceil, f64::ceil, a),
        UnOp::Round => float!(f32::round_ties_even, f64::round_ties_even, a),
        UnOp::Trunc => float!(f32::trunc, f64::trunc, a),
        UnOp::IsNan => Scalar::bool(a.is_nan()),
        UnOp::ToBits | UnOp::FromBits => Scalar { elem: op.result(a.elem), bits: a.bits },
    }
}

/// Both operands have one type.
#[inline]
pub fn binary(op: BinOp, a: Scalar, b: Scalar) -> Scalar {
    macro_rules! floats {
        ($wrap:path, $a:expr, $b:expr, $pow:path, $atan2:path) => {{
            let (x, y) = ($a, $b);
            match op {
                BinOp::Add => $wrap(x + y),
                BinOp::Sub => $wrap(x - y),
                BinOp::Mul => $wrap(x * y),
                BinOp::Div => $wrap(x / y),
                BinOp::Rem => $wrap(x - y * (x / y).floor()),
                BinOp::Min => $wrap(if y < x { y } else { x }),
                BinOp::Max => $wrap(if y > x { y } else { x }),
                BinOp::Pow => $wrap($pow(x, y)),
                BinOp::Atan2 => $wrap($atan2(x, y)),
                BinOp::Eq => Scalar::bool(x == y),
                BinOp::Ne => Scalar::bool(x != y),
                BinOp::Lt => Scalar::bool(x < y),
                BinOp::Le => Scalar::bool(x <= y),
                _ => unreachable!("`{op}` is not defined on floats"),
            }
        }};
    }
    match a.elem {
        Elem::F32 => {
            let (x, y) = (f32::from_bits(a.bits as u32), f32::from_bits(b.bits as u32));
            floats!(Scalar::f32, x, y, libm::powf, libm::atan2f)
        }
        Elem::F64 => {
            floats!(Scalar::f64, f64::from_bits(a.bits), f64::from_bits(b.bits), libm::pow, libm::atan2)
        }
        elem => Scalar::int(op.result(elem), integer(op, a.widened(), b.widened(), elem.bits())),
    }
}

/// An operation on integers of `width` bits, before the result is wrapped to that width.
#[inline]
pub(crate) fn integer(op: BinOp, a: i64, b: i64, width: u32) -> i64 {
    let inexact_negative = || a.wrapping_rem(b) != 0 && (a < 0) != (b < 0);
    match op {
        BinOp::Add => a.wrapping_add(b),
        BinOp::Sub => a.wrapping_sub(b),
        BinOp::Mul => a.wrapping_mul(b),
        BinOp::Div | BinOp::Rem if b == 0 => 0,
        BinOp::Div => a.wrapping_div(b) - i64::from(inexact_negative()),
        BinOp::Rem => a.wrapping_rem(b) + if inexact_negative() { b } else { 0 },
        BinOp::Min => a.min(b),
        BinOp::Max => a.max(b),
        BinOp::And => a & b,
        BinOp::Or => a | b,
        BinOp::Xor => a ^ b,
        BinOp::Shl => a << (b as u32 % width),
        BinOp::Shr => a >> (b as u32 % width),
        BinOp::MulHi => ((i128::from(a) * i128::from(b)) >> width) as i64,
        BinOp::Eq => (a == b).into(),
        BinOp::Ne => (a != b).into(),
        BinOp::Lt => (a < b).into(),
        BinOp::Le => (a <= b).into(),
        BinOp::Pow | BinOp::Atan2 => unreachable!("`{op}` is not defined on integers"),
    }
}

/// `a * b + c` of floats, rounded once.
#[inline]
pub fn fma(a: Scalar, b: Scalar, c: Scalar) -> Scalar {
    float!(f32::mul_add, f64::mul_add, a, b, c)
}

/// Converts between any two types. A conversion to the same type keeps the bits.
#[inline]
pub fn cast(to: Elem, a: Scalar) -> Scalar {
    if to == a.elem {
        return a;
    }
    match (a.as_float(), to) {
        (Some(x), Elem::Bool) => Scalar::bool(x != 0.0),
        (Some(x), Elem::F32) => Scalar::f32(x as f32),
        (Some(x), Elem::F64) => Scalar::f64(x),
        (Some(x), Elem::F16 | Elem::Bf16) => {
            let near = x as f32;
            to_storage(to, near, f64::from(near).abs().partial_cmp(&x.abs()))
        }
        (Some(x), _) => {
            let (min, max) = to.int_range().expect("the other types are integers");
            Scalar::int(to, (x as i64).clamp(min, max))
        }
        (None, Elem::Bool) => Scalar::bool(a.bits != 0),
        (None, Elem::F32) => Scalar::f32(a.widened() as f32),
        (None, Elem::F64) => Scalar::f64(a.widened() as f64),
        (None, Elem::F16 | Elem::Bf16) => {
            let near = a.widened() as f32;
            to_storage(to, near, Some((near as i128).abs().cmp(&i128::from(a.widened()).abs())))
        }
        (None, _) => Scalar::int(to, a.widened()),
    }
}

/// Rounds a number to `f16` or `bf16`, given the nearest `f32` and how its magnitude compares with
/// the number's. Rounding to odd first keeps the second rounding from seeing a false tie.
fn to_storage(to: Elem, near: f32, order: Option<std::cmp::Ordering>) -> Scalar {
    let odd = f32::from_bits(match order {
        Some(std::cmp::Ordering::Less) => near.to_bits() | 1,
        Some(std::cmp::Ordering::Greater) => (near.to_bits() - 1) | 1,
        _ => near.to_bits(),
    });
    let bits = if to == Elem::F16 { f16::from_f32(odd).to_bits() } else { bf16::from_f32(odd).to_bits() };
    Scalar { elem: to, bits: bits.into() }
}

impl Scalar {
    /// The value of an integer, or 0 or 1 for a `bool`.
    #[inline]
    pub(crate) fn widened(self) -> i64 {
        match self.elem {
            Elem::I32 => (self.bits as i32).into(),
            Elem::I16 => (self.bits as i16).into(),
            Elem::I8 => (self.bits as i8).into(),
            _ => self.bits as i64,
        }
    }

    pub fn is_nan(self) -> bool {
        self.as_float().is_some_and(f64::is_nan)
    }
}

impl UnOp {
    /// Whether the operation is defined on this type.
    pub fn accepts(self, elem: Elem) -> bool {
        match self {
            UnOp::Neg | UnOp::Abs => elem.is_int() || elem.is_float(),
            UnOp::Not => elem.is_int() || elem == Elem::Bool,
            UnOp::CountOnes | UnOp::LeadingZeros => elem.is_int(),
            UnOp::ToBits => elem == Elem::F32,
            UnOp::FromBits => elem == Elem::U32,
            _ => elem.is_float(),
        }
    }
}

impl BinOp {
    /// Whether the operation is defined on two operands of this type.
    pub fn accepts(self, elem: Elem) -> bool {
        match self {
            BinOp::And | BinOp::Or | BinOp::Xor => elem.is_int() || elem == Elem::Bool,
            BinOp::Shl | BinOp::Shr => elem.is_int(),
            BinOp::MulHi => matches!(elem, Elem::I32 | Elem::U32),
            BinOp::Pow | BinOp::Atan2 => elem.is_float(),
            BinOp::Eq | BinOp::Ne => !elem.is_storage(),
            _ => elem.is_int() || elem.is_float(),
        }
    }
}

impl Reducer {
    /// Whether terms of this type can be reduced.
    pub fn accepts(self, term: Elem) -> bool {
        match self {
            Reducer::Any | Reducer::All => term == Elem::Bool,
            _ => term.is_int() || term.is_float(),
        }
    }

    /// The result over no terms of this type: for `argmax` and `argmin`, an `i32` −1.
    pub fn identity(self, term: Elem) -> Scalar {
        let extreme = |sign: f64| cast(term, Scalar::f64(sign * f64::INFINITY));
        match self {
            Reducer::Sum | Reducer::Any => Scalar::zero(term),
            Reducer::Prod | Reducer::All => cast(term, Scalar::i32(1)),
            Reducer::Max => extreme(-1.0),
            Reducer::Min => extreme(1.0),
            Reducer::ArgMax | Reducer::ArgMin => Scalar::i32(-1),
        }
    }
}

impl Mode {
    /// The position that `index` reads on an axis, or `None` where it reads zero.
    #[inline]
    pub fn resolve(self, index: i64, extent: i64) -> Option<i64> {
        match self {
            _ if 0 <= index && index < extent => Some(index),
            _ if extent <= 0 => None,
            Mode::Zero => None,
            Mode::Clamp => Some(index.clamp(0, extent - 1)),
            Mode::Wrap => Some(index.rem_euclid(extent)),
            Mode::Mirror => {
                let period = (2 * extent - 2).max(1);
                let phase = index.rem_euclid(period);
                Some(phase.min(period - phase))
            }
        }
    }
}
