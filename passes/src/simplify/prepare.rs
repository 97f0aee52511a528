//! Moves work on constants and weights to the graph's `prepare`, which runs once per loaded plan.

use rustc_hash::FxHashSet;
use tegula_ir::expr::Expr;
use tegula_ir::graph::{Body, Graph, Layout, Node, Op, Source, ValueId};

use crate::analysis::{self, Facts};

/// A map that takes fewer instructions than this for an element is as quick to compute as to read.
const CHEAP: f64 = 6.0;
/// So few cost nothing to keep, so any arithmetic on them is saved.
const FEW_ELEMENTS: f64 = 4096.0;

/// The computed values that are the same in every run.
pub struct Fixed(FxHashSet<ValueId>);

impl Fixed {
    pub fn of(graph: &Graph) -> Fixed {
        let mut fixed = Fixed(FxHashSet::default());
        super::visit(&graph.main, &mut |node| {
            let pure = node.op.bodies().is_empty() && !node.has_effect();
            let placed =
                node.attrs.on.is_some() || node.attrs.cost.is_some() || node.attrs.redundant.is_some();
            let sized =
                |shape: &[tegula_ir::size::Size]| shape.iter().all(|extent| extent.as_const().is_some());
            if pure
                && !placed
                && node.inputs.iter().all(|&input| fixed.has(graph, input))
                && node.outputs.iter().all(|&output| sized(&graph.values[output].ty.shape))
                && sized(analysis::extents(graph, node))
                && node
                    .op
                    .func()
                    .is_none_or(|func| func.iter().all(|(_, expr)| !matches!(expr, Expr::Dim(_))))
            {
                fixed.0.extend(&node.outputs);
            }
        });
        fixed
    }

    pub fn has(&self, graph: &Graph, value: ValueId) -> bool {
        matches!(graph.values[value].source, Source::Constant(_) | Source::Weight(_))
            || self.0.contains(&value)
    }
}

/// Moves the fixed nodes that are costly and that a run's own work reads, with all that they read.
/// A pipeline with nothing but fixed work is left to do it in each run.
pub fn move_fixed_work(graph: &mut Graph, fixed: &Fixed) {
    let mut main = std::mem::take(&mut graph.main);
    let mut nodes = Vec::new();
    super::visit(&main, &mut |node| nodes.push(node));
    let (mut read, mut moved): (FxHashSet<ValueId>, FxHashSet<ValueId>) = Default::default();
    for node in nodes.into_iter().rev() {
        let any_in = |set: &FxHashSet<ValueId>| node.outputs.iter().any(|output| set.contains(output));
        let is_fixed = any_in(&fixed.0);
        if is_fixed && (any_in(&moved) || any_in(&read) && is_costly(graph, node)) {
            moved.extend(node.outputs.iter().chain(&node.inputs));
        } else if !is_fixed || any_in(&read) {
            read.extend(&node.inputs);
        }
    }
    let mut prepare = Body::default();
    take(&mut main, &moved, &mut prepare.nodes);
    let mut used: FxHashSet<ValueId> = main.results.iter().copied().collect();
    main.nodes.iter().for_each(|node| node.for_each_use(&mut |value| _ = used.insert(value)));
    prepare.results =
        prepare.nodes.iter().flat_map(|node| &node.outputs).copied().filter(|v| used.contains(v)).collect();
    prepare.results.sort_unstable();
    (graph.prepare, graph.main) = (prepare, main);
}

fn is_costly(graph: &mut Graph, node: &Node) -> bool {
    match &node.op {
        Op::Map(map) => {
            let is_packed = graph.values[node.outputs[0]].layout != Layout::RowMajor;
            let is_small = analysis::points(graph, node) <= FEW_ELEMENTS;
            let cheap = if is_small && !node.inputs.is_empty() { 1.0 } else { CHEAP };
            is_packed || analysis::has_loops(&map.func) || Facts::of_node(graph, node).ops(&map.func) >= cheap
        }
        Op::Reshape | Op::Slice(_) => false,
        _ => true,
    }
}

fn take(body: &mut Body, moved: &FxHashSet<ValueId>, into: &mut Vec<Node>) {
    for mut node in std::mem::take(&mut body.nodes) {
        node.op.bodies_mut().into_iter().for_each(|inner| take(inner, moved, into));
        let is_moved = node.outputs.iter().any(|output| moved.contains(output));
        if is_moved { &mut *into } else { &mut body.nodes }.push(node);
    }
}
