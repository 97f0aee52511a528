//! Moves the channel axis last, in convolutions and in the maps that read them.
//!
//! Each moved value keeps its place in the graph as a copy in the written order. Only what escapes
//! the maps still reads that, so a network is transposed once at each end at most.

use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};
use tegula_ir::expr::{Expr, ExprId};
use tegula_ir::graph::{Graph, Node, Op, ValueId};
use tegula_ir::kernel::StageKind;
use tegula_ir::target::Isa;

use super::product::Product;
use crate::analysis::{self, Affine, Facts, FreeVars};
use crate::rewrite::{Import, Rewriter, rewrite};

/// A lone convolution of so many terms repays transposing its result.
const MANY_TERMS: f64 = 128.0;

pub struct Arrangement {
    lanes: i64,
    /// What reaches the data of a convolution through maps alone.
    feeds: FxHashSet<ValueId>,
    /// For a value, the one that holds it with an axis moved last, and that axis.
    moved: FxHashMap<ValueId, (ValueId, usize)>,
}

/// `items`, with the one at `axis` moved last.
fn last<T: Clone>(items: &[T], axis: usize) -> Vec<T> {
    let mut items = items.to_vec();
    items[axis..].rotate_left(1);
    items
}

impl Arrangement {
    /// Nothing, if the graph has no convolution.
    pub fn of(graph: &Graph, isa: Isa) -> Option<Arrangement> {
        let mut nodes = Vec::new();
        crate::simplify::visit(&graph.main, &mut |node| nodes.push(node));
        let mut feeds = FxHashSet::default();
        for node in nodes.into_iter().rev().filter(|node| matches!(node.op, Op::Map(_))) {
            if node.outputs.iter().any(|value| feeds.contains(value))
                || Product::find(graph, node, &|_| false).is_some()
            {
                feeds.extend(&node.inputs);
            }
        }
        let lanes = i64::from(isa.vector_bits() / 32);
        (!feeds.is_empty()).then(|| Arrangement { lanes, feeds, moved: FxHashMap::default() })
    }

    pub fn arrange(&mut self, graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
        let is_moved = |value: ValueId| self.moved.contains_key(&value);
        let product = Product::find(graph, &node, &is_moved);
        let reads_moved = node.inputs.iter().copied().any(is_moved);
        if !matches!(node.op, Op::Map(_)) || product.is_none() && !reads_moved {
            return out.push(node);
        }
        let feeds = node.outputs.iter().any(|value| self.feeds.contains(value));
        let axis = match &product {
            Some(product) if product.channel.is_some() => {
                self.channel(graph, &node, product, feeds || reads_moved)
            }
            _ => self.inherited(graph, &node, feeds),
        };
        let read = |r: &mut Rewriter, from: &mut Import, e: ExprId| {
            let (value, mode, index) = from.load(e)?;
            let &(value, axis) = self.moved.get(&value)?;
            let index = last(&r.copy_each(from, index), axis);
            Some(r.load(value, mode, &index))
        };
        let shape = analysis::extents(graph, &node).to_vec();
        let axis = match axis {
            Some(axis) if axis + 1 < shape.len() => axis,
            None if product.is_some_and(|product| product.slides) || !self.sums_channels(graph, &node) => {
                return out.push(node);
            }
            _ => return out.push(rewrite(graph, &node, &read)),
        };
        let mut r = Rewriter::new(graph, &last(&shape, axis), 0);
        let mut axes = r.axes();
        axes[axis..].rotate_right(1);
        let results = r.copy_node(&node, &axes, &read).roots();
        let part = r.finish_part(&results, &node);
        let values = part.outputs.clone();
        out.push(part);
        for (value, &output) in values.into_iter().zip(&node.outputs) {
            let mut r = Rewriter::new(graph, &shape, 0);
            let index = last(&r.axes(), axis);
            let element = r.load(value, None, &index);
            out.push(r.finish(StageKind::Map(vec![element]), vec![output], &node));
            self.moved.insert(output, (value, axis));
        }
    }

    /// The channel axis of a product, if lanes should run along it.
    fn channel(
        &self,
        graph: &mut Graph,
        node: &Node,
        product: &Product,
        has_neighbours: bool,
    ) -> Option<usize> {
        let channel = product.channel?;
        let terms = Facts::of_node(graph, node).terms(product.binders(analysis::func(node)));
        let extents: Vec<i64> = analysis::extents(graph, node).iter().map(|n| graph.dims.upper(n)).collect();
        let fills = channel.group.unwrap_or(extents[channel.axis]) * 2 >= self.lanes && extents.len() < 8;
        let has_short_rows = extents[extents.len() - 1] < 2 * self.lanes;
        (fills && (has_neighbours || has_short_rows || terms >= MANY_TERMS)).then_some(channel.axis)
    }

    /// The axis that steps through the channels of what a map reads, if most of its loads would be
    /// dense with that axis last.
    fn inherited(&self, graph: &Graph, node: &Node, feeds: bool) -> Option<usize> {
        let (func, extents) = (analysis::func(node), analysis::extents(graph, node));
        let free = FreeVars::of(func);
        let stepping = |e: ExprId| match Affine::of(func, e).terms[..] {
            [(term, 1)] => analysis::as_axis(func, term, extents.len()),
            _ => None,
        };
        let moved = |arg: usize| self.moved.get(&node.inputs[arg]);
        let votes: Vec<usize> =
            analysis::loads(func).filter_map(|(_, arg, _, index)| stepping(index[moved(arg)?.1])).collect();
        let axis = *votes.first().filter(|&&axis| graph.dims.upper(&extents[axis]) * 2 >= self.lanes)?;
        let against = analysis::loads(func).filter(|&(e, arg, _, index)| {
            let is_dense = index.last().is_some_and(|&e| free.has_axis(e, extents.len() - 1));
            moved(arg).is_none() && is_dense && free.has_axis(e, axis) && free.only_axes(e, extents.len())
        });
        (feeds || votes.len() > against.count()).then_some(axis)
    }

    /// Whether each load of a moved value has a reduction's counter for its channel.
    fn sums_channels(&self, graph: &Graph, node: &Node) -> bool {
        let (func, rank) = (analysis::func(node), analysis::extents(graph, node).len());
        analysis::loads(func).all(|(_, arg, _, index)| {
            let is_counter = |e: ExprId| matches!(func[e], Expr::Var(var) if var.index() >= rank);
            self.moved.get(&node.inputs[arg]).is_none_or(|&(_, axis)| is_counter(index[axis]))
        })
    }
}
