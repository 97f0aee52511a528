//! Makes a grouped convolution a batch of contractions, by cutting its channel axis in two.

use tegula_ir::expr::{Expr, ExprId};
use tegula_ir::graph::{Graph, Node, Op};
use tegula_ir::kernel::StageKind;
use tegula_ir::scalar::BinOp;

use crate::analysis::gpu::Product;
use crate::analysis::{self, Facts};
use crate::rewrite::{Rewriter, copy_all};

/// If `node` is a contraction only once an axis that it divides by a constant is cut there: that
/// contraction, and a map that puts its elements back in the written shape.
pub fn cut_groups(graph: &mut Graph, node: &Node, facts: &Facts) -> Option<Vec<Node>> {
    let (Op::Map(map), mut shape) = (&node.op, analysis::extents(graph, node).to_vec()) else { return None };
    let (func, rank) = (&map.func, shape.len());
    if rank >= 8 || !analysis::has_loops(func) || Product::find(graph, node, facts).is_some() {
        return None;
    }
    let (axis, length, groups) = func.iter().find_map(|(_, expr)| {
        let &Expr::Binary(BinOp::Div, a, b) = expr else { return None };
        let (axis, length) =
            (analysis::as_axis(func, a, rank)?, func.as_int(b).filter(|&length| length > 1)?);
        shape[axis]
            .as_const()
            .filter(|extent| extent % length == 0)
            .map(|extent| (axis, length, extent / length))
    })?;
    shape.splice(axis..=axis, [groups.into(), length.into()]);

    let mut r = Rewriter::new(graph, &shape, 0);
    let mut axes = r.axes();
    let first = r.with(BinOp::Mul, axes.remove(axis), length);
    axes[axis] = r.binary(BinOp::Add, first, axes[axis]);
    let results = r.copy_node(node, &axes, &copy_all).roots();
    let grouped = r.finish_part(&results, node);
    let facts = Facts::of_node(graph, &grouped);
    Product::find(graph, &grouped, &facts)?;

    let mut r = Rewriter::like(graph, node);
    let mut index = r.axes();
    let parts = [BinOp::Div, BinOp::Rem].map(|op| r.with(op, index[axis], length));
    index.splice(axis..=axis, parts);
    let elements: Vec<ExprId> = grouped.outputs.iter().map(|&value| r.load(value, None, &index)).collect();
    let whole = r.finish(StageKind::Map(elements), node.outputs.clone(), node);
    Some(vec![grouped, whole])
}
