//! The library's error.

use std::fmt;

use crate::ErrorKind;

/// Why compiling or building failed.
///
/// `Debug` prints the same text as `Display`, so that a build script that returns or unwraps the
/// error shows the diagnostics as they are meant to be read.
#[derive(Clone)]
pub struct Error(pub(crate) tegula_compiler::Error);

impl Error {
    /// Whose problem it is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
