//! All that needs a clock or a check around each node: time-outs, cancellation, deadlines, traces,
//! samples, levels and a stream's gates. A run that needs none of them pays for one test of a flag.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use tegula_plan::{Action, NodeId, Phase};

use super::spans::Spans;
use super::{Flip, Frame};
use crate::cancel::CancelToken;
use crate::error::{Error, ErrorKind};
use crate::plan::Plan;
use crate::stream::Pass;

const MOST_RECORDS: usize = 1_000_000;

/// Takes a device's name, and the fraction of its full speed that the next step is planned at.
type LevelHook = Arc<dyn Fn(&str, f64) + Send + Sync>;

/// A stretch of time that one worker spent on one step. A step that was split has several.
///
/// ```no_run
/// # fn example(instance: &tegula_runtime::Instance) {
/// for event in instance.trace() {
///     println!("{} took {:?} on worker {}", event.name, event.end - event.start, event.worker);
/// }
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The step's `id` in the printed schedule.
    pub step: u32,
    /// The definitions that the step computes.
    pub name: String,
    /// The device that ran it. For a transfer, its two memories, as in `host->vram`.
    pub device: String,
    /// Whether the step is of the CPU's schedule, in a plan that has one for a GPU too. The two number
    /// their steps apart.
    pub fallback: bool,
    /// The thread that ran it. The caller is 0, and so is a GPU.
    pub worker: usize,
    /// From the start of the run.
    pub start: Duration,
    /// From the start of the run.
    pub end: Duration,
    /// Whether it is the one of its step's events that stands for the step having been done once.
    pub(crate) counts: bool,
}

#[derive(Clone)]
struct Record {
    node: NodeId,
    /// Whether the application's code did it.
    supplied: bool,
    counts: bool,
    time: Range<Duration>,
}

/// The time that a node took in a sampled run, and how many tiles or calls that was for.
#[derive(Default)]
struct Sample {
    nanoseconds: AtomicU64,
    pieces: AtomicU64,
}

pub(crate) struct Watch {
    pub timeout: Option<Duration>,
    pub token: Option<CancelToken>,
    pub tracing: bool,
    /// A lane that is to work at half speed.
    pub slow_lane: Option<usize>,
    pub flip: Option<Flip>,
    pub on_level: Option<LevelHook>,
    pub pass: Option<Pass>,
    pub(super) spans: Spans,
    /// When the next run began, if it is one that starts again.
    pub resumes: Option<Instant>,
    has_deadlines: bool,
    sampling: bool,
    /// When this run started, if anything needs to know.
    started: Option<Instant>,
    active: bool,
    records: Box<[CachePadded<Mutex<Vec<Record>>>]>,
    samples: Box<[Sample]>,
}

impl Watch {
    pub(super) fn new(phase: &Phase, lanes: usize) -> Watch {
        Watch {
            timeout: None,
            token: None,
            tracing: false,
            slow_lane: None,
            flip: None,
            on_level: None,
            pass: None,
            spans: Spans::default(),
            resumes: None,
            has_deadlines: phase.nodes.iter().any(|node| node.deadline_ns.is_some()),
            sampling: false,
            started: None,
            active: false,
            records: (0..lanes).map(|_| CachePadded::default()).collect(),
            samples: phase.nodes.iter().map(|_| Sample::default()).collect(),
        }
    }

    pub(super) fn copy_options(&mut self, other: &Watch) {
        (self.timeout, self.tracing, self.slow_lane) = (other.timeout, other.tracing, other.slow_lane);
        (self.token, self.flip, self.on_level) =
            (other.token.clone(), other.flip.clone(), other.on_level.clone());
    }

    #[inline]
    pub(super) fn begin(&mut self, plan: &Plan, sampling: bool) {
        if self.started.is_some() {
            self.records
                .iter_mut()
                .for_each(|lane| lane.get_mut().unwrap_or_else(PoisonError::into_inner).clear());
        }
        self.sampling = sampling;
        let is_timed = sampling || self.tracing || self.has_deadlines || self.timeout.is_some();
        let resumes = self.resumes.take();
        self.started = (is_timed || self.slow_lane.is_some()).then(|| resumes.unwrap_or_else(Instant::now));
        let has_hooks = self.spans.begin(plan) || self.flip.is_some() || self.on_level.is_some();
        self.active = self.started.is_some() || self.token.is_some() || self.pass.is_some() || has_hooks;
        self.pass.iter().for_each(Pass::begin);
    }

    #[inline]
    pub(super) fn is_active(&self) -> bool {
        self.active
    }

    /// The nanoseconds that a node took in the sampled run, and its tiles or calls. It forgets them.
    pub fn take_sample(&mut self, node: usize) -> (u64, u64) {
        let Sample { nanoseconds, pieces } = std::mem::take(&mut self.samples[node]);
        (nanoseconds.into_inner(), pieces.into_inner())
    }

    pub fn started(&self) -> Option<Instant> {
        self.started
    }

    pub fn now(&self) -> Duration {
        self.started.map_or(Duration::ZERO, |started| started.elapsed())
    }

    pub(super) fn interruption(&self, now: Duration) -> Option<Error> {
        if self.token.as_ref().is_some_and(CancelToken::is_cancelled) {
            return Some(Error::new(ErrorKind::Cancelled, "the run was cancelled"));
        }
        let timeout = self.timeout.filter(|&timeout| now >= timeout)?;
        Some(Error::new(ErrorKind::TimedOut, format!("the run was stopped at its time-out of {timeout:?}")))
    }
}

/// Why a frame of a stream stops when an earlier one has failed.
pub(super) fn overtaken() -> Error {
    Error::new(ErrorKind::Cancelled, "an earlier frame of the stream failed")
}

impl Frame {
    #[inline(never)]
    pub(super) fn act_watched(&self, node: NodeId, tiles: Range<i64>, lane: usize) -> Option<NodeId> {
        let (phase, watch) = (self.phase(), &self.watch);
        let action = &phase.actions[node as usize];
        let total = self.tiles(action).unwrap_or(1);
        let tiles = tiles.start..tiles.end.min(total);
        if watch.pass.as_ref().is_some_and(|pass| !self.failed.load(Relaxed) && !pass.enter(node)) {
            self.fail(NodeId::MAX, overtaken());
        }
        self.announce_level(node);
        let (exit, time) =
            watch.spans.around(self, node, lane, || self.act_in_pieces(node, tiles.clone(), lane));
        let Some(time) = time else { return exit };

        if let Some(flip) = watch.flip.as_ref().filter(|_| exit == Some(node)) {
            self.rehearse_flip(flip, action);
        }

        if watch.sampling {
            let sample = &watch.samples[node as usize];
            sample.nanoseconds.fetch_add((time.end - time.start).as_nanos() as u64, Relaxed);
            sample.pieces.fetch_add((tiles.end - tiles.start) as u64, Relaxed);
        }
        if let Some(done) = exit {
            self.check_deadline(done, time.end);
            if let Some(pass) = watch.pass.as_ref().filter(|_| !self.failed.load(Relaxed)) {
                pass.leave(done, tiles.end - tiles.start, total);
            }
        }
        if watch.tracing && phase.nodes[node as usize].step.is_some() && !self.is_timed_by_gpu(node) {
            let supplied = matches!(action, Action::Call { .. }) && exit == Some(node);
            // The steps of a loop on a GPU have their own events, as those of any other loop do.
            let time = if matches!(action, Action::Repeat(_)) { time.start..time.start } else { time };
            let mut records = watch.records[lane].lock().unwrap_or_else(PoisonError::into_inner);
            if records.len() < MOST_RECORDS {
                records.push(Record { node, supplied, counts: tiles.start == 0 && exit == Some(node), time });
            }
        }
        exit
    }

    fn announce_level(&self, id: NodeId) {
        let Some(hook) = &self.watch.on_level else { return };
        let node = &self.phase().nodes[id as usize];
        if node.workers.is_empty() || self.failed.load(Relaxed) {
            return;
        }
        let device = &self.plan.schedule().devices[node.device as usize].name;
        let speed = node.level.map_or(1.0, |millionths| f64::from(millionths) / 1e6);
        if catch_unwind(AssertUnwindSafe(|| hook(device, speed))).is_err() {
            self.fail(
                id,
                Error::new(ErrorKind::Extern, format!("the hook for the level of `{device}` panicked")),
            );
        }
    }

    /// Acts, and looks between pieces for a reason to stop. Gives the exit, and the time that it took
    /// unless the run had failed.
    fn act_in_pieces(
        &self,
        node: NodeId,
        tiles: Range<i64>,
        lane: usize,
    ) -> (Option<NodeId>, Option<Range<Duration>>) {
        let watch = &self.watch;
        let can_stop = watch.token.is_some() || watch.timeout.is_some();
        let stride = if can_stop { self.cuts[node as usize].tiles_per_check } else { i64::MAX };
        let start = watch.now();
        let (mut first, mut now) = (tiles.start, start);
        loop {
            if !self.failed.load(Relaxed)
                && let Some(error) = watch.interruption(now)
            {
                self.fail(NodeId::MAX, error);
            }
            let (last, skipped) = (first.saturating_add(stride).min(tiles.end), self.failed.load(Relaxed));
            let exit = self.act(self.phase(), node, first..last, lane);
            (first, now) = (last, watch.now());
            if skipped {
                return (exit, None);
            }
            if first >= tiles.end {
                let end = if watch.slow_lane == Some(lane) { now + (now - start) } else { now };
                while now < end {
                    now = watch.now();
                }
                return (exit, Some(start..now));
            }
        }
    }

    fn check_deadline(&self, done: NodeId, now: Duration) {
        let node = &self.phase().nodes[done as usize];
        if let Some(deadline) = node.deadline_ns.map(Duration::from_nanos).filter(|&deadline| now > deadline)
        {
            let message =
                format!("`{}` missed its deadline of {deadline:?}: it had taken {now:.1?}", node.name);
            self.warn(done, Error::new(ErrorKind::Deadline, message));
        }
    }

    /// Lets go of the GPUs, and keeps the times of the steps that they had.
    #[cfg(feature = "gpu")]
    pub fn drop_gpus(&mut self) {
        let times = self.offload.take().into_iter().flat_map(|gpus| gpus.times());
        let records = self.watch.records[0].get_mut().unwrap_or_else(PoisonError::into_inner);
        records.extend(times.map(|(node, time)| Record { node, supplied: false, counts: false, time }));
    }

    /// What the latest run recorded, in the order in which it started.
    pub fn trace(&self) -> Vec<Event> {
        let event = |worker: usize, Record { node, supplied, counts, time }: Record| Event {
            step: self.phase().nodes[node as usize].step.unwrap_or_default(),
            name: self.phase().nodes[node as usize].name.clone(),
            device: self.device_of(node, supplied),
            fallback: self.plan.0.parts.has_gpu_schedule || !self.plan.0.split.is_empty(),
            worker,
            start: time.start,
            end: time.end,
            counts,
        };
        let on_gpus = self.offload.iter().flat_map(|gpus| gpus.times());
        let mut events: Vec<Event> = on_gpus
            .map(|(node, time)| event(0, Record { node, supplied: false, counts: true, time }))
            .collect();
        for (worker, records) in self.watch.records.iter().enumerate() {
            let records = records.lock().unwrap_or_else(PoisonError::into_inner);
            events.extend(records.iter().map(|record| event(worker, record.clone())));
        }
        events.sort_unstable_by_key(|event| (event.start, event.step, event.worker));
        events
    }
}
