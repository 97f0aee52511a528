//! Arithmetic on sizes that is not linear. It is put in a normal form, so that equal expressions give
//! equal sizes.

use super::{Dim, DimDef, Dims, Size};
use crate::scalar::{self, BinOp, Limits};

/// Products of more factors than this are not flattened: repeated squaring would double the list.
const MAX_FACTORS: usize = 16;

impl Dims {
    /// An integer operation on two sizes, in 64 bits. A comparison gives 0 or 1. The result is linear
    /// where it can be; otherwise it uses a derived dim, the same one for the same expression.
    pub fn apply(&mut self, op: BinOp, a: &Size, b: &Size) -> Size {
        match op {
            BinOp::Add => a.clone() + b,
            BinOp::Sub => a.clone() - b,
            BinOp::Mul => self.product(&[a.clone(), b.clone()]),
            _ => self.fold(op, a, b).unwrap_or_else(|| self.intern(op, a, b)),
        }
    }

    /// `max(size, 0)`: the extent of an axis declared with this size.
    pub fn at_least_zero(&mut self, size: &Size) -> Size {
        // Shortening an axis twice must give the extent that shortening it once by the sum gives.
        if let ([(dim, k @ 1..)], ..0) = (&size.terms[..], size.constant)
            && let DimDef::Derived(BinOp::Max, inner, floor) = &self[*dim].def
            && floor.as_const() == Some(0)
        {
            return self.apply(BinOp::Max, &(inner.clone() * *k + size.constant), &Size::from(0));
        }
        self.apply(BinOp::Max, size, &Size::from(0))
    }

    /// The product of sizes, which is the same for any order and grouping of them.
    pub fn product(&mut self, sizes: &[Size]) -> Size {
        let mut multiple = 1i64;
        let mut factors = Vec::new();
        let mut pending = sizes.to_vec();
        while let Some(size) = pending.pop() {
            let (content, factor) = split_content(size);
            multiple = multiple.saturating_mul(content);
            match factor.as_dim().map(|dim| &self[dim].def) {
                Some(DimDef::Derived(BinOp::Mul, a, b)) if factors.len() + pending.len() < MAX_FACTORS => {
                    pending.extend([a.clone(), b.clone()]);
                }
                _ => factors.extend((!factor.terms.is_empty()).then_some(factor)),
            }
        }
        if multiple == 0 {
            return Size::from(0);
        }
        factors.sort();
        let product =
            factors.into_iter().reduce(|product, factor| self.intern(BinOp::Mul, &product, &factor));
        product.unwrap_or(Size::from(1)) * multiple
    }

    /// The lowest and highest value of a size.
    pub fn limits(&self, size: &Size) -> Limits {
        Limits { min: self.lower(size), max: self.upper(size) }
    }

    fn fold(&mut self, op: BinOp, a: &Size, b: &Size) -> Option<Size> {
        let gap = self.limits(&(b.clone() - a));
        let decided = |yes: bool, no: bool| (yes || no).then(|| Size::from(i64::from(yes)));
        match (op, a.as_const(), b.as_const()) {
            (_, Some(a), Some(b)) => Some(scalar::integer(op, a, b, 64).into()),
            (BinOp::Min | BinOp::Max, ..) if gap.min >= 0 || gap.max <= 0 => {
                let keeps_first = if op == BinOp::Min { gap.min >= 0 } else { gap.max <= 0 };
                Some(if keeps_first { a } else { b }.clone())
            }
            (BinOp::Lt, ..) => decided(gap.min > 0, gap.max <= 0),
            (BinOp::Le, ..) => decided(gap.min >= 0, gap.max < 0),
            (BinOp::Eq, ..) => decided(a == b, gap.min > 0 || gap.max < 0),
            (BinOp::Ne, ..) => decided(gap.min > 0 || gap.max < 0, a == b),
            (BinOp::Shl, _, Some(count @ 0..63)) => Some(a.clone() * (1 << count)),
            (BinOp::Shr, _, Some(count @ 0..63)) => Some(self.apply(BinOp::Div, a, &Size::from(1 << count))),
            (BinOp::Div | BinOp::Rem, _, Some(divisor @ 1..)) => {
                let (whole, rest) = split_multiples(a, divisor);
                let limits = self.limits(&rest);
                let quotient = limits.min.div_euclid(divisor);
                let is_decided = quotient == limits.max.div_euclid(divisor);
                Some(match op {
                    BinOp::Div if is_decided => whole + quotient,
                    BinOp::Div => whole + &self.intern(op, &rest, b),
                    _ if is_decided => rest + quotient.saturating_mul(-divisor),
                    _ => self.intern(op, &rest, b),
                })
            }
            _ => None,
        }
    }

    fn intern(&mut self, op: BinOp, a: &Size, b: &Size) -> Size {
        use BinOp::{And, Eq, Max, Min, Ne, Or, Xor};
        let swap = matches!(op, Min | Max | And | Or | Xor | Eq | Ne) && a.terms < b.terms;
        let (a, b) = if swap { (b, a) } else { (a, b) };
        let Limits { min, max } = Limits::saturating(op, self.limits(a), self.limits(b));
        if min == max {
            return min.into();
        }
        let def = DimDef::Derived(op, a.clone(), b.clone());
        let dims = &mut self.dims;
        (*self.derived.entry(def).or_insert_with_key(|def| dims.push(Dim { def: def.clone(), min, max })))
            .into()
    }
}

/// `size` as a multiple of one whose numbers have no common factor. A constant is a multiple of 1.
fn split_content(mut size: Size) -> (i64, Size) {
    if size.terms.is_empty() {
        return (size.constant, Size::from(1));
    }
    let content =
        size.terms.iter().fold(size.constant.unsigned_abs(), |g, term| gcd(g, term.1.unsigned_abs()));
    let content = i64::try_from(content).unwrap_or(1);
    size.constant /= content;
    size.terms.iter_mut().for_each(|term| term.1 /= content);
    (content, size)
}

/// `(whole, rest)` such that `size` is `whole * divisor + rest`.
fn split_multiples(size: &Size, divisor: i64) -> (Size, Size) {
    let mut whole = Size::from(size.constant.div_euclid(divisor));
    let mut rest = Size::from(size.constant.rem_euclid(divisor));
    for &(dim, k) in &size.terms {
        if k % divisor == 0 { whole.terms.push((dim, k / divisor)) } else { rest.terms.push((dim, k)) }
    }
    (whole, rest)
}

pub(crate) fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
