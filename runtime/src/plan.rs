//! A loaded plan.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use memmap2::Mmap;
use tegula_plan::{Action, Elem, Home, Isa, Phase, Schedule};

use crate::error::Result;
use crate::loader::{Bytes, Loader};
use crate::memory::Pages;
use crate::outlined::Outlined;
use crate::runner::Runner;
use crate::runtime::Runtime;
use crate::signature::Signature;

/// A compiled pipeline, ready to run. Clones share its code and weights, as do all its instances.
///
/// ```no_run
/// // SAFETY: `tg build` wrote this file, and nothing changes it while the program runs.
/// let plan = unsafe { tegula_runtime::Plan::load("edges.tgp")? };
/// println!("{} runs as {} code", plan.signature().name, plan.isa());
/// # Ok::<(), tegula_runtime::Error>(())
/// ```
#[derive(Clone)]
pub struct Plan(pub(crate) Arc<Loaded>);

/// What the loader finds in a file.
pub(crate) struct Parts {
    pub isa: Isa,
    pub signature: Outlined<tegula_plan::Signature>,
    pub schedule: Outlined<Schedule>,
    /// Whether the file has a schedule that uses a GPU, and this is the one that does not.
    pub has_gpu_schedule: bool,
    /// The same on two ranks if they have loaded the same code from the same plan.
    pub identity: u64,
    #[cfg(feature = "gpu")]
    pub gpu_kernels: Vec<tegula_plan::gpu::Kernel>,
    pub code: Mmap,
    pub constants: *const u8,
    pub weights: Vec<*const u8>,
    /// What `constants` and `weights` point into.
    pub _owners: Arc<Vec<Bytes>>,
}

// SAFETY: its pointers are to bytes that it owns and that never change.
unsafe impl Send for Parts {}
// SAFETY: as above.
unsafe impl Sync for Parts {}

pub(crate) struct Loaded {
    pub parts: Parts,
    pub signature: Outlined<Signature>,
    /// The `bool` outputs that something other than a CPU kernel writes, and may leave other bytes in.
    pub untidy_outputs: Vec<usize>,
    /// The same pipeline with steps on a GPU. This plan, which has none, is its fallback.
    pub on_gpu: Option<Plan>,
    /// Each rank's part, if the plan is split among several.
    pub split: Vec<Plan>,
    #[cfg(feature = "gpu")]
    pub programs: crate::gpu::Programs,
    /// What `prepare` made, once it has run.
    prepared: Mutex<Option<Arc<Pages>>>,
}

/// Picks one of a schedule's phases.
#[derive(Clone, Copy)]
pub(crate) enum Stage {
    Prepare,
    Init,
    Main,
}

impl Plan {
    /// Maps a `.tgp` file, checks it, and picks its best code for this CPU.
    ///
    /// A file that is cut short, altered or of another format is an error, before any of it runs.
    ///
    /// # Safety
    /// A plan is machine code, and loading one is like loading a shared library. It must have been
    /// built by Tegula and come from a source that you trust: its checksum finds accidents, not
    /// forgeries. Its file, and any file of weights, must not be changed in place while it is loaded.
    pub unsafe fn load(path: impl AsRef<Path>) -> Result<Plan> {
        // SAFETY: the caller's promise.
        unsafe { Loader::new().file(path) }
    }

    /// Copies a plan from memory.
    ///
    /// # Safety
    /// See [`Plan::load`].
    pub unsafe fn from_bytes(bytes: &[u8]) -> Result<Plan> {
        // SAFETY: the caller's promise.
        unsafe { Loader::new().bytes(bytes) }
    }

    /// Uses a plan that is part of the program, with no copy if it is aligned to 64 bytes.
    ///
    /// # Safety
    /// See [`Plan::load`].
    pub unsafe fn from_static(bytes: &'static [u8]) -> Result<Plan> {
        // SAFETY: the caller's promise.
        unsafe { Loader::new().embedded(bytes) }
    }

    /// What it takes, gives and keeps.
    pub fn signature(&self) -> &Signature {
        &self.0.signature
    }

    /// The code that was picked: `portable`, `avx2`, `avx512` or `aarch64`.
    pub fn isa(&self) -> &'static str {
        self.0.parts.isa.name()
    }

    pub(crate) fn new(parts: Parts, on_gpu: Option<Plan>, split: Vec<Plan>) -> Plan {
        let mut untidy_outputs = untidy_outputs(&parts);
        untidy_outputs.extend(on_gpu.iter().chain(split.first()).flat_map(|plan| &plan.0.untidy_outputs));
        Plan(Arc::new(Loaded {
            signature: Signature::of(&parts.signature).into(),
            parts,
            untidy_outputs,
            on_gpu,
            split,
            #[cfg(feature = "gpu")]
            programs: Default::default(),
            prepared: Mutex::new(None),
        }))
    }

    /// What it executes on the CPU alone.
    #[inline]
    pub(crate) fn schedule(&self) -> &Schedule {
        &self.0.parts.schedule
    }

    #[inline]
    pub(crate) fn phase(&self, stage: Stage) -> &Phase {
        match stage {
            Stage::Prepare => &self.schedule().prepare,
            Stage::Init => &self.schedule().init,
            Stage::Main => &self.schedule().main,
        }
    }

    /// The results of the work on weights, which the first caller does.
    pub(crate) fn prepared(&self, runtime: &Runtime) -> Result<Arc<Pages>> {
        let mut prepared = self.0.prepared.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pages) = &*prepared {
            return Ok(pages.clone());
        }
        let pages = Arc::new(Pages::touched(self.schedule().prepared_bytes, "the prepared weights")?);
        if !self.phase(Stage::Prepare).is_empty() {
            let mut runner = Runner::new(self, Stage::Prepare, pages.clone(), runtime)?;
            // SAFETY: `prepare` uses no input, output or state.
            unsafe { runner.run()? };
        }
        Ok(prepared.insert(pages).clone())
    }
}

fn untidy_outputs(parts: &Parts) -> Vec<usize> {
    let main = &parts.schedule.main;
    let mut written: Vec<u32> =
        main.loops.iter().flat_map(|l| &l.swaps).flat_map(|s| [s.current, s.next]).collect();
    for action in &main.actions {
        match action {
            Action::Copy { to, .. } | Action::Move { to, .. } => written.push(to.buffer),
            Action::Dispatch(launch) => written.extend(launch.buffers.iter().map(|view| view.buffer)),
            Action::Call { operands, .. } => written.extend(operands.results.iter().map(|r| r.view.buffer)),
            _ => {}
        }
    }
    let is_written = |output| {
        written.iter().any(|&b| parts.schedule.buffers[b as usize].home == Home::Output(output as u32))
    };
    let outputs = &parts.signature.outputs;
    (0..outputs.len()).filter(|&output| outputs[output].elem == Elem::Bool && is_written(output)).collect()
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("name", &self.signature().name).field("isa", &self.isa()).finish()
    }
}
