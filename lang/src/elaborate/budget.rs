//! Counting work against the limits. Expanding a million statements takes seconds, so a loop or a call
//! that is sure to pass a limit is refused ahead of that.

use rustc_hash::FxHashMap;
use tegula_ir::graph::Span;

use super::{Elaborator, Fallible, Reported};
use crate::limits;
use crate::program::{ItemId, Namespace};
use crate::syntax::ast::{ExprId, ExprKind, Item, StmtKind};

#[derive(Clone, Copy)]
pub enum Work {
    Statements,
    Rounds,
    Calls,
    Operations,
}

impl Work {
    const ALL: [Work; 4] = [Work::Statements, Work::Rounds, Work::Calls, Work::Operations];

    fn limit(self) -> (&'static str, usize) {
        match self {
            Work::Statements => ("statements", limits::EXPANSION),
            Work::Rounds => ("`for` rounds", limits::EXPANSION),
            Work::Calls => ("calls", limits::EXPANSION),
            Work::Operations => ("operations", limits::OPERATIONS),
        }
    }
}

/// An amount of each kind of [`Work`].
type Counts = [usize; Work::ALL.len()];

/// How much of each limit is used.
#[derive(Default)]
pub struct Spent {
    pub counts: Counts,
    pub operator_depth: usize,
    pub constant_operations: u64,
    pub constant_bytes: u64,
    /// How often the amount of work has depended on a value, and so might differ the next time round.
    pub variations: usize,
    /// The least work of a call of each fn and task so far.
    least: FxHashMap<ItemId, Counts>,
}

impl Elaborator<'_> {
    pub(super) fn spend(&mut self, work: Work, amount: usize, span: Span) -> Fallible<()> {
        self.afford(work, amount, span)?;
        self.spent.counts[work as usize] += amount;
        Ok(())
    }

    /// Spends operations whose number depends on sizes or ranges.
    pub(super) fn spend_varying(&mut self, operations: usize, span: Span) -> Fallible<()> {
        self.spent.variations += 1;
        self.spend(Work::Operations, operations, span)
    }

    fn afford(&mut self, work: Work, amount: usize, span: Span) -> Fallible<()> {
        let (what, limit) = work.limit();
        if amount > limit - self.spent.counts[work as usize] {
            let error = limits::passed(span, &format!("the program expands to too many {what}"), limit);
            return self.give_up(error.hint("`for` and calls are expanded; `repeat` loops at run time"));
        }
        if self.gave_up { Err(Reported) } else { Ok(()) }
    }

    /// Runs a round of a `for`. If nothing in it varied, each of the `later` ones will take as much work.
    pub(super) fn round(
        &mut self,
        later: usize,
        span: Span,
        run: impl FnOnce(&mut Self) -> Fallible<()>,
    ) -> Fallible<()> {
        let (before, variations) = (self.spent.counts, self.spent.variations);
        run(self)?;
        if self.spent.variations != variations {
            return Ok(());
        }
        Work::ALL.into_iter().try_for_each(|work| {
            let each = self.spent.counts[work as usize] - before[work as usize];
            self.afford(work, each.saturating_mul(later), span)
        })
    }

    pub(super) fn afford_call(&mut self, callee: ItemId, span: Span) -> Fallible<()> {
        let least = self.least_work(callee);
        Work::ALL.into_iter().try_for_each(|work| self.afford(work, least[work as usize], span))
    }

    /// The statements and calls that any call of a fn or task expands to: those outside `when` and `for`.
    fn least_work(&mut self, callee: ItemId) -> Counts {
        if let Some(&known) = self.spent.least.get(&callee) {
            return known;
        }
        // A call of itself then adds nothing.
        let mut least = Counts::default();
        self.spent.least.insert(callee, least);
        let (generics, mut stmts, mut exprs): (_, _, Vec<ExprId>) = match self.program.item(callee) {
            Item::Fn(function) => (&function.generics, Vec::new(), vec![function.body]),
            Item::Task(task) => (&task.generics, task.body.clone().unwrap_or_default(), Vec::new()),
            _ => unreachable!("only fns and tasks are called"),
        };
        let ast = self.ast;
        let mut own = Counts::default();
        own[Work::Calls as usize] = 1;
        loop {
            while let Some(stmt) = stmts.pop() {
                own[Work::Statements as usize] += 1;
                match &ast[stmt].kind {
                    StmtKind::Let(definition) => exprs.push(definition.value),
                    StmtKind::Assign(assign) => exprs.push(assign.value),
                    &StmtKind::Call(call) => exprs.push(call),
                    StmtKind::Repeat { body, .. } => stmts.extend(body),
                    _ => {}
                }
            }
            let Some(e) = exprs.pop() else { break };
            match &ast[e].kind {
                ExprKind::List(items) | ExprKind::Tuple(items) | ExprKind::Convert(_, items) => {
                    exprs.extend(items)
                }
                ExprKind::Paren(a) | ExprKind::Neg(a) | ExprKind::Not(a) | ExprKind::Reduce(_, _, a) => {
                    exprs.push(*a)
                }
                ExprKind::Binary(_, a, b) => exprs.extend([a, b]),
                ExprKind::If(a, b, c) => exprs.extend([a, b, c]),
                ExprKind::Block(inner, value) => {
                    stmts.extend(inner);
                    exprs.push(*value);
                }
                ExprKind::Call(name, args) => {
                    exprs.extend(args);
                    if let Ok(Some(inner)) = self.program.resolve(Namespace::Callables, *name)
                        && generics.iter().all(|generic| generic.symbol != name.symbol)
                    {
                        least = sum(least, limits::recurse(|| self.least_work(inner)));
                    }
                }
                _ => {}
            }
        }
        least = sum(least, own);
        self.spent.least.insert(callee, least);
        least
    }
}

fn sum(a: Counts, b: Counts) -> Counts {
    std::array::from_fn(|work| a[work].saturating_add(b[work]))
}
