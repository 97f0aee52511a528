//! What an element costs when the lanes run along one of its stage's axes.

use cranelift_entity::EntityRef;
use tegula_ir::expr::{Expr, ExprId, VarId};
use tegula_ir::graph::{Layout, Op};
use tegula_ir::kernel::Strategy;

use super::{LATENCY, PER_CYCLE, Profile, SHORT, Spread, Stage};
use crate::analysis::{self, Affine, Lanes};

/// What a load and a store whose lanes lie far apart cost when they are transposed, as shares of going lane
/// by lane. Each lane is still a stream of its own through the caches.
const TRANSPOSED: [f64; 2] = [0.6, 0.8];

impl Stage<'_> {
    /// Nothing, if the spread is flat and the later axes do not allow that.
    pub(super) fn along(&self, axis: usize, spread: Spread) -> Option<Profile> {
        let flat = spread == Spread::Flat;
        let width = if let Spread::Panel(width) = spread { Some(width) } else { None };
        let phases = if let Spread::Phases(phases) = spread { Some(phases) } else { None };
        let step = phases.map_or(1, i64::from);
        let (func, facts, rank) = (self.func, self.facts, self.extents.len());
        let inner: i64 =
            self.extents[axis + 1..].iter().fold(1, |product, &extent| extent.saturating_mul(product));
        let mut vars: Vec<VarId> = (axis..if flat { rank } else { axis + 1 }).map(VarId::axis).collect();
        if let Op::Scan(scan) = &self.node.op {
            vars.extend(scan.carried.iter().map(|carried| carried.var));
        }
        let aligned = width.is_some() || matches!(self.node.op, Op::Scatter(_));
        let middle = (!aligned).then_some((vars[0], self.extents[axis] / 2));
        let view =
            Lanes::of(func, &facts.free, &facts.limits, &self.graph.dims, (&vars, step), middle.as_slice());
        if flat && !((2..SHORT).contains(&inner) && self.is_flat(&view, axis)) {
            return None;
        }
        let live = self.live(&view, true);
        let ragged = func
            .iter()
            .flat_map(|(_, expr)| expr.binders())
            .any(|binder| view.varies(&facts.free, binder.start) || view.varies(&facts.free, binder.end));
        let length = if flat { self.extents[axis] * inner } else { self.extents[axis] };
        let (strategy, product) = self.unroll(
            &view,
            &live,
            Strategy { vector: Some(axis), flat, aligned, phases, ..Strategy::default() },
            length,
            width,
        );
        let (rows, lanes) = (strategy.rows, i64::from(strategy.lanes));
        let interleaves = rows.is_some_and(|(row, rows)| row == axis + 1 && i64::from(rows) == inner);
        let mut profile = self.profile(strategy);

        let mut operands = analysis::loads(func).filter(|load| facts.weight(load.0) > 1.0);
        profile.is_batched =
            product && !strategy.rows_inside && operands.all(|load| facts.free.has_axis(load.0, 0));

        let (unrolled, vectors) =
            (f64::from(rows.map_or(1, |rows| rows.1)), (lanes as f64 / self.lanes as f64).max(1.0));
        let shares =
            rows.filter(|_| !product).map(|(row, _)| analysis::row_shares(func, &facts.free, row, unrolled));
        let cases = self.cases().filter(|&cases| rows.is_some_and(|(row, _)| row == cases));
        let unrolled_axis = match &self.node.op {
            Op::Scan(scan) => Some(scan.axis).filter(|&scanned| scanned + 1 == rank),
            _ => rows.filter(|rows| rows.1 >= 8).map(|rows| rows.0),
        };
        let transposes = unrolled_axis.is_some_and(|row| {
            analysis::loads(func).all(|(e, .., index)| {
                !live[e.index()] || !view.varies(&facts.free, e) || self.is_dense_along(index, row)
            })
        });
        let mut sums = 0.0;
        let (mut arithmetic, mut memory) = (0.0, 0.0);
        for (e, expr) in func.iter().filter(|(e, _)| live[e.index()]) {
            let varies = view.varies(&facts.free, e);
            let repeated =
                if rows.is_some_and(|(row, _)| !facts.free.has_axis(e, row)) { unrolled } else { 1.0 };
            let share = match (varies, facts.weight(e) > 1.0) {
                // With one vector to a row, what uses no other axis leaves every loop.
                (true, false)
                    if length == lanes && facts.free.get(e).iter().all(|var| vars.contains(var)) =>
                {
                    1.0 / self.extents[..axis].iter().map(|&extent| extent.max(1) as f64).product::<f64>()
                }
                (true, _) => {
                    facts.weight(e) / repeated * shares.as_ref().map_or(1.0, |shares| shares[e.index()])
                }
                (false, true) => facts.weight(e) / repeated / vectors,
                (false, false) => (self.lanes as f64 / length as f64).min(1.0),
            };
            match expr {
                Expr::Load { arg, index, .. } => {
                    let input = self.node.inputs[*arg as usize];
                    let stride = match self.stride(*arg as usize, index, |e| view.slope(e)) {
                        _ if varies && ragged && facts.weight(e) > 1.0 => None,
                        _ if flat && varies => Some(1),
                        stride => stride,
                    };
                    let is_column = transposes && stride.is_some_and(|stride| stride.abs() > 4);
                    let cost = self.access_cost(stride) * if is_column { TRANSPOSED[0] } else { 1.0 };
                    memory += share * self.width(e) * cost;
                    let is_spread = stride.is_some_and(|stride| stride.abs() > 16);
                    if product && self.is_prepared(input) && varies {
                        profile.streamed =
                            Some((input, facts.weight(e) * (lanes * func.elem(e).bytes() as i64) as f64));
                    } else if product && self.has_prepared_panels() && facts.weight(e) > 1.0 {
                        profile.resident.push(input);
                        profile.reread += facts.weight(e) * func.elem(e).bytes() as f64 / lanes as f64;
                    } else if varies && (repeated > 1.0 && facts.weight(e) > 1.0 || is_spread) {
                        profile.resident.push(input);
                        profile.reread += share * if is_spread { 16.0 } else { func.elem(e).bytes() as f64 };
                    }
                }
                Expr::Reduce { binders, term, .. } => {
                    let terms = share * facts.terms(binders);
                    arithmetic += if matches!(func[*term], Expr::Fma(..)) { 0.0 } else { terms };
                    sums += terms;
                }
                &Expr::Select(test, ..)
                    if cases.is_some() && analysis::tested_axis(func, test, rank) == cases => {}
                _ if self.plain[e.index()] && view.slope(e).is_some() => {}
                _ => arithmetic += share * self.width(e) * f64::from(analysis::op_cost(func, e)),
            }
        }
        let stride = if flat || width.is_some() && inner == 1 {
            1
        } else if interleaves || phases.is_some() {
            2
        } else {
            inner
        };
        for &output in &self.node.outputs {
            let is_wide = self.graph.values[output].ty.elem.bytes() >= 4;
            let is_column = transposes && stride > 4 && unrolled_axis == Some(rank - 1) && is_wide;
            memory += self.access_cost(Some(stride)) * if is_column { TRANSPOSED[1] } else { 1.0 };
        }
        let busy =
            if product { arithmetic.max(memory) / 2.0 } else { (arithmetic + 0.6 * memory) / PER_CYCLE };
        let cycles = busy.max((self.chain() + LATENCY * sums) / (unrolled * vectors));
        let used = length as f64 / (length as u64).next_multiple_of(lanes as u64) as f64
            * lanes.min(self.lanes) as f64;
        let edges = (view.conditions.len() as f64 / self.extents[axis] as f64).min(1.0);
        profile.cycles = cycles / used + cycles * edges + 6.0 / length as f64 / unrolled;
        Some(profile)
    }

    /// Whether neighbours on an axis read neighbours in memory.
    fn is_dense_along(&self, index: &[ExprId], axis: usize) -> bool {
        let Some((&last, leading)) = index.split_last() else { return false };
        let uses = |e: ExprId| self.facts.free.has_axis(e, axis);
        let own = Affine::of(self.func, last).take(|term, _| uses(term));
        matches!(own.terms[..], [(term, 1 | -1)] if matches!(self.func[term], Expr::Var(_)))
            && !leading.iter().any(|&e| uses(e))
    }

    /// The registers that `e` takes for each one of the widest values.
    pub(super) fn width(&self, e: ExprId) -> f64 {
        let bytes = self.func[e]
            .operands()
            .into_iter()
            .filter(|e| !self.plain[e.index()])
            .chain([e])
            .map(|e| self.func.elem(e).bytes());
        (bytes.fold(2, usize::max) as i64 * 8 * self.lanes) as f64 / f64::from(self.isa.vector_bits())
    }

    /// What the interior computes, with or without the subscripts of its loads.
    fn live(&self, view: &Lanes, subscripts: bool) -> Vec<bool> {
        let mut live = vec![false; self.func.len()];
        analysis::kind(self.node).roots().iter().for_each(|&root| live[view.alias(root).index()] = true);
        for (e, expr) in self.func.iter().rev() {
            live[e.index()] &= view.truth(e).is_none();
            if live[e.index()] && (subscripts || !matches!(expr, Expr::Load { .. })) {
                expr.operands().iter().for_each(|&operand| live[view.alias(operand).index()] = true);
            }
        }
        live
    }

    /// Whether the axes from `axis` on are used only to step densely through memory.
    fn is_flat(&self, view: &Lanes, axis: usize) -> bool {
        let inner = &analysis::extents(self.graph, self.node)[axis + 1..];
        let live = self.live(view, false);
        let rank = self.extents.len();
        let moves = |e: ExprId| (axis..rank).any(|axis| self.facts.free.has_axis(e, axis));
        inner.iter().all(|extent| extent.as_const().is_some())
            && self.func.iter().filter(|(e, _)| live[e.index()] && view.varies(&self.facts.free, *e)).all(
                |(e, expr)| match expr {
                    Expr::Var(_) => !moves(e),
                    Expr::Load { arg, index, .. } => {
                        let value = &self.graph.values[self.node.inputs[*arg as usize]];
                        let Some(at) = index.len().checked_sub(inner.len() + 1) else { return false };
                        let is_own = |k: usize| match inner[k].as_const() {
                            Some(1) => self.func.as_int(index[at + 1 + k]) == Some(0),
                            _ => analysis::as_axis(self.func, index[at + 1 + k], rank) == Some(axis + 1 + k),
                        };
                        (value.layout == Layout::RowMajor
                            || at > 0 && matches!(value.layout, Layout::Pitched(_)))
                            && value.ty.shape[at + 1..] == *inner
                            && (0..inner.len()).all(is_own)
                            && view.slope(index[at]) == Some(1)
                            && index[..at].iter().all(|&e| !view.varies(&self.facts.free, e))
                    }
                    _ => true,
                },
            )
    }
}
