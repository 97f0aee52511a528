//! Rewrites of one operation that never change its value.

use super::Rewriter;
use crate::analysis::Affine;
use crate::bounds::Limits;
use crate::expr::{Expr, ExprId};
use crate::scalar::{self, BinOp, Elem, Scalar, UnOp};

impl Rewriter<'_> {
    /// Adds any expression but a load, or something simpler with the same value.
    pub fn add(&mut self, expr: Expr) -> ExprId {
        let folded = match expr {
            Expr::Unary(op, a) => self.fold_unary(op, a),
            Expr::Binary(op, a, b) => self.fold_binary(op, a, b),
            Expr::Fma(a, b, c) => self.fold_fma(a, b, c),
            Expr::Select(_, a, b) if a == b => Some(a),
            Expr::Select(c, a, b) => self.func.as_const(c).map(|c| if c.bits != 0 { a } else { b }),
            Expr::Cast(to, a) => self.fold_cast(to, a),
            _ => None,
        };
        folded.unwrap_or_else(|| self.func.add(expr))
    }

    pub fn as_float(&self, e: ExprId) -> Option<f64> {
        self.func.as_const(e)?.as_float()
    }

    pub fn float(&mut self, elem: Elem, value: f64) -> ExprId {
        self.constant(scalar::cast(elem, Scalar::f64(value)))
    }

    fn fold_unary(&mut self, op: UnOp, a: ExprId) -> Option<ExprId> {
        match (op, &self.func[a]) {
            (_, &Expr::Const(a)) => Some(self.constant(scalar::unary(op, a))),
            (UnOp::Neg, &Expr::Unary(UnOp::Neg, inner)) | (UnOp::Not, &Expr::Unary(UnOp::Not, inner)) => {
                Some(inner)
            }
            _ => None,
        }
    }

    fn fold_fma(&mut self, a: ExprId, b: ExprId, c: ExprId) -> Option<ExprId> {
        if let [Some(a), Some(b), Some(c)] = [a, b, c].map(|e| self.func.as_const(e)) {
            return Some(self.constant(scalar::fma(a, b, c)));
        }
        [(a, b), (b, a)].into_iter().find_map(|(factor, other)| match self.as_float(factor)? {
            1.0 => Some(self.binary(BinOp::Add, c, other)),
            -1.0 => Some(self.binary(BinOp::Sub, c, other)),
            _ => None,
        })
    }

    fn fold_cast(&mut self, to: Elem, a: ExprId) -> Option<ExprId> {
        let from = self.func.elem(a);
        match self.func[a] {
            _ if from == to => Some(a),
            Expr::Const(a) => Some(self.constant(scalar::cast(to, a))),
            Expr::Cast(_, inner)
                if from.is_int()
                    && self.func.elem(inner) == to
                    && to.is_int()
                    && from.bytes() >= to.bytes() =>
            {
                Some(inner)
            }
            Expr::Cast(_, inner) if from.is_int() && self.func.elem(inner).is_int() => {
                Limits::of(from).contains(self.limits(inner)).then(|| self.add(Expr::Cast(to, inner)))
            }
            _ => None,
        }
    }

    fn fold_binary(&mut self, op: BinOp, a: ExprId, b: ExprId) -> Option<ExprId> {
        use BinOp::*;
        let elem = self.func.elem(a);
        let commutes =
            matches!(op, Add | Mul | And | Or | Xor | Eq | Ne) || elem.is_int() && matches!(op, Min | Max);
        match (self.func.as_const(a), self.func.as_const(b)) {
            (Some(a), Some(b)) => Some(self.constant(scalar::binary(op, a, b))),
            (Some(_), None) if commutes => Some(self.binary(op, b, a)),
            (_, Some(known)) if elem == Elem::Bool && matches!(op, And | Or) => {
                Some(if (known.bits != 0) == (op == And) { a } else { b })
            }
            (_, Some(known)) if elem.is_float() => self.fold_float(op, a, known.as_float()?),
            _ if elem.is_int() => self.fold_int(op, a, b),
            _ if op == Add => [(a, b), (b, a)].into_iter().find_map(|(kept, other)| match self.func[other] {
                Expr::Unary(UnOp::Neg, inner) => Some(self.binary(Sub, kept, inner)),
                _ => None,
            }),
            _ => None,
        }
    }

    fn fold_float(&mut self, op: BinOp, a: ExprId, b: f64) -> Option<ExprId> {
        let is_power_of_two = b.to_bits() << 12 == 0 && (1e-30..1e30).contains(&b.abs());
        match op {
            BinOp::Mul if b == 1.0 => Some(a),
            BinOp::Mul if b == -1.0 => Some(self.add(Expr::Unary(UnOp::Neg, a))),
            BinOp::Add | BinOp::Sub if b == 0.0 && b.is_sign_negative() == (op == BinOp::Add) => Some(a),
            BinOp::Div if is_power_of_two => {
                let reciprocal = self.float(self.func.elem(a), 1.0 / b);
                Some(self.binary(BinOp::Mul, a, reciprocal))
            }
            _ => None,
        }
    }

    fn fold_int(&mut self, op: BinOp, a: ExprId, b: ExprId) -> Option<ExprId> {
        use BinOp::*;
        let is_i32 = self.func.elem(a) == Elem::I32;
        match (op, self.func.as_int(b)) {
            (Add | Sub | Or | Xor | Shl | Shr, Some(0)) | (Mul | Div, Some(1)) => Some(a),
            (Mul | And, Some(0)) => Some(b),
            (Min | Max | And | Or, _) if a == b => Some(a),
            (Mul, Some(by)) if !is_i32 => match self.func[a] {
                Expr::Binary(Mul, inner, first) => {
                    self.func.as_int(first).map(|first| self.with(Mul, inner, first.wrapping_mul(by)))
                }
                _ => None,
            },
            (Add, _) if is_i32 => self.canonical(&[(a, 1), (b, 1)]),
            (Sub, _) if is_i32 => self.canonical(&[(a, 1), (b, -1)]),
            (Mul, Some(by)) if is_i32 => self.canonical(&[(a, by)]),
            (Shl, Some(by @ 0..31)) if is_i32 => Some(self.with(Mul, a, 1 << by)),
            (Shr, Some(by @ 0..31)) if is_i32 => Some(self.with(Div, a, 1 << by)),
            (Div | Rem, Some(by @ 1..)) if is_i32 => self.divide(op, a, by),
            (Min | Max | Lt | Le, _) => {
                let (x, y) = (self.limits(a), self.limits(b));
                let cheap = self.is_index(a) && self.is_index(b);
                let mut proves =
                    |p, q| cheap && self.bounds.proves_le(&self.func, &mut self.graph.dims, p, q);
                let (at_most, at_least) = (x.max <= y.min || proves(a, b), y.max <= x.min || proves(b, a));
                match op {
                    Min | Max if at_most || at_least => Some(if at_most == (op == Min) { a } else { b }),
                    Lt if at_least || x.max < y.min => Some(self.constant(Scalar::bool(!at_least))),
                    Le if at_most || y.max < x.min => Some(self.constant(Scalar::bool(at_most))),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// Whether `e` is a sum of multiples of variables and dims.
    fn is_index(&self, e: ExprId) -> bool {
        Affine::of(&self.func, e)
            .terms
            .iter()
            .all(|&(e, _)| matches!(self.func[e], Expr::Var(_) | Expr::Dim(_)))
    }

    /// One spelling for each sum of variables, so that equal subscripts are shared. Sums of data keep
    /// their grouping, which neighbouring elements may have in common.
    fn canonical(&mut self, parts: &[(ExprId, i64)]) -> Option<ExprId> {
        let form = Affine::sum(&self.func, parts, &|e| e);
        let data = form.terms.iter().filter(|&&(e, _)| !matches!(self.func[e], Expr::Var(_) | Expr::Dim(_)));
        (data.count() <= 1 && form.terms.len() <= 8).then(|| self.spell(&form))
    }

    fn spell(&mut self, form: &Affine) -> ExprId {
        let mut sum = None;
        for &(e, k) in &form.terms {
            let (op, k) = if k < 0 && sum.is_some() { (BinOp::Sub, -k) } else { (BinOp::Add, k) };
            let by = self.int(k);
            let term = if k == 1 { e } else { self.func.add(Expr::Binary(BinOp::Mul, e, by)) };
            sum = Some(sum.map_or(term, |sum| self.func.add(Expr::Binary(op, sum, term))));
        }
        let constant = self.int(form.constant);
        match sum {
            Some(sum) if form.constant != 0 => self.func.add(Expr::Binary(BinOp::Add, sum, constant)),
            _ => sum.unwrap_or(constant),
        }
    }

    /// `(by * whole + rest) / by` is `whole + rest / by`, and the last is often a constant.
    fn divide(&mut self, op: BinOp, a: ExprId, by: i64) -> Option<ExprId> {
        let mut rest = Affine::of(&self.func, a);
        if !rest.is_exact(|e| self.limits(e)) {
            return None;
        }
        let mut whole = rest.take(|_, k| k % by == 0);
        whole.terms.iter_mut().for_each(|term| term.1 /= by);
        let limits = rest.limits(|e| self.limits(e));
        let quotient = Some(limits.min.div_euclid(by)).filter(|&q| q == limits.max.div_euclid(by));
        match (op, quotient) {
            (BinOp::Div, Some(quotient)) => Some(self.spell(&Affine { constant: quotient, ..whole })),
            (_, Some(quotient)) => {
                Some(self.spell(&Affine { constant: rest.constant - quotient * by, ..rest }))
            }
            _ if whole.terms.is_empty() || !Limits::of(Elem::I32).contains(limits) => None,
            _ => {
                let (rest, whole) = (self.spell(&rest), self.spell(&whole));
                let part = self.with(op, rest, by);
                Some(if op == BinOp::Div { self.binary(BinOp::Add, whole, part) } else { part })
            }
        }
    }
}
