//! What messages and reports say about a schedule.

use std::fmt::{self, Display};

use cranelift_entity::SecondaryMap;

use super::{Action, Block, BufferId, Role, Schedule, Step};
use crate::graph::Collective;
use crate::machine::Machine;

/// How many of a step's names its title lists.
const TITLE_NAMES: usize = 4;

/// A time, shown to three or four figures.
pub struct Nanos(pub u64);

/// A number of bytes, shown to three or four figures.
pub struct Bytes(pub u64);

/// An energy, shown to three or four figures.
pub struct Joules(pub f64);

fn scaled(f: &mut fmt::Formatter, amount: u64, step: u64, units: &[&str]) -> fmt::Result {
    let power = amount.checked_ilog(step).unwrap_or(0).min(units.len() as u32 - 1);
    let value = amount as f64 / step.pow(power) as f64;
    let digits = format!("{value:.*}", if value < 10.0 { 2 } else { 1 });
    write!(f, "{} {}", digits.trim_end_matches('0').trim_end_matches('.'), units[power as usize])
}

impl Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        scaled(f, self.0, 1000, &["ns", "us", "ms", "s"])
    }
}

impl Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        scaled(f, self.0, 1024, &["B", "KiB", "MiB", "GiB", "TiB"])
    }
}

impl Display for Joules {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        scaled(f, (self.0 * 1e9).round() as u64, 1000, &["nJ", "uJ", "mJ", "J", "kJ"])
    }
}

impl Role {
    /// One of the five roles that reports tell apart.
    pub fn name(&self) -> &'static str {
        match self {
            Role::Input(_) => "input",
            Role::Output(_) => "output",
            Role::Constant(_) | Role::Weight(_) | Role::Prepared => "constant",
            Role::State(_) | Role::NextState(_) => "state",
            Role::Temp { .. } => "temp",
        }
    }
}

impl Step {
    pub fn duration_ns(&self) -> u64 {
        self.end_ns - self.start_ns
    }

    /// Its modelled energy, with that of the steps nested in it. A transfer has none.
    pub fn joules(&self, machine: &Machine) -> f64 {
        let bodies = self.action.blocks().into_iter().map(|body| body.joules(machine));
        let (device, workers) = (&machine.devices[self.device], self.workers.len() as u32);
        self.action.joules(bodies).unwrap_or_else(|| device.joules(self.level, workers, self.duration_ns()))
    }

    /// Whether it is a call that the runtime supplies for a collective.
    pub fn is_collective(&self) -> bool {
        matches!(&self.action, Action::Call(call) if Collective::is_task(&call.task))
    }

    /// What it does, in a few words. A kernel goes by its last definitions, which the others lead to.
    pub fn title(&self) -> String {
        let shown = &self.names[self.names.len().saturating_sub(TITLE_NAMES)..];
        let names =
            format!("{}{}", if shown.len() < self.names.len() { "..., " } else { "" }, shown.join(", "));
        let verb = match &self.action {
            Action::Run(_) => return names,
            Action::Call(call) if *call.task == *Collective::WAIT => "receive",
            Action::Call(_) if self.is_collective() => return names,
            Action::Call(call) => return format!("{}()", call.task),
            Action::Assert { message, .. } => return format!("assert {message:?}"),
            Action::Copy { .. } => "copy",
            Action::Transfer { .. } => "send",
            Action::Save(_) => "save",
            Action::Vote(_) => "vote",
            Action::When { .. } => "when",
            Action::Repeat(_) => "repeat",
        };
        format!("{verb} {names}").trim_end().into()
    }
}

impl Action {
    /// The energy of a branch or a loop at its worst, given that of each of its blocks.
    pub fn joules(&self, bodies: impl Iterator<Item = f64>) -> Option<f64> {
        match self {
            Action::Repeat(repeat) => Some(bodies.sum::<f64>() * repeat.max_rounds as f64),
            Action::When { .. } => Some(bodies.fold(0.0, f64::max)),
            _ => None,
        }
    }

    /// What to call each of its blocks.
    pub fn headings(&self) -> &'static [&'static str] {
        match self {
            Action::When { .. } => &["then", "else"],
            Action::Repeat(repeat) if repeat.test.is_some() => &["while", "each round"],
            Action::Repeat(_) => &["each round"],
            _ => &["fallback"],
        }
    }
}

impl Schedule {
    /// A step's device, or for a transfer its link and direction.
    pub fn whereabouts(&self, step: &Step, machine: &Machine) -> String {
        let Action::Transfer { from, to, .. } = &step.action else {
            return machine.devices[step.device].name.clone();
        };
        let [from, to] = [from, to].map(|view| &machine.memories[self.buffers[view.buffer].memory].name);
        format!("{from}->{to}")
    }
}

impl Block {
    /// The steps that make the `last`-th end when it does, in order: each starts when the one before
    /// it frees its data, its worker or its link.
    pub fn path_to(&self, last: usize) -> Vec<usize> {
        let mut by_end: Vec<usize> = (0..last).collect();
        by_end.sort_by_key(|&at| self.steps[at].end_ns);
        let cause = |&at: &usize| {
            let step = &self.steps[at];
            let awaited = step.after.iter().map(|&earlier| earlier as usize);
            let first = by_end.partition_point(|&other| self.steps[other].end_ns < step.start_ns);
            let just_ended = |other: &usize| self.steps[*other].end_ns == step.start_ns;
            let in_the_way = by_end[first..].iter().copied().take_while(just_ended).filter(|&other| {
                let occupant = &self.steps[other];
                other < at
                    && match (&occupant.action, &step.action) {
                        (Action::Transfer { link: a, .. }, Action::Transfer { link: b, .. }) => a == b,
                        _ => {
                            occupant.device == step.device
                                && occupant.workers.iter().any(|w| step.workers.contains(w))
                        }
                    }
            });
            awaited.filter(just_ended).chain(in_the_way).next()
        };
        let mut path: Vec<usize> = std::iter::successors(Some(last), cause).collect();
        path.reverse();
        path
    }

    pub fn joules(&self, machine: &Machine) -> f64 {
        self.steps.iter().fold(0.0, |sum, step| sum + step.joules(machine))
    }

    pub fn critical_path(&self) -> Vec<usize> {
        let last = (0..self.steps.len()).max_by_key(|&at| self.steps[at].end_ns);
        last.map(|last| self.path_to(last)).unwrap_or_default()
    }

    /// For each buffer, the start of the first step that uses it and the end of the last.
    pub fn lifetimes(&self) -> SecondaryMap<BufferId, Option<(u64, u64)>> {
        let mut lives: SecondaryMap<BufferId, Option<(u64, u64)>> = SecondaryMap::new();
        for step in &self.steps {
            let (reads, writes) = step.buffers();
            for buffer in reads.into_iter().chain(writes) {
                let (start, end) = lives[buffer].unwrap_or((step.start_ns, 0));
                lives[buffer] = Some((start, end.max(step.end_ns)));
            }
        }
        lives
    }
}

impl Step {
    /// The buffers that it and the steps nested in it read, and those that they write, ascending.
    pub fn buffers(&self) -> (Vec<BufferId>, Vec<BufferId>) {
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        let mut note = |step: &Step| {
            reads.extend(step.action.reads().into_iter().map(|view| view.buffer));
            writes.extend(step.action.writes().into_iter().map(|view| view.buffer));
            if let Action::Repeat(repeat) = &step.action {
                writes.extend(repeat.swaps.iter().flat_map(|swap| [swap.current, swap.next]));
            }
        };
        note(self);
        self.action.blocks().into_iter().for_each(|block| block.walk(&mut note));
        for buffers in [&mut reads, &mut writes] {
            buffers.sort_unstable();
            buffers.dedup();
        }
        (reads, writes)
    }
}
