//! Chooses a mode for each job and an order for them all: list schedulers first, then annealing.

mod anneal;
mod frugal;
mod list;
mod pool;
mod problem;
mod timing;

pub use pool::Pool;
pub use problem::{Edge, Job, Mode, Problem, Routes, Solution, Temp, lane, transfer_ns};

use super::{Effort, Objective};
use anneal::{Budget, anneal};
use timing::Timer;

/// What to search for, and how hard.
#[derive(Clone, Copy)]
pub struct Goal {
    pub objective: Objective,
    pub effort: Effort,
    /// Whether any time was stated by the program, and not guessed by the cost model.
    pub stated: bool,
    /// This problem's part of the plan's budget, from 0 to 1.
    pub share: f64,
}

pub struct Outcome {
    pub solution: Solution,
    pub makespan: u64,
    pub lower_bound: u64,
    /// By device.
    pub workers_used: Vec<u32>,
}

/// The last job of `problem` must wait, directly or not, for all others.
pub fn solve(problem: &Problem, goal: Goal) -> Outcome {
    let tails = problem.tails();
    let lower_bound = problem.lower_bound(&tails);
    let mut timer = Timer::new(problem);

    let ranks = list::upward_ranks(problem, false);
    let mut best = list::schedule(problem, &ranks, |_, _| 0);
    let mut cost = timer.full_cost(&best);
    let mut consider = |make: &dyn Fn() -> Solution| {
        if cost > lower_bound {
            let other = make();
            let other_cost = timer.full_cost(&other);
            if other_cost < cost {
                (best, cost) = (other, other_cost);
            }
        }
    };
    let modes = || problem.jobs.iter().flat_map(|job| job.modes.windows(2));
    let placeable = modes().any(|pair| pair[0].device != pair[1].device);
    if placeable {
        consider(&|| list::schedule(problem, &list::optimistic_ranks(&tails), |job, mode| tails[job][mode]));
        consider(&|| list::schedule(problem, &ranks, |job, mode| tails[job][mode]));
        // Everything on its first device, which needs no transfers.
        let away = |job: &Job, mode: usize| job.modes[mode].device != job.modes[0].device;
        consider(&|| {
            list::schedule(problem, &ranks, |job, mode| u64::MAX * u64::from(away(&problem.jobs[job], mode)))
        });
    }
    if modes().any(|pair| pair[0].device == pair[1].device) {
        // Many kernels side by side on a worker each, and not one after another on all of them.
        let wide = |job: usize, mode: usize| problem.jobs[job].modes[mode].workers > 1;
        consider(&|| list::schedule(problem, &ranks, |job, mode| u64::MAX * u64::from(wide(job, mode))));
    }
    if problem.jobs.iter().any(|job| job.deadline.is_some()) {
        consider(&|| list::schedule(problem, &list::upward_ranks(problem, true), |_, _| 0));
    }

    timer.full_cost(&best);
    let exact = goal.stated || goal.effort == Effort::High || !timer.meets_deadlines();
    let (work, moves_per_job) = match goal.effort {
        Effort::High => (2_000_000_000, 200_000),
        Effort::Normal if exact => (100_000_000, 10_000),
        Effort::Normal => (1_000_000, 200),
    };
    let (work, jobs) = ((work as f64 * goal.share) as u64, problem.jobs.len() as u64);
    // The model is too rough to repay a better order on one device, or the last few per cent on several.
    let good_enough = if exact { lower_bound } else { lower_bound + lower_bound / 16 };
    let moves = (work / problem.size()).min(moves_per_job * jobs).min(100 * jobs.saturating_pow(3));
    if (exact || placeable) && cost > good_enough && moves >= 4 * jobs {
        let least: u64 =
            problem.jobs.iter().filter_map(|job| job.modes.iter().map(|mode| mode.ns).min()).sum();
        let budget = Budget { moves, heat: least as f64 / jobs as f64 / 4.0, good_enough, modes: true };
        best = anneal(problem, best, &budget, |option, limit| {
            timer.cost(option, limit, |job, mode| tails[job][mode])
        });
    }
    if goal.objective == Objective::Memory {
        best = frugal::reorder(problem, best, work.max(10_000_000));
    }
    timer.full_cost(&best);
    Outcome { makespan: timer.makespan(), workers_used: timer.workers_used(), solution: best, lower_bound }
}
