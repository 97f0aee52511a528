//! Proves a schedule sound from the schedule alone. It shares no code with the scheduler.
//!
//! It holds a schedule to these rules:
//!
//! - A step waits only for earlier steps, starts after they end, and has no higher priority.
//! - No worker runs two steps at once, and no link carries more transfers than it has channels.
//! - A branch or a loop has to itself each other device that its steps use.
//! - A step runs on a device that can run it and names only buffers in that device's memory.
//! - Every view lies within its buffer, every temporary within its arena, and nothing writes an input,
//!   a constant or a weight.
//! - Any two steps that touch the same byte, one of them writing it, are ordered by `after`.
//! - A step that reads a buffer finds there what was last written to that same buffer.
//! - In `main`, each write to a state comes after a save.
//! - Deadlines are met, the lower bound is one, and each memory holds what is in it.

mod data;
mod order;
mod resources;

use cranelift_entity::EntityRef;
use tegula_ir::machine::Machine;
use tegula_ir::schedule::{Role, Schedule};
use tegula_ir::size::Dims;

/// A broken rule, in words.
pub type Fault = String;

fn require(holds: bool, fault: impl FnOnce() -> Fault) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(fault()) }
}

/// Views are checked with the per-run dims at their bounds, at 1, and halfway between.
pub fn check(schedule: &Schedule, machine: &Machine, dims: &Dims) -> Result<(), Fault> {
    let mut runs = [|max: i64| max, |max: i64| max / 2, |max: i64| max.min(1)]
        .map(|pick| dims.eval(|dim| pick(dims[dim].max).max(dims[dim].min)))
        .to_vec();
    runs.dedup();
    for (name, phase) in [("prepare", &schedule.prepare), ("init", &schedule.init), ("main", &schedule.main)]
    {
        let check_phase = || {
            require(phase.arenas.len() == machine.memories.len(), || "an arena is missing".into())?;
            resources::check(schedule, machine, &phase.block, None)?;
            require(phase.lower_bound_ns <= phase.block.makespan_ns(), || {
                "the lower bound is beaten".into()
            })?;
            runs.iter().try_for_each(|sizes| data::check(schedule, name, phase, sizes))?;
            for (memory, described) in machine.memories.iter() {
                let lasting =
                    schedule.buffers.values().filter(|buffer| !matches!(buffer.role, Role::Temp { .. }));
                let held: u64 =
                    lasting.filter(|buffer| buffer.memory == memory).map(|buffer| buffer.bytes).sum();
                let fits = described.bytes.is_none_or(|room| held + phase.arenas[memory.index()] <= room);
                require(fits, || format!("`{}` is over its capacity", described.name))?;
            }
            Ok(())
        };
        check_phase().map_err(|fault: Fault| format!("in {name}, {fault}"))?;
    }
    Ok(())
}
