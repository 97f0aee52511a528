//! Rewrites the forward nodes that a gradient passes through. Each unbounded value gets a box, since its
//! cotangent needs one. Each reduction, and each operation that its user repeats, gets a map of its own:
//! the backward nodes then read its result, and its cotangent is summed before it is passed on.

use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};

use super::emit::{is_storable, or_zero};
use super::{Activity, Request, replace};
use crate::analysis::{self, Affine, FreeVars};
use crate::expr::{Carried, Expr, ExprId, VarId};
use crate::graph::{Graph, Node, Op, ValueId};
use crate::kernel::StageKind;
use crate::rewrite::{Boxes, Import, Rewriter, TooLong, copy_all, deep, rewrite};
use crate::scalar::{BinOp, Scalar};
use crate::size::Size;

/// An operation that is no reduction is stored if each of its results is used this many times.
const OFTEN: f64 = 8.0;

/// Gives the activity of the nodes as it leaves them.
pub fn prepare(graph: &mut Graph, bodies: &mut [Vec<Node>], request: &Request) -> Result<Activity, TooLong> {
    let activity = |graph: &Graph, bodies: &[Vec<Node>]| {
        Activity::of(graph, bodies.iter().flatten(), request.with_respect_to)
    };
    let mut active = activity(graph, bodies);
    if bound(graph, bodies, passed(bodies, &active, request.loss))? {
        active = activity(graph, bodies);
    }
    let passed = passed(bodies, &active, request.loss);
    expand(bodies, &mut |node, out| match passed.contains(&node.outputs[0]) {
        true => {
            let node = as_scan(graph, &node).unwrap_or(node);
            hoist(graph, node, &active, out)
        }
        false => out.push(node),
    });
    Ok(activity(graph, bodies))
}

/// Visits nodes from last to first, each before those in its branches.
fn backwards<'a>(nodes: &'a [Node], visit: &mut impl FnMut(&'a Node)) {
    for node in nodes.iter().rev() {
        visit(node);
        if let Op::When { then, otherwise } = &node.op {
            [otherwise, then].into_iter().for_each(|branch| deep(|| backwards(&branch.nodes, visit)));
        }
    }
}

/// Replaces each map, scan and scatter, those in branches too, by what `expansion` adds to a list.
fn expand(bodies: &mut [Vec<Node>], expansion: &mut dyn FnMut(Node, &mut Vec<Node>)) {
    for nodes in bodies {
        for mut node in std::mem::take(nodes) {
            if let Op::When { then, otherwise } = &mut node.op {
                for branch in [then, otherwise] {
                    deep(|| expand(std::slice::from_mut(&mut branch.nodes), expansion));
                }
            }
            if node.op.func().is_some() { expansion(node, nodes) } else { nodes.push(node) }
        }
    }
}

/// The first output of each node that the gradient may pass through.
fn passed(bodies: &[Vec<Node>], active: &Activity, loss: ValueId) -> FxHashSet<ValueId> {
    let (mut needed, mut passed) = (FxHashSet::from_iter([loss]), FxHashSet::default());
    for nodes in bodies.iter().rev() {
        backwards(nodes, &mut |node| {
            if node.outputs.iter().any(|output| needed.contains(output) && active.has(*output)) {
                passed.insert(node.outputs[0]);
                needed.extend(
                    node.inputs.iter().chain(node.op.bodies().into_iter().flat_map(|body| &body.results)),
                );
            }
        });
    }
    passed
}

/// Has the `passed` nodes read bounded copies of unbounded values, which later statements may still read
/// anywhere. False if they read none.
fn bound(
    graph: &mut Graph,
    bodies: &mut [Vec<Node>],
    mut passed: FxHashSet<ValueId>,
) -> Result<bool, TooLong> {
    let mut read = FxHashSet::default();
    for nodes in bodies.iter().rev() {
        backwards(nodes, &mut |node| {
            if node.outputs.iter().any(|output| passed.contains(output) || read.contains(output)) {
                read.extend(node.inputs.iter().copied().filter(|&input| graph.values[input].unbounded != 0));
            }
        });
    }
    if read.is_empty() {
        return Ok(false);
    }
    let mut copies = FxHashMap::default();
    expand(bodies, &mut |mut node, out| {
        if node.outputs.iter().any(|output| read.contains(output)) {
            passed.remove(&node.outputs[0]);
            out.push(node.clone());
            for output in &mut node.outputs {
                let copy = graph.values.push(graph.values[*output].clone());
                copies.insert(std::mem::replace(output, copy), copy);
            }
            passed.insert(node.outputs[0]);
        }
        if passed.contains(&node.outputs[0]) {
            replace(&mut node.inputs, &copies);
        }
        out.push(node);
    });
    let is_passed = |node: &Node| node.op.func().is_some() && passed.contains(&node.outputs[0]);
    let mut boxes = Boxes::default();
    for nodes in bodies.iter().rev() {
        backwards(nodes, &mut |node| _ = is_passed(node).then(|| boxes.infer(graph, node)));
    }
    expand(bodies, &mut |node, out| {
        out.extend(if is_passed(&node) { boxes.apply(graph, node) } else { Some(node) })
    });
    boxes.finish().map(|()| true)
}

/// The scan that a map is, if each element loops over the steps up to its own. A scan with an unbounded
/// axis takes that form.
fn as_scan(graph: &mut Graph, node: &Node) -> Option<Node> {
    let Op::Map(map) = &node.op else { return None };
    let func = &map.func;
    let Expr::Pick(of, _) = func[map.results[0]] else { return None };
    let Expr::Loop(steps) = &func[of] else { return None };
    let shape = analysis::extents(graph, node).to_vec();
    let mut end = Affine::of(func, steps.counter.end);
    let &[(own, sign @ (1 | -1))] = &end.take(|e, _| !matches!(func[e], Expr::Dim(_))).terms[..] else {
        return None;
    };
    let axis = analysis::as_axis(func, own, shape.len())?;
    let free = FreeVars::of(func);
    let is_scan = map
        .results
        .iter()
        .map(|&e| &func[e])
        .cloned()
        .eq((0..).map(|k| Expr::Pick(of, k)).take(steps.carried.len()))
        && func.as_const(steps.proceed) == Some(Scalar::bool(true))
        && func.as_int(steps.counter.start) == Some(0)
        && end.as_size(func)? == if sign == 1 { Size::from(1) } else { shape[axis].clone() }
        && steps.carried.iter().all(|c| !free.has_axis(c.init, axis) && !free.has_axis(c.next, axis));
    is_scan.then(|| {
        let mut r = Rewriter::like(graph, node);
        let axes = r.axes();
        let from = &mut Import::new(node, &axes, &copy_all);
        let end = r.copy(from, steps.counter.end);
        from.vars.insert(steps.counter.var, r.with(BinOp::Sub, end, 1));
        let carried: Vec<Carried> = r.copy_carried(from, &steps.carried);
        r.finish(StageKind::Scan { axis, reverse: sign < 0, carried }, node.outputs.clone(), node)
    })
}

/// The first value and the extent of each variable whose range is the same everywhere.
fn fixed_ranges(graph: &mut Graph, node: &Node) -> FxHashMap<VarId, (Size, Size)> {
    let (func, extents) = (analysis::func(node), analysis::extents(graph, node).to_vec());
    let mut bounds = analysis::bounds(&graph.dims, func, &extents);
    let mut ranges: FxHashMap<_, _> = extents
        .into_iter()
        .enumerate()
        .map(|(axis, extent)| (VarId::axis(axis), (Size::from(0), extent)))
        .collect();
    for binder in func.iter().flat_map(|(_, expr)| expr.binders()) {
        let [start, end] = [binder.start, binder.end].map(|e| bounds.interval(func, &mut graph.dims, e));
        if let (Some(start), Some(end)) = (start.as_exact(), end.as_exact()) {
            ranges.insert(binder.var, (start.clone(), graph.dims.at_least_zero(&(end.clone() - start))));
        }
    }
    ranges
}

fn hoist(graph: &mut Graph, node: Node, active: &Activity, out: &mut Vec<Node>) {
    let (func, ranges) = (analysis::func(&node), fixed_ranges(graph, &node));
    let (free, active, roots) = (FreeVars::of(func), active.exprs(&node), analysis::kind(&node).roots());
    let shape =
        |vars: &[VarId]| vars.iter().map(|var| Some(ranges.get(var)?.1.clone())).collect::<Option<Vec<_>>>();
    let live = func.reachable(roots.iter().copied());

    // Storing what reads through a sliding window would store each element many times.
    let mut slides = vec![false; func.len()];
    let mut is_repeated = vec![false; func.len()];
    for (e, expr) in func.iter().filter(|(e, _)| live[e.index()]) {
        slides[e.index()] = match expr {
            Expr::Load { index, .. } => index.iter().any(|&e| free.get(e).len() > 1),
            Expr::Reduce { .. } => false,
            _ => expr.operands().iter().any(|a| slides[a.index()]),
        };
        for a in expr.operands() {
            let around = free.get(e).iter().copied().chain(expr.binders().iter().map(|binder| binder.var));
            let others: Vec<VarId> = around.filter(|&var| !free.has(a, var)).collect();
            is_repeated[a.index()] |=
                shape(&others).is_none_or(|shape| analysis::volume(&graph.dims, &shape) >= OFTEN);
        }
    }
    // The backward nodes find which write won by comparing, so they must see the very same values.
    let is_compared = |e| matches!(&node.op, Op::Scatter(s) if s.value == e && matches!(s.combine, Some(BinOp::Max | BinOp::Min)));
    let is_result = |e| matches!(node.op, Op::Map(_)) && roots.contains(&e);

    let mut parts: FxHashMap<ExprId, ValueId> = FxHashMap::default();
    let read = |parts: &FxHashMap<ExprId, ValueId>, r: &mut Rewriter, from: &Import, e: ExprId| {
        let value = *parts.get(&e)?;
        let index: Vec<_> =
            free.get(e).iter().map(|var| r.plus(from.vars[var], &-ranges[var].0.clone())).collect();
        Some(r.load(value, None, &index))
    };
    let binders: Vec<VarId> = func.iter().flat_map(|(_, expr)| analysis::bound_vars(expr)).collect();
    for (e, expr) in func.iter().filter(|(e, _)| live[e.index()]) {
        let is_worth = match expr {
            Expr::Reduce { .. } => !is_result(e),
            Expr::Load { .. } | Expr::Var(_) | Expr::Const(_) => false,
            _ => is_compared(e) || active[e.index()] && is_repeated[e.index()] && !slides[e.index()],
        };
        let Some(shape) = shape(free.get(e)).filter(|shape| is_worth && is_storable(graph, shape)) else {
            continue;
        };
        // A load is proved only where nothing around it is empty.
        let may_be_empty = |var: &VarId| ranges.get(var).is_none_or(|range| graph.dims.lower(&range.1) < 1);
        let is_unproved = ranges.keys().chain(&binders).any(|var| !free.has(e, *var) && may_be_empty(var));
        let rule = |r: &mut Rewriter, from: &mut Import, e| {
            read(&parts, r, from, e).or_else(|| if is_unproved { or_zero(r, from, e) } else { None })
        };
        let mut r = Rewriter::new(graph, &shape, 0);
        let from = &mut Import::new(&node, &[], &rule);
        for (var, axis) in free.get(e).iter().zip(r.axes()) {
            from.vars.insert(*var, r.plus(axis, &ranges[var].0));
        }
        let result = r.copy(from, e);
        let part = r.finish_part(&[result], &node);
        parts.insert(e, part.outputs[0]);
        out.push(part);
    }
    let rest = (!parts.is_empty()).then(|| rewrite(graph, &node, &|r, from, e| read(&parts, r, from, e)));
    out.push(rest.unwrap_or(node));
}
