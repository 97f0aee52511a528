//! Copies the expressions of one function into another, with a rule for those that change.

use rustc_hash::FxHashMap;

use super::{Rewriter, deep};
use crate::analysis;
use crate::expr::{Binder, Carried, Expr, ExprId, Func, Loop, Subscripts, VarId};
use crate::graph::{Graph, Node, ValueId};
use crate::kernel::StageKind;
use crate::scalar::Mode;

/// Gives what stands for an expression of the source, or nothing to have it copied.
pub type Rule<'a> = &'a dyn Fn(&mut Rewriter, &mut Import, ExprId) -> Option<ExprId>;

/// The rule that copies everything.
pub fn copy_all(_: &mut Rewriter, _: &mut Import, _: ExprId) -> Option<ExprId> {
    None
}

/// `node` again, with its expressions rewritten by a rule.
pub fn rewrite(graph: &mut Graph, node: &Node, rule: Rule) -> Node {
    let mut rewriter = Rewriter::like(graph, node);
    let axes = rewriter.axes();
    let kind = rewriter.copy_node(node, &axes, rule);
    rewriter.finish(kind, node.outputs.clone(), node)
}

/// A function being copied, and what stands for its variables in the new one.
pub struct Import<'a> {
    pub func: &'a Func,
    pub inputs: &'a [ValueId],
    pub vars: FxHashMap<VarId, ExprId>,
    pub done: FxHashMap<ExprId, ExprId>,
    rule: Rule<'a>,
}

impl<'a> Import<'a> {
    pub fn new(node: &'a Node, axes: &[ExprId], rule: Rule<'a>) -> Import<'a> {
        let vars = axes.iter().enumerate().map(|(axis, &e)| (VarId::axis(axis), e)).collect();
        Import { func: analysis::func(node), inputs: &node.inputs, vars, done: FxHashMap::default(), rule }
    }

    /// The tensor, mode and subscripts of `e`, if it is a load.
    pub fn load(&self, e: ExprId) -> Option<(ValueId, Option<Mode>, &'a Subscripts)> {
        match &self.func[e] {
            Expr::Load { arg, mode, index } => Some((self.inputs[*arg as usize], *mode, index)),
            _ => None,
        }
    }
}

impl Rewriter<'_> {
    /// What stands for `e` in the new function.
    pub fn copy(&mut self, from: &mut Import, e: ExprId) -> ExprId {
        if let Some(&done) = from.done.get(&e) {
            return done;
        }
        let new = deep(|| (from.rule)(self, from, e).unwrap_or_else(|| self.copy_operation(from, e)));
        from.done.insert(e, new);
        new
    }

    pub fn copy_each(&mut self, from: &mut Import, exprs: &[ExprId]) -> Subscripts {
        exprs.iter().map(|&e| self.copy(from, e)).collect()
    }

    pub fn copy_binder(&mut self, from: &mut Import, binder: &Binder) -> Binder {
        let (start, end) = (self.copy(from, binder.start), self.copy(from, binder.end));
        let (new, counter) = self.binder(start, end);
        from.vars.insert(binder.var, counter);
        new
    }

    pub(crate) fn copy_carried(&mut self, from: &mut Import, carried: &[Carried]) -> Vec<Carried> {
        let vars: Vec<VarId> = carried.iter().map(|c| self.func.var(from.func.var_elem(c.var))).collect();
        for (c, &var) in carried.iter().zip(&vars) {
            from.vars.insert(c.var, self.func.add(Expr::Var(var)));
        }
        let copy = |(c, var): (&Carried, VarId)| Carried {
            var,
            init: self.copy(from, c.init),
            next: self.copy(from, c.next),
        };
        carried.iter().zip(vars).map(copy).collect()
    }

    /// Copies the operation of `e` as it is, and its operands by the rule.
    pub fn copy_operation(&mut self, from: &mut Import, e: ExprId) -> ExprId {
        let func = from.func;
        let expr = match &func[e] {
            Expr::Var(var) => return from.vars[var],
            Expr::Load { arg, mode, index } => {
                let index = self.copy_each(from, index);
                return self.load(from.inputs[*arg as usize], *mode, &index);
            }
            Expr::Reduce { op, binders, term } => {
                let binders = binders.iter().map(|binder| self.copy_binder(from, binder)).collect();
                Expr::Reduce { op: *op, binders, term: self.copy(from, *term) }
            }
            Expr::Loop(repeat) => {
                let counter = self.copy_binder(from, &repeat.counter);
                let carried = self.copy_carried(from, &repeat.carried);
                Expr::Loop(Box::new(Loop { counter, carried, proceed: self.copy(from, repeat.proceed) }))
            }
            &Expr::Cast(to, a) if func.elem(a) == to => {
                let a = self.copy(from, a);
                return self.func.add(Expr::Cast(to, a));
            }
            other => other.map(|operand| self.copy(from, operand)),
        };
        self.add(expr)
    }

    /// Copies all that `node` computes, with `axes` standing for its own.
    pub fn copy_node(&mut self, node: &Node, axes: &[ExprId], rule: Rule) -> StageKind {
        let from = &mut Import::new(node, axes, rule);
        match analysis::kind(node) {
            StageKind::Map(results) => StageKind::Map(self.copy_each(from, &results).to_vec()),
            StageKind::Scan { axis, reverse, carried } => {
                StageKind::Scan { axis, reverse, carried: self.copy_carried(from, &carried) }
            }
            StageKind::Scatter { index, value, combine } => StageKind::Scatter {
                index: self.copy_each(from, &index).to_vec(),
                value: self.copy(from, value),
                combine,
            },
        }
    }
}
