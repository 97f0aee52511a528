//! A model's inputs, outputs and symbolic axes, and their names in source.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use crate::limits::{MOST_EXTENT, check_rank, check_shape};
use crate::names::{Names, legal_name, quoted};
use crate::size::Size;
use crate::value::list;
use crate::{Axis, Elem, Error, Input, Model, Request, proto};

/// The graph's inputs, apart from those that an initializer gives.
pub fn inputs(graph: &proto::Graph) -> Result<Vec<Input>, Error> {
    let stored: FxHashSet<&str> = graph.initializer.iter().map(|tensor| tensor.name.as_str()).collect();
    let mut seen = FxHashSet::default();
    let mut input = |info: &proto::ValueInfo| -> Result<Input, String> {
        if !seen.insert(info.name.clone()) {
            refuse!("it is declared twice");
        }
        let ty = info.tensor_type().ok_or("it is not a tensor, and only tensors are supported")?;
        check_rank(ty.shape.as_ref().map_or(0, |shape| shape.dim.len()))?;
        let axis = |(at, axis): (usize, &proto::Dimension)| match axis.dim_value {
            Some(extent @ 0..=MOST_EXTENT) => Ok(Axis::Fixed(extent as usize)),
            Some(extent @ 0..) => Err(format!("it has an axis of {extent}, and the limit is 2^30")),
            _ if matches!(axis.dim_param.as_str(), "" | "?") => {
                Ok(Axis::Named(format!("{}_{at}", info.name)))
            }
            _ => Ok(Axis::Named(axis.dim_param.clone())),
        };
        let axes =
            ty.shape.as_ref().map(|shape| shape.dim.iter().enumerate().map(axis).collect()).transpose()?;
        Ok(Input { name: info.name.clone(), elem: Elem::numbered(ty.elem_type.into())?, axes })
    };
    let given = graph.input.iter().filter(|info| !stored.contains(info.name.as_str()));
    given
        .map(|info| input(info).map_err(|cause| Error(format!("input {}: {cause}", quoted(&info.name)))))
        .collect()
}

pub struct Parameter<'a> {
    pub original: &'a str,
    pub name: String,
    pub elem: Elem,
    pub shape: Vec<Size>,
}

pub struct Interface<'a> {
    pub parameters: Vec<Parameter<'a>>,
    /// Each output's name in the model, with its name in source.
    pub results: IndexMap<&'a str, String>,
    /// The same for each symbolic axis.
    pub dims: IndexMap<&'a str, String>,
    /// The values of the fixed dims that have one, and the bounds of the per-run dims.
    pub expected: BTreeMap<String, i64>,
    pub bounds: BTreeMap<String, i64>,
    /// Every name above.
    pub names: Names,
}

impl<'a> Interface<'a> {
    pub fn of(model: &'a Model, request: &'a Request) -> Result<Interface<'a>, Error> {
        let graph = &model.graph;
        let computed: FxHashSet<&String> = graph.node.iter().flat_map(|node| &node.output).collect();
        let exposed = request.expose.iter().filter(|name| computed.contains(name));
        let outputs: Vec<&String> = graph.output.iter().map(|info| &info.name).chain(exposed).collect();
        if outputs.is_empty() {
            refuse!("the model has no outputs");
        }

        // A name that is legal as it stands is not given up to one that only resembles it.
        let mut names = Names::default();
        let all = model.inputs.iter().map(|input| &input.name).chain(outputs.iter().copied());
        let mut kept: FxHashSet<&str> =
            all.filter(|name| legal_name(name) == **name && names.take(name)).map(String::as_str).collect();
        let mut name = |original: &str| match kept.remove(original) {
            true => original.to_owned(),
            false => names.fresh(&legal_name(original)),
        };
        let input_names: Vec<String> = model.inputs.iter().map(|input| name(&input.name)).collect();
        let mut results = IndexMap::new();
        for output in outputs {
            results.entry(output.as_str()).or_insert_with(|| name(output));
        }

        let (mut dims, mut expected, mut parameters) = (IndexMap::new(), BTreeMap::new(), Vec::new());
        for (input, name) in model.inputs.iter().zip(input_names) {
            let given = request.surroundings.shape(&input.name);
            let mut axis = |at: usize, axis: &'a Axis, rank: usize| match axis {
                Axis::Fixed(extent) => Size::from(*extent as i64),
                Axis::Named(original) => {
                    let dim =
                        dims.entry(original.as_str()).or_insert_with(|| names.fresh(&legal_name(original)));
                    if let Some(given) = given.as_ref().filter(|given| given.len() == rank) {
                        expected.entry(dim.clone()).or_insert(given[at] as i64);
                    }
                    Size::dim(dim)
                }
            };
            let shape: Vec<Size> = match (&input.axes, &given) {
                (Some(axes), _) => {
                    axes.iter().enumerate().map(|(at, own)| axis(at, own, axes.len())).collect()
                }
                (None, Some(given)) => crate::body::sizes(given),
                (None, None) => refuse!("input {} has no stated shape; give it with -i", quoted(&input.name)),
            };
            check_shape(input.elem, &shape)
                .map_err(|cause| format!("input {}: {cause}", quoted(&input.name)))?;
            parameters.push(Parameter { original: &input.name, name, elem: input.elem, shape });
        }

        let mut interface = Interface { parameters, results, dims, expected, bounds: BTreeMap::new(), names };
        interface.set_dims(request)?;
        Ok(interface)
    }

    fn set_dims(&mut self, request: &Request) -> Result<(), Error> {
        for (name, bound) in request.per_run {
            let dim = self.dim(name, *bound)?;
            self.expected.remove(&dim);
            self.bounds.insert(dim, *bound);
        }
        for (name, value) in request.dims {
            let dim = self.dim(name, *value)?;
            if let Some(bound) = self.bounds.get_mut(&dim) {
                *bound = *value;
            } else if let Some(other) = self.expected.insert(dim, *value).filter(|other| other != value) {
                refuse!(
                    "the dim {} is {other} from an input or another -D, but {value} from -D",
                    quoted(name)
                );
            }
        }
        Ok(())
    }

    /// The dim that an option sets to `value`.
    fn dim(&self, name: &str, value: i64) -> Result<String, Error> {
        match self.dims.get(name).or_else(|| self.dims.values().find(|dim| *dim == name)) {
            Some(_) if !(0..=MOST_EXTENT).contains(&value) => {
                refuse!("{} cannot be {value}: the limit on an axis is 2^30", quoted(name))
            }
            Some(dim) => Ok(dim.clone()),
            None if self.dims.is_empty() => refuse!("no dim is named {}; the model has none", quoted(name)),
            None => refuse!("no dim is named {}; the model has {}", quoted(name), list(self.dims.values())),
        }
    }
}
