//! The C API of Tegula's runtime. cbindgen writes `include/tegula.h` from these sources.

// Every function makes the same demand, which the top of the header states once.
#![allow(clippy::missing_safety_doc)]

mod instance;
mod plan;
mod status;
mod task;
mod tensor;

pub use instance::*;
pub use plan::*;
pub use status::*;
pub use task::*;
pub use tensor::*;
