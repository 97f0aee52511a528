//! One run: the values that are live, and the nodes that steer or have effects.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::frame::Held;
use super::liveness::{Step, Steps};
use super::{Error, Sources, Task};
use crate::graph::{Collective, Extern, Graph, Op, Repeat, Source, ValueId};
use crate::rewrite::deep;
use crate::scalar::{Elem, Scalar};
use crate::tensor::Tensor;

pub struct Run<'r, 'a> {
    pub graph: &'a Graph,
    sources: &'r Sources,
    /// The per-run dims, which work on constants does not have.
    pub dims: Option<&'r [i64]>,
    /// The operations that it may still do.
    pub budget: u64,
    tasks: Option<&'r mut FxHashMap<String, Task<'a>>>,
    live: FxHashMap<ValueId, Held>,
}

impl<'r, 'a> Run<'r, 'a> {
    pub fn new(graph: &'a Graph, sources: &'r Sources, dims: Option<&'r [i64]>, budget: u64) -> Self {
        Run { graph, sources, dims, budget, tasks: None, live: FxHashMap::default() }
    }

    pub fn with_tasks(self, tasks: &'r mut FxHashMap<String, Task<'a>>) -> Self {
        Run { tasks: Some(tasks), ..self }
    }

    /// Runs a body whose results are all stored.
    pub fn results(&mut self, body: &Steps) -> Result<Vec<Arc<Tensor>>, Error> {
        self.body(body)?.into_iter().map(Held::stored).collect()
    }

    pub fn spend(&mut self, operations: usize) -> Result<(), Error> {
        super::frame::spend(&mut self.budget, operations)
    }

    fn body(&mut self, body: &Steps) -> Result<Vec<Held>, Error> {
        self.release(&body.unused);
        for step in &body.steps {
            let inputs = self.read(&step.node.inputs)?;
            self.release(&step.before);
            self.spend(1)?;
            let outputs = deep(|| self.node(step, inputs))?;
            self.live.extend(step.node.outputs.iter().copied().zip(outputs));
            self.release(&step.after);
        }
        let results = self.read(body.results)?;
        self.release(&body.last);
        Ok(results)
    }

    fn release(&mut self, values: &[ValueId]) {
        values.iter().for_each(|value| drop(self.live.remove(value)));
    }

    fn read(&self, values: &[ValueId]) -> Result<Vec<Held>, Error> {
        let read = |value| {
            let stored = match &self.graph.values[value].source {
                Source::Constant(tensor) => Some(tensor),
                Source::Input(index) => self.sources.inputs.get(*index as usize),
                Source::Weight(index) => self.sources.weights.get(*index as usize),
                Source::State(index) => self.sources.states.get(*index as usize),
                Source::Computed => self.sources.prepared.get(&value),
            };
            stored.cloned().map(Held::Stored).or_else(|| self.live.get(&value).cloned())
        };
        values.iter().map(|&value| read(value).ok_or(Error::NotConstant)).collect()
    }

    fn node(&mut self, step: &Step, inputs: Vec<Held>) -> Result<Vec<Held>, Error> {
        match &step.node.op {
            Op::Map(map) => self.map(step, map, inputs),
            Op::Scan(scan) => self.scan(step, scan, inputs),
            Op::Scatter(scatter) => self.scatter(step, scatter, inputs),
            Op::Reshape => self.reshape(step.node, inputs),
            Op::Slice(at) => self.slice(step.node, at, inputs),
            Op::Join(places) => self.join(step.node, places, inputs),
            Op::When { .. } => self.body(&step.bodies[usize::from(scalar(&inputs[0])?.bits == 0)]),
            Op::Repeat(repeat) => self.repeat(step, repeat, inputs),
            Op::Extern(call) => self.call(step, call, inputs),
            &Op::Collective(kind) => self.alone(step, kind, inputs),
            Op::Assert(_) if scalar(&inputs[0])?.bits != 0 => Ok(Vec::new()),
            Op::Assert(text) => {
                Err(Error::Assert { text: text.clone(), place: self.graph.place(step.node.span) })
            }
        }
    }

    /// A collective of one process.
    fn alone(&mut self, step: &Step, kind: Collective, inputs: Vec<Held>) -> Result<Vec<Held>, Error> {
        match kind {
            Collective::Reduce => Ok(inputs),
            Collective::Rank => Ok(vec![Tensor::scalar(Scalar::i32(0)).into()]),
            Collective::Ranks => Ok(vec![Tensor::scalar(Scalar::i32(1)).into()]),
            Collective::Gather => match self.graph.values[step.node.outputs[0]].ty.shape[0].constant {
                1 => self.reshape(step.node, inputs),
                ranks => {
                    let text = format!("this `allgather` is for {ranks} ranks, but there is 1");
                    Err(Error::Assert { text, place: self.graph.place(step.node.span) })
                }
            },
        }
    }

    fn repeat(&mut self, step: &Step, repeat: &Repeat, mut inputs: Vec<Held>) -> Result<Vec<Held>, Error> {
        let mut carried = inputs.split_off(2);
        let (body, test) = step.bodies.split_last().expect("a repeat has a body");
        for round in scalar(&inputs[0])?.widened()..scalar(&inputs[1])?.widened() {
            self.spend(1)?;
            self.live.insert(repeat.counter, Tensor::scalar(Scalar::int(Elem::I32, round)).into());
            self.live.extend(repeat.carried.iter().copied().zip(carried));
            if let [test] = test
                && scalar(&self.body(test)?[0])?.bits == 0
            {
                carried = self.read(&repeat.carried)?;
                self.release(&repeat.carried);
                break;
            }
            carried = self.body(body)?;
        }
        Ok(carried)
    }

    fn call(&mut self, step: &Step, call: &Extern, inputs: Vec<Held>) -> Result<Vec<Held>, Error> {
        let name = || call.task.to_string();
        let mut failure = Error::NotSupplied { task: name() };
        if self.tasks.as_ref().ok_or(Error::NotConstant)?.contains_key(&*call.task) {
            let inputs = inputs.into_iter().map(Held::stored).collect::<Result<Vec<_>, _>>()?;
            let mut outputs = Vec::new();
            for (result, &output) in call.results.iter().zip(&step.node.outputs) {
                outputs.push(match call.params.iter().position(|param| param == result) {
                    Some(param) => Tensor::clone(&inputs[param]),
                    None => self.allocate(output)?,
                });
            }
            let task =
                self.tasks.as_mut().and_then(|tasks| tasks.get_mut(&*call.task)).expect("it is supplied");
            let outcome = task(&inputs.iter().map(|input| &**input).collect::<Vec<_>>(), &mut outputs);
            let check = |(&value, tensor)| {
                super::check(self.graph, "result", value, tensor, self.dims.unwrap_or(&[]))
                    .map_err(|e| e.to_string())
            };
            match outcome.and_then(|()| step.node.outputs.iter().zip(&outputs).try_for_each(check)) {
                Ok(()) => return Ok(outputs.into_iter().map(Held::from).collect()),
                Err(message) => failure = Error::Extern { task: name(), message },
            }
        } else {
            drop(inputs);
        }
        self.body(step.bodies.first().ok_or(failure)?)
    }
}

fn scalar(value: &Held) -> Result<Scalar, Error> {
    Ok(value.clone().stored()?.get(0))
}
