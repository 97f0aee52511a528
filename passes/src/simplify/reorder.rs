//! Gives a temporary the order of axes that its sources and its readers have, if it was written in another.
//!
//! Inputs, outputs and whatever is not passed from map to map keep their order, and hand it on through
//! subscripts. A temporary changes only if nothing speaks for the last axes that it has.

use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};
use tegula_ir::expr::{Expr, ExprId};
use tegula_ir::graph::{Graph, Node, Op, ValueId};
use tegula_ir::scalar::Reducer;

use crate::analysis::{self, FreeVars};
use crate::rewrite::{Import, Rewriter, rewrite};

/// An axis shorter than this is a poor one for lanes, so it moves last only if both sides ask for that, and
/// first if neither objects and either asks, or its map has no loops.
const SHORT: i64 = 16;
const MOST_AXES: usize = 8;

/// For each pair of axes, whether something has the first before the second.
#[derive(Clone, Copy, Default)]
struct Votes(u64);

impl Votes {
    fn written() -> Votes {
        let mut votes = Votes::default();
        pairs(MOST_AXES).filter(|(a, b)| a < b).for_each(|(a, b)| votes.add(a, b));
        votes
    }

    fn add(&mut self, a: usize, b: usize) {
        self.0 |= 1 << (a * MOST_AXES + b);
    }

    fn has(self, a: usize, b: usize) -> bool {
        self.0 >> (a * MOST_AXES + b) & 1 == 1
    }
}

fn pairs(rank: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..rank).flat_map(move |a| (0..rank).map(move |b| (a, b))).filter(|(a, b)| a != b)
}

#[derive(Clone, Copy, Default)]
struct Wishes {
    sources: Votes,
    readers: Votes,
    /// An axis that is searched for its peak is best last. This counts only where the others are silent.
    searches: Votes,
}

/// What a subscript follows in the map that uses it.
#[derive(Clone, Copy, PartialEq)]
enum Follows {
    Axis(usize),
    Search,
    Nothing,
}

pub fn reorder(graph: &mut Graph) {
    let orders = orders(graph);
    if orders.is_empty() {
        return;
    }
    let mut moved: FxHashMap<ValueId, (ValueId, &[usize])> = FxHashMap::default();
    super::expand(graph, &mut |graph, node, out| {
        let read = |r: &mut Rewriter, from: &mut Import, e: ExprId| {
            let (value, mode, index) = from.load(e)?;
            let &(value, order) = moved.get(&value)?;
            let index: Vec<ExprId> = order.iter().map(|&axis| r.copy(from, index[axis])).collect();
            Some(r.load(value, mode, &index))
        };
        let Some(order) = orders.get(&node.outputs[0]) else {
            let is_changed = node.inputs.iter().any(|input| moved.contains_key(input));
            return out.push(if is_changed { rewrite(graph, &node, &read) } else { node });
        };
        let value = &graph.values[node.outputs[0]];
        let shape: Vec<_> = order.iter().map(|&axis| value.ty.shape[axis].clone()).collect();
        let unbounded = order.iter().enumerate().map(|(at, axis)| (value.unbounded >> axis & 1) << at).sum();
        let mut r = Rewriter::new(graph, &shape, unbounded);
        let mut axes = r.axes();
        order.iter().zip(r.axes()).for_each(|(&axis, new)| axes[axis] = new);
        let results = r.copy_node(&node, &axes, &read).roots();
        let part = r.finish_part(&results, &node);
        for (&old, &new) in node.outputs.iter().zip(&part.outputs) {
            (graph.values[new].unbounded, graph.values[new].name) =
                (unbounded, graph.values[old].name.clone());
            moved.insert(old, (new, order));
        }
        out.push(part);
    });
}

/// The new order of each map that gets one, by its first output.
fn orders(graph: &Graph) -> FxHashMap<ValueId, Vec<usize>> {
    let (mut maps, mut pinned) = (Vec::new(), FxHashSet::<ValueId>::default());
    for body in [&graph.init, &graph.main] {
        pinned.extend(&body.results);
        super::visit(body, &mut |node| match node.op {
            Op::Map(_) if analysis::extents(graph, node).len() <= MOST_AXES => maps.push(node),
            _ => {
                pinned.extend(&node.inputs);
                node.op.bodies().into_iter().for_each(|body| pinned.extend(&body.results));
            }
        });
    }
    let is_free = |node: &Node| !node.attrs.keep && node.outputs.iter().all(|value| !pinned.contains(value));
    let free = maps.iter().enumerate().filter(|(_, node)| is_free(node));
    let producer: FxHashMap<ValueId, usize> =
        free.flat_map(|(at, node)| node.outputs.iter().map(move |&value| (value, at))).collect();
    let fixed = Wishes { sources: Votes::written(), readers: Votes::written(), searches: Votes::default() };
    let mut wishes: Vec<Wishes> =
        maps.iter().map(|node| if is_free(node) { Wishes::default() } else { fixed }).collect();
    let loads: Vec<_> = maps.iter().map(|node| loads(graph, node)).collect();

    for at in (0..maps.len()).rev() {
        let own = wishes[at];
        for (from, index) in
            loads[at].iter().filter_map(|(value, index)| Some((*producer.get(value)?, index)))
        {
            for (j, k) in pairs(index.len()) {
                match (index[j], index[k]) {
                    (Follows::Axis(a), Follows::Axis(b)) if own.readers.has(a, b) => {
                        wishes[from].readers.add(j, k)
                    }
                    (Follows::Axis(a), Follows::Axis(b)) if own.searches.has(a, b) => {
                        wishes[from].searches.add(j, k)
                    }
                    (Follows::Axis(_), Follows::Search) => wishes[from].searches.add(j, k),
                    _ => {}
                }
            }
        }
    }
    for at in (0..maps.len()).filter(|&at| is_free(maps[at])) {
        for (value, index) in &loads[at] {
            let source = producer.get(value).map_or(fixed, |&from| wishes[from]);
            for (j, k) in pairs(index.len()) {
                match (index[j], index[k]) {
                    (Follows::Axis(a), Follows::Axis(b)) if source.sources.has(j, k) => {
                        wishes[at].sources.add(a, b)
                    }
                    (Follows::Axis(a), Follows::Axis(b)) if source.searches.has(j, k) => {
                        wishes[at].searches.add(a, b)
                    }
                    _ => {}
                }
            }
        }
    }
    let chosen = |(node, wishes): (&&Node, _)| Some((node.outputs[0], order(graph, node, wishes)?));
    maps.iter().zip(wishes).filter_map(chosen).collect()
}

/// Each tensor of several axes that a map loads, with what its subscripts follow.
fn loads(graph: &Graph, node: &Node) -> Vec<(ValueId, Vec<Follows>)> {
    let (func, extents) = (analysis::func(node), analysis::extents(graph, node));
    let wide = || analysis::loads(func).filter(|load| (2..=MOST_AXES).contains(&load.3.len()));
    if wide().next().is_none() {
        return Vec::new();
    }
    let (free, plain) = (FreeVars::of(func), analysis::index_like(func));
    let searches =
        func.iter().filter(|(_, expr)| matches!(expr, Expr::Reduce { op: Reducer::Max | Reducer::Min, .. }));
    let searched: Vec<_> = searches.flat_map(|(_, expr)| expr.binders()).map(|binder| binder.var).collect();
    let follows = |&e: &ExprId| {
        let mut axes = (0..extents.len()).filter(|&axis| free.has_axis(e, axis));
        match (axes.next(), axes.next(), &func[e]) {
            (Some(axis), None, _) if plain[e.index()] && extents[axis].as_const() != Some(1) => {
                Follows::Axis(axis)
            }
            (None, _, Expr::Var(var)) if searched.contains(var) => Follows::Search,
            _ => Follows::Nothing,
        }
    };
    wide().map(|(_, arg, _, index)| (node.inputs[arg], index.iter().map(follows).collect())).collect()
}

/// The order that a map should have, if that differs in the axes that lanes could run along.
fn order(graph: &Graph, node: &Node, wishes: Wishes) -> Option<Vec<usize>> {
    let (value, has_loops) = (&graph.values[node.outputs[0]], analysis::has_loops(analysis::func(node)));
    let is_short =
        |axis: usize| value.unbounded >> axis & 1 == 0 && graph.dims.upper(&value.ty.shape[axis]) < SHORT;
    let Wishes { sources, readers, searches } = wishes;
    let swaps = |a: usize, b: usize| match [sources, readers].map(|votes| (votes.has(a, b), votes.has(b, a)))
    {
        [(true, _), _] | [_, (true, _)] => false,
        [(_, true), (_, true)] => true,
        [(_, false), (_, false)] if is_short(b) && !is_short(a) && !has_loops => true,
        _ if is_short(a) => false,
        [(_, true), _] | [_, (_, true)] => true,
        _ if is_short(b) => false,
        _ => searches.has(b, a) && !searches.has(a, b),
    };
    let is_before = |a: usize, b: usize| if a < b { !swaps(a, b) } else { swaps(b, a) };
    let rank = value.ty.shape.len();
    let (mut order, mut long): (Vec<usize>, Vec<usize>) =
        (0..rank).partition(|&axis| value.ty.shape[axis].as_const() == Some(1));
    let written = long.clone();
    long.sort_by_key(|&axis| {
        written.iter().filter(|&&other| other != axis && is_before(other, axis)).count()
    });
    // Lanes run along the last axis, or along the one before a pixel's channels.
    let dense = written.iter().rposition(|&axis| !is_short(axis)).unwrap_or(written.len().checked_sub(1)?);
    order.extend(&long);
    (long[dense..] != written[dense..]).then_some(order)
}
