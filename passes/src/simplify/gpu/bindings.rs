//! Cuts a node that uses more tensors than one dispatch can bind.

use cranelift_entity::EntityRef;
use smallvec::SmallVec;
use tegula_ir::expr::Expr;
use tegula_ir::gpu::WORD;
use tegula_ir::graph::{Graph, Node, Op, ValueId};

use super::{hoist, reductions};
use crate::analysis::gpu::{Gpu, Loops};
use crate::analysis::{self, Facts};
use crate::simplify::share::keep_results;

/// Nodes that stand for `node`, and are each nearer to fitting.
pub fn relieve(graph: &mut Graph, node: &Node, facts: &Facts, loops: &Loops, gpu: &Gpu) -> Option<Vec<Node>> {
    let (func, extents) = (analysis::func(node), analysis::extents(graph, node));
    let (rank, is_map) = (extents.len(), matches!(node.op, Op::Map(_)));
    let written = gpu.pieces(analysis::volume(&graph.dims, extents) * WORD as f64);
    let room = gpu.bindings.saturating_sub(written + if loops.are_short() { 0 } else { 2 });
    // The tensors that each expression reads, as far as a dispatch could bind them and one more.
    let mut reads: Vec<SmallVec<[ValueId; 8]>> = Vec::with_capacity(func.len());
    for (_, expr) in func.iter() {
        let mut own: SmallVec<_> = expr.operands().iter().flat_map(|e| reads[e.index()].clone()).collect();
        own.extend(if let Expr::Load { arg, .. } = expr { Some(node.inputs[*arg as usize]) } else { None });
        own.sort_unstable();
        own.dedup();
        own.truncate(gpu.bindings as usize + 1);
        reads.push(own);
    }
    let parts = func.iter().filter(|&(e, expr)| {
        let own = &reads[e.index()];
        own.len() > 1
            && facts.free.only_axes(e, rank)
            && !matches!(expr, Expr::Loop(_))
            && gpu.bindings_for(graph, own.iter().copied()) <= room
    });
    let widest = parts.map(|(e, _)| e).max_by_key(|e| reads[e.index()].len());
    let is_crowded = 2 * gpu.bindings_for(graph, node.outputs.iter().copied()) > gpu.bindings;
    if is_map && node.outputs.len() > 1 && (is_crowded || widest.is_none()) {
        let halves = node.outputs.chunks(node.outputs.len().div_ceil(2));
        return Some(halves.map(|half| keep_results(graph, node, |value| half.contains(value))).collect());
    }
    if let Some(e) = widest {
        return Some(hoist(graph, node, e));
    }
    let has_wide_terms = |e| matches!(&func[e], Expr::Reduce { term, .. } if reads[term.index()].len() > 1);
    let wide = loops.outer.iter().find(|outer| is_map && has_wide_terms(outer.e))?;
    reductions::spread(graph, node, wide.e)
}
