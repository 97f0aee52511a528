//! Runs a graph of nodes on several threads. It knows nothing of what a node does.
//!
//! A job has a *lane* for each thread that may work on it, and the caller's is lane 0. Each node counts
//! what it waits for. Whoever brings a count to zero issues the node's *tickets*, one for each share
//! of its units, to the lanes that are to run them, and keeps one for itself if it can. The holder of
//! a ticket takes chunks from the front of that share, while idle threads steal from the back.
//!
//! Any one thread can finish a job, so nothing waits for a worker to start. A thread touches the
//! caller's data only while it holds a ticket, so when the last node is done, all have left.

mod bell;
mod crew;
mod job;
mod lane;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use crew::{Crew, Lender};
use job::Job;
pub(crate) use lane::{MOST_NODES, MOST_UNITS};

/// What the nodes of a job do.
pub(crate) trait Work: Sync {
    /// Does some of a node's units, as the only thread in `lane`. It must not unwind.
    ///
    /// It gives the node whose successors go on once every unit is done, or `None` to end the job.
    fn run(&self, node: u32, units: Range<u32>, lane: usize) -> Option<u32>;
}

/// Which ready ticket a thread takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    /// The first in its own lane. It takes from another only if that one's thread is away.
    Own,
    /// The first in its own lane, or else the first in any.
    OwnFirst,
    /// The first in any lane.
    Any,
}

/// How a node's units are shared out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Split {
    /// From 1 to [`MOST_UNITS`].
    pub units: u32,
    /// How many equal shares they start in: at least 1, and at most the units and the lanes.
    pub tickets: u32,
    /// The lane of the first share, which the others follow. A lone share need have none, and then goes
    /// to whoever issues it.
    pub lane: Option<u32>,
    /// The most units in a chunk. Without a limit, a share is one chunk and is never divided.
    pub longest: Option<u32>,
}

/// What is fixed for an executor's life.
pub(crate) struct Shape {
    /// The nodes that each waits for. Node 0 is never run: a job starts with its successors.
    pub after: Vec<Vec<u32>>,
    pub lanes: usize,
    pub choice: Choice,
    pub priority: i32,
}

/// A job and the crew that helps with it.
pub(crate) struct Executor {
    job: Arc<Job>,
    crew: Arc<Crew>,
}

impl Executor {
    /// Each node starts as one unit, and ranks by its number.
    pub fn new(shape: &Shape, crew: Arc<Crew>) -> Executor {
        Executor { job: Arc::new(Job::new(shape, crew.enrol(shape))), crew }
    }

    pub fn set_split(&mut self, node: u32, split: Split) {
        self.job.set_split(node, split);
    }

    /// Has `take` called with each node that was [set aside](Executor::set_aside), when it is ready.
    pub fn on_aside(&self, take: impl Fn(u32) + Send + Sync + 'static) {
        self.job.aside.get_or_init(|| Box::new(take));
    }

    /// Leaves a node of one unit to a thread outside the crew, until it is given a split again. The node
    /// must use nothing of its lane's, and must not end the job.
    pub fn set_aside(&mut self, node: u32) {
        self.job.set_split(node, Split { units: 1, tickets: 0, lane: None, longest: None });
    }

    /// What that thread calls, once each time that the node is taken.
    pub fn outsider(&self) -> impl Fn(u32) + Send + 'static {
        let (job, crew) = (self.job.clone(), self.crew.clone());
        move |node| job.carry_out(node, &crew)
    }

    /// Says which of two ready nodes goes first. `order` holds every node once.
    pub fn set_order(&mut self, order: &[u32]) {
        self.job.set_order(order);
    }

    /// Whether the crew has served a higher priority, so that chunks had better be short.
    pub fn may_be_outranked(&self) -> bool {
        self.crew.highest_priority() > self.job.priority
    }

    /// Runs the job to its end, on this thread and any of the crew that come.
    pub fn run(&mut self, work: &dyn Work) {
        self.hold(|| self.job.lead(work, &self.crew));
    }

    /// Does something on this thread alone, while jobs of a lower priority make way for it.
    pub fn hold(&self, body: impl FnOnce()) {
        self.crew.set_running(&self.job, true);
        body();
        self.crew.set_running(&self.job, false);
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.crew.forget(&self.job);
    }
}
