//! `grad` and `stop_grad`.
//!
//! Two names may stand for one value of the graph, and constants are folded, but a gradient is with
//! respect to a name. So a name that a `grad` of its task mentions gets a value of its own whenever it
//! is bound or assigned: a reshape that changes nothing, which the finished graph no longer has.

use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};
use tegula_ir::bounds::Limits;
use tegula_ir::expr::Expr;
use tegula_ir::grad::{self, Activity, Obstacle, Request};
use tegula_ir::graph::{Node, Op, Span, ValueId};
use tegula_ir::rewrite::TooLong;
use tegula_ir::scalar::Elem;

use super::builder::{Builder, Info, Stored};
use super::expr::Operands;
use super::operand::{Operand, Origin, Val};
use super::scope::Binding;
use super::{Elaborator, Fallible};
use crate::Diagnostic;
use crate::program::Program;
use crate::syntax::ast::{ExprId, ExprKind, Item, Name, Symbol};

/// Each name that a `grad` differentiates by, with the place of the name of its task or `const`.
pub type Differentiated = FxHashSet<(Span, Symbol)>;

/// A `grad` inside a `repeat` that has not ended yet.
pub struct Enclosed {
    loss: ValueId,
    /// With the number of bodies around the one that defines each.
    with_respect_to: Vec<(ValueId, usize)>,
    span: Span,
}

pub fn differentiated(program: &Program) -> Differentiated {
    let (ast, mut found) = (&program.ast, Differentiated::default());
    let Some(grad) = ast.find("grad") else { return found };
    let name = |item: &Item| match item {
        Item::Task(task) | Item::Pipeline(task) => Some(task.name.span),
        Item::Const(constant) => Some(constant.name.span),
        _ => None,
    };
    let items: Vec<Span> = program.modules.iter().flat_map(|module| &module.items).filter_map(name).collect();
    for expr in ast.exprs.values() {
        let ExprKind::Call(callee, args) = &expr.kind else { continue };
        if callee.symbol == grad {
            let before =
                items.partition_point(|item| (item.file, item.start) < (expr.span.file, expr.span.start));
            let around = items[..before].last();
            found.extend(args.iter().skip(1).filter_map(|&arg| Some((*around?, ast.lone_name(arg)?.symbol))));
        }
    }
    found
}

impl Elaborator<'_> {
    /// Whether a value of this type is to have an identity of its own under this name.
    pub(super) fn is_differentiated(&self, name: Name, elem: Elem) -> bool {
        let in_task = |call: &super::Call| self.differentiated.contains(&(call.callee.span, name.symbol));
        elem.is_real() && self.calls.last().is_some_and(in_task)
    }

    /// What `name` is to stand for. In a mapped task it has every mapped axis, as its gradient will.
    pub(super) fn identify(&mut self, name: Name, stored: Stored) -> Fallible<Stored> {
        let value = &self.builder.graph.values[stored.id];
        if value.unbounded != 0 || !self.is_differentiated(name, value.ty.elem) {
            return Ok(stored);
        }
        let Stored { id, batch } = self.spread(stored, self.frame.batch)?;
        let ty = self.builder.graph.values[id].ty.clone();
        let own = self.builder.graph.computed(self.ast.text(name.symbol).clone(), ty, name.span);
        self.node(Op::Reshape, vec![id], vec![own], name.span);
        self.builder.has_marks = true;
        Ok(Stored { id: own, batch })
    }

    /// Gives a variable that has just been assigned a new identity, as a whole.
    pub(super) fn identify_variable(&mut self, name: Name, at: usize) -> Fallible<()> {
        if self.is_differentiated(name, self.builder.ty(self.variables[at].like()).elem) {
            let whole = self.variables[at].read(&mut self.builder, &[], name.span);
            let own = self.identify(name, whole)?;
            self.variables[at].write(&[], own);
        }
        Ok(())
    }

    pub(super) fn call_stop_grad(&mut self, args: &[ExprId], span: Span) -> Fallible<Operand> {
        self.check_arity("stop_grad", 1, args.len(), span)?;
        Ok(match self.operand(args[0])? {
            Operand::Typed(val) if self.elem(&val).is_real() && self.as_constant(&val).is_none() => {
                self.builder.has_marks = true;
                let term = self.draft.func.add(Expr::Cast(self.draft.func.elem(val.term), val.term));
                Operand::Typed(Val { term, stored: None, ..val })
            }
            other => other,
        })
    }

    pub(super) fn call_grad(&mut self, args: &[ExprId], span: Span) -> Fallible<Operands> {
        self.check_whole("`grad`", span)?;
        let Some((&loss, names)) = args.split_first().filter(|(_, names)| !names.is_empty()) else {
            let error = Diagnostic::error(span, "`grad` takes a loss and at least one name");
            return self.fail(error.hint("as in `let (dw, db) = grad(loss, w, b);`"));
        };
        let (loss, names) = (self.loss(loss), self.all(names, Self::by_name_of));
        let (loss, names) = (loss?, names?);
        // Nothing may be worked out from a subscript that has no proof.
        self.prove(0)?;
        let values: Vec<ValueId> = names.iter().map(|stored| stored.id).collect();
        let gradients = self.differentiate(loss, &values, span)?;
        if self.builder.level() > 0 {
            let with_respect_to =
                values.iter().map(|&value| (value, self.builder.info[value].level)).collect();
            self.builder.enclosed.push(Enclosed { loss, with_respect_to, span });
        }
        let read =
            |(id, like): (ValueId, Stored)| Operand::Typed(self.read(Stored { id, ..like }, Origin::DATA));
        Ok(gradients.into_iter().zip(names).map(read).collect())
    }

    fn loss(&mut self, e: ExprId) -> Fallible<ValueId> {
        let (val, span) = (self.val(e)?, self.ast[e].span);
        let elem = self.elem(&val);
        if !elem.is_real() || !val.shape.is_empty() {
            let message = format!("a loss is a float scalar, but this is `{}`", self.show(elem, &val.shape));
            let hint = if elem.is_real() { "reduce it, as with `sum`" } else { "only floats have gradients" };
            return self.fail(Diagnostic::error(span, message).hint(hint));
        }
        let stored = self.store(&val)?;
        Ok(self.spread(stored, self.frame.batch)?.id)
    }

    /// The current value of an argument of `grad` after the first.
    fn by_name_of(&mut self, &e: &ExprId) -> Fallible<Stored> {
        let span = self.ast[e].span;
        let Some(name) = self.ast.lone_name(e) else {
            let error = Diagnostic::error(span, "expected the name of a float tensor");
            return self.fail(error.hint("give this a name with `let`, and compute the loss from that name"));
        };
        let (val, text) = (self.val(e)?, &self.ast[name]);
        let elem = self.elem(&val);
        match (self.local(name), val.stored) {
            _ if !elem.is_real() => {
                self.error(span, format!("only floats have gradients, and `{text}` is `{elem}`"))
            }
            (Some(Binding::Tensor(..) | Binding::Variable(_)), Some(stored))
                if self.is_differentiated(name, elem) =>
            {
                Ok(stored)
            }
            _ => self.fail(
                Diagnostic::error(span, format!("`{text}` is a constant, and has no gradient"))
                    .hint(format!("in a task, write `let {text} = {text};` before the loss is computed")),
            ),
        }
    }

    /// Adds the nodes that give the gradients.
    fn differentiate(
        &mut self,
        loss: ValueId,
        with_respect_to: &[ValueId],
        span: Span,
    ) -> Fallible<Vec<ValueId>> {
        let builder = &mut self.builder;
        let first_value = builder.graph.values.len();
        let starts = builder.bearing_on(with_respect_to);
        let mut bodies: Vec<_> = builder
            .bodies
            .iter_mut()
            .zip(&starts)
            .map(|(body, &start)| body.nodes.split_off(start))
            .collect();
        let mut ranges = FxHashMap::default();
        for node in bodies.iter().flatten() {
            node.for_each_use(&mut |value| {
                let range = builder.info[value].range.as_ref();
                let limits = range
                    .map(|range| Limits { min: self.dims.lower(&range.lo), max: self.dims.upper(&range.hi) });
                ranges.extend(limits.or_else(|| builder.table_limits(value)).map(|limits| (value, limits)));
            });
        }
        let limits = |value| ranges.get(&value).copied();
        let request = Request { loss, with_respect_to, limits: &limits, attrs: &self.attrs, span };

        std::mem::swap(&mut builder.graph.dims, &mut self.dims);
        let outcome = grad::differentiate(&mut builder.graph, &mut bodies, &request);
        std::mem::swap(&mut builder.graph.dims, &mut self.dims);
        let mut operations = 0;
        let outcome = outcome.map(|(nodes, gradients)| {
            operations = nodes.iter().map(size).sum();
            bodies.last_mut().expect("there is a body").extend(nodes);
            gradients
        });
        builder.put_back(bodies, first_value);
        self.spend_varying(operations, span)?;
        outcome.or_else(|obstacle| self.obstructed(obstacle, span))
    }

    fn obstructed<T>(&mut self, obstacle: Obstacle, span: Span) -> Fallible<T> {
        let unroll = "write it with `for` or as a scan, or keep the gradient out of it with `stop_grad`";
        let (what, place, label, hint) = match obstacle {
            Obstacle::TooLong(TooLong(place)) => {
                return self.give_up(Diagnostic::error(place, TooLong::MESSAGE).hint(TooLong::HINT));
            }
            Obstacle::Repeat(place) => ("a `repeat`".into(), place, "the loss depends on this loop", unroll),
            Obstacle::Loop(place) => {
                ("a `repeat`".into(), place, "the loss depends on a loop in this", unroll)
            }
            Obstacle::Extern(task, place) => (
                format!("the extern task `{task}`"),
                place,
                "the loss depends on this call",
                "keep the gradient out of it with `stop_grad`",
            ),
        };
        let error = Diagnostic::error(span, format!("a gradient cannot pass through {what}"));
        self.fail(error.label(place, label).hint(hint))
    }

    /// Refuses each `grad` from `first` on whose loss depends, by way of earlier rounds of the `repeat`
    /// that has just been added, on a value from before that.
    pub(super) fn check_rounds(&mut self, first: usize) -> Fallible<()> {
        let builder = &self.builder;
        let Some(Node { op: Op::Repeat(repeat), span, .. }) = builder.bodies[builder.level()].nodes.last()
        else {
            unreachable!("a `repeat` has just been added")
        };
        let crosses = |grad: &&Enclosed| {
            let older = grad.with_respect_to.iter().filter(|(_, level)| *level <= builder.level());
            let older: Vec<ValueId> = older.map(|pair| pair.0).collect();
            let nodes = builder
                .bodies
                .iter()
                .zip(builder.bearing_on(&older))
                .flat_map(|(body, start)| &body.nodes[start..]);
            let active = Activity::of(&builder.graph, nodes, &older);
            let carried: Vec<ValueId> =
                repeat.carried.iter().copied().filter(|&value| active.has(value)).collect();
            let inside = repeat.test.iter().chain([&repeat.body]).flat_map(|body| &body.nodes);
            Activity::of(&builder.graph, inside, &carried).has(grad.loss)
        };
        match builder.enclosed[first..].iter().find(crosses) {
            Some(grad) => self.obstructed(Obstacle::Repeat(*span), grad.span),
            None => Ok(()),
        }
    }
}

/// The operations of a node and of those inside it.
fn size(node: &Node) -> usize {
    let inner = node.op.bodies().into_iter().flat_map(|body| &body.nodes).map(size);
    node.op.func().map_or(1, |func| func.len()) + inner.sum::<usize>()
}

impl Builder {
    /// For each open body, the first node that a gradient by these values may pass through or rewrite.
    /// Leaving the earlier ones alone keeps a long chain of `grad`s linear.
    fn bearing_on(&self, values: &[ValueId]) -> Vec<usize> {
        let mut starts: Vec<usize> = self.bodies.iter().map(|body| body.nodes.len()).collect();
        let include = |starts: &mut [usize], value: ValueId| {
            let Info { level, producer, .. } = self.info[value];
            starts.get_mut(level).into_iter().for_each(|start| *start = producer.unwrap_or(0).min(*start));
        };
        values.iter().for_each(|&value| include(&mut starts, value));
        if let Some(outermost) = values.iter().map(|&value| self.info[value].level).min() {
            starts[outermost + 1..].fill(0);
        }
        for (level, body) in self.bodies.iter().enumerate().rev() {
            for (at, node) in body.nodes.iter().enumerate().rev() {
                if at < starts[level] {
                    break;
                }
                node.for_each_use(&mut |used| {
                    if self.graph.values[used].unbounded != 0 {
                        include(&mut starts, used);
                    }
                });
            }
        }
        starts
    }

    /// Adds nodes to the end of each open body again. Values from `first_value` on are new.
    fn put_back(&mut self, bodies: Vec<Vec<Node>>, first_value: usize) {
        for (level, nodes) in bodies.into_iter().enumerate() {
            for (node, at) in nodes.iter().zip(self.bodies[level].nodes.len()..) {
                let mut is_data = false;
                node.for_each_use(&mut |used| is_data |= self.info[used].is_data);
                for &output in &node.outputs {
                    let info = &mut self.info[output];
                    (info.level, info.producer) = (level, Some(at));
                    info.is_data |= is_data && output.index() >= first_value;
                }
            }
            self.bodies[level].nodes.extend(nodes);
        }
    }
}
