//! Chooses how a stage uses lanes and registers, and estimates what an element then costs.

mod scalar;
mod unroll;
mod vector;

use cranelift_entity::EntityRef;

use tegula_ir::expr::{Expr, ExprId, Func, VarId};
use tegula_ir::graph::{Graph, Layout, Node, Op, ValueId};
use tegula_ir::kernel::Strategy;
use tegula_ir::scalar::{BinOp, Elem};
use tegula_ir::target::Isa;

use crate::analysis::{self, Facts, Lanes};
pub(crate) use unroll::register_tile;

/// Trailing axes with fewer elements than this are never tiled or padded, so lanes can run over them.
pub(super) const SHORT: i64 = 64;
/// The rows of a stencil that are computed together.
pub(super) const STENCIL_ROWS: u16 = 8;
/// Vector instructions that a core completes in a cycle, and the cycles that one takes.
const PER_CYCLE: f64 = 2.5;
const LATENCY: f64 = 4.0;

#[derive(Clone)]
pub(super) struct Profile {
    pub strategy: Strategy,
    /// For one element, with everything in the first cache.
    pub cycles: f64,
    /// The inputs that it reads over and over, and the bytes that it reads of them for one element.
    pub resident: Vec<ValueId>,
    pub reread: f64,
    /// Panels of weights, which it goes through once for each tile, and the bytes that it holds of them.
    pub streamed: Option<(ValueId, f64)>,
    /// Whether what it reads again is only that of one place on its first axis.
    pub is_batched: bool,
    /// How many elements it loads or stores for one of its own.
    pub accesses: f64,
    /// Whether `cycles` counts a data range or a `while` at its worst.
    pub worst_case: bool,
}

pub(super) fn choose(graph: &mut Graph, node: &Node, facts: &Facts, isa: Isa) -> Profile {
    let func = analysis::func(node);
    let scatters_densely = matches!(node.op, Op::Scatter(_)) && is_dense_scatter(graph, node, facts);
    let extents: Vec<i64> =
        analysis::extents(graph, node).iter().map(|extent| graph.dims.upper(extent)).collect();
    let plain = analysis::index_like(func);
    let data = func
        .iter()
        .filter(|(e, _)| !plain[e.index()] && func.elem(*e) != Elem::Bool && !facts.free.get(*e).is_empty());
    let bytes = data.map(|(e, _)| func.elem(e).bytes()).max().unwrap_or(4).max(2);
    let lanes = i64::from(isa.vector_bits()) / (8 * bytes as i64);
    let stage = Stage { graph, node, func, facts, extents, plain, isa, lanes };
    let rank = stage.extents.len();
    let mut profile = match (&node.op, stage.panels()) {
        (Op::Map(_), Some((axis, width))) => {
            stage.along(axis, Spread::Panel(width)).expect("any axis can take lanes")
        }
        (Op::Scatter(_), _) if scatters_densely => {
            stage.along(rank - 1, Spread::Plain).expect("any axis can take lanes")
        }
        (Op::Scatter(_), _) => stage.scalar(),
        (op, _) => {
            let is_scanned = |axis: usize| matches!(op, Op::Scan(scan) if scan.axis == axis);
            let axes = (0..rank).rev().filter(|&axis| stage.extents[axis] > 1 && !is_scanned(axis));
            let flat = axes.clone().filter(|&axis| axis + 1 < rank && !(axis..rank).any(is_scanned));
            let options = flat.map(|axis| (axis, Spread::Flat)).chain(axes.map(|axis| (axis, Spread::Plain)));
            let options = options.chain(stage.phases().map(|phases| (rank - 1, Spread::Phases(phases))));
            let profiles =
                options.filter_map(|(axis, spread)| stage.along(axis, spread)).chain([stage.scalar()]);
            profiles.min_by(|a, b| a.cycles.total_cmp(&b.cycles)).expect("scalar code always works")
        }
    };
    profile.worst_case = func.iter().any(|(_, expr)| analysis::ends_by_data(func, &stage.plain, expr));
    profile
}

/// Whether a scatter's last axis writes distinct elements, evenly spaced and proved in range.
fn is_dense_scatter(graph: &mut Graph, node: &Node, facts: &Facts) -> bool {
    let Op::Scatter(scatter) = &node.op else { return false };
    let Some(last) = scatter.extents.len().checked_sub(1) else { return false };
    let lanes =
        Lanes::of(&scatter.func, &facts.free, &facts.limits, &graph.dims, (&[VarId::axis(last)], 1), &[]);
    let mut bounds = analysis::bounds(&graph.dims, &scatter.func, &scatter.extents);
    let shape = &graph.values[node.inputs[0]].ty.shape;
    let moving: Vec<_> =
        scatter.index.iter().zip(shape).filter(|(e, _)| lanes.varies(&facts.free, **e)).collect();
    let is_even = |e: ExprId| lanes.slope(e).is_some_and(|slope| slope > 0);
    !moving.is_empty()
        && moving
            .iter()
            .all(|&(&e, extent)| is_even(e) && bounds.within(&scatter.func, &mut graph.dims, e, extent))
}

/// How the elements of the vector axis go into lanes.
#[derive(Clone, Copy, PartialEq)]
enum Spread {
    Plain,
    /// With those of the later axes.
    Flat,
    /// Exactly so many at a time.
    Panel(i64),
    Phases(u16),
}

struct Stage<'a> {
    graph: &'a Graph,
    node: &'a Node,
    func: &'a Func,
    facts: &'a Facts,
    extents: Vec<i64>,
    plain: Vec<bool>,
    isa: Isa,
    /// How many of its widest values a register holds.
    lanes: i64,
}

impl Stage<'_> {
    /// The axis and the width that panels, written or read, ask of the lanes.
    fn panels(&self) -> Option<(usize, i64)> {
        if let Layout::Panels { axis, width, .. } = self.graph.values[self.node.outputs[0]].layout {
            return Some((axis.into(), width.into()));
        }
        let read = analysis::loads(self.func).filter_map(|(_, arg, _, index)| {
            let Layout::Panels { axis, width, .. } = self.graph.values[self.node.inputs[arg]].layout else {
                return None;
            };
            Some((analysis::as_axis(self.func, index[usize::from(axis)], self.extents.len())?, width.into()))
        });
        // The operand that is broadcast may be in narrow panels too.
        read.max_by_key(|&(_, width)| width)
    }

    /// The instructions to move a register of elements that are `stride` apart, or anywhere.
    fn access_cost(&self, stride: Option<i64>) -> f64 {
        match stride {
            Some(0 | 1) => 1.0,
            Some(stride @ (-1 | 2..=4)) => 3.0 * stride.abs() as f64,
            Some(_) => 2.0 * self.lanes as f64,
            None => 2.5 * self.lanes as f64,
        }
    }

    /// The elements from lane to lane of a load, given those of its subscripts.
    fn stride(&self, arg: usize, index: &[ExprId], slope: impl Fn(ExprId) -> Option<i64>) -> Option<i64> {
        let value = &self.graph.values[self.node.inputs[arg]];
        index.iter().zip(&value.ty.shape).try_fold(0i64, |stride, (&e, extent)| {
            stride.checked_mul(self.graph.dims.upper(extent))?.checked_add(slope(e)?)
        })
    }

    /// The cycles that the dependency chains of scans and loops take for one register.
    fn chain(&self) -> f64 {
        let loops = self.func.iter().filter(|(_, expr)| matches!(expr, Expr::Loop(_)));
        let rounds: f64 =
            loops.map(|(e, expr)| self.facts.weight(e) * self.facts.terms(expr.binders())).sum();
        LATENCY * (3.0 * rounds + f64::from(matches!(self.node.op, Op::Scan(_))) * 1.5)
    }

    fn profile(&self, strategy: Strategy) -> Profile {
        let accesses = 1.0 + analysis::loads(self.func).map(|load| self.facts.weight(load.0)).sum::<f64>();
        Profile {
            strategy,
            accesses,
            cycles: 0.0,
            resident: Vec::new(),
            reread: 0.0,
            streamed: None,
            is_batched: false,
            worst_case: false,
        }
    }

    /// The small number by which a map's subscripts divide its last axis.
    fn phases(&self) -> Option<u16> {
        let last = self.extents.len().checked_sub(1).filter(|_| matches!(self.node.op, Op::Map(_)))?;
        let divisors = self.func.iter().filter_map(|(e, expr)| match *expr {
            Expr::Binary(BinOp::Div, a, by) if self.plain[e.index()] && self.facts.free.has_axis(a, last) => {
                self.func.as_int(by).filter(|by| (2..=4).contains(by))
            }
            _ => None,
        });
        divisors.max().filter(|by| self.extents[last] >= by * (self.lanes + 2)).map(|by| by as u16)
    }
}
