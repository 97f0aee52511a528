//! What the source's attributes ask of a node's place in the plan.

use crate::graph::Span;

/// The attributes that cover a node: its own, and those of the tasks and control statements around
/// it, of which the innermost wins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attrs {
    /// A device's name or kind.
    pub on: Option<(String, Span)>,
    pub requires: Vec<String>,
    pub cost: Option<Cost>,
    pub keep: bool,
    pub grain: Option<Grain>,
    pub priority: Option<i32>,
    /// Nanoseconds from the start of a run.
    pub deadline: Option<(u64, Span)>,
    pub redundant: Option<u8>,
    pub sweep: Sweep,
    pub side: Side,
    /// Which part it is, from 0, and of how many, if its kernel was split among equal devices.
    pub part: Option<(u8, u8)>,
}

/// The kind of device that a node's code is made for. The passes choose it, within what `on` and
/// `requires` allow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Side {
    #[default]
    Cpu,
    Gpu,
    /// A CPU, as no GPU can run it, for this reason.
    CpuOnly(&'static str),
}

/// A node's part in a gradient. Equal nodes of different sweeps are never merged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Sweep {
    #[default]
    Forward,
    Backward,
    /// A forward node computed again for the backward ones, so that its first result need not be kept.
    Recomputed,
}

/// A stated time, in place of the cost model.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cost {
    /// Numbers the call or statement that the time is for: all nodes of one group share it.
    pub group: u32,
    /// Nanoseconds, by a device's name or kind.
    pub times: Vec<(String, u64)>,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grain {
    /// The fewest elements of the result in a parallel chunk.
    pub elements: u64,
    pub chunking: Chunking,
}

/// How a kernel's tiles are handed out to workers, as in OpenMP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Chunking {
    Static,
    Dynamic,
    #[default]
    Guided,
}
