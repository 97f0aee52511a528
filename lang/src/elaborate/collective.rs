//! `allreduce`, `allgather`, `rank` and `ranks`.

use tegula_ir::graph::{Collective, Node, Op, Span, Type};
use tegula_ir::scalar::Elem;

use super::builder::Stored;
use super::draft::{batch_axes, trailing_axes};
use super::operand::{Operand, Origin, Val};
use super::primitive::Primitive;
use super::{Elaborator, Fallible};
use crate::Diagnostic;
use crate::syntax::ast::ExprId;

impl Elaborator<'_> {
    pub(super) fn call_collective(
        &mut self,
        kind: Collective,
        args: &[ExprId],
        span: Span,
    ) -> Fallible<Operand> {
        let name = kind.name();
        self.check_arity(name, [1, 2, 0, 0][kind as usize], args.len(), span)?;
        if self.builder.is_constant {
            return self.error(span, format!("a constant cannot use `{name}`, which is known only in a run"));
        } else if matches!(kind, Collective::Rank | Collective::Ranks) {
            let value = self.process_number(kind, span);
            return Ok(Operand::Typed(self.read(value, Origin::DATA)));
        }
        self.check_whole(&format!("`{name}`"), span)?;
        if self.builder.extern_bodies > 0 {
            let error =
                Diagnostic::error(span, format!("`{name}` cannot stand in the body of an extern task"));
            return self.fail(error.hint("such a body may run on some ranks and not on others"));
        }
        let part = self.operand(args[0])?;
        if kind == Collective::Reduce {
            return self.apply(Primitive::AllReduce, name, vec![part], span);
        }
        match self.constant_int(args[1], "the number of ranks")? {
            ranks @ 1.. => self.apply(Primitive::AllGather(ranks), name, vec![part], span),
            ranks => {
                self.error(self.ast[args[1]].span, format!("there is at least 1 rank, but this is {ranks}"))
            }
        }
    }

    /// The sum of every rank's `val` or, given the number of `ranks`, their stack.
    pub(super) fn collective(&mut self, val: &Val, ranks: Option<i64>, span: Span) -> Fallible<Val> {
        let kind = if ranks.is_some() { Collective::Gather } else { Collective::Reduce };
        let Stored { id: part, batch } = self.store(val)?;
        let mut ty = self.builder.graph.values[part].ty.clone();
        ty.shape.splice(..0, ranks.map(Into::into));
        let id = self.view(Op::Collective(kind), vec![part], ty.clone(), span)?;
        self.builder.info[id].is_data = true;
        if kind == Collective::Reduce || batch == 0 {
            return Ok(self.read(Stored { id, batch }, Origin::DATA));
        }
        // The mapped axes are to come before that of the ranks.
        let mut axes: Vec<_> = batch_axes(batch).chain(trailing_axes(val.shape.len() + 1)).collect();
        axes[..=batch.count_ones() as usize].rotate_right(1);
        let shape = [&ty.shape[..1], &val.shape].concat();
        let mut index: Vec<_> = axes.into_iter().map(|axis| self.draft.var(axis)).collect();
        if ty.shape[0].as_const() == Some(1) {
            index[0] = self.draft.func.int(0);
        }
        let term = self.load(id.into(), None, &index).term;
        let stacked = self.map_whole(batch, &shape, &[term])?[0];
        Ok(self.read(stacked, Origin::DATA))
    }

    /// The one value of `rank()` or of `ranks()`, which is in the outermost body.
    fn process_number(&mut self, kind: Collective, span: Span) -> Stored {
        let builder = &mut self.builder;
        if let Some(&known) = builder.process.get(&kind) {
            return known.into();
        }
        let id =
            builder.graph.computed(kind.name().into(), Type { elem: Elem::I32, shape: Vec::new() }, span);
        let (op, attrs) = (Op::Collective(kind), Default::default());
        builder.push_at(0, Node { op, inputs: Vec::new(), outputs: vec![id], attrs, span });
        builder.info[id].is_data = true;
        builder.process.insert(kind, id);
        id.into()
    }
}
