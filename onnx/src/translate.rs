//! The walk over a graph's nodes.
//!
//! Symbolic axes stay symbolic, and inputs unread, for as long as they can. When a node needs one to
//! be a number, it is fixed at its given value and the walk starts again.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::body::{Body, most_known, sizes};
use crate::interface::{Interface, Parameter};
use crate::limits::{MOST_ITEMS, MOST_WALKS, Steps, check_shape};
use crate::names::{legal_name, quoted};
use crate::op::{Fault, Op};
use crate::size::Size;
use crate::value::{Number, Value, list};
use crate::{Elem, Error, Imported, Model, Request, Tensor, ops, proto, source};

/// The elements of a constant on the way to a shape that is kept. Larger ones soon use up the work allowed.
const MOST_KEPT: i64 = 1 << 16;

/// What has been fixed at import.
#[derive(Clone, Default)]
pub struct Fixed<'a> {
    pub dims: BTreeSet<String>,
    pub inputs: BTreeMap<&'a str, Tensor>,
}

impl Fixed<'_> {
    fn count(&self) -> usize {
        self.dims.len() + self.inputs.len()
    }
}

pub fn translate(model: &Model, request: &Request) -> Result<Imported, Error> {
    let graph = &model.graph;
    if !graph.sparse_initializer.is_empty() {
        refuse!("sparse initializers are not supported");
    }
    let interface = Interface::of(model, request)?;
    let mut fixed = Fixed::default();
    let mut steps = Steps::default();
    let stored =
        graph.initializer.iter().map(|tensor| (tensor.name.as_str(), (tensor, OnceCell::new()))).collect();
    for _ in 0..MOST_WALKS {
        steps.spend(interface.parameters.len() + interface.dims.len() + interface.results.len());
        let mut walk = Walk {
            model,
            request,
            interface: &interface,
            body: RefCell::new(Body::new(interface.names.clone(), steps)),
            stored: &stored,
            inputs: interface.parameters.iter().map(|input| (input.original, input)).collect(),
            values: FxHashMap::default(),
            producers: FxHashMap::default(),
            fixed: fixed.clone(),
        };
        let parameters: Vec<Value> = interface.parameters.iter().map(|input| walk.parameter(input)).collect();
        let mut refused = Vec::new();
        for node in &graph.node {
            refused.extend(walk.node(node).err());
            if walk.body.get_mut().steps.are_spent() {
                break;
            }
        }
        steps = walk.body.get_mut().steps;
        if walk.fixed.count() > fixed.count() && !steps.are_spent() {
            fixed = walk.fixed;
            continue;
        }
        match refused.len() {
            0 => {}
            1 => refuse!("1 node cannot be imported:\n  {}", refused[0]),
            count => refuse!("{count} nodes cannot be imported:\n  {}", refused.join("\n  ")),
        }
        let declared: FxHashMap<&str, _> =
            graph.output.iter().filter_map(|info| Some((info.name.as_str(), info.tensor_type()?))).collect();
        let results = interface.results.iter().map(|(original, name)| {
            let result = walk.result(original, name, declared.get(original).copied());
            result.map_err(|cause| format!("output {}: {cause}", quoted(original)))
        });
        let results = results.collect::<Result<Vec<_>, _>>()?;
        return source::write(request, &interface, &fixed, &parameters, &results, walk.body.into_inner());
    }
    refuse!("its shapes are still unsettled after the limit of {MOST_WALKS} passes over the graph")
}

/// It is read when it is first used.
type Initializer<'a> = (&'a proto::Tensor, OnceCell<Result<Tensor, String>>);

struct Walk<'a, 'i> {
    model: &'a Model,
    request: &'a Request<'a>,
    interface: &'i Interface<'a>,
    body: RefCell<Body>,
    stored: &'i FxHashMap<&'a str, Initializer<'a>>,
    inputs: FxHashMap<&'a str, &'i Parameter<'a>>,
    values: FxHashMap<&'a str, Value>,
    /// The nodes so far, by their outputs. One that was refused leaves those without values.
    producers: FxHashMap<&'a str, &'a proto::Node>,
    fixed: Fixed<'a>,
}

/// What a tensor's name in source is made from. PyTorch ends each with the number of the output.
fn stem(name: &str) -> String {
    legal_name(name.strip_suffix("_output_0").unwrap_or(name))
}

impl<'a> Walk<'a, '_> {
    fn parameter(&mut self, input: &Parameter<'a>) -> Value {
        let value = match self.fixed.inputs.get(input.original) {
            Some(tensor) => {
                self.body.get_mut().constant(&input.name, tensor.elem, &tensor.shape, tensor.numbers())
            }
            None => {
                let extent = |size: &Size| match Size::dims([size]).is_subset(&self.fixed.dims) {
                    true => size.eval(&self.interface.expected).map_or_else(|| size.clone(), Size::from),
                    false => size.clone(),
                };
                Value::named(input.name.clone(), input.elem, input.shape.iter().map(extent).collect())
            }
        };
        self.values.insert(input.original, value.clone());
        value
    }

    /// `None` if it is the output of a node that was refused. A weight is declared where it is first used.
    fn value(&mut self, name: &'a str) -> Result<Option<Value>, String> {
        if self.values.contains_key(name) || self.producers.contains_key(name) {
            return Ok(self.values.get(name).cloned());
        }
        let (stored, read) =
            self.stored.get(name).ok_or_else(|| format!("nothing before it gives {}", quoted(name)))?;
        let tensor = read.get_or_init(|| Tensor::read(stored, self.request.surroundings)).clone();
        let tensor = tensor.map_err(|cause| format!("the initializer {}: {cause}", quoted(name)))?;
        let value = self.body.get_mut().stored(&stem(name), name, tensor);
        self.values.insert(name, value.clone());
        Ok(Some(value))
    }

    fn node(&mut self, node: &'a proto::Node) -> Result<(), String> {
        let outcome = loop {
            self.body.get_mut().steps.spend(4 + node.input.len() + node.output.len());
            let imported = self.import(node);
            match self.body.get_mut().steps.check().map_err(Fault::from).and(imported) {
                Ok(()) => break Ok(()),
                Err(Fault::Refused(reason)) => break Err(reason),
                Err(Fault::Symbolic(dims)) => break self.fix_dims(dims),
                Err(Fault::Unknown(at)) => {
                    if let Err(reason) = self.fix_sources(&node.input[at]) {
                        break Err(reason);
                    }
                }
            }
        };
        for output in &node.output {
            self.producers.entry(output).or_insert(node);
        }
        outcome.map_err(|reason| {
            let domain = if proto::is_standard(&node.domain) { "" } else { &format!("{}.", node.domain) };
            let name = node.output.first().filter(|_| node.name.is_empty()).unwrap_or(&node.name);
            format!("{} at {}: {reason}", quoted(&format!("{domain}{}", node.op_type)), quoted(name))
        })
    }

    fn import(&mut self, node: &'a proto::Node) -> Result<(), Fault> {
        let operator = ops::find(node)?;
        if node.input.len().max(node.output.len()) > MOST_ITEMS {
            refuse!("it has more than the limit of {MOST_ITEMS} inputs or outputs");
        }
        let mut inputs = Vec::new();
        for name in &node.input {
            let input = if name.is_empty() { None } else { self.value(name)? };
            if input.is_none() && !name.is_empty() {
                return Ok(());
            }
            inputs.push(input);
        }
        let first = self.body.get_mut().statements.len();
        let outputs = operator.apply(Op {
            node,
            opset: self.model.opset,
            inputs,
            stem: stem(node.output.iter().find(|name| !name.is_empty()).unwrap_or(&node.op_type)),
            body: &self.body,
            expected: &self.interface.expected,
            bounds: &self.interface.bounds,
            surroundings: self.request.surroundings,
            read_inputs: RefCell::default(),
            read_attributes: RefCell::default(),
        })?;
        outputs.iter().try_for_each(check_limits)?;

        let (defined, mut renamed) = (self.body.get_mut().defined(first), FxHashMap::default());
        for (at, name) in node.output.iter().enumerate().filter(|output| !output.1.is_empty()) {
            let Some(mut value) = outputs.get(at).cloned() else { refuse!("output {at} is not supported") };
            let name = name.as_str();
            if self.values.contains_key(name) || self.stored.contains_key(name) {
                refuse!("{} is defined twice", quoted(name));
            }
            if defined.contains(&value.text) {
                let own = || {
                    let result = self.interface.results.get(name).cloned();
                    result.unwrap_or_else(|| self.body.get_mut().names.fresh(&stem(name)))
                };
                value.text = renamed.entry(value.text).or_insert_with(own).clone();
            }
            self.values.insert(name, value);
        }
        self.body.get_mut().rename(first, &renamed);
        Ok(())
    }

    fn fix_dims(&mut self, dims: BTreeSet<String>) -> Result<(), String> {
        match dims.iter().find(|dim| !self.interface.expected.contains_key(*dim)) {
            Some(dim) if self.interface.bounds.contains_key(dim) => {
                refuse!("it needs the value of `{dim}`, which therefore cannot be per-run")
            }
            Some(dim) => refuse!("it needs the value of `{dim}`; give it with -D {dim}=N"),
            None => self.fixed.dims.extend(dims),
        }
        // The walk is repeated if there is any new one. Otherwise this is the last word.
        refuse!("a shape depends on values that are known only in a run")
    }

    /// Fixes the inputs and dims from which a tensor is computed. If there are none, it succeeds in making
    /// the tensor known.
    fn fix_sources(&mut self, name: &'a str) -> Result<(), String> {
        let in_a_run = || format!("a shape depends on {}, which is known only in a run", quoted(name));
        let (mut pending, mut seen) = (vec![name], FxHashSet::default());
        let (mut inputs, mut dims, mut unknown) = (Vec::new(), BTreeSet::new(), IndexMap::new());
        while let Some(name) = pending.pop() {
            self.body.get_mut().steps.spend(1);
            let Some(value) = self.values.get(name).filter(|_| seen.insert(name)) else { continue };
            if let Some(known) = &value.known {
                self.body.get_mut().steps.spend(known.len() / 16);
                dims.extend(Size::dims(known.iter().filter_map(Number::size)));
            } else if self.body.get_mut().computed.contains_key(&value.text) {
                continue;
            } else if let Some(node) = self.producers.get(name) {
                if Size::product(&value.shape).fixed().is_some_and(|count| count <= MOST_KEPT) {
                    unknown.insert(value.text.clone(), value.clone());
                }
                pending.extend(node.input.iter().map(String::as_str));
            } else if self.stored.contains_key(name) {
                continue;
            } else if Size::product(&value.shape).range().0 > most_known(value.elem) as i64 {
                return Err(in_a_run());
            } else {
                inputs.extend(self.inputs.get(name).copied());
            }
        }
        if inputs.is_empty() && dims.is_empty() {
            return self.evaluate(name, &unknown.into_values().collect::<Vec<_>>());
        }
        for input in inputs {
            let name = quoted(input.original);
            if Size::dims(&input.shape).iter().any(|dim| self.interface.bounds.contains_key(dim)) {
                refuse!("the input {name} decides a shape, so its own cannot be per-run");
            }
            let Some(tensor) = self.request.surroundings.value(input.original) else {
                refuse!("the input {name} decides a shape, so give it before compiling, with -i or --in-dir");
            };
            let expected = input.shape.iter().map(|size| size.eval(&self.interface.expected).map(Size::from));
            if !expected.eq(sizes(&tensor.shape).into_iter().map(Some)) || tensor.elem != input.elem {
                let (elem, shape) = (tensor.elem, list(&tensor.shape));
                refuse!("the input {name} is {elem}[{shape}], not {}[{}]", input.elem, list(&input.shape));
            } else if tensor.count() > most_known(tensor.elem) {
                return Err(in_a_run());
            }
            dims.extend(Size::dims(&input.shape));
            self.fixed.inputs.insert(input.original, tensor);
        }
        if dims.is_empty() { Err(in_a_run()) } else { self.fix_dims(dims) }
    }

    /// Has the language compute a tensor of constants that the operators did not fold themselves. `unknown` has
    /// those on the way to it, which are kept so that no later shape computes them again.
    fn evaluate(&mut self, name: &'a str, unknown: &[Value]) -> Result<(), String> {
        let (value, body) = (&self.values[name], self.body.get_mut());
        if Size::product(&value.shape).fixed().is_none_or(|count| count > most_known(value.elem) as i64) {
            refuse!("{} is too large to decide a shape", quoted(name));
        }
        if !body.computed.contains_key(&value.text) {
            let pipeline = source::of_constants(unknown, body);
            body.steps.spend_on_compiling(&pipeline.source);
            body.steps.check()?;
            let tensors = self.request.surroundings.evaluate(pipeline);
            let tensors = tensors.map_err(|cause| format!("{} cannot be computed: {cause}", quoted(name)))?;
            body.computed.extend(unknown.iter().map(|value| value.text.clone()).zip(tensors));
        }
        let tensor = body.computed[&value.text].clone();
        let known = body.constant(&stem(name), tensor.elem, &tensor.shape, tensor.numbers());
        self.values.insert(name, known);
        Ok(())
    }

    /// An output, under its own name.
    fn result(
        &mut self,
        original: &'a str,
        name: &str,
        declared: Option<&proto::TensorType>,
    ) -> Result<Value, String> {
        let value = self.value(original)?.ok_or("nothing gives it")?;
        declared.map_or(Ok(()), |declared| check_declared(&value, declared))?;
        let body = self.body.get_mut();
        if value.text != name || body.is_weight(name) {
            body.push(vec![name.to_owned()], format!("let {name} = {value};"));
        }
        body.steps.check()?;
        Ok(Value { text: name.to_owned(), ..value })
    }
}

/// The dims of a long extent are replaced by their values.
fn check_limits(value: &Value) -> Result<(), Fault> {
    if let Some(long) = value.shape.iter().find(|size| size.is_long()) {
        return Err(Fault::Symbolic(Size::dims([long])));
    }
    Ok(check_shape(value.elem, &value.shape).map_err(|cause| format!("its result: {cause}"))?)
}

/// Exporters often declare an output with no axes where they do not know its shape.
fn check_declared(value: &Value, declared: &proto::TensorType) -> Result<(), String> {
    let axes = declared.shape.as_ref().map_or(&[][..], |shape| &shape.dim);
    let stated = |axis: &proto::Dimension| axis.dim_value.filter(|&extent| extent >= 0);
    let differs = |(axis, size): (_, &Size)| stated(axis).zip(size.fixed()).is_some_and(|(a, b)| a != b);
    let elem = if declared.elem_type == 0 { value.elem } else { Elem::numbered(declared.elem_type.into())? };
    let is_other_rank = !axes.is_empty() && axes.len() != value.rank();
    if elem != value.elem || is_other_rank || axes.iter().zip(&value.shape).any(differs) {
        let axes = axes.iter().map(|axis| stated(axis).map_or("_".to_owned(), |extent| extent.to_string()));
        refuse!("it is declared {elem}[{}], but the graph gives {}", list(axes), value.type_name());
    }
    Ok(())
}
