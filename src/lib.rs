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
//! squares.run(&[Input::new(&[1f32, 2.0, 3.0]).named("x")], &mut [Output::new(&mut y).named("y")])?;
//! assert_eq!(y, [1.0, 4.0, 9.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A library or a build script turns the default features off, and then on what it needs:
//!
//! | Feature | Adds |
//! |---|---|
//! | `cli` | The `tg` program |
//! | `gpu` | Planning for this machine's own GPUs, and validating each shader |
//! | `onnx` | Compiling `.onnx` models |

#![warn(missing_docs)]

mod bindings;
mod compiler;
mod error;
mod options;

pub use compiler::{Compiled, Compiler};
pub use error::Error;
pub use options::{Effort, Objective};
pub use tegula_compiler::ErrorKind;
pub use tegula_runtime::Device;
