//! The time that a group of stages takes at one size and order of tiles.
//!
//! Times are cycles of one worker, worked out with operations that give the same bits everywhere.

use tegula_ir::graph::{Layout, Op, ValueId};
use tegula_ir::kernel::Window;

use super::{Member, Model, Tiling};
use crate::analysis;
use crate::fuse::Def;

/// Starting a kernel, a stage of a tile and a row of a stage, and waking other workers.
const LAUNCH: f64 = 200.0;
const CALL: f64 = 40.0;
pub const WAKE: f64 = 6000.0;
/// A run of bytes that starts cold in memory, and one that continues the last tile's.
const COLD_RUN: f64 = 180.0;
const WARM_RUN: f64 = 110.0;
/// Cycles for a byte from each cache, and from memory.
pub const PER_BYTE: [f64; 4] = [1.0 / 96.0, 1.0 / 28.0, 1.0 / 14.0, 1.0 / 6.0];

/// A model at one tiling.
struct Estimate<'a> {
    model: &'a Model<'a>,
    tiling: &'a Tiling,
    tiles: f64,
    /// How often a worker starts a chunk of tiles, and so with empty scratch.
    restarts: f64,
}

impl Model<'_> {
    /// `tiling`, with its time and its arithmetic.
    pub(super) fn cost(&self, tiling: Tiling) -> Tiling {
        let count = |&axis: &usize| (self.extents[axis] as u64).div_ceil(tiling.tile[axis] as u64) as f64;
        let tiles: f64 = tiling.order.iter().map(count).product();
        let workers = f64::from(self.cpu.workers).min(tiles);
        let restarts = if workers > 1.0 { 3.0 * workers } else { 0.0 };
        let estimate = Estimate { model: self, tiling: &tiling, tiles, restarts };

        let (mut total, working) = estimate.traffic();
        // Scratch is each worker's own, so it cannot count on the cache that they share.
        let overflow = (1.0 - 2.0 * self.cpu.cache_bytes[1] as f64 / working).max(0.0);
        let per_byte = self.per_byte(working) + overflow * PER_BYTE[3];
        let mut arithmetic = 0.0;
        for ((member, def), shape) in self.members().zip(&self.shapes) {
            let (time, at_worst) = estimate.stage(member, def, shape, per_byte);
            (total, arithmetic) = (total + time, arithmetic + at_worst);
        }
        let shared = if workers > 1.0 { WAKE + total / tiles * 0.5 } else { total / tiles * 0.02 };
        Tiling { time: LAUNCH + total.min(total / workers + shared) + shared * 0.01, arithmetic, ..tiling }
    }

    fn members(&self) -> impl Iterator<Item = (&Member, &Def)> {
        self.stages.members.iter().map(|member| (member, &self.defs[member.def]))
    }

    fn readers(&self, value: ValueId) -> usize {
        self.members().filter(|(_, def)| def.reads.contains_key(&value)).count()
    }

    /// Cycles for a byte of a working set of this size. It rises steadily, to give the search a slope.
    fn per_byte(&self, bytes: f64) -> f64 {
        let [first, second, third] = self.cpu.cache_bytes.map(|bytes| bytes as f64);
        let held = [first * 0.75, second * 0.45, (third * 0.5).max(second)];
        (0..3).fold(PER_BYTE[0], |cost, level| {
            cost + (PER_BYTE[level + 1] - PER_BYTE[level]) * (1.0 - held[level] / bytes).max(0.0)
        })
    }
}

impl Estimate<'_> {
    /// How many tiles these axes have, counting a short one as a fraction.
    fn count(&self, axes: &[usize]) -> f64 {
        axes.iter().map(|&axis| self.model.extents[axis] as f64 / self.tiling.tile[axis] as f64).product()
    }

    /// How often a box with these windows is computed or fetched anew.
    fn runs(&self, windows: &[Option<Window>]) -> f64 {
        let order = &self.tiling.order;
        let level = order.iter().rposition(|&axis| windows.iter().flatten().any(|w| w.axis == axis));
        (self.count(&order[..level.map_or(0, |at| at + 1)]) + self.restarts).min(self.count(order))
    }

    /// The elements of a box of `value`, on as many leading axes as there are windows.
    fn elements(&self, value: ValueId, windows: &[Option<Window>]) -> f64 {
        let graph = self.model.graph;
        let extents = graph.values[value].ty.shape.iter().map(|extent| graph.dims.upper(extent));
        windows
            .iter()
            .zip(extents)
            .map(|(&w, extent)| self.tiling.length(w, extent).min(extent) as f64)
            .product()
    }

    fn footprint(&self, value: ValueId, windows: &[Option<Window>]) -> f64 {
        self.elements(value, windows) * self.model.graph.values[value].ty.elem.bytes() as f64
    }

    /// The cycles to move every box of a tensor that lies in a buffer.
    fn memory(&self, value: ValueId, windows: &[Option<Window>]) -> f64 {
        let (graph, tiling) = (self.model.graph, self.tiling);
        let (ty, layout) = (&graph.values[value].ty, graph.values[value].layout);
        let cut = windows.iter().rposition(|&w| tiling.on_grid(w).is_some());
        let starts = cut.filter(|_| !matches!(layout, Layout::Panels { .. })).map_or(0.0, |cut| {
            let is_next = windows[cut].is_some_and(|w| Some(&w.axis) == tiling.order.last());
            let rows = self.elements(value, &windows[..cut]);
            // The caches follow only so many rows at once.
            let start = match rows {
                ..=1.0 if is_next => return 0.0,
                ..=24.0 if is_next => WARM_RUN,
                _ => COLD_RUN,
            };
            let row = analysis::volume(&graph.dims, &ty.shape[cut..]) * ty.elem.bytes() as f64;
            // Cut rows that are not whole lines share a line at each end.
            rows * (start + if row % 64.0 == 0.0 { 0.0 } else { COLD_RUN })
        });
        let per_byte = self.model.per_byte(3.0 * analysis::bytes(graph, value));
        self.runs(windows) * (self.footprint(value, windows) + starts / PER_BYTE[3]) * per_byte
    }

    /// The cycles that results and inputs take to move, and the bytes that a tile keeps using.
    fn traffic(&self) -> (f64, f64) {
        let model = self.model;
        let (mut total, mut working) = (0.0, 0.0);
        for (member, def) in model.members().filter(|(_, def)| !matches!(def.node.op, Op::Scatter(_))) {
            for &value in &def.node.outputs {
                working +=
                    if model.readers(value) > 0 { self.footprint(value, &member.windows) } else { 0.0 };
                total += if member.is_result { 1.5 * self.memory(value, &member.windows) } else { 0.0 };
            }
        }
        for (&value, windows) in &model.stages.inputs {
            let bytes = self.footprint(value, windows);
            let streamed = model.members().find_map(|(member, def)| {
                def.profile.streamed.filter(|own| own.0 == value).map(|(_, slab)| (member, slab.min(bytes)))
            });
            if let Some((member, slab)) = streamed {
                // While the rows pass one slab, they fetch the next, but a tile's first is waited for.
                let size = analysis::elements(model.graph, value) * 4.0;
                working += slab;
                total += self.runs(&member.windows) * (0.3 * bytes + slab) * model.per_byte(3.0 * size);
                continue;
            }
            total += self.memory(value, windows);
            let readers = model.readers(value);
            let rereader = model
                .members()
                .zip(&model.shapes)
                .find(|((_, def), _)| def.profile.resident.contains(&value));
            if readers > 1 || rereader.is_some() {
                let batched = rereader.filter(|((_, def), _)| readers == 1 && def.profile.is_batched);
                let parts =
                    batched.map_or(1, |((member, _), shape)| self.tiling.length(member.windows[0], shape[0]));
                working += bytes / parts as f64;
                total += self.runs(windows) * bytes * (readers - 1) as f64 * model.per_byte(working);
            }
        }
        (total, working)
    }

    /// The elements that a stage pays for in one tile, idle lanes and rows included, and the rows that it starts.
    fn computed(&self, member: &Member, def: &Def, shape: &[i64], sliding: Option<usize>) -> (f64, f64) {
        let (tiling, strategy) = (self.tiling, def.profile.strategy);
        let (mut computed, mut rows) = (1.0, 1.0);
        for (axis, (&w, &extent)) in member.windows.iter().zip(shape).enumerate() {
            let mut length = tiling.length(w, extent).min(extent) as f64;
            if let Some(w) = w.filter(|_| sliding == Some(axis)) {
                let (fresh, down) = ((tiling.tile[w.axis] * w.num) as f64, self.count(&[w.axis]));
                length =
                    fresh + (length - fresh).max(0.0) * (1.0 / down + self.restarts / self.tiles).min(1.0);
            } else if let Some((_, step)) = strategy.rows.filter(|rows| rows.0 == axis) {
                let (step, count) = (f64::from(step), (extent as f64 / length).ceil());
                let is_partition = w.is_some_and(|w| w.is_partition());
                let last = if is_partition { extent as f64 - (count - 1.0) * length } else { length };
                let spent = |length: f64| match length % step {
                    // A lone row of a register tile waits on its own sums.
                    left if length < step && def.profile.reread > 0.0 => 4.0 * left,
                    left => length - left + (2.0 * left).min(step),
                };
                length *= ((count - 1.0) * spent(length) + spent(last)) / ((count - 1.0) * length + last);
                rows /= step;
            } else if strategy.vector == Some(axis) && !strategy.flat && length < extent as f64 {
                length = (length / f64::from(strategy.lanes)).ceil() * f64::from(strategy.lanes);
            }
            computed *= length;
            rows *= if strategy.vector.is_some_and(|vector| axis < vector) { length } else { 1.0 };
        }
        (computed, rows)
    }

    /// The cycles of a stage over all tiles, and those of its arithmetic alone at its worst.
    fn stage(&self, member: &Member, def: &Def, shape: &[i64], per_byte: f64) -> (f64, f64) {
        let (profile, sliding) = (&def.profile, self.tiling.sliding_axis(member, def, shape));
        let (computed, rows) = self.computed(member, def, shape, sliding);
        // Data ranges are seldom at their worst, and tiles sized for that would be tiny.
        let cycles =
            if profile.worst_case { profile.cycles.min(8.0 * profile.cycles.sqrt()) } else { profile.cycles };
        let (busy, reread) = (computed * cycles + 6.0 * rows + CALL, computed * profile.reread * per_byte);
        let in_scratch = def.node.outputs.iter().filter(|_| !member.is_result);
        let scratch: f64 = in_scratch.map(|&value| self.footprint(value, &member.windows)).sum();
        let moved = if sliding.is_some() { 3.0 } else { 2.0 } * scratch * per_byte;
        let runs = self.runs(&member.windows);
        (
            runs * (busy.max(reread + moved) + 0.3 * reread + 0.8 * moved),
            runs * (computed * profile.cycles + 6.0 * rows + CALL),
        )
    }
}
