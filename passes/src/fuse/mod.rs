//! Turns a region of maps, scans and scatters into kernels for a CPU.
//!
//! Each producer is inlined (`inline`), made a stage of its consumer's tile (`group`), or left its own
//! kernel. `reach` finds what a tile needs of a producer, `strategy` how a stage uses its lanes, and
//! `tile` what a group of stages costs at its best tile. `build` writes the outcome down as a kernel.

mod build;
mod divide;
pub(crate) mod gpu;
mod group;
mod inline;
mod lookup;
mod merge;
mod reach;
mod scratch;
mod siblings;
mod story;
mod strategy;
mod substitute;
mod tile;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};
use tegula_ir::graph::{Graph, Layout, Node, Op, Source, ValueId};
use tegula_ir::kernel::{Kernels, Launch, Window};
use tegula_ir::target::{Cpu, Isa};

use crate::analysis::{self, Facts};
use crate::rewrite::{is_empty_with, rewrite};
use story::Story;
use strategy::Profile;
pub(crate) use strategy::register_tile;

/// The launches that compute `nodes`, each after those that it reads.
///
/// `nodes` are maps, scans and scatters of one body, in order, with no path between two of them
/// through a node outside. Every output that is `needed` outside is a result of some launch; other
/// results may be new values of `graph`. Unless `merge`, each definition has its own kernel.
pub fn fuse(
    graph: &mut Graph,
    nodes: &[Node],
    needed: &dyn Fn(ValueId) -> bool,
    cpu: &Cpu,
    merge: bool,
    kernels: &mut Kernels,
) -> Vec<Launch> {
    let region = Region::new(nodes, needed, cpu, merge);
    let mut parts = Vec::new();
    for (node, mut story) in inline::inline(graph, nodes, &region) {
        if merge {
            let node = lookup::lookup(graph, node, &mut story, &mut parts);
            divide::divide(graph, node, story, &mut parts);
        } else {
            parts.push((node, story));
        }
    }
    let mut defs: Vec<Def> =
        parts.into_iter().map(|(node, story)| Def::new(graph, node, story, cpu.isa)).collect();
    let read: FxHashSet<ValueId> = defs.iter().flat_map(|def| def.node.inputs.iter().copied()).collect();
    for def in &mut defs {
        def.drop_accumulators(|value| !read.contains(value) && !region.stored.contains(value));
    }
    let groups = group::group(graph, &defs, &region);
    groups.into_iter().map(|group| build::launch(graph, &defs, group, cpu, kernels)).collect()
}

struct Region {
    /// What its nodes give, and which of those must reach memory.
    inside: FxHashSet<ValueId>,
    stored: FxHashSet<ValueId>,
    cpu: Cpu,
    merge: bool,
}

impl Region {
    fn new(nodes: &[Node], needed: &dyn Fn(ValueId) -> bool, cpu: &Cpu, merge: bool) -> Region {
        let outputs = || nodes.iter().flat_map(|node| node.outputs.iter().map(move |&value| (node, value)));
        Region {
            inside: outputs().map(|(_, value)| value).collect(),
            stored: outputs()
                .filter(|&(node, value)| node.attrs.keep || needed(value))
                .map(|(_, value)| value)
                .collect(),
            cpu: *cpu,
            merge,
        }
    }

    /// Whether computing `producer` inside `consumer` could make it read memory that it updates.
    fn would_alias(&self, graph: &Graph, producer: &Node, consumer: &Node) -> bool {
        let Op::Scatter(scatter) = &consumer.op else { return false };
        let base = consumer.inputs[0];
        let is_part = analysis::volume(&graph.dims, &scatter.extents) < analysis::elements(graph, base);
        let may_be_view =
            |value: ValueId| graph.values[value].source == Source::Computed && !self.inside.contains(&value);
        producer.outputs.contains(&base)
            || producer.inputs.iter().any(|&input| input == base || is_part && may_be_view(input))
    }
}

/// For each axis of a tensor, the part that is needed, where that is not all of it.
type Windows = Vec<Option<Window>>;

/// The part that is needed of each of some tensors.
type Reads = IndexMap<ValueId, Windows, FxBuildHasher>;

/// A node that was not inlined, and so becomes a stage.
struct Def {
    /// Its loads have no modes.
    node: Node,
    story: Story,
    /// What an element needs of each input, in terms of the node's own axes.
    reads: Reads,
    /// The inputs that it reads with a mode although they may be empty.
    or_zero: FxHashSet<ValueId>,
    profile: Profile,
}

impl Def {
    fn new(graph: &mut Graph, node: Node, story: Story, isa: Isa) -> Def {
        let (node, reads, or_zero) = without_modes(graph, node);
        let facts = Facts::of_node(graph, &node);
        let profile = strategy::choose(graph, &node, &facts, isa);
        Def { node, story, reads, or_zero, profile }
    }

    /// Leaves a scan no output for an accumulator that only its own steps use. Those go last.
    fn drop_accumulators(&mut self, is_unused: impl Fn(&ValueId) -> bool) {
        let Node { op: Op::Scan(scan), outputs, .. } = &mut self.node else { return };
        if self.profile.strategy.sweeps || outputs.iter().all(&is_unused) {
            return;
        }
        let mut both: Vec<_> = outputs.iter().copied().zip(scan.carried.iter().copied()).collect();
        both.sort_by_key(|(value, _)| is_unused(value));
        (*outputs, scan.carried) = both.into_iter().unzip();
        outputs.retain(|value| !is_unused(value));
    }

    /// What reasons call it.
    fn name(&self, graph: &Graph) -> String {
        let value = &graph.values[self.node.outputs[0]];
        match value.layout {
            Layout::Panels { .. } => format!("{}'s packed operand", value.name),
            _ => value.name.to_string(),
        }
    }
}

/// `node` with its modes as arithmetic, what an element needs of each of its inputs, and those that it
/// reads with a mode although they may be empty.
fn without_modes(graph: &mut Graph, node: Node) -> (Node, Reads, FxHashSet<ValueId>) {
    let mut reads = reach::reads(graph, &node);
    let moded = analysis::loads(analysis::func(&node)).filter(|load| load.2.is_some());
    let mut or_zero: FxHashSet<ValueId> = moded.map(|load| node.inputs[load.1]).collect();
    let node = if or_zero.is_empty() {
        node
    } else {
        rewrite(graph, &node, &|r, from, e| {
            let (value, mode, index) = from.load(e)?;
            let index = r.copy_each(from, index);
            Some(r.read_with_mode(value, mode, &index, |r, index| r.load(value, None, index)))
        })
    };
    or_zero.retain(|&value| {
        is_empty_with(&graph.dims, &graph.values[value].ty.shape, analysis::extents(graph, &node))
    });
    let inputs: FxHashSet<ValueId> = node.inputs.iter().copied().collect();
    reads.retain(|value, _| inputs.contains(value));
    (node, reads, or_zero)
}
