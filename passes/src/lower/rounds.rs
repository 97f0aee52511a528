//! Loops inside an element, whose lanes may start and stop at different rounds.

use tegula_ir::expr::{Binder, Carried, ExprId, Loop};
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

    /// The last carried values of a loop. Lanes that have stopped keep theirs until all have.
    pub fn repeat(&mut self, e: ExprId, repeat: &Loop, row: usize) -> Vec<Reg> {
        let mut frame = Frame { rows: row..row + 1, ..self.frame.clone() };
        if !self.is_along(e) {
            frame = Frame { view: self.view(&[], &[]), lanes: 1, count: None, active: None, ..frame };
        }
        self.framed(frame, |context| {
            let lanes = context.frame.lanes;
            let first: Vec<Reg> = repeat.carried.iter().map(|c| context.spread(c.init, row, lanes)).collect();
            let rounds = context.rounds(&repeat.counter, row);
            let runs = context.b.word_op(WordOp::Lt, rounds.counter.0, rounds.counter.1);
            context.either(
                runs,
                |context| context.run_repeat(repeat, rounds, first.clone(), row),
                |_| first.clone(),
            )
        })
    }

    fn run_repeat(&mut self, repeat: &Loop, rounds: Rounds, mut state: Vec<Reg>, row: usize) -> Vec<Reg> {
        let lanes = self.frame.lanes;
        let can_stop =
            rounds.limit.is_some() || self.func.as_const(repeat.proceed) != Some(Scalar::bool(true));
        if can_stop {
            let all = self.b.constant(Lane::M32, lanes, 1);
            state.push(self.mask().unwrap_or(all));
        }
        let mut open = self.b.begin_loop(rounds.counter.0, rounds.counter.1, 1, &state, true);
        let next = self.framed(self.frame.clone(), |context| {
            context.enter_round(repeat.counter, rounds, open.counter);
            repeat
                .carried
                .iter()
                .zip(&open.params)
                .for_each(|(c, &value)| context.bind(c.var, Value::Vector(value)));
            let going = can_stop.then(|| {
                let proceeds = context.spread(repeat.proceed, row, lanes);
                let tests = context.frame.active.into_iter().chain([proceeds]);
                tests.fold(open.params[repeat.carried.len()], |all, test| {
                    context.b.binary(Binary::And, all, test)
                })
            });
            let step = |(c, &old): (&Carried, &Reg)| {
                let new = context.spread(c.next, row, lanes);
                let new = going.map_or(new, |going| context.b.select(going, new, old));
                context.b.convert(context.b.shape(old).0, new)
            };
            repeat.carried.iter().zip(&open.params).map(step).chain(going).collect::<Vec<Reg>>()
        });
        open.proceed = next.get(repeat.carried.len()).map(|&going| self.b.op(Type::Word, Op::Any(going)));
        let mut last = self.b.end_loop(open, &next);
        last.truncate(repeat.carried.len());
        last
    }
}
