//! Trades a solution's slack for energy: greedily first, then by annealing, and for a few jobs by branch
//! and bound.

use std::collections::VecDeque;

use super::anneal::{Budget, Judge, anneal};
use super::problem::{Problem, Solution};
use super::timing::Timer;
use super::{Effort, Goal, Outcome};

/// The cost of the energy that the first solution takes.
const WHOLE: f64 = 1e12;

/// Of two solutions of equal energy the quicker wins: the first one's makespan costs this.
const HASTE: f64 = WHOLE / 1e6;

/// In successive runs, being late by the first solution's whole makespan costs this many [`WHOLE`]s.
/// A walk that may be a little late can pass between solutions that no single move joins.
const TARDINESS: [f64; 4] = [8.0, 2.0, 32.0, 1.0];

/// With more jobs than this, branch and bound would spend its budget on the last few.
const FEW_JOBS: u64 = 14;

/// The solution that takes the least energy with no job late. `fastest` is where the search starts, and
/// its answer if that is late itself. `joules` has an entry for each job and mode.
pub fn spare(problem: &Problem, fastest: Outcome, joules: &[Vec<f64>], goal: Goal) -> Outcome {
    let tails = problem.tails();
    let start = &fastest.solution;
    let spent: f64 = joules.iter().zip(&start.modes).map(|(joules, &mode)| joules[usize::from(mode)]).sum();
    let scaled = |joules: &f64| (joules / spent * WHOLE).min(1e3 * WHOLE) as u64;
    let mut meter = Meter {
        timer: Timer::new(problem, &tails),
        energies: joules.iter().map(|joules| joules.iter().map(scaled).collect()).collect(),
        per_ns: 1.0 / fastest.makespan.max(1) as f64,
        tardiness: TARDINESS[0],
        best: (u64::MAX, start.clone()),
    };
    if spent == 0.0 || !meter.is_on_time(start) {
        return fastest;
    }
    let (work, moves_per_job) = match goal.effort {
        Effort::High => (1_000_000_000, 40_000),
        Effort::Normal => (40_000_000, 2000),
    };
    let timings = (work as f64 * goal.share) as u64 / problem.size();
    meter.descend(problem, timings / 2);

    let jobs = problem.jobs.len() as u64;
    let moves = (timings / 2).min(moves_per_job * jobs) / TARDINESS.len() as u64;
    for (seed, tardiness) in (0..).zip(TARDINESS).filter(|_| moves >= 4 * jobs) {
        let heat = meter.best.0 as f64 / jobs as f64 * (15.0 / jobs as f64).min(1.0);
        let budget = Budget { moves, heat, good_enough: 0, modes: true, seed };
        meter.tardiness = tardiness;
        anneal(problem, meter.best.1.clone(), &budget, &mut meter);
        meter.descend(problem, moves / 8);
    }
    if jobs <= FEW_JOBS {
        Tree::new(problem, &mut meter, timings.min(10 * moves_per_job * jobs)).branch(0, 0);
    }
    let Meter { mut timer, best: (_, solution), .. } = meter;
    timer.full_cost(&solution);
    Outcome { makespan: timer.makespan(), workers_used: timer.workers_used(), solution, ..fastest }
}

struct Meter<'a> {
    timer: Timer<'a>,
    /// For each job and mode.
    energies: Vec<Vec<u64>>,
    /// One over the first solution's makespan.
    per_ns: f64,
    tardiness: f64,
    /// Of the solutions that it has met with no job late.
    best: (u64, Solution),
}

impl Meter<'_> {
    fn is_on_time(&mut self, solution: &Solution) -> bool {
        self.full_cost(solution);
        self.timer.lateness() == 0
    }

    /// Makes every change of mode that leaves all on time, starting with those that save the most for
    /// the time that they add. It tries many at once, and halves a batch that fails.
    fn descend(&mut self, problem: &Problem, timings: u64) {
        let mut current = self.best.1.clone();
        let mut changes = Vec::new();
        for (job, energies) in self.energies.iter().enumerate() {
            let (now, modes) = (usize::from(current.modes[job]), &problem.jobs[job].modes);
            for mode in (0..modes.len()).filter(|&mode| energies[mode] < energies[now]) {
                let added = modes[mode].ns.saturating_sub(modes[now].ns).max(1);
                changes.push(((energies[now] - energies[mode]) as f64 / added as f64, job, mode));
            }
        }
        changes.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut batches = VecDeque::from([&changes[..]]);
        for _ in 0..timings.max(1) {
            let Some(batch) = batches.pop_front() else { return };
            let mut changed = current.clone();
            for &(_, job, mode) in batch {
                if self.energies[job][mode] < self.energies[job][usize::from(changed.modes[job])] {
                    changed.modes[job] = mode as u8;
                }
            }
            if self.is_on_time(&changed) {
                current = changed;
            } else if batch.len() > 1 {
                batches.extend(batch.chunks(batch.len().div_ceil(2)));
            }
        }
    }
}

impl Judge for Meter<'_> {
    fn cost(&mut self, solution: &Solution, _: usize, limit: u64) -> Option<u64> {
        let energies = self.energies.iter().zip(&solution.modes).map(|(all, &mode)| all[usize::from(mode)]);
        let energy = Some(energies.fold(0, u64::saturating_add)).filter(|&energy| energy <= limit)?;
        self.timer.full_cost(solution);
        let (makespan, lateness) = (self.timer.makespan() as f64, self.timer.lateness() as f64);
        let delay = (makespan * HASTE + lateness * self.tardiness * WHOLE) * self.per_ns;
        let cost = energy.saturating_add(delay as u64);
        if lateness == 0.0 && cost < self.best.0 {
            self.best = (cost, solution.clone());
        }
        Some(cost).filter(|&cost| cost <= limit)
    }

    fn culprits(&self, _: &Solution) -> Vec<u32> {
        Vec::new()
    }
}

/// Builds every solution that could beat the best, with its jobs in the order of their starts. A tight
/// deadline leaves only islands of solutions that are on time, which a walk may never find.
struct Tree<'a, 'm> {
    problem: &'a Problem<'a>,
    meter: &'a mut Meter<'m>,
    partial: Solution,
    /// The last deadline, if every job has one.
    horizon: u64,
    /// How many more jobs it may time.
    budget: u64,
}

impl<'a, 'm> Tree<'a, 'm> {
    fn new(problem: &'a Problem<'a>, meter: &'a mut Meter<'m>, budget: u64) -> Tree<'a, 'm> {
        let inner = &problem.jobs[1..problem.jobs.len() - 1];
        let horizon = inner.iter().map(|job| job.deadline.unwrap_or(u64::MAX)).max().unwrap_or(0);
        let partial = Solution { order: vec![0], modes: vec![0; problem.jobs.len()] };
        Tree { problem, meter, partial, horizon, budget }
    }

    /// The jobs so far have taken `spent`, and the last of them starts at `now`.
    fn branch(&mut self, spent: u64, now: u64) {
        let (jobs, order) = (&self.problem.jobs, &self.partial.order);
        let mut left: Vec<usize> = (0..jobs.len()).filter(|&job| !order.contains(&(job as u32))).collect();
        let least = |meter: &Meter, job: usize| meter.energies[job].iter().copied().min().unwrap_or(0);
        let bound = spent + left.iter().map(|&job| least(self.meter, job)).sum::<u64>();
        left.retain(|&job| jobs[job].edges.iter().all(|edge| order.contains(&edge.from)));
        let Some(priority) = left.iter().map(|&job| jobs[job].priority).max() else {
            self.meter.full_cost(&self.partial);
            return;
        };
        // A job of a lower priority comes later in the order, however early it starts.
        let now = if jobs[order[order.len() - 1] as usize].priority == priority { now } else { 0 };
        for job in left.into_iter().filter(|&job| jobs[job].priority == priority) {
            self.partial.order.push(job as u32);
            for (choice, mode) in jobs[job].modes.iter().enumerate() {
                let energy = self.meter.energies[job][choice];
                // Some way to save a thousandth must be left, or ties would all be built.
                let to_beat = self.meter.best.0 - self.meter.best.0 / 1000;
                if self.budget == 0 || bound - least(self.meter, job) + energy >= to_beat {
                    continue;
                }
                self.budget -= 1;
                self.partial.modes[job] = choice as u8;
                let end = self.meter.timer.extend(&self.partial, self.horizon);
                let is_due = |&end: &u64| jobs[job].deadline.is_none_or(|due| end <= due);
                if let Some(start) = end.filter(is_due).map(|end| end - mode.ns).filter(|&start| start >= now)
                {
                    self.branch(spent + energy, start);
                }
            }
            self.partial.order.pop();
        }
    }
}
