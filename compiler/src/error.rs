//! The one error type of the compiler and the command line.

use std::fmt::{self, Display};
use std::path::Path;

use tegula_lang::Diagnostics;

/// Whose problem an error is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The source does not compile. The message is its diagnostics.
    Program,
    /// An input, a weights file, a machine description or a plan is not what it should be.
    Data,
    /// A file could not be read or written.
    Io,
    /// The options contradict each other, or name something that does not exist.
    Usage,
    /// The pipeline failed while it ran.
    Run,
    /// A fault in Tegula itself.
    Internal,
}

/// Why compiling or building failed.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// What the message was rendered from, for a terminal to show in colour.
    pub diagnostics: Option<Diagnostics>,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Whose problem it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn new(kind: ErrorKind, message: impl Display) -> Error {
        Error { kind, message: message.to_string(), diagnostics: None }
    }

    pub fn data(message: impl Display) -> Error {
        Error::new(ErrorKind::Data, message)
    }

    pub fn usage(message: impl Display) -> Error {
        Error::new(ErrorKind::Usage, message)
    }

    pub fn program(diagnostics: Diagnostics) -> Error {
        Error { kind: ErrorKind::Program, message: diagnostics.to_string(), diagnostics: Some(diagnostics) }
    }

    /// `action` is a verb, such as "read".
    pub fn io(action: &str, path: &Path, cause: impl Display) -> Error {
        tegula_data::Error::io(action, path, cause).into()
    }

    pub fn internal(message: impl Display) -> Error {
        let plea = "This is a fault in Tegula, not in your program. Please report it, with the source.";
        Error::new(ErrorKind::Internal, format!("internal fault: {message}\n{plea}"))
    }

    /// Says where the error happened: in which file, or in which input.
    pub fn within(self, place: impl Display) -> Error {
        Error { message: format!("{place}: {}", self.message), ..self }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<tegula_runtime::Error> for Error {
    fn from(error: tegula_runtime::Error) -> Error {
        use tegula_runtime::ErrorKind as Runtime;
        let kind = match error.kind() {
            Runtime::Io => ErrorKind::Io,
            Runtime::Plan | Runtime::Unsupported | Runtime::Argument => ErrorKind::Data,
            _ => ErrorKind::Run,
        };
        Error::new(kind, error)
    }
}

impl From<tegula_data::Error> for Error {
    fn from(error: tegula_data::Error) -> Error {
        match error {
            tegula_data::Error::Data(message) => Error::data(message),
            tegula_data::Error::Io(message) => Error::new(ErrorKind::Io, message),
        }
    }
}
