//! Adding nodes, and the functions that are on their way to becoming some.

use std::sync::Arc;

use crate::analysis;
use crate::attrs::Attrs;
use crate::expr::{Binder, Expr, ExprId, Func};
use crate::graph::{Graph, Node, Op, Span, Type, ValueId};
use crate::kernel::StageKind;
use crate::rewrite::{Import, Rewriter, copy_all};
use crate::scalar::{BinOp, Elem, Mode, Reducer, Scalar};
use crate::size::Size;

pub const MOST_AXES: usize = 8;
/// No tensor with more elements than this is made just to save computing them again.
const MOST_STORED: f64 = (1u64 << 28) as f64;

/// Expressions at each point of a box: a map that has no outputs, and any number of axes.
pub struct Site {
    pub node: Node,
    pub extents: Vec<Size>,
}

impl Site {
    pub fn new(r: Rewriter, roots: Vec<ExprId>) -> Site {
        let extents = r.extents.clone();
        let like = blank(Arc::default(), Span::default());
        Site { node: r.finish(StageKind::Map(roots), Vec::new(), &like), extents }
    }

    pub fn func(&self) -> &Func {
        analysis::func(&self.node)
    }

    pub fn roots(&self) -> &[ExprId] {
        match &self.node.op {
            Op::Map(map) => &map.results,
            _ => unreachable!("a site is a map"),
        }
    }

    /// A site over the same box, whose roots `build` makes with the help of this one's expressions.
    pub fn derive(
        &self,
        graph: &mut Graph,
        build: impl FnOnce(&mut Rewriter, &mut Import) -> Vec<ExprId>,
    ) -> Site {
        let mut r = Rewriter::new(graph, &self.extents, 0);
        let axes = r.axes();
        let roots = build(&mut r, &mut Import::new(&self.node, &axes, &copy_all));
        Site::new(r, roots)
    }
}

fn blank(attrs: Arc<Attrs>, span: Span) -> Node {
    Node { op: Op::Reshape, inputs: Vec::new(), outputs: Vec::new(), attrs, span }
}

pub fn is_storable(graph: &Graph, shape: &[Size]) -> bool {
    shape.len() <= MOST_AXES && analysis::volume(&graph.dims, shape) <= MOST_STORED
}

/// The type of the cotangent of a float: the narrow ones cannot be computed with.
pub fn wide(elem: Elem) -> Elem {
    if elem.is_storage() { Elem::F32 } else { elem }
}

/// The rule for copying a function to points where its subscripts were not proved.
pub fn or_zero(r: &mut Rewriter, from: &mut Import, e: ExprId) -> Option<ExprId> {
    let (value, mode, index) = from.load(e)?;
    let index = r.copy_each(from, index);
    Some(r.load(value, mode.or(Some(Mode::Zero)), &index))
}

impl Rewriter<'_> {
    pub(super) fn zero_like(&mut self, e: ExprId) -> ExprId {
        self.constant(Scalar::zero(self.func.elem(e)))
    }

    pub(super) fn is_zero(&mut self, e: ExprId) -> ExprId {
        let zero = self.zero_like(e);
        self.binary(BinOp::Eq, e, zero)
    }

    pub(super) fn select(&mut self, condition: ExprId, then: ExprId, otherwise: ExprId) -> ExprId {
        self.add(Expr::Select(condition, then, otherwise))
    }

    /// `value` where `condition` holds, and zero elsewhere.
    pub(super) fn only_if(&mut self, condition: ExprId, value: ExprId) -> ExprId {
        let zero = self.zero_like(value);
        self.select(condition, value, zero)
    }

    pub(super) fn unless(&mut self, condition: ExprId, value: ExprId) -> ExprId {
        let zero = self.zero_like(value);
        self.select(condition, zero, value)
    }

    /// Whether `start <= e < end`.
    pub(super) fn between(&mut self, start: ExprId, e: ExprId, end: ExprId) -> ExprId {
        let (low, high) = (self.binary(BinOp::Le, start, e), self.binary(BinOp::Lt, e, end));
        self.binary(BinOp::And, low, high)
    }

    pub(super) fn plus(&mut self, e: ExprId, size: &Size) -> ExprId {
        let size = self.size(size);
        self.binary(BinOp::Add, e, size)
    }

    pub(super) fn counter(&mut self, start: &Size, end: &Size) -> (Binder, ExprId) {
        let (start, end) = (self.size(start), self.size(end));
        self.binder(start, end)
    }

    pub(super) fn reduce(&mut self, op: Reducer, binders: &[Binder], term: ExprId) -> ExprId {
        if binders.is_empty() { term } else { self.add(Expr::Reduce { op, binders: binders.into(), term }) }
    }

    /// The row-major position of `point` in a box of at most these extents.
    pub(super) fn position(&mut self, point: &[ExprId], extents: &[i64]) -> ExprId {
        let fits = extents.iter().map(|&extent| extent as f64).product::<f64>() < f64::from(i32::MAX);
        let elem = if fits { Elem::I32 } else { Elem::I64 };
        point.iter().zip(extents).fold(self.constant(Scalar::zero(elem)), |before, (&e, &extent)| {
            let (skipped, own) = (self.with(BinOp::Mul, before, extent), self.add(Expr::Cast(elem, e)));
            self.binary(BinOp::Add, skipped, own)
        })
    }
}

/// The nodes of one backward body.
pub struct Emitter<'g> {
    pub graph: &'g mut Graph,
    pub nodes: Vec<Node>,
    /// What new nodes and values take.
    pub name: Arc<str>,
    pub attrs: Arc<Attrs>,
    pub span: Span,
}

impl Emitter<'_> {
    pub fn shape(&self, value: ValueId) -> Vec<Size> {
        self.graph.values[value].ty.shape.clone()
    }

    pub fn cotangent_type(&self, value: ValueId) -> Type {
        Type { elem: wide(self.graph.values[value].ty.elem), shape: self.shape(value) }
    }

    pub fn volume(&self, shape: &[Size]) -> f64 {
        analysis::volume(&self.graph.dims, shape)
    }

    /// Names what comes next as a part of the gradient with respect to `value`.
    pub fn call_after(&mut self, value: ValueId) {
        self.name = format!("grad({})", self.graph.values[value].name).into();
    }

    pub fn value(&mut self, ty: Type) -> ValueId {
        self.graph.computed(self.name.clone(), ty, self.span)
    }

    pub fn push(&mut self, op: Op, inputs: Vec<ValueId>, outputs: Vec<ValueId>) {
        self.nodes.push(Node { op, inputs, outputs, attrs: self.attrs.clone(), span: self.span });
    }

    /// Adds a node that has no function and one output.
    pub fn node(&mut self, op: Op, inputs: Vec<ValueId>, ty: Type) -> ValueId {
        let output = self.value(ty);
        self.push(op, inputs, vec![output]);
        output
    }

    /// Adds a map or a scan, which `build` makes from its axes.
    pub fn compute(
        &mut self,
        shape: &[Size],
        build: impl FnOnce(&mut Rewriter, &[ExprId]) -> StageKind,
    ) -> Vec<ValueId> {
        let mut r = Rewriter::new(self.graph, shape, 0);
        let axes = r.axes();
        let kind = build(&mut r, &axes);
        let elems: Vec<Elem> = match &kind {
            StageKind::Scan { carried, .. } => carried.iter().map(|c| r.func.elem(c.next)).collect(),
            _ => kind.roots().iter().map(|&e| r.func.elem(e)).collect(),
        };
        let mut node = r.finish(kind, Vec::new(), &blank(self.attrs.clone(), self.span));
        node.outputs =
            elems.into_iter().map(|elem| self.value(Type { elem, shape: shape.to_vec() })).collect();
        let outputs = node.outputs.clone();
        self.nodes.push(node);
        outputs
    }

    /// A value with the elements that `build` gives. That is no new one, if it only copies another.
    pub fn map(&mut self, shape: &[Size], build: impl FnOnce(&mut Rewriter, &[ExprId]) -> ExprId) -> ValueId {
        let mut is_copy = false;
        let output = self.compute(shape, |r, axes| {
            let result = build(r, axes);
            is_copy = matches!(&r.func[result], Expr::Load { index, .. } if index[..] == *axes);
            StageKind::Map(vec![result])
        })[0];
        match self.nodes.last().and_then(|node| node.inputs.first().copied()) {
            Some(input) if is_copy && self.shape(input) == shape => {
                self.nodes.pop();
                input
            }
            _ => output,
        }
    }

    pub fn fill(&mut self, shape: &[Size], element: Scalar) -> ValueId {
        self.map(shape, |r, _| r.constant(element))
    }

    pub fn zeros(&mut self, ty: &Type) -> ValueId {
        self.fill(&ty.shape, Scalar::zero(ty.elem))
    }

    /// `target` after the writes of a site whose roots are the subscripts and then the value.
    pub fn scatter(&mut self, target: ValueId, writes: &Site, combine: Option<BinOp>) -> ValueId {
        let output = self.value(self.graph.values[target].ty.clone());
        let mut r = Rewriter::new(self.graph, &writes.extents, 0);
        let axes = r.axes();
        let mut index = r.copy_node(&writes.node, &axes, &copy_all).roots();
        let value = index.pop().expect("writes have a value");
        let like = Node { inputs: vec![target], ..blank(self.attrs.clone(), self.span) };
        self.nodes.push(r.finish(StageKind::Scatter { index, value, combine }, vec![output], &like));
        output
    }

    /// The same site, with those of its roots that are `chosen` and take any work read from one new map.
    pub fn store(&mut self, site: Site, chosen: impl Fn(usize) -> bool) -> Site {
        let takes_work = |e: ExprId| !matches!(site.func()[e], Expr::Load { .. } | Expr::Const(_));
        let roots = || site.roots().iter().copied().enumerate();
        let mut stored: Vec<ExprId> =
            roots().filter(|&(at, e)| chosen(at) && takes_work(e)).map(|root| root.1).collect();
        stored.sort_unstable();
        stored.dedup();
        if stored.is_empty() || !is_storable(self.graph, &site.extents) {
            return site;
        }
        let values = self.compute(&site.extents, |r, axes| {
            StageKind::Map(r.copy_each(&mut Import::new(&site.node, axes, &copy_all), &stored).to_vec())
        });
        site.derive(self.graph, |r, from| {
            let axes = r.axes();
            let root = |(at, e)| match stored.binary_search(&e) {
                Ok(k) if chosen(at) => r.load(values[k], None, &axes),
                _ => r.copy(from, e),
            };
            roots().map(root).collect()
        })
    }
}
