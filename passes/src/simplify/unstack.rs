//! Takes a map apart along short axes that are read only at constants, such as the first of `f([a, b])`.
//!
//! Each place becomes a result of its own. So those that nothing reads are dropped, tables and stacks fold
//! away, and the rest fuse like any other tensors.

use rustc_hash::FxHashMap;
use tegula_ir::expr::ExprId;
use tegula_ir::graph::{Body, Graph, Node, Op, ValueId};

use crate::analysis::{self, Facts};
use crate::rewrite::{Import, Rewriter, rewrite};

const MOST_PLACES: i64 = 9;
const MOST_EXPRS: usize = 200;
const FEWEST_ELEMENTS: f64 = 4096.0;
/// A longer reduction may be a product, whose rows are better computed together.
const MOST_TERMS: f64 = 64.0;

/// A bit for each axis.
type Axes = u8;

fn has(axes: Axes, axis: usize) -> bool {
    axis < 8 && axes >> axis & 1 == 1
}

/// The items that stand at these axes, and the others.
fn partition<T: Clone>(items: &[T], axes: Axes) -> [Vec<T>; 2] {
    let on = |side| items.iter().enumerate().filter(move |(axis, _)| has(axes, *axis) == side);
    [true, false].map(|side| on(side).map(|(_, item)| item.clone()).collect())
}

#[derive(Default)]
struct Stacks {
    /// The axes of each value that every use so far reads at constants.
    constant: FxHashMap<ValueId, Axes>,
    /// The axes along which each value is taken apart.
    apart: FxHashMap<ValueId, Axes>,
    parts: FxHashMap<(ValueId, Vec<i64>), ValueId>,
    /// The slices that are whole parts.
    same: FxHashMap<ValueId, ValueId>,
}

pub fn unstack(graph: &mut Graph) {
    let mut stacks = Stacks::default();
    super::with_bodies(graph, |graph, body| stacks.choose(graph, body));
    if !stacks.apart.is_empty() {
        super::with_bodies(graph, |graph, body| stacks.apply(graph, body));
    }
}

impl Stacks {
    fn read(&mut self, value: ValueId, constant: Axes) {
        *self.constant.entry(value).or_insert(Axes::MAX) &= constant;
    }

    /// Goes from the last node to the first, as a reader that is taken apart reads at more constants.
    fn choose(&mut self, graph: &mut Graph, body: &Body) {
        body.results.iter().for_each(|&value| self.read(value, 0));
        for node in body.nodes.iter().rev() {
            node.op.bodies().into_iter().for_each(|inner| self.choose(graph, inner));
            let Op::Map(map) = &node.op else {
                let leading = if let Op::Slice(at) = &node.op { (1u16 << at.len()) - 1 } else { 0 };
                node.inputs.iter().for_each(|&value| self.read(value, leading as Axes));
                continue;
            };
            let own = self.axes_of(graph, node);
            self.apart.extend(node.outputs.iter().filter(|_| own != 0).map(|&value| (value, own)));
            let extents = analysis::extents(graph, node);
            for (_, arg, _, index) in analysis::loads(&map.func) {
                let is_constant = |&(axis, &e): &(usize, &ExprId)| {
                    let by_axis = analysis::as_axis(&map.func, e, extents.len()).filter(|&at| has(own, at));
                    let last =
                        by_axis.and_then(|at| Some(extents[at].as_const()? - 1)).or(map.func.as_int(e));
                    let extent = graph.values[node.inputs[arg]].ty.shape[axis].as_const();
                    last.zip(extent).is_some_and(|(last, extent)| (0..extent).contains(&last))
                };
                let axes = index.iter().enumerate().take(8).filter(is_constant).map(|(axis, _)| 1 << axis);
                self.read(node.inputs[arg], axes.sum());
            }
        }
    }

    /// The last axis stays, as its places lie side by side in vectors.
    fn axes_of(&self, graph: &mut Graph, node: &Node) -> Axes {
        let read = node.outputs.iter().filter_map(|value| self.constant.get(value).copied());
        let (constant, value) = (read.reduce(|a, b| a & b).unwrap_or(0), &graph.values[node.outputs[0]]);
        let (mut axes, mut places) = (0, node.outputs.len() as i64);
        for (axis, extent) in value.ty.shape.iter().enumerate().rev().skip(1) {
            if let Some(extent @ 2..) = extent.as_const().filter(|_| has(constant, axis))
                && places * extent <= MOST_PLACES
            {
                (axes, places) = (axes | 1 << axis, places * extent);
            }
        }
        let is_worth = axes != 0
            && !node.attrs.keep
            && analysis::func(node).len() <= MOST_EXPRS
            && (value.unbounded != 0 || analysis::points(graph, node) >= FEWEST_ELEMENTS)
            && Facts::of_node(graph, node).weights.iter().all(|&terms| terms <= MOST_TERMS);
        if is_worth { axes } else { 0 }
    }

    fn apply(&mut self, graph: &mut Graph, body: &mut Body) {
        for mut node in std::mem::take(&mut body.nodes) {
            node.inputs.iter_mut().for_each(|value| *value = *self.same.get(value).unwrap_or(value));
            node.op.bodies_mut().into_iter().for_each(|inner| self.apply(graph, inner));
            let read = node.inputs.iter().find_map(|value| self.apart.get(value).copied());
            let own = node.outputs.first().and_then(|value| self.apart.get(value).copied());
            match (&mut node.op, read, own) {
                (.., Some(axes)) => node = self.take_apart(graph, &node, axes),
                (Op::Slice(at), Some(axes), _) => {
                    let [place, rest] = partition(at, axes);
                    let part = self.parts[&(node.inputs[0], place.into_iter().map(i64::from).collect())];
                    if rest.is_empty() {
                        self.same.insert(node.outputs[0], part);
                        continue;
                    }
                    (*at, node.inputs[0]) = (rest, part);
                }
                (_, Some(_), _) => node = rewrite(graph, &node, &|r, from, e| self.load(r, from, e)),
                _ => {}
            }
            body.nodes.push(node);
        }
        body.results.iter_mut().for_each(|value| *value = *self.same.get(value).unwrap_or(value));
    }

    fn load(&self, r: &mut Rewriter, from: &mut Import, e: ExprId) -> Option<ExprId> {
        let (value, mode, index) = from.load(e)?;
        let axes = *self.apart.get(&value)?;
        let [place, rest] = partition(&r.copy_each(from, index), axes);
        let place = place.into_iter().map(|e| r.func.as_int(e).expect("it is read at constants")).collect();
        Some(r.load(self.parts[&(value, place)], mode, &rest))
    }

    fn take_apart(&mut self, graph: &mut Graph, node: &Node, axes: Axes) -> Node {
        let value = graph.values[node.outputs[0]].clone();
        let all: Vec<usize> = (0..value.ty.shape.len()).collect();
        let ([gone, kept], [extents, shape]) = (partition(&all, axes), partition(&value.ty.shape, axes));
        let unbounded =
            kept.iter().enumerate().map(|(at, &axis)| u8::from(has(value.unbounded, axis)) << at).sum();
        let places = extents.iter().fold(vec![Vec::new()], |places: Vec<Vec<i64>>, extent| {
            let each = 0..graph.dims.upper(extent);
            places.iter().flat_map(|place| each.clone().map(move |at| [&place[..], &[at]].concat())).collect()
        });

        let mut r = Rewriter::new(graph, &shape, unbounded);
        let (mut index, mut results) = (vec![r.int(0); all.len()], Vec::new());
        kept.iter().zip(r.axes()).for_each(|(&axis, new)| index[axis] = new);
        for place in &places {
            gone.iter().zip(place).for_each(|(&axis, &at)| index[axis] = r.int(at));
            results.extend(r.copy_node(node, &index, &|r, from, e| self.load(r, from, e)).roots());
        }
        let parts = r.finish_part(&results, node);
        let wholes = places.iter().flat_map(|place| node.outputs.iter().map(move |&whole| (whole, place)));
        for ((whole, place), &part) in wholes.zip(&parts.outputs) {
            (graph.values[part].unbounded, graph.values[part].name) =
                (unbounded, graph.values[whole].name.clone());
            self.parts.insert((whole, place.clone()), part);
        }
        parts
    }
}
