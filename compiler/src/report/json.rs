//! The schedule of a run as JSON.

use serde::Serialize;
use tegula_ir::graph::Span;
use tegula_ir::schedule::{Action, Block, BufferId, Role, Step};

use super::Report;

/// Raised only when a field is removed or changes its meaning.
const FORMAT: u32 = 1;

#[derive(Serialize)]
pub(super) struct Document<'a> {
    format: u32,
    pipeline: &'a str,
    target: &'a str,
    makespan_ns: u64,
    lower_bound_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    joules: Option<f64>,
    critical_path: Vec<usize>,
    steps: Vec<StepEntry<'a>>,
    buffers: Vec<BufferEntry<'a>>,
    arenas: serde_json::Map<String, serde_json::Value>,
}

#[derive(Serialize)]
struct StepEntry<'a> {
    id: usize,
    kind: &'static str,
    action: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<&'a str>,
    title: String,
    names: Vec<&'a str>,
    device: String,
    workers: &'a [u32],
    start_ns: u64,
    end_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    level: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    joules: Option<f64>,
    after: Vec<usize>,
    reads: Vec<u32>,
    writes: Vec<u32>,
    priority: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    deadline_ns: Option<u64>,
    worst_case: bool,
    reasons: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<Location<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_rounds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bodies: Option<Vec<Vec<StepEntry<'a>>>>,
}

#[derive(Serialize)]
struct Location<'a> {
    file: &'a str,
    line: usize,
    last_line: usize,
}

#[derive(Serialize)]
struct BufferEntry<'a> {
    id: u32,
    name: &'a str,
    role: &'static str,
    memory: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
    bytes: u64,
}

/// Numbers steps as a trace does: each before those nested in it.
struct Lister<'a> {
    report: &'a Report<'a>,
    next_id: usize,
}

impl Report<'_> {
    pub fn json(&self) -> String {
        serde_json::to_string_pretty(&self.document()).expect("a schedule is plain data") + "\n"
    }

    pub(super) fn document(&self) -> Document<'_> {
        let (main, machine) = (&self.schedule.main, self.machine);
        let steps = Lister { report: self, next_id: 0 }.block(&main.block, 0);

        let lives = main.block.lifetimes();
        let buffers = self.schedule.buffers.iter().filter_map(|(id, buffer)| {
            let offset = if let Role::Temp { offset } = buffer.role { Some(offset) } else { None };
            let (name, role, memory) =
                (&*buffer.name, buffer.role.name(), &*machine.memories[buffer.memory].name);
            let entry = BufferEntry { id: id.as_u32(), name, role, memory, offset, bytes: buffer.bytes };
            (offset.is_none() || lives[id].is_some()).then_some(entry)
        });
        let arenas = machine.memories.values().zip(&main.arenas);
        Document {
            format: FORMAT,
            pipeline: &self.graph.name,
            target: &machine.name,
            makespan_ns: main.block.makespan_ns(),
            lower_bound_ns: main.lower_bound_ns,
            joules: machine.lists_watts().then(|| main.block.joules(machine)),
            critical_path: main.block.critical_path().into_iter().map(|at| steps[at].id).collect(),
            steps,
            buffers: buffers.collect(),
            arenas: arenas.map(|(memory, &bytes)| (memory.name.clone(), bytes.into())).collect(),
        }
    }
}

impl<'a> Lister<'a> {
    /// Times in a loop are those of its first round.
    fn block(&mut self, block: &'a Block, start: u64) -> Vec<StepEntry<'a>> {
        let mut entries: Vec<StepEntry> = Vec::with_capacity(block.steps.len());
        for step in &block.steps {
            let after = step.after.iter().map(|&earlier| entries[earlier as usize].id).collect();
            entries.push(self.step(step, after, start));
        }
        entries
    }

    fn step(&mut self, step: &'a Step, after: Vec<usize>, start: u64) -> StepEntry<'a> {
        let id = self.next_id;
        self.next_id += 1;
        let (kind, action) = match &step.action {
            Action::Run(_) => ("kernel", "compute"),
            Action::Copy { .. } => ("kernel", "copy"),
            Action::Save(_) => ("kernel", "save"),
            Action::Vote(_) => ("kernel", "vote"),
            Action::Transfer { .. } => ("transfer", "copy"),
            Action::Call(_) if step.is_collective() => ("collective", "call"),
            Action::Call(_) => ("extern", "call"),
            Action::Assert { .. } => ("control", "assert"),
            Action::When { .. } => ("control", "when"),
            Action::Repeat(_) => ("control", "repeat"),
        };
        let repeat = if let Action::Repeat(repeat) = &step.action { Some(repeat) } else { None };
        let (mut bodies, mut body_start) = (Vec::new(), start + step.start_ns);
        for body in step.action.blocks() {
            bodies.push(self.block(body, body_start));
            body_start += repeat.map_or(0, |_| body.makespan_ns());
        }
        let (reads, writes) = step.buffers();
        let ids = |buffers: Vec<BufferId>| buffers.into_iter().map(BufferId::as_u32).collect();
        StepEntry {
            id,
            kind,
            action,
            task: if let Action::Call(call) = &step.action { Some(&call.task) } else { None },
            title: step.title(),
            names: step.names.iter().map(|name| &**name).collect(),
            device: self.report.schedule.whereabouts(step, self.report.machine),
            workers: &step.workers,
            start_ns: start + step.start_ns,
            end_ns: start + step.end_ns,
            level: step.level.map(|level| level.speed),
            joules: self.report.machine.lists_watts().then(|| step.joules(self.report.machine)),
            after,
            reads: ids(reads),
            writes: ids(writes),
            priority: step.priority,
            deadline_ns: step.deadline_ns,
            worst_case: step.worst_case,
            reasons: &step.reasons,
            source: self.locate(step.span),
            max_rounds: repeat.map(|repeat| repeat.max_rounds),
            bodies: (kind == "control" || !bodies.is_empty()).then_some(bodies),
        }
    }

    fn locate(&self, span: Span) -> Option<Location<'a>> {
        let source = self.report.graph.sources.get(span.file as usize).filter(|_| span != Span::default())?;
        Some(Location { file: &source.name, line: source.line(span.start), last_line: source.line(span.end) })
    }
}
