//! The kernels that a program is planned into, and a check of what they compute.

use tegula_compiler::Planned;
use tegula_ir::graph::ValueId;
use tegula_ir::kernel::{Kernel, Stage};
use tegula_ir::machine::Machine;
use tegula_ir::scalar::Elem;
use tegula_ir::size::DimDef;
use tegula_ir::target::Isa;

use crate::paths::{Outcome, Path, Setting, Trial, elaborate, numbers, tensor};

pub fn plan(text: &str, isa: Isa) -> Planned {
    let graph = elaborate(text, &Default::default()).unwrap();
    let mut machine = Machine::with_cpu("test", 2);
    machine.devices.values_mut().for_each(|device| device.cache_bytes = [32 << 10, 512 << 10, 32 << 20]);
    tegula_compiler::plan(graph, machine, isa, &Default::default()).unwrap()
}

pub fn kernels(text: &str) -> Vec<Kernel> {
    plan(text, Isa::Avx2).kernels.iter().map(|(_, kernel)| kernel.clone()).collect()
}

pub fn only_kernel(text: &str) -> Kernel {
    let [kernel] = kernels(text).try_into().unwrap_or_else(|all: Vec<_>| panic!("{} kernels", all.len()));
    kernel
}

pub fn stages(text: &str) -> Vec<Stage> {
    kernels(text).into_iter().flat_map(|kernel| kernel.stages).collect()
}

/// Runs a program with these dims on each instruction set, fused, and at two cache sizes.
pub fn agrees(text: &str, dims: &[(&str, i64)]) {
    let paths = [Setting::Plain, Setting::Cramped].into_iter().flat_map(Path::all);
    agrees_on(paths.filter(|path| path.is_fused), text, dims);
}

/// The inputs are small whole numbers. Per-run dims are at their bounds, then at random, and then each is 0.
pub fn agrees_on(paths: impl IntoIterator<Item = Path>, text: &str, dims: &[(&str, i64)]) {
    let dims = dims.iter().map(|&(name, value)| (name.into(), value)).collect();
    let graph = elaborate(text, &tegula_lang::Options { dims, ..Default::default() }).unwrap();
    let mut dice = fastrand::Rng::with_seed(7);
    let mut sizes = vec![graph.dims.eval(|dim| graph.dims[dim].max)];
    let given =
        graph.dims.iter().filter(|(_, dim)| matches!(dim.def, DimDef::Given(_))).map(|(id, _)| Some(id));
    for empty in graph.dims.iter().next().map(|_| None).into_iter().chain(given) {
        sizes.push(
            graph.dims.eval(|dim| if Some(dim) == empty { 0 } else { dice.i64(1..=graph.dims[dim].max) }),
        );
    }
    let mut fill = |value: ValueId, sizes: &[i64]| {
        let ty = &graph.values[value].ty;
        let shape: Vec<usize> = ty.shape.iter().map(|extent| extent.eval(sizes) as usize).collect();
        let most = if ty.elem == Elem::U8 { 255 } else { 4 };
        tensor(ty.elem, &shape, (0..shape.iter().product()).map(|_: usize| dice.u8(1..=most)))
    };
    let weights = graph.weights.iter().map(|weight| fill(weight.value, &[])).collect();
    let runs =
        sizes.iter().map(|sizes| graph.inputs.iter().map(|&input| fill(input, sizes)).collect()).collect();
    let trial = Trial { graph, weights, runs };
    let outputs = |outcomes: Vec<Outcome>| outcomes.into_iter().flat_map(|outcome| outcome.outputs.unwrap());
    let expected: Vec<Vec<f64>> =
        outputs(trial.interpret().unwrap()).map(|tensor| numbers(&tensor)).collect();
    for path in paths {
        for (found, expected) in outputs(trial.execute(path, |_| {}).unwrap()).zip(&expected) {
            let finite = expected.iter().filter(|value| value.is_finite());
            let largest = finite.fold(0.0, |most: f64, value| most.max(value.abs()));
            let slack = if found.elem.is_float() { 2e-5 * largest } else { 0.0 };
            let is_right = |a: f64, b: f64| a == b || (a - b).abs() <= slack || a.is_nan() && b.is_nan();
            let wrong = numbers(&found).iter().zip(expected).position(|(&a, &b)| !is_right(a, b));
            assert_eq!(wrong, None, "{path}, in a result of shape {:?}", found.shape);
        }
    }
}
