//! Splits long reductions into blocks, whose partial results a second node folds in order.
//!
//! The blocks depend on the sizes alone, so the bits do not depend on how many workers there are.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use smallvec::smallvec;
use tegula_ir::expr::{Binder, Expr, ExprId};
use tegula_ir::graph::{Graph, Layout, Node, Op};
use tegula_ir::scalar::{BinOp, Mode, Reducer};
use tegula_ir::size::Size;

use crate::analysis::{self, Facts};
use crate::rewrite::{Import, Rewriter, copy_all, rewrite};

/// With fewer elements than this, a node cannot keep many workers busy.
const FEW_ELEMENTS: f64 = 64.0;
/// The terms of a block, and of the shortest reduction that is split.
const BLOCK_TERMS: f64 = 8192.0;
const LONG: f64 = 32768.0;
/// A walk down the columns of more elements than this goes a few rows at a time, since that is how
/// many streams the caches can follow.
const LARGE: f64 = 524288.0;
const STREAMS: i64 = 16;
/// A contraction goes in blocks of which a panel takes so much, if it would take more than twice that.
/// The one in use and the next then share the second cache with the rows that pass them.
const SLAB_BYTES: f64 = 131072.0;

pub fn split_reductions(graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
    split_in_blocks(graph, node, out, &block_length);
}

/// Gives the rounds in each block of a reduction that is to be split.
type BlockLength<'a> = &'a dyn Fn(&Graph, &Node, &Facts, ExprId) -> Option<i64>;

pub fn split_in_blocks(graph: &mut Graph, node: Node, out: &mut Vec<Node>, block_length: BlockLength) {
    let func = analysis::func(&node);
    if !matches!(node.op, Op::Map(_)) || !analysis::has_loops(func) {
        return out.push(node);
    }
    let facts = Facts::of_node(graph, &node);
    let mut partials = FxHashMap::default();
    for (e, _) in func.iter() {
        if let Some(partial) =
            block_length(graph, &node, &facts, e).and_then(|block| partial(graph, &node, e, block))
        {
            partials.insert(e, partial.outputs.clone());
            out.push(partial);
        }
    }
    if partials.is_empty() {
        return out.push(node);
    }
    out.push(rewrite(graph, &node, &|r, from, e| {
        let (values, &Expr::Reduce { op, .. }) = (partials.get(&e)?, &from.func[e]) else { return None };
        let blocks = r.graph.values[values[0]].ty.shape[0].clone();
        let (start, end, axes) = (r.int(0), r.size(&blocks), r.axes());
        let (binder, block) = r.binder(start, end);
        let term = r.load(values[0], None, &[&[block], &axes[..]].concat());
        let total = r.add(Expr::Reduce { op, binders: smallvec![binder], term });
        let Some(&places) = values.get(1) else { return Some(total) };
        let place = r.load(places, Some(Mode::Clamp), &[&[total], &axes[..]].concat());
        let none = r.with(BinOp::Lt, total, 0);
        Some(r.add(Expr::Select(none, total, place)))
    }));
}

/// How many rounds of its first binder a block of the reduction `e` should have, if it is to be split.
fn block_length(graph: &Graph, node: &Node, facts: &Facts, e: ExprId) -> Option<i64> {
    let func = analysis::func(node);
    let extents = analysis::extents(graph, node);
    let Expr::Reduce { binders, .. } = &func[e] else { return None };
    if !facts.free.only_axes(e, extents.len()) || extents.len() >= 8 {
        return None;
    }
    let (elements, terms) = (analysis::volume(&graph.dims, extents), facts.terms(binders));
    let rounds = facts.rounds[binders[0].var.index()];
    let panels = node.inputs.iter().filter_map(|&input| match graph.values[input].layout {
        Layout::Panels { width, .. } => Some(f64::from(width) * graph.values[input].ty.elem.bytes() as f64),
        _ => None,
    });
    if let Some(width) = panels.reduce(f64::max) {
        let blocks = (terms * width / SLAB_BYTES).ceil().min(rounds);
        let is_reused = elements * func.elem(e).bytes() as f64 >= 8.0 * width && extents.len() > 1;
        return (terms * width > 2.0 * SLAB_BYTES && blocks > 1.0 && is_reused)
            .then(|| (rounds / blocks).ceil() as i64);
    }
    let walks_columns = analysis::loads(func).any(|(load, .., index)| {
        let is_large = |axis: usize| graph.dims.upper(&extents[axis]) > 1;
        let (Some(&last), Some(axis)) = (index.last(), extents.len().checked_sub(1)) else { return false };
        facts.free.get(last) == [tegula_ir::expr::VarId::axis(axis)]
            && graph.dims.upper(&extents[axis]) >= 4 * STREAMS
            && index.iter().any(|&e| func[e] == Expr::Var(binders[0].var))
            && (0..extents.len()).all(|axis| facts.free.has_axis(load, axis) || !is_large(axis))
    });
    if walks_columns && binders.len() == 1 && elements * terms >= LARGE && rounds >= 4.0 * STREAMS as f64 {
        Some(STREAMS.max(rounds as i64 / 4096))
    } else if elements < FEW_ELEMENTS && terms >= LONG && rounds >= 2.0 {
        let least = if binders.len() > 1 && rounds >= 64.0 { 4.0 } else { 1.0 };
        Some((BLOCK_TERMS * rounds / terms).max(least).max(rounds / 65536.0).ceil() as i64)
    } else {
        None
    }
}

/// A map of the reduction `e` over each block: its value and, for `argmax` and `argmin`, its place.
fn partial(graph: &mut Graph, node: &Node, e: ExprId, block: i64) -> Option<Node> {
    let Expr::Reduce { op, binders, term } = &analysis::func(node)[e] else { return None };
    let mut r = Rewriter::like(graph, node);
    let axes = r.axes();
    let ends = r.copy_each(&mut Import::new(node, &axes, &copy_all), &[binders[0].start, binders[0].end]);
    let (first, end) = (r.as_size(ends[0])?, r.as_size(ends[1])?);
    let length = graph.dims.at_least_zero(&(end - &first));
    let blocks = graph.dims.apply(BinOp::Div, &(length.clone() + (block - 1)), &Size::from(block));
    let shape = [&[blocks], analysis::extents(graph, node)].concat();

    let mut r = Rewriter::new(graph, &shape, 0);
    let axes = r.axes();
    let (zero, first, length) = (r.int(0), r.size(&first), r.size(&length));
    let skipped = r.with(BinOp::Mul, axes[0], block);
    let (start, left) = (r.binary(BinOp::Add, first, skipped), r.binary(BinOp::Sub, length, skipped));
    let rounds = r.with(BinOp::Min, left, block);
    let mut reduce = |op: Reducer| {
        let from = &mut Import::new(node, &axes[1..], &copy_all);
        let (own, counter) = r.binder(zero, rounds);
        from.vars.insert(binders[0].var, r.binary(BinOp::Add, start, counter));
        let rest: Vec<Binder> = binders[1..].iter().map(|binder| r.copy_binder(from, binder)).collect();
        let term = r.copy(from, *term);
        r.add(Expr::Reduce { op, binders: [own].into_iter().chain(rest).collect(), term })
    };
    let results = match op {
        Reducer::ArgMax | Reducer::ArgMin => {
            let (best, place) =
                (reduce(if *op == Reducer::ArgMax { Reducer::Max } else { Reducer::Min }), reduce(*op));
            vec![best, r.binary(BinOp::Add, start, place)]
        }
        _ => vec![reduce(*op)],
    };
    Some(r.finish_part(&results, node))
}
