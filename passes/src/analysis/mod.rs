//! What simplifying, fusion and lowering all need to know of a function.

pub mod gpu;
mod lanes;
mod rows;

use cranelift_entity::EntityRef;
use tegula_ir::bounds::{Bounds, Limits};
use tegula_ir::expr::{Binder, Expr, ExprId, Func, Subscripts};
use tegula_ir::graph::{Graph, Node, ValueId};
use tegula_ir::scalar::{BinOp, Mode};
use tegula_ir::size::{Dims, Size};

pub use lanes::Lanes;
pub use rows::row_shares;
pub use tegula_ir::analysis::*;

use crate::lower::ops;

/// The most elements of a tensor in any run.
pub fn elements(graph: &Graph, value: ValueId) -> f64 {
    volume(&graph.dims, &graph.values[value].ty.shape)
}

/// The most bytes of a tensor in any run.
pub fn bytes(graph: &Graph, value: ValueId) -> f64 {
    elements(graph, value) * graph.values[value].ty.elem.bytes() as f64
}

/// The most elements that a map or a scan computes, or writes that a scatter makes.
pub fn points(graph: &Graph, node: &Node) -> f64 {
    volume(&graph.dims, extents(graph, node))
}

/// As [`loads`], but only those that `e` needs.
pub fn loads_in(func: &Func, e: ExprId) -> impl Iterator<Item = (ExprId, usize, Option<Mode>, &Subscripts)> {
    let inside = func.reachable([e]);
    loads(func).filter(move |load| inside[load.0.index()])
}

/// The tensors that a node loads, each once for every load.
pub fn loaded(node: &Node) -> impl Iterator<Item = ValueId> {
    loads(func(node)).map(|load| node.inputs[load.1])
}

/// For each expression, whether a reduction or a loop needs it.
pub fn in_loops(func: &Func) -> Vec<bool> {
    func.reachable(
        func.iter().filter(|(_, expr)| !expr.binders().is_empty()).flat_map(|(_, expr)| expr.operands()),
    )
}

/// For each expression, the position of the last that uses it, or 0.
pub fn last_uses(func: &Func) -> Vec<usize> {
    let mut last = vec![0; func.len()];
    for (e, expr) in func.iter() {
        expr.operands().iter().for_each(|operand| last[operand.index()] = e.index());
    }
    last
}

/// Whether the range of one of the binders of `expr` reads data. `plain` is from [`index_like`].
pub fn is_ragged(plain: &[bool], expr: &Expr) -> bool {
    expr.binders().iter().any(|binder| !plain[binder.start.index()] || !plain[binder.end.index()])
}

/// Whether `expr` is ragged, or a loop with a test.
pub fn ends_by_data(func: &Func, plain: &[bool], expr: &Expr) -> bool {
    is_ragged(plain, expr) || matches!(expr, Expr::Loop(repeat) if func.as_const(repeat.proceed).is_none())
}

/// The axis of which `e` tests one place, if it is such a test.
pub fn tested_axis(func: &Func, e: ExprId, rank: usize) -> Option<usize> {
    let Expr::Binary(BinOp::Eq, a, b) = func[e] else { return None };
    func.as_int(b).and(as_axis(func, a, rank))
}

/// A short axis, not the last, whose places each have a formula of their own. Computing all of them
/// together settles the tests, and shares what the formulas have in common.
pub fn case_axis(func: &Func, extents: &[Size]) -> Option<usize> {
    let tests = func.iter().filter_map(|(_, expr)| match expr {
        Expr::Select(test, ..) => tested_axis(func, *test, extents.len().saturating_sub(1)),
        _ => None,
    });
    let short =
        tests.filter(|&axis| extents[axis].as_const().is_some_and(|places| (2..=8).contains(&places)));
    short.max().filter(|_| !has_loops(func))
}

/// For each expression, whether some subscript is computed from it.
pub fn in_subscripts(func: &Func) -> Vec<bool> {
    func.reachable(loads(func).flat_map(|(.., index)| index.iter().copied()))
}

/// Roughly the vector instructions of one operation, loads apart.
pub fn op_cost(func: &Func, e: ExprId) -> u32 {
    match func[e] {
        Expr::Unary(op, a) => ops::unary_cost(op, func.elem(a)),
        Expr::Binary(op, a, b) => ops::binary_cost(op, func.elem(a), func.as_const(b)),
        Expr::Cast(to, a) if to.is_storage() || func.elem(a).is_storage() => 4,
        Expr::Cast(to, a) if to.is_int() && func.elem(a).is_float() => 3,
        Expr::Cast(to, a) if to.is_int() && func.elem(a).is_int() && to.bytes() == func.elem(a).bytes() => 0,
        Expr::Fma(..) | Expr::Select(..) | Expr::Cast(..) => 1,
        _ => 0,
    }
}

/// Which binder of a reduction runs across lanes, when the lanes are not used by an axis: the one
/// along which most loads are dense. It becomes the innermost, so no other's range may need it.
pub fn vector_binder(func: &Func, free: &FreeVars, limits: &[Limits], binders: &[Binder]) -> Option<usize> {
    let score = |at: usize| {
        let binder = &binders[at];
        let dense =
            loads(func).filter(|(.., index)| index.last().is_some_and(|&e| free.has(e, binder.var))).count();
        (most_rounds(limits, binder) >= 8, dense, at)
    };
    let is_free = |&at: &usize| {
        binders.iter().all(|b| !free.has(b.start, binders[at].var) && !free.has(b.end, binders[at].var))
    };
    (0..binders.len())
        .filter(is_free)
        .filter(|&at| most_rounds(limits, &binders[at]) >= 4)
        .max_by_key(|&at| score(at))
}

/// A number of rounds that a binder never exceeds.
pub fn most_rounds(limits: &[Limits], binder: &Binder) -> i64 {
    (limits[binder.end.index()].max - limits[binder.start.index()].min).max(0)
}

/// The ranges of a function's expressions, and how often each is computed.
pub struct Facts {
    pub free: FreeVars,
    pub limits: Vec<Limits>,
    /// The most rounds of each binder, by variable.
    pub rounds: Vec<f64>,
    /// The most evaluations of each expression for one element.
    pub weights: Vec<f64>,
}

impl Facts {
    pub fn of(dims: &mut Dims, func: &Func, bounds: &mut Bounds) -> Facts {
        Facts::within(dims, func, bounds, &vec![i64::MAX; func.var_count()])
    }

    /// `longest` is the most rounds that each binder is taken to make, whatever its ends.
    fn within(dims: &mut Dims, func: &Func, bounds: &mut Bounds, longest: &[i64]) -> Facts {
        let free = FreeVars::of(func);
        let limits =
            func.iter()
                .map(|(e, _)| {
                    if func.elem(e).is_int() {
                        bounds.limits(func, dims, e)
                    } else {
                        Limits { min: 0, max: 1 }
                    }
                })
                .collect();
        let (rounds, weights) = evaluations(dims, func, &free, bounds, longest);
        Facts { free, limits, rounds, weights }
    }

    pub fn of_node(graph: &mut Graph, node: &Node) -> Facts {
        let mut bounds = bounds(&graph.dims, func(node), extents(graph, node));
        // A binder that subscripts an axis with no mode was proved to stay on it, perhaps from the range
        // of a loop's counter, which the node no longer shows.
        let mut longest = vec![i64::MAX; func(node).var_count()];
        for (_, arg, mode, index) in loads(func(node)) {
            let value = &graph.values[node.inputs[arg]];
            for (&e, extent) in index.iter().zip(&value.ty.shape) {
                if let (Expr::Var(var), None, 0) = (&func(node)[e], mode, value.unbounded) {
                    longest[var.index()] = longest[var.index()].min(graph.dims.upper(extent).max(1));
                }
            }
        }
        Facts::within(&mut graph.dims, func(node), &mut bounds, &longest)
    }

    pub fn weight(&self, e: ExprId) -> f64 {
        self.weights[e.index()]
    }

    /// The most terms of a reduction.
    pub fn terms(&self, binders: &[Binder]) -> f64 {
        binders.iter().map(|binder| self.rounds[binder.var.index()]).product()
    }

    /// Roughly the vector instructions for one element, without loads and their subscripts.
    pub fn ops(&self, func: &Func) -> f64 {
        let (plain, subscript) = (index_like(func), in_subscripts(func));
        let counts = |e: &ExprId| !(plain[e.index()] && subscript[e.index()] || self.free.get(*e).is_empty());
        func.iter().map(|(e, _)| e).filter(counts).map(|e| f64::from(op_cost(func, e)) * self.weight(e)).sum()
    }
}
