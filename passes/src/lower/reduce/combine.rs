//! Takes a term into an accumulator, and the lanes of an accumulator into one value.

use tegula_ir::expr::{Expr, ExprId};
use tegula_ir::scalar::{BinOp, Elem, Reducer, Scalar};
use tegula_ir::strip::{Binary, Compare, Lane, Op, Reg, Type, WordOp};

use super::{NOWHERE, Reduction};
use crate::lower::context::{Context, Value};
use crate::lower::ops;

impl Context<'_> {
    /// Takes one term into each row's state.
    pub(super) fn accumulate(&mut self, reduction: &Reduction, state: Vec<Reg>) -> Vec<Reg> {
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
    pub(super) fn best_place(&mut self, reduction: &Reduction, mut best: Reg, mut places: Reg) -> Reg {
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

    pub(super) fn combine(&mut self, op: Reducer, elem: Elem, a: Reg, b: Reg) -> Reg {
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
    pub(super) fn fold_lanes(&mut self, op: Reducer, elem: Elem, mut vector: Reg) -> Reg {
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
