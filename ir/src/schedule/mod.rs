//! Steps, their devices and times, and the buffers that they use. The runtime executes exactly this.

mod describe;

use std::sync::Arc;

use cranelift_entity::{PrimaryMap, entity_impl};

use crate::attrs::Chunking;
use crate::graph::{Span, Type, ValueId};
pub use crate::kernel::Code;
use crate::kernel::Work;
use crate::machine::{DeviceId, Level, LinkId, Machine, MemoryId};
use crate::size::Size;
use crate::tensor::Tensor;

pub use describe::{Bytes, Joules, Nanos};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(u32);
entity_impl!(BufferId, "b");

/// Who owns a buffer's bytes. Indices are those of the graph's lists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// Never written.
    Input(u32),
    /// It may be read, and written more than once, before it holds its last value.
    Output(u32),
    Constant(Arc<Tensor>),
    Weight(u32),
    /// Owned by the loaded plan. Only `prepare` writes it.
    Prepared,
    /// Owned by the instance. `init` fills it, and `main` may update it in place.
    State(u32),
    /// A second buffer of a state that `main` replaces whole. A run that succeeds exchanges the two.
    NextState(u32),
    /// At this offset, a multiple of 64, in the arena that its phase has in its memory.
    Temp {
        offset: u64,
    },
}

#[derive(Clone, Debug)]
pub struct Buffer {
    /// The definition that it was made for.
    pub name: Arc<str>,
    pub role: Role,
    /// Only temporary and prepared buffers are ever outside the host's.
    pub memory: MemoryId,
    /// Its length with per-run dims at their bounds.
    pub bytes: u64,
}

/// A range of bytes in a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub buffer: BufferId,
    pub offset: Size,
    pub bytes: Size,
}

/// Runs every tile of a kernel, whose `buffers` argument points to `args` and then `results`.
#[derive(Clone, Debug)]
pub struct Run {
    pub kernel: Code,
    pub args: Vec<View>,
    pub results: Vec<View>,
    /// The values that those get.
    pub values: Vec<ValueId>,
    /// Whether the one result is changed in part, and so read as well.
    pub updates: bool,
    /// The fewest tiles in a parallel chunk.
    pub grain: u64,
    pub chunking: Chunking,
    /// The most workers that would repay their wake-up, on a machine of any size. At least 1.
    pub useful_workers: u32,
    pub work: Work,
}

/// Appends bytes of a state, which are about to be overwritten, to the run's undo log. A run that
/// fails puts back what it logged, newest first.
#[derive(Clone, Debug)]
pub struct Save {
    pub state: View,
    /// Without these, the whole view is saved.
    pub elements: Option<Elements>,
}

impl Save {
    /// What one entry of the undo log may use besides the saved bytes and their positions.
    pub const HEADER_BYTES: u64 = 32;
}

/// Some elements of a view.
#[derive(Clone, Debug)]
pub struct Elements {
    /// An `i64` for each: its row-major position, or -1 for none. They may repeat.
    pub positions: View,
    pub element_bytes: u32,
}

/// Gives each byte of `to` the value that more than half of the copies have, or fails the run.
#[derive(Clone, Debug)]
pub struct Vote {
    /// Each is as long as `to`.
    pub copies: Vec<View>,
    pub to: View,
    /// Whether some bytes may never be written, so that copies can differ with no fault.
    pub padded: bool,
}

/// An argument or result of an extern task. It is dense and row-major.
#[derive(Clone, Debug)]
pub struct Operand {
    pub name: Arc<str>,
    pub ty: Type,
    pub view: View,
}

/// A call of a task that the embedding program supplies.
#[derive(Clone, Debug)]
pub struct Call {
    pub task: Arc<str>,
    /// See [`Extern::site`](crate::graph::Extern::site).
    pub site: u32,
    /// One named like a result has that result's view, which holds its value when the step starts.
    /// No other overlaps a result.
    pub args: Vec<Operand>,
    pub results: Vec<Operand>,
    /// Fills the results, whatever a failed call left in them.
    pub fallback: Option<Block>,
}

/// Two buffers whose addresses are exchanged after each round of a loop, so that a round reads
/// `current` and writes `next` with no copy.
///
/// Swaps are made in order. Those in which each `next` is the `current` of the one after form a chain,
/// which rotates its buffers, and a chain of n restores their addresses every n + 1 rounds. A loop that
/// ends sooner makes up the rounds: it copies `bytes` bytes of each `current` to its `next`, last swap
/// first, and makes the chain's swaps.
#[derive(Clone, Debug)]
pub struct Swap {
    pub current: BufferId,
    pub next: BufferId,
    pub bytes: Size,
}

/// For each `i32` from `start` up to `end`, both read once: stores it in `counter`, runs the test and
/// stops if that gives false, runs the body, and makes the swaps.
#[derive(Clone, Debug)]
pub struct Loop {
    pub start: View,
    pub end: View,
    pub counter: View,
    /// Steps, and the `bool` to read after them.
    pub test: Option<(Block, View)>,
    pub body: Block,
    pub swaps: Vec<Swap>,
    pub max_rounds: u64,
}

/// What a step does. A `bool` is one byte, and true unless it is 0.
#[derive(Clone, Debug)]
pub enum Action {
    Run(Run),
    /// Between views of one length that do not overlap, in one memory.
    Copy {
        from: View,
        to: View,
    },
    /// The same between two memories. It occupies the link, and no worker.
    Transfer {
        from: View,
        to: View,
        link: LinkId,
    },
    Save(Save),
    Vote(Vote),
    Call(Box<Call>),
    /// Fails the run, naming the step's span, unless the condition is true.
    Assert {
        condition: View,
        message: String,
    },
    When {
        condition: View,
        then: Block,
        otherwise: Block,
    },
    Repeat(Box<Loop>),
}

#[derive(Clone, Debug)]
pub struct Step {
    pub action: Action,
    /// Earlier steps of the same block, ascending. This is all that the step, and any step nested in
    /// it, waits for: every order that respects it gives the right result.
    pub after: Vec<u32>,
    /// For a transfer, the host's CPU.
    pub device: DeviceId,
    /// The device's workers that it is planned on, ascending. None for a transfer.
    pub workers: Vec<u32>,
    /// Predicted, from the start of its block.
    pub start_ns: u64,
    pub end_ns: u64,
    /// The level that its device is slowed to, if it is.
    pub level: Option<Level>,
    /// Higher is more urgent. It is at least that of every step that waits for this one.
    pub priority: i32,
    /// The time from the start of a run by which it must be done.
    pub deadline_ns: Option<u64>,
    /// Whether a data range, a `when` or a `while` in it was costed at its worst.
    pub worst_case: bool,
    /// The definitions that it computes or moves.
    pub names: Vec<Arc<str>>,
    /// For a kernel or a call of a run, how many with its names come before it in the program's order.
    pub occurrence: Option<u32>,
    /// Why it is as it is, a line each.
    pub reasons: Vec<String>,
    pub span: Span,
    /// Its place in the program's order, whatever its time. A transfer has that of the step that it serves.
    pub position: u32,
}

/// Steps in the order of their predicted starts. A block is done when all of them are.
#[derive(Clone, Debug, Default)]
pub struct Block {
    pub steps: Vec<Step>,
}

/// One of the three things that a plan can be asked to do.
#[derive(Clone, Debug, Default)]
pub struct Phase {
    pub block: Block,
    /// The bytes that its temporaries need in each of the machine's memories, by index.
    pub arenas: Vec<u64>,
    /// A time that no schedule of these steps can beat.
    pub lower_bound_ns: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Schedule {
    /// Each input, output and state has exactly one. A temporary belongs to one phase.
    pub buffers: PrimaryMap<BufferId, Buffer>,
    /// Run once per loaded plan.
    pub prepare: Phase,
    /// Run once per instance, after `prepare`, to fill each state.
    pub init: Phase,
    pub main: Phase,
    /// The most that the saves of one run append to the undo log.
    pub undo_bytes: u64,
}

impl Schedule {
    /// Whether a run has a kernel on a GPU, and so needs another schedule to fall back on.
    pub fn uses_gpu(&self, machine: &Machine) -> bool {
        let mut found = false;
        self.main.block.walk(&mut |step| {
            found |= matches!(step.action, Action::Run(_)) && machine.devices[step.device].is_gpu();
        });
        found
    }

    /// The highest rank that has a step of a run.
    pub fn last_rank(&self, machine: &Machine) -> u32 {
        self.main.block.steps.iter().map(|step| machine.devices[step.device].rank).max().unwrap_or(0)
    }
}

impl Block {
    pub fn makespan_ns(&self) -> u64 {
        self.steps.iter().map(|step| step.end_ns).max().unwrap_or(0)
    }

    /// Visits each step, and after it those nested in it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Step)) {
        for step in &self.steps {
            visit(step);
            step.action.blocks().into_iter().for_each(|block| block.walk(visit));
        }
    }
}

impl Action {
    pub fn blocks(&self) -> Vec<&Block> {
        match self {
            Action::When { then, otherwise, .. } => vec![then, otherwise],
            Action::Repeat(repeat) => repeat.test.iter().map(|test| &test.0).chain([&repeat.body]).collect(),
            Action::Call(call) => call.fallback.iter().collect(),
            _ => Vec::new(),
        }
    }

    pub fn blocks_mut(&mut self) -> Vec<&mut Block> {
        match self {
            Action::When { then, otherwise, .. } => vec![then, otherwise],
            Action::Repeat(repeat) => {
                repeat.test.iter_mut().map(|test| &mut test.0).chain([&mut repeat.body]).collect()
            }
            Action::Call(call) => call.fallback.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    /// Visits each mention of a buffer, apart from those in its nested steps.
    pub fn for_each_buffer(&mut self, mut visit: impl FnMut(&mut BufferId)) {
        let views: Vec<&mut View> = match self {
            Action::Run(run) => run.args.iter_mut().chain(&mut run.results).collect(),
            Action::Copy { from, to } | Action::Transfer { from, to, .. } => vec![from, to],
            Action::Save(Save { state, elements }) => {
                elements.iter_mut().map(|e| &mut e.positions).chain([state]).collect()
            }
            Action::Vote(vote) => vote.copies.iter_mut().chain([&mut vote.to]).collect(),
            Action::Call(call) => {
                call.args.iter_mut().chain(&mut call.results).map(|o| &mut o.view).collect()
            }
            Action::Assert { condition, .. } | Action::When { condition, .. } => vec![condition],
            Action::Repeat(repeat) => {
                let Loop { start, end, counter, test, swaps, .. } = &mut **repeat;
                swaps.iter_mut().flat_map(|swap| [&mut swap.current, &mut swap.next]).for_each(&mut visit);
                [start, end, counter].into_iter().chain(test.iter_mut().map(|test| &mut test.1)).collect()
            }
        };
        views.into_iter().for_each(|view| visit(&mut view.buffer));
    }

    /// What it reads itself, apart from its nested steps.
    pub fn reads(&self) -> Vec<&View> {
        match self {
            Action::Run(run) => run.args.iter().chain(run.results.iter().filter(|_| run.updates)).collect(),
            Action::Copy { from, .. } | Action::Transfer { from, .. } => vec![from],
            Action::Save(save) => save.elements.iter().map(|e| &e.positions).chain([&save.state]).collect(),
            Action::Vote(vote) => vote.copies.iter().collect(),
            Action::Call(call) => call.args.iter().map(|arg| &arg.view).collect(),
            Action::Assert { condition, .. } | Action::When { condition, .. } => vec![condition],
            Action::Repeat(repeat) => {
                [&repeat.start, &repeat.end].into_iter().chain(repeat.test.iter().map(|t| &t.1)).collect()
            }
        }
    }

    /// What it writes itself, apart from its nested steps and its swaps.
    pub fn writes(&self) -> Vec<&View> {
        match self {
            Action::Run(run) => run.results.iter().collect(),
            Action::Copy { to, .. } | Action::Transfer { to, .. } => vec![to],
            Action::Vote(vote) => vec![&vote.to],
            Action::Call(call) => call.results.iter().map(|result| &result.view).collect(),
            Action::Repeat(repeat) => vec![&repeat.counter],
            Action::Save(_) | Action::Assert { .. } | Action::When { .. } => Vec::new(),
        }
    }
}
