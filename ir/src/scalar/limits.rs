//! What an integer operation can give, when only the limits of its operands are known.

use super::{BinOp, Elem};

/// The lowest and highest value of an integer, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limits {
    pub min: i64,
    pub max: i64,
}

impl Limits {
    pub fn exactly(value: i64) -> Limits {
        Limits { min: value, max: value }
    }

    /// Every value of an integer type. A `bool` counts as 0 or 1, and a float as any `i64`.
    pub fn of(elem: Elem) -> Limits {
        let other = if elem == Elem::Bool { (0, 1) } else { (i64::MIN, i64::MAX) };
        let (min, max) = elem.int_range().unwrap_or(other);
        Limits { min, max }
    }

    pub fn as_const(self) -> Option<i64> {
        (self.min == self.max).then_some(self.min)
    }

    pub fn contains(self, other: Limits) -> bool {
        self.min <= other.min && other.max <= self.max
    }

    pub fn union(self, other: Limits) -> Limits {
        Limits { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    /// The limits of an operation on two integers of type `elem`, or `None` if it may wrap.
    pub fn binary(op: BinOp, a: Limits, b: Limits, elem: Elem) -> Option<Limits> {
        let (min, max) = unwrapped(op, a, b, elem.bits());
        let limits = Limits { min: min.try_into().ok()?, max: max.try_into().ok()? };
        Limits::of(op.result(elem)).contains(limits).then_some(limits)
    }

    /// The limits of an operation on sizes. One that passes 64 bits stops there, to be refused later.
    pub(crate) fn saturating(op: BinOp, a: Limits, b: Limits) -> Limits {
        let (min, max) = unwrapped(op, a, b, 64);
        let saturate = |value: i128| value.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        Limits { min: saturate(min), max: saturate(max) }
    }
}

type Wide = (i128, i128);

fn unwrapped(op: BinOp, a: Limits, b: Limits, width: u32) -> Wide {
    if let (Some(a), Some(b), BinOp::And | BinOp::Or | BinOp::Xor | BinOp::Rem) =
        (a.as_const(), b.as_const(), op)
    {
        let value = super::integer(op, a, b, width).into();
        return (value, value);
    }
    let (a, b): (Wide, Wide) = ((a.min.into(), a.max.into()), (b.min.into(), b.max.into()));
    let width = i128::from(width);
    let counts = || {
        let is_one_turn = b.0.div_euclid(width) == b.1.div_euclid(width);
        if is_one_turn { (b.0.rem_euclid(width), b.1.rem_euclid(width)) } else { (0, width - 1) }
    };
    let truth = |always: bool, never: bool| (always.into(), (!never).into());
    let (apart, same) = (a.1 < b.0 || b.1 < a.0, a.0 == a.1 && a == b);
    match op {
        BinOp::Add => (a.0 + b.0, a.1 + b.1),
        BinOp::Sub => (a.0 - b.1, a.1 - b.0),
        BinOp::Mul => corners(a, b, |x, y| x * y),
        BinOp::MulHi => corners(a, b, |x, y| (x * y) >> width),
        BinOp::Shl => corners(a, counts(), |x, count| x << count),
        BinOp::Shr => corners(a, counts(), |x, count| x >> count),
        BinOp::Min => (a.0.min(b.0), a.1.min(b.1)),
        BinOp::Max => (a.0.max(b.0), a.1.max(b.1)),
        BinOp::Div => quotient(a, b),
        BinOp::Rem => remainder(a, b),
        BinOp::And | BinOp::Or | BinOp::Xor => bitwise(op, a, b),
        BinOp::Eq => truth(same, apart),
        BinOp::Ne => truth(apart, same),
        BinOp::Lt => truth(a.1 < b.0, b.1 <= a.0),
        BinOp::Le => truth(a.1 <= b.0, b.1 < a.0),
        BinOp::Pow | BinOp::Atan2 => unreachable!("`{op}` is not defined on integers"),
    }
}

/// The range of a function that is monotonic in each operand.
fn corners(a: Wide, b: Wide, f: impl Fn(i128, i128) -> i128) -> Wide {
    let values = [f(a.0, b.0), f(a.0, b.1), f(a.1, b.0), f(a.1, b.1)];
    values.into_iter().fold((values[0], values[0]), |(min, max), value| (min.min(value), max.max(value)))
}

fn quotient(a: Wide, b: Wide) -> Wide {
    let positive = (b.1 > 0).then(|| corners(a, (b.0.max(1), b.1), i128::div_euclid));
    let negative = (b.0 < 0).then(|| corners(a, (b.0, b.1.min(-1)), |x, y| (-x).div_euclid(-y)));
    let zero = (b.0 <= 0 && 0 <= b.1).then_some((0, 0));
    let parts = [positive, negative, zero].into_iter().flatten();
    parts.reduce(|x, y| (x.0.min(y.0), x.1.max(y.1))).unwrap_or((0, 0))
}

fn remainder(a: Wide, b: Wide) -> Wide {
    if b.0 == b.1 && b.0 > 0 && a.0.div_euclid(b.0) == a.1.div_euclid(b.0) {
        return (a.0.rem_euclid(b.0), a.1.rem_euclid(b.0));
    }
    if a.0 >= 0 && a.1 < b.0 {
        return a;
    }
    let (min, max) = ((b.0 + 1).min(0), (b.1 - 1).max(0));
    (min, if a.0 >= 0 { max.min(a.1) } else { max })
}

fn bitwise(op: BinOp, a: Wide, b: Wide) -> Wide {
    // The least 2^k - 1 that is not below `value`.
    let ones = |value: i128| (value.max(0) as u128 + 1).next_power_of_two() as i128 - 1;
    let highest = ones(a.1.max(b.1).max(!a.0.min(b.0)));
    match (op, a.0 >= 0, b.0 >= 0) {
        (BinOp::And, true, true) => (0, a.1.min(b.1)),
        (BinOp::And, true, false) => (0, a.1),
        (BinOp::And, false, true) => (0, b.1),
        (BinOp::And, false, false) => (!highest, a.1.max(b.1)),
        (BinOp::Or, true, true) => (a.0.max(b.0), highest.min(a.1 + b.1)),
        (_, true, true) => (0, highest.min(a.1 + b.1)),
        _ => (!highest, highest),
    }
}
