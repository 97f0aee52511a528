//! Runs steps on GPUs, through wgpu.
//!
//! | Module | Holds | One for each |
//! |---|---|---|
//! | `adapters` | which GPUs there are | runtime |
//! | `device` | an open GPU, and whether it is lost | adapter in use |
//! | `program` | pipelines and weights | plan and device |
//! | `session` | temporaries, and how a kernel is dispatched | run in flight and planned GPU |
//! | `commands`, `transfer` | commands on their way to the queue, and bytes to and from the host | session |
//! | `offload` | what each GPU node of a phase does | run in flight |
//! | `repeat`, `mirror`, `lend` | loops and states that stay on a GPU, and the application's own buffers | |
//! | `stamps`, `measure` | the GPU's times for a trace, and its rates for `tg calibrate` | |
//! | `route`, `race`, `journal` | which of a plan's two schedules a run takes, and how it changes over | run in flight |
//!
//! A GPU node is done once its commands are recorded, as the queue keeps their order. Only reading
//! bytes back waits for the GPU.

mod adapters;
mod arena;
mod commands;
mod device;
mod lend;
mod measure;
mod mirror;
mod offload;
mod program;
mod repeat;
mod route;
mod session;
mod stamps;
mod transfer;

pub(crate) use adapters::Gpus;
pub use adapters::{Adapter, adapters};
pub use device::panic_is_gpu_loss;
pub(crate) use lend::Lent;
pub use measure::{GpuRates, measure_gpu};
pub(crate) use offload::Offload;
pub(crate) use program::Programs;
pub(crate) use route::Route;

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Error, ErrorKind};

fn failure(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Device, message)
}

/// A panic in wgpu marks its device as lost, after which nothing that a lock guards is relied on.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
