//! Splits a reduction over a window into one down its columns, stored, and one of those across.
//!
//! This only regroups the terms, and takes out weights that are the same down a column. A window of `n` by `n`
//! then takes `2n` adds instead of `n²`. If it is written as one reduction inside another, the inner one is stored.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use tegula_ir::expr::{Binder, Expr, ExprId, Func, VarId};
use tegula_ir::graph::{Graph, Node, Op};
use tegula_ir::scalar::{BinOp, Reducer};

use super::factors::{factors, scaled};
use crate::analysis::{self, Affine, FreeVars};
use crate::rewrite::{Import, Rewriter, copy_all, rewrite};

const FEWEST_ELEMENTS: f64 = 1024.0;

/// The axis that a binder shifts, and the binder's range.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Shift {
    axis: usize,
    start: i64,
    end: i64,
}

/// A reduction of which one binder only shifts an axis, and picks some weights.
struct Window {
    reduction: ExprId,
    across: VarId,
    shift: Shift,
    /// The factors of its term, apart from those weights.
    term: Vec<(BinOp, ExprId)>,
    weights: Vec<(BinOp, ExprId)>,
}

pub fn separate_windows(graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
    let Op::Map(map) = &node.op else { return out.push(node) };
    let (func, output) = (&map.func, graph.values[node.outputs[0]].clone());
    let is_reduction = |(_, e): (BinOp, ExprId)| matches!(func[e], Expr::Reduce { .. });
    let is_window = |expr: &Expr| match expr {
        Expr::Reduce { op, binders, term } if op.binary().is_some() => {
            binders.len() > 1 || factors(func, *term).into_iter().any(is_reduction)
        }
        _ => false,
    };
    let is_small = output.unbounded == 0 && analysis::volume(&graph.dims, &output.ty.shape) < FEWEST_ELEMENTS;
    if is_small || !func.iter().any(|(_, expr)| is_window(expr)) {
        return out.push(node);
    }
    let (free, live, rank) =
        (FreeVars::of(func), func.reachable(map.results.iter().copied()), output.ty.shape.len());
    let sums = func.iter().filter(|(e, expr)| live[e.index()] && is_window(expr) && free.only_axes(*e, rank));
    let windows: Vec<Window> = sums.filter_map(|(e, _)| window(func, &free, e, rank)).collect();
    let Some(shift) = windows.first().map(|window| window.shift) else { return out.push(node) };
    let alike: Vec<&Window> = windows.iter().filter(|other| other.shift == shift).collect();

    // Where the axis has an extent, it grows by the window and starts at the window's start.
    let mut shape = output.ty.shape.clone();
    let is_bounded = output.unbounded >> shift.axis & 1 == 0;
    let origin = if is_bounded { shift.start } else { 0 };
    if is_bounded {
        shape[shift.axis] = shape[shift.axis].clone() + (shift.end - shift.start - 1);
    }
    let mut r = Rewriter::new(graph, &shape, output.unbounded);
    r.reprove = is_bounded && r.graph.dims.lower(&output.ty.shape[shift.axis]) < 1;
    let mut axes = r.axes();
    axes[shift.axis] = r.with(BinOp::Add, axes[shift.axis], origin);
    let mut columns = Vec::new();
    for window in &alike {
        let Expr::Reduce { op, binders, .. } = &func[window.reduction] else { continue };
        let from = &mut Import::new(&node, &axes, &copy_all);
        from.vars.insert(window.across, r.int(0));
        let down = binders.iter().filter(|binder| binder.var != window.across);
        let binders: SmallVec<_> = down.map(|binder| r.copy_binder(from, binder)).collect();
        let first = r.copy(from, window.term[0].1);
        let term = scaled(&mut r, from, first, &window.term[1..]);
        columns.push(if binders.is_empty() { term } else { r.add(Expr::Reduce { op: *op, binders, term }) });
    }
    let part = r.finish_part(&columns, &node);
    part.outputs.iter().for_each(|&value| graph.values[value].unbounded = output.unbounded);
    let stored: FxHashMap<ExprId, _> = alike
        .into_iter()
        .zip(&part.outputs)
        .map(|(window, &value)| (window.reduction, (value, window)))
        .collect();
    separate_windows(graph, part, out);
    let rest = rewrite(graph, &node, &|r, from, e| {
        let (&(value, window), &Expr::Reduce { op, .. }) = (stored.get(&e)?, &from.func[e]) else {
            return None;
        };
        let (mut index, start, end) = (r.axes(), r.int(shift.start - origin), r.int(shift.end - origin));
        let (binder, offset) = r.binder(start, end);
        index[shift.axis] = r.binary(BinOp::Add, index[shift.axis], offset);
        let column = r.load(value, None, &index);
        let weights = &mut Import::new(&node, &[], &copy_all);
        weights.vars.insert(window.across, r.with(BinOp::Add, offset, origin));
        let term = scaled(r, weights, column, &window.weights);
        Some(r.add(Expr::Reduce { op, binders: smallvec![binder], term }))
    });
    separate_windows(graph, rest, out);
}

/// The reduction `e` as a window, by the binder that shifts the latest axis.
fn window(func: &Func, free: &FreeVars, e: ExprId, rank: usize) -> Option<Window> {
    let Expr::Reduce { op, binders, term } = &func[e] else { return None };
    let range = |binder: &Binder| {
        Some((func.as_int(binder.start)?, func.as_int(binder.end)?))
            .filter(|(start, end)| (2..1024).contains(&(end - start)))
    };
    let ranges = binders.iter().map(range).collect::<Option<Vec<_>>>()?;
    let windows = binders.iter().zip(ranges).filter_map(|(binder, (start, end))| {
        let is_weight = |&(_, e): &(BinOp, ExprId)| *op == Reducer::Sum && free.get(e) == [binder.var];
        let (weights, mut rest): (Vec<_>, Vec<_>) = factors(func, *term).into_iter().partition(is_weight);
        if weights.is_empty() {
            rest = vec![(BinOp::Mul, *term)];
        }
        let roots: Vec<ExprId> = rest.iter().map(|factor| factor.1).collect();
        let axis =
            (0..rank).find(|&axis| move_together(func, free, &roots, [VarId::axis(axis), binder.var]))?;
        let shift = Shift { axis, start, end };
        (rest[0].0 == BinOp::Mul).then_some(Window {
            reduction: e,
            across: binder.var,
            shift,
            term: rest,
            weights,
        })
    });
    windows.max_by_key(|window| window.shift.axis)
}

/// Whether `roots` use a binder, and use it and an axis only as their sum.
fn move_together(func: &Func, free: &FreeVars, roots: &[ExprId], [axis, binder]: [VarId; 2]) -> bool {
    let inside = func.reachable(roots.iter().copied());
    let is_var = |e: ExprId, var: VarId| func[e] == Expr::Var(var);
    let uses = |e: ExprId| free.has(e, axis) || free.has(e, binder);
    let is_sum = |e: ExprId| {
        let own = Affine::of(func, e).take(|term, _| uses(term));
        let [(a, j), (b, k)] = own.terms[..] else { return false };
        j == k && (is_var(a, axis) && is_var(b, binder) || is_var(b, axis) && is_var(a, binder))
    };
    // Each way down to either variable must pass through such a sum.
    let mut apart = vec![false; func.len()];
    for (e, expr) in func.iter().filter(|(e, _)| inside[e.index()] && uses(*e)) {
        apart[e.index()] = !is_sum(e)
            && (matches!(expr, Expr::Var(_)) || expr.operands().iter().any(|operand| apart[operand.index()]));
    }
    roots.iter().any(|&e| free.has(e, binder)) && roots.iter().all(|e| !apart[e.index()])
}
