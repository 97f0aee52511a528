//! Builds a node's function out of others, folding as it goes.

mod boxes;
mod copy;
mod finish;
mod fold;
mod modes;

use rustc_hash::FxHashMap;

use crate::analysis;
use crate::bounds::{Bounds, Interval, Limits};
use crate::expr::{Binder, Expr, ExprId, FuncBuilder, Subscripts};
use crate::graph::{Graph, Node, Source, ValueId};
use crate::scalar::{BinOp, Elem, Mode, Scalar};
use crate::size::Size;
pub use boxes::{Boxes, TooLong};
pub use copy::{Import, Rule, copy_all, rewrite};
pub use finish::compact;
pub use modes::is_empty_with;

/// Larger constant tables are not searched for their range.
const MOST_TABLE_ELEMENTS: usize = 4096;

/// Runs a recursive step, which may be 10,000 deep.
pub fn deep<T>(step: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(128 << 10, 4 << 20, step)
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
}
