//! A group of stages on a grid of tiles. `cost` says what a size of tile costs, and `search` finds the best.

mod cost;
mod search;

use tegula_ir::graph::Graph;
use tegula_ir::kernel::Window;
use tegula_ir::size::Size;
use tegula_ir::target::Cpu;

use super::scratch::upper;
use super::{Def, Reads, Windows};
use crate::analysis;
pub(super) use cost::PER_BYTE;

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
    pub inputs: Reads,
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
        let extents = upper(graph, &stages.extents);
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
            shapes.push(upper(graph, shape));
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
}
