//! Times a solution: each job in turn starts as soon as its data and its workers allow.

use cranelift_entity::EntityRef;
use tegula_ir::machine::MemoryId;

use super::anneal::Judge;
use super::pool::Pool;
use super::problem::{Problem, Solution, Tails, transfer_ns};

pub const LATENESS_WEIGHT: u64 = 64;

const NOT_THERE: u64 = u64::MAX;

/// A job as the solution last timed runs it.
#[derive(Clone, Copy, Default)]
struct Slot {
    end: u64,
    ns: u64,
    memory: u16,
    device: u16,
    workers: u32,
}

pub struct Timer<'a> {
    problem: &'a Problem<'a>,
    tails: &'a Tails,
    devices: Vec<Pool>,
    /// Each job's edges, as the earlier job and the row of `delays` for its data. One list, for speed.
    edges: Vec<(u32, u32)>,
    first_edges: Vec<usize>,
    /// A row for no data and then one for each datum, holding 0 and then its time over each link.
    delays: Vec<u64>,
    links: Links,
    deadlines: Vec<(usize, u64)>,
    /// A nanosecond past a deadline counts as this many of makespan.
    pub lateness_weight: u64,
    has_guests: bool,
    slots: Vec<Slot>,
    /// The slots of the solution last accepted.
    accepted: Vec<Slot>,
}

enum Links {
    /// No link has a limit and every route is one hop. This is the column of `delays` for each route.
    Free(Vec<usize>),
    Shared {
        lanes: Vec<Pool>,
        /// When each row's data reached each memory, and which entries are set.
        arrivals: Vec<u64>,
        arrived: Vec<usize>,
    },
}

impl<'a> Timer<'a> {
    pub fn new(problem: &'a Problem<'a>, tails: &'a Tails) -> Timer<'a> {
        let (machine, jobs) = (problem.machine, &problem.jobs);
        let memories = || machine.memories.keys();
        let column =
            |from, to| if from == to { Some(0) } else { machine.link(from, to).map(|link| link.index() + 1) };
        let columns: Option<Vec<_>> =
            memories().flat_map(|from| memories().map(move |to| column(from, to))).collect();
        let links = match columns.filter(|_| machine.links.values().all(|link| link.channels == 0)) {
            Some(columns) => Links::Free(columns),
            None => Links::Shared {
                lanes: Pool::of_lanes(machine),
                arrivals: vec![NOT_THERE; (problem.data.len() + 1) * machine.memories.len()],
                arrived: Vec::new(),
            },
        };
        let mut delays = vec![0; machine.links.len() + 1];
        for &bytes in &problem.data {
            delays.push(0);
            delays.extend(machine.links.keys().map(|link| transfer_ns(machine, link, bytes)));
        }
        let (mut edges, mut first_edges) = (Vec::new(), vec![0]);
        for job in jobs {
            edges.extend(job.edges.iter().map(|edge| (edge.from, edge.datum.map_or(0, |datum| datum + 1))));
            first_edges.push(edges.len());
        }
        Timer {
            problem,
            tails,
            devices: Pool::of_devices(machine),
            edges,
            first_edges,
            delays,
            links,
            deadlines: jobs.iter().enumerate().filter_map(|(at, job)| Some((at, job.deadline?))).collect(),
            lateness_weight: LATENESS_WEIGHT,
            has_guests: jobs.iter().any(|job| !job.guests.is_empty()),
            slots: vec![Slot::default(); jobs.len()],
            accepted: vec![Slot::default(); jobs.len()],
        }
    }

    /// Times the jobs from position `from` on, and gives up as soon as the makespan must pass `limit`.
    fn time(&mut self, solution: &Solution, mut from: usize, limit: u64) -> Option<()> {
        self.devices.iter_mut().for_each(Pool::clear);
        if let Links::Shared { lanes, arrivals, arrived } = &mut self.links {
            lanes.iter_mut().for_each(Pool::clear);
            arrived.drain(..).for_each(|entry| arrivals[entry] = NOT_THERE);
            from = 0;
        }
        let from = if self.has_guests { 0 } else { from };
        for &job in &solution.order[..from] {
            let slot = self.slots[job as usize];
            self.devices[usize::from(slot.device)].book(slot.end - slot.ns, slot.workers, slot.ns, |_| {});
        }
        for &job in &solution.order[from..] {
            let (job, choice) = (job as usize, usize::from(solution.modes[job as usize]));
            let mode = self.problem.jobs[job].modes[choice];
            let ready = self.ready(job, mode.memory);
            let guests = self.problem.jobs[job].guests_in(&mode);
            let end = Pool::with_guests(&mut self.devices, guests, ready, |devices, ready| {
                devices[mode.device.index()].book(ready, mode.workers, mode.ns, |_| {})
            });
            if end + self.tails[job][choice] > limit {
                return None;
            }
            let (memory, device) = (mode.memory.index() as u16, mode.device.index() as u16);
            self.slots[job] = Slot { end, ns: mode.ns, memory, device, workers: mode.workers };
        }
        Some(())
    }

    /// The end of the last job of an unfinished order, unless the makespan must then pass `limit`. The
    /// jobs before it must be those last timed.
    pub fn extend(&mut self, partial: &Solution, limit: u64) -> Option<u64> {
        let last = partial.order.len() - 1;
        self.time(partial, last, limit).map(|()| self.slots[partial.order[last] as usize].end)
    }

    /// When all that `job` waits for is in `memory`.
    #[inline]
    fn ready(&mut self, job: usize, memory: MemoryId) -> u64 {
        let (memories, width) = (self.problem.machine.memories.len(), self.problem.machine.links.len() + 1);
        let edges = self.edges[self.first_edges[job]..self.first_edges[job + 1]].iter();
        let sources = edges.map(|&(from, row)| (self.slots[from as usize], row as usize));
        match &mut self.links {
            Links::Free(columns) => {
                let columns = &columns[memory.index() * memories..];
                let arrival = |(from, row): (Slot, usize)| {
                    from.end + self.delays[row * width + columns[usize::from(from.memory)]]
                };
                sources.map(arrival).fold(0, u64::max)
            }
            Links::Shared { lanes, arrivals, arrived } => {
                let arrival = |(from, row): (Slot, usize)| {
                    let route = self.problem.routes.between(MemoryId::new(from.memory.into()), memory);
                    route.iter().filter(|_| row > 0).fold(from.end, |sent, hop| {
                        let entry = row * memories + hop.to.index();
                        if arrivals[entry] == NOT_THERE {
                            let ns = self.delays[row * width + hop.link.index() + 1];
                            arrivals[entry] = lanes[hop.lane].book(sent, 1, ns, |_| {});
                            arrived.push(entry);
                        }
                        arrivals[entry]
                    })
                };
                sources.map(arrival).fold(0, u64::max)
            }
        }
    }

    /// Of the solution last accepted.
    pub fn makespan(&self) -> u64 {
        self.slots.last().map_or(0, |slot| slot.end)
    }

    pub fn lateness(&self) -> u64 {
        self.deadlines
            .iter()
            .map(|&(job, due)| self.slots[job].end.saturating_sub(due))
            .fold(0, u64::saturating_add)
    }

    pub fn workers_used(&self) -> Vec<u32> {
        self.devices.iter().map(Pool::used).collect()
    }
}

impl Judge for Timer<'_> {
    /// The makespan, plus a penalty for missed deadlines.
    fn cost(&mut self, solution: &Solution, from: usize, limit: u64) -> Option<u64> {
        let timed = self.time(solution, from, limit);
        let cost = timed
            .map(|()| self.makespan().saturating_add(self.lateness().saturating_mul(self.lateness_weight)));
        let cost = cost.filter(|&cost| cost <= limit);
        match cost {
            Some(_) => self.accepted.copy_from_slice(&self.slots),
            None => self.slots.copy_from_slice(&self.accepted),
        }
        cost
    }

    /// The critical path: from the end, back through whatever made each job start when it did.
    fn culprits(&self, solution: &Solution) -> Vec<u32> {
        let width = self.problem.machine.links.len() + 1;
        let mut order = solution.order.iter().rev().copied();
        let last = order.next();
        let cause = |&job: &u32| {
            let (job, slot) = (job as usize, self.slots[job as usize]);
            let arrival = |&&(from, row): &&(u32, u32)| {
                let source = self.slots[from as usize];
                let [from, to] = [source, slot].map(|slot| MemoryId::new(slot.memory.into()));
                let hops = self.problem.routes.between(from, to).iter();
                source.end
                    + hops.map(|hop| self.delays[row as usize * width + hop.link.index() + 1]).sum::<u64>()
            };
            let edges = &self.edges[self.first_edges[job]..self.first_edges[job + 1]];
            let latest = edges.iter().max_by_key(arrival).map(|edge| edge.0);
            let in_the_way = |other: Slot| other.device == slot.device && other.end == slot.end - slot.ns;
            order.find(|&other| in_the_way(self.slots[other as usize]) || Some(other) == latest)
        };
        std::iter::successors(last, cause).collect()
    }
}
