//! Internal to Tegula: the compiler from files to a plan, for the `tegula` library and for `tg`.
//!
//! `passes` lists the passes, and [`unit`](mod@unit) takes one pipeline through them. This crate prints
//! nothing, and knows nothing of flags.

mod error;
pub mod isa;
pub mod machine;
#[cfg(feature = "onnx")]
pub mod onnx;
mod passes;
pub mod profile;
pub mod recipe;
pub mod report;
pub mod settings;
pub mod source;
mod split;
pub mod unit;
pub mod weights;

pub use error::{Error, ErrorKind, Result};
pub use passes::{Planned, guarded, is_for_servers, plan};
