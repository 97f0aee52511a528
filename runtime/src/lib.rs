//! Runs pipelines compiled by Tegula. This is all that an application needs: it holds no compiler.
//!
//! | Type | Is |
//! |---|---|
//! | [`Runtime`] | the worker threads, shared by any number of plans |
//! | [`Plan`] | a loaded `.tgp` file: machine code and weights, immutable and shared |
//! | [`Instance`] | one user of a plan, with its own state and temporaries |
//! | [`Driver`] | a shared library that runs extern tasks on another device |
//! | [`Input`], [`Output`] | borrowed tensors, which a run never copies |
//!
//! ```no_run
//! use tegula_runtime::{Input, Instance, Output, Plan, Runtime};
//!
//! # fn main() -> tegula_runtime::Result<()> {
//! // SAFETY: `tg build` wrote this file, and nothing changes it while the program runs.
//! let plan = unsafe { Plan::load("edges.tgp")? };
//! let mut edges = Instance::new(&plan, &Runtime::default())?;
//!
//! let img = vec![0.5f32; 2160 * 3840];
//! let mut strength = vec![0.0f32; img.len()];
//! let mut peak = [0.0f32];
//! edges.run(&[Input::new(&img)], &mut [Output::new(&mut strength), Output::new(&mut peak)])?;
//! # Ok(())
//! # }
//! ```
//!
//! With the feature `gpu`, a plan's steps for a GPU run there, through wgpu. Without it, or without a
//! GPU, the plan runs on the CPU.
//!
//! A plan compiled by `build.rs` is embedded with [`include_plan!`], which needs no `unsafe`.

#![warn(missing_docs)]
#![cfg_attr(not(feature = "internal"), allow(dead_code, unused_imports))]

mod batch;
mod binding;
mod call;
mod cancel;
mod cpu;
mod devices;
mod driver;
mod error;
mod executor;
mod frame;
#[cfg_attr(not(feature = "gpu"), path = "gpu/absent.rs")]
mod gpu;
mod group;
mod instance;
#[cfg(feature = "internal")]
#[doc(hidden)]
pub mod internal;
mod journal;
mod loader;
mod memory;
mod numa;
mod outlined;
mod plan;
mod pool;
mod queues;
mod race;
mod runner;
mod runtime;
mod signature;
mod state;
mod stream;
mod sync;
mod tensor;
mod tuning;
mod twin;
mod waves;

pub use call::Call;
pub use cancel::CancelToken;
pub use devices::Device;
pub use driver::Driver;
pub use error::{Error, ErrorKind, Result, TaskError};
pub use frame::Event;
pub use group::Group;
pub use half::{bf16, f16};
pub use instance::Instance;
pub use loader::Loader;
pub use plan::Plan;
pub use runtime::{Policy, Runtime, RuntimeBuilder};
pub use signature::{Axis, DimInfo, ExternInfo, Signature, TensorInfo};
pub use stream::Turn;
pub use tegula_plan::Elem;
pub use tensor::{Element, Input, Output};
/// The version of wgpu whose devices and buffers a runtime takes.
#[cfg(feature = "gpu")]
pub use wgpu;

/// Declares a module that holds a plan compiled by `build.rs`, and its typed bindings.
///
/// The argument is the name that `build.rs` gave the plan, which also names the module.
///
/// ```text
/// tegula_runtime::include_plan!("edges");
///
/// let mut edges = edges::Instance::new(&Runtime::default())?;
/// edges.run(&img, &mut strength, &mut peak)?;
/// ```
#[macro_export]
macro_rules! include_plan {
    ($name:literal) => {
        include!(concat!(env!("OUT_DIR"), "/", $name, ".rs"));
    };
}

/// The bytes of a file, aligned so that [`Plan::from_static`] uses them where they are.
#[doc(hidden)]
#[macro_export]
macro_rules! embed_plan {
    ($path:expr) => {{
        #[repr(C, align(64))]
        struct Aligned<T: ?Sized>(T);
        static PLAN: &Aligned<[u8]> = &Aligned(*include_bytes!($path));
        &PLAN.0
    }};
}
