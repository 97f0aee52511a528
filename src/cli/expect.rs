//! Comparing an output with a file.

use std::path::Path;

use tegula_compiler::{Error, Result};
use tegula_data::convert::{is_real, number, subscripts, text};
use tegula_data::{Format, Wanted, type_name};
use tegula_ir::tensor::Tensor;

use crate::console;

#[derive(clap::Args, Clone, Copy)]
pub struct Tolerance {
    /// An element may differ from the expected one by ATOL + RTOL * |expected| [default: 1e-5 for floats, else 0]
    #[arg(long, requires = "expect", value_parser = super::options::not_negative)]
    rtol: Option<f64>,
    /// See --rtol [default: 1e-8 for floats, else 0]
    #[arg(long, requires = "expect", value_parser = super::options::not_negative)]
    atol: Option<f64>,
}

/// Fails unless `got` agrees with the file, and then names the worst element.
pub fn compare(name: &str, got: &Tensor, path: &Path, tolerance: Tolerance) -> Result<()> {
    let format = Format::of(path)?;
    let wanted = Wanted { name, elem: got.elem, shape: got.shape.iter().copied().map(Some).collect() };
    let loaded = format.read(path, &wanted)?;
    loaded.notes.iter().for_each(console::note);
    let (expected, path) = (loaded.tensor, path.display());
    if expected.shape != got.shape {
        let (got, expected) = (type_name(got.elem, &got.shape), type_name(expected.elem, &expected.shape));
        return Err(Error::data(format!("output `{name}` is {got}, but {path} holds {expected}")));
    }

    let (usual_rtol, usual_atol) = if is_real(got.elem) { (1e-5, 1e-8) } else { (0.0, 0.0) };
    let (rtol, atol) = (tolerance.rtol.unwrap_or(usual_rtol), tolerance.atol.unwrap_or(usual_atol));
    // How far an element lies outside its tolerance, if it does.
    let excess = |at: usize| {
        let (got, expected) = (got.get(at), expected.get(at));
        let (a, b) = (number(got), number(expected));
        let distance =
            got.as_int().zip(expected.as_int()).map_or((a - b).abs(), |(a, b)| a.abs_diff(b) as f64);
        if !(a.is_finite() && b.is_finite()) {
            return (a != b && !(a.is_nan() && b.is_nan())).then_some((f64::INFINITY, at));
        }
        Some((distance - (atol + rtol * b.abs()), at)).filter(|&(excess, _)| excess > 0.0)
    };
    let wrong = || (0..got.len()).rev().filter_map(excess);
    let Some((_, worst)) = wrong().max_by(|a, b| a.0.total_cmp(&b.0)) else { return Ok(()) };
    Err(Error::data(format!(
        "output `{name}` differs from {path} in {} of {} elements (rtol {rtol:e}, atol {atol:e}); the worst is \
         {:?}: expected {}, found {}",
        wrong().count(),
        got.len(),
        subscripts(worst, &got.shape),
        text(expected.get(worst)),
        text(got.get(worst)),
    )))
}
