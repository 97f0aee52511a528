//! Finds and explains a missed deadline or a memory that is too small.

use std::cmp::Reverse;

use cranelift_entity::{EntityRef, SecondaryMap};
use tegula_ir::kernel::Kernels;
use tegula_ir::machine::{Machine, MemoryId};
use tegula_ir::schedule::{Block, BufferId, Bytes, Nanos, Phase, Role, Schedule};

use super::Problem;
use super::storage::Storages;

/// How many steps or buffers a message lists.
const LISTED: usize = 12;

/// The power of two that a plan's buffers may come to before any are reused, so that no offset overflows.
const MOST_BYTES_LOG2: u32 = 60;

/// Fails if the buffers are too large to be given offsets.
pub fn check_total(storages: &Storages, kernels: &Kernels) -> Result<(), Problem> {
    let buffers = storages.iter().map(|(_, storage)| (storage.length.most, &*storage.name));
    let all: Vec<_> =
        buffers.chain(kernels.iter().map(|(_, kernel)| (kernel.scratch_bytes, "scratch"))).collect();
    let total = all.iter().map(|&(bytes, _)| bytes).fold(0, u64::saturating_add);
    match all.into_iter().max() {
        Some((_, largest)) if total > 1 << MOST_BYTES_LOG2 => Err(Problem {
            span: None,
            message: format!("the plan's buffers come to more than the limit of 2^{MOST_BYTES_LOG2} bytes"),
            notes: vec![format!("the largest is for `{largest}`")],
        }),
        _ => Ok(()),
    }
}

/// The most by which a step misses its deadline, that deadline, and the step.
pub fn latest(block: &Block) -> Option<(u64, u64, usize)> {
    let late = block.steps.iter().enumerate().filter_map(|(at, step)| {
        let due = step.deadline_ns.filter(|&due| step.end_ns > due)?;
        Some((step.end_ns - due, due, at))
    });
    late.max()
}

/// The deadline that is missed by the most, with the steps that lead up to it.
pub fn missed_deadline(schedule: &Schedule, machine: &Machine) -> Option<Problem> {
    let block = &schedule.main.block;
    let (_, due, at) = latest(block)?;
    let path = block.path_to(at);
    let mut longest: Vec<usize> = path.clone();
    longest.sort_by_key(|&at| Reverse(block.steps[at].duration_ns()));
    longest.truncate(LISTED);

    let mut notes = vec!["the critical path:".to_string()];
    for step in path.iter().filter(|at| longest.contains(at)).map(|&at| &block.steps[at]) {
        let (time, place) = (Nanos(step.duration_ns()).to_string(), schedule.whereabouts(step, machine));
        let worst = if step.worst_case { ", at its worst" } else { "" };
        notes.push(format!("{time:>10}  {} on {place}{worst}", step.title()));
    }
    notes.extend((path.len() > LISTED).then(|| format!("and {} shorter steps", path.len() - LISTED)));
    let step = &block.steps[at];
    let message = format!(
        "`{}` is predicted to end at {}, after its deadline of {}",
        step.title(),
        Nanos(step.end_ns),
        Nanos(due)
    );
    Some(Problem { span: Some(step.span), message, notes })
}

/// The first memory that cannot hold the plan, with the buffers that are needed at the peak.
pub fn overflow(schedule: &Schedule, machine: &Machine) -> Option<Problem> {
    machine.memories.iter().find_map(|(memory, described)| {
        let room = described.bytes?;
        let phases = [&schedule.prepare, &schedule.init, &schedule.main];
        let phase = phases.into_iter().max_by_key(|phase| phase.arenas[memory.index()])?;
        let is_lasting = |buffer: &BufferId| !matches!(schedule.buffers[*buffer].role, Role::Temp { .. });
        let here = schedule.buffers.keys().filter(|&buffer| schedule.buffers[buffer].memory == memory);
        let mut buffers: Vec<BufferId> = here.filter(is_lasting).collect();
        let lasting: u64 = buffers.iter().map(|&buffer| schedule.buffers[buffer].bytes).sum();
        let needed = lasting + phase.arenas[memory.index()];
        if needed <= room {
            return None;
        }
        buffers.extend(at_peak(schedule, phase, memory));
        buffers.sort_by_key(|&buffer| Reverse(schedule.buffers[buffer].bytes));
        let mut notes = vec!["needed at the peak:".to_string()];
        let listed = buffers
            .partition_point(|&buffer| schedule.buffers[buffer].bytes > needed / 1000)
            .clamp(1, LISTED);
        for buffer in buffers.iter().take(listed).map(|&buffer| &schedule.buffers[buffer]) {
            notes.push(format!(
                "{:>10}  {} ({})",
                Bytes(buffer.bytes).to_string(),
                buffer.name,
                buffer.role.name()
            ));
        }
        notes.extend(
            (buffers.len() > listed).then(|| format!("and {} smaller buffers", buffers.len() - listed)),
        );
        let (name, target) = (&described.name, &machine.name);
        let message = format!(
            "the plan needs {needed} bytes in the memory `{name}`, and on `{target}` that holds {room}"
        );
        Some(Problem { span: None, message, notes })
    })
}

/// The temporaries in `memory` that are in use when the most bytes are.
fn at_peak(schedule: &Schedule, phase: &Phase, memory: MemoryId) -> Vec<BufferId> {
    let lives: SecondaryMap<BufferId, Option<(u64, u64)>> = phase.block.lifetimes();
    let lives = lives.iter().filter_map(|(buffer, life)| Some((buffer, (*life)?)));
    let lives: Vec<_> = lives
        .filter(|&(buffer, _)| schedule.buffers[buffer].memory == memory)
        .filter(|&(buffer, _)| matches!(schedule.buffers[buffer].role, Role::Temp { .. }))
        .collect();
    let mut changes = Vec::new();
    for &(buffer, (start, end)) in &lives {
        let bytes = schedule.buffers[buffer].bytes as i64;
        changes.extend([(start, bytes), (end, -bytes)]);
    }
    changes.sort_unstable();
    let levels = changes.into_iter().scan(0, |live, (time, change)| {
        *live += change;
        Some((*live, time))
    });
    let (_, peak) = levels.max().unwrap_or_default();
    lives
        .into_iter()
        .filter(|(_, (start, end))| (*start..*end).contains(&peak))
        .map(|(buffer, _)| buffer)
        .collect()
}
