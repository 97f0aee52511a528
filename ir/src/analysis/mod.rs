//! What any rewriting of a graph needs to know of a node and its function.

mod affine;

use cranelift_entity::EntityRef;
use smallvec::SmallVec;

use crate::bounds::{Bounds, Interval};
use crate::expr::{Expr, ExprId, Func, Subscripts, VarId};
use crate::graph::{Graph, Node, Op};
use crate::kernel::StageKind;
use crate::scalar::{Elem, Mode};
use crate::size::{Dims, Size};
pub use affine::Affine;

/// The variables that each expression uses and does not bind.
pub struct FreeVars(Vec<SmallVec<[VarId; 4]>>);

impl FreeVars {
    pub fn of(func: &Func) -> FreeVars {
        let mut sets: Vec<SmallVec<[VarId; 4]>> = Vec::with_capacity(func.len());
        for (_, expr) in func.iter() {
            let mut set: SmallVec<[VarId; 4]> = SmallVec::new();
            if let Expr::Var(var) = expr {
                set.push(*var);
            }
            expr.operands().iter().for_each(|e| set.extend_from_slice(&sets[e.index()]));
            set.sort_unstable();
            set.dedup();
            let bound = bound_vars(expr);
            set.retain(|var| !bound.contains(var));
            sets.push(set);
        }
        FreeVars(sets)
    }

    pub fn get(&self, e: ExprId) -> &[VarId] {
        &self.0[e.index()]
    }

    pub fn has(&self, e: ExprId, var: VarId) -> bool {
        self.get(e).contains(&var)
    }

    pub fn has_axis(&self, e: ExprId, axis: usize) -> bool {
        self.has(e, VarId::axis(axis))
    }

    /// Whether `e` uses nothing but the first `rank` variables, so stands outside every loop.
    pub fn only_axes(&self, e: ExprId, rank: usize) -> bool {
        self.get(e).iter().all(|var| var.index() < rank)
    }
}

/// The counters and carried variables of a reduction or loop.
pub fn bound_vars(expr: &Expr) -> SmallVec<[VarId; 4]> {
    let carried = if let Expr::Loop(repeat) = expr { &repeat.carried[..] } else { &[] };
    expr.binders().iter().map(|binder| binder.var).chain(carried.iter().map(|c| c.var)).collect()
}

pub fn has_loops(func: &Func) -> bool {
    func.iter().any(|(_, expr)| !expr.binders().is_empty())
}

/// Each load, with its argument, mode and subscripts.
pub fn loads(func: &Func) -> impl Iterator<Item = (ExprId, usize, Option<Mode>, &Subscripts)> {
    func.iter().filter_map(|(e, expr)| match expr {
        Expr::Load { arg, mode, index } => Some((e, *arg as usize, *mode, index)),
        _ => None,
    })
}

/// The axis that `e` is, if it is one of the first `rank` variables.
pub fn as_axis(func: &Func, e: ExprId, rank: usize) -> Option<usize> {
    if let Expr::Var(var) = func[e] { Some(var.index()).filter(|&axis| axis < rank) } else { None }
}

/// For each expression, whether it is worked out from variables and sizes without reading data.
pub fn index_like(func: &Func) -> Vec<bool> {
    let mut plain: Vec<bool> = Vec::with_capacity(func.len());
    for (e, expr) in func.iter() {
        let own = !matches!(expr, Expr::Load { .. } | Expr::Reduce { .. } | Expr::Loop(_));
        let typed = matches!(func.elem(e), Elem::I32 | Elem::Bool);
        plain.push(own && typed && expr.operands().iter().all(|operand| plain[operand.index()]));
    }
    plain
}

/// The range of a node's axes.
pub fn extents<'a>(graph: &'a Graph, node: &'a Node) -> &'a [Size] {
    match &node.op {
        Op::Scatter(scatter) => &scatter.extents,
        _ => &graph.values[node.outputs[0]].ty.shape,
    }
}

/// The function of a map, scan or scatter.
pub fn func(node: &Node) -> &Func {
    node.op.func().expect("a map, scan or scatter")
}

/// What a map, scan or scatter does with its function.
pub fn kind(node: &Node) -> StageKind {
    match &node.op {
        Op::Map(map) => StageKind::Map(map.results.clone()),
        Op::Scan(scan) => {
            StageKind::Scan { axis: scan.axis, reverse: scan.reverse, carried: scan.carried.clone() }
        }
        Op::Scatter(s) => StageKind::Scatter { index: s.index.clone(), value: s.value, combine: s.combine },
        _ => unreachable!("only maps, scans and scatters have functions"),
    }
}

/// The most elements of a shape in any run.
pub fn volume(dims: &Dims, shape: &[Size]) -> f64 {
    shape.iter().map(|extent| dims.upper(extent).max(0) as f64).product()
}

/// The interval analysis of a finished function whose axes have these extents.
pub fn bounds(dims: &Dims, func: &Func, extents: &[Size]) -> Bounds {
    let mut bounds = Bounds::of(func);
    extents
        .iter()
        .enumerate()
        .for_each(|(axis, extent)| bounds.set_axis(dims, axis, Interval::extent(extent)));
    bounds
}

/// The most rounds of each binder, by variable, and the most evaluations of each expression for one
/// element. No binder is taken to make more rounds than its entry in `longest`.
pub fn evaluations(
    dims: &mut Dims,
    func: &Func,
    free: &FreeVars,
    bounds: &mut Bounds,
    longest: &[i64],
) -> (Vec<f64>, Vec<f64>) {
    let mut rounds = vec![1.0; func.var_count()];
    let mut var_weights = vec![1.0; func.var_count()];
    let mut weights = vec![1.0; func.len()];
    for (e, expr) in func.iter().rev() {
        let mut weight = free.get(e).iter().map(|var| var_weights[var.index()]).fold(1.0, f64::max);
        weights[e.index()] = weight;
        for binder in expr.binders() {
            let length = bounds.max_length(func, dims, binder.start, binder.end);
            rounds[binder.var.index()] = length.min(longest[binder.var.index()]) as f64;
            weight *= rounds[binder.var.index()];
            var_weights[binder.var.index()] = weight;
        }
        if let Expr::Loop(repeat) = expr {
            repeat.carried.iter().for_each(|c| var_weights[c.var.index()] = weight);
        }
    }
    (rounds, weights)
}
