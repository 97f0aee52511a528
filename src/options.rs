//! The choices that a [`Compiler`](crate::Compiler) takes.

/// How long the scheduler searches. Either way, a source and a target give one schedule everywhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effort {
    /// Quick enough for every edit.
    #[default]
    Normal,
    /// A longer search, for large graphs on several devices.
    High,
}

/// What the scheduler minimises, within the deadlines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Objective {
    /// The time of a run.
    #[default]
    Time,
    /// The memory that holds temporaries.
    Memory,
    /// The modelled energy of a run, on a target whose devices list `watts`.
    Energy,
}
