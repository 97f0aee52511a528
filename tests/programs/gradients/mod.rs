//! Gradients: of seeded programs against finite differences, and the form and the memory that they take.
//!
//! `TG_FIRST_SEED` and `TG_SEEDS` choose the programs.

mod forms;
mod generate;

use fastrand::Rng;
use tegula_ir::graph::Graph;
use tegula_ir::interpret::Interpreter;
use tegula_ir::scalar::Elem;
use tegula_ir::tensor::{Tensor, element_count};

use crate::paths::{Path, Setting, Trial, elaborate, numbers, tensor};

const USUAL_SEEDS: u64 = 120;
/// One program in this many is also compiled, and a quarter of those for a GPU.
const COMPILED: u64 = 3;

/// Inputs for a graph whose per-run dim, if it has one, is `n`. Every float is an `f32`, whatever its type.
fn inputs(graph: &Graph, rng: &mut Rng, n: usize) -> Vec<Tensor> {
    let dims = graph.dims.eval(|_| n as i64);
    let mut input = |&value: &_| {
        let ty: &tegula_ir::graph::Type = &graph.values[value].ty;
        let shape: Vec<usize> = ty.shape.iter().map(|size| size.eval(&dims) as usize).collect();
        let mut element = || if ty.elem.is_int() { rng.i8(-1..6).into() } else { rng.f32() * 2.0 - 1.0 };
        tensor(ty.elem, &shape, (0..element_count(&shape)).map(|_| element()))
    };
    graph.inputs.iter().map(&mut input).collect()
}

/// Compares each gradient, along a random direction, with central differences of the loss.
fn differences(graph: &Graph, given: &[Tensor], rng: &mut Rng) -> Result<(), String> {
    let mut interpreter = Interpreter::new(graph, Vec::new()).map_err(|error| error.to_string())?;
    let mut run = |inputs: &[Tensor]| interpreter.run(inputs).map_err(|error| error.to_string());
    for (at, gradient) in run(given)?[1..].iter().enumerate() {
        let direction: Vec<f64> = (0..gradient.len()).map(|_| rng.f64() * 2.0 - 1.0).collect();
        let slope: f64 = numbers(gradient).iter().zip(&direction).map(|(g, d)| g * d).sum();
        let mut loss = |step: f64| {
            let (mut moved, values) = (given.to_vec(), numbers(&given[at]));
            moved[at] =
                tensor(Elem::F64, &given[at].shape, values.iter().zip(&direction).map(|(x, d)| x + step * d));
            run(&moved).map(|outputs| numbers(&outputs[0])[0])
        };
        let mut difference = |step: f64| Ok::<_, String>((loss(step)? - loss(-step)?) / (2.0 * step));
        let agrees = |found: f64, tolerance: f64| (found - slope).abs() <= tolerance * (1.0 + slope.abs());
        // The longer step may cross a kink.
        let found = difference(1e-6)?;
        if !agrees(found, 1e-6) && !agrees(difference(1e-8)?, 1e-5) {
            return Err(format!(
                "`{}` gives the slope {slope}, and differences {found}",
                graph.outputs[at + 1]
            ));
        }
    }
    Ok(())
}

/// Some programs are chaotic. So a result may also be off by as much as a few roundings of the inputs move it.
fn compiled(trial: &Trial, path: Path, tolerance: f64) -> Result<(), String> {
    let nudge = |given: &Tensor| match given.elem {
        Elem::F32 => tensor(given.elem, &given.shape, numbers(given).iter().map(|x| x * (1.0 + 1e-6))),
        _ => given.clone(),
    };
    let runs = trial.runs.iter().map(|run| run.iter().map(nudge).collect()).collect();
    let nudged = Trial { graph: trial.graph.clone(), weights: Vec::new(), runs }.interpret()?;
    for ((found, expected), nudged) in
        trial.execute(path, |_| ())?.into_iter().zip(trial.interpret()?).zip(nudged)
    {
        let results = [found.outputs?, expected.outputs?, nudged.outputs?];
        for (at, name) in trial.graph.outputs.iter().enumerate() {
            let [found, expected, nudged] = results.each_ref().map(|outputs| numbers(&outputs[at]));
            let scale = expected.iter().fold(1.0, |most: f64, x| most.max(x.abs()));
            let is_near = |k: usize| {
                (found[k] - expected[k]).abs() <= tolerance * scale + (nudged[k] - expected[k]).abs()
            };
            if !(0..expected.len()).all(is_near) {
                return Err(format!("{path}: `{name}` is {found:?}, and in the interpreter {expected:?}"));
            }
        }
    }
    Ok(())
}

fn try_seed(seed: u64, text: &str) -> Result<(), String> {
    let mut rng = Rng::with_seed(seed);
    let mut trial = |elem: Elem| {
        let graph = elaborate(&text.replace('T', elem.name()), &Default::default())?;
        let sizes = if text.starts_with("dim") { &[generate::BOUND, 2, 1, 0][..] } else { &[0] };
        let runs = sizes.iter().map(|&n| inputs(&graph, &mut rng, n)).collect();
        Ok::<_, String>(Trial { graph, weights: Vec::new(), runs })
    };
    let (double, single) = (trial(Elem::F64)?, trial(Elem::F32)?);
    double.runs.iter().try_for_each(|given| differences(&double.graph, given, &mut rng))?;
    if !seed.is_multiple_of(COMPILED) {
        return Ok(());
    }
    if seed.is_multiple_of(4 * COMPILED) && crate::adapter::is_software() {
        return compiled(&single, Path::on_gpu(Setting::Gpu), 1e-3);
    }
    let setting = [Setting::Plain, Setting::Cramped, Setting::Pitched][rng.usize(..3)];
    let path = Path { isa: tegula_compiler::machine::host::isa(), is_fused: true, setting };
    if rng.bool() { compiled(&double, path, 1e-9) } else { compiled(&single, path, 1e-3) }
}

#[test]
fn gradients_of_random_programs_agree_with_finite_differences() {
    let variable = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = variable("TG_FIRST_SEED").unwrap_or(0);
    let failed = |&seed: &u64| {
        let text = generate::generate(seed);
        let outcome = std::panic::catch_unwind(|| try_seed(seed, &text)).unwrap_or(Err("a panic".into()));
        outcome.inspect_err(|fault| eprintln!("// seed {seed}: {fault}\n{text}")).is_err()
    };
    let seeds = first..first + variable("TG_SEEDS").unwrap_or(USUAL_SEEDS);
    assert_eq!(seeds.filter(failed).take(5).collect::<Vec<_>>(), [0; 0], "these seeds fail");
}
