//! Loops inside an element, whose lanes may start and stop at different rounds.

use tegula_ir::expr::{Binder, ExprId, Loop};
use tegula_ir::scalar::Scalar;
use tegula_ir::strip::{Binary, Compare, Lane, Op, Reg, Type, WordOp};

use super::context::{Context, Frame, Value};
use super::linear::Linear;

/// The rounds of one binder.
#[derive(Clone, Copy)]
pub struct Rounds {
    pub counter: (Reg, Reg),
    /// Where each lane's binder starts, if they differ; the counter then starts at 0.
    pub base: Option<Reg>,
    /// The counter at which each lane stops, if they differ.
    pub limit: Option<Reg>,
}

impl Context<'_> {
    pub fn rounds(&mut self, binder: &Binder, row: usize) -> Rounds {
        let lanes = self.frame.lanes;
        if !self.varies(binder.start) && !self.varies(binder.end) {
            return Rounds {
                counter: (self.word(binder.start, row), self.word(binder.end, row)),
                base: None,
                limit: None,
            };
        }
        let mut limit = self.spread(binder.end, row, lanes);
        let base = self.varies(binder.start).then(|| self.spread(binder.start, row, lanes));
        let start = if base.is_some() { self.b.word(0) } else { self.word(binder.start, row) };
        if let Some(base) = base {
            limit = self.b.binary(Binary::Max, limit, base);
            limit = self.b.binary(Binary::Sub, limit, base);
        }
        if let Some(mask) = self.mask() {
            let never = self.b.constant(Lane::I32, lanes, i32::MIN.into());
            limit = self.b.select(mask, limit, never);
        }
        let end = self.greatest(limit, None);
        Rounds { counter: (start, self.b.op(Type::Word, Op::Extract(end))), base, limit: Some(limit) }
    }

    /// Binds a binder for one round, and masks the lanes that have ended.
    pub fn enter_round(&mut self, binder: Binder, rounds: Rounds, counter: Reg) {
        let (counter, lanes) = (Linear::of(&self.b, counter), self.frame.lanes);
        let all = rounds.limit.map(|_| counter.vector(&mut self.b, Lane::I32, lanes));
        if let Some((all, limit)) = all.zip(rounds.limit) {
            self.frame.active = Some(self.b.compare(Compare::Lt, all, limit));
        }
        let value = all.zip(rounds.base).map_or(Value::Index(counter), |(all, base)| {
            Value::Vector(self.b.binary(Binary::Add, base, all))
        });
        self.bind(binder.var, value);
    }

    /// The last carried values of a loop. Lanes that have stopped keep theirs until all have. Rows that make the
    /// same rounds go through them together, and the values of the others are remembered.
    pub fn repeat(&mut self, e: ExprId, repeat: &Loop, row: usize) -> Vec<Reg> {
        let is_fixed = [repeat.counter.start, repeat.counter.end]
            .into_iter()
            .all(|end| !self.is_per_row(end) && !self.is_along(end));
        let (all, width) = (self.frame.rows.clone(), repeat.carried.len().max(1));
        let shares = is_fixed && !self.has_test(repeat) && self.is_per_row(e);
        // The rows were chosen to fill the registers with one value each.
        let together = if shares { (all.len() / width).max(1) } else { 1 };
        let start = row - (row - all.start) % together;
        let rows = start..all.end.min(start + together);
        let mut frame = Frame { rows: rows.clone(), ..self.frame.clone() };
        if !self.is_along(e) {
            frame = Frame { view: self.view(&[], &[]), lanes: 1, count: None, active: None, ..frame };
        }
        let last = self.framed(frame, |context| {
            let lanes = context.frame.lanes;
            let starts = rows.clone().flat_map(|row| repeat.carried.iter().map(move |c| (c.init, row)));
            let first: Vec<Reg> = starts.map(|(init, row)| context.spread(init, row, lanes)).collect();
            let rounds = context.rounds(&repeat.counter, row);
            let runs = context.b.word_op(WordOp::Lt, rounds.counter.0, rounds.counter.1);
            context.either(
                runs,
                |context| context.run_repeat(repeat, rounds, first.clone()),
                |_| first.clone(),
            )
        });
        rows.zip(last.chunks(width)).for_each(|(row, values)| self.remember(e, row, values.into()));
        last[(row - start) * width..][..repeat.carried.len()].to_vec()
    }

    fn has_test(&self, repeat: &Loop) -> bool {
        self.func.as_const(repeat.proceed) != Some(Scalar::bool(true))
    }

    /// `state` has the carried values of each of the frame's rows. If lanes can stop, that is one row.
    fn run_repeat(&mut self, repeat: &Loop, rounds: Rounds, mut state: Vec<Reg>) -> Vec<Reg> {
        let (lanes, rows, values) = (self.frame.lanes, self.frame.rows.clone(), state.len());
        let can_stop = rounds.limit.is_some() || self.has_test(repeat);
        if can_stop {
            let all = self.b.constant(Lane::M32, lanes, 1);
            state.push(self.mask().unwrap_or(all));
        }
        let mut open = self.b.begin_loop(rounds.counter.0, rounds.counter.1, 1, &state, true);
        let next = self.framed(self.frame.clone(), |context| {
            context.enter_round(repeat.counter, rounds, open.counter);
            for (at, c) in repeat.carried.iter().enumerate() {
                let of_row =
                    |row: usize| open.params[row.saturating_sub(rows.start) * repeat.carried.len() + at];
                let bound = if rows.len() == 1 { 1 } else { rows.end };
                context.bind_rows(c.var, (0..bound).map(|row| Value::Vector(of_row(row))).collect());
            }
            let going = can_stop.then(|| {
                let proceeds = context.spread(repeat.proceed, rows.start, lanes);
                let tests = context.frame.active.into_iter().chain([proceeds]);
                tests.fold(open.params[values], |all, test| context.b.binary(Binary::And, all, test))
            });
            let step = |((next, row), &old): ((ExprId, usize), &Reg)| {
                let new = context.spread(next, row, lanes);
                let new = going.map_or(new, |going| context.b.select(going, new, old));
                context.b.convert(context.b.shape(old).0, new)
            };
            let steps = rows.clone().flat_map(|row| repeat.carried.iter().map(move |c| (c.next, row)));
            steps.zip(&open.params).map(step).chain(going).collect::<Vec<Reg>>()
        });
        open.proceed = next.get(values).map(|&going| self.b.op(Type::Word, Op::Any(going)));
        let mut last = self.b.end_loop(open, &next);
        last.truncate(values);
        last
    }
}
