//! Poses each list of tasks as a scheduling problem, and solves it.

use cranelift_entity::EntityRef;
use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::{SmallVec, smallvec};
use tegula_ir::machine::DeviceId;
use tegula_ir::schedule::{Action, Role};

use super::hazards::Hazards;
use super::modes::{Site, Variant};
use super::search::{self, Edge, Goal, Job, Mode, Problem, Temp};
use super::storage::{Place, StorageId};
use super::task::Task;
use super::{Objective, Planner, energy};

/// How some tasks are to be run.
#[derive(Clone)]
pub struct Placement {
    pub site: Site,
    /// Each task's index and its variant, in the order in which they take workers and links.
    pub order: Vec<(usize, Variant)>,
    pub makespan: u64,
    pub lower_bound: u64,
    /// By device.
    pub workers_used: Vec<u32>,
}

/// The job that stands for all that came before the tasks. One for all that follows comes last.
const SOURCE: u32 = 0;

impl Planner<'_> {
    /// `tasks` find their data in the site's memory and leave there what they write, except in the
    /// temporaries for which `local` is true.
    pub(super) fn place(&self, tasks: &[Task], site: Site, local: &dyn Fn(StorageId) -> bool) -> Placement {
        let mut variants = self.variants(tasks, site);
        let problem = self.pose(tasks, &variants, site, local);
        let goal = Goal {
            objective: self.options.objective,
            effort: self.options.effort,
            stated: tasks.iter().any(|task| task.attrs.cost.is_some()),
            share: tasks.len() as f64 / self.task_count.max(1) as f64,
        };
        let mut outcome = search::solve(&problem, goal);
        if goal.objective == Objective::Energy && site.is_timed() {
            let mut joules = vec![vec![0.0]];
            for (task, variants) in tasks.iter().zip(&mut variants) {
                energy::add_levels(task, variants, self.machine);
                joules.push(
                    variants.iter().map(|variant| energy::joules(task, variant, self.machine)).collect(),
                );
            }
            joules.push(vec![0.0]);
            outcome = search::spare(&self.pose(tasks, &variants, site, local), outcome, &joules, goal);
        }
        let jobs = outcome.solution.order.iter().map(|&job| job as usize);
        let order = jobs.filter(|job| (1..=tasks.len()).contains(job)).map(|job| {
            let chosen = usize::from(outcome.solution.modes[job]);
            (job - 1, self.choose(std::mem::take(&mut variants[job - 1]), chosen))
        });
        Placement {
            site,
            order: order.collect(),
            makespan: outcome.makespan,
            lower_bound: outcome.lower_bound,
            workers_used: outcome.workers_used,
        }
    }

    fn pose(
        &self,
        tasks: &[Task],
        variants: &[Vec<Variant>],
        site: Site,
        local: &dyn Fn(StorageId) -> bool,
    ) -> Problem<'_> {
        let edge_of_block = |edges, deadline| Job {
            modes: smallvec![Mode {
                device: self.machine.host_cpu(),
                memory: site.memory,
                workers: 0,
                ns: 0
            }],
            edges,
            guests: Vec::new(),
            priority: i32::MIN,
            deadline,
        };
        let mut flow =
            DataFlow { planner: self, site, local, hazards: Hazards::default(), data: IndexMap::default() };
        let mut jobs = vec![edge_of_block(Vec::new(), None)];
        let mut last_assert = None;
        for (task, variants) in tasks.iter().zip(variants) {
            let job = jobs.len() as u32;
            let mut edges = flow.edges(job, &task.reads, &task.writes);
            if task.asserts() {
                edges.extend(last_assert.replace(job).map(|from| Edge { from, datum: None }));
            }
            edges.sort_by_key(|edge| (edge.from, edge.datum.is_none(), edge.datum));
            edges.dedup_by(|next, kept| {
                next.from == kept.from && (next.datum.is_none() || next.datum == kept.datum)
            });
            let modes: SmallVec<_> = variants.iter().map(|variant| variant.mode).collect();
            let deadline =
                task.deadline().filter(|_| site.is_timed()).map(|(ns, _)| ns.saturating_sub(self.margin_ns));
            jobs.push(Job {
                modes,
                edges,
                guests: self.guests(task, &variants[0]),
                priority: task.priority(),
                deadline,
            });
        }

        let sink = jobs.len() as u32;
        let exported = tasks.iter().flat_map(|task| &task.writes).filter(|place| !local(place.storage));
        let exported: IndexSet<Place, FxBuildHasher> = exported.copied().collect();
        let mut edges = flow.edges(sink, &Vec::from_iter(exported), &[]);
        let deadlines: Option<Vec<u64>> =
            edges.iter().map(|edge| jobs[edge.from as usize].deadline).collect();
        let mut awaited = vec![false; jobs.len()];
        jobs.iter()
            .flat_map(|job| &job.edges)
            .chain(&edges)
            .for_each(|edge| awaited[edge.from as usize] = true);
        edges.extend((0..sink).filter(|&job| !awaited[job as usize]).map(|from| Edge { from, datum: None }));
        let all_due = jobs[1..].iter().all(|job| job.deadline.is_some());
        jobs.push(edge_of_block(edges, deadlines.filter(|_| all_due).and_then(|due| due.into_iter().max())));

        let data = flow.data.into_values().collect();
        let temps =
            if self.options.objective == Objective::Memory { self.temps(tasks, local) } else { Vec::new() };
        Problem::new(self.machine, self.routes, jobs, data, temps)
    }

    /// The other devices that the steps of a branch or a loop use.
    fn guests(&self, task: &Task, variant: &Variant) -> Vec<DeviceId> {
        let is_guest = |device: &DeviceId| {
            !matches!(task.action, Action::Call(_))
                && *device != variant.mode.device
                && variant.bodies.iter().any(|body| body.workers_used[device.index()] > 0)
        };
        self.machine.devices.keys().filter(is_guest).collect()
    }

    fn temps(&self, tasks: &[Task], local: &dyn Fn(StorageId) -> bool) -> Vec<Temp> {
        let (mut temps, mut index) = (Vec::new(), FxHashMap::default());
        for (task, job) in tasks.iter().zip(1..) {
            for place in task.reads.iter().chain(&task.writes).filter(|place| local(place.storage)) {
                let at = *index.entry(place.storage).or_insert_with(|| {
                    temps.push(Temp { bytes: self.storages[place.storage].length.most, users: Vec::new() });
                    temps.len() - 1
                });
                if temps[at].users.last() != Some(&job) {
                    temps[at].users.push(job);
                }
            }
        }
        temps
    }
}

/// Finds which job's data each read needs.
struct DataFlow<'a> {
    planner: &'a Planner<'a>,
    site: Site,
    local: &'a dyn Fn(StorageId) -> bool,
    hazards: Hazards,
    /// The bytes of what each job wrote in each place.
    data: IndexMap<(u32, Place), u64, FxBuildHasher>,
}

impl DataFlow<'_> {
    /// What the next job waits for.
    fn edges(&mut self, job: u32, reads: &[Place], writes: &[Place]) -> Vec<Edge> {
        let (storages, moves) = (self.planner.storages, self.planner.machine.memories.len() > 1);
        let mut edges = Vec::new();
        let others = self.hazards.step(job, reads.iter().copied(), writes.iter().copied(), |part, writer| {
            let storage = &storages[part.storage];
            let blank = (self.local)(part.storage) || (self.site.outermost && starts_blank(&storage.role));
            let arrives = moves && !storage.is_fixed() && !blank;
            let Some(from) = writer.or(arrives.then_some(SOURCE)) else { return };
            let datum = moves.then(|| self.data.insert_full((from, part), storages.bytes(part)).0 as u32);
            edges.push(Edge { from, datum });
        });
        edges.extend(others.into_iter().map(|from| Edge { from, datum: None }));
        edges
    }
}

/// Whether a run finds nothing of use in a buffer.
pub fn starts_blank(role: &Role) -> bool {
    matches!(role, Role::Output(_) | Role::NextState(_) | Role::Temp { .. })
}
