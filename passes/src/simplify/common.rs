//! Computes a costly function of a tensor's elements once, where neighbouring maps each have it written out.
//!
//! A softmax may spell its `exp` in the sum and again in the quotient. Fusion then takes the shared map as it
//! would take a `let`.

use std::sync::Arc;

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use tegula_ir::attrs::{Attrs, Side};
use tegula_ir::expr::{Expr, ExprId, Func, VarId};
use tegula_ir::graph::{Body, Graph, Node, Op, Type, ValueId};
use tegula_ir::kernel::StageKind;
use tegula_ir::size::Size;

use crate::analysis::{self, FreeVars};
use crate::rewrite::{Import, Rewriter, copy_all, rewrite};

const COSTLY: u32 = 12;
const FEWEST_ELEMENTS: f64 = 4096.0;
/// The longest expression that is compared, as a tree.
const MOST_EXPRS: usize = 32;
/// Maps that are more nodes apart than this seldom share a kernel, and memory costs as much as the function.
const NEAR: usize = 8;

/// An expression of a node, as a map over the variables that subscript a tensor in it.
struct Site {
    e: ExprId,
    vars: Vec<VarId>,
    /// It has no output yet.
    map: Node,
    ty: Type,
}

/// The sites of one function.
struct Family {
    first_node: usize,
    sites: usize,
    value: Option<ValueId>,
}

pub fn share_common(graph: &mut Graph) {
    super::with_bodies(graph, share_in);
}

fn share_in(graph: &mut Graph, body: &mut Body) {
    let mut families: Vec<Family> = Vec::new();
    let mut latest: FxHashMap<(Func, Vec<ValueId>, Type, Arc<Attrs>), usize> = FxHashMap::default();
    let mut found: Vec<Vec<(Site, usize)>> = Vec::new();
    for (at, node) in body.nodes.iter_mut().enumerate() {
        node.op.bodies_mut().into_iter().for_each(|inner| share_in(graph, inner));
        let join = |site: Site| {
            let Site { map, ty, .. } = &site;
            let key = (analysis::func(map).clone(), map.inputs.clone(), ty.clone(), map.attrs.clone());
            let family = latest.entry(key).or_insert(families.len());
            if families.get(*family).is_none_or(|family| at - family.first_node > NEAR) {
                *family = families.len();
                families.push(Family { first_node: at, sites: 0, value: None });
            }
            families[*family].sites += 1;
            (site, *family)
        };
        found.push(sites(graph, node).into_iter().map(join).collect());
    }
    for (node, sites) in std::mem::take(&mut body.nodes).into_iter().zip(found) {
        let mut shared = FxHashMap::default();
        for (Site { e, vars, map, ty }, family) in sites {
            if families[family].sites > 1 {
                let value = *families[family].value.get_or_insert_with(|| {
                    let value = graph.computed(graph.values[node.outputs[0]].name.clone(), ty, node.span);
                    body.nodes.push(Node { outputs: vec![value], ..map });
                    value
                });
                shared.insert(e, (value, vars));
            }
        }
        let read = |r: &mut Rewriter, from: &mut Import, e: ExprId| {
            let (value, vars) = shared.get(&e)?;
            Some(r.load(*value, None, &vars.iter().map(|var| from.vars[var]).collect::<Vec<_>>()))
        };
        body.nodes.push(if shared.is_empty() { node } else { rewrite(graph, &node, &read) });
    }
}

fn sites(graph: &mut Graph, node: &Node) -> Vec<Site> {
    let Op::Map(map) = &node.op else { return Vec::new() };
    let is_costly = |e: ExprId| analysis::op_cost(&map.func, e) >= COSTLY;
    let is_apart = node.attrs.keep || node.attrs.redundant.is_some() || node.attrs.side == Side::Gpu;
    if is_apart || !map.func.iter().any(|(e, _)| is_costly(e)) {
        return Vec::new();
    }
    let (func, free, extents) = (&map.func, FreeVars::of(&map.func), whole_extents(graph, node));
    // For each expression, its length as a tree, and the load in it that has most subscripts.
    let (mut trees, mut sites): (Vec<(usize, Option<ExprId>)>, _) = (Vec::new(), Vec::new());
    for (e, expr) in func.iter() {
        let below = || expr.operands().into_iter().map(|operand| trees[operand.index()]);
        let own = if expr.binders().is_empty() { 1 } else { MOST_EXPRS };
        let length = MOST_EXPRS.min(own + below().map(|tree| tree.0).sum::<usize>());
        let loads = below().filter_map(|tree| tree.1).chain(matches!(expr, Expr::Load { .. }).then_some(e));
        let widest = loads.max_by_key(|&load| func[load].operands().len());
        trees.push((length, widest));

        let Some(Expr::Load { index, .. }) =
            widest.filter(|_| length < MOST_EXPRS && is_costly(e)).map(|e| &func[e])
        else {
            continue;
        };
        let as_var = |&e: &ExprId| if let Expr::Var(var) = func[e] { Some(var) } else { None };
        let vars: Vec<VarId> = index.iter().filter_map(as_var).collect();
        let Some(shape) = vars.iter().map(|var| extents.get(var).cloned()).collect::<Option<Vec<_>>>() else {
            continue;
        };
        let is_each_once =
            vars.len() == free.get(e).len() && free.get(e).iter().all(|var| vars.contains(var));
        if is_each_once
            && vars.len() == index.len()
            && analysis::volume(&graph.dims, &shape) >= FEWEST_ELEMENTS
        {
            let mut r = Rewriter::new(graph, &shape, 0);
            r.reprove = true;
            let from = &mut Import::new(node, &[], &copy_all);
            from.vars.extend(vars.iter().copied().zip(r.axes()));
            let kind = StageKind::Map(vec![r.copy(from, e)]);
            sites.push(Site {
                e,
                vars,
                map: r.finish(kind, Vec::new(), node),
                ty: Type { elem: func.elem(e), shape },
            });
        }
    }
    sites
}

/// The extent of each axis, and of each reduction's binder that runs from 0 to a size.
fn whole_extents(graph: &mut Graph, node: &Node) -> FxHashMap<VarId, Size> {
    let (func, axes) = (analysis::func(node), analysis::extents(graph, node).to_vec());
    let mut bounds = analysis::bounds(&graph.dims, func, &axes);
    let mut extents: FxHashMap<_, _> = (0..).map(VarId::axis).zip(axes).collect();
    let reductions = func.iter().filter(|(_, expr)| matches!(expr, Expr::Reduce { .. }));
    for binder in reductions.flat_map(|(_, expr)| expr.binders()) {
        let end = bounds.interval(func, &mut graph.dims, binder.end).as_exact().cloned();
        let end = end.filter(|end| func.as_int(binder.start) == Some(0) && graph.dims.lower(end) >= 0);
        extents.extend(end.map(|end| (binder.var, end)));
    }
    extents
}
