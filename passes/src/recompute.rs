//! Has a backward pass compute activations again, so that few are kept from the forward one.
//!
//! The forward nodes are cut into segments. Only what passes from one segment to another is kept. The
//! rest of a segment is computed a second time, just before the first backward node that reads it. So
//! a chain of n layers holds about 2√n activations at once, for at most one more forward pass.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use tegula_ir::attrs::Sweep;
use tegula_ir::graph::{Body, Graph, Node, Op, ValueId};

use crate::analysis;
use crate::rewrite::deep;

/// The most segments that are tried.
const MOST_SEGMENTS: usize = 1 << 10;

/// The graph with recomputation, if it has a gradient and that promises to save memory.
pub fn recompute(graph: &Graph) -> Option<Graph> {
    fn has_gradient(body: &Body) -> bool {
        body.nodes.iter().any(|node| is_backward(node) || node.op.bodies().into_iter().any(has_gradient))
    }
    let mut graph = has_gradient(&graph.main).then(|| graph.clone())?;
    let (mut main, values) = (std::mem::take(&mut graph.main), graph.values.len());
    rewrite(&mut graph, &mut main);
    (graph.values.len() > values).then_some(Graph { main, ..graph })
}

fn is_backward(node: &Node) -> bool {
    node.attrs.sweep == Sweep::Backward
}

fn rewrite(graph: &mut Graph, body: &mut Body) {
    let mut last_use: FxHashMap<ValueId, usize> = FxHashMap::default();
    for (at, node) in body.nodes.iter_mut().enumerate() {
        node.op.bodies_mut().into_iter().for_each(|inner| deep(|| rewrite(graph, inner)));
        if !is_backward(node) {
            node.for_each_use(&mut |value| _ = last_use.insert(value, at));
        }
    }
    last_use.extend(body.results.iter().map(|&result| (result, usize::MAX)));

    let (nodes, mut start) = (std::mem::take(&mut body.nodes), 0);
    for step in nodes.chunk_by(|a, b| is_backward(b) || !is_backward(a)) {
        let (forward, backward) = step.split_at(step.partition_point(|node| !is_backward(node)));
        let reach = |value| last_use.get(&value).map_or(0, |&at| at.saturating_sub(start));
        let dropped = Chain::new(graph, forward, backward, &reach).dropped();
        body.nodes.extend_from_slice(forward);
        let mut again = Again { graph, forward, dropped, copies: FxHashMap::default(), out: &mut body.nodes };
        backward.iter().for_each(|node| again.add(node.clone()));
        start += step.len();
    }
}

/// A value of a forward node.
struct Activation {
    value: ValueId,
    bytes: f64,
    /// The positions of its node, and of the last forward one that reads it.
    made: usize,
    reach: usize,
    /// Whether a backward node reads it.
    is_saved: bool,
}

/// The values of some forward nodes that can be computed again, and that nothing later needs.
struct Chain {
    activations: Vec<Activation>,
    /// For each position, the bytes that are saved by the nodes before it, and that those pass on.
    saved_before: Vec<f64>,
    crossing: Vec<f64>,
}

impl Chain {
    fn new(graph: &Graph, forward: &[Node], backward: &[Node], reach: &dyn Fn(ValueId) -> usize) -> Chain {
        let mut saved = FxHashSet::default();
        backward.iter().for_each(|node| node.for_each_use(&mut |value| _ = saved.insert(value)));
        let positions = vec![0.0; forward.len() + 1];
        let mut chain =
            Chain { activations: Vec::new(), saved_before: positions.clone(), crossing: positions };
        for (made, node) in forward.iter().enumerate() {
            let is_plain =
                node.op.func().is_some() || matches!(node.op, Op::Reshape | Op::Slice(_) | Op::Join(_));
            let is_free = !node.attrs.keep && node.attrs.cost.is_none();
            for &value in node.outputs.iter().filter(|_| is_plain && is_free) {
                let reach = reach(value).max(made);
                if graph.values[value].unbounded == 0 && reach < forward.len() {
                    let bytes = analysis::bytes(graph, value);
                    let is_saved = saved.contains(&value);
                    chain.saved_before[made + 1] += if is_saved { bytes } else { 0.0 };
                    chain.crossing[made + 1] += bytes;
                    chain.crossing[reach + 1] -= bytes;
                    chain.activations.push(Activation { value, bytes, made, reach, is_saved });
                }
            }
        }
        for changes in [&mut chain.saved_before, &mut chain.crossing] {
            (1..changes.len()).for_each(|at| changes[at] += changes[at - 1]);
        }
        chain
    }

    /// The values that the best cuts do not keep, with the position of the node that gives each.
    fn dropped(&self) -> FxHashMap<ValueId, usize> {
        let total = self.saved_before[self.saved_before.len() - 1];
        let counts = std::iter::successors(Some(2), |&count| Some(count + (count / 4).max(1)));
        let counts = counts.take_while(|&count| count <= self.activations.len().min(MOST_SEGMENTS));
        let options = [Vec::new()].into_iter().chain(counts.map(|count| self.cuts(total / count as f64)));
        let costed = options.map(|cuts| (self.peak(&cuts), cuts));
        let cuts = costed.min_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1).unwrap_or_default();
        let is_dropped = |a: &&Activation| {
            segment(&cuts, a.made) < cuts.len() && segment(&cuts, a.made) == segment(&cuts, a.reach)
        };
        self.activations.iter().filter(is_dropped).map(|a| (a.value, a.made)).collect()
    }

    /// Where each segment but the first starts, if each is to save about `bytes`.
    fn cuts(&self, bytes: f64) -> Vec<usize> {
        let (mut cuts, mut start, end) = (Vec::new(), 0, self.saved_before.len() - 1);
        let saved = |from: usize, to: usize| self.saved_before[to] - self.saved_before[from];
        while saved(start, end) > 1.25 * bytes {
            let full = (start + 1..end).take_while(|&at| saved(start, at - 1) <= bytes);
            let late = full.filter(|&at| saved(start, at) >= 0.75 * bytes);
            let Some(cut) =
                late.min_by(|&a, &b| self.crossing[a].total_cmp(&self.crossing[b]).then(b.cmp(&a)))
            else {
                break;
            };
            cuts.push(cut);
            start = cut;
        }
        cuts
    }

    /// The most bytes of activations that the backward pass holds at once.
    fn peak(&self, cuts: &[usize]) -> f64 {
        let (mut kept, mut own) = (vec![0.0; cuts.len() + 1], vec![0.0; cuts.len() + 1]);
        for activation in &self.activations {
            let at = segment(cuts, activation.made);
            if segment(cuts, activation.reach) != at {
                kept[at] += activation.bytes;
            } else if activation.is_saved {
                own[at] += activation.bytes;
            }
        }
        let held = kept.iter().zip(own).scan(0.0, |before, (kept, own)| {
            *before += kept;
            Some(*before + own)
        });
        held.fold(0.0, f64::max)
    }
}

fn segment(cuts: &[usize], position: usize) -> usize {
    cuts.partition_point(|&cut| cut <= position)
}

/// Adds backward nodes, each after copies of the forward ones that it needs.
struct Again<'a> {
    graph: &'a mut Graph,
    forward: &'a [Node],
    dropped: FxHashMap<ValueId, usize>,
    copies: FxHashMap<ValueId, ValueId>,
    out: &'a mut Vec<Node>,
}

impl Again<'_> {
    fn add(&mut self, mut node: Node) {
        node.for_each_use(&mut |value| self.provide(value));
        node.replace_uses(&self.copies);
        self.out.push(node);
    }

    fn provide(&mut self, value: ValueId) {
        let Some(&at) = self.dropped.get(&value).filter(|_| !self.copies.contains_key(&value)) else {
            return;
        };
        let mut node = self.forward[at].clone();
        Arc::make_mut(&mut node.attrs).sweep = Sweep::Recomputed;
        for output in &mut node.outputs {
            let copy = self.graph.values.push(self.graph.values[*output].clone());
            self.graph.values[copy].name = format!("again({})", self.graph.values[copy].name).into();
            self.copies.insert(std::mem::replace(output, copy), copy);
        }
        deep(|| self.add(node));
    }
}
