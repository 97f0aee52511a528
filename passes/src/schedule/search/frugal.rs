//! Orders jobs so that few bytes are needed at once.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::anneal::{Budget, Judge, anneal};
use super::problem::{Problem, Solution};

/// `solution` with its modes kept and its order changed, using up to `work` for the search.
pub fn reorder(problem: &Problem, solution: Solution, work: u64) -> Solution {
    let mut gauge = Gauge::new(problem);
    let orders = [greedy(problem), depth_first(problem), (0..problem.jobs.len() as u32).collect()];
    let mut options = vec![solution.clone()];
    options.extend(orders.map(|order| Solution { order, ..solution.clone() }));
    let best = options.into_iter().min_by_key(|option| gauge.full_cost(option)).unwrap_or(solution);

    let size = problem.size() + problem.temps.iter().map(|temp| temp.users.len() as u64).sum::<u64>();
    let bytes: u64 = problem.temps.iter().map(|temp| temp.bytes).sum();
    let budget = Budget {
        moves: (work / size).min(200 * problem.jobs.len() as u64),
        heat: bytes as f64 / problem.temps.len().max(1) as f64 / 8.0,
        good_enough: 0,
        modes: false,
        seed: 0,
    };
    anneal(problem, best, &budget, &mut gauge)
}

/// Measures the bytes in use when jobs run one at a time.
struct Gauge<'a> {
    problem: &'a Problem<'a>,
    positions: Vec<usize>,
    changes: Vec<i64>,
}

impl<'a> Gauge<'a> {
    fn new(problem: &'a Problem<'a>) -> Gauge<'a> {
        Gauge { problem, positions: vec![0; problem.jobs.len()], changes: vec![0; problem.jobs.len() + 1] }
    }
}

impl Judge for Gauge<'_> {
    fn culprits(&self, _: &Solution) -> Vec<u32> {
        Vec::new()
    }

    /// The peak, plus a little of the mean so that a move away from the peak can still be progress.
    fn cost(&mut self, solution: &Solution, _: usize, limit: u64) -> Option<u64> {
        solution
            .order
            .iter()
            .enumerate()
            .for_each(|(position, &job)| self.positions[job as usize] = position);
        self.changes.fill(0);
        for temp in &self.problem.temps {
            let positions = temp.users.iter().map(|&job| self.positions[job as usize]);
            let (first, last) =
                positions.fold((usize::MAX, 0), |(low, high), at| (low.min(at), high.max(at)));
            self.changes[first] += temp.bytes as i64;
            self.changes[last + 1] -= temp.bytes as i64;
        }
        let (mut live, mut peak, mut total) = (0, 0, 0.0);
        for change in &self.changes {
            live += change;
            peak = peak.max(live);
            total += live as f64;
        }
        Some(peak as u64 + (total / self.changes.len() as f64 / 8.0) as u64).filter(|&cost| cost <= limit)
    }
}

/// Runs, of the ready jobs, the one that adds the fewest bytes, and of those the last to become ready.
fn greedy(problem: &Problem) -> Vec<u32> {
    let mut temps_of = vec![Vec::new(); problem.jobs.len()];
    for (at, temp) in problem.temps.iter().enumerate() {
        temp.users.iter().for_each(|&job| temps_of[job as usize].push(at));
    }
    let mut left: Vec<usize> = problem.temps.iter().map(|temp| temp.users.len()).collect();
    let mut waits: Vec<usize> = problem.jobs.iter().map(|job| job.edges.len()).collect();
    let key = |job: usize, left: &[usize], when: usize| {
        let saved = temps_of[job].iter().map(|&at| {
            let temp = &problem.temps[at];
            temp.bytes as i64 * (i64::from(left[at] == 1) - i64::from(left[at] == temp.users.len()))
        });
        (saved.sum::<i64>(), when, Reverse(job))
    };
    let mut ready: BinaryHeap<_> =
        (0..waits.len()).filter(|&job| waits[job] == 0).map(|job| key(job, &left, 0)).collect();
    let (mut order, mut done) = (Vec::new(), vec![false; waits.len()]);
    while let Some((_, _, Reverse(job))) = ready.pop() {
        if std::mem::replace(&mut done[job], true) {
            continue;
        }
        order.push(job as u32);
        let mut changed = Vec::new();
        for &at in &temps_of[job] {
            left[at] -= 1;
            if left[at] == 1 {
                changed.extend(&problem.temps[at].users);
            }
        }
        for edge in &problem.users[job] {
            waits[edge.from as usize] -= 1;
            changed.push(edge.from);
        }
        let changed =
            changed.into_iter().map(|job| job as usize).filter(|&job| waits[job] == 0 && !done[job]);
        ready.extend(changed.map(|job| key(job, &left, order.len())));
    }
    order
}

/// Runs each job only when the last needs it.
fn depth_first(problem: &Problem) -> Vec<u32> {
    let (mut order, mut seen) = (Vec::new(), vec![false; problem.jobs.len()]);
    let mut stack = vec![(problem.jobs.len() as u32 - 1, 0)];
    while let Some((job, next)) = stack.pop() {
        let Some(edge) = problem.jobs[job as usize].edges.get(next) else {
            order.push(job);
            continue;
        };
        stack.push((job, next + 1));
        if !std::mem::replace(&mut seen[edge.from as usize], true) {
            stack.push((edge.from, 0));
        }
    }
    order
}
