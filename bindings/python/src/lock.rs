//! A lock that raises an error in the two cases where waiting would never end.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use pyo3::prelude::*;

use crate::errors::Error;

/// How many times `fork` has led to this process.
static FORKS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// Whether this thread is running an extern task.
    pub static IN_TASK: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

pub fn forked() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}

pub struct Lock<T> {
    value: Mutex<T>,
    /// [`FORKS`] when it was last taken.
    taken_at: AtomicU32,
}

impl<T> Lock<T> {
    pub fn new(value: T) -> Lock<T> {
        Lock { value: Mutex::new(value), taken_at: FORKS.load(Ordering::Relaxed).into() }
    }

    /// Does `work` on the value with the GIL released, which the lock's holder may be waiting for.
    pub fn with<R: Send>(&self, py: Python, work: impl FnOnce(&mut T) -> R + Send) -> PyResult<R>
    where
        T: Send,
    {
        py.detach(|| self.take().map(|mut value| work(&mut value))).map_err(Error::new_err)
    }

    fn take(&self) -> Result<MutexGuard<'_, T>, &'static str> {
        let forks = FORKS.load(Ordering::Relaxed);
        let guard = match self.value.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(_) if self.taken_at.load(Ordering::Relaxed) != forks => {
                return Err("this pipeline was running when the process forked; use `new_instance()`");
            }
            Err(_) if IN_TASK.get() => return Err("an extern task cannot use a pipeline that is running"),
            Err(_) => self.value.lock().unwrap_or_else(PoisonError::into_inner),
        };
        self.taken_at.store(forks, Ordering::Relaxed);
        Ok(guard)
    }
}
