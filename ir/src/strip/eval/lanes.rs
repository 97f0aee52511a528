//! What each operation gives in one lane, with subnormals read and written as zero.

use super::Cell;
use crate::strip::{Binary, Compare, Lane, Mem, Shift, Unary};

/// The value of a float lane. Sums, products, quotients and roots of `f32` values, computed in
/// `f64` and rounded again, are correctly rounded.
fn float(lane: Lane, cell: Cell) -> f64 {
    let value = match lane {
        Lane::F32 => f32::from_bits(cell.bits as u32).into(),
        _ => f64::from_bits(cell.bits as u64),
    };
    flush(lane, value)
}

fn flush(lane: Lane, value: f64) -> f64 {
    let least = if lane == Lane::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
    if value.abs() < least { 0f64.copysign(value) } else { value }
}

fn float_bits(lane: Lane, value: f64) -> i64 {
    match lane {
        Lane::F32 => (flush(lane, (value as f32).into()) as f32).to_bits().into(),
        _ => flush(lane, value).to_bits() as i64,
    }
}

fn unsigned(lane: Lane, cell: Cell) -> u64 {
    cell.bits as u64 & u64::MAX >> (64 - lane.bits())
}

/// A result that is defined if it has a value and all its operands are.
fn result(lane: Lane, bits: Option<i64>, operands: &[Cell]) -> Cell {
    let cell = bits.map_or(Cell::UNDEFINED, Cell::new).fit(lane);
    Cell { defined: cell.defined && operands.iter().all(|operand| operand.defined), ..cell }
}

pub fn unary(op: Unary, lane: Lane, a: Cell) -> Cell {
    let apply = |f: fn(f64) -> f64| float_bits(lane, f(float(lane, a)));
    let bits = match op {
        Unary::Sqrt => apply(f64::sqrt),
        Unary::Floor => apply(f64::floor),
        Unary::Ceil => apply(f64::ceil),
        Unary::Round => apply(f64::round_ties_even),
        Unary::Trunc => apply(f64::trunc),
        Unary::Abs => a.bits.wrapping_abs(),
    };
    result(lane, Some(bits), &[a])
}

pub fn binary(op: Binary, lane: Lane, a: Cell, b: Cell) -> Cell {
    let absorbed = |bits: i64, cell: Cell| {
        let decides = [a, cell].contains(&Cell::new(bits));
        let bits = if bits == 0 { a.bits & cell.bits } else { a.bits | cell.bits };
        Cell { bits, defined: decides || a.defined && b.defined }
    };
    let bits = match op {
        Binary::And => return absorbed(0, b),
        Binary::AndNot => return absorbed(0, Cell { bits: !b.bits, ..b }),
        Binary::Or => return absorbed(-1, b),
        Binary::Xor => Some(a.bits ^ b.bits),
        _ if lane.is_float() => Some(float_bits(lane, float_binary(op, float(lane, a), float(lane, b)))),
        _ => int_binary(op, lane, a, b),
    };
    result(lane, bits, &[a, b])
}

fn float_binary(op: Binary, a: f64, b: f64) -> f64 {
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Min if b < a => b,
        Binary::Max if b > a => b,
        Binary::Min | Binary::Max => a,
        _ => unreachable!("{op:?} is not of floats"),
    }
}

fn int_binary(op: Binary, lane: Lane, a: Cell, b: Cell) -> Option<i64> {
    let (x, y, ux, uy, width) = (a.bits, b.bits, unsigned(lane, a), unsigned(lane, b), lane.bits());
    Some(match op {
        Binary::Add => x.wrapping_add(y),
        Binary::Sub => x.wrapping_sub(y),
        Binary::Mul => x.wrapping_mul(y),
        Binary::Div => x.checked_div(y)?,
        Binary::Min => x.min(y),
        Binary::Max => x.max(y),
        Binary::MinU => ux.min(uy) as i64,
        Binary::MaxU => ux.max(uy) as i64,
        Binary::MulHi => (x * y) >> width,
        Binary::MulHiU => ((ux * uy) >> width) as i64,
        Binary::Shift(op) => return (uy < width.into()).then(|| shift(op, lane, a, uy as u8).bits),
        Binary::And | Binary::Or | Binary::Xor | Binary::AndNot => unreachable!("{op:?} is bitwise"),
    })
}

pub fn shift(op: Shift, lane: Lane, a: Cell, count: u8) -> Cell {
    let bits = match op {
        Shift::Left => a.bits << count,
        Shift::Right => a.bits >> count,
        Shift::RightU => (unsigned(lane, a) >> count) as i64,
    };
    result(lane, Some(bits), &[a])
}

/// `±(a * b) ± c`.
pub fn fma(lane: Lane, operands: [Cell; 3], negate_product: bool, negate_addend: bool) -> Cell {
    let [a, b, c] = operands.map(|cell| float(lane, cell));
    let (a, c) = (if negate_product { -a } else { a }, if negate_addend { -c } else { c });
    let value = match lane {
        Lane::F32 => (a as f32).mul_add(b as f32, c as f32).into(),
        _ => a.mul_add(b, c),
    };
    result(lane, Some(float_bits(lane, value)), &operands)
}

pub fn compare(op: Compare, lane: Lane, a: Cell, b: Cell) -> Cell {
    let order = match op {
        Compare::LtU | Compare::LeU => Some(unsigned(lane, a).cmp(&unsigned(lane, b))),
        _ if lane.is_float() => float(lane, a).partial_cmp(&float(lane, b)),
        _ => Some(a.bits.cmp(&b.bits)),
    };
    let holds = order.map_or(op == Compare::Ne, |order| match op {
        Compare::Eq => order.is_eq(),
        Compare::Ne => order.is_ne(),
        Compare::Lt | Compare::LtU => order.is_lt(),
        Compare::Le | Compare::LeU => order.is_le(),
    });
    result(lane.mask(), Some(holds.into()), &[a, b])
}

pub fn select(mask: Cell, then: Cell, otherwise: Cell) -> Cell {
    let chosen = if mask.bits != 0 { then } else { otherwise };
    Cell { defined: chosen.defined && (mask.defined || then == otherwise), ..chosen }
}

pub fn convert(from: Lane, to: Lane, a: Cell) -> Cell {
    let bits = match (from.is_float(), to.is_float()) {
        (true, true) => Some(float_bits(to, float(from, a))),
        (true, false) => {
            let (value, limit) = (float(from, a).trunc(), (1u64 << (to.bits() - 1)) as f64);
            (-limit..limit).contains(&value).then_some(value as i64)
        }
        (false, true) if to == Lane::F32 => Some((a.bits as f32).to_bits().into()),
        (false, true) => Some(float_bits(to, a.bits as f64)),
        (false, false) => Some(a.bits),
    };
    result(to, bits, &[a])
}

/// A subnormal `f16` is kept either way.
pub fn convert_half(to: Lane, a: Cell) -> Cell {
    let bits = match to {
        Lane::F32 => half::f16::from_bits(a.bits as u16).to_f32().to_bits().into(),
        _ => half::f16::from_f32(f32::from_bits(a.bits as u32)).to_bits().into(),
    };
    result(to, Some(bits), &[a])
}

pub fn saturate(mem: Mem, round: bool, a: Cell) -> Cell {
    let value = if round { float(Lane::F32, a).round_ties_even() } else { float(Lane::F32, a) };
    let bits = match mem {
        Mem::I8 => (value as i8).into(),
        Mem::U8 => (value as u8).into(),
        Mem::I16 => (value as i16).into(),
        _ => (value as u16).into(),
    };
    result(Lane::I16, Some(bits), &[a])
}

pub fn zero_extend(from: Lane, a: Cell) -> Cell {
    Cell { bits: unsigned(from, a) as i64, ..a }
}
