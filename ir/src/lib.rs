//! Tegula's intermediate representations, one type per level. Internal: nothing here is stable.
//!
//! | Level | Says |
//! |---|---|
//! | [`graph`] | what a program computes |
//! | [`kernel`] | which definitions are computed together, tile by tile |
//! | [`gpu`] | the same for a GPU, with its workgroups and invocations |
//! | [`strip`] | the loops and vector operations of a kernel |
//! | [`schedule`] | where and when each kernel runs on a [`machine`], and in which bytes |
//!
//! This crate knows nothing of syntax or of code generation.

#![forbid(unsafe_code)]

pub mod analysis;
pub mod attrs;
pub mod bounds;
pub mod expr;
pub mod gpu;
pub mod grad;
pub mod graph;
pub mod interpret;
pub mod kernel;
pub mod machine;
pub mod rewrite;
pub mod scalar;
pub mod schedule;
pub mod size;
pub mod strip;
pub mod target;
pub mod tensor;
