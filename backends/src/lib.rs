//! Internal to Tegula: its code generators.
//!
//! This crate knows nothing of syntax, or of why a kernel was formed.

#![forbid(unsafe_code)]

pub mod assemble;
pub mod cpu;
pub mod wgsl;
