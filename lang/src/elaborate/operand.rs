//! The values of expressions, and how numbers take a type from their context.
//!
//! An expression made only of literals and the like has no type until something asks one of it. So it
//! is kept as a tree of [`Deferred`] operations, and built when it is *settled*.

use tegula_ir::expr::{Expr, ExprId};
use tegula_ir::graph::Span;
use tegula_ir::scalar::{self, Elem, Scalar};
use tegula_ir::size::Size;

use super::builder::Stored;
use super::primitive::Primitive;
use super::{Elaborator, Fallible};
use crate::syntax::ast::Float;
use crate::{Diagnostic, limits};

/// A scalar, or a tensor as an expression of the positions along its axes.
#[derive(Clone)]
pub struct Val {
    pub term: ExprId,
    pub shape: Vec<Size>,
    /// The value of the graph that it is, if there is one yet.
    pub stored: Option<Stored>,
    pub origin: Origin,
}

/// What went into a value, where that matters to the language's rules.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    /// A tensor's element, a parameter, a `var` or a `state`: as a write's subscript it needs no proof.
    pub data: bool,
    /// Something that the language does not count as a constant, even where its value is known.
    pub variable: bool,
    /// Constant `i32` arithmetic that wrapped: it cannot be a size.
    pub overflow: bool,
}

impl Origin {
    pub const DATA: Origin = Origin { data: true, variable: true, overflow: false };
    /// An element of a `const`.
    pub const TABLE: Origin = Origin { variable: false, ..Origin::DATA };

    pub fn of<'a>(vals: impl IntoIterator<Item = &'a Val>) -> Origin {
        vals.into_iter().fold(Origin::default(), |all, Val { origin, .. }| Origin {
            data: all.data | origin.data,
            variable: all.variable | origin.variable,
            overflow: all.overflow | origin.overflow,
        })
    }
}

impl Val {
    pub fn scalar(term: ExprId, origin: Origin) -> Val {
        Val { term, shape: Vec::new(), stored: None, origin }
    }
}

#[derive(Clone)]
pub enum Operand {
    Typed(Val),
    /// An index into the draft's deferred operations. It is a float if any part of it has to be.
    Untyped {
        at: usize,
        is_float: bool,
    },
}

impl Operand {
    pub fn is_untyped_float(&self) -> bool {
        matches!(self, Operand::Untyped { is_float: true, .. })
    }
}

#[derive(Clone)]
pub struct Deferred {
    pub kind: Untyped,
    pub span: Span,
}

#[derive(Clone)]
pub enum Untyped {
    Int(i128),
    Float(Float),
    Size(Size),
    Accumulator,
    /// The operands that are typed already do not share the result's type.
    Apply(Primitive, &'static str, Vec<Operand>),
}

/// A literal as an element of a type, if it fits.
pub fn literal(kind: &Untyped, elem: Elem) -> Option<Scalar> {
    let is_real = elem.is_real();
    let (rounded, was_finite) = match *kind {
        Untyped::Int(value) if elem == Elem::F32 => (Scalar::f32(value as f32), true),
        Untyped::Int(value) if is_real => (scalar::cast(elem, Scalar::f64(value as f64)), true),
        Untyped::Int(value) => {
            let (min, max) = elem.int_range()?;
            return (min.into()..=max.into()).contains(&value).then(|| Scalar::int(elem, value as i64));
        }
        Untyped::Float(value) if elem == Elem::F32 => (Scalar::f32(value.single), value.double.is_finite()),
        Untyped::Float(value) if is_real => {
            (scalar::cast(elem, Scalar::f64(value.double)), value.double.is_finite())
        }
        _ => return None,
    };
    (rounded.as_float()?.is_finite() == was_finite).then_some(rounded)
}

impl Elaborator<'_> {
    pub(super) fn elem(&self, val: &Val) -> Elem {
        self.draft.func.elem(val.term)
    }

    pub(super) fn constant_val(&mut self, value: Scalar, origin: Origin) -> Val {
        Val::scalar(self.draft.func.add(Expr::Const(value)), origin)
    }

    /// The value of a scalar that is known now.
    pub(super) fn as_constant(&self, val: &Val) -> Option<Scalar> {
        self.draft.func.as_const(val.term).filter(|_| val.shape.is_empty())
    }

    /// Whether a condition holds, if it is what the language calls a constant.
    pub(super) fn decided(&self, condition: &Val) -> Option<bool> {
        self.as_constant(condition).filter(|_| !condition.origin.variable).map(|holds| holds.bits == 1)
    }

    pub(super) fn defer(&mut self, kind: Untyped, is_float: bool, span: Span) -> Operand {
        self.draft.deferred.push(Deferred { kind, span });
        Operand::Untyped { at: self.draft.deferred.len() - 1, is_float }
    }

    /// The type of the first operand that has one.
    pub(super) fn given_elem<'o>(&self, operands: impl IntoIterator<Item = &'o Operand>) -> Option<Elem> {
        operands
            .into_iter()
            .find_map(|operand| if let Operand::Typed(val) = operand { Some(self.elem(val)) } else { None })
    }

    /// Gives an operand that has no type `context`, or with no context its default. One that has a
    /// type keeps it.
    pub(super) fn settle(&mut self, operand: Operand, context: Option<Elem>) -> Fallible<Val> {
        let (Deferred { kind, span }, is_float) = match operand {
            Operand::Typed(val) => return Ok(val),
            Operand::Untyped { at, is_float } => (self.draft.deferred[at].clone(), is_float),
        };
        let elem = context.unwrap_or(if is_float { Elem::F32 } else { Elem::I32 });
        let term = match kind {
            Untyped::Apply(primitive, name, operands) => {
                let vals = limits::recurse(|| self.settle_all(operands, elem))?;
                return self.build(&primitive, name, elem, vals, span);
            }
            _ if elem == Elem::Bool => {
                let error = Diagnostic::error(span, "expected `bool`, found a number");
                return self.fail(error.hint("write `true` or `false`, or compare, as in `x != 0`"));
            }
            Untyped::Accumulator => {
                let var = self.draft.func.var(elem);
                self.draft.var(var)
            }
            Untyped::Size(size) => {
                let (lowest, highest) = (self.dims.lower(&size), self.dims.upper(&size));
                self.number(&Untyped::Int(lowest.into()), elem, span)?;
                let bound = self.number(&Untyped::Int(highest.into()), elem, span)?;
                if size.terms.is_empty() {
                    bound
                } else {
                    let term = self.draft.func.size(&size);
                    if elem == Elem::I32 { term } else { self.draft.func.add(Expr::Cast(elem, term)) }
                }
            }
            Untyped::Int(_) | Untyped::Float(_) => self.number(&kind, elem, span)?,
        };
        Ok(Val::scalar(term, Origin::default()))
    }

    pub(super) fn settle_all(&mut self, operands: Vec<Operand>, context: Elem) -> Fallible<Vec<Val>> {
        operands.into_iter().map(|operand| self.settle(operand, Some(context))).collect()
    }

    fn number(&mut self, kind: &Untyped, elem: Elem, span: Span) -> Fallible<ExprId> {
        let error = match (literal(kind, elem), kind, elem.int_range()) {
            (Some(value), ..) => return Ok(self.draft.func.add(Expr::Const(value))),
            (_, Untyped::Int(value), Some((min, max))) => {
                Diagnostic::error(span, format!("{value} does not fit in `{elem}`"))
                    .hint(format!("`{elem}` runs from {min} to {max}"))
            }
            (_, _, Some(_)) => Diagnostic::error(span, format!("expected `{elem}`, found a float literal"))
                .hint("there are no implicit conversions: convert the integer, as in `f32(i)`"),
            _ => Diagnostic::error(span, format!("this number does not fit in `{elem}`")),
        };
        self.fail(error)
    }

    /// Settles an operand that must have this element type.
    pub(super) fn expect(&mut self, operand: Operand, elem: Elem, span: Span) -> Fallible<Val> {
        let val = self.settle(operand, Some(elem))?;
        let found = self.elem(&val);
        if found == elem {
            return Ok(val);
        }
        let error = Diagnostic::error(span, format!("expected `{elem}`, found `{found}`"));
        self.fail(error.hint(format!("there are no implicit conversions: write `{elem}(...)`")))
    }
}
