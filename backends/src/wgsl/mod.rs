//! GPU kernels to WGSL, which naga validates if the feature `gpu` is on.
//!
//! | Module | Job |
//! |---|---|
//! | `elements`, `tiles`, `contraction`, `scan`, `scatter` | the shaders and dispatches of each form of kernel |
//! | `body`, `loops` | a stage's expressions, each written in the outermost loop that it can stand in |
//! | `ops`, `library.wgsl` | each scalar operation, where WGSL's own differs from the language's |
//! | `memory` | bindings, and elements packed in their words |
//! | `writer` | the text of one shader |

mod body;
mod contraction;
mod elements;
mod loops;
mod memory;
mod ops;
mod scan;
mod scatter;
mod tiles;
mod writer;

use tegula_ir::gpu::{Form, Kernel, most_elements};
use tegula_ir::kernel::GridAxis;
use tegula_ir::size::Dims;
use tegula_plan::gpu::{self as plan, Count, Dispatch, Factor, Pass};

use crate::assemble;
use writer::Writer;

/// A shader that naga rejects, which is the compiler's fault.
#[derive(Debug, thiserror::Error)]
#[error("a generated shader is not valid: {0}")]
pub struct Error(String);

/// The shaders of `kernel`, and how to dispatch them.
pub fn compile(kernel: &Kernel, dims: &Dims) -> Result<plan::Kernel, Error> {
    let root = kernel.root();
    let mut program = Program { kernel, dims, plan: plan::Kernel::default() };
    let written = &kernel.slots[root.results[0] as usize].ty.shape;
    if most_elements(dims, &root.extents) > 0 && most_elements(dims, written) > 0 {
        match &kernel.form {
            Form::Elements(carry) => elements::write(&mut program, *carry),
            Form::Tiles(parts) => tiles::write(&mut program, parts),
            Form::Contraction(contraction) => contraction::write(&mut program, contraction),
            Form::Lines { steps } => scan::write_lines(&mut program, *steps),
            Form::Prefix(prefix) => scan::write_prefix(&mut program, *prefix),
            Form::Scatter(writes) => scatter::write(&mut program, *writes),
        }
    }
    #[cfg(feature = "gpu")]
    for shader in &program.plan.shaders {
        use naga::valid::Capabilities;
        validate(&shader.source, Capabilities::empty())?;
        shader.with_subgroups.iter().try_for_each(|source| validate(source, Capabilities::SUBGROUP))?;
    }
    Ok(program.plan)
}

#[cfg(feature = "gpu")]
fn validate(source: &str, capabilities: naga::valid::Capabilities) -> Result<(), Error> {
    use naga::valid::{ValidationFlags, Validator};
    let module = naga::front::wgsl::parse_str(source).map_err(|error| Error(error.emit_to_string(source)))?;
    let outcome = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
    outcome.map(drop).map_err(|error| Error(error.emit_to_string(source)))
}

/// A kernel's shaders and passes, as they are written.
struct Program<'a> {
    kernel: &'a Kernel,
    dims: &'a Dims,
    plan: plan::Kernel,
}

impl<'a> Program<'a> {
    fn writer(&self) -> Writer<'a> {
        Writer::new(self.kernel, self.dims)
    }

    /// Adds a buffer that lives during the step, and gives its number.
    fn scratch(&mut self, bytes: u64) -> u32 {
        self.plan.scratch.push(bytes);
        self.plan.scratch.len() as u32 - 1
    }

    /// Adds a pass of one round, which dispatches what `writer` holds.
    fn pass(&mut self, writer: Writer) -> &mut Pass {
        let tiles = |axis: &GridAxis| Factor::new(assemble::size(&axis.extent), axis.tile as u64);
        let workgroups = Count(self.kernel.grid.iter().map(tiles).collect());
        let (shader, bindings, params) = writer.finish();
        let number = self.plan.shaders.len() as u32;
        self.plan.shaders.push(shader);
        let dispatch = Dispatch { shader: number, bindings, params, workgroups, ..Dispatch::default() };
        self.plan.passes.push(Pass { dispatches: vec![dispatch], ..Pass::default() });
        self.plan.passes.last_mut().expect("a pass was added")
    }
}
