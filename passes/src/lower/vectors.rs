//! The loop along a stage's vector axis, and how it meets the ends of a row.

use tegula_ir::expr::VarId;
use tegula_ir::strip::{Inst, Reg, WordOp};

use super::context::{Context, Frame, Value};
use super::linear::Linear;
use super::pass::{Pass, Range};
use super::word::choose;
use super::write::LINE;

/// How the last vector of a row ends at the row's end.
#[derive(Clone, Copy, PartialEq)]
pub enum Tail {
    /// It starts early, and computes some elements again.
    Overlap,
    /// Every vector has a count.
    Masked,
    /// Vectors start at multiples of their length, and only the last has a count.
    Aligned,
}

impl Context<'_> {
    /// Puts lanes at `first` and after. In a flat pass that runs the last axis on past its extent.
    fn bind_lanes(&mut self, pass: &Pass, axis: usize, first: Linear) {
        if self.stage.strategy.phases.is_some() && pass.rows > 1 {
            let first = Linear { lane: 1, ..first }.times(pass.rows.into());
            let phases = (0..pass.rows.into()).map(|phase| Value::Index(first.clone().plus(phase)));
            return self.bind_rows(VarId::axis(axis), phases.collect());
        }
        let covered = axis..if pass.flat { self.stage.extents.len() } else { axis + 1 };
        // An axis of one element has become the constant 0 in subscripts, so it cannot carry lanes.
        let last =
            covered.clone().rfind(|&axis| self.dims.upper(&self.stage.extents[axis]) > 1).unwrap_or(axis);
        covered.for_each(|axis| self.bind(VarId::axis(axis), Value::Index(Linear::default())));
        self.bind(VarId::axis(last), Value::Index(Linear { lane: 1, ..first }));
    }

    fn vector(&mut self, pass: &Pass, axis: usize, first: Linear, count: Option<Reg>, rest: &[usize]) {
        self.framed(Frame { count, ..self.frame.clone() }, |context| {
            context.bind_lanes(pass, axis, first);
            context.nest(pass, rest);
        });
    }

    fn masked(&mut self, pass: &Pass, axis: usize, range: Range, rest: &[usize]) {
        self.each(range, pass.lanes.into(), |context, at| {
            let left = context.b.word_op(WordOp::Sub, range.1, at);
            let count = context.b.word_imm(WordOp::Min, left, pass.lanes.into());
            context.vector(pass, axis, Linear::of(&context.b, at), Some(count), rest);
        });
    }

    /// The part of a row that is whole vectors and whole cache lines of the first result. What is left
    /// after it is prefetched, and so is the end of a later row, so that their ordinary stores do not wait.
    fn whole_lines(&mut self, pass: &Pass, axis: usize, (start, end): Range) -> Range {
        let slot = self.stage.results[0];
        let bytes = self.kernel.slots[slot as usize].ty.elem.bytes() as i64;
        self.bind_lanes(pass, axis, Linear::of(&self.b, start));
        let address = self.own_location(slot, 0, &[]).first.times(-1).word(&mut self.b);
        let skipped = self.b.word_imm(WordOp::And, address, LINE - 1);
        let skipped = self.b.word_imm(WordOp::Div, skipped, bytes);
        let first = self.b.word_op(WordOp::Add, start, skipped);
        let first = self.b.word_op(WordOp::Min, first, end);
        let length = self.b.word_op(WordOp::Sub, end, first);
        let length = self.b.word_imm(WordOp::And, length, -i64::from(pass.lanes).max(LINE / bytes));
        let beyond = self.b.word_op(WordOp::Add, first, length);
        self.guarded((beyond, end), LINE / bytes, Vec::new(), |context, at, state| {
            context.bind_lanes(pass, axis, Linear::of(&context.b, at));
            for row in context.frame.rows.clone() {
                let address = context.own_location(slot, row, &[]).first.address(&mut context.b);
                context.b.inst(Inst::Prefetch(address, 1));
            }
            state
        });
        if self.stage.extents[axis..].iter().any(|extent| self.dims.upper(extent) % (LINE / bytes) != 0)
            && axis > 0
        {
            let mut later = vec![0; axis];
            later[axis - 1] = 2;
            self.bind_lanes(pass, axis, Linear::of(&self.b, end));
            let address = self.own_location(slot, 0, &later).first.address(&mut self.b);
            self.b.inst(Inst::Prefetch(address, 2));
        }
        (first, beyond)
    }

    pub fn vectors(&mut self, pass: &Pass, axis: usize, rest: &[usize]) {
        let (lanes, elements) = (i64::from(pass.lanes), if pass.flat { self.flat_elements(axis) } else { 1 });
        let [origin, start, end] = [self.ranges[axis].0, pass.ranges[axis].0, pass.ranges[axis].1]
            .map(|at| self.b.word_imm(WordOp::Mul, at, elements));
        let vector = |context: &mut Self, first: Linear, count: Option<Reg>| {
            context.vector(pass, axis, first, count, rest)
        };
        match pass.tail {
            _ if lanes == 1 => {
                self.each((start, end), 1, |context, at| vector(context, Linear::of(&context.b, at), None))
            }
            Tail::Masked => self.masked(pass, axis, (start, end), rest),
            Tail::Aligned => {
                let [first, beyond] = [start, end].map(|at| self.b.word_imm(WordOp::Div, at, lanes));
                self.guarded((first, beyond), 1, Vec::new(), |context, at, state| {
                    vector(context, Linear::of(&context.b, at).times(lanes), None);
                    state
                });
                if self.stage.extents[axis].as_const().is_none_or(|extent| extent % lanes != 0) {
                    let count = self.b.word_imm(WordOp::And, end, lanes - 1);
                    self.when(count, |context| {
                        vector(context, Linear::of(&context.b, beyond).times(lanes), Some(count))
                    });
                }
            }
            Tail::Overlap if self.stage.streams => {
                // A cache line that is partly streamed and partly stored costs more than either way.
                let (first, beyond) = self.whole_lines(pass, axis, (start, end));
                self.guarded((first, beyond), lanes, Vec::new(), |context, at, state| {
                    vector(context, Linear::of(&context.b, at), None);
                    state
                });
                let register = pass.lanes.min(self.b.isa.vector_bits() as u16 / 32);
                let (plain, sides) = (
                    Pass { lanes: register, tail: Tail::Masked, ..pass.clone() },
                    (self.b.word(0), self.b.word(2)),
                );
                self.framed(Frame { lanes: register, ..self.frame.clone() }, |context| {
                    context.each(sides, 1, |context, side| {
                        let range = (
                            choose(&mut context.b, side, beyond, start),
                            choose(&mut context.b, side, end, first),
                        );
                        let exists = context.holds(range, 1);
                        context.when(exists, |context| context.masked(&plain, axis, range, rest));
                    })
                });
            }
            Tail::Overlap => {
                // Only the first and last vectors are out of step with the stores' alignment.
                let late =
                    if start == origin { self.b.word(0) } else { self.b.word_op(WordOp::Sub, start, origin) };
                let late = self.b.word_imm(WordOp::And, late, lanes - 1);
                let (first, latest) =
                    (self.b.word_op(WordOp::Sub, start, late), self.b.word_imm(WordOp::Sub, end, lanes));
                let is_even = self
                    .b
                    .as_const(first)
                    .zip(self.b.as_const(end))
                    .is_some_and(|(first, end)| (end - first) % lanes == 0);
                self.each((first, end), lanes, |context, mut at| {
                    if first != start {
                        at = context.b.word_op(WordOp::Max, at, start);
                    }
                    if !is_even {
                        at = context.b.word_op(WordOp::Min, at, latest);
                    }
                    vector(context, Linear::of(&context.b, at), None);
                });
            }
        }
    }
}
