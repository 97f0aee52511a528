//! Brings a contraction to its plain form, a sum of products of two loads, however its factors were written.

use rustc_hash::FxHashMap;
use tegula_ir::expr::{Expr, ExprId, Func};
use tegula_ir::graph::{Graph, Node, Op, ValueId};
use tegula_ir::scalar::{BinOp, Reducer};

use crate::analysis::{self, Facts, FreeVars};
use crate::rewrite::{Import, Rewriter, copy_all, rewrite};

/// A map of this many times the elements that it reads is a broadcast.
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
