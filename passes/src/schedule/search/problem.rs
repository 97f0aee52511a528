//! A scheduling problem: jobs, the ways to run each, and the data that pass between them.

use cranelift_entity::EntityRef;
use smallvec::{SmallVec, smallvec};
use tegula_ir::machine::{DeviceId, LinkId, Machine, MemoryId};

use crate::schedule::cost::LONGEST_NS;

/// One way to run a job.
#[derive(Clone, Copy, Debug)]
pub struct Mode {
    pub device: DeviceId,
    pub memory: MemoryId,
    pub workers: u32,
    pub ns: u64,
}

/// A job that another waits for.
#[derive(Clone, Copy)]
pub struct Edge {
    pub from: u32,
    /// The data that must then reach the reader's memory, as an index of [`Problem::data`].
    pub datum: Option<u32>,
}

pub struct Job {
    pub modes: SmallVec<[Mode; 2]>,
    /// From earlier jobs.
    pub edges: Vec<Edge>,
    /// Other devices, of which it holds every worker while it runs on the device of its first mode.
    pub guests: Vec<DeviceId>,
    pub priority: i32,
    pub deadline: Option<u64>,
}

impl Job {
    #[inline]
    pub fn guests_in(&self, mode: &Mode) -> &[DeviceId] {
        if self.guests.is_empty() || mode.device != self.modes[0].device { &[] } else { &self.guests }
    }
}

/// Storage that is needed from the first of its users to the last.
pub struct Temp {
    pub bytes: u64,
    pub users: Vec<u32>,
}

/// One crossing of a link.
#[derive(Clone, Copy)]
pub struct Hop {
    pub link: LinkId,
    pub to: MemoryId,
    /// Numbers the link and its direction.
    pub lane: usize,
}

/// How data get from each memory to each other.
pub struct Routes {
    memories: usize,
    hops: Vec<SmallVec<[Hop; 2]>>,
}

impl Routes {
    pub fn new(machine: &Machine) -> Routes {
        let hop = |from, to| {
            let link = machine.link(from, to)?;
            Some(Hop { link, to, lane: lane(machine, link, to) })
        };
        let host = machine.host();
        let route = |from, to| match hop(from, to) {
            _ if from == to => SmallVec::new(),
            Some(direct) => smallvec![direct],
            None => hop(from, host).into_iter().chain(hop(host, to)).collect(),
        };
        let memories = || machine.memories.keys();
        let hops = memories().flat_map(|from| memories().map(move |to| route(from, to))).collect();
        Routes { memories: machine.memories.len(), hops }
    }

    pub fn between(&self, from: MemoryId, to: MemoryId) -> &[Hop] {
        &self.hops[from.index() * self.memories + to.index()]
    }
}

pub fn lane(machine: &Machine, link: LinkId, to: MemoryId) -> usize {
    2 * link.index() + usize::from(machine.links[link].between[0] == to)
}

pub fn transfer_ns(machine: &Machine, link: LinkId, bytes: u64) -> u64 {
    machine.links[link].transfer_ns(bytes).min(LONGEST_NS)
}

/// A time for each job and mode.
pub type Tails = Vec<SmallVec<[u64; 4]>>;

pub struct Problem<'a> {
    pub machine: &'a Machine,
    pub routes: &'a Routes,
    /// Each after those that it waits for. The first and the last take no time and no worker, and the
    /// last waits, directly or not, for all others.
    pub jobs: Vec<Job>,
    /// The bytes of each datum. One that has reached a memory serves all of its readers there.
    pub data: Vec<u64>,
    pub temps: Vec<Temp>,
    /// The edges out of each job, with `from` naming the job at the far end.
    pub users: Vec<Vec<Edge>>,
}

/// An order of the jobs, each after those that it waits for, and the index of each job's mode.
#[derive(Clone, Default)]
pub struct Solution {
    pub order: Vec<u32>,
    pub modes: Vec<u8>,
}

impl<'a> Problem<'a> {
    /// Passes each job's priority on to all that it waits for.
    pub fn new(
        machine: &'a Machine,
        routes: &'a Routes,
        mut jobs: Vec<Job>,
        data: Vec<u64>,
        temps: Vec<Temp>,
    ) -> Problem<'a> {
        let mut users = vec![Vec::new(); jobs.len()];
        for at in (0..jobs.len()).rev() {
            let (earlier, [job, ..]) = jobs.split_at_mut(at) else { continue };
            for edge in &job.edges {
                users[edge.from as usize].push(Edge { from: at as u32, ..*edge });
                let source = &mut earlier[edge.from as usize];
                source.priority = source.priority.max(job.priority);
            }
        }
        Problem { machine, routes, jobs, data, temps, users }
    }

    pub fn mode(&self, solution: &Solution, job: usize) -> Mode {
        self.jobs[job].modes[usize::from(solution.modes[job])]
    }

    /// How long an edge's data take between memories, on idle links.
    pub fn delay(&self, edge: Edge, from: MemoryId, to: MemoryId) -> u64 {
        let Some(datum) = edge.datum else { return 0 };
        let hops = self.routes.between(from, to).iter();
        hops.map(|hop| transfer_ns(self.machine, hop.link, self.data[datum as usize])).sum()
    }

    /// Whether some job has modes on two devices, or else, two modes on one.
    pub fn has_choice(&self, of_device: bool) -> bool {
        let mut pairs = self.jobs.iter().flat_map(|job| job.modes.windows(2));
        pairs.any(|pair| (pair[0].device != pair[1].device) == of_device)
    }

    /// Jobs plus edges: the work of timing one solution.
    pub fn size(&self) -> u64 {
        self.jobs.iter().map(|job| 1 + job.edges.len() as u64).sum()
    }

    /// For each job and mode, the least time from the job's end to the end of all, if no device or link
    /// were ever busy. This is the optimistic cost table of PEFT.
    pub fn tails(&self) -> Tails {
        let mut tails: Tails = vec![SmallVec::new(); self.jobs.len()];
        for (at, job) in self.jobs.iter().enumerate().rev() {
            let through = |mode: &Mode, edge: Edge| {
                let next = self.jobs[edge.from as usize].modes.iter().zip(&tails[edge.from as usize]);
                next.map(|(next, tail)| self.delay(edge, mode.memory, next.memory) + next.ns + tail).min()
            };
            let tail =
                |mode| self.users[at].iter().filter_map(|&edge| through(mode, edge)).max().unwrap_or(0);
            tails[at] = job.modes.iter().map(tail).collect();
        }
        tails
    }

    /// A makespan that no solution can beat: the longest path, or the work over the workers.
    pub fn lower_bound(&self, tails: &Tails) -> u64 {
        let path = |(job, tails): (&Job, &SmallVec<[u64; 4]>)| {
            job.modes.iter().zip(tails).map(|(mode, tail)| mode.ns + tail).min()
        };
        let longest = self.jobs.iter().zip(tails).filter_map(path).max().unwrap_or(0);

        let mut pinned = vec![0u128; self.machine.devices.len()];
        let mut used = vec![false; pinned.len()];
        let mut all = 0;
        for job in &self.jobs {
            let areas = job.modes.iter().map(|mode| u128::from(mode.ns) * u128::from(mode.workers));
            let (least, device) = (areas.min().unwrap_or(0), job.modes[0].device);
            all += least;
            job.modes
                .iter()
                .filter(|mode| mode.workers > 0)
                .for_each(|mode| used[mode.device.index()] = true);
            if job.modes.iter().all(|mode| mode.device == device) {
                pinned[device.index()] += least;
            }
        }
        let workers = || self.machine.devices.values().map(|device| u128::from(device.workers));
        let usable: u128 = workers().zip(used).filter(|(_, used)| *used).map(|(workers, _)| workers).sum();
        let each = pinned.into_iter().zip(workers()).map(|(area, workers)| area / workers);
        longest.max(each.fold(all / usable.max(1), u128::max) as u64)
    }
}
