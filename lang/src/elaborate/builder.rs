//! The graph under construction.

use std::rc::Rc;
use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use tegula_ir::attrs::Attrs;
use tegula_ir::bounds::{Interval, Limits};
use tegula_ir::graph::{Body, Collective, Graph, Node, Op, Source, Span, Type, ValueId};
use tegula_ir::size::Size;
use tegula_ir::tensor::Tensor;

use super::gradient::Enclosed;
use super::proof::Unbounded;
use crate::program::ItemId;
use crate::syntax::ast::Symbol;

/// A value of the graph, as a task sees it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stored {
    pub id: ValueId,
    /// A bit for each axis that tasks are being mapped over and that the value has. These lead its shape,
    /// and the task does not see them.
    pub batch: u8,
}

impl From<ValueId> for Stored {
    fn from(id: ValueId) -> Stored {
        Stored { id, batch: 0 }
    }
}

#[derive(Clone, Default)]
pub struct Info {
    /// How many bodies are around the one that defines it.
    pub level: usize,
    /// The position in that body of the node that gives it.
    pub producer: Option<usize>,
    /// Whether it depends on an input or a state.
    pub is_data: bool,
    /// The range of a scalar `let` or of a `repeat`'s counter.
    pub range: Option<Box<Interval>>,
}

/// A body that nodes are still being added to.
#[derive(Default)]
pub struct OpenBody {
    pub nodes: Vec<Node>,
    slices: FxHashMap<(ValueId, Vec<u32>), ValueId>,
}

impl OpenBody {
    pub fn close(self, results: Vec<ValueId>) -> Body {
        Body { nodes: self.nodes, results }
    }
}

#[derive(Default)]
pub struct Builder {
    pub graph: Graph,
    /// Whether this is the graph of a `const` or a `dim`, which is run at compile time.
    pub is_constant: bool,
    pub info: SecondaryMap<ValueId, Info>,
    /// Outermost first.
    pub bodies: Vec<OpenBody>,
    /// The extents of the axes that tasks are being mapped over, outermost first.
    pub batch: Vec<Size>,
    /// Sizes that are not negative, because the `repeat`s around have a round.
    pub facts: Vec<Size>,
    /// The unbounded values whose reads need a proof.
    pub unbounded: FxHashMap<ValueId, Rc<Unbounded>>,
    pub consts: FxHashMap<ItemId, ValueId>,
    pub weights: FxHashMap<(Option<String>, String, Type), ValueId>,
    pub calls: FxHashMap<Symbol, usize>,
    pub next_states: Vec<ValueId>,
    /// For a value of the main body, its copy in the body that gives states their first values.
    pub in_init: FxHashMap<ValueId, ValueId>,
    /// Whether it has anything that only differentiation needs.
    pub has_marks: bool,
    /// Each `grad` so far that stands under run-time control.
    pub enclosed: Vec<Enclosed>,
    /// The values of `rank()` and `ranks()`.
    pub process: FxHashMap<Collective, ValueId>,
    /// How many of the open bodies are those of extern tasks.
    pub extern_bodies: usize,
    table_limits: FxHashMap<ValueId, Option<Limits>>,
}

impl Builder {
    pub fn new(is_constant: bool) -> Builder {
        Builder { is_constant, bodies: vec![OpenBody::default()], ..Builder::default() }
    }

    pub fn level(&self) -> usize {
        self.bodies.len() - 1
    }

    /// The type of a value, without its mapped axes.
    pub fn ty(&self, stored: Stored) -> Type {
        let ty = &self.graph.values[stored.id].ty;
        Type { elem: ty.elem, shape: ty.shape[stored.batch.count_ones() as usize..].to_vec() }
    }

    /// A bit for each unbounded axis, not counting mapped ones.
    pub fn unbounded_axes(&self, stored: Stored) -> u8 {
        self.graph.values[stored.id].unbounded.checked_shr(stored.batch.count_ones()).unwrap_or(0)
    }

    /// `shape`, after the extents of the mapped axes in `batch`.
    pub fn batched(&self, batch: u8, shape: &[Size]) -> Vec<Size> {
        let mapped = self.batch.iter().enumerate().filter(|(axis, _)| batch >> axis & 1 == 1);
        mapped.map(|(_, extent)| extent).chain(shape).cloned().collect()
    }

    /// Adds a value that no node gives.
    pub fn source(&mut self, name: Arc<str>, ty: Type, source: Source, span: Span) -> ValueId {
        let id = self.graph.computed(name, ty, span);
        self.info[id].is_data = matches!(source, Source::Input(_) | Source::State(_));
        self.graph.values[id].source = source;
        id
    }

    pub fn constant(&mut self, name: Arc<str>, tensor: Arc<Tensor>, span: Span) -> ValueId {
        let ty =
            Type { elem: tensor.elem, shape: tensor.shape.iter().map(|&n| Size::from(n as i64)).collect() };
        self.source(name, ty, Source::Constant(tensor), span)
    }

    pub fn as_constant(&self, id: ValueId) -> Option<&Arc<Tensor>> {
        if let Source::Constant(tensor) = &self.graph.values[id].source { Some(tensor) } else { None }
    }

    /// The lowest and highest element, if the value is a constant table of integers.
    pub fn table_limits(&mut self, id: ValueId) -> Option<Limits> {
        let Source::Constant(table) = &self.graph.values[id].source else { return None };
        *self.table_limits.entry(id).or_insert_with(|| {
            let elements =
                table.iter().map_while(|element| element.as_int().filter(|_| !table.shape.is_empty()));
            elements.map(Limits::exactly).reduce(Limits::union)
        })
    }

    /// Adds a node to the innermost body.
    pub fn push(
        &mut self,
        op: Op,
        inputs: Vec<ValueId>,
        outputs: Vec<ValueId>,
        attrs: Arc<Attrs>,
        span: Span,
    ) {
        self.push_at(self.level(), Node { op, inputs, outputs, attrs, span });
    }

    pub fn push_at(&mut self, level: usize, node: Node) {
        let results = node.op.bodies().into_iter().flat_map(|body| &body.results);
        let is_data = node.inputs.iter().chain(results).any(|&used| self.info[used].is_data);
        for &output in &node.outputs {
            self.info[output] =
                Info { level, producer: Some(self.bodies[level].nodes.len()), is_data, range: None };
        }
        self.bodies[level].nodes.push(node);
    }

    /// Adds a view to the outermost body that has its inputs, where any later reader can use it.
    fn view(&mut self, op: Op, inputs: Vec<ValueId>, of: ValueId, depth: usize, span: Span) -> ValueId {
        let whole = &self.graph.values[of];
        let ty = Type { elem: whole.ty.elem, shape: whole.ty.shape[depth..].to_vec() };
        let view = self.graph.computed(whole.name.clone(), ty, span);
        let level = inputs.iter().map(|&input| self.info[input].level).max().unwrap_or(0);
        self.push_at(level, Node { op, inputs, outputs: vec![view], attrs: Arc::default(), span });
        view
    }

    /// The sub-tensor of `of` at subscripts that are in range.
    pub fn slice(&mut self, of: ValueId, at: &[u32], span: Span) -> ValueId {
        if at.is_empty() {
            return of;
        }
        let (level, key) = (self.info[of].level, (of, at.to_vec()));
        if let Some(&known) = self.bodies[level].slices.get(&key) {
            return known;
        }
        let slice = self.view(Op::Slice(at.to_vec()), vec![of], of, at.len(), span);
        self.bodies[level].slices.insert(key, slice);
        slice
    }

    /// The sub-tensor of `base` at `prefix`, with `parts` of one depth put into it.
    pub fn join(
        &mut self,
        base: ValueId,
        prefix: &[u32],
        parts: Vec<(Vec<u32>, ValueId)>,
        span: Span,
    ) -> ValueId {
        let (places, mut inputs): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let axes = &self.graph.values[base].ty.shape[prefix.len()..][..places[0].len()];
        let count = axes.iter().try_fold(1i64, |count, axis| count.checked_mul(axis.as_const()?));
        if count != Some(places.len() as i64) {
            inputs.push(self.slice(base, prefix, span));
        }
        self.view(Op::Join(places), inputs, base, prefix.len(), span)
    }
}
