//! The inputs and outputs of a run, gathered from a call's arguments and checked.

use numpy::PyUntypedArray;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping};
use tegula_runtime::{Input, Instance, Output, Signature, TensorInfo};

use crate::arrays::Dense;

/// A call as Python made it.
pub struct Given<'a, 'py> {
    pub inputs: Option<&'a Bound<'py, PyMapping>>,
    pub named: Option<&'a Bound<'py, PyDict>>,
    pub out: Option<&'a Bound<'py, PyMapping>>,
}

/// Arrays in the signature's order. No output overlaps another array.
pub struct Arguments {
    inputs: Vec<Dense>,
    outputs: Vec<Dense>,
}

/// Each value of these mappings, at the place of its name among `known`.
pub fn by_position<'py>(
    what: &str,
    known: &[TensorInfo],
    mappings: [Option<&Bound<'py, PyMapping>>; 2],
) -> PyResult<Vec<Option<Bound<'py, PyAny>>>> {
    let mut values = vec![None; known.len()];
    for mapping in mappings.into_iter().flatten() {
        for (name, value) in mapping.keys()?.iter().zip(mapping.values()?) {
            let name: &str = name.extract()?;
            let Some(at) = known.iter().position(|known| known.name == name) else {
                let known: Vec<&str> = known.iter().map(|known| known.name.as_str()).collect();
                return Err(PyTypeError::new_err(format!(
                    "no {what} is named `{name}`; there are {known:?}"
                )));
            };
            if values[at].replace(value).is_some() {
                return Err(PyTypeError::new_err(format!("{what} `{name}` is given twice")));
            }
        }
    }
    Ok(values)
}

impl Given<'_, '_> {
    /// With `in_place`, only a scalar that is no array may be copied.
    pub fn inputs(&self, signature: &Signature, in_place: bool) -> PyResult<Vec<Dense>> {
        let values = by_position(
            "input",
            &signature.inputs,
            [self.inputs, self.named.map(|named| named.as_mapping())],
        )?;
        let dense = |(input, value): (&TensorInfo, Option<Bound<PyAny>>)| {
            let value = value.ok_or_else(|| PyTypeError::new_err(format!("input `{input}` is missing")))?;
            if in_place && (!input.shape.is_empty() || value.is_instance_of::<PyUntypedArray>()) {
                let refusal =
                    || format!("input `{input}` must be a C-contiguous NumPy array of that type to be bound");
                return Dense::borrow(&value, input.elem)?.ok_or_else(|| PyTypeError::new_err(refusal()));
            }
            Dense::conform(&value, input.elem, &input.name)
        };
        signature.inputs.iter().zip(values).map(dense).collect()
    }

    /// Adds outputs of these shapes to `inputs`, making those that `out` does not give.
    pub fn with_outputs(
        &self,
        py: Python,
        signature: &Signature,
        inputs: Vec<Dense>,
        shapes: &[Vec<usize>],
    ) -> PyResult<Arguments> {
        let values = by_position("output", &signature.outputs, [self.out, None])?;
        let mut outputs: Vec<Dense> = Vec::new();
        for ((output, value), shape) in signature.outputs.iter().zip(values).zip(shapes) {
            let Some(value) = value else {
                outputs.push(Dense::empty(py, output.elem, shape)?);
                continue;
            };
            let dense =
                Dense::borrow(&value, output.elem)?.filter(|dense| dense.writable).ok_or_else(|| {
                    PyTypeError::new_err(format!(
                        "output `{output}` must be a writable, C-contiguous array of that type"
                    ))
                })?;
            dense.check_shape(shape, "output", &output.name)?;
            if inputs.iter().chain(&outputs).any(|other| other.overlaps(&dense)) {
                return Err(PyValueError::new_err(format!(
                    "output `{}` shares memory with another argument",
                    output.name
                )));
            }
            outputs.push(dense);
        }
        Ok(Arguments { inputs, outputs })
    }
}

impl Arguments {
    pub fn run(&self, instance: &mut Instance) -> tegula_runtime::Result<()> {
        let inputs: Vec<Input> = self.inputs.iter().map(Dense::input).collect();
        // SAFETY: `with_outputs` saw that each is writable and overlaps nothing.
        let mut outputs: Vec<Output> = self.outputs.iter().map(|output| unsafe { output.output() }).collect();
        instance.run(&inputs, &mut outputs)
    }

    pub fn outputs<'py>(&self, py: Python<'py>, signature: &Signature) -> PyResult<Bound<'py, PyDict>> {
        let outputs = PyDict::new(py);
        for (output, dense) in signature.outputs.iter().zip(&self.outputs) {
            outputs.set_item(&output.name, &dense.array)?;
        }
        Ok(outputs)
    }
}
