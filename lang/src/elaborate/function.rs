//! Calls: what those of fns and tasks have in common, and fns.

use smallvec::smallvec;
use tegula_ir::graph::Span;
use tegula_ir::scalar::Elem;

use super::expr::Operands;
use super::operand::{Operand, Origin, Val};
use super::scope::{Binding, Frame};
use super::size::unknown_type;
use super::{Call, Elaborator, Fallible, Work, counted};
use crate::program::Namespace;
use crate::syntax::ast::{ElemName, ExprId, ExprKind, Function, Item, Name, Param, Symbol};
use crate::{Diagnostic, limits};

/// The generic names that a call has given a meaning.
pub type Generics = Vec<(Symbol, Binding)>;

impl Elaborator<'_> {
    pub(super) fn call(&mut self, name: Name, args: &[ExprId], span: Span) -> Fallible<Operands> {
        if let Some(&Binding::Elem(to)) = self.local(name) {
            return Ok(smallvec![self.convert(to, args, span)?]);
        }
        let program = self.program;
        let callee =
            program.resolve(Namespace::Callables, name).or_else(|ambiguous| self.fail(*ambiguous))?;
        callee.map_or(Ok(()), |callee| self.afford_call(callee, span))?;
        match callee.map(|callee| program.item(callee)) {
            Some(Item::Fn(function)) => self.call_function(function, args, span),
            Some(Item::Task(task)) => self.call_task(task, args, span),
            _ if &self.ast[name] == "grad" => self.call_grad(args, span),
            _ => Ok(smallvec![self.call_builtin(name, args, span)?]),
        }
    }

    pub(super) fn check_arity(
        &mut self,
        name: &str,
        expected: usize,
        found: usize,
        span: Span,
    ) -> Fallible<()> {
        if expected == found {
            return Ok(());
        }
        self.error(span, format!("`{name}` takes {}, not {found}", counted(expected, "argument")))
    }

    /// Checks that a call may be expanded here, within the rules on recursion and the limits.
    pub(super) fn check_call(&mut self, callee: Name, is_task: bool, span: Span) -> Fallible<()> {
        self.spend(Work::Calls, 1, span)?;
        let is_callee = |call: &Call| call.callee.span == callee.span;
        let is_allowed = is_task && self.frame.may_recurse && self.calls.last().is_some_and(is_callee);
        if !is_allowed && self.calls.iter().any(is_callee) {
            let error = Diagnostic::error(span, format!("`{}` is recursive", &self.ast[callee]));
            return self.fail(error.hint(
                "the only recursion allowed is a task calling itself in a branch of a constant `when`",
            ));
        } else if self.calls.len() > limits::NESTING {
            return self.give_up(limits::passed(span, "calls nest too deeply", limits::NESTING));
        }
        Ok(())
    }

    /// Runs `inner` as the inside of a call.
    pub(super) fn called<T>(
        &mut self,
        callee: Name,
        site: Option<Span>,
        inner: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.calls.push(Call {
            callee,
            site,
            number: 0,
            results: Default::default(),
            states: Default::default(),
        });
        let result = inner(self);
        self.calls.pop();
        result
    }

    /// The arguments of a call with their parameters' element types, and the generic types that they decide.
    pub(super) fn arguments(
        &mut self,
        callee: Name,
        generics: &[Name],
        params: &[Param],
        args: &[ExprId],
        span: Span,
    ) -> Fallible<(Vec<Val>, Generics)> {
        self.distinct(generics.iter().copied().chain(params.iter().map(|param| param.name)))?;
        self.check_arity(&self.ast[callee], params.len(), args.len(), span)?;
        let operands = self.each_operand(args)?;
        let mut inferred = Generics::new();
        for generic in generics {
            let has_it = |param: &Param| matches!(param.ty.elem, ElemName::Generic(name) if name.symbol == generic.symbol);
            let uses: Vec<&Operand> =
                params.iter().zip(&operands).filter(|pair| has_it(pair.0)).map(|pair| pair.1).collect();
            let default =
                if uses.iter().any(|operand| operand.is_untyped_float()) { Elem::F32 } else { Elem::I32 };
            if !uses.is_empty() {
                inferred.push((generic.symbol, Binding::Elem(self.given_elem(uses).unwrap_or(default))));
            }
        }
        let vals = self.all(params.iter().zip(operands).zip(args), |this, ((param, operand), &arg)| {
            let elem = match param.ty.elem {
                ElemName::Known(elem) => elem,
                ElemName::Generic(name) => match inferred.iter().find(|generic| generic.0 == name.symbol) {
                    Some(&(_, Binding::Elem(elem))) => elem,
                    _ => return this.fail(unknown_type(this.ast, name)),
                },
            };
            let mut val = this.expect(operand, elem, this.ast[arg].span)?;
            if param.is_const {
                if elem != Elem::I32 || !param.ty.axes.is_empty() {
                    return this.error(param.ty.span, "a `const` parameter has the type `i32`");
                }
                let what = format!("the argument for `{}`", &this.ast[param.name]);
                // It may have wrapped, as a seed does, unless the callee makes a size of it.
                let overflow = std::mem::take(&mut val.origin.overflow);
                let value = this.known_int(&val, &what, this.ast[arg].span)?;
                return Ok(Val::scalar(this.draft.func.int(value), Origin { overflow, ..Origin::default() }));
            }
            Ok(val)
        })?;
        Ok((vals, inferred))
    }

    /// Binds the generic names of a callee, all of which the call must have decided.
    pub(super) fn bind_generics(
        &mut self,
        generics: &[Name],
        inferred: &Generics,
        span: Span,
    ) -> Fallible<()> {
        for &generic in generics {
            let Some((_, binding)) = inferred.iter().find(|known| known.0 == generic.symbol) else {
                let error =
                    Diagnostic::error(span, format!("cannot infer `{}` in this call", &self.ast[generic]))
                        .label(generic.span, "no parameter has it as its element type, or alone as an axis")
                        .hint("a size that the arguments do not decide is passed as a `const` parameter");
                return self.fail(error);
            };
            self.bind(generic, binding.clone());
        }
        Ok(())
    }

    fn call_function(&mut self, function: &Function, args: &[ExprId], span: Span) -> Fallible<Operands> {
        self.check_call(function.name, false, span)?;
        let (mut vals, generics) =
            self.arguments(function.name, &function.generics, &function.params, args, span)?;
        let shape = self.broadcast(&mut vals, span)?;
        let is_constant = vals.iter().all(|val| self.draft.func.as_const(val.term).is_some());
        let variable = Origin::of(&vals).variable;

        // A call on constants is a constant, so it must not lean on the binders and conditions around it.
        let (around, obligations) = ((self.draft.innermost, self.draft.guard), self.draft.obligations.len());
        if is_constant {
            (self.draft.innermost, self.draft.guard) = (None, None);
        }
        let results = self.within(Frame { per_element: true, ..self.item_frame() }, |this| {
            this.bind_generics(&function.generics, &generics, span)?;
            this.called(function.name, Some(span), |this| {
                let mut results = this.function_body(function, vals)?;
                if is_constant {
                    this.prove(obligations)?;
                    this.fold(&mut results, span)?;
                }
                Ok(results)
            })
        });
        (self.draft.innermost, self.draft.guard) = around;
        let result = |Val { term, origin, .. }| {
            Operand::Typed(Val {
                term,
                shape: shape.clone(),
                stored: None,
                origin: Origin { variable, ..origin },
            })
        };
        Ok(results?.into_iter().map(result).collect())
    }

    pub(super) fn function_body(&mut self, function: &Function, args: Vec<Val>) -> Fallible<Vec<Val>> {
        self.expanded.insert(function.name.span);
        let mut types = function.params.iter().map(|param| &param.ty).chain(&function.results);
        if let Some(ty) = types.find(|ty| !ty.axes.is_empty()) {
            let error = Diagnostic::error(ty.span, "a `fn` takes and gives only scalars");
            return self.fail(
                error.hint("called on tensors it applies element by element; a `task` takes whole tensors"),
            );
        }
        let elems = self.all(&function.results, |this, ty| this.elem_named(ty.elem))?;
        for (param, val) in function.params.iter().zip(args) {
            let val = Val::scalar(val.term, Origin { variable: !param.is_const, ..val.origin });
            self.bind(param.name, Binding::Element { val, mutable: false });
        }
        let results = self.operands(function.body)?;
        let span = match self.ast[function.body].kind {
            ExprKind::Block(_, value) => self.ast[value].span,
            _ => self.ast[function.body].span,
        };
        if results.len() != elems.len() {
            return self
                .error(span, format!("expected {}, found {}", counted(elems.len(), "value"), results.len()));
        }
        self.all(results.into_iter().zip(elems), |this, (result, elem)| this.expect(result, elem, span))
    }
}
