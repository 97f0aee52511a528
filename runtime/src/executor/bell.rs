//! Putting one thread to sleep, with no wake-up lost and no lock taken unless it does sleep.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};

use crate::sync::{AtomicBool, Condvar, Mutex, fence};

/// The sleeper sets a flag and then looks for work; a waker publishes work and then looks at the flag.
/// With a fence between the two steps on each side, at least one sees the other.
pub(super) struct Bell {
    asleep: AtomicBool,
    lock: Mutex<()>,
    rung: Condvar,
}

/// The waker's fence. It goes between publishing work and ringing any bells.
pub(super) fn publish() {
    fence(SeqCst);
}

impl Bell {
    pub fn new(asleep: bool) -> Bell {
        Bell { asleep: AtomicBool::new(asleep), lock: Mutex::new(()), rung: Condvar::new() }
    }

    /// Marks the thread as asleep unless there is `work`. If this gives true, someone will
    /// [`claim`](Bell::claim) it when there is, or just has.
    pub fn doze_unless(&self, work: impl FnOnce() -> bool) -> bool {
        // A store would do, but loom does not order one after a waker's swap that found the thread awake.
        self.asleep.swap(true, AcqRel);
        fence(SeqCst);
        !(work() && self.claim())
    }

    pub fn sleep_unless(&self, work: impl FnOnce() -> bool) {
        if self.doze_unless(work) {
            let mut guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
            while self.asleep.load(Acquire) {
                guard = self.rung.wait(guard).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }

    pub fn is_asleep(&self) -> bool {
        self.asleep.load(Relaxed)
    }

    /// Marks the thread as awake, and says whether it was asleep.
    #[inline]
    pub fn claim(&self) -> bool {
        self.is_asleep() && self.asleep.swap(false, AcqRel)
    }

    /// Wakes the thread, and says whether it was asleep.
    #[inline]
    pub fn ring(&self) -> bool {
        let claimed = self.claim();
        if claimed {
            drop(self.lock.lock());
            self.rung.notify_one();
        }
        claimed
    }
}
