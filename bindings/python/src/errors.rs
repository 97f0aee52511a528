//! Errors as exceptions.

use std::error::Error as _;

use pyo3::create_exception;
use pyo3::exceptions::{PyException, PyMemoryError, PyOSError, PyValueError};
use pyo3::prelude::*;
use tegula_runtime::ErrorKind;

create_exception!(tegula, Error, PyException, "The base of Tegula's own exceptions.");
create_exception!(
    tegula,
    CompileError,
    Error,
    "The source does not compile. The message is its diagnostics."
);
create_exception!(tegula, RunError, Error, "An `assert` or an extern task failed. The state is as it was.");

pub fn of_compiler(error: tegula::Error) -> PyErr {
    match error.kind() {
        tegula::ErrorKind::Io => PyOSError::new_err(error.to_string()),
        tegula::ErrorKind::Usage => PyValueError::new_err(error.to_string()),
        _ => CompileError::new_err(error.to_string()),
    }
}

/// An extern task's own exception becomes the cause, unless it is one that ends programs, such as
/// `KeyboardInterrupt`, which is raised as it is.
pub fn of_runtime(py: Python, error: tegula_runtime::Error) -> PyErr {
    let cause =
        error.source().and_then(|source| source.downcast_ref::<PyErr>()).map(|cause| cause.clone_ref(py));
    if let Some(cause) = cause.as_ref().filter(|cause| !cause.is_instance_of::<PyException>(py)) {
        return cause.clone_ref(py);
    }
    let message = error.to_string();
    let exception = match error.kind() {
        ErrorKind::Io => PyOSError::new_err(message),
        ErrorKind::Argument => PyValueError::new_err(message),
        ErrorKind::Memory => PyMemoryError::new_err(message),
        ErrorKind::Plan | ErrorKind::Unsupported => Error::new_err(message),
        _ => RunError::new_err(message),
    };
    exception.set_cause(py, cause);
    exception
}

pub fn warn(py: Python, message: &str) -> PyResult<()> {
    py.import("warnings")?.call_method1("warn", (message,)).map(drop)
}
