//! Rewrites the nodes of one kernel as parts that each compute some of its rows.
//!
//! A part has its own copy of all that the kernel fused, and is joined to the others in place. It reads
//! only its rows of an argument that is read row by row, so a chain of split kernels keeps its data where
//! they are.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tegula_ir::attrs::Attrs;
use tegula_ir::expr::ExprId;
use tegula_ir::graph::{Graph, Layout, Node, Op, Type, ValueId};
use tegula_ir::kernel::StageKind;
use tegula_ir::scalar::BinOp;

use crate::analysis::{self, FreeVars};
use crate::rewrite::{Rewriter, deep};

/// Some rows along an axis of this `extent`. The last part overlaps the one before if they do not divide it.
#[derive(Clone, Copy)]
struct Part {
    index: i64,
    count: i64,
    extent: i64,
}

impl Part {
    fn rows(self) -> i64 {
        (self.extent + self.count - 1) / self.count
    }

    fn first(self) -> i64 {
        (self.index * self.rows()).min(self.extent - self.rows())
    }
}

/// Splits one kernel.
pub struct Cutter<'a> {
    graph: &'a mut Graph,
    nodes: &'a [Node],
    producers: &'a FxHashMap<ValueId, usize>,
    /// The results of all kernels.
    stored: &'a FxHashSet<ValueId>,
    results: &'a [ValueId],
    made: Vec<Node>,
    /// What stands for a value in a part: its rows along an axis, or all of it.
    known: FxHashMap<(ValueId, i64, Option<usize>), ValueId>,
}

impl<'a> Cutter<'a> {
    /// For the kernel that gives `results`. `producers` has the position in `nodes` of each map and scan.
    pub fn new(
        graph: &'a mut Graph,
        nodes: &'a [Node],
        producers: &'a FxHashMap<ValueId, usize>,
        stored: &'a FxHashSet<ValueId>,
        results: &'a [ValueId],
    ) -> Cutter<'a> {
        Cutter { graph, nodes, producers, stored, results, made: Vec::new(), known: FxHashMap::default() }
    }

    /// The nodes to put in place of each that gives one of the kernel's results.
    pub fn kernel(mut self, count: i64) -> Option<Vec<(usize, Vec<Node>)>> {
        let mut roots: Vec<usize> =
            self.results.iter().map(|result| self.producers.get(result).copied()).collect::<Option<_>>()?;
        roots.sort_unstable();
        roots.dedup();
        let replacement = |at: usize| {
            for &output in &self.nodes[at].outputs {
                let (axis, extent) = self.rows_of(output).filter(|&(_, extent)| extent >= count * count)?;
                let parts =
                    (0..count).map(|index| self.value(output, Part { index, count, extent }, Some(axis)));
                let parts = parts.collect::<Option<_>>()?;
                self.join(parts, Part { index: count - 1, count, extent }, axis, output, &self.nodes[at]);
            }
            Some((at, std::mem::take(&mut self.made)))
        };
        roots.into_iter().map(replacement).collect()
    }

    /// The axis along which a range of a value is a range of its bytes, and its extent.
    fn rows_of(&self, value: ValueId) -> Option<(usize, i64)> {
        let value = &self.graph.values[value];
        let axis = value.ty.shape.iter().position(|extent| extent.as_const() != Some(1))?;
        let shape: Vec<i64> = value.ty.shape.iter().map(|extent| extent.as_const()).collect::<Option<_>>()?;
        (value.layout == Layout::RowMajor && !shape.contains(&0)).then_some((axis, shape[axis]))
    }

    /// The node that gives `value`, if each part computes that for itself.
    fn inner(&self, value: ValueId) -> Option<usize> {
        let is_packed = self.graph.values[value].layout != Layout::RowMajor;
        let is_own = is_packed || self.results.contains(&value) || !self.stored.contains(&value);
        self.producers.get(&value).copied().filter(|_| is_own)
    }

    /// Whether a part can be given only its rows of `value` along `axis`.
    fn has_rows(&self, value: ValueId, part: Part, axis: usize) -> bool {
        match self.inner(value) {
            Some(at) => {
                self.graph.values[value].ty.shape[axis].as_const() == Some(part.extent)
                    && !matches!(&self.nodes[at].op, Op::Scan(scan) if scan.axis == axis)
            }
            None => self.rows_of(value) == Some((axis, part.extent)) && part.extent % part.count == 0,
        }
    }

    /// What stands for `value` in `part`: its rows along `axis`, or without one all of it.
    fn value(&mut self, value: ValueId, part: Part, axis: Option<usize>) -> Option<ValueId> {
        let key = (value, part.index, axis);
        if !self.known.contains_key(&key) {
            match (self.inner(value), axis) {
                (_, Some(axis)) if !self.has_rows(value, part, axis) => return None,
                (Some(at), _) => deep(|| self.node(at, part, axis))?,
                (None, Some(axis)) => {
                    let stack = self.view(Op::Reshape, vec![value], value, self.stacked(value, part, axis));
                    let rows = self.view(
                        Op::Slice(vec![part.index as u32]),
                        vec![stack],
                        value,
                        self.cut(value, part, axis),
                    );
                    self.known.insert(key, rows);
                }
                (None, None) => return Some(value),
            }
        }
        Some(self.known[&key])
    }

    /// Adds a part's copy of a node.
    fn node(&mut self, at: usize, part: Part, axis: Option<usize>) -> Option<()> {
        let node = &self.nodes[at];
        let func = analysis::func(node);
        let (free, rank) = (FreeVars::of(func), self.graph.values[node.outputs[0]].ty.shape.len());
        let mut loads: FxHashMap<ExprId, (ValueId, Option<usize>)> = FxHashMap::default();
        for (load, arg, _, index) in analysis::loads(func) {
            let value = node.inputs[arg];
            let along =
                index.iter().position(|&e| axis.is_some() && analysis::as_axis(func, e, rank) == axis);
            let along = along.filter(|&along| self.has_rows(value, part, along));
            // A vector of a packed tensor must start where a panel does.
            if let Layout::Panels { axis: packed, .. } = self.graph.values[value].layout
                && along != Some(packed.into())
                && axis.is_some_and(|axis| free.has_axis(index[usize::from(packed)], axis))
            {
                return None;
            }
            loads.insert(load, (self.value(value, part, along)?, along));
        }
        let mut outputs = Vec::new();
        for &output in &node.outputs {
            let mut value = self.graph.values[output].clone();
            value.ty = axis.map_or(value.ty, |axis| self.cut(output, part, axis));
            outputs.push(self.graph.values.push(value));
            self.known.insert((output, part.index, axis), outputs[outputs.len() - 1]);
        }
        let extents = self.graph.values[outputs[0]].ty.shape.clone();
        let mut r = Rewriter::new(self.graph, &extents, 0);
        let own = r.axes();
        let mut axes = own.clone();
        axis.into_iter().for_each(|axis| axes[axis] = r.with(BinOp::Add, own[axis], part.first()));
        let kind = r.copy_node(node, &axes, &|r, from, e| {
            let (&(value, along), (_, mode, index)) = (loads.get(&e)?, from.load(e)?);
            let mut index = r.copy_each(from, index);
            along.zip(axis).into_iter().for_each(|(along, axis)| index[along] = own[axis]);
            Some(r.load(value, mode, &index))
        });
        let attrs =
            Arc::new(Attrs { part: Some((part.index as u8, part.count as u8)), ..(*node.attrs).clone() });
        self.made.push(Node { attrs, ..r.finish(kind, outputs, node) });
        Some(())
    }

    /// Adds the nodes that make `output` of its parts, of which `last` is the last.
    fn join(&mut self, parts: Vec<ValueId>, last: Part, axis: usize, output: ValueId, like: &Node) {
        let places = (0..last.count as u32).map(|at| vec![at]).collect();
        let stack = self.view(Op::Join(places), parts, output, self.stacked(output, last, axis));
        let overlap = last.count * last.rows() - last.extent;
        if overlap == 0 {
            self.made.push(Node {
                op: Op::Reshape,
                inputs: vec![stack],
                outputs: vec![output],
                attrs: like.attrs.clone(),
                span: like.span,
            });
            return;
        }
        let mut ty = self.graph.values[output].ty.clone();
        let extents = ty.shape.clone();
        ty.shape[axis] = (last.extent + overlap).into();
        let all = self.view(Op::Reshape, vec![stack], output, ty);
        let mut r = Rewriter::new(self.graph, &extents, 0);
        let mut index = r.axes();
        // Rows from the last part's own start on lie `overlap` further down.
        let is_last = r.with(BinOp::Div, index[axis], last.index * last.rows());
        let is_last = r.with(BinOp::Min, is_last, 1);
        let shift = r.with(BinOp::Mul, is_last, overlap);
        index[axis] = r.binary(BinOp::Add, index[axis], shift);
        let element = r.load(all, None, &index);
        self.made.push(r.finish(StageKind::Map(vec![element]), vec![output], like));
    }

    /// The type of a part's rows of `value`.
    fn cut(&self, value: ValueId, part: Part, axis: usize) -> Type {
        let mut ty = self.graph.values[value].ty.clone();
        ty.shape[axis] = part.rows().into();
        ty
    }

    /// The type of every part's rows, with an axis before the rest for the part.
    fn stacked(&self, value: ValueId, part: Part, axis: usize) -> Type {
        let mut ty = self.cut(value, part, axis);
        ty.shape.insert(0, part.count.into());
        ty
    }

    fn view(&mut self, op: Op, inputs: Vec<ValueId>, like: ValueId, ty: Type) -> ValueId {
        let (name, span) = (self.graph.values[like].name.clone(), self.graph.values[like].span);
        let output = self.graph.computed(name, ty, span);
        self.made.push(Node { op, inputs, outputs: vec![output], attrs: Arc::default(), span });
        output
    }
}
