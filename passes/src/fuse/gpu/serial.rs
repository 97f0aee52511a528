//! Spreads what the language defines in an order, scans and scatters, as far as that order allows.

use cranelift_entity::EntityRef;
use tegula_ir::expr::{Expr, ExprId};
use tegula_ir::gpu::{Form, Prefix, WORD, Writes};
use tegula_ir::graph::{Graph, Op, Scan, Scatter};
use tegula_ir::scalar::BinOp;
use tegula_ir::size::Size;

use super::{Def, MEETING, Spread, TOO_LONG, workgroup_for};
use crate::analysis::gpu::{ELEMENT_ROUNDS, Gpu, INVOCATION_ROUNDS, LANES, Obstacle, power_below};
use crate::analysis::{self, Affine};

/// A shorter line is not worth a parallel scan.
const SHORTEST_PREFIX: f64 = 64.0;
/// The most turns of a workgroup over its block of a line, and over the totals of the blocks before.
const MOST_TURNS: f64 = 4096.0;
/// So few writes are made in order sooner than ranked.
const FEW_WRITES: f64 = 32.0;
/// The instructions of an atomic operation.
const ATOMIC: f64 = 32.0;

pub(super) fn scan(graph: &Graph, def: &Def, gpu: &Gpu) -> Result<Spread, Obstacle> {
    let Op::Scan(scan) = &def.node.op else { unreachable!("the node is a scan") };
    let mut others = analysis::extents(graph, &def.node).to_vec();
    let own = vec![others.remove(scan.axis)];
    let [lines, length] = [&others, &own].map(|shape| analysis::volume(&graph.dims, shape));
    let is_long = length >= SHORTEST_PREFIX && (lines < LANES || scan.axis == others.len());
    let invocations = gpu.invocations.min(power_below(length));
    let turns = (length / invocations as f64).ceil();
    // Many lines keep the GPU busy as they are. Few are cut into blocks.
    let blocks = (4.0 * LANES / (lines * invocations as f64)).min(turns / 4.0).floor().max(1.0);
    let turns = (turns / blocks).ceil().min(MOST_TURNS);
    let block = turns as i64 * invocations;
    let blocks = (length / block as f64).ceil();
    let fits = blocks <= MOST_TURNS * invocations as f64 && gpu.pieces(lines * blocks * WORD as f64) == 1;
    if let Some((op, term)) = associative(scan, def).filter(|_| is_long && fits) {
        let instructions = turns * (2.0 * def.cost(|_| false) + MEETING * f64::from(invocations.ilog2()));
        let form = Form::Prefix(Prefix { op, term, block });
        return Ok(Spread::new(graph, form, invocations, vec![(others, 1), (own, block)], instructions));
    }
    let steps =
        def.loops.are_short().then(|| INVOCATION_ROUNDS / (2.0 + def.loops.rounds(1))).ok_or(TOO_LONG)?;
    let (form, invocations) =
        (Form::Lines { steps: steps.min(ELEMENT_ROUNDS) as i64 }, workgroup_for(lines, gpu));
    Ok(Spread::new(graph, form, invocations, vec![(others, invocations)], length * def.cost(|_| false)))
}

/// The operation and the term of a scan that gives the same values in any grouping. A float sum does not.
fn associative(scan: &Scan, def: &Def) -> Option<(BinOp, ExprId)> {
    let (func, &[carried]) = (&scan.func, &scan.carried[..]) else { return None };
    let Expr::Binary(op, a, b) = func[carried.next] else { return None };
    let is_exact = match op {
        BinOp::Min | BinOp::Max | BinOp::And | BinOp::Or | BinOp::Xor => true,
        BinOp::Add | BinOp::Mul => func.elem(a).is_int(),
        _ => false,
    };
    let is_term = |&(before, term): &(ExprId, ExprId)| {
        func[before] == Expr::Var(carried.var) && !def.facts.free.has(term, carried.var)
    };
    let (_, term) = [(a, b), (b, a)].into_iter().find(is_term)?;
    (is_exact && !analysis::has_loops(func)).then_some((op, term))
}

pub(super) fn scatter(graph: &Graph, def: &Def, gpu: &Gpu) -> Result<Spread, Obstacle> {
    let Op::Scatter(scatter) = &def.node.op else { unreachable!("the node is a scatter") };
    let target = &graph.values[def.node.outputs[0]].ty.shape;
    let [writes, bins] = [&scatter.extents, target].map(|shape| analysis::volume(&graph.dims, shape));
    let (rounds, cost) =
        (def.loops.are_short().then(|| 2.0 + def.loops.rounds(1)).ok_or(TOO_LONG)?, def.cost(|_| false));
    let has_ranks = bins * WORD as f64 <= gpu.binding_bytes.min(gpu.buffer_bytes) as f64;
    let spread = |how, each: i64, instructions| {
        let invocations = if each > 1 { gpu.invocations } else { workgroup_for(writes, gpu) };
        let grid = vec![(scatter.extents.clone(), invocations * each)];
        Ok(Spread::new(graph, Form::Scatter(how), invocations, grid, instructions))
    };
    let is_small = bins * WORD as f64 <= gpu.workgroup_bytes as f64 && writes >= 8.0 * bins.max(512.0);
    // Each workgroup makes several writes for every element of its copy.
    let each = (4.0 * bins / gpu.invocations as f64).clamp(16.0, 64.0).min(ELEMENT_ROUNDS / rounds) as i64;
    let is_few = writes <= FEW_WRITES || scatter.combine.is_none() && !has_ranks;
    if are_distinct(graph, scatter, def) {
        spread(Writes::Distinct, 1, cost)
    } else if is_few && writes * rounds <= INVOCATION_ROUNDS {
        Ok(Spread::new(graph, Form::Scatter(Writes::Serial), 1, Vec::new(), writes * cost))
    } else if scatter.combine.is_none() {
        let why = "its target is too large for a GPU to find the last write to each element";
        if has_ranks { spread(Writes::Ranked, 1, 3.0 * cost + 2.0 * ATOMIC) } else { Err(why) }
    } else if is_small && each > 1 {
        spread(Writes::Private { each }, each, each as f64 * (cost + ATOMIC / 2.0))
    } else {
        spread(Writes::Atomic, 1, cost + ATOMIC)
    }
}

/// Whether the element that a write goes to tells which write it is.
fn are_distinct(graph: &Graph, scatter: &Scatter, def: &Def) -> bool {
    let (func, rank) = (&scatter.func, scatter.extents.len());
    let span = |extent: &Size| graph.dims.upper(extent) - 1;
    let mut known: Vec<bool> = scatter.extents.iter().map(|extent| span(extent) <= 0).collect();
    for &e in scatter.index.iter().cycle().take(rank * scatter.index.len()) {
        // The axes that are left must be the digits of a number, to which known things are added.
        let mut form = Affine::of(func, e);
        form.take(|term, _| def.facts.free.get(term).iter().all(|var| known[var.index()]));
        form.terms.sort_by_key(|term| term.1.abs());
        let digits = form.terms.iter().try_fold(0, |reach: i64, &(term, k)| {
            let axis = analysis::as_axis(func, term, rank).filter(|_| k.abs() > reach)?;
            Some(reach + k.abs() * span(&scatter.extents[axis])).filter(|&reach| reach < 1 << 32)
        });
        let axes = form.terms.iter().filter_map(|term| analysis::as_axis(func, term.0, rank));
        axes.filter(|_| digits.is_some()).for_each(|axis| known[axis] = true);
    }
    known.into_iter().all(|known| known)
}
