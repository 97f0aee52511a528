//! Splits a reduction over a window into one down its columns, stored, and one of those across.
//!
//! This only regroups the terms. A window of `n` by `n` then takes `2n` adds instead of `n²`.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use smallvec::smallvec;
use tegula_ir::expr::{Binder, Expr, ExprId, Func, VarId};
use tegula_ir::graph::{Graph, Node, Op};
use tegula_ir::scalar::BinOp;

use crate::analysis::{self, Affine, FreeVars};
use crate::rewrite::{Import, Rewriter, copy_all, rewrite};

const FEWEST_ELEMENTS: f64 = 1024.0;

/// A reduction whose last binder only shifts an axis.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Shift {
    axis: usize,
    start: i64,
    end: i64,
}

pub fn separate_windows(graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
    let Op::Map(map) = &node.op else { return out.push(node) };
    let (func, output) = (&map.func, graph.values[node.outputs[0]].clone());
    let is_window = |expr: &Expr| matches!(expr, Expr::Reduce { binders, .. } if binders.len() > 1);
    let is_small = output.unbounded == 0 && analysis::volume(&graph.dims, &output.ty.shape) < FEWEST_ELEMENTS;
    if is_small || !func.iter().any(|(_, expr)| is_window(expr)) {
        return out.push(node);
    }
    let (free, live, rank) =
        (FreeVars::of(func), func.reachable(map.results.iter().copied()), output.ty.shape.len());
    let sums = func.iter().filter(|(e, expr)| live[e.index()] && is_window(expr) && free.only_axes(*e, rank));
    let shifts: Vec<(ExprId, Shift)> =
        sums.filter_map(|(e, _)| Some((e, shift(func, &free, e, rank)?))).collect();
    let Some(&(_, shift)) = shifts.first() else { return out.push(node) };
    let alike: Vec<ExprId> = shifts.iter().filter(|other| other.1 == shift).map(|other| other.0).collect();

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
    for &e in &alike {
        let Expr::Reduce { op, binders, term } = &func[e] else { continue };
        let (across, down) = binders.split_last().expect("a window has binders");
        let from = &mut Import::new(&node, &axes, &copy_all);
        from.vars.insert(across.var, r.int(0));
        let binders = down.iter().map(|binder| r.copy_binder(from, binder)).collect();
        let term = r.copy(from, *term);
        columns.push(r.add(Expr::Reduce { op: *op, binders, term }));
    }
    let part = r.finish_part(&columns, &node);
    part.outputs.iter().for_each(|&value| graph.values[value].unbounded = output.unbounded);
    let stored: FxHashMap<ExprId, _> = alike.into_iter().zip(part.outputs.iter().copied()).collect();
    separate_windows(graph, part, out);
    let rest = rewrite(graph, &node, &|r, from, e| {
        let (&value, &Expr::Reduce { op, .. }) = (stored.get(&e)?, &from.func[e]) else { return None };
        let (mut index, start, end) = (r.axes(), r.int(shift.start - origin), r.int(shift.end - origin));
        let (binder, offset) = r.binder(start, end);
        index[shift.axis] = r.binary(BinOp::Add, index[shift.axis], offset);
        let term = r.load(value, None, &index);
        Some(r.add(Expr::Reduce { op, binders: smallvec![binder], term }))
    });
    separate_windows(graph, rest, out);
}

/// The axis that the last binder of the reduction `e` shifts, if the two occur only as their sum.
fn shift(func: &Func, free: &FreeVars, e: ExprId, rank: usize) -> Option<Shift> {
    let Expr::Reduce { binders, term, .. } = &func[e] else { return None };
    let range = |binder: &Binder| {
        Some((func.as_int(binder.start)?, func.as_int(binder.end)?))
            .filter(|(start, end)| (2..1024).contains(&(end - start)))
    };
    let (last, (start, end)) =
        (binders.last()?, binders.iter().map(range).collect::<Option<Vec<_>>>()?.pop()?);
    let inside = func.reachable([*term]);
    let is_var = |e: ExprId, var: VarId| func[e] == Expr::Var(var);
    let moves_together = |axis: usize| {
        let axis = VarId::axis(axis);
        let uses = |e: ExprId| free.has(e, axis) || free.has(e, last.var);
        let is_sum = |e: ExprId| {
            let mut form = Affine::of(func, e);
            let own = form.take(|term, _| uses(term));
            matches!(own.terms[..], [(a, j), (b, k)] if j == k && (is_var(a, axis) && is_var(b, last.var) || is_var(b, axis) && is_var(a, last.var)))
        };
        // Each way down to either variable must pass through such a sum.
        let mut apart = vec![false; func.len()];
        for (e, expr) in func.iter().filter(|(e, _)| inside[e.index()] && uses(*e)) {
            apart[e.index()] = !is_sum(e)
                && (matches!(expr, Expr::Var(_))
                    || expr.operands().iter().any(|operand| apart[operand.index()]));
        }
        free.has(*term, last.var) && !apart[term.index()]
    };
    Some(Shift { axis: (0..rank).find(|&axis| moves_together(axis))?, start, end })
}
