//! Multilevel coarsening, for graphs too big for annealing to move whole neighbourhoods.
//!
//! Each level joins the clusters of the one before in pairs, along the edges whose transfers would take
//! longest. A list scheduler then places a level's clusters as wholes, and lets a job leave its cluster
//! only to gain more than the transfers cost.

use cranelift_entity::EntityRef;
use petgraph::graph::{NodeIndex, UnGraph};
use petgraph::unionfind::UnionFind;
use petgraph::visit::EdgeRef;
use rustc_hash::FxHashMap;

use super::list::Advice;
use super::problem::{Edge, Mode, Problem, transfer_ns};

/// The coarsest clusters have at most two to this power of jobs.
const MOST_LEVELS: usize = 6;

/// For each level, finest first, the cluster of each job, named by one of its jobs.
pub fn levels(problem: &Problem) -> Vec<Vec<u32>> {
    let count = problem.jobs.len();
    let mut graph = UnGraph::<(), u64>::with_capacity(count, 0);
    (0..count).for_each(|_| _ = graph.add_node(()));
    // The first and the last job stand for the host, which is no cluster's to take along.
    for (job, edges) in problem.jobs.iter().map(|job| &job.edges).enumerate().take(count - 1) {
        for &edge in edges.iter().filter(|edge| edge.from > 0) {
            graph.add_edge(NodeIndex::new(edge.from as usize), NodeIndex::new(job), delay(problem, edge));
        }
    }
    let (mut clusters, mut levels) = (UnionFind::<u32>::new(count), Vec::new());
    while levels.len() < MOST_LEVELS {
        let mut edges: Vec<_> = graph.edge_references().filter(|edge| *edge.weight() > 0).collect();
        edges.sort_by_key(|edge| (std::cmp::Reverse(*edge.weight()), edge.source(), edge.target()));
        let mut matched = vec![false; count];
        for edge in &edges {
            let [a, b] = [edge.source(), edge.target()].map(NodeIndex::index);
            if !matched[a] && !matched[b] {
                (matched[a], matched[b]) = (true, true);
                clusters.union(a as u32, b as u32);
            }
        }
        if edges.is_empty() {
            break;
        }
        let level = clusters.clone().into_labeling();
        let mut between: FxHashMap<[u32; 2], u64> = FxHashMap::default();
        for edge in edges {
            let [a, b] = [edge.source(), edge.target()].map(|end| level[end.index()]);
            *between.entry([a.min(b), a.max(b)]).or_default() += edge.weight();
        }
        graph.clear_edges();
        graph.extend_with_edges(
            between.into_iter().filter(|([a, b], _)| a != b).map(|([a, b], ns)| (a, b, ns)),
        );
        levels.push(level);
    }
    levels
}

/// The least that an edge's data take over any link.
fn delay(problem: &Problem, edge: Edge) -> u64 {
    let (machine, Some(datum)) = (problem.machine, edge.datum) else { return 0 };
    machine
        .links
        .keys()
        .map(|link| transfer_ns(machine, link, problem.data[datum as usize]))
        .min()
        .unwrap_or(0)
}

/// Steers a list scheduler to keep one level's clusters whole.
pub struct Clusters<'a> {
    problem: &'a Problem<'a>,
    level: &'a [u32],
    /// For each cluster and device, the time that its jobs take there, or elsewhere if they cannot.
    times: Vec<u64>,
    /// The mode of each cluster's first job, once that is placed.
    homes: Vec<Option<Mode>>,
}

impl<'a> Clusters<'a> {
    pub fn new(problem: &'a Problem<'a>, level: &'a [u32]) -> Clusters<'a> {
        let devices = problem.machine.devices.len();
        let mut times = vec![0; level.len() * devices];
        for (job, &cluster) in problem.jobs.iter().zip(level) {
            let slowest = job.modes.iter().map(|mode| mode.ns).max().unwrap_or(0);
            for (device, time) in times[cluster as usize * devices..][..devices].iter_mut().enumerate() {
                let there = job.modes.iter().filter(|mode| mode.device.index() == device);
                *time += there.map(|mode| mode.ns).min().unwrap_or(slowest);
            }
        }
        Clusters { problem, level, times, homes: vec![None; level.len()] }
    }
}

impl Advice for Clusters<'_> {
    fn penalty(&self, job: usize, mode: usize) -> u64 {
        let (problem, cluster) = (self.problem, self.level[job] as usize);
        let mode = problem.jobs[job].modes[mode];
        let Some(home) = self.homes[cluster] else {
            return self.times[cluster * problem.machine.devices.len() + mode.device.index()];
        };
        let within =
            problem.users[job].iter().filter(|edge| self.level[edge.from as usize] as usize == cluster);
        mode.ns + within.map(|&edge| problem.delay(edge, mode.memory, home.memory)).sum::<u64>()
    }

    fn placed(&mut self, job: usize, mode: Mode) {
        self.homes[self.level[job] as usize].get_or_insert(mode);
    }
}
