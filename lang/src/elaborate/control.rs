//! `when`, `for` and `repeat`, in tasks and per element.

use std::collections::BTreeSet;

use tegula_ir::bounds::Interval;
use tegula_ir::expr::{Carried, Expr, Loop};
use tegula_ir::graph::{Op, Repeat, Span, ValueId};
use tegula_ir::scalar::{BinOp, Elem, Scalar};

use super::builder::{Info, OpenBody, Stored};
use super::operand::{Origin, Val};
use super::proof::{Claim, Prover};
use super::scope::{Binding, Frame};
use super::{Elaborator, Fallible, Work};
use crate::syntax::ast::{Binder, ExprId, StmtId, StmtKind};
use crate::{Diagnostic, limits};

impl Elaborator<'_> {
    /// The slots of the variables that these statements may assign.
    fn assigned(&self, bodies: &[&[StmtId]]) -> BTreeSet<usize> {
        let (mut slots, mut pending) = (BTreeSet::new(), bodies.concat());
        while let Some(stmt) = pending.pop() {
            match &self.ast[stmt].kind {
                StmtKind::Assign(assign) => slots.extend(self.assignable(assign.target)),
                StmtKind::When { then, otherwise, .. } => pending.extend(then.iter().chain(otherwise)),
                StmtKind::For { body, .. } | StmtKind::Repeat { body, .. } => pending.extend(body),
                _ => {}
            }
        }
        slots
    }

    fn assigned_variables(&self, bodies: &[&[StmtId]]) -> Vec<usize> {
        let variable = |slot| if let Binding::Variable(at) = self.slots[slot] { Some(at) } else { None };
        self.assigned(bodies).into_iter().filter_map(variable).collect()
    }

    fn element(&self, slot: usize) -> Val {
        match &self.slots[slot] {
            Binding::Element { val, .. } => val.clone(),
            _ => unreachable!("per-element code can assign only its own variables"),
        }
    }

    fn set_element(&mut self, slot: usize, term: tegula_ir::expr::ExprId) {
        self.slots[slot] = Binding::Element { val: Val::scalar(term, Origin::DATA), mutable: true };
    }

    /// Runs `inner` with nodes going to `body`.
    pub(super) fn in_body<T>(
        &mut self,
        body: &mut OpenBody,
        span: Span,
        inner: impl FnOnce(&mut Self) -> Fallible<T>,
    ) -> Fallible<T> {
        if self.builder.level() == limits::CONTROL_NESTING {
            return self.give_up(limits::passed(
                span,
                "run-time control nests too deeply",
                limits::CONTROL_NESTING,
            ));
        }
        self.builder.bodies.push(std::mem::take(body));
        let result = inner(self);
        *body = self.builder.bodies.pop().expect("it was just pushed");
        result
    }

    /// Stores a scalar that decides what runs, which must be the same all along any mapped axis.
    fn decider(&mut self, val: &Val, what: &str, span: Span) -> Fallible<ValueId> {
        let stored = self.store(val)?;
        if stored.batch != 0 || (!self.builder.batch.is_empty() && self.builder.info[stored.id].is_data) {
            return self.cannot_map(&format!("{what} that depends on data"), span);
        }
        Ok(stored.id)
    }

    pub(super) fn cannot_map<T>(&mut self, what: &str, span: Span) -> Fallible<T> {
        let error = Diagnostic::error(span, format!("a task with {what} cannot be mapped"));
        self.fail(error.hint(
            "an argument has more axes than its parameter; call the task on each sub-tensor in a `for`",
        ))
    }

    pub(super) fn unroll(&mut self, counter: &Binder, body: &[StmtId]) -> Fallible<()> {
        let range = self.written_range(counter)?;
        let start = range.start.map_or(Ok(0), |start| self.constant_int(start, "the start of a `for`"))?;
        let end = self.constant_int(range.end, "the bound of a `for`")? + i64::from(range.inclusive);
        self.spend(Work::Rounds, (end - start).max(0) as usize, counter.span)?;
        (start..end).try_for_each(|round| {
            self.within(self.nested(), |this| {
                this.bind(counter.name, Binding::Number(round.into()));
                this.statements(body)
            })
        })
    }

    pub(super) fn when(&mut self, condition: ExprId, branches: [&[StmtId]; 2], span: Span) -> Fallible<()> {
        let condition_span = self.ast[condition].span;
        let condition = self.scalar(condition, Elem::Bool)?;
        if let Some(holds) = self.as_constant(&condition) {
            let taken = branches[usize::from(holds.bits == 0)];
            return self.within(Frame { may_recurse: true, ..self.nested() }, |this| this.statements(taken));
        } else if self.frame.per_element {
            return self.deeper(1, span, |this| this.when_per_element(&condition, branches));
        }
        let condition = self.decider(&condition, "a `when`", condition_span)?;
        let assigned = self.assigned_variables(&branches);
        let before: Vec<_> = assigned.iter().map(|&at| self.variables[at].clone()).collect();
        let mut ends = self.all(branches, |this, stmts| {
            let mut body = OpenBody::default();
            let result = this.in_body(&mut body, span, |this| this.body(stmts));
            let restore =
                |(&at, old): (&usize, _)| std::mem::replace(&mut this.variables[at], Clone::clone(old));
            let after: Vec<_> = assigned.iter().zip(&before).map(restore).collect();
            result.map(|()| (body, after, Vec::new()))
        })?;

        let (batch, mut outputs) = (self.frame.batch, Vec::new());
        for (n, &at) in assigned.iter().enumerate() {
            for place in before[n].changes([&ends[0].1[n], &ends[1].1[n]]) {
                for (body, after, results) in &mut ends {
                    results.push(self.in_body(body, span, |this| {
                        let value = after[n].read(&mut this.builder, &place, span);
                        Ok(this.spread(value, batch)?.id)
                    })?);
                }
                let output = self.like(ends[0].2[outputs.len()], at, span);
                self.variables[at].write(&place, Stored { id: output, batch });
                outputs.push(output);
            }
        }
        let [then, otherwise] =
            [0, 0].map(|first| ends.remove(first)).map(|(body, _, results)| body.close(results));
        self.node(Op::When { then, otherwise }, vec![condition], outputs, span);
        Ok(())
    }

    /// A new value of the type of `value`, named after a variable.
    fn like(&mut self, value: ValueId, variable: usize, span: Span) -> ValueId {
        let graph = &mut self.builder.graph;
        graph.computed(self.variables[variable].name.clone(), graph.values[value].ty.clone(), span)
    }

    fn when_per_element(&mut self, condition: &Val, branches: [&[StmtId]; 2]) -> Fallible<()> {
        let assigned = self.assigned(&branches);
        let before: Vec<_> = assigned.iter().map(|&slot| self.slots[slot].clone()).collect();
        let ends = self.all(branches.into_iter().zip([true, false]), |this, (stmts, holds)| {
            let result = this.guarded(condition, holds, |this| this.body(stmts));
            let after: Vec<_> = assigned.iter().map(|&slot| this.element(slot).term).collect();
            assigned.iter().zip(&before).for_each(|(&slot, old)| this.slots[slot] = old.clone());
            result.map(|()| after)
        })?;
        for ((&slot, &then), &otherwise) in assigned.iter().zip(&ends[0]).zip(&ends[1]) {
            let merged =
                if then == otherwise { then } else { self.select_term(condition.term, then, otherwise) };
            self.set_element(slot, merged);
        }
        Ok(())
    }

    pub(super) fn repeat(
        &mut self,
        counter: &Binder,
        condition: Option<ExprId>,
        stmts: &[StmtId],
        span: Span,
    ) -> Fallible<()> {
        let range = self.written_range(counter)?;
        if self.frame.per_element {
            return self.repeat_per_element(counter, condition, stmts);
        }
        let [start, end] = self.range_ends(range, counter.span)?;
        self.require(Claim::Short { start: start.term, end: end.term }, counter.span);
        self.prove(0)?;
        let (func, dims) = (&self.draft.func, &mut self.dims);
        let mut bounds = Prover::new(&self.draft, dims, &self.builder.facts).bounds;
        let max_rounds = bounds.max_length(func, dims, start.term, end.term) as u64;
        let range = Interval {
            lo: bounds.interval(func, dims, start.term).lo,
            hi: bounds.interval(func, dims, end.term).hi + -1,
        };

        let mut inputs =
            self.all([start, end], |this, end| this.decider(&end, "a `repeat` range", counter.span))?;
        let (assigned, batch, level) =
            (self.assigned_variables(&[stmts]), self.frame.batch, self.builder.level() + 1);
        let mut carried = Vec::new();
        for &at in &assigned {
            let first = self.current(at, span)?;
            let id = self.like(first, at, span);
            self.builder.info[id] = Info { level, is_data: true, ..Info::default() };
            self.variables[at].write(&[], Stored { id, batch });
            inputs.push(first);
            carried.push(id);
        }
        let id = self.output(self.draft.name.clone(), Elem::I32, Vec::new(), counter.span)?;
        self.builder.facts.push(range.hi.clone() - &range.lo);
        self.builder.info[id] = Info { level, range: Some(range.into()), ..Info::default() };

        let first_grad = self.builder.enclosed.len();
        let (mut test, mut body) = (OpenBody::default(), OpenBody::default());
        let (proceed, results) = self.within(self.nested(), |this| {
            this.bind(counter.name, Binding::Tensor(id.into(), Origin::default()));
            let proceed =
                condition.map(|condition| this.in_body(&mut test, span, |this| this.loop_test(condition)));
            let results = this.in_body(&mut body, span, |this| {
                this.body(stmts)?;
                this.all(&assigned, |this, &at| this.current(at, span))
            });
            (proceed.transpose(), results)
        });
        self.builder.facts.pop();

        let mut outputs = Vec::new();
        for (&at, &carried) in assigned.iter().zip(&carried) {
            let id = self.like(carried, at, span);
            self.variables[at].write(&[], Stored { id, batch });
            outputs.push(id);
        }
        let test = proceed?.map(|proceed| test.close(vec![proceed]));
        let repeat = Repeat { counter: id, carried, max_rounds, test, body: body.close(results?) };
        self.node(Op::Repeat(repeat.into()), inputs, outputs, span);
        self.check_rounds(first_grad)
    }

    /// The whole of a variable, with every mapped axis.
    fn current(&mut self, variable: usize, span: Span) -> Fallible<ValueId> {
        let whole = self.variables[variable].read(&mut self.builder, &[], span);
        Ok(self.spread(whole, self.frame.batch)?.id)
    }

    fn loop_test(&mut self, condition: ExprId) -> Fallible<ValueId> {
        let span = self.ast[condition].span;
        self.drafted("while".into(), span, |this| {
            let condition = this.scalar(condition, Elem::Bool)?;
            this.decider(&condition, "a `while`", span)
        })
    }

    fn repeat_per_element(
        &mut self,
        counter: &Binder,
        condition: Option<ExprId>,
        stmts: &[StmtId],
    ) -> Fallible<()> {
        let assigned = self.assigned(&[stmts]);
        let guard = self.draft.guard;
        let result = self.under_binders(std::slice::from_ref(counter), Self::free_range, |this, _| {
            this.draft.guard = None;
            let mut carried = Vec::new();
            for &slot in &assigned {
                let init = this.element(slot);
                let elem = this.elem(&init);
                let var = this.draft.func.var(elem);
                let now = this.draft.var(var);
                this.set_element(slot, now);
                carried.push(Carried { var, init: init.term, next: now });
            }
            let condition = condition.map(|condition| this.scalar(condition, Elem::Bool)).transpose();
            this.body(stmts)?;
            carried
                .iter_mut()
                .zip(&assigned)
                .for_each(|(carried, &slot)| carried.next = this.element(slot).term);
            Ok((carried, condition?.map(|condition| condition.term)))
        });
        self.draft.guard = guard;
        let (vars, (carried, condition)) = result?;
        let proceed =
            guard.into_iter().chain(condition).reduce(|guard, own| self.binary_term(BinOp::And, guard, own));
        let proceed = proceed.unwrap_or_else(|| self.draft.func.add(Expr::Const(Scalar::bool(true))));
        let counter = self.bounded(vars[0])?;
        let rounds = self.draft.func.add(Expr::Loop(Box::new(Loop { counter, carried, proceed })));
        for (n, &slot) in assigned.iter().enumerate() {
            let last = self.draft.func.add(Expr::Pick(rounds, n as u32));
            self.set_element(slot, last);
        }
        Ok(())
    }
}
