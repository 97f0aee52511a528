//! Chooses the kind of device that each node's code is made for.
//!
//! A CPU and a GPU want different layouts and different kernels, so this comes before both. Where the
//! choice is free, a trial decides it: the graph is compiled for the CPU and scheduled as if a GPU could
//! run those kernels too, transfers and all.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tegula_ir::attrs::Side;
use tegula_ir::graph::{Body, Graph, Node, Op, ValueId};
use tegula_ir::machine::{Device, Machine};
use tegula_ir::schedule::Action;
use tegula_ir::target::Isa;

use super::devices::is_asked;
use super::{Devices, Options};
use crate::analysis::gpu::Gpu;
use crate::simplify;

/// Marks the nodes of `main` that are to run on a GPU. It says whether there are any.
pub fn choose_sides(graph: &mut Graph, machine: &Machine, isa: Isa, options: &Options) -> bool {
    let Some(gpu) = Gpu::of(machine).filter(|_| options.devices != Devices::Cpu) else { return false };
    let mut is_open = false;
    simplify::visit(&graph.main, &mut |node| {
        is_open |= node.op.func().is_some() && gpu.obstacle(graph, node).is_none()
    });
    if !is_open {
        return false;
    }
    let tried = (options.devices == Devices::Auto).then(|| trial(graph.clone(), machine, &gpu, isa, options));
    let mut marker = Marker { machine, tried, wanted: FxHashMap::default(), has_marked: false };
    marker.mark(&mut graph.main);
    marker.has_marked
}

/// For each value that a kernel stores in the trial, whether that kernel ran on a GPU.
fn trial(
    mut graph: Graph,
    machine: &Machine,
    gpu: &Gpu,
    isa: Isa,
    options: &Options,
) -> FxHashMap<ValueId, bool> {
    // What rules a GPU out is judged now, as it would never see the tensors that the CPU's passes add.
    fn bar(graph: &Graph, body: &mut Body, gpu: &Gpu) {
        for node in &mut body.nodes {
            node.op.bodies_mut().into_iter().for_each(|inner| bar(graph, inner, gpu));
            if let Some(why) = node.op.func().and_then(|_| gpu.obstacle(graph, node)) {
                Arc::make_mut(&mut node.attrs).side = Side::CpuOnly(why);
            }
        }
    }
    let mut main = std::mem::take(&mut graph.main);
    bar(&graph, &mut main, gpu);
    graph.main = main;
    simplify::for_cpu(&mut graph, isa);
    let mut on_gpu = FxHashMap::default();
    if let Ok(scheduled) = super::attempt(&mut graph, machine, isa, options, true) {
        scheduled.schedule.main.block.walk(&mut |step| {
            if let Action::Run(run) = &step.action {
                on_gpu.extend(run.values.iter().map(|&value| (value, machine.devices[step.device].is_gpu())));
            }
        });
    }
    on_gpu
}

struct Marker<'a> {
    machine: &'a Machine,
    /// Without a trial, a GPU takes all that it may.
    tried: Option<FxHashMap<ValueId, bool>>,
    /// For each value that is read so far, whether only a GPU reads it.
    wanted: FxHashMap<ValueId, bool>,
    has_marked: bool,
}

impl Marker<'_> {
    /// Goes from the last node back, so that one which the trial did not store can follow its readers.
    fn mark(&mut self, body: &mut Body) {
        self.wanted.extend(body.results.iter().map(|&result| (result, false)));
        for node in body.nodes.iter_mut().rev() {
            let is_data =
                node.op.func().is_some() || matches!(node.op, Op::Reshape | Op::Slice(_) | Op::Join(_));
            let side = if is_data { self.side(node) } else { Side::Cpu };
            if side != Side::Cpu {
                Arc::make_mut(&mut node.attrs).side = side;
            }
            self.has_marked |= side == Side::Gpu;
            if !matches!(node.op, Op::Extern(_)) {
                node.op.bodies_mut().into_iter().for_each(|inner| self.mark(inner));
            }
            node.inputs
                .iter()
                .for_each(|&input| *self.wanted.entry(input).or_insert(true) &= side == Side::Gpu);
        }
    }

    fn side(&self, node: &Node) -> Side {
        let allows = |is_kind: fn(&Device) -> bool| {
            self.machine.devices.values().any(|device| is_kind(device) && is_asked(&node.attrs, device))
        };
        if !allows(Device::is_gpu) {
            return Side::CpuOnly("its attributes allow it on no GPU of this target");
        }
        let Some(tried) = self.tried.as_ref().filter(|_| allows(Device::is_cpu)) else { return Side::Gpu };
        let verdict = |known: &FxHashMap<ValueId, bool>| {
            node.outputs.iter().filter_map(|output| known.get(output).copied()).reduce(|a, b| a && b)
        };
        if verdict(tried).or_else(|| verdict(&self.wanted)) == Some(true) { Side::Gpu } else { Side::Cpu }
    }
}
