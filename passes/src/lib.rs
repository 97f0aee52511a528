//! Tegula's passes, from IR to IR. Internal: nothing here is stable.
//!
//! This crate knows nothing of files, clocks or Cranelift.

#![forbid(unsafe_code)]

mod analysis;
pub mod check;
pub mod collectives;
mod fuse;
pub mod lower;
pub mod recompute;
pub mod schedule;
pub mod simplify;

use tegula_ir::rewrite;
