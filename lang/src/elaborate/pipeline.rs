//! The entry point: a pipeline's inputs and outputs, and the finished graph.

use cranelift_entity::EntitySet;
use tegula_ir::graph::{Body, Graph, Source, ValueId};

use super::builder::{Builder, Stored};
use super::scope::Frame;
use super::{Elaborator, Fallible};
use crate::program::Program;
use crate::syntax::ast::{Name, Task};
use crate::{Diagnostic, Options};

/// Expands a pipeline. With `whole_file`, also checks what can be of the items that it does not reach.
pub fn run(
    program: &Program,
    pipeline: Option<&Task>,
    options: &Options,
    whole_file: bool,
) -> (Option<Graph>, Vec<Diagnostic>) {
    let mut elaborator = Elaborator::new(program);
    if elaborator.choose_dims(pipeline, options).is_err() {
        return (None, elaborator.errors);
    }
    let graph = pipeline.and_then(|pipeline| elaborator.pipeline(pipeline, &options.expose).ok());
    if whole_file {
        elaborator.check_items(pipeline.is_none());
    }
    (graph, elaborator.errors)
}

/// Removes the nodes of a body that nothing needs, such as those that only gave states their first values.
fn drop_unused(body: &mut Body) {
    let mut used = EntitySet::<ValueId>::new();
    body.results.iter().for_each(|&result| _ = used.insert(result));
    body.nodes.reverse();
    body.nodes.retain(|node| {
        let is_needed =
            node.outputs.iter().any(|&output| used.contains(output)) || node.attrs.keep || node.has_effect();
        if is_needed {
            node.for_each_use(&mut |value| _ = used.insert(value));
        }
        is_needed
    });
    body.nodes.reverse();
}

impl Elaborator<'_> {
    /// Expands a task or pipeline on inputs of its declared types.
    pub(super) fn on_inputs(
        &mut self,
        task: &Task,
        at_end: impl FnOnce(&mut Self) -> Fallible<()>,
    ) -> Fallible<Vec<Stored>> {
        let name = self.ast.text(task.name.symbol).clone();
        self.within(Frame { outermost: true, ..self.item_frame() }, |this| {
            this.drafted(name, task.name.span, |this| {
                this.distinct(task.params.iter().map(|param| param.name))?;
                let inputs = this.all(&task.params, |this, param| {
                    if param.is_const {
                        return this.error(
                            param.name.span,
                            "a pipeline cannot have a `const` parameter; a `dim` can be set from outside",
                        );
                    }
                    let (ty, source) =
                        (this.ty(&param.ty)?, Source::Input(this.builder.graph.inputs.len() as u32));
                    let input = this.builder.source(
                        this.ast.text(param.name.symbol).clone(),
                        ty,
                        source,
                        param.name.span,
                    );
                    this.builder.graph.inputs.push(input);
                    Ok(Stored::from(input))
                })?;
                this.called(task.name, None, |this| this.expand(task, &inputs, task.name.span, at_end))
            })
        })
    }

    fn pipeline(&mut self, pipeline: &Task, expose: &[String]) -> Fallible<Graph> {
        let mut outputs: Vec<String> =
            pipeline.results.iter().map(|result| self.ast[result.name].into()).collect();
        let mut exposed = Vec::new();
        let results = self.on_inputs(pipeline, |this| {
            for name in expose {
                if !outputs.contains(name) {
                    exposed.push(this.exposed(pipeline, name)?);
                    outputs.push(name.clone());
                }
            }
            Ok(())
        })?;
        self.check_dims_are_set(pipeline)?;
        let fixed_dims = self.fixed_dims();

        let Builder { graph, mut bodies, next_states, has_marks, .. } =
            std::mem::replace(&mut self.builder, Builder::new(false));
        let results = results.iter().chain(&exposed).map(|result| result.id).chain(next_states);
        let mut main = bodies.remove(0).close(results.collect());
        drop_unused(&mut main);
        let mut graph = Graph {
            name: self.ast[pipeline.name].into(),
            sources: self.program.sources.clone(),
            dims: self.dims.clone(),
            fixed_dims,
            outputs,
            weights_file: self.program.modules[0].weights.clone(),
            main,
            ..graph
        };
        if has_marks {
            tegula_ir::grad::erase_marks(&mut graph);
        }
        Ok(graph)
    }

    fn exposed(&mut self, pipeline: &Task, name: &str) -> Fallible<Stored> {
        if let Some((symbol, slot)) =
            self.ast.find(name).and_then(|symbol| Some((symbol, self.slots.find(symbol, 0)?)))
        {
            return self.last_value(Name { symbol, span: self.slots.span(slot) }, slot);
        }
        let message = format!(
            "the pipeline `{}` has no output named `{name}`, and no such `let` in its outermost body",
            &self.ast[pipeline.name]
        );
        let known = self.slots.symbols(0).map(|symbol| &**self.ast.text(symbol));
        self.fail(Diagnostic::error(None, message).suggest(name, known))
    }
}
