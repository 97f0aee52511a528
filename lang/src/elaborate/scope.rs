//! What names mean, and what the place of a statement allows.

use tegula_ir::expr::VarId;
use tegula_ir::scalar::{Elem, Scalar};
use tegula_ir::size::Size;

use super::builder::Stored;
use super::operand::{Origin, Val};
use super::{Elaborator, Fallible, Reported, builtin};
use crate::program::Namespace;
use crate::syntax::ast::{Float, Name};

#[derive(Clone)]
pub enum Binding {
    /// Its definition had an error.
    Failed,
    /// `PI` or `INF`.
    Literal(Float),
    /// A dim, size variable or `for` counter: it takes the type that its context asks for.
    Number(Size),
    /// A scalar `const`, `const` parameter or `let` that is known now.
    Constant(Scalar, Origin),
    /// An `i32` `let` made of per-run dims.
    Size(Size),
    /// A generic element type.
    Elem(Elem),
    Tensor(Stored, Origin),
    /// A `const`, or a `let` of constants, with axes: an element at constant subscripts is known now.
    Table(Stored, Origin),
    /// A `var` or `state` of a task, as an index into the elaborator's variables.
    Variable(usize),
    Binder(VarId),
    /// A name that per-element code defines.
    Element {
        val: Val,
        mutable: bool,
    },
    /// A scan's accumulator, while its type is being found.
    Accumulator {
        is_float: bool,
    },
    /// The binder of a scan, in its start values.
    Scanned,
}

#[derive(Clone, Copy, Default)]
pub struct Frame {
    /// The first slot that is in sight.
    pub visible: usize,
    /// The first slot that may be assigned.
    pub assignable: usize,
    pub per_element: bool,
    /// In the outermost body of a task or pipeline.
    pub outermost: bool,
    /// In a branch of a constant `when` of this task.
    pub may_recurse: bool,
    /// Inside `if`, `&&` or `||`, which may compute what they do not use.
    pub speculative: bool,
    /// A bit for each mapped axis that an argument of this task has. None of its values has another.
    pub batch: u8,
}

impl Elaborator<'_> {
    /// Runs `inner` in a frame. The names that it defines end with it.
    pub(super) fn within<T>(&mut self, frame: Frame, inner: impl FnOnce(&mut Self) -> T) -> T {
        let (outer, slots, variables) = (self.frame, self.slots.len(), self.variables.len());
        self.frame = frame;
        let result = inner(self);
        while self.slots.pop_above(slots).is_some() {}
        self.variables.truncate(variables);
        self.frame = outer;
        result
    }

    /// The frame of braces inside this one.
    pub(super) fn nested(&self) -> Frame {
        Frame { outermost: false, ..self.frame }
    }

    /// The frame of code under a binder.
    pub(super) fn per_element(&self) -> Frame {
        Frame { per_element: true, ..self.nested() }
    }

    /// The frame of an item, which sees none of its user's names.
    pub(super) fn item_frame(&self) -> Frame {
        Frame { visible: self.slots.len(), assignable: self.slots.len(), ..Frame::default() }
    }

    pub(super) fn bind(&mut self, name: Name, binding: Binding) {
        self.slots.push(name, binding);
    }

    pub(super) fn local(&self, name: Name) -> Option<&Binding> {
        self.slots.find(name.symbol, self.frame.visible).map(|at| &self.slots[at])
    }

    pub(super) fn lookup(&mut self, name: Name) -> Fallible<Binding> {
        match self.local(name) {
            Some(Binding::Failed) => return Err(Reported),
            Some(binding) => return Ok(binding.clone()),
            None => {}
        }
        match (self.program.resolve(Namespace::Values, name), builtin::literal(&self.ast[name])) {
            (Ok(Some(item)), _) => self.global(item, name),
            (Ok(None), Some(value)) => Ok(Binding::Literal(value)),
            (Ok(None), None) => {
                let locals = self.slots.symbols(self.frame.visible).map(|symbol| &**self.ast.text(symbol));
                self.fail(self.program.unknown(
                    Namespace::Values,
                    name,
                    locals.chain(builtin::LITERALS.map(|literal| literal.0)),
                ))
            }
            (Err(ambiguous), _) => self.fail(*ambiguous),
        }
    }
}
