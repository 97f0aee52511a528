//! Being one of the processes that `mpirun` starts.

use std::ffi::OsString;
use std::sync::OnceLock;

use tegula_runtime::Group;

use crate::Result;

static GROUP: OnceLock<Group> = OnceLock::new();

/// The command line, with this process's rank for each `{rank}`.
pub fn arguments() -> impl Iterator<Item = OsString> {
    let rank = Group::launched_as().unwrap_or(0).to_string();
    std::env::args_os().map(move |word| {
        word.into_string().map_or_else(|raw| raw, |text| text.replace("{rank}", &rank).into())
    })
}

/// Runs a command as a rank of its job. If it fails, so do the ranks that wait for it.
pub fn together(command: impl FnOnce() -> Result<()>) -> Result<()> {
    let joined = Group::join()?;
    let group = GROUP.get_or_init(|| joined);
    command().inspect_err(|error| group.abandon(error))?;
    Ok(group.clone().leave()?)
}

/// Whether to run once more: only if every rank wishes to, since a run may need them all. A failure shows
/// in the next run, or at the end.
pub fn again(wish: bool) -> bool {
    group().map_or(wish, |group| group.agree(wish).unwrap_or(false))
}

/// Whether this process is the one to report for all.
pub fn is_first() -> bool {
    group().is_none_or(|group| group.rank() == 0)
}

/// The group of a command that has other ranks.
pub fn group() -> Option<&'static Group> {
    GROUP.get().filter(|group| group.ranks() > 1)
}
