//! The reference interpreter: the meaning of a [`Graph`], one node at a time.
//!
//! It takes a verified graph. It keeps subnormals, contracts nothing, and adds the terms of a float
//! `sum` in more precision than they have.

mod control;
mod frame;
mod liveness;
mod nodes;
mod reduce;
mod tape;

use std::sync::Arc;

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

use crate::graph::{Body, Graph, Node, ValueId};
use crate::size::DimDef;
use crate::tensor::Tensor;
use control::Run;
use liveness::Steps;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// An input, weight or state does not have its declared type.
    #[error("{0}")]
    Argument(String),
    #[error("{place}: assertion failed: {text}")]
    Assert { text: String, place: String },
    #[error("extern task `{task}` has no body, and nothing was supplied for it")]
    NotSupplied { task: String },
    #[error("extern task `{task}` failed: {message}")]
    Extern { task: String, message: String },
    #[error("not enough memory for `{name}`")]
    Memory { name: String },
    /// Folding met an input, a weight, a state, a per-run dim or an extern call.
    #[error("the value is not known at compile time")]
    NotConstant,
    /// Folding used up its operations.
    #[error("computing the constant takes too many operations")]
    Budget,
    #[error("internal error: `{name}` read out of range. This is a fault in Tegula; please report it")]
    OutOfRange { name: String },
}

/// An extern task. It gets its arguments and fills its results, which arrive with their shapes.
pub type Task<'a> = Box<dyn FnMut(&[&Tensor], &mut [Tensor]) -> Result<(), String> + 'a>;

/// What the values that no node of a run computes hold.
#[derive(Default)]
struct Sources {
    inputs: Vec<Arc<Tensor>>,
    weights: Vec<Arc<Tensor>>,
    states: Vec<Arc<Tensor>>,
    prepared: FxHashMap<ValueId, Arc<Tensor>>,
}

/// One instance of a pipeline: it keeps the state from run to run.
pub struct Interpreter<'a> {
    graph: &'a Graph,
    main: Steps<'a>,
    sources: Sources,
    tasks: FxHashMap<String, Task<'a>>,
}

impl<'a> Interpreter<'a> {
    /// Takes a tensor for each of [`Graph::weights`], and gives each state its first value.
    pub fn new(graph: &'a Graph, weights: Vec<Tensor>) -> Result<Interpreter<'a>, Error> {
        let values: Vec<_> = graph.weights.iter().map(|weight| weight.value).collect();
        check_all(graph, "weight", &values, &weights, &[])?;
        let sources = Sources { weights: weights.into_iter().map(Arc::new).collect(), ..Sources::default() };
        let mut this =
            Interpreter { graph, main: Steps::of(&graph.main), sources, tasks: FxHashMap::default() };
        let once = |body: &'a Body, sources: &Sources| {
            Run::new(graph, sources, None, u64::MAX).results(&Steps::of(body))
        };
        let prepared = once(&graph.prepare, &this.sources)?;
        this.sources.prepared = graph.prepare.results.iter().copied().zip(prepared).collect();
        this.sources.states = once(&graph.init, &this.sources)?;
        Ok(this)
    }

    /// Supplies every call of the extern task with this name.
    pub fn supply(&mut self, task: &str, call: Task<'a>) {
        self.tasks.insert(task.into(), call);
    }

    /// The present value of one of [`Graph::states`].
    pub fn state(&self, index: usize) -> &Tensor {
        &self.sources.states[index]
    }

    pub fn set_state(&mut self, index: usize, tensor: Tensor) -> Result<(), Error> {
        check(self.graph, "state", self.graph.states[index].value, &tensor, &[])?;
        self.sources.states[index] = Arc::new(tensor);
        Ok(())
    }

    /// Gives the outputs for these inputs, whose shapes set the per-run dims. A run that fails
    /// leaves the state as it was.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>, Error> {
        let dims = self.dims(inputs)?;
        check_all(self.graph, "input", &self.graph.inputs, inputs, &dims)?;
        self.sources.inputs = inputs.iter().cloned().map(Arc::new).collect();
        let run = Run::new(self.graph, &self.sources, Some(&dims), u64::MAX);
        let results = run.with_tasks(&mut self.tasks).results(&self.main);
        self.sources.inputs.clear();
        let mut results = results?;
        self.sources.states = results.split_off(self.graph.outputs.len());
        Ok(results.into_iter().map(Arc::unwrap_or_clone).collect())
    }

    fn dims(&self, inputs: &[Tensor]) -> Result<Vec<i64>, Error> {
        let graph = self.graph;
        let mut given = FxHashMap::default();
        for (&input, tensor) in graph.inputs.iter().zip(inputs) {
            let input = &graph.values[input];
            for (size, &extent) in input.ty.shape.iter().zip(&tensor.shape) {
                let Some(dim) = size.as_dim() else { continue };
                let (DimDef::Given(name), max) = (&graph.dims[dim].def, graph.dims[dim].max) else {
                    continue;
                };
                if extent as u64 > max as u64 {
                    let message =
                        format!("input `{}` sets `{name}` to {extent}, but its bound is {max}", input.name);
                    return Err(Error::Argument(message));
                }
                given.entry(dim.index()).or_insert(extent as i64);
            }
        }
        Ok(graph.dims.eval(|dim| given.get(&dim.index()).copied().unwrap_or(0)))
    }
}

fn check_all(
    graph: &Graph,
    role: &str,
    values: &[ValueId],
    tensors: &[Tensor],
    dims: &[i64],
) -> Result<(), Error> {
    if values.len() != tensors.len() {
        return Err(Error::Argument(format!("expected {} {role}s, found {}", values.len(), tensors.len())));
    }
    values.iter().zip(tensors).try_for_each(|(&value, tensor)| check(graph, role, value, tensor, dims))
}

fn check(graph: &Graph, role: &str, value: ValueId, tensor: &Tensor, dims: &[i64]) -> Result<(), Error> {
    let value = &graph.values[value];
    let shape: Vec<_> = value.ty.shape.iter().map(|size| size.eval(dims) as usize).collect();
    if tensor.is_well_formed() && (tensor.elem, &tensor.shape) == (value.ty.elem, &shape) {
        return Ok(());
    }
    let (name, elem, bytes) = (&value.name, value.ty.elem, tensor.bytes.len());
    let found = format!("{}{:?} in {bytes} bytes", tensor.elem, tensor.shape);
    Err(Error::Argument(format!("{role} `{name}` must be {elem}{shape:?}, but is {found}")))
}

/// The outputs of a node that reads only constants. Its operations are taken from `budget`.
pub fn fold(graph: &Graph, node: &Node, budget: &mut u64) -> Result<Vec<Tensor>, Error> {
    fold_nodes(graph, std::slice::from_ref(node), &node.outputs, budget)
}

/// Like [`fold`], for `results` of nodes that read only constants and each other.
pub fn fold_nodes(
    graph: &Graph,
    nodes: &[Node],
    results: &[ValueId],
    budget: &mut u64,
) -> Result<Vec<Tensor>, Error> {
    let sources = Sources::default();
    let mut run = Run::new(graph, &sources, None, *budget);
    let results = run.results(&Steps::new(nodes, results, &[]));
    *budget = run.budget;
    drop(run);
    Ok(results?.into_iter().map(Arc::unwrap_or_clone).collect())
}
