//! Joins neighbouring stages with the same box into one loop, which passes values in registers.

use tegula_ir::graph::{Graph, Layout, Node, Op, ValueId};
use tegula_ir::kernel::StageKind;
use tegula_ir::target::Isa;

use super::Windows;
use super::strategy::{self, Profile};
use crate::analysis::{self, Facts};
use crate::rewrite::{Import, Rewriter, copy_all};

/// Several short loops with their vectors interleaved beat one whose values spill.
const MOST_OPS: f64 = 36.0;

/// A stage of a kernel in the making.
pub(super) struct Draft {
    pub node: Node,
    pub profile: Profile,
    pub windows: Windows,
    /// The outputs that go to memory.
    pub results: Vec<ValueId>,
    pub slides: bool,
}

pub(super) fn merge(graph: &mut Graph, drafts: Vec<Draft>, isa: Isa) -> Vec<Draft> {
    let mut merged: Vec<Draft> = Vec::new();
    let mut later: Vec<ValueId> =
        drafts.iter().rev().flat_map(|draft| draft.node.inputs.iter().copied()).collect();
    for mut draft in drafts {
        later.truncate(later.len() - draft.node.inputs.len());
        while let Some(both) = merged.last().and_then(|last| join(graph, last, &draft, &later, isa)) {
            merged.pop();
            draft = both;
        }
        merged.push(draft);
    }
    merged
}

/// Both stages as one, with only the outputs that are results or are read `later`.
fn join(graph: &mut Graph, first: &Draft, second: &Draft, later: &[ValueId], isa: Isa) -> Option<Draft> {
    let (Op::Map(a), Op::Map(b)) = (&first.node.op, &second.node.op) else { return None };
    let extents = analysis::extents(graph, &first.node).to_vec();
    let is_own = |axis: usize, e| match extents[axis].as_const() {
        Some(1) => b.func.as_int(e) == Some(0),
        _ => analysis::as_axis(&b.func, e, extents.len()) == Some(axis),
    };
    let passed =
        analysis::loads(&b.func).filter(|load| first.node.outputs.contains(&second.node.inputs[load.1]));
    let shares = second
        .node
        .inputs
        .iter()
        .any(|value| first.node.inputs.contains(value) || first.node.outputs.contains(value));
    let alike = first.windows == second.windows
        && first.slides == second.slides
        && extents == analysis::extents(graph, &second.node)
        && [first, second].iter().all(|draft| graph.values[draft.node.outputs[0]].layout == Layout::RowMajor);
    if !shares || !alike || analysis::has_loops(&a.func) || analysis::has_loops(&b.func) {
        return None;
    }
    if !passed.into_iter().all(|(.., index)| index.iter().enumerate().all(|(axis, &e)| is_own(axis, e))) {
        return None;
    }
    let ops = [(&first.node, &a.func), (&second.node, &b.func)]
        .map(|(node, func)| Facts::of_node(graph, node).ops(func));
    if ops[0] + ops[1] > MOST_OPS && ops[0].min(ops[1]) > MOST_OPS / 3.0 || a.func.len() + b.func.len() > 400
    {
        return None;
    }
    let mut r = Rewriter::like(graph, &first.node);
    let axes = r.axes();
    let early = r.copy_each(&mut Import::new(&first.node, &axes, &copy_all), &a.results);
    let pass = |_: &mut Rewriter, from: &mut Import, e| {
        let value = from.load(e)?.0;
        Some(early[first.node.outputs.iter().position(|&output| output == value)?])
    };
    let late = r.copy_each(&mut Import::new(&second.node, &axes, &pass), &b.results);
    let kept = first
        .node
        .outputs
        .iter()
        .zip(&early)
        .filter(|(value, _)| first.results.contains(value) || later.contains(value));
    let (outputs, results) =
        kept.chain(second.node.outputs.iter().zip(&late)).map(|(&value, &e)| (value, e)).unzip();
    let node = r.finish(StageKind::Map(results), outputs, &second.node);
    let facts = Facts::of_node(graph, &node);
    let profile = strategy::choose(graph, &node, &facts, isa);
    let results = [&first.results[..], &second.results].concat();
    let is_quicker = profile.cycles <= 1.1 * (first.profile.cycles + second.profile.cycles);
    is_quicker.then(|| Draft { node, profile, windows: first.windows.clone(), results, slides: first.slides })
}
