//! Writing a command's files so that Ctrl-C, like any failure, leaves none half written.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use tegula_compiler::{Error, ErrorKind, Result};
use tegula_data::staged::Staged;

struct Signals {
    /// While this is set, a signal ends the process at once, as it would with no handler.
    idle: Arc<AtomicBool>,
    arrived: Arc<AtomicBool>,
}

static SIGNALS: LazyLock<Signals> = LazyLock::new(|| {
    let signals = Signals { idle: Arc::new(true.into()), arrived: Arc::default() };
    // Without a handler the files are still replaced whole; a signal would only strand a temporary one.
    for signal in [SIGINT, SIGTERM] {
        _ = flag::register_conditional_default(signal, signals.idle.clone());
        // A second signal is obeyed, in case the write is stuck on a pipe.
        _ = flag::register_conditional_default(signal, signals.arrived.clone());
        _ = flag::register(signal, signals.arrived.clone());
    }
    // Passing a limit on file size then fails the write, instead of ending the process.
    #[cfg(unix)]
    let _ = flag::register(signal_hook::consts::SIGXFSZ, Arc::default());
    signals
});

/// Moves all that `write` stages into place, unless it fails or is interrupted.
pub fn together<E: Into<Error>>(write: impl FnOnce(&mut Staged) -> Result<(), E>) -> Result<()> {
    SIGNALS.idle.store(false, Ordering::SeqCst);
    let mut staged = Staged::default();
    let outcome = write(&mut staged).map_err(E::into).and_then(move |()| {
        match SIGNALS.arrived.load(Ordering::SeqCst) {
            true => Err(Error::new(ErrorKind::Run, "interrupted; no file was written")),
            false => Ok(staged.commit()?),
        }
    });
    SIGNALS.idle.store(true, Ordering::SeqCst);
    outcome
}

/// Replaces one file.
pub fn file(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    together(|staged| staged.write(path, |to| to.write_all(bytes.as_ref())))
}
