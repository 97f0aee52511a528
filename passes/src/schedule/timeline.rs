//! Gives drafted steps their workers and predicted times.

use std::collections::BTreeSet;

use cranelift_entity::{EntityRef, PrimaryMap};
use tegula_ir::machine::{DeviceId, Machine};
use tegula_ir::schedule::{Action, Block, Buffer, BufferId, Step};

use super::modes::control_ns;
use super::search::{Pool, lane};
use super::steps::Draft;

/// Starts each step, in turn, as soon as its edges and its workers or link allow. Nested blocks must
/// be in their steps already.
pub fn set_times(drafts: &mut [Draft], machine: &Machine, buffers: &PrimaryMap<BufferId, Buffer>) {
    let (mut devices, mut lanes) = (Pool::of_devices(machine), Pool::of_lanes(machine));
    for at in 0..drafts.len() {
        let ends = drafts[at].step.after.iter().map(|&earlier| drafts[earlier as usize].step.end_ns);
        let ready = ends.max().unwrap_or(0);
        let Draft { step, ns, workers, first_worker, .. } = &mut drafts[at];
        let ns = ns.unwrap_or_else(|| {
            control_ns(&step.action, step.action.blocks().into_iter().map(Block::makespan_ns))
        });
        step.after.sort_unstable();
        step.after.dedup();
        step.workers.clear();
        step.end_ns = if let Action::Transfer { to, link, .. } = &step.action {
            lanes[lane(machine, *link, buffers[to.buffer].memory)].book(ready, 1, ns, |_| {})
        } else if let Some(first) = *first_worker {
            step.workers.extend(first..first + *workers);
            devices[step.device.index()].book_these(ready, &step.workers, ns)
        } else {
            let (workers, guests) = ((*workers).max(nested_workers(step).len() as u32), guests(step));
            Pool::with_guests(&mut devices, &guests, ready, |devices, ready| {
                devices[step.device.index()].book(ready, workers, ns, |worker| step.workers.push(worker))
            })
        };
        step.start_ns = step.end_ns - ns;
        step.workers.sort_unstable();
    }
}

/// The other devices that the steps of a branch or a loop use.
fn guests(step: &Step) -> Vec<DeviceId> {
    let bodies = if matches!(step.action, Action::Call(_)) { Vec::new() } else { step.action.blocks() };
    let nested = bodies.into_iter().flat_map(|body| &body.steps).filter(|nested| !nested.workers.is_empty());
    let devices: BTreeSet<_> =
        nested.flat_map(|nested| guests(nested).into_iter().chain([nested.device])).collect();
    devices.into_iter().filter(|&device| device != step.device).collect()
}

/// Visits the steps that a branch or a loop runs on its own device.
fn for_each_within(action: &mut Action, device: DeviceId, visit: &mut impl FnMut(&mut Step)) {
    if matches!(action, Action::Call(_)) {
        return;
    }
    for step in action.blocks_mut().into_iter().flat_map(|block| &mut block.steps) {
        if step.device == device {
            visit(step);
        }
        for_each_within(&mut step.action, device, visit);
    }
}

fn nested_workers(step: &mut Step) -> BTreeSet<u32> {
    let mut workers = BTreeSet::new();
    for_each_within(&mut step.action, step.device, &mut |nested| workers.extend(&nested.workers));
    workers
}

/// Sorts timed steps by their starts, and gives the position that each had before.
pub fn sort_by_start(drafts: &mut Vec<Draft>) -> Vec<usize> {
    let mut order: Vec<usize> = (0..drafts.len()).collect();
    order.sort_by_key(|&old| drafts[old].step.start_ns);
    let mut renumbered = vec![0; order.len()];
    order.iter().zip(0..).for_each(|(&old, new)| renumbered[old] = new);
    let mut unsorted: Vec<Option<Draft>> = drafts.drain(..).map(Some).collect();
    drafts.extend(order.iter().filter_map(|&old| unsorted[old].take()));
    for Draft { step, .. } in drafts {
        step.after.iter_mut().for_each(|awaited| *awaited = renumbered[*awaited as usize]);
        step.after.sort_unstable();
    }
    order
}

/// Passes priorities on, and moves nested steps to the workers of the step around them.
pub fn into_block(drafts: Vec<Draft>) -> Block {
    let mut steps: Vec<Step> = drafts.into_iter().map(|draft| draft.step).collect();
    for at in (0..steps.len()).rev() {
        let (earlier, [step, ..]) = steps.split_at_mut(at) else { continue };
        // A transfer that nothing waits for has no priority of its own.
        if step.priority == i32::MIN {
            step.priority =
                step.after.iter().map(|&awaited| earlier[awaited as usize].priority).fold(0, i32::min);
        }
        for &awaited in &step.after {
            let awaited = &mut earlier[awaited as usize];
            awaited.priority = awaited.priority.max(step.priority);
        }
        let used = nested_workers(step);
        let workers = &step.workers;
        for_each_within(&mut step.action, step.device, &mut |nested| {
            nested.workers.iter_mut().for_each(|worker| *worker = workers[used.range(..*worker).count()]);
        });
    }
    Block { steps }
}
