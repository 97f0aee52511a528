//! Rank 0 of a split plan: which schedule a run takes, and what happens when a server is late.
//!
//! Inputs are never written and state commits only on success, so a run that is given up starts again on
//! the local schedule.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::{Link, complaint, connect, topic};
use crate::binding::Binding;
use crate::error::{Error, ErrorKind, Result};
use crate::frame::Event;
use crate::group::post::{Kind, check_of};
use crate::group::{Group, Outcome, PATIENCE, failure};
use crate::journal::Journal;
use crate::plan::Stage;
use crate::race::Race;
use crate::runner::Runner;
use crate::twin::Twin;

/// How long the first run waits for the servers to be ready, since they may still be compiling.
const START_UP: Duration = Duration::from_secs(30);
/// A message is late after this many times the usual time of a whole run, and a little more.
const LATENESS: u32 = 4;
const GRACE: Duration = Duration::from_millis(100);
/// In place of that, until a run has been timed.
const FIRST_GRACE: Duration = Duration::from_secs(2);

pub(crate) struct Client {
    part: Part,
    /// What the application has yet to be told.
    news: Option<Error>,
    /// Whether the latest run used the split schedule, and the local one.
    pub used: (bool, bool),
}

struct Part {
    twin: Twin,
    link: Arc<Link>,
    journal: Option<Box<Journal>>,
    servers: usize,
    identity: u64,
    predicted: Duration,
    record: Arc<Mutex<Record>>,
}

/// What an instance knows of its servers, whichever of its seats runs.
#[derive(Default)]
struct Record {
    runs: u64,
    has_waited: bool,
    /// Whether no server is still at work on a run that was given up.
    is_in_step: bool,
    /// Whether the latest run that was tried on the servers was given up.
    was_late: bool,
    usual: Option<Duration>,
    race: Race,
}

/// A [`Client`], whose code a program that makes no [`Group`] then leaves out.
pub(crate) trait Lead: Send + Sync {
    fn client(&self) -> &Client;

    /// Does the run that `runner` is ready for, by either schedule, and leaves its warnings there.
    ///
    /// # Safety
    /// As for [`Runner::run`].
    unsafe fn run(&mut self, runner: &mut Runner, binding: &Binding) -> Result<()>;
}

/// None is needed if the plan is not split, or this rank serves. Nor if the servers are absent, which is
/// put in `news`. `like` is another of the same instance.
pub(crate) fn lead(
    local: &Runner,
    like: Option<&dyn Lead>,
    news: &mut Option<Error>,
) -> Result<Option<Box<dyn Lead>>> {
    let parts = local.frame.plan().0.split.len();
    match local.runtime().group() {
        group if parts == 0 || group.is_some_and(|group| group.rank() > 0) => Ok(None),
        Some(group) if group.ranks() >= parts => group.lead(local, like.map(Lead::client)),
        group => {
            let ranks = group.map_or(1, |group| group.ranks());
            let absence = format!("the plan is split among {parts} ranks, and this job has {ranks}");
            *news = Some(taken_over(local, &absence)?);
            Ok(None)
        }
    }
}

impl Lead for Client {
    fn client(&self) -> &Client {
        self
    }

    unsafe fn run(&mut self, runner: &mut Runner, binding: &Binding) -> Result<()> {
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.choose(runner, binding) };
        runner.warnings_mut().extend(self.news.take());
        outcome
    }
}

impl Client {
    /// For rank 0 of a group that has a rank for each part.
    pub fn new(group: &Group, local: &Runner, like: Option<&Client>) -> Result<Client> {
        let (plan, runtime) = (local.frame.plan(), local.runtime());
        let parts = &plan.0.split;
        let like = like.map(|like| &like.part);
        if like.is_none() && std::mem::replace(&mut group.lock().has_client, true) {
            return Err(failure("a group's servers serve one instance of one plan"));
        }
        let (runner, link) = connect(&parts[0], runtime, group)?;
        let main = parts[0].phase(Stage::Main);
        let part = Part {
            twin: Twin::new(runner, local),
            link,
            journal: Journal::new(main, plan.phase(Stage::Main)),
            servers: parts.len() - 1,
            identity: plan.0.parts.identity,
            predicted: Duration::from_nanos(main.nodes.iter().map(|node| node.end_ns).max().unwrap_or(0)),
            record: like.map(|like| like.record.clone()).unwrap_or_default(),
        };
        Ok(Client { part, news: None, used: (false, false) })
    }

    pub fn trace(&self, local: &Runner) -> Vec<Event> {
        let split = self.used.0.then_some(&self.part.twin.runner).into_iter();
        split.chain(self.used.1.then_some(local)).flat_map(|runner| runner.frame.trace()).collect()
    }

    /// # Safety
    /// As for [`Lead::run`].
    unsafe fn choose(&mut self, runner: &mut Runner, binding: &Binding) -> Result<()> {
        self.used = (false, true);
        // SAFETY: the caller's promise.
        let local = |runner: &mut Runner| unsafe { runner.run() };
        let part = &mut self.part;
        let shared = part.record.clone();
        let mut record = shared.lock().unwrap_or_else(PoisonError::into_inner);
        let falls_back = runner.runtime().gpus().options.fallback && runner.frame.lacks().is_none();
        let limit = runner.frame.watch.timeout.unwrap_or(PATIENCE);
        let is_ready = part.catch_up(&mut record, falls_back, limit, &mut self.news)?;
        let started = Instant::now();
        if falls_back && !(is_ready && record.race.picks_other()) {
            return local(runner).inspect(|()| record.race.learn(false, started.elapsed()));
        }

        self.used = (true, false);
        let usual = record.usual.unwrap_or(part.predicted);
        let patience = LATENESS * usual + if record.usual.is_some() { GRACE } else { FIRST_GRACE };
        part.link
            .patience
            .store(if falls_back { patience.min(limit) } else { limit }.as_micros() as u64, Relaxed);
        record.runs += 1;
        // SAFETY: the caller's promise.
        let outcome = unsafe { part.attempt(record.runs, runner, binding, falls_back) };
        record.is_in_step = outcome.is_ok();
        let error = match outcome {
            Err(error) if falls_back && error.kind() == ErrorKind::Rank => error,
            outcome => {
                if outcome.is_ok() {
                    (record.usual, record.was_late) = (Some(started.elapsed()), false);
                    record.race.learn(true, started.elapsed());
                }
                // No other frame is in flight, so the run needed no gates.
                runner.frame.watch.pass.iter().for_each(|pass| _ = pass.settle(outcome.is_ok()));
                return outcome;
            }
        };
        self.used.1 = true;
        if !std::mem::replace(&mut record.was_late, true) {
            self.news = Some(taken_over(runner, &error)?);
        }
        let mut warnings = std::mem::take(runner.warnings_mut());
        runner.frame.watch.resumes = part.twin.runner.frame.watch.started();
        runner.frame.journal = part.journal.take();
        runner.frame.journal.iter_mut().for_each(|journal| journal.rewind());
        let outcome = local(runner);
        part.journal = runner.frame.journal.take();
        warnings.append(runner.warnings_mut());
        *runner.warnings_mut() = warnings;
        record.race.learn(true, started.elapsed());
        outcome
    }
}

/// The warning that this rank runs the plan alone, or the error if it may not.
fn taken_over(local: &Runner, cause: &dyn std::fmt::Display) -> Result<Error> {
    match local.runtime().gpus().options.fallback {
        true => Ok(failure(format!("{cause}, so rank 0 runs the plan alone"))),
        false => Err(failure(cause.to_string())),
    }
}

impl Part {
    /// Whether every server is ready for another run. It waits for that at the start, and where there is no
    /// other way. A failure that a server reports after its results is put in `news`.
    fn catch_up(
        &self,
        record: &mut Record,
        falls_back: bool,
        limit: Duration,
        news: &mut Option<Error>,
    ) -> Result<bool> {
        let (group, done) = (&self.link.group, topic(Kind::Done, record.runs, 0));
        if !record.is_in_step {
            let is_first = !std::mem::replace(&mut record.has_waited, true);
            let patience = if !falls_back {
                limit
            } else if is_first {
                START_UP.min(limit)
            } else {
                Duration::ZERO
            };
            let letters = group.wait(patience, &"the other ranks to be ready", |state| {
                let absent = (1..=self.servers).find(|&server| !state.post.has(server, done));
                match absent {
                    Some(server) if state.post.has_left(server)? => Err(format!("rank {server} has ended")),
                    Some(_) => Ok(None),
                    None => Ok((1..=self.servers)
                        .map(|server| state.post.take(server, done))
                        .collect::<Option<Vec<_>>>()),
                }
            });
            match letters.map(|letters| letters.iter().position(|letter| check_of(letter) != self.identity)) {
                Ok(None) => record.is_in_step = true,
                Ok(Some(at)) => {
                    let message = format!(
                        "rank {} has another plan than rank 0: all need the same source, dims, target and `--isa`",
                        at + 1
                    );
                    group.abandon(&message);
                    return Err(failure(message));
                }
                Err(cause) if !falls_back => return Err(failure(cause)),
                Err(cause) => {
                    *news = is_first.then(|| failure(format!("{cause}, so rank 0 runs the plan alone")));
                    return Ok(false);
                }
            }
        }
        let post = &mut group.lock().post;
        *news =
            (1..=self.servers).find_map(|server| complaint(server, &post.take(server, done)?)).map(failure);
        post.discard_before(topic(Kind::Done, record.runs + 1, 0).number);
        Ok(true)
    }

    fn tell_all(&self, kind: Kind, bytes: &[u8]) -> Outcome {
        (1..=self.servers)
            .try_for_each(|to| self.link.tell(to, topic(kind, self.link.run.load(Relaxed), 0), 0, bytes))
    }

    /// Does a run on the split schedule, and leaves its warnings in `local`.
    ///
    /// # Safety
    /// As for [`Lead::run`].
    unsafe fn attempt(
        &mut self,
        run: u64,
        local: &mut Runner,
        binding: &Binding,
        falls_back: bool,
    ) -> Result<()> {
        self.link.run.store(run, Relaxed);
        self.journal.iter_mut().for_each(|journal| journal.clear());
        local.warnings_mut().clear();
        let given = &binding.dims[..local.frame.plan().0.parts.signature.dims.len()];
        self.tell_all(Kind::Begin, bytemuck::cast_slice(given)).map_err(failure)?;
        let runner = self.twin.follow(local, binding);
        runner.frame.journal = self.journal.take_if(|_| falls_back);
        // SAFETY: the caller's promise, for the addresses that were copied.
        let outcome = unsafe { runner.run() };
        self.journal = self.journal.take().or(runner.frame.journal.take());
        local.warnings_mut().append(runner.warnings_mut());
        outcome.inspect_err(|_| _ = self.tell_all(Kind::Stop, &[]))
    }
}
