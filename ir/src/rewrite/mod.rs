//! Builds a node's function out of others, folding as it goes.

mod boxes;
mod fold;
mod modes;

use crate::bounds::{Bounds, Interval, Limits};
use crate::expr::{Binder, Carried, Expr, ExprId, Func, FuncBuilder, Loop, Subscripts, VarId};
use crate::graph::{Graph, Map, Node, Op, Scan, Scatter, Source, ValueId};
use crate::kernel::StageKind;
use crate::scalar::{BinOp, Elem, Mode, Scalar};
use crate::size::Size;
use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

use crate::analysis;

pub use boxes::Boxes;
pub use modes::is_empty_with;

/// Larger constant tables are not searched for their range.
const MOST_TABLE_ELEMENTS: usize = 4096;

/// Gives what stands for an expression of the source, or nothing to have it copied.
pub type Rule<'a> = &'a dyn Fn(&mut Rewriter, &mut Import, ExprId) -> Option<ExprId>;

/// The rule that copies everything.
pub fn copy_all(_: &mut Rewriter, _: &mut Import, _: ExprId) -> Option<ExprId> {
    None
}

/// Runs a recursive step, which may be 10,000 deep.
pub fn deep<T>(step: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(128 << 10, 4 << 20, step)
}

/// A function being copied, and what stands for its variables in the new one.
pub struct Import<'a> {
    pub func: &'a Func,
    pub inputs: &'a [ValueId],
    pub vars: FxHashMap<VarId, ExprId>,
    pub done: FxHashMap<ExprId, ExprId>,
    rule: Rule<'a>,
}

impl<'a> Import<'a> {
    pub fn new(node: &'a Node, axes: &[ExprId], rule: Rule<'a>) -> Import<'a> {
        let vars = axes.iter().enumerate().map(|(axis, &e)| (VarId::axis(axis), e)).collect();
        Import { func: analysis::func(node), inputs: &node.inputs, vars, done: FxHashMap::default(), rule }
    }

    /// The tensor, mode and subscripts of `e`, if it is a load.
    pub fn load(&self, e: ExprId) -> Option<(ValueId, Option<Mode>, &'a Subscripts)> {
        match &self.func[e] {
            Expr::Load { arg, mode, index } => Some((self.inputs[*arg as usize], *mode, index)),
            _ => None,
        }
    }
}

/// A function under construction. Its subscripts are `i32`, and folding assumes that no axis is empty.
pub struct Rewriter<'g> {
    pub graph: &'g mut Graph,
    pub func: FuncBuilder,
    /// Whether loads with no mode are proved again, and clamped if that fails. A function that is
    /// computed where its source was not needs this; the elements that it changes are never read.
    pub reprove: bool,
    pub(crate) extents: Vec<Size>,
    bounds: Bounds,
    inputs: Vec<ValueId>,
    args: FxHashMap<ValueId, u32>,
}

impl<'g> Rewriter<'g> {
    /// A function of axes with these extents, apart from those with a bit in `unbounded`.
    pub fn new(graph: &'g mut Graph, extents: &[Size], unbounded: u8) -> Rewriter<'g> {
        let mut bounds = Bounds::new();
        let mut func = FuncBuilder::new(extents.len());
        for (axis, extent) in extents.iter().enumerate() {
            func.axis(axis);
            if axis >= 8 || unbounded >> axis & 1 == 0 {
                bounds.set_axis(&graph.dims, axis, Interval::extent(extent));
            }
        }
        let (inputs, args) = (Vec::new(), FxHashMap::default());
        Rewriter { graph, func, reprove: false, extents: extents.to_vec(), bounds, inputs, args }
    }

    /// A function with the axes of `node`.
    pub fn like(graph: &'g mut Graph, node: &Node) -> Rewriter<'g> {
        let extents = analysis::extents(graph, node).to_vec();
        let unbounded = graph.values[node.outputs[0]].unbounded;
        Rewriter::new(graph, &extents, unbounded)
    }

    /// Each axis as an expression: 0 for one with a single element.
    pub fn axes(&mut self) -> Vec<ExprId> {
        let single = |r: &Rewriter, axis: usize| r.extents[axis].as_const() == Some(1);
        (0..self.extents.len())
            .map(|axis| if single(self, axis) { self.int(0) } else { self.func.axis(axis) })
            .collect()
    }

    pub fn int(&mut self, value: i64) -> ExprId {
        self.func.int(value)
    }

    pub fn constant(&mut self, value: Scalar) -> ExprId {
        self.func.add(Expr::Const(value))
    }

    pub fn size(&mut self, size: &Size) -> ExprId {
        size.terms.iter().fold(self.int(size.constant), |sum, &(dim, k)| {
            let dim = self.func.add(Expr::Dim(dim));
            let term = self.with(BinOp::Mul, dim, k);
            self.binary(BinOp::Add, sum, term)
        })
    }

    pub fn binary(&mut self, op: BinOp, a: ExprId, b: ExprId) -> ExprId {
        self.add(Expr::Binary(op, a, b))
    }

    /// An integer operation with a constant on the right.
    pub fn with(&mut self, op: BinOp, a: ExprId, b: i64) -> ExprId {
        let b = self.constant(Scalar::int(self.func.elem(a), b));
        self.binary(op, a, b)
    }

    pub fn limits(&mut self, e: ExprId) -> Limits {
        self.bounds.limits(&self.func, &mut self.graph.dims, e)
    }

    /// The value of `e`, if it is a size.
    pub fn as_size(&mut self, e: ExprId) -> Option<Size> {
        self.bounds.interval(&self.func, &mut self.graph.dims, e).as_exact().cloned()
    }

    /// A new counter, and the expression that reads it.
    pub fn binder(&mut self, start: ExprId, end: ExprId) -> (Binder, ExprId) {
        let binder = Binder { var: self.func.var(Elem::I32), start, end };
        self.bounds.enter(&self.func, &mut self.graph.dims, binder);
        self.bounds.leave();
        (binder, self.func.add(Expr::Var(binder.var)))
    }

    /// An element of a tensor, by subscripts of any integer type.
    pub fn load(&mut self, value: ValueId, mode: Option<Mode>, index: &[ExprId]) -> ExprId {
        let ty = self.graph.values[value].ty.clone();
        let bounded = self.graph.values[value].unbounded == 0;
        if bounded && ty.shape.iter().any(|extent| self.graph.dims.upper(extent) <= 0) {
            return self.constant(Scalar::zero(ty.elem));
        }
        let index: Subscripts =
            index.iter().zip(&ty.shape).map(|(&e, extent)| self.narrow(e, mode, extent)).collect();
        let mode = mode
            .or((self.reprove && bounded).then_some(Mode::Clamp))
            .filter(|_| !index.iter().zip(&ty.shape).all(|(&e, extent)| self.within(e, extent)));
        if let Source::Constant(tensor) = &self.graph.values[value].source {
            let position = index.iter().zip(&tensor.shape).try_fold(0, |at, (&e, &extent)| {
                let i = self.func.as_int(e)?;
                let i = mode.map_or(Some(i), |mode| mode.resolve(i, extent as i64))?;
                usize::try_from(i).ok().filter(|&i| i < extent).map(|i| at * extent + i)
            });
            if let Some(position) = position {
                return self.func.add(Expr::Const(tensor.get(position)));
            }
        }
        let arg = self.arg(value);
        self.func.load(arg, ty.elem, mode, index)
    }

    fn arg(&mut self, value: ValueId) -> u32 {
        *self.args.entry(value).or_insert_with(|| {
            let arg = self.inputs.len() as u32;
            self.inputs.push(value);
            if let Source::Constant(tensor) = &self.graph.values[value].source
                && tensor.len() <= MOST_TABLE_ELEMENTS
                && let Some(limits) =
                    tensor.iter().filter_map(Scalar::as_int).map(Limits::exactly).reduce(Limits::union)
            {
                self.bounds.set_arg(arg, limits);
            }
            arg
        })
    }

    /// Whether `0 <= e < extent` is proved.
    pub fn within(&mut self, e: ExprId, extent: &Size) -> bool {
        self.bounds.within(&self.func, &mut self.graph.dims, e, extent)
    }

    /// What stands for `e` in the new function.
    pub fn copy(&mut self, from: &mut Import, e: ExprId) -> ExprId {
        if let Some(&done) = from.done.get(&e) {
            return done;
        }
        let new = deep(|| (from.rule)(self, from, e).unwrap_or_else(|| self.copy_operation(from, e)));
        from.done.insert(e, new);
        new
    }

    pub fn copy_each(&mut self, from: &mut Import, exprs: &[ExprId]) -> Subscripts {
        exprs.iter().map(|&e| self.copy(from, e)).collect()
    }

    pub fn copy_binder(&mut self, from: &mut Import, binder: &Binder) -> Binder {
        let (start, end) = (self.copy(from, binder.start), self.copy(from, binder.end));
        let (new, counter) = self.binder(start, end);
        from.vars.insert(binder.var, counter);
        new
    }

    pub(crate) fn copy_carried(&mut self, from: &mut Import, carried: &[Carried]) -> Vec<Carried> {
        let vars: Vec<VarId> = carried.iter().map(|c| self.func.var(from.func.var_elem(c.var))).collect();
        for (c, &var) in carried.iter().zip(&vars) {
            from.vars.insert(c.var, self.func.add(Expr::Var(var)));
        }
        let copy = |(c, var): (&Carried, VarId)| Carried {
            var,
            init: self.copy(from, c.init),
            next: self.copy(from, c.next),
        };
        carried.iter().zip(vars).map(copy).collect()
    }

    /// Copies the operation of `e` as it is, and its operands by the rule.
    pub fn copy_operation(&mut self, from: &mut Import, e: ExprId) -> ExprId {
        let func = from.func;
        let expr = match &func[e] {
            Expr::Var(var) => return from.vars[var],
            Expr::Load { arg, mode, index } => {
                let index = self.copy_each(from, index);
                return self.load(from.inputs[*arg as usize], *mode, &index);
            }
            Expr::Reduce { op, binders, term } => {
                let binders = binders.iter().map(|binder| self.copy_binder(from, binder)).collect();
                Expr::Reduce { op: *op, binders, term: self.copy(from, *term) }
            }
            Expr::Loop(repeat) => {
                let counter = self.copy_binder(from, &repeat.counter);
                let carried = self.copy_carried(from, &repeat.carried);
                Expr::Loop(Box::new(Loop { counter, carried, proceed: self.copy(from, repeat.proceed) }))
            }
            &Expr::Cast(to, a) if func.elem(a) == to => {
                let a = self.copy(from, a);
                return self.func.add(Expr::Cast(to, a));
            }
            other => other.map(|operand| self.copy(from, operand)),
        };
        self.add(expr)
    }

    /// Copies all that `node` computes, with `axes` standing for its own.
    pub fn copy_node(&mut self, node: &Node, axes: &[ExprId], rule: Rule) -> StageKind {
        let from = &mut Import::new(node, axes, rule);
        match analysis::kind(node) {
            StageKind::Map(results) => StageKind::Map(self.copy_each(from, &results).to_vec()),
            StageKind::Scan { axis, reverse, carried } => {
                StageKind::Scan { axis, reverse, carried: self.copy_carried(from, &carried) }
            }
            StageKind::Scatter { index, value, combine } => StageKind::Scatter {
                index: self.copy_each(from, &index).to_vec(),
                value: self.copy(from, value),
                combine,
            },
        }
    }

    /// A node that gives `outputs`, with the attributes of `like`, and its target if it is a scatter.
    pub fn finish(self, kind: StageKind, outputs: Vec<ValueId>, like: &Node) -> Node {
        let mut inputs =
            if matches!(kind, StageKind::Scatter { .. }) { vec![like.inputs[0]] } else { Vec::new() };
        let mut args: FxHashMap<ValueId, u32> = inputs.iter().map(|&base| (base, 0)).collect();
        let (func, kind) = compact(&self.func, kind, |arg| {
            *args.entry(self.inputs[arg as usize]).or_insert_with_key(|&value| {
                inputs.push(value);
                inputs.len() as u32 - 1
            })
        });
        let op = match kind {
            StageKind::Map(results) => Op::Map(Map { func, results }),
            StageKind::Scan { axis, reverse, carried } => Op::Scan(Scan { func, axis, reverse, carried }),
            StageKind::Scatter { index, value, combine } => {
                Op::Scatter(Scatter { func, extents: self.extents, index, value, combine })
            }
        };
        Node { op, inputs, outputs, attrs: like.attrs.clone(), span: like.span }
    }

    /// A map that gives a new value for each of `results`, as a part of the definition `like`.
    pub fn finish_part(self, results: &[ExprId], like: &Node) -> Node {
        let name = self.graph.values[like.outputs[0]].name.clone();
        let mut outputs = Vec::new();
        for &result in results {
            let ty = crate::graph::Type { elem: self.func.elem(result), shape: self.extents.clone() };
            outputs.push(self.graph.computed(name.clone(), ty, like.span));
        }
        let mut node = self.finish(StageKind::Map(results.to_vec()), outputs, like);
        if node.attrs.keep {
            std::sync::Arc::make_mut(&mut node.attrs).keep = false;
        }
        node
    }
}

/// `node` again, with its expressions rewritten by a rule.
pub fn rewrite(graph: &mut Graph, node: &Node, rule: Rule) -> Node {
    let mut rewriter = Rewriter::like(graph, node);
    let axes = rewriter.axes();
    let kind = rewriter.copy_node(node, &axes, rule);
    rewriter.finish(kind, node.outputs.clone(), node)
}

/// Only the expressions that `kind` needs, with each load's argument replaced.
pub fn compact(func: &Func, kind: StageKind, mut arg_of: impl FnMut(u32) -> u32) -> (Func, StageKind) {
    let live = func.reachable(kind.roots());
    let mut out = FuncBuilder::new(0);
    for var in 0..func.var_count() {
        out.var(func.var_elem(VarId::new(var)));
    }
    let mut ids = vec![ExprId::new(0); func.len()];
    for (e, expr) in func.iter().filter(|(e, _)| live[e.index()]) {
        let mut expr = expr.map(|operand| ids[operand.index()]);
        if let Expr::Load { arg, .. } = &mut expr {
            *arg = arg_of(*arg);
        }
        ids[e.index()] = out.typed(expr, func.elem(e));
    }
    let new = |e: ExprId| ids[e.index()];
    let kind = match kind {
        StageKind::Map(results) => StageKind::Map(results.into_iter().map(new).collect()),
        StageKind::Scan { axis, reverse, carried } => {
            let carried = carried
                .iter()
                .map(|c| Carried { var: c.var, init: new(c.init), next: new(c.next) })
                .collect();
            StageKind::Scan { axis, reverse, carried }
        }
        StageKind::Scatter { index, value, combine } => {
            StageKind::Scatter { index: index.into_iter().map(new).collect(), value: new(value), combine }
        }
    };
    (out.finish(), kind)
}
