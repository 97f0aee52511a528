//! Expressions.

use smallvec::{SmallVec, smallvec};
use tegula_ir::expr::Expr;
use tegula_ir::graph::Span;
use tegula_ir::scalar::{BinOp, Elem, Reducer, Scalar, UnOp};

use super::builder::Stored;
use super::operand::{self, Operand, Origin, Untyped, Val};
use super::primitive::Primitive;
use super::scope::{Binding, Frame};
use super::{Elaborator, Fallible, Reported, Work, counted};
use crate::syntax::ast::{Binder, ExprId, ExprKind, Float, Name, Operator};
use crate::{Diagnostic, limits};

/// A long list of names is work too, though no name is an operation.
const ARGUMENTS_PER_OPERATION: usize = 16;

/// What an expression gives: one value, a tuple, or the results of a task.
pub type Operands = SmallVec<[Operand; 1]>;

impl Elaborator<'_> {
    pub(super) fn operands(&mut self, e: ExprId) -> Fallible<Operands> {
        let ast = self.ast;
        let span = ast[e].span;
        let operations = match &ast[e].kind {
            ExprKind::Int(_)
            | ExprKind::Float(_)
            | ExprKind::Bool(_)
            | ExprKind::Name(_)
            | ExprKind::Paren(_) => 0,
            ExprKind::List(items) | ExprKind::Tuple(items) => items.len(),
            ExprKind::Call(_, args) => 1 + args.len() / ARGUMENTS_PER_OPERATION,
            _ => 1,
        };
        self.spend(Work::Operations, operations, span)?;
        let is_operator = matches!(
            ast[e].kind,
            ExprKind::Binary(..) | ExprKind::Neg(_) | ExprKind::Not(_) | ExprKind::If(..)
        );
        let deferred = self.draft.deferred.len();
        let operands = self.deeper(usize::from(is_operator), span, |this| match &ast[e].kind {
            &ExprKind::Paren(inner) => this.operands(inner),
            ExprKind::Tuple(items) if items.is_empty() => this.error(span, "expected a value, found `()`"),
            ExprKind::Tuple(items) => this.each_operand(items).map(Operands::from_vec),
            ExprKind::Block(stmts, value) => {
                this.within(Frame { assignable: this.slots.len(), ..this.nested() }, |this| {
                    this.statements(stmts)?;
                    this.operands(*value)
                })
            }
            &ExprKind::If(condition, then, otherwise) => this.choice(condition, then, otherwise, span),
            ExprKind::Call(name, args) => this.call(*name, args, span),
            _ => Ok(smallvec![this.single(e)?]),
        })?;
        if operands.iter().all(|operand| matches!(operand, Operand::Typed(_))) {
            self.draft.deferred.truncate(deferred);
        }
        Ok(operands)
    }

    /// Runs `inner` under `operators` more operators.
    pub(super) fn deeper<T>(
        &mut self,
        operators: usize,
        span: Span,
        inner: impl FnOnce(&mut Self) -> Fallible<T>,
    ) -> Fallible<T> {
        if self.spent.operator_depth + operators > limits::OPERATOR_NESTING {
            return self.give_up(limits::passed(span, "operators nest too deeply", limits::OPERATOR_NESTING));
        }
        self.spent.operator_depth += operators;
        let result = limits::recurse(|| inner(self));
        self.spent.operator_depth -= operators;
        result
    }

    pub(super) fn operand(&mut self, e: ExprId) -> Fallible<Operand> {
        let mut operands = self.operands(e)?;
        let error =
            |found: String| Diagnostic::error(self.ast[e].span, format!("expected one value, found {found}"));
        match operands.len() {
            1 => Ok(operands.remove(0)),
            0 => self.fail(error("a call that gives none".into())),
            count => {
                self.fail(error(format!("a tuple of {count}")).hint("take it apart with `let (a, b) = ...`"))
            }
        }
    }

    pub(super) fn each_operand(&mut self, exprs: &[ExprId]) -> Fallible<Vec<Operand>> {
        self.all(exprs, |this, &e| this.operand(e))
    }

    /// An expression with no context.
    pub(super) fn val(&mut self, e: ExprId) -> Fallible<Val> {
        let operand = self.operand(e)?;
        self.settle(operand, None)
    }

    /// An expression that must have this element type.
    pub(super) fn typed(&mut self, e: ExprId, elem: Elem) -> Fallible<Val> {
        let operand = self.operand(e)?;
        self.expect(operand, elem, self.ast[e].span)
    }

    /// An expression that must be a scalar of this type.
    pub(super) fn scalar(&mut self, e: ExprId, elem: Elem) -> Fallible<Val> {
        let val = self.typed(e, elem)?;
        self.check_scalar(val, self.ast[e].span)
    }

    pub(super) fn check_scalar(&mut self, val: Val, span: Span) -> Fallible<Val> {
        if val.shape.is_empty() {
            return Ok(val);
        }
        let elem = self.elem(&val);
        let error =
            Diagnostic::error(span, format!("expected a scalar, found `{}`", self.show(elem, &val.shape)));
        self.fail(match elem {
            Elem::Bool => error.hint("reduce it with `any` or `all`, or choose element by element with `if`"),
            _ => error,
        })
    }

    /// Refuses something that is done on whole tensors, under a binder or in a `fn`.
    pub(super) fn check_whole(&mut self, what: &str, span: Span) -> Fallible<()> {
        if !self.frame.per_element {
            return Ok(());
        }
        let error = Diagnostic::error(span, format!("{what} cannot stand in per-element code"));
        self.fail(
            error.hint(
                "code under a binder or in a `fn` works on scalars: move this to a statement of a task",
            ),
        )
    }

    /// The value of an expression that is a literal, with any minus sign.
    fn literal(&mut self, e: ExprId) -> Fallible<Option<Untyped>> {
        Ok(match self.ast[e].kind {
            ExprKind::Int(value) => Some(Untyped::Int(value)),
            ExprKind::Float(value) => Some(Untyped::Float(value)),
            ExprKind::Name(symbol) => match self.lookup(Name { symbol, span: self.ast[e].span })? {
                Binding::Literal(value) => Some(Untyped::Float(value)),
                _ => None,
            },
            ExprKind::Paren(inner) => self.literal(inner)?,
            ExprKind::Neg(inner) if self.ast[inner].depth == 0 => match self.literal(inner)? {
                Some(Untyped::Int(value)) => Some(Untyped::Int(-value)),
                Some(Untyped::Float(Float { single, double })) => {
                    Some(Untyped::Float(Float { single: -single, double: -double }))
                }
                _ => None,
            },
            _ => None,
        })
    }

    /// The kinds of expression that never give a tuple.
    fn single(&mut self, e: ExprId) -> Fallible<Operand> {
        let ast = self.ast;
        let span = ast[e].span;
        if let Some(literal) = self.literal(e)? {
            let is_float = matches!(literal, Untyped::Float(_));
            return Ok(self.defer(literal, is_float, span));
        }
        match &ast[e].kind {
            &ExprKind::Bool(value) => {
                Ok(Operand::Typed(self.constant_val(Scalar::bool(value), Origin::default())))
            }
            &ExprKind::Name(symbol) => self.named(Name { symbol, span }),
            ExprKind::List(items) => {
                self.check_whole("a tensor literal", span)?;
                let items = self.each_operand(items)?;
                self.apply(Primitive::Stack, "[...]", items, span)
            }
            &ExprKind::Neg(a) => {
                self.operand(a).and_then(|a| self.apply(Primitive::Unary(UnOp::Neg), "-", vec![a], span))
            }
            &ExprKind::Not(a) => {
                self.operand(a).and_then(|a| self.apply(Primitive::Unary(UnOp::Not), "!", vec![a], span))
            }
            &ExprKind::Binary(op, a, b) => self.binary(op, a, b, span),
            ExprKind::Index { name, mode, subscripts } => {
                self.index(*name, *mode, subscripts, span).map(Operand::Typed)
            }
            ExprKind::Convert(to, args) => self.convert(*to, args, span),
            ExprKind::Reduce(op, binders, term) => self.reduction(*op, binders, *term, span),
            ExprKind::Scan(_) => self.fail(
                Diagnostic::error(span, "a scan must be the whole right side of a `let` with binders")
                    .hint("as in `let c[i] = scan[i](acc = 0; acc + x[i]);`"),
            ),
            _ => Err(Reported),
        }
    }

    fn named(&mut self, name: Name) -> Fallible<Operand> {
        let (text, span) = (&self.ast[name], name.span);
        let val = match self.lookup(name)? {
            Binding::Failed => return Err(Reported),
            Binding::Literal(value) => return Ok(self.defer(Untyped::Float(value), true, span)),
            Binding::Number(size) => return Ok(self.defer(Untyped::Size(size), false, span)),
            Binding::Accumulator { is_float } => return Ok(self.defer(Untyped::Accumulator, is_float, span)),
            Binding::Elem(_) => return self.error(span, format!("`{text}` is a type, not a value")),
            Binding::Scanned => {
                return self.error(
                    span,
                    format!("a scan's start value cannot use `{text}`, the binder that it steps along"),
                );
            }
            Binding::Constant(value, origin) => self.constant_val(value, origin),
            Binding::Size(size) => Val::scalar(self.draft.func.size(&size), Origin::default()),
            Binding::Binder(var) => Val::scalar(self.draft.var(var), Origin::default()),
            Binding::Element { val, mutable: false } => val,
            Binding::Element { val, mutable: true } => {
                Val { origin: Origin { overflow: val.origin.overflow, ..Origin::DATA }, ..val }
            }
            Binding::Tensor(stored, origin) | Binding::Table(stored, origin) => {
                self.whole(name, stored, origin)?
            }
            Binding::Variable(at) => {
                let stored = self.variables[at].read(&mut self.builder, &[], span);
                self.whole(name, stored, Origin::DATA)?
            }
        };
        Ok(Operand::Typed(val))
    }

    fn whole(&mut self, name: Name, stored: Stored, origin: Origin) -> Fallible<Val> {
        self.check_subscript_count(name, stored, 0, name.span)?;
        Ok(self.read(stored, origin))
    }

    fn binary(&mut self, op: Operator, a: ExprId, b: ExprId, span: Span) -> Fallible<Operand> {
        let mut operands = match op {
            Operator::And | Operator::Or => self
                .within(Frame { speculative: true, ..self.nested() }, |this| {
                    this.all([a, b], |this, side| this.typed(side, Elem::Bool).map(Operand::Typed))
                })?,
            Operator::Shl | Operator::Shr => {
                vec![self.operand(a)?, Operand::Typed(self.integer(b, "a shift count")?)]
            }
            _ => self.each_operand(&[a, b])?,
        };
        if matches!(op, Operator::Gt | Operator::Ge) {
            operands.swap(0, 1);
        }
        let primitive = Primitive::Binary(match op {
            Operator::Mul => BinOp::Mul,
            Operator::Div => BinOp::Div,
            Operator::Rem => BinOp::Rem,
            Operator::Add => BinOp::Add,
            Operator::Sub => BinOp::Sub,
            Operator::Shl => BinOp::Shl,
            Operator::Shr => BinOp::Shr,
            Operator::BitAnd | Operator::And => BinOp::And,
            Operator::BitXor => BinOp::Xor,
            Operator::BitOr | Operator::Or => BinOp::Or,
            Operator::Eq => BinOp::Eq,
            Operator::Ne => BinOp::Ne,
            Operator::Lt | Operator::Gt => BinOp::Lt,
            Operator::Le | Operator::Ge => BinOp::Le,
        });
        self.apply(primitive, op.text(), operands, span)
    }

    /// An expression of any integer type. `what` is the thing that it is.
    pub(super) fn integer(&mut self, e: ExprId, what: &str) -> Fallible<Val> {
        let val = self.val(e)?;
        match self.elem(&val) {
            elem if elem.is_int() => Ok(val),
            elem => self.fail(
                Diagnostic::error(self.ast[e].span, format!("{what} must be an integer, not `{elem}`"))
                    .hint("convert it with `i32(...)`"),
            ),
        }
    }

    /// Runs per-element code whose result matters only where `condition` is `holds`.
    pub(super) fn guarded<T>(
        &mut self,
        condition: &Val,
        holds: bool,
        inner: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer = self.draft.guard;
        if self.frame.per_element && self.as_constant(condition).is_none() {
            let own = if holds {
                condition.term
            } else {
                self.draft.func.add(Expr::Unary(UnOp::Not, condition.term))
            };
            self.draft.guard = Some(outer.map_or(own, |outer| self.binary_term(BinOp::And, outer, own)));
        }
        let result = inner(self);
        self.draft.guard = outer;
        result
    }

    fn choice(
        &mut self,
        condition: ExprId,
        then: ExprId,
        otherwise: ExprId,
        span: Span,
    ) -> Fallible<Operands> {
        let condition = self.typed(condition, Elem::Bool)?;
        let arms = self.within(Frame { speculative: true, ..self.nested() }, |this| {
            this.all([(then, true), (otherwise, false)], |this, (arm, holds)| {
                this.guarded(&condition, holds, |this| this.operands(arm))
            })
        })?;
        if arms[0].len() != arms[1].len() {
            let [a, b] = [0, 1].map(|arm| counted(arms[arm].len(), "value"));
            return self.error(span, format!("one arm of this `if` gives {a} and the other {b}"));
        }
        let pairs = arms[0].iter().zip(&arms[1]);
        pairs
            .map(|(a, b)| {
                self.apply(
                    Primitive::Select,
                    "if",
                    vec![Operand::Typed(condition.clone()), a.clone(), b.clone()],
                    span,
                )
            })
            .collect()
    }

    pub(super) fn convert(&mut self, to: Elem, args: &[ExprId], span: Span) -> Fallible<Operand> {
        self.check_arity(to.name(), 1, args.len(), span)?;
        if let Some(exact) = self.literal(args[0])?.and_then(|literal| operand::literal(&literal, to)) {
            return Ok(Operand::Typed(self.constant_val(exact, Origin::default())));
        }
        let val = self.val(args[0])?;
        Ok(Operand::Typed(self.cast(to, val)))
    }

    fn reduction(&mut self, op: Reducer, binders: &[Binder], term: ExprId, span: Span) -> Fallible<Operand> {
        let name = op.name();
        if binders.is_empty() {
            return self.error(span, format!("`{name}` needs a binder"));
        } else if binders.len() > 1 && matches!(op, Reducer::ArgMax | Reducer::ArgMin) {
            return self.error(binders[1].span, format!("`{name}` takes one binder"));
        }
        let (vars, term) = self.under_binders(binders, Self::free_range, |this, _| match op {
            Reducer::Any | Reducer::All => this.typed(term, Elem::Bool).map(Operand::Typed),
            _ => this.operand(term),
        })?;
        let binders = self.all(vars, Self::bounded)?;
        self.apply(Primitive::Reduce(op, binders.into()), name, vec![term], span)
    }
}
