//! Gives a map's reductions a shape that many invocations can share: one binder, and several passes
//! where there are few elements or very many terms.

use std::iter::once;

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use smallvec::smallvec;
use tegula_ir::expr::{Binder, Expr, ExprId};
use tegula_ir::graph::{Graph, Node, Op};
use tegula_ir::scalar::BinOp;
use tegula_ir::size::Size;

use crate::analysis::gpu::{ELEMENT_ROUNDS, Gpu, LANES, Loops, Outer, Product};
use crate::analysis::{self, Facts};
use crate::rewrite::{Import, Rewriter, copy_all, rewrite};
use crate::simplify::split::split_in_blocks;

/// A reduction of fewer terms keeps its binders, unless it is a contraction.
const FEWEST_FLATTENED: f64 = 128.0;
const MOST_FLATTENED: f64 = (1 << 30) as f64;
/// With fewer elements, neighbouring invocations take neighbouring terms, and not neighbouring elements.
const FEW_ELEMENTS: f64 = 64.0;
/// The terms that an invocation should add at least, if it shares a row, and if it walks a column.
const ROW_TERMS: f64 = 16.0;
const COLUMN_TERMS: f64 = 64.0;
/// The invocations that a split aims at.
const WANTED: f64 = 4.0 * LANES;
/// A contraction of far fewer tiles than this, of `TILE` by `TILE`, is split along its terms, into blocks
/// of at least `BLOCK_TERMS`.
const WANTED_TILES: f64 = 256.0;
const BLOCK_TERMS: f64 = 128.0;
const TILE: f64 = 64.0;
/// The most terms that are stored only so that their own loops can run in parallel.
const MOST_SPREAD: f64 = (1 << 22) as f64;

/// `node`, with the bounds of its loops in their ends, and one binder for each long rectangular reduction.
pub fn straighten(graph: &mut Graph, node: Node) -> Node {
    if !analysis::has_loops(analysis::func(&node)) {
        return node;
    }
    let node = state_bounds(graph, node);
    let (facts, rank) = (Facts::of_node(graph, &node), analysis::extents(graph, &node).len());
    let product = Product::find(graph, &node, &facts).map(|product| product.sum);
    let is_chosen = |e: ExprId| {
        let binders = analysis::func(&node)[e].binders();
        let fewest = if product == Some(e) { 1.0 } else { FEWEST_FLATTENED };
        binders.len() > 1
            && facts.free.only_axes(e, rank)
            && (fewest..MOST_FLATTENED).contains(&facts.terms(binders))
    };
    if !matches!(node.op, Op::Map(_)) || !analysis::func(&node).iter().any(|(e, _)| is_chosen(e)) {
        return node;
    }
    rewrite(graph, &node, &|r, from, e| is_chosen(e).then(|| flatten(r, from, e)).flatten())
}

/// A binder that subscripts an axis with no mode stays on it. Inlining may take that load away, so the
/// binder's ends are made to say so.
fn state_bounds(graph: &mut Graph, node: Node) -> Node {
    let func = analysis::func(&node);
    let mut bounds = analysis::bounds(&graph.dims, func, analysis::extents(graph, &node));
    let (stated, proved) =
        (Facts::of(&mut graph.dims, func, &mut bounds).rounds, Facts::of_node(graph, &node).rounds);
    if stated == proved {
        return node;
    }
    rewrite(graph, &node, &|r, from, e| {
        let Expr::Reduce { op, binders, term } = &from.func[e] else { return None };
        let mut confine = |binder: &Binder| {
            let (mut start, mut end) = (r.copy(from, binder.start), r.copy(from, binder.end));
            let most = proved[binder.var.index()];
            if most < stated[binder.var.index()] {
                (start, end) = (r.with(BinOp::Max, start, 0), r.with(BinOp::Min, end, most as i64));
            }
            let (new, counter) = r.binder(start, end);
            from.vars.insert(binder.var, counter);
            new
        };
        let binders = binders.iter().map(&mut confine).collect();
        let term = r.copy(from, *term);
        Some(r.add(Expr::Reduce { op: *op, binders, term }))
    })
}

/// The start and the length of a binder's range, if they are sizes.
fn range(r: &mut Rewriter, from: &mut Import, binder: &Binder) -> Option<(Size, Size)> {
    let needed = from.func.reachable([binder.start, binder.end]);
    if from.func.iter().any(|(e, expr)| needed[e.index()] && matches!(expr, Expr::Var(_))) {
        return None;
    }
    let [start, end] = [binder.start, binder.end].map(|e| r.copy(from, e));
    let (start, end) = (r.as_size(start)?, r.as_size(end)?);
    let length = r.graph.dims.at_least_zero(&(end - &start));
    Some((start, length))
}

fn flatten(r: &mut Rewriter, from: &mut Import, e: ExprId) -> Option<ExprId> {
    let Expr::Reduce { op, binders, term } = &from.func[e] else { return None };
    let ranges: Vec<(Size, Size)> =
        binders.iter().map(|binder| range(r, from, binder)).collect::<Option<_>>()?;
    let terms = r.graph.dims.product(&ranges.iter().map(|range| range.1.clone()).collect::<Vec<_>>());
    let (zero, end) = (r.int(0), r.size(&terms));
    let (flat, mut rest) = r.binder(zero, end);
    for (at, (binder, (start, length))) in binders.iter().zip(&ranges).enumerate().rev() {
        let (start, length) = (r.size(start), r.size(length));
        let own = if at == 0 { rest } else { r.binary(BinOp::Rem, rest, length) };
        rest = r.binary(BinOp::Div, rest, length);
        from.vars.insert(binder.var, r.binary(BinOp::Add, own, start));
    }
    let term = r.copy(from, *term);
    Some(r.add(Expr::Reduce { op: *op, binders: smallvec![flat], term }))
}

/// Maps that stand for `node`, if one of its reductions is too long for a dispatch or too narrow for a GPU.
pub fn parallelise(
    graph: &mut Graph,
    node: &Node,
    facts: &Facts,
    loops: &Loops,
    gpu: &Gpu,
) -> Option<Vec<Node>> {
    let extents = analysis::extents(graph, node);
    let elements = analysis::volume(&graph.dims, extents);
    if extents.len() >= 8 || elements == 0.0 {
        return None;
    }
    let is_deep = |outer: &&Outer| {
        let is_narrow = elements < FEW_ELEMENTS && elements * outer.first <= MOST_SPREAD;
        outer.each >= if is_narrow { COLUMN_TERMS } else { ELEMENT_ROUNDS / 2.0 }
    };
    if let Some(parts) = loops.outer.iter().filter(is_deep).find_map(|outer| spread(graph, node, outer.e)) {
        return Some(parts);
    }
    let length = |outer: &Outer| match Product::find(graph, node, facts) {
        Some(product) if outer.each == 1.0 => contraction_block(&product),
        _ => block(outer, elements, gpu),
    };
    let reductions = loops.outer.iter().filter(|outer| outer.is_shared);
    let blocks: FxHashMap<ExprId, i64> =
        reductions.filter_map(|outer| Some((outer.e, length(outer)?))).collect();
    if blocks.is_empty() {
        return None;
    }
    let mut parts = Vec::new();
    split_in_blocks(graph, node.clone(), &mut parts, &|_, _, _, e| blocks.get(&e).copied());
    (parts.len() > 1).then_some(parts)
}

/// The rounds in each block of a reduction, if it should have several.
fn block(outer: &Outer, elements: f64, gpu: &Gpu) -> Option<i64> {
    let is_shared = outer.is_rowwise || elements < FEW_ELEMENTS;
    let (lanes, least) = if is_shared { (gpu.invocations as f64, ROW_TERMS) } else { (1.0, COLUMN_TERMS) };
    let wanted =
        (WANTED / (elements * lanes)).min(outer.first / (lanes * (least / outer.each).ceil())).floor();
    // A search takes two loops, and lanes can always step in.
    let needed =
        (outer.first / (gpu.invocations as f64 * (ELEMENT_ROUNDS / 4.0 / outer.each).max(1.0))).ceil();
    let blocks = if wanted >= 4.0 { wanted.max(needed) } else { needed };
    (blocks >= 2.0)
        .then(|| ((outer.first / blocks / lanes).ceil() * lanes) as i64)
        .filter(|&block| (block as f64) < outer.first && block > 1)
}

fn contraction_block(product: &Product) -> Option<i64> {
    let [rows, columns, batch] = product.lengths;
    let tiles = (rows / TILE).ceil() * (columns / TILE).ceil() * batch;
    let wanted = (WANTED_TILES / tiles).min(product.terms / BLOCK_TERMS).floor();
    let blocks = (product.terms / Product::MOST_TERMS).ceil().max(if wanted >= 3.0 { wanted } else { 1.0 });
    (blocks >= 2.0).then(|| (product.terms / blocks / 16.0).ceil() as i64 * 16)
}

/// A map of what the reduction `e` gives for each round of its first binder, and `node` reducing that.
pub fn spread(graph: &mut Graph, node: &Node, e: ExprId) -> Option<Vec<Node>> {
    let Expr::Reduce { op, binders, term } = &analysis::func(node)[e] else { return None };
    let mut r = Rewriter::like(graph, node);
    let axes = r.axes();
    let (start, length) = range(&mut r, &mut Import::new(node, &axes, &copy_all), &binders[0])?;
    let shape: Vec<Size> = analysis::extents(graph, node).iter().cloned().chain([length]).collect();
    if shape.len() > 8 {
        return None;
    }

    let mut r = Rewriter::new(graph, &shape, 0);
    r.reprove = analysis::func(node).iter().any(|(other, expr)| other > e && !expr.binders().is_empty());
    let (mut axes, first) = (r.axes(), r.size(&start));
    let round = axes.pop().expect("an axis was added");
    let from = &mut Import::new(node, &axes, &copy_all);
    from.vars.insert(binders[0].var, r.binary(BinOp::Add, round, first));
    let rest: Vec<Binder> = binders[1..].iter().map(|binder| r.copy_binder(from, binder)).collect();
    let mut result = r.copy(from, *term);
    if !rest.is_empty() {
        result = r.add(Expr::Reduce { op: *op, binders: rest.into(), term: result });
    }
    let part = r.finish_part(&[result], node);
    let rest = rewrite(graph, node, &|r, from, own| {
        let binder = (own == e).then(|| r.copy_binder(from, &binders[0]))?;
        let round = r.binary(BinOp::Sub, from.vars[&binders[0].var], binder.start);
        let index: Vec<ExprId> = r.axes().into_iter().chain(once(round)).collect();
        let term = r.load(part.outputs[0], None, &index);
        Some(r.add(Expr::Reduce { op: *op, binders: smallvec![binder], term }))
    });
    Some(vec![part, rest])
}
