//! Being one of the processes that `mpirun` starts.

use std::ffi::OsString;
use std::sync::OnceLock;

use tegula_passes::collectives::exchanges_messages;
use tegula_runtime::Group;

use super::engine;
use super::options::{Execution, Program};
use super::program::Code;
use crate::compiler::is_for_servers;
use crate::compiler::unit::Unit;
use crate::{Error, Result};

static GROUP: OnceLock<Group> = OnceLock::new();
static WORK: OnceLock<Work> = OnceLock::new();

/// What the ranks of a job have to do with each other.
#[derive(Clone, Copy, PartialEq)]
enum Work {
    Separate,
    /// Each run of each rank has collectives.
    Joint,
    /// The ranks above 0 only lend their devices.
    Split,
}

impl Work {
    fn of(unit: &Unit) -> Work {
        match is_for_servers(&unit.graph, &unit.machine) {
            true => Work::Split,
            false if exchanges_messages(&unit.graph) => Work::Joint,
            false => Work::Separate,
        }
    }
}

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
    let work = match &*code {
        _ if group().is_none() => Work::Separate,
        Code::Source(unit) => Work::of(unit),
        Code::Plan(file) => Work::of(&file.recipe()?.unit()?),
    };
    WORK.get_or_init(|| work);
    if is_server() && !execution.interpret {
        let mut engine = engine::start(code, Vec::new(), program, execution)?;
        engine.native().map(|native| native.instance.serve()).transpose()?;
    }
    Ok(is_server())
}

pub fn is_server() -> bool {
    WORK.get() == Some(&Work::Split) && !is_first()
}

/// The number of each rank that must do the same runs as this one.
fn compare(number: u64) -> Result<Vec<u64>> {
    Ok(group()
        .filter(|_| WORK.get() == Some(&Work::Joint))
        .map_or(Ok(vec![number]), |group| group.compare(number))?)
}

/// Whether to run once more: only if every rank wishes to. A failure shows in the next run, or at the end.
pub fn again(wish: bool) -> bool {
    compare(wish.into()).is_ok_and(|wishes| !wishes.contains(&0))
}

/// Fails unless every rank is to go on from the same run.
pub fn check_in_step(next: u64) -> Result<()> {
    let all = compare(next)?;
    match all.iter().position(|&other| other != all[0]) {
        Some(rank) => Err(Error::data(format!(
            "the checkpoint of rank 0 covers {} runs, and that of rank {rank} covers {}; if the ranks have \
             the same state, give them one file",
            all[0], all[rank]
        ))),
        None => Ok(()),
    }
}

/// Whether this process is the one to report for all.
pub fn is_first() -> bool {
    group().is_none_or(|group| group.rank() == 0)
}

/// The group of a command that has other ranks.
pub fn group() -> Option<&'static Group> {
    GROUP.get().filter(|group| group.ranks() > 1)
}
