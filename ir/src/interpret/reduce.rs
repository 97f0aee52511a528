//! A reduction in progress.

use crate::scalar::{self, BinOp, Elem, Reducer, Scalar};

#[derive(Clone, Copy)]
pub struct Reduction {
    op: Reducer,
    result: Scalar,
    /// The best term so far, for `argmax` and `argmin`.
    best: Option<Scalar>,
    /// A float sum, and what rounding it has lost.
    sum: f64,
    lost: f64,
}

impl Reduction {
    pub fn new(op: Reducer, term: Elem) -> Reduction {
        Reduction { op, result: op.identity(term), best: None, sum: 0.0, lost: 0.0 }
    }

    #[inline]
    pub fn add(&mut self, term: Scalar, binder: Scalar) {
        let with = |op| scalar::binary(op, self.result, term);
        match (self.op, term.as_float()) {
            (Reducer::Sum, Some(term)) => {
                // Knuth's two-sum, which gives the rounding error exactly.
                let sum = self.sum + term;
                let taken = sum - self.sum;
                self.lost += (self.sum - (sum - taken)) + (term - taken);
                self.sum = sum;
            }
            (Reducer::Sum, None) => self.result = with(BinOp::Add),
            (Reducer::Prod, _) => self.result = with(BinOp::Mul),
            (Reducer::Any, _) => self.result = with(BinOp::Or),
            (Reducer::All, _) => self.result = with(BinOp::And),
            (Reducer::Max | Reducer::Min, _) if term.is_nan() => self.result = term,
            (Reducer::Max, _) => self.result = with(BinOp::Max),
            (Reducer::Min, _) => self.result = with(BinOp::Min),
            (Reducer::ArgMax | Reducer::ArgMin, _) => {
                let is_better = |best: Scalar| {
                    let (low, high) = if self.op == Reducer::ArgMax { (best, term) } else { (term, best) };
                    !best.is_nan() && (term.is_nan() || scalar::binary(BinOp::Lt, low, high).bits != 0)
                };
                if self.best.is_none_or(is_better) {
                    (self.best, self.result) = (Some(term), binder);
                }
            }
        }
    }

    pub fn finish(&self) -> Scalar {
        if self.op != Reducer::Sum || !self.result.elem.is_float() {
            return self.result;
        }
        let lost = if self.lost.is_finite() { self.lost } else { 0.0 };
        scalar::cast(self.result.elem, Scalar::f64(self.sum + lost))
    }
}
