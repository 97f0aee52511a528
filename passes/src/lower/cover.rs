//! Covers a stage's box with passes: an unrolled one over its interior, and plainer ones for what is left.

use std::rc::Rc;

use tegula_ir::bounds::Limits;
use tegula_ir::expr::{Expr, VarId};
use tegula_ir::kernel::{Kernel, Stage, StageKind};
use tegula_ir::size::Dims;
use tegula_ir::strip::{Reg, Routine, WordOp};
use tegula_ir::target::Isa;

use super::context::Context;
use super::linear::Linear;
use super::pass::{Pass, Range};
use super::vectors::Tail;
use super::word::choose;
use crate::analysis::{self, Lanes};

/// Edges of so few elements go one at a time, rather than through gathers.
const NARROW: i64 = 4;

pub fn strip(kernel: &Kernel, stage: &Stage, dims: &Dims, isa: Isa) -> Routine {
    let mut context = Context::new(kernel, stage, dims, isa);
    let (view, ranges) = (context.frame.view.clone(), context.ranges.clone());
    let scalar = Pass { view, ranges, rows: 1, lanes: 1, tail: Tail::Masked, flat: false, repeats: false };
    match stage.strategy.vector {
        Some(axis) => context.vector_passes(axis, scalar),
        None => context.row_passes(scalar.view.clone(), &scalar),
    }
    let mut strip = context.b.finish();
    if matches!(isa, Isa::Avx2 | Isa::Avx512) {
        super::balance::balance(&mut strip);
    }
    strip
}

impl Context<'_> {
    pub fn holds(&mut self, (start, end): Range, elements: i64) -> Reg {
        let last = self.b.word_imm(WordOp::Add, start, elements - 1);
        self.b.word_op(WordOp::Lt, last, end)
    }

    /// The elements of the later axes that the lanes cover for each one of the vector axis.
    pub fn flat_elements(&self, axis: usize) -> i64 {
        let later = self.stage.extents[axis + 1..].iter().map(|extent| self.dims.upper(extent));
        if self.stage.strategy.flat { later.product() } else { 1 }
    }

    /// Covers the interior of the vector axis with whole vectors, and the rest with `edge`.
    fn vector_passes(&mut self, axis: usize, edge: Pass) {
        let (stage, strategy) = (self.stage, self.stage.strategy);
        let last = if strategy.flat { stage.extents.len() } else { axis + 1 };
        let mut along: Vec<VarId> = (axis..last).map(VarId::axis).collect();
        if let StageKind::Scan { carried, .. } = &stage.kind {
            along.extend(carried.iter().map(|c| c.var));
        }
        let edge = Pass { view: self.view(&along, &[]), ..edge };
        if strategy.aligned {
            return self
                .row_passes(edge.view.clone(), &Pass { lanes: strategy.lanes, tail: Tail::Aligned, ..edge });
        }
        if let Some(phases) = strategy.phases {
            return self.phased_passes(axis, phases, edge);
        }
        let is_part =
            |&(row, rows): &(usize, u16)| row < axis && stage.extents[row].as_const() != Some(rows.into());
        let cut = [axis].into_iter().chain(strategy.rows.filter(is_part).map(|rows| rows.0));
        let middles: Vec<_> =
            cut.map(|axis| (VarId::axis(axis), self.dims.upper(&stage.extents[axis]) / 2)).collect();
        let (view, unrolled) = (self.view(&along, &middles[..1]), self.view(&along, &middles));
        let interior = self.interior(&unrolled, axis);
        let fewest = u64::from(strategy.lanes).div_ceil(self.flat_elements(axis) as u64) as i64;
        let (fits, is_narrow) = (self.holds(interior, fewest), self.has_narrow_edges(&view, axis));
        let is_short = self.may_be_short(axis, fewest);
        let quick = Pass {
            view,
            lanes: strategy.lanes,
            tail: Tail::Overlap,
            flat: strategy.flat,
            ..edge.over(axis, interior)
        };
        self.when(fits, |context| context.row_passes(unrolled, &quick));

        let register = strategy.lanes.min(self.b.isa.vector_bits() as u16 / 32);
        let done = if is_short {
            // What is too short for the quick pass goes a register at a time.
            let (exists, plain) =
                (self.holds(interior, 1), Pass { lanes: register, tail: Tail::Masked, ..quick.clone() });
            let is_left = self.b.word_op(WordOp::Sub, exists, fits);
            self.when(is_left, |context| context.pass(&plain));
            interior
        } else {
            (interior.0, choose(&mut self.b, fits, interior.1, interior.0))
        };
        if !quick.view.conditions.is_empty() || !is_short {
            self.around(
                axis,
                done,
                &Pass { lanes: if is_narrow || strategy.flat { 1 } else { register }, ..edge },
            );
        }
    }

    /// Covers the whole periods of the interior with a register for each phase, and the rest with `edge`.
    fn phased_passes(&mut self, axis: usize, phases: u16, edge: Pass) {
        let (var, lanes, period) = (VarId::axis(axis), self.stage.strategy.lanes, i64::from(phases));
        let view = self.view(&[var], &[(var, self.dims.upper(&self.stage.extents[axis]) / 2)]);
        let (start, end) = self.interior(&view, axis);
        let late = self.b.word_imm(WordOp::Add, start, period - 1);
        let periods = (self.b.word_imm(WordOp::Div, late, period), self.b.word_imm(WordOp::Div, end, period));
        let fits = self.holds(periods, lanes.into());
        let quick = Pass { view, rows: phases, lanes, tail: Tail::Overlap, ..edge.over(axis, periods) };
        self.when(fits, |context| context.pass(&quick));
        let [first, beyond] = [periods.0, periods.1].map(|at| {
            let at = self.b.word_imm(WordOp::Mul, at, period);
            choose(&mut self.b, fits, at, start)
        });
        let register = lanes.min(self.b.isa.vector_bits() as u16 / 32);
        self.around(axis, (first, beyond), &Pass { lanes: register, ..edge });
    }

    /// Whether the box often has fewer elements than this on an axis, rather than at most in one tile.
    fn may_be_short(&self, axis: usize, fewest: i64) -> bool {
        let tile = self.stage.windows[axis].map(|w| self.kernel.grid[w.axis].tile * w.num / w.den);
        self.stage.extents[axis].as_const().is_none_or(|extent| {
            let last = tile.filter(|&tile| tile > 0).map_or(extent, |tile| (extent - 1) % tile + 1);
            last < fewest + 2 * NARROW && last % fewest != 0
                || tile.is_some_and(|tile| tile < fewest + 2 * NARROW)
        })
    }

    fn has_narrow_edges(&self, view: &Lanes, axis: usize) -> bool {
        view.conditions.iter().all(|condition| {
            let rest = condition.rest.limits(|e| match self.func[e] {
                Expr::Dim(dim) => Limits::exactly(self.dims[dim].max),
                _ => self.limits(e),
            });
            let inside = if condition.slope > 0 {
                NARROW
            } else {
                self.dims.upper(&self.stage.extents[axis]) - 1 - NARROW
            };
            condition.slope * inside + rest.min >= 0
        })
    }

    /// Covers the interior rows several at a time, as `unrolled` sees them, and the rest with `single`.
    fn row_passes(&mut self, unrolled: Rc<Lanes>, single: &Pass) {
        let Some((axis, rows)) = self.stage.strategy.rows else { return self.pass(single) };
        let mut interior = self.interior(&unrolled, axis);
        if !analysis::has_loops(self.func) {
            // A few rows left over cost less one at a time than as a group that overlaps the last.
            let length = self.b.word_op(WordOp::Sub, interior.1, interior.0);
            let groups = self.b.word_imm(WordOp::Add, length, i64::from(rows - 1) / 2);
            let groups = self.b.word_imm(WordOp::Div, groups, rows.into());
            let end = Linear::of(&self.b, interior.0)
                .add(&Linear::of(&self.b, groups), rows.into())
                .word(&mut self.b);
            interior.1 = self.b.word_op(WordOp::Min, interior.1, end);
        }
        let fits = self.holds(interior, rows.into());
        self.when(fits, |context| {
            context.pass(&Pass { view: unrolled, rows, ..single.over(axis, interior) })
        });
        let mut done = (interior.0, choose(&mut self.b, fits, interior.1, interior.0));
        let is_tile = analysis::has_loops(self.func) && rows > 2 && axis + 1 < self.ranges.len();
        if is_tile && interior == self.ranges[axis] && self.stage.extents[axis].as_const().is_none() {
            // A whole register tile takes less time than two rows that each wait on their own sums.
            let several = self.holds(interior, 2);
            let is_short = self.b.word_op(WordOp::Sub, several, fits);
            self.when(is_short, |context| context.pass(&Pass { rows, repeats: true, ..single.clone() }));
            done.1 = choose(&mut self.b, several, interior.1, interior.0);
        }
        self.around(axis, done, single);
    }

    /// Runs a pass over what lies before and after `done` on an axis.
    fn around(&mut self, axis: usize, done: Range, pass: &Pass) {
        let whole = self.ranges[axis];
        let sides = (self.b.word((done.0 == whole.0).into()), self.b.word(2));
        self.each(sides, 1, |context, side| {
            let range = (
                choose(&mut context.b, side, done.1, whole.0),
                choose(&mut context.b, side, whole.1, done.0),
            );
            let exists = if range.0 == range.1 { context.b.word(0) } else { context.holds(range, 1) };
            context.when(exists, |context| context.pass(&pass.over(axis, range)));
        });
    }

    /// The part of an axis in which the view's conditions hold. It may be empty, but lies inside.
    fn interior(&mut self, view: &Lanes, axis: usize) -> Range {
        let (start, end) = self.ranges[axis];
        let (mut lo, mut hi) = (start, end);
        for condition in view.conditions.iter().filter(|condition| condition.var == VarId::axis(axis)) {
            let mut rest = Linear::default().plus(condition.rest.constant);
            for &(e, k) in &condition.rest.terms {
                rest = rest.add(&self.index(e, 0).expect("it uses no variable"), k);
            }
            let rest = rest.word(&mut self.b);
            let bound = self.b.word_imm(WordOp::Div, rest, condition.slope.abs());
            let bound = Linear::of(&self.b, bound);
            if condition.slope > 0 {
                let first = bound.times(-1).word(&mut self.b);
                lo = self.b.word_op(WordOp::Max, lo, first);
            } else {
                let beyond = bound.plus(1).word(&mut self.b);
                hi = self.b.word_op(WordOp::Min, hi, beyond);
            }
        }
        if lo != start {
            lo = self.b.word_op(WordOp::Min, lo, end);
        }
        (lo, if hi == end { hi } else { self.b.word_op(WordOp::Max, hi, lo) })
    }
}
