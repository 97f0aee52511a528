//! Writing a command's files so that Ctrl-C, like any failure, leaves none half written.

use std::ffi::c_int;
use std::path::Path;
use std::sync::atomic::{AtomicI32, Ordering};

use signal_hook::low_level;
use tegula_compiler::{Error, Result};
use tegula_data::staged::{self, Staged};

/// A signal that came while files were being made or moved, and so has yet to be obeyed. Otherwise 0.
static POSTPONED: AtomicI32 = AtomicI32::new(0);

/// Has the signals that end a process remove its temporary files first.
#[cfg(unix)]
pub fn watch_signals() {
    // SAFETY: ignoring a signal runs no code. A write past the limit on file size then fails.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the first call replaces no handler, as none is set before `main`. The handler does only
        // what is safe in one: atomic operations, `unlink`, and raising the signal again.
        unsafe {
            // One that the parent ignores, as `nohup` does, stays ignored.
            if libc::signal(signal, libc::SIG_IGN) != libc::SIG_IGN {
                _ = low_level::register(signal, move || obey(signal));
            }
        }
    }
}

#[cfg(not(unix))]
pub fn watch_signals() {
    // SAFETY: this system runs a handler on a thread of its own.
    _ = unsafe { low_level::register(libc::SIGINT, || obey(libc::SIGINT)) };
}

fn obey(signal: c_int) {
    POSTPONED.store(signal, Ordering::SeqCst);
    if staged::abandon() {
        _ = low_level::emulate_default_handler(signal);
    }
}

/// Moves all that `write` stages into place, unless it fails or is interrupted.
pub fn together<E: Into<Error>>(write: impl FnOnce(&mut Staged) -> Result<(), E>) -> Result<()> {
    let mut staged = Staged::default();
    let outcome = write(&mut staged).map_err(E::into).and_then(move |()| Ok(staged.commit()?));
    if let signal @ 1.. = POSTPONED.load(Ordering::SeqCst) {
        obey(signal);
    }
    outcome
}

/// Replaces one file.
pub fn file(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    together(|staged| staged.write(path, |to| to.write_all(bytes.as_ref())))
}

/// Fails, before any long work, if a file has no folder to go in, or would replace another of `paths` or
/// one of `sources`.
pub fn check<'a>(paths: impl IntoIterator<Item = &'a Path>, sources: &[&Path]) -> Result<()> {
    let sources: Vec<_> = sources.iter().filter_map(|source| source.canonicalize().ok()).collect();
    let mut taken = Vec::new();
    for path in paths.into_iter().filter(|path| !staged::is_stream(path)) {
        let destination = staged::destination(path).map_err(|cause| Error::io("write", path, cause))?;
        if sources.contains(&destination) {
            return Err(Error::usage(format!("writing {} would replace the source", path.display())));
        } else if taken.contains(&destination) {
            return Err(Error::usage(format!("two results are both to be written to {}", path.display())));
        }
        taken.push(destination);
    }
    Ok(())
}

/// Makes a folder, and any that it is in.
pub fn folder(path: &Path) -> Result<()> {
    std::fs::create_dir_all(path).map_err(|cause| Error::io("create", path, cause))
}
