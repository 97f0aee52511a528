//! Steps that know their storage, but not yet their device or time.
use std::sync::Arc;

use tegula_ir::attrs::Attrs;
use tegula_ir::graph::Span;
use tegula_ir::schedule::{Action, Save};

use super::storage::{Place, Storages};

/// One of the copies of a `@redundant` task.
#[derive(Clone, Copy)]
pub struct Replica {
    pub index: u8,
    pub count: u8,
}

/// Tasks give the right result when run in the order in which they are listed.
#[derive(Clone)]
pub struct Task {
    /// Its blocks are empty: `bodies` take their place.
    pub action: Action,
    pub bodies: Vec<Vec<Task>>,
    /// What it and its bodies need from before it, which includes what they only may overwrite.
    pub reads: Vec<Place>,
    pub writes: Vec<Place>,
    /// Why it must run on a CPU.
    pub cpu_only: Option<&'static str>,
    /// Whether it must run in the host's memory.
    pub host_only: bool,
    /// Whether its time depends on data, so that it is costed at its worst.
    pub worst_case: bool,
    pub replica: Option<Replica>,
    pub names: Vec<Arc<str>>,
    /// As in its step.
    pub occurrence: Option<u32>,
    /// Its time in a profile, by device.
    pub measured: Vec<(String, u64)>,
    pub reasons: Vec<String>,
    pub attrs: Arc<Attrs>,
    pub span: Span,
}

impl Task {
    /// Visits this task and those nested in it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Task)) {
        visit(self);
        self.bodies.iter().flatten().for_each(|task| task.walk(visit));
    }

    /// Whether its bodies nest at most so many levels deep.
    pub fn nests_within(&self, levels: usize) -> bool {
        self.bodies.iter().flatten().all(|task| levels > 0 && task.nests_within(levels - 1))
    }

    /// Whether it may fail an assertion. Such tasks keep their order, so a run always reports the first.
    pub fn asserts(&self) -> bool {
        matches!(self.action, Action::Assert { .. }) || self.bodies.iter().flatten().any(Task::asserts)
    }

    pub fn priority(&self) -> i32 {
        self.bodies.iter().flatten().map(Task::priority).fold(self.attrs.priority.unwrap_or(0), i32::max)
    }

    pub fn deadline(&self) -> Option<(u64, Span)> {
        let nested = self.bodies.iter().flatten().filter_map(Task::deadline);
        self.attrs.deadline.into_iter().chain(nested).min_by_key(|(ns, _)| *ns)
    }
}

/// The most that one run of `tasks` appends to the undo log.
pub fn logged_bytes(tasks: &[Task], storages: &Storages) -> u64 {
    let logged = |task: &Task| {
        let bodies = task.bodies.iter().map(|body| logged_bytes(body, storages));
        match &task.action {
            Action::Save(Save { elements: Some(elements), .. }) => {
                Save::HEADER_BYTES + storages.bytes(task.reads[1]) / 8 * u64::from(8 + elements.element_bytes)
            }
            Action::Save(_) => Save::HEADER_BYTES + storages.bytes(task.reads[0]),
            Action::Repeat(repeat) => bodies.fold(0, u64::saturating_add).saturating_mul(repeat.max_rounds),
            _ => bodies.max().unwrap_or(0),
        }
    };
    tasks.iter().map(logged).fold(0, u64::saturating_add)
}
