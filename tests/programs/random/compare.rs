//! Runs one generated program, and compares each path with the interpreter.

use std::panic::{self, AssertUnwindSafe};

use tegula_ir::graph::ValueId;
use tegula_ir::scalar::{Elem, Scalar, cast};
use tegula_ir::size::DimDef;
use tegula_ir::tensor::Tensor;
use tegula_lang::Options;

use super::case::Case;
use super::coverage::Coverage;
use super::num::Num;
use crate::paths::{Outcome, Path, Trial, elaborate};

#[derive(Clone, Debug)]
pub struct Failure {
    /// `None` if the front end or the interpreter failed.
    pub path: Option<Path>,
    /// What a smaller program must also show, to count as the same failure.
    pub kind: String,
    pub message: String,
}

impl Failure {
    pub fn new(path: Option<Path>, message: String) -> Failure {
        let first_line = message.lines().next().unwrap_or_default();
        let words = first_line.split('`').step_by(2).flat_map(str::chars).filter(|c| c.is_alphabetic());
        Failure { path, kind: words.take(48).collect(), message }
    }
}

/// A GPU leaves arithmetic on a NaN or an infinity to its driver, so its inputs get none.
fn finite(mut tensor: Tensor) -> Tensor {
    for at in 0..tensor.len() {
        if !f64::from_bits(cast(Elem::F64, tensor.get(at)).bits).is_finite() {
            tensor.set(at, Scalar::zero(tensor.elem));
        }
    }
    tensor
}

fn trial(case: &Case, has_gpu: bool) -> Result<Trial, String> {
    let graph = elaborate(&case.to_string(), &Options::default())?;
    let tensors = |values: &[ValueId], run| {
        let dims = graph.dims.eval(|dim| match &graph.dims[dim].def {
            DimDef::Given(name) => case.extent(name, graph.dims[dim].max as usize, run) as i64,
            DimDef::Derived(..) => unreachable!("only given dims are asked for"),
        });
        let data = |&value: &ValueId| {
            let value = &graph.values[value];
            let shape = value.ty.shape.iter().map(|size| size.eval(&dims) as usize).collect();
            let tensor = case.data(&value.name, value.ty.elem, shape, run);
            if has_gpu { finite(tensor) } else { tensor }
        };
        values.iter().map(data).collect()
    };
    let varies = !graph.states.is_empty() || case.dims.iter().any(|dim| dim.is_per_run);
    let runs = (0..if varies { 3 } else { 1 }).map(|run| tensors(&graph.inputs, run)).collect();
    let weights = tensors(&graph.weights.iter().map(|weight| weight.value).collect::<Vec<_>>(), 0);
    Ok(Trial { graph, weights, runs })
}

fn without_panic<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Err(format!("panic: {}", text.unwrap_or_default()))
    })
}

/// Calls `begin` before each path.
pub fn compare(
    case: &Case,
    paths: &[Path],
    coverage: Option<&Coverage>,
    mut begin: impl FnMut(),
) -> Result<(), Failure> {
    let has_gpu = paths.iter().any(|path| path.has_gpu());
    let trial = without_panic(|| trial(case, has_gpu)).map_err(|message| Failure::new(None, message))?;
    let expected = without_panic(|| trial.interpret()).map_err(|message| Failure::new(None, message))?;
    coverage.inspect(|coverage| coverage.source(&case.to_string(), &trial.graph));
    for &path in paths {
        begin();
        let check = || {
            let found =
                trial.execute(path, |program| _ = coverage.inspect(|coverage| coverage.strips(program)))?;
            let mut runs = found.iter().zip(&expected).enumerate();
            runs.try_for_each(|(run, (a, b))| {
                outcomes(case, a, b, has_gpu).map_err(|message| format!("{message}, in run {run}"))
            })
        };
        without_panic(check).map_err(|message| Failure::new(Some(path), message))?;
    }
    Ok(())
}

fn outcomes(case: &Case, found: &Outcome, expected: &Outcome, has_gpu: bool) -> Result<(), String> {
    match (&found.outputs, &expected.outputs) {
        (Ok(found), Ok(expected)) => {
            for ((found, expected), port) in found.iter().zip(expected).zip(&case.outputs) {
                // WGSL may ignore the sign of a zero.
                let num = Num { is_signless: port.num.is_signless || has_gpu, ..port.num };
                tensors(&port.name, found, expected, num)?;
            }
        }
        (Err(_), Err(_)) => {}
        (Err(message), Ok(_)) => return Err(format!("the run should not fail: {message}")),
        (Ok(_), Err(message)) => return Err(format!("the run should fail: {message}")),
    }
    found.states.iter().zip(&expected.states).try_for_each(|(a, b)| tensors("a state", a, b, Num::SMALL))
}

fn tensors(name: &str, found: &Tensor, expected: &Tensor, num: Num) -> Result<(), String> {
    if found.shape != expected.shape {
        return Err(format!("`{name}` has the shape {:?} for {:?}", found.shape, expected.shape));
    }
    if found.bytes == expected.bytes {
        return Ok(());
    }
    let is_tidy = |tensor: &Tensor| tensor.bytes.iter().all(|&byte| byte <= 1);
    if found.elem == Elem::Bool && is_tidy(expected) && !is_tidy(found) {
        return Err(format!("`{name}` has a bool that is neither 0 nor 1"));
    }
    let gap = |a: Scalar, b: Scalar| a.as_float().zip(b.as_float()).map(|(a, b)| (a - b).abs());
    let agrees = |a: Scalar, b: Scalar| {
        let is_loose = num.is_signless || !num.is_exact();
        a == b || (a.is_nan() && b.is_nan()) || (is_loose && gap(a, b).is_some_and(|gap| gap <= num.error))
    };
    let wrong: Vec<_> = (0..found.len()).filter(|&at| !agrees(found.get(at), expected.get(at))).collect();
    let Some(&first) = wrong.first() else { return Ok(()) };
    // Shrinking can take away what kept a float exact, so a gross error must stay gross.
    let is_slight =
        |&at: &usize| gap(found.get(at), expected.get(at)).is_some_and(|gap| gap < 1e-3 * num.max);
    let degree = if wrong.iter().all(is_slight) { "slightly" } else { "grossly" };
    let (shape, count, a, b) = (&found.shape, wrong.len(), found.get(first), expected.get(first));
    Err(format!(
        "`{name}` differs {degree} from the interpreter's\n// {count} elements of {shape:?}, first {first}: {a} for {b} ± {:.1e}",
        num.error
    ))
}
