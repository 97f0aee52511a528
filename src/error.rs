//! The one error type of the compiler and the command line.

use std::fmt::{self, Display};
use std::path::Path;

use tegula_lang::Diagnostics;

/// Whose problem an [`Error`] is.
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
///
/// `Debug` prints the same text as `Display`, so that a build script that returns or unwraps the
/// error shows the diagnostics as they are meant to be read.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// What the message was rendered from, for a terminal to show in colour.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) diagnostics: Option<Diagnostics>,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Whose problem it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Error {
        Error { kind, message: message.to_string(), diagnostics: None }
    }

    pub(crate) fn data(message: impl Display) -> Error {
        Error::new(ErrorKind::Data, message)
    }

    pub(crate) fn usage(message: impl Display) -> Error {
        Error::new(ErrorKind::Usage, message)
    }

    pub(crate) fn program(diagnostics: Diagnostics) -> Error {
        Error { kind: ErrorKind::Program, message: diagnostics.to_string(), diagnostics: Some(diagnostics) }
    }

    /// `action` is a verb, such as "read".
    pub(crate) fn io(action: &str, path: &Path, cause: impl Display) -> Error {
        Error::new(ErrorKind::Io, format!("cannot {action} {}: {cause}", path.display()))
    }

    pub(crate) fn internal(message: impl Display) -> Error {
        let plea = "This is a fault in Tegula, not in your program. Please report it, with the source.";
        Error::new(ErrorKind::Internal, format!("internal fault: {message}\n{plea}"))
    }

    /// Says where the error happened: in which file, or in which input.
    pub(crate) fn within(self, place: impl Display) -> Error {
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

/// The end of a message about a `name` that is not among `known`: the nearest one, or else all.
pub(crate) fn suggest<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> String {
    const MOST_LISTED: usize = 12;
    let mut known: Vec<String> = known.into_iter().map(|known| known.as_ref().to_owned()).collect();
    let distance = |known: &&String| strsim::damerau_levenshtein(&known.to_lowercase(), &name.to_lowercase());
    match known.iter().min_by_key(distance) {
        None => "there are none".to_owned(),
        Some(nearest) if distance(&nearest) * 3 <= name.len() => format!("did you mean `{nearest}`?"),
        Some(_) => {
            let more = if known.len() > MOST_LISTED { " and more" } else { "" };
            known.truncate(MOST_LISTED);
            format!("there {} `{}`{more}", if known.len() == 1 { "is" } else { "are" }, known.join("`, `"))
        }
    }
}
