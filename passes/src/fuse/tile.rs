//! The cost of a group of stages at a tile size, and the search for the best one.
//!
//! Times are cycles of one worker, worked out with operations that give the same bits everywhere.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use tegula_ir::graph::{Graph, Layout, Op, ValueId};
use tegula_ir::kernel::Window;
use tegula_ir::size::Size;
use tegula_ir::target::Cpu;

use super::{Def, Windows};
use crate::analysis;

/// Starting a kernel, a stage of a tile and a row of a stage, and waking other workers.
const LAUNCH: f64 = 200.0;
const CALL: f64 = 40.0;
const WAKE: f64 = 6000.0;
/// A run of bytes that starts cold in memory, and one that continues the last tile's.
const COLD_RUN: f64 = 180.0;
const WARM_RUN: f64 = 110.0;
/// Cycles for a byte from each cache, and from memory.
pub(super) const PER_BYTE: [f64; 4] = [1.0 / 96.0, 1.0 / 28.0, 1.0 / 14.0, 1.0 / 6.0];

/// A stage of a group. Its windows are in terms of the group's axes.
#[derive(Clone)]
pub(super) struct Member {
    pub def: usize,
    pub windows: Windows,
    /// Whether it is written to memory, rather than to scratch.
    pub is_result: bool,
}

/// Stages that share a grid of tiles.
#[derive(Clone, Default)]
pub(super) struct Stages {
    pub extents: Vec<Size>,
    /// Each before those that it reads.
    pub members: Vec<Member>,
    /// What they read from outside.
    pub inputs: IndexMap<ValueId, Windows, FxBuildHasher>,
}

#[derive(Clone, Default)]
pub(super) struct Tiling {
    /// The length of a tile on each axis.
    pub tile: Vec<i64>,
    /// The axes with more than one tile, outermost first.
    pub order: Vec<usize>,
    /// From start to end on all workers, and the arithmetic of all tiles at its worst.
    pub time: f64,
    pub arithmetic: f64,
}

impl Tiling {
    /// The window in terms of the grid, unless its axis is not tiled.
    pub fn on_grid(&self, window: Option<Window>) -> Option<Window> {
        window.and_then(|w| Some(Window { axis: self.order.iter().position(|&axis| axis == w.axis)?, ..w }))
    }

    /// The most elements of an axis that a tile needs.
    pub fn length(&self, window: Option<Window>, extent: i64) -> i64 {
        window.filter(|w| self.order.contains(&w.axis)).map_or(extent, |w| w.length(self.tile[w.axis]))
    }

    /// The axis of a stage on which it keeps the rows that it shares with the tile before.
    pub fn sliding_axis(&self, member: &Member, def: &Def, extents: &[i64]) -> Option<usize> {
        let is_last = |w: &Window| Some(&w.axis) == self.order.last();
        let axis = member.windows.iter().position(|w| w.as_ref().is_some_and(is_last))?;
        let w = member.windows[axis]?;
        let slides = !member.is_result
            && w.den == 1
            && w.hi - w.lo >= w.num
            && member.windows.iter().flatten().filter(|w| is_last(w)).count() == 1
            && def
                .profile
                .strategy
                .vector
                .is_some_and(|vector| axis < vector && !def.profile.strategy.aligned)
            && (0..axis).all(|k| self.length(member.windows[k], extents[k]) == 1);
        slides.then_some(axis)
    }
}

pub(super) struct Model<'a> {
    graph: &'a Graph,
    defs: &'a [Def],
    stages: &'a Stages,
    cpu: &'a Cpu,
    extents: Vec<i64>,
    /// The shortest tile on each axis, of which every other is a multiple. The extent forbids tiling.
    quanta: Vec<i64>,
    /// The extents of each member.
    shapes: Vec<Vec<i64>>,
}

impl<'a> Model<'a> {
    pub fn new(graph: &'a Graph, defs: &'a [Def], stages: &'a Stages, cpu: &'a Cpu) -> Model<'a> {
        let upper =
            |shape: &[Size]| shape.iter().map(|extent| graph.dims.upper(extent).max(1)).collect::<Vec<i64>>();
        let extents = upper(&stages.extents);
        let mut quanta = vec![1; extents.len()];
        let mut shapes = Vec::new();
        for member in &stages.members {
            let (def, shape) = (&defs[member.def], analysis::extents(graph, &defs[member.def].node));
            let strategy = def.profile.strategy;
            let steps = strategy
                .vector
                .map(|axis| (axis, strategy.lanes * strategy.phases.unwrap_or(1)))
                .into_iter()
                .chain(strategy.rows);
            for (w, step) in steps.filter_map(|(axis, step)| Some((member.windows[axis]?, i64::from(step)))) {
                let quantum = quanta[w.axis];
                quanta[w.axis] *= (1..=step).find(|k| quantum * k * w.num % step == 0).unwrap_or(1);
            }
            shapes.push(upper(shape));
        }
        for member in stages.members.iter().filter(|member| member.is_result) {
            // Each element of a result must belong to one tile.
            let shape = analysis::extents(graph, &defs[member.def].node);
            for (axis, extent) in stages.extents.iter().enumerate() {
                let mut own = member
                    .windows
                    .iter()
                    .zip(shape)
                    .filter_map(|(w, own)| Some((w.filter(|w| w.axis == axis)?, own)));
                let covers = |(w, own): (Window, &Size)| {
                    w.is_partition() && graph.dims.upper(&(own.clone() - &(extent.clone() * w.num))) <= 0
                };
                if !(own.next().is_some_and(covers) && own.next().is_none()) {
                    quanta[axis] = extents[axis];
                }
            }
        }
        Model { graph, defs, stages, cpu, extents, quanta, shapes }
    }

    /// The best tiling found, starting from `near` if that is given.
    pub fn search(&self, near: Option<&Tiling>) -> Tiling {
        let rank = self.extents.len();
        let mut best = self.at(self.extents.clone());
        if best.time < WAKE && self.grain().is_none() {
            return best;
        }
        let better = |a: Tiling, b: Tiling| if b.time < a.time { b } else { a };
        if let Some(near) = near {
            best = better(best, self.at((0..rank).map(|axis| self.fit(axis, near.tile[axis])).collect()));
        } else {
            // Smaller tiles may cost more until they fit a cache, so go all the way down.
            let mut current = best.clone();
            while let Some(next) =
                (0..rank).filter_map(|axis| self.step(&current.tile, Some(axis), None)).reduce(better)
            {
                current = next;
                best = better(best, current.clone());
                if current.time > 4.0 * best.time {
                    break;
                }
            }
        }
        loop {
            let axes = || (0..rank).map(Some).chain([None]);
            let moves =
                axes().flat_map(|down| axes().filter(move |&up| up != down).map(move |up| (down, up)));
            match moves.filter_map(|(down, up)| self.step(&best.tile, down, up)).reduce(better) {
                Some(next) if next.time < best.time * 0.999 => best = next,
                _ => break,
            }
        }
        while let Some(grain) =
            self.grain().filter(|&grain| best.tile.iter().map(|&n| n as f64).product::<f64>() > grain as f64)
        {
            let smaller = (0..rank).find_map(|axis| self.step(&best.tile, Some(axis), None));
            let Some(smaller) =
                smaller.filter(|next| next.tile.iter().map(|&n| n as f64).product::<f64>() >= grain as f64)
            else {
                break;
            };
            best = smaller;
        }
        let even = |axis: usize| {
            let extent = self.extents[axis] as u64;
            self.fit(axis, extent.div_ceil(extent.div_ceil(best.tile[axis] as u64)) as i64)
        };
        let evened = self.at((0..rank).map(even).collect());
        if evened.time <= best.time * 1.002 { evened } else { best }
    }

    fn grain(&self) -> Option<u64> {
        self.stages
            .members
            .iter()
            .find_map(|member| self.defs[member.def].node.attrs.grain)
            .map(|grain| grain.elements)
    }

    /// The shortest allowed tile of at least this length.
    fn fit(&self, axis: usize, length: i64) -> i64 {
        ((length.max(1) as u64).next_multiple_of(self.quanta[axis] as u64) as i64).min(self.extents[axis])
    }

    /// The tiling with one axis halved and another doubled, if both can be.
    fn step(&self, tile: &[i64], down: Option<usize>, up: Option<usize>) -> Option<Tiling> {
        let mut next = tile.to_vec();
        for (axis, length) in down
            .map(|axis| (axis, (tile[axis] + 1) / 2))
            .into_iter()
            .chain(up.map(|axis| (axis, tile[axis] * 2)))
        {
            next[axis] = Some(self.fit(axis, length)).filter(|&length| length != tile[axis])?;
        }
        Some(self.at(next))
    }

    /// The cost of a tile size, with the best choice of the innermost grid axis.
    pub fn at(&self, tile: Vec<i64>) -> Tiling {
        let order: Vec<usize> = (0..tile.len()).filter(|&axis| tile[axis] < self.extents[axis]).collect();
        let mut best = self.cost(Tiling { tile, order: order.clone(), time: 0.0, arithmetic: 0.0 });
        for at in 0..order.len().saturating_sub(1) {
            let mut other = Tiling { order: order.clone(), ..best.clone() };
            other.order[at..].rotate_left(1);
            let other = self.cost(other);
            if other.time < best.time * 0.99 {
                best = other;
            }
        }
        best
    }

    /// Cycles for a byte of a working set of this size. It rises steadily, to give the search a slope.
    fn per_byte(&self, bytes: f64) -> f64 {
        let [first, second, third] = self.cpu.cache_bytes.map(|bytes| bytes as f64);
        let held = [first * 0.75, second * 0.45, (third * 0.5).max(second)];
        (0..3).fold(PER_BYTE[0], |cost, level| {
            cost + (PER_BYTE[level + 1] - PER_BYTE[level]) * (1.0 - held[level] / bytes).max(0.0)
        })
    }

    fn cost(&self, mut tiling: Tiling) -> Tiling {
        let t = &tiling;
        let counts = |axes: &[usize]| {
            axes.iter().map(|&axis| self.extents[axis] as f64 / t.tile[axis] as f64).product::<f64>()
        };
        let tiles: f64 = t
            .order
            .iter()
            .map(|&axis| (self.extents[axis] as u64).div_ceil(t.tile[axis] as u64) as f64)
            .product();
        let workers = f64::from(self.cpu.workers).min(tiles);
        // Each chunk of tiles starts with empty scratch.
        let restarts = if workers > 1.0 { 3.0 * workers } else { 0.0 };
        let runs = |windows: &Windows| {
            let level = t
                .order
                .iter()
                .rposition(|&axis| windows.iter().flatten().any(|w| w.axis == axis))
                .map_or(0, |at| at + 1);
            (counts(&t.order[..level]) + restarts).min(counts(&t.order))
        };
        let elements = |windows: &Windows, shape: &mut dyn Iterator<Item = i64>| {
            windows
                .iter()
                .zip(shape)
                .map(|(&w, extent)| t.length(w, extent).min(extent) as f64)
                .product::<f64>()
        };
        let footprint = |value: ValueId, windows: &Windows| {
            let ty = &self.graph.values[value].ty;
            elements(windows, &mut ty.shape.iter().map(|extent| self.graph.dims.upper(extent)))
                * ty.elem.bytes() as f64
        };
        let memory = |value: ValueId, windows: &Windows| {
            let ty = &self.graph.values[value].ty;
            let (size, bytes) = (
                analysis::volume(&self.graph.dims, &ty.shape) * ty.elem.bytes() as f64,
                footprint(value, windows),
            );
            let per_byte = self.per_byte(3.0 * size);
            let cut = windows.iter().rposition(|&w| t.on_grid(w).is_some());
            let is_packed = matches!(self.graph.values[value].layout, Layout::Panels { .. });
            let starts = cut.filter(|_| !is_packed).map_or(0.0, |cut| {
                let is_next = windows[cut].is_some_and(|w| Some(&w.axis) == t.order.last());
                let rows = elements(
                    &windows[..cut].to_vec(),
                    &mut ty.shape.iter().map(|extent| self.graph.dims.upper(extent)),
                );
                // The caches follow only so many rows at once.
                let start = match rows {
                    ..=1.0 if is_next => return 0.0,
                    ..=24.0 if is_next => WARM_RUN,
                    _ => COLD_RUN,
                };
                let row = analysis::volume(&self.graph.dims, &ty.shape[cut..]) * ty.elem.bytes() as f64;
                // Cut rows that are not whole lines share a line at each end.
                rows * (start + if row % 64.0 == 0.0 { 0.0 } else { COLD_RUN })
            });
            runs(windows) * (bytes + starts / PER_BYTE[3]) * per_byte
        };

        let members = || self.stages.members.iter().map(|member| (member, &self.defs[member.def]));
        let mut working = 0.0;
        let mut total = 0.0;
        for (member, def) in members() {
            for &value in &def.node.outputs {
                let is_read = members().any(|(_, reader)| reader.node.inputs.contains(&value));
                if !matches!(def.node.op, Op::Scatter(_)) {
                    working += if is_read { footprint(value, &member.windows) } else { 0.0 };
                    total += if member.is_result { 1.5 * memory(value, &member.windows) } else { 0.0 };
                }
            }
        }
        for (&value, windows) in &self.stages.inputs {
            let streams = |(_, def): &(_, &Def)| def.profile.streamed.is_some_and(|own| own.0 == value);
            if let Some((member, def)) = members().find(streams) {
                // While the rows pass one slab, they fetch the next, but a tile's first is waited for.
                let (bytes, slab) =
                    (footprint(value, windows), def.profile.streamed.map_or(0.0, |own| own.1));
                let size = analysis::volume(&self.graph.dims, &self.graph.values[value].ty.shape) * 4.0;
                working += slab.min(bytes);
                total += runs(&member.windows) * (0.3 * bytes + slab.min(bytes)) * self.per_byte(3.0 * size);
                continue;
            }
            total += memory(value, windows);
            let readers = members().filter(|(_, def)| def.node.inputs.contains(&value)).count();
            if readers > 1 || members().any(|(_, def)| def.profile.resident.contains(&value)) {
                let batched = members().zip(&self.shapes).find(|((_, def), _)| {
                    readers == 1 && def.profile.is_batched && def.profile.resident.contains(&value)
                });
                let parts = batched.map_or(1, |((member, _), shape)| t.length(member.windows[0], shape[0]));
                working += footprint(value, windows) / parts as f64;
                total +=
                    runs(windows) * footprint(value, windows) * (readers - 1) as f64 * self.per_byte(working);
            }
        }
        // Scratch is each worker's own, so it cannot count on the cache that they share.
        let overflow = (1.0 - 2.0 * self.cpu.cache_bytes[1] as f64 / working).max(0.0);
        let per_byte = self.per_byte(working) + overflow * PER_BYTE[3];
        let mut arithmetic = 0.0;
        for ((member, def), shape) in members().zip(&self.shapes) {
            let (profile, strategy) = (&def.profile, def.profile.strategy);
            let sliding = t.sliding_axis(member, def, shape);
            let (mut computed, mut rows) = (1.0, 1.0);
            for (axis, (&w, &extent)) in member.windows.iter().zip(shape).enumerate() {
                let mut length = t.length(w, extent).min(extent) as f64;
                if let Some(w) = w.filter(|_| sliding == Some(axis)) {
                    let (fresh, down) = ((t.tile[w.axis] * w.num) as f64, counts(&[w.axis]));
                    length = fresh + (length - fresh).max(0.0) * (1.0 / down + restarts / tiles).min(1.0);
                } else if let Some((_, step)) = strategy.rows.filter(|rows| rows.0 == axis) {
                    let (step, count) = (f64::from(step), (extent as f64 / length).ceil());
                    let last = if w.is_some_and(|w| w.is_partition()) {
                        extent as f64 - (count - 1.0) * length
                    } else {
                        length
                    };
                    let spent = |length: f64| match length % step {
                        // A lone row of a register tile waits on its own sums.
                        left if length < step && profile.reread > 0.0 => 4.0 * left,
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
            // Data ranges are seldom at their worst, and tiles sized for that would be tiny.
            let cycles = if profile.worst_case {
                profile.cycles.min(8.0 * profile.cycles.sqrt())
            } else {
                profile.cycles
            };
            let (busy, reread) =
                (computed * cycles + 6.0 * rows + CALL, computed * profile.reread * per_byte);
            let scratch: f64 = def
                .node
                .outputs
                .iter()
                .filter(|_| !member.is_result)
                .map(|&v| footprint(v, &member.windows))
                .sum();
            let copies = if sliding.is_some() { 3.0 } else { 2.0 };
            let moved = copies * scratch * per_byte;
            total += runs(&member.windows) * (busy.max(reread + moved) + 0.3 * reread + 0.8 * moved);
            arithmetic += runs(&member.windows) * (computed * profile.cycles + 6.0 * rows + CALL);
        }
        let shared = if workers > 1.0 { WAKE + total / tiles * 0.5 } else { total / tiles * 0.02 };
        (tiling.time, tiling.arithmetic) =
            (LAUNCH + total.min(total / workers + shared) + shared * 0.01, arithmetic);
        tiling
    }
}
