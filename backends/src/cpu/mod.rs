//! Machine code for a kernel that has been lowered to strips.

use tegula_ir::strip::Program;
use tegula_ir::target::Isa;

/// Where a kernel's code must start in memory: its loops and constants are aligned within it.
pub const CODE_ALIGNMENT: usize = 64;

/// A fault of the compiler, never of the program.
#[derive(Debug, thiserror::Error)]
#[error("cannot generate machine code: {0}; this is a fault in Tegula, please report it")]
pub struct Error(String);

/// Position-independent code without relocations, whose entry is its first byte.
pub fn compile(_program: &Program, isa: Isa) -> Result<Vec<u8>, Error> {
    Err(Error(format!("no emitter for {isa:?}")))
}

/// The routines that Cranelift compiles, in its text form.
pub fn clif(_program: &Program, isa: Isa) -> Result<String, Error> {
    Err(Error(format!("no emitter for {isa:?}")))
}

/// The machine code as assembly text.
pub fn asm(_program: &Program, isa: Isa) -> Result<String, Error> {
    Err(Error(format!("no emitter for {isa:?}")))
}
