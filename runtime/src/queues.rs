//! A thread for each device that is no CPU, so that no worker waits while such a device works.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use tegula_plan::{Action, NodeId};

use crate::executor::Executor;
use crate::frame::Frame;
use crate::tuning::Tuning;

/// A call of fewer nanoseconds than this is over before another thread would have woken.
const LEAST_CALL: f64 = 15_000.0;

/// Each is sent its nodes as they become ready, and `None` to end.
pub(crate) struct Queues {
    members: Vec<NodeId>,
    threads: Vec<(Sender<Option<NodeId>>, JoinHandle<()>)>,
}

/// The device whose queue takes a node, and which of its queues: one for each worker, and for a GPU one
/// more that waits for downloads.
fn queue_of(frame: &Frame, id: usize) -> Option<(u32, u32)> {
    let (schedule, phase) = (frame.plan().schedule(), frame.phase());
    let node = &phase.nodes[id];
    let holder = |buffer: u32| schedule.buffers[buffer as usize].home.gpu();
    match &phase.actions[id] {
        Action::Dispatch(_) => Some((node.device, 0)),
        Action::Repeat(repeat) => Some((phase.loops[*repeat as usize].gpu?, 0)),
        Action::Move { from, to, .. } => {
            holder(to.buffer).map(|gpu| (gpu, 0)).or(holder(from.buffer).map(|gpu| (gpu, u32::MAX)))
        }
        Action::Call { task, .. } if frame.is_supplied(*task) => {
            let is_cpu = schedule.devices[node.device as usize].kind == "cpu";
            (!is_cpu).then(|| (node.device, node.workers.first().copied().unwrap_or(0)))
        }
        _ => None,
    }
}

impl Queues {
    /// Gives none if the frame has nothing for one. Where the system has no more threads to give, the
    /// workers keep the nodes.
    pub fn start(frame: &Frame, executor: &Executor) -> Option<Queues> {
        let mut queues = Queues { members: Vec::new(), threads: Vec::new() };
        let mut known = BTreeMap::new();
        let mut open = |(device, _): (u32, u32)| {
            let (sender, ready) = mpsc::channel();
            let carry_out = executor.outsider();
            let name = &frame.plan().schedule().devices[device as usize].name;
            let builder = thread::Builder::new().name(format!("tegula-{}", name.escape_debug()));
            let thread =
                builder.spawn(move || ready.iter().map_while(|node| node).for_each(carry_out)).ok()?;
            queues.threads.push((sender.clone(), thread));
            Some(sender)
        };
        let sender = |id: usize| {
            let queue = queue_of(frame, id)?;
            known.entry(queue).or_insert_with(|| open(queue)).clone()
        };
        let senders: Vec<Option<Sender<_>>> = (0..frame.phase().nodes.len()).map(sender).collect();
        queues.members =
            (0..).zip(&senders).filter(|(_, sender)| sender.is_some()).map(|(id, _)| id).collect();
        executor
            .on_aside(move |node| _ = senders[node as usize].as_ref().map(|queue| queue.send(Some(node))));
        Some(queues).filter(|queues| !queues.threads.is_empty())
    }

    /// Takes its nodes from the workers, which have just been given them all.
    pub fn claim(&self, frame: &Frame, tuning: &Tuning, executor: &mut Executor) {
        for &node in &self.members {
            let is_call = matches!(frame.phase().actions[node as usize], Action::Call { .. });
            if !is_call || tuning.work_of(node) >= LEAST_CALL {
                executor.set_aside(node);
            }
        }
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        for (sender, thread) in self.threads.drain(..) {
            if sender.send(None).is_ok() && thread.thread().id() != thread::current().id() {
                drop(thread.join());
            }
        }
    }
}
