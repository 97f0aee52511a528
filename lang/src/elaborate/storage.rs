//! `state` and `weight`: tensors that outlive a run.

use std::collections::BTreeSet;

use tegula_ir::expr::Expr;
use tegula_ir::graph::{Body, Node, Op, Source, Span, State, Type, ValueId, Weight};

use super::builder::Builder;
use super::operand::Origin;
use super::scope::Binding;
use super::{Elaborator, Fallible};
use crate::syntax::ast::{self, Name, Text};
use crate::{Diagnostic, limits};

impl Elaborator<'_> {
    fn fixed_type(&mut self, ty: &ast::Type, what: &str) -> Fallible<Type> {
        let fixed = self.ty(ty)?;
        if fixed.shape.iter().any(|axis| axis.as_const().is_none()) {
            return self.error(ty.span, format!("the type of {what} cannot have a per-run dim"));
        }
        Ok(fixed)
    }

    pub(super) fn state(
        &mut self,
        name: Name,
        ty: &ast::Type,
        value: ast::ExprId,
        span: Span,
    ) -> Fallible<()> {
        self.check_effect("a `state`", span)?;
        if self.builder.is_constant {
            return self.error(span, "a constant cannot have a `state`");
        } else if !self.frame.outermost {
            return self.error(span, "a `state` must stand in the outermost body of a pipeline or task");
        } else if self.builder.level() > 0 {
            return self.error(
                span,
                "a `state` cannot stand under a run-time `when` or `repeat`, or in an extern task",
            );
        } else if !self.builder.batch.is_empty() {
            return self.cannot_map("a `state`", span);
        }
        let (text, value_span) = (self.ast.text(name.symbol), self.ast[value].span);
        let ty = self.fixed_type(ty, "a `state`")?;
        let first = self.typed(value, ty.elem)?;
        let first = self.broadcast_to(first, &ty.shape, value_span)?;
        let first = self.store(&first)?;
        let first = match self.builder.copy_to_init(first.id) {
            Ok(first) => first,
            Err(what) => {
                let error = Diagnostic::error(
                    value_span,
                    format!("the first value of a `state` cannot depend on {what}"),
                );
                return self.fail(error.hint("it is made of constants and weights"));
            }
        };

        let (index, variable) = (self.builder.graph.states.len(), self.variables.len());
        let call = self.calls.last_mut().expect("an outermost body is inside its call");
        if call.states.contains_key(&name.symbol) {
            return self.error(name.span, format!("there is a `state` named `{text}` already"));
        }
        call.states.insert(name.symbol, (index, variable));
        let saved_as = match call.site {
            Some(_) => format!("{}.{}.{text}", &self.ast[call.callee], call.number),
            None => text.to_string(),
        };
        let value = self.builder.source(text.clone(), ty, Source::State(index as u32), span);
        self.builder.graph.states.push(State { name: saved_as, value });
        self.builder.graph.init.results.push(first);
        self.builder.next_states.push(value);
        self.bind_stored(name, true, value.into(), Origin::DATA)
    }

    pub(super) fn weight(&mut self, name: Name, ty: &ast::Type, key: &Text, span: Span) -> Fallible<()> {
        self.check_whole("a `weight`", span)?;
        if self.builder.is_constant {
            return self.error(span, "a constant cannot have a `weight`");
        }
        let (ty, key) = (self.fixed_type(ty, "a `weight`")?, self.weight_key(key)?);
        let file = self.program.modules[span.file as usize].weights.clone().filter(|_| span.file != 0);
        let identity = (file.clone(), key.clone(), ty.clone());
        let value = self.builder.weights.get(&identity).copied().unwrap_or_else(|| {
            let source = Source::Weight(self.builder.graph.weights.len() as u32);
            let value = self.builder.source(self.ast.text(name.symbol).clone(), ty, source, span);
            self.builder.graph.weights.push(Weight { file, key, value });
            self.builder.weights.insert(identity, value);
            value
        });
        let value = self.identify(name, value.into())?;
        self.bind(name, Binding::Tensor(value, Origin::DATA));
        Ok(())
    }

    /// A weight's name in its file, with each `{i}` replaced.
    fn weight_key(&mut self, Text { text, span }: &Text) -> Fallible<String> {
        let mut parts = text.split('{');
        let mut key = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let Some((name, rest)) = part.split_once('}') else {
                return self.error(*span, "a `{` in this name is not closed");
            };
            let binding =
                self.ast.find(name).map(|symbol| self.lookup(Name { symbol, span: *span })).transpose()?;
            let value = match binding {
                Some(Binding::Number(size)) => size.as_const(),
                Some(Binding::Constant(value, origin)) if !origin.variable => value.as_int(),
                _ => None,
            };
            let Some(value) = value else {
                return self.error(*span, format!("`{name}` is not the name of a constant integer"));
            };
            key += &format!("{value}{rest}");
        }
        Ok(key)
    }
}

impl Builder {
    /// Copies the nodes that give a value of the outermost body to the body that initialises states.
    /// Fails with what it depends on that is not there before a run.
    fn copy_to_init(&mut self, value: ValueId) -> Result<ValueId, &'static str> {
        let (mut needed, mut pending) = (BTreeSet::new(), vec![value]);
        while let Some(value) = pending.pop() {
            let info = &self.info[value];
            match (&self.graph.values[value].source, info.producer) {
                (Source::Input(_), _) => return Err("an input"),
                (Source::State(_), _) => return Err("a `state`"),
                (_, Some(at))
                    if info.level == 0 && !self.in_init.contains_key(&value) && needed.insert(at) =>
                {
                    self.bodies[0].nodes[at].for_each_use(&mut |used| pending.push(used));
                }
                _ => {}
            }
        }
        for at in needed {
            let mut node = self.bodies[0].nodes[at].clone();
            self.rename(&mut node)?;
            self.graph.init.nodes.push(node);
        }
        Ok(self.renamed(value))
    }

    fn renamed(&self, value: ValueId) -> ValueId {
        self.in_init.get(&value).copied().unwrap_or(value)
    }

    /// Gives the copy of a node values of its own.
    fn rename(&mut self, node: &mut Node) -> Result<(), &'static str> {
        let per_run = node
            .op
            .func()
            .is_some_and(|func| func.iter().any(|(_, expr)| matches!(expr, Expr::Dim(_))))
            || node.outputs.iter().any(|&output| {
                self.graph.values[output].ty.shape.iter().any(|axis| axis.as_const().is_none())
            })
            || matches!(&node.op, Op::Scatter(scatter) if scatter.extents.iter().any(|axis| axis.as_const().is_none()));
        if per_run {
            return Err("a per-run dim");
        } else if matches!(node.op, Op::Extern(_)) {
            return Err("an extern task");
        } else if matches!(node.op, Op::Collective(_)) {
            return Err("the ranks of a run");
        }
        node.inputs.iter_mut().for_each(|input| *input = self.renamed(*input));
        let mut define = |value: &mut ValueId| {
            let copy = self.graph.values.push(self.graph.values[*value].clone());
            self.in_init.insert(std::mem::replace(value, copy), copy);
        };
        node.outputs.iter_mut().for_each(&mut define);
        if let Op::Repeat(repeat) = &mut node.op {
            repeat.carried.iter_mut().chain([&mut repeat.counter]).for_each(define);
        }
        for Body { nodes, results } in node.op.bodies_mut() {
            nodes.iter_mut().try_for_each(|node| limits::recurse(|| self.rename(node)))?;
            results.iter_mut().for_each(|result| *result = self.renamed(*result));
        }
        Ok(())
    }
}
