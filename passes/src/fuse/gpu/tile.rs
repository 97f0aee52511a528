//! What a group of maps costs with a workgroup for each tile, and a search for the best tile.

use tegula_ir::gpu::{Form, Part, WORD};
use tegula_ir::graph::{Graph, ValueId};
use tegula_ir::kernel::Window;
use tegula_ir::size::Size;

use super::group::Stages;
use super::{Def, MEETING, Spread};
use crate::analysis;
use crate::analysis::gpu::{Gpu, INVOCATION_ROUNDS, power_below, slots};

/// The invocations whose loads are served together, if their elements are neighbours.
const WARP: f64 = 32.0;

/// The invocations that a large GPU needs in flight to hide its memory's latency. Tiles are chosen as if
/// so many more were idle, which keeps them small enough for it.
const WAITING: f64 = 131_072.0;

pub(super) struct Tiling {
    pub tile: Vec<i64>,
    pub spread: Spread,
    /// Whether lanes share some reduction.
    pub shares: bool,
}

struct Stage<'a> {
    def: &'a Def,
    windows: &'a [Option<Window>],
    extents: Vec<i64>,
    /// The instructions for an element, and the fewest lanes that can compute one.
    cost: f64,
    fewest_lanes: i64,
    /// Whether it reads or writes a buffer.
    is_far: bool,
}

pub(super) struct Model<'a> {
    graph: &'a Graph,
    gpu: &'a Gpu,
    /// The first gives the results.
    stages: Vec<Stage<'a>>,
    shape: &'a [Size],
}

/// By how much a tile exceeds the limits, or 1 if it keeps to them; its slots if the GPU is among the
/// largest, which is what the search lowers; and its slots as modelled.
type Score = (f64, f64, f64);

impl<'a> Model<'a> {
    pub fn new(graph: &'a Graph, defs: &'a [Def], group: &'a Stages, gpu: &'a Gpu) -> Model<'a> {
        let stages = group.members.iter().enumerate().map(|(at, member)| {
            let def = &defs[member.def];
            let is_near = |value: ValueId| match group.copies.get(&value) {
                Some(copy) => !def.node.outputs.contains(copy),
                None => !group.inputs.contains_key(&value),
            };
            Stage {
                def,
                windows: &member.windows,
                extents: analysis::extents(graph, &def.node)
                    .iter()
                    .map(|n| graph.dims.upper(n).max(1))
                    .collect(),
                cost: def.cost(is_near),
                fewest_lanes: def.loops.fewest_lanes(gpu).expect("a stage's loops are bounded"),
                is_far: at == 0 || def.accesses.iter().any(|access| !is_near(access.0)),
            }
        });
        let shape = analysis::extents(graph, &defs[group.members[0].def].node);
        Model { graph, gpu, stages: stages.collect(), shape }
    }

    /// The best tile that keeps to the limits, looking near `known` too.
    pub fn search(&self, known: &[i64]) -> Option<Tiling> {
        let extents = &self.stages[0].extents;
        // From the last axis back, tiles of one element, of a few short rows, and of whole rows.
        let filled = |mut room: i64, most: i64| {
            let mut tile = extents.clone();
            for length in tile.iter_mut().rev() {
                *length = (*length).min(room.min(most)).max(1);
                room /= *length;
            }
            tile
        };
        let row = extents.last().copied().unwrap_or(1);
        let starts = [filled(1, 1), filled(self.gpu.invocations, 32), filled(row, row), known.to_vec()];
        let climbed =
            starts.into_iter().filter(|tile| tile.len() == extents.len()).map(|tile| self.climb(tile));
        let (tile, (excess, _, slots)) =
            climbed.reduce(|best, other| if other.1 < best.1 { other } else { best })?;
        let parts: Vec<Part> = (0..self.stages.len()).rev().map(|at| self.part(at, &tile)).collect();
        let shares = parts.iter().any(|part| part.lanes > 1);
        let grid =
            self.shape.iter().zip(&tile).map(|(extent, &length)| (vec![extent.clone()], length)).collect();
        let spread = Spread { form: Form::Tiles(parts), invocations: self.gpu.invocations, grid, slots };
        (excess <= 1.0).then_some(Tiling { tile, spread, shares })
    }

    /// Doubles and halves a tile's sides for as long as that helps.
    fn climb(&self, tile: Vec<i64>) -> (Vec<i64>, Score) {
        let extents = &self.stages[0].extents;
        let axes = || (0..extents.len()).filter(|&axis| extents[axis] > 1).map(Some).chain([None]);
        let mut best = (tile.clone(), self.score(&tile));
        loop {
            let start = best.0.clone();
            for (longer, shorter) in axes().flat_map(|a| axes().map(move |b| (a, b))).filter(|(a, b)| a != b)
            {
                let mut tile = start.clone();
                longer.into_iter().for_each(|axis| tile[axis] = (2 * tile[axis]).min(extents[axis]));
                shorter.into_iter().for_each(|axis| tile[axis] = power_below((tile[axis] - 1) as f64));
                let score = self.score(&tile);
                if score < best.1 {
                    best = (tile, score);
                }
            }
            if best.0 == start {
                return best;
            }
        }
    }

    fn score(&self, tile: &[i64]) -> Score {
        let invocations = self.gpu.invocations as f64;
        let (mut instructions, mut rounds, mut words, mut shares) = (0.0, 0.0, 0.0, false);
        for (at, stage) in self.stages.iter().enumerate() {
            let volume: f64 = stage.sides(tile).map(|side| side as f64).product();
            let lanes = stage.lanes(volume, self.gpu.invocations);
            let turns = (volume * lanes as f64 / invocations).ceil();
            let trees = stage.def.loops.outer.iter().filter(|outer| outer.is_shared).count() as f64;
            let mut each = stage.cost / lanes as f64 + trees * MEETING * f64::from(lanes.ilog2());
            if stage.is_far && !stage.is_rowwise() {
                let (all, run) = (stage.extents.iter().product::<i64>() as f64, stage.contiguous(tile));
                each *= (all.min(WARP) / run.min((WARP / lanes as f64).max(1.0))).max(1.0).sqrt();
            }
            instructions += turns * each + MEETING;
            rounds += (turns + 4.0) * (2.0 + stage.def.loops.rounds(lanes));
            words += if at > 0 { (volume + 3.0) * stage.def.node.outputs.len() as f64 } else { 0.0 };
            shares |= lanes > 1;
        }
        words += if shares { invocations } else { 0.0 };
        let tiles =
            self.stages[0].extents.iter().zip(tile).map(|(&n, &length)| (n as f64 / length as f64).ceil());
        let bytes = words * WORD as f64 / self.gpu.workgroup_bytes as f64;
        let is_single = self.stages.len() == 1 && tile.iter().all(|&length| length == 1);
        let excess = if is_single { 1.0 } else { bytes.max(rounds / INVOCATION_ROUNDS).max(1.0) };
        let all = tiles.product::<f64>() * invocations;
        (excess, slots(all + WAITING, instructions), slots(all, instructions))
    }

    fn part(&self, at: usize, tile: &[i64]) -> Part {
        let stage = &self.stages[at];
        let shape: Vec<i64> = stage.sides(tile).collect();
        let lanes = stage.lanes(shape.iter().map(|&side| side as f64).product(), self.gpu.invocations);
        let shared = stage.def.loops.outer.iter().filter(|outer| outer.is_shared && lanes > 1);
        let run = stage.def.run(self.graph);
        Part {
            windows: stage.windows.to_vec(),
            lanes,
            shared: shared.map(|outer| outer.e).collect(),
            run: if at == 0 && lanes == 1 && self.holds_whole_words(tile, run) { run } else { 1 },
            shape,
        }
    }

    /// Whether each `run` elements of a tile, from its first on, are one word of a result.
    fn holds_whole_words(&self, tile: &[i64], run: i64) -> bool {
        let extents = &self.stages[0].extents;
        let cut = (0..tile.len()).rfind(|&axis| tile[axis] < extents[axis]).unwrap_or(0);
        let inner = self.shape.iter().skip(cut + 1).map(Size::as_const).product::<Option<i64>>();
        let (Some(inner), Some(extent)) = (inner, self.shape.get(cut)) else { return false };
        tile[cut] * inner % run == 0 && (cut == 0 || extent.as_const().is_some_and(|n| n * inner % run == 0))
    }
}

impl Stage<'_> {
    /// The most elements of its box on each axis.
    fn sides(&self, tile: &[i64]) -> impl DoubleEndedIterator<Item = i64> {
        let side = |(window, &extent): (&Option<Window>, &i64)| {
            window.map_or(extent, |window| window.length(tile[window.axis]).clamp(1, extent))
        };
        self.windows.iter().zip(&self.extents).map(side)
    }

    /// The elements of its box that are neighbours in memory.
    fn contiguous(&self, tile: &[i64]) -> f64 {
        let mut run = 1.0;
        for (side, &extent) in self.sides(tile).rev().zip(self.extents.iter().rev()) {
            run *= side as f64;
            if side < extent {
                break;
            }
        }
        run
    }

    fn is_rowwise(&self) -> bool {
        self.def.loops.outer.iter().any(|outer| outer.is_shared && outer.is_rowwise)
    }

    /// The invocations that share an element: as many as its box leaves idle, and for a row enough to
    /// read it in runs.
    fn lanes(&self, volume: f64, invocations: i64) -> i64 {
        let shared = self.def.loops.outer.iter().filter(|outer| outer.is_shared);
        let terms = shared.map(|outer| outer.first).fold(0.0, f64::max);
        let idle = (invocations as f64 / volume).min(terms / 2.0);
        let reading = if self.is_rowwise() { WARP.min(terms / 8.0) } else { 1.0 };
        power_below(idle.max(reading)).clamp(self.fewest_lanes, invocations)
    }
}
