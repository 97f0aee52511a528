//! Reverse-mode differentiation, from nodes to more nodes.
//!
//! | Module | Job |
//! |---|---|
//! | `activity` | finds what depends on the differentiated values |
//! | `prepare` | rewrites the forward nodes so that what the backward ones need is stored |
//! | `sweep`, `updates` | go through the nodes from last to first |
//! | `pull`, `slopes` | go through one node's expressions, down to its loads |
//! | `transpose`, `solve` | turn what a load owes its tensor into a sum of loads, where they can |
//! | `totals` | adds up all that a tensor is owed |
//!
//! A *cotangent* is the gradient of the loss with respect to a value or an expression.

mod activity;
mod emit;
mod prepare;
mod pull;
mod slopes;
mod solve;
mod sweep;
mod totals;
mod transpose;
mod updates;

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::attrs::{Attrs, Sweep};
use crate::bounds::Limits;
use crate::expr::{Expr, ExprId, Func};
use crate::graph::{Body, Graph, Node, Op, Span, ValueId};
use crate::rewrite::{TooLong, deep, rewrite};
pub use activity::Activity;

/// A `grad`.
pub struct Request<'a> {
    /// A float. With axes, its elements are added up.
    pub loss: ValueId,
    /// Floats with no unbounded axis. Only what reads these very values counts as depending on them.
    pub with_respect_to: &'a [ValueId],
    /// The range of an integer's elements, where more is known than its type says.
    pub limits: &'a dyn Fn(ValueId) -> Option<Limits>,
    pub attrs: &'a Attrs,
    pub span: Span,
}

/// Something between the loss and a differentiated value that a gradient cannot pass.
#[derive(Debug)]
pub enum Obstacle {
    Repeat(Span),
    /// A loop in the expressions of this definition.
    Loop(Span),
    Extern(Arc<str>, Span),
    TooLong(TooLong),
}

/// Gives the nodes that compute the gradients, to follow the last of `bodies`, and their values.
///
/// `bodies` are the last nodes of each body around the `grad`, outermost first: all that follow a
/// differentiated value, or an unbounded one that they read. They are rewritten to store more, and still
/// give every value that they gave.
pub fn differentiate(
    graph: &mut Graph,
    bodies: &mut [Vec<Node>],
    request: &Request,
) -> Result<(Vec<Node>, Vec<ValueId>), Obstacle> {
    let active = prepare::prepare(graph, bodies, request).map_err(Obstacle::TooLong)?;
    let attrs = Attrs { sweep: Sweep::Backward, ..request.attrs.clone() };
    sweep::Backward::new(graph, active, request, attrs).run(bodies)
}

/// Removes what only differentiation needs: each `stop_grad`, and each reshape that changes nothing,
/// which is how a value gets an identity of its own.
pub fn erase_marks(graph: &mut Graph) {
    let mut bodies = [&mut graph.init, &mut graph.main].map(std::mem::take);
    bodies.iter_mut().for_each(|body| erase(graph, body, &mut FxHashMap::default()));
    [graph.init, graph.main] = bodies;
}

fn erase(graph: &mut Graph, body: &mut Body, same: &mut FxHashMap<ValueId, ValueId>) {
    let mut kept = FxHashSet::default();
    body.nodes.retain_mut(|node| {
        replace(&mut node.inputs, same);
        node.op.bodies_mut().into_iter().for_each(|inner| deep(|| erase(graph, inner, same)));
        if node.op.func().is_some_and(|func| func.iter().any(|(e, _)| stopped(func, e).is_some())) {
            *node = rewrite(graph, node, &|r, from, e| Some(r.copy(from, stopped(from.func, e)?)));
        }
        let is_mark = matches!(node.op, Op::Reshape)
            && graph.values[node.inputs[0]].ty == graph.values[node.outputs[0]].ty;
        same.extend(is_mark.then(|| (node.outputs[0], node.inputs[0])));
        kept.extend((is_mark && node.attrs.keep).then(|| node.inputs[0]));
        !is_mark
    });
    for node in body.nodes.iter_mut().filter(|node| node.outputs.iter().any(|output| kept.contains(output))) {
        Arc::make_mut(&mut node.attrs).keep = true;
    }
    replace(&mut body.results, same);
}

/// The argument of `e`, if it is a `stop_grad`.
fn stopped(func: &Func, e: ExprId) -> Option<ExprId> {
    if let Expr::Cast(to, a) = func[e] { (func.elem(a) == to).then_some(a) } else { None }
}

fn replace(values: &mut [ValueId], by: &FxHashMap<ValueId, ValueId>) {
    values.iter_mut().for_each(|value| *value = *by.get(value).unwrap_or(value));
}
