//! Which of a plan's two schedules a run takes, and what happens when its GPU fails.
//!
//! Inputs are never written and state commits only on success, so a run that loses its GPU starts
//! again on the CPU's schedule.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tegula_plan::Home;

use super::commands::Cap;
use super::lend::Loan;
use super::offload::Offload;
use super::{failure, lock};
use crate::binding::Binding;
use crate::devices::Choice;
use crate::error::{Error, ErrorKind, Result};
use crate::frame::Event;
use crate::journal::Journal;
use crate::plan::Stage;
use crate::race::Race;
use crate::runner::Runner;
use crate::tensor::{Input, Output};
use crate::twin::Twin;

/// After a second failure in a row a GPU is left alone for this long, which then doubles up to a limit.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The GPU's schedule, beside a runner of the CPU's that holds all options and addresses.
pub(crate) struct Route {
    twin: Twin,
    journal: Option<Box<Journal>>,
    cap: Option<Arc<Cap>>,
    shared: Arc<Mutex<Record>>,
    /// Whether the latest run used the GPU's schedule, and the CPU's.
    used: (bool, bool),
}

/// What an instance knows of its GPU, for all of its runs in flight.
#[derive(Default)]
struct Record {
    /// Since the last run that ended there.
    failures: u32,
    paused_until: Option<Instant>,
    given_up: bool,
    /// What the application has yet to be told.
    news: Option<Error>,
    /// By the number of bits in the length of a run's arguments.
    races: Vec<Race>,
}

impl Route {
    /// None is needed if the plan has no GPU schedule, or may not use it. `like` is that of another
    /// run in flight of the same instance.
    pub fn new(cpu: &Runner, like: Option<&Route>, _news: &mut Option<Error>) -> Result<Option<Box<Route>>> {
        let (runtime, fallback) = (cpu.runtime(), cpu.frame.plan());
        let options = &runtime.gpus().options;
        let Some(plan) = fallback.0.on_gpu.as_ref().filter(|_| options.choice != Choice::Cpu) else {
            return Ok(None);
        };
        let mut route = Box::new(Route {
            twin: Twin::new(Runner::new(plan, Stage::Main, plan.prepared(runtime)?, runtime)?, cpu),
            journal: Journal::new(plan.phase(Stage::Main), fallback.phase(Stage::Main)),
            cap: like.and_then(|like| like.cap.clone()),
            shared: like.map(|like| like.shared.clone()).unwrap_or_default(),
            used: (false, false),
        });
        route.connect(options.fallback)?;
        Ok(Some(route))
    }

    pub fn set_share(&mut self, share: f64) {
        self.cap = (share < 1.0).then(|| Arc::new(Cap::new(share)));
    }

    /// Whether the latest run's results came from the GPU's schedule.
    pub fn used_gpu(&self) -> bool {
        self.used == (true, false)
    }

    pub fn trace(&self, cpu: &Runner) -> Vec<Event> {
        let mut events = if self.used.0 { self.twin.runner.frame.trace() } else { Vec::new() };
        events.extend(if self.used.1 { cpu.frame.trace() } else { Vec::new() });
        events
    }

    /// Makes sure of the GPUs. If it cannot, it gives false where a fallback is allowed.
    fn connect(&mut self, falls_back: bool) -> Result<bool> {
        let record = lock(&self.shared);
        let is_paused = record.given_up || record.paused_until.is_some_and(|until| Instant::now() < until);
        drop(record);
        if falls_back && is_paused {
            return Ok(false);
        }
        match connect(&mut self.twin.runner) {
            Ok(()) => Ok(true),
            Err(error) if falls_back => {
                self.note_failure(error);
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Tells the application of the first failure in a row, and lets go of all that is on the GPUs.
    fn note_failure(&mut self, error: Error) {
        self.twin.runner.frame.offload = None;
        let record = &mut *lock(&self.shared);
        match record.failures.checked_sub(1) {
            None => record.news = Some(failure(format!("{error}, so the CPU runs the plan"))),
            Some(doublings) => {
                record.paused_until =
                    Some(Instant::now() + (FIRST_PAUSE * (1 << doublings.min(8))).min(LONGEST_PAUSE));
            }
        }
        record.failures = record.failures.saturating_add(1);
        record.given_up = self.twin.runner.runtime().gpus().are_gone();
    }

    /// Does the run that `cpu` is ready for, by either schedule, and leaves its warnings there.
    ///
    /// # Safety
    /// As for [`Runner::run`], apart from the tensors that are lent.
    pub unsafe fn run(
        route: Option<&mut Route>,
        cpu: &mut Runner,
        binding: &Binding,
        inputs: &[Input],
        outputs: &[Output],
    ) -> Result<()> {
        let loans = loans(cpu, binding, inputs, outputs)?;
        let Some(route) = route else {
            connect(cpu)?;
            // SAFETY: the caller's promise.
            return unsafe { run_with(cpu, &loans, None, 0) };
        };
        let options = &cpu.runtime().gpus().options;
        let falls_back = options.fallback && loans.is_empty();
        let bytes: usize = binding.inputs.iter().chain(&binding.outputs).map(|slot| slot.bytes).sum();
        let race = (options.fastest && falls_back).then_some((usize::BITS - bytes.leading_zeros()) as usize);
        let is_picked =
            race.is_none_or(|race| lock(&route.shared).races.get(race).is_none_or(Race::picks_other));

        cpu.warnings_mut().clear();
        route.used = (false, false);
        let is_ready = is_picked && route.connect(falls_back)?;
        let started = Instant::now();
        let outcome = if is_ready {
            // SAFETY: the caller's promise.
            unsafe { route.run_on_gpu(cpu, binding, &loans, falls_back) }
        } else {
            route.used.1 = true;
            // SAFETY: the caller's promise, and nothing is lent.
            unsafe { cpu.run() }
        };
        let record = &mut *lock(&route.shared);
        if outcome.is_ok() && route.used_gpu() {
            (record.failures, record.paused_until) = (0, None);
        }
        if let Some(race) = race.filter(|_| outcome.is_ok() && route.used.0 != route.used.1) {
            record.races.resize(record.races.len().max(race + 1), Race::default());
            record.races[race].learn(route.used.0, started.elapsed());
        }
        cpu.warnings_mut().extend(record.news.take());
        outcome
    }

    /// # Safety
    /// As for [`Route::run`].
    unsafe fn run_on_gpu(
        &mut self,
        cpu: &mut Runner,
        binding: &Binding,
        loans: &[Loan],
        falls_back: bool,
    ) -> Result<()> {
        let gpu = self.twin.follow(cpu, binding);
        gpu.set_pass(cpu.frame.watch.pass.take());
        gpu.frame.watch.pass.iter_mut().for_each(|pass| pass.start_on(true));
        gpu.frame.starts_again = falls_back;
        gpu.frame.journal = self.journal.take_if(|_| falls_back);
        gpu.frame.journal.iter_mut().for_each(|journal| journal.clear());

        self.used.0 = true;
        // SAFETY: the caller's promise, for the addresses that were copied.
        let outcome = unsafe { run_with(gpu, loans, self.cap.as_ref(), cpu.frame.generation.load(Relaxed)) };
        self.journal = self.journal.take().or(gpu.frame.journal.take());
        cpu.frame.watch.pass = gpu.frame.watch.pass.take();
        let mut warnings = std::mem::take(gpu.warnings_mut());
        let outcome = match outcome {
            Err(error) if falls_back && error.kind() == ErrorKind::Device => {
                self.used.1 = true;
                cpu.frame.watch.resumes = self.twin.runner.frame.watch.started();
                self.note_failure(error);
                cpu.frame.watch.pass.iter_mut().for_each(|pass| pass.start_on(false));
                cpu.frame.journal = self.journal.take();
                cpu.frame.journal.iter_mut().for_each(|journal| journal.rewind());
                // SAFETY: the caller's promise, and nothing is lent.
                let outcome = unsafe { cpu.run() };
                self.journal = cpu.frame.journal.take();
                outcome
            }
            outcome => outcome,
        };
        warnings.append(cpu.warnings_mut());
        *cpu.warnings_mut() = warnings;
        outcome
    }
}

/// Gives a runner's frame its GPUs, unless it has them and they are well.
fn connect(runner: &mut Runner) -> Result<()> {
    let is_inherited = runner.runtime().gpus().is_inherited();
    runner.frame.offload.take_if(|offload| is_inherited || offload.check().is_err());
    if runner.frame.offload.is_none() {
        runner.frame.offload = Some(Box::new(Offload::new(&runner.frame, runner.runtime())?));
    }
    Ok(())
}

/// # Safety
/// As for [`Route::run`]. The runner has just been [connected](connect).
unsafe fn run_with(
    runner: &mut Runner,
    loans: &[Loan],
    cap: Option<&Arc<Cap>>,
    generation: u64,
) -> Result<()> {
    let mut offload = runner.frame.offload.take().expect("it is connected");
    offload.begin(cap);
    offload.mirrors.begin(generation);
    let borrowed = offload.borrow(&runner.frame, loans);
    runner.frame.offload = Some(offload);
    // SAFETY: the caller's promise, and each lent tensor now has its place or its copy.
    let outcome = borrowed.and_then(|()| unsafe { runner.run() });
    let offload = runner.frame.offload.as_mut().expect("it was put back");
    offload.give_back();
    if outcome.is_ok() {
        offload.mirrors.commit(generation, &mut offload.places);
    }
    // Commands may have been left half recorded.
    if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Device) {
        runner.frame.drop_gpus();
    }
    outcome
}

fn loans(cpu: &Runner, binding: &Binding, inputs: &[Input], outputs: &[Output]) -> Result<Vec<Loan>> {
    let signature = cpu.frame.plan().signature();
    let inputs =
        (0..).zip(&binding.inputs).map(|(at, slot)| (Home::Input(at), slot, &inputs[slot.argument].raw));
    let outputs =
        (0..).zip(&binding.outputs).map(|(at, slot)| (Home::Output(at), slot, &outputs[slot.argument].raw));
    let mut loans = Vec::new();
    for ((home, slot, raw), info) in
        inputs.chain(outputs).zip(signature.inputs.iter().chain(&signature.outputs))
    {
        let Some(lent) = raw.lent else { continue };
        let loan = match cpu.runtime().gpus().options.own {
            Some(_) => Loan::new(home, lent, slot.bytes, &loans),
            None => Err(Error::argument(
                "it is in a wgpu buffer, but the runtime was not given the buffer's device",
            )),
        };
        loans.push(loan.map_err(|error| error.at(format_args!("`{info}`")))?);
    }
    Ok(loans)
}
