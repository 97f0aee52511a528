//! Branches, loops, extern calls and assertions.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use tegula_ir::graph::{Extern, Node, Repeat, ValueId};
use tegula_ir::schedule::{Action, Block, Call, Loop, Operand, Role, Swap};

use super::scope::Scope;
use super::{Assigner, Label};
use crate::schedule::ranges::Ranges;
use crate::schedule::regions::{Flow, arrives_holding};
use crate::schedule::storage::{Length, Place, StorageId, Storages, TEMP};
use crate::schedule::task::{Task, logged_bytes};

/// Putting a chain's addresses back may take its length squared in copies, once for each loop.
const LONGEST_ROTATION: usize = 4;

impl Assigner<'_> {
    pub(super) fn assert(&mut self, scope: &mut Scope, node: &Node, message: &str) {
        let condition = self.place(node.inputs[0]);
        let action = Action::Assert { condition: self.storages.view(condition), message: message.into() };
        scope
            .tasks
            .push(Task { host_only: true, ..self.node_task(node, action, vec![condition], Vec::new()) });
    }

    pub(super) fn call(&mut self, scope: &mut Scope, node: &Node, call: &Extern, fallback: &[Flow]) {
        let mut reads: Vec<Place> = node.inputs.iter().map(|&input| self.place(input)).collect();
        let mut writes = Vec::new();
        for (k, &output) in node.outputs.iter().enumerate() {
            writes.push(match arrives_holding(call, k) {
                // A body counts as a reader of the argument, which a failed call must then leave whole.
                Some(at) => {
                    reads[at] = self.take_or_copy(scope, node.inputs[at], output, |_, _| true);
                    reads[at]
                }
                None => self.make(scope, output),
            });
        }
        let operands = |names: &[Arc<str>], values: &[ValueId], places: &[Place]| {
            let operand = |((name, &value), &place): ((&Arc<str>, &ValueId), &Place)| Operand {
                name: name.clone(),
                ty: self.graph.values[value].ty.clone(),
                view: self.storages.view(place),
            };
            names.iter().zip(values).zip(places).map(operand).collect()
        };
        let action = Action::Call(Box::new(Call {
            task: call.task.clone(),
            site: call.site,
            args: operands(&call.params, &node.inputs, &reads),
            results: operands(&call.results, &node.outputs, &writes),
            fallback: fallback.first().map(|_| Block::default()),
        }));
        let add_body = |this: &mut Self, task: &mut Task| {
            let Some(flow) = fallback.first() else { return };
            let (inner, undo) = (this.storages.next_id(), std::mem::take(&mut this.undo));
            task.bodies = vec![this.body(flow, &task.writes, &[])];
            this.undo = undo;
            task.reads.extend(this.found_by(&task.bodies[0], inner, &[]));
        };
        let task = self.node_task(node, action, reads, writes);
        for task in self.replicate(scope, task, &node.outputs, add_body) {
            self.emit(scope, task);
        }
    }

    pub(super) fn when(&mut self, scope: &mut Scope, node: &Node, branches: &[Flow]) {
        let condition = self.place(node.inputs[0]);
        let mut targets = Vec::new();
        for &output in &node.outputs {
            let base = self.origins.of_branch.get(&output).and_then(|&base| self.places[base]);
            let mut options = base.into_iter().chain(scope.homes.get(&output).copied());
            let place = options.find(|&place| scope.can_take(place) && self.fits(output, place));
            let place = place.unwrap_or_else(|| self.temp(scope, output));
            targets.push(self.define(scope, output, place));
        }
        let inner = self.storages.next_id();
        let bodies = branches.iter().map(|branch| self.body(branch, &targets, &[])).collect();
        let (then, otherwise) = Default::default();
        let action = Action::When { condition: self.storages.view(condition), then, otherwise };
        let task = self.node_task(node, action, vec![condition], Vec::new());
        scope.tasks.push(Task { worst_case: true, ..self.around(task, bodies, inner) });
    }

    pub(super) fn repeat(&mut self, scope: &mut Scope, node: &Node, repeat: &Repeat, flows: &[Flow]) {
        let (start, end) = (self.place(node.inputs[0]), self.place(node.inputs[1]));
        let counter = self.storage_for(repeat.counter, TEMP);
        self.places[repeat.counter] = Some(counter);
        let (mut reads, mut writes) = (vec![start, end], vec![counter]);
        let mut places = Vec::new();
        for ((&carried, &first), &last) in repeat.carried.iter().zip(&node.inputs[2..]).zip(&node.outputs) {
            let in_place = self.origins.in_place.contains(&carried);
            let place =
                self.take_or_copy(scope, first, last, |storages, at| in_place || can_swap(storages, at));
            self.places[carried] = Some(place);
            places.push(place);
        }
        reads.extend(&places);
        let (mut targets, mut spare, mut swaps) = (places.clone(), Vec::new(), Vec::new());
        for chain in self.rotations(repeat, &flows[flows.len() - 1]) {
            let fresh = self.storage_for(repeat.carried[chain[chain.len() - 1]], TEMP);
            for (&at, next) in chain.iter().zip(chain[1..].iter().map(|&at| places[at]).chain([fresh])) {
                let bytes = self.storages.view(places[at]).bytes;
                swaps.push(Swap { current: places[at].storage, next: next.storage, bytes });
                targets[at] = next;
                writes.push(places[at]);
            }
            spare.push(places[chain[0]]);
            writes.push(fresh);
        }
        let proceed = repeat.test.as_ref().map(|_| {
            let length = Length { per_run: 1.into(), most: 1 };
            self.storages.add(self.graph.values[flows[0].results[0]].name.clone(), TEMP, length)
        });
        writes.extend(proceed);

        let inner = self.storages.next_id();
        let mut bodies: Vec<Vec<Task>> = proceed.iter().map(|&at| self.body(&flows[0], &[at], &[])).collect();
        bodies.push(self.body(&flows[flows.len() - 1], &targets, &spare));
        let action = Action::Repeat(Box::new(Loop {
            start: self.storages.view(start),
            end: self.storages.view(end),
            counter: self.storages.view(counter),
            test: proceed.map(|at| (Block::default(), self.storages.view(at))),
            body: Block::default(),
            swaps,
            max_rounds: repeat.max_rounds,
        }));
        let mut task = self.around(self.node_task(node, action, reads, writes), bodies, inner);
        let is_constant = |at: Place| matches!(self.storages[at.storage].role, Role::Constant(_));
        task.worst_case = proceed.is_some() || !is_constant(start) || !is_constant(end);

        let states = task.writes.iter().filter(|&&place| self.must_log(place));
        let whole: u64 = states.map(|&place| self.storages.bytes(place)).sum();
        if logged_bytes(std::slice::from_ref(&task), &self.storages) > whole {
            drop_saves(&mut task);
            self.emit(scope, task);
        } else {
            scope.tasks.push(task);
        }
    }

    /// The carried values that are not updated in place, in chains in which each becomes the next one's
    /// value of the round before, as in `older = old; old = new`.
    fn rotations(&self, repeat: &Repeat, body: &Flow) -> Vec<Vec<usize>> {
        let carried = repeat.carried.iter().copied().zip(0..);
        let mut left: IndexMap<ValueId, usize, FxBuildHasher> =
            carried.filter(|(value, _)| !self.origins.in_place.contains(value)).collect();
        let taken: FxHashSet<ValueId> = left.values().map(|&at| body.results[at]).collect();
        let mut heads: Vec<ValueId> = left.keys().copied().collect();
        heads.sort_by_key(|value| taken.contains(value));
        let mut chain_from = |mut value: ValueId| {
            let mut chain = Vec::new();
            while let Some(at) = (chain.len() < LONGEST_ROTATION).then(|| left.swap_remove(&value)).flatten()
            {
                chain.push(at);
                value = body.results[at];
            }
            chain
        };
        heads.into_iter().map(&mut chain_from).filter(|chain| !chain.is_empty()).collect()
    }

    fn node_task(&self, node: &Node, action: Action, reads: Vec<Place>, writes: Vec<Place>) -> Task {
        let label = Label { name: Arc::default(), attrs: node.attrs.clone(), span: node.span };
        let names = node.outputs.iter().map(|&output| self.graph.values[output].name.clone()).collect();
        Task { names, ..label.task(action, reads, writes) }
    }

    /// Gives a branch or a loop its bodies, whose own storage starts at `inner`.
    fn around(&self, mut task: Task, bodies: Vec<Vec<Task>>, inner: StorageId) -> Task {
        let written = bodies.iter().flatten().flat_map(|task| &task.writes).copied();
        let written = merged(written.filter(|place| place.storage < inner).collect());
        // What one branch writes and the other does not must be there to begin with.
        let kept = if matches!(task.action, Action::When { .. }) { &written[..] } else { &[] };
        task.reads.extend(bodies.iter().flat_map(|body| self.found_by(body, inner, kept)));
        task.writes.extend(written);
        Task { reads: merged(task.reads), writes: merged(task.writes), bodies, ..task }
    }

    /// What `body` reads before writing it, if it ends by reading `last`, outside its own storage.
    fn found_by(&self, body: &[Task], inner: StorageId, last: &[Place]) -> Vec<Place> {
        let outside = |place: &&Place| place.storage < inner || self.storages[place.storage].is_fixed();
        let (mut touched, mut found) = (FxHashMap::<StorageId, Ranges<bool>>::default(), Vec::new());
        let accesses = body.iter().flat_map(|task| [(&task.reads[..], true), (&task.writes[..], false)]);
        for (places, is_read) in accesses.chain([(last, true)]) {
            for &place in places.iter().filter(outside) {
                touched.entry(place.storage).or_default().update(place.range(), |range, is_touched| {
                    found.extend((is_read && !*is_touched).then(|| place.within(range)));
                    *is_touched = true;
                });
            }
        }
        found
    }
}

/// Only whole buffers change address, and a state's must stay where the undo log has it.
fn can_swap(storages: &Storages, place: Place) -> bool {
    place == storages.whole(place.storage) && !matches!(storages[place.storage].role, Role::State(_))
}

fn drop_saves(task: &mut Task) {
    for body in &mut task.bodies {
        body.retain(|task| !matches!(task.action, Action::Save(_)));
        body.iter_mut().for_each(drop_saves);
    }
}

/// The same bytes, as few places.
fn merged(mut places: Vec<Place>) -> Vec<Place> {
    places.sort_unstable();
    places.dedup_by(|next, kept| {
        let touches = next.storage == kept.storage && next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    places
}
