//! Simulated annealing over the order of jobs and the mode of each.

use tegula_ir::machine::DeviceId;

use super::problem::{Problem, Solution};
use crate::schedule::dice::Dice;

/// Says how good a solution is.
pub trait Judge {
    /// The cost of `solution`, or `None` if that is above `limit`. Its order and modes before position
    /// `from` are those of the last solution that was given a cost.
    fn cost(&mut self, solution: &Solution, from: usize, limit: u64) -> Option<u64>;

    /// The jobs most to blame for the cost of `solution`, which is the last that was given one.
    fn culprits(&self, solution: &Solution) -> Vec<u32>;

    fn full_cost(&mut self, solution: &Solution) -> u64 {
        self.cost(solution, 0, u64::MAX).unwrap_or(u64::MAX)
    }
}

pub struct Budget {
    pub moves: u64,
    /// The rise in cost that a first move usually gets away with.
    pub heat: f64,
    /// A cost that ends the search.
    pub good_enough: u64,
    /// Whether modes may change, and not only the order.
    pub modes: bool,
    pub seed: u64,
}

/// The heat falls by `COOLING` in each of `STAGES`, to a twentieth in all.
const STAGES: u64 = 64;
const COOLING: f64 = 0.954;

/// The culprits are found anew after this many moves.
const BLAME_EVERY: u64 = 16;

/// Jobs that exchange devices are at most this far apart in the order.
const NEARBY: usize = 8;

/// The best solution met on a walk from `start`.
pub fn anneal(problem: &Problem, start: Solution, budget: &Budget, judge: &mut impl Judge) -> Solution {
    let mut walk = Walk::new(problem, start, budget.seed);
    let mut current = judge.full_cost(&walk.solution);
    let mut best = (current, walk.solution.clone());
    let (mut heat, mut culprits) = (budget.heat, Vec::new());
    for _ in 0..STAGES {
        for count in 0..budget.moves / STAGES {
            if best.0 <= budget.good_enough {
                return best.1;
            }
            if count % BLAME_EVERY == 0 {
                culprits = judge.culprits(&walk.solution);
            }
            let Some(from) = walk.step(&culprits, budget.modes) else { continue };
            let limit = current.saturating_add((heat * walk.dice.exponential()) as u64);
            match judge.cost(&walk.solution, from, limit) {
                Some(accepted) => current = accepted,
                None => walk.undo(),
            }
            if current < best.0 {
                best = (current, walk.solution.clone());
            }
        }
        heat *= COOLING;
    }
    best.1
}

/// A job's position and mode before a change.
struct Change {
    job: usize,
    position: usize,
    mode: u8,
}

struct Walk<'a> {
    problem: &'a Problem<'a>,
    solution: Solution,
    positions: Vec<usize>,
    /// Whether the jobs differ in priority.
    ranked: bool,
    /// Those of the last move.
    changes: Vec<Change>,
    dice: Dice,
}

impl<'a> Walk<'a> {
    fn new(problem: &'a Problem<'a>, solution: Solution, seed: u64) -> Walk<'a> {
        let mut positions = vec![0; solution.order.len()];
        solution.order.iter().enumerate().for_each(|(position, &job)| positions[job as usize] = position);
        let inner = &problem.jobs[1..problem.jobs.len() - 1];
        let ranked = inner.windows(2).any(|pair| pair[0].priority != pair[1].priority);
        Walk { problem, solution, positions, ranked, changes: Vec::new(), dice: Dice::new(seed) }
    }

    /// Makes a random move, and gives the first position that it affects.
    fn step(&mut self, culprits: &[u32], modes: bool) -> Option<usize> {
        self.changes.clear();
        let job = if self.dice.percent(60) && !culprits.is_empty() {
            culprits[self.dice.below(culprits.len())] as usize
        } else {
            self.dice.below(self.positions.len())
        };
        let has_choice = modes && self.problem.jobs[job].modes.len() > 1;
        match if has_choice { self.dice.below(100) } else { 0 } {
            0..15 => self.reorder(job),
            15..45 => self.exchange(job),
            45..70 => self.move_with_neighbours(job),
            70..85 => self.change_mode(job),
            _ => {
                self.change_mode(job);
                self.reorder(job);
            }
        }
        self.changes.iter().map(|change| change.position.min(self.positions[change.job])).min()
    }

    fn note(&mut self, job: usize) {
        self.changes.push(Change { job, position: self.positions[job], mode: self.solution.modes[job] });
    }

    fn device(&self, job: usize) -> DeviceId {
        self.problem.mode(&self.solution, job).device
    }

    fn change_mode(&mut self, job: usize) {
        self.note(job);
        let (mode, choices) = (&mut self.solution.modes[job], self.problem.jobs[job].modes.len());
        *mode = ((usize::from(*mode) + 1 + self.dice.below(choices - 1)) % choices) as u8;
    }

    fn send(&mut self, job: usize, device: DeviceId) {
        let mode = self.problem.jobs[job].modes.iter().position(|mode| mode.device == device);
        if let Some(mode) = mode.filter(|_| self.device(job) != device) {
            self.note(job);
            self.solution.modes[job] = mode as u8;
        }
    }

    /// Exchanges devices with a job that runs at about the same time, which keeps the load even.
    fn exchange(&mut self, job: usize) {
        let position = (self.positions[job] + self.dice.below(2 * NEARBY + 1)).saturating_sub(NEARBY);
        let other = self.solution.order[position.min(self.positions.len() - 1)] as usize;
        let (here, there) = (self.device(job), self.device(other));
        self.send(job, there);
        self.send(other, here);
    }

    /// Moves a cluster grown along edges from `job`. Where transfers are dear, no one job gains alone.
    fn move_with_neighbours(&mut self, mut job: usize) {
        let here = self.device(job);
        self.change_mode(job);
        let there = self.device(job);
        loop {
            let (earlier, later) = (&self.problem.jobs[job].edges, &self.problem.users[job]);
            let pick = self.dice.below(earlier.len() + later.len());
            let next = earlier.get(pick).unwrap_or_else(|| &later[pick - earlier.len()]).from as usize;
            if self.device(next) == here {
                self.send(next, there);
                job = next;
            }
            if self.dice.percent(30) {
                return;
            }
        }
    }

    fn reorder(&mut self, job: usize) {
        let (first, last) = self.window(job);
        let to = first + self.dice.below(last + 1 - first);
        if to != self.positions[job] {
            self.note(job);
            self.shift(job, to);
        }
    }

    /// The positions that `job` may take. It passes no job of a higher priority on its way forward, and
    /// lets none of a lower one pass.
    fn window(&self, job: usize) -> (usize, usize) {
        let (jobs, here) = (&self.problem.jobs, self.positions[job]);
        let first =
            jobs[job].edges.iter().map(|edge| self.positions[edge.from as usize] + 1).max().unwrap_or(0);
        let users = self.problem.users[job].iter().map(|edge| self.positions[edge.from as usize]);
        let last = users.min().unwrap_or(jobs.len()) - 1;
        if !self.ranked {
            return (first, last);
        }
        let priority = |position: usize| jobs[self.solution.order[position] as usize].priority;
        let above = (first..here).rfind(|&position| priority(position) > priority(here));
        let below = (here + 1..=last).find(|&position| priority(position) < priority(here));
        (above.map_or(first, |position| position + 1), below.map_or(last, |position| position - 1))
    }

    fn shift(&mut self, job: usize, to: usize) {
        let from = self.positions[job];
        let (low, high) = (from.min(to), from.max(to));
        let moved = &mut self.solution.order[low..=high];
        if from < to {
            moved.rotate_left(1)
        } else {
            moved.rotate_right(1)
        }
        moved.iter().zip(low..).for_each(|(&job, position)| self.positions[job as usize] = position);
    }

    fn undo(&mut self) {
        while let Some(change) = self.changes.pop() {
            self.shift(change.job, change.position);
            self.solution.modes[change.job] = change.mode;
        }
    }
}
