//! Turns the writes that a scatter combines into one element into a reduction, as in
//! `c[i, j] += a[i, k] * b[k, j] for [i, j, k]`.

use tegula_ir::expr::Expr;
use tegula_ir::graph::{Graph, Node, Op};
use tegula_ir::kernel::StageKind;
use tegula_ir::scalar::{BinOp, Reducer};
use tegula_ir::size::Size;

use crate::analysis::{self, FreeVars};
use crate::rewrite::{Import, Rewriter, copy_all};

/// The totals may be stored. So there are at most this many, or as many as the target has elements.
const MOST_TOTALS: f64 = (1 << 24) as f64;

/// Reduces over the axes that no subscript uses, and leaves a scatter of the totals.
pub fn accumulate(graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
    let Op::Scatter(scatter) = &node.op else { return out.push(node) };
    let (func, rank) = (&scatter.func, scatter.extents.len());
    let op = match scatter.combine {
        Some(BinOp::Add | BinOp::Sub) => Reducer::Sum,
        Some(BinOp::Mul) => Reducer::Prod,
        Some(BinOp::Max) => Reducer::Max,
        Some(BinOp::Min) => Reducer::Min,
        _ => return out.push(node),
    };
    let free = FreeVars::of(func);
    let first_use = |&axis: &usize| scatter.index.iter().position(|&e| free.has_axis(e, axis));
    let (mut kept, reduced): (Vec<usize>, Vec<usize>) = (0..rank).partition(|axis| first_use(axis).is_some());
    kept.sort_by_key(first_use);
    let [shape, ranges] = [&kept, &reduced]
        .map(|axes| axes.iter().map(|&axis| scatter.extents[axis].clone()).collect::<Vec<Size>>());
    if analysis::volume(&graph.dims, &ranges) < 2.0
        || kept.len() > 8
        || analysis::volume(&graph.dims, &shape) > MOST_TOTALS.max(analysis::elements(graph, node.inputs[0]))
    {
        return out.push(node);
    }
    let may_be_empty = ranges.iter().any(|extent| graph.dims.lower(extent) < 1);
    let with_kept = |r: &mut Rewriter| {
        r.reprove = may_be_empty;
        let mut axes = vec![r.int(0); rank];
        kept.iter().zip(r.axes()).for_each(|(&axis, new)| axes[axis] = new);
        axes
    };

    let mut r = Rewriter::new(graph, &shape, 0);
    let mut axes = with_kept(&mut r);
    let bind = |(&axis, extent): (&usize, &Size)| {
        let (start, end) = (r.int(0), r.size(extent));
        let (binder, counter) = r.binder(start, end);
        axes[axis] = counter;
        binder
    };
    let binders = reduced.iter().zip(&ranges).map(bind).collect();
    let mut term = r.copy(&mut Import::new(&node, &axes, &copy_all), scatter.value);
    if let Some(combine @ (BinOp::Max | BinOp::Min)) = scatter.combine {
        // `max=` passes over a NaN, where a reduction would give it.
        let least = r.constant(op.identity(func.elem(scatter.value)));
        term = r.binary(combine, least, term);
    }
    let total = r.add(Expr::Reduce { op, binders, term });
    let totals = r.finish_part(&[total], &node);

    let mut r = Rewriter::new(graph, &shape, 0);
    let axes = with_kept(&mut r);
    let index = r.copy_each(&mut Import::new(&node, &axes, &copy_all), &scatter.index).to_vec();
    let own = r.axes();
    let value = r.load(totals.outputs[0], None, &own);
    let kind = StageKind::Scatter { index, value, combine: scatter.combine };
    out.extend([totals, r.finish(kind, node.outputs.clone(), &node)]);
}
