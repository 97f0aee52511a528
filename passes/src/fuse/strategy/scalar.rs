//! What an element costs when elements go one at a time, with lanes only inside reductions.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use tegula_ir::expr::{Expr, ExprId, VarId};
use tegula_ir::graph::Op;
use tegula_ir::kernel::Strategy;

use super::{PER_CYCLE, Profile, Stage};
use crate::analysis::{self, Affine};

impl Stage<'_> {
    pub(super) fn scalar(&self) -> Profile {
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
        let pays =
            |&axis: &usize| matches!(self.node.op, Op::Map(_)) && facts.ops(func) <= 4.0 * shared[axis];
        if let Some(axis) = best.filter(pays) {
            profile.strategy.rows = Some((axis, self.extents[axis].min(4) as u16));
        }
        let vectors = if profile.strategy.rows.is_some() { 2 } else { self.vectors(4) };
        profile.strategy.lanes *= vectors as u16;
        profile.cycles = (cost / PER_CYCLE).max(self.chain());
        profile
    }
}
