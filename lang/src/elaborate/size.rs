//! Types, and the expressions that must be known at compile time or when a run starts.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tegula_ir::expr::{Expr, ExprId};
use tegula_ir::graph::{Span, Type};
use tegula_ir::scalar::{BinOp, Elem, Limits, UnOp};
use tegula_ir::size::{DimDef, DimId, Size};

use super::operand::Val;
use super::scope::Binding;
use super::{Elaborator, Fallible};
use crate::syntax::ast::{self, ElemName};
use crate::{Diagnostic, limits};

/// Why an expression is no size.
#[derive(Clone, Copy)]
pub enum NotSize {
    Unknown,
    Overflow,
}

/// A sum of products of dims, each with its multiple.
type Polynomial = BTreeMap<Vec<DimId>, i128>;

/// Products are multiplied out up to this many terms.
const MAX_TERMS: usize = 256;

impl Elaborator<'_> {
    pub(super) fn show_shape(&self, shape: &[Size]) -> String {
        let axes: Vec<_> = shape.iter().map(|axis| self.dims.display(axis).to_string()).collect();
        format!("[{}]", axes.join(", "))
    }

    /// A type as source writes it.
    pub(super) fn show(&self, elem: Elem, shape: &[Size]) -> String {
        if shape.is_empty() { elem.to_string() } else { format!("{elem}{}", self.show_shape(shape)) }
    }

    /// Checks a tensor against the limits on rank, extents and bytes.
    pub(super) fn check_size(&mut self, elem: Elem, shape: &[Size], span: Span) -> Fallible<()> {
        let extents = || shape.iter().map(|axis| self.dims.upper(axis));
        let bytes = extents().fold(elem.bytes() as u64, |bytes, extent| bytes.saturating_mul(extent as u64));
        let limit = if shape.len() > limits::RANK {
            "has too many axes: the limit on rank is 8"
        } else if extents().any(|extent| extent > limits::AXIS) {
            "has too long an axis: the limit is 2^30"
        } else if bytes > limits::TENSOR_BYTES {
            "is too large: the limit on a tensor is 2^40 bytes"
        } else {
            return Ok(());
        };
        self.error(span, format!("`{}` {limit}", self.show(elem, shape)))
    }

    pub(super) fn elem_named(&mut self, name: ElemName) -> Fallible<Elem> {
        match name {
            ElemName::Known(elem) => Ok(elem),
            ElemName::Generic(name) => match self.local(name) {
                Some(&Binding::Elem(elem)) => Ok(elem),
                _ => self.fail(unknown_type(self.ast, name)),
            },
        }
    }

    pub(super) fn ty(&mut self, ty: &ast::Type) -> Fallible<Type> {
        let elem = self.elem_named(ty.elem)?;
        let shape = self.all(&ty.axes, |this, &axis| this.extent(axis))?;
        self.check_size(elem, &shape, ty.span)?;
        Ok(Type { elem, shape })
    }

    /// A size, or 0 where that is negative.
    pub(super) fn extent(&mut self, e: ast::ExprId) -> Fallible<Size> {
        let size = self.size(e)?;
        Ok(self.dims.at_least_zero(&size))
    }

    /// An `i32` expression of constants and per-run dims.
    pub(super) fn size(&mut self, e: ast::ExprId) -> Fallible<Size> {
        let (val, span) = (self.scalar(e, Elem::I32)?, self.ast[e].span);
        match self.as_size(&val) {
            Ok(size) => Ok(size),
            Err(NotSize::Overflow) => self.error(span, "this size overflows `i32`"),
            Err(NotSize::Unknown) => self.fail(
                Diagnostic::error(span, "this size is not known before the run")
                    .hint("a size is integer arithmetic on constants and dims; only the range of a reduction or a `repeat` may use binders and data"),
            ),
        }
    }

    /// A constant `i32`. `what` is the thing that needs one.
    pub(super) fn constant_int(&mut self, e: ast::ExprId, what: &str) -> Fallible<i64> {
        let val = self.scalar(e, Elem::I32)?;
        self.known_int(&val, what, self.ast[e].span)
    }

    pub(super) fn known_int(&mut self, val: &Val, what: &str, span: Span) -> Fallible<i64> {
        match self.as_size(val).map(|size| size.as_const()) {
            Ok(Some(value)) => Ok(value),
            Ok(None) => self.error(span, format!("{what} must be a constant, but this depends on a per-run dim")),
            Err(NotSize::Overflow) => self.error(span, "this constant overflows `i32`"),
            Err(NotSize::Unknown) => self.fail(
                Diagnostic::error(span, format!("{what} must be a constant"))
                    .hint("constants are made of literals, fixed dims, consts, `const` parameters and `for` counters"),
            ),
        }
    }

    pub(super) fn as_size(&mut self, val: &Val) -> Result<Size, NotSize> {
        if val.origin.overflow {
            Err(NotSize::Overflow)
        } else if val.origin.variable || !val.shape.is_empty() || self.draft.traits(val.term).has_data {
            Err(NotSize::Unknown)
        } else {
            self.term_size(val.term, &mut FxHashMap::default())
        }
    }

    fn term_size(&mut self, e: ExprId, known: &mut FxHashMap<ExprId, Size>) -> Result<Size, NotSize> {
        let (expr, elem) = (self.draft.func[e].clone(), self.draft.func.elem(e));
        if let Some(size) = known.get(&e) {
            return Ok(size.clone());
        } else if !elem.is_int() && elem != Elem::Bool {
            return Err(NotSize::Unknown);
        } else if let Expr::Const(value) = expr {
            return Ok(value.as_int().unwrap_or(value.bits as i64).into());
        }
        let operands =
            expr.operands().into_iter().map(|part| limits::recurse(|| self.term_size(part, known)));
        let operands = operands.collect::<Result<Vec<_>, _>>()?;
        let dims = &mut self.dims;
        let size = match (expr, &operands[..]) {
            (Expr::Dim(dim), _) => dim.into(),
            (Expr::Unary(UnOp::Neg, _), [a]) => -a.clone(),
            (Expr::Unary(UnOp::Not, _), [a]) if elem == Elem::Bool => -a.clone() + 1,
            (Expr::Unary(UnOp::Not, _), [a]) if elem.is_signed_int() => -a.clone() + -1,
            (Expr::Unary(UnOp::Abs, _), [a]) => dims.apply(BinOp::Max, a, &-a.clone()),
            (Expr::Cast(Elem::Bool, _), [a]) => dims.apply(BinOp::Ne, a, &0.into()),
            (Expr::Cast(..), [a]) => a.clone(),
            (Expr::Binary(BinOp::MulHi, ..), _) => return Err(NotSize::Unknown),
            (Expr::Binary(BinOp::Shl | BinOp::Shr, ..), [_, count])
                if dims.lower(count) < 0 || dims.upper(count) >= elem.bits().into() =>
            {
                return Err(NotSize::Overflow);
            }
            (Expr::Binary(op, ..), [a, b]) => dims.apply(op, a, b),
            (Expr::Select(..), [condition, a, b]) => {
                dims.apply(BinOp::Mul, condition, a) + &dims.apply(BinOp::Mul, &(-condition.clone() + 1), b)
            }
            _ => return Err(NotSize::Unknown),
        };
        // The limits of a size saturate, so one that reaches the end of `i64` may have wrapped.
        let range = dims.limits(&size);
        if !Limits::of(elem).contains(range) || range.min == i64::MIN || range.max == i64::MAX {
            return Err(NotSize::Overflow);
        }
        known.insert(e, size.clone());
        Ok(size)
    }

    /// Whether two shapes have the same number of elements in every run.
    pub(super) fn same_count(&mut self, a: &[Size], b: &[Size]) -> bool {
        self.dims.product(a) == self.dims.product(b)
            || self.multiplied_out(a, 0).is_some_and(|count| Some(count) == self.multiplied_out(b, 0))
    }

    fn multiplied_out(&self, factors: &[Size], depth: usize) -> Option<Polynomial> {
        let mut product = Polynomial::from([(Vec::new(), 1)]);
        for factor in factors {
            let mut terms = vec![(Vec::new(), i128::from(factor.constant))];
            for &(dim, k) in &factor.terms {
                match &self.dims[dim].def {
                    DimDef::Derived(BinOp::Mul, a, b) if depth < limits::RANK => {
                        for (dims, multiple) in self.multiplied_out(&[a.clone(), b.clone()], depth + 1)? {
                            terms.push((dims, multiple.checked_mul(k.into())?));
                        }
                    }
                    _ => terms.push((vec![dim], k.into())),
                }
            }
            for (left, a) in std::mem::take(&mut product) {
                for (right, b) in &terms {
                    let mut dims = [&left[..], right].concat();
                    dims.sort();
                    let multiple = product.entry(dims).or_default();
                    *multiple = multiple.checked_add(a.checked_mul(*b)?)?;
                }
            }
            product.retain(|_, multiple| *multiple != 0);
            if product.len() > MAX_TERMS {
                return None;
            }
        }
        Some(product)
    }
}

pub fn unknown_type(ast: &ast::Ast, name: ast::Name) -> Diagnostic {
    Diagnostic::error(name.span, format!("`{}` is not an element type", &ast[name]))
        .hint(format!("the element types are `{}`", Elem::ALL.map(Elem::name).join("`, `")))
}
