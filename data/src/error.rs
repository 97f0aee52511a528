//! Why a file could not be read or written.

use std::fmt::Display;
use std::path::Path;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The contents are not what they should be.
    #[error("{0}")]
    Data(String),
    /// The system refused.
    #[error("{0}")]
    Io(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn data(message: impl Display) -> Error {
        Error::Data(message.to_string())
    }

    /// `action` is a verb, such as "read".
    pub fn io(action: &str, path: &Path, cause: impl Display) -> Error {
        Error::Io(format!("cannot {action} {}: {cause}", path.display()))
    }

    /// Says where the error happened: in which file, or in which input.
    pub fn within(mut self, place: impl Display) -> Error {
        let (Error::Data(message) | Error::Io(message)) = &mut self;
        *message = format!("{place}: {message}");
        self
    }
}

/// The end of a message about a `name` that is not among `known`: the nearest one, or else all.
pub fn suggest<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> String {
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
