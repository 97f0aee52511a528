//! What is computed at compile time: dims, consts, and fns of constants.

use std::sync::Arc;

use cranelift_entity::EntityRef;
use tegula_ir::expr::{Binder, Expr};
use tegula_ir::graph::{Graph, Map, Node, Op, Source, Span, Type, ValueId};
use tegula_ir::interpret::{self, Error};
use tegula_ir::scalar::Scalar;
use tegula_ir::size::Size;
use tegula_ir::tensor::Tensor;

use super::builder::Builder;
use super::operand::{Origin, Val};
use super::scope::Binding;
use super::{Elaborator, Fallible, Reported};
use crate::program::ItemId;
use crate::syntax::ast::{Const, Dim, Item, Name};
use crate::{Diagnostic, limits};

/// What is known of a `dim` or `const`.
#[derive(Clone)]
pub enum Global {
    InProgress,
    Failed,
    Scalar(Binding),
    Table(Arc<Tensor>),
}

/// What to do on meeting a dim that has no value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MissingDims {
    Report,
    /// Fail with no message.
    Skip,
    /// The same, and take no dim to have a value.
    All,
}

/// The bytes of the largest value that these nodes give.
fn largest_value(graph: &Graph, nodes: &[Node]) -> u64 {
    let bytes = |&value: &ValueId| {
        let ty = &graph.values[value].ty;
        ty.shape.iter().fold(ty.elem.bytes() as u64, |bytes, axis| bytes.saturating_mul(axis.constant as u64))
    };
    let inner = |node: &Node| node.op.bodies().iter().map(|body| largest_value(graph, &body.nodes)).max();
    let each = nodes.iter().flat_map(|node| node.outputs.iter().map(bytes).chain(inner(node)));
    each.max().unwrap_or(0)
}

/// The operations that a node is sure to take, so that one far past the limit need not be run to find out.
fn least_operations(graph: &Graph, node: &Node) -> u64 {
    let Some(func) = node.op.func() else { return 0 };
    let mut rounds: Vec<u64> = Vec::with_capacity(func.len());
    for (_, expr) in func.iter() {
        let length =
            |binder: &Binder| Some((func.as_int(binder.end)? - func.as_int(binder.start)?).max(0) as u64);
        let most = expr.operands().iter().map(|operand| rounds[operand.index()]).max().unwrap_or(1);
        rounds.push(match expr {
            Expr::Reduce { binders, term, .. } => binders
                .iter()
                .fold(rounds[term.index()], |all, binder| all.saturating_mul(length(binder).unwrap_or(0))),
            Expr::Loop(repeat) if func.as_const(repeat.proceed) == Some(Scalar::bool(true)) => {
                length(&repeat.counter).unwrap_or(0)
            }
            Expr::Loop(_) => 0,
            _ => most,
        });
    }
    let grid = if let Op::Scatter(scatter) = &node.op {
        &scatter.extents
    } else {
        &graph.values[node.outputs[0]].ty.shape
    };
    grid.iter()
        .fold(rounds.into_iter().max().unwrap_or(0), |all, axis| all.saturating_mul(axis.constant as u64))
}

impl Elaborator<'_> {
    /// The meaning of a `dim` or `const`, which `name` stands for.
    pub(super) fn global(&mut self, id: ItemId, name: Name) -> Fallible<Binding> {
        if !self.globals.contains_key(&id) {
            self.globals.insert(id, Global::InProgress);
            self.spent.variations += 1;
            let global = limits::recurse(|| match self.program.item(id) {
                Item::Dim(dim) => self.apart(dim.name, |this| this.dim(dim)),
                Item::Const(constant) => self.apart(constant.name, |this| this.constant(constant)),
                _ => unreachable!("only dims and consts are values"),
            });
            self.globals.insert(id, global.unwrap_or(Global::Failed));
        }
        match &self.globals[&id] {
            Global::InProgress => {
                self.error(name.span, format!("`{}` is defined in terms of itself", &self.ast[name]))
            }
            Global::Failed => Err(Reported),
            Global::Scalar(binding) => Ok(binding.clone()),
            Global::Table(table) => {
                let value = self.builder.consts.get(&id).copied();
                let value = value.unwrap_or_else(|| {
                    self.builder.constant(self.ast.text(name.symbol).clone(), table.clone(), name.span)
                });
                self.builder.consts.insert(id, value);
                Ok(Binding::Table(value.into(), Origin::TABLE))
            }
        }
    }

    /// Runs `inner` on a graph of its own, out of sight of the place that asked for an item.
    fn apart<T>(&mut self, item: Name, inner: impl FnOnce(&mut Self) -> Fallible<T>) -> Fallible<T> {
        use std::mem::{replace, take};
        let builder = Box::new(replace(&mut self.builder, Builder::new(true)));
        let outer = (take(&mut self.calls), take(&mut self.attrs), take(&mut self.spent.operator_depth));
        let name = self.ast.text(item.symbol).clone();
        let result = self.within(self.item_frame(), |this| {
            this.called(item, None, |this| this.drafted(name, item.span, inner))
        });
        self.builder = *builder;
        (self.calls, self.attrs, self.spent.operator_depth) = outer;
        result
    }

    fn dim(&mut self, dim: &Dim) -> Fallible<Global> {
        let name = &self.ast[dim.name];
        let size = match (self.chosen_dims.get(&dim.name.span), dim.value, self.missing_dims) {
            (_, _, MissingDims::All) | (None, None, MissingDims::Skip) => return Err(Reported),
            (Some(&chosen), ..) => Size::from(chosen),
            (None, Some(bound), _) if dim.per_run => {
                self.constant_int(bound, "the bound of a dim")?.max(0).into()
            }
            (None, Some(default), _) => self.extent(default)?,
            (None, None, MissingDims::Report) => {
                let error = Diagnostic::error(dim.name.span, format!("the dim `{name}` has no value"));
                return self.fail(error.hint(format!(
                    "set it with `-D {name}=...`, or by an input that has `{name}` alone as an axis"
                )));
            }
        };
        let size = if dim.per_run { self.dims.given(name, size.constant).into() } else { size };
        Ok(Global::Scalar(Binding::Number(size)))
    }

    fn constant(&mut self, constant: &Const) -> Fallible<Global> {
        let span = self.ast[constant.value].span;
        let ty = constant.ty.as_ref().map(|ty| self.ty(ty)).transpose()?;
        let mut val = self.right_side(constant.value, 1, ty.as_ref().map(|ty| ty.elem))?.remove(0);
        if let Some(ty) = ty {
            val = self.broadcast_to(val, &ty.shape, span)?;
        }
        self.prove(0)?;
        let origin = Origin { overflow: val.origin.overflow, ..Origin::default() };
        if let (Some(value), true) = (self.as_constant(&val), self.builder.bodies[0].nodes.is_empty()) {
            return Ok(Global::Scalar(Binding::Constant(value, origin)));
        }
        let value = self.store(&val)?.id;
        let mut graph = std::mem::take(&mut self.builder.graph);
        graph.sources = self.program.sources.clone();
        if graph.values.values().flat_map(|value| &value.ty.shape).any(|axis| axis.as_const().is_none()) {
            return self.error(span, PER_RUN);
        }
        let nodes = std::mem::take(&mut self.builder.bodies[0].nodes);
        let tensor = self.evaluate(&graph, &nodes, &[value], constant.name.span)?.remove(0);
        if tensor.shape.is_empty() {
            return Ok(Global::Scalar(Binding::Constant(tensor.get(0), origin)));
        } else if graph.values[value].source == Source::Computed {
            self.spend_constant_bytes(tensor.bytes.len() as u64, constant.name.span)?;
        }
        Ok(Global::Table(Arc::new(tensor)))
    }

    pub(super) fn spend_constant_bytes(&mut self, bytes: u64, span: Span) -> Fallible<()> {
        self.spent.constant_bytes = self.spent.constant_bytes.saturating_add(bytes);
        if self.spent.constant_bytes > limits::CONSTANT_BYTES {
            return self.give_up(Diagnostic::error(
                span,
                "the constants take too much memory: the limit is 256 MiB",
            ));
        }
        Ok(())
    }

    fn evaluate(
        &mut self,
        graph: &Graph,
        nodes: &[Node],
        results: &[ValueId],
        span: Span,
    ) -> Fallible<Vec<Tensor>> {
        let passing = largest_value(graph, nodes);
        self.spend_constant_bytes(passing, span)?;
        self.spent.constant_bytes -= passing;
        let mut budget = limits::CONSTANT_OPERATIONS - self.spent.constant_operations;
        let outcome = match nodes.iter().any(|node| least_operations(graph, node) > budget) {
            true => Err(Error::Budget),
            false => interpret::fold_nodes(graph, nodes, results, &mut budget),
        };
        self.spent.constant_operations = limits::CONSTANT_OPERATIONS - budget;
        match outcome {
            Ok(tensors) => Ok(tensors),
            Err(Error::Budget) => self.give_up(Diagnostic::error(
                span,
                "the constants take too many operations: the limit is 2^30",
            )),
            Err(Error::NotConstant) => self.error(span, PER_RUN),
            Err(error) => self.error(span, error.to_string()),
        }
    }

    /// Computes the results of a fn whose arguments are constants, unless they use a per-run dim or a rank.
    pub(super) fn fold(&mut self, results: &mut [Val], span: Span) -> Fallible<()> {
        let terms: Vec<_> = results.iter().map(|result| result.term).collect();
        if terms.iter().all(|&term| self.draft.func.as_const(term).is_some())
            || terms.iter().any(|&term| self.draft.traits(term).has_dim)
        {
            return Ok(());
        }
        let cut = self.draft.cut(&self.builder.graph, &[], None, &terms);
        if cut.inputs.iter().any(|&input| self.builder.as_constant(input).is_none()) {
            return Ok(());
        }
        let mut graph = Graph::default();
        let inputs = cut
            .inputs
            .iter()
            .map(|&table| graph.values.push(self.builder.graph.values[table].clone()))
            .collect();
        let output = |&root| {
            graph.computed(
                self.draft.name.clone(),
                Type { elem: cut.func.elem(root), shape: Vec::new() },
                span,
            )
        };
        let outputs: Vec<ValueId> = cut.roots.iter().map(output).collect();
        let op = Op::Map(Map { func: cut.func, results: cut.roots });
        let node = Node { op, inputs, outputs: outputs.clone(), attrs: Arc::default(), span };
        for (result, tensor) in results.iter_mut().zip(self.evaluate(&graph, &[node], &outputs, span)?) {
            result.term = self.draft.func.add(Expr::Const(tensor.get(0)));
        }
        Ok(())
    }
}

const PER_RUN: &str = "a `const` cannot depend on a per-run dim";
