//! The range of an expression, from the ranges of its operands.

use smallvec::{SmallVec, smallvec};

use super::{Bounds, Interval, Limits, Range};
use crate::expr::{Expr, ExprId, Func};
use crate::scalar::{BinOp, Elem, Mode, UnOp};
use crate::size::{DimDef, Dims, Size};

/// An end whose terms could add up to more is replaced by a limit, so that sums of ends never saturate.
const MAX_END: i64 = 1 << 60;
/// Only ends up to this are multiplied together.
const MAX_FACTOR: i64 = (1 << 30) + 1024;

fn has_range(elem: Elem) -> bool {
    elem.is_int() || elem == Elem::Bool
}

impl Bounds {
    /// The expressions whose ranges [`transfer`](Self::transfer) reads.
    pub(super) fn needs(&self, func: &Func, e: ExprId) -> SmallVec<[ExprId; 2]> {
        match func[e] {
            _ if !has_range(func.elem(e)) => smallvec![],
            Expr::Var(var) => self.binders.get(&var).map_or(smallvec![], |b| smallvec![b.start, b.end]),
            Expr::Unary(_, a) | Expr::Cast(_, a) => smallvec![a],
            Expr::Binary(_, a, b) | Expr::Select(_, a, b) => smallvec![a, b],
            _ => smallvec![],
        }
    }

    pub(super) fn transfer(&mut self, func: &Func, dims: &mut Dims, e: ExprId) -> Range {
        let elem = func.elem(e);
        let any = Limits::of(elem);
        let of = |e| self.known(e).clone();
        let unwrapped = match func[e] {
            _ if !has_range(elem) => return any.into(),
            Expr::Const(value) => return Limits::exactly(value.widened()).into(),
            Expr::Dim(dim) => Some(tighten(dims, Interval::exactly(dim.into()), Limits::of(Elem::I64))),
            Expr::Var(var) => {
                return match (self.given.get(&var), self.binders.get(&var)) {
                    (Some(interval), _) => tighten(dims, interval.clone(), any),
                    (None, Some(binder)) => {
                        let (start, end) = (of(binder.start), of(binder.end));
                        let interval = Interval { lo: start.interval.lo, hi: end.interval.hi + -1 };
                        tighten(dims, interval, Limits { min: start.limits.min, max: end.limits.max - 1 })
                    }
                    (None, None) => any.into(),
                };
            }
            Expr::Load { arg, mode, .. } => {
                let limits = self.args.get(&arg).copied().unwrap_or(any);
                return if mode == Some(Mode::Zero) { limits.union(Limits::exactly(0)) } else { limits }
                    .into();
            }
            Expr::Unary(op, a) if has_range(func.elem(a)) => self.unary(dims, op, of(a), elem),
            Expr::Binary(op, a, b) if has_range(func.elem(a)) => {
                self.binary(dims, op, of(a), of(b), func.elem(a))
            }
            Expr::Select(_, a, b) => {
                let (a, b) = (of(a), of(b));
                let lo = self.least(dims, &a.interval.lo, &b.interval.lo);
                let hi = self.greatest(dims, &a.interval.hi, &b.interval.hi);
                return tighten(dims, Interval { lo, hi }, a.limits.union(b.limits));
            }
            Expr::Cast(_, a) if has_range(func.elem(a)) && elem != Elem::Bool => Some(of(a)),
            _ => None,
        };
        match unwrapped {
            Some(range) if self.fits(dims, &range, any) => {
                let limits =
                    Limits { min: range.limits.min.max(any.min), max: range.limits.max.min(any.max) };
                tighten(dims, range.interval, limits)
            }
            _ => Range { may_wrap: true, ..any.into() },
        }
    }

    fn fits(&mut self, dims: &Dims, range: &Range, limits: Limits) -> bool {
        (limits.min <= range.limits.min || self.size_le(dims, &limits.min.into(), &range.interval.lo))
            && (range.limits.max <= limits.max || self.size_le(dims, &range.interval.hi, &limits.max.into()))
    }

    /// The range of an operation before it is wrapped to its type, unless that is too wide to hold.
    fn unary(&mut self, dims: &mut Dims, op: UnOp, a: Range, elem: Elem) -> Option<Range> {
        let mut taken_from =
            |value| self.binary(dims, BinOp::Sub, Limits::exactly(value).into(), a.clone(), elem);
        match op {
            UnOp::Neg => taken_from(0),
            UnOp::Not => taken_from(if elem.is_signed_int() { -1 } else { Limits::of(elem).max }),
            UnOp::Abs => {
                let negated = taken_from(0)?;
                let larger = self.binary(dims, BinOp::Max, a, negated, Elem::I64)?;
                self.binary(dims, BinOp::Max, larger, Limits::exactly(0).into(), Elem::I64)
            }
            UnOp::CountOnes | UnOp::LeadingZeros => Some(Limits { min: 0, max: elem.bits().into() }.into()),
            _ => None,
        }
    }

    fn binary(&mut self, dims: &mut Dims, op: BinOp, a: Range, b: Range, elem: Elem) -> Option<Range> {
        if let (BinOp::Shl | BinOp::Shr, Some(count)) = (op, b.limits.as_const())
            && let count @ 0..63 = count.rem_euclid(elem.bits().into())
        {
            let op = if op == BinOp::Shl { BinOp::Mul } else { BinOp::Div };
            return self.binary(dims, op, a, Limits::exactly(1 << count).into(), elem);
        }
        let uses_width = matches!(op, BinOp::Shl | BinOp::Shr | BinOp::MulHi);
        let limits = Limits::binary(op, a.limits, b.limits, if uses_width { elem } else { Elem::I64 })?;
        let (a, b) = (a.interval, b.interval);
        if [&a.lo, &a.hi, &b.lo, &b.hi].iter().all(|end| end.terms.is_empty()) {
            return Some(limits.into());
        }
        let interval = match (a.as_exact(), b.as_exact()) {
            _ if op.is_comparison() => return Some(self.compare(dims, op, &a, &b).unwrap_or(limits).into()),
            (Some(a), Some(b)) if !uses_width && !matches!(op, BinOp::Min | BinOp::Max) => {
                Some(Interval::exactly(dims.apply(op, a, b)))
            }
            _ => self.ends(dims, op, a, b),
        };
        Some(interval.map_or(limits.into(), |interval| tighten(dims, interval, limits)))
    }

    fn compare(&mut self, dims: &Dims, op: BinOp, a: &Interval, b: &Interval) -> Option<Limits> {
        let mut below = |a: &Interval, b: &Interval, by| self.size_le(dims, &(a.hi.clone() + by), &b.lo);
        let (always, never) = match op {
            BinOp::Lt => (below(a, b, 1), below(b, a, 0)),
            BinOp::Le => (below(a, b, 0), below(b, a, 1)),
            _ => {
                let (same, apart) = (below(a, b, 0) && below(b, a, 0), below(a, b, 1) || below(b, a, 1));
                if op == BinOp::Eq { (same, apart) } else { (apart, same) }
            }
        };
        (always || never).then(|| Limits::exactly(always.into()))
    }

    /// The ends of a result, where sizes can say more than limits do.
    fn ends(&mut self, dims: &mut Dims, op: BinOp, a: Interval, b: Interval) -> Option<Interval> {
        let zero = Size::from(0);
        let constant = |interval: &Interval| interval.as_exact()?.as_const();
        let (a_natural, b_natural) = (self.size_le(dims, &zero, &a.lo), self.size_le(dims, &zero, &b.lo));
        let (lo, hi) = match (op, constant(&a), constant(&b)) {
            (BinOp::Add, ..) => (a.lo + &b.lo, a.hi + &b.hi),
            (BinOp::Sub, ..) => (a.lo - &b.hi, a.hi - &b.lo),
            (BinOp::Min, ..) => (self.least(dims, &a.lo, &b.lo), self.least(dims, &a.hi, &b.hi)),
            (BinOp::Max, ..) => (self.greatest(dims, &a.lo, &b.lo), self.greatest(dims, &a.hi, &b.hi)),
            (BinOp::Mul, _, Some(k)) => return Some(scale(a, k)),
            (BinOp::Mul, Some(k), _) => return Some(scale(b, k)),
            (BinOp::Mul, ..) => {
                let mut corners = Vec::new();
                for (x, y) in [(&a.lo, &b.lo), (&a.hi, &b.hi), (&a.lo, &b.hi), (&a.hi, &b.lo)] {
                    corners.push(expand_product(dims, x, y)?);
                    if let ([lo, hi], true) = (&corners[..], a_natural && b_natural) {
                        return Some(Interval { lo: lo.clone(), hi: hi.clone() });
                    }
                }
                let lo = corners.iter().cloned().reduce(|x, y| self.least(dims, &x, &y))?;
                (lo, corners.into_iter().reduce(|x, y| self.greatest(dims, &x, &y))?)
            }
            (BinOp::Div, _, Some(k)) if k != 0 => {
                let (a, k) = (scale(a, k.signum()), Size::from(k.checked_abs()?));
                (dims.apply(op, &a.lo, &k), dims.apply(op, &a.hi, &k))
            }
            (BinOp::Div, ..) if a_natural && b_natural => (zero, self.quotient_end(dims, a.hi, &b)),
            (BinOp::Rem, ..) => {
                let last = b.hi + -1;
                if a_natural && self.size_le(dims, &(a.hi.clone() + 1), &b.lo) {
                    return Some(a);
                }
                let hi = self.greatest(dims, &last, &zero);
                let lo = self.least(dims, &(b.lo + 1), &zero);
                (lo, if a_natural { self.least(dims, &hi, &a.hi) } else { hi })
            }
            (BinOp::And, ..) if a_natural && b_natural => (zero, self.least(dims, &a.hi, &b.hi)),
            (BinOp::And | BinOp::Shr, ..) if a_natural => (zero, a.hi),
            (BinOp::And, ..) if b_natural => (zero, b.hi),
            _ => return None,
        };
        Some(Interval { lo, hi })
    }

    /// The most that dividing a number from 0 to `most` by one that is not negative can give.
    fn quotient_end(&mut self, dims: &mut Dims, most: Size, divisor: &Interval) -> Size {
        let count = (most.clone() + 1).as_dim().map(|dim| dims[dim].def.clone());
        match (count, divisor.as_exact(), divisor.lo.as_const()) {
            // `k / M` for `k < N * M`, as in taking a flat position apart.
            (Some(DimDef::Derived(BinOp::Mul, a, b)), Some(divisor), _) if *divisor == a || *divisor == b => {
                let other = if *divisor == a { b } else { a };
                self.greatest(dims, &(other + -1), &Size::from(0))
            }
            (_, _, Some(1..)) => dims.apply(BinOp::Div, &most, &divisor.lo),
            _ => most,
        }
    }

    /// The smaller of two sizes: one of them where the assumptions decide it, or else a derived dim.
    pub fn least(&mut self, dims: &mut Dims, a: &Size, b: &Size) -> Size {
        self.ordered(dims, a, b).map_or_else(|| dims.apply(BinOp::Min, a, b), |(low, _)| low.clone())
    }

    /// The larger of two sizes: one of them where the assumptions decide it, or else a derived dim.
    pub fn greatest(&mut self, dims: &mut Dims, a: &Size, b: &Size) -> Size {
        self.ordered(dims, a, b).map_or_else(|| dims.apply(BinOp::Max, a, b), |(_, high)| high.clone())
    }

    fn ordered<'a>(&mut self, dims: &Dims, a: &'a Size, b: &'a Size) -> Option<(&'a Size, &'a Size)> {
        [(a, b), (b, a)].into_iter().find(|(low, high)| self.size_le(dims, low, high))
    }
}

fn scale(interval: Interval, k: i64) -> Interval {
    let (lo, hi) = (interval.lo * k, interval.hi * k);
    if k < 0 { Interval { lo: hi, hi: lo } } else { Interval { lo, hi } }
}

/// The product multiplied out, so that `(N - 1) * M + M` comes to `N * M`.
fn expand_product(dims: &mut Dims, a: &Size, b: &Size) -> Option<Size> {
    if magnitude(dims, a).max(magnitude(dims, b)) > MAX_FACTOR || a.terms.len() * b.terms.len() > 4 {
        return None;
    }
    let mut product = a.clone() * b.constant + &((b.clone() + -b.constant) * a.constant);
    for &(x, j) in &a.terms {
        for &(y, k) in &b.terms {
            product = product + &(dims.product(&[x.into(), y.into()]) * (j * k));
        }
    }
    Some(product)
}

/// The most that a size's terms can add up to, whatever their signs.
fn magnitude(dims: &Dims, size: &Size) -> i64 {
    size.terms.iter().fold(size.constant.saturating_abs(), |sum, &(dim, k)| {
        let largest = dims[dim].max.max(dims[dim].min.saturating_neg()).max(1);
        sum.saturating_add(k.saturating_abs().saturating_mul(largest))
    })
}

/// Combines two true descriptions of a value, each improved by the other.
fn tighten(dims: &Dims, Interval { lo, hi }: Interval, limits: Limits) -> Range {
    let is_exact = lo == hi;
    let keep = |end: &Size, says_more: bool| (is_exact || says_more) && magnitude(dims, end) <= MAX_END;
    let lo = if keep(&lo, dims.upper(&lo) > limits.min) { lo } else { limits.min.into() };
    let hi = if keep(&hi, dims.lower(&hi) < limits.max) { hi } else { limits.max.into() };
    let min = limits.min.max(dims.lower(&lo));
    // The ends cross only under an empty binder, where any answer is true.
    let max = limits.max.min(dims.upper(&hi)).max(min);
    Range { interval: Interval { lo, hi }, limits: Limits { min, max }, may_wrap: false }
}
