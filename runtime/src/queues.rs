//! A thread for each device that is no CPU, so that no worker waits while such a device works.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use tegula_plan::{Action, NodeId};

use crate::executor::Executor;
use crate::frame::Frame;
use crate::pool::spawn;
use crate::tuning::Tuning;

/// A call of fewer nanoseconds than this is over before another thread would have woken.
const LEAST_CALL: f64 = 15_000.0;

pub(crate) struct Queues {
    members: Vec<NodeId>,
    threads: Vec<(Arc<Queue>, JoinHandle<()>)>,
}

struct Queue {
    key: (u32, u32),
    /// Its nodes as they become ready, and `None` to end.
    ready: Mutex<VecDeque<Option<NodeId>>>,
    filled: Condvar,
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

impl Queue {
    fn push(&self, node: Option<NodeId>) {
        self.ready.lock().unwrap_or_else(PoisonError::into_inner).push_back(node);
        self.filled.notify_one();
    }

    fn pop(&self) -> Option<NodeId> {
        let ready = self.ready.lock().unwrap_or_else(PoisonError::into_inner);
        let ready = self.filled.wait_while(ready, |ready| ready.is_empty());
        ready.unwrap_or_else(PoisonError::into_inner).pop_front().flatten()
    }
}

impl Queues {
    /// Gives none if the frame has nothing for one. Where the system has no more threads to give, the
    /// workers keep the nodes.
    pub fn start(frame: &Frame, executor: &Executor) -> Option<Queues> {
        let mut queues = Queues { members: Vec::new(), threads: Vec::new() };
        let mut of_nodes = vec![None; frame.phase().nodes.len()];
        for (id, queue) in of_nodes.iter_mut().enumerate() {
            *queue = queue_of(frame, id).and_then(|key| queues.open(key, executor));
            if queue.is_some() {
                queues.members.push(id as NodeId);
            }
        }
        executor
            .on_aside(move |node| of_nodes[node as usize].iter().for_each(|queue| queue.push(Some(node))));
        Some(queues).filter(|queues| !queues.threads.is_empty())
    }

    fn open(&mut self, key: (u32, u32), executor: &Executor) -> Option<Arc<Queue>> {
        if let Some((queue, _)) = self.threads.iter().find(|(queue, _)| queue.key == key) {
            return Some(queue.clone());
        }
        let queue = Arc::new(Queue { key, ready: Mutex::default(), filled: Condvar::new() });
        let (own, carry_out) = (queue.clone(), executor.outsider());
        let work = Box::new(move || std::iter::from_fn(|| own.pop()).for_each(carry_out));
        self.threads.push((queue.clone(), spawn("tegula-device".into(), work)?));
        Some(queue)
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
        while let Some((queue, thread)) = self.threads.pop() {
            queue.push(None);
            if thread.thread().id() != thread::current().id() {
                drop(thread.join());
            }
        }
    }
}
