//! Brings a contraction to its plain form, a sum of products of two loads, however its factors were written.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use tegula_ir::expr::{Expr, ExprId, Func, VarId};
use tegula_ir::graph::{Graph, Node, Op, ValueId};
use tegula_ir::scalar::{BinOp, Reducer};
use tegula_ir::size::Size;

use crate::analysis::{self, Facts, FreeVars};
use crate::rewrite::{Import, Rewriter, copy_all, rewrite};

/// A factor is stored if it takes so many instructions, and so many elements use each of its values.
const COSTLY: u32 = 4;
const OFTEN: f64 = 8.0;
/// No product of more factors than this, and no map of more expressions, is taken apart.
const MOST_FACTORS: usize = 8;
const MOST_EXPRS: usize = 16;

/// A float term as its factors and divisors, in order. The first is a factor.
pub fn factors(func: &Func, term: ExprId) -> Vec<(BinOp, ExprId)> {
    let (mut found, mut pending) = (Vec::new(), vec![(BinOp::Mul, term)]);
    while let Some((role, e)) = pending.pop() {
        let has_room = found.len() + pending.len() + 2 <= MOST_FACTORS && func.elem(e).is_float();
        match func[e] {
            Expr::Binary(op @ (BinOp::Mul | BinOp::Div), a, b) if role == BinOp::Mul && has_room => {
                pending.extend([(op, b), (role, a)]);
            }
            _ => found.push((role, e)),
        }
    }
    found
}

/// `first`, multiplied and divided by copies of `factors`.
pub fn scaled(r: &mut Rewriter, from: &mut Import, first: ExprId, factors: &[(BinOp, ExprId)]) -> ExprId {
    factors.iter().fold(first, |product, &(op, e)| {
        let factor = r.copy(from, e);
        r.binary(op, product, factor)
    })
}

/// Moves what does not depend on a sum's binders out of it, where that leaves two factors.
pub fn hoist(graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
    let func = analysis::func(&node);
    let is_long = |expr: &Expr| matches!(*expr, Expr::Reduce { op: Reducer::Sum, term, .. } if factors(func, term).len() > 2);
    if !func.iter().any(|(_, expr)| is_long(expr)) {
        return out.push(node);
    }
    let free = FreeVars::of(func);
    out.push(rewrite(graph, &node, &|r, from, e| {
        let Some(Expr::Reduce { binders, term, .. }) = Some(&func[e]).filter(|expr| is_long(expr)) else {
            return None;
        };
        let moves = |&(_, e): &(BinOp, ExprId)| binders.iter().any(|binder| free.has(e, binder.var));
        let (inside, outside): (Vec<_>, Vec<_>) = factors(func, *term).into_iter().partition(moves);
        let [(BinOp::Mul, a), second @ (BinOp::Mul, _)] = inside[..] else { return None };
        let binders = binders.iter().map(|binder| r.copy_binder(from, binder)).collect();
        let first = r.copy(from, a);
        let term = scaled(r, from, first, &[second]);
        let sum = r.add(Expr::Reduce { op: Reducer::Sum, binders, term });
        Some(scaled(r, from, sum, &outside))
    }));
}

/// Short maps that are far larger than what they read, such as all the terms of a product.
#[derive(Default)]
pub struct Broadcasts(FxHashMap<ValueId, Node>);

impl Broadcasts {
    /// Puts such a map inside a reduction that reads each of its elements once.
    pub fn inline(&mut self, graph: &mut Graph, mut node: Node, out: &mut Vec<Node>) {
        let size = analysis::elements;
        let is_map = matches!(node.op, Op::Map(_));
        if is_map && node.inputs.iter().any(|input| self.0.contains_key(input)) {
            let (facts, elements) = (Facts::of_node(graph, &node), size(graph, node.outputs[0]));
            let has_loops = analysis::has_loops(analysis::func(&node));
            node = rewrite(graph, &node, &|r, from, e| {
                let (value, None, index) = from.load(e)? else { return None };
                let is_once = elements * facts.weight(e) <= size(r.graph, value)
                    && (facts.weight(e) > 1.0 || !has_loops);
                let producer = self.0.get(&value).filter(|_| is_once)?;
                let index = r.copy_each(from, index);
                Some(r.copy_node(producer, &index, &copy_all).roots()[0])
            });
        }
        let (func, read) = (analysis::func(&node), node.inputs.iter().map(|&input| size(graph, input)));
        let is_short =
            is_map && node.outputs.len() == 1 && func.len() <= MOST_EXPRS && !analysis::has_loops(func);
        let is_plain =
            !node.attrs.keep && analysis::loads(func).all(|load| load.2.is_none() && load.3.len() > 1);
        if is_short
            && is_plain
            && node.inputs.len() > 1
            && size(graph, node.outputs[0]) >= OFTEN * read.sum::<f64>()
        {
            self.0.insert(node.outputs[0], node.clone());
        }
        out.push(node);
    }
}

/// Stores the costly factors of a map's sums, where many elements would each compute them.
pub fn store_costly(graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
    let func = analysis::func(&node);
    if !matches!(node.op, Op::Map(_)) || !analysis::has_loops(func) {
        return out.push(node);
    }
    let sides = func.iter().filter_map(|(_, expr)| match *expr {
        Expr::Reduce { op: Reducer::Sum, term, .. } => match func[term] {
            Expr::Fma(a, b, _) | Expr::Binary(BinOp::Mul, a, b) => Some([a, b]),
            _ => None,
        },
        _ => None,
    });
    let mut tables = FxHashMap::default();
    for e in sides.flatten().filter(|&e| !matches!(func[e], Expr::Load { .. })) {
        if let Some((table, vars)) = tabulate(graph, &node, e) {
            tables.insert(e, (table.outputs[0], vars));
            out.push(table);
        }
    }
    if tables.is_empty() {
        return out.push(node);
    }
    out.push(rewrite(graph, &node, &|r, from, e| {
        let (value, vars) = tables.get(&e)?;
        let index: Vec<ExprId> = vars.iter().map(|var| from.vars[var]).collect();
        Some(r.load(*value, None, &index))
    }));
}

/// A map of `e` over the variables that it uses, and those, if it is worth having.
fn tabulate(graph: &mut Graph, node: &Node, e: ExprId) -> Option<(Node, Vec<VarId>)> {
    let (func, extents) = (analysis::func(node), analysis::extents(graph, node).to_vec());
    let (free, plain, inside) = (FreeVars::of(func), analysis::index_like(func), func.reachable([e]));
    let own = || func.iter().filter(|(part, _)| inside[part.index()] && !plain[part.index()]);
    let others: Vec<Size> = (0..extents.len())
        .filter(|&axis| !free.has_axis(e, axis))
        .map(|axis| extents[axis].clone())
        .collect();
    if own().map(|(part, _)| analysis::op_cost(func, part)).sum::<u32>() < COSTLY
        || matches!(func[e], Expr::Cast(_, inner) if matches!(func[inner], Expr::Load { .. }))
        || analysis::volume(&graph.dims, &others) < OFTEN
        || free.get(e).len() > 8
    {
        return None;
    }
    let mut bounds = analysis::bounds(&graph.dims, func, &extents);
    let mut shape = Vec::new();
    for &var in free.get(e) {
        let (counter, _) =
            func.iter().find(|(part, expr)| **expr == Expr::Var(var) && plain[part.index()])?;
        let range = bounds.interval(func, &mut graph.dims, counter);
        if graph.dims.lower(&range.lo) < 0 || graph.dims.upper(&range.hi) >= 1 << 30 {
            return None;
        }
        shape.push(graph.dims.at_least_zero(&(range.hi + 1)));
    }
    let largest = analysis::loads_in(func, e)
        .map(|load| analysis::elements(graph, node.inputs[load.1]))
        .fold(0.0, f64::max);
    if analysis::volume(&graph.dims, &shape) > largest {
        return None;
    }
    let mut r = Rewriter::new(graph, &shape, 0);
    r.reprove = true;
    let from = &mut Import::new(node, &[], &copy_all);
    from.vars.extend(free.get(e).iter().copied().zip(r.axes()));
    let element = r.copy(from, e);
    Some((r.finish_part(&[element], node), free.get(e).to_vec()))
}
