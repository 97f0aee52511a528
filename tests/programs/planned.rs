//! The kernels that a program is planned into, and a check of what they compute.

use tegula_compiler::Planned;
use tegula_ir::kernel::{Kernel, Stage};
use tegula_ir::machine::Machine;
use tegula_ir::scalar::Elem;
use tegula_ir::target::Isa;

use crate::paths::{Path, Setting, Trial, elaborate, numbers, tensor};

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

/// Runs a program with these dims on small whole numbers, on every path and at two cache sizes.
pub fn agrees(text: &str, dims: &[(&str, i64)]) {
    let dims = dims.iter().map(|&(name, value)| (name.into(), value)).collect();
    let graph = elaborate(text, &tegula_lang::Options { dims, ..Default::default() }).unwrap();
    let mut dice = fastrand::Rng::with_seed(7);
    let mut fill = |ty: &tegula_ir::graph::Type| {
        let shape: Vec<usize> = ty.shape.iter().map(|extent| graph.dims.upper(extent) as usize).collect();
        let most = if ty.elem == Elem::U8 { 255 } else { 4 };
        tensor(ty.elem, &shape, (0..shape.iter().product()).map(|_: usize| dice.u8(1..=most)))
    };
    let weights = graph.weights.iter().map(|weight| fill(&graph.values[weight.value].ty)).collect();
    let runs = vec![graph.inputs.iter().map(|&input| fill(&graph.values[input].ty)).collect()];
    let trial = Trial { graph, weights, runs };
    let expected = trial.interpret().unwrap().remove(0).outputs.unwrap();
    for path in
        [Setting::Plain, Setting::Cramped].into_iter().flat_map(Path::all).filter(|path| path.is_fused)
    {
        let found = trial.execute(path, |_| {}).unwrap().remove(0).outputs.unwrap();
        for (found, expected) in found.iter().zip(&expected) {
            let expected = numbers(expected);
            let largest = expected.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
            let slack = if found.elem.is_float() { 2e-5 * largest } else { 0.0 };
            let wrong = numbers(found)
                .iter()
                .zip(&expected)
                .position(|(a, b)| a != b && (a - b).abs().total_cmp(&slack).is_gt());
            assert_eq!(wrong, None, "{path}");
        }
    }
}
