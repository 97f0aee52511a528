//! The ranges of integer expressions. The front end's proofs and the passes share this one analysis.
//!
//! Each expression gets an [`Interval`] whose ends are sizes, from those of its operands (`transfer`).
//! Two sizes are compared for every value of the dims that the enclosing binders allow (`facts`). Where
//! intervals do not settle a question, the relations between binders are tried (`relations`).
//!
//! An answer holds only where the axes and the entered binders are not empty. Ranges are worked out on
//! demand and kept, so the function may grow between questions.

mod facts;
mod linear;
mod relations;
#[cfg(test)]
mod tests;
mod transfer;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::expr::{Binder, ExprId, Func, VarId};
pub use crate::scalar::Limits;
use crate::size::{Dims, Size};
use facts::{Facts, Scope};

/// The integers from `lo` to `hi`, both included.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Interval {
    pub lo: Size,
    pub hi: Size,
}

impl Interval {
    pub fn exactly(size: Size) -> Interval {
        Interval { lo: size.clone(), hi: size }
    }

    /// The subscripts of an axis of this extent.
    pub fn extent(extent: &Size) -> Interval {
        Interval { lo: Size::from(0), hi: extent.clone() + -1 }
    }

    pub fn as_exact(&self) -> Option<&Size> {
        (self.lo == self.hi).then_some(&self.lo)
    }
}

impl From<Limits> for Interval {
    fn from(limits: Limits) -> Interval {
        Interval { lo: limits.min.into(), hi: limits.max.into() }
    }
}

/// What is known of one expression. Its limits can be tighter than those of its interval's ends.
#[derive(Clone, Debug)]
struct Range {
    interval: Interval,
    limits: Limits,
    /// Whether its own operation may wrap, and so differ from the same one on unbounded integers.
    may_wrap: bool,
}

impl From<Limits> for Range {
    fn from(limits: Limits) -> Range {
        Range { interval: limits.into(), limits, may_wrap: false }
    }
}

/// The analysis of one function. Every call must be given that function, and the same dims.
#[derive(Clone, Debug, Default)]
pub struct Bounds {
    given: FxHashMap<VarId, Interval>,
    binders: FxHashMap<VarId, Binder>,
    args: FxHashMap<u32, Limits>,
    facts: Facts,
    entered: Vec<Scope>,
    ranges: FxHashMap<(Scope, ExprId), Range>,
}

impl Bounds {
    /// Knows nothing yet: every variable and load has the range of its type.
    pub fn new() -> Bounds {
        Bounds::default()
    }

    /// Knows the range of every binder of a finished function, but assumes of none that it is not empty.
    pub fn of(func: &Func) -> Bounds {
        let binders = func.iter().flat_map(|(_, expr)| expr.binders());
        Bounds { binders: binders.map(|binder| (binder.var, *binder)).collect(), ..Bounds::new() }
    }

    /// Gives an axis its range, and assumes that the range is not empty.
    pub fn set_axis(&mut self, dims: &Dims, axis: usize, interval: Interval) {
        self.set_var(dims, VarId::axis(axis), interval);
    }

    /// Gives any variable its range, and assumes that the range is not empty.
    pub fn set_var(&mut self, dims: &Dims, var: VarId, interval: Interval) {
        self.assume(dims, &(interval.hi.clone() - &interval.lo));
        self.given.insert(var, interval);
        self.ranges.clear();
    }

    /// Gives the range of the elements of an input that is not empty. Call it before asking of its loads.
    pub fn set_arg(&mut self, arg: u32, limits: Limits) {
        self.args.insert(arg, limits);
    }

    /// Assumes `size >= 0`, until the innermost entered binder is left.
    pub fn assume(&mut self, dims: &Dims, size: &Size) {
        self.facts.assume(dims, size);
    }

    /// The sizes that are now assumed not to be negative.
    pub fn facts(&self) -> Vec<Size> {
        self.facts.assumed().cloned().collect()
    }

    /// Takes over the [`facts`](Self::facts) of another function's analysis.
    pub fn adopt(&mut self, dims: &Dims, facts: &[Size]) {
        facts.iter().for_each(|fact| self.assume(dims, fact));
    }

    /// Gives a binder's variable its range, and assumes until [`leave`](Self::leave) that it is not empty.
    pub fn enter(&mut self, func: &Func, dims: &mut Dims, binder: Binder) {
        let start = self.interval(func, dims, binder.start);
        let end = self.interval(func, dims, binder.end);
        self.entered.push(self.facts.scope());
        self.binders.insert(binder.var, binder);
        self.assume(dims, &(end.hi - &start.lo + -1));
    }

    pub fn leave(&mut self) {
        self.facts.restore(self.entered.pop().expect("a binder was entered"));
    }

    /// The range of an integer expression, or of a `bool` as 0 and 1. It may add derived dims.
    pub fn interval(&mut self, func: &Func, dims: &mut Dims, e: ExprId) -> Interval {
        self.range(func, dims, e).interval.clone()
    }

    /// The range of an expression over all runs.
    pub fn limits(&mut self, func: &Func, dims: &mut Dims, e: ExprId) -> Limits {
        self.range(func, dims, e).limits
    }

    /// Whether the operation of `e` itself may wrap.
    pub fn may_wrap(&mut self, func: &Func, dims: &mut Dims, e: ExprId) -> bool {
        self.range(func, dims, e).may_wrap
    }

    /// Whether `0 <= e < extent` is proved.
    pub fn within(&mut self, func: &Func, dims: &mut Dims, e: ExprId, extent: &Size) -> bool {
        self.at_least(func, dims, e, &Size::from(0)) && self.at_most(func, dims, e, &(extent.clone() + -1))
    }

    /// Whether `e >= size` is proved.
    pub fn at_least(&mut self, func: &Func, dims: &mut Dims, e: ExprId, size: &Size) -> bool {
        let range = self.range(func, dims, e).clone();
        self.size_le(dims, size, &range.interval.lo)
            || self.size_le(dims, size, &range.limits.min.into())
            || self.relates(func, dims, &[(e, 1)], &-size.clone())
    }

    /// Whether `e <= size` is proved.
    pub fn at_most(&mut self, func: &Func, dims: &mut Dims, e: ExprId, size: &Size) -> bool {
        let range = self.range(func, dims, e).clone();
        self.size_le(dims, &range.interval.hi, size)
            || self.size_le(dims, &range.limits.max.into(), size)
            || self.relates(func, dims, &[(e, -1)], size)
    }

    /// Whether `a <= b` is proved.
    pub fn proves_le(&mut self, func: &Func, dims: &mut Dims, a: ExprId, b: ExprId) -> bool {
        let (low, high) = (self.range(func, dims, a).clone(), self.range(func, dims, b).clone());
        low.limits.max <= high.limits.min
            || self.size_le(dims, &low.interval.hi, &high.interval.lo)
            || self.relates(func, dims, &[(a, -1), (b, 1)], &Size::from(0))
    }

    /// Whether `a <= b` is proved for every value of the dims that the assumptions allow.
    pub fn size_le(&mut self, dims: &Dims, a: &Size, b: &Size) -> bool {
        self.facts.le(dims, a, b)
    }

    /// The most values that `start..end` can hold in any run.
    pub fn max_length(&mut self, func: &Func, dims: &mut Dims, start: ExprId, end: ExprId) -> i64 {
        let (first, last) = (self.range(func, dims, start).clone(), self.range(func, dims, end).clone());
        let by_limits = last.limits.max.saturating_sub(first.limits.min);
        let by_intervals = dims.upper(&(last.interval.hi - &first.interval.lo));
        by_limits.min(by_intervals).min(self.largest(func, dims, &[(end, 1), (start, -1)])).max(0)
    }

    fn range(&mut self, func: &Func, dims: &mut Dims, root: ExprId) -> &Range {
        let scope = self.facts.scope();
        let mut pending: SmallVec<[ExprId; 16]> = SmallVec::from_slice(&[root]);
        while let Some(&e) = pending.last() {
            let waiting = pending.len();
            if !self.ranges.contains_key(&(scope, e)) {
                let needs = self.needs(func, e);
                pending.extend(needs.into_iter().filter(|&need| !self.ranges.contains_key(&(scope, need))));
                if pending.len() > waiting {
                    continue;
                }
                let range = self.transfer(func, dims, e);
                self.ranges.insert((scope, e), range);
            }
            pending.pop();
        }
        self.known(root)
    }

    /// The range of an expression that has been worked out in this scope.
    fn known(&self, e: ExprId) -> &Range {
        &self.ranges[&(self.facts.scope(), e)]
    }
}
