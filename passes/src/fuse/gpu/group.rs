//! Gathers maps into kernels, from the last reader back. A producer that only one kernel reads becomes
//! a stage of that kernel's tile, wherever the tile model says that it pays.

use rustc_hash::FxHashMap;
use tegula_ir::graph::{Graph, ValueId};
use tegula_ir::kernel::Window;

use super::tile::{Model, Tiling};
use super::{Def, Spread};
use crate::analysis::gpu::Gpu;
use crate::analysis::{self, bytes};
use crate::fuse::{Reads, Region, Story, Windows, reach};
use crate::rewrite::Rewriter;

const MOST_STAGES: usize = 12;
/// The most in all the stages of a kernel. The time to parse a shader is quadratic in its length.
const MOST_EXPRS: usize = 2048;
/// A stencil's input is copied to workgroup memory if each element reads at least so many of it.
const FEWEST_TAPS: f64 = 4.0;
/// The model counts subscripts and loads as arithmetic, though a GPU has other units for them. That
/// overstates a tile's cost by about this much.
const FAVOUR: f64 = 1.25;
/// Windows that scale by more are taken whole, so that their arithmetic fits an `i32`.
const LARGEST_SCALE: i64 = 64;

#[derive(Clone)]
pub(super) struct Member {
    pub def: usize,
    /// What a tile needs of it, by the axes of the group's first member.
    pub windows: Windows,
}

#[derive(Clone, Default)]
pub(super) struct Stages {
    /// Each before those that it reads. The first gives the results.
    pub members: Vec<Member>,
    /// What a tile needs of each tensor that it takes from a buffer.
    pub inputs: Reads,
    /// For an input, its copy in workgroup memory.
    pub copies: FxHashMap<ValueId, ValueId>,
}

pub(super) struct Group {
    pub stages: Stages,
    pub spread: Spread,
    /// The tile, if its first member can have other stages.
    tile: Option<Vec<i64>>,
    pub reasons: Vec<String>,
}

/// The groups, each after those that it reads. It adds the copies that they make to `defs`.
pub(super) fn group(graph: &mut Graph, defs: &mut Vec<Def>, region: &Region, gpu: &Gpu) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    let mut readers: FxHashMap<ValueId, Vec<usize>> = FxHashMap::default();
    for (at, def) in defs.iter().enumerate().rev() {
        let own: Vec<usize> =
            def.node.outputs.iter().filter_map(|v| readers.get(v)).flatten().copied().collect();
        let is_stored = def.node.outputs.iter().any(|value| region.stored.contains(value));
        if !is_stored && own.is_empty() {
            continue;
        }
        let mut alone = Group::of(graph, defs, at, gpu);
        let joined = if def.node.attrs.keep {
            Err("it is marked @keep")
        } else if is_stored {
            Err("its result must be stored")
        } else if !region.merge {
            Err("fusion is off")
        } else if own.iter().any(|&reader| reader != own[0]) {
            Err("several kernels read it")
        } else {
            groups[own[0]].take(graph, defs, &alone, gpu).map(|()| own[0])
        };
        let home = joined.unwrap_or_else(|why| {
            alone.reasons.push(format!("{}: own kernel, as {why}", def.name(graph)));
            groups.push(alone);
            groups.len() - 1
        });
        def.node.inputs.iter().for_each(|&input| readers.entry(input).or_default().push(home));
    }
    groups.iter_mut().for_each(|group| group.copy_inputs(graph, defs, gpu));
    groups.reverse();
    groups
}

impl Stages {
    /// Adds a stage of which these parts are needed.
    fn add(&mut self, graph: &Graph, defs: &[Def], at: usize, mut windows: Windows) {
        let def = &defs[at];
        let root = analysis::extents(graph, &defs[self.members.first().map_or(at, |root| root.def)].node);
        let is_tame = |w: &Window| {
            w.num.max(w.den) <= LARGEST_SCALE && graph.dims.upper(&root[w.axis]) * w.num <= 1 << 30
        };
        windows.iter_mut().for_each(|window| *window = window.filter(is_tame));
        reach::include(&mut self.inputs, &def.reads, &windows);
        self.members.push(Member { def: at, windows });
    }

    /// The bytes that it moves to and from buffers, given that caches serve all reads but the first.
    pub fn traffic(&self, graph: &Graph, defs: &[Def]) -> f64 {
        let members = || self.members.iter().map(|member| &defs[member.def]);
        let elements = |def: &Def| analysis::points(graph, &def.node);
        let touched = |value: ValueId, count: f64| {
            bytes(graph, value).min(count * graph.values[value].ty.elem.bytes() as f64)
        };
        let read = self.inputs.keys().map(|&value| {
            let loads = |def: &Def| {
                def.accesses.iter().find(|own| own.0 == value).map_or(0.0, |own| own.1 * elements(def))
            };
            touched(value, members().map(loads).sum())
        });
        let root = &defs[self.members[0].def];
        read.chain(root.node.outputs.iter().map(|&value| touched(value, elements(root)))).sum()
    }
}

impl Group {
    fn of(graph: &Graph, defs: &[Def], at: usize, gpu: &Gpu) -> Group {
        let (def, mut stages) = (&defs[at], Stages::default());
        let rank = analysis::extents(graph, &def.node).len();
        stages.add(graph, defs, at, (0..rank).map(|axis| Some(Window::exact(axis))).collect());
        let (spread, tile) = match &def.alone {
            Some(spread) => (spread.clone(), None),
            None if def.loops.outer.iter().all(|outer| !outer.is_shared) => {
                (def.by_element(graph, gpu), Some(Vec::new()))
            }
            None => {
                match Model::new(graph, defs, &stages, gpu).search(&[]).expect("one element fits a workgroup")
                {
                    Tiling { tile, shares: false, .. } => (def.by_element(graph, gpu), Some(tile)),
                    Tiling { tile, spread, .. } => (spread, Some(tile)),
                }
            }
        };
        Group { stages, spread, tile, reasons: Vec::new() }
    }

    fn ns(&self, graph: &Graph, defs: &[Def], gpu: &Gpu) -> f64 {
        gpu.ns(self.spread.slots, self.stages.traffic(graph, defs))
    }

    /// Makes the one member of `producer` a stage, or says why not.
    fn take(&mut self, graph: &Graph, defs: &[Def], producer: &Group, gpu: &Gpu) -> Result<(), &'static str> {
        let at = producer.stages.members[0].def;
        let outputs = &defs[at].node.outputs;
        let (Some(tile), Some(_)) = (&self.tile, &producer.tile) else {
            return Err("it or its reader is a contraction, a scan, a scatter or a long loop");
        };
        let members = self.stages.members.iter().chain(&producer.stages.members);
        if self.may_find_empty(defs, outputs) {
            return Err("it is read with a mode and may be empty");
        } else if self.stages.members.len() >= MOST_STAGES {
            return Err("its reader has as many stages as a kernel may");
        } else if members.map(|member| analysis::func(&defs[member.def].node).len()).sum::<usize>()
            > MOST_EXPRS
        {
            return Err("the shader would be too long");
        }
        let mut stages = self.stages.clone();
        let windows = reach::take(&mut stages.inputs, outputs);
        stages.add(graph, defs, at, windows);
        let results = &defs[stages.members[0].def].node.outputs;
        if gpu.bindings_for(graph, stages.inputs.keys().chain(results).copied()) > gpu.bindings {
            return Err("its reader has no bindings left");
        }
        let tiling =
            Model::new(graph, defs, &stages, gpu).search(tile).ok_or("it does not fit in a workgroup")?;
        let apart = self.ns(graph, defs, gpu) + producer.ns(graph, defs, gpu);
        if gpu.ns(tiling.spread.slots, stages.traffic(graph, defs)) > FAVOUR * apart {
            return Err("computing it tile by tile would cost more than storing it");
        }
        self.reasons
            .push(format!("{}: a stage of its reader's tile, in workgroup memory", defs[at].name(graph)));
        (self.stages, self.spread, self.tile) = (stages, tiling.spread, Some(tiling.tile));
        Ok(())
    }

    fn may_find_empty(&self, defs: &[Def], values: &[ValueId]) -> bool {
        self.stages
            .members
            .iter()
            .any(|member| values.iter().any(|value| defs[member.def].or_zero.contains(value)))
    }

    /// Has a stencil fetch each element of its input's box once, into workgroup memory.
    fn copy_inputs(&mut self, graph: &mut Graph, defs: &mut Vec<Def>, gpu: &Gpu) {
        for (value, windows) in self.stages.inputs.clone() {
            let Some(tile) = &self.tile else { return };
            let accesses = self.stages.members.iter().flat_map(|member| &defs[member.def].accesses);
            let taps: f64 = accesses.filter(|access| access.0 == value).map(|access| access.1).sum();
            let overlaps = windows.iter().flatten().any(|window| window.hi - window.lo >= window.num);
            if taps < FEWEST_TAPS || !overlaps || self.may_find_empty(defs, &[value]) {
                continue;
            }
            let shape = graph.values[value].ty.shape.clone();
            let mut r = Rewriter::new(graph, &shape, 0);
            let axes = r.axes();
            let element = r.load(value, None, &axes);
            let node = r.finish_part(&[element], &defs[self.stages.members[0].def].node);
            let mut stages = self.stages.clone();
            stages.copies.insert(value, node.outputs[0]);
            let Ok(copy) = Def::new(graph, node, Story::default(), gpu) else { continue };
            defs.push(copy);
            stages.add(graph, defs, defs.len() - 1, windows);
            // The model has no cache misses, which a copy saves, so it need only come close.
            let tiling = Model::new(graph, defs, &stages, gpu).search(tile);
            if let Some(tiling) = tiling.filter(|tiling| tiling.spread.slots <= 1.5 * self.spread.slots) {
                self.reasons.push(format!(
                    "{}: each tile copies its part to workgroup memory",
                    graph.values[value].name
                ));
                (self.stages, self.spread, self.tile) = (stages, tiling.spread, Some(tiling.tile));
            }
        }
    }
}
