//! Takes written transposes off the operands and the result of a contraction, which lays out its own.

use rustc_hash::FxHashMap;
use tegula_ir::expr::{Expr, Func};
use tegula_ir::graph::{Graph, Node, Op, ValueId};
use tegula_ir::scalar::{BinOp, Reducer};

use crate::analysis::{self, FreeVars};
use crate::rewrite::{Rewriter, copy_all, rewrite};

/// A contraction is looked for among so many nodes before the transpose of its result.
const NEAR: usize = 16;

pub struct Transposes {
    /// How many nodes and results use each value.
    uses: FxHashMap<ValueId, usize>,
    /// For a transpose, its source and which of its axes each of the source's is.
    sources: FxHashMap<ValueId, (ValueId, Vec<usize>)>,
}

impl Transposes {
    pub fn of(graph: &Graph) -> Transposes {
        let mut uses: FxHashMap<ValueId, usize> = FxHashMap::default();
        let mut count = |value| *uses.entry(value).or_default() += 1;
        for body in [&graph.init, &graph.main] {
            body.nodes.iter().for_each(|node| node.for_each_use(&mut count));
            body.results.iter().copied().for_each(&mut count);
        }
        Transposes { uses, sources: FxHashMap::default() }
    }

    pub fn remove(&mut self, graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
        if let Some((source, axes)) = transposition(graph, &node) {
            let is_producer = |near: &&Node| near.outputs == [source] && near.attrs == node.attrs;
            let producer = out.iter().rev().take(NEAR).find(is_producer);
            let Some(producer) =
                producer.filter(|p| self.uses.get(&source) == Some(&1) && is_contraction(graph, p))
            else {
                self.sources.insert(node.outputs[0], (source, axes));
                return out.push(node);
            };
            let mut r = Rewriter::like(graph, &node);
            let own = r.axes();
            let kind =
                r.copy_node(producer, &axes.iter().map(|&axis| own[axis]).collect::<Vec<_>>(), &copy_all);
            out.push(r.finish(kind, node.outputs.clone(), &node));
        } else if node.inputs.iter().any(|input| self.sources.contains_key(input))
            && is_contraction(graph, &node)
        {
            out.push(rewrite(graph, &node, &|r, from, e| {
                let (value, mode, index) = from.load(e)?;
                let (source, axes) = self.sources.get(&value)?;
                let index: Vec<_> = axes.iter().map(|&axis| r.copy(from, index[axis])).collect();
                Some(r.load(*source, mode, &index))
            }));
        } else {
            out.push(node);
        }
    }
}

/// The source of a map that only moves the last axis of a whole tensor, and the subscripts that it uses.
fn transposition(graph: &Graph, node: &Node) -> Option<(ValueId, Vec<usize>)> {
    let Op::Map(map) = &node.op else { return None };
    let (&[result], extents) = (&map.results[..], analysis::extents(graph, node)) else { return None };
    let Expr::Load { arg, mode: None, index } = &map.func[result] else { return None };
    let (source, rank) = (node.inputs[*arg as usize], extents.len());
    let axes: Vec<usize> =
        index.iter().map(|&e| analysis::as_axis(&map.func, e, rank)).collect::<Option<_>>()?;
    let is_whole = axes.iter().map(|&axis| &extents[axis]).eq(&graph.values[source].ty.shape);
    let is_permutation = axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis));
    (is_whole && is_permutation && *axes.last()? + 1 != rank && !node.attrs.keep).then_some((source, axes))
}

/// Whether a map sums products of two factors, each of which serves many elements.
fn is_contraction(graph: &Graph, node: &Node) -> bool {
    let Op::Map(map) = &node.op else { return false };
    let (func, extents): (&Func, _) = (&map.func, analysis::extents(graph, node));
    let mut sums = func.iter().filter_map(|(_, expr)| match *expr {
        Expr::Reduce { op: Reducer::Sum, term, .. } => match func[term] {
            Expr::Fma(a, b, _) | Expr::Binary(BinOp::Mul, a, b) => Some([a, b]),
            _ => None,
        },
        _ => None,
    });
    let Some(factors) = sums.next().filter(|_| !node.attrs.keep) else { return false };
    let free = FreeVars::of(func);
    factors.iter().all(|&e| {
        (0..extents.len()).any(|axis| !free.has_axis(e, axis) && graph.dims.upper(&extents[axis]) >= 16)
    })
}
