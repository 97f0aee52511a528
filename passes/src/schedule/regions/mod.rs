//! Partitions each body into acyclic regions, and has each region fused into kernels.

mod flow;
mod legalise;
mod origins;

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use tegula_ir::attrs::{Attrs, Side};
use tegula_ir::graph::{Body, Graph, Node, ValueId};
use tegula_ir::kernel::{Kernels, Launch};
use tegula_ir::target::Cpu;

pub use flow::{Flow, Item, Use};
pub use origins::{Origins, arrives_holding};

use super::devices::NO_SOONER;
use crate::analysis::gpu::Gpu;
use crate::fuse::{self, fuse};

/// The three bodies of a graph, as kernels.
pub struct Flows {
    pub prepare: Flow,
    pub init: Flow,
    pub main: Flow,
    pub origins: Origins,
}

/// How regions are cut and fused.
pub struct Partition<'a> {
    pub cpu: Cpu,
    /// Whether definitions may share a kernel.
    pub merge: bool,
    pub gpu: Option<Gpu>,
    /// Whether a GPU is taken to run the CPU's kernels.
    pub is_trial: bool,
    pub kernels: &'a mut Kernels,
}

/// Nodes share a region only if they agree on all of this.
#[derive(PartialEq, Eq, Hash)]
struct Class<'a> {
    on: Option<&'a str>,
    requires: &'a [String],
    cost: Option<u32>,
    priority: Option<i32>,
    deadline: Option<u64>,
    redundant: Option<u8>,
    side: Side,
    part: Option<(u8, u8)>,
    /// A scatter's positions stand alone, or fusion might put them in a kernel that waits for the scatter.
    alone: Option<ValueId>,
}

impl Partition<'_> {
    pub fn flows(&mut self, graph: &mut Graph) -> Flows {
        let (mut main, mut init) = (graph.main.clone(), graph.init.clone());
        legalise::copy_pitched_inputs(graph, &mut main);
        legalise::expand_per_run_views(graph, &mut main);
        legalise::expand_per_run_views(graph, &mut init);
        let origins = Origins::of(graph, &main, &init);
        let mut positions = FxHashMap::default();
        legalise::add_positions(graph, &mut main, &origins, 1, &mut positions);

        let main = self.flow(graph, main, &origins, &positions);
        self.gpu = None;
        let init = self.flow(graph, init, &origins, &positions);
        let prepare = self.flow(graph, graph.prepare.clone(), &origins, &positions);
        Flows { prepare, init, main, origins }
    }

    fn flow(
        &mut self,
        graph: &mut Graph,
        body: Body,
        origins: &Origins,
        positions: &FxHashMap<ValueId, ValueId>,
    ) -> Flow {
        let producers = producers(&body);
        let inputs: Vec<Vec<ValueId>> = body.nodes.iter().map(|node| uses_within(node, &producers)).collect();
        let outputs = body.nodes.iter().flat_map(|node| &node.outputs);
        let mut needed: FxHashSet<ValueId> =
            outputs.filter_map(|output| positions.get(output)).copied().collect();
        let classes = body.nodes.iter().map(|node| self.class(graph, node, &needed));
        let region_of = regions(classes, &inputs, &producers);

        needed.extend(&body.results);
        for (user, inputs) in inputs.iter().enumerate() {
            needed.extend(inputs.iter().filter(|input| region_of[producers[input]] != region_of[user]));
        }

        let mut items = Vec::new();
        let mut regions: IndexMap<usize, (usize, Vec<Node>), FxBuildHasher> = IndexMap::default();
        for (at, mut node) in body.nodes.into_iter().enumerate() {
            if let Some(region) = region_of[at] {
                regions.entry(region).or_insert((at, Vec::new())).1.push(node);
                continue;
            }
            let nested = node.op.bodies_mut().into_iter().map(std::mem::take);
            let bodies = nested.map(|body| self.flow(graph, body, origins, positions)).collect();
            items.push((at, Item::Node { node, bodies }));
        }
        for (first, nodes) in regions.into_values() {
            let (launches, cpu_only) = self.fuse(graph, &nodes, &|value| needed.contains(&value));
            for mut launch in launches {
                let at = launch.results.iter().filter_map(|result| producers.get(result).copied()).min();
                let positions = launch.updates.and_then(|_| positions.get(&launch.results[0]).copied());
                inherit(&mut launch.attrs, &nodes[0]);
                launch.reasons.extend(launch.attrs.part.map(|(part, parts)| {
                    format!("part {} of {parts}, as it is long enough to share among equal devices", part + 1)
                }));
                items.push((at.unwrap_or(first), Item::Kernel { launch, cpu_only, positions }));
            }
        }
        Flow::new(items, body.results, origins)
    }

    /// The launches of a region, and why they must run on a CPU, if they must.
    fn fuse(
        &mut self,
        graph: &mut Graph,
        nodes: &[Node],
        needed: &dyn Fn(ValueId) -> bool,
    ) -> (Vec<Launch>, Option<&'static str>) {
        let why = match (self.side(graph, &nodes[0]), &self.gpu) {
            (Side::Gpu, Some(gpu)) => {
                match fuse::gpu::fuse(graph, nodes, needed, (&self.cpu, gpu), self.merge, self.kernels) {
                    Ok(launches) => return (launches, None),
                    Err(why) => Some(why),
                }
            }
            (Side::CpuOnly(why), _) => Some(why),
            _ => (!self.is_trial).then_some(NO_SOONER),
        };
        (fuse(graph, nodes, needed, &self.cpu, self.merge, self.kernels), why)
    }

    fn side(&self, graph: &Graph, node: &Node) -> Side {
        let Some(gpu) = self.gpu else { return Side::Cpu };
        gpu.obstacle(graph, node).filter(|_| !self.is_trial).map_or(node.attrs.side, Side::CpuOnly)
    }

    fn class<'n>(&self, graph: &Graph, node: &'n Node, positions: &FxHashSet<ValueId>) -> Option<Class<'n>> {
        let attrs = &node.attrs;
        node.op.func().map(|_| Class {
            on: attrs.on.as_ref().map(|(on, _)| on.as_str()),
            requires: &attrs.requires,
            cost: attrs.cost.as_ref().map(|cost| cost.group),
            priority: attrs.priority,
            deadline: attrs.deadline.map(|(ns, _)| ns),
            redundant: attrs.redundant,
            part: attrs.part,
            side: self.side(graph, node),
            alone: positions.get(&node.outputs[0]).copied(),
        })
    }
}

/// The region of each map, scan and scatter.
///
/// Each node gets a level, which rises along every edge but those between kernels of one class.
/// A region is the nodes of one level and class, so no path leaves it and comes back.
fn regions<'a>(
    of_nodes: impl Iterator<Item = Option<Class<'a>>>,
    inputs: &[Vec<ValueId>],
    producers: &FxHashMap<ValueId, usize>,
) -> Vec<Option<usize>> {
    let mut classes = FxHashMap::default();
    let number = |class: Option<Class<'a>>| {
        let next = classes.len();
        Some(*classes.entry(class?).or_insert(next))
    };
    let class: Vec<Option<usize>> = of_nodes.map(number).collect();
    let rise = |from: usize, to: usize| usize::from(class[from].is_none() || class[from] != class[to]);
    let sources = |node: usize| inputs[node].iter().map(|input| producers[input]);

    let mut level = vec![0; class.len()];
    for node in 0..level.len() {
        level[node] = sources(node).map(|from| level[from] + rise(from, node)).max().unwrap_or(0);
    }
    // A node that only kernels of its class read moves up to the first of them, to be fused there.
    let mut first_reader: Vec<Option<usize>> = vec![None; level.len()];
    for node in (0..level.len()).rev() {
        level[node] = first_reader[node].unwrap_or(0).max(level[node]);
        for from in sources(node) {
            let limit = if rise(from, node) == 0 { level[node] } else { 0 };
            first_reader[from] = Some(first_reader[from].map_or(limit, |first| first.min(limit)));
        }
    }
    class.iter().zip(level).map(|(class, level)| class.map(|class| level * classes.len() + class)).collect()
}

/// Gives a launch the attributes that all of its region shares.
fn inherit(attrs: &mut Arc<Attrs>, member: &Node) {
    if *attrs != member.attrs {
        let (keep, grain) = (attrs.keep, attrs.grain);
        *attrs = Arc::new(Attrs { keep, grain, ..(*member.attrs).clone() });
    }
}

fn producers(body: &Body) -> FxHashMap<ValueId, usize> {
    let nodes = body.nodes.iter().enumerate();
    nodes.flat_map(|(at, node)| node.outputs.iter().map(move |&output| (output, at))).collect()
}

/// The values that `node` and its bodies take from nodes of its own body.
fn uses_within(node: &Node, producers: &FxHashMap<ValueId, usize>) -> Vec<ValueId> {
    let mut uses = Vec::new();
    node.for_each_use(&mut |value| uses.extend(producers.contains_key(&value).then_some(value)));
    uses
}
