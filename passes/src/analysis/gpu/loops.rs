//! How many rounds of loops an element takes, and how to keep an invocation's within bounds.
//!
//! A watchdog ends a dispatch that runs too long, and lavapipe silently ends all loops after 65,535
//! rounds in one invocation.

use cranelift_entity::EntityRef;
use tegula_ir::expr::{Expr, ExprId, VarId};
use tegula_ir::gpu::{Carry, WORD};
use tegula_ir::graph::{Graph, Node};

use super::Gpu;
use crate::analysis::{self, Facts};

/// The most rounds of all loops in one invocation.
pub const INVOCATION_ROUNDS: f64 = 48_000.0;
/// The same for one element, of which an invocation computes up to four.
pub const ELEMENT_ROUNDS: f64 = 10_000.0;

/// A reduction of fewer rounds is not worth sharing among lanes.
const FEWEST_SHARED: f64 = 16.0;
/// Up to this many elements, lanes share a range that depends on data, though it may be short.
const FEW_ELEMENTS: f64 = 1024.0;

/// A reduction or loop that uses no variable but axes.
#[derive(Clone, Copy)]
pub struct Outer {
    pub e: ExprId,
    /// The most rounds of its first binder, and of all loops during one of those, itself included.
    pub first: f64,
    pub each: f64,
    /// Whether lanes may share out its first binder's rounds.
    pub is_shared: bool,
    /// Whether consecutive rounds read consecutive elements, and neighbouring results do not.
    pub is_rowwise: bool,
}

impl Outer {
    pub fn rounds(&self, lanes: i64) -> f64 {
        1.0 + (self.first / if self.is_shared { lanes as f64 } else { 1.0 }).ceil() * self.each
    }
}

/// The loops of one node.
#[derive(Clone, Default)]
pub struct Loops {
    /// Each after those that it uses.
    pub outer: Vec<Outer>,
    /// The rounds of those that use a scan's carried values.
    in_step: f64,
    /// Whether the number of some loop's rounds depends on data.
    pub is_worst_case: bool,
    elements: f64,
}

impl Loops {
    pub fn of(graph: &Graph, node: &Node, facts: &Facts) -> Loops {
        let (func, extents) = (analysis::func(node), analysis::extents(graph, node));
        let mut loops = Loops { elements: analysis::volume(&graph.dims, extents), ..Loops::default() };
        let plain = analysis::index_like(func);
        // The loops that no loop so far binds a variable of, with their rounds.
        let mut open: Vec<(ExprId, f64)> = Vec::new();
        for (e, expr) in func.iter() {
            let Some((head, rest)) = expr.binders().split_first() else { continue };
            let bound = analysis::bound_vars(expr);
            let nested =
                open.extract_if(.., |(inner, _)| bound.iter().any(|&var| facts.free.has(*inner, var)));
            let nested: f64 = nested.map(|inner| inner.1).sum();
            let rounds = |var: VarId| facts.rounds[var.index()];
            let each =
                1.0 + rest.iter().rfold(nested, |inner, binder| 1.0 + rounds(binder.var) * (1.0 + inner));

            loops.is_worst_case |= analysis::ends_by_data(func, &plain, expr);
            let first = rounds(head.var);
            if !facts.free.only_axes(e, extents.len()) {
                open.push((e, 1.0 + first * each));
                continue;
            }
            let is_axis = |var: &VarId| var.index() < extents.len();
            let is_rowwise = analysis::loads(func).any(|(load, .., index)| {
                let along = index.last().map_or(&[][..], |&last| facts.free.get(last));
                along == [head.var] && facts.free.get(load).iter().any(is_axis)
            });
            let is_shared = matches!(expr, Expr::Reduce { .. })
                && first >= FEWEST_SHARED
                && (!analysis::is_ragged(&plain, expr) || loops.elements <= FEW_ELEMENTS);
            loops.outer.push(Outer { e, first, each, is_shared, is_rowwise });
        }
        loops.in_step = open.iter().map(|inner| inner.1).sum();
        loops
    }

    /// The most rounds in each of the `lanes` that compute one element.
    pub fn rounds(&self, lanes: i64) -> f64 {
        self.outer.iter().map(|outer| outer.rounds(lanes)).sum::<f64>() + self.in_step
    }

    /// Whether one invocation can compute an element in one dispatch.
    pub fn are_short(&self) -> bool {
        self.rounds(1) < ELEMENT_ROUNDS
    }

    pub fn longest(&self) -> Option<&Outer> {
        self.outer.iter().max_by(|a, b| a.rounds(1).total_cmp(&b.rounds(1)))
    }

    /// The fewest lanes that can compute an element of a map in one dispatch.
    pub fn fewest_lanes(&self, gpu: &Gpu) -> Option<i64> {
        (0..=gpu.invocations.ilog2())
            .map(|power| 1 << power)
            .find(|&lanes| self.rounds(lanes) < ELEMENT_ROUNDS)
    }

    /// How a map's one loop can go on from dispatch to dispatch.
    pub fn carry(&self, node: &Node, gpu: &Gpu) -> Option<Carry> {
        let [only] = self.outer[..] else { return None };
        let values = match &analysis::func(node)[only.e] {
            Expr::Loop(repeat) => repeat.carried.len() as u64,
            Expr::Reduce { op, .. } if op.binary().is_none() => 2,
            _ => 1,
        };
        let carry = Carry { of: only.e, steps: (ELEMENT_ROUNDS / only.each) as i64, words: 1 + values };
        let fits =
            self.elements * (carry.words * WORD) as f64 <= gpu.binding_bytes.min(gpu.buffer_bytes) as f64;
        (fits && carry.steps > 0).then_some(carry)
    }
}
