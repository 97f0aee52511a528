//! Joins the producers that one stencil alone reads, and through one window, so that what they have
//! in common is counted and computed once.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tegula_ir::expr::Subscripts;
use tegula_ir::graph::{Graph, Layout, Node, Op, ValueId};
use tegula_ir::kernel::StageKind;

use super::{Region, Story};
use crate::analysis::{self, Facts};
use crate::rewrite::{Rewriter, copy_all};

/// More than these in one body would not fit in registers.
const MOST_OPS: f64 = 36.0;
const MOST_RESULTS: usize = 4;

/// Whether anything was joined. Each joined node takes the place of the last of its parts.
pub(super) fn join(graph: &mut Graph, nodes: &mut Vec<(Node, Story)>, region: &Region) -> bool {
    let mut reads: FxHashMap<ValueId, Vec<(usize, Subscripts)>> = FxHashMap::default();
    for (reader, (node, _)) in nodes.iter().enumerate() {
        for (_, arg, _, index) in analysis::loads(analysis::func(node)) {
            reads.entry(node.inputs[arg]).or_default().push((reader, index.clone()));
        }
    }
    let mut families: IndexMap<_, Vec<usize>, FxBuildHasher> = IndexMap::default();
    for (at, (node, _)) in nodes.iter().enumerate() {
        let (Op::Map(map), &[output]) = (&node.op, &node.outputs[..]) else { continue };
        let Some(mut own) = reads.remove(&output).filter(|own| own.len() > 1) else { continue };
        let reader = &nodes[own[0].0].0;
        if own.iter().all(|read| read.0 == own[0].0)
            && matches!(reader.op, Op::Map(_))
            && node.attrs == reader.attrs
            && !region.stored.contains(&output)
            && graph.values[output].layout == Layout::RowMajor
            && !analysis::has_loops(&map.func)
        {
            own.sort();
            families.entry((own, graph.values[output].ty.clone())).or_default().push(at);
        }
    }
    let mut is_gone = vec![false; nodes.len()];
    for family in families.values().filter(|family| (2..=MOST_RESULTS).contains(&family.len())) {
        let last = family[family.len() - 1];
        let mut r = Rewriter::like(graph, &nodes[last].0);
        let axes = r.axes();
        let results =
            family.iter().flat_map(|&at| r.copy_node(&nodes[at].0, &axes, &copy_all).roots()).collect();
        let outputs = family.iter().map(|&at| nodes[at].0.outputs[0]).collect();
        let node = r.finish(StageKind::Map(results), outputs, &nodes[last].0);
        let func = analysis::func(&node);
        let reads_inside = node.inputs.iter().any(|input| region.inside.contains(input));
        if reads_inside && Facts::of_node(graph, &node).ops(func) <= MOST_OPS {
            let story = Story::joined(family.iter().map(|&at| &nodes[at].1));
            family.iter().for_each(|&at| is_gone[at] = at != last);
            nodes[last] = (node, story);
        }
    }
    let mut gone = is_gone.iter();
    nodes.retain(|_| gone.next() == Some(&false));
    is_gone.contains(&true)
}
