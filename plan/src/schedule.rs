//! What the runtime executes for one instruction set: buffers, and steps that use them.

use serde::{Deserialize, Serialize};

use crate::signature::Elem;
use crate::size::{Dim, Size};

/// A level of machine code. Of two that a CPU has, the later is the better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Isa {
    Sse42,
    Avx2,
    Avx512,
    Aarch64,
}

impl Isa {
    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        ["portable", "avx2", "avx512", "aarch64"][self as usize]
    }
}

/// An index into [`Schedule::sizes`].
pub type SizeId = u32;
/// An index into [`Schedule::buffers`].
pub type BufferId = u32;
/// An index into [`Phase::actions`].
pub type NodeId = u32;

/// Where a buffer's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Home {
    Input(u32),
    Output(u32),
    State(u32),
    /// A state's second buffer. A run that succeeds exchanges the two.
    NextState(u32),
    Weight(u32),
    /// At this offset in the section's constants.
    Constant(u64),
    /// At this offset in the memory that `prepare` fills, once for all instances.
    Prepared(u64),
    /// At this offset in the arena of the phase that uses it.
    Temp(u64),
    /// A temporary on one of [`Schedule::devices`]. Those whose offsets keep them apart must stay apart.
    Gpu {
        device: u32,
        offset: u64,
    },
    /// A GPU's copy of a weight, a constant or a prepared buffer, made once for all instances.
    Resident {
        device: u32,
        from: BufferId,
    },
}

impl Home {
    /// The GPU that it is on, if it is not the host's.
    pub fn gpu(self) -> Option<u32> {
        match self {
            Home::Gpu { device, .. } | Home::Resident { device, .. } => Some(device),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Buffer {
    pub home: Home,
    /// Its length with per-run dims at their bounds.
    pub bytes: u64,
}

/// A range of bytes in a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    pub buffer: BufferId,
    pub offset: SizeId,
    pub bytes: SizeId,
}

/// An argument or result of an extern task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operand {
    pub view: View,
    pub elem: Elem,
    /// An index into [`Schedule::shapes`].
    pub shape: u32,
    /// For an argument that is updated in place, the result that holds it.
    pub result: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operands {
    /// The call's number in the source, which is the same in every schedule.
    pub site: u32,
    pub args: Vec<Operand>,
    pub results: Vec<Operand>,
}

/// One use of a GPU kernel. A buffer that is on the host is sent there and back for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// An index into [`Schedule::gpu_kernels`].
    pub kernel: u32,
    /// Its slots: this many arguments, and then its results.
    pub buffers: Vec<View>,
    pub args: u32,
    /// Whether its results are changed in part, and so read as well.
    pub updates: bool,
}

/// Appends part of a state to the undo log, before a step overwrites it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Save {
    pub state: View,
    /// The `i64` position of each element to save, or -1, and an element's size. Without these the
    /// whole view is saved.
    pub elements: Option<(View, u32)>,
}

/// Gives each byte of `to` the value that more than half of the copies have, or fails the run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    /// Each is as long as `to`.
    pub copies: Vec<View>,
    pub to: View,
    /// Whether some bytes may never be written, so that copies can differ with no fault.
    pub padded: bool,
}

/// Two buffers whose addresses are exchanged after each round of a loop.
///
/// Swaps in which each `next` is the `current` of the one after form a chain, and a chain of n restores
/// its addresses every n + 1 rounds. A loop that ends sooner makes up the rounds: it copies `bytes` from
/// each `current` to its `next`, last swap first, and makes the chain's swaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Swap {
    pub current: BufferId,
    pub next: BufferId,
    pub bytes: SizeId,
}

/// For each `i32` from `start` up to `end`: stores it in `counter`, runs the test and stops if that
/// gives false, runs the body, and makes the swaps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loop {
    /// Its [`Action::Repeat`].
    pub node: NodeId,
    pub start: View,
    pub end: View,
    pub counter: View,
    /// A block that ends in [`Action::Tested`].
    pub test: Option<NodeId>,
    /// A block that ends in [`Action::Round`].
    pub body: NodeId,
    pub swaps: Vec<Swap>,
    pub max_rounds: u64,
    /// The GPU that holds its counter, its condition and all that its blocks use, if one does. Those
    /// blocks then have only dispatches and moves.
    pub gpu: Option<u32>,
}

impl Loop {
    pub fn chains(&self) -> impl Iterator<Item = &[Swap]> {
        self.swaps.chunk_by(|swap, after| swap.next == after.current)
    }
}

/// What a node does.
///
/// Nodes form blocks. A block is a [`Action::Begin`], which names it, then its steps, each followed by
/// the blocks that it owns, then one of the last four actions here, which waits for them all.
///
/// Running a node gives an *exit*: the node itself if it is done, the `Begin` of a block to enter, or
/// the owner of a block that has ended. What waits for the exit may then go on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Never run.
    Begin,
    /// Runs every tile of the kernel at this offset in the section's code.
    Kernel {
        entry: u32,
        tiles: SizeId,
        buffers: Box<[View]>,
    },
    Copy {
        from: View,
        to: View,
    },
    /// Runs a kernel on the node's device, which is a GPU.
    Dispatch(Box<Launch>),
    /// A copy to, from or within a GPU. One that `mirrors` is between two homes of one tensor.
    Move {
        from: View,
        to: View,
        mirrors: bool,
    },
    /// Stands for a step that turned out to be needless.
    Nothing,
    Save(Box<Save>),
    Vote(Box<Vote>),
    /// Calls one of [`Schedule::tasks`], and enters `fallback` if it is missing or fails.
    Call {
        task: u32,
        fallback: Option<NodeId>,
        operands: Box<Operands>,
    },
    /// Fails the run with one of [`Schedule::messages`] unless the `bool` is true.
    Assert {
        condition: View,
        message: u32,
    },
    When {
        condition: View,
        then: NodeId,
        otherwise: NodeId,
    },
    /// Starts one of [`Phase::loops`].
    Repeat(u32),
    /// Ends the test of one of [`Phase::loops`].
    Tested {
        repeat: u32,
        condition: View,
    },
    /// Ends the body of one of [`Phase::loops`].
    Round(u32),
    /// Ends a block of this `When` or `Call`.
    End(NodeId),
    /// Ends the phase.
    Finish,
}

impl Action {
    pub fn ends_block(&self) -> bool {
        matches!(self, Action::Tested { .. } | Action::Round(_) | Action::End(_) | Action::Finish)
    }
}

/// How a kernel's tiles are handed out, as in OpenMP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Chunking {
    Static,
    Dynamic,
    #[default]
    Guided,
}

/// When and where a node was planned to run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// Earlier nodes of its block, or else the block's `Begin`.
    pub after: Vec<NodeId>,
    /// Its `id` in the printed schedule. The start and end of a block have none.
    pub step: Option<u32>,
    /// The definitions that it computes.
    pub name: String,
    /// For a kernel or a call of a run, how many of its name come before it in the program's order.
    pub occurrence: Option<u32>,
    /// An index into [`Schedule::devices`].
    pub device: u32,
    /// The speed that its device is to be slowed to, in millionths of the full speed.
    pub level: Option<u32>,
    /// The device's workers that it was planned on, ascending.
    pub workers: Vec<u32>,
    /// Predicted, from the start of its block.
    pub start_ns: u64,
    pub end_ns: u64,
    pub priority: i32,
    pub deadline_ns: Option<u64>,
    /// The fewest tiles in a parallel chunk.
    pub grain: u64,
    pub chunking: Chunking,
    /// Whether its time depends on data, so that the prediction is only a bound.
    pub uneven: bool,
}

/// One block, from node 0 to an [`Action::Finish`]. The three lists have an entry for each node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Phase {
    pub actions: Vec<Action>,
    /// The node that one thread runs next, after this one's exit.
    pub next: Vec<NodeId>,
    pub nodes: Vec<Node>,
    pub loops: Vec<Loop>,
    pub arena_bytes: u64,
    /// For each worker.
    pub scratch_bytes: u64,
    /// The most that one run appends to the undo log.
    pub undo_bytes: u64,
}

impl Phase {
    pub fn is_empty(&self) -> bool {
        self.actions.len() <= 2
    }

    pub fn votes(&self) -> bool {
        self.actions.iter().any(|action| matches!(action, Action::Vote(_)))
    }

    /// The nodes of the blocks that a node owns.
    pub fn nested(&self, node: NodeId) -> std::ops::Range<usize> {
        let owns = !matches!(self.actions[node as usize], Action::Begin)
            && !self.actions[node as usize].ends_block();
        node as usize + 1..if owns { self.next[node as usize] as usize } else { 0 }
    }

    /// The least site of the calls that a node makes, itself or in its blocks.
    pub fn first_site(&self, node: NodeId) -> Option<u32> {
        let site = |node: usize| match &self.actions[node] {
            Action::Call { operands, .. } => Some(operands.site),
            _ => None,
        };
        self.nested(node).chain([node as usize]).filter_map(site).min()
    }

    /// The buffers that one of its actions uses, apart from those of the blocks that it owns.
    pub fn buffers(&self, action: &Action) -> Vec<BufferId> {
        match action {
            Action::Kernel { buffers, .. } => buffers.iter().map(|view| view.buffer).collect(),
            Action::Dispatch(launch) => launch.buffers.iter().map(|view| view.buffer).collect(),
            Action::Copy { from, to } | Action::Move { from, to, .. } => vec![from.buffer, to.buffer],
            Action::Save(save) => {
                save.elements.iter().map(|some| some.0.buffer).chain([save.state.buffer]).collect()
            }
            Action::Vote(vote) => vote.copies.iter().chain([&vote.to]).map(|view| view.buffer).collect(),
            Action::Call { operands, .. } => {
                operands.args.iter().chain(&operands.results).map(|operand| operand.view.buffer).collect()
            }
            Action::Assert { condition, .. }
            | Action::When { condition, .. }
            | Action::Tested { condition, .. } => {
                vec![condition.buffer]
            }
            Action::Repeat(repeat) => {
                let Loop { start, end, counter, swaps, .. } = &self.loops[*repeat as usize];
                let swapped = swaps.iter().flat_map(|swap| [swap.current, swap.next]);
                swapped.chain([start.buffer, end.buffer, counter.buffer]).collect()
            }
            Action::Begin | Action::Nothing | Action::Round(_) | Action::End(_) | Action::Finish => {
                Vec::new()
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub kind: String,
    pub workers: u32,
    /// The name of its memory.
    pub memory: String,
    /// A part of the name of the GPU adapter to use.
    pub adapter: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    pub dims: Vec<Dim>,
    pub sizes: Vec<Size>,
    pub shapes: Vec<Vec<SizeId>>,
    pub buffers: Vec<Buffer>,
    pub devices: Vec<Device>,
    /// The names of the extern tasks that it calls.
    pub tasks: Vec<String>,
    pub messages: Vec<String>,
    /// [`Schedule::gpu_kernels`], encoded apart so that a runtime with no GPU needs no code to read them.
    pub gpu_code: Vec<u8>,
    pub prepared_bytes: u64,
    /// Run once per loaded plan.
    pub prepare: Phase,
    /// Run once per instance, to fill each state.
    pub init: Phase,
    pub main: Phase,
}
