//! Proofs that need more than each expression's own interval, such as `i + j < N` for `j < N - i`.

use super::Bounds;
use super::linear::{Linear, System, Unknown};
use crate::expr::{Expr, ExprId, Func};
use crate::scalar::{BinOp, UnOp};
use crate::size::{Dims, Size};

/// How many operations of an expression are looked through; what lies deeper is an unknown.
const MAX_EXPANDED: u32 = 48;
/// Expressions with a larger multiple are not looked through, so that nothing overflows.
const MAX_MULTIPLE: i128 = 1 << 24;

impl Bounds {
    /// Whether `offset` plus these multiples of expressions is proved not to be negative.
    pub(super) fn relates(&self, func: &Func, dims: &Dims, sum: &[(ExprId, i128)], offset: &Size) -> bool {
        let mut system = System::default();
        system.le(&(&self.linear(func, sum) + &offset.into()), &(-1).into());
        while let Some(e) = system.define_dims(dims) {
            self.define(func, &mut system, e);
        }
        self.facts.refute(dims, system)
    }

    /// A value that a sum of multiples of expressions never exceeds, once equal terms have cancelled.
    pub(super) fn largest(&self, func: &Func, dims: &Dims, sum: &[(ExprId, i128)]) -> i64 {
        let linear = self.linear(func, sum);
        let terms = linear.terms.iter().map(|&(unknown, k)| {
            let limits = match unknown {
                Unknown::Dim(dim) => dims.limits(&dim.into()),
                Unknown::Expr(e) => self.known(e).limits,
            };
            k * i128::from(if k > 0 { limits.max } else { limits.min })
        });
        (linear.constant + terms.sum::<i128>()).clamp(0, i64::MAX.into()) as i64
    }

    /// A sum of multiples of expressions whose ranges are known, in terms of what is not linear in them.
    fn linear(&self, func: &Func, sum: &[(ExprId, i128)]) -> Linear {
        let mut total = Linear::default();
        let mut pending = sum.to_vec();
        let mut expanded = 0;
        while let Some((e, k)) = pending.pop() {
            let range = self.known(e);
            if let Some(size) = range.interval.as_exact().filter(|_| !matches!(func[e], Expr::Var(_))) {
                total = &total + &(&Linear::from(size) * k);
                continue;
            }
            expanded += 1;
            let scaled = |e, by: ExprId| {
                let k = k * i128::from(self.known(by).limits.as_const()?);
                (k.abs() <= MAX_MULTIPLE).then(|| vec![(e, k)])
            };
            let parts = match func[e] {
                _ if range.may_wrap || expanded > MAX_EXPANDED => None,
                Expr::Binary(BinOp::Add, a, b) => Some(vec![(a, k), (b, k)]),
                Expr::Binary(BinOp::Sub, a, b) => Some(vec![(a, k), (b, -k)]),
                Expr::Binary(BinOp::Mul, a, b) => scaled(a, b).or_else(|| scaled(b, a)),
                Expr::Unary(UnOp::Neg, a) => Some(vec![(a, -k)]),
                Expr::Cast(_, a) => Some(vec![(a, k)]),
                _ => None,
            };
            match parts {
                Some(parts) => pending.extend(parts),
                None => total = &total + &(&Linear::from(Unknown::Expr(e)) * k),
            }
        }
        total
    }

    fn define(&self, func: &Func, system: &mut System, e: ExprId) {
        let (value, range) = (Linear::from(Unknown::Expr(e)), self.known(e));
        let linear = |e| self.linear(func, &[(e, 1)]);
        system.between(&value, range.limits);
        system.le(&(&range.interval.lo).into(), &value);
        system.le(&value, &(&range.interval.hi).into());
        let is_known = |e| self.ranges.contains_key(&(self.facts.scope(), e));
        match func[e] {
            Expr::Var(var) => {
                if let Some(binder) = self.binders.get(&var).filter(|b| is_known(b.start) && is_known(b.end))
                {
                    system.le(&linear(binder.start), &value);
                    system.le(&value, &(&linear(binder.end) - &1.into()));
                }
            }
            Expr::Binary(op, a, b)
                if !range.may_wrap && func.elem(e).is_int() && func.elem(e).bits() <= 32 =>
            {
                let (a_limits, b_limits) = (self.known(a).limits, self.known(b).limits);
                system.define(&value, op, (&linear(a), a_limits), (&linear(b), b_limits));
            }
            _ => {}
        }
    }
}
