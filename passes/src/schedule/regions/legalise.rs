//! Adds the kernels that buffers need: for views that are no plain range of bytes, and for undo.

use std::sync::Arc;

use cranelift_entity::EntityRef;
use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};
use tegula_ir::attrs::Side;
use tegula_ir::expr::{Expr, ExprId, FuncBuilder, VarId};
use tegula_ir::graph::{Body, Graph, Layout, Map, Node, Op, Scatter, Type, ValueId};
use tegula_ir::scalar::{BinOp, Elem, Scalar};
use tegula_ir::size::Size;

use super::Origins;
use crate::analysis;

/// Gives everything but the CPU's kernels a dense copy of each pitched input.
pub fn copy_pitched_inputs(graph: &mut Graph, main: &mut Body) {
    let mut pitched = graph.inputs.clone();
    pitched.retain(|&input| matches!(graph.values[input].layout, Layout::Pitched(_)));
    let mut dense = FxHashMap::default();
    for &input in &pitched {
        let value = graph.values[input].clone();
        dense.insert(input, graph.computed(value.name, value.ty, value.span));
    }
    let mut used = FxHashSet::default();
    replace(main, &dense, false, &mut used);
    let copy = |input: ValueId| {
        let (op, span) = (slice_map(&graph.values[input].ty, &[]), graph.values[input].span);
        Node { op, inputs: vec![input], outputs: vec![dense[&input]], attrs: Arc::default(), span }
    };
    main.nodes.splice(0..0, pitched.into_iter().rev().filter(|input| used.contains(input)).map(copy));
}

/// Replaces uses of values, in the CPU's kernels only if `everywhere`, and notes which were `used`.
fn replace(
    body: &mut Body,
    by: &FxHashMap<ValueId, ValueId>,
    everywhere: bool,
    used: &mut FxHashSet<ValueId>,
) {
    let within = |values: &mut [ValueId], used: &mut FxHashSet<ValueId>| {
        for value in values {
            used.extend(by.get(value).map(|&new| std::mem::replace(value, new)));
        }
    };
    within(&mut body.results, used);
    for node in &mut body.nodes {
        if everywhere || !matches!(node.op, Op::Map(_) | Op::Scan(_)) || node.attrs.side == Side::Gpu {
            within(&mut node.inputs, used);
        }
        let everywhere = everywhere || matches!(node.op, Op::Extern(_));
        node.op.bodies_mut().into_iter().for_each(|nested| replace(nested, by, everywhere, used));
    }
}

/// Turns slices and joins along per-run axes into kernels. Each one that is left is a fixed fraction
/// of its tensor, so parts overlap in every run or in none.
pub fn expand_per_run_views(graph: &mut Graph, body: &mut Body) {
    let per_run = |ty: &Type, depth: usize| ty.shape[..depth].iter().any(|size| size.as_const().is_none());
    for mut node in std::mem::take(&mut body.nodes) {
        node.op.bodies_mut().into_iter().for_each(|nested| expand_per_run_views(graph, nested));
        match &node.op {
            Op::Slice(at) if per_run(&graph.values[node.inputs[0]].ty, at.len()) => {
                node.op = slice_map(&graph.values[node.outputs[0]].ty, at);
                body.nodes.push(node);
            }
            Op::Join(parts)
                if parts.first().is_some_and(|at| per_run(&graph.values[node.outputs[0]].ty, at.len())) =>
            {
                let joined = graph.values[node.outputs[0]].clone();
                let mut target = node.inputs[parts.len()];
                for (k, (at, &part)) in parts.iter().zip(&node.inputs).enumerate() {
                    let output = if k + 1 == parts.len() {
                        node.outputs[0]
                    } else {
                        graph.computed(joined.name.clone(), joined.ty.clone(), joined.span)
                    };
                    let (op, attrs) = (part_scatter(&graph.values[part].ty, at), node.attrs.clone());
                    let inputs = vec![target, part];
                    body.nodes.push(Node { op, inputs, outputs: vec![output], attrs, span: node.span });
                    target = output;
                }
            }
            _ => body.nodes.push(node),
        }
    }
}

/// The subscripts `at`, and then each axis of `part`.
fn subscripts(func: &mut FuncBuilder, part: &Type, at: &[u32]) -> Vec<ExprId> {
    let mut index: Vec<_> = at.iter().map(|&i| func.int(i.into())).collect();
    index.extend((0..part.shape.len()).map(|axis| func.axis(axis)));
    index
}

fn slice_map(part: &Type, at: &[u32]) -> Op {
    let mut func = FuncBuilder::new(part.shape.len());
    let index = subscripts(&mut func, part, at);
    let results = vec![func.load(0, part.elem, None, index.into())];
    Op::Map(Map { func: func.finish(), results })
}

fn part_scatter(part: &Type, at: &[u32]) -> Op {
    let mut func = FuncBuilder::new(part.shape.len());
    let index = subscripts(&mut func, part, at);
    let value = func.load(1, part.elem, None, index[at.len()..].into());
    Op::Scatter(Scatter { func: func.finish(), extents: part.shape.clone(), index, value, combine: None })
}

/// Before each scatter into a state, adds a map of the positions that it writes, where logging those
/// over `rounds` runs of `body` costs less than saving the target. Notes them by the scatter's output.
pub fn add_positions(
    graph: &mut Graph,
    body: &mut Body,
    origins: &Origins,
    rounds: u64,
    positions: &mut FxHashMap<ValueId, ValueId>,
) {
    for mut node in std::mem::take(&mut body.nodes) {
        let inner =
            if let Op::Repeat(repeat) = &node.op { rounds.saturating_mul(repeat.max_rounds) } else { rounds };
        for nested in node.op.bodies_mut() {
            add_positions(graph, nested, origins, inner, positions);
        }
        if let Op::Scatter(scatter) = &node.op
            && origins.is_in_state(graph, node.inputs[0])
        {
            let target = graph.values[node.inputs[0]].ty.clone();
            let count = |shape: &[Size]| analysis::volume(&graph.dims, shape);
            let element = target.elem.bytes() as f64;
            if rounds as f64 * count(&scatter.extents) * (8.0 + element) < count(&target.shape) * element {
                let name = format!("{}.written", graph.values[node.outputs[0]].name).into();
                let output =
                    graph.computed(name, Type { elem: Elem::I64, shape: scatter.extents.clone() }, node.span);
                positions.insert(node.outputs[0], output);
                let (op, args) = position_map(scatter, &target);
                let inputs = args.into_iter().map(|arg| node.inputs[arg as usize]).collect();
                let attrs = node.attrs.clone();
                body.nodes.push(Node { op, inputs, outputs: vec![output], attrs, span: node.span });
            }
        }
        body.nodes.push(node);
    }
}

/// The row-major position of each of a scatter's writes, or -1 where it is dropped, and which of the
/// scatter's inputs that reads.
fn position_map(scatter: &Scatter, target: &Type) -> (Op, IndexSet<u32>) {
    let mut func = FuncBuilder::new(0);
    for var in 0..scatter.func.var_count() {
        func.var(scatter.func.var_elem(VarId::new(var)));
    }
    let mut args = IndexSet::new();
    let live = scatter.func.reachable(scatter.index.iter().copied());
    let mut copies: FxHashMap<ExprId, ExprId> = FxHashMap::default();
    for ((id, expr), _) in scatter.func.iter().zip(live).filter(|(_, live)| *live) {
        let mut copy = expr.map(|operand| copies[&operand]);
        if let Expr::Load { arg, .. } = &mut copy {
            *arg = args.insert_full(*arg).0 as u32;
        }
        copies.insert(id, func.typed(copy, scatter.func.elem(id)));
    }
    let wide = |func: &mut FuncBuilder, e| {
        if func.elem(e) == Elem::I64 { e } else { func.add(Expr::Cast(Elem::I64, e)) }
    };
    let zero = func.add(Expr::Const(Scalar::zero(Elem::I64)));
    let (mut position, mut inside) = (zero, func.add(Expr::Const(Scalar::bool(true))));
    for (index, extent) in scatter.index.iter().zip(&target.shape) {
        let extent = func.size(extent);
        let (index, extent) = (wide(&mut func, copies[index]), wide(&mut func, extent));
        let mut binary = |op, a, b| func.add(Expr::Binary(op, a, b));
        let (low, high) = (binary(BinOp::Le, zero, index), binary(BinOp::Lt, index, extent));
        let within = binary(BinOp::And, low, high);
        inside = binary(BinOp::And, inside, within);
        let scaled = binary(BinOp::Mul, position, extent);
        position = binary(BinOp::Add, scaled, index);
    }
    let none = func.add(Expr::Const(Scalar::int(Elem::I64, -1)));
    let results = vec![func.add(Expr::Select(inside, position, none))];
    (Op::Map(Map { func: func.finish(), results }), args)
}
