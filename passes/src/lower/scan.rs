//! A scan's walk along its axis, or one step of a sweep.

use tegula_ir::expr::{Carried, VarId};
use tegula_ir::strip::{Reg, WordOp};

use super::context::{Context, Frame, Value};
use super::linear::Linear;
use super::memory::stored_lane;
use super::ops;
use crate::analysis;

/// A step of more expressions than this is not unrolled: its loads and stores are a small part of it.
const MOST_EXPRS: usize = 100;

impl Context<'_> {
    pub fn scan(&mut self, axis: usize, reverse: bool, carried: &[Carried]) {
        let (stage, lanes) = (self.stage, self.frame.lanes);
        let starts = |context: &mut Self| {
            let start = |c: &Carried| {
                let value = context.spread(c.init, 0, lanes);
                context.b.convert(ops::lane(context.func.var_elem(c.var)), value)
            };
            carried.iter().map(start).collect()
        };
        if !stage.strategy.sweeps {
            let first = starts(self);
            return self.walk(axis, reverse, carried, first);
        }
        let Value::Index(counter) = self.var(VarId::axis(axis), 0).clone() else {
            unreachable!("axes step evenly")
        };
        let number = counter.word(&mut self.b);
        self.bind_steps(axis, reverse, number);
        let mut back = vec![0; axis + 1];
        back[axis] = if reverse { 1 } else { -1 };
        let before = |context: &mut Self| {
            let read = |&slot: &u32| {
                let location = context.own_location(slot, 0, &back);
                context.load_written(slot, &location)
            };
            stage.results.iter().map(read).collect()
        };
        let state = self.either(number, before, starts);
        self.steps(reverse, carried, state);
        self.bind(VarId::axis(axis), Value::Index(counter));
    }

    /// Takes all the steps from `state` on. Along a last axis they go as rows, whose loads and stores are
    /// transposed together.
    fn walk(&mut self, axis: usize, reverse: bool, carried: &[Carried], mut state: Vec<Reg>) {
        let (mut start, end) = self.ranges[axis];
        let round = |context: &mut Self, counter, state| {
            context.bind_steps(axis, reverse, counter);
            context.steps(reverse, carried, state)
        };
        let loaded = analysis::loads(self.func).map(|load| stored_lane(self.func.elem(load.0)).columns());
        let rows = loaded.fold(4, u16::max).min(self.frame.lanes);
        let is_short = self.func.len() <= MOST_EXPRS && !analysis::has_loops(self.func);
        if axis + 1 == self.ranges.len() && rows > 1 && is_short && self.frame.count.is_none() {
            let whole = (start, self.b.word_imm(WordOp::And, end, -i64::from(rows)));
            let frame = Frame { rows: 0..rows.into(), ..self.frame.clone() };
            state = self.framed(frame, |context| context.guarded(whole, rows.into(), state, round));
            start = whole.1;
        }
        self.guarded((start, end), 1, state, round);
    }

    /// Puts the scanned axis where so many steps lead, and one step further in each later row.
    fn bind_steps(&mut self, axis: usize, reverse: bool, steps: Reg) {
        let last = Linear::of(&self.b, self.ranges[axis].1).plus(-1);
        let place = |row: usize| {
            let steps = Linear::of(&self.b, steps).plus(row as i64);
            Value::Index(if reverse { last.clone().add(&steps, -1) } else { steps })
        };
        self.bind_rows(VarId::axis(axis), self.frame.rows.clone().map(place).collect());
    }

    /// Takes a step for each row, stores the carried values, and gives the last.
    fn steps(&mut self, reverse: bool, carried: &[Carried], mut state: Vec<Reg>) -> Vec<Reg> {
        let (rows, lanes) = (self.frame.rows.clone(), self.frame.lanes);
        let mut stored = vec![Vec::new(); carried.len()];
        for row in rows.clone() {
            for (c, &value) in carried.iter().zip(&state) {
                self.bind_rows(c.var, vec![Value::Vector(value); rows.len()]);
            }
            for ((c, old), stored) in carried.iter().zip(&mut state).zip(&mut stored) {
                let value = self.spread(c.next, row, lanes);
                stored.push((row, value));
                *old = self.b.convert(self.b.shape(*old).0, value);
            }
        }
        for (&slot, mut values) in self.stage.results.iter().zip(stored) {
            if reverse {
                values.reverse();
            }
            self.store_rows(slot, &values, false);
        }
        state
    }
}
