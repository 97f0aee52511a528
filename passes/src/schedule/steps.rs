//! Turns placed tasks into steps: a buffer for each storage in each memory that uses it, transfers
//! between those, and the edges that their reads and writes need.

use std::sync::Arc;

use cranelift_entity::{EntityRef, PrimaryMap};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tegula_ir::graph::Span;
use tegula_ir::machine::MemoryId;
use tegula_ir::schedule::{Action, Buffer, BufferId, Role, Step, View};

use super::Planner;
use super::hazards::Hazards;
use super::modes::{Site, Variant};
use super::place::{Placement, starts_blank};
use super::ranges::Ranges;
use super::search::transfer_ns;
use super::storage::{Place, StorageId, TEMP};
use super::task::Task;

/// A step that has no times, workers or nested blocks yet.
pub struct Draft {
    pub step: Step,
    pub bodies: Vec<Vec<Draft>>,
    /// Its time and number of workers, or `None` if those follow from its bodies.
    pub ns: Option<u64>,
    pub workers: u32,
    /// The first of its workers, if it may have no others.
    pub first_worker: Option<u32>,
}

/// All buffers of a plan.
pub struct Drafter<'a> {
    planner: &'a Planner<'a>,
    pub buffers: PrimaryMap<BufferId, Buffer>,
    /// The one buffer that a storage has in a memory for as long as its value lasts.
    homes: FxHashMap<(StorageId, MemoryId), BufferId>,
    /// Constants and weights that devices keep in their own memories.
    resident: IndexSet<(StorageId, MemoryId), FxBuildHasher>,
}

/// Where the current value of some bytes is.
#[derive(Clone, Copy, PartialEq)]
struct Copies {
    /// A bit for each memory that has it.
    held: u64,
    written_in: MemoryId,
    /// The deadline of what wrote it.
    deadline: Option<u64>,
}

/// One block being drafted.
struct Sequence<'a> {
    site: Site,
    /// The buffers that hold storages from outside, in the site's memory.
    outer: Option<&'a dyn Fn(StorageId) -> Option<BufferId>>,
    own: FxHashMap<(StorageId, MemoryId), BufferId>,
    copies: FxHashMap<StorageId, Ranges<Copies>>,
    hazards: Hazards,
    drafts: Vec<Draft>,
}

impl<'a> Drafter<'a> {
    pub(super) fn new(planner: &'a Planner<'a>) -> Drafter<'a> {
        let mut drafter = Drafter {
            planner,
            buffers: PrimaryMap::new(),
            homes: Default::default(),
            resident: Default::default(),
        };
        for (storage, _) in
            planner.storages.iter().filter(|(_, storage)| !storage.is_fixed() && storage.role != TEMP)
        {
            drafter.lasting(storage, planner.machine.host());
        }
        drafter
    }

    /// The steps of a phase. With `upload`, they end by sending each device the constants and weights
    /// that the phases drafted so far use there.
    pub fn phase(&mut self, tasks: &[Task], placement: Placement, upload: bool) -> Vec<Draft> {
        let mut sequence = self.sequence(tasks, placement, None);
        for (storage, memory) in if upload { self.resident.clone() } else { Default::default() } {
            let (whole, host) = (self.planner.storages.whole(storage), self.planner.machine.host());
            self.transfer(&mut sequence, whole, (host, memory), Span::default(), None);
        }
        sequence.drafts
    }

    fn sequence<'s>(
        &mut self,
        tasks: &[Task],
        placement: Placement,
        outer: Option<&'s dyn Fn(StorageId) -> Option<BufferId>>,
    ) -> Sequence<'s> {
        let (site, (own, copies, hazards)) = (placement.site, Default::default());
        let mut sequence = Sequence { site, outer, own, copies, hazards, drafts: Vec::new() };
        let mut last_assert = None;
        for (at, variant) in placement.order {
            let first = sequence.drafts.len();
            self.task(&mut sequence, &tasks[at], variant);
            sequence.drafts[first..].iter_mut().for_each(|draft| draft.step.position = at as u32);
            if tasks[at].asserts() {
                let this = sequence.drafts.len() - 1;
                sequence.drafts[this].step.after.extend(last_assert.replace(this as u32));
            }
        }
        for task in tasks {
            for &place in &task.writes {
                if self.is_outer(site, outer, place.storage) {
                    self.fetch(&mut sequence, place, site.memory, task.span, true);
                }
            }
        }
        sequence
    }

    /// Whether a storage's value outlasts the block.
    fn is_outer(
        &self,
        site: Site,
        outer: Option<&dyn Fn(StorageId) -> Option<BufferId>>,
        storage: StorageId,
    ) -> bool {
        let lasting = site.outermost && self.planner.storages[storage].role != TEMP;
        lasting || outer.is_some_and(|outer| outer(storage).is_some())
    }

    fn task(&mut self, sequence: &mut Sequence, task: &Task, variant: Variant) {
        let Variant { mode, nested_time, useful_workers, first_worker, level, bodies, reason } = variant;
        for &place in &task.reads {
            self.fetch(sequence, place, mode.memory, task.span, false);
        }
        let places = task.reads.iter().chain(&task.writes);
        let buffers: FxHashMap<StorageId, BufferId> =
            places.map(|place| (place.storage, self.buffer(sequence, place.storage, mode.memory))).collect();
        let outer = |storage| buffers.get(&storage).copied();
        let bodies = task.bodies.iter().zip(bodies);
        let bodies =
            bodies.map(|(tasks, placed)| self.sequence(tasks, placed, Some(&outer)).drafts).collect();

        let mut action = task.action.clone();
        action.for_each_buffer(|buffer| *buffer = buffers[&*buffer]);
        if let Action::Run(run) = &mut action {
            run.useful_workers = useful_workers;
        }
        let deadline = task.deadline().filter(|_| sequence.site.is_timed()).map(|(ns, _)| ns);
        let mut step = self.step(action, task.names.clone(), task.span, deadline);
        (step.device, step.level, step.occurrence) = (mode.device, level, task.occurrence);
        step.priority = task.priority();
        step.reasons = task.reasons.iter().cloned().chain(reason).collect();
        task.walk(&mut |task| step.worst_case |= task.worst_case);
        let located = |place: &Place| Place { storage: buffers[&place.storage], ..*place };
        let draft = Draft {
            step,
            bodies,
            ns: (!nested_time).then_some(mode.ns),
            workers: mode.workers,
            first_worker,
        };
        sequence.push(draft, task.reads.iter().map(located), task.writes.iter().map(located));

        if self.planner.machine.memories.len() > 1 {
            let written = Copies { held: bit(mode.memory), written_in: mode.memory, deadline };
            for &place in &task.writes {
                self.copies(sequence, place.storage).update(place.range(), |_, copies| *copies = written);
            }
        }
    }

    fn step(&self, action: Action, names: Vec<Arc<str>>, span: Span, deadline_ns: Option<u64>) -> Step {
        Step {
            action,
            after: Vec::new(),
            device: self.planner.machine.host_cpu(),
            workers: Vec::new(),
            start_ns: 0,
            end_ns: 0,
            level: None,
            priority: i32::MIN,
            deadline_ns,
            worst_case: false,
            names,
            occurrence: None,
            reasons: Vec::new(),
            span,
            position: u32::MAX,
        }
    }

    fn copies<'s>(&self, sequence: &'s mut Sequence, storage: StorageId) -> &'s mut Ranges<Copies> {
        let site = sequence.site;
        let blank = !self.is_outer(site, sequence.outer, storage)
            || (site.outermost && starts_blank(&self.planner.storages[storage].role));
        let held = if blank { u64::MAX } else { bit(site.memory) };
        let first = Copies { held, written_in: site.memory, deadline: None };
        sequence.copies.entry(storage).or_insert_with(|| Ranges::new(first))
    }

    /// Brings the current value of `place` into `memory`. If `due`, its writer's deadline covers that.
    fn fetch(&mut self, sequence: &mut Sequence, place: Place, memory: MemoryId, span: Span, due: bool) {
        if self.planner.machine.memories.len() == 1 || self.planner.storages[place.storage].is_fixed() {
            return;
        }
        let (routes, mut moves) = (self.planner.routes, Vec::new());
        self.copies(sequence, place.storage).update(place.range(), |range, copies| {
            let mut from = copies.written_in;
            for hop in routes.between(from, memory) {
                if copies.held & (bit(hop.to) | bit(memory)) == 0 {
                    moves.push((
                        place.within(range.clone()),
                        (from, hop.to),
                        copies.deadline.filter(|_| due),
                    ));
                    copies.held |= bit(hop.to);
                }
                from = hop.to;
            }
        });
        for (part, ends, deadline) in moves {
            self.transfer(sequence, part, ends, span, deadline);
        }
    }

    fn transfer(
        &mut self,
        sequence: &mut Sequence,
        place: Place,
        ends: (MemoryId, MemoryId),
        span: Span,
        deadline: Option<u64>,
    ) {
        let (machine, storages) = (self.planner.machine, self.planner.storages);
        let link = machine.link(ends.0, ends.1).expect("routes follow links");
        let [source, target] = [ends.0, ends.1].map(|memory| self.buffer(sequence, place.storage, memory));
        let [from, to] = [source, target].map(|buffer| View { buffer, ..storages.view(place) });
        let names = vec![storages[place.storage].name.clone()];
        let step = self.step(Action::Transfer { from, to, link }, names, span, deadline);
        let ns = Some(transfer_ns(machine, link, storages.bytes(place)));
        let located = |storage| [Place { storage, ..place }].into_iter();
        sequence.push(
            Draft { step, bodies: Vec::new(), ns, workers: 0, first_worker: None },
            located(source),
            located(target),
        );
    }

    fn buffer(&mut self, sequence: &mut Sequence, storage: StorageId, memory: MemoryId) -> BufferId {
        let described = &self.planner.storages[storage];
        let at_home = memory == sequence.site.memory;
        if described.is_fixed() || (at_home && sequence.site.outermost && described.role != TEMP) {
            return self.lasting(storage, memory);
        }
        let outer = sequence.outer.filter(|_| at_home).and_then(|outer| outer(storage));
        outer.unwrap_or_else(|| {
            *sequence.own.entry((storage, memory)).or_insert_with(|| self.add(storage, TEMP, memory))
        })
    }

    fn lasting(&mut self, storage: StorageId, memory: MemoryId) -> BufferId {
        if let Some(&buffer) = self.homes.get(&(storage, memory)) {
            return buffer;
        }
        let away = memory != self.planner.machine.host();
        self.resident.extend(away.then_some((storage, memory)));
        let role = if away { Role::Prepared } else { self.planner.storages[storage].role.clone() };
        let buffer = self.add(storage, role, memory);
        self.homes.insert((storage, memory), buffer);
        buffer
    }

    fn add(&mut self, storage: StorageId, role: Role, memory: MemoryId) -> BufferId {
        let storage = &self.planner.storages[storage];
        self.buffers.push(Buffer { name: storage.name.clone(), role, memory, bytes: storage.length.most })
    }
}

impl Sequence<'_> {
    /// Adds a step that waits for what its places, which here name buffers, require.
    fn push(
        &mut self,
        mut draft: Draft,
        reads: impl Iterator<Item = Place>,
        writes: impl Iterator<Item = Place>,
    ) {
        let (this, after) = (self.drafts.len() as u32, &mut draft.step.after);
        let others = self.hazards.step(this, reads, writes, |_, writer| after.extend(writer));
        after.extend(others);
        self.drafts.push(draft);
    }
}

fn bit(memory: MemoryId) -> u64 {
    1 << memory.index()
}
