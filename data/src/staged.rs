//! Output files that appear whole and together, or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::{Error, Result};

/// Files written beside their destinations. Dropping it before [`Staged::commit`] removes them.
#[derive(Default)]
pub struct Staged {
    files: Vec<(TempPath, PathBuf)>,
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
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return fill(&File::options().write(true).open(path)?);
        }
        // Renaming over a symbolic link would replace the link, not the file that it names.
        let destination =
            if existing.is_some() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
        let folder = destination.parent().filter(|folder| folder.is_dir());
        let folder = folder.ok_or_else(|| io::Error::other("its folder does not exist"))?;
        let temporary =
            tempfile::Builder::new().prefix(".tg-").make_in(folder, |path| File::create_new(path))?;
        if let Some(existing) = existing {
            temporary.as_file().set_permissions(existing.permissions())?;
        }
        fill(temporary.as_file())?;
        self.files.push((temporary.into_temp_path(), destination));
        Ok(())
    }

    /// Moves every file into place.
    pub fn commit(self) -> Result<()> {
        self.files.into_iter().try_for_each(|(temporary, destination)| {
            temporary.persist(&destination).map_err(|failure| Error::io("write", &destination, failure.error))
        })
    }
}
