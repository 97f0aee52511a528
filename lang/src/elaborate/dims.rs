//! Dims as the outside sees them: what sets them, and the values that they end with.

use cranelift_entity::EntitySet;
use rustc_hash::{FxHashMap, FxHashSet};
use tegula_ir::size::{DimDef, DimId};

use super::constant::MissingDims;
use super::scope::Binding;
use super::size::unknown_type;
use super::{Elaborator, Fallible};
use crate::program::{Namespace, Program};
use crate::syntax::ast::{ElemName, ExprId, Item, Task};
use crate::{Axis, Diagnostic, Options, Parameter};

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

impl Elaborator<'_> {
    pub(super) fn choose_dims(&mut self, pipeline: Option<&Task>, options: &Options) -> Fallible<()> {
        let program = self.program;
        let declared: FxHashSet<&str> = program.declared_dims().map(|dim| &program.ast[dim.name]).collect();
        let mut wishes = Vec::new();
        for (name, value) in &options.dims {
            if !declared.contains(name.as_str()) {
                let message = format!("`-D {name}={value}` names no dim of {}", program.sources[0].name);
                return self.fail(Diagnostic::error(None, message).suggest(name, declared));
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
            let &mut (first, first_reason) = first_wishes.entry(name.as_str()).or_insert((*value, reason));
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
        }
        // An input's axis is the main file's dim, whatever an imported file calls its own.
        let options: FxHashSet<&str> = options.dims.iter().map(|dim| dim.0.as_str()).collect();
        for name in program.declared_dims().map(|dim| dim.name) {
            let wish = first_wishes
                .get(&self.ast[name])
                .filter(|_| name.span.file == 0 || options.contains(&self.ast[name]));
            self.chosen_dims.extend(wish.map(|&(value, _)| (name.span, value)));
        }
        Ok(())
    }

    /// Checks that a run can learn each per-run dim from its inputs.
    pub(super) fn check_dims_are_set(&mut self, pipeline: &Task) -> Fallible<()> {
        let graph = &self.builder.graph;
        let axes = graph.inputs.iter().flat_map(|&input| &graph.values[input].ty.shape);
        let mut set = EntitySet::<DimId>::new();
        axes.filter_map(|axis| axis.as_dim()).for_each(|dim| _ = set.insert(dim));
        let unset = self.dims.iter().find_map(|(id, dim)| match &dim.def {
            DimDef::Given(name) if !set.contains(id) => Some(name.clone()),
            _ => None,
        });
        let Some(name) = unset else { return Ok(()) };
        let error = Diagnostic::error(
            pipeline.name.span,
            format!("this pipeline uses the per-run dim `{name}`, but none of its inputs sets it"),
        );
        self.fail(error.hint(format!("a per-run dim is set by an input that has `{name}` alone as an axis")))
    }

    /// The main file's fixed dims that have a value.
    pub(super) fn fixed_dims(&mut self) -> Vec<(String, i64)> {
        // One that the pipeline does not use must not add a per-run dim to its graph.
        let (program, dims) = (self.program, self.dims.clone());
        self.missing_dims = MissingDims::Skip;
        let known = self.globals.clone();
        let fixed = program.main_items().filter_map(|id| match program.item(id) {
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
}
