//! Programs of the kind that users write, each against a plain Rust version of the same algorithm.

mod images;
mod numerics;
mod signals;

use tegula_ir::tensor::Tensor;
use tegula_lang::Options;

use crate::paths::{Trial, assert_near, elaborate, numbers};

/// The inputs of a run, and the elements of each output.
type Run = (Vec<Tensor>, Vec<Vec<f64>>);

fn check(text: &str, runs: Vec<Run>, tolerance: f64) {
    let graph = elaborate(text, &Options::default()).unwrap_or_else(|errors| panic!("{errors}"));
    let (inputs, expected): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
    let trial = Trial { graph, weights: Vec::new(), runs: inputs };
    trial.on_every_path(|path, outcomes| {
        for (run, (outcome, expected)) in outcomes.iter().zip(&expected).enumerate() {
            let outputs = outcome.outputs.as_ref().unwrap();
            assert_eq!(outputs.len(), expected.len());
            for ((found, expected), name) in outputs.iter().zip(expected).zip(&trial.graph.outputs) {
                assert_near(&format!("{path}, run {run}, `{name}`"), &numbers(found), expected, tolerance);
            }
        }
    });
}

/// Numbers from -1 to 1 that an `f32` holds exactly.
fn noise(seed: u64, count: usize) -> Vec<f64> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| f64::from(rng.i32(-1024..=1024)) / 1024.0).collect()
}
