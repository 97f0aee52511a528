//! The native part of the Python package `tegula`. Its interface is `python/tegula/_native.pyi`.

mod arguments;
mod arrays;
mod errors;
mod lock;
mod pipeline;
mod tasks;

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyMapping;
use tegula::Compiler;
use tegula_runtime::{Loader, Runtime};

use errors::{CompileError, Error, RunError};
use pipeline::{Binding, Pipeline};

/// Compiles a `.tg` file or an `.onnx` model for this machine, or the text `source` as if it were that file.
///
/// `per_run` has the symbolic axes of a model that each run sets, with their bounds.
/// Raises `CompileError` with the diagnostics. The compiler's warnings become Python's.
#[pyfunction]
#[pyo3(signature = (path, dims=None, *, per_run=None, source=None, pipeline=None, weights=None, target=None, isa=None, threads=None, policy=None, device=None))]
#[allow(clippy::too_many_arguments)]
fn compile(
    py: Python,
    path: PathBuf,
    dims: Option<&Bound<PyMapping>>,
    per_run: Option<&Bound<PyMapping>>,
    source: Option<&str>,
    pipeline: Option<&str>,
    weights: Option<PathBuf>,
    target: Option<PathBuf>,
    isa: Option<&str>,
    threads: Option<usize>,
    policy: Option<&str>,
    device: Option<&str>,
) -> PyResult<Pipeline> {
    let runtime = runtime(py, threads, policy, device)?;
    let mut compiler = Compiler::new().device(runtime.device());
    compiler = sizes(dims)?.iter().fold(compiler, |compiler, (name, value)| compiler.dim(name, *value));
    compiler = sizes(per_run)?.iter().fold(compiler, |compiler, (name, most)| compiler.per_run(name, *most));
    compiler = pipeline.into_iter().fold(compiler, Compiler::pipeline);
    compiler = weights.into_iter().fold(compiler, Compiler::weights);
    compiler = target.iter().fold(compiler, |compiler, target| compiler.target(&target.to_string_lossy()));
    compiler = isa.into_iter().fold(compiler, Compiler::isa);

    let compiled = py.detach(|| match source {
        Some(text) => compiler.compile_source(&path, text),
        None => compiler.compile_file(&path),
    });
    let compiled = compiled.map_err(errors::of_compiler)?;
    if !compiled.warnings().is_empty() {
        errors::warn(py, compiled.warnings())?;
    }
    Pipeline::new(py, compiled.load().map_err(errors::of_compiler)?, runtime)
}

/// Loads a `.tgp` file that `tg build` wrote. A plan is machine code: load only one that you trust.
#[pyfunction]
#[pyo3(signature = (path, *, isa=None, threads=None, policy=None, device=None))]
fn load(
    py: Python,
    path: PathBuf,
    isa: Option<&str>,
    threads: Option<usize>,
    policy: Option<&str>,
    device: Option<&str>,
) -> PyResult<Pipeline> {
    let loader = isa.into_iter().fold(Loader::new(), Loader::isa);
    // SAFETY: like `ctypes.CDLL`, this runs native code on its caller's word.
    let plan = py.detach(|| unsafe { loader.file(&path) }).map_err(|error| errors::of_runtime(py, error))?;
    Pipeline::new(py, plan, runtime(py, threads, policy, device)?)
}

fn sizes(by_name: Option<&Bound<PyMapping>>) -> PyResult<Vec<(String, usize)>> {
    by_name.map_or(Ok(Vec::new()), |by_name| by_name.items()?.extract())
}

fn runtime(
    py: Python,
    threads: Option<usize>,
    policy: Option<&str>,
    device: Option<&str>,
) -> PyResult<Runtime> {
    if threads == Some(0) {
        return Err(pyo3::exceptions::PyValueError::new_err(
            "`threads` counts the caller, so it is at least 1",
        ));
    }
    if threads.is_none() && policy.is_none() && device.is_none() {
        return Ok(Runtime::default());
    }
    let policy = policy.map(str::parse).transpose().map_err(|error| errors::of_runtime(py, error))?;
    let device = device.map(str::parse).transpose().map_err(|error| errors::of_runtime(py, error))?;
    let builder = threads.into_iter().fold(Runtime::builder(), |builder, count| builder.threads(count));
    let builder = device.into_iter().fold(builder, |builder, device| builder.device(device));
    Ok(policy.into_iter().fold(builder, |builder, policy| builder.policy(policy)).build())
}

#[pyfunction]
fn _forked() {
    lock::forked();
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("Error", py.get_type::<Error>())?;
    module.add("CompileError", py.get_type::<CompileError>())?;
    module.add("RunError", py.get_type::<RunError>())?;
    module.add_class::<Pipeline>()?;
    module.add_class::<Binding>()?;
    module.add_function(wrap_pyfunction!(compile, module)?)?;
    module.add_function(wrap_pyfunction!(load, module)?)?;
    module.add_function(wrap_pyfunction!(_forked, module)?)
}
