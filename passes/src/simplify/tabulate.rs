//! Takes out of a map's reductions what is quicker as a map of its own: a costly factor that many elements
//! would each compute, and a reduction inside another if they would each compute it or it is a product.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use tegula_ir::expr::{Expr, ExprId, VarId};
use tegula_ir::graph::{Graph, Node, Op, ValueId};
use tegula_ir::scalar::{BinOp, Reducer};
use tegula_ir::size::Size;

use crate::analysis::{self, Facts};
use crate::rewrite::{Import, Rewriter, copy_all, rewrite};

/// An expression is stored if it takes so many instructions, and so many elements use each of its values.
const COSTLY: u32 = 4;
const OFTEN: f64 = 8.0;
/// A table is no larger than a tensor that it reads. One of reductions may be so many times that, or take
/// so many bytes if that saves computing them again.
const GROWTH: f64 = 4.0;
const MOST_BYTES: f64 = (64 << 20) as f64;

pub fn tabulate(graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
    let func = analysis::func(&node);
    if !matches!(node.op, Op::Map(_)) || !analysis::has_loops(func) {
        return out.push(node);
    }
    let (facts, rank) = (Facts::of_node(graph, &node), analysis::extents(graph, &node).len());
    let mut is_factor = vec![false; func.len()];
    let mut is_needed = vec![false; func.len()];
    analysis::kind(&node).roots().iter().for_each(|root| is_needed[root.index()] = true);
    let mut tables: FxHashMap<ExprId, ValueId> = FxHashMap::default();
    for (e, expr) in func.iter().rev() {
        if !is_needed[e.index()] {
            continue;
        }
        let is_wanted = match expr {
            Expr::Load { .. } => false,
            Expr::Reduce { .. } if !facts.free.only_axes(e, rank) => true,
            _ => is_factor[e.index()],
        };
        if is_wanted && let Some(table) = table(graph, &node, &facts, e) {
            tables.insert(e, table.outputs[0]);
            tabulate(graph, table, out);
            continue;
        }
        expr.operands().iter().for_each(|operand| is_needed[operand.index()] = true);
        if let Expr::Reduce { op: Reducer::Sum, term, .. } = *expr
            && let Expr::Fma(a, b, _) | Expr::Binary(BinOp::Mul, a, b) = func[term]
        {
            (is_factor[a.index()], is_factor[b.index()]) = (true, true);
        }
    }
    if tables.is_empty() {
        return out.push(node);
    }
    out.push(rewrite(graph, &node, &|r, from, e| {
        let value = *tables.get(&e)?;
        let index: Vec<ExprId> = facts.free.get(e).iter().map(|var| from.vars[var]).collect();
        Some(r.load(value, None, &index))
    }));
}

/// A map of `e` over the variables that it uses, if it is worth having.
fn table(graph: &mut Graph, node: &Node, facts: &Facts, e: ExprId) -> Option<Node> {
    let (func, extents) = (analysis::func(node), analysis::extents(graph, node).to_vec());
    let vars = facts.free.get(e);
    let others: Vec<Size> = (0..extents.len())
        .filter(|&axis| !facts.free.has_axis(e, axis))
        .map(|axis| extents[axis].clone())
        .collect();
    let is_shared = analysis::volume(&graph.dims, &others) >= OFTEN;
    if !is_shared && !matches!(func[e], Expr::Reduce { .. })
        || vars.len() > 8
        || matches!(func[e], Expr::Cast(_, inner) if matches!(func[inner], Expr::Load { .. }))
    {
        return None;
    }
    let (plain, inside) = (analysis::index_like(func), func.reachable([e]));
    let own = || func.iter().filter(|(part, _)| inside[part.index()] && !plain[part.index()]);
    let has_loops = own().any(|(_, expr)| !expr.binders().is_empty());
    if !has_loops && own().map(|(part, _)| analysis::op_cost(func, part)).sum::<u32>() < COSTLY {
        return None;
    }
    let mut bounds = analysis::bounds(&graph.dims, func, &extents);
    let mut shape = Vec::new();
    for &var in vars {
        let (counter, _) =
            func.iter().find(|(part, expr)| **expr == Expr::Var(var) && plain[part.index()])?;
        let range = bounds.interval(func, &mut graph.dims, counter);
        if graph.dims.lower(&range.lo) < 0 || graph.dims.upper(&range.hi) >= 1 << 30 {
            return None;
        }
        shape.push(graph.dims.at_least_zero(&(range.hi + 1)));
    }
    let elements = analysis::volume(&graph.dims, &shape);
    let largest = largest_read(graph, node, e);
    if !has_loops {
        return (elements <= largest).then(|| copy(graph, node, e, vars, &shape));
    }
    // Where data ends a loop, its worst case says nothing of how much of the table would be read.
    let is_around = |expr: &Expr| expr.binders().iter().any(|binder| vars.contains(&binder.var));
    if func.iter().any(|(_, expr)| is_around(expr) && analysis::ends_by_data(func, &plain, expr)) {
        return None;
    }
    let (uses, is_small) = (analysis::points(graph, node) * facts.weight(e), elements <= GROWTH * largest);
    let is_worth = if is_shared {
        0.5 * OFTEN * elements <= uses && (is_small || elements * func.elem(e).bytes() as f64 <= MOST_BYTES)
    } else {
        // As a map, a product gets a register tile. That needs two long axes which its loads do not all use.
        let terms =
            || analysis::loads_in(func, e).filter(|load| facts.weight(load.0) >= OFTEN * facts.weight(e));
        let is_side = |(&var, extent): (&VarId, &Size)| {
            graph.dims.upper(extent) as f64 >= OFTEN && terms().any(|load| !facts.free.has(load.0, var))
        };
        is_small && elements <= uses && vars.iter().zip(&shape).filter(|&side| is_side(side)).count() >= 2
    };
    is_worth.then(|| copy(graph, node, e, vars, &shape))
}

/// The elements of the largest tensor that `e` reads.
fn largest_read(graph: &Graph, node: &Node, e: ExprId) -> f64 {
    let read = analysis::loads_in(analysis::func(node), e).map(|load| node.inputs[load.1]);
    read.map(|value| analysis::elements(graph, value)).fold(0.0, f64::max)
}

fn copy(graph: &mut Graph, node: &Node, e: ExprId, vars: &[VarId], shape: &[Size]) -> Node {
    let mut r = Rewriter::new(graph, shape, 0);
    r.reprove = true;
    let from = &mut Import::new(node, &[], &copy_all);
    from.vars.extend(vars.iter().copied().zip(r.axes()));
    let element = r.copy(from, e);
    r.finish_part(&[element], node)
}
