//! Stopping a run from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Stops the runs of the instances that were [given](crate::Instance::set_cancel_token) a clone of it.
///
/// A run stops at the next chunk of work, puts its state back, and fails with
/// [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled). So does every later run, until a `reset`.
///
/// ```no_run
/// # fn example(instance: &mut tegula_runtime::Instance) {
/// let token = tegula_runtime::CancelToken::new();
/// instance.set_cancel_token(Some(token.clone()));
/// std::thread::spawn(move || token.cancel());
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct CancelToken(Arc<AtomicBool>);

impl CancelToken {
    /// A token that is not cancelled.
    pub fn new() -> CancelToken {
        CancelToken::default()
    }

    /// Asks runs to stop, and returns at once.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Lets runs go ahead again.
    pub fn reset(&self) {
        self.0.store(false, Ordering::Relaxed);
    }

    /// Whether runs are asked to stop. An extern task that takes long can check this.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
