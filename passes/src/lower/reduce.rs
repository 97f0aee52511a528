//! Reductions.
//!
//! A reduction that varies between lanes keeps an accumulator in each, and in each row that is computed
//! together, which is all that a register tile is. One that does not puts its own terms across lanes.

use smallvec::smallvec;
use tegula_ir::expr::{Binder, Expr, ExprId};
use tegula_ir::scalar::{BinOp, Elem, Reducer, Scalar};
use tegula_ir::strip::{Binary, Compare, Lane, Op, Reg, Type, WordOp};

use super::context::{Context, Frame, Value};
use super::linear::Linear;
use super::ops;
use super::rounds::Rounds;
use crate::analysis;

/// A float sum adds so many terms in one accumulator before it starts another, which bounds its error.
/// A register tile takes more, as starting over costs it a store and a load for each register.
const BLOCK: i64 = 64;
const TILE_BLOCK: i64 = 256;
/// A register tile takes so many terms in each round of its loop.
const ROUNDS: i64 = 4;
/// Its innermost binder needs no loop for so few.
const FEW_ROUNDS: i64 = 8;
/// The place of the best term while there is none. No binder reaches it.
const NOWHERE: i64 = i32::MAX as i64;

struct Reduction {
    op: Reducer,
    elem: Elem,
    term: ExprId,
    binders: Vec<Binder>,
    /// Whether the last binder runs across the lanes.
    across: bool,
    /// A range for the first binder in place of its own.
    range: Option<(Reg, Reg)>,
    /// The binder that goes in blocks, and the rounds of a block.
    block: Option<(usize, i64)>,
}

impl Reduction {
    fn finds_place(&self) -> bool {
        matches!(self.op, Reducer::ArgMax | Reducer::ArgMin)
    }
}

impl Context<'_> {
    /// The reduction for `row`. Its value for the frame's other rows is remembered, if they share its loops.
    pub fn reduce(&mut self, e: ExprId, op: Reducer, binders: &[Binder], term: ExprId, row: usize) -> Reg {
        let mut reduction = Reduction {
            op,
            elem: self.func.elem(term),
            term,
            binders: binders.to_vec(),
            across: false,
            range: None,
            block: None,
        };
        let mut frame = self.frame.clone();
        if !self.is_along(e) {
            frame =
                Frame { view: self.view(&[], &[]), lanes: 1, count: None, active: None, rows: frame.rows };
            if let Some(at) = analysis::vector_binder(self.func, &self.free, &self.stage.limits, binders) {
                reduction.binders[at..].rotate_left(1);
                reduction.across = true;
                frame.view = self.view(&[binders[at].var], &[]);
                frame.lanes = self.lanes_across(&binders[at]);
            }
        }
        let is_ragged = binders.iter().any(|b| self.is_per_row(b.start) || self.is_per_row(b.end));
        let shares_start = matches!(binders, [b] if !self.is_per_row(b.start) && !self.is_along(b.start) && !self.is_along(b.end));
        if !self.is_per_row(e) || is_ragged && (!shares_start || reduction.across || reduction.finds_place())
        {
            frame.rows = row..row + 1;
        }
        let rows = frame.rows.clone();
        let values = self.framed(frame, |context| {
            if is_ragged && rows.len() > 1 {
                context.ragged_rows(reduction)
            } else {
                context.totals(reduction)
            }
        });
        rows.clone().zip(&values).for_each(|(row, &value)| self.remember(e, row, smallvec![value]));
        values[row - rows.start]
    }

    fn lanes_across(&self, binder: &Binder) -> u16 {
        let register = self.b.isa.vector_bits() as u16 / 32;
        let is_known = [binder.start, binder.end].iter().all(|e| self.plain[e.as_u32() as usize]);
        let most = if self.stage.strategy.vector.is_none() && is_known {
            self.stage.strategy.lanes
        } else {
            register
        };
        let rounds = analysis::most_rounds(&self.stage.limits, binder).min(i64::from(most) * 2) as u16;
        most.min(register.max(1 << (rounds / 2).ilog2())).min(rounds.next_power_of_two())
    }

    /// Rows whose ranges end apart go together as far as the shortest, and then each on its own.
    fn ragged_rows(&mut self, reduction: Reduction) -> Vec<Reg> {
        let (binder, rows) = (reduction.binders[0], self.frame.rows.clone());
        let start = self.word(binder.start, rows.start);
        let ends: Vec<Reg> = rows.clone().map(|row| self.word(binder.end, row)).collect();
        let shortest = ends.iter().fold(ends[0], |least, &end| self.b.word_op(WordOp::Min, least, end));
        let shared = self.b.word_op(WordOp::Max, shortest, start);
        let part = |range| Reduction { range: Some(range), binders: reduction.binders.clone(), ..reduction };
        let mut totals = self.totals(part((start, shared)));
        for ((row, end), total) in rows.zip(ends).zip(&mut totals) {
            let rest = self.framed(Frame { rows: row..row + 1, ..self.frame.clone() }, |context| {
                context.totals(part((shared, end)))
            });
            *total = self.combine(reduction.op, reduction.elem, *total, rest[0]);
        }
        totals
    }

    /// The value of a reduction for each of the frame's rows.
    fn totals(&mut self, mut reduction: Reduction) -> Vec<Reg> {
        let (lanes, rows, elem) = (self.frame.lanes, self.frame.rows.len(), reduction.elem);
        let mut total = elem;
        if reduction.op == Reducer::Sum && elem.is_float() {
            // Rows that are left over group their terms as the others do.
            let is_tile = self.stage.strategy.rows.is_some_and(|rows| rows.1 >= 4) && !reduction.across;
            let most = if is_tile { TILE_BLOCK } else { BLOCK };
            let mut rounds: Vec<i64> = reduction
                .binders
                .iter()
                .map(|b| analysis::most_rounds(&self.stage.limits, b).max(1))
                .collect();
            if let Some(last) = rounds.last_mut().filter(|_| reduction.across) {
                *last = (*last as u64).div_ceil(lanes.into()) as i64;
            }
            let terms =
                |from: usize| rounds[from..].iter().fold(1, |terms, &rounds| rounds.saturating_mul(terms));
            reduction.block =
                (0..rounds.len()).rfind(|&at| terms(at) > most).map(|at| (at, most / terms(at + 1)));
            total = if terms(0) / most > most { Elem::F64 } else { elem };
        }
        let identity =
            if reduction.finds_place() { Scalar::zero(elem) } else { reduction.op.identity(total) };
        let mut state = vec![ops::constant(&mut self.b, identity, lanes); rows];
        if reduction.finds_place() {
            state.extend(vec![self.b.constant(Lane::I32, lanes, NOWHERE); rows]);
        }
        let state = self.fold(&reduction, 0, state);
        let finish = |row: usize| match state.get(rows + row) {
            Some(&places) => self.best_place(&reduction, state[row], places),
            None => {
                let value = if reduction.across {
                    self.fold_lanes(reduction.op, total, state[row])
                } else {
                    state[row]
                };
                if total == elem { value } else { ops::cast(&mut self.b, total, elem, value) }
            }
        };
        (0..rows).map(finish).collect()
    }

    /// Runs the binders from `level` on. The state is each row's accumulator, and then each row's place.
    fn fold(&mut self, reduction: &Reduction, level: usize, state: Vec<Reg>) -> Vec<Reg> {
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
        let (var, (start, end)) = (reduction.binders[level].var, rounds.counter);
        if !(reduction.across && level + 1 == reduction.binders.len()) {
            let round = |context: &mut Self, counter: Reg, state| {
                context.enter_round(reduction.binders[level], rounds, counter);
                context.fold(reduction, level + 1, state)
            };
            let own = reduction.binders[level];
            let is_block = reduction.block.is_some_and(|block| block.0 == level);
            let length =
                self.func.as_int(own.start).zip(self.func.as_int(own.end)).map(|(start, end)| end - start);
            let is_product =
                matches!(self.func[reduction.term], Expr::Fma(..) | Expr::Binary(BinOp::Mul, ..))
                    && self.frame.rows.len() > 1
                    && self.func.len() <= 64;
            if is_product
                && level > 0
                && level + 1 == reduction.binders.len()
                && !is_block
                && let Some(length @ 1..=FEW_ROUNDS) = length
            {
                return self.unrolled(reduction, start, length, state);
            }
            if is_product
                && level + 1 == reduction.binders.len()
                && analysis::most_rounds(&self.stage.limits, &own) >= 4 * ROUNDS
                && rounds.limit.is_none()
            {
                let blocks = reduction.block.filter(|_| is_block).map_or(0, |block| block.1);
                let is_even = length.is_some_and(|length| length % ROUNDS == 0 && blocks % ROUNDS == 0);
                let left = self.b.word_op(WordOp::Sub, end, start);
                let left = self.b.word_imm(WordOp::Max, left, 0);
                let left = self.b.word_imm(WordOp::And, left, if is_even { 0 } else { ROUNDS - 1 });
                let whole = self.b.word_op(WordOp::Sub, end, left);
                let state = self.guarded((start, whole), ROUNDS, state, |context, counter, state| {
                    context.unrolled(reduction, counter, ROUNDS, state)
                });
                return if is_even { state } else { self.guarded((whole, end), 1, state, round) };
            }
            return if is_block {
                self.looped(rounds.counter, 1, state, round)
            } else {
                self.guarded(rounds.counter, 1, state, round)
            };
        }
        let lanes = i64::from(self.frame.lanes);
        let vector = |context: &mut Self, first: Reg, count: Option<Reg>, state| {
            context.frame.count = count;
            context.bind(var, Value::Index(Linear { lane: 1, ..Linear::of(&context.b, first) }));
            context.accumulate(reduction, state)
        };
        let own = reduction.binders[level];
        let is_even = self
            .func
            .as_int(own.start)
            .zip(self.func.as_int(own.end))
            .is_some_and(|(start, end)| (end - start) % lanes == 0);
        let length = self.b.word_op(WordOp::Sub, end, start);
        let length = self.b.word_imm(WordOp::Max, length, 0);
        let left = self.b.word_imm(WordOp::And, length, if is_even { 0 } else { lanes - 1 });
        let whole = self.b.word_op(WordOp::Sub, end, left);
        let state = self.guarded((start, whole), lanes, state, |context, first, state| {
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

    /// Takes one term into each row's state.
    fn accumulate(&mut self, reduction: &Reduction, state: Vec<Reg>) -> Vec<Reg> {
        let (rows, lanes, elem) = (self.frame.rows.clone(), self.frame.lanes, reduction.elem);
        let mask = if reduction.across { self.mask() } else { self.frame.active };
        let mut next = state.clone();
        for (at, row) in rows.clone().enumerate() {
            match self.func[reduction.term] {
                Expr::Fma(a, b, c)
                    if reduction.op == Reducer::Sum && self.b.isa.has_fma() && self.is_minus_zero(c) =>
                {
                    next[at] = self.fused([a, b], Ok(state[at]), row, lanes);
                }
                _ if reduction.finds_place() => {
                    let (term, best, place) =
                        (self.spread(reduction.term, row, lanes), state[at], state[rows.len() + at]);
                    let here = match self.var(reduction.binders[0].var, row).clone() {
                        Value::Index(index) => index.vector(&mut self.b, Lane::I32, lanes),
                        Value::Vector(here) => here,
                    };
                    let nowhere = self.b.constant(Lane::I32, lanes, NOWHERE);
                    let (beats, is_first) =
                        (self.beats(reduction, term, best), self.b.compare(Compare::Eq, place, nowhere));
                    let wins = self.b.binary(Binary::Or, beats, is_first);
                    (next[at], next[rows.len() + at]) =
                        (self.b.select(wins, term, best), self.b.select(wins, here, place));
                }
                _ => {
                    let term = self.spread(reduction.term, row, lanes);
                    next[at] = self.combine(reduction.op, elem, state[at], term);
                }
            }
        }
        let keep = |(new, old): (Reg, Reg)| {
            let new = mask.map_or(new, |mask| self.b.select(mask, new, old));
            self.b.convert(self.b.shape(old).0, new)
        };
        next.into_iter().zip(state).map(keep).collect()
    }

    fn is_minus_zero(&self, e: ExprId) -> bool {
        self.func
            .as_const(e)
            .and_then(Scalar::as_float)
            .is_some_and(|value| value == 0.0 && value.is_sign_negative())
    }

    /// Whether `term` is strictly better than `best`. A NaN is better than any number.
    fn beats(&mut self, reduction: &Reduction, term: Reg, best: Reg) -> Reg {
        let (low, high) = if reduction.op == Reducer::ArgMax { (term, best) } else { (best, term) };
        if !reduction.elem.is_float() {
            return ops::binary(&mut self.b, BinOp::Lt, reduction.elem, high, low);
        }
        let (is_number, is_no_better) =
            (self.b.compare(Compare::Eq, best, best), self.b.compare(Compare::Le, low, high));
        self.b.binary(Binary::AndNot, is_number, is_no_better)
    }

    /// The first place of the best term, or -1.
    fn best_place(&mut self, reduction: &Reduction, mut best: Reg, mut places: Reg) -> Reg {
        while reduction.across && self.b.shape(best).1 > 1 {
            let ([a, b], [at_a, at_b]) = (self.halves(best), self.halves(places));
            let (b_wins, a_wins, b_is_first) = (
                self.beats(reduction, b, a),
                self.beats(reduction, a, b),
                self.b.compare(Compare::Lt, at_b, at_a),
            );
            let nowhere = self.b.constant(Lane::I32, self.b.shape(a).1, NOWHERE);
            let [a_is_empty, b_is_empty] = [at_a, at_b].map(|at| self.b.compare(Compare::Eq, at, nowhere));
            let ties = self.b.binary(Binary::AndNot, b_is_first, a_wins);
            let takes_b =
                [b_wins, a_is_empty].into_iter().fold(ties, |any, more| self.b.binary(Binary::Or, any, more));
            let takes_b = self.b.binary(Binary::AndNot, takes_b, b_is_empty);
            (best, places) = (self.b.select(takes_b, b, a), self.b.select(takes_b, at_b, at_a));
        }
        let [nowhere, none] =
            [NOWHERE, -1].map(|value| self.b.constant(Lane::I32, self.b.shape(places).1, value));
        let is_empty = self.b.compare(Compare::Eq, places, nowhere);
        self.b.select(is_empty, none, places)
    }

    fn combine(&mut self, op: Reducer, elem: Elem, a: Reg, b: Reg) -> Reg {
        let op = op.binary().expect("a place is not combined");
        let combined = ops::binary(&mut self.b, op, elem, a, b);
        if !(elem.is_float() && matches!(op, BinOp::Max | BinOp::Min)) {
            return combined;
        }
        // Each order keeps a NaN on its left, and the bits of a NaN and anything else are a NaN's.
        let other = ops::binary(&mut self.b, op, elem, b, a);
        self.b.binary(Binary::Or, combined, other)
    }

    fn halves(&mut self, vector: Reg) -> [Reg; 2] {
        let (lane, lanes) = self.b.shape(vector);
        [0, 1].map(|half| self.b.op(Type::Vector(lane, lanes / 2), Op::Part(vector, half)))
    }

    /// All lanes combined into one.
    fn fold_lanes(&mut self, op: Reducer, elem: Elem, mut vector: Reg) -> Reg {
        if elem == Elem::Bool {
            let all = self.b.constant(self.b.shape(vector).0, self.frame.lanes, (op == Reducer::All).into());
            let differs = self.b.binary(Binary::Xor, vector, all);
            let found = self.b.op(Type::Word, Op::Any(differs));
            let value = self.b.word_imm(WordOp::Xor, found, (op == Reducer::All).into());
            return self.mask_of(value, 1);
        }
        while self.b.shape(vector).1 > 1 {
            let [low, high] = self.halves(vector);
            vector = self.combine(op, elem, low, high);
        }
        vector
    }

    /// The greatest lane of a signed integer vector, among those of `mask`.
    pub fn greatest(&mut self, vector: Reg, mask: Option<Reg>) -> Reg {
        let (lane, lanes) = self.b.shape(vector);
        let elem = if lane == Lane::I64 { Elem::I64 } else { Elem::I32 };
        let lowest = ops::constant(&mut self.b, Reducer::Max.identity(elem), lanes);
        let vector = mask.map_or(vector, |mask| self.b.select(mask, vector, lowest));
        self.fold_lanes(Reducer::Max, elem, vector)
    }
}
