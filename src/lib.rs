//! Compiles `.tg` pipelines to vectorised, multi-threaded native code.
//!
//! [`Compiler`] turns source into a plan, which the `tegula-runtime` crate runs. An application
//! usually calls [`Compiler::build`] from its `build.rs`, and then carries no compiler itself. It can
//! also compile while it runs:
//!
//! ```
//! use tegula_runtime::{Input, Instance, Output, Runtime};
//!
//! let source = "pipeline squares(x: f32[3]) -> (y: f32[3]) { let y = x * x; }";
//! let plan = tegula::Compiler::new().compile_source("squares.tg", source)?.load()?;
//! let mut squares = Instance::new(&plan, &Runtime::default())?;
//! let mut y = [0f32; 3];
//! squares.run(&[Input::new(&[1f32, 2.0, 3.0])], &mut [Output::new(&mut y)])?;
//! assert_eq!(y, [1.0, 4.0, 9.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The default features are for the `tg` program. A library or a build script turns them off.

#![warn(missing_docs)]

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod compiler;
mod data;
mod error;
mod machine;
mod report;

pub use compiler::{Compiled, Compiler, Effort, Objective};
pub(crate) use error::Result;
pub use error::{Error, ErrorKind};
pub use tegula_runtime::Device;

/// The compiler's stages, for this project's own tests. None of it is stable.
#[doc(hidden)]
pub mod internal {
    pub use crate::compiler::{Planned, guarded, plan};
    pub use crate::machine::host::isa as host_isa;
    pub use crate::machine::resolve as target;
}
