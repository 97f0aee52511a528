//! Runs one phase of a plan again and again: alone or with the runtime's workers, whichever is quicker.

use std::sync::Arc;
use std::time::Instant;

use tegula_plan::{Action, NodeId};

use crate::call::Task;
use crate::error::{Error, Result};
use crate::executor::{Choice, Executor, MOST_NODES, Shape};
use crate::frame::{Flip, Frame};
use crate::memory::Pages;
use crate::outlined::Outlined;
use crate::plan::{Plan, Stage};
use crate::pool::Pool;
use crate::queues::Queues;
use crate::runtime::{Policy, Runtime};
use crate::stream::Pass;
use crate::tuning::{Aim, Tuning};
use crate::waves::Waves;

/// Runs 1, 2, 4, 8 and so on are sampled, and then one in this many. Run 0 finds its caches cold.
const SAMPLE_PERIOD: u64 = 512;

/// A run on one thread that overshoots twice its expected time by this much discredits the samples.
const SURPRISE_NS: f64 = 100_000.0;

pub(crate) struct Runner {
    pub frame: Outlined<Frame>,
    runtime: Runtime,
    priority: i32,
    lanes: usize,
    /// Made when it is first of use.
    team: Outlined<Option<Team>>,
    tuning: Outlined<Tuning>,
    /// The order of the outermost block on one thread, where that is not the schedule's.
    sequence: Option<Vec<NodeId>>,
    /// What the tuning is for, unless it is out of date.
    aim: Option<Aim>,
    shared: bool,
    /// Whether a shared run goes wave by wave, and not step by step.
    in_waves: bool,
    /// Whether ready steps go by urgency, and not in the schedule's order.
    reordered: bool,
    /// Whether it is only the samples that say that sharing is not worth while.
    doubted: bool,
    /// Since the samples were last forgotten.
    runs: u64,
    warnings: Vec<Error>,
}

struct Team {
    executor: Option<Executor>,
    waves: Option<Waves>,
    queues: Option<Queues>,
    pool: Arc<Pool>,
}

impl Drop for Team {
    fn drop(&mut self) {
        if self.pool.is_inherited() {
            std::mem::forget((self.executor.take(), self.waves.take(), self.queues.take()));
        }
    }
}

impl Runner {
    pub fn new(plan: &Plan, stage: Stage, prepared: Arc<Pages>, runtime: &Runtime) -> Result<Runner> {
        let actions = &plan.phase(stage).actions;
        // Recording a GPU's commands is work for one thread.
        let is_gpus_alone = actions.iter().any(|action| matches!(action, Action::Dispatch(_)))
            && !actions.iter().any(|action| matches!(action, Action::Kernel { .. } | Action::Call { .. }));
        let lanes = if actions.len() <= MOST_NODES && !is_gpus_alone { runtime.threads() } else { 1 };
        let frame = Outlined::from(Frame::new(plan, stage, prepared, lanes)?);
        let mut runner = Runner {
            tuning: Tuning::new(&frame).into(),
            frame,
            runtime: runtime.clone(),
            priority: 0,
            lanes,
            team: None.into(),
            sequence: None,
            aim: None,
            shared: false,
            in_waves: false,
            reordered: false,
            doubted: false,
            runs: 0,
            warnings: Vec::new(),
        };
        runner.tune()?;
        Ok(runner)
    }

    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    pub fn warnings(&self) -> &[Error] {
        &self.warnings
    }

    pub fn warnings_mut(&mut self) -> &mut Vec<Error> {
        &mut self.warnings
    }

    pub fn set_priority(&mut self, priority: i32) {
        (self.priority, *self.team, self.aim) = (priority, None, None);
    }

    pub fn set_max_threads(&mut self, threads: usize) {
        (self.lanes, *self.team, self.aim) = (threads.clamp(1, self.frame.lanes()), None, None);
    }

    /// Takes another's extern tasks, its share of the workers, and what it watches for.
    pub fn copy_options(&mut self, other: &Runner) {
        if self.frame.copy_options(&other.frame) {
            *self.team = None;
            self.forget();
        }
        let lanes = other.lanes.min(self.frame.lanes());
        if (self.priority, self.lanes) != (other.priority, lanes) {
            (self.priority, self.lanes, *self.team, self.aim) = (other.priority, lanes, None, None);
        }
    }

    /// Gives its runs a place in a stream.
    pub fn set_pass(&mut self, pass: Option<Pass>) {
        if pass.is_some() && self.sequence.is_none() {
            (*self.team, self.aim) = (None, None);
        }
        self.frame.watch.pass = pass;
    }

    pub fn supply(&mut self, name: &str, task: Task) {
        self.frame.supply(name, task);
        // Its calls may now need a queue.
        *self.team = None;
        self.forget();
    }

    #[inline]
    pub fn set_dims(&mut self, dims: &[i64]) {
        if self.frame.set_dims(dims) {
            self.forget();
        }
    }

    /// Drops the samples, which were of other work.
    fn forget(&mut self) {
        if self.runs > 1 {
            self.tuning.forget();
        }
        (self.runs, self.aim) = (0, None);
    }

    /// # Safety
    /// The frame must have the address of each input, output and state that the phase uses. Each must
    /// be as long as the frame's dims make it, and nothing else may write to any, or read any but inputs.
    pub unsafe fn run(&mut self) -> Result<()> {
        self.warnings.clear();
        if self.team.as_ref().is_some_and(|team| team.pool.is_inherited()) {
            (*self.team, self.aim) = (None, None);
        }
        if self.aim != Some(self.aim()) {
            self.tune()?;
        }
        let due = self.runs.is_power_of_two() || (self.runs > 0 && self.runs.is_multiple_of(SAMPLE_PERIOD));
        let sampling = due && self.lanes > 1 && self.runtime.history();
        self.frame.begin(sampling)?;
        self.runs += 1;

        let started = (self.doubted && !sampling).then(Instant::now);
        let shared = self.shared && !self.frame.watch.flip.as_ref().is_some_and(Flip::is_pending);
        let alone = || match &self.sequence {
            Some(nodes) => nodes.iter().for_each(|&node| self.frame.run_whole(node, 0)),
            None => self.frame.run_alone(),
        };
        match &mut *self.team {
            Some(Team { waves: Some(waves), .. }) if shared && self.in_waves => waves.run(&self.frame),
            Some(Team { executor: Some(executor), .. }) if shared => executor.run(&*self.frame),
            Some(Team { executor: Some(executor), .. }) if self.priority > 0 => executor.hold(alone),
            _ => alone(),
        }
        if sampling {
            self.tuning.learn(&mut self.frame);
            self.aim = None;
        } else if started
            .is_some_and(|at| at.elapsed().as_nanos() as f64 > 2.0 * self.tuning.work() + SURPRISE_NS)
        {
            self.forget();
        }
        self.frame.finish(&mut self.warnings)
    }

    #[inline]
    fn aim(&self) -> Aim {
        let executor = self.team.as_ref().and_then(|team| team.executor.as_ref());
        Aim { lanes: self.lanes, brief: executor.is_some_and(Executor::may_be_outranked) }
    }

    fn tune(&mut self) -> Result<()> {
        if let (Some(pass), None) = (&self.frame.watch.pass, &self.sequence) {
            self.sequence = Some((pass.sequence)(self.frame.phase(), pass, &mut self.edges(false)));
        }
        let aim = self.aim();
        let (mut executor, waves, queues) = match &mut *self.team {
            Some(team) => (team.executor.as_mut(), team.waves.as_mut(), team.queues.as_ref()),
            None => (None, None, None),
        };
        let by_steps = self.tuning.tune(&mut self.frame, executor.as_deref_mut(), aim);
        if let Some((queues, executor)) = queues.zip(executor.as_deref_mut()) {
            queues.claim(&self.frame, &self.tuning, executor);
        }
        let by_waves = waves.map_or(f64::INFINITY, |waves| waves.tune(&self.tuning, aim));
        self.in_waves = by_waves < by_steps;
        // Redundant copies are on different workers for safety, however short they are.
        let keeps_apart =
            aim.lanes > 1 && self.runtime.policy() == Policy::Static && self.frame.phase().votes();
        let shared = keeps_apart || self.tuning.repays(by_steps.min(by_waves), aim);
        match executor {
            None if shared || self.priority > 0 => {
                let (pool, shape) = (self.runtime.pool()?, self.shape());
                let executor = Executor::new(&shape, pool.crew.clone());
                let may_start = self.lanes > 1 && !self.runtime.borrows_threads();
                let queues = may_start.then(|| Queues::start(&self.frame, &executor)).flatten();
                let waves = Waves::new(&self.frame, &shape, &pool.crew);
                *self.team = Some(Team { executor: Some(executor), waves, queues, pool });
                return self.tune();
            }
            Some(executor) if shared => {
                let phase = self.frame.phase();
                let by_urgency = match self.runtime.policy() {
                    Policy::Static => false,
                    Policy::Dynamic => true,
                    // Only the schedule's order allows for deadlines.
                    Policy::Auto => {
                        phase.nodes.iter().all(|node| node.deadline_ns.is_none())
                            && self.tuning.contradicts_schedule(aim)
                    }
                };
                if std::mem::replace(&mut self.reordered, by_urgency) || by_urgency {
                    executor.set_order(self.tuning.order(phase, by_urgency));
                }
            }
            _ => {}
        }
        self.doubted = !shared && self.runs > 0 && (self.shared || self.doubted);
        (self.shared, self.aim) = (shared, Some(aim));
        Ok(())
    }

    fn shape(&self) -> Shape {
        let choice = match self.runtime.policy() {
            Policy::Static => Choice::Own,
            Policy::Dynamic => Choice::Any,
            Policy::Auto => Choice::OwnFirst,
        };
        let mut after = self.edges(choice == Choice::Own);
        if let Some(pass) = &self.frame.watch.pass {
            (pass.sequence)(self.frame.phase(), pass, &mut after);
        }
        Shape { after, lanes: self.lanes, choice, priority: self.priority }
    }

    /// What each node waits for: what the schedule says, and the step before it on each of its workers,
    /// where those keep to their order. The workers of any device but a CPU always do.
    fn edges(&self, cpu_keeps_order: bool) -> Vec<Vec<NodeId>> {
        let (phase, devices) = (self.frame.phase(), &self.frame.plan().schedule().devices);
        let mut edges: Vec<Vec<NodeId>> = phase.nodes.iter().map(|node| node.after.clone()).collect();
        // For each device and worker, the last node that it had. Those of earlier blocks do not count.
        let mut latest = vec![Vec::new(); devices.len()];
        for begin in (0..edges.len()).filter(|&node| matches!(phase.actions[node], Action::Begin)) {
            let mut id = begin + 1;
            while !phase.actions[id].ends_block() {
                // A branch or a loop holds the other devices that its steps use, for as long as it runs.
                for (at, node) in phase.nodes[id..phase.next[id] as usize].iter().enumerate() {
                    if (cpu_keeps_order && at == 0) || devices[node.device as usize].kind != "cpu" {
                        let latest = &mut latest[node.device as usize];
                        for worker in node.workers.iter().map(|&worker| worker as usize) {
                            latest.resize(latest.len().max(worker + 1), (usize::MAX, 0));
                            let (block, before) =
                                std::mem::replace(&mut latest[worker], (begin, id as NodeId));
                            if block == begin && before != id as NodeId && !edges[id].contains(&before) {
                                edges[id].push(before);
                            }
                        }
                    }
                }
                id = phase.next[id] as usize;
            }
        }
        edges
    }
}
