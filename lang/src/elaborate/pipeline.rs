//! The entry points: a pipeline's inputs, the dims that options set, and the finished graph.

use cranelift_entity::{EntityRef, EntitySet};
use rustc_hash::FxHashMap;
use tegula_ir::graph::{Body, Graph, Source, ValueId};
use tegula_ir::size::DimDef;

use super::builder::{Builder, Stored};
use super::constant::MissingDims;
use super::operand::{Origin, Val};
use super::scope::{Binding, Frame};
use super::size::unknown_type;
use super::{Elaborator, Fallible, Reported};
use crate::program::{ItemId, Namespace, Program};
use crate::syntax::ast::{ElemName, ExprId, Function, Item, Name, Param, Task};
use crate::{Axis, Diagnostic, Options, Parameter};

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

/// The inputs of a pipeline, as far as they are known with no dim set.
pub fn parameters(program: &Program, pipeline: &Task) -> Result<Vec<Parameter>, Box<Diagnostic>> {
    let (mut with_defaults, mut without_dims) = (Elaborator::new(program), Elaborator::new(program));
    with_defaults.missing_dims = MissingDims::Skip;
    without_dims.missing_dims = MissingDims::All;
    let mut axis = |e: ExprId| {
        let item = program.ast.lone_name(e).and_then(|name| program.resolve(Namespace::Values, name).ok()?);
        match item.map(|id| program.item(id)) {
            // A dim that follows from a per-run one is not set by an input either.
            Some(Item::Dim(dim))
                if !dim.per_run && with_defaults.size(e).is_ok_and(|size| size.as_const().is_none()) =>
            {
                Axis::Other
            }
            Some(Item::Dim(dim)) => Axis::Dim { name: program.ast[dim.name].into(), per_run: dim.per_run },
            _ => without_dims
                .extent(e)
                .ok()
                .and_then(|size| size.as_const())
                .map_or(Axis::Other, |n| Axis::Constant(n as usize)),
        }
    };
    let parameters = pipeline.params.iter().map(|param| match param.ty.elem {
        ElemName::Known(elem) => Ok(Parameter {
            name: program.ast[param.name].into(),
            elem,
            axes: param.ty.axes.iter().map(|&e| axis(e)).collect(),
        }),
        ElemName::Generic(name) => Err(unknown_type(&program.ast, name).into()),
    });
    parameters.collect()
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
    fn choose_dims(&mut self, pipeline: Option<&Task>, options: &Options) -> Fallible<()> {
        let program = self.program;
        let declared = program.dims();
        let mut wishes = Vec::new();
        for (name, value) in &options.dims {
            if declared.iter().all(|dim| dim.name != *name) {
                let names = declared.iter().map(|dim| dim.name.as_str());
                let message = format!("`-D {name}={value}` names no dim of {}", program.sources[0].name);
                return self.fail(Diagnostic::error(None, message).suggest(name, names));
            }
            wishes.push((name.clone(), *value, format!("`-D {name}={value}`")));
        }
        if let Some(pipeline) = pipeline.filter(|_| !options.input_shapes.is_empty()) {
            let shapes: FxHashMap<_, _> =
                options.input_shapes.iter().map(|(name, shape)| (name, shape)).collect();
            for Parameter { name: input, axes, .. } in
                parameters(program, pipeline).or_else(|error| self.fail(*error))?
            {
                let Some(shape) = shapes.get(&input).filter(|shape| shape.len() == axes.len()) else {
                    continue;
                };
                for (axis, &extent) in axes.into_iter().zip(*shape) {
                    if let Axis::Dim { name, per_run: false } = axis {
                        wishes.push((name, extent as i64, format!("the input `{input}` of shape {shape:?}")));
                    }
                }
            }
        }

        let mut first_wishes = FxHashMap::default();
        for (name, value, reason) in &wishes {
            let &mut (first, first_reason) = first_wishes.entry(name).or_insert((*value, reason));
            if !(0..=i32::MAX.into()).contains(value) {
                let message = format!(
                    "`{name}` cannot be {value}, as {reason} asks: a dim runs from 0 to {}",
                    i32::MAX
                );
                return self.fail(Diagnostic::error(None, message));
            } else if first != *value {
                let message =
                    format!("the dim `{name}` is {first} from {first_reason}, but {value} from {reason}");
                return self.fail(Diagnostic::error(None, message));
            }
            self.chosen_dims.extend(self.ast.find(name).map(|symbol| (symbol, *value)));
        }
        Ok(())
    }

    /// Expands a task or pipeline on inputs of its declared types.
    fn on_inputs(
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

    /// Checks that a run can learn each per-run dim from its inputs.
    fn check_dims_are_set(&mut self, pipeline: &Task) -> Fallible<()> {
        let graph = &self.builder.graph;
        let axes = graph.inputs.iter().flat_map(|&input| &graph.values[input].ty.shape);
        let set: Vec<usize> = axes.filter_map(|axis| Some(axis.as_dim()?.index())).collect();
        let unset = self.dims.iter().find_map(|(id, dim)| match &dim.def {
            DimDef::Given(name) if !set.contains(&id.index()) => Some(name.clone()),
            _ => None,
        });
        let Some(name) = unset else { return Ok(()) };
        let error = Diagnostic::error(
            pipeline.name.span,
            format!("this pipeline uses the per-run dim `{name}`, but none of its inputs sets it"),
        );
        self.fail(error.hint(format!("a per-run dim is set by an input that has `{name}` alone as an axis")))
    }

    fn main_items(&self) -> impl Iterator<Item = ItemId> + use<> {
        (0..self.program.modules[0].items.len()).map(|index| ItemId { file: 0, index })
    }

    /// The main file's fixed dims that have a value.
    fn fixed_dims(&mut self) -> Vec<(String, i64)> {
        // One that the pipeline does not use must not add a per-run dim to its graph.
        let (program, dims) = (self.program, self.dims.clone());
        self.missing_dims = MissingDims::Skip;
        let known = self.globals.clone();
        let fixed = self.main_items().filter_map(|id| match program.item(id) {
            Item::Dim(dim) if !dim.per_run => match self.global(id, dim.name) {
                Ok(Binding::Number(size)) => Some((program.ast[dim.name].to_owned(), size.as_const()?)),
                _ => None,
            },
            _ => None,
        });
        let fixed = fixed.collect();
        (self.dims, self.globals) = (dims, known);
        fixed
    }

    /// Checks the main file's dims and consts, and in a `library` the fns and tasks that are the same
    /// at every call. Whatever needs a dim with no value is passed over.
    fn check_items(&mut self, library: bool) {
        let is_plain = |generics: &[Name], params: &[Param]| {
            generics.is_empty() && params.iter().all(|param| !param.is_const)
        };
        let program = self.program;
        self.missing_dims = MissingDims::Skip;
        for id in self.main_items() {
            self.builder = Builder::new(false);
            let _: Result<(), Reported> = match program.item(id) {
                Item::Dim(dim) => self.global(id, dim.name).map(drop),
                Item::Const(constant) => self.global(id, constant.name).map(drop),
                Item::Fn(function) if library && is_plain(&function.generics, &function.params) => {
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
