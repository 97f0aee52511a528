//! Times a solution: each job in turn starts as soon as its data and its workers allow.

use cranelift_entity::EntityRef;
use tegula_ir::machine::MemoryId;

use super::pool::Pool;
use super::problem::{Problem, Solution, transfer_ns};

/// A nanosecond past a deadline counts as this many of makespan.
const LATENESS_WEIGHT: u64 = 64;

const NOT_THERE: u64 = u64::MAX;

pub struct Timer<'a> {
    problem: &'a Problem<'a>,
    devices: Vec<Pool>,
    lanes: Vec<Pool>,
    /// The time of each datum over each link.
    crossings: Vec<u64>,
    /// When each datum reached each memory, and which entries are set.
    arrivals: Vec<u64>,
    arrived: Vec<usize>,
    /// Whether transfers are independent: no link has a limit, and every route is one hop.
    independent: bool,
    /// Each job's end and memory.
    pub ends: Vec<(u64, MemoryId)>,
}

impl<'a> Timer<'a> {
    pub fn new(problem: &'a Problem<'a>) -> Timer<'a> {
        let machine = problem.machine;
        let crossings = |&bytes| machine.links.keys().map(move |link| transfer_ns(machine, link, bytes));
        let memories = machine.memories.len();
        Timer {
            problem,
            devices: Pool::of_devices(machine),
            lanes: Pool::of_lanes(machine),
            crossings: problem.data.iter().flat_map(crossings).collect(),
            arrivals: vec![NOT_THERE; problem.data.len() * memories],
            arrived: Vec::new(),
            independent: machine.links.values().all(|link| link.channels == 0)
                && machine.links.len() == memories * (memories - 1) / 2,
            ends: vec![(0, machine.host()); problem.jobs.len()],
        }
    }

    /// The makespan plus a penalty for missed deadlines, or `None` as soon as that must pass `limit`.
    pub fn cost(
        &mut self,
        solution: &Solution,
        limit: u64,
        tail: impl Fn(usize, usize) -> u64,
    ) -> Option<u64> {
        self.devices.iter_mut().for_each(Pool::clear);
        if !self.independent {
            self.lanes.iter_mut().for_each(Pool::clear);
            self.arrived.drain(..).for_each(|entry| self.arrivals[entry] = NOT_THERE);
        }
        let (mut makespan, mut lateness) = (0, 0u64);
        for &at in &solution.order {
            let (job, choice) = (&self.problem.jobs[at as usize], usize::from(solution.modes[at as usize]));
            let mode = job.modes[choice];
            let mut ready = 0;
            for edge in &job.edges {
                let (end, memory) = self.ends[edge.from as usize];
                ready = ready.max(match edge.datum {
                    Some(datum) if memory != mode.memory => {
                        self.send(datum as usize, end, memory, mode.memory)
                    }
                    _ => end,
                });
            }
            let end = self.devices[mode.device.index()].book(ready, mode.workers, mode.ns, |_| {});
            if end + tail(at as usize, choice) > limit {
                return None;
            }
            self.ends[at as usize] = (end, mode.memory);
            makespan = makespan.max(end);
            lateness = job.deadline.map_or(lateness, |due| lateness.saturating_add(end.saturating_sub(due)));
        }
        Some(makespan.saturating_add(lateness.saturating_mul(LATENESS_WEIGHT))).filter(|&cost| cost <= limit)
    }

    pub fn full_cost(&mut self, solution: &Solution) -> u64 {
        self.cost(solution, u64::MAX, |_, _| 0).unwrap_or(u64::MAX)
    }

    #[inline]
    fn send(&mut self, datum: usize, mut time: u64, from: MemoryId, to: MemoryId) -> u64 {
        let machine = self.problem.machine;
        for hop in self.problem.routes.between(from, to) {
            let ns = self.crossings[datum * machine.links.len() + hop.link.index()];
            if self.independent {
                return time + ns;
            }
            let entry = datum * machine.memories.len() + hop.to.index();
            if self.arrivals[entry] == NOT_THERE {
                self.arrivals[entry] = self.lanes[hop.lane].book(time, 1, ns, |_| {});
                self.arrived.push(entry);
            }
            time = self.arrivals[entry];
        }
        time
    }

    /// Of the solution last timed.
    pub fn makespan(&self) -> u64 {
        self.ends.iter().map(|end| end.0).max().unwrap_or(0)
    }

    pub fn meets_deadlines(&self) -> bool {
        self.problem.jobs.iter().zip(&self.ends).all(|(job, end)| job.deadline.is_none_or(|due| end.0 <= due))
    }

    pub fn workers_used(&self) -> Vec<u32> {
        self.devices.iter().map(Pool::used).collect()
    }
}
