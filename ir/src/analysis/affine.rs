//! Subscripts as a constant plus multiples of other expressions.

use smallvec::SmallVec;

use crate::bounds::Limits;
use crate::expr::{Expr, ExprId, Func};
use crate::scalar::{BinOp, Elem, UnOp};
use crate::size::Size;

/// Subscripts are short, and a shared DAG can be huge as a tree.
const MOST_STEPS: u32 = 48;

/// It equals its `i32` expression modulo 2^32, and so exactly wherever its value fits an `i32`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Affine {
    pub constant: i64,
    /// Sorted, with no zero multiple.
    pub terms: SmallVec<[(ExprId, i64); 4]>,
}

impl Affine {
    pub fn of(func: &Func, e: ExprId) -> Affine {
        Affine::sum(func, &[(e, 1)], &|e| e)
    }

    /// The sum of these multiples, with each expression first replaced by its `alias`.
    pub fn sum(func: &Func, parts: &[(ExprId, i64)], alias: &dyn Fn(ExprId) -> ExprId) -> Affine {
        let wrap = |value: i64| i64::from(value as i32);
        let mut sum = Affine::default();
        let mut pending: SmallVec<[(ExprId, i64); 8]> = SmallVec::from_slice(parts);
        let mut steps = 0;
        while let Some((e, k)) = pending.pop() {
            let e = alias(e);
            steps += 1;
            match func[e] {
                _ if steps > MOST_STEPS || func.elem(e) != Elem::I32 => sum.terms.push((e, k)),
                Expr::Const(value) => sum.constant = wrap(sum.constant + k * i64::from(value.bits as i32)),
                Expr::Unary(UnOp::Neg, a) => pending.push((a, wrap(-k))),
                Expr::Binary(BinOp::Add, a, b) => pending.extend([(a, k), (b, k)]),
                Expr::Binary(BinOp::Sub, a, b) => pending.extend([(a, k), (b, wrap(-k))]),
                Expr::Binary(op, a, b) => match (op, func.as_int(a), func.as_int(b)) {
                    (BinOp::Mul, _, Some(by)) => pending.push((a, wrap(k * by))),
                    (BinOp::Mul, Some(by), _) => pending.push((b, wrap(k * by))),
                    (BinOp::Shl, _, Some(by)) => pending.push((a, wrap(k << (by & 31)))),
                    _ => sum.terms.push((e, k)),
                },
                _ => sum.terms.push((e, k)),
            }
        }
        sum.terms.sort_unstable();
        sum.terms.dedup_by(|later, kept| {
            if later.0 == kept.0 {
                kept.1 = wrap(kept.1 + later.1);
            }
            later.0 == kept.0
        });
        sum.terms.retain(|term| term.1 != 0);
        sum
    }

    /// The range of the exact sum, given that of each expression.
    pub fn limits(&self, mut of: impl FnMut(ExprId) -> Limits) -> Limits {
        self.terms.iter().fold(Limits::exactly(self.constant), |sum, &(e, k)| {
            let term = of(e);
            let (a, b) = (term.min.saturating_mul(k), term.max.saturating_mul(k));
            Limits { min: sum.min.saturating_add(a.min(b)), max: sum.max.saturating_add(a.max(b)) }
        })
    }

    /// Whether the exact sum always fits an `i32`.
    pub fn is_exact(&self, of: impl FnMut(ExprId) -> Limits) -> bool {
        Limits::of(Elem::I32).contains(self.limits(of))
    }

    /// The size that it is, if its terms are all dims.
    pub fn as_size(&self, func: &Func) -> Option<Size> {
        self.terms.iter().try_fold(Size::from(self.constant), |sum, &(e, k)| match func[e] {
            Expr::Dim(dim) => Some(sum + &(Size::from(dim) * k)),
            _ => None,
        })
    }

    /// Removes the terms for which `chosen` holds, and gives them.
    pub fn take(&mut self, mut chosen: impl FnMut(ExprId, i64) -> bool) -> Affine {
        let (terms, rest) = self.terms.iter().copied().partition(|&(e, k)| chosen(e, k));
        self.terms = rest;
        Affine { constant: 0, terms }
    }
}
