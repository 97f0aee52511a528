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
//! | `steps` | adds transfers and edges |
//! | `timeline`, `workers`, `memory` | predict times, choose workers, and pack temporaries into arenas |
//! | `limits` | reports a missed deadline or a full memory |

mod buffers;
mod cost;
mod devices;
mod dice;
mod energy;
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
mod workers;

use tegula_ir::graph::{Graph, Span};
use tegula_ir::kernel::Kernels;
use tegula_ir::machine::{Device, Machine};
use tegula_ir::schedule::{Action, Schedule};
use tegula_ir::size::Dims;
use tegula_ir::target::Isa;

use buffers::Program;
use memory::Reuse;
use modes::Site;
use place::Placement;
use regions::Partition;
use search::Routes;
pub use sides::choose_sides;
use steps::Drafter;
use storage::{Storages, TEMP};
use task::{Task, logged_bytes};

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

impl Planner<'_> {
    /// The best schedule that fits and is on time, giving up on the GPUs if their memory is too small.
    /// Failing that, the fastest.
    fn within_limits(&self, program: &Program) -> Schedule {
        let is_bounded =
            |device: &Device| device.is_gpu() && self.machine.memories[device.memory].bytes.is_some();
        let has_gpu = self.options.devices == Devices::Auto && self.machine.devices.values().any(is_bounded);
        let options = Options { devices: Devices::Cpu, ..self.options };
        let without_gpus = || has_gpu.then(|| Planner { options, ..*self }.trade(program).ok()).flatten();
        self.trade(program).ok().or_else(without_gpus).unwrap_or_else(|| self.fastest(program))
    }

    /// The schedule of least energy that is on time, if one is found that fits too.
    fn spare_energy(&self, program: &Program) -> Option<Schedule> {
        let mut planner = *self;
        // The search does not see every transfer that a deadline covers, so it may need a margin.
        for _ in 0..3 {
            let placements = planner.placements(program, Objective::Energy);
            let schedule = planner.realise(program, placements, Reuse::WhenIdle);
            match limits::latest(&schedule.main.block) {
                Some((late, ..)) => planner.margin_ns += late,
                None => return limits::overflow(&schedule, self.machine).is_none().then_some(schedule),
            }
        }
        None
    }

    /// Trades time for memory, or memory for time, only as far as capacities and deadlines require.
    fn trade(&self, program: &Program) -> Result<Schedule, Problem> {
        if self.options.objective == Objective::Energy {
            let hasty = Planner { options: Options { objective: Objective::Time, ..self.options }, ..*self };
            return self.spare_energy(program).map_or_else(|| hasty.trade(program), Ok);
        }
        let fault = |schedule: &Schedule| {
            limits::overflow(schedule, self.machine)
                .or_else(|| limits::missed_deadline(schedule, self.machine))
        };
        let is_full = |schedule: &Schedule| limits::overflow(schedule, self.machine).is_some();
        let is_late = |schedule: &Schedule| limits::missed_deadline(schedule, self.machine).is_some();
        let fastest = || self.fastest(program);
        if self.options.objective == Objective::Time {
            let schedule = fastest();
            if !is_full(&schedule) {
                return fault(&schedule).map_or(Ok(schedule), Err);
            }
        }

        let placements = self.placements(program, Objective::Memory);
        let with_slack =
            |steps: u32| self.realise(program, placements.clone(), Reuse::InOrder { slack: steps });
        let tightest = with_slack(0);
        if is_full(&tightest) || (self.options.objective == Objective::Memory && !is_late(&tightest)) {
            return fault(&tightest).map_or(Ok(tightest), Err);
        }
        // More slack takes more memory and less time. Transfers are steps too, so it can pass the tasks.
        let slacks: Vec<u32> = (0..=4 * self.task_count as u32).collect();
        let schedule = match self.options.objective {
            Objective::Time | Objective::Energy => {
                with_slack(slacks[1..].partition_point(|&slack| !is_full(&with_slack(slack))) as u32)
            }
            Objective::Memory => {
                match slacks.get(slacks.partition_point(|&slack| is_late(&with_slack(slack)))) {
                    Some(&slack) => with_slack(slack),
                    None => fastest(),
                }
            }
        };
        fault(&schedule).map_or(Ok(schedule), Err)
    }

    /// A warning if a deadline would be missed with the CPU standing in for every device that it can.
    fn review_fallback(&self, program: &Program, schedule: &Schedule) -> Option<Problem> {
        let mut replaceable = false;
        schedule.main.block.walk(&mut |step| {
            let has_code = !matches!(&step.action, Action::Call(call) if call.fallback.is_none());
            replaceable |= has_code && !self.machine.devices[step.device].is_cpu();
        });
        if !replaceable || schedule.main.block.steps.iter().all(|step| step.deadline_ns.is_none()) {
            return None;
        }
        let planner =
            Planner { options: Options { devices: Devices::Cpu, ..self.options }, fallback: true, ..*self };
        limits::missed_deadline(&planner.fastest(program), self.machine).map(on_fallback)
    }

    fn fastest(&self, program: &Program) -> Schedule {
        self.realise(program, self.placements(program, Objective::Time), Reuse::WhenIdle)
    }

    /// For `main`, `init` and `prepare`. Only `main` is a run, with deadlines and other devices.
    fn placements(&self, program: &Program, objective: Objective) -> [Placement; 3] {
        let planner = Planner { options: Options { objective, ..self.options }, ..*self };
        let cpu = Some(self.machine.host_cpu());
        [(&program.main, None), (&program.init, cpu), (&program.prepare, cpu)].map(|(tasks, only)| {
            let site = Site { memory: self.machine.host(), only, outermost: true, charged: None };
            planner.place(tasks, site, &|storage| self.storages[storage].role == TEMP)
        })
    }

    fn realise(&self, program: &Program, [main, init, prepare]: [Placement; 3], reuse: Reuse) -> Schedule {
        let mut drafter = Drafter::new(self);
        let mut phase = |tasks: &[Task], placement: Placement, upload| {
            let lower_bound = placement.lower_bound;
            let drafts = drafter.phase(tasks, placement, upload);
            memory::lay_out(
                drafts,
                &mut drafter.buffers,
                self.machine,
                self.options.effort,
                reuse,
                lower_bound,
            )
        };
        let (main, init) = (phase(&program.main, main, false), phase(&program.init, init, false));
        let prepare = phase(&program.prepare, prepare, true);
        let undo_bytes = logged_bytes(&program.main, self.storages);
        Schedule { buffers: drafter.buffers, prepare, init, main, undo_bytes }
    }
}
