//! Python callables as extern tasks. They get copies, since they may keep what they are given.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tegula_runtime::{Call, ExternInfo, TaskError};

use crate::arrays::Dense;
use crate::lock::IN_TASK;

pub fn call(function: &Py<PyAny>, task: &ExternInfo, call: &mut Call) -> Result<(), TaskError> {
    Python::attach(|py| {
        let mut arguments = Vec::new();
        for (position, name) in task.params.iter().enumerate() {
            let argument = match task.results.iter().position(|result| result == name) {
                Some(result) => {
                    let mut held = call.output(result)?;
                    // SAFETY: the result is borrowed, and arrives holding the argument.
                    Dense::copy_of(py, held.elem(), held.shape(), unsafe { &*held.as_mut_ptr() })
                }
                None => call
                    .input(position)
                    .map(|input| Dense::copy_of(py, input.elem(), input.shape(), input.bytes()))?,
            };
            arguments.push(argument?.array);
        }

        let arguments = PyTuple::new(py, arguments)?;
        let outer = IN_TASK.replace(true);
        let returned = function.bind(py).call1(arguments);
        IN_TASK.set(outer);
        let results = unpack(returned?, task.results.len())?;

        for ((mut output, value), name) in call.outputs().zip(results).zip(&task.results) {
            let dense = Dense::conform(&value, output.elem(), name)?;
            dense.check_shape(output.shape(), "result", name)?;
            // SAFETY: the result is borrowed mutably.
            unsafe { (*output.as_mut_ptr()).copy_from_slice(dense.input().bytes()) };
        }
        Ok(())
    })
}

/// One result is returned alone, and several as a tuple.
fn unpack(returned: Bound<'_, PyAny>, count: usize) -> PyResult<Vec<Bound<'_, PyAny>>> {
    match (count, returned.cast::<PyTuple>()) {
        (0, _) => Ok(Vec::new()),
        (1, _) => Ok(vec![returned]),
        (_, Ok(tuple)) if tuple.len() == count => Ok(tuple.iter().collect()),
        _ => Err(PyValueError::new_err(format!("expected a tuple of {count} results"))),
    }
}
