//! Calls of tasks: inferring their sizes, mapping them over extra axes, and extern tasks.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use tegula_ir::graph::{Extern, Op, Span, Type};
use tegula_ir::size::Size;

use super::builder::{OpenBody, Stored};
use super::expr::Operands;
use super::function::Generics;
use super::operand::{Operand, Origin, Val};
use super::scope::{Binding, Frame};
use super::variable::Variable;
use super::{Elaborator, Fallible, Reported, counted};
use crate::syntax::ast::{ExprId, Name, Param, StmtId, StmtKind, Task};
use crate::{Diagnostic, limits};

impl Elaborator<'_> {
    pub(super) fn call_task(&mut self, task: &Task, args: &[ExprId], span: Span) -> Fallible<Operands> {
        self.check_whole("a call of a task", span)?;
        self.check_call(task.name, true, span)?;
        let (vals, mut generics) = self.arguments(task.name, &task.generics, &task.params, args, span)?;
        let leading = self.infer_sizes(task, &vals, args, &mut generics)?;

        let depth = self.builder.batch.len();
        if depth + leading.len() > limits::RANK {
            return self.error(span, "this maps a task over too many axes: the limit on rank is 8");
        }
        let added = (((1u32 << leading.len()) - 1) << depth) as u8;
        let stored = self.all(task.params.iter().zip(&vals), |this, (param, val)| {
            let Stored { id, batch } = this.store(val)?;
            Ok(Stored {
                id,
                batch: if val.shape.len() > param.ty.axes.len() { batch | added } else { batch },
            })
        })?;

        self.builder.batch.extend(leading);
        let batch = stored.iter().fold(0, |batch, arg| batch | arg.batch);
        let frame =
            Frame { outermost: true, batch, speculative: self.frame.speculative, ..self.item_frame() };
        let results = self.within(frame, |this| {
            this.bind_generics(&task.generics, &generics, span)?;
            for (param, val) in task.params.iter().zip(&vals) {
                if let (true, Some(value)) = (param.is_const, this.as_constant(val)) {
                    this.bind(param.name, Binding::Constant(value, val.origin));
                }
            }
            this.all(task.params.iter().zip(&stored).zip(args), |this, ((param, &stored), &arg)| {
                this.check_argument(task, param, stored, &generics, this.ast[arg].span)
            })?;
            let results =
                this.called(task.name, Some(span), |this| this.expand(task, &stored, span, |_| Ok(())))?;
            this.all(results, |this, result| this.spread(result, added))
        });
        self.builder.batch.truncate(depth);
        let read = |Stored { id, batch }| {
            Operand::Typed(self.read(Stored { id, batch: batch & !added }, Origin::DATA))
        };
        Ok(results?.into_iter().map(read).collect())
    }

    /// Gives generic sizes their values, and returns the extra leading axes that the task is mapped over.
    fn infer_sizes(
        &mut self,
        task: &Task,
        vals: &[Val],
        args: &[ExprId],
        generics: &mut Generics,
    ) -> Fallible<Vec<Size>> {
        let mut mapped: Option<(&[Size], Span)> = None;
        for ((param, val), &arg) in task.params.iter().zip(vals).zip(args) {
            let span = self.ast[arg].span;
            let Some(extra) = val.shape.len().checked_sub(param.ty.axes.len()) else {
                let (name, axes) = (&self.ast[param.name], counted(param.ty.axes.len(), "axis"));
                let message = format!(
                    "`{name}` has {axes}, but this argument is `{}`",
                    self.show(self.elem(val), &val.shape)
                );
                let error = Diagnostic::error(span, message).label(param.ty.span, "declared here");
                return self.fail(error.hint("the arguments of a task do not broadcast"));
            };
            let (leading, own) = val.shape.split_at(extra);
            match mapped {
                Some((first, at)) if extra > 0 && first != leading => {
                    let (first, leading) = (self.show_shape(first), self.show_shape(leading));
                    let error = Diagnostic::error(
                        span,
                        format!("this argument maps the task over `{leading}`, and another over `{first}`"),
                    );
                    return self.fail(
                        error
                            .label(at, "the other")
                            .hint("extra leading axes must be the same in every argument that has them"),
                    );
                }
                None if extra > 0 => mapped = Some((leading, span)),
                _ => {}
            }
            for (name, extent) in param
                .ty
                .axes
                .iter()
                .zip(own)
                .filter_map(|(&axis, extent)| Some((self.ast.lone_name(axis)?, extent)))
            {
                let is_generic = task.generics.iter().any(|generic| generic.symbol == name.symbol);
                if is_generic && generics.iter().all(|known| known.0 != name.symbol) {
                    generics.push((name.symbol, Binding::Number(extent.clone())));
                }
            }
        }
        Ok(mapped.map_or(Vec::new(), |mapped| mapped.0.to_vec()))
    }

    fn check_argument(
        &mut self,
        task: &Task,
        param: &Param,
        stored: Stored,
        generics: &Generics,
        span: Span,
    ) -> Fallible<()> {
        let (expected, found) = (self.ty(&param.ty)?, self.builder.ty(stored));
        if expected == found {
            return Ok(());
        }
        let [expected, found] = [expected, found].map(|ty| self.show(ty.elem, &ty.shape));
        let message = format!(
            "`{}` expects `{expected}` for `{}`, found `{found}`",
            &self.ast[task.name], &self.ast[param.name]
        );
        let error = Diagnostic::error(span, message).label(param.ty.span, "declared here");
        let sizes: Vec<String> = generics
            .iter()
            .filter_map(|(symbol, binding)| match binding {
                Binding::Number(size) => {
                    Some(format!("{} = {}", self.ast.text(*symbol), self.dims.display(size)))
                }
                _ => None,
            })
            .collect();
        self.fail(if sizes.is_empty() {
            error
        } else {
            error.hint(format!("in this call, {}", sizes.join(", ")))
        })
    }

    /// The results of a task or pipeline whose generics and `const` parameters are bound. `at_end` runs
    /// after the last statement of its body.
    pub(super) fn expand(
        &mut self,
        task: &Task,
        args: &[Stored],
        span: Span,
        at_end: impl FnOnce(&mut Self) -> Fallible<()>,
    ) -> Fallible<Vec<Stored>> {
        self.distinct(task.results.iter().map(|result| result.name))?;
        let results = self.all(&task.results, |this, result| match result.is_const {
            true => this.error(result.name.span, "a result cannot be `const`"),
            false => Ok((result.name.symbol, this.ty(&result.ty)?)),
        })?;
        let types: Vec<Type> = results.iter().map(|result| result.1.clone()).collect();
        let calls = self.builder.calls.entry(task.name.symbol).or_default();
        let call = self.calls.last_mut().expect("a task is expanded inside its call");
        (call.results, call.number) = (results.into_iter().collect(), *calls);
        *calls += usize::from(call.site.is_some());

        for (param, &stored) in task.params.iter().zip(args).filter(|(param, _)| !param.is_const) {
            let stored = self.identify(param.name, stored)?;
            self.bind(param.name, Binding::Tensor(stored, Origin::DATA));
        }
        let attrs = self.attributes(&task.attrs)?;
        self.covered(attrs, |this| match &task.body {
            Some(body) if !task.is_extern => {
                let first = this.slots.len();
                let results = this.task_body(task, body, &types, first)?;
                at_end(this).map(|()| results)
            }
            _ => this.call_extern(task, args, types, span),
        })
    }

    /// Runs a body, and finds its results among the slots from `first` on.
    fn task_body(
        &mut self,
        task: &Task,
        body: &[StmtId],
        types: &[Type],
        first: usize,
    ) -> Fallible<Vec<Stored>> {
        let outcome = self.statements(body);
        let weight = |&stmt: &StmtId| {
            if let StmtKind::Weight { name, .. } = self.ast[stmt].kind { Some(name.span) } else { None }
        };
        let weights: FxHashSet<Span> = body.iter().filter_map(weight).collect();
        let results = self.all(task.results.iter().zip(types), |this, (result, ty)| {
            let slot = this.slots.find(result.name.symbol, first);
            match slot.map(|slot| this.slots.span(slot)).filter(|span| weights.contains(span)) {
                Some(span) => this.fail(
                    Diagnostic::error(span, "a `weight` cannot be a result")
                        .hint(format!("add `let {0} = {0};` after it", &this.ast[result.name])),
                ),
                None => this.result(result, ty, first),
            }
        });
        let states = self.calls.last_mut().map(|call| std::mem::take(&mut call.states)).unwrap_or_default();
        for (state, variable) in states.into_values() {
            let last = self.variables[variable].read(&mut self.builder, &[], task.name.span);
            self.builder.next_states[state] = last.id;
        }
        outcome.and(results)
    }

    fn result(&mut self, result: &Param, ty: &Type, first: usize) -> Fallible<Stored> {
        let text = &self.ast[result.name];
        let Some(slot) = self.slots.find(result.name.symbol, first) else {
            let defined = self.slots.symbols(first).map(|symbol| &**self.ast.text(symbol));
            let error = Diagnostic::error(result.name.span, format!("the result `{text}` is never defined"))
                .suggest(text, defined);
            return self.fail(
                error.hint(format!("give it by a `let {text}`, `var` or `state` in the outermost body")),
            );
        };
        let stored = self.last_value(result.name, slot)?;
        let found = self.builder.ty(stored);
        if found == *ty {
            return Ok(stored);
        }
        let differs_in_extents = found.elem == ty.elem && found.shape.len() == ty.shape.len();
        let [expected, found] = [ty, &found].map(|ty| self.show(ty.elem, &ty.shape));
        let error = Diagnostic::error(
            self.slots.span(slot),
            format!("the result `{text}` is declared `{expected}`, but this is `{found}`"),
        );
        let hint = match differs_in_extents {
            true => "a bare binder takes the extent of the axes that it subscripts; `i < N` gives it another"
                .into(),
            false => format!(
                "a result's type is not a context and does not broadcast; that of a `let {text}: {expected}` does"
            ),
        };
        self.fail(error.label(result.ty.span, "declared here").hint(hint))
    }

    /// What a name of the outermost body holds, as a value that can leave it.
    pub(super) fn last_value(&mut self, name: Name, slot: usize) -> Fallible<Stored> {
        let val = match self.slots[slot].clone() {
            Binding::Tensor(stored, _) if self.builder.unbounded_axes(stored) != 0 => {
                return self.fail(self.unbounded_misuse(name, stored, "cannot be a result", name.span));
            }
            Binding::Tensor(stored, _) | Binding::Table(stored, _) => return Ok(stored),
            Binding::Variable(at) => return Ok(self.variables[at].read(&mut self.builder, &[], name.span)),
            Binding::Constant(value, origin) => self.constant_val(value, origin),
            Binding::Size(size) => Val::scalar(self.draft.func.size(&size), Origin::default()),
            _ => return Err(Reported),
        };
        let stored = self.store(&val)?;
        self.builder.graph.values[stored.id].name = self.ast.text(name.symbol).clone();
        Ok(stored)
    }

    fn call_extern(
        &mut self,
        task: &Task,
        args: &[Stored],
        types: Vec<Type>,
        span: Span,
    ) -> Fallible<Vec<Stored>> {
        let ast = self.ast;
        self.check_effect("an extern task", span)?;
        if self.builder.is_constant {
            return self.error(span, "a constant cannot call an extern task");
        } else if !self.builder.batch.is_empty() {
            return self.cannot_map("an extern call", span);
        }
        let first = self.slots.len();
        for (result, ty) in task.results.iter().zip(&types) {
            if let Some(at) = task.params.iter().position(|param| param.name.symbol == result.name.symbol) {
                if self.builder.ty(args[at]) != *ty {
                    return self
                        .error(result.ty.span, "a result that is named like a parameter must have its type");
                }
                let held = self.identify(result.name, args[at])?;
                self.variables.push(Variable::new(ast.text(result.name.symbol).clone(), held));
                self.bind(result.name, Binding::Variable(self.variables.len() - 1));
            }
        }
        let mut body = None;
        if let Some(stmts) = &task.body {
            // The body is the CPU's way of doing the task, so what is asked of the call is not asked of it.
            let mut open = OpenBody::default();
            self.builder.extern_bodies += 1;
            let results = self.covered(Default::default(), |this| {
                this.in_body(&mut open, span, |this| this.task_body(task, stmts, &types, first))
            });
            self.builder.extern_bodies -= 1;
            body = Some(open.close(results?.iter().map(|result| result.id).collect()));
        }
        let names = |params: &[Param]| -> Vec<Arc<str>> {
            params.iter().map(|param| ast.text(param.name.symbol).clone()).collect()
        };
        self.extern_sites += 1;
        let call = Extern {
            task: ast.text(task.name.symbol).clone(),
            site: self.extern_sites - 1,
            params: names(&task.params),
            results: names(&task.results),
            body,
        };
        let outputs: Vec<_> = call
            .results
            .iter()
            .zip(types)
            .map(|(name, ty)| self.builder.graph.computed(name.clone(), ty, span))
            .collect();
        self.node(Op::Extern(call.into()), args.iter().map(|arg| arg.id).collect(), outputs.clone(), span);
        outputs.iter().for_each(|&output| self.builder.info[output].is_data = true);
        Ok(outputs.into_iter().map(Stored::from).collect())
    }
}
