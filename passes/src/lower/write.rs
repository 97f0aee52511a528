//! What a stage does at one point of its box: a map's stores, a scan's walk, a scatter's update.

use smallvec::SmallVec;
use tegula_ir::expr::{Carried, ExprId, VarId};
use tegula_ir::graph::Layout;
use tegula_ir::kernel::StageKind;
use tegula_ir::scalar::BinOp;
use tegula_ir::strip::{Inst, Op, Reg, Store, Stride, Type, WordOp};

use super::context::{Context, Value};
use super::linear::Linear;
use super::memory::{Location, stored_lane};
use super::ops;

pub const LINE: i64 = 64;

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

    fn store(&mut self, slot: u32, location: &Location, values: &[Reg], streaming: bool) {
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
        if is_last && (2..=4).contains(&rows.len()) && stage.results.iter().all(|&slot| interleaves(slot)) {
            for (&e, &slot) in results.iter().zip(&stage.results) {
                let values: Vec<Reg> = rows.clone().map(|row| self.spread(e, row, lanes)).collect();
                let location = self.own_location(slot, 0, &[]);
                self.store(slot, &location, &values, false);
            }
            return;
        }
        for row in rows {
            for (&e, &slot) in results.iter().zip(&stage.results) {
                let (value, location) = (self.spread(e, row, lanes), self.own_location(slot, row, &[]));
                self.store(slot, &location, &[value], streaming);
            }
        }
    }

    fn scan(&mut self, axis: usize, reverse: bool, carried: &[Carried]) {
        let (stage, range, lanes) = (self.stage, self.ranges[axis], self.frame.lanes);
        let starts = |context: &mut Self| {
            let start = |c: &Carried| {
                let value = context.spread(c.init, 0, lanes);
                context.b.convert(ops::lane(context.func.var_elem(c.var)), value)
            };
            carried.iter().map(start).collect()
        };
        if !stage.strategy.sweeps {
            let first = starts(self);
            self.looped(range, 1, first, |context, counter, state| {
                context.bind_step(axis, reverse, counter);
                context.scan_step(carried, &state)
            });
            return;
        }
        let Value::Index(counter) = self.var(VarId::axis(axis), 0).clone() else {
            unreachable!("axes step evenly")
        };
        let number = counter.word(&mut self.b);
        self.bind_step(axis, reverse, number);
        let mut back = vec![0; axis + 1];
        back[axis] = if reverse { 1 } else { -1 };
        let before = |context: &mut Self| {
            let read = |&slot: &u32| {
                let location = context.own_location(slot, 0, &back);
                context.load_written(slot, &location)
            };
            stage.results.iter().map(read).collect()
        };
        let state = self.either(number, before, starts);
        self.scan_step(carried, &state);
        self.bind(VarId::axis(axis), Value::Index(counter));
    }

    /// Puts the scanned axis where so many steps lead.
    fn bind_step(&mut self, axis: usize, reverse: bool, steps: Reg) {
        let steps = Linear::of(&self.b, steps);
        let place =
            if reverse { Linear::of(&self.b, self.ranges[axis].1).plus(-1).add(&steps, -1) } else { steps };
        self.bind(VarId::axis(axis), Value::Index(place));
    }

    /// Stores the next carried values, and gives them.
    fn scan_step(&mut self, carried: &[Carried], state: &[Reg]) -> Vec<Reg> {
        carried.iter().zip(state).for_each(|(c, &value)| self.bind(c.var, Value::Vector(value)));
        let mut next = Vec::new();
        for ((c, &slot), &old) in carried.iter().zip(&self.stage.results).zip(state) {
            let (value, location) =
                (self.spread(c.next, 0, self.frame.lanes), self.own_location(slot, 0, &[]));
            self.store(slot, &location, &[value], false);
            next.push(self.b.convert(self.b.shape(old).0, value));
        }
        next
    }

    /// Loads from a slot that this strip also writes.
    fn load_written(&mut self, slot: u32, location: &Location) -> Reg {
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
