//! The operations whose operands share one element type: their types, shapes and folding.

use std::sync::Arc;

use smallvec::SmallVec;
use tegula_ir::expr::{Binder, Expr, ExprId};
use tegula_ir::graph::{Op, Span, Type};
use tegula_ir::scalar::{self, BinOp, Elem, Reducer, Scalar, UnOp};
use tegula_ir::size::Size;
use tegula_ir::tensor::Tensor;

use super::builder::Stored;
use super::draft::trailing_axis;
use super::operand::{Operand, Origin, Untyped, Val};
use super::{Elaborator, Fallible};
use crate::Diagnostic;

/// A tensor literal of up to this many elements is one expression, not a join of its items.
const SMALL_LITERAL: i64 = 64;

#[derive(Clone)]
pub enum Primitive {
    Unary(UnOp),
    Binary(BinOp),
    Fma,
    Clamp,
    /// Its first operand is the condition.
    Select,
    Reduce(Reducer, SmallVec<[Binder; 2]>),
    Stack,
    Reshape(Vec<Size>),
    AllReduce,
    /// With the number of ranks.
    AllGather(i64),
}

impl Primitive {
    /// The operands that share a type. The caller settles the others.
    fn shared<'o, T>(&self, operands: &'o [T]) -> &'o [T] {
        match self {
            Primitive::Select => &operands[1..],
            Primitive::Binary(BinOp::Shl | BinOp::Shr) => &operands[..1],
            _ => operands,
        }
    }

    fn accepts(&self, elem: Elem) -> bool {
        match self {
            Primitive::Unary(op) => op.accepts(elem),
            Primitive::Binary(op) => op.accepts(elem),
            Primitive::Fma => elem.is_float(),
            Primitive::Clamp => BinOp::Max.accepts(elem),
            Primitive::Reduce(op, _) => op.accepts(elem),
            Primitive::AllReduce => elem != Elem::Bool,
            Primitive::Select | Primitive::Stack | Primitive::Reshape(_) | Primitive::AllGather(_) => true,
        }
    }

    /// Whether the result has the type of the shared operands, whatever that is.
    fn keeps_type(&self) -> bool {
        match self {
            Primitive::Unary(op) => op.result(Elem::F64) == Elem::F64,
            Primitive::Binary(op) => !op.is_comparison(),
            Primitive::Reduce(op, _) => op.result(Elem::F64) == Elem::F64,
            _ => true,
        }
    }
}

/// Whether an operation on `i32` constants gave something other than the true result.
fn overflows(op: BinOp, a: Scalar, b: Scalar) -> bool {
    let (Elem::I32, Some(a), Some(b)) = (a.elem, a.as_int(), b.as_int()) else { return false };
    let exact = match op {
        BinOp::Add => a + b,
        BinOp::Sub => a - b,
        BinOp::Mul => a * b,
        BinOp::Div if b == -1 => -a,
        BinOp::Shl if b >= 0 => a << b.min(32),
        _ => 0,
    };
    i32::try_from(exact).is_err()
}

impl Elaborator<'_> {
    /// Applies an operation that the source calls `name`, or defers it if no operand has a type.
    pub(super) fn apply(
        &mut self,
        primitive: Primitive,
        name: &'static str,
        operands: Vec<Operand>,
        span: Span,
    ) -> Fallible<Operand> {
        let shared = primitive.shared(&operands);
        let needs_float = !primitive.accepts(Elem::I32) && primitive.accepts(Elem::F32);
        let is_float = needs_float || shared.iter().any(Operand::is_untyped_float);
        let elem = match self.given_elem(shared) {
            Some(elem) => elem,
            None if primitive.keeps_type() => {
                return Ok(self.defer(Untyped::Apply(primitive, name, operands), is_float, span));
            }
            None if matches!(primitive, Primitive::Unary(UnOp::FromBits)) => Elem::U32,
            None if is_float => Elem::F32,
            None => Elem::I32,
        };
        self.check_accepts(&primitive, name, elem, span)?;
        let vals = self.settle_all(operands, elem)?;
        self.build(&primitive, name, elem, vals, span).map(Operand::Typed)
    }

    pub(super) fn check_accepts(
        &mut self,
        primitive: &Primitive,
        name: &str,
        elem: Elem,
        span: Span,
    ) -> Fallible<()> {
        if primitive.accepts(elem) {
            return Ok(());
        }
        let accepted: Vec<_> =
            Elem::ALL.into_iter().filter(|&elem| primitive.accepts(elem)).map(Elem::name).collect();
        let hint = match elem {
            Elem::F16 | Elem::Bf16 => {
                format!("`{elem}` is a storage type: convert it with `f32(...)` to compute")
            }
            Elem::Bool => "`bool` has no order or arithmetic: convert it, as in `i32(...)`".into(),
            _ => format!("it takes `{}`", accepted.join("`, `")),
        };
        self.fail(Diagnostic::error(span, format!("`{name}` is not defined for `{elem}`")).hint(hint))
    }

    pub(super) fn build(
        &mut self,
        primitive: &Primitive,
        name: &str,
        elem: Elem,
        mut vals: Vec<Val>,
        span: Span,
    ) -> Fallible<Val> {
        if let Some(other) =
            primitive.shared(&vals).iter().map(|val| self.elem(val)).find(|&other| other != elem)
        {
            let error =
                Diagnostic::error(span, format!("mismatched types in `{name}`: `{elem}` and `{other}`"));
            let wider = if other.is_float() && !elem.is_float() { other } else { elem };
            let error = error.hint(format!("there are no implicit conversions: write `{wider}(...)`"));
            let is_named_number = |val: &Val| self.elem(val) != wider && self.as_constant(val).is_some();
            return self.fail(match primitive.shared(&vals).iter().any(is_named_number) {
                true => error.hint(format!(
                    "unlike a literal or a `dim`, a `const` or `let` has one type: declare it `{wider}`"
                )),
                false => error,
            });
        }
        self.check_accepts(primitive, name, elem, span)?;
        let shape = match primitive {
            Primitive::Stack => return self.stack(elem, vals, span),
            Primitive::Reshape(shape) => return self.reshape(&vals[0], shape, span),
            Primitive::AllReduce => return self.collective(&vals[0], None, span),
            &Primitive::AllGather(ranks) => return self.collective(&vals[0], Some(ranks), span),
            _ => self.broadcast(&mut vals, span)?,
        };
        let mut origin = Origin::of(&vals);
        let term = |at: usize| vals[at].term;
        let term = match *primitive {
            Primitive::Unary(op) => match self.draft.func.as_const(term(0)) {
                Some(a) => {
                    origin.overflow |= matches!(op, UnOp::Neg | UnOp::Abs) && a == Scalar::i32(i32::MIN);
                    self.draft.func.add(Expr::Const(scalar::unary(op, a)))
                }
                None => self.draft.func.add(Expr::Unary(op, term(0))),
            },
            Primitive::Binary(op) => {
                let b = self.cast_term(elem, term(1));
                if let (Some(a), Some(b)) = (self.draft.func.as_const(term(0)), self.draft.func.as_const(b)) {
                    origin.overflow |= overflows(op, a, b);
                }
                self.binary_term(op, term(0), b)
            }
            Primitive::Fma => match [0, 1, 2].map(|at| self.draft.func.as_const(term(at))) {
                [Some(a), Some(b), Some(c)] => self.draft.func.add(Expr::Const(scalar::fma(a, b, c))),
                _ => self.draft.func.add(Expr::Fma(term(0), term(1), term(2))),
            },
            Primitive::Clamp => {
                let raised = self.binary_term(BinOp::Max, term(0), term(1));
                self.binary_term(BinOp::Min, raised, term(2))
            }
            Primitive::Select => {
                if let Some(condition) = self.draft.func.as_const(term(0)) {
                    origin.overflow = vals[if condition.bits == 1 { 1 } else { 2 }].origin.overflow;
                }
                self.select_term(term(0), term(1), term(2))
            }
            Primitive::Reduce(op, ref binders) => {
                let mut ends = binders.iter().flat_map(|binder| [binder.start, binder.end]);
                origin.data |= ends.any(|end| self.draft.traits(end).has_data);
                self.draft.func.add(Expr::Reduce { op, binders: binders.clone(), term: term(0) })
            }
            _ => unreachable!("the others do not broadcast"),
        };
        Ok(Val { term, shape, stored: None, origin })
    }

    pub(super) fn binary_term(&mut self, op: BinOp, a: ExprId, b: ExprId) -> ExprId {
        let func = &mut self.draft.func;
        func.add(match (func.as_const(a), func.as_const(b)) {
            (Some(a), Some(b)) => Expr::Const(scalar::binary(op, a, b)),
            _ => Expr::Binary(op, a, b),
        })
    }

    pub(super) fn select_term(&mut self, condition: ExprId, then: ExprId, otherwise: ExprId) -> ExprId {
        match self.draft.func.as_const(condition) {
            Some(condition) if condition.bits == 1 => then,
            Some(_) => otherwise,
            None => self.draft.func.add(Expr::Select(condition, then, otherwise)),
        }
    }

    fn cast_term(&mut self, to: Elem, a: ExprId) -> ExprId {
        let func = &mut self.draft.func;
        match func.as_const(a) {
            _ if func.elem(a) == to => a,
            Some(a) => func.add(Expr::Const(scalar::cast(to, a))),
            None => func.add(Expr::Cast(to, a)),
        }
    }

    pub(super) fn cast(&mut self, to: Elem, mut val: Val) -> Val {
        if self.elem(&val) != to {
            let wide = self.draft.func.as_int(val.term).is_some_and(|value| i32::try_from(value).is_err());
            val.origin.overflow |= to == Elem::I32 && wide;
            val.term = self.cast_term(to, val.term);
            val.stored = None;
        }
        val
    }

    fn stack(&mut self, elem: Elem, items: Vec<Val>, span: Span) -> Fallible<Val> {
        let inner = items.first().map_or(Vec::new(), |first| first.shape.clone());
        if let Some(other) = items.iter().find(|item| item.shape != inner) {
            let (first, other) = (self.show(elem, &inner), self.show(elem, &other.shape));
            return self.error(
                span,
                format!("the items of a tensor have one type, but these have `{first}` and `{other}`"),
            );
        }
        let shape: Vec<Size> = std::iter::once(Size::from(items.len() as i64)).chain(inner).collect();
        self.check_size(elem, &shape, span)?;
        if let Some(table) = self.stack_constants(elem, &shape, &items, span)? {
            return Ok(self.read(table, Origin::DATA));
        }

        let count = shape.iter().try_fold(1i64, |count, axis| count.checked_mul(axis.as_const()?));
        let terms: Vec<ExprId> = items.iter().map(|item| item.term).collect();
        let is_light = terms.iter().all(|&term| !self.draft.traits(term).has_loop);
        if self.draft.batch(&terms) != 0 || (is_light && count.is_some_and(|count| count <= SMALL_LITERAL)) {
            let position = self.draft.var(trailing_axis(shape.len() - 1));
            let mut term = terms[terms.len() - 1];
            for (at, &item) in terms.iter().enumerate().rev().skip(1) {
                let at = self.draft.func.int(at as i64);
                let here = self.binary_term(BinOp::Eq, position, at);
                term = self.select_term(here, item, term);
            }
            return Ok(Val { term, shape, stored: None, origin: Origin::DATA });
        }
        let parts = items.iter().map(|item| Ok(self.store(item)?.id)).collect::<Fallible<_>>()?;
        let places = (0..items.len() as u32).map(|at| vec![at]).collect();
        let joined = self.view(Op::Join(places), parts, Type { elem, shape }, span)?;
        Ok(self.read(joined.into(), Origin::DATA))
    }

    /// The items as one constant, if each is one.
    fn stack_constants(
        &mut self,
        elem: Elem,
        shape: &[Size],
        items: &[Val],
        span: Span,
    ) -> Fallible<Option<Stored>> {
        let tensor = |item: &Val| match self.as_constant(item) {
            Some(value) => Some(Arc::new(Tensor::scalar(value))),
            None => self.builder.as_constant(item.stored.filter(|stored| stored.batch == 0)?.id).cloned(),
        };
        let Some(parts) = items.iter().map(tensor).collect::<Option<Vec<_>>>() else { return Ok(None) };
        self.spend_constant_bytes(parts.iter().map(|part| part.bytes.len() as u64).sum(), span)?;
        let bytes = parts.iter().flat_map(|part| &part.bytes).copied().collect();
        let shape = shape.iter().map(|axis| axis.constant as usize).collect();
        Ok(Some(
            self.builder
                .constant(self.draft.name.clone(), Arc::new(Tensor { elem, shape, bytes }), span)
                .into(),
        ))
    }

    fn reshape(&mut self, val: &Val, shape: &[Size], span: Span) -> Fallible<Val> {
        let elem = self.elem(val);
        if !self.same_count(&val.shape, shape) {
            let (from, to) = (self.show(elem, &val.shape), self.show(elem, shape));
            return self
                .error(span, format!("cannot reshape `{from}` to `{to}`: their numbers of elements differ"));
        } else if val.shape == shape {
            return Ok(val.clone());
        }
        let Stored { id, batch } = self.store(val)?;
        let ty = Type { elem, shape: self.builder.batched(batch, shape) };
        let id = self.view(Op::Reshape, vec![id], ty, span)?;
        Ok(self.read(Stored { id, batch }, Origin::DATA))
    }
}
