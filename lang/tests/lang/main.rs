//! The front end's tests, as one program.

mod editors;
mod files;
mod formatter;
mod interface;
mod mutants;
mod networks;
mod optimisers;
mod parser;
mod scale;
mod standard;
mod text;

use tegula_ir::graph::Graph;
use tegula_ir::interpret::{Error, Interpreter};
use tegula_ir::scalar::{self, Scalar};
use tegula_ir::tensor::Tensor;
use tegula_lang::{Diagnostics, Options, Program};

fn load(text: &str) -> Result<Program, Diagnostics> {
    Program::load(&vec![("test.tg", text)], "test.tg".as_ref())
}

fn refusal<T>(result: Result<T, Diagnostics>) -> String {
    result.err().expect("an error").to_string()
}

/// The verified graph of a program that has no error.
fn graph(text: &str) -> Graph {
    let elaborated = load(text).and_then(|program| program.elaborate(&Options::default()));
    let (graph, _) = elaborated.unwrap_or_else(|errors| panic!("{errors}"));
    graph.verify().unwrap_or_else(|fault| panic!("{fault}\n{graph}"));
    graph
}

/// Runs a graph `runs` times, with each per-run dim one below its bound. An element of an input or a
/// weight is `fill` of its position.
fn run(graph: &Graph, runs: usize, fill: impl Fn(usize) -> f64) -> Vec<Tensor> {
    try_run(graph, runs, fill).unwrap()
}

fn try_run(graph: &Graph, runs: usize, fill: impl Fn(usize) -> f64) -> Result<Vec<Tensor>, Error> {
    let dims = graph.dims.eval(|dim| (graph.dims[dim].max - 1).max(0));
    let filled = |value| {
        let ty = &graph.values[value].ty;
        let mut tensor =
            Tensor::zeros(ty.elem, ty.shape.iter().map(|axis| axis.eval(&dims) as usize).collect());
        (0..tensor.len()).for_each(|at| tensor.set(at, scalar::cast(ty.elem, Scalar::f64(fill(at)))));
        tensor
    };
    let inputs: Vec<_> = graph.inputs.iter().copied().map(filled).collect();
    let weights = graph.weights.iter().map(|weight| filled(weight.value)).collect();
    let mut interpreter = Interpreter::new(graph, weights)?;
    (0..runs).try_fold(Vec::new(), |_, _| interpreter.run(&inputs))
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.iter().map(|element| scalar::cast(scalar::Elem::F64, element).as_float().unwrap()).collect()
}
