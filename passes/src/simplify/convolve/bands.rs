//! Tensors with one axis cut in two: a band, and a place in it. The last band repeats its last element.

use rustc_hash::FxHashMap;
use tegula_ir::expr::{Expr, ExprId};
use tegula_ir::graph::{Graph, Node, ValueId};
use tegula_ir::kernel::StageKind;
use tegula_ir::scalar::BinOp;
use tegula_ir::size::Size;

use super::product::{Product, converted};
use crate::analysis;
use crate::rewrite::{Import, Rewriter};

/// It is only ever of an axis with a fixed extent.
#[derive(Clone, Copy, PartialEq)]
pub struct Cut {
    pub axis: usize,
    pub length: i64,
}

impl Cut {
    fn shape(self, whole: &[Size]) -> Vec<Size> {
        let bands = (whole[self.axis].constant + self.length - 1) / self.length;
        [&whole[..self.axis], &[bands.into(), self.length.into()], &whole[self.axis + 1..]].concat()
    }

    /// The subscripts in the whole tensor of the element that a function over the bands is at.
    fn whole(self, r: &mut Rewriter, shape: &[Size]) -> Vec<ExprId> {
        let mut axes = r.axes();
        let (place, first) = (axes.remove(self.axis + 1), r.with(BinOp::Mul, axes[self.axis], self.length));
        let e = r.binary(BinOp::Add, first, place);
        axes[self.axis] = r.with(BinOp::Min, e, shape[self.axis].constant - 1);
        axes
    }

    fn subscripts(self, r: &mut Rewriter, whole: &[ExprId]) -> Vec<ExprId> {
        let parts = [BinOp::Div, BinOp::Rem].map(|op| r.with(op, whole[self.axis], self.length));
        [&whole[..self.axis], &parts, &whole[self.axis + 1..]].concat()
    }
}

/// For a value, the one that holds it in bands.
#[derive(Default)]
pub struct Bands(FxHashMap<ValueId, (ValueId, Cut)>);

impl Bands {
    /// A map that gives `output` from its bands. Fusion inlines it into whatever reads it.
    pub fn rejoin(
        &mut self,
        graph: &mut Graph,
        like: &Node,
        output: ValueId,
        bands: ValueId,
        cut: Cut,
    ) -> Node {
        self.0.insert(output, (bands, cut));
        let mut r = Rewriter::like(graph, like);
        let axes = r.axes();
        let index = cut.subscripts(&mut r, &axes);
        let element = r.load(bands, None, &index);
        r.finish(StageKind::Map(vec![element]), vec![output], like)
    }

    /// Computes a map in bands if it finishes the elements of something that is, so that the two fuse.
    pub fn follow(&mut self, graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
        let (func, shape) = (analysis::func(&node), analysis::extents(graph, &node).to_vec());
        let is_own = |(axis, &e): (usize, &ExprId)| {
            shape[axis].as_const() == Some(1) || analysis::as_axis(func, e, shape.len()) == Some(axis)
        };
        let banded: FxHashMap<ExprId, (ValueId, Cut)> = analysis::loads(func)
            .filter(|(_, arg, ..)| graph.values[node.inputs[*arg]].ty.shape == shape)
            .filter(|(.., index)| index.iter().enumerate().all(is_own))
            .filter_map(|(e, arg, ..)| Some((e, *self.0.get(&node.inputs[arg])?)))
            .collect();
        // The latest is the one that has yet to be stored.
        let latest = banded.values().max_by_key(|(value, _)| *value).filter(|_| !analysis::has_loops(func));
        let Some(&(_, cut)) = latest else { return out.push(node) };
        let mut r = Rewriter::new(graph, &cut.shape(&shape), 0);
        let axes = cut.whole(&mut r, &shape);
        let kind = r.copy_node(&node, &axes, &|r, _, e| {
            let (value, axes) = (banded.get(&e).filter(|own| own.1 == cut)?.0, r.axes());
            Some(r.load(value, None, &axes))
        });
        let part = r.finish_part(&kind.roots(), &node);
        let values = part.outputs.clone();
        out.push(part);
        for (value, &output) in values.into_iter().zip(&node.outputs) {
            out.push(self.rejoin(graph, &node, output, value, cut));
        }
    }

    /// A grouped convolution with an axis for the group, and the map that joins its groups again. The
    /// filter, cut in the same way, goes to `out`.
    pub fn cut_groups(
        &mut self,
        graph: &mut Graph,
        node: &Node,
        product: &Product,
        cut: Cut,
        out: &mut Vec<Node>,
    ) -> (Node, Node) {
        let (func, shape) = (analysis::func(node), analysis::extents(graph, node).to_vec());
        let load = converted(func, product.filter);
        let Expr::Load { arg, index, .. } = &func[load] else { unreachable!("a filter is a load") };
        let is_channel = |&e: &ExprId| analysis::as_axis(func, e, shape.len()) == Some(cut.axis);
        let filter_cut =
            Cut { axis: index.iter().position(is_channel).expect("a filter has the channel"), ..cut };
        let (filter, whole) =
            (node.inputs[*arg as usize], graph.values[node.inputs[*arg as usize]].ty.shape.clone());
        let mut used = whole;
        used[filter_cut.axis] = shape[cut.axis].clone();
        let mut r = Rewriter::new(graph, &filter_cut.shape(&used), 0);
        let at = filter_cut.whole(&mut r, &used);
        let element = r.load(filter, None, &at);
        let groups = r.finish_part(&[element], node);

        let mut r = Rewriter::new(graph, &cut.shape(&shape), 0);
        let axes = cut.whole(&mut r, &shape);
        let read = |r: &mut Rewriter, from: &mut Import, e: ExprId| {
            let index = (e == load).then(|| r.copy_each(from, index))?;
            let index = filter_cut.subscripts(r, &index);
            Some(r.load(groups.outputs[0], None, &index))
        };
        let results = r.copy_node(node, &axes, &read).roots();
        let grouped = r.finish_part(&results, node);
        out.push(groups);
        let whole = self.rejoin(graph, node, node.outputs[0], grouped.outputs[0], cut);
        (grouped, whole)
    }
}
