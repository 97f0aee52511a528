//! Expressions in vectors.

use cranelift_entity::EntityRef;
use smallvec::{SmallVec, smallvec};
use tegula_ir::expr::{Expr, ExprId};
use tegula_ir::scalar::{Elem, Scalar, UnOp};
use tegula_ir::strip::{Compare, Lane, Op, Reg, Type};

use super::context::{Context, Value};
use super::ops;
use crate::rewrite::deep;

impl Context<'_> {
    /// The lanes that `e` has by itself.
    fn own_lanes(&self, e: ExprId) -> u16 {
        if self.is_along(e) { self.frame.lanes } else { 1 }
    }

    /// `e` in the frame's lanes if it varies, and else in one.
    pub fn value(&mut self, e: ExprId, row: usize) -> Reg {
        let (lanes, e) = (self.own_lanes(e), self.frame.view.alias(e));
        if self.own_lanes(e) != lanes { self.spread(e, row, lanes) } else { self.values(e, row)[0] }
    }

    /// The same, but all the carried values of a loop.
    fn values(&mut self, e: ExprId, row: usize) -> SmallVec<[Reg; 1]> {
        let key = self.key(e, row);
        if let Some(known) = self.scopes.iter().rev().find_map(|scope| scope.vectors.get(&key)) {
            return known.clone();
        }
        let values = deep(|| match &self.func[e] {
            Expr::Loop(repeat) => self.repeat(e, repeat, row).into(),
            _ => smallvec![self.compute(e, row)],
        });
        self.remember(e, row, values.clone());
        values
    }

    pub fn remember(&mut self, e: ExprId, row: usize, values: SmallVec<[Reg; 1]>) {
        let key = self.key(e, row);
        self.scopes.last_mut().expect("the strip's own scope").vectors.insert(key, values);
    }

    /// `e` in so many lanes, which are the frame's if it varies.
    pub fn spread(&mut self, e: ExprId, row: usize, lanes: u16) -> Reg {
        let e = self.frame.view.alias(e);
        if self.own_lanes(e) == lanes {
            return self.value(e, row);
        }
        match self.func[e] {
            Expr::Const(value) => ops::constant(&mut self.b, value, lanes),
            Expr::Load { arg, ref index, .. } => self.load(arg, index, row, lanes),
            _ if self.plain[e.index()] => {
                let index = self.index(e, row).expect("it does not vary");
                self.vector_of(self.func.elem(e), &index, lanes)
            }
            _ => {
                let value = self.value(e, row);
                self.broadcast(value, lanes)
            }
        }
    }

    pub fn broadcast(&mut self, value: Reg, lanes: u16) -> Reg {
        let lane = self.b.shape(value).0;
        if !lane.is_mask() {
            return self.b.op(Type::Vector(lane, lanes), Op::Broadcast(value));
        }
        let word = self.b.op(Type::Word, Op::Any(value));
        self.mask_of(word, lanes)
    }

    /// A mask that is true in every lane unless the word is 0.
    pub fn mask_of(&mut self, word: Reg, lanes: u16) -> Reg {
        if let Some(bits) = self.b.as_const(word) {
            return self.b.constant(Lane::M32, lanes, bits);
        }
        let (all, zero) = (
            self.b.op(Type::Vector(Lane::I32, lanes), Op::Splat(word)),
            self.b.constant(Lane::I32, lanes, 0),
        );
        self.b.compare(Compare::Ne, all, zero)
    }

    fn vector_of(&mut self, elem: Elem, index: &super::linear::Linear, lanes: u16) -> Reg {
        if elem != Elem::Bool {
            return index.vector(&mut self.b, ops::lane(elem), lanes);
        }
        let word = index.word(&mut self.b);
        self.mask_of(word, lanes)
    }

    /// `±(a * b) ± c` of expressions, with their negations folded in. `c` may be given as a value.
    pub fn fused(&mut self, [a, b]: [ExprId; 2], c: Result<Reg, ExprId>, row: usize, lanes: u16) -> Reg {
        let mut signed = |e: ExprId| match self.func[e] {
            Expr::Unary(UnOp::Neg, inner) => (self.spread(inner, row, lanes), true),
            _ => (self.spread(e, row, lanes), false),
        };
        let (c, negate_addend) = c.map_or_else(&mut signed, |c| (c, false));
        let ((a, negate_a), (b, negate_b)) = (signed(a), signed(b));
        self.b.op(self.b.ty(a), Op::Fma { a, b, c, negate_product: negate_a != negate_b, negate_addend })
    }

    fn compute(&mut self, e: ExprId, row: usize) -> Reg {
        let (func, lanes) = (self.func, self.own_lanes(e));
        let elem = func.elem(e);
        if let Some(truth) = self.frame.view.truth(e) {
            return ops::constant(&mut self.b, Scalar::bool(truth), lanes);
        }
        if self.plain[e.index()]
            && let Some(index) = self.native_index(e, row)
        {
            return self.vector_of(elem, &index, lanes);
        }
        match func[e] {
            Expr::Const(value) => ops::constant(&mut self.b, value, lanes),
            Expr::Var(var) => match *self.var(var, row) {
                Value::Vector(value) => value,
                Value::Index(_) => unreachable!("an index is plain"),
            },
            Expr::Load { arg, ref index, .. } => self.load(arg, index, row, lanes),
            Expr::Unary(op, a) => {
                let x = self.spread(a, row, lanes);
                ops::unary(&mut self.b, op, func.elem(a), x)
            }
            Expr::Binary(op, a, b) => {
                let [x, y] = [a, b].map(|e| self.spread(e, row, lanes));
                ops::binary(&mut self.b, op, func.elem(a), x, y)
            }
            Expr::Fma(a, b, c) if self.b.isa.has_fma() => self.fused([a, b], Err(c), row, lanes),
            Expr::Fma(a, b, c) => {
                let [x, y, z] = [a, b, c].map(|e| self.spread(e, row, lanes));
                ops::fma(&mut self.b, elem, x, y, z)
            }
            Expr::Select(c, a, b) => {
                let is_shared = !self.is_along(c) || self.stage.strategy.phases.is_some();
                let test = (self.plain[c.index()] && is_shared).then(|| self.index(c, row));
                if let Some(known) = test.flatten().and_then(|test| test.as_const()) {
                    return self.spread(if known != 0 { a } else { b }, row, lanes);
                }
                let [c, x, y] = [c, a, b].map(|e| self.spread(e, row, lanes));
                self.b.select(c, x, y)
            }
            Expr::Cast(to, a) => match func[a] {
                Expr::Unary(UnOp::Round, inner) if to.is_int() => {
                    let x = self.spread(inner, row, lanes);
                    ops::cast_rounded(&mut self.b, func.elem(a), to, x)
                }
                _ => {
                    let x = self.spread(a, row, lanes);
                    ops::cast(&mut self.b, func.elem(a), to, x)
                }
            },
            Expr::Reduce { op, ref binders, term } => self.reduce(e, op, binders, term, row),
            Expr::Pick(of, which) => self.values(of, row)[which as usize],
            Expr::Dim(_) | Expr::Loop(_) => unreachable!("a dim is plain, and a loop is only picked from"),
        }
    }
}
