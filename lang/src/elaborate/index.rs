//! Reading by subscripts.

use tegula_ir::expr::{ExprId, VarId};
use tegula_ir::graph::Span;
use tegula_ir::scalar::{Elem, Mode, Scalar};
use tegula_ir::size::Size;

use super::builder::Stored;
use super::operand::{Origin, Val};
use super::proof::{Access, Claim};
use super::scope::Binding;
use super::{Elaborator, Fallible, counted};
use crate::Diagnostic;
use crate::syntax::ast::{self, Name};

impl Elaborator<'_> {
    /// Checks that this many subscripts may follow a tensor's name here.
    pub(super) fn check_subscript_count(
        &mut self,
        name: Name,
        stored: Stored,
        count: usize,
        span: Span,
    ) -> Fallible<()> {
        let rank = self.builder.graph.values[stored.id].ty.shape.len() - stored.batch.count_ones() as usize;
        let is_unbounded = self.builder.unbounded_axes(stored) != 0;
        if count == rank || (count < rank && !is_unbounded && !self.frame.per_element) {
            return Ok(());
        } else if count < rank && is_unbounded {
            return self.fail(self.unbounded_misuse(
                name,
                stored,
                "is read only with all its subscripts",
                span,
            ));
        }
        let (text, ty) = (&self.ast[name], self.builder.ty(stored));
        let (axes, given) = (counted(rank, "axis"), counted(count, "subscript"));
        let error = Diagnostic::error(span, format!("`{text}` has {axes}, but {given} here"))
            .hint(format!("`{text}` is `{}`", self.show(ty.elem, &ty.shape)));
        self.fail(if count < rank {
            error.hint("code under a binder or in a `fn` works on scalars")
        } else {
            error
        })
    }

    pub(super) fn unbounded_misuse(&self, name: Name, stored: Stored, rule: &str, span: Span) -> Diagnostic {
        Diagnostic::error(span, format!("`{}` has an unbounded axis, so it {rule}", &self.ast[name]))
            .label(self.builder.graph.values[stored.id].span, "defined here")
            .hint("give each of its binders an extent, as in `i < N`")
    }

    /// The bare binder that an expression is, if it is nothing more.
    fn bare_binder(&self, e: ast::ExprId) -> Option<VarId> {
        match self.local(self.ast.lone_name(e)?)? {
            &Binding::Binder(var) if self.draft.binders[&var].is_bare => Some(var),
            _ => None,
        }
    }

    /// The subscripts of a tensor, and what went into them. With an `access` they must be proved in range,
    /// and give bare binders their extents.
    pub(super) fn subscripts(
        &mut self,
        name: Name,
        stored: Stored,
        subscripts: &[ast::ExprId],
        access: Option<Access>,
    ) -> Fallible<(Vec<ExprId>, Origin)> {
        let (shape, unbounded) = (self.builder.ty(stored).shape, self.builder.unbounded_axes(stored));
        let vals = self.all(subscripts.iter().zip(shape).enumerate(), |this, (axis, (&e, extent))| {
            let span = this.ast[e].span;
            let val = this.integer(e, "a subscript")?;
            let Val { term, origin, .. } = this.check_scalar(val, span)?;
            match (access, this.bare_binder(e)) {
                (None, _) => {}
                _ if unbounded >> axis & 1 == 1 => {
                    if matches!(this.draft.func.elem(term), Elem::I64 | Elem::U32) {
                        this.require(Claim::FitsI32(term), span);
                    }
                }
                (_, Some(var)) => this.give_extent(var, &extent, span)?,
                (Some(Access::Write), _) if origin.data => {}
                _ if this.constant_subscript(term, &extent).is_some() => {}
                (Some(access), _) => {
                    this.require(Claim::InRange { subscript: term, extent, tensor: name, access }, span)
                }
            }
            Ok(Val::scalar(term, origin))
        })?;
        Ok((vals.iter().map(|val| val.term).collect(), Origin::of(&vals)))
    }

    fn constant_subscript(&self, subscript: ExprId, extent: &Size) -> Option<u32> {
        self.draft
            .func
            .as_int(subscript)
            .filter(|at| (0..self.dims.lower(extent)).contains(at))
            .map(|at| at as u32)
    }

    /// The leading subscripts that are constants in range.
    pub(super) fn constant_place(&self, stored: Stored, subscripts: &[ExprId]) -> Vec<u32> {
        let shape = &self.builder.graph.values[stored.id].ty.shape;
        let leading = subscripts.iter().zip(shape).take_while(|_| stored.batch == 0);
        leading.map_while(|(&subscript, extent)| self.constant_subscript(subscript, extent)).collect()
    }

    pub(super) fn index(
        &mut self,
        name: Name,
        mode: Option<Mode>,
        subscripts: &[ast::ExprId],
        span: Span,
    ) -> Fallible<Val> {
        let binding = self.lookup(name)?;
        let stored = match binding {
            Binding::Tensor(stored, _) | Binding::Table(stored, _) => stored,
            Binding::Variable(at) => self.variables[at].like(),
            _ => {
                return self.error(
                    span,
                    format!("`{}` is not a tensor, so it takes no subscripts", &self.ast[name]),
                );
            }
        };
        self.check_subscript_count(name, stored, subscripts.len(), span)?;
        let is_unbounded = self.builder.unbounded_axes(stored) != 0;
        if is_unbounded && mode.is_some() {
            return self.fail(self.unbounded_misuse(name, stored, "is read without a mode", span));
        }
        let (terms, origin) =
            self.subscripts(name, stored, subscripts, mode.is_none().then_some(Access::Read))?;
        if is_unbounded {
            if self.builder.unbounded.contains_key(&stored.id) {
                self.require(Claim::Readable { value: stored.id, subscripts: terms.clone() }, span);
            }
            return Ok(self.load(stored, None, &terms));
        }

        if let Binding::Table(_, table) = binding
            && let Some(element) = self.table_element(stored, mode, &terms)
        {
            return Ok(
                self.constant_val(element, Origin { variable: table.variable || origin.variable, ..table })
            );
        }
        let place = self.constant_place(stored, &terms);
        let is_element = terms.len() == self.builder.ty(stored).shape.len();
        let (around, depth) = match binding {
            Binding::Variable(at) => self.variables[at].around(&mut self.builder, &place, span),
            _ => (stored, 0),
        };
        if place.len() < terms.len() {
            return Ok(self.load(around, mode, &terms[depth..]));
        } else if !is_element || depth == place.len() {
            let id = self.builder.slice(around.id, &place[depth..], span);
            return Ok(self.read(Stored { id, ..around }, Origin::DATA));
        }
        Ok(self.load(around, None, &terms[depth..]))
    }

    /// The element of a constant tensor at subscripts that are known now.
    fn table_element(&self, stored: Stored, mode: Option<Mode>, subscripts: &[ExprId]) -> Option<Scalar> {
        let table =
            self.builder.as_constant(stored.id).filter(|table| table.shape.len() == subscripts.len())?;
        let index: Vec<i64> = subscripts.iter().map(|&e| self.draft.func.as_int(e)).collect::<Option<_>>()?;
        let at = index.into_iter().zip(&table.shape).try_fold(0usize, |at, (index, &extent)| {
            let index = mode.unwrap_or(Mode::Zero).resolve(index, extent as i64)?;
            at.checked_mul(extent)?.checked_add(index as usize)
        });
        at.map(|at| table.get(at)).or(mode.map(|_| Scalar::zero(table.elem)))
    }
}
