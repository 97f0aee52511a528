//! The built-in functions and literals.

use tegula_ir::graph::{Collective, Span};
use tegula_ir::scalar::{BinOp, Reducer, UnOp};

use super::operand::Operand;
use super::primitive::Primitive;
use super::{Elaborator, Fallible};
use crate::Diagnostic;
use crate::program::Namespace;
use crate::syntax::ast::{ExprId, ExprKind, Float, Name};

const BINARY: [BinOp; 5] = [BinOp::Min, BinOp::Max, BinOp::MulHi, BinOp::Pow, BinOp::Atan2];

pub const LITERALS: [(&str, Float); 2] = [
    ("PI", Float { single: std::f32::consts::PI, double: std::f64::consts::PI }),
    ("INF", Float { single: f32::INFINITY, double: f64::INFINITY }),
];

pub fn literal(name: &str) -> Option<Float> {
    LITERALS.iter().find(|literal| literal.0 == name).map(|literal| literal.1)
}

/// Each function of elements: its name, its number of arguments and its operation.
fn elementwise() -> impl Iterator<Item = (&'static str, usize, Primitive)> {
    let unary = UnOp::ALL.into_iter().filter(|op| !matches!(op, UnOp::Neg | UnOp::Not));
    (BINARY.into_iter().map(|op| (op.name(), 2, Primitive::Binary(op))))
        .chain(unary.map(|op| (op.name(), 1, Primitive::Unary(op))))
        .chain([("clamp", 3, Primitive::Clamp), ("fma", 3, Primitive::Fma)])
}

pub fn names<'a>() -> impl Iterator<Item = &'a str> {
    elementwise()
        .map(|function| function.0)
        .chain(["reshape", "grad", "stop_grad"])
        .chain(Collective::ALL.map(Collective::name))
        .map(|name| -> &'a str { name })
}

impl Elaborator<'_> {
    pub(super) fn call_builtin(&mut self, name: Name, args: &[ExprId], span: Span) -> Fallible<Operand> {
        let text = &self.ast[name];
        let is_reducer = Reducer::ALL.iter().any(|reducer| reducer.name() == text);
        let reduction_hint = || format!("a reduction names its binders, as in `{text}[i](x[i])`");
        match elementwise().find(|function| function.0 == text) {
            Some(_) if is_reducer && args.len() == 1 => self.fail(
                Diagnostic::error(span, format!("`{text}` takes 2 arguments, not 1")).hint(reduction_hint()),
            ),
            Some((name, arity, primitive)) => {
                self.check_arity(name, arity, args.len(), span)?;
                let operands = self.each_operand(args)?;
                self.apply(primitive, name, operands, span)
            }
            None if text == "reshape" => self.call_reshape(args, span),
            None if text == "stop_grad" => self.call_stop_grad(args, span),
            None if let Some(kind) = Collective::ALL.into_iter().find(|kind| kind.name() == text) => {
                self.call_collective(kind, args, span)
            }
            None => {
                let error = self.program.unknown(Namespace::Callables, name, names());
                self.fail(match self.local(name) {
                    Some(_) => Diagnostic {
                        hints: vec![format!("`{text}` is a value: subscripts go in square brackets")],
                        ..error
                    },
                    None if is_reducer => Diagnostic { hints: vec![reduction_hint()], ..error },
                    None => error,
                })
            }
        }
    }

    fn call_reshape(&mut self, args: &[ExprId], span: Span) -> Fallible<Operand> {
        self.check_whole("`reshape`", span)?;
        self.check_arity("reshape", 2, args.len(), span)?;
        let shape = &self.ast[args[1]];
        let ExprKind::List(axes) = &shape.kind else {
            return self.error(shape.span, "expected a list of sizes, as in `reshape(x, [A, B])`");
        };
        let (operand, shape) = (self.operand(args[0]), self.all(axes, |this, &axis| this.extent(axis)));
        self.apply(Primitive::Reshape(shape?), "reshape", vec![operand?], span)
    }
}
