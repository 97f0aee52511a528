//! Reductions.
//!
//! A reduction that varies between lanes keeps an accumulator in each, and in each row that is computed
//! together, which is all that a register tile is. One that does not puts its own terms across lanes.

mod combine;
mod loops;

use cranelift_entity::EntityRef;
use smallvec::smallvec;
use tegula_ir::expr::{Binder, ExprId};
use tegula_ir::scalar::{Elem, Reducer, Scalar};
use tegula_ir::strip::{Lane, Reg, WordOp};

use super::context::{Context, Frame};
use super::ops;
use crate::analysis;

/// A float sum adds so many terms in one accumulator before it starts another, which bounds its error.
/// A register tile takes more, as starting over costs it a store and a load for each register.
const BLOCK: i64 = 64;
const TILE_BLOCK: i64 = 256;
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
        let is_known = [binder.start, binder.end].iter().all(|e| self.plain[e.index()]);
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
}
