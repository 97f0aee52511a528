//! Gives costly expressions that use only some of a node's axes a map of their own.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use tegula_ir::expr::{Expr, ExprId};
use tegula_ir::graph::{Graph, Node, Op, ValueId};
use tegula_ir::size::Size;

use crate::analysis::{self, Facts};
use crate::rewrite::{Import, Rewriter, copy_all, rewrite};

/// An operation is worth storing when it takes this many instructions and is used this many times.
const COSTLY: u32 = 10;
const OFTEN: f64 = 8.0;

pub fn outline(graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
    let func = analysis::func(&node);
    let extents = analysis::extents(graph, &node).to_vec();
    let costly = |e: ExprId| !func[e].binders().is_empty() || analysis::op_cost(func, e) >= COSTLY;
    if !func.iter().any(|(e, _)| costly(e)) {
        return out.push(node);
    }
    let facts = Facts::of_node(graph, &node);
    let plain = analysis::index_like(func);
    // What an expression, or one below it, would cost again: a loop, or a long operation.
    let (mut loops, mut long) = (Vec::new(), Vec::new());
    for (e, expr) in func.iter() {
        let below = |flags: &[bool]| expr.operands().iter().any(|operand| flags[operand.index()]);
        loops.push(!expr.binders().is_empty() || below(&loops));
        long.push(costly(e) && !plain[e.index()] || below(&long));
    }
    let mut parts: FxHashMap<ExprId, (ValueId, Vec<usize>)> = FxHashMap::default();
    let (mut needed, mut in_loop) = (vec![false; func.len()], vec![false; func.len()]);
    analysis::kind(&node).roots().iter().for_each(|root| needed[root.index()] = true);
    for (e, expr) in func.iter().rev() {
        if !needed[e.index()] {
            continue;
        }
        let (kept, dropped): (Vec<usize>, Vec<usize>) =
            (0..extents.len()).partition(|&axis| facts.free.has_axis(e, axis));
        let shape = |axes: &[usize]| axes.iter().map(|&axis| extents[axis].clone()).collect::<Vec<Size>>();
        let repeats = analysis::volume(&graph.dims, &shape(&dropped));
        // Lowering itself moves an expression out of the axes after those that it uses.
        let is_inner = kept.last().is_some_and(|&last| {
            analysis::volume(&graph.dims, &shape(&dropped[..dropped.partition_point(|&axis| axis < last)]))
                >= OFTEN
        });
        // A scan or scatter has fewer ways to use its lanes than a map has.
        let is_confined = !matches!(node.op, Op::Map(_)) && matches!(expr, Expr::Reduce { .. });
        let worth = loops[e.index()] && (repeats > 1.0 || in_loop[e.index()])
            || long[e.index()] && is_inner
            || is_confined;
        if worth && facts.free.only_axes(e, extents.len()) && !matches!(expr, Expr::Loop(_)) {
            let mut r = Rewriter::new(graph, &shape(&kept), 0);
            r.reprove =
                in_loop[e.index()] || dropped.iter().any(|&axis| r.graph.dims.lower(&extents[axis]) < 1);
            let mut axes = vec![r.int(0); extents.len()];
            kept.iter().zip(r.axes()).for_each(|(&axis, new)| axes[axis] = new);
            let result = r.copy(&mut Import::new(&node, &axes, &copy_all), e);
            let part = r.finish_part(&[result], &node);
            parts.insert(e, (part.outputs[0], kept));
            outline(graph, part, out);
        } else {
            for operand in expr.operands() {
                needed[operand.index()] = true;
                in_loop[operand.index()] |= in_loop[e.index()] || !expr.binders().is_empty();
            }
        }
    }
    if parts.is_empty() {
        return out.push(node);
    }
    out.push(rewrite(graph, &node, &|r, _, e| {
        let (value, kept) = parts.get(&e)?;
        let axes = r.axes();
        Some(r.load(*value, None, &kept.iter().map(|&axis| axes[axis]).collect::<Vec<_>>()))
    }));
}
