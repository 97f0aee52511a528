//! Assignments to a `var` or `state`: of the whole, of a sub-tensor, and scatters.

use tegula_ir::expr::{Expr, ExprId, VarId};
use tegula_ir::graph::{Op, Scatter, Span};
use tegula_ir::scalar::{BinOp, Elem};
use tegula_ir::size::Size;

use super::builder::Stored;
use super::draft::{batch_axes, trailing_axes};
use super::operand::{Operand, Val};
use super::primitive::Primitive;
use super::proof::Access;
use super::scope::Binding;
use super::{Elaborator, Fallible};
use crate::Diagnostic;
use crate::syntax::ast::{Assign, Binder, Name, Update};

/// One write for each point of `extents`.
struct Writes {
    axes: Vec<VarId>,
    extents: Vec<Size>,
    /// A subscript for every axis of the target.
    index: Vec<ExprId>,
    value: Val,
}

fn combiner(update: Update) -> (BinOp, &'static str) {
    match update {
        Update::Add => (BinOp::Add, "+="),
        Update::Sub => (BinOp::Sub, "-="),
        Update::Mul => (BinOp::Mul, "*="),
        Update::Max => (BinOp::Max, "max="),
        Update::Min => (BinOp::Min, "min="),
    }
}

impl Elaborator<'_> {
    /// The slot of a name that can be assigned here.
    pub(super) fn assignable(&self, name: Name) -> Option<usize> {
        let slot = self.slots.find(name.symbol, self.frame.assignable)?;
        match self.slots[slot] {
            Binding::Variable(_) | Binding::Element { mutable: true, .. } => Some(slot),
            _ => None,
        }
    }

    pub(super) fn assign(&mut self, assign: &Assign, span: Span) -> Fallible<()> {
        let (target, text) = (assign.target, &self.ast[assign.target]);
        let binding = self.lookup(target)?;
        match (self.assignable(target), binding) {
            (Some(_), Binding::Variable(at)) => {
                self.assign_variable(at, assign, span)?;
                self.identify_variable(target, at)
            }
            (Some(slot), Binding::Element { val, .. }) => self.assign_element(slot, val, assign, span),
            (_, Binding::Variable(_) | Binding::Element { mutable: true, .. }) => self.fail(
                Diagnostic::error(
                    target.span,
                    format!("cannot assign `{text}`, which is defined outside this block"),
                )
                .hint("a block assigns only the `var`s defined inside it"),
            ),
            _ => self.fail(
                Diagnostic::error(
                    target.span,
                    format!("cannot assign `{text}`, which is not a `var` or a `state`"),
                )
                .hint(format!("declare it with `var {text} = ...;`")),
            ),
        }
    }

    fn assign_element(&mut self, slot: usize, old: Val, assign: &Assign, span: Span) -> Fallible<()> {
        if assign.binders.is_some() || !assign.subscripts.is_empty() {
            self.check_whole("an assignment with subscripts or binders", span)?;
        }
        let mut val = self.typed(assign.value, self.elem(&old))?;
        if let Some((op, name)) = assign.update.map(combiner) {
            let result = self.apply(
                Primitive::Binary(op),
                name,
                vec![Operand::Typed(old), Operand::Typed(val)],
                span,
            )?;
            val = self.settle(result, None)?;
        }
        self.set_element(slot, val);
        Ok(())
    }

    fn assign_variable(&mut self, at: usize, assign: &Assign, span: Span) -> Fallible<()> {
        let like = self.variables[at].like();
        let ty = self.builder.ty(like);
        if let Some((op, name)) = assign.update.map(combiner) {
            self.check_accepts(&Primitive::Binary(op), name, ty.elem, span)?;
        }
        let writes = match &assign.binders {
            Some(binders) => self.writes_by_element(like, assign, binders)?,
            None => {
                self.check_subscript_count(assign.target, like, assign.subscripts.len(), assign.target.span)?;
                let (mut index, _) =
                    self.subscripts(assign.target, like, &assign.subscripts, Some(Access::Write))?;
                let extents = ty.shape[index.len()..].to_vec();
                let value = self.typed(assign.value, ty.elem)?;
                let value = self.broadcast_to(value, &extents, self.ast[assign.value].span)?;
                let axes: Vec<VarId> = trailing_axes(extents.len()).collect();
                index.extend(axes.iter().map(|&axis| self.draft.var(axis)));
                Writes { axes, extents, index, value }
            }
        };

        let place = self.constant_place(like, &writes.index);
        let positions: Vec<ExprId> = writes.axes.iter().map(|&axis| self.draft.var(axis)).collect();
        let fills_place =
            writes.index[place.len()..] == positions && ty.shape[place.len()..] == writes.extents;
        let is_mapped = self.draft.batch(&writes.index) | self.draft.traits(writes.value.term).batch != 0;
        let combine = assign.update.map(|update| combiner(update).0);
        let (place, new) = if fills_place && (place.is_empty() || !is_mapped) {
            (&place[..], self.fill(at, &place, writes, combine, span)?)
        } else {
            // Cutting a tile out just to write part of it would take time in proportion to the tile.
            let place = &place[..if is_mapped { 0 } else { self.variables[at].pending_depth(&place) }];
            let target = self.variables[at].read(&mut self.builder, place, span);
            (place, self.scatter(target, place.len(), writes, combine, span)?)
        };
        self.christen(new, self.ast.text(assign.target.symbol));
        self.variables[at].write(place, new);
        Ok(())
    }

    fn writes_by_element(&mut self, like: Stored, assign: &Assign, binders: &[Binder]) -> Fallible<Writes> {
        let elem = self.builder.ty(like).elem;
        let (vars, (index, value)) = self.under_binders(binders, Self::sized_range, |this, _| {
            this.check_subscript_count(assign.target, like, assign.subscripts.len(), assign.target.span)?;
            let index = this.subscripts(assign.target, like, &assign.subscripts, Some(Access::Write));
            let value = this.typed(assign.value, elem)?;
            Ok((index?.0, Val { stored: None, ..value }))
        })?;
        let (mut axes, mut extents) = (Vec::new(), Vec::new());
        for binder in self.all(vars, Self::bounded)? {
            extents.extend(self.binder_extent(binder.var));
            if self.draft.func.as_int(binder.start) == Some(0) {
                axes.push(binder.var);
            } else {
                let axis = self.draft.func.var(Elem::I32);
                let offset = self.draft.var(axis);
                let position = self.draft.func.add(Expr::Binary(BinOp::Add, offset, binder.start));
                self.draft.stand_ins.insert(binder.var, position);
                axes.push(axis);
            }
        }
        Ok(Writes { axes, extents, index, value })
    }

    /// The new value of a sub-tensor whose every element is written once, in order.
    fn fill(
        &mut self,
        at: usize,
        place: &[u32],
        writes: Writes,
        combine: Option<BinOp>,
        span: Span,
    ) -> Fallible<Stored> {
        let Writes { axes, extents, index, value } = writes;
        let term = match combine {
            None if value.stored.is_some() || axes.is_empty() => return self.store(&value),
            None => value.term,
            Some(op) => {
                let (around, depth) = self.variables[at].around(&mut self.builder, place, span);
                let old = match axes.is_empty() {
                    true => self.load(around, None, &index[depth..]),
                    false => {
                        let id = self.builder.slice(around.id, &place[depth..], span);
                        self.load(Stored { id, ..around }, None, &index[place.len()..])
                    }
                };
                self.binary_term(op, old.term, value.term)
            }
        };
        Ok(self.map(0, &axes, &extents, &[term])?[0])
    }

    /// `target`, which the first `depth` subscripts lead to, after the writes.
    fn scatter(
        &mut self,
        target: Stored,
        depth: usize,
        writes: Writes,
        combine: Option<BinOp>,
        span: Span,
    ) -> Fallible<Stored> {
        let terms: Vec<ExprId> = writes.index[depth..].iter().copied().chain([writes.value.term]).collect();
        let batch = self.draft.batch(&terms);
        let Stored { id: target, batch } = self.spread(target, batch)?;
        let roots: Vec<ExprId> = batch_axes(batch).map(|axis| self.draft.var(axis)).chain(terms).collect();
        let axes: Vec<VarId> = batch_axes(batch).chain(writes.axes).collect();
        let mut cut = self.draft.cut(&self.builder.graph, &axes, Some(target), &roots);
        let value = cut.roots.pop().expect("the value is the last root");
        let extents = self.builder.batched(batch, &writes.extents);
        let scatter = Scatter { func: cut.func, extents, index: cut.roots, value, combine };
        let ty = self.builder.graph.values[target].ty.clone();
        Ok(Stored { id: self.view(Op::Scatter(scatter), cut.inputs, ty, span)?, batch })
    }
}
