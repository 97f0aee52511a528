//! Cuts a very long function into maps of a bounded length.
//!
//! Several later steps, register allocation among them, take more than linear time in the length of one
//! function, or in its length times the number of its loops.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use tegula_ir::expr::{Expr, ExprId, Func};
use tegula_ir::graph::{Graph, Node, Op, ValueId};

use crate::analysis::{self, FreeVars};
use crate::rewrite::{Import, Rewriter, rewrite};

/// The usual length of a part.
const PART: u32 = 2048;
/// A reduction or a loop counts as this many expressions.
const LOOP: u32 = 32;
/// An expression that is shorter than this, as a tree, is computed again by each part that uses it.
const SHORT: u32 = LOOP;
/// What passes between parts has an element for each point of the node, which a scatter does not bound.
const MOST_POINTS: f64 = (1u64 << 40) as f64;

fn length(expr: &Expr) -> u32 {
    if expr.binders().is_empty() { 1 } else { LOOP }
}

pub fn cut_long(graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
    cut(graph, node, PART, out);
}

/// Cuts into parts of the length `part`. A function of at most two is left whole.
pub fn cut(graph: &mut Graph, node: Node, part: u32, out: &mut Vec<Node>) {
    let (func, rank) = (analysis::func(&node), analysis::extents(graph, &node).len());
    let is_short = func.iter().map(|(_, expr)| length(expr)).sum::<u32>() <= 2 * part;
    if is_short || rank > 8 || analysis::points(graph, &node) > MOST_POINTS {
        return out.push(node);
    }
    let in_loops = analysis::in_loops(func);
    let unbounded = graph.values[node.outputs[0]].unbounded;
    let mut stored: FxHashMap<ExprId, ValueId> = FxHashMap::default();
    let read = |stored: &FxHashMap<ExprId, ValueId>, r: &mut Rewriter, e: ExprId| {
        let (value, axes) = (*stored.get(&e)?, r.axes());
        Some(r.load(value, None, &axes))
    };
    for results in parts(&node, rank, part).into_iter().filter(|results| !results.is_empty()) {
        let mut r = Rewriter::like(graph, &node);
        r.reprove = results.iter().any(|e| in_loops[e.index()]);
        let axes = r.axes();
        let copies = r.copy_each(&mut Import::new(&node, &axes, &|r, _, e| read(&stored, r, e)), &results);
        let map = r.finish_part(&copies, &node);
        map.outputs.iter().for_each(|&value| graph.values[value].unbounded = unbounded);
        stored.extend(results.into_iter().zip(map.outputs.iter().copied()));
        out.push(map);
    }
    out.push(rewrite(graph, &node, &|r, _, e| read(&stored, r, e)));
}

/// For each part but the last, its expressions that later ones use.
fn parts(node: &Node, rank: usize, part: u32) -> Vec<Vec<ExprId>> {
    let (func, roots) = (analysis::func(node), analysis::kind(node).roots());
    let carried = if let Op::Scan(scan) = &node.op { &scan.carried[..] } else { &[] };
    // A scan's start may not use the scanned axis, as a load of what is stored would.
    let (free, in_start) = (FreeVars::of(func), func.reachable(carried.iter().map(|c| c.init)));
    let order = deepest_first(func, &roots);

    let (mut trees, mut homes, mut total) = (vec![0; func.len()], vec![None; func.len()], 0);
    for &e in &order {
        let below: u32 = func[e].operands().iter().map(|operand| trees[operand.index()]).sum();
        trees[e.index()] = SHORT.min(length(&func[e]) + below);
        total += length(&func[e]);
        let can_be_stored = trees[e.index()] == SHORT
            && free.only_axes(e, rank)
            && !in_start[e.index()]
            && !matches!(func[e], Expr::Loop(_));
        homes[e.index()] = can_be_stored.then_some((total / part) as usize);
    }

    let mut parts = vec![Vec::new(); (total / part) as usize];
    let mut last_users = vec![0; func.len()];
    roots.iter().for_each(|root| last_users[root.index()] = parts.len());
    for &e in order.iter().rev() {
        let home = homes[e.index()].unwrap_or(last_users[e.index()]);
        if home < last_users[e.index()] {
            parts[home].push(e);
        }
        for operand in func[e].operands() {
            last_users[operand.index()] = last_users[operand.index()].max(home);
        }
    }
    parts
}

/// What `roots` need, each after its operands. The deepest operand goes first, so few wait for their users.
fn deepest_first(func: &Func, roots: &[ExprId]) -> Vec<ExprId> {
    let mut depths: Vec<u32> = Vec::with_capacity(func.len());
    for (_, expr) in func.iter() {
        depths.push(1 + expr.operands().iter().map(|operand| depths[operand.index()]).max().unwrap_or(0));
    }
    let (mut order, mut seen) = (Vec::new(), vec![false; func.len()]);
    let mut pending: Vec<(ExprId, bool)> = roots.iter().rev().map(|&root| (root, false)).collect();
    while let Some((e, has_operands)) = pending.pop() {
        if has_operands {
            order.push(e);
        } else if !std::mem::replace(&mut seen[e.index()], true) {
            let mut operands = func[e].operands();
            operands.sort_by_key(|operand| depths[operand.index()]);
            pending.push((e, true));
            pending.extend(operands.into_iter().map(|operand| (operand, false)));
        }
    }
    order
}
