//! `tg fmt`

use std::path::PathBuf;

use tegula_compiler::{Error, Result};
use tegula_data::file;

use crate::{console, save};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tg fmt edges.tg
  tg fmt --check *.tg")]
pub struct Args {
    /// Source files, which are rewritten in place
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Change nothing: print what would change, and exit 1 if anything would
    #[arg(long)]
    check: bool,
}

pub fn run(args: Args) -> Result<()> {
    let mut changes = Vec::new();
    for path in &args.files {
        let old = file::read(path, tegula_lang::SOURCE_BYTES as u64)
            .map_err(|cause| Error::io("read", path, cause))?;
        let new = tegula_lang::format(&path.display().to_string(), &old).map_err(Error::program)?;
        if new.as_bytes() != old {
            changes.push((path, old, new));
        }
    }
    if !args.check {
        return save::together(|staged| {
            changes
                .iter()
                .try_for_each(|(path, _, new)| staged.write(path, |to| to.write_all(new.as_bytes())))
        });
    }
    let mut names = Vec::new();
    for (path, old, new) in &changes {
        let (name, old) = (path.display().to_string(), String::from_utf8_lossy(old));
        console::print_diff((&name, &old), (&name, new))?;
        names.push(name);
    }
    if names.is_empty() { Ok(()) } else { Err(Error::data(format!("not formatted: {}", names.join(", ")))) }
}
