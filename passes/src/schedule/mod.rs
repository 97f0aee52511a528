//! Turns a simplified graph into kernels and a schedule for a machine.
//!
//! | Module | Job |
//! |---|---|
//! | `sides` | chooses, before all else, which nodes are compiled for a GPU |
//! | `split` | shares a long kernel among equal devices |
//! | `regions` | cuts each body into regions, and has those fused into kernels |
//! | `buffers` | gives each value its storage, in place where it can |
//! | `modes`, `place`, `search` | cost each task on each device, and choose devices and an order |
//! | `profile`, `energy` | put measured times in place of modelled ones, and add slower levels |
//! | `steps`, `hazards` | add transfers and edges |
//! | `timeline`, `workers`, `memory` | predict times, choose workers, and pack temporaries into arenas |
//! | `limits`, `trade` | find a missed deadline or a full memory, and try again with another aim |

mod allowance;
mod buffers;
mod cost;
mod devices;
mod dice;
mod energy;
mod hazards;
mod limits;
mod memory;
mod modes;
mod place;
mod profile;
mod ranges;
mod regions;
mod search;
mod sides;
mod split;
mod steps;
mod storage;
mod task;
mod timeline;
mod trade;
mod workers;

use tegula_ir::graph::{Graph, Span};
use tegula_ir::kernel::Kernels;
use tegula_ir::machine::Machine;
use tegula_ir::schedule::Schedule;
use tegula_ir::size::Dims;
use tegula_ir::target::Isa;

use regions::Partition;
use search::Routes;
pub use sides::choose_sides;

use storage::{Storages, TEMP};

use crate::analysis::gpu::Gpu;

/// How long to search. Budgets count moves, so one source and target give one schedule everywhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Effort {
    #[default]
    Normal,
    High,
}

/// What to minimise, within the deadlines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Objective {
    #[default]
    Time,
    Memory,
    Energy,
}

/// Where kernels may go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Devices {
    /// Wherever the cost model says.
    #[default]
    Auto,
    Cpu,
    /// On a GPU, whenever one can run them.
    Gpu,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Gives each definition its own kernel.
    pub no_fuse: bool,
    pub effort: Effort,
    pub objective: Objective,
    pub devices: Devices,
    /// Whether the schedule is for a plan to fall back on, so that passing a limit is only a warning.
    pub standby: bool,
}

/// An error or a warning about the program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub span: Option<Span>,
    pub message: String,
    /// Lines to show under the source, such as a critical path.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Scheduled {
    pub schedule: Schedule,
    pub kernels: Kernels,
    pub warnings: Vec<Problem>,
}

/// Partitions, fuses, places and orders `graph`, to which it may add values and dims, and whose nodes it
/// may split.
///
/// Fails if the plan cannot fit the machine's memories or meet a deadline.
pub fn schedule(
    graph: &mut Graph,
    machine: &Machine,
    isa: Isa,
    options: &Options,
) -> Result<Scheduled, Problem> {
    if split::is_possible(machine) {
        split::schedule(graph, machine, isa, options)
    } else {
        attempt(graph, machine, isa, options, false)
    }
}

/// In a trial, a GPU is taken to run the CPU's kernels, and the limits are kept only if they can be.
fn attempt(
    graph: &mut Graph,
    machine: &Machine,
    isa: Isa,
    options: &Options,
    is_trial: bool,
) -> Result<Scheduled, Problem> {
    let mut kernels = Kernels::default();
    let cpu = machine.devices[machine.host_cpu()].cpu(isa);
    let gpu = Gpu::of(machine).filter(|_| options.devices != Devices::Cpu);
    let flows = Partition { cpu, merge: !options.no_fuse, gpu, is_trial, kernels: &mut kernels }.flows(graph);
    let mut program = buffers::assign(graph, &flows);
    limits::check_total(&program.storages, &kernels)?;
    let mut warnings = devices::review(&program.main, machine)?;
    warnings.extend(profile::attach(&mut program.main, machine));
    warnings.extend(energy::review(machine).filter(|_| options.objective == Objective::Energy));

    let (routes, storages) = (Routes::new(machine), &program.storages);
    let mut task_count = 0;
    for task in [&program.prepare, &program.init, &program.main].into_iter().flatten() {
        task.walk(&mut |_| task_count += 1);
    }
    let lasting = storages.iter().filter(|(_, storage)| storage.role != TEMP);
    let planner = Planner {
        machine,
        routes: &routes,
        options: *options,
        fallback: false,
        margin_ns: 0,
        dims: &graph.dims,
        kernels: &kernels,
        storages,
        footprint: lasting.map(|(_, storage)| storage.length.most).sum(),
        task_count,
    };
    if is_trial {
        return Ok(Scheduled { schedule: planner.within_limits(&program), ..Scheduled::default() });
    }
    let (schedule, passed) = match planner.trade(&program) {
        Err(problem) if options.standby => (planner.fastest(&program), Some(on_fallback(problem))),
        outcome => (outcome?, None),
    };
    let keeps_limits = passed.is_none();
    if options.standby {
        warnings.clear();
    }
    // One that uses a GPU leaves this to its standby.
    if !schedule.uses_gpu(machine) {
        warnings.extend(planner.review_fallback(&program, &schedule).or(passed));
    }
    if cfg!(debug_assertions)
        && keeps_limits
        && let Err(fault) = crate::check::check(&schedule, machine, &graph.dims)
    {
        panic!("the schedule of `{}` is broken: {fault}", graph.name);
    }
    Ok(Scheduled { schedule, kernels, warnings })
}

fn on_fallback(problem: Problem) -> Problem {
    Problem { message: format!("if the plan falls back to the CPU, {}", problem.message), ..problem }
}

/// All that one attempt at a schedule goes by.
#[derive(Clone, Copy)]
struct Planner<'a> {
    machine: &'a Machine,
    routes: &'a Routes,
    options: Options,
    /// Whether to plan for every extern task with a body to run that body.
    fallback: bool,
    /// How long before its deadline each task is to end.
    margin_ns: u64,
    dims: &'a Dims,
    kernels: &'a Kernels,
    storages: &'a Storages,
    /// The bytes of inputs, outputs, weights and state.
    footprint: u64,
    task_count: usize,
}
