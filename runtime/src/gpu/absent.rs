//! Stands in for the GPU's modules in a build without the `gpu` feature, where every plan runs on the
//! CPU. The empty types let the compiler drop each branch that would use one.

use std::ops::Range;
use std::time::Duration;

use tegula_plan::{NodeId, Swap};

use crate::binding::Binding;
use crate::devices::{Choice, GpuOptions};
use crate::error::{Error, ErrorKind, Result};
use crate::frame::{Event, Frame};
use crate::runner::Runner;
use crate::tensor::{Input, Output};

pub(crate) struct Gpus {
    pub options: GpuOptions,
}

impl Gpus {
    pub fn new(options: GpuOptions) -> Gpus {
        Gpus { options }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Never {}

pub(crate) type Lent<'a> = Never;
pub(crate) type Offload = Never;

impl Never {
    pub fn act(&self, _: &Frame, _: NodeId) -> Result<()> {
        match *self {}
    }

    pub fn copy_back(&self, _: &Frame, _: &Swap) -> Result<()> {
        match *self {}
    }

    pub fn end(&self, _: &Frame, _: bool) -> Result<()> {
        match *self {}
    }

    pub fn note_saved(&self, _: u32, _: Range<u64>) {
        match *self {}
    }

    pub fn times(&self) -> Vec<(NodeId, Range<Duration>)> {
        match *self {}
    }
}

/// Says once that a plan's GPU schedule is not used.
pub(crate) struct Route(Option<Error>);

impl Route {
    pub fn new(cpu: &Runner, _: Option<&Route>) -> Result<Option<Box<Route>>> {
        let options = &cpu.runtime().gpus().options;
        if !cpu.frame.plan().0.parts.has_gpu_schedule || options.choice == Choice::Cpu {
            return Ok(None);
        }
        let why = "tegula-runtime was built without its `gpu` feature";
        match options.fallback {
            true => Ok(Some(Box::new(Route(Some(Error::new(
                ErrorKind::Device,
                format!("{why}, so the CPU runs the plan"),
            )))))),
            false => Err(Error::new(ErrorKind::Device, why)),
        }
    }

    pub fn set_share(&mut self, _: f64) {}

    pub fn used_gpu(&self) -> bool {
        false
    }

    pub fn trace(&self, cpu: &Runner) -> Vec<Event> {
        cpu.frame.trace()
    }

    /// # Safety
    /// As for [`Runner::run`].
    pub unsafe fn run(
        route: Option<&mut Route>,
        cpu: &mut Runner,
        _: &Binding,
        _: &[Input],
        _: &[Output],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let outcome = unsafe { cpu.run() };
        cpu.warnings_mut().extend(route.and_then(|route| route.0.take()));
        outcome
    }
}
