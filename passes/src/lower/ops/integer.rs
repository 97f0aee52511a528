//! Integer arithmetic, which wraps and divides downward.

use tegula_ir::scalar::{BinOp, Elem, Scalar};
use tegula_ir::strip::{Binary, Compare, Lane, Shift, Unary};

use super::convert::{int_to_float, low_bits};
use super::vector::Vector;

pub fn is_unsigned(elem: Elem) -> bool {
    elem.is_int() && !elem.is_signed_int()
}

fn width(elem: Elem) -> u8 {
    8 * elem.bytes() as u8
}

/// Extends the low byte again, if `elem` is one.
pub fn wrap(elem: Elem, x: Vector) -> Vector {
    match (elem, x.as_const()) {
        (Elem::U8, Some(bits)) => x.like(i64::from(bits as u8)),
        (Elem::I8, Some(bits)) => x.like(i64::from(bits as i8)),
        (Elem::U8, None) => x & 0xff,
        (Elem::I8, None) => (x << 8).shift(Shift::Right, 8),
        _ => x,
    }
}

pub fn binary<'a>(op: BinOp, elem: Elem, x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    // A `u8` never reaches the sign of its lane, and signed instructions are the quicker ones.
    let unsigned = matches!(elem, Elem::U16 | Elem::U32);
    match op {
        BinOp::Add => wrap(elem, x + y),
        BinOp::Sub => wrap(elem, x - y),
        BinOp::Mul => wrap(elem, multiply(x, y)),
        BinOp::Div => divide(elem, x, y),
        BinOp::Rem => remainder(elem, x, y),
        BinOp::Min => x.binary(if unsigned { Binary::MinU } else { Binary::Min }, y),
        BinOp::Max => x.binary(if unsigned { Binary::MaxU } else { Binary::Max }, y),
        BinOp::And => x & y,
        BinOp::Or => x | y,
        BinOp::Xor => x ^ y,
        BinOp::Shl => wrap(elem, shift(Shift::Left, elem, x, y)),
        BinOp::Shr => shift(right(elem), elem, x, y),
        BinOp::MulHi => x.binary(if unsigned { Binary::MulHiU } else { Binary::MulHi }, y),
        BinOp::Eq => x.eq(y),
        BinOp::Ne => x.ne(y),
        BinOp::Lt => x.compare(if unsigned { Compare::LtU } else { Compare::Lt }, y),
        BinOp::Le => x.compare(if unsigned { Compare::LeU } else { Compare::Le }, y),
        BinOp::Pow | BinOp::Atan2 => unreachable!("{op:?} is not of integers"),
    }
}

fn right(elem: Elem) -> Shift {
    if elem.is_signed_int() { Shift::Right } else { Shift::RightU }
}

fn shift<'a>(op: Shift, elem: Elem, x: Vector<'a>, count: Vector<'a>) -> Vector<'a> {
    let mask = i64::from(width(elem)) - 1;
    match count.as_const() {
        Some(count) => x.shift(op, (count & mask) as u8),
        None => x.binary(Binary::Shift(op), count & mask),
    }
}

/// The logarithm of a power of two.
fn exact_log2(value: i64) -> Option<u8> {
    (value > 0 && value.count_ones() == 1).then(|| value.ilog2() as u8)
}

fn multiply<'a>(x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let (x, y) = if x.as_const().is_some() { (y, x) } else { (x, y) };
    match (y.as_const(), y.as_const().and_then(exact_log2)) {
        (Some(0), _) => y,
        (Some(-1), _) => -x,
        (_, Some(count)) => x << count,
        _ => x * y,
    }
}

/// The value of a constant, read as an `elem`.
fn value(elem: Elem, x: Vector) -> Option<i64> {
    Scalar::int(elem, x.as_const()?).as_int()
}

fn divide<'a>(elem: Elem, x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    match value(elem, y) {
        Some(divisor) if let Some(count) = exact_log2(divisor) => x.shift(right(elem), count),
        Some(divisor @ 1..) if is_unsigned(elem) => divide_by_constant(x, width(elem), divisor),
        Some(divisor @ 1..) if elem != Elem::I64 => {
            // floor(x / d) is !(!x / d) for a negative x.
            let sign = x.shift(Shift::Right, width(elem) - 1);
            divide_by_constant(x ^ sign, width(elem) - 1, divisor) ^ sign
        }
        _ => zero_for_zero(y, wrap(elem, floor_quotient(elem, x, y))),
    }
}

fn remainder<'a>(elem: Elem, x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    match value(elem, y) {
        Some(divisor) if exact_log2(divisor).is_some() => x & (divisor - 1),
        Some(1..) => x - divide(elem, x, y) * y,
        _ => zero_for_zero(y, x - floor_quotient(elem, x, y) * y),
    }
}

fn zero_for_zero<'a>(divisor: Vector<'a>, result: Vector<'a>) -> Vector<'a> {
    match divisor.as_const() {
        Some(0) => divisor,
        Some(_) => result,
        None => divisor.eq(0).select(0, result),
    }
}

/// Wraps to the lane, and is anything for a zero divisor. Up to 32 bits it divides as floats with
/// bits to spare, which cannot round a quotient up to the next integer.
fn floor_quotient<'a>(elem: Elem, x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let floor = |lane| (int_to_float(elem, lane, x) / int_to_float(elem, lane, y)).unary(Unary::Floor);
    match x.lane() {
        Lane::I16 => floor(Lane::F32).convert(Lane::I32).convert(Lane::I16),
        Lane::I32 => low_bits(floor(Lane::F64), Lane::I32),
        _ => {
            let truncated = y.eq(-1).select(-x, x / y);
            let rest = x - truncated * y;
            truncated - ((rest ^ y) >> 63).only_where(rest.ne(0))
        }
    }
}

/// Divides an unsigned value of so many `bits` by the method of Granlund and Montgomery.
fn divide_by_constant(x: Vector, bits: u8, divisor: i64) -> Vector {
    let (width, divisor) = (x.lane().bits() as u8, divisor as u128);
    let reciprocal = |shift: u8| (1u128 << (width + shift)).div_ceil(divisor);
    let suffices = |&shift: &u8| {
        let excess = reciprocal(shift) * divisor - (1 << (width + shift));
        excess <= 1 << (width + shift - bits)
    };
    let longest = divisor.ilog2() as u8;
    match (0..=longest).find(suffices) {
        Some(shift) => x.binary(Binary::MulHiU, reciprocal(shift) as i64) >> shift,
        None => {
            // The reciprocal has one bit more than a lane: add that bit's share without overflow.
            let high = x.binary(Binary::MulHiU, reciprocal(longest + 1) as i64);
            (((x - high) >> 1) + high) >> longest
        }
    }
}

pub fn count_ones(elem: Elem, x: Vector) -> Vector {
    let x = if elem == Elem::I8 { x & 0xff } else { x };
    let every_byte = |byte: i64| byte * 0x0101_0101_0101_0101;
    let pairs = x - ((x >> 1) & every_byte(0x55));
    let nibbles = (pairs & every_byte(0x33)) + ((pairs >> 2) & every_byte(0x33));
    let bytes = (nibbles + (nibbles >> 4)) & every_byte(0x0f);
    let steps = [8, 16, 32].into_iter().filter(|&step| step < width(elem));
    steps.fold(bytes, |sum, step| sum + (sum >> step)) & 0x7f
}

pub fn leading_zeros(elem: Elem, x: Vector) -> Vector {
    let steps = [1, 2, 4, 8, 16, 32].into_iter().filter(|&step| step < width(elem));
    let smeared = steps.fold(x, |x, step| x | (x >> step));
    x.like(i64::from(width(elem))) - count_ones(elem, smeared)
}
