//! Chooses a contraction's tiles, and how each operand is fetched.

use cranelift_entity::EntityRef;
use tegula_ir::expr::{Binder, Expr, ExprId, VarId};
use tegula_ir::gpu::{Contraction, Form, Operand, Position, VECTOR, WORD};
use tegula_ir::graph::Graph;

use super::{Def, LOAD, Spread};
use crate::analysis::gpu::{Gpu, Product};
use crate::analysis::{self, Affine};

/// A float sum of more terms than this gets a second set of accumulators.
const LONGEST_PLAIN_SUM: f64 = 4096.0;
/// The instructions of a barrier.
const MEETING: f64 = 16.0;

/// The best way to tile a map, if it is a contraction.
pub(super) fn spread(graph: &Graph, def: &Def, gpu: &Gpu) -> Option<Spread> {
    let (func, extents) = (analysis::func(&def.node), analysis::extents(graph, &def.node));
    let product =
        Product::find(graph, &def.node, &def.facts).filter(|found| found.terms <= Product::MOST_TERMS)?;
    let &[binder] = func[product.sum].binders() else { return None };
    let fetched = [0, 1].map(|side| operand(graph, def, binder, product.factors[side], &product.axes[side]));
    let fetch_costs = fetched.each_ref().map(|own| match own.is_dense {
        true => 2.0,
        false => {
            let inside = func.reachable([own.value]);
            let ops = func.iter().filter(|(e, _)| inside[e.index()]).map(|(e, _)| analysis::op_cost(func, e));
            LOAD + f64::from(ops.sum::<u32>()) + 4.0 * own.axes.len() as f64
        }
    });
    let blocked = func.elem(product.sum).is_float() && product.terms > LONGEST_PLAIN_SUM;

    let sides = || [1, 2, 4, 8, 16, 32].into_iter().flat_map(|lanes| [(lanes, 1), (lanes, 2)]);
    let candidate = |sides: [(i64, i64); 2]| {
        let operands =
            [0, 1].map(|at| Operand { lanes: sides[at].0, vectors: sides[at].1, ..fetched[at].clone() });
        let [rows, columns] = &operands;
        let (invocations, vectors) = (rows.lanes * columns.lanes, rows.vectors * columns.vectors);
        let fits =
            |depth: &i64| (depth * (rows.tile() + columns.tile())) as u64 * WORD <= gpu.workgroup_bytes;
        let depth = [16, 8, 4].into_iter().filter(|&depth| depth as f64 <= product.terms).find(fits)?;
        if !(gpu.invocations.min(32)..=gpu.invocations).contains(&invocations) || blocked && vectors > 2 {
            return None;
        }
        let fetching: f64 =
            operands.iter().zip(fetch_costs).map(|(own, cost)| own.tile() as f64 * cost).sum();
        let products = (vectors * VECTOR * VECTOR) as f64;
        let term = products + LOAD * (rows.vectors + columns.vectors) as f64 + fetching / invocations as f64;
        let turns = (product.terms / depth as f64).ceil();
        let instructions = turns * (depth as f64 * term + 2.0 * MEETING) + products * 16.0;
        let shape = |at: usize| product.axes[at].iter().map(|&axis| extents[axis].clone()).collect();
        let grid = vec![(shape(2), 1), (shape(0), rows.tile()), (shape(1), columns.tile())];
        let form = Contraction { sum: product.sum, batch: product.axes[2].clone(), operands, depth, blocked };
        Some(Spread::new(graph, Form::Contraction(form), invocations, grid, instructions))
    };
    let all = sides().flat_map(|rows| sides().map(move |columns| [rows, columns]));
    all.filter_map(candidate).min_by(|a, b| a.slots.total_cmp(&b.slots))
}

/// How to fetch a factor that alone uses `axes`.
fn operand(graph: &Graph, def: &Def, binder: Binder, value: ExprId, axes: &[usize]) -> Operand {
    let (func, free) = (analysis::func(&def.node), &def.facts.free);
    let mut last_subscripts = analysis::loads_in(func, value).filter_map(|load| load.3.last());
    let is_along_axes = last_subscripts.any(|&e| axes.iter().any(|&axis| free.has_axis(e, axis)));
    let along_sum = func.as_int(binder.start).is_some_and(|start| start % VECTOR == 0)
        && is_dense(graph, def, value, &[(binder.var, 1)]);
    // The axes count as one, so each must step over all of the later ones.
    let (extents, mut steps, mut stride) = (analysis::extents(graph, &def.node), Vec::new(), Some(1));
    for &axis in axes.iter().rev() {
        steps.extend(stride.map(|stride| (VarId::axis(axis), stride)));
        stride = stride.zip(extents[axis].as_const()).map(|(stride, extent)| stride * extent);
    }
    let along_axes = stride.is_some_and(|volume| volume % VECTOR == 0) && is_dense(graph, def, value, &steps);
    let is_dense = along_sum || along_axes;
    let along_sum = if is_dense { along_sum } else { !is_along_axes };
    Operand { value, axes: axes.to_vec(), lanes: 1, vectors: 1, along_sum, is_dense }
}

/// Whether `e` is a load that these variables move by these steps, and all else by whole vectors.
fn is_dense(graph: &Graph, def: &Def, e: ExprId, steps: &[(VarId, i64)]) -> bool {
    let func = analysis::func(&def.node);
    let Expr::Load { arg, index, .. } = &func[e] else { return false };
    let value = def.node.inputs[*arg as usize];
    let Position { leading, stride, mut offset } = Position::of(func, index, &graph.values[value].ty.shape);
    let moves = |e: ExprId| steps.iter().any(|&(var, _)| def.facts.free.has(e, var));
    let Affine { terms: moving, .. } = offset.take(|term, _| moves(term));
    let is_step =
        |&(term, k): &(ExprId, i64)| matches!(func[term], Expr::Var(var) if steps.contains(&(var, k)));
    moving.len() == steps.len()
        && moving.iter().all(is_step)
        && offset.terms.iter().map(|term| term.1).chain([offset.constant]).all(|k| k % VECTOR == 0)
        && index[..leading].iter().all(|&e| !moves(e) && stride % VECTOR == 0)
        && !def.or_zero.contains(&value)
}
