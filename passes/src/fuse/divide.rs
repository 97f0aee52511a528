//! Cuts a long element-wise body into stages.
//!
//! One loop through several polynomials has registers for only a vector or two at a time, and then
//! waits on their latency. Short loops over a tile in the first cache interleave four.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use tegula_ir::expr::{Expr, ExprId, Func};
use tegula_ir::graph::{Graph, Layout, Node, Op};

use super::Story;
use crate::analysis::{self, FreeVars};
use crate::rewrite::{Import, Rewriter, copy_all, rewrite};

/// The fewest instructions on each side of a cut, and the most values that cross it.
const FEWEST_OPS: u32 = 22;
const MOST_CROSSING: usize = 3;
const MOST_PARTS: usize = 8;
const FEWEST_ELEMENTS: f64 = 4096.0;

/// Puts the parts of `node` at the end of `out`.
pub(super) fn divide(graph: &mut Graph, mut node: Node, story: Story, out: &mut Vec<(Node, Story)>) {
    let extents = analysis::extents(graph, &node).to_vec();
    let is_plain = graph.values[node.outputs[0]].layout == Layout::RowMajor
        && !node.attrs.keep
        && !analysis::has_loops(analysis::func(&node))
        && analysis::volume(&graph.dims, &extents) >= FEWEST_ELEMENTS;
    for _ in 1..if is_plain { MOST_PARTS } else { 0 } {
        let Op::Map(map) = &node.op else { break };
        let Some(crossing) = cut(&map.func, &map.results) else { break };
        let mut r = Rewriter::like(graph, &node);
        let axes = r.axes();
        let results = r.copy_each(&mut Import::new(&node, &axes, &copy_all), &crossing);
        let part = r.finish_part(&results, &node);
        let stored: FxHashMap<ExprId, _> = crossing.into_iter().zip(part.outputs.iter().copied()).collect();
        node = rewrite(graph, &node, &|r, _, e| {
            let (value, axes) = (*stored.get(&e)?, r.axes());
            Some(r.load(value, None, &axes))
        });
        out.push((part, Story::default()));
    }
    out.push((node, story));
}

/// The values that cross the first good cut: one soon after a long operation, that few cross.
fn cut(func: &Func, results: &[ExprId]) -> Option<Vec<ExprId>> {
    let (free, plain) = (FreeVars::of(func), analysis::index_like(func));
    let is_data =
        |e: ExprId| !plain[e.index()] && !free.get(e).is_empty() && !matches!(func[e], Expr::Load { .. });
    let costs: Vec<u32> =
        func.iter().map(|(e, _)| if is_data(e) { analysis::op_cost(func, e) } else { 0 }).collect();
    let is_long = |cost: &u32| *cost >= FEWEST_OPS / 2;
    let mut last_use = analysis::last_uses(func);
    results.iter().for_each(|result| last_use[result.index()] = usize::MAX);
    let (total, mut before) = (costs.iter().sum::<u32>(), 0);
    let (first, last) = (costs.iter().position(is_long)?, costs.iter().rposition(is_long)?);
    let places = (0..last).filter(|&at| {
        before += costs[at];
        at >= first && before >= FEWEST_OPS && total - before >= FEWEST_OPS
    });
    let crossing = |at: usize| {
        (0..=at).map(ExprId::new).filter(|&e| is_data(e) && last_use[e.index()] > at).collect::<Vec<_>>()
    };
    places
        .take(12)
        .map(crossing)
        .min_by_key(Vec::len)
        .filter(|crossing| (1..=MOST_CROSSING).contains(&crossing.len()))
}
