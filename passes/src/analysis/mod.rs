//! What simplifying, fusion and lowering all need to know of a function.

mod affine;
mod lanes;
mod rows;

use cranelift_entity::EntityRef;
use smallvec::SmallVec;
use tegula_ir::bounds::{Bounds, Interval, Limits};
use tegula_ir::expr::{Binder, Expr, ExprId, Func, Subscripts, VarId};
use tegula_ir::graph::{Graph, Node, Op};
use tegula_ir::kernel::StageKind;
use tegula_ir::scalar::{Elem, Mode};
use tegula_ir::size::{Dims, Size};

pub use affine::Affine;
pub use lanes::Lanes;
pub use rows::row_shares;

use crate::lower::ops;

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

/// For each expression, whether some subscript is computed from it.
pub fn in_subscripts(func: &Func) -> Vec<bool> {
    func.reachable(loads(func).flat_map(|(.., index)| index.iter().copied()))
}

/// Roughly the vector instructions of one operation, loads apart.
pub fn op_cost(func: &Func, e: ExprId) -> u32 {
    match func[e] {
        Expr::Unary(op, a) => ops::unary_cost(op, func.elem(a)),
        Expr::Binary(op, a, b) => {
            let cost = ops::binary_cost(op, func.elem(a));
            if func.as_int(b).is_some() { cost.min(4) } else { cost }
        }
        Expr::Cast(to, a) if to.is_storage() || func.elem(a).is_storage() => 4,
        Expr::Cast(to, a) if to.is_int() && func.elem(a).is_float() => 3,
        Expr::Cast(to, a) if to.is_int() && func.elem(a).is_int() && to.bytes() == func.elem(a).bytes() => 0,
        Expr::Fma(..) | Expr::Select(..) | Expr::Cast(..) => 1,
        _ => 0,
    }
}

/// Which binder of a reduction runs across lanes, when the lanes are not used by an axis: the one
/// along which most loads are dense. It becomes the innermost, so no other's range may need it.
pub fn vector_binder(func: &Func, free: &FreeVars, limits: &[Limits], binders: &[Binder]) -> Option<usize> {
    let score = |at: usize| {
        let binder = &binders[at];
        let dense =
            loads(func).filter(|(.., index)| index.last().is_some_and(|&e| free.has(e, binder.var))).count();
        (most_rounds(limits, binder) >= 8, dense, at)
    };
    let is_free = |&at: &usize| {
        binders.iter().all(|b| !free.has(b.start, binders[at].var) && !free.has(b.end, binders[at].var))
    };
    (0..binders.len())
        .filter(is_free)
        .filter(|&at| most_rounds(limits, &binders[at]) >= 4)
        .max_by_key(|&at| score(at))
}

/// A number of rounds that a binder never exceeds.
pub fn most_rounds(limits: &[Limits], binder: &Binder) -> i64 {
    (limits[binder.end.index()].max - limits[binder.start.index()].min).max(0)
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

/// The ranges of a function's expressions, and how often each is computed.
pub struct Facts {
    pub free: FreeVars,
    pub limits: Vec<Limits>,
    /// The most rounds of each binder, by variable.
    pub rounds: Vec<f64>,
    /// The most evaluations of each expression for one element.
    pub weights: Vec<f64>,
}

impl Facts {
    pub fn of(dims: &mut Dims, func: &Func, bounds: &mut Bounds) -> Facts {
        Facts::within(dims, func, bounds, &vec![i64::MAX; func.var_count()])
    }

    /// `longest` is the most rounds that each binder is taken to make, whatever its ends.
    fn within(dims: &mut Dims, func: &Func, bounds: &mut Bounds, longest: &[i64]) -> Facts {
        let free = FreeVars::of(func);
        let limits =
            func.iter()
                .map(|(e, _)| {
                    if func.elem(e).is_int() {
                        bounds.limits(func, dims, e)
                    } else {
                        Limits { min: 0, max: 1 }
                    }
                })
                .collect();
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
        Facts { free, limits, rounds, weights }
    }

    pub fn of_node(graph: &mut Graph, node: &Node) -> Facts {
        let mut bounds = bounds(&graph.dims, func(node), extents(graph, node));
        // A binder that subscripts an axis with no mode was proved to stay on it, perhaps from the range
        // of a loop's counter, which the node no longer shows.
        let mut longest = vec![i64::MAX; func(node).var_count()];
        for (_, arg, mode, index) in loads(func(node)) {
            let value = &graph.values[node.inputs[arg]];
            for (&e, extent) in index.iter().zip(&value.ty.shape) {
                if let (Expr::Var(var), None, 0) = (&func(node)[e], mode, value.unbounded) {
                    longest[var.index()] = longest[var.index()].min(graph.dims.upper(extent).max(1));
                }
            }
        }
        Facts::within(&mut graph.dims, func(node), &mut bounds, &longest)
    }

    pub fn weight(&self, e: ExprId) -> f64 {
        self.weights[e.index()]
    }

    /// The most terms of a reduction.
    pub fn terms(&self, binders: &[Binder]) -> f64 {
        binders.iter().map(|binder| self.rounds[binder.var.index()]).product()
    }

    /// Roughly the vector instructions for one element, without loads and their subscripts.
    pub fn ops(&self, func: &Func) -> f64 {
        let (plain, subscript) = (index_like(func), in_subscripts(func));
        let counts = |e: &ExprId| !(plain[e.index()] && subscript[e.index()] || self.free.get(*e).is_empty());
        func.iter().map(|(e, _)| e).filter(counts).map(|e| f64::from(op_cost(func, e)) * self.weight(e)).sum()
    }
}
