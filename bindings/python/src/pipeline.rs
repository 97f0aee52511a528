//! The classes `Pipeline` and `Binding`.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping, PyTuple};
use tegula_runtime::{Axis, Instance, Plan, Runtime, TensorInfo};

use crate::arguments::{Arguments, Given};
use crate::arrays::{Dense, dtype};
use crate::lock::Lock;
use crate::{errors, tasks};

/// A compiled pipeline with its own state. Call it with arrays by name to get a dict of its outputs.
///
/// `out` gives arrays to write into. A C-contiguous input of the declared type is not copied. The GIL
/// is released during a run, and calls from several threads take turns.
#[pyclass(frozen, module = "tegula")]
pub struct Pipeline {
    plan: Plan,
    runtime: Runtime,
    instance: Lock<Instance>,
}

impl Pipeline {
    pub fn new(py: Python, plan: Plan, runtime: Runtime) -> PyResult<Pipeline> {
        let instance =
            py.detach(|| Instance::new(&plan, &runtime)).map_err(|error| errors::of_runtime(py, error))?;
        Ok(Pipeline { plan, runtime, instance: Lock::new(instance) })
    }

    fn with<R: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut Instance) -> tegula_runtime::Result<R> + Send,
    ) -> PyResult<R> {
        self.instance.with(py, work)?.map_err(|error| errors::of_runtime(py, error))
    }

    fn arguments(&self, py: Python, given: Given, in_place: bool) -> PyResult<Arguments> {
        let signature = self.plan.signature();
        let inputs = given.inputs(signature, in_place)?;
        let shapes: Vec<Vec<usize>> = self.with(py, |instance| {
            instance.resolve(&inputs.iter().map(Dense::input).collect::<Vec<_>>())?;
            Ok((0..signature.outputs.len()).map(|output| instance.output_shape(output).to_vec()).collect())
        })?;
        given.with_outputs(py, signature, inputs, &shapes)
    }

    fn run(&self, py: Python, arguments: &Arguments) -> PyResult<()> {
        let warnings: Vec<String> = self.with(py, |instance| {
            arguments.run(instance)?;
            Ok(instance.warnings().iter().map(ToString::to_string).collect())
        })?;
        warnings.iter().try_for_each(|warning| errors::warn(py, warning))
    }
}

#[pymethods]
impl Pipeline {
    /// Its name in the source.
    #[getter]
    fn name(&self) -> &str {
        &self.plan.signature().name
    }

    /// Each input's dtype and shape. A per-run extent is `None`.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        types(py, &self.plan.signature().inputs)
    }

    /// Each output's dtype and shape. A per-run extent is `None`.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        types(py, &self.plan.signature().outputs)
    }

    #[pyo3(signature = (inputs=None, /, *, out=None, **named))]
    fn __call__<'py>(
        &self,
        py: Python<'py>,
        inputs: Option<&Bound<'py, PyMapping>>,
        out: Option<&Bound<'py, PyMapping>>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let arguments = self.arguments(py, Given { inputs, named, out }, false)?;
        self.run(py, &arguments)?;
        arguments.outputs(py, self.plan.signature())
    }

    /// Checks arguments once, and returns a callable that runs on whatever those arrays then hold.
    #[pyo3(signature = (inputs=None, /, *, out=None, **named))]
    fn bind<'py>(
        this: &Bound<'py, Self>,
        inputs: Option<&Bound<'py, PyMapping>>,
        out: Option<&Bound<'py, PyMapping>>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Binding> {
        let arguments = this.get().arguments(this.py(), Given { inputs, named, out }, true)?;
        Ok(Binding { pipeline: this.clone().unbind(), arguments })
    }

    /// Supplies an extern task. `function` takes an array for each parameter, and returns the result,
    /// or a tuple of them. Any of the runtime's threads may call it.
    fn supply(&self, py: Python, task: &str, function: Py<PyAny>) -> PyResult<()> {
        let declared = self.plan.signature().externs.iter().find(|declared| declared.name == task).cloned();
        self.with(py, |instance| {
            instance.supply(task, move |call| {
                tasks::call(&function, declared.as_ref().expect("only a declared task is accepted"), call)
            })
        })
    }

    /// Loads a driver library, and has it run the extern tasks that it lists. What was supplied before,
    /// or else a task's body, stands in when it fails.
    fn attach(&self, py: Python, path: std::path::PathBuf) -> PyResult<()> {
        // SAFETY: like `ctypes.CDLL`, this runs native code on its caller's word.
        self.with(py, |instance| instance.attach(&unsafe { tegula_runtime::Driver::load(&path) }?))
    }

    /// A copy of every state, by name.
    fn get_state<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let declared = &self.plan.signature().states;
        let values: Vec<Vec<u8>> = self.with(py, |instance| {
            declared.iter().map(|state| Ok(instance.state(&state.name)?.bytes().to_vec())).collect()
        })?;
        let states = PyDict::new(py);
        for (state, bytes) in declared.iter().zip(values) {
            states
                .set_item(&state.name, Dense::copy_of(py, state.elem, &state.max_shape(), &bytes)?.array)?;
        }
        Ok(states)
    }

    /// Replaces the states that are named: all of them, or after an error none.
    fn set_state(&self, py: Python, state: &Bound<PyMapping>) -> PyResult<()> {
        let declared = &self.plan.signature().states;
        let values = crate::arguments::by_position("state", declared, [Some(state), None])?;
        let mut checked = Vec::new();
        for (state, value) in declared.iter().zip(values) {
            if let Some(value) = value {
                let dense = Dense::conform(&value, state.elem, &state.name)?;
                dense.check_shape(&state.max_shape(), "state", &state.name)?;
                checked.push((&state.name, dense));
            }
        }
        self.with(py, |instance| {
            checked.iter().try_for_each(|(name, dense)| instance.set_state(name, dense.input()))
        })
    }

    /// Gives every state its first value again.
    fn reset_state(&self, py: Python) -> PyResult<()> {
        self.with(py, Instance::reset_state)
    }

    /// Another user of the same code and weights, with fresh state and no extern task supplied.
    /// The two can run at the same time.
    fn new_instance(&self, py: Python) -> PyResult<Pipeline> {
        Pipeline::new(py, self.plan.clone(), self.runtime.clone())
    }

    fn __repr__(&self) -> String {
        let list =
            |tensors: &[TensorInfo]| tensors.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let signature = self.plan.signature();
        format!(
            "<pipeline {}({}) -> ({})>",
            signature.name,
            list(&signature.inputs),
            list(&signature.outputs)
        )
    }
}

fn types<'py>(py: Python<'py>, tensors: &[TensorInfo]) -> PyResult<Bound<'py, PyDict>> {
    let types = PyDict::new(py);
    for tensor in tensors {
        let shape = tensor.shape.iter().map(|axis| matches!(axis, Axis::Fixed(_)).then(|| axis.max()));
        types.set_item(&tensor.name, (dtype(py, tensor.elem)?, PyTuple::new(py, shape)?))?;
    }
    Ok(types)
}

/// A pipeline with its arguments already checked. Call it with none.
#[pyclass(frozen, module = "tegula")]
pub struct Binding {
    pipeline: Py<Pipeline>,
    arguments: Arguments,
}

#[pymethods]
impl Binding {
    /// The arrays that each call writes.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.arguments.outputs(py, self.pipeline.get().plan.signature())
    }

    fn __call__(&self, py: Python) -> PyResult<()> {
        self.pipeline.get().run(py, &self.arguments)
    }
}
