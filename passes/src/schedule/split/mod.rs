//! Cuts kernels that are too coarse for one device into a part for each of several equal devices.
//!
//! The graph is scheduled whole, its long kernels are cut, and it is scheduled again. The second
//! schedule is kept only if it is clearly quicker, transfers and all.

mod rows;

use rustc_hash::{FxHashMap, FxHashSet};
use tegula_ir::graph::{Graph, Node, Op, ValueId};
use tegula_ir::machine::{Device, Machine};
use tegula_ir::schedule::{Action, Block};
use tegula_ir::target::Isa;

use super::devices::is_asked;
use super::{Objective, Options, Problem, Scheduled, attempt};
use crate::simplify::drop_unused;
use rows::Cutter;

/// A kernel that is quicker than this is left whole.
const COARSE_NS: u64 = 100_000;

/// The most devices that a kernel is split among.
const MOST_PARTS: usize = 16;

/// Splitting must save one part in this many of the makespan, as the model is rough.
const GAIN: u64 = 16;

/// Whether some device that runs kernels has an equal.
pub fn is_possible(machine: &Machine) -> bool {
    machine.devices.values().any(|device| device.runs_kernels() && equals(device, machine).count() > 1)
}

/// The devices of one process that have the figures of `device`, which is among them.
fn equals<'m>(device: &'m Device, machine: &'m Machine) -> impl Iterator<Item = &'m Device> {
    let figures = |of: &'m Device| (&of.kind, of.workers, of.gflops, of.gb_per_s, of.rank);
    machine.devices.values().filter(move |other| figures(other) == figures(device))
}

/// Schedules `graph`, split if that makes it quicker or lets it keep to its limits.
pub fn schedule(
    graph: &mut Graph,
    machine: &Machine,
    isa: Isa,
    options: &Options,
) -> Result<Scheduled, Problem> {
    // A profile is of the steps that the model chose, so it has no say in which those are.
    let modelled = &Machine { profile: Vec::new(), ..machine.clone() };
    let (unfused, mut cut) = (graph.clone(), graph.clone());
    let whole = attempt(graph, modelled, isa, options, false);
    let is_cut = match &whole {
        Ok(whole) => {
            options.objective == Objective::Time && split(&mut cut, &whole.schedule.main.block, machine)
        }
        Err(_) => {
            let regardless = Options { standby: true, objective: Objective::Time, ..*options };
            let fastest = attempt(&mut cut.clone(), modelled, isa, &regardless, false)?;
            split(&mut cut, &fastest.schedule.main.block, machine)
        }
    };
    let makespan = |scheduled: &Scheduled| scheduled.schedule.main.block.makespan_ns();
    let to_beat = whole.as_ref().map_or(u64::MAX, |whole| makespan(whole) - makespan(whole) / GAIN);
    let mut fused = cut.clone();
    let parts = is_cut.then(|| attempt(&mut fused, modelled, isa, options, false).ok()).flatten();
    match parts.filter(|parts| makespan(parts) < to_beat) {
        parts if !machine.profile.is_empty() => {
            *graph = if parts.is_some() { cut } else { unfused };
            attempt(graph, machine, isa, options, false)
        }
        Some(parts) => {
            *graph = fused;
            Ok(parts)
        }
        None => whole,
    }
}

/// Splits what it can of the long kernels that `graph` became in `block`. Says whether that was any.
fn split(graph: &mut Graph, block: &Block, machine: &Machine) -> bool {
    let nodes = std::mem::take(&mut graph.main.nodes);
    let divisible = nodes.iter().enumerate().filter(|(_, node)| matches!(node.op, Op::Map(_) | Op::Scan(_)));
    let producers: FxHashMap<ValueId, usize> =
        divisible.flat_map(|(at, node)| node.outputs.iter().map(move |&value| (value, at))).collect();
    let kernels = || {
        block.steps.iter().filter_map(|step| match &step.action {
            Action::Run(run) => Some((step, &run.values)),
            _ => None,
        })
    };
    let stored: FxHashSet<ValueId> = kernels().flat_map(|(_, results)| results).copied().collect();

    let mut replacements: FxHashMap<usize, Vec<Node>> = FxHashMap::default();
    for (step, results) in kernels().filter(|(step, _)| step.duration_ns() >= COARSE_NS) {
        let Some(attrs) =
            results.first().and_then(|result| producers.get(result)).map(|&at| &nodes[at].attrs)
        else {
            continue;
        };
        let parts =
            equals(&machine.devices[step.device], machine).filter(|device| is_asked(attrs, device)).count();
        if parts > 1 && attrs.redundant.is_none() {
            let cutter = Cutter::new(graph, &nodes, &producers, &stored, results);
            replacements.extend(cutter.kernel(parts.min(MOST_PARTS) as i64).into_iter().flatten());
        }
    }
    let any = !replacements.is_empty();
    let nodes = nodes.into_iter().enumerate();
    graph.main.nodes =
        nodes.flat_map(|(at, node)| replacements.remove(&at).unwrap_or_else(|| vec![node])).collect();
    drop_unused(graph);
    any
}
