//! Recognises contractions, and copies the operand that their lanes run along into panels.
//!
//! A contraction is any reduction in which a load is the same for many elements of the result, or for
//! many rounds of a reduction around it. A panel holds what one register tile reads, in the order in which
//! it reads it. Fusion then makes the copy a stage of the contraction's tile, unless it is of weights and so
//! is made once.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use tegula_ir::expr::{Expr, ExprId, Func};
use tegula_ir::graph::{Graph, Layout, Node, Op, ValueId};
use tegula_ir::scalar::Elem;
use tegula_ir::target::Isa;

use super::prepare::Fixed;
use super::tables::{Table, Tables, sharers};
use crate::analysis::{self, Facts};
use crate::fuse::register_tile;
use crate::rewrite::{Rewriter, rewrite};

/// A copy made in each run must be read this many times.
const FEWEST_USES: f64 = 12.0;
/// The width of the panels of an operand that is broadcast.
const NARROW: u16 = 4;
const FEWEST_TERMS: f64 = 8.0;
/// A load in an outer reduction may go lane by lane if one in an inner one is made so many times as often.
const SELDOM: f64 = 16.0;
/// A block of a larger tensor is copied if the product has so many terms and rows.
const LARGE_BLOCK: f64 = 64.0;

/// A load that could read panels.
struct Operand {
    load: ExprId,
    /// The axis of the result that would run along a panel, and the tensor's axis that it subscripts.
    axis: usize,
    across: usize,
}

/// Copies an operand whose last subscript is the last axis plus something, as in `b[k, 512 + j]`. Only a
/// subscript that is an axis alone can be packed, and packing absorbs the copy.
pub fn gather_blocks(graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
    let (func, rank) = (analysis::func(&node), analysis::extents(graph, &node).len());
    if !matches!(node.op, Op::Map(_)) || !analysis::has_loops(func) || rank < 2 {
        return out.push(node);
    }
    let (facts, mut tables) = (Facts::of_node(graph, &node), Tables::default());
    for (e, arg, mode, index) in analysis::loads(func) {
        let is_shifted = |&e: &ExprId| facts.free.has_axis(e, rank - 1) && !matches!(func[e], Expr::Var(_));
        if mode.is_none()
            && index.last().is_some_and(is_shifted)
            && is_linear(func, index)
            && facts.weight(e).min(sharers(graph, &node, &facts, e).0) >= LARGE_BLOCK
            && let Some(table) = Table::of(graph, &node, &facts, e)
            && table.elements(graph) <= analysis::elements(graph, node.inputs[arg])
        {
            out.push(tables.add(graph, &node, table));
        }
    }
    out.push(tables.finish(graph, node));
}

fn is_linear(func: &Func, index: &[ExprId]) -> bool {
    index
        .iter()
        .all(|&e| analysis::Affine::of(func, e).terms.iter().all(|t| matches!(func[t.0], Expr::Var(_))))
}

pub fn pack(graph: &mut Graph, node: Node, isa: Isa, fixed: &Fixed, out: &mut Vec<Node>) {
    let func = analysis::func(&node);
    if !matches!(node.op, Op::Map(_)) || !analysis::has_loops(func) {
        return out.push(node);
    }
    let facts = Facts::of_node(graph, &node);
    let extents = analysis::extents(graph, &node).to_vec();
    let lanes = i64::from(isa.vector_bits() / 32);
    let operands = operands(graph, &node, &facts, fixed);
    // Lanes go along the result's last axis if that fills them, so that its stores are dense.
    let fills = |axis: usize| graph.dims.upper(&extents[axis]).min(lanes);
    // Any other load along that axis must be dense as it is. A batch's axis is in both factors.
    let heaviest = analysis::loads(func).map(|load| facts.weight(load.0)).fold(1.0, f64::max);
    let counts = |load: ExprId| facts.weight(load) > (heaviest / SELDOM).max(1.0);
    let is_dense = |&axis: &usize| {
        analysis::loads(func).filter(|load| counts(load.0)).all(|(load, .., index)| {
            operands.iter().any(|operand| (operand.load, operand.axis) == (load, axis))
                || index.iter().rev().skip(1).all(|&e| !facts.free.has_axis(e, axis))
        })
    };
    let axes = operands.iter().map(|operand| operand.axis).filter(is_dense);
    let best = axes.max_by_key(|&axis| (fills(axis) * 4 > lanes * 2, axis));
    let Some(axis) = best.filter(|&axis| fills(axis) * 2 >= lanes) else { return out.push(node) };
    let slides_along_later = analysis::loads(func).any(|(load, .., index)| {
        let last = index.last().filter(|_| facts.weight(load) > 1.0);
        last.is_some_and(|&e| {
            (axis + 1..extents.len()).any(|later| facts.free.has_axis(e, later) && fills(later) == lanes)
        })
    });
    if slides_along_later {
        return out.push(node);
    }
    // The other operand is broadcast, and needs a copy only if it would be read down its columns.
    let is_across_rows = |operand: &Operand| matches!(&func[operand.load], Expr::Load { index, .. } if operand.across + 1 == index.len());
    let (mut operands, mut broadcast): (Vec<Operand>, Vec<Operand>) =
        operands.into_iter().partition(|operand| operand.axis == axis);
    let shared = (0..extents.len()).filter(|&row| operands.iter().any(|o| !facts.free.has_axis(o.load, row)));
    let rows = shared.map(|row| graph.dims.upper(&extents[row])).max_by_key(|&rows| rows.min(8)).unwrap_or(1);
    let mut width = register_tile(isa, func.elem(operands[0].load), graph.dims.upper(&extents[axis]), rows).1;
    let is_factor = |load: ExprId| {
        func.iter().any(|(_, expr)| matches!(*expr, Expr::Fma(a, b, _) if a == load || b == load))
    };
    if !operands.iter().all(|operand| is_factor(operand.load)) {
        // Each accumulator needs a second register, for its term.
        width = width.min(lanes as u16 * isa.vector_registers() as u16 / 4);
    }

    broadcast.retain(|operand| {
        width > NARROW
            && is_across_rows(operand)
            && !facts.free.has_axis(operand.load, axis)
            && graph.dims.upper(&extents[operand.axis]) >= 64
    });
    operands.append(&mut broadcast);

    let mut packed = FxHashMap::default();
    for operand in &operands {
        let Expr::Load { arg, index, .. } = &func[operand.load] else { continue };
        let summed = |k: &usize| !facts.free.only_axes(index[*k], extents.len());
        let (mut inner, outer): (Vec<usize>, Vec<usize>) =
            (0..index.len()).filter(|&k| k != operand.across).partition(summed);
        // Binders are numbered from the outermost in.
        inner.sort_by_key(|&k| facts.free.get(index[k]).last());
        let order = [&outer[..], &inner, &[operand.across]].concat();
        let copy = transposed(graph, &node, node.inputs[*arg as usize], &order);
        let width = if operand.axis == axis { width } else { NARROW };
        let outer = outer.len() as u8;
        let layout = Layout::Panels { outer, axis: order.len() as u8 - 1, width: width.into() };
        graph.values[copy.outputs[0]].layout = layout;
        packed.insert(operand.load, (copy.outputs[0], order));
        out.push(copy);
    }
    out.push(rewrite(graph, &node, &|r, from, e| {
        let ((value, order), (.., index)) = (packed.get(&e)?, from.load(e)?);
        let index: Vec<ExprId> = order.iter().map(|&k| r.copy(from, index[k])).collect();
        Some(r.load(*value, None, &index))
    }));
}

fn operands(graph: &Graph, node: &Node, facts: &Facts, fixed: &Fixed) -> Vec<Operand> {
    let func = analysis::func(node);
    let extents = analysis::extents(graph, node);
    let mut operands = Vec::new();
    for (load, arg, mode, index) in analysis::loads(func) {
        let value = node.inputs[arg];
        if mode.is_some()
            || !is_linear(func, index)
            || facts.weight(load) < FEWEST_TERMS
            || func.elem(load) == Elem::Bool
        {
            continue;
        }
        let others = (0..extents.len()).filter(|&axis| !facts.free.has_axis(load, axis));
        let elements: f64 = others.map(|axis| graph.dims.upper(&extents[axis]) as f64).product();
        let own_rounds: f64 = facts.free.get(load).iter().map(|var| facts.rounds[var.index()]).product();
        let uses = elements * (facts.weight(load) / own_rounds).max(1.0);
        let reads = analysis::volume(&graph.dims, extents) * facts.weight(load);
        let size = analysis::elements(graph, value);
        if if fixed.has(graph, value) {
            reads * 2.0 < size
        } else {
            reads < FEWEST_USES * size || uses < FEWEST_USES
        } {
            continue;
        }
        for (across, &e) in index.iter().enumerate() {
            let Some(axis) = analysis::as_axis(func, e, extents.len()) else { continue };
            let in_range = func.iter().flat_map(|(_, expr)| expr.binders()).any(|binder| {
                facts.free.has_axis(binder.start, axis) || facts.free.has_axis(binder.end, axis)
            });
            let elsewhere = index.iter().filter(|&&e| facts.free.has_axis(e, axis)).count() > 1;
            let in_reduction = facts
                .free
                .get(load)
                .iter()
                .all(|var| var.index() < extents.len() || facts.rounds[var.index()] > 1.0);
            if !in_range && !elsewhere && in_reduction {
                operands.push(Operand { load, axis, across });
            }
        }
    }
    operands
}

/// A map that copies `value`, with its axes in this order.
fn transposed(graph: &mut Graph, like: &Node, value: ValueId, order: &[usize]) -> Node {
    let shape: Vec<_> = order.iter().map(|&k| graph.values[value].ty.shape[k].clone()).collect();
    let mut r = Rewriter::new(graph, &shape, 0);
    let mut index = r.axes();
    order.iter().zip(r.axes()).for_each(|(&k, axis)| index[k] = axis);
    let element = r.load(value, None, &index);
    r.finish_part(&[element], like)
}
