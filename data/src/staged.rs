//! Output files that appear whole and together, or not at all.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempPath;

use crate::{Error, Result};

/// Every temporary file of this process. It is locked while one is made, and throughout a commit.
static TEMPORARY: Mutex<BTreeSet<CString>> = Mutex::new(BTreeSet::new());

fn temporary_files() -> MutexGuard<'static, BTreeSet<CString>> {
    TEMPORARY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes every temporary file and lets no more be made, for a process that is about to end without
/// unwinding. It neither allocates nor waits, so a signal handler may call it. Gives false, having done
/// nothing, if a file is being made or moved at this moment.
pub fn abandon() -> bool {
    let Ok(files) = TEMPORARY.try_lock() else { return false };
    for path in files.iter() {
        // SAFETY: the string ends in a zero, and outlives the call.
        unsafe { libc::unlink(path.as_ptr()) };
    }
    std::mem::forget(files);
    true
}

/// An entry of [`TEMPORARY`], for as long as it lives.
struct Listed(CString);

impl Drop for Listed {
    fn drop(&mut self) {
        temporary_files().remove(&self.0);
    }
}

/// Files written beside their destinations. Dropping it before [`Staged::commit`] removes them.
#[derive(Default)]
pub struct Staged {
    files: Vec<(TempPath, PathBuf)>,
    /// Dropped after `files`, so that none exists unlisted.
    listed: Vec<Listed>,
}

impl Staged {
    /// Writes one file now, to be moved to `path` later. A pipe or a device cannot be replaced, so
    /// it is written at once.
    pub fn write(&mut self, path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        self.try_write(path, fill).map_err(|cause| Error::io("write", path, cause))
    }

    fn try_write(
        &mut self,
        path: &Path,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let fill = |file: &File| {
            let mut writer = BufWriter::with_capacity(1 << 16, file);
            fill(&mut writer)?;
            writer.flush()
        };
        if is_stream(path) {
            return fill(&File::options().append(true).open(path)?);
        }
        let destination = destination(path)?;
        let folder = destination.parent().unwrap_or(&destination);
        let temporary = tempfile::Builder::new().prefix(".tg-").make_in(folder, |path| self.create(path))?;
        if let Ok(existing) = destination.metadata() {
            temporary.as_file().set_permissions(existing.permissions())?;
        }
        fill(temporary.as_file())?;
        self.files.push((temporary.into_temp_path(), destination));
        Ok(())
    }

    fn create(&mut self, path: &Path) -> io::Result<File> {
        let (name, mut all) = (CString::new(path.as_os_str().as_encoded_bytes())?, temporary_files());
        let file = File::create_new(path)?;
        all.insert(name.clone());
        self.listed.push(Listed(name));
        Ok(file)
    }

    /// Moves every file into place.
    pub fn commit(self) -> Result<()> {
        let _uninterrupted = temporary_files();
        self.files.into_iter().try_for_each(|(temporary, destination)| {
            temporary.persist(&destination).map_err(|failure| Error::io("write", &destination, failure.error))
        })
    }
}

/// Whether this is a pipe or a device, or stands for a file that the shell has opened.
pub fn is_stream(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|opened| path.starts_with(opened))
        || path.metadata().is_ok_and(|existing| !existing.is_file() && !existing.is_dir())
}

/// The one name of the file that writing to `path` would make or replace, or why there can be none.
pub fn destination(path: &Path) -> io::Result<PathBuf> {
    if path.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    // Renaming over a symbolic link would replace the link, not the file that it names.
    fs::canonicalize(path).or_else(|_| {
        let whole = std::path::absolute(path)?;
        let folder = whole.parent().and_then(|folder| fs::canonicalize(folder).ok());
        let place = folder.filter(|folder| folder.is_dir()).zip(whole.file_name());
        place.map(|(folder, name)| folder.join(name)).ok_or(io::Error::other("its folder does not exist"))
    })
}
