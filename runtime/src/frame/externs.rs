//! The extern tasks that a frame has been given, and its calls of them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use tegula_plan::{Action, NodeId, Operands, Phase};

use super::Frame;
use crate::call::{Call, Declined, Task};
use crate::error::{Error, ErrorKind};
use crate::group::tasks::{is_collective, is_transfer};

impl Frame {
    pub fn supply(&mut self, name: &str, task: Task) {
        if let Some(at) = self.plan.schedule().tasks.iter().position(|known| known == name) {
            self.tasks[at] = Some(task);
        }
    }

    /// Says whether that supplied a task which it lacked.
    pub fn copy_options(&mut self, other: &Frame) -> bool {
        let mut gained = false;
        for (task, name) in
            self.tasks.iter_mut().zip(&self.plan.schedule().tasks).filter(|(_, name)| !is_transfer(name))
        {
            let had = std::mem::replace(task, other.supplied(name));
            gained |= had.is_none() && task.is_some();
        }
        self.watch.copy_options(&other.watch);
        gained
    }

    pub fn supplied(&self, name: &str) -> Option<Task> {
        self.tasks[self.plan.schedule().tasks.iter().position(|known| known == name)?].clone()
    }

    pub fn is_supplied(&self, task: u32) -> bool {
        self.tasks[task as usize].is_some()
    }

    /// An extern task without which it cannot run.
    #[inline]
    pub fn lacks(&self) -> Option<&str> {
        let task = self.required.iter().find(|&&task| self.tasks[task as usize].is_none())?;
        Some(&self.plan.schedule().tasks[*task as usize])
    }

    #[inline(always)]
    pub(super) fn call(
        &self,
        node: NodeId,
        task: u32,
        operands: &Operands,
        fallback: Option<NodeId>,
    ) -> NodeId {
        let Some(code) = &self.tasks[task as usize] else { return fallback.unwrap_or(node) };
        match catch_unwind(AssertUnwindSafe(|| code(&mut Call { frame: self, operands, node }))) {
            Ok(Ok(())) => node,
            Ok(Err(cause)) => self.call_failed(node, task, Ok(cause), fallback),
            Err(panic) => self.call_failed(node, task, Err(panic), fallback),
        }
    }

    /// Makes the call at `node` and those straight after it, with nothing else to look at between them.
    /// Gives the first node that it has not done.
    #[inline(never)]
    pub(super) fn call_in_a_row(&self, phase: &Phase, mut node: NodeId) -> NodeId {
        let (actions, next) = (&phase.actions[..], &phase.next[..]);
        while let Action::Call { task, fallback, operands } = &actions[node as usize]
            && !self.failed.load(Relaxed)
        {
            node = next[self.call(node, *task, operands, *fallback) as usize];
        }
        node
    }

    #[cold]
    fn call_failed(
        &self,
        node: NodeId,
        task: u32,
        outcome: std::thread::Result<crate::TaskError>,
        fallback: Option<NodeId>,
    ) -> NodeId {
        let name = &self.plan.schedule().tasks[task as usize];
        let instead = if fallback.is_some() { ", so its body ran instead" } else { "" };
        let error = |how: &str, cause: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Extern, format!("extern task `{name}` {how}{instead}: {cause}"))
        };
        let error = match outcome {
            Ok(cause) if cause.is::<Declined>() => return fallback.unwrap_or(node),
            Ok(cause) if is_collective(name) => Error::new(ErrorKind::Rank, cause.to_string()),
            Ok(cause) => error("failed", &cause).with_source(cause),
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(|text| &text[..]);
                error("panicked", &text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message"))
            }
        };
        if fallback.is_some() {
            self.warn(node, error)
        } else {
            self.fail(node, error)
        }
        fallback.unwrap_or(node)
    }
}
