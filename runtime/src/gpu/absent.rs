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

pub(crate) enum Route {}

impl Route {
    /// Puts in `news` that a plan's GPU schedule is not used.
    pub fn new(cpu: &Runner, _: Option<&Route>, news: &mut Option<Error>) -> Result<Option<Box<Route>>> {
        let options = &cpu.runtime().gpus().options;
        if cpu.frame.plan().0.parts.has_gpu_schedule && options.choice != Choice::Cpu {
            let why = "tegula-runtime was built without its `gpu` feature";
            if !options.fallback {
                return Err(Error::new(ErrorKind::Device, why));
            }
            *news = Some(Error::new(ErrorKind::Device, format!("{why}, so the CPU runs the plan")));
        }
        Ok(None)
    }

    pub fn set_share(&mut self, _: f64) {
        match *self {}
    }

    pub fn used_gpu(&self) -> bool {
        match *self {}
    }

    pub fn trace(&self, _: &Runner) -> Vec<Event> {
        match *self {}
    }

    /// # Safety
    /// It is never called, as there is no route and no tensor is lent.
    pub unsafe fn run(
        _: Option<&mut Route>,
        _: &mut Runner,
        _: &Binding,
        _: &[Input],
        _: &[Output],
    ) -> Result<()> {
        unreachable!()
    }
}
