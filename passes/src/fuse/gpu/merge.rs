//! Makes one map of several of one shape, so that values pass between them in registers.

use rustc_hash::FxHashMap;
use tegula_ir::graph::{Graph, Node, Op, ValueId};
use tegula_ir::kernel::StageKind;

use crate::analysis::gpu::{Gpu, Loops};
use crate::analysis::{self, Facts, loaded};
use crate::fuse::{Region, Story};
use crate::rewrite::{Rewriter, copy_all};

const MOST_EXPRS: usize = 1000;

struct Merger<'a> {
    merged: Vec<(Node, Story)>,
    /// Where among those each value is made, and last read.
    maker: FxHashMap<ValueId, usize>,
    last_reader: FxHashMap<ValueId, usize>,
    /// The nodes that read each value, by their first outputs. A node's own reads do not count.
    readers: FxHashMap<ValueId, Vec<ValueId>>,
    region: &'a Region,
    gpu: &'a Gpu,
}

/// A map with no loop moves up into an earlier one that comes after all else that it reads.
pub(super) fn merge(
    graph: &mut Graph,
    nodes: Vec<(Node, Story)>,
    region: &Region,
    gpu: &Gpu,
) -> Vec<(Node, Story)> {
    let (maker, last_reader, readers) = Default::default();
    let mut merger = Merger { merged: Vec::new(), maker, last_reader, readers, region, gpu };
    for (node, _) in &nodes {
        node.inputs.iter().for_each(|&input| merger.readers.entry(input).or_default().push(node.outputs[0]));
    }
    for (node, story) in nodes {
        let hosts = merger.hosts(graph, &node);
        let at = hosts.into_iter().find(|&at| merger.join(graph, at, &node, &story)).unwrap_or_else(|| {
            merger.merged.push((node.clone(), story));
            merger.merged.len() - 1
        });
        merger.maker.extend(node.outputs.iter().map(|&value| (value, at)));
        merger.last_reader.extend(node.inputs.iter().map(|&value| (value, at)));
    }
    merger.merged
}

impl Merger<'_> {
    /// The nodes that `node` could join: its last producer, and those that read what it reads.
    fn hosts(&self, graph: &mut Graph, node: &Node) -> Vec<usize> {
        let is_open = |node: &Node| matches!(node.op, Op::Map(_)) && !node.attrs.keep;
        if !is_open(node) || analysis::has_loops(analysis::func(node)) {
            return Vec::new();
        }
        let producer = node.inputs.iter().filter_map(|input| self.maker.get(input).copied()).max();
        let siblings = node.inputs.iter().filter_map(|input| self.last_reader.get(input).copied());
        let siblings = siblings.filter(|&at| {
            let host = &self.merged[at].0;
            Some(at) > producer && !analysis::has_loops(analysis::func(host)) && self.go_together(host, node)
        });
        let suits = |&at: &usize| {
            let host = &self.merged[at].0;
            is_open(host)
                && analysis::extents(graph, host) == analysis::extents(graph, node)
                && analysis::func(host).len() + analysis::func(node).len() <= MOST_EXPRS
                && reads_in_step(graph, node, host)
                && {
                    let facts = Facts::of_node(graph, host);
                    Loops::of(graph, host, &facts).are_short()
                }
        };
        producer.into_iter().chain(siblings).filter(suits).collect()
    }

    /// Whether both must be stored, or both serve the same readers.
    fn go_together(&self, a: &Node, b: &Node) -> bool {
        let is_stored = |node: &Node| node.outputs.iter().any(|value| self.region.stored.contains(value));
        let readers = |node: &Node| self.readers.get(&node.outputs[0]);
        is_stored(a) == is_stored(b) && (is_stored(a) || readers(a) == readers(b))
    }

    /// Adds the results of `node` to the map at `at`, if one dispatch can bind all that they need.
    fn join(&mut self, graph: &mut Graph, at: usize, node: &Node, story: &Story) -> bool {
        let host = &self.merged[at].0;
        let is_needed = |value: &ValueId| {
            let mut readers = self.readers.get(value).into_iter().flatten();
            self.region.stored.contains(value) || readers.any(|&reader| reader != node.outputs[0])
        };
        let outputs = host.outputs.iter().copied().filter(is_needed).chain(node.outputs.iter().copied());
        let outputs: Vec<ValueId> = outputs.collect();
        let inputs = loaded(host).chain(loaded(node).filter(|value| !host.outputs.contains(value)));
        if self.gpu.bindings_for(graph, inputs.chain(outputs.iter().copied())) > self.gpu.bindings {
            return false;
        }
        let mut r = Rewriter::like(graph, host);
        let axes = r.axes();
        let first = r.copy_node(host, &axes, &copy_all).roots();
        let made =
            |value: ValueId| host.outputs.iter().position(|&output| output == value).map(|at| first[at]);
        let second = r.copy_node(node, &axes, &|_, from, e| made(from.load(e)?.0)).roots();
        let results = outputs.iter().filter_map(|&value| made(value)).chain(second).collect();
        let both = r.finish(StageKind::Map(results), outputs, host);
        for value in &host.outputs {
            self.readers.entry(*value).or_default().retain(|&reader| reader != node.outputs[0]);
        }
        let (host, told) = &mut self.merged[at];
        told.absorb(story);
        let name = &graph.values[node.outputs[0]].name;
        told.note(format!("{name}: beside a map of its shape, with which it shares values"));
        *host = both;
        true
    }
}

/// Whether each element of `reader` reads only that element of `producer`.
fn reads_in_step(graph: &Graph, reader: &Node, producer: &Node) -> bool {
    let (func, extents) = (analysis::func(reader), analysis::extents(graph, reader));
    analysis::loads(func).filter(|load| producer.outputs.contains(&reader.inputs[load.1])).all(
        |(_, _, mode, index)| {
            let is_own = |(axis, &e)| {
                analysis::as_axis(func, e, extents.len()) == Some(axis) || extents[axis].as_const() == Some(1)
            };
            mode.is_none() && index.iter().enumerate().all(is_own)
        },
    )
}
