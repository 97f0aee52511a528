//! `for`, and `when` and `repeat` where they shape the graph.

use std::collections::BTreeSet;

use tegula_ir::bounds::Interval;
use tegula_ir::graph::{Op, Repeat, Span, ValueId};
use tegula_ir::scalar::Elem;

use super::builder::{Info, OpenBody, Stored};
use super::operand::{Origin, Val};
use super::proof::{Claim, Prover};
use super::scope::{Binding, Frame};
use super::variable::Edit;
use super::{Elaborator, Fallible, Work};
use crate::syntax::ast::{Binder, ExprId, ExprKind, StmtId, StmtKind};
use crate::{Diagnostic, limits};

impl Elaborator<'_> {
    /// The slots of the variables that these statements may assign.
    pub(super) fn assigned(&self, bodies: &[&[StmtId]]) -> BTreeSet<usize> {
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
        let is_steady = range.start.into_iter().chain([range.end]).all(|end| self.is_global(end));
        self.spent.variations += usize::from(!is_steady);
        (start..end).try_for_each(|round| {
            self.round((end - round - 1) as usize, counter.span, |this| {
                this.within(this.nested(), |this| {
                    this.bind(counter.name, Binding::Number(round.into()));
                    this.statements(body)
                })
            })
        })
    }

    /// Whether an expression is a number or an item's name, and so the same wherever it is expanded.
    fn is_global(&self, e: ExprId) -> bool {
        matches!(self.ast[e].kind, ExprKind::Int(_))
            || self.ast.lone_name(e).is_some_and(|name| self.local(name).is_none())
    }

    pub(super) fn when(&mut self, condition: ExprId, branches: [&[StmtId]; 2], span: Span) -> Fallible<()> {
        let condition_span = self.ast[condition].span;
        let condition = self.scalar(condition, Elem::Bool)?;
        self.spent.variations += usize::from(!condition.origin.variable);
        if let Some(holds) = self.decided(&condition) {
            let taken = branches[usize::from(!holds)];
            return self.within(Frame { may_recurse: true, ..self.nested() }, |this| this.statements(taken));
        } else if self.frame.per_element {
            return self.deeper(1, span, |this| this.when_per_element(&condition, branches, span));
        }
        let condition = self.decider(&condition, "a `when`", condition_span)?;
        let assigned = self.assigned_variables(&branches);
        let mut ends = self.all(branches, |this, stmts| {
            let mut body = OpenBody::default();
            let (result, edits) =
                this.tentatively(&assigned, |this| this.in_body(&mut body, span, |this| this.body(stmts)));
            result.map(|()| (body, edits, Vec::new()))
        })?;

        let (batch, mut outputs) = (self.frame.batch, Vec::new());
        for (n, &at) in assigned.iter().enumerate() {
            let places = Edit::places([&ends[0].1[n], &ends[1].1[n]]);
            for (body, edits, results) in &mut ends {
                let (read, _) = self.tentatively(&[at], |this| {
                    this.variables[at].redo(std::mem::take(&mut edits[n]));
                    this.in_body(body, span, |this| {
                        this.all(&places, |this, place| {
                            let value = this.variables[at].read(&mut this.builder, place, span);
                            Ok(this.spread(value, batch)?.id)
                        })
                    })
                });
                results.extend(read?);
            }
            for place in places {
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

    /// Runs `inner` and then takes back what it did to these variables, which it gives for each.
    fn tentatively<T>(
        &mut self,
        variables: &[usize],
        inner: impl FnOnce(&mut Self) -> T,
    ) -> (T, Vec<Vec<Edit>>) {
        let marks: Vec<usize> = variables.iter().map(|&at| self.variables[at].mark()).collect();
        let result = inner(self);
        (result, variables.iter().zip(marks).map(|(&at, mark)| self.variables[at].undo(mark)).collect())
    }

    /// A new value of the type of `value`, named after a variable.
    fn like(&mut self, value: ValueId, variable: usize, span: Span) -> ValueId {
        let graph = &mut self.builder.graph;
        graph.computed(self.variables[variable].name.clone(), graph.values[value].ty.clone(), span)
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
}
