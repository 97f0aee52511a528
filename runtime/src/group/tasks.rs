//! The tasks that a plan calls for its collectives. No task of a program can have their names.

use std::sync::{Arc, Mutex, PoisonError};

use super::collective::{Operation, Part};
use super::split::{Client, Lead};
use super::{Group, PATIENCE};
use crate::call::Call;
use crate::error::{Error, TaskError};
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

/// What a run needs of its group. A program that makes no [`Group`] then carries none of its code.
pub trait Ranks: Send + Sync {
    fn rank(&self) -> usize;
    fn ranks(&self) -> usize;
    /// Takes the ticket of the collective before, which only orders it, and then a bucket of tensors.
    fn start(&self, call: &mut Call, operation: Operation) -> Done;
    fn wait(&self, call: &mut Call) -> Done;
    fn abandon(&self, cause: &Error);
    /// See [`Client::new`].
    fn lead(&self, _: &Runner, _: Option<&Client>) -> Result<Option<Box<dyn Lead>>, Error> {
        Ok(None)
    }
    fn group(&self) -> Option<&Group> {
        None
    }
}

/// Gives a runner the tasks that its plan needs, and then the group if it has messages to exchange.
pub fn supply(runner: &mut Runner) -> Option<Arc<dyn Ranks>> {
    let plan = runner.frame.plan().clone();
    let needed = || plan.schedule().tasks.iter().filter_map(|name| Some((name, name.strip_prefix(PREFIX)?)));
    needed().next()?;
    let group = runner.runtime().group().cloned().unwrap_or_else(|| Arc::new(Alone::default()));
    for (name, role) in needed() {
        let task: fn(&dyn Ranks, &mut Call) -> Done = match role {
            "rank" => |group, call| give(call, group.rank() as i32),
            "ranks" => |group, call| give(call, group.ranks() as i32),
            "allreduce" => |group, call| group.start(call, Operation::Reduce),
            "allgather" => |group, call| group.start(call, Operation::Gather),
            "wait" => |group, call| group.wait(call),
            _ => continue,
        };
        let group = group.clone();
        runner.supply(name, Arc::new(move |call| task(&*group, call)));
    }
    needed().any(|(_, role)| role == "wait").then_some(group)
}

fn give(call: &mut Call, value: i32) -> Done {
    call.output(0)?.into_slice::<i32>()?[0] = value;
    Ok(())
}

impl Ranks for Group {
    fn rank(&self) -> usize {
        Group::rank(self)
    }

    fn ranks(&self) -> usize {
        Group::ranks(self)
    }

    fn start(&self, call: &mut Call, operation: Operation) -> Done {
        let inputs = (1..call.operands.args.len()).map(|at| call.input(at)).collect::<Result<Vec<_>, _>>()?;
        let parts: Vec<Part> = inputs
            .iter()
            .map(|input| Part { elem: input.elem(), shape: input.shape(), bytes: input.bytes() })
            .collect();
        let ticket = Group::start(self, |state| state.collectives.start(&mut state.post, operation, &parts))?;
        give(call, ticket as i32)
    }

    fn wait(&self, call: &mut Call) -> Done {
        let ticket = call.input(0)?.as_slice::<i32>()?[0] as u32;
        let patience = call.frame.watch.timeout.unwrap_or(PATIENCE);
        let arrived = self.collect(ticket, patience)?;
        for (position, mut output) in call.outputs().enumerate() {
            let places = output.shape().first().copied().unwrap_or(1);
            // SAFETY: the output borrows these bytes mutably, and is not used again.
            let bytes = unsafe { &mut *output.as_mut_ptr() };
            arrived.result(position, bytes, places)?;
        }
        Ok(())
    }

    fn abandon(&self, cause: &Error) {
        Group::abandon(self, cause);
    }

    fn lead(&self, local: &Runner, like: Option<&Client>) -> Result<Option<Box<dyn Lead>>, Error> {
        Ok(Some(Box::new(Client::new(self, local, like)?)))
    }

    fn group(&self) -> Option<&Group> {
        Some(self)
    }
}

/// The only rank, whose collectives give back what they were given. A ticket numbers the call that
/// started one, alike in both of a plan's schedules. Its entry is whether it gathers, and its tensors end to end.
#[derive(Default)]
struct Alone(Mutex<Vec<(bool, Vec<u8>)>>);

impl Ranks for Alone {
    fn rank(&self) -> usize {
        0
    }

    fn ranks(&self) -> usize {
        1
    }

    fn start(&self, call: &mut Call, operation: Operation) -> Done {
        let ticket = call.operands.site as usize;
        let all = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.resize_with(all.len().max(ticket + 1), Default::default);
        let (gathers, bytes) = &mut all[ticket];
        *gathers = operation == Operation::Gather;
        bytes.clear();
        for at in 1..call.operands.args.len() {
            bytes.extend_from_slice(call.input(at)?.bytes());
        }
        give(call, ticket as i32)
    }

    fn wait(&self, call: &mut Call) -> Done {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (gathers, bytes) = &all[call.input(0)?.as_slice::<i32>()?[0] as usize];
        let mut rest = &bytes[..];
        for mut output in call.outputs() {
            if let Some(places) = output.shape().first().filter(|&&places| *gathers && places != 1) {
                return Err(format!("this `allgather` is for {places} ranks, but there is 1").into());
            }
            // SAFETY: the output borrows these bytes mutably, and is not used again.
            let to = unsafe { &mut *output.as_mut_ptr() };
            to.copy_from_slice(&rest[..to.len()]);
            rest = &rest[to.len()..];
        }
        Ok(())
    }

    fn abandon(&self, _: &Error) {}
}
