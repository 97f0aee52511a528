//! Gives each value a place, so that as few bytes as possible are copied.
//!
//! A backward pass notes each value's *home*: the place, such as an output or a part of a join, in
//! which a later item wants it. A forward pass then makes each value in the place of the value that it
//! updates, or in its home, if nothing still needs those bytes, and in new storage otherwise. Whatever
//! is not where it must be in the end is copied there.

mod control;
mod redundancy;
mod scope;
mod views;

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use tegula_ir::attrs::Attrs;
use tegula_ir::graph::{Graph, Layout, Op, Source, Span, ValueId};
use tegula_ir::kernel::Launch;
use tegula_ir::schedule::{Action, Elements, Role, Run, Save, View};

use super::regions::{Flow, Flows, Item, Origins};
use super::storage::{Length, Place, Storages, TEMP};
use super::task::Task;
use scope::{Moment, Scope};

/// The tasks of each phase, and all of their storage.
pub struct Program {
    pub storages: Storages,
    pub prepare: Vec<Task>,
    pub init: Vec<Task>,
    pub main: Vec<Task>,
}

/// The definition that a task is reported under, and whose attributes it has.
#[derive(Clone)]
struct Label {
    name: Arc<str>,
    attrs: Arc<Attrs>,
    span: Span,
}

struct Assigner<'a> {
    graph: &'a mut Graph,
    origins: &'a Origins,
    storages: Storages,
    places: SecondaryMap<ValueId, Option<Place>>,
    /// The attributes of the item that made each value.
    attrs: SecondaryMap<ValueId, Option<Arc<Attrs>>>,
    /// Whether writes to a state must be logged first.
    undo: bool,
    /// Whether this is the body of one copy of a `@redundant` call.
    replicating: bool,
}

pub fn assign(graph: &mut Graph, flows: &Flows) -> Program {
    let (places, attrs) = (SecondaryMap::new(), SecondaryMap::new());
    let mut this = Assigner {
        graph,
        origins: &flows.origins,
        storages: Storages::default(),
        places,
        attrs,
        undo: false,
        replicating: false,
    };
    for input in this.graph.inputs.clone() {
        this.place(input);
    }
    let (results, next) = flows.main.results.split_at(this.graph.outputs.len());
    let mut targets = Vec::new();
    for (k, &result) in results.iter().enumerate() {
        let length = Length::of(this.graph, result, 0);
        targets.push(this.storages.add(
            this.graph.outputs[k].as_str().into(),
            Role::Output(k as u32),
            length,
        ));
    }
    let values: Vec<ValueId> = this.graph.states.iter().map(|state| state.value).collect();
    let states: Vec<Place> = values.iter().map(|&state| this.place(state)).collect();
    debug_assert_eq!(next.len(), states.len());
    for (k, (value, &place)) in values.iter().zip(&states).enumerate() {
        let in_place = flows.origins.in_place.contains(value);
        targets.push(if in_place { place } else { this.storage_for(*value, Role::NextState(k as u32)) });
    }

    let prepared: Vec<Place> =
        flows.prepare.results.iter().map(|&v| this.storage_for(v, Role::Prepared)).collect();
    let prepare = this.body(&flows.prepare, &prepared, &[]);
    for (&value, &place) in flows.prepare.results.iter().zip(&prepared) {
        this.places[value] = Some(place);
    }
    let init = this.body(&flows.init, &states, &[]);
    // Any run can fail, if only by being cancelled.
    this.undo = true;
    let main = this.body(&flows.main, &targets, &[]);
    Program { storages: this.storages, prepare, init, main }
}

impl Assigner<'_> {
    /// The tasks that leave `flow`'s results in `targets`, which do not overlap. They may also
    /// overwrite `spare`. Values outside `flow` that it does not use may lie in either.
    fn body(&mut self, flow: &Flow, targets: &[Place], spare: &[Place]) -> Vec<Task> {
        let mut scope = Scope::new(flow);
        targets.iter().chain(spare).for_each(|&place| scope.own(place));
        for &value in &flow.free {
            let place = self.place(value);
            self.keep_alive(&mut scope, value, place);
        }
        self.find_homes(&mut scope, targets);
        for (at, item) in flow.items.iter().enumerate() {
            scope.at = at;
            let attrs = match item {
                Item::Kernel { launch, .. } => &launch.attrs,
                Item::Node { node, .. } => &node.attrs,
            };
            item.outputs().iter().for_each(|&output| self.attrs[output] = Some(attrs.clone()));
            match item {
                Item::Kernel { launch, cpu_only, positions } => {
                    self.kernel(&mut scope, launch, *cpu_only, *positions)
                }
                Item::Node { node, bodies } => match &node.op {
                    Op::Reshape => self.reshape(&mut scope, node),
                    Op::Slice(at) => self.slice(&mut scope, node, at),
                    Op::Join(parts) => self.join(&mut scope, node, parts),
                    Op::When { .. } => self.when(&mut scope, node, bodies),
                    Op::Repeat(repeat) => self.repeat(&mut scope, node, repeat, bodies),
                    Op::Extern(call) => self.call(&mut scope, node, call, bodies),
                    Op::Assert(message) => self.assert(&mut scope, node, message),
                    Op::Map(_) | Op::Scan(_) | Op::Scatter(_) => unreachable!("regions have become kernels"),
                    Op::Collective(_) => unreachable!("collectives have become calls"),
                },
            }
        }
        self.deliver(&mut scope, targets);
        scope.tasks
    }

    fn find_homes(&mut self, scope: &mut Scope, targets: &[Place]) {
        let flow = scope.flow;
        // States come last and go first: a state that missed its home would be saved whole.
        for (&result, &target) in flow.results.iter().zip(targets).rev() {
            scope.homes.entry(result).or_insert(target);
        }
        for (at, item) in flow.items.iter().enumerate().rev() {
            if let Item::Node { node, .. } = item
                && let Op::Join(parts) = &node.op
            {
                self.find_homes_of_parts(scope, node, parts);
            }
            for (k, output) in item.outputs().iter().enumerate() {
                if let (Some(&home), Some(base)) = (scope.homes.get(output), item.base(k, self.origins))
                    && scope.uses(base).is_some_and(|uses| uses.last == at)
                    && self.fits(base, home)
                {
                    scope.homes.insert(base, home);
                }
            }
        }
    }

    /// Copies each result that is not yet in its target, as if all at once.
    fn deliver(&mut self, scope: &mut Scope, targets: &[Place]) {
        let results = scope.flow.results.iter().zip(targets);
        let mut moves: Vec<_> = results.map(|(&value, &to)| (value, self.place(value), to)).collect();
        moves.retain(|(_, from, to)| from != to);
        let mut written: Vec<Place> = moves.iter().map(|&(_, _, to)| to).collect();
        written.sort_unstable();
        for (value, from, _) in &mut moves {
            let next = written.partition_point(|to| (to.storage, to.end) <= (from.storage, from.start));
            if written.get(next).is_some_and(|to| to.overlaps(*from)) {
                let aside = self.storage_for(*value, TEMP);
                self.copy(scope, *value, *from, aside, "set aside, because another result takes its place");
                *from = aside;
            }
        }
        for (value, from, to) in moves {
            self.copy(scope, value, from, to, "a result that could not be made in its place");
        }
    }

    fn kernel(
        &mut self,
        scope: &mut Scope,
        launch: &Launch,
        cpu_only: Option<&'static str>,
        positions: Option<ValueId>,
    ) {
        let mut reads: Vec<Place> = launch.args.iter().map(|&arg| self.place(arg)).collect();
        let args = self.views(&reads);
        let writes: Vec<Place> = match launch.updates {
            Some(target) => vec![self.take_or_copy(scope, target, launch.results[0], |_, _| true)],
            None => launch.results.iter().map(|&result| self.make(scope, result)).collect(),
        };
        reads.extend(launch.updates.map(|_| writes[0]));
        let run = Run {
            kernel: launch.kernel,
            args,
            results: self.views(&writes),
            values: launch.results.clone(),
            updates: launch.updates.is_some(),
            grain: launch.grain,
            chunking: launch.attrs.grain.map(|grain| grain.chunking).unwrap_or_default(),
            useful_workers: 1,
            work: launch.work,
        };
        let label = Label { name: Arc::default(), attrs: launch.attrs.clone(), span: launch.span };
        let pitched =
            launch.args.iter().any(|&arg| matches!(self.graph.values[arg].layout, Layout::Pitched(_)));
        let task = Task {
            names: launch.names.clone(),
            reasons: launch.reasons.clone(),
            cpu_only,
            host_only: pitched,
            worst_case: launch.work.worst_case,
            ..label.task(Action::Run(run), reads, writes)
        };
        // Nothing else uses the positions, so only their own storage is sure to hold them still.
        let positions = positions.and_then(|positions| self.places[positions]);
        for task in self.replicate(scope, task, &launch.results, |_, _| ()) {
            // A vote writes every element.
            match positions.filter(|_| matches!(task.action, Action::Run(_)) && self.must_log(task.writes[0]))
            {
                Some(positions) => {
                    let element_bytes = self.graph.values[launch.results[0]].ty.elem.bytes() as u32;
                    scope.tasks.push(self.save(&task, task.writes[0], Some((positions, element_bytes))));
                    scope.tasks.push(task);
                }
                None => self.emit(scope, task),
            }
        }
    }

    /// The place of a value that has been made, or that needs no making.
    fn place(&mut self, value: ValueId) -> Place {
        if let Some(place) = self.places[value] {
            return place;
        }
        let role = match &self.graph.values[value].source {
            Source::Input(k) => Role::Input(*k),
            Source::Constant(tensor) => Role::Constant(tensor.clone()),
            Source::Weight(k) => Role::Weight(*k),
            Source::State(k) => Role::State(*k),
            Source::Computed => unreachable!("`{}` is used before it is made", self.graph.values[value].name),
        };
        let place = self.storage_for(value, role);
        self.places[value] = Some(place);
        place
    }

    fn storage_for(&mut self, value: ValueId, role: Role) -> Place {
        let length = Length::of(self.graph, value, 0);
        self.storages.add(self.graph.values[value].name.clone(), role, length)
    }

    fn fits(&mut self, value: ValueId, place: Place) -> bool {
        Length::of(self.graph, value, 0).most == self.storages.bytes(place)
    }

    fn views(&self, places: &[Place]) -> Vec<View> {
        places.iter().map(|&place| self.storages.view(place)).collect()
    }

    fn temp(&mut self, scope: &mut Scope, value: ValueId) -> Place {
        let place = self.storage_for(value, TEMP);
        scope.own(place);
        place
    }

    /// Records that the current item leaves `value` in `place`.
    fn define(&mut self, scope: &mut Scope, value: ValueId, place: Place) -> Place {
        self.places[value] = Some(place);
        scope.keep(place, Moment::end(scope.at));
        self.keep_alive(scope, value, place);
        place
    }

    fn keep_alive(&mut self, scope: &mut Scope, value: ValueId, place: Place) {
        let Some(uses) = scope.uses(value).filter(|_| scope.tracks(place)).cloned() else { return };
        scope.keep(place, uses.whole);
        for at in uses.parts {
            for part in self.used_parts(&scope.flow.items[at], place) {
                scope.keep(part, Moment::end(at));
            }
        }
    }

    /// Defines `value` in bytes that nothing needs.
    fn make(&mut self, scope: &mut Scope, value: ValueId) -> Place {
        self.make_where(scope, value, |_, _| true)
    }

    fn make_where(
        &mut self,
        scope: &mut Scope,
        value: ValueId,
        suits: impl Fn(&Storages, Place) -> bool,
    ) -> Place {
        let home = scope.homes.get(&value).copied();
        let home = home.filter(|&home| scope.is_free(home) && suits(&self.storages, home));
        let place = home.unwrap_or_else(|| self.temp(scope, value));
        self.define(scope, value, place)
    }

    /// Defines `new` in a place that `suits` and holds `old`: its own, or else a copy.
    fn take_or_copy(
        &mut self,
        scope: &mut Scope,
        old: ValueId,
        new: ValueId,
        suits: impl Fn(&Storages, Place) -> bool,
    ) -> Place {
        let from = self.place(old);
        if scope.can_take(from) && suits(&self.storages, from) {
            return self.define(scope, new, from);
        }
        let to = self.make_where(scope, new, suits);
        let why = if scope.owns(from) {
            "the old value is still needed"
        } else {
            "the old value may not be changed"
        };
        self.copy(scope, new, from, to, why);
        to
    }

    fn label(&self, value: ValueId) -> Label {
        let attrs = self.attrs[value].clone().unwrap_or_default();
        Label { name: self.graph.values[value].name.clone(), attrs, span: self.graph.values[value].span }
    }

    fn copy(&mut self, scope: &mut Scope, value: ValueId, from: Place, to: Place, why: &str) {
        let (target, mut source) = (self.storages.view(to), self.storages.view(from));
        source.bytes = target.bytes.clone();
        let task = self.label(value).task(Action::Copy { from: source, to: target }, vec![from], vec![to]);
        self.emit(scope, Task { reasons: vec![why.into()], ..task });
    }

    fn must_log(&self, place: Place) -> bool {
        self.undo && matches!(self.storages[place.storage].role, Role::State(_))
    }

    /// Adds a task, after saving all that it writes of a state.
    fn emit(&mut self, scope: &mut Scope, task: Task) {
        let logged = task.writes.iter().filter(|&&place| self.must_log(place));
        scope.tasks.extend(logged.map(|&place| self.save(&task, place, None)));
        scope.tasks.push(task);
    }

    fn save(&self, writer: &Task, state: Place, positions: Option<(Place, u32)>) -> Task {
        let elements = positions
            .map(|(at, element_bytes)| Elements { positions: self.storages.view(at), element_bytes });
        let reads = [state].into_iter().chain(positions.map(|(at, _)| at)).collect();
        let name = self.storages[state.storage].name.clone();
        let label = Label { name, attrs: writer.attrs.clone(), span: writer.span };
        let task =
            label.task(Action::Save(Save { state: self.storages.view(state), elements }), reads, Vec::new());
        Task { host_only: true, reasons: vec!["a failed run must leave the state as it was".into()], ..task }
    }
}

impl Label {
    fn task(self, action: Action, reads: Vec<Place>, writes: Vec<Place>) -> Task {
        let Label { name, attrs, span } = self;
        let (names, bodies, reasons) = (vec![name], Vec::new(), Vec::new());
        Task {
            action,
            bodies,
            reads,
            writes,
            cpu_only: None,
            host_only: false,
            worst_case: false,
            replica: None,
            names,
            occurrence: None,
            measured: Vec::new(),
            reasons,
            attrs,
            span,
        }
    }
}
