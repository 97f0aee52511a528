//! List schedulers with insertion: HEFT, PEFT, and variants for deadlines and for many-worker devices.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

use super::pool::Pool;
use super::problem::{Edge, Job, Mode, Problem, Solution, Tails, transfer_ns};

/// Ranks are means, and this multiple of a mean of up to eight times is whole, so ties are exact.
const SCALE: u128 = 840;

/// A search for a gap gives up after this many changes of load, which keeps scheduling near linear.
const LOOKAHEAD: usize = 512;

fn mean(times: impl ExactSizeIterator<Item = u64>) -> u128 {
    let count = times.len().max(1) as u128;
    times.map(u128::from).sum::<u128>() * SCALE / count
}

/// HEFT's upward ranks: the mean time from each job's start to the end. With `deadlines`, the time to a
/// horizon far beyond the end, so that a job ranks by the latest moment at which it could start.
pub fn upward_ranks(problem: &Problem, deadlines: bool) -> Vec<u128> {
    let links = || problem.machine.links.keys();
    let mut ranks = vec![0; problem.jobs.len()];
    for (at, job) in problem.jobs.iter().enumerate().rev() {
        let through = |edge: &Edge| {
            let user = &problem.jobs[edge.from as usize];
            let apart = job.modes.iter().any(|a| user.modes.iter().any(|b| a.memory != b.memory));
            let bytes = edge.datum.filter(|_| apart).map(|datum| problem.data[datum as usize]);
            let delay =
                bytes.map(|bytes| mean(links().map(|link| transfer_ns(problem.machine, link, bytes))));
            ranks[edge.from as usize] + delay.unwrap_or(0)
        };
        let due = job.deadline.filter(|_| deadlines).map(|due| u128::from(u64::MAX - due) * SCALE);
        let tail = problem.users[at].iter().map(through).chain(due).max().unwrap_or(0);
        ranks[at] = mean(job.modes.iter().map(|mode| mode.ns)) + tail;
    }
    ranks
}

/// PEFT's ranks, from its optimistic cost table.
pub fn optimistic_ranks(tails: &Tails) -> Vec<u128> {
    tails.iter().map(|tails| mean(tails.iter().copied())).collect()
}

/// What a list scheduler weighs besides the time at which a job would end.
pub trait Advice {
    fn penalty(&self, job: usize, mode: usize) -> u64;

    fn placed(&mut self, _job: usize, _mode: Mode) {}
}

impl<F: Fn(usize, usize) -> u64> Advice for F {
    fn penalty(&self, job: usize, mode: usize) -> u64 {
        self(job, mode)
    }
}

/// Takes ready jobs by priority and then rank, and puts each in the earliest gap of the mode whose end
/// plus its penalty is least. Ties go to the earlier job and mode.
pub fn schedule(problem: &Problem, ranks: &[u128], advice: &mut dyn Advice) -> Solution {
    let (machine, jobs) = (problem.machine, &problem.jobs);
    let mut loads: Vec<Load> = machine.devices.values().map(|device| Load::new(device.workers)).collect();
    let mut links = Links { problem, lanes: Pool::of_lanes(machine), arrivals: Default::default() };
    let mut solution = Solution { order: Vec::with_capacity(jobs.len()), modes: vec![0; jobs.len()] };
    let mut times = vec![(0, 0); jobs.len()];

    let key = |at: usize| (jobs[at].priority, ranks[at], Reverse(at));
    let mut waits: Vec<usize> = jobs.iter().map(|job| job.edges.len()).collect();
    let mut ready: BinaryHeap<_> = (0..jobs.len()).filter(|&at| waits[at] == 0).map(key).collect();
    while let Some((_, _, Reverse(at))) = ready.pop() {
        let job = &jobs[at];
        let mut start_in = |mode: &Mode, book: bool| {
            let ready = links.ready(job, mode, book, |from| (times[from].1, problem.mode(&solution, from)));
            let idle_from = job.guests_in(mode).iter().map(|guest| loads[guest.index()].idle_from());
            loads[mode.device.index()].earliest(idle_from.fold(ready, u64::max), mode)
        };
        let score =
            |(choice, mode)| (start_in(mode, false) + mode.ns).saturating_add(advice.penalty(at, choice));
        let scores = job.modes.iter().enumerate().map(score).enumerate();
        let choice = scores.min_by_key(|&(_, score)| score).map_or(0, |(choice, _)| choice);
        let mode = &job.modes[choice];
        let start = start_in(mode, true);
        loads[mode.device.index()].add(start, mode);
        for &guest in job.guests_in(mode) {
            loads[guest.index()].add(start, &Mode { workers: machine.devices[guest].workers, ..*mode });
        }
        advice.placed(at, *mode);
        times[at] = (start, start + mode.ns);
        solution.modes[at] = choice as u8;
        solution.order.push(at as u32);
        for edge in &problem.users[at] {
            let user = edge.from as usize;
            waits[user] -= 1;
            if waits[user] == 0 {
                ready.push(key(user));
            }
        }
    }
    solution.order.sort_by_key(|&at| times[at as usize]);
    solution
}

/// The transfers booked so far.
struct Links<'a> {
    problem: &'a Problem<'a>,
    lanes: Vec<Pool>,
    arrivals: FxHashMap<(u32, usize), u64>,
}

impl Links<'_> {
    /// When all that `job` waits for can be in `mode`'s memory. `source` gives a job's end and mode.
    fn ready(&mut self, job: &Job, mode: &Mode, book: bool, source: impl Fn(usize) -> (u64, Mode)) -> u64 {
        let problem = self.problem;
        let mut arrival = |edge: &Edge| {
            let (mut time, from) = source(edge.from as usize);
            let Some(datum) = edge.datum else { return time };
            for hop in problem.routes.between(from.memory, mode.memory) {
                let ns = transfer_ns(problem.machine, hop.link, problem.data[datum as usize]);
                let (lane, entry) = (&mut self.lanes[hop.lane], (datum, hop.to.index()));
                time = if book {
                    *self.arrivals.entry(entry).or_insert_with(|| lane.book(time, 1, ns, |_| {}))
                } else {
                    self.arrivals.get(&entry).copied().unwrap_or(lane.earliest(time, 1) + ns)
                };
            }
            time
        };
        job.edges.iter().map(&mut arrival).max().unwrap_or(0)
    }
}

/// How many of a device's workers are idle over time.
struct Load {
    /// A time, and the count from then until the next. The last is all of them, for ever.
    idle: Vec<(u64, u32)>,
}

impl Load {
    fn new(workers: u32) -> Load {
        Load { idle: vec![(0, workers)] }
    }

    /// When the last job ends.
    fn idle_from(&self) -> u64 {
        self.idle[self.idle.len() - 1].0
    }

    fn span_at(&self, time: u64) -> usize {
        self.idle.partition_point(|span| span.0 <= time) - 1
    }

    fn earliest(&self, ready: u64, mode: &Mode) -> u64 {
        let first = self.span_at(ready);
        let gap = |from: usize, spans: usize| {
            let mut start = ready.max(self.idle[from].0);
            for (at, &(_, idle)) in self.idle.iter().enumerate().skip(from).take(spans) {
                let end = self.idle.get(at + 1).map_or(u64::MAX, |next| next.0);
                if idle < mode.workers {
                    start = end;
                } else if start + mode.ns <= end {
                    return Some(start);
                }
            }
            None
        };
        let late = self.idle.len().saturating_sub(LOOKAHEAD).max(first);
        gap(first, LOOKAHEAD).or_else(|| gap(late, LOOKAHEAD)).expect("every worker is idle in the end")
    }

    fn add(&mut self, start: u64, mode: &Mode) {
        let [from, to] = [start, start + mode.ns].map(|time| {
            let at = self.span_at(time);
            if self.idle[at].0 == time {
                return at;
            }
            self.idle.insert(at + 1, (time, self.idle[at].1));
            at + 1
        });
        self.idle[from..to].iter_mut().for_each(|span| span.1 -= mode.workers);
        for at in [to, from] {
            if at > 0 && self.idle.get(at).is_some_and(|span| span.1 == self.idle[at - 1].1) {
                self.idle.remove(at);
            }
        }
    }
}
