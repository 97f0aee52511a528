//! The one error type of this crate.

use std::fmt;

use crate::outlined::Outlined;

/// The result of anything here that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What an application's own code returns when it fails. Any error, or a string, converts to it.
pub type TaskError = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong, for a program to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read.
    Io,
    /// The bytes are not a plan, are damaged, or are in another format.
    Plan,
    /// The plan, or an option, needs something that this machine lacks.
    Unsupported,
    /// An argument has the wrong name, type, shape or length.
    Argument,
    /// An `assert` of the pipeline was false.
    Assert,
    /// An extern task was not supplied, returned an error, or panicked.
    Extern,
    /// The system refused memory.
    Memory,
    /// A GPU or a driver is missing, out of memory, lost or hung. Where the CPU takes over, this is a
    /// [warning](crate::Instance::warnings).
    Device,
    /// The run was stopped by its [`CancelToken`](crate::CancelToken).
    Cancelled,
    /// The run was stopped by its time-out.
    TimedOut,
    /// A step ended after its `@deadline`. This is only ever a [warning](crate::Instance::warnings).
    Deadline,
    /// The copies of a `@redundant` result differed. It is a warning if a majority agreed.
    Vote,
    /// Another process of a distributed run failed, left, was late or did something else, or MPI failed.
    Rank,
}

/// An [`ErrorKind`], and a message for a person that names the place and the cause.
///
/// For a failed extern task, [`source`](std::error::Error::source) is the error that it returned.
///
/// ```
/// use tegula_runtime::{ErrorKind, Plan};
///
/// // SAFETY: these bytes are refused before anything runs.
/// let error = unsafe { Plan::from_bytes(b"dim N = 4;") }.unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Plan);
/// assert!(error.to_string().contains("not a Tegula plan"));
/// ```
#[derive(Debug)]
pub struct Error(Outlined<Box<Details>>);

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    source: Option<TaskError>,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error(Box::new(Details { kind, message: message.into(), source: None }).into())
    }

    #[cold]
    pub(crate) fn argument(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Argument, message)
    }

    /// For a name that is none of `known`.
    #[cold]
    pub(crate) fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Error {
        let known: Vec<String> = known.map(|name| format!("`{name}`")).collect();
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        Error::argument(format!("the plan has no {what} named `{name}`; it has {known}"))
    }

    pub(crate) fn with_source(mut self, source: impl Into<TaskError>) -> Error {
        self.0.source = Some(source.into());
        self
    }

    /// Puts `place` before the message.
    pub(crate) fn at(mut self, place: impl fmt::Display) -> Error {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
