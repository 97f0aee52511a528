//! How many lanes and rows a stage computes at once, given its vector axis.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use tegula_ir::expr::{Expr, ExprId, VarId};
use tegula_ir::graph::{Layout, Op, ValueId};
use tegula_ir::kernel::Strategy;
use tegula_ir::scalar::{BinOp, Elem};
use tegula_ir::target::Isa;

use super::{LATENCY, STENCIL_ROWS, Stage};
use crate::analysis::{self, Affine, Lanes};

/// A panel of at most this size stays in the first cache while all the rows of a tile pass it.
const PANEL_BYTES: f64 = 16384.0;
/// Lines a multiple of this many bytes apart share the few ways of one or two sets in the first cache.
const SET_BYTES: i64 = 2048;
const WAYS: i64 = 8;

/// The rows and lanes of the register tile for a product with so many columns and rows.
pub(crate) fn register_tile(isa: Isa, elem: Elem, columns: i64, rows: i64) -> (u16, u16) {
    let lanes = i64::from(isa.vector_bits()) / (8 * elem.bytes() as i64).max(32);
    let cycles = |&vectors: &i64| {
        let panels = (columns.max(1) as u64).div_ceil((vectors * lanes) as u64);
        term_cycles(vectors, tile_rows(isa, vectors, rows), rows) * panels as f64
    };
    let most = match rows {
        ..=1 => 8,
        _ if rows == 2 || isa == Isa::Avx512 => 4,
        _ => 2,
    };
    let choices = [8, 4, 2, 1].into_iter().filter(|&vectors| vectors <= most);
    let vectors = choices.min_by(|a, b| cycles(a).total_cmp(&cycles(b))).expect("one vector always fits");
    (tile_rows(isa, vectors, rows), (vectors * lanes) as u16)
}

/// The cycles that all the `rows` take for one term, in register tiles of this size.
fn term_cycles(vectors: i64, height: u16, rows: i64) -> f64 {
    let (sums, loads) = ((i64::from(height) * vectors) as f64, (i64::from(height) + vectors) as f64);
    let groups = (rows.max(1) as u64).div_ceil(height.into()) as f64;
    ((sums / 2.0).max(loads / 2.0).max(LATENCY) + 0.1 * loads + 0.3) * groups
}

/// The quickest number of rows of accumulators that fits beside one row of operands.
fn tile_rows(isa: Isa, vectors: i64, rows: i64) -> u16 {
    let spare = if isa.has_fma() { 2 } else { 6 };
    let most = ((i64::from(isa.vector_registers()) - vectors - spare) / vectors).min(rows).clamp(1, 10);
    let cycles = |&height: &u16| term_cycles(vectors, height, rows);
    (1..=most as u16).rev().min_by(|a, b| cycles(a).total_cmp(&cycles(b))).expect("one row always fits")
}

impl Stage<'_> {
    /// Chooses the lanes and rows for a vector axis of this length, and tells whether they are a
    /// contraction's register tile.
    pub(super) fn unroll(
        &self,
        view: &Lanes,
        live: &[bool],
        mut strategy: Strategy,
        length: i64,
        width: Option<i64>,
    ) -> (Strategy, bool) {
        let (axis, rank) = (strategy.vector.expect("there is a vector axis"), self.extents.len());
        if strategy.phases.is_some() {
            return (Strategy { lanes: self.lanes as u16, ..strategy }, false);
        }
        let is_map = matches!(self.node.op, Op::Map(_));
        let last = analysis::extents(self.graph, self.node)[rank - 1].as_const();
        let channels = last.filter(|last| {
            (2..=4).contains(last) && axis + 2 == rank && is_map && !strategy.flat && !strategy.aligned
        });
        let terms = self.func.iter().map(|(e, _)| self.facts.weight(e)).fold(0.0, f64::max);
        let product = self.product_rows(view, axis).filter(|_| !strategy.flat);
        let apart = if strategy.flat { Vec::new() } else { self.far_strides(view, live, axis) };
        let (rows, mut lanes) = if let Some(row) = product {
            let elem =
                if self.lanes * 64 == i64::from(self.isa.vector_bits()) { Elem::F64 } else { Elem::F32 };
            let lanes =
                width.unwrap_or_else(|| register_tile(self.isa, elem, length, self.extents[row]).1.into());
            strategy.rows_inside = terms * lanes as f64 * 4.0 <= PANEL_BYTES || self.has_prepared_panels();
            (Some((row, tile_rows(self.isa, (lanes / self.lanes).max(1), self.extents[row]))), lanes)
        } else if let Some(row) = self.cases().filter(|&row| row < axis && apart.is_empty()) {
            (Some((row, self.extents[row] as u16)), width.unwrap_or(self.lanes))
        } else if let Some(channels) = channels {
            (Some((rank - 1, channels as u16)), self.lanes)
        } else if let Some(&(_, dense)) = apart.first() {
            // Each lane has a cache line of its own, which the next rows should use while it is there.
            let clashes = apart.iter().filter(|(bytes, _)| bytes % SET_BYTES == 0).count() as i64;
            let row = dense.filter(|_| is_map && terms == 1.0 && self.func.len() <= 64);
            let lanes = if row.is_none() && clashes > 0 {
                1 << (WAYS / clashes).max(2).ilog2()
            } else {
                self.lanes.min(WAYS)
            };
            (row.map(|row| (row, self.extents[row].min(16) as u16)), width.unwrap_or(lanes))
        } else if let Some(row) = self.stencil_rows(view, live, axis).filter(|_| !strategy.aligned) {
            (Some((row, (self.extents[row] / 4).clamp(2, STENCIL_ROWS.into()) as u16)), self.narrow_lanes())
        } else {
            (None, width.unwrap_or(self.lanes * self.vectors(if terms > 1.0 { 8 } else { 4 })))
        };
        if terms > 1.0
            && length < lanes
            && product.is_none()
            && view.conditions.is_empty()
            && !strategy.flat
            && !strategy.aligned
        {
            // Two overlapping vectors would each wait for their own chain of adds.
            (strategy.aligned, lanes) = (true, (length.max(1) as u64).next_power_of_two() as i64);
        } else if !strategy.aligned {
            // The last vector overlaps the one before, so none may be longer than the axis.
            lanes = lanes.min(1 << (length - 2 * view.conditions.len() as i64).max(1).ilog2());
        }
        strategy.sweeps = matches!(&self.node.op, Op::Scan(scan) if scan.axis < axis)
            && apart.is_empty()
            && length >= 4 * lanes;
        (
            Strategy { rows: rows.filter(|rows| rows.1 > 1), lanes: lanes as u16, ..strategy },
            product.is_some(),
        )
    }

    pub(super) fn cases(&self) -> Option<usize> {
        let is_map = matches!(self.node.op, Op::Map(_));
        analysis::case_axis(self.func, analysis::extents(self.graph, self.node)).filter(|_| is_map)
    }

    /// Whether a value is panels of weights, which are not in any cache when a run starts.
    pub(super) fn is_prepared(&self, value: ValueId) -> bool {
        matches!(self.graph.values[value].layout, Layout::Panels { .. })
            && self.graph.prepare.results.binary_search(&value).is_ok()
    }

    pub(super) fn has_prepared_panels(&self) -> bool {
        self.node.inputs.iter().any(|&input| self.is_prepared(input))
    }

    /// The loads and stores whose lanes lie a cache line or more apart: by how many bytes, and the
    /// axis along which each is dense, if any.
    fn far_strides(&self, view: &Lanes, live: &[bool], axis: usize) -> Vec<(i64, Option<usize>)> {
        let rank = self.extents.len();
        let loads = analysis::loads(self.func).filter(|load| live[load.0.index()]).filter_map(
            |(e, arg, _, index)| {
                let dense = (0..rank).rfind(|&row| {
                    row != axis && index.last().is_some_and(|&e| self.facts.free.has_axis(e, row))
                });
                Some((
                    self.stride(arg, index, |e| view.slope(e))?
                        .saturating_mul(self.func.elem(e).bytes() as i64),
                    dense,
                ))
            },
        );
        let inner =
            self.extents[axis + 1..].iter().fold(1, |product, &extent| extent.saturating_mul(product));
        let bytes = |&value: &ValueId| inner.saturating_mul(self.graph.values[value].ty.elem.bytes() as i64);
        let stores = self
            .node
            .outputs
            .iter()
            .map(|value| (bytes(value), Some(rank - 1).filter(|&last| self.extents[last] > 1)));
        loads.chain(stores).filter(|(bytes, _)| bytes.abs() >= 64).collect()
    }

    /// The lanes that fill a register with the values of most operations.
    fn narrow_lanes(&self) -> i64 {
        let widths = self
            .func
            .iter()
            .filter(|(e, expr)| !self.plain[e.index()] && !matches!(expr, Expr::Const(_)))
            .map(|(e, _)| self.width(e));
        let (narrow, wide): (Vec<f64>, Vec<f64>) = widths.partition(|&width| width < 1.0);
        if narrow.len() > wide.len() { 2 * self.lanes } else { self.lanes }
    }

    /// The axis along which most of what a reduction loads into lanes stays the same.
    fn product_rows(&self, view: &Lanes, vector: usize) -> Option<usize> {
        let facts = self.facts;
        let saved = |row: usize| -> f64 {
            let loads = analysis::loads(self.func).map(|load| load.0);
            let shared = loads.filter(|&e| view.varies(&facts.free, e) && !facts.free.has_axis(e, row));
            shared.map(|e| facts.weight(e)).filter(|&weight| weight > 1.0).sum::<f64>()
                * (1.0 - 1.0 / self.extents[row].min(8) as f64)
        };
        let rows =
            (0..self.extents.len()).filter(|&row| row != vector && self.extents[row] > 1 && saved(row) > 0.0);
        rows.max_by(|&a, &b| saved(a).total_cmp(&saved(b))).filter(|_| matches!(self.node.op, Op::Map(_)))
    }

    /// How far a subscript moves from one place on an axis to the next, away from where it is clamped.
    fn step(&self, mut e: ExprId, axis: usize) -> i64 {
        while let Expr::Binary(BinOp::Min | BinOp::Max, a, b) = self.func[e] {
            e = if self.facts.free.has_axis(a, axis) { a } else { b };
        }
        let own = Affine::of(self.func, e).take(|term, _| self.func[term] == Expr::Var(VarId::axis(axis)));
        own.terms.first().map_or(1, |term| term.1.abs())
    }

    /// The axis along which neighbouring elements have most loads in common.
    fn stencil_rows(&self, view: &Lanes, live: &[bool], vector: usize) -> Option<usize> {
        let free = &self.facts.free;
        let saved = |row: usize| {
            // The loads of each column, and the step down it from one row to the next.
            let mut columns: FxHashMap<_, (i64, i64)> = FxHashMap::default();
            for (e, arg, _, index) in analysis::loads(self.func) {
                let (down, others): (Vec<ExprId>, Vec<ExprId>) =
                    index.iter().partition(|&&e| free.has_axis(e, row));
                if let Some(&down) = down.first().filter(|down| self.plain[down.index()])
                    && live[e.index()]
                    && view.varies(free, e)
                {
                    columns.entry((arg, others)).or_insert((0, self.step(down, row))).0 += 1;
                }
            }
            // Wider windows than this do not fit in registers from one row to the next.
            columns.values().map(|(count, step)| (count - step).max(0)).sum::<i64>()
                * i64::from(columns.values().all(|&(count, _)| count <= 9))
        };
        let is_simple =
            matches!(self.node.op, Op::Map(_)) && !analysis::has_loops(self.func) && self.func.len() <= 400;
        (0..vector)
            .filter(|&row| is_simple && self.extents[row] > 1 && saved(row) >= 2)
            .max_by_key(|&row| saved(row))
    }

    /// How many registers of each value can be in use side by side, up to `wanted`.
    pub(super) fn vectors(&self, wanted: i64) -> i64 {
        let func = self.func;
        // A load is done again where it is used.
        let counts = |e: ExprId| {
            !self.plain[e.index()]
                && !self.facts.free.get(e).is_empty()
                && !matches!(func[e], Expr::Load { .. })
        };
        let last_use = analysis::last_uses(func);
        let (mut live, mut most) = (0, 1);
        for (e, expr) in func.iter().filter(|(e, _)| counts(*e)) {
            let mut ended = expr.operands();
            ended.sort_unstable();
            ended.dedup();
            live += 1 - ended
                .iter()
                .filter(|&&operand| counts(operand) && last_use[operand.index()] == e.index())
                .count() as i64;
            most = most.max(live + if analysis::op_cost(func, e) >= 8 { 2 } else { 0 });
            live -= i64::from(last_use[e.index()] == 0);
        }
        let fit = i64::from(self.isa.vector_registers()) / most;
        if func.len() > 600 { 1 } else { 1 << fit.clamp(1, wanted).ilog2() }
    }
}
