//! Tegula's passes, from IR to IR. Internal: nothing here is stable.
//!
//! This crate knows nothing of files, clocks, Cranelift or wgpu.

#![forbid(unsafe_code)]

pub mod check;
pub mod fuse;
pub mod lower;
pub mod schedule;
pub mod simplify;
