//! Turns writes round: for each element, solves the subscripts for the points that hit it, and sums those.

use cranelift_entity::EntityRef;

use super::emit::{Emitter, Site, or_zero};
use crate::analysis::{self, Affine, FreeVars};
use crate::expr::{Binder, Expr, ExprId, VarId};
use crate::graph::{Graph, ValueId};
use crate::rewrite::{Import, Rewriter};
use crate::scalar::{BinOp, Mode, Reducer, UnOp};
use crate::size::Size;

/// How many levels of a product are looked into.
const PRODUCT_DEPTH: u32 = 4;

pub fn index_of(writes: &Site) -> &[ExprId] {
    &writes.roots()[..writes.roots().len() - 1]
}

pub fn value_of(writes: &Site) -> ExprId {
    writes.roots()[writes.roots().len() - 1]
}

/// A subscript that is a size plus multiples of a site's axes.
#[derive(Clone)]
pub struct Linear {
    pub axes: Vec<(usize, i64)>,
    pub offset: Size,
}

impl Linear {
    pub fn of(site: &Site, e: ExprId) -> Option<Linear> {
        let mut form = Affine::of(site.func(), e);
        let axis = |e| analysis::as_axis(site.func(), e, site.extents.len());
        let axes = form
            .take(|e, _| axis(e).is_some())
            .terms
            .iter()
            .filter_map(|&(e, k)| Some((axis(e)?, k)))
            .collect();
        Some(Linear { axes, offset: form.as_size(site.func())? })
    }
}

/// Whether a subscript runs over just the elements of an axis of this extent, as one axis of the site does.
pub fn covers(form: &Linear, site: &Site, extent: &Size) -> bool {
    match form.axes[..] {
        [(axis, 1)] => site.extents[axis] == *extent && form.offset == Size::from(0),
        [(axis, -1)] => site.extents[axis] == *extent && form.offset == extent.clone() + -1,
        _ => false,
    }
}

/// Whether the value is a product in which only loads use `axis`, and each reads zero outside its range.
fn vanishes_outside(
    graph: &Graph,
    writes: &Site,
    free: &FreeVars,
    e: ExprId,
    axis: usize,
    depth: u32,
) -> bool {
    let func = writes.func();
    let inner = |e| depth > 0 && vanishes_outside(graph, writes, free, e, axis, depth - 1);
    match func[e] {
        Expr::Unary(UnOp::Neg, a) => inner(a),
        Expr::Binary(BinOp::Mul, a, b) => {
            free.has_axis(e, axis) && [a, b].into_iter().all(|e| !free.has_axis(e, axis) || inner(e))
        }
        Expr::Load { arg, mode: None | Some(Mode::Zero), ref index } => {
            index.iter().zip(&graph.values[writes.node.inputs[arg as usize]].ty.shape).any(|(&e, extent)| {
                free.has_axis(e, axis)
                    && Linear::of(writes, e).is_some_and(|form| covers(&form, writes, extent))
            })
        }
        _ => false,
    }
}

/// The subscripts and the value of the writes at any `point`. Outside their box, the value is zero.
pub fn moved(r: &mut Rewriter, writes: &Site, point: &[ExprId]) -> Vec<ExprId> {
    let mut roots = r.copy_node(&writes.node, point, &or_zero).roots();
    let (free, last) = (FreeVars::of(writes.func()), roots.len() - 1);
    for (axis, (&e, extent)) in point.iter().zip(&writes.extents).enumerate() {
        if !r.within(e, extent)
            && !vanishes_outside(r.graph, writes, &free, value_of(writes), axis, PRODUCT_DEPTH)
        {
            let (start, end) = (r.int(0), r.size(extent));
            let is_inside = r.between(start, e, end);
            roots[last] = r.only_if(is_inside, roots[last]);
        }
    }
    roots
}

impl Emitter<'_> {
    /// What the writes add to zeros of this shape, unless that takes more terms than `budget`.
    pub fn solve(&mut self, writes: &Site, shape: &[Size], budget: f64) -> Option<ValueId> {
        let (func, index, rank) = (writes.func(), index_of(writes), writes.extents.len());
        let free = FreeVars::of(func);
        // The axes that a subscript can be solved for, each with its sign.
        let unknowns = |e: ExprId| {
            let terms = Affine::of(func, e).terms;
            let is_alone = |axis: usize| terms.iter().filter(|term| free.has_axis(term.0, axis)).count() == 1;
            let units = terms.iter().filter(|term| term.1.abs() == 1);
            let axes = units.filter_map(|&(e, sign)| Some((analysis::as_axis(func, e, rank)?, sign)));
            axes.filter(|&(axis, _)| is_alone(axis)).collect::<Vec<_>>()
        };
        let mut order: Vec<usize> = (0..index.len()).collect();
        order.sort_by_key(|&k| (unknowns(index[k]).is_empty(), free.get(index[k]).len()));
        // A solution may use only axes that are summed over or solved before it.
        let (mut is_settled, mut is_solved) = (vec![false; rank], vec![false; rank]);
        let mut solutions = Vec::new();
        for k in order {
            let open = unknowns(index[k]).into_iter().filter(|&(axis, _)| !is_settled[axis]);
            let unknown =
                open.max_by_key(|&(axis, _)| (self.graph.dims.upper(&writes.extents[axis]), rank - axis));
            unknown.iter().for_each(|&(axis, _)| is_solved[axis] = true);
            free.get(index[k]).iter().for_each(|var| is_settled[var.index()] = true);
            solutions.push((k, unknown));
        }
        let summed: Vec<usize> =
            (0..rank).filter(|&axis| !is_solved[axis] && writes.extents[axis] != Size::from(1)).collect();
        let terms: Vec<Size> = summed.iter().map(|&axis| writes.extents[axis].clone()).collect();
        if self.volume(shape) * self.volume(&terms) > budget {
            return None;
        }
        Some(self.map(shape, |r, axes| {
            let (mut point, mut binders) = (vec![r.int(0); rank], Vec::new());
            for &axis in &summed {
                let (binder, counter) = r.counter(&Size::from(0), &writes.extents[axis]);
                point[axis] = counter;
                binders.push(binder);
            }
            let mut tests = Vec::new();
            for (k, unknown) in solutions {
                let rest = r.copy(&mut Import::new(&writes.node, &point, &or_zero), index[k]);
                match unknown {
                    Some((axis, 1)) => point[axis] = r.binary(BinOp::Sub, axes[k], rest),
                    Some((axis, _)) => point[axis] = r.binary(BinOp::Sub, rest, axes[k]),
                    None => tests.push(r.binary(BinOp::Eq, rest, axes[k])),
                }
            }
            let term = moved(r, writes, &point)[index.len()];
            sum(r, &binders, tests, term)
        }))
    }
}

/// The sum of `term` where all `tests` hold. Tests and constant factors go outside it where they can,
/// which leaves the gradient of a contraction a plain one.
fn sum(r: &mut Rewriter, binders: &[Binder], mut tests: Vec<ExprId>, mut term: ExprId) -> ExprId {
    while let Expr::Select(test, inner, otherwise) = r.func[term]
        && r.as_float(otherwise) == Some(0.0)
    {
        tests.push(test);
        term = inner;
    }
    let free = FreeVars::of(&r.func);
    let is_summed = |var: &VarId| binders.iter().any(|binder| binder.var == *var);
    let (inner, outer): (Vec<ExprId>, Vec<ExprId>) =
        tests.into_iter().partition(|&test| free.get(test).iter().any(is_summed));
    let mut scale = 1.0;
    if !binders.is_empty() {
        term = unscaled(r, term, &mut scale, PRODUCT_DEPTH);
    }
    let term = inner.into_iter().fold(term, |term, test| r.only_if(test, term));
    let (total, scale) = (r.reduce(Reducer::Sum, binders, term), r.float(r.func.elem(term), scale));
    let total = r.binary(BinOp::Mul, total, scale);
    outer.into_iter().fold(total, |total, test| r.only_if(test, total))
}

/// A product without its constant factors, which multiply `scale`.
fn unscaled(r: &mut Rewriter, e: ExprId, scale: &mut f64, depth: u32) -> ExprId {
    match r.func[e] {
        _ if depth == 0 => e,
        Expr::Unary(UnOp::Neg, a) => {
            *scale = -*scale;
            unscaled(r, a, scale, depth - 1)
        }
        Expr::Binary(BinOp::Mul, a, b) => match r.as_float(b).filter(|by| (1e-9..1e9).contains(&by.abs())) {
            Some(by) => {
                *scale *= by;
                unscaled(r, a, scale, depth - 1)
            }
            None => {
                let [a, b] = [a, b].map(|e| unscaled(r, e, scale, depth - 1));
                r.binary(BinOp::Mul, a, b)
            }
        },
        _ => e,
    }
}
