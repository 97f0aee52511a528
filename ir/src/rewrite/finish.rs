//! Makes a node of a finished function, without the expressions and inputs that it does not need.

use std::sync::Arc;

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

use super::Rewriter;
use crate::expr::{Carried, Expr, ExprId, Func, FuncBuilder, VarId};
use crate::graph::{Map, Node, Op, Scan, Scatter, Type, ValueId};
use crate::kernel::StageKind;

impl Rewriter<'_> {
    /// A node that gives `outputs`, with the attributes of `like`, and its target if it is a scatter.
    pub fn finish(self, kind: StageKind, outputs: Vec<ValueId>, like: &Node) -> Node {
        let mut inputs =
            if matches!(kind, StageKind::Scatter { .. }) { vec![like.inputs[0]] } else { Vec::new() };
        let mut args: FxHashMap<ValueId, u32> = inputs.iter().map(|&base| (base, 0)).collect();
        let (func, kind) = compact(&self.func, kind, |arg| {
            *args.entry(self.inputs[arg as usize]).or_insert_with_key(|&value| {
                inputs.push(value);
                inputs.len() as u32 - 1
            })
        });
        let op = match kind {
            StageKind::Map(results) => Op::Map(Map { func, results }),
            StageKind::Scan { axis, reverse, carried } => Op::Scan(Scan { func, axis, reverse, carried }),
            StageKind::Scatter { index, value, combine } => {
                Op::Scatter(Scatter { func, extents: self.extents, index, value, combine })
            }
        };
        Node { op, inputs, outputs, attrs: like.attrs.clone(), span: like.span }
    }

    /// A map that gives a new value for each of `results`, as a part of the definition `like`.
    pub fn finish_part(self, results: &[ExprId], like: &Node) -> Node {
        let name = self.graph.values[like.outputs[0]].name.clone();
        let mut outputs = Vec::new();
        for &result in results {
            let ty = Type { elem: self.func.elem(result), shape: self.extents.clone() };
            outputs.push(self.graph.computed(name.clone(), ty, like.span));
        }
        let mut node = self.finish(StageKind::Map(results.to_vec()), outputs, like);
        if node.attrs.keep {
            Arc::make_mut(&mut node.attrs).keep = false;
        }
        node
    }
}

/// Only the expressions that `kind` needs, with each load's argument replaced.
pub fn compact(func: &Func, kind: StageKind, mut arg_of: impl FnMut(u32) -> u32) -> (Func, StageKind) {
    let live = func.reachable(kind.roots());
    let mut out = FuncBuilder::new(0);
    for var in 0..func.var_count() {
        out.var(func.var_elem(VarId::new(var)));
    }
    let mut ids = vec![ExprId::new(0); func.len()];
    for (e, expr) in func.iter().filter(|(e, _)| live[e.index()]) {
        let mut expr = expr.map(|operand| ids[operand.index()]);
        if let Expr::Load { arg, .. } = &mut expr {
            *arg = arg_of(*arg);
        }
        ids[e.index()] = out.typed(expr, func.elem(e));
    }
    let new = |e: ExprId| ids[e.index()];
    let kind = match kind {
        StageKind::Map(results) => StageKind::Map(results.into_iter().map(new).collect()),
        StageKind::Scan { axis, reverse, carried } => {
            let carried = carried
                .iter()
                .map(|c| Carried { var: c.var, init: new(c.init), next: new(c.next) })
                .collect();
            StageKind::Scan { axis, reverse, carried }
        }
        StageKind::Scatter { index, value, combine } => {
            StageKind::Scatter { index: index.into_iter().map(new).collect(), value: new(value), combine }
        }
    };
    (out.finish(), kind)
}
