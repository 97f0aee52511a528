//! Binders: their ranges, and the extents that bare ones take from what they subscript.

use tegula_ir::expr::{self, ExprId, VarId};
use tegula_ir::graph::Span;
use tegula_ir::scalar::{BinOp, Elem};
use tegula_ir::size::Size;

use super::draft::BinderInfo;
use super::operand::Val;
use super::proof::Claim;
use super::scope::Binding;
use super::{Elaborator, Fallible};
use crate::Diagnostic;
use crate::syntax::ast::{Binder, Range};

/// A binder's start and end, and its extent if that is a size.
pub type Ends = (ExprId, ExprId, Option<Size>);

impl Elaborator<'_> {
    /// Runs per-element code under `binders`, whose written ranges `ends` reads.
    pub(super) fn under_binders<T>(
        &mut self,
        binders: &[Binder],
        ends: fn(&mut Self, Range, Span) -> Fallible<Ends>,
        inner: impl FnOnce(&mut Self, &[VarId]) -> Fallible<T>,
    ) -> Fallible<(Vec<VarId>, T)> {
        self.distinct(binders.iter().map(|binder| binder.name))?;
        let outer = self.draft.innermost;
        let result = self.within(self.nested(), |this| {
            let mut vars = Vec::new();
            for &Binder { name, range, span } in binders {
                let ends = range.map(|range| ends(this, range, span)).transpose()?;
                let var = this.draft.func.var(Elem::I32);
                let info = BinderInfo {
                    name,
                    outer: this.draft.innermost.replace(var),
                    is_bare: range.is_none(),
                    range: ends.as_ref().map(|ends| (ends.0, ends.1)),
                    extent: ends.and_then(|ends| Some((ends.2?, span))),
                };
                this.draft.binders.insert(var, info);
                this.bind(name, Binding::Binder(var));
                this.frame = this.per_element();
                vars.push(var);
            }
            this.frame = this.per_element();
            inner(this, &vars).map(|result| (vars, result))
        });
        self.draft.innermost = outer;
        result
    }

    /// The ends of a range that may depend on binders and data.
    pub(super) fn range_ends(&mut self, range: Range, span: Span) -> Fallible<[Val; 2]> {
        let zero = self.draft.func.int(0);
        let start = range
            .start
            .map_or(Ok(Val::scalar(zero, Default::default())), |start| self.scalar(start, Elem::I32))?;
        let mut end = self.scalar(range.end, Elem::I32)?;
        if range.inclusive {
            let one = self.draft.func.int(1);
            end.origin.overflow |= self.draft.func.as_int(end.term) == Some(i32::MAX.into());
            end = Val::scalar(self.binary_term(BinOp::Add, end.term, one), end.origin);
        }
        if [&start, &end].iter().any(|end| end.origin.overflow && self.as_constant(end).is_some()) {
            return self.error(span, "an end of this range overflows `i32`");
        }
        Ok([start, end])
    }

    /// The range of a reduction or of a per-element `repeat`.
    pub(super) fn free_range(&mut self, range: Range, span: Span) -> Fallible<Ends> {
        let [start, end] = self.range_ends(range, span)?.map(|end| end.term);
        self.require(Claim::Short { start, end }, span);
        Ok((start, end, None))
    }

    /// The range of a scatter, whose ends are sizes.
    pub(super) fn sized_range(&mut self, range: Range, _: Span) -> Fallible<Ends> {
        let start = range.start.map_or(Ok(Size::from(0)), |start| self.size(start))?;
        let end = self.size(range.end)? + i64::from(range.inclusive);
        let extent = self.dims.at_least_zero(&(end.clone() - &start));
        if self.dims.upper(&extent) > crate::limits::AXIS || self.dims.upper(&end) > i32::MAX.into() {
            return self.error(self.ast[range.end].span, "this axis is too long: the limit is 2^30");
        }
        Ok((self.draft.func.size(&start), self.draft.func.size(&end), Some(extent)))
    }

    /// The range of an axis of a `let`.
    pub(super) fn axis_range(&mut self, range: Range, span: Span) -> Fallible<Ends> {
        if range.start.is_some() {
            let error = Diagnostic::error(span, "a range cannot stand on the left of a `let`");
            return self.fail(error.hint("a stored axis starts at 0: write `i < N`"));
        }
        self.sized_range(range, span)
    }

    /// Gives a bare binder the extent of an axis, which must agree with any that it has.
    pub(super) fn give_extent(&mut self, var: VarId, extent: &Size, span: Span) -> Fallible<()> {
        let info = &self.draft.binders[&var];
        match &info.extent {
            Some((known, _)) if known == extent => {}
            Some((known, first)) => {
                let (name, known, extent) =
                    (&self.ast[info.name], self.dims.display(known), self.dims.display(extent));
                let error = Diagnostic::error(
                    span,
                    format!("`{name}` subscripts axes of different extents: {known} and {extent}"),
                )
                .label(*first, format!("this axis has {known}"))
                .hint(format!("give it an extent of its own, as in `{name} < N`"));
                drop((known, extent));
                return self.fail(error);
            }
            None => {
                let range = (self.draft.func.int(0), self.draft.func.size(extent));
                let info = self.draft.binders.get_mut(&var).expect("it was just read");
                (info.range, info.extent) = (Some(range), Some((extent.clone(), span)));
            }
        }
        Ok(())
    }

    pub(super) fn binder_extent(&self, var: VarId) -> Option<Size> {
        self.draft.binders[&var].extent.as_ref().map(|extent| extent.0.clone())
    }

    /// A binder that must have a range by now.
    pub(super) fn bounded(&mut self, var: VarId) -> Fallible<expr::Binder> {
        if let Some(binder) = self.draft.binder(var) {
            return Ok(binder);
        }
        let name = self.draft.binders[&var].name;
        let text = &self.ast[name];
        self.fail(Diagnostic::error(name.span, format!("`{text}` has no extent")).hint(format!(
            "write `{text} < N`; a bare binder needs a bounded axis that it subscripts alone and without a mode"
        )))
    }

    /// The range of a `for` or `repeat`, which has to be written.
    pub(super) fn written_range(&mut self, counter: &Binder) -> Fallible<Range> {
        let text = &self.ast[counter.name];
        match counter.range {
            Some(range) => Ok(range),
            None => self.error(
                counter.span,
                format!("this loop needs a bound, as in `{text} < 10` or `{text} in 1..10`"),
            ),
        }
    }
}
