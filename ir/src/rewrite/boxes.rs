//! Gives each unbounded map the box that its readers need, or inlines it where that box is too large.

use std::cell::{Cell, RefCell};

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

use super::{Import, Rewriter};
use crate::analysis::{self, FreeVars};
use crate::bounds::{Bounds, Interval};
use crate::expr::ExprId;
use crate::graph::{Graph, Node, Span, ValueId};
use crate::scalar::{BinOp, Scalar};
use crate::size::Size;

const LONGEST_AXIS: i64 = 1 << 30;
/// A box is stored unless it is this many times larger than what is read of it.
const MOST_WASTE: f64 = 4.0;
/// The language's limit on operations.
const MOST_INLINED: usize = 16_000_000;

/// The definition at which inlining passed the limit on operations.
#[derive(Clone, Copy, Debug)]
pub struct TooLong(pub Span);

impl TooLong {
    pub const MESSAGE: &str =
        "the unbounded tensors that this reads expand to too many operations: the limit is 16,000,000";
    pub const HINT: &str = "they are computed afresh for each subscript with no known range; `clamp` the subscript, so that they are stored";
}

/// What is read of an unbounded map.
#[derive(Clone)]
struct Demand {
    hull: Vec<Interval>,
    reads: f64,
}

/// Takes each map, scan and scatter twice: last to first to `infer`, and then to `apply`. What
/// that gives is right only if `finish` succeeds.
#[derive(Default)]
pub struct Boxes {
    demands: FxHashMap<ValueId, Demand>,
    /// The first subscript on each axis, for a value that is stored.
    origins: FxHashMap<ValueId, Vec<Size>>,
    inlined: FxHashMap<ValueId, Node>,
    /// The inlined reads of the function being rewritten.
    reads: RefCell<FxHashMap<(ValueId, Vec<ExprId>), ExprId>>,
    /// The operations that have been inlined, and where they became too many.
    operations: Cell<usize>,
    too_long: Cell<Option<TooLong>>,
}

impl Boxes {
    /// Settles the box of `node`, whose readers have all been seen, and notes what it reads itself.
    pub fn infer(&mut self, graph: &mut Graph, node: &Node) {
        let demands = &mut self.demands;
        let is_unbounded = |graph: &Graph, value: &ValueId| graph.values[*value].unbounded != 0;
        if !node.inputs.iter().chain(&node.outputs).any(|value| is_unbounded(graph, value)) {
            return;
        }
        let mut axes: Vec<Interval> = analysis::extents(graph, node).iter().map(Interval::extent).collect();
        let mut elements = analysis::volume(&graph.dims, analysis::extents(graph, node));
        if is_unbounded(graph, &node.outputs[0]) {
            let wanted: Vec<Demand> = node.outputs.iter().filter_map(|value| demands.remove(value)).collect();
            let demand = wanted.into_iter().reduce(|a, b| unite(graph, a, b));
            let Demand { hull, reads } = demand.unwrap_or(Demand { hull: axes.clone(), reads: 0.0 });
            let unbounded = graph.values[node.outputs[0]].unbounded;
            for (axis, interval) in
                hull.into_iter().enumerate().filter(|(axis, _)| unbounded >> axis & 1 == 1)
            {
                axes[axis] = interval;
            }
            let shape: Vec<Size> =
                axes.iter().map(|a| graph.dims.at_least_zero(&(a.hi.clone() - &a.lo + 1))).collect();
            elements = analysis::volume(&graph.dims, &shape);
            let fits = shape.iter().all(|extent| graph.dims.upper(extent) <= LONGEST_AXIS);
            let stored = fits && elements <= MOST_WASTE * reads.min(4e9) + 64.0;
            for &value in &node.outputs {
                if stored {
                    (graph.values[value].ty.shape, graph.values[value].unbounded) = (shape.clone(), 0);
                    self.origins.insert(value, axes.iter().map(|axis| axis.lo.clone()).collect());
                } else {
                    self.inlined.insert(value, node.clone());
                }
            }
            if !stored {
                elements = reads;
            }
        }
        let func = analysis::func(node);
        let mut bounds = Bounds::of(func);
        axes.into_iter()
            .enumerate()
            .for_each(|(axis, interval)| bounds.set_axis(&graph.dims, axis, interval));
        let (free, longest) = (FreeVars::of(func), vec![i64::MAX; func.var_count()]);
        let (_, weights) = analysis::evaluations(&mut graph.dims, func, &free, &mut bounds, &longest);
        for (load, arg, _, index) in analysis::loads(func) {
            let value = node.inputs[arg];
            if is_unbounded(graph, &value) {
                let hull = index.iter().map(|&e| bounds.interval(func, &mut graph.dims, e)).collect();
                let demand = Demand { hull, reads: elements * weights[load.index()] };
                let all = demands.remove(&value).into_iter().fold(demand, |a, b| unite(graph, a, b));
                demands.insert(value, all);
            }
        }
    }

    /// What stands for `node`, which is nothing if it is inlined.
    pub fn apply(&self, graph: &mut Graph, node: Node) -> Option<Node> {
        let is_boxed = |value: &ValueId| self.origins.contains_key(value) || self.inlined.contains_key(value);
        if self.inlined.contains_key(&node.outputs[0]) {
            return None;
        }
        Some(if node.inputs.iter().chain(&node.outputs).any(is_boxed) {
            self.shift(graph, &node)
        } else {
            node
        })
    }

    pub fn finish(self) -> Result<(), TooLong> {
        self.too_long.get().map_or(Ok(()), Err)
    }

    /// `node`, with its own box and those that it reads starting at 0.
    fn shift(&self, graph: &mut Graph, node: &Node) -> Node {
        let mut r = Rewriter::like(graph, node);
        let mut axes = r.axes();
        if let Some(origin) = self.origins.get(&node.outputs[0]) {
            r.reprove = true;
            for (axis, first) in axes.iter_mut().zip(origin) {
                let first = r.size(first);
                *axis = r.binary(BinOp::Add, *axis, first);
            }
        }
        self.reads.borrow_mut().clear();
        let kind = r.copy_node(node, &axes, &|r, from, e| self.read(r, from, e));
        if self.operations.get() > MOST_INLINED {
            self.too_long.set(self.too_long.get().or(Some(TooLong(node.span))));
        }
        r.finish(kind, node.outputs.clone(), node)
    }

    fn read(&self, r: &mut Rewriter, from: &mut Import, e: ExprId) -> Option<ExprId> {
        let (value, _, index) = from.load(e)?;
        if let Some(node) = self.inlined.get(&value) {
            let key = (value, r.copy_each(from, index).to_vec());
            if let Some(&known) = self.reads.borrow().get(&key) {
                return Some(known);
            }
            self.operations.set(self.operations.get() + analysis::func(node).len());
            if self.operations.get() > MOST_INLINED {
                return Some(r.constant(Scalar::zero(from.func.elem(e))));
            }
            let result =
                analysis::kind(node).roots()[node.outputs.iter().position(|&output| output == value)?];
            let element = r.copy(&mut Import::new(node, &key.1, &|r, from, e| self.read(r, from, e)), result);
            self.reads.borrow_mut().insert(key, element);
            return Some(element);
        }
        let origin = self.origins.get(&value)?;
        let mut index = r.copy_each(from, index);
        for (e, first) in index.iter_mut().zip(origin) {
            let first = r.size(first);
            *e = r.binary(BinOp::Sub, *e, first);
        }
        Some(r.load(value, None, &index))
    }
}

fn unite(graph: &mut Graph, a: Demand, b: Demand) -> Demand {
    let hull = a.hull.iter().zip(&b.hull).map(|(a, b)| Interval {
        lo: graph.dims.apply(BinOp::Min, &a.lo, &b.lo),
        hi: graph.dims.apply(BinOp::Max, &a.hi, &b.hi),
    });
    Demand { hull: hull.collect(), reads: a.reads + b.reads }
}
