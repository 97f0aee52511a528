//! A convolution as one sum, over a padded copy of its data, so that no term tests an edge.

use rustc_hash::FxHashMap;
use tegula_ir::expr::{Binder, Expr, ExprId};
use tegula_ir::graph::{Graph, Node, ValueId};
use tegula_ir::scalar::{BinOp, Reducer};
use tegula_ir::size::Size;

use super::product::Product;
use crate::analysis::{self, Facts};
use crate::rewrite::{Rewriter, rewrite};

/// A padded copy must be read this many times over.
const FEWEST_USES: f64 = 2.0;

/// Puts the copies and the sum at the end of `out`. If the data `is_broadcast`, the binders are put
/// in the order in which it lies in memory.
pub fn direct(graph: &mut Graph, node: &Node, is_broadcast: bool, product: &Product, out: &mut Vec<Node>) {
    let (func, facts) = (analysis::func(node), Facts::of_node(graph, node));
    let loads = || analysis::loads_in(func, product.data);
    let mut padded = FxHashMap::default();
    for (e, ..) in loads() {
        if let Some((copy, origin)) = pad(graph, node, &facts, e) {
            padded.insert(e, (copy.outputs[0], origin));
            out.push(copy);
        }
    }
    let mut binders = product.binders(func).to_vec();
    if let Some((.., index)) = loads().last().filter(|_| is_broadcast) {
        binders.sort_by_key(|binder| index.iter().rposition(|&e| facts.free.has(e, binder.var)));
    }
    out.push(rewrite(graph, node, &|r, from, e| match func[e] {
        Expr::Reduce { term, .. } if e == product.sum => {
            let binders = binders.iter().map(|binder: &Binder| r.copy_binder(from, binder)).collect();
            let term = r.copy(from, term);
            Some(r.add(Expr::Reduce { op: Reducer::Sum, binders, term }))
        }
        _ => {
            let ((value, origin), (.., index)) = (padded.get(&e)?, from.load(e)?);
            let index = r.copy_each(from, index);
            let index = shifted(r, BinOp::Sub, &index, origin);
            Some(r.load(*value, None, &index))
        }
    }));
}

/// A map of all that a load with a mode reads, and the subscripts at which that starts.
fn pad(graph: &mut Graph, node: &Node, facts: &Facts, load: ExprId) -> Option<(Node, Vec<Size>)> {
    let (func, extents) = (analysis::func(node), analysis::extents(graph, node).to_vec());
    let Expr::Load { arg, mode: mode @ Some(_), index } = &func[load] else { return None };
    let value: ValueId = node.inputs[*arg as usize];
    let mut bounds = analysis::bounds(&graph.dims, func, &extents);
    let (mut origin, mut shape) = (Vec::new(), Vec::new());
    for &e in index {
        let range = bounds.interval(func, &mut graph.dims, e);
        shape.push(graph.dims.at_least_zero(&(range.hi - &range.lo + 1)));
        origin.push(range.lo);
    }
    let size = analysis::volume(&graph.dims, &shape);
    let reads = analysis::volume(&graph.dims, &extents) * facts.weight(load);
    let own = analysis::elements(graph, value);
    let is_short = shape.iter().all(|extent| graph.dims.upper(extent) <= 1 << 30);
    if size * FEWEST_USES > reads || size > 4.0 * own + 65536.0 || !is_short {
        return None;
    }
    let mut r = Rewriter::new(graph, &shape, 0);
    let axes = r.axes();
    let index = shifted(&mut r, BinOp::Add, &axes, &origin);
    let element = r.load(value, *mode, &index);
    Some((r.finish_part(&[element], node), origin))
}

fn shifted(r: &mut Rewriter, op: BinOp, index: &[ExprId], by: &[Size]) -> Vec<ExprId> {
    let shift = |(&e, by): (&ExprId, &Size)| {
        let by = r.size(by);
        r.binary(op, e, by)
    };
    index.iter().zip(by).map(shift).collect()
}
