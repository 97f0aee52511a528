//! Chooses how a stage uses lanes and registers, and estimates what an element then costs.

mod unroll;

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use tegula_ir::expr::{Expr, ExprId, Func, VarId};
use tegula_ir::graph::{Graph, Layout, Node, Op, ValueId};
use tegula_ir::kernel::Strategy;
use tegula_ir::scalar::{BinOp, Elem};
use tegula_ir::target::Isa;

use crate::analysis::{self, Affine, Facts, Lanes};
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
    profile.worst_case = func.iter().any(|(_, expr)| {
        let has_test = matches!(expr, Expr::Loop(repeat) if func.as_const(repeat.proceed).is_none());
        has_test
            || expr.binders().iter().any(|b| !stage.plain[b.start.index()] || !stage.plain[b.end.index()])
    });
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

    /// One element at a time, with lanes only inside reductions.
    fn scalar(&self) -> Profile {
        let (func, facts) = (self.func, self.facts);
        let mut across: FxHashMap<VarId, f64> = FxHashMap::default();
        let mut cost = 3.0;
        for (e, expr) in func.iter() {
            if let Expr::Reduce { binders, .. } = expr
                && let Some(at) = analysis::vector_binder(func, &facts.free, &facts.limits, binders)
            {
                let rounds = facts.rounds[binders[at].var.index()].max(1.0);
                across.insert(binders[at].var, rounds / (rounds / self.lanes as f64).ceil());
                cost += 16.0 * facts.weight(e);
            }
        }
        let mut shared = vec![0.0; self.extents.len()];
        let mut profile = self.profile(Strategy { lanes: self.lanes as u16, ..Strategy::default() });
        for (e, expr) in func.iter() {
            let lanes = facts.free.get(e).iter().find_map(|var| Some((*var, *across.get(var)?)));
            let own = match (expr, lanes) {
                (Expr::Load { arg, index, .. }, Some((var, _))) => {
                    let slope = |e: ExprId| {
                        let moving = Affine::of(func, e).take(|term, _| facts.free.has(term, var));
                        moving
                            .terms
                            .iter()
                            .map(|&(term, k)| matches!(func[term], Expr::Var(_)).then_some(k))
                            .sum()
                    };
                    let others = (0..self.extents.len())
                        .filter(|&axis| !facts.free.has_axis(e, axis) && self.extents[axis] > 1);
                    others.for_each(|axis| shared[axis] += facts.weight(e));
                    self.access_cost(self.stride(*arg as usize, index, slope))
                }
                (Expr::Load { .. }, None) => 1.0,
                (Expr::Reduce { binders, .. }, _) => {
                    facts.terms(binders) / across.values().copied().fold(1.0, f64::max)
                }
                _ if self.plain[e.index()] => 0.3 * f64::from(analysis::op_cost(func, e)),
                _ => f64::from(analysis::op_cost(func, e)),
            };
            cost += own * facts.weight(e) / lanes.map_or(1.0, |lanes| lanes.1);
        }
        let best = (0..shared.len())
            .filter(|&axis| shared[axis] > 0.0)
            .max_by(|&a, &b| shared[a].total_cmp(&shared[b]));
        if let Some(axis) = best.filter(|_| {
            matches!(self.node.op, Op::Map(_)) && facts.ops(func) <= 4.0 * shared[best.unwrap_or(0)]
        }) {
            profile.strategy.rows = Some((axis, self.extents[axis].min(4) as u16));
        }
        let vectors = if profile.strategy.rows.is_some() { 2 } else { self.vectors(4) };
        profile.strategy.lanes *= vectors as u16;
        profile.cycles = (cost / PER_CYCLE).max(self.chain());
        profile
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

    fn along(&self, axis: usize, spread: Spread) -> Option<Profile> {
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
        let mut sums = 0.0;
        let (mut arithmetic, mut memory) = (0.0, 0.0);
        for (e, expr) in func.iter().filter(|(e, _)| live[e.index()]) {
            let varies = view.varies(&facts.free, e);
            let repeated =
                if rows.is_some_and(|(row, _)| !facts.free.has_axis(e, row)) { unrolled } else { 1.0 };
            let share = match (varies, facts.weight(e) > 1.0) {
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
                    memory += share * self.width(e) * self.access_cost(stride);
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
        memory += self.node.outputs.len() as f64 * self.access_cost(Some(stride));
        let busy =
            if product { arithmetic.max(memory) / 2.0 } else { (arithmetic + 0.6 * memory) / PER_CYCLE };
        let cycles = busy.max((self.chain() + LATENCY * sums) / (unrolled * vectors));
        let used = length as f64 / (length as u64).next_multiple_of(lanes as u64) as f64
            * lanes.min(self.lanes) as f64;
        let edges = (view.conditions.len() as f64 / self.extents[axis] as f64).min(1.0);
        profile.cycles = cycles / used + cycles * edges + 6.0 / length as f64 / unrolled;
        Some(profile)
    }

    /// The registers that `e` takes for each one of the widest values.
    fn width(&self, e: ExprId) -> f64 {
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
