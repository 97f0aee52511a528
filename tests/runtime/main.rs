//! The runtime, as an application sees it: plans made by the compiler, run through the public API.

mod arguments;
mod batches;
mod drivers;
mod externs;
mod fallback;
#[path = "../gpu/mod.rs"]
mod gpu;
mod memory;
#[cfg(feature = "gpu")]
mod offload;
mod plans;
mod ranks;
mod spans;
mod split;
mod state;
mod streams;
mod threads;
mod votes;

use tegula::Compiler;
use tegula_runtime::{Element, Error, ErrorKind, Input, Instance, Output, Plan, Policy, Result, Runtime};

const POLICIES: [Policy; 3] = [Policy::Static, Policy::Dynamic, Policy::Auto];

fn plan_with(compiler: Compiler, source: &str) -> Plan {
    compiler.compile_source("test.tg", source).unwrap_or_else(|error| panic!("{error}")).load().unwrap()
}

fn plan(source: &str) -> Plan {
    plan_with(Compiler::new(), source)
}

/// With all that can go on a GPU there, at WebGPU's default limits.
fn gpu_plan(source: &str) -> Plan {
    plan_with(Compiler::new().target("cpu8").device(tegula::Device::Gpu), source)
}

fn runtime(threads: usize, policy: Policy) -> Runtime {
    Runtime::builder().threads(threads).policy(policy).build()
}

fn instance(plan: &Plan, threads: usize) -> Instance {
    Instance::new(plan, &runtime(threads, Policy::Auto)).unwrap()
}

/// Runs a pipeline that has one output, and gives that.
fn run<T: Element + Default>(instance: &mut Instance, inputs: &[Input]) -> Result<Vec<T>> {
    instance.resolve(inputs)?;
    let mut output = vec![T::default(); instance.output_shape(0).iter().product()];
    instance.run(inputs, &mut [Output::new(&mut output)])?;
    Ok(output)
}

fn state<T: Element>(instance: &Instance, name: &str) -> Vec<T> {
    instance.state(name).unwrap().as_slice().unwrap().to_vec()
}

#[track_caller]
fn fails<T>(result: Result<T>, kind: ErrorKind, text: &str) -> Error {
    let error = result.err().unwrap_or_else(|| panic!("expected an error with `{text}`"));
    assert!(error.kind() == kind && error.to_string().contains(text), "expected `{text}` in {error:?}");
    error
}

/// Blurs and sums, with enough work to be shared, and a loop and a branch whose bodies are shared too.
const BUSY: &str = "
    pipeline busy(x: f32[384, 512], rounds: i32) -> (y: f32[384, 512]) {
        var u = x;
        repeat r < clamp(rounds, 0, 1000000) {
            u[i, j] = (u.clamp[i - 1, j] + u.clamp[i + 1, j] + u.wrap[i, j + r]) / 3 for [i, j];
        }
        let rows[i] = sum[j](u[i, j] * x[i, j]);
        let total = sum[i, j](x[i, j]);
        when total > 0 { u[i, j] = u[i, j] + rows[i] / total for [i, j]; }
        let y = u;
    }";

fn noise(count: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(7);
    (0..count).map(|_| rng.f32()).collect()
}

fn run_busy(instance: &mut Instance, rounds: i32) -> Result<Vec<f32>> {
    static X: std::sync::LazyLock<Vec<f32>> = std::sync::LazyLock::new(|| noise(384 * 512));
    run(instance, &[Input::new(&X), Input::new(&[rounds])])
}

fn busy() -> &'static Plan {
    static PLAN: std::sync::LazyLock<Plan> = std::sync::LazyLock::new(|| plan(BUSY));
    &PLAN
}
