//! All that the executor knows of threads and time. The crate in `runtime/loom` puts a model of each
//! in this module's place.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, AtomicU64, fence};
pub(crate) use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};
use std::{hint, thread};

/// How long an idle thread keeps its core to itself.
const SPIN: Duration = Duration::from_micros(20);
/// How long it stays awake. Waking costs tens of microseconds, so this covers most gaps in a run.
const AWAKE: Duration = Duration::from_micros(200);

/// Counts down the time that an idle thread looks for work before it sleeps.
pub(crate) struct Patience {
    /// Whether there are more threads than cores, so that spinning holds up one that has work.
    crowded: bool,
    pauses: u32,
    since: Option<Instant>,
    idle: Duration,
}

impl Patience {
    pub fn new(crowded: bool) -> Patience {
        Patience { crowded, pauses: 0, since: None, idle: Duration::ZERO }
    }

    pub fn is_over(&self) -> bool {
        self.idle > AWAKE
    }

    pub fn renew(&mut self) {
        *self = Patience::new(self.crowded);
    }

    pub fn pause(&mut self) {
        let polite = self.crowded || self.idle > SPIN;
        if polite {
            thread::yield_now()
        } else {
            hint::spin_loop()
        }
        self.pauses += 1;
        if polite || self.pauses.is_multiple_of(32) {
            let now = Instant::now();
            self.idle = now - *self.since.get_or_insert(now);
        }
    }
}

/// Leaves this thread's core to others for a moment.
pub(crate) fn stand_aside() {
    thread::sleep(Duration::from_micros(500));
}

/// Runs a test of the executor, which loom would run in every interleaving.
#[cfg(test)]
pub(crate) fn model(test: impl Fn()) {
    test();
}
