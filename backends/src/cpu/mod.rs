//! Machine code for a kernel that has been lowered to strips.
//!
//! The code is an entry stub, the nest, and the strips that the nest calls. Cranelift compiles the
//! nest, and the strips unless the ISA is one that the wide emitter has.

mod cranelift;
mod emitter;
mod entry;
mod split;
mod wide;

use tegula_ir::strip::{Program, Routine};
use tegula_ir::target::Isa;

/// Where a kernel's code must start in memory: its loops and constants are aligned within it.
pub const CODE_ALIGNMENT: usize = 64;

/// A fault of the compiler, never of the program.
#[derive(Debug, thiserror::Error)]
#[error("cannot generate machine code: {0}; this is a fault in Tegula, please report it")]
pub struct Error(String);

impl Error {
    fn new(cause: impl ToString) -> Error {
        Error(cause.to_string())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Nest,
    Strip(u32),
}

impl Role {
    fn is_wide(self, isa: Isa) -> bool {
        self != Role::Nest && matches!(isa, Isa::Avx2 | Isa::Avx512)
    }
}

/// A call whose distance, in the four bytes from `at`, is still to be filled in.
struct Call {
    at: usize,
    callee: Role,
}

/// One routine's code and constants.
#[derive(Default)]
struct Compiled {
    bytes: Vec<u8>,
    entry: usize,
    calls: Vec<Call>,
    /// Assembly text, if it was asked for.
    listing: String,
}

fn routines(program: &Program) -> impl Iterator<Item = (Role, &Routine)> {
    let strips = (0..).zip(&program.strips).map(|(number, strip)| (Role::Strip(number), strip));
    [(Role::Nest, &program.nest)].into_iter().chain(strips)
}

/// The entry stub, the nest and the strips, in that order.
fn compile_parts(program: &Program, isa: Isa, listing: bool) -> Result<Vec<Compiled>, Error> {
    let routines = routines(program).map(|(role, routine)| match role.is_wide(isa) {
        true => wide::compile(routine, isa, listing),
        false => cranelift::compile(routine, role, isa, listing),
    });
    [Ok(entry::stub(isa))].into_iter().chain(routines).collect()
}

/// Position-independent code without relocations, whose entry is its first byte.
pub fn compile(program: &Program, isa: Isa) -> Result<Vec<u8>, Error> {
    let parts = compile_parts(program, isa, false)?;
    let (mut code, mut starts) = (Vec::new(), Vec::new());
    for part in &parts {
        code.resize(code.len().next_multiple_of(CODE_ALIGNMENT), 0);
        starts.push(code.len());
        code.extend(&part.bytes);
    }
    for (part, start) in parts.iter().zip(&starts) {
        for call in &part.calls {
            let callee = match call.callee {
                Role::Nest => 1,
                Role::Strip(number) => 2 + number as usize,
            };
            let at = start + call.at;
            let distance = (starts[callee] + parts[callee].entry) as i64 - at as i64;
            // Every call is forward. AArch64's `bl` counts words, and reaches 128 MiB.
            let field = match isa {
                Isa::Aarch64 if distance < 1 << 27 => 0x9400_0000 | (distance / 4) as u32,
                Isa::Sse42 | Isa::Avx2 | Isa::Avx512 if distance < 1 << 31 => (distance - 4) as u32,
                _ => return Err(Error::new("a kernel's code is too long for its calls to reach")),
            };
            code[at..at + 4].copy_from_slice(&field.to_le_bytes());
        }
    }
    Ok(code)
}

/// The routines that Cranelift compiles, in its text form.
pub fn clif(program: &Program, isa: Isa) -> Result<String, Error> {
    let routines = routines(program).filter(|(role, _)| !role.is_wide(isa));
    routines.map(|(role, routine)| Ok(format!("{}\n", cranelift::translate(routine, role, isa)?))).collect()
}

/// The machine code as assembly text.
pub fn asm(program: &Program, isa: Isa) -> Result<String, Error> {
    let strips = (0..).map(|number| format!("strip{number}"));
    let names = ["entry", "nest"].map(String::from).into_iter().chain(strips);
    let parts = compile_parts(program, isa, true)?;
    Ok(names.zip(parts).map(|(name, part)| format!("{name}:\n{}\n", part.listing)).collect())
}
