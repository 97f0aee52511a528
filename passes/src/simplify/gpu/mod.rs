//! Rewrites each node that is meant for a GPU into nodes that one dispatch each can compute, and that
//! keep the GPU busy. One for which that fails goes to the CPU, with the reason.

mod bindings;
mod groups;
mod reductions;

use std::sync::Arc;

use cranelift_entity::EntityRef;
use tegula_ir::attrs::Side;
use tegula_ir::expr::{Expr, ExprId, VarId};
use tegula_ir::graph::{Graph, Node, Op};

use super::{cut, outline, scatter};
use crate::analysis::gpu::{Gpu, Loops, Obstacle};
use crate::analysis::{self, Facts, FreeVars, loaded};
use crate::rewrite::{Import, Rewriter, copy_all, rewrite};

/// A node of more inputs is first cut into parts of this length. Each dispatch that is taken off a node, for
/// want of bindings, rewrites all the rest of it.
const MANY_INPUTS: usize = 64;
const PART: u32 = 128;

pub fn fit(graph: &mut Graph, mut node: Node, gpu: &Gpu, out: &mut Vec<Node>) {
    match parts(graph, node.clone(), gpu) {
        Ok(parts) => out.extend(parts),
        Err(why) => {
            Arc::make_mut(&mut node.attrs).side = Side::CpuOnly(why);
            out.push(node);
        }
    }
}

fn parts(graph: &mut Graph, node: Node, gpu: &Gpu) -> Result<Vec<Node>, Obstacle> {
    let (mut separate, mut pending, mut done) = (Vec::new(), Vec::new(), Vec::new());
    let mut short = Vec::new();
    if node.inputs.len() > MANY_INPUTS {
        cut::cut(graph, node, PART, &mut short)
    } else {
        short.push(node)
    }
    short.into_iter().for_each(|node| scatter::separate_reads(graph, node, &mut separate));
    separate.into_iter().for_each(|node| outline::outline(graph, node, &mut pending));
    pending.reverse();
    while let Some(node) = pending.pop() {
        if let Some(why) = gpu.obstacle(graph, &node) {
            return Err(why);
        }
        let node = reductions::straighten(graph, node);
        match simpler(graph, &node, gpu)? {
            Some(parts) => pending.extend(parts.into_iter().rev()),
            None => done.push(node),
        }
    }
    Ok(done)
}

/// Simpler nodes that stand for `node`, unless it is right as it is.
fn simpler(graph: &mut Graph, node: &Node, gpu: &Gpu) -> Result<Option<Vec<Node>>, Obstacle> {
    let facts = Facts::of_node(graph, node);
    if let Some(parts) = groups::cut_groups(graph, node, &facts) {
        return Ok(Some(parts));
    }
    let (loops, is_map) = (Loops::of(graph, node, &facts), matches!(node.op, Op::Map(_)));
    if is_map && let Some(parts) = reductions::parallelise(graph, node, &facts, &loops, gpu) {
        return Ok(Some(parts));
    }
    let is_bounded = if is_map { loops.fewest_lanes(gpu).is_some() } else { loops.are_short() };
    if !(is_bounded || is_map && loops.carry(node, gpu).is_some()) {
        let longest = loops.longest().filter(|_| !is_map || loops.outer.len() > 1);
        let longest = longest
            .ok_or("a loop in it is too long for one dispatch, and cannot be continued in the next")?;
        let inside = analysis::func(node).reachable([longest.e]);
        let first = loops.outer.iter().find(|outer| inside[outer.e.index()]).unwrap_or(longest);
        return Ok(Some(hoist(graph, node, first.e)));
    }
    if gpu.bindings_for(graph, loaded(node)) > gpu.room(graph, node, !is_bounded) {
        let parts = bindings::relieve(graph, node, &facts, &loops, gpu);
        return parts.map(Some).ok_or("it needs more bindings at once than the GPU has");
    }
    Ok(None)
}

/// A map of `e`, which uses no variable but axes, and then `node` reading that.
fn hoist(graph: &mut Graph, node: &Node, e: ExprId) -> Vec<Node> {
    let (func, extents) = (analysis::func(node), analysis::extents(graph, node).to_vec());
    let picks = func.iter().filter(|(_, expr)| matches!(expr, Expr::Pick(of, _) if *of == e));
    let stored: Vec<ExprId> =
        if let Expr::Loop(_) = func[e] { picks.map(|pick| pick.0).collect() } else { vec![e] };
    let free = FreeVars::of(func);
    let (kept, dropped): (Vec<usize>, Vec<usize>) =
        (0..extents.len()).partition(|&axis| free.has_axis(e, axis));
    let is_guarded = analysis::in_loops(func)[e.index()]
        || dropped.iter().any(|&axis| graph.dims.lower(&extents[axis]) < 1);

    let mut r = Rewriter::new(graph, &kept.iter().map(|&axis| extents[axis].clone()).collect::<Vec<_>>(), 0);
    r.reprove = is_guarded;
    let mut axes = vec![r.int(0); extents.len()];
    kept.iter().zip(r.axes()).for_each(|(&axis, new)| axes[axis] = new);
    let results = r.copy_each(&mut Import::new(node, &axes, &copy_all), &stored);
    let part = r.finish_part(&results, node);
    let rest = rewrite(graph, node, &|r, from, e| {
        let value = part.outputs[stored.iter().position(|&own| own == e)?];
        let index: Vec<ExprId> = kept.iter().map(|&axis| from.vars[&VarId::axis(axis)]).collect();
        Some(r.load(value, None, &index))
    });
    vec![part, rest]
}
