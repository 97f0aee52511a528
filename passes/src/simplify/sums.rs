//! Rewrites a sum to one of fewer terms or products.

use cranelift_entity::EntityRef;
use tegula_ir::bounds::Bounds;
use tegula_ir::expr::{Binder, Expr, ExprId};
use tegula_ir::graph::{Graph, Node};
use tegula_ir::scalar::{BinOp, Reducer};

use super::factors::{factors, scaled};
use crate::analysis::{self, Facts};
use crate::rewrite::{Import, Rewriter, rewrite};

/// A shorter sum may be unrolled, which does as much.
const FEWEST_ROUNDS: f64 = 16.0;

pub fn shorten(graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
    let func = analysis::func(&node);
    let is_candidate = |expr: &Expr| match expr {
        Expr::Reduce { op: Reducer::Sum, binders, term } => {
            matches!(func[*term], Expr::Select(..)) || binders.len() > 1 && factors(func, *term).len() > 2
        }
        _ => false,
    };
    if !func.iter().any(|(_, expr)| is_candidate(expr)) {
        return out.push(node);
    }
    let facts = &match graph.values[node.outputs[0]].unbounded {
        0 => Facts::of_node(graph, &node),
        _ => Facts::of(&mut graph.dims, func, &mut Bounds::of(func)),
    };
    let (plain, last) = (analysis::index_like(func), analysis::extents(graph, &node).len().saturating_sub(1));
    out.push(rewrite(graph, &node, &|r, from, e| {
        let Some(Expr::Reduce { binders, term, .. }) = Some(&func[e]).filter(|expr| is_candidate(expr))
        else {
            return None;
        };
        match (&binders[..], &func[*term]) {
            // Lanes along the last axis would each have a range of their own.
            (&[binder], &Expr::Select(test, ..))
                if plain[test.index()] && !facts.free.has_axis(test, last) =>
            {
                within_test(r, from, facts, binder, *term)
            }
            _ => nested(r, from, facts, binders, *term),
        }
    }));
}

/// `sum[k](if k <= i { t } else { 0 })`, or the like, as a sum of `t` where the test holds.
fn within_test(
    r: &mut Rewriter,
    from: &mut Import,
    facts: &Facts,
    binder: Binder,
    term: ExprId,
) -> Option<ExprId> {
    let func = from.func;
    let Expr::Select(test, then, otherwise) = func[term] else { return None };
    let Expr::Binary(op @ (BinOp::Lt | BinOp::Le), a, b) = func[test] else { return None };
    let is_zero = |e: ExprId| func.as_const(e).is_some_and(|value| value.bits == 0);
    let (term, holds) = [(then, otherwise, true), (otherwise, then, false)]
        .into_iter()
        .find_map(|(kept, other, holds)| is_zero(other).then_some((kept, holds)))?;
    let is_first = func[a] == Expr::Var(binder.var);
    let (own, bound) = if is_first { (a, b) } else { (b, a) };
    let is_small =
        |e: ExprId| facts.limits[e.index()].min.abs().max(facts.limits[e.index()].max.abs()) <= 1 << 30;
    if func[own] != Expr::Var(binder.var)
        || facts.free.has(bound, binder.var)
        || facts.rounds[binder.var.index()] < 2.0 * FEWEST_ROUNDS
        || !is_small(bound)
    {
        return None;
    }
    // The test changes its answer between `edge - 1` and `edge`.
    let (bound, [start, end]) = (r.copy(from, bound), [binder.start, binder.end].map(|e| r.copy(from, e)));
    let edge = r.with(BinOp::Add, bound, ((op == BinOp::Le) == is_first).into());
    let (start, end) = match is_first == holds {
        true => (start, r.binary(BinOp::Min, end, edge)),
        false => (r.binary(BinOp::Max, start, edge), end),
    };
    let (new, counter) = r.binder(start, end);
    from.vars.insert(binder.var, counter);
    let term = r.copy(from, term);
    Some(r.add(Expr::Reduce { op: Reducer::Sum, binders: [new].into_iter().collect(), term }))
}

/// A sum of many factors as one inside another, where a binder is in only two: `sum[j, k](a[j] * b[j, k] * c[k])`.
fn nested(
    r: &mut Rewriter,
    from: &mut Import,
    facts: &Facts,
    binders: &[Binder],
    term: ExprId,
) -> Option<ExprId> {
    let all = factors(from.func, term);
    let is_fixed = |binder: &Binder| [binder.start, binder.end].iter().all(|&e| facts.free.get(e).is_empty());
    let apart = |binder: &Binder| -> (Vec<_>, Vec<_>) {
        all.iter().partition(|factor| facts.free.has(factor.1, binder.var))
    };
    // The inner sum is computed for each value of its other variables, so it should have few.
    let variables = |binder: &Binder| {
        let [(BinOp::Mul, a), (BinOp::Mul, b)] = apart(binder).0[..] else { return None };
        let others = facts.free.get(b).iter().filter(|&&var| !facts.free.has(a, var));
        Some(facts.free.get(a).len() + others.count())
    };
    let is_long = |binder: &&Binder| {
        (facts.limits[binder.end.index()].min - facts.limits[binder.start.index()].max) as f64
            >= FEWEST_ROUNDS
    };
    let long = binders.iter().rev().filter(is_long);
    let (_, inner) =
        long.filter_map(|binder| Some((variables(binder)?, binder))).min_by_key(|found| found.0)?;
    if all.len() < 3 || binders.len() < 2 || !binders.iter().all(is_fixed) {
        return None;
    }
    let outer =
        binders.iter().filter(|binder| *binder != inner).map(|binder| r.copy_binder(from, binder)).collect();
    let (binders, (inside, outside)) = ([r.copy_binder(from, inner)].into_iter().collect(), apart(inner));
    let first = r.copy(from, inside[0].1);
    let term = scaled(r, from, first, &inside[1..]);
    let sum = r.add(Expr::Reduce { op: Reducer::Sum, binders, term });
    let term = scaled(r, from, sum, &outside);
    Some(r.add(Expr::Reduce { op: Reducer::Sum, binders: outer, term }))
}
