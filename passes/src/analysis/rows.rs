//! How much of a stencil's work its neighbouring rows have in common.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use tegula_ir::expr::{Expr, ExprId, Func};
use tegula_ir::scalar::BinOp;

use super::{Affine, FreeVars, as_axis, index_like};

/// For each expression, the part of it that a row pays for when `rows` rows of `axis` go together.
/// Expressions that differ only by a shift along that axis are computed once for each distinct row.
pub fn row_shares(func: &Func, free: &FreeVars, axis: usize, rows: f64) -> Vec<f64> {
    let plain = index_like(func);
    // Each expression is a class, named by its first member, at an offset.
    let mut shifts: Vec<(ExprId, i64)> = Vec::with_capacity(func.len());
    let mut classes = FxHashMap::default();
    let mut members: FxHashMap<ExprId, (f64, i64, i64)> = FxHashMap::default();
    for (e, expr) in func.iter() {
        let form = plain[e.index()].then(|| Affine::of(func, e));
        let shift = match (expr, form.as_ref().map(|form| &form.terms[..])) {
            _ if !free.has_axis(e, axis) => (e, 0),
            (_, Some(&[(var, 1)])) if as_axis(func, var, axis + 1) == Some(axis) => {
                (var, form.map_or(0, |form| form.constant))
            }
            // A clamp does nothing away from the edges.
            (&Expr::Binary(BinOp::Min | BinOp::Max, a, b), Some(_)) if free.get(b).is_empty() => {
                shifts[a.index()]
            }
            _ => {
                let moving = expr.operands().into_iter().filter(|&operand| free.has_axis(operand, axis));
                let offsets: Vec<i64> = moving.map(|operand| shifts[operand.index()].1).collect();
                let first = offsets.first().copied().unwrap_or(0);
                let apart: Vec<i64> = offsets.iter().map(|offset| offset - first).collect();
                (*classes.entry((expr.map(|operand| shifts[operand.index()].0), apart)).or_insert(e), first)
            }
        };
        let (count, lowest, highest) = members.entry(shift.0).or_insert((0.0, shift.1, shift.1));
        (*count, *lowest, *highest) = (*count + 1.0, shift.1.min(*lowest), shift.1.max(*highest));
        shifts.push(shift);
    }
    let share = |(class, _): &(ExprId, i64)| {
        let (count, lowest, highest) = members[class];
        ((rows + (highest - lowest) as f64) / (rows * count)).min(1.0)
    };
    shifts.iter().map(share).collect()
}
