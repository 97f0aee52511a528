//! The order in which a contraction goes through its panels, and fetching each ahead of its turn.
//!
//! A *slab* is what one register tile reads of a panel. Every row of the box passes one slab before
//! any goes on to the next, and each fetches its share of the next, so memory is never waited for.

use tegula_ir::expr::{Binder, Expr, ExprId, VarId};
use tegula_ir::graph::Layout;
use tegula_ir::kernel::Place;
use tegula_ir::strip::Inst;

use super::context::{Context, Value};
use super::linear::Linear;
use super::write::LINE;
use crate::analysis;

/// A slab larger than this comes from the second cache, and is fetched so many registers ahead.
const NEAR_BYTES: i64 = 16384;
const REGISTERS_AHEAD: i64 = 32;

impl Context<'_> {
    /// The load of the panels that the lanes run along.
    fn swept(&self) -> Option<ExprId> {
        let vector = self.stage.strategy.vector?;
        analysis::loads(self.func).find_map(|(e, slot, _, index)| match self.kernel.slots[slot].layout {
            Layout::Panels { axis, .. } if self.free.has_axis(index[usize::from(axis)], vector) => Some(e),
            _ => None,
        })
    }

    /// The `others` and the vector axis, outermost first.
    pub fn panel_order(&self, mut others: Vec<usize>, vector: usize) -> Vec<usize> {
        others.push(vector);
        let Some(load) = self.swept() else { return others };
        let Expr::Load { arg, index, .. } = &self.func[load] else { unreachable!("it is a load") };
        let Layout::Panels { outer, .. } = self.kernel.slots[*arg as usize].layout else { return others };
        others.sort_by_key(|&axis| match index.iter().position(|&e| self.free.has_axis(e, axis)) {
            _ if axis == vector => 2 * usize::from(outer),
            Some(at) => 2 * at + 1,
            None => usize::MAX,
        });
        others
    }

    /// Fetches ahead for the `at`-th of the `terms` that one round of a sum over `binders` takes.
    pub fn fetch_panels(&mut self, binders: &[Binder], at: i64, terms: i64) {
        let Some(load) = self.swept().filter(|&e| binders.iter().all(|b| self.free.has(e, b.var))) else {
            return;
        };
        let Expr::Load { arg, index, .. } = &self.func[load] else { unreachable!("it is a load") };
        let slot = &self.kernel.slots[*arg as usize];
        let width = i64::from(self.frame.lanes) * slot.ty.elem.bytes() as i64;
        let rounds = binders.iter().map(|binder| analysis::most_rounds(&self.stage.limits, binder));
        let slab = rounds.fold(width, i64::saturating_mul);
        let subscripts = self.subscripts(index, self.frame.rows.start);
        let here = self.locate(*arg, subscripts, self.frame.lanes).first;
        if slab > NEAR_BYTES && at * width % LINE == 0 {
            let distance = REGISTERS_AHEAD * i64::from(self.b.isa.vector_bits() / 8);
            self.fetch(&here.clone().plus(distance), width, 1);
        }
        if at == 0 && self.stage.strategy.rows_inside && slot.place == Place::Arg && slab < 1 << 30 {
            self.fetch_next_slab(load, binders, here.plus(slab), width, terms);
        }
    }

    fn fetch(&mut self, first: &Linear, bytes: i64, level: u8) {
        for skipped in (0..bytes).step_by(LINE as usize) {
            let address = first.clone().plus(skipped).address(&mut self.b);
            self.b.inst(Inst::Prefetch(address, level));
        }
    }

    /// Fetches the share of the next slab that falls to so many terms. This term's place in it is `next`.
    fn fetch_next_slab(&mut self, load: ExprId, binders: &[Binder], next: Linear, width: i64, terms: i64) {
        let stage = self.stage;
        let value = |context: &Self, var: VarId| match context.var(var, 0) {
            Value::Index(index) => Some(Linear { lane: 0, ..index.clone() }),
            Value::Vector(_) => None,
        };
        let (mut term, mut count) = (Linear::default(), 1i64);
        for binder in binders {
            let rounds = analysis::most_rounds(&stage.limits, binder);
            let Some(counter) = value(self, binder.var) else { return };
            term = term.times(rounds).add(&counter, 1).plus(-self.limits(binder.start).min);
            count = count.saturating_mul(rounds);
        }
        // Which pass over the slab this is, counted in rows.
        let (mut pass, mut rows) = (Linear::default(), 1i64);
        let (row_axis, step) =
            stage.strategy.rows.map_or((usize::MAX, 1), |(axis, rows)| (axis, rows.into()));
        let mut inside: Vec<usize> =
            (0..stage.extents.len()).filter(|&axis| !self.free.has_axis(load, axis)).collect();
        inside.sort_by_key(|&axis| axis == row_axis);
        for axis in inside {
            let extent = self.dims.upper(&stage.extents[axis]).max(1);
            let length =
                stage.windows[axis].map_or(extent, |w| w.length(self.kernel.grid[w.axis].tile).min(extent));
            let Some(counter) = value(self, VarId::axis(axis)) else { return };
            pass = pass.times(length).add(&counter, 1).add(&Linear::of(&self.b, self.ranges[axis].0), -1);
            rows = rows.saturating_mul(length);
        }
        if rows >= 2 * step {
            let share = (width * step + rows - 1) / rows;
            self.fetch(&next.add(&term, share - width).add(&pass, count * width / rows), terms * share, 2);
        }
    }
}
