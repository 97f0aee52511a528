//! Reading a stream's frames on a thread of their own.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use tegula_compiler::{Error, Result};

use crate::frames::Frame;

/// Hands frames from a thread that reads them to the stream, which can then stop while that thread is
/// waiting on a pipe.
#[derive(Default)]
pub struct Relay {
    mailbox: Mutex<Mailbox>,
    changed: Condvar,
}

#[derive(Default)]
struct Mailbox {
    frames: VecDeque<Frame>,
    closed: bool,
}

impl Relay {
    /// Up to `room` frames wait. With `drop_late`, one more takes the place of the oldest. An error never does.
    pub fn start(
        self: &Arc<Relay>,
        frames: impl Iterator<Item = Frame> + Send + 'static,
        drop_late: bool,
        room: usize,
    ) -> Result<()> {
        let writer = self.clone();
        let reader = std::thread::Builder::new().spawn(move || {
            for frame in frames {
                let replaces = drop_late && frame.1.is_ok();
                let mut mailbox = writer.wait_until(|mailbox| replaces || mailbox.frames.len() < room);
                if mailbox.closed {
                    return;
                }
                if mailbox.frames.len() == room {
                    mailbox.frames.pop_front();
                }
                mailbox.frames.push_back(frame);
                writer.changed.notify_all();
            }
            writer.wait_until(|mailbox| mailbox.frames.is_empty()).closed = true;
            writer.changed.notify_all();
        });
        reader
            .map(drop)
            .map_err(|cause| Error::data(format!("cannot start a thread to read the frames: {cause}")))
    }

    /// All the frames that have arrived, once there are any. There are none at the end.
    pub fn next(&self) -> Vec<Frame> {
        let frames = self.wait_until(|mailbox| !mailbox.frames.is_empty()).frames.drain(..).collect();
        self.changed.notify_all();
        frames
    }

    /// Gives no more frames.
    pub fn close(&self) {
        *self.wait_until(|_| true) = Mailbox { frames: VecDeque::new(), closed: true };
        self.changed.notify_all();
    }

    fn wait_until(&self, ready: impl Fn(&Mailbox) -> bool) -> MutexGuard<'_, Mailbox> {
        let mailbox = self.mailbox.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.changed.wait_while(mailbox, |mailbox| !mailbox.closed && !ready(mailbox));
        waited.unwrap_or_else(PoisonError::into_inner)
    }
}
