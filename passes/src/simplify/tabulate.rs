//! Takes out of a map's reductions what is quicker as a map of its own: a costly factor that many elements
//! would each compute, and a reduction inside another if they would each compute it, if it is a product, or if
//! the map is too small to share among workers.

use cranelift_entity::EntityRef;
use tegula_ir::expr::{Expr, ExprId, VarId};
use tegula_ir::graph::{Graph, Node, Op, Source};
use tegula_ir::scalar::{BinOp, Reducer};
use tegula_ir::size::Size;

use super::tables::{Table, Tables, sharers};
use crate::analysis::{self, Facts};

/// An expression is stored if it takes so many instructions, and so many elements use each of its values.
const COSTLY: u32 = 4;
const OFTEN: f64 = 8.0;
/// Any arithmetic on floats is stored if so many do.
const VERY_OFTEN: f64 = 64.0;
/// A map of fewer elements cannot keep many workers busy, and so many terms would.
const FEW_ELEMENTS: f64 = 64.0;
const LONG: f64 = 32768.0;
/// A table is no larger than a tensor that it reads. One that reads only vectors may be so many times the map's largest
/// tensor. One of reductions may be so many times what it reads, or take so many bytes if that saves computing them again.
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
    let mut tables = Tables::default();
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
            let map = tables.add(graph, &node, table);
            tabulate(graph, map, out);
            continue;
        }
        expr.operands().iter().for_each(|operand| is_needed[operand.index()] = true);
        if let Expr::Reduce { op: Reducer::Sum, term, .. } = *expr
            && let Expr::Fma(a, b, _) | Expr::Binary(BinOp::Mul, a, b) = func[term]
        {
            (is_factor[a.index()], is_factor[b.index()]) = (true, true);
        }
    }
    out.push(tables.finish(graph, node));
}

/// The table of `e`, if it is worth having.
fn table(graph: &mut Graph, node: &Node, facts: &Facts, e: ExprId) -> Option<Table> {
    let (func, vars) = (analysis::func(node), facts.free.get(e));
    let (fewest_sharers, sharers) = sharers(graph, node, facts, e);
    let is_shared = sharers >= OFTEN;
    if !is_shared && !matches!(func[e], Expr::Reduce { .. }) {
        return None;
    }
    let (plain, inside) = (analysis::index_like(func), func.reachable([e]));
    let own = || func.iter().filter(|(part, _)| inside[part.index()] && !plain[part.index()]);
    let has_loops = own().any(|(_, expr)| !expr.binders().is_empty());
    // Narrow weights stay narrow, as memory sets the time of their products.
    let converted = if let Expr::Cast(_, inner) = func[e] { Some(&func[inner]) } else { None };
    let cost = match converted {
        Some(&Expr::Load { arg, .. })
            if matches!(graph.values[node.inputs[arg as usize]].source, Source::Weight(_)) =>
        {
            0
        }
        Some(Expr::Load { .. }) => 1,
        _ => own().map(|(part, _)| analysis::op_cost(func, part)).sum(),
    };
    let is_costly = cost >= COSTLY || cost > 0 && func.elem(e).is_float() && fewest_sharers >= VERY_OFTEN;
    if !has_loops && !is_costly {
        return None;
    }
    let table = Table::of(graph, node, facts, e)?;
    let (elements, largest) = (table.elements(graph), largest_read(graph, node, e));
    if !has_loops {
        let read = node.inputs.iter().map(|&input| analysis::elements(graph, input));
        let is_formula =
            analysis::loads_in(func, e).all(|load| facts.free.get(load.0).len() < vars.len().min(2));
        let most =
            if is_formula { GROWTH * read.fold(analysis::points(graph, node), f64::max) } else { largest };
        return (elements <= most).then_some(table);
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
        let is_product = vars.iter().zip(&table.shape).filter(|&side| is_side(side)).count() >= 2;
        let is_serial = analysis::points(graph, node) < FEW_ELEMENTS
            && elements >= FEW_ELEMENTS
            && elements * facts.terms(func[e].binders()) >= LONG
            && facts.terms(func[e].binders()) >= OFTEN;
        is_small && elements <= uses && (is_product || is_serial)
    };
    is_worth.then_some(table)
}

/// The elements of the largest tensor that `e` reads.
fn largest_read(graph: &Graph, node: &Node, e: ExprId) -> f64 {
    let read = analysis::loads_in(analysis::func(node), e).map(|load| node.inputs[load.1]);
    read.map(|value| analysis::elements(graph, value)).fold(0.0, f64::max)
}
