//! Computes equal nodes once, and unused ones not at all.

use rustc_hash::{FxHashMap, FxHashSet};
use tegula_ir::graph::{Body, Graph, Node, Op, Source, ValueId};
use tegula_ir::kernel::StageKind;

use crate::analysis;
use crate::rewrite::{Rewriter, copy_all, rewrite};

pub fn drop_unused(graph: &mut Graph) {
    let mut used = FxHashSet::default();
    super::with_bodies(graph, |graph, body| sweep(graph, body, &mut used));
}

fn sweep(graph: &mut Graph, body: &mut Body, used: &mut FxHashSet<ValueId>) {
    used.extend(&body.results);
    body.nodes.reverse();
    body.nodes.retain_mut(|node| {
        let wanted = |value: &ValueId| used.contains(value);
        if !(node.outputs.iter().any(wanted)
            || node.attrs.keep && is_bounded(graph, node)
            || node.has_effect())
        {
            return false;
        }
        if matches!(node.op, Op::Map(_)) && !node.attrs.keep && !node.outputs.iter().all(wanted) {
            *node = keep_results(graph, node, wanted);
        }
        node.op.bodies_mut().into_iter().for_each(|inner| sweep(graph, inner, used));
        used.extend(&node.inputs);
        true
    });
    body.nodes.reverse();
}

fn is_bounded(graph: &Graph, node: &Node) -> bool {
    node.outputs.iter().all(|&value| graph.values[value].unbounded == 0)
}

/// A map with only some of its results.
pub fn keep_results(graph: &mut Graph, node: &Node, wanted: impl Fn(&ValueId) -> bool) -> Node {
    let mut rewriter = Rewriter::like(graph, node);
    let axes = rewriter.axes();
    let results = rewriter.copy_node(node, &axes, &copy_all).roots();
    let (outputs, results) =
        node.outputs.iter().copied().zip(results).filter(|(value, _)| wanted(value)).unzip();
    rewriter.finish(StageKind::Map(results), outputs, node)
}

pub fn share(graph: &mut Graph) {
    let mut same = FxHashMap::default();
    let mut constants = FxHashMap::default();
    for (id, value) in &graph.values {
        if let Source::Constant(tensor) = &value.source {
            same.insert(id, *constants.entry(tensor.clone()).or_insert(id));
        }
    }
    super::with_bodies(graph, |graph, body| merge(graph, body, &mut same));
}

fn merge(graph: &mut Graph, body: &mut Body, same: &mut FxHashMap<ValueId, ValueId>) {
    let mut seen = FxHashMap::default();
    let replace = |values: &mut [ValueId], same: &FxHashMap<ValueId, ValueId>| {
        values.iter_mut().for_each(|value| *value = *same.get(value).unwrap_or(value));
    };
    body.nodes.retain_mut(|node| {
        replace(&mut node.inputs, same);
        if node.op.func().is_some() && node.inputs.iter().collect::<FxHashSet<_>>().len() < node.inputs.len()
        {
            // Loads that have become equal are one expression.
            *node = rewrite(graph, node, &copy_all);
        }
        node.op.bodies_mut().into_iter().for_each(|inner| merge(graph, inner, same));
        // A node with no input costs less to repeat than to copy, which updating it in place would need.
        let distinct = node.attrs.keep || node.attrs.redundant.is_some() || node.inputs.is_empty();
        let work = match &node.op {
            Op::Map(_) | Op::Scan(_) if !distinct => {
                (Some((analysis::func(node).clone(), analysis::kind(node))), None)
            }
            Op::Slice(at) => (None, Some(at.clone())),
            _ => return true,
        };
        let output = &graph.values[node.outputs[0]];
        let key = (work, node.inputs.clone(), output.ty.clone(), output.layout, node.attrs.clone());
        let first = seen.entry(key).or_insert_with(|| node.outputs.clone());
        same.extend(node.outputs.iter().copied().zip(first.iter().copied()));
        *first == node.outputs
    });
    replace(&mut body.results, same);
}
