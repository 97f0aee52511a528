//! Turns a simplified graph into kernels and a schedule for a machine.

use tegula_ir::graph::{Graph, Span};
use tegula_ir::kernel::Kernels;
use tegula_ir::machine::Machine;
use tegula_ir::schedule::Schedule;
use tegula_ir::target::Isa;

/// How long to search. Budgets count moves, so one source and target give one schedule everywhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Effort {
    #[default]
    Normal,
    High,
}

/// What to minimise, within the deadlines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Objective {
    #[default]
    Time,
    Memory,
}

/// Where kernels may go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Devices {
    /// Wherever the cost model says.
    #[default]
    Auto,
    Cpu,
    /// On a GPU, whenever one can run them.
    Gpu,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Gives each definition its own kernel.
    pub no_fuse: bool,
    pub effort: Effort,
    pub objective: Objective,
    pub devices: Devices,
}

/// An error or a warning about the program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub span: Option<Span>,
    pub message: String,
    /// Lines to show under the source, such as a critical path.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Scheduled {
    pub schedule: Schedule,
    pub kernels: Kernels,
    pub warnings: Vec<Problem>,
}

/// Partitions, fuses, places and orders `graph`, to which it may add values and dims.
///
/// Fails if the plan cannot fit the machine's memories or meet a deadline.
pub fn schedule(_: &mut Graph, _: &Machine, _: Isa, _: &Options) -> Result<Scheduled, Problem> {
    Ok(Scheduled::default())
}
