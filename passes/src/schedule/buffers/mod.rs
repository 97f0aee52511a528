//! Gives each value a place, so that as few bytes as possible are copied.
//!
//! A backward pass notes each value's *home*: the place, such as an output or a part of a join, in
//! which a later item wants it. A forward pass then makes each value in the place of the value that it
//! updates, or in its home, if nothing still needs those bytes, and in new storage otherwise. Whatever
//! is not where it must be in the end is copied there.

mod control;
mod places;
mod redundancy;
mod scope;
mod undo;
mod views;

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use tegula_ir::attrs::Attrs;
use tegula_ir::graph::{Graph, Layout, Op, Span, ValueId};
use tegula_ir::kernel::Launch;
use tegula_ir::schedule::{Action, Role, Run};

use super::regions::{Flow, Flows, Item, Origins};
use super::storage::{Length, Place, Storages, TEMP};
use super::task::Task;
use scope::Scope;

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
    let results = &flows.main.results[..this.graph.outputs.len()];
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
