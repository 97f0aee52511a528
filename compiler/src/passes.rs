//! The whole compiler: every pass, in order.

use std::panic::{self, AssertUnwindSafe};

use rayon::prelude::*;
use tegula_backends::{assemble, cpu, wgsl};
use tegula_ir::graph::Graph;
use tegula_ir::kernel::{Kernel, Kernels};
use tegula_ir::machine::{Device, Machine};
use tegula_ir::rewrite::TooLong;
use tegula_ir::schedule::Schedule;
use tegula_ir::strip;
use tegula_ir::target::Isa;
use tegula_lang::{Diagnostic, Diagnostics};
use tegula_passes::schedule::{Devices, Options, Problem, Scheduled};
use tegula_passes::{collectives, lower, recompute, schedule, simplify};
use tegula_plan::Section;

use crate::{Error, ErrorKind, Result, split};

/// Fewer kernels than this compile sooner than threads start.
const KERNELS_PER_THREAD: usize = 2;
/// Room for the passes to recurse over deep expressions. Only the part that is used takes memory.
const STACK_BYTES: usize = 64 << 20;

/// A pipeline scheduled for one machine and one instruction set.
pub struct Planned {
    pub graph: Graph,
    pub machine: Machine,
    pub isa: Isa,
    pub schedule: Schedule,
    pub kernels: Kernels,
    pub warnings: Diagnostics,
    /// If it uses a GPU or another rank, the same pipeline with neither.
    pub fallback: Option<Box<Planned>>,
}

/// From the front end's graph to kernels and a schedule.
pub fn plan(mut graph: Graph, mut machine: Machine, isa: Isa, options: &Options) -> Result<Planned> {
    if is_for_servers(&graph, &machine) {
        return split::plan(graph, machine, isa, options);
    }
    machine = machine.only(|device| device.rank == 0);
    collectives::lower(&mut graph, &mut machine);
    within_memory(graph, machine, isa, options)
}

/// Whether ranks above 0 only lend their devices. With collectives, every rank runs the whole pipeline.
pub fn is_for_servers(graph: &Graph, machine: &Machine) -> bool {
    machine.devices.values().any(|device| device.rank > 0) && !collectives::is_distributed(graph)
}

/// Has gradients compute activations again, where that is seen to save memory that is wanted or needed.
pub(crate) fn within_memory(graph: Graph, machine: Machine, isa: Isa, options: &Options) -> Result<Planned> {
    let is_frugal = options.objective == schedule::Objective::Memory;
    let is_limited = machine.memories.values().any(|memory| memory.bytes.is_some());
    let Some(lean) = (is_frugal || is_limited).then(|| recompute::recompute(&graph)).flatten() else {
        return with_fallback(graph, machine, isa, options);
    };
    let bytes = |planned: &Planned| planned.schedule.main.arenas.iter().sum::<u64>();
    match with_fallback(graph, machine.clone(), isa, options) {
        Ok(plain) if !is_frugal => Ok(plain),
        Ok(plain) => {
            let lean = with_fallback(lean, machine, isa, options).ok();
            Ok(lean.filter(|lean| bytes(lean) < bytes(&plain)).unwrap_or(plain))
        }
        Err(error) => with_fallback(lean, machine, isa, options).or(Err(error)),
    }
}

/// Plans once, and again without a GPU if that has one.
fn with_fallback(mut graph: Graph, machine: Machine, isa: Isa, options: &Options) -> Result<Planned> {
    if let Err(TooLong(span)) = simplify::general(&mut graph, isa) {
        let list = vec![Diagnostic::error(span, TooLong::MESSAGE).hint(TooLong::HINT)];
        return Err(Error::program(Diagnostics { sources: graph.sources, list }));
    }
    let spare = machine.devices.values().any(Device::is_gpu).then(|| graph.clone());
    let has_sides = schedule::choose_sides(&mut graph, &machine, isa, options);
    let outcome = run_passes(graph, machine.clone(), isa, options);
    let Some(spare) = spare else { return outcome };
    let without_gpu =
        |standby| run_passes(spare, machine, isa, &Options { devices: Devices::Cpu, standby, ..*options });
    match outcome {
        Ok(mut planned) if planned.schedule.uses_gpu(&planned.machine) => {
            let mut fallback = without_gpu(true)?;
            planned.warnings.list.append(&mut fallback.warnings.list);
            Ok(Planned { fallback: Some(Box::new(fallback)), ..planned })
        }
        // What does not fit with the GPU, or is late there, may do without it.
        Err(error) if has_sides && options.devices == Devices::Auto && error.kind() == ErrorKind::Program => {
            without_gpu(false).map_err(|_| error)
        }
        outcome => outcome,
    }
}

/// The passes that follow once each node has its kind of device.
fn run_passes(mut graph: Graph, machine: Machine, isa: Isa, options: &Options) -> Result<Planned> {
    simplify::for_gpu(&mut graph, &machine);
    simplify::for_cpu(&mut graph, isa);
    verify("simplifying", || graph.verify())?;
    let scheduled = schedule::schedule(&mut graph, &machine, isa, options);

    let diagnostics = |list| Diagnostics { sources: graph.sources.clone(), list };
    let Scheduled { schedule, kernels, warnings } = scheduled
        .map_err(|problem| Error::program(diagnostics(vec![diagnostic(Diagnostic::error, problem)])))?;
    let warnings = diagnostics(warnings.into_iter().map(|w| diagnostic(Diagnostic::warning, w)).collect());
    Ok(Planned { graph, machine, isa, schedule, kernels, warnings, fallback: None })
}

impl Planned {
    /// From a kernel to its loop nest and strips.
    pub fn lower(&self, kernel: &Kernel) -> Result<strip::Program> {
        let program = lower::lower(kernel, &self.graph.dims, self.isa);
        verify("lowering", || strip::verify::verify_program(&program, self.isa))?;
        Ok(program)
    }

    /// From strips to each kernel's machine code, on at most `threads` threads.
    pub fn generate(&self, threads: usize) -> Result<Vec<Vec<u8>>> {
        let code = |kernel: &&Kernel| cpu::compile(&self.lower(kernel)?, self.isa).map_err(Error::internal);
        let kernels: Vec<&Kernel> = self.kernels.iter().map(|(_, kernel)| kernel).collect();
        // A pool of its own, since rayon's global one does not survive a fork.
        let threads = threads.min(kernels.len() / KERNELS_PER_THREAD).min(16);
        let pool =
            || rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES).build().ok();
        match (threads > 1).then(pool).flatten() {
            Some(pool) => pool.install(|| kernels.par_iter().map(code).collect()),
            None => kernels.iter().map(code).collect(),
        }
    }

    /// Its part of a plan, and its fallback's. `generate` gives the machine code of either.
    pub fn sections(&self, generate: &dyn Fn(&Planned) -> Result<Vec<Vec<u8>>>) -> Result<Vec<Section>> {
        let Planned { graph, machine, isa, schedule, kernels, .. } = self;
        if let Some(local) = self.fallback.as_ref().filter(|_| schedule.last_rank(machine) > 0) {
            let mut sections = local.sections(generate)?;
            let mut parts = assemble::parts(graph, machine, schedule, kernels, &generate(self)?, *isa);
            assemble::agree_on_states(&mut parts[0].schedule, &mut sections[0].schedule);
            sections.append(&mut parts);
            return Ok(sections);
        }
        let shaders = kernels.on_gpu().map(|(_, kernel)| wgsl::compile(kernel, &graph.dims));
        let shaders = shaders.collect::<Result<_, _>>().map_err(Error::internal)?;
        let mut own = assemble::section(graph, machine, schedule, kernels, &generate(self)?, shaders, *isa);
        let Some(fallback) = self.fallback.as_ref().filter(|_| own.on_gpu) else { return Ok(vec![own]) };
        let mut sections = fallback.sections(generate)?;
        assemble::agree_on_states(&mut own.schedule, &mut sections[0].schedule);
        sections.push(own);
        Ok(sections)
    }
}

/// Runs any part of the compiler on a deep stack, and reports a panic in it as our fault.
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| stacker::grow(STACK_BYTES, work)));
    outcome.unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Err(Error::internal(text.unwrap_or("the compiler panicked")))
    })
}

/// Checks the result of a pass, in debug builds.
pub(crate) fn verify<E: std::fmt::Display>(pass: &str, check: impl FnOnce() -> Result<(), E>) -> Result<()> {
    if cfg!(debug_assertions) {
        check().map_err(|fault| Error::internal(format!("after {pass}: {fault}")))?;
    }
    Ok(())
}

fn diagnostic(
    make: fn(Option<tegula_ir::graph::Span>, String) -> Diagnostic,
    problem: Problem,
) -> Diagnostic {
    problem.notes.into_iter().fold(make(problem.span, problem.message), Diagnostic::hint)
}
