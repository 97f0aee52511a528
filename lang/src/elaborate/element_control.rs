//! `when` and `repeat` in per-element code, where they become expressions.

use std::collections::BTreeMap;

use tegula_ir::expr::{self, Carried, Expr, Loop};
use tegula_ir::graph::Span;
use tegula_ir::scalar::{BinOp, Elem, Scalar};

use super::operand::{Origin, Val};
use super::scope::Binding;
use super::{Elaborator, Fallible, Work};
use crate::syntax::ast::{Binder, ExprId, StmtId};

impl Elaborator<'_> {
    fn element(&mut self, slot: usize) -> &mut Val {
        match &mut self.slots[slot] {
            Binding::Element { val, .. } => val,
            _ => unreachable!("per-element code can assign only its own variables"),
        }
    }

    pub(super) fn set_element(&mut self, slot: usize, val: Val) {
        let old = std::mem::replace(self.element(slot), val);
        self.overwritten.push((slot, old));
    }

    fn set_term(&mut self, slot: usize, term: expr::ExprId) {
        self.set_element(slot, Val::scalar(term, Origin::DATA));
    }

    /// Runs a branch and takes its assignments back. Gives what it left in each slot that it assigned.
    fn try_branch(&mut self, stmts: &[StmtId]) -> Fallible<BTreeMap<usize, expr::ExprId>> {
        let first = self.overwritten.len();
        let result = self.body(stmts);
        let mut last = BTreeMap::new();
        for (slot, old) in self.overwritten.split_off(first).into_iter().rev() {
            if slot < self.slots.len() {
                let new = std::mem::replace(self.element(slot), old);
                last.entry(slot).or_insert(new.term);
            }
        }
        result.map(|()| last)
    }

    pub(super) fn when_per_element(
        &mut self,
        condition: &Val,
        branches: [&[StmtId]; 2],
        span: Span,
    ) -> Fallible<()> {
        let ends = self.all(branches.into_iter().zip([true, false]), |this, (stmts, holds)| {
            this.guarded(condition, holds, |this| this.try_branch(stmts))
        })?;
        self.spend(Work::Operations, ends[0].len().max(ends[1].len()), span)?;
        let others = ends[1].keys().filter(|slot| !ends[0].contains_key(slot));
        for &slot in ends[0].keys().chain(others) {
            let before = self.element(slot).term;
            let [then, otherwise] = [0, 1].map(|side| ends[side].get(&slot).copied().unwrap_or(before));
            let merged =
                if then == otherwise { then } else { self.select_term(condition.term, then, otherwise) };
            self.set_term(slot, merged);
        }
        Ok(())
    }

    pub(super) fn repeat_per_element(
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
                let init = this.element(slot).clone();
                let elem = this.elem(&init);
                let var = this.draft.func.var(elem);
                let now = this.draft.var(var);
                this.set_term(slot, now);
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
            self.set_term(slot, last);
        }
        Ok(())
    }
}
