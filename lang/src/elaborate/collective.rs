//! `allreduce`, `allgather`, `rank` and `ranks`.

use tegula_ir::graph::{Collective, Node, Op, Span, Type};
use tegula_ir::scalar::Elem;

use super::builder::Stored;
use super::draft::{batch_axes, trailing_axes};
use super::operand::{Origin, Val};
use super::{Elaborator, Fallible};
use crate::Diagnostic;
use crate::syntax::ast::ExprId;

impl Elaborator<'_> {
    pub(super) fn call_collective(&mut self, kind: Collective, args: &[ExprId], span: Span) -> Fallible<Val> {
        let name = kind.name();
        self.check_arity(name, [1, 2, 0, 0][kind as usize], args.len(), span)?;
        if self.builder.is_constant {
            return self.error(span, format!("a constant cannot use `{name}`, which is known only in a run"));
        } else if matches!(kind, Collective::Rank | Collective::Ranks) {
            let value = self.process_number(kind, span);
            return Ok(self.read(value, Origin::DATA));
        }
        self.check_whole(&format!("`{name}`"), span)?;
        if self.builder.extern_bodies > 0 {
            let error =
                Diagnostic::error(span, format!("`{name}` cannot stand in the body of an extern task"));
            return self.fail(error.hint("such a body may run on some ranks and not on others"));
        }
        let val = self.val(args[0])?;
        let elem = self.elem(&val);
        let Stored { id: part, batch } = self.store(&val)?;
        let mut ty = self.builder.graph.values[part].ty.clone();
        if kind == Collective::Gather {
            let (count, at) = (self.constant_int(args[1], "the number of ranks")?, self.ast[args[1]].span);
            if count < 1 {
                return self.error(at, format!("there is at least 1 rank, but this is {count}"));
            }
            ty.shape.insert(0, count.into());
        } else if elem == Elem::Bool {
            let error = Diagnostic::error(span, "`allreduce` is not defined for `bool`");
            return self.fail(error.hint("`bool` has no order or arithmetic: convert it, as in `i32(...)`"));
        }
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
