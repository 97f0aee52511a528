//! Gives costly expressions that use only some of a node's axes a map of their own.

use std::collections::BTreeSet;

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use tegula_ir::expr::{Expr, ExprId, VarId};
use tegula_ir::graph::{Graph, Node, Op, ValueId};
use tegula_ir::size::Size;

use crate::analysis::{self, Facts};
use crate::rewrite::{Import, Rewriter, rewrite};

/// An operation is worth storing when it takes this many instructions and is used this many times.
const COSTLY: u32 = 10;
const OFTEN: f64 = 8.0;

/// Where an expression is needed.
#[derive(Clone, Default)]
struct Use {
    /// The axes of the maps that need it.
    axes: BTreeSet<usize>,
    /// Whether it is inside a loop of one of them.
    in_loop: bool,
    /// Whether a loop or an axis around it in the source might have been empty.
    is_guarded: bool,
}

/// The expressions that have a map of their own, each with that map's value and axes.
type Parts = FxHashMap<ExprId, (ValueId, Vec<usize>)>;

pub fn outline(graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
    let func = analysis::func(&node);
    let extents = analysis::extents(graph, &node).to_vec();
    let costly = |e: ExprId| !func[e].binders().is_empty() || analysis::op_cost(func, e) >= COSTLY;
    if !func.iter().any(|(e, _)| costly(e)) {
        return out.push(node);
    }
    let facts = Facts::of_node(graph, &node);
    let plain = analysis::index_like(func);
    // What an expression, or one below it, would cost again: a loop, or a long operation.
    let (mut loops, mut long) = (Vec::new(), Vec::new());
    for (e, expr) in func.iter() {
        let below = |flags: &[bool]| expr.operands().iter().any(|operand| flags[operand.index()]);
        loops.push(!expr.binders().is_empty() || below(&loops));
        long.push(costly(e) && !plain[e.index()] || below(&long));
    }
    let mut uses: Vec<Option<Use>> = vec![None; func.len()];
    for root in analysis::kind(&node).roots() {
        uses[root.index()] =
            Some(Use { axes: (0..extents.len()).collect(), in_loop: false, is_guarded: false });
    }
    let shape = |axes: &[usize]| axes.iter().map(|&axis| extents[axis].clone()).collect::<Vec<Size>>();
    let mut chosen = Vec::new();
    for (e, expr) in func.iter().rev() {
        let Some(mut own) = uses[e.index()].take() else { continue };
        let (kept, dropped): (Vec<usize>, Vec<usize>) =
            own.axes.iter().partition(|&&axis| facts.free.has_axis(e, axis));
        let repeats = analysis::volume(&graph.dims, &shape(&dropped));
        // Lowering itself moves an expression out of the axes after those that it uses.
        let is_inner = kept.last().is_some_and(|&last| {
            analysis::volume(&graph.dims, &shape(&dropped[..dropped.partition_point(|&axis| axis < last)]))
                >= OFTEN
        });
        // A scan or scatter has fewer ways to use its lanes than a map has.
        let is_confined = !matches!(node.op, Op::Map(_)) && matches!(expr, Expr::Reduce { .. });
        let worth =
            loops[e.index()] && (repeats > 1.0 || own.in_loop) || long[e.index()] && is_inner || is_confined;
        if worth && facts.free.only_axes(e, extents.len()) && !matches!(expr, Expr::Loop(_)) {
            let is_guarded =
                own.is_guarded || dropped.iter().any(|&axis| graph.dims.lower(&extents[axis]) < 1);
            own = Use { axes: kept.iter().copied().collect(), in_loop: false, is_guarded };
            chosen.push((e, kept, is_guarded));
        }
        let is_loop = !expr.binders().is_empty();
        for operand in expr.operands() {
            let all = uses[operand.index()].get_or_insert_default();
            all.axes.extend(&own.axes);
            all.in_loop |= own.in_loop || is_loop;
            all.is_guarded |= own.is_guarded || is_loop;
        }
    }
    if chosen.is_empty() {
        return out.push(node);
    }
    let mut parts = Parts::default();
    for (e, kept, is_guarded) in chosen.into_iter().rev() {
        let mut r = Rewriter::new(graph, &shape(&kept), 0);
        r.reprove = is_guarded;
        let mut axes = vec![r.int(0); extents.len()];
        kept.iter().zip(r.axes()).for_each(|(&axis, new)| axes[axis] = new);
        let result = r.copy(&mut Import::new(&node, &axes, &|r, from, e| read(&parts, r, from, e)), e);
        let part = r.finish_part(&[result], &node);
        parts.insert(e, (part.outputs[0], kept));
        out.push(part);
    }
    out.push(rewrite(graph, &node, &|r, from, e| read(&parts, r, from, e)));
}

/// A load in place of `e`, if it has a map of its own.
fn read(parts: &Parts, r: &mut Rewriter, from: &Import, e: ExprId) -> Option<ExprId> {
    let (value, kept) = parts.get(&e)?;
    let index: Vec<ExprId> = kept.iter().map(|&axis| from.vars[&VarId::axis(axis)]).collect();
    Some(r.load(*value, None, &index))
}
