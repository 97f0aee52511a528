//! The rules for edges, times, workers, links and memories.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tegula_ir::machine::{DeviceId, Machine, MemoryId};
use tegula_ir::schedule::{Action, Block, Schedule, Step};

use super::{Fault, require};

/// `staged` is the memory of the extern call whose fallback this block is part of.
pub fn check(
    schedule: &Schedule,
    machine: &Machine,
    block: &Block,
    staged: Option<MemoryId>,
) -> Result<(), Fault> {
    let mut busy_until = FxHashMap::default();
    let mut in_flight: FxHashMap<_, Vec<u64>> = FxHashMap::default();
    for (at, step) in block.steps.iter().enumerate() {
        let fault = |what: &str| format!("step {at} ({}) {what}", step.title());
        require(step.start_ns <= step.end_ns, || fault("ends before it starts"))?;
        require(at == 0 || block.steps[at - 1].start_ns <= step.start_ns, || {
            fault("is listed out of order")
        })?;
        require(step.deadline_ns.is_none_or(|due| step.end_ns <= due), || fault("misses its deadline"))?;
        require(step.after.is_sorted_by(|a, b| a < b), || fault("lists its edges out of order"))?;
        for &earlier in &step.after {
            require((earlier as usize) < at, || fault("waits for a step that is not before it"))?;
            let earlier = &block.steps[earlier as usize];
            require(earlier.end_ns <= step.start_ns, || {
                fault("starts before a step that it waits for ends")
            })?;
            require(earlier.priority >= step.priority, || fault("waits for a step of lower priority"))?;
        }

        let device = machine.devices.get(step.device).ok_or_else(|| fault("has no device"))?;
        let memory = staged.unwrap_or(device.memory);
        if let Action::Transfer { from, to, link } = &step.action {
            let [source, target] = [from, to].map(|view| schedule.buffers[view.buffer].memory);
            require(machine.link(source, target) == Some(*link), || {
                fault("is not on the link between its memories")
            })?;
            let (link, ends) = (&machine.links[*link], in_flight.entry((source, target)).or_default());
            require(step.duration_ns() >= link.latency_ns, || fault("is faster than its link"))?;
            if link.channels > 0 && step.duration_ns() > 0 {
                ends.retain(|&end| end > step.start_ns);
                ends.push(step.end_ns);
                require(ends.len() <= link.channels as usize, || fault("finds no free channel"))?;
            }
            continue;
        }
        let able = matches!(step.action, Action::Call(_)) || device.runs_kernels();
        require(able, || fault("is on a device that runs only extern tasks"))?;
        require(is_within(schedule, step, memory), || fault("names a buffer outside its device's memory"))?;
        require(!step.workers.is_empty() && step.workers.is_sorted_by(|a, b| a < b), || {
            fault("has no set of workers")
        })?;
        for &worker in &step.workers {
            require(worker < device.workers, || fault("is on a worker that its device lacks"))?;
            let until: &mut u64 = busy_until.entry((step.device, worker)).or_default();
            require(*until <= step.start_ns || step.duration_ns() == 0, || fault("is on a busy worker"))?;
            *until = step.end_ns.max(*until);
        }
        for guest in devices_within(step).into_iter().filter(|&guest| guest != step.device) {
            for worker in 0..machine.devices[guest].workers {
                let until = busy_until.entry((guest, worker)).or_default();
                require(*until <= step.start_ns || step.duration_ns() == 0, || {
                    fault("holds steps for a busy device")
                })?;
                *until = step.end_ns.max(*until);
            }
        }
        let staged = staged.or(matches!(step.action, Action::Call(_)).then_some(memory));
        for nested in step.action.blocks() {
            check(schedule, machine, nested, staged)
                .map_err(|inner| fault(&format!("holds a block in which {inner}")))?;
        }
    }
    Ok(())
}

/// The devices of the steps nested in a branch or a loop, leaving out fallbacks and transfers.
fn devices_within(step: &Step) -> BTreeSet<DeviceId> {
    let mut devices = BTreeSet::new();
    for body in step.action.blocks().into_iter().filter(|_| !matches!(step.action, Action::Call(_))) {
        for nested in body.steps.iter().filter(|nested| !matches!(nested.action, Action::Transfer { .. })) {
            devices.insert(nested.device);
            devices.append(&mut devices_within(nested));
        }
    }
    devices
}

fn is_within(schedule: &Schedule, step: &Step, memory: MemoryId) -> bool {
    let mut views = step.action.reads().into_iter().chain(step.action.writes());
    views.all(|view| schedule.buffers[view.buffer].memory == memory)
}
