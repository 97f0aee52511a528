//! Brings a sum to its plain form, however its factors were written. A contraction's is a product of two loads.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tegula_ir::expr::{Binder, Expr, ExprId, Func};
use tegula_ir::graph::{Graph, Node, Op, ValueId};
use tegula_ir::scalar::{BinOp, Reducer, Scalar};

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

/// Moves what does not depend on a sum's binders out of it, unless that is one of two factors.
pub fn hoist(graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
    let func = analysis::func(&node);
    let is_long = |expr: &Expr| match *expr {
        Expr::Reduce { op: Reducer::Sum, term, .. } => {
            !matches!(factors(func, term)[..], [_] | [_, (BinOp::Mul, _)])
        }
        _ => false,
    };
    if !func.iter().any(|(_, expr)| is_long(expr)) {
        return out.push(node);
    }
    let free = FreeVars::of(func);
    let apart = |(e, expr): (ExprId, &Expr)| {
        let Some(Expr::Reduce { binders, term, .. }) = Some(expr).filter(|expr| is_long(expr)) else {
            return None;
        };
        let moves = |e: ExprId| binders.iter().any(|binder| free.has(e, binder.var));
        let (inside, outside): (Vec<_>, Vec<_>) =
            factors(func, *term).into_iter().partition(|factor| moves(factor.1));
        let is_box = binders.iter().all(|binder| !moves(binder.start) && !moves(binder.end));
        (is_box && matches!(inside[..], [(BinOp::Mul, _), ..]) && !outside.is_empty())
            .then_some((e, [inside, outside]))
    };
    let sums: FxHashMap<ExprId, _> = func.iter().filter_map(apart).collect();
    // A factor's subscripts were proved only for a sum that has terms.
    let may_be_empty = sums.keys().flat_map(|&e| func[e].binders()).any(|binder| {
        func.as_int(binder.start).zip(func.as_int(binder.end)).is_none_or(|(start, end)| end <= start)
    });
    out.push(rewrite(graph, &node, &|r, from, e| {
        r.reprove = may_be_empty;
        let [inside, outside] = sums.get(&e)?;
        let binders: SmallVec<[Binder; 2]> =
            func[e].binders().iter().map(|binder| r.copy_binder(from, binder)).collect();
        let has_terms = binders.iter().fold(r.constant(Scalar::bool(true)), |all, binder| {
            let own = r.binary(BinOp::Lt, binder.start, binder.end);
            r.binary(BinOp::And, all, own)
        });
        let first = r.copy(from, inside[0].1);
        let term = scaled(r, from, first, &inside[1..]);
        let sum = r.add(Expr::Reduce { op: Reducer::Sum, binders, term });
        let (total, zero) = (scaled(r, from, sum, outside), r.constant(Scalar::zero(func.elem(e))));
        Some(r.add(Expr::Select(has_terms, total, zero)))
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
