//! Rewrites scatters so that they can run in place, and histograms so that they can run in parallel.

use smallvec::smallvec;
use tegula_ir::expr::{Expr, ExprId};
use tegula_ir::graph::{Graph, Node, Op};
use tegula_ir::kernel::StageKind;
use tegula_ir::scalar::{BinOp, Reducer};
use tegula_ir::size::Size;

use crate::analysis;
use crate::rewrite::{Import, Rewriter, copy_all};

/// A histogram gets this many private copies, if it has enough writes to repay each of their bins.
const COPIES: i64 = 16;
const WRITES_PER_BIN: f64 = 4.0;
const FEWEST_WRITES: f64 = 65536.0;

/// Turns a scatter of every element into a map. From any other, takes what reads its target into a
/// map before it.
pub fn separate_reads(graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
    let Op::Scatter(scatter) = &node.op else { return out.push(node) };
    let (base, rank) = (node.inputs[0], scatter.extents.len());
    let is_whole = scatter.extents == graph.values[base].ty.shape
        && scatter
            .index
            .iter()
            .enumerate()
            .all(|(axis, &e)| analysis::as_axis(&scatter.func, e, rank) == Some(axis));
    let reads_base = |e: ExprId| analysis::loads_in(&scatter.func, e).any(|load| node.inputs[load.1] == base);
    let mut roots = analysis::kind(&node).roots();
    let early: Vec<ExprId> = roots.iter().copied().filter(|&root| !is_whole && reads_base(root)).collect();
    let mut values = Vec::new();
    if !early.is_empty() {
        let mut r = Rewriter::like(graph, &node);
        let axes = r.axes();
        let results = r.copy_each(&mut Import::new(&node, &axes, &copy_all), &early);
        out.push(r.finish_part(&results, &node));
        values.clone_from(&out[out.len() - 1].outputs);
    } else if !is_whole {
        return out.push(node);
    }
    let mut r = Rewriter::like(graph, &node);
    let axes = r.axes();
    let from = &mut Import::new(&node, &axes, &copy_all);
    for root in &mut roots {
        *root = match early.iter().position(|e| e == root) {
            Some(at) => r.load(values[at], None, &axes),
            None => r.copy(from, *root),
        };
    }
    let value = roots.pop().expect("a scatter has a value");
    let kind = match scatter.combine {
        _ if !is_whole => StageKind::Scatter { index: roots, value, combine: scatter.combine },
        Some(op) => {
            let old = r.load(base, None, &axes);
            StageKind::Map(vec![r.binary(op, old, value)])
        }
        None => StageKind::Map(vec![value]),
    };
    out.push(r.finish(kind, node.outputs.clone(), &node));
}

/// Gives each block of a long `+=` into a small tensor its own copy of it, and sums the copies.
pub fn split_histogram(graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
    let Op::Scatter(scatter) = &node.op else { return out.push(node) };
    let (base, rank) = (node.inputs[0], scatter.extents.len());
    let ty = graph.values[base].ty.clone();
    let (writes, bins) =
        (analysis::volume(&graph.dims, &scatter.extents), analysis::volume(&graph.dims, &ty.shape));
    let is_parallel = scatter.index.iter().any(|&e| analysis::as_axis(&scatter.func, e, rank) == Some(0));
    let is_long = writes >= FEWEST_WRITES.max(WRITES_PER_BIN * COPIES as f64 * bins)
        && graph.dims.upper(&scatter.extents[0]) >= 4 * COPIES;
    if scatter.combine != Some(BinOp::Add) || is_parallel || !is_long || !(1..8).contains(&ty.shape.len()) {
        return out.push(node);
    }
    let mut r = Rewriter::new(graph, &[&[COPIES.into()], &ty.shape[..]].concat(), 0);
    let zero = r.constant(Reducer::Sum.identity(ty.elem));
    let empty = r.finish_part(&[zero], &node);

    let block =
        graph.dims.apply(BinOp::Div, &(scatter.extents[0].clone() + (COPIES - 1)), &Size::from(COPIES));
    let mut r = Rewriter::new(graph, &[&[COPIES.into(), block.clone()], &scatter.extents[1..]].concat(), 0);
    let mut axes = r.axes();
    let (copy, block, last) = (axes.remove(0), r.size(&block), r.size(&(scatter.extents[0].clone() + -1)));
    let skipped = r.binary(BinOp::Mul, copy, block);
    let position = r.binary(BinOp::Add, skipped, axes[0]);
    axes[0] = r.binary(BinOp::Min, position, last);
    let mut index = r.copy_node(&node, &axes, &copy_all).roots();
    let value = index.pop().expect("a scatter has a value");
    let (exists, dropped) = (r.binary(BinOp::Le, position, last), r.int(-1));
    let first = r.subscript_or_outside(index[0]);
    index[0] = r.add(Expr::Select(exists, first, dropped));
    index.insert(0, copy);
    let copies = r.graph.values.push(r.graph.values[empty.outputs[0]].clone());
    let like = Node { op: Op::Reshape, inputs: empty.outputs.clone(), ..empty.clone() };
    let filled = r.finish(StageKind::Scatter { index, value, combine: scatter.combine }, vec![copies], &like);

    let mut r = Rewriter::new(graph, &ty.shape, 0);
    let (axes, start, end) = (r.axes(), r.int(0), r.int(COPIES));
    let (binder, copy) = r.binder(start, end);
    let (old, term) = (r.load(base, None, &axes), r.load(copies, None, &[&[copy], &axes[..]].concat()));
    let total = r.add(Expr::Reduce { op: Reducer::Sum, binders: smallvec![binder], term });
    let new = r.binary(BinOp::Add, old, total);
    out.extend([empty, filled, r.finish(StageKind::Map(vec![new]), node.outputs.clone(), &node)]);
}
