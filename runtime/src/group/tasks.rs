//! The tasks that a plan calls for its collectives. No task of a program can have their names.

use std::sync::Arc;

use super::collective::{Operation, Part};
use super::{Group, PATIENCE};
use crate::call::Call;
use crate::error::TaskError;
use crate::runner::Runner;

const PREFIX: &str = "collective.";
/// The other rank's number follows each of these.
pub const SEND: &str = "collective.send.";
pub const RECEIVE: &str = "collective.receive.";

type Done = Result<(), TaskError>;

pub fn is_collective(task: &str) -> bool {
    task.starts_with(PREFIX)
}

/// Whether a task is one end of a transfer in a split plan.
pub fn is_transfer(task: &str) -> bool {
    task.starts_with(SEND) || task.starts_with(RECEIVE)
}

/// Gives a runner the tasks that its plan needs, and then the group if it has messages to exchange.
pub fn supply(runner: &mut Runner) -> Option<Group> {
    let plan = runner.frame.plan().clone();
    let needed = || plan.schedule().tasks.iter().filter_map(|name| Some((name, name.strip_prefix(PREFIX)?)));
    needed().next()?;
    let group = runner.runtime().group().cloned().unwrap_or_else(Group::alone);
    for (name, role) in needed() {
        let task: fn(&Group, &mut Call) -> Done = match role {
            "rank" => |group, call| give(call, group.rank() as i32),
            "ranks" => |group, call| give(call, group.ranks() as i32),
            "allreduce" => |group, call| start(group, call, Operation::Reduce),
            "allgather" => |group, call| start(group, call, Operation::Gather),
            "wait" => wait,
            _ => continue,
        };
        let group = group.clone();
        runner.supply(name, Arc::new(move |call| task(&group, call)));
    }
    needed().any(|(_, role)| role == "wait").then_some(group)
}

fn give(call: &mut Call, value: i32) -> Done {
    call.output(0)?.into_slice::<i32>()?[0] = value;
    Ok(())
}

/// Takes the ticket of the collective before, which only orders it, and then a bucket of tensors.
fn start(group: &Group, call: &mut Call, operation: Operation) -> Done {
    let inputs = (1..call.operands.args.len()).map(|at| call.input(at)).collect::<Result<Vec<_>, _>>()?;
    let parts: Vec<Part> = inputs
        .iter()
        .map(|input| Part { elem: input.elem(), shape: input.shape(), bytes: input.bytes() })
        .collect();
    let ticket = group.start(|state| state.collectives.start(&mut state.post, operation, &parts))?;
    give(call, ticket as i32)
}

fn wait(group: &Group, call: &mut Call) -> Done {
    let ticket = call.input(0)?.as_slice::<i32>()?[0] as u32;
    let patience = call.frame.watch.timeout.unwrap_or(PATIENCE);
    let arrived = group.collect(ticket, patience)?;
    for (position, mut output) in call.outputs().enumerate() {
        let places = output.shape().first().copied().unwrap_or(1);
        // SAFETY: the output borrows these bytes mutably, and is not used again.
        let bytes = unsafe { &mut *output.as_mut_ptr() };
        arrived.result(position, bytes, places)?;
    }
    Ok(())
}
