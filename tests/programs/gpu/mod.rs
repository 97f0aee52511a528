//! Kernels for a GPU: which form a program takes, and that each form gives the interpreter's values.

mod forms;
mod limits;
mod placement;

use tegula_compiler::{Planned, plan};
use tegula_ir::gpu::{Form, Kernel};
use tegula_ir::graph::{Graph, Type};
use tegula_ir::scalar::Elem;
use tegula_ir::schedule::{Action, Code, Step};
use tegula_ir::tensor::Tensor;

use crate::paths::{Path, Setting, Trial, assert_near, elaborate, numbers, tensor};

fn graph(text: &str) -> Graph {
    elaborate(text, &Default::default()).unwrap_or_else(|errors| panic!("{errors}"))
}

/// The plan for a GPU with WebGPU's default limits, which takes all that it can.
fn planned(text: &str) -> Planned {
    let path = Path::on_gpu(Setting::Gpu);
    plan(graph(text), path.machine(), path.isa, &path.options()).unwrap()
}

/// The steps of a run that are kernels, with their code.
fn runs(planned: &Planned) -> Vec<(&Step, Code)> {
    let mut runs = Vec::new();
    planned.schedule.main.block.walk(&mut |step| {
        if let Action::Run(run) = &step.action {
            runs.push((step, run.kernel));
        }
    });
    runs
}

/// The kernel of each step, none of which may be on the CPU.
fn kernels(text: &str) -> Vec<Kernel> {
    let planned = planned(text);
    let kernel = |(step, code): (&Step, Code)| match code {
        Code::Gpu(id) => planned.kernels[id].clone(),
        Code::Cpu(_) => panic!("{:?} is on the CPU: {:?}", step.names, step.reasons),
    };
    runs(&planned).into_iter().map(kernel).collect()
}

fn forms(text: &str) -> Vec<Form> {
    kernels(text).into_iter().map(|kernel| kernel.form).collect()
}

/// A program with small whole numbers for its inputs, in a run for each of these shares of its dims' bounds.
fn trial(text: &str, shares: &[f64]) -> Trial {
    let (graph, mut dice) = (graph(text), fastrand::Rng::with_seed(11));
    let mut run = |share: &f64| {
        let dims = graph.dims.eval(|dim| (graph.dims[dim].max as f64 * share) as i64);
        let fill = |ty: &Type| {
            let shape: Vec<usize> = ty.shape.iter().map(|extent| extent.eval(&dims) as usize).collect();
            let range = match ty.elem {
                Elem::Bool => 0..=1,
                Elem::U8 | Elem::U16 | Elem::U32 => 0..=255,
                _ => -4..=7,
            };
            tensor(ty.elem, &shape, (0..shape.iter().product()).map(|_: usize| dice.i32(range.clone())))
        };
        graph.inputs.iter().map(|&input| &graph.values[input].ty).map(fill).collect()
    };
    Trial { runs: shares.iter().map(&mut run).collect(), weights: Vec::new(), graph }
}

/// The outputs of each run on the GPU, if there is one.
fn outputs(trial: &Trial, setting: Setting) -> Option<Vec<Vec<Tensor>>> {
    let outcomes =
        crate::adapter::is_present().then(|| trial.execute(Path::on_gpu(setting), |_| ()).unwrap())?;
    Some(outcomes.into_iter().map(|outcome| outcome.outputs.unwrap()).collect())
}

/// Checks a program against the interpreter. One with per-run dims also runs below their bounds, and empty.
fn agrees_on(settings: &[Setting], text: &str, tolerance: f64) {
    let trial = trial(text, if text.contains("<=") { &[1.0, 0.37, 0.0] } else { &[1.0] });
    let expected = trial.interpret().unwrap();
    for &setting in settings {
        for (run, (found, expected)) in
            outputs(&trial, setting).into_iter().flatten().zip(&expected).enumerate()
        {
            let pairs = found.iter().zip(expected.outputs.as_ref().unwrap());
            for ((found, expected), name) in pairs.zip(&trial.graph.outputs) {
                let context = format!("{text}\n{setting:?}, run {run}, `{name}`");
                let tolerance = if found.elem.is_float() { tolerance } else { 0.0 };
                assert_near(&context, &numbers(found), &numbers(expected), tolerance);
            }
        }
    }
}

/// The same, within the default limits and within far smaller ones.
fn agrees(text: &str, tolerance: f64) {
    agrees_on(&[Setting::Gpu, Setting::SmallGpu], text, tolerance);
}
