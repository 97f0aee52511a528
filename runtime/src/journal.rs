//! What a run's extern tasks gave, and the conditions around them. When the run starts again on the
//! CPU's schedule it follows these, so that no task is called twice and none in the other branch.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tegula_plan::{Action, NodeId, Operands, Phase};

use crate::frame::Frame;

pub(crate) struct Journal {
    /// For each node of the first schedule and of the CPU's, its log if it is or holds a call.
    keys: [Vec<Option<usize>>; 2],
    logs: Vec<Mutex<Log>>,
    replaying: bool,
}

#[derive(Default)]
struct Log {
    bytes: Vec<u8>,
    read: usize,
}

impl Log {
    fn take(&mut self, bytes: usize) -> Option<&[u8]> {
        let taken = self.bytes.get(self.read..self.read + bytes)?;
        self.read += bytes;
        Some(taken)
    }
}

fn lock(log: &Mutex<Log>) -> MutexGuard<'_, Log> {
    log.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Journal {
    /// None is needed without a call. A node is known, in either schedule, by its depth and the first
    /// of its calls in the source.
    pub fn new(first: &Phase, on_cpu: &Phase) -> Option<Box<Journal>> {
        let mut known = HashMap::new();
        let keys = [first, on_cpu].map(|phase| {
            let mut depth = 0;
            let key = |(node, action): (NodeId, &Action)| {
                depth += i32::from(*action == Action::Begin) - i32::from(action.ends_block());
                let next = known.len();
                Some(*known.entry((phase.first_site(node)?, depth)).or_insert(next))
            };
            (0..).zip(&phase.actions).map(key).collect()
        });
        let logs = known.iter().map(|_| Mutex::default()).collect();
        (!known.is_empty()).then(|| Box::new(Journal { keys, logs, replaying: false }))
    }

    /// Gets ready for a run on the first schedule, which uses a GPU or other ranks.
    pub fn clear(&mut self) {
        self.replaying = false;
        for mut log in self.logs.iter().map(lock) {
            log.bytes.clear();
            log.read = 0;
        }
    }

    /// Gets ready for the same run on the CPU's.
    pub fn rewind(&mut self) {
        self.replaying = true;
    }

    fn log(&self, node: NodeId) -> Option<&Mutex<Log>> {
        self.keys[usize::from(self.replaying)][node as usize].map(|key| &self.logs[key])
    }

    /// What a branch or a loop is to go by: the value that it had the first time, or else `value`.
    pub fn decide(&self, node: NodeId, value: i32) -> i32 {
        let Some(mut log) = self.log(node).map(lock) else { return value };
        if !self.replaying {
            log.bytes.extend(value.to_le_bytes());
            return value;
        }
        log.take(4).and_then(|bytes| bytes.try_into().ok()).map_or(value, i32::from_le_bytes)
    }

    /// Makes a call, unless it has been made, and gives its exit.
    pub fn call(
        &self,
        frame: &Frame,
        node: NodeId,
        operands: &Operands,
        fallback: Option<NodeId>,
        call: impl FnOnce() -> NodeId,
    ) -> NodeId {
        let Some(mut log) = self.log(node).map(lock) else { return call() };
        let results =
            operands.results.iter().map(|result| (frame.address(&result.view), frame.bytes(&result.view)));
        if !self.replaying {
            let exit = call();
            log.bytes.push((exit == node).into());
            for (start, bytes) in results.filter(|_| exit == node) {
                // SAFETY: nothing else uses a result until its call's node is done.
                log.bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(start, bytes) });
            }
            return exit;
        }
        match log.take(1) {
            None => call(),
            Some([0]) => fallback.unwrap_or(node),
            Some(_) => {
                for (start, bytes) in results {
                    let saved = log.take(bytes).expect("both schedules give a result one length");
                    // SAFETY: as above.
                    unsafe { start.copy_from_nonoverlapping(saved.as_ptr(), bytes) };
                }
                node
            }
        }
    }
}
