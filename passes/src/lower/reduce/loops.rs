//! The loops over a reduction's binders: in blocks, across the lanes, or unrolled for a register tile.

use cranelift_entity::EntityRef;
use tegula_ir::expr::{Binder, Expr, ExprId};
use tegula_ir::scalar::{BinOp, Scalar};
use tegula_ir::strip::{Binary, Reg, WordOp};

use super::Reduction;
use crate::analysis;
use crate::lower::context::{Context, Value};
use crate::lower::linear::Linear;
use crate::lower::ops;
use crate::lower::rounds::Rounds;

/// A register tile takes so many terms in each round of its loop.
const ROUNDS: i64 = 4;
/// Its innermost binder needs no loop for so few.
const FEW_ROUNDS: i64 = 8;

impl Context<'_> {
    /// Runs the binders from `level` on. The state is each row's accumulator, and then each row's place.
    pub(super) fn fold(&mut self, reduction: &Reduction, level: usize, state: Vec<Reg>) -> Vec<Reg> {
        let Some(binder) = reduction.binders.get(level) else { return self.accumulate(reduction, state) };
        let rounds = match reduction.range.filter(|_| level == 0) {
            Some(counter) => Rounds { counter, base: None, limit: None },
            None => self.rounds(binder, self.frame.rows.start),
        };
        let Some((_, length)) = reduction.block.filter(|block| block.0 == level) else {
            return self.run(reduction, level, rounds, state);
        };
        let step = if reduction.across && level + 1 == reduction.binders.len() {
            length * i64::from(self.frame.lanes)
        } else {
            length
        };
        self.guarded(rounds.counter, step, state, |context, first, totals| {
            let beyond = context.b.word_imm(WordOp::Add, first, step);
            let counter = (first, context.b.word_op(WordOp::Min, beyond, rounds.counter.1));
            let zero = ops::constant(&mut context.b, Scalar::zero(reduction.elem), context.frame.lanes);
            let sums = context.run(reduction, level, Rounds { counter, ..rounds }, vec![zero; totals.len()]);
            let add = |(total, sum): (Reg, Reg)| {
                let sum = context.b.convert(context.b.shape(total).0, sum);
                context.b.binary(Binary::Add, total, sum)
            };
            totals.into_iter().zip(sums).map(add).collect()
        })
    }

    /// One binder's loop, around those after it.
    fn run(&mut self, reduction: &Reduction, level: usize, rounds: Rounds, state: Vec<Reg>) -> Vec<Reg> {
        let (own, (start, end)) = (reduction.binders[level], rounds.counter);
        let is_last = level + 1 == reduction.binders.len();
        if reduction.across && is_last {
            return self.run_across(reduction, own, rounds.counter, state);
        }
        let round = |context: &mut Self, counter: Reg, state| {
            context.enter_round(own, rounds, counter);
            context.fold(reduction, level + 1, state)
        };
        let (block, length) = (reduction.block.filter(|block| block.0 == level), self.fixed_rounds(own));
        let is_tile = is_last
            && matches!(self.func[reduction.term], Expr::Fma(..) | Expr::Binary(BinOp::Mul, ..))
            && self.frame.rows.len() > 1
            && self.func.len() <= 64
            && !self.has_loops(reduction.term);
        if is_tile
            && level > 0
            && block.is_none()
            && let Some(length @ 1..=FEW_ROUNDS) = length
        {
            return self.unrolled(reduction, start, length, state);
        }
        if is_tile && analysis::most_rounds(&self.stage.limits, &own) >= 4 * ROUNDS && rounds.limit.is_none()
        {
            let is_even = length.is_some_and(|length| length % ROUNDS == 0)
                && block.is_none_or(|block| block.1 % ROUNDS == 0);
            let (whole, _) = self.whole_steps(rounds.counter, ROUNDS, is_even);
            let state = self.guarded((start, whole), ROUNDS, state, |context, counter, state| {
                context.unrolled(reduction, counter, ROUNDS, state)
            });
            return if is_even { state } else { self.guarded((whole, end), 1, state, round) };
        }
        match block {
            Some(_) => self.looped(rounds.counter, 1, state, round),
            None => self.guarded(rounds.counter, 1, state, round),
        }
    }

    fn has_loops(&self, e: ExprId) -> bool {
        let inside = self.func.reachable([e]);
        self.func.iter().any(|(part, expr)| inside[part.index()] && !expr.binders().is_empty())
    }

    fn fixed_rounds(&self, binder: Binder) -> Option<i64> {
        Some(self.func.as_int(binder.end)? - self.func.as_int(binder.start)?)
    }

    /// Where the last whole step of a range ends, and what is left after it. A step is a power of two.
    fn whole_steps(&mut self, (start, end): (Reg, Reg), step: i64, is_even: bool) -> (Reg, Reg) {
        let length = self.b.word_op(WordOp::Sub, end, start);
        let length = self.b.word_imm(WordOp::Max, length, 0);
        let left = self.b.word_imm(WordOp::And, length, if is_even { 0 } else { step - 1 });
        (self.b.word_op(WordOp::Sub, end, left), left)
    }

    /// The loop of the binder whose terms go side by side in the lanes.
    fn run_across(
        &mut self,
        reduction: &Reduction,
        own: Binder,
        range: (Reg, Reg),
        state: Vec<Reg>,
    ) -> Vec<Reg> {
        let lanes = i64::from(self.frame.lanes);
        let vector = |context: &mut Self, first: Reg, count: Option<Reg>, state| {
            context.frame.count = count;
            context.bind(own.var, Value::Index(Linear { lane: 1, ..Linear::of(&context.b, first) }));
            context.accumulate(reduction, state)
        };
        let is_even = self.fixed_rounds(own).is_some_and(|length| length % lanes == 0);
        let (whole, left) = self.whole_steps(range, lanes, is_even);
        let state = self.guarded((range.0, whole), lanes, state, |context, first, state| {
            vector(context, first, None, state)
        });
        let unchanged = state.clone();
        self.either(left, |context| vector(context, whole, Some(left), state), |_| unchanged)
    }

    /// Takes so many terms of a register tile's last binder, from `first` on.
    fn unrolled(&mut self, reduction: &Reduction, first: Reg, terms: i64, mut state: Vec<Reg>) -> Vec<Reg> {
        let var = reduction.binders[reduction.binders.len() - 1].var;
        let outer = std::mem::replace(&mut self.reloads, true);
        for k in 0..terms {
            self.bind(var, Value::Index(Linear::of(&self.b, first).plus(k)));
            state = self.framed(self.frame.clone(), |context| {
                context.fetch_panels(&reduction.binders, k, terms);
                context.accumulate(reduction, state)
            });
        }
        self.reloads = outer;
        state
    }
}
