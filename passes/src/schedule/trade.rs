//! Trades time against memory and energy, until a schedule keeps to its deadlines and capacities.

use tegula_ir::machine::Device;
use tegula_ir::schedule::{Action, Schedule};

use super::buffers::Program;
use super::memory::{self, Reuse};
use super::modes::Site;
use super::place::Placement;
use super::steps::Drafter;
use super::storage::TEMP;
use super::task::{Task, logged_bytes};
use super::{Devices, Objective, Options, Planner, Problem, limits, on_fallback};

impl Planner<'_> {
    /// The best schedule that fits and is on time, giving up on the GPUs if their memory is too small.
    /// Failing that, the fastest.
    pub(super) fn within_limits(&self, program: &Program) -> Schedule {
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
    pub(super) fn trade(&self, program: &Program) -> Result<Schedule, Problem> {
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
    pub(super) fn review_fallback(&self, program: &Program, schedule: &Schedule) -> Option<Problem> {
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

    pub(super) fn fastest(&self, program: &Program) -> Schedule {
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
