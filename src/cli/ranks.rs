//! Being one of the processes that `mpirun` starts.

use std::ffi::OsString;
use std::sync::OnceLock;

use tegula_runtime::Group;

use super::engine;
use super::options::{Execution, Program};
use super::program::Code;
use crate::Result;
use crate::compiler::is_for_servers;
use crate::compiler::unit::Unit;

static GROUP: OnceLock<Group> = OnceLock::new();
/// Set if the ranks above 0 only lend their devices.
static HAS_SERVERS: OnceLock<()> = OnceLock::new();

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

/// If this rank only lends its devices, does that until rank 0 is done, and gives true.
pub fn served(code: &mut Code, program: &Program, execution: &Execution) -> Result<bool> {
    let is_split = |unit: &Unit| is_for_servers(&unit.graph, &unit.machine);
    let has_servers = group().is_some()
        && match &*code {
            Code::Source(unit) => is_split(unit),
            Code::Plan(file) => {
                file.program()?.sections.iter().any(|section| section.rank.is_some())
                    || file.recipe().and_then(|recipe| recipe.unit()).is_ok_and(|unit| is_split(&unit))
            }
        };
    if has_servers {
        HAS_SERVERS.get_or_init(|| ());
    }
    if is_server() && !execution.interpret {
        let mut engine = engine::start(code, Vec::new(), program, execution)?;
        engine.native().map(|native| native.instance.serve()).transpose()?;
    }
    Ok(is_server())
}

pub fn is_server() -> bool {
    HAS_SERVERS.get().is_some() && !is_first()
}

/// Whether to run once more: only if every rank wishes to, since a run may need them all. A failure shows
/// in the next run, or at the end.
pub fn again(wish: bool) -> bool {
    group().filter(|_| HAS_SERVERS.get().is_none()).map_or(wish, |group| group.agree(wish).unwrap_or(false))
}

/// Whether this process is the one to report for all.
pub fn is_first() -> bool {
    group().is_none_or(|group| group.rank() == 0)
}

/// The group of a command that has other ranks.
pub fn group() -> Option<&'static Group> {
    GROUP.get().filter(|group| group.ranks() > 1)
}
