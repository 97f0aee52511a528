//! The workers of a runtime, and the jobs that they look to for work.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, PoisonError};

use crossbeam_utils::CachePadded;

use super::Shape;
use super::bell::{self, Bell};
use super::job::Job;
use crate::sync::{AtomicBool, AtomicI32, AtomicU32, Mutex, Patience};

/// Runs its argument on a thread of the application's.
pub(crate) type Lender = Arc<dyn Fn(Box<dyn FnOnce() + Send>) + Send + Sync>;

/// A job stays listed between its runs, so that starting one disturbs no worker, until the list is
/// this long.
const LISTED: usize = 8;

pub(crate) struct Crew {
    bells: Box<[CachePadded<Bell>]>,
    lender: Option<Lender>,
    /// Whether there are more threads than cores.
    pub(super) crowded: bool,
    /// Gives the NUMA node of the thread that calls it, if there are several.
    pub locate: Option<fn() -> u32>,
    /// Highest priority first.
    jobs: CachePadded<Mutex<Vec<Arc<Job>>>>,
    /// Counts changes to `jobs`, of which each worker keeps a copy.
    version: AtomicU32,
    highest_priority: AtomicI32,
    /// The first worker of the next job that is limited to a few.
    next_seat: AtomicU32,
    dismissed: AtomicBool,
}

/// Which worker has which of a job's lanes.
#[derive(Clone, Copy)]
pub(super) struct Seating {
    first: usize,
    workers: usize,
    lanes: usize,
}

impl Seating {
    pub fn worker(self, lane: usize) -> usize {
        let worker = self.first + lane - 1;
        if worker < self.workers { worker } else { worker - self.workers }
    }

    fn lane(self, worker: usize) -> Option<usize> {
        let lane = 1 + if worker < self.first { worker + self.workers } else { worker } - self.first;
        (lane < self.lanes).then_some(lane)
    }
}

impl Crew {
    /// Without a lender, a thread has to [`work`](Crew::work) as each of the workers.
    pub fn new(workers: usize, lender: Option<Lender>, crowded: bool) -> Crew {
        Crew {
            bells: (0..workers).map(|_| CachePadded::new(Bell::new(lender.is_some()))).collect(),
            lender,
            crowded,
            locate: None,
            jobs: CachePadded::new(Mutex::new(Vec::with_capacity(2 * LISTED))),
            version: AtomicU32::new(0),
            highest_priority: AtomicI32::new(i32::MIN),
            next_seat: AtomicU32::new(0),
            dismissed: AtomicBool::new(false),
        }
    }

    pub(super) fn enrol(&self, shape: &Shape) -> Seating {
        self.highest_priority.fetch_max(shape.priority, Relaxed);
        let (workers, helpers) = (self.bells.len(), shape.lanes - 1);
        let first = if helpers < workers { self.next_seat.fetch_add(helpers as u32, Relaxed) } else { 0 };
        Seating { first: first as usize % workers.max(1), workers, lanes: shape.lanes }
    }

    pub(super) fn highest_priority(&self) -> i32 {
        self.highest_priority.load(Relaxed)
    }

    pub(super) fn set_running(&self, job: &Arc<Job>, running: bool) {
        let mut jobs = self.jobs.lock().unwrap_or_else(PoisonError::into_inner);
        job.running.store(running, Relaxed);
        if running && !jobs.iter().any(|listed| Arc::ptr_eq(listed, job)) {
            if jobs.len() >= LISTED {
                jobs.retain(|listed| listed.running.load(Relaxed));
            }
            let place = jobs.partition_point(|listed| listed.priority >= job.priority);
            jobs.insert(place, job.clone());
            self.version.fetch_add(1, Release);
        }
        let highest = jobs.iter().find(|job| job.running.load(Relaxed)).map_or(i32::MIN, |job| job.priority);
        for job in jobs.iter() {
            // Workers read this all the time, so it is written only when it changes.
            if job.outranked.load(Relaxed) != (job.priority < highest) {
                job.outranked.store(job.priority < highest, Relaxed);
            }
        }
    }

    pub(super) fn forget(&self, job: &Arc<Job>) {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner).retain(|listed| !Arc::ptr_eq(listed, job));
        self.version.fetch_add(1, Release);
    }

    /// Says whether the worker was asleep.
    pub(super) fn wake(self: &Arc<Crew>, worker: usize) -> bool {
        let Some(lender) = &self.lender else { return self.bells[worker].ring() };
        let claimed = self.bells[worker].claim();
        if claimed {
            let crew = self.clone();
            // A job must not be left by unwinding. Without this worker it is only slower.
            let lend = || lender(Box::new(move || crew.work(worker, || ())));
            drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(lend)));
        }
        claimed
    }

    /// Calls `ready`, and works until dismissed or, on a borrowed thread, until there is nothing to do.
    pub fn work(self: &Arc<Crew>, worker: usize, ready: impl FnOnce()) {
        let mut jobs: Vec<(Arc<Job>, usize)> = Vec::with_capacity(2 * LISTED);
        let mut seen = None;
        let mut patience = Patience::new(self.crowded);
        ready();
        while !self.dismissed.load(Relaxed) {
            let version = Some(self.version.load(Acquire));
            if version != seen {
                seen = version;
                jobs.clear();
                let listed = self.jobs.lock().unwrap_or_else(PoisonError::into_inner);
                jobs.extend(listed.iter().filter_map(|job| Some((job.clone(), job.seating.lane(worker)?))));
            }
            let running = || jobs.iter().filter(|(job, _)| job.running.load(Relaxed));
            // The job that this worker serves may keep it for long, so no other must count on it.
            let serve = |(at, (job, lane)): (usize, &(Arc<Job>, usize))| {
                let others = || jobs.iter().enumerate().filter(move |(other, _)| *other != at);
                job.running.load(Relaxed)
                    && job.serve(*lane, patience.is_over(), self, || {
                        if jobs.len() > 1 {
                            bell::publish();
                            others().for_each(|(_, (other, _))| other.hand_over());
                        }
                    })
            };
            if jobs.iter().enumerate().any(serve) {
                patience.renew();
            } else if patience.is_over() {
                let work = || {
                    self.dismissed.load(Relaxed)
                        || Some(self.version.load(Relaxed)) != seen
                        || running().any(|(job, lane)| job.has_work(*lane))
                };
                match self.lender {
                    None => self.bells[worker].sleep_unless(work),
                    Some(_) if self.bells[worker].doze_unless(work) => return,
                    Some(_) => {}
                }
                patience.renew();
            } else {
                patience.pause();
            }
        }
    }

    /// Tells every worker to return.
    pub fn dismiss(&self) {
        self.dismissed.store(true, Relaxed);
        bell::publish();
        for bell in &self.bells {
            bell.ring();
        }
    }
}
