//! Checking the items of the main file that no pipeline has expanded.

use super::builder::Builder;
use super::constant::MissingDims;
use super::operand::{Origin, Val};
use super::scope::Frame;
use super::{Elaborator, Fallible, Reported};
use crate::syntax::ast::{Function, Item, Name, Param};

impl Elaborator<'_> {
    /// Checks dims and consts, and the fns that are the same at every call; in a `library`, such tasks
    /// too. Whatever needs a dim with no value is passed over.
    pub(super) fn check_items(&mut self, library: bool) {
        let is_plain = |generics: &[Name], params: &[Param]| {
            generics.is_empty() && params.iter().all(|param| !param.is_const)
        };
        let program = self.program;
        self.missing_dims = MissingDims::Skip;
        // The limits are on what a pipeline expands to, which this is no part of.
        self.spent.counts = Default::default();
        for id in program.main_items() {
            self.builder = Builder::new(false);
            let _: Result<(), Reported> = match program.item(id) {
                Item::Dim(dim) => self.global(id, dim.name).map(drop),
                Item::Const(constant) => self.global(id, constant.name).map(drop),
                Item::Fn(function) if self.expanded.contains(&function.name.span) => Ok(()),
                Item::Fn(function) if is_plain(&function.generics, &function.params) => {
                    self.check_function(function)
                }
                Item::Task(task) if library && is_plain(&task.generics, &task.params) => {
                    self.on_inputs(task, |_| Ok(())).map(drop)
                }
                _ => Ok(()),
            };
        }
    }

    /// Checks a fn for arguments of which only the types are known.
    fn check_function(&mut self, function: &Function) -> Fallible<()> {
        self.within(Frame { per_element: true, ..self.item_frame() }, |this| {
            this.drafted(this.ast.text(function.name.symbol).clone(), function.name.span, |this| {
                let args = this.all(&function.params, |this, param| {
                    let elem = this.elem_named(param.ty.elem)?;
                    let var = this.draft.func.var(elem);
                    Ok(Val::scalar(this.draft.var(var), Origin::DATA))
                })?;
                this.called(function.name, None, |this| this.function_body(function, args))?;
                // Subscripts are proved at each call, from the ranges of its arguments.
                this.draft.obligations.clear();
                Ok(())
            })
        })
    }
}
