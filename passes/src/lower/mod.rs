//! Lowers a kernel to a loop nest and its strips.

pub mod ops;

use tegula_ir::kernel::Kernel;
use tegula_ir::size::Dims;
use tegula_ir::strip::Program;
use tegula_ir::target::Isa;

pub fn lower(_kernel: &Kernel, _dims: &Dims, _isa: Isa) -> Program {
    Program::default()
}
