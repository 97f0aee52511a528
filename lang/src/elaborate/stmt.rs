//! Statements: what all kinds have in common, and `assert`.

use std::sync::Arc;

use smallvec::SmallVec;
use tegula_ir::expr::{Binder, Expr};
use tegula_ir::graph::{Op, Span};
use tegula_ir::scalar::{Elem, Reducer};

use super::builder::Stored;
use super::draft::Draft;
use super::scope::Binding;
use super::{Elaborator, Fallible, Reported, Work};
use crate::syntax::ast::{ExprId, ExprKind, Name, Stmt, StmtId, StmtKind, Text};
use crate::{Diagnostic, limits};

/// The names that a statement defines.
fn defined(stmt: &Stmt) -> &[Name] {
    match &stmt.kind {
        StmtKind::Let(definition) => &definition.names,
        StmtKind::State { name, .. } | StmtKind::Weight { name, .. } => std::slice::from_ref(name),
        _ => &[],
    }
}

impl Elaborator<'_> {
    pub(super) fn statements(&mut self, stmts: &[StmtId]) -> Fallible<()> {
        self.all(stmts, |this, &stmt| limits::recurse(|| this.statement(&this.ast[stmt]))).map(drop)
    }

    /// Statements in braces.
    pub(super) fn body(&mut self, stmts: &[StmtId]) -> Fallible<()> {
        self.within(self.nested(), |this| this.statements(stmts))
    }

    /// Runs `inner` with a draft of its own, and proves what it claimed.
    pub(super) fn drafted<T>(
        &mut self,
        name: Arc<str>,
        span: Span,
        inner: impl FnOnce(&mut Self) -> Fallible<T>,
    ) -> Fallible<T> {
        let outer = Box::new(std::mem::replace(
            &mut self.draft,
            Draft::new(name, span, self.builder.graph.values.len()),
        ));
        let result = inner(self).and_then(|result| self.prove(0).map(|()| result));
        self.draft = *outer;
        result
    }

    fn statement(&mut self, stmt: &Stmt) -> Fallible<()> {
        self.spend(Work::Statements, 1, stmt.span)?;
        let (slots, deferred) = (self.slots.len(), self.draft.deferred.len());
        let result = match self.frame.per_element {
            true => self.attributes(&stmt.attrs).and_then(|_| self.dispatch(stmt)),
            false => self.drafted(self.title(stmt), stmt.span, |this| this.attributed(stmt)),
        };
        self.draft.deferred.truncate(deferred);
        if result.is_err() && self.slots.len() == slots {
            defined(stmt).iter().for_each(|&name| self.bind(name, Binding::Failed));
        }
        result
    }

    /// The name of the values that a statement makes on its way.
    fn title(&self, stmt: &Stmt) -> Arc<str> {
        let name = match &stmt.kind {
            StmtKind::Assign(assign) => assign.target,
            StmtKind::When { .. } => return "when".into(),
            StmtKind::Assert { .. } => return "assert".into(),
            StmtKind::For { counter, .. } | StmtKind::Repeat { counter, .. } => counter.name,
            &StmtKind::Call(call) if let ExprKind::Call(name, _) = self.ast[call].kind => name,
            _ if let [name, ..] = *defined(stmt) => name,
            _ => return Arc::default(),
        };
        self.ast.text(name.symbol).clone()
    }

    fn attributed(&mut self, stmt: &Stmt) -> Fallible<()> {
        if stmt.attrs.is_empty() {
            return self.dispatch(stmt);
        }
        let mut attrs = self.attributes(&stmt.attrs)?;
        // On a definition `@keep` is for its result, not for the steps of the tasks that it calls.
        let keeps_result = attrs.keep && matches!(stmt.kind, StmtKind::Let(_) | StmtKind::Assign(_));
        if keeps_result {
            attrs.keep = self.attrs.keep;
        }
        let (level, slots) = (self.builder.level(), self.slots.len());
        let first = self.builder.bodies[level].nodes.len();
        self.covered(attrs, |this| this.dispatch(stmt))?;
        if keeps_result {
            let results = (slots..self.slots.len()).filter_map(|slot| match self.slots[slot] {
                Binding::Tensor(Stored { id, .. }, _) if self.builder.info[id].level == level => {
                    self.builder.info[id].producer
                }
                _ => None,
            });
            let last = self.builder.bodies[level].nodes.len().checked_sub(1);
            for node in results.chain(last).filter(|&node| node >= first).collect::<Vec<_>>() {
                Arc::make_mut(&mut self.builder.bodies[level].nodes[node].attrs).keep = true;
            }
        }
        Ok(())
    }

    fn dispatch(&mut self, stmt: &Stmt) -> Fallible<()> {
        let span = stmt.span;
        match &stmt.kind {
            StmtKind::Let(definition) => self.define(definition, span),
            StmtKind::Assign(assign) => self.assign(assign, span),
            &StmtKind::Call(call) => {
                self.operands(call)?.into_iter().try_for_each(|result| self.settle(result, None).map(drop))
            }
            StmtKind::When { condition, then, otherwise } => self.when(*condition, [then, otherwise], span),
            StmtKind::For { counter, body } => self.unroll(counter, body),
            StmtKind::Repeat { counter, condition, body } => self.repeat(counter, *condition, body, span),
            StmtKind::State { name, ty, value } => self.state(*name, ty, *value, span),
            StmtKind::Weight { name, ty, key } => self.weight(*name, ty, key, span),
            StmtKind::Assert { condition, message } => self.assert(*condition, message, span),
            StmtKind::Error => Err(Reported),
        }
    }

    /// Refuses an effect where it might happen though the source says that it does not.
    pub(super) fn check_effect(&mut self, what: &str, span: Span) -> Fallible<()> {
        self.check_whole(what, span)?;
        if !self.frame.speculative {
            return Ok(());
        }
        let error =
            Diagnostic::error(span, format!("{what} cannot be reached from inside `if`, `&&` or `||`"));
        self.fail(error.hint("these may compute both sides; `when` runs only the branch that is taken"))
    }

    fn assert(&mut self, condition: ExprId, message: &Text, span: Span) -> Fallible<()> {
        self.check_whole("an `assert`", span)?;
        let condition = self.scalar(condition, Elem::Bool)?;
        match self.decided(&condition) {
            Some(true) => return Ok(()),
            Some(false) if self.builder.level() == 0 => {
                return self.error(span, format!("assertion failed: {}", message.text));
            }
            _ => self.check_effect("an `assert`", span)?,
        }
        let mut holds = self.store(&condition)?;
        if holds.batch != 0 {
            let (mut binders, mut subscripts) = (SmallVec::new(), Vec::new());
            for extent in self.builder.batched(holds.batch, &[]) {
                let func = &mut self.draft.func;
                let binder = Binder { var: func.var(Elem::I32), start: func.int(0), end: func.size(&extent) };
                subscripts.push(self.draft.var(binder.var));
                binders.push(binder);
            }
            let term = self.load(holds.id.into(), None, &subscripts).term;
            let everywhere = self.draft.func.add(Expr::Reduce { op: Reducer::All, binders, term });
            holds = self.map_whole(0, &[], &[everywhere])?[0];
        }
        self.node(Op::Assert(message.text.clone()), vec![holds.id], Vec::new(), span);
        Ok(())
    }
}
