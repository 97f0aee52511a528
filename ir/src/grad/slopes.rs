//! The derivative of each operation on elements.
//!
//! A cotangent of zero often means that the loss does not use an element. That must stay zero whatever the
//! slope is there, so a product that may be `0 * INF` or `0 * NaN` is made *firm*. Slopes with a pole always
//! are; the others only behind an `if`, which may be there to hide a NaN.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2};

use super::emit::wide;
use crate::expr::{Expr, ExprId};
use crate::rewrite::{Import, Rewriter};
use crate::scalar::{BinOp, Elem, Reducer, UnOp};

/// A cotangent as an expression.
#[derive(Clone, Copy)]
pub struct Flow {
    pub e: ExprId,
    /// Whether it has come through an `if`.
    pub is_masked: bool,
}

/// `product`, or zero if it is NaN only because `cotangent` is zero.
pub fn firm(r: &mut Rewriter, cotangent: ExprId, product: ExprId) -> ExprId {
    let (is_nan, is_zero) = (r.add(Expr::Unary(UnOp::IsNan, product)), r.is_zero(cotangent));
    let is_spurious = r.binary(BinOp::And, is_nan, is_zero);
    r.unless(is_spurious, product)
}

/// The chain rule at one expression of `from`.
pub struct Link<'a, 'g, 'f> {
    pub r: &'a mut Rewriter<'g>,
    pub from: &'a mut Import<'f>,
    pub e: ExprId,
    pub flow: Flow,
    /// Gives a load with zero in place of what is not finite, where that is cheaper than being firm.
    pub finite: &'a mut dyn FnMut(&mut Rewriter, &mut Import, ExprId) -> Option<ExprId>,
}

impl Link<'_, '_, '_> {
    /// The cotangent that passes to an active operand, by its place among [`Expr::operands`].
    pub fn operand(&mut self, at: usize) -> Flow {
        let (func, g) = (self.from.func, self.flow.e);
        let mut is_masked = self.flow.is_masked;
        let e = match func[self.e] {
            Expr::Unary(op, a) => self.unary(op, a),
            Expr::Binary(op @ (BinOp::Max | BinOp::Min), a, b) => {
                // A NaN on the left is the result, but one on the right is hidden.
                is_masked |= at == 1;
                let (a, b) = (self.value(a), self.value(b));
                let takes_right =
                    if op == BinOp::Max { self.op(BinOp::Lt, a, b) } else { self.op(BinOp::Lt, b, a) };
                if at == 1 { self.r.only_if(takes_right, g) } else { self.r.unless(takes_right, g) }
            }
            Expr::Binary(op, a, b) => self.binary(op, a, b, at == 0),
            Expr::Fma(..) if at == 2 => g,
            Expr::Fma(a, b, _) => self.times(if at == 0 { b } else { a }),
            Expr::Select(condition, ..) => {
                is_masked = true;
                let condition = self.value(condition);
                if at == 1 { self.r.only_if(condition, g) } else { self.r.unless(condition, g) }
            }
            Expr::Cast(_, a) => self.r.add(Expr::Cast(wide(func.elem(a)), g)),
            _ => unreachable!("only operations on elements have slopes"),
        };
        Flow { e, is_masked }
    }

    fn value(&mut self, e: ExprId) -> ExprId {
        self.r.copy(self.from, e)
    }

    fn number(&mut self, value: f64) -> ExprId {
        self.r.float(self.r.func.elem(self.flow.e), value)
    }

    fn op(&mut self, op: BinOp, a: ExprId, b: ExprId) -> ExprId {
        self.r.binary(op, a, b)
    }

    /// `number op e`.
    fn with(&mut self, number: f64, op: BinOp, e: ExprId) -> ExprId {
        let number = self.number(number);
        self.op(op, number, e)
    }

    fn call(&mut self, op: UnOp, a: ExprId) -> ExprId {
        self.r.add(Expr::Unary(op, a))
    }

    /// The cotangent multiplied or divided by something that may have a pole.
    fn steep(&mut self, op: BinOp, by: ExprId) -> ExprId {
        let result = self.op(op, self.flow.e, by);
        let is_plain = self.r.as_float(by).is_some_and(|by| by.is_finite() && by != 0.0);
        if is_plain { result } else { firm(self.r, self.flow.e, result) }
    }

    /// The cotangent times a slope that is finite wherever the operands are.
    fn gentle(&mut self, slope: ExprId) -> ExprId {
        if self.flow.is_masked {
            self.steep(BinOp::Mul, slope)
        } else {
            self.op(BinOp::Mul, self.flow.e, slope)
        }
    }

    /// The cotangent times an expression of the source.
    fn times(&mut self, factor: ExprId) -> ExprId {
        if self.flow.is_masked
            && let Some(finite) = (self.finite)(self.r, self.from, factor)
        {
            return self.op(BinOp::Mul, self.flow.e, finite);
        }
        let factor = self.value(factor);
        self.gentle(factor)
    }

    fn unary(&mut self, op: UnOp, a: ExprId) -> ExprId {
        use BinOp::{Add, Div, Lt, Mul, Sub};
        let (g, x, y) = (self.flow.e, self.value(a), self.value(self.e));
        let (by, slope) = match op {
            UnOp::Neg => return self.call(UnOp::Neg, g),
            UnOp::Abs => {
                let zero = self.number(0.0);
                let (is_negative, negated) = (self.op(Lt, x, zero), self.call(UnOp::Neg, g));
                return self.r.select(is_negative, negated, g);
            }
            UnOp::Sqrt => (Div, self.with(2.0, Mul, y)),
            UnOp::Rsqrt => {
                let (half, square) = (self.with(-0.5, Mul, y), self.op(Mul, y, y));
                (Mul, self.op(Mul, half, square))
            }
            UnOp::Exp => (Mul, y),
            UnOp::Expm1 => (Mul, self.call(UnOp::Exp, x)),
            UnOp::Log => (Div, x),
            UnOp::Log1p => (Div, self.with(1.0, Add, x)),
            UnOp::Log2 => (Div, self.with(LN_2, Mul, x)),
            _ => {
                let slope = match op {
                    UnOp::Sin => self.call(UnOp::Cos, x),
                    UnOp::Cos => {
                        let sine = self.call(UnOp::Sin, x);
                        self.call(UnOp::Neg, sine)
                    }
                    UnOp::Tan | UnOp::Tanh => {
                        let square = self.op(Mul, y, y);
                        self.with(1.0, if op == UnOp::Tan { Add } else { Sub }, square)
                    }
                    UnOp::Erf => {
                        let negated = self.call(UnOp::Neg, x);
                        let exponent = self.op(Mul, negated, x);
                        let bell = self.call(UnOp::Exp, exponent);
                        self.with(FRAC_2_SQRT_PI, Mul, bell)
                    }
                    _ => unreachable!("`{op}` passes no gradient"),
                };
                return self.gentle(slope);
            }
        };
        self.steep(by, slope)
    }

    fn binary(&mut self, op: BinOp, a: ExprId, b: ExprId, is_left: bool) -> ExprId {
        use BinOp::*;
        let g = self.flow.e;
        match (op, is_left) {
            (Add, _) | (Sub | Rem, true) => return g,
            (Sub, false) => return self.call(UnOp::Neg, g),
            (Mul, _) => return self.times(if is_left { b } else { a }),
            _ => {}
        }
        let (a, b, y) = (self.value(a), self.value(b), self.value(self.e));
        let slope = match (op, is_left) {
            (Div, true) => return self.steep(Div, b),
            (Div, false) => {
                let negated = self.call(UnOp::Neg, y);
                self.op(Div, negated, b)
            }
            (Rem, _) => {
                let quotient = self.op(Div, a, b);
                let whole = self.call(UnOp::Floor, quotient);
                self.call(UnOp::Neg, whole)
            }
            (Pow, true) => {
                let lower = self.with(-1.0, Add, b);
                let power = if self.r.as_float(lower) == Some(1.0) { a } else { self.op(Pow, a, lower) };
                let slope = self.op(Mul, b, power);
                firm(self.r, b, slope)
            }
            (Pow, false) => {
                let log = self.call(UnOp::Log, a);
                let (slope, is_flat) = (self.op(Mul, y, log), self.r.is_zero(a));
                self.r.unless(is_flat, slope)
            }
            (Atan2, _) => {
                let (aa, bb) = (self.op(Mul, a, a), self.op(Mul, b, b));
                let (top, norm) = (if is_left { b } else { self.call(UnOp::Neg, a) }, self.op(Add, aa, bb));
                self.op(Div, top, norm)
            }
            _ => unreachable!("`{op}` passes no gradient"),
        };
        self.steep(Mul, slope)
    }
}

/// What gives the product of all factors but one, when some are zero: the product of those that are not,
/// the number of those that are, and their sum. That is zero, but a second derivative needs its slope.
pub struct Factors([ExprId; 3]);

impl Factors {
    /// How each of the three combines its terms.
    pub const OPS: [Reducer; 3] = [Reducer::Prod, Reducer::Sum, Reducer::Sum];

    pub fn of(r: &mut Rewriter, mut each: impl FnMut(&mut Rewriter, usize) -> ExprId) -> Factors {
        Factors([0, 1, 2].map(|k| each(r, k)))
    }

    /// What a factor brings to the `k`-th of the three.
    pub fn term(r: &mut Rewriter, k: usize, factor: ExprId) -> ExprId {
        let (is_zero, one) = (r.is_zero(factor), r.float(r.func.elem(factor), 1.0));
        match k {
            0 => r.select(is_zero, one, factor),
            1 => r.add(Expr::Cast(Elem::I32, is_zero)),
            _ => r.only_if(is_zero, factor),
        }
    }

    /// `cotangent` times the product of all factors but `factor`.
    pub fn share(&self, r: &mut Rewriter, factor: ExprId, cotangent: ExprId) -> ExprId {
        let [product, zeros, zero] = [(0, BinOp::Div), (1, BinOp::Sub), (2, BinOp::Sub)].map(|(k, op)| {
            let own = Factors::term(r, k, factor);
            r.binary(op, self.0[k], own)
        });
        let (has_none, has_one) = (r.with(BinOp::Eq, zeros, 0), r.with(BinOp::Eq, zeros, 1));
        let vanishing = r.binary(BinOp::Mul, product, zero);
        let vanishing = r.only_if(has_one, vanishing);
        let others = r.select(has_none, product, vanishing);
        let share = r.binary(BinOp::Mul, cotangent, others);
        firm(r, cotangent, share)
    }
}
