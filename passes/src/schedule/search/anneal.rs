//! Simulated annealing over the order of jobs and the mode of each.

use super::problem::{Problem, Solution};
use crate::schedule::dice::Dice;

pub struct Budget {
    pub moves: u64,
    /// The rise in cost that a first move usually gets away with.
    pub heat: f64,
    /// A cost that ends the search.
    pub good_enough: u64,
    /// Whether modes may change, and not only the order.
    pub modes: bool,
}

/// The temperature falls by `COOLING` in each of `STAGES`, to a fiftieth in all.
const STAGES: u64 = 64;
const COOLING: f64 = 0.94;

/// Improves `start`. `cost` may give `None` for a solution that costs more than its second argument.
pub fn anneal(
    problem: &Problem,
    start: Solution,
    budget: &Budget,
    mut cost: impl FnMut(&Solution, u64) -> Option<u64>,
) -> Solution {
    let mut dice = Dice::new();
    let mut walk = Walk::new(problem, start);
    let mut current = cost(&walk.solution, u64::MAX).unwrap_or(u64::MAX);
    let mut best = (current, walk.solution.clone());
    let mut heat = budget.heat;
    for _ in 0..STAGES {
        for _ in 0..budget.moves / STAGES {
            if best.0 <= budget.good_enough {
                return best.1;
            }
            let Some(undo) = walk.step(&mut dice, budget.modes) else { continue };
            match cost(&walk.solution, current.saturating_add((heat * dice.exponential()) as u64)) {
                Some(accepted) => current = accepted,
                None => walk.undo(undo),
            }
            if current < best.0 {
                best = (current, walk.solution.clone());
            }
        }
        heat *= COOLING;
    }
    best.1
}

/// A job's position and mode before a move.
struct Undo {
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
}

impl<'a> Walk<'a> {
    fn new(problem: &'a Problem<'a>, solution: Solution) -> Walk<'a> {
        let mut positions = vec![0; solution.order.len()];
        solution.order.iter().enumerate().for_each(|(position, &job)| positions[job as usize] = position);
        let ranked = problem.jobs.windows(2).any(|pair| pair[0].priority != pair[1].priority);
        Walk { problem, solution, positions, ranked }
    }

    /// Moves one job in the order, or to another mode, or both. Gives `None` if nothing changed.
    fn step(&mut self, dice: &mut Dice, modes: bool) -> Option<Undo> {
        let job = dice.below(self.positions.len());
        let undo = Undo { job, position: self.positions[job], mode: self.solution.modes[job] };
        let choices = if modes { self.problem.jobs[job].modes.len() } else { 1 };
        let kind = if choices > 1 { dice.below(3) } else { 0 };
        if kind != 0 {
            self.solution.modes[job] =
                ((usize::from(undo.mode) + 1 + dice.below(choices - 1)) % choices) as u8;
        }
        if kind != 1 {
            let (first, last) = self.window(job);
            self.shift(job, first + dice.below(last + 1 - first));
        }
        (kind != 0 || self.positions[job] != undo.position).then_some(undo)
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

    fn undo(&mut self, undo: Undo) {
        self.shift(undo.job, undo.position);
        self.solution.modes[undo.job] = undo.mode;
    }
}
