//! Takes out of a map's reductions what is quicker as a map of its own: a costly factor that many elements
//! would each compute, and a reduction inside another if they would each compute it, if it is a product, or if
//! the map is too small to share among workers. For a contraction, it also takes out a block of a larger tensor.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use tegula_ir::expr::{Expr, ExprId, VarId};
use tegula_ir::graph::{Graph, Node, Op, Source, ValueId};
use tegula_ir::scalar::{BinOp, Reducer};
use tegula_ir::size::{Dims, Size};

use crate::analysis::{self, Affine, Facts};
use crate::rewrite::{Import, Rewriter, copy_all, rewrite};

/// An expression is stored if it takes so many instructions, and so many elements use each of its values.
const COSTLY: u32 = 4;
const OFTEN: f64 = 8.0;
/// Any arithmetic on floats is stored if so many do.
const VERY_OFTEN: f64 = 64.0;
/// A map of fewer elements cannot keep many workers busy, and so many terms would.
const FEW_ELEMENTS: f64 = 64.0;
const LONG: f64 = 32768.0;
/// A table is no larger than a tensor that it reads. One that reads none may be so many times the map's largest.
/// One of reductions may be so many times what it reads, or take so many bytes if that saves computing them again.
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
    out.push(with_tables(graph, node, &facts, &tables));
}

/// Copies the operand of a product whose last subscript is the last axis plus something, as in `b[k, 512 + j]`.
/// Only a subscript that is an axis alone can be packed into panels, and packing absorbs the copy.
pub fn gather_blocks(graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
    let (func, extents) = (analysis::func(&node), analysis::extents(graph, &node).to_vec());
    if !matches!(node.op, Op::Map(_)) || !analysis::has_loops(func) || extents.len() < 2 {
        return out.push(node);
    }
    let (facts, last, mut tables) = (Facts::of_node(graph, &node), extents.len() - 1, FxHashMap::default());
    for (e, arg, mode, index) in analysis::loads(func) {
        let is_linear =
            |&e: &ExprId| Affine::of(func, e).terms.iter().all(|term| matches!(func[term.0], Expr::Var(_)));
        let is_shifted = |&e: &ExprId| facts.free.has_axis(e, last) && !matches!(func[e], Expr::Var(_));
        if mode.is_none()
            && index.last().is_some_and(is_shifted)
            && index.iter().all(is_linear)
            && facts.weight(e) >= VERY_OFTEN
            && sharers(&facts, &extents, e).map(|extent| graph.dims.lower(extent) as f64).product::<f64>()
                >= VERY_OFTEN
            && let Some(shape) = shape_of(graph, &node, &facts, e)
            && analysis::volume(&graph.dims, &shape) <= analysis::elements(graph, node.inputs[arg])
        {
            let table = copy(graph, &node, e, facts.free.get(e), &shape);
            tables.insert(e, table.outputs[0]);
            out.push(table);
        }
    }
    out.push(with_tables(graph, node, &facts, &tables));
}

fn with_tables(graph: &mut Graph, node: Node, facts: &Facts, tables: &FxHashMap<ExprId, ValueId>) -> Node {
    if tables.is_empty() {
        return node;
    }
    rewrite(graph, &node, &|r, from, e| {
        let value = *tables.get(&e)?;
        let index: Vec<ExprId> = facts.free.get(e).iter().map(|var| from.vars[var]).collect();
        Some(r.load(value, None, &index))
    })
}

/// The extents of the axes that `e` does not use.
fn sharers<'a>(facts: &'a Facts, extents: &'a [Size], e: ExprId) -> impl Iterator<Item = &'a Size> {
    (0..extents.len()).filter(move |&axis| !facts.free.has_axis(e, axis)).map(|axis| &extents[axis])
}

/// The shape of a table with an axis for each variable of `e`.
fn shape_of(graph: &mut Graph, node: &Node, facts: &Facts, e: ExprId) -> Option<Vec<Size>> {
    let func = analysis::func(node);
    let mut bounds = analysis::bounds(&graph.dims, func, analysis::extents(graph, node));
    let extent = |&var: &VarId| {
        let is_counter = |(_, expr): (_, &Expr)| expr.binders().iter().any(|binder| binder.var == var);
        let (counter, _) = func.iter().find(|(_, expr)| **expr == Expr::Var(var))?;
        let is_axis = var.index() < analysis::extents(graph, node).len();
        let range = (is_axis || func.iter().any(is_counter))
            .then(|| bounds.interval(func, &mut graph.dims, counter))?;
        (graph.dims.lower(&range.lo) >= 0 && graph.dims.upper(&range.hi) < 1 << 30)
            .then(|| graph.dims.at_least_zero(&(range.hi + 1)))
    };
    Some(facts.free.get(e)).filter(|vars| vars.len() <= 8)?.iter().map(extent).collect()
}

/// A map of `e` over the variables that it uses, if it is worth having.
fn table(graph: &mut Graph, node: &Node, facts: &Facts, e: ExprId) -> Option<Node> {
    let (func, extents) = (analysis::func(node), analysis::extents(graph, node).to_vec());
    let vars = facts.free.get(e);
    let sharers = |end: fn(&Dims, &Size) -> i64| {
        sharers(facts, &extents, e).map(|extent| end(&graph.dims, extent) as f64).product::<f64>()
    };
    let is_shared = sharers(Dims::upper) >= OFTEN;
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
    let is_costly =
        cost >= COSTLY || cost > 0 && func.elem(e).is_float() && sharers(Dims::lower) >= VERY_OFTEN;
    if !has_loops && !is_costly {
        return None;
    }
    let shape = shape_of(graph, node, facts, e)?;
    let elements = analysis::volume(&graph.dims, &shape);
    let largest = largest_read(graph, node, e);
    if !has_loops {
        let read = node.inputs.iter().map(|&input| analysis::elements(graph, input));
        let most =
            if largest > 0.0 { largest } else { GROWTH * read.fold(analysis::points(graph, node), f64::max) };
        return (elements <= most).then(|| copy(graph, node, e, vars, &shape));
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
        let is_product = vars.iter().zip(&shape).filter(|&side| is_side(side)).count() >= 2;
        let is_serial = analysis::points(graph, node) < FEW_ELEMENTS
            && elements >= FEW_ELEMENTS
            && elements * facts.terms(func[e].binders()) >= LONG
            && facts.terms(func[e].binders()) >= OFTEN;
        is_small && elements <= uses && (is_product || is_serial)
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
