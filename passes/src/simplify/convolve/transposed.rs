//! Cuts a transposed convolution into its phases, each of which is an ordinary one with its own filter.

use cranelift_entity::EntityRef;
use tegula_ir::expr::{Binder, Expr, ExprId, Func, VarId};
use tegula_ir::graph::{Graph, Node, Op};
use tegula_ir::scalar::{BinOp, Reducer};
use tegula_ir::size::Size;

use crate::analysis::{self, Affine, FreeVars};
use crate::rewrite::{Import, Rewriter, copy_all, rewrite};

/// A shorter sum is as quick with its phases in registers.
const FEWEST_TERMS: f64 = 16.0;
const LONGEST_PERIOD: i64 = 32;

/// An axis of which a filter takes `(axis + shift) % period`. The shift is less than the period.
#[derive(Clone, Copy, PartialEq)]
struct Phase {
    axis: usize,
    shift: i64,
    period: i64,
}

/// A sum whose `filter` uses some axes only through their phases.
struct Transposed {
    sum: ExprId,
    filter: ExprId,
    phases: Vec<Phase>,
}

pub fn cut_phases(graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
    let Some(Transposed { sum, filter, phases }) = find(graph, &node) else { return out.push(node) };
    let (func, mut shape) = (analysis::func(&node), analysis::extents(graph, &node).to_vec());
    let (free, whole) = (FreeVars::of(func), shape.clone());

    // The filter as a table of each phase, other axis and binder that it uses.
    let is_cut = |axis: usize| phases.iter().any(|phase| phase.axis == axis);
    let axes: Vec<usize> =
        (0..whole.len()).filter(|&axis| free.has_axis(filter, axis) && !is_cut(axis)).collect();
    let binders: Vec<&Binder> =
        func[sum].binders().iter().filter(|binder| free.has(filter, binder.var)).collect();
    let periods: Vec<Size> = phases.iter().map(|phase| phase.period.into()).collect();
    let rounds = binders.iter().map(|binder| Size::from(rounds(func, binder).expect("its range is fixed")));
    let table: Vec<Size> =
        periods.iter().cloned().chain(axes.iter().map(|&axis| whole[axis].clone())).chain(rounds).collect();
    let mut r = Rewriter::new(graph, &table, 0);
    r.reprove = true;
    let mut own = r.axes().into_iter();
    let from = &mut Import::new(&node, &[], &copy_all);
    for (phase, place) in phases.iter().zip(&mut own) {
        from.vars.insert(VarId::axis(phase.axis), r.with(BinOp::Sub, place, phase.shift));
    }
    from.vars
        .extend(axes.iter().map(|&axis| VarId::axis(axis)).chain(binders.iter().map(|b| b.var)).zip(own));
    let element = r.copy(from, filter);
    let table = r.finish_part(&[element], &node);

    for phase in &phases {
        let end = shape[phase.axis].clone() + (phase.shift + phase.period - 1);
        shape[phase.axis] = graph.dims.apply(BinOp::Div, &end, &phase.period.into());
    }
    let mut r = Rewriter::new(graph, &[periods, shape].concat(), 0);
    r.reprove = true;
    let mut places = r.axes();
    let mut at = places.split_off(phases.len());
    for (phase, &place) in phases.iter().zip(&places) {
        let (first, place) =
            (r.with(BinOp::Mul, at[phase.axis], phase.period), r.with(BinOp::Sub, place, phase.shift));
        at[phase.axis] = r.binary(BinOp::Add, first, place);
    }
    let read = |r: &mut Rewriter, from: &mut Import, e: ExprId| {
        let vars = axes.iter().map(|&axis| VarId::axis(axis)).chain(binders.iter().map(|binder| binder.var));
        let index: Vec<ExprId> =
            (e == filter).then(|| places.iter().copied().chain(vars.map(|var| from.vars[&var])).collect())?;
        Some(r.load(table.outputs[0], None, &index))
    };
    let element = r.copy(&mut Import::new(&node, &at, &read), sum);
    let sums = r.finish_part(&[element], &node);

    let rest = rewrite(graph, &node, &|r, _, e| {
        let (mut index, mut places) = ((e == sum).then(|| r.axes())?, Vec::new());
        for phase in &phases {
            let shifted = r.with(BinOp::Add, index[phase.axis], phase.shift);
            places.push(r.with(BinOp::Rem, shifted, phase.period));
            index[phase.axis] = r.with(BinOp::Div, shifted, phase.period);
        }
        Some(r.load(sums.outputs[0], None, &[places, index].concat()))
    });
    out.extend([table, sums, rest]);
}

fn find(graph: &Graph, node: &Node) -> Option<Transposed> {
    let Op::Map(map) = &node.op else { return None };
    let (func, extents) = (&map.func, analysis::extents(graph, node));
    if !analysis::has_loops(func)
        || !func.iter().any(|(_, expr)| matches!(expr, Expr::Binary(BinOp::Rem, ..)))
    {
        return None;
    }
    let (free, rank) = (FreeVars::of(func), extents.len());
    func.iter().filter(|(e, _)| free.only_axes(*e, rank)).find_map(|(sum, expr)| {
        let Expr::Reduce { op: Reducer::Sum, binders, term } = expr else { return None };
        let (Expr::Fma(a, b, _) | Expr::Binary(BinOp::Mul, a, b)) = func[*term] else { return None };
        let terms: f64 =
            binders.iter().map(|binder| Some(rounds(func, binder)? as f64)).product::<Option<_>>()?;
        [a, b].into_iter().filter(|_| terms >= FEWEST_TERMS).find_map(|filter| {
            let phases = phases(func, &free, filter, rank)?;
            let is_small = rank + phases.len() < 8 && free.get(filter).len() <= 8;
            let is_shared =
                phases.iter().all(|phase| graph.dims.upper(&extents[phase.axis]) >= 2 * phase.period);
            (!phases.is_empty() && is_small && is_shared).then_some(Transposed { sum, filter, phases })
        })
    })
}

/// The phases that `filter` takes, unless it also uses one of their axes in another way.
fn phases(func: &Func, free: &FreeVars, filter: ExprId, rank: usize) -> Option<Vec<Phase>> {
    let (mut phases, mut direct) = (Vec::new(), Vec::new());
    let mut live = vec![false; func.len()];
    live[filter.index()] = true;
    for (e, expr) in func.iter().rev() {
        if !live[e.index()] || free.get(e).is_empty() {
            continue;
        }
        match phase(func, expr, rank) {
            Some(phase) if !phases.contains(&phase) => phases.push(phase),
            Some(_) => {}
            None => {
                direct.extend(analysis::as_axis(func, e, rank));
                expr.operands().iter().for_each(|operand| live[operand.index()] = true);
            }
        }
    }
    phases.sort_by_key(|phase| phase.axis);
    let is_single = phases.windows(2).all(|pair| pair[0].axis != pair[1].axis);
    (is_single && phases.iter().all(|phase| !direct.contains(&phase.axis))).then_some(phases)
}

fn phase(func: &Func, expr: &Expr, rank: usize) -> Option<Phase> {
    let Expr::Binary(BinOp::Rem, a, by) = *expr else { return None };
    let (form, period) =
        (Affine::of(func, a), func.as_int(by).filter(|by| (2..=LONGEST_PERIOD).contains(by))?);
    let [(term, 1)] = form.terms[..] else { return None };
    let axis = analysis::as_axis(func, term, rank).filter(|_| form.constant.abs() < 1 << 20)?;
    Some(Phase { axis, shift: form.constant.rem_euclid(period), period })
}

/// The rounds of a binder that counts from 0 to a constant.
fn rounds(func: &Func, binder: &Binder) -> Option<i64> {
    func.as_int(binder.end).filter(|&end| end > 0 && func.as_int(binder.start) == Some(0))
}
