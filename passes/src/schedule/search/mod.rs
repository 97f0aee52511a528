//! Chooses a mode for each job and an order for them all: list schedulers first, then annealing.

mod anneal;
mod coarsen;
mod frugal;
mod list;
mod pool;
mod problem;
mod thrift;
mod timing;

pub use pool::Pool;
pub use problem::{Edge, Job, Mode, Problem, Routes, Solution, Temp, lane, transfer_ns};
pub use thrift::spare;

use super::{Effort, Objective};
use anneal::{Budget, Judge, anneal};
use coarsen::Clusters;
use list::Advice;
use problem::Tails;
use timing::{LATENESS_WEIGHT, Timer};

/// Annealing starts afresh after about this many moves for each job, as more do little good.
const MOVES_PER_JOB: u64 = 2000;
const MOST_RUNS: u64 = 16;

/// A graph is big if it has this many jobs, and too few moves for one whole run of annealing.
const BIG: u64 = 64;

/// The heat of successive runs, as multiples of the usual.
const HEATS: [f64; 4] = [1.0, 2.0, 0.5, 4.0];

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

pub fn solve(problem: &Problem, goal: Goal) -> Outcome {
    let tails = problem.tails();
    let lower_bound = problem.lower_bound(&tails);
    let (mut timer, ranks) = (Timer::new(problem, &tails), list::upward_ranks(problem, false));
    let heft = list::schedule(problem, &ranks, &mut |_, _| 0);
    let mut search = Search { problem, cost: timer.full_cost(&heft), timer, best: heft, lower_bound };
    search.by_lists(&ranks, &tails);

    let exact = goal.stated || goal.effort == Effort::High || search.is_late();
    let (work, moves_per_job) = match goal.effort {
        Effort::High => (1_500_000_000, 500_000),
        Effort::Normal if exact => (80_000_000, 30_000),
        Effort::Normal => (500_000, 100),
    };
    let (work, jobs) = ((work as f64 * goal.share) as u64, problem.jobs.len() as u64);
    let moves =
        (work / problem.size()).min(moves_per_job * jobs).min(jobs.saturating_pow(4).saturating_mul(20));
    if jobs >= BIG && moves < MOVES_PER_JOB * jobs && problem.has_choice(true) {
        search.by_coarsening(&ranks);
    }
    // The model is too rough to repay a better order on one device, or the last few per cent on several.
    if moves >= 4 * jobs && (exact || problem.has_choice(true)) {
        let good_enough = if exact { lower_bound } else { lower_bound + lower_bound / 16 };
        search.by_annealing(moves, good_enough, LATENESS_WEIGHT);
        // Where lateness weighs that much, a walk cannot climb out of a valley in which it is late.
        if search.is_late() {
            search.by_annealing(moves, good_enough, 1);
        }
    }

    let Search { best: mut solution, mut timer, .. } = search;
    if goal.objective == Objective::Memory {
        solution = frugal::reorder(problem, solution, work.max((1e7 * goal.share) as u64));
    }
    timer.full_cost(&solution);
    Outcome { makespan: timer.makespan(), workers_used: timer.workers_used(), solution, lower_bound }
}

struct Search<'a> {
    problem: &'a Problem<'a>,
    timer: Timer<'a>,
    best: Solution,
    cost: u64,
    lower_bound: u64,
}

impl Search<'_> {
    fn offer(&mut self, solution: Solution) {
        let cost = self.timer.full_cost(&solution);
        if cost < self.cost {
            (self.best, self.cost) = (solution, cost);
        }
    }

    fn is_late(&mut self) -> bool {
        self.timer.full_cost(&self.best);
        self.timer.lateness() > 0
    }

    fn attempt(&mut self, ranks: &[u128], advice: &mut dyn Advice) {
        if self.cost > self.lower_bound {
            self.offer(list::schedule(self.problem, ranks, advice));
        }
    }

    /// Tries what suits a graph with far more jobs than workers: each job where it is quickest, since no
    /// worker will lack for work, and then the clusters of each level as wholes.
    fn by_coarsening(&mut self, ranks: &[u128]) {
        let problem = self.problem;
        for weight in [1, 8] {
            self.attempt(ranks, &mut |job: usize, mode: usize| weight * problem.jobs[job].modes[mode].ns);
        }
        for level in coarsen::levels(problem) {
            self.attempt(ranks, &mut Clusters::new(problem, &level));
        }
    }

    /// Tries the list schedulers that could beat HEFT on this problem.
    fn by_lists(&mut self, ranks: &[u128], tails: &Tails) {
        let (problem, jobs) = (self.problem, &self.problem.jobs);
        let mut attempt =
            |ranks: &[u128], mut penalty: &dyn Fn(usize, usize) -> u64| self.attempt(ranks, &mut penalty);
        let never = |barred: bool| if barred { u64::MAX } else { 0 };
        if problem.has_choice(true) {
            // PEFT, and its look ahead in HEFT's order.
            attempt(&list::optimistic_ranks(tails), &|job, mode| tails[job][mode]);
            attempt(ranks, &|job, mode| tails[job][mode]);
            // Everything on its first device, which needs the fewest transfers.
            attempt(ranks, &|job, mode| never(jobs[job].modes[mode].device != jobs[job].modes[0].device));
        }
        if problem.has_choice(false) {
            // Many kernels side by side on a worker each, and not one after another on all of them.
            attempt(ranks, &|job, mode| never(jobs[job].modes[mode].workers > 1));
        }
        if jobs.iter().any(|job| job.deadline.is_some()) {
            attempt(&list::upward_ranks(problem, true), &|_, _| 0);
        }
    }

    /// Spends `moves` on runs that start in turn from the best so far and from the best list schedule.
    fn by_annealing(&mut self, moves: u64, good_enough: u64, lateness_weight: u64) {
        let (problem, machine, jobs) = (self.problem, self.problem.machine, self.problem.jobs.len() as u64);
        let times = problem.jobs.iter().filter_map(|job| job.modes.iter().map(|mode| mode.ns).min());
        let delay = |&bytes| machine.links.keys().map(|link| transfer_ns(machine, link, bytes)).min();
        let delays: f64 = problem.data.iter().filter_map(delay).map(|ns| ns as f64).sum();
        // A move costs about a job and part of a transfer. The more jobs, the more ways to drift.
        let usual = times.sum::<u64>() as f64 / jobs as f64 + delays / problem.data.len().max(1) as f64 / 2.0;
        let heat = usual * (15.0 / jobs as f64).min(1.0);

        let (listed, runs) = (self.best.clone(), (moves / jobs / MOVES_PER_JOB).clamp(1, MOST_RUNS));
        for seed in 0..runs {
            if self.cost > good_enough {
                let heat = heat * HEATS[seed as usize % HEATS.len()];
                let budget = Budget { moves: moves / runs, heat, good_enough, modes: true, seed };
                let start = if seed % 2 == 0 { &self.best } else { &listed };
                self.timer.lateness_weight = lateness_weight;
                let found = anneal(problem, start.clone(), &budget, &mut self.timer);
                self.timer.lateness_weight = LATENESS_WEIGHT;
                self.offer(found);
            }
        }
    }
}
