//! What a stage does at one point of its box: a map's stores, or a scatter's update.

use smallvec::SmallVec;
use tegula_ir::expr::{ExprId, VarId};
use tegula_ir::graph::Layout;
use tegula_ir::kernel::StageKind;
use tegula_ir::scalar::BinOp;
use tegula_ir::strip::{Inst, Op, Reg, Store, Stride, Type, WordOp};

use super::context::{Context, Value};
use super::linear::Linear;
use super::memory::{Location, stored_lane};
use super::ops;

pub const LINE: i64 = 64;
/// The values that one store can take.
const MOST_FIELDS: usize = 4;

impl Context<'_> {
    /// Computes and stores the frame's rows and lanes.
    pub fn write(&mut self, streaming: bool) {
        match &self.stage.kind {
            StageKind::Map(results) => self.map(results, streaming),
            StageKind::Scan { axis, reverse, carried } => self.scan(*axis, *reverse, carried),
            StageKind::Scatter { index, value, combine } => self.scatter(index, *value, *combine),
        }
    }

    /// The element of `slot` at the stage's own subscripts plus `offsets`.
    pub fn own_location(&mut self, slot: u32, row: usize, offsets: &[i64]) -> Location {
        let own = |axis: usize| match self.var(VarId::axis(axis), row) {
            Value::Index(index) => Value::Index(index.clone().plus(offsets.get(axis).copied().unwrap_or(0))),
            Value::Vector(_) => unreachable!("axes step evenly"),
        };
        let index = (0..self.stage.extents.len()).map(own).collect();
        self.locate(slot, index, self.frame.lanes)
    }

    pub fn prefetch(&mut self) {
        for ((slot, _), ahead) in self.stage.prefetch.iter().zip(self.fetched.clone()) {
            let moved = Linear::of(&self.b, ahead).add(&Linear::of(&self.b, self.bases[slot]), -1);
            let bytes =
                i64::from(self.frame.lanes) * self.kernel.slots[*slot as usize].ty.elem.bytes() as i64;
            for row in self.frame.rows.clone() {
                let first = self.own_location(*slot, row, &[]).first.add(&moved, 1);
                for skipped in (0..bytes).step_by(LINE as usize) {
                    let address = first.clone().plus(skipped).address(&mut self.b);
                    self.b.inst(Inst::Prefetch(address, 2));
                }
            }
        }
    }

    pub fn store(&mut self, slot: u32, location: &Location, values: &[Reg], streaming: bool) {
        let slot = &self.kernel.slots[slot as usize];
        let mut access = self.access(slot.ty.elem, location);
        if self.frame.lanes == 1 {
            access.stride = Stride::Const(values.len() as i32);
        } else if matches!(slot.layout, Layout::Panels { .. }) {
            access.count = None;
        }
        let values: SmallVec<_> =
            values.iter().map(|&value| ops::to_memory(&mut self.b, slot.ty.elem, value)).collect();
        let is_dense = access.stride == Stride::Const(1) && access.count.is_none() && self.frame.lanes > 1;
        self.b.inst(Inst::Store(Store { access, values, streaming: streaming && is_dense }));
    }

    fn map(&mut self, results: &[ExprId], streaming: bool) {
        let (stage, rows, lanes) = (self.stage, self.frame.rows.clone(), self.frame.lanes);
        let is_last = stage.strategy.phases.is_some()
            || stage.strategy.rows.is_some_and(|(axis, _)| axis + 1 == stage.extents.len());
        let mut interleaves =
            |slot: u32| self.own_location(slot, 0, &[]).stride.as_const() == Some(rows.len() as i64);
        if is_last
            && (2..=MOST_FIELDS).contains(&rows.len())
            && stage.results.iter().all(|&slot| interleaves(slot))
        {
            for (&e, &slot) in results.iter().zip(&stage.results) {
                let values: Vec<Reg> = rows.clone().map(|row| self.spread(e, row, lanes)).collect();
                let location = self.own_location(slot, 0, &[]);
                self.store(slot, &location, &values, false);
            }
            return;
        }
        let is_transposed = is_last && stage.strategy.phases.is_none();
        let rows: Vec<usize> = rows.collect();
        for rows in rows.chunks(if is_transposed { MOST_FIELDS } else { 1 }) {
            for (&e, &slot) in results.iter().zip(&stage.results) {
                let values: Vec<_> = rows.iter().map(|&row| (row, self.spread(e, row, lanes))).collect();
                self.store_rows(slot, &values, streaming);
            }
        }
    }

    /// Stores the values of some rows. Those that are neighbours in memory go together, to be transposed.
    pub fn store_rows(&mut self, slot: u32, values: &[(usize, Reg)], streaming: bool) {
        let elem = self.kernel.slots[slot as usize].ty.elem;
        for values in values.chunks(usize::from(ops::lane(elem).columns()).min(MOST_FIELDS)) {
            let locations: Vec<_> =
                values.iter().map(|(row, _)| self.own_location(slot, *row, &[])).collect();
            let values: Vec<Reg> = values.iter().map(|(_, value)| *value).collect();
            let follows =
                |pair: &[Location]| pair[1].first == pair[0].first.clone().plus(elem.bytes() as i64);
            if locations[0].is_far() && locations.windows(2).all(follows) {
                self.store(slot, &locations[0], &values, false);
            } else {
                for (location, value) in locations.iter().zip(values) {
                    self.store(slot, location, &[value], streaming);
                }
            }
        }
    }

    /// Loads from a slot that this strip also writes.
    pub fn load_written(&mut self, slot: u32, location: &Location) -> Reg {
        let elem = self.kernel.slots[slot as usize].ty.elem;
        let access = self.access(elem, location);
        let loaded = self.b.pinned(Type::Vector(stored_lane(elem), self.frame.lanes), Op::Load(access));
        ops::from_memory(&mut self.b, elem, loaded)
    }

    /// Subscripts that vary between lanes have been proved in range; the others are tested.
    fn scatter(&mut self, index: &[ExprId], value: ExprId, combine: Option<BinOp>) {
        let (target, lanes) = (self.stage.results[0], self.frame.lanes);
        let ty = &self.kernel.slots[target as usize].ty;
        let mut is_inside = self.b.word(1);
        for (&e, extent) in index.iter().zip(&ty.shape) {
            if self.varies(e) {
                continue;
            }
            let (limits, word) = (self.limits(e), self.word(e, 0));
            let (below, end) = (self.b.word(-1), self.size(extent).word(&mut self.b));
            for (is_proved, a, b) in
                [(limits.min >= 0, below, word), (limits.max < self.dims.lower(extent), word, end)]
            {
                let holds = if is_proved { self.b.word(1) } else { self.b.word_op(WordOp::Lt, a, b) };
                is_inside = self.b.word_op(WordOp::And, is_inside, holds);
            }
        }
        self.when(is_inside, |context| {
            let (mut new, index) = (context.spread(value, 0, lanes), context.subscripts(index, 0));
            let location = context.locate(target, index, lanes);
            if let Some(op) = combine {
                let old = context.load_written(target, &location);
                new = ops::binary(&mut context.b, op, ty.elem, old, new);
            }
            context.store(target, &location, &[new], false);
        });
    }
}
