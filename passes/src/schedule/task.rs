//! Steps that know their storage, but not yet their device or time, and what each must wait for.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tegula_ir::attrs::Attrs;
use tegula_ir::graph::Span;
use tegula_ir::schedule::{Action, Save};

use super::ranges::Ranges;
use super::storage::{Place, StorageId, Storages};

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

#[derive(Clone, Default, PartialEq)]
struct Users {
    writer: Option<u32>,
    /// Since the last write.
    readers: SmallVec<[u32; 2]>,
}

/// Follows reads and writes in order, and says which earlier ones each must wait for.
#[derive(Default)]
pub struct Hazards {
    users: FxHashMap<StorageId, Ranges<Users>>,
}

impl Hazards {
    /// Tells `source` the last writer of each part of `place`.
    pub fn read(&mut self, by: u32, place: Place, mut source: impl FnMut(Option<u32>, Range<u64>)) {
        self.of(place).update(place.range(), |range, users| {
            source(users.writer, range);
            if users.readers.last() != Some(&by) {
                users.readers.push(by);
            }
        });
    }

    /// Tells `wait` each other step whose use of `place` must end first.
    pub fn write(&mut self, by: u32, place: Place, mut wait: impl FnMut(u32)) {
        self.of(place).update(place.range(), |_, users| {
            let old = std::mem::replace(users, Users { writer: Some(by), readers: SmallVec::new() });
            let writer = old.writer.filter(|_| old.readers.is_empty());
            old.readers.into_iter().chain(writer).filter(|&user| user != by).for_each(&mut wait);
        });
    }

    fn of(&mut self, place: Place) -> &mut Ranges<Users> {
        self.users.entry(place.storage).or_insert_with(|| Ranges::new(Users::default()))
    }
}
