//! Checking a pipeline and expanding it into a graph, in one walk over the syntax tree.
//!
//! Code runs at one of two levels. In a task, each statement adds nodes to the graph (`builder`). Under
//! a binder or in a `fn` it runs *per element*, and only adds to the scalar expressions of the statement
//! around it (`draft`). An expression on whole tensors is also a scalar expression, of the positions
//! along its axes, until something needs it stored.

mod assign;
mod attrs;
mod binders;
mod budget;
mod builder;
pub mod builtin;
mod collective;
mod constant;
mod control;
mod define;
mod dims;
mod draft;
mod element_control;
mod expr;
mod function;
mod gradient;
mod index;
mod operand;
mod pipeline;
mod primitive;
mod proof;
mod scan;
mod scope;
mod size;
mod stmt;
mod storage;
mod task;
mod tensor;
mod unreached;
mod variable;

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use tegula_ir::attrs::Attrs;
use tegula_ir::graph::{Span, Type};
use tegula_ir::size::Dims;

use crate::program::{ItemId, Program};
use crate::slots::Slots;
use crate::syntax::ast::{Ast, Name, Symbol};
use crate::{Diagnostic, limits};
pub use attrs::{attribute_names, unknown_attribute};
use budget::{Spent, Work};
use builder::Builder;
use constant::{Global, MissingDims};
pub use dims::parameters;
use draft::Draft;
use operand::Val;
pub use pipeline::run;
use scope::{Binding, Frame};
use variable::Variable;

/// An error that has been recorded already.
struct Reported;

type Fallible<T> = Result<T, Reported>;

struct Elaborator<'a> {
    program: &'a Program,
    ast: &'a Ast,
    errors: Vec<Diagnostic>,
    /// The places that have an error. Expansion reaches some many times.
    faulty: FxHashSet<Span>,
    /// Set by passing a limit, and by too many errors.
    gave_up: bool,
    spent: Spent,

    /// The values that options give to dims, by the places of their names.
    chosen_dims: FxHashMap<Span, i64>,
    missing_dims: MissingDims,
    dims: Dims,
    globals: FxHashMap<ItemId, Global>,

    builder: Builder,
    draft: Draft,
    slots: Slots<Binding>,
    variables: Vec<Variable>,
    /// Each assignment so far in per-element code, as a slot and what it held before.
    overwritten: Vec<(usize, Val)>,
    frame: Frame,
    calls: Vec<Call>,
    /// The places of the names of the fns that have been expanded.
    expanded: FxHashSet<Span>,
    /// The attributes that cover the nodes being added.
    attrs: Arc<Attrs>,
    cost_groups: u32,
    extern_sites: u32,
    differentiated: gradient::Differentiated,
}

/// A call of a task or fn that is being expanded, or the pipeline, `const` or `dim` that makes it.
struct Call {
    /// The callee's name, where it is declared.
    callee: Name,
    site: Option<Span>,
    /// How many calls of this task came before.
    number: usize,
    results: FxHashMap<Symbol, Type>,
    /// Each state that it declares, with the variable that holds it.
    states: IndexMap<Symbol, (usize, usize), FxBuildHasher>,
}

impl<'a> Elaborator<'a> {
    fn new(program: &'a Program) -> Elaborator<'a> {
        Elaborator {
            program,
            ast: &program.ast,
            errors: Vec::new(),
            faulty: FxHashSet::default(),
            gave_up: false,
            spent: Spent::default(),
            chosen_dims: FxHashMap::default(),
            missing_dims: MissingDims::Report,
            dims: Dims::default(),
            globals: FxHashMap::default(),
            builder: Builder::new(false),
            draft: Draft::default(),
            slots: Slots::new(&program.ast),
            variables: Vec::new(),
            frame: Frame::default(),
            overwritten: Vec::new(),
            calls: Vec::new(),
            expanded: FxHashSet::default(),
            attrs: Arc::default(),
            cost_groups: 0,
            extern_sites: 0,
            differentiated: gradient::differentiated(program),
        }
    }

    /// Records an error, with the call that led to it. One inside `std` is put at the user's call.
    fn fail<T>(&mut self, mut error: Diagnostic) -> Fallible<T> {
        let in_std = |span: &Span| self.program.modules[span.file as usize].is_std;
        let site = self.calls.iter().rev().filter_map(|call| call.site).find(|site| !in_std(site));
        match (error.span, site) {
            (Some(span), Some(site)) if in_std(&span) => {
                error = Diagnostic { span: Some(site), ..error }.label(span, "found here");
            }
            (_, Some(site)) => error = error.label(site, "in this call"),
            _ => {}
        }
        if !self.gave_up && error.span.is_none_or(|span| self.faulty.insert(span)) {
            self.errors.push(error);
            self.gave_up = self.errors.len() >= limits::ERRORS;
        }
        Err(Reported)
    }

    fn error<T>(&mut self, span: Span, message: impl Into<String>) -> Fallible<T> {
        self.fail(Diagnostic::error(span, message))
    }

    /// Records an error after which going on would take too long.
    fn give_up<T>(&mut self, error: Diagnostic) -> Fallible<T> {
        let failure = self.fail(error);
        self.gave_up = true;
        failure
    }

    /// Applies `check` to every item, going on after one that fails so that its error is not the only one.
    fn all<T, U>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut check: impl FnMut(&mut Self, T) -> Fallible<U>,
    ) -> Fallible<Vec<U>> {
        let mut checked = Ok(Vec::new());
        for item in items {
            match (check(self, item), &mut checked) {
                (Ok(result), Ok(results)) => results.push(result),
                _ if self.gave_up => return Err(Reported),
                _ => checked = Err(Reported),
            }
        }
        checked
    }

    /// Refuses a list in which a name stands twice.
    fn distinct(&mut self, names: impl IntoIterator<Item = Name>) -> Fallible<()> {
        let mut seen = FxHashSet::default();
        match names.into_iter().find(|&name| !seen.insert(name.symbol) && &self.ast[name] != "_") {
            Some(name) => self.error(name.span, format!("`{}` stands twice in this list", &self.ast[name])),
            None => Ok(()),
        }
    }
}

/// "1 axis", "2 axes".
fn counted(count: usize, one: &str) -> String {
    match (count, one) {
        (1, _) => format!("1 {one}"),
        (_, "axis") => format!("{count} axes"),
        _ => format!("{count} {one}s"),
    }
}
