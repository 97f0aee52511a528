//! Passing scans and scatters.

use cranelift_entity::EntityRef;

use super::Activity;
use super::emit::{Site, wide};
use super::pull::Seed;
use super::slopes::{Factors, firm};
use super::sweep::{Backward, Passed};
use super::totals::Cotangent;
use crate::analysis::{self, Affine, FreeVars};
use crate::expr::{Carried, Expr, ExprId};
use crate::graph::{Node, Scan, Scatter, ValueId};
use crate::kernel::StageKind;
use crate::rewrite::{Import, Rewriter, copy_all};
use crate::scalar::{self, BinOp, Elem, Mode, Reducer, Scalar, UnOp};

/// The point that lies this many steps further along a scan.
fn stepped(r: &mut Rewriter, scan: &Scan, axes: &[ExprId], steps: i64) -> Vec<ExprId> {
    let mut point = axes.to_vec();
    point[scan.axis] = r.with(BinOp::Add, axes[scan.axis], if scan.reverse { -steps } else { steps });
    point
}

impl Backward<'_> {
    /// Given each step's accumulators, a scan is a map. So all but a linear recurrence runs in parallel.
    pub fn scan(&mut self, node: &Node, scan: &Scan, cotangents: &[Option<Cotangent>]) -> Passed {
        let shape = self.emit.shape(node.outputs[0]);
        let before = self.emit.compute(&shape, |r, axes| {
            let first = r.size(&if scan.reverse { shape[scan.axis].clone() + -1 } else { 0.into() });
            let (is_first, earlier) =
                (r.binary(BinOp::Eq, axes[scan.axis], first), stepped(r, scan, axes, -1));
            let from = &mut Import::new(node, axes, &copy_all);
            let accumulator = |(c, &output): (&Carried, &ValueId)| {
                let (start, last) = (r.copy(from, c.init), r.load(output, Some(Mode::Zero), &earlier));
                r.select(is_first, start, last)
            };
            StageKind::Map(scan.carried.iter().zip(&node.outputs).map(accumulator).collect())
        });
        let starts = self.emit.nodes[self.emit.nodes.len() - 1].clone();
        let mut r = Rewriter::new(self.emit.graph, &shape, 0);
        let axes = r.axes();
        let from = &mut Import::new(node, &axes, &copy_all);
        for (c, &value) in scan.carried.iter().zip(&before) {
            from.vars.insert(c.var, r.load(value, None, &axes));
        }
        let nexts = scan.carried.iter().map(|c| r.copy(from, c.next)).collect();
        let step = Site::new(r, nexts);

        // From here on, the outputs only stand for their values.
        let live: Vec<usize> =
            (0..before.len()).filter(|&k| self.active.0.remove(&node.outputs[k])).collect();
        let accumulators: Vec<ValueId> = live.iter().map(|&k| before[k]).collect();
        let slopes = self.jacobian(&step, &node.outputs, &live, &accumulators)?;
        let totals = self.emit.compute(&shape, |r, axes| {
            let later = stepped(r, scan, axes, 1);
            let elems: Vec<Elem> = live.iter().map(|&k| wide(scan.func.elem(scan.carried[k].next))).collect();
            let vars: Vec<_> = elems.iter().map(|&elem| r.func.var(elem)).collect();
            let carried = live.iter().enumerate().map(|(at, &k)| {
                let init = r.constant(Scalar::zero(elems[at]));
                let mut next = cotangents[k].map_or(init, |own| r.load(own.value, None, axes));
                for (row, &var) in slopes.iter().zip(&vars) {
                    let Some(slope) = row[at] else { continue };
                    let (after, slope) =
                        (r.add(Expr::Var(var)), r.load(slope.value, Some(Mode::Zero), &later));
                    let after = r.add(Expr::Cast(elems[at], after));
                    let product = r.binary(BinOp::Mul, after, slope);
                    let passed = firm(r, after, product);
                    next = r.binary(BinOp::Add, next, passed);
                }
                Carried { var: vars[at], init, next }
            });
            StageKind::Scan { axis: scan.axis, reverse: !scan.reverse, carried: carried.collect() }
        });

        let is_masked = cotangents.iter().chain(slopes.iter().flatten()).flatten().any(|c| c.is_masked);
        let mut cotangents = vec![None; before.len()];
        live.iter().zip(totals).for_each(|(&k, value)| cotangents[k] = Some(Cotangent { value, is_masked }));
        let active = self.active.exprs(node);
        self.active
            .0
            .extend(live.iter().filter(|&&k| active[scan.carried[k].init.index()]).map(|&k| before[k]));
        self.pull_results(&step, &node.outputs, &cotangents)?;
        let cotangents: Vec<_> = before.iter().map(|&value| self.take(value)).collect();
        self.map(&starts, &cotangents)
    }

    /// For each of the `live` roots of a step, its slope in each accumulator at the same point.
    fn jacobian(
        &mut self,
        step: &Site,
        outputs: &[ValueId],
        live: &[usize],
        accumulators: &[ValueId],
    ) -> Result<Vec<Vec<Option<Cotangent>>>, super::Obstacle> {
        let active = std::mem::replace(&mut self.active, Activity(accumulators.iter().copied().collect()));
        let mut rows = Vec::new();
        for &k in live {
            let one = scalar::cast(self.emit.cotangent_type(outputs[k]).elem, Scalar::f32(1.0));
            let mut seeds = vec![None; outputs.len()];
            seeds[k] = Some(Cotangent { value: self.emit.fill(&step.extents, one), is_masked: false });
            self.pull_results(step, outputs, &seeds)?;
            rows.push(accumulators.iter().map(|&value| self.take(value)).collect());
        }
        self.active = active;
        Ok(rows)
    }

    pub fn scatter(&mut self, node: &Node, scatter: &Scatter, cotangent: Cotangent) -> Passed {
        let (target, output) = (node.inputs[0], node.outputs[0]);
        let shape = self.emit.shape(target);
        // What decides each element's and each write's share, and the target's cotangent.
        let (records, kept) = match scatter.combine {
            Some(BinOp::Add | BinOp::Sub) => (Vec::new(), cotangent.value),
            Some(BinOp::Mul) => {
                let records: Vec<ValueId> =
                    (0..Factors::OPS.len()).map(|k| self.factor_record(node, k)).collect();
                let kept = self.emit.map(&shape, |r, axes| {
                    let all = Factors::of(r, |r, k| r.load(records[k], None, axes));
                    let (own, whole) = (r.load(target, None, axes), r.load(cotangent.value, None, axes));
                    all.share(r, own, whole)
                });
                (records, kept)
            }
            None => {
                let cleared = self.writes(node, |r, write| {
                    let zero = r.constant(Scalar::zero(wide(r.func.elem(write.value))));
                    [&write.index[..], &[zero]].concat()
                });
                let winners =
                    (!is_one_to_one(scatter)).then(|| self.winners(node, |_, write| write.position));
                (winners.into_iter().collect(), self.emit.scatter(cotangent.value, &cleared, None))
            }
            Some(_) => {
                let winners = self.winners(node, |r, write| {
                    let [first, last] =
                        [target, output].map(|value| r.load(value, Some(Mode::Zero), &write.index));
                    let (is_best, is_new) =
                        (r.binary(BinOp::Eq, write.value, last), r.binary(BinOp::Ne, first, last));
                    let (wins, none) =
                        (r.binary(BinOp::And, is_best, is_new), no_position(r, write.position));
                    r.select(wins, write.position, none)
                });
                let kept = self.emit.map(&shape, |r, axes| {
                    let (winner, whole) = (r.load(winners, None, axes), r.load(cotangent.value, None, axes));
                    let none = no_position(r, winner);
                    let is_kept = r.binary(BinOp::Eq, winner, none);
                    r.only_if(is_kept, whole)
                });
                (vec![winners], kept)
            }
        };
        self.give(target, Cotangent { value: kept, ..cotangent });

        let seeded = self.writes(node, |r, write| {
            let at = |r: &mut Rewriter, value| r.load(value, Some(Mode::Zero), &write.index);
            let whole = at(r, cotangent.value);
            let share = match (scatter.combine, &records[..]) {
                (Some(BinOp::Sub), _) => r.add(Expr::Unary(UnOp::Neg, whole)),
                (_, []) => whole,
                (_, &[winners]) => {
                    let winner = at(r, winners);
                    let wins = r.binary(BinOp::Eq, winner, write.position);
                    r.only_if(wins, whole)
                }
                _ => Factors::of(r, |r, k| at(r, records[k])).share(r, write.value, whole),
            };
            let seed = Seed { of: write.value, known: write.value, cotangent: share };
            [&[r.constant(Scalar::bool(true))], &seed.roots()[..]].concat()
        });
        self.pull(&seeded, cotangent.is_masked, false)
    }

    /// A site with a point for each write of a scatter.
    fn writes(&mut self, node: &Node, build: impl FnOnce(&mut Rewriter, Write) -> Vec<ExprId>) -> Site {
        let graph = &mut *self.emit.graph;
        let most: Vec<i64> =
            analysis::extents(graph, node).iter().map(|extent| graph.dims.upper(extent)).collect();
        let mut r = Rewriter::like(graph, node);
        let axes = r.axes();
        let mut index = r.copy_node(node, &axes, &copy_all).roots();
        let (value, position) = (index.pop().expect("a scatter has a value"), r.position(&axes, &most));
        let roots = build(&mut r, Write { index, value, position });
        Site::new(r, roots)
    }

    /// For each element, the `claim` of the write that decides it: the last of a plain scatter, or the
    /// least of any other.
    fn winners(&mut self, node: &Node, claim: impl FnOnce(&mut Rewriter, &Write) -> ExprId) -> ValueId {
        let claims = self.writes(node, |r, write| [&write.index[..], &[claim(r, &write)]].concat());
        let elem = claims.func().elem(claims.roots()[claims.roots().len() - 1]);
        let unclaimed = self.emit.fill(&self.emit.shape(node.inputs[0]), Reducer::Min.identity(elem));
        let combines = matches!(analysis::kind(node), StageKind::Scatter { combine: Some(_), .. });
        self.emit.scatter(unclaimed, &claims, combines.then_some(BinOp::Min))
    }

    /// The `k`-th of the [`Factors`] of each element of a `*=`.
    fn factor_record(&mut self, node: &Node, k: usize) -> ValueId {
        let target = node.inputs[0];
        let first = self.emit.map(&self.emit.shape(target), |r, axes| {
            let element = r.load(target, None, axes);
            Factors::term(r, k, element)
        });
        let terms =
            self.writes(node, |r, write| [&write.index[..], &[Factors::term(r, k, write.value)]].concat());
        self.emit.scatter(first, &terms, Factors::OPS[k].binary())
    }
}

struct Write {
    index: Vec<ExprId>,
    value: ExprId,
    /// How many writes come before it, at most.
    position: ExprId,
}

/// What is above every position of the type of `position`.
pub fn no_position(r: &mut Rewriter, position: ExprId) -> ExprId {
    r.constant(Reducer::Min.identity(r.func.elem(position)))
}

/// Whether no two writes hit one element, because each binder has a subscript to itself.
fn is_one_to_one(scatter: &Scatter) -> bool {
    let (func, rank) = (&scatter.func, scatter.extents.len());
    let free = FreeVars::of(func);
    let follows = |e: ExprId, axis: usize| {
        let moving = Affine::of(func, e).take(|term, _| !free.get(term).is_empty());
        matches!(moving.terms[..], [(term, 1 | -1)] if analysis::as_axis(func, term, rank) == Some(axis))
    };
    (0..rank).all(|axis| scatter.index.iter().any(|&e| follows(e, axis)))
}
