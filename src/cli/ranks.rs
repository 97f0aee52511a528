//! Being one of the processes that `mpirun` starts.

use std::ffi::OsString;
use std::sync::OnceLock;

use tegula_compiler::unit::Unit;
use tegula_compiler::{Error, Result, is_for_servers};
use tegula_passes::collectives::{exchanges_messages, is_distributed};
use tegula_runtime::{Group, internal};

use crate::engine;
use crate::options::{Execution, Program};
use crate::program::Code;

/// Set once this process has joined others, which it does only for a pipeline that needs them.
static JOB: OnceLock<(Group, Work)> = OnceLock::new();

/// What the ranks of a job have to do with each other.
#[derive(Clone, Copy, PartialEq)]
enum Work {
    /// Each only asks for its number.
    Numbered,
    /// Each run of each rank has collectives.
    Joint,
    /// The ranks above 0 only lend their devices.
    Split,
}

impl Work {
    fn of(Unit { graph, machine, .. }: &Unit) -> Option<Work> {
        match is_for_servers(graph, machine) {
            true => Some(Work::Split),
            false if exchanges_messages(graph) => Some(Work::Joint),
            false => is_distributed(graph).then_some(Work::Numbered),
        }
    }
}

fn group_for(work: Work) -> Option<&'static Group> {
    JOB.get().filter(|job| job.1 == work).map(|job| &job.0)
}

/// The command line, with this process's rank for each `{rank}`.
pub fn arguments() -> impl Iterator<Item = OsString> {
    let rank = internal::launched_as().unwrap_or(0).to_string();
    std::env::args_os().map(move |word| {
        word.into_string().map_or_else(|raw| raw, |text| text.replace("{rank}", &rank).into())
    })
}

/// Runs a command, and leaves any job that it has joined. If it fails, so do the ranks that wait for it.
pub fn together(command: impl FnOnce() -> Result<()>) -> Result<()> {
    command().inspect_err(|error| group().iter().for_each(|group| internal::abandon(group, error)))?;
    Ok(JOB.get().map(|job| job.0.clone()).map_or(Ok(()), Group::leave)?)
}

/// Joins the job, if the pipeline needs it. If this rank only lends its devices, does that until rank 0 is
/// done, and gives true.
pub fn served(code: &mut Code, program: &Program, execution: &Execution) -> Result<bool> {
    let work = match &*code {
        _ if internal::launched_as().is_none() => None,
        Code::Source(unit) => Work::of(unit),
        Code::Plan(file) => Work::of(&file.recipe()?.unit()?),
    };
    if let Some(job) = work.map(|work| Group::join().map(|group| (group, work))).transpose()? {
        JOB.get_or_init(|| job);
    }
    if is_server() && !execution.interpret {
        let mut engine = engine::start(code, Vec::new(), program, execution)?;
        engine.native().map(|native| native.instance.serve()).transpose()?;
    }
    Ok(is_server())
}

pub fn is_server() -> bool {
    group_for(Work::Split).is_some_and(|group| group.rank() > 0)
}

/// The number of each rank that must do the same runs as this one.
fn compare(number: u64) -> Result<Vec<u64>> {
    Ok(group_for(Work::Joint).map_or(Ok(vec![number]), |group| internal::compare(group, number))?)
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
    JOB.get().map(|job| &job.0).filter(|group| group.ranks() > 1)
}
