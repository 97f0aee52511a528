//! Turns a region of maps, scans and scatters into kernels for a GPU.
//!
//! | Module | Job |
//! |---|---|
//! | `inline` | substitutes a producer where that is cheaper than storing it |
//! | `merge` | makes one map, with several results, of maps of one shape |
//! | `group`, `tile` | keep a producer in its reader's workgroup memory where that pays, and find the best tile |
//! | `contraction`, `serial` | spread the other nodes over invocations: products, and scans and scatters |
//! | `build` | writes the outcome down as a kernel |
//!
//! The nodes each fit one dispatch when they arrive, and every step here keeps it so.

mod build;
mod contraction;
mod group;
mod inline;
mod merge;
mod serial;
mod tile;

use rustc_hash::FxHashSet;
use tegula_ir::expr::Expr;
use tegula_ir::gpu::{Form, per_word};
use tegula_ir::graph::{Graph, Node, Op, ValueId};
use tegula_ir::kernel::{Kernels, Launch};
use tegula_ir::size::Size;
use tegula_ir::target::Cpu;

use super::{Reads, Region, Story, without_modes};
use crate::analysis::gpu::{Gpu, Loops, Obstacle, slots};
use crate::analysis::{self, Facts, loaded};

/// The instructions that a load takes from a buffer, and from workgroup memory.
const LOAD: f64 = 4.0;
const NEAR_LOAD: f64 = 1.5;
/// The instructions of a barrier, or of one level of a tree.
const MEETING: f64 = 12.0;

/// As [`fuse`](super::fuse), for a GPU.
pub(crate) fn fuse(
    graph: &mut Graph,
    nodes: &[Node],
    needed: &dyn Fn(ValueId) -> bool,
    (cpu, gpu): (&Cpu, &Gpu),
    merge: bool,
    kernels: &mut Kernels,
) -> Result<Vec<Launch>, Obstacle> {
    let region = Region::new(nodes, needed, cpu, merge);
    let mut parts = inline::inline(graph, nodes, &region, gpu);
    if merge {
        parts = merge::merge(graph, parts, &region, gpu);
    }
    let defs = parts.into_iter().map(|(node, story)| Def::new(graph, node, story, gpu));
    let mut defs: Vec<Def> = defs.collect::<Result<_, _>>()?;
    let groups = group::group(graph, &mut defs, &region, gpu);
    Ok(groups.into_iter().map(|group| build::launch(graph, &defs, group, gpu, kernels)).collect())
}

/// How a kernel's work is dealt to invocations.
#[derive(Clone)]
struct Spread {
    form: Form,
    invocations: i64,
    /// There is a workgroup for each piece, of this length, of the elements of each of these shapes.
    grid: Vec<(Vec<Size>, i64)>,
    /// The instruction slots that it takes, idle ones included.
    slots: f64,
}

impl Spread {
    /// One whose invocations each run so many instructions.
    fn new(
        graph: &Graph,
        form: Form,
        invocations: i64,
        grid: Vec<(Vec<Size>, i64)>,
        instructions: f64,
    ) -> Spread {
        let pieces =
            |(shape, per): &(Vec<Size>, i64)| (analysis::volume(&graph.dims, shape) / *per as f64).ceil();
        let all = grid.iter().map(pieces).product::<f64>() * invocations as f64;
        Spread { form, invocations, grid, slots: slots(all, instructions) }
    }
}

/// A node that was not inlined, and so becomes a stage.
struct Def {
    /// Its loads have no modes.
    node: Node,
    story: Story,
    /// What an element needs of each input, in terms of the node's own axes.
    reads: Reads,
    or_zero: FxHashSet<ValueId>,
    facts: Facts,
    loops: Loops,
    /// The instructions for one element, loads apart, and how often it loads each tensor.
    instructions: f64,
    accesses: Vec<(ValueId, f64)>,
    /// How it is spread, if it cannot be a stage of a tile.
    alone: Option<Spread>,
}

impl Def {
    fn new(graph: &mut Graph, node: Node, story: Story, gpu: &Gpu) -> Result<Def, Obstacle> {
        let (node, reads, or_zero) = without_modes(graph, node);
        let (facts, func) = (Facts::of_node(graph, &node), analysis::func(&node));
        let loops = Loops::of(graph, &node, &facts);
        let mut accesses: Vec<(ValueId, f64)> = Vec::new();
        let mut instructions = 4.0 + 2.0 * analysis::extents(graph, &node).len() as f64;
        for (e, expr) in func.iter() {
            instructions += facts.weight(e) * f64::from(analysis::op_cost(func, e));
            let Expr::Load { arg, .. } = expr else { continue };
            let value = node.inputs[*arg as usize];
            match accesses.iter_mut().find(|access| access.0 == value) {
                Some(access) => access.1 += facts.weight(e),
                None => accesses.push((value, facts.weight(e))),
            }
        }
        instructions += 2.0 * loops.rounds(1);
        let mut def = Def { node, story, reads, or_zero, facts, loops, instructions, accesses, alone: None };
        def.alone = match def.node.op {
            Op::Scan(_) => Some(serial::scan(graph, &def, gpu)?),
            Op::Scatter(_) => Some(serial::scatter(graph, &def, gpu)?),
            _ if def.loops.fewest_lanes(gpu).is_some() => contraction::spread(graph, &def, gpu),
            _ => {
                let carry = def.loops.carry(&def.node, gpu).ok_or(TOO_LONG)?;
                Some(Spread { form: Form::Elements(Some(carry)), ..def.by_element(graph, gpu) })
            }
        };
        let is_carried = matches!(def.alone, Some(Spread { form: Form::Elements(Some(_)), .. }));
        if gpu.bindings_for(graph, loaded(&def.node)) > gpu.room(graph, &def.node, is_carried) {
            return Err("it needs more bindings at once than the GPU has");
        }
        Ok(def)
    }

    /// The instructions for one element, if the tensors that are `near` lie in workgroup memory.
    fn cost(&self, near: impl Fn(ValueId) -> bool) -> f64 {
        let loads =
            self.accesses.iter().map(|&(value, count)| count * if near(value) { NEAR_LOAD } else { LOAD });
        self.instructions + loads.sum::<f64>()
    }

    /// How many elements fill a word of each of its results.
    fn run(&self, graph: &Graph) -> i64 {
        per_word(self.node.outputs.iter().map(|&value| graph.values[value].ty.elem))
    }

    /// A map whose invocations do not work together.
    fn by_element(&self, graph: &Graph, gpu: &Gpu) -> Spread {
        let (extents, run) = (analysis::extents(graph, &self.node).to_vec(), self.run(graph));
        let invocations = workgroup_for(analysis::volume(&graph.dims, &extents) / run as f64, gpu);
        let grid = vec![(extents, invocations * run)];
        Spread::new(graph, Form::Elements(None), invocations, grid, self.cost(|_| false) * run as f64)
    }

    fn name<'g>(&self, graph: &'g Graph) -> &'g str {
        &graph.values[self.node.outputs[0]].name
    }
}

const TOO_LONG: Obstacle = "a loop in it is too long for one dispatch";

/// The size of workgroup for so many invocations that do not work together. Few are spread thinly.
fn workgroup_for(invocations: f64, gpu: &Gpu) -> i64 {
    if invocations < analysis::gpu::LANES { gpu.invocations.min(64) } else { gpu.invocations }
}
