//! Decides, from each node's time, what is worth sharing among threads and in what pieces.
//!
//! The times start as the schedule's predictions and are replaced by samples of real runs. None of
//! this can change a result: a tile computes the same bits whoever runs it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tegula_plan::{Action, Chunking, Node, NodeId, Phase, Schedule};

use crate::executor::{Executor, MOST_UNITS, Split};
use crate::frame::{COPY_TILE, Cut, Frame};

// All times here are in nanoseconds.

/// What sharing a run must save to be worth the wake-ups.
const WAKE: f64 = 4000.0;
/// What a node costs when other threads are in the job: the cache misses on its counts and its ticket.
const HANDOVER: f64 = 400.0;
/// What a node that is split costs besides.
const FORK_AND_JOIN: f64 = 350.0;
/// The least that is worth a thread of its own.
const LEAST_SHARE: f64 = 1500.0;
/// The least that is worth claiming, or stealing.
const LEAST_CHUNK: f64 = 700.0;
/// The longest chunk, where a more urgent plan may be waiting for its end.
const BRIEF_CHUNK: f64 = 50_000.0;
/// The time between two looks at a time-out or a cancel token.
const CHECK: f64 = 1_000_000.0;
/// The least that an extern task is taken to cost until it has been timed.
const UNKNOWN_CALL: f64 = 20_000.0;
/// What reading the clock adds to a sample.
const CLOCK: f64 = 25.0;
/// A node whose tiles may differ in cost is cut into at least this many chunks.
const UNEVEN_CHUNKS: u32 = 256;
/// A loop's bound says little about its rounds, and this many make it count as long.
const MOST_ROUNDS: u64 = 1000;

/// The schedule's order is given up when this share of the work is not where it was predicted to be.
const MISPLACED: f64 = 0.2;
/// But not when each thread has this many times the work of the longest path.
const SLACK: f64 = 2.0;

/// What is known of the time of one tile of a node, or of the node if it has no tiles.
#[derive(Clone, Copy)]
struct Cost {
    predicted: f64,
    /// The latest two samples. The lesser is believed, because noise only ever adds.
    samples: [f64; 2],
}

const UNSAMPLED: [f64; 2] = [f64::INFINITY; 2];

impl Cost {
    fn get(self) -> f64 {
        let sampled = self.samples[0].min(self.samples[1]);
        if sampled.is_finite() { sampled } else { self.predicted }.max(1.0)
    }
}

/// The times of what follows from a node in its block, the node included.
#[derive(Clone, Copy, Default)]
struct Rest {
    /// On one thread.
    work: f64,
    /// The same, with the cost of sharing.
    shared_work: f64,
    /// Along its longest path, on every thread.
    span: f64,
}

pub(crate) struct Tuning {
    costs: Vec<Cost>,
    rests: Vec<Rest>,
    /// The time of each node and its blocks on one thread.
    works: Vec<f64>,
    /// The nodes, most urgent first.
    order: Vec<NodeId>,
    /// Room to sort them in.
    ranked: Vec<(Reverse<(i32, u64)>, NodeId)>,
    /// For each device that is a CPU, how many workers those before it have.
    first_workers: Vec<Option<u64>>,
    cpu_workers: u64,
}

/// What a tuning is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Aim {
    pub lanes: usize,
    /// Whether chunks are to be short.
    pub brief: bool,
}

impl Tuning {
    /// `frame` has its dims at their bounds, as predictions assume.
    pub fn new(frame: &Frame) -> Tuning {
        let phase = frame.phase();
        let cost = |(action, node): (&Action, &Node)| {
            let planned = node.end_ns.saturating_sub(node.start_ns) as f64 * node.workers.len().max(1) as f64;
            let predicted = match action {
                Action::Kernel { .. } => planned / frame.tiles(action).unwrap_or(1).max(1) as f64,
                Action::Copy { from, .. } => frame.bytes(from).min(COPY_TILE as usize) as f64 / 16.0,
                Action::Vote(_) => planned / frame.tiles(action).unwrap_or(1).max(1) as f64,
                Action::Call { .. } => planned.max(UNKNOWN_CALL),
                Action::Save(_) | Action::Move { .. } => planned,
                _ => 0.0,
            };
            Cost { predicted, samples: UNSAMPLED }
        };
        let (first_workers, cpu_workers) = number_workers(frame.plan().schedule());
        Tuning {
            costs: phase.actions.iter().zip(&phase.nodes).map(cost).collect(),
            rests: vec![Rest::default(); phase.nodes.len()],
            works: vec![0.0; phase.nodes.len()],
            order: (0..phase.nodes.len() as NodeId).collect(),
            ranked: Vec::with_capacity(phase.nodes.len()),
            first_workers,
            cpu_workers,
        }
    }

    /// Takes in the samples of the run that has just ended.
    pub fn learn(&mut self, frame: &mut Frame) {
        for (node, cost) in self.costs.iter_mut().enumerate() {
            if let (nanoseconds, pieces @ 1..) = frame.watch.take_sample(node) {
                cost.samples = [cost.samples[1], (nanoseconds as f64 - CLOCK) / pieces as f64];
            }
        }
    }

    /// Goes back to the predictions.
    pub fn forget(&mut self) {
        self.costs.iter_mut().for_each(|cost| cost.samples = UNSAMPLED);
    }

    /// The time of a run on one thread, as of the latest [`tune`](Tuning::tune).
    pub fn work(&self) -> f64 {
        self.rests[0].work
    }

    /// The time of a node and its blocks on one thread, as of the same.
    pub fn work_of(&self, node: NodeId) -> f64 {
        self.works[node as usize]
    }

    /// Whether a run that takes this long when it is shared is worth sharing at all.
    pub fn repays(&self, shared_time: f64, aim: Aim) -> bool {
        aim.lanes > 1 && self.work() > shared_time + WAKE
    }

    /// Cuts up every node for the frame's dims. Gives the time of a run when every thread helps.
    pub fn tune(&mut self, frame: &mut Frame, mut executor: Option<&mut Executor>, aim: Aim) -> f64 {
        self.rests.fill(Rest::default());
        // Backwards, so that a node comes after its successors and the blocks that it owns.
        for id in (0..self.rests.len()).rev() {
            let (own, cut, split) = self.tune_node(frame, id, aim);
            (frame.cuts[id], self.works[id]) = (cut, own.work);
            if let Some(executor) = &mut executor {
                executor.set_split(id as NodeId, split);
            }
            let phase = frame.phase();
            let next = if phase.actions[id].ends_block() {
                Rest::default()
            } else {
                self.rests[phase.next[id] as usize]
            };
            let span = own.span + self.rests[id].span;
            self.rests[id] =
                Rest { work: own.work + next.work, shared_work: own.shared_work + next.shared_work, span };
            for &earlier in &phase.nodes[id].after {
                let longest = &mut self.rests[earlier as usize].span;
                *longest = longest.max(span);
            }
        }
        self.shared_time(0, aim)
    }

    /// How to share nodes that each go to one thread and of which none waits for another, and their time.
    pub fn tune_wave(&self, nodes: &[NodeId], aim: Aim) -> (f64, Split) {
        let works = nodes.iter().map(|&node| self.works[node as usize]);
        let (work, longest) = works.fold((0.0, 0.0), |(sum, most), work| (sum + work, work.max(most)));
        let units = nodes.len() as u32;
        let tickets = ((work / LEAST_SHARE) as u32).clamp(1, units.min(aim.lanes as u32));
        let chunk = if aim.brief { ((BRIEF_CHUNK / longest) as u32).clamp(1, units) } else { units };
        let split = Split {
            units,
            tickets,
            lane: (tickets > 1).then_some(0),
            longest: (tickets > 1).then_some(chunk),
        };
        let shared = longest + (work - longest) / f64::from(tickets) + HANDOVER + FORK_AND_JOIN;
        (if tickets > 1 { shared } else { work }, split)
    }

    /// Whether the order of steps matters, and the samples put a good part of the work at other nodes than
    /// the predictions did.
    pub fn contradicts_schedule(&self, aim: Aim) -> bool {
        // With this much to do beside the longest path, no order leaves a thread idle for long.
        if self.work() > SLACK * self.rests[0].span * aim.lanes as f64 {
            return false;
        }
        let pairs = || {
            let costs = self.costs.iter().zip(&self.works).filter(|(cost, _)| cost.predicted > 0.0);
            costs.map(|(cost, &work)| (work, work / cost.get() * cost.predicted))
        };
        let (sampled, predicted) = pairs().fold((0.0, 0.0), |sums, pair| (sums.0 + pair.0, sums.1 + pair.1));
        pairs().map(|pair| (pair.0 / sampled - pair.1 / predicted).abs()).sum::<f64>() > 2.0 * MISPLACED
    }

    /// The nodes by priority and then by the longest path after them, or else in the schedule's order.
    pub fn order(&mut self, phase: &Phase, by_urgency: bool) -> &[NodeId] {
        let urgency = |node: NodeId| match by_urgency {
            true => (phase.nodes[node as usize].priority, self.rests[node as usize].span as u64),
            false => (0, 0),
        };
        // A heap sorts in a thirtieth of the code that a slice's own sort takes.
        self.ranked.clear();
        let mut ranked = BinaryHeap::from(std::mem::take(&mut self.ranked));
        self.order.iter().for_each(|&node| ranked.push((Reverse(urgency(node)), node)));
        self.ranked = ranked.into_sorted_vec();
        self.order.iter_mut().zip(&self.ranked).for_each(|(node, ranked)| *node = ranked.1);
        &self.order
    }

    /// The time of a block when every thread helps.
    fn shared_time(&self, block: NodeId, aim: Aim) -> f64 {
        let rest = self.rests[block as usize];
        rest.span.max(rest.shared_work / aim.lanes as f64)
    }

    fn tune_node(&self, frame: &Frame, id: usize, aim: Aim) -> (Rest, Cut, Split) {
        let phase = frame.phase();
        let (action, node, cost) = (&phase.actions[id], &phase.nodes[id], self.costs[id].get());
        let (lane, planned_lanes) = self.lanes_of(node, aim.lanes);
        let whole = Split { units: 1, tickets: 1, lane, longest: None };
        let Some(tiles) = frame.tiles(action) else {
            let (work, shared) = self.nested_times(frame, action, aim);
            let cut = Cut { alone: work > 0.0 && work <= shared, ..Cut::WHOLE };
            let (work, span) = (cost + work, cost + work.min(shared) + HANDOVER);
            return (Rest { work, shared_work: work + HANDOVER, span }, cut, whole);
        };

        let work = cost * tiles as f64;
        let tiles_in = |time: f64| ((time / cost) as u64).max(1);
        let tiles = tiles as u64;
        let useful = (work / LEAST_SHARE).min(aim.lanes as f64) as u64;
        let unit = tiles_in(LEAST_CHUNK).max(node.grain).max(tiles.div_ceil(MOST_UNITS.into()));
        let unit = if useful > 1 { unit } else { tiles }.clamp(1, tiles.max(1));
        let units = tiles.div_ceil(unit).max(1) as u32;
        let width = useful.clamp(1, units.into()) as u32;
        let longest = match node.chunking {
            Chunking::Static => None,
            Chunking::Dynamic => Some(1),
            Chunking::Guided => {
                let even = if node.uneven { units / UNEVEN_CHUNKS } else { units };
                let brief = if aim.brief { tiles_in(BRIEF_CHUNK) / unit } else { u64::MAX };
                Some(brief.min(even.into()).max(1) as u32)
            }
        };
        let tickets = width.min(planned_lanes);
        let span = work / f64::from(width) + HANDOVER + if width > 1 { FORK_AND_JOIN } else { 0.0 };
        (
            Rest { work, shared_work: work + HANDOVER * f64::from(width), span },
            Cut {
                tiles_per_unit: unit as i64,
                tiles_per_check: tiles_in(CHECK).max(tiles / 4096).min(i64::MAX as u64) as i64,
                alone: false,
            },
            Split { units, tickets, lane: lane.or((tickets > 1).then_some(0)), longest },
        )
    }

    /// The time of the blocks that a node owns: on one thread, and on all.
    fn nested_times(&self, frame: &Frame, action: &Action, aim: Aim) -> (f64, f64) {
        let times = |block: NodeId| (self.rests[block as usize].work, self.shared_time(block, aim));
        match action {
            Action::When { then, otherwise, .. } => {
                let (a, b) = (times(*then), times(*otherwise));
                if a.0 > b.0 { a } else { b }
            }
            Action::Call { task, fallback: Some(body), .. } if !frame.is_supplied(*task) => times(*body),
            Action::Repeat(repeat) => {
                let repeat = &frame.phase().loops[*repeat as usize];
                let (test, body) = (repeat.test.map(times).unwrap_or_default(), times(repeat.body));
                let rounds = repeat.max_rounds.clamp(1, MOST_ROUNDS) as f64;
                ((test.0 + body.0) * rounds, (test.1 + body.1) * rounds)
            }
            _ => (0.0, 0.0),
        }
    }

    /// The first lane that stands for a node's planned workers, and how many do.
    fn lanes_of(&self, node: &Node, lanes: usize) -> (Option<u32>, u32) {
        let (Some(before), Some(&worker)) = (self.first_workers[node.device as usize], node.workers.first())
        else {
            return (None, lanes as u32);
        };
        let scaled = |workers: u64| (workers * lanes as u64 / self.cpu_workers) as u32;
        let first = scaled(before + u64::from(worker)).min(lanes as u32 - 1);
        (Some(first), scaled(node.workers.len() as u64).clamp(1, lanes as u32))
    }
}

/// Numbers the workers of all CPU devices in one sequence. Gives each device's first, and the total.
fn number_workers(schedule: &Schedule) -> (Vec<Option<u64>>, u64) {
    let mut total = 0;
    let first = |device: &tegula_plan::Device| {
        (device.kind == "cpu").then(|| {
            total += u64::from(device.workers);
            total - u64::from(device.workers)
        })
    };
    (schedule.devices.iter().map(first).collect(), total.max(1))
}
