//! One pipeline split among ranks. Rank 0 has the inputs, outputs and state, and the others serve it.
//!
//! Rank 0 sends each server a `Begin` with the run's dims. Every rank then runs its part, whose transfers
//! are `Datum` messages, and a server ends with `Done`. If rank 0 gives a run up it sends `Stop`, and uses
//! its local schedule until every server's `Done` for that run has come.

mod client;
mod server;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::post::{Kind, Letter, Post, Topic, contents};
use super::tasks::{RECEIVE, SEND};
use super::{Group, Outcome};
use crate::call::Call;
use crate::error::{Result, TaskError};
use crate::plan::{Plan, Stage};
use crate::runner::Runner;
use crate::runtime::Runtime;
pub(crate) use client::{Client, Lead, lead};
pub(crate) use server::serve;

/// What the tasks of a part know of the run that it is in.
struct Link {
    group: Group,
    /// Runs count from 1. A server's `Done` for run 0 says that it is ready.
    run: AtomicU64,
    /// The longest wait for one message, in microseconds.
    patience: AtomicU64,
}

/// A run's number leads, so that a run's messages can be dropped with those of earlier ones.
fn topic(kind: Kind, run: u64, site: u32) -> Topic {
    Topic { kind, number: run << 32 | u64::from(site) }
}

/// A runner of one rank's part of a plan, with the tasks that carry its transfers.
fn connect(part: &Plan, runtime: &Runtime, group: &Group) -> Result<(Runner, Arc<Link>)> {
    let mut runner = Runner::new(part, Stage::Main, part.prepared(runtime)?, runtime)?;
    let link = Arc::new(Link { group: group.clone(), run: 0.into(), patience: u64::MAX.into() });
    for name in &part.schedule().tasks {
        let peer = |role: &str| name.strip_prefix(role)?.parse().ok().filter(|&peer| peer < group.ranks());
        let link = link.clone();
        if let Some(to) = peer(SEND) {
            runner.supply(name, Arc::new(move |call| link.send(to, call)));
        } else if let Some(from) = peer(RECEIVE) {
            runner.supply(name, Arc::new(move |call| link.receive(from, call)));
        }
    }
    Ok((runner, link))
}

/// The cause that a server's `Done` gives, if its run failed.
fn complaint(from: usize, done: &Letter) -> Option<String> {
    let cause = String::from_utf8_lossy(contents(done));
    Some(cause.trim_end_matches('\0'))
        .filter(|cause| !cause.is_empty())
        .map(|cause| format!("rank {from} failed: {cause}"))
}

impl Link {
    fn tell(&self, to: usize, topic: Topic, check: u64, bytes: &[u8]) -> Outcome {
        self.group.start(|state| {
            let letter = state.post.write(topic, check, bytes.len(), |to| to.copy_from_slice(bytes));
            state.post.send(to, &letter)
        })
    }

    fn send(&self, to: usize, call: &mut Call) -> Result<(), TaskError> {
        Ok(self.tell(
            to,
            topic(Kind::Datum, self.run.load(Relaxed), call.operands.site),
            0,
            call.input(0)?.bytes(),
        )?)
    }

    fn receive(&self, from: usize, call: &mut Call) -> Result<(), TaskError> {
        let (wanted, patience) =
            (topic(Kind::Datum, self.run.load(Relaxed), call.operands.site), self.patience.load(Relaxed));
        let letter =
            self.group.wait(Duration::from_micros(patience), &format_args!("rank {from}"), |state| {
                state
                    .post
                    .take(from, wanted)
                    .map_or_else(|| self.check(&state.post, from).map(|()| None), |found| Ok(Some(found)))
            })?;
        let to = call.output(0)?.into_slice::<u8>()?;
        to.copy_from_slice(contents(&letter).get(..to.len()).ok_or("a message is too short")?);
        Ok(())
    }

    /// Fails if a message from `from` is no longer to be expected in this run.
    fn check(&self, post: &Post, from: usize) -> Outcome {
        let run = self.run.load(Relaxed);
        if post.has(0, topic(Kind::Stop, run, 0)) {
            return Err("rank 0 gave the run up".into());
        } else if post.has_left(from)? {
            return Err(format!("rank {from} has ended"));
        }
        let failed = |server: usize| complaint(server, post.peek(server, topic(Kind::Done, run, 0))?);
        (1..post.ranks()).find_map(failed).map_or(Ok(()), Err)
    }
}
