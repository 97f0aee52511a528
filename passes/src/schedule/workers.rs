//! Chooses, among the workers that are idle when a step starts, those that wrote most of what it reads.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use cranelift_entity::PrimaryMap;
use tegula_ir::machine::Machine;
use tegula_ir::schedule::{Buffer, BufferId, Step};

use super::steps::Draft;

/// Steps keep their times. They are in the order of their starts, so there are always enough idle workers.
pub fn follow_data(drafts: &mut [Draft], machine: &Machine, buffers: &PrimaryMap<BufferId, Buffer>) {
    for (device, described) in
        machine.devices.iter().filter(|(_, device)| device.is_cpu() && device.workers > 1)
    {
        let is_here = |draft: &Draft| draft.step.device == device && draft.step.duration_ns() > 0;
        let here: Vec<usize> = (0..drafts.len()).filter(|&at| is_here(&drafts[at])).collect();
        if here.iter().any(|&at| drafts[at].first_worker.is_some()) {
            continue;
        }
        let mut idle: BTreeSet<u32> = (0..described.workers).collect();
        let mut busy = BinaryHeap::new();
        for at in here {
            let (earlier, [Draft { step, .. }, ..]) = drafts.split_at_mut(at) else { continue };
            while let Some(&Reverse((_, worker))) =
                busy.peek().filter(|next: &&Reverse<(u64, u32)>| next.0.0 <= step.start_ns)
            {
                busy.pop();
                idle.insert(worker);
            }
            let mut feeders: Vec<&Step> = step.after.iter().map(|&at| &earlier[at as usize].step).collect();
            feeders.retain(|feeder| feeder.device == device);
            let read = step.action.reads().into_iter().map(|view| view.buffer).collect();
            feeders
                .sort_by_cached_key(|feeder| Reverse((bytes_passed(feeder, &read, buffers), feeder.end_ns)));
            let mut wanted = feeders.iter().flat_map(|feeder| &feeder.workers).copied();
            for worker in &mut step.workers {
                let chosen = wanted.find(|worker| idle.remove(worker)).or_else(|| idle.pop_first());
                *worker = chosen.expect("the timeline left this many idle");
                busy.push(Reverse((step.end_ns, *worker)));
            }
            step.workers.sort_unstable();
        }
    }
}

/// The bytes that `from` writes in the buffers that are `read`.
fn bytes_passed(from: &Step, read: &BTreeSet<BufferId>, buffers: &PrimaryMap<BufferId, Buffer>) -> u64 {
    let passed = from.action.writes().into_iter().filter(|view| read.contains(&view.buffer));
    passed.map(|view| view.bytes.as_const().map_or(buffers[view.buffer].bytes, |bytes| bytes as u64)).sum()
}
