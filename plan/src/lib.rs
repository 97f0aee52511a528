//! Internal to Tegula: the `.tgp` format of compiled plans. Nothing here is a stable API.
//!
//! The code generators [`write`] a plan and the runtime reads it as a [`File`]. This crate knows
//! nothing of either, does no I/O, and runs no code. `docs/plan-format.md` describes the bytes.

#![forbid(unsafe_code)]

mod container;
pub mod gpu;
mod read;
mod schedule;
mod signature;
mod size;
mod validate;
mod write;

pub use container::{ALIGNMENT, FORMAT, MAGIC, Origin, Span, Store, Weight};
pub use read::{Error, File, Program, StoredSection};
pub use schedule::*;
pub use signature::{Elem, Extern, Signature, Tensor};
pub use size::{Dim, DimDef, DimOp, Size};
pub use write::{Contents, Section, WeightData, Written, encode_gpu_kernels, write, write_borrowing};
