//! The instruction sets as users name them, and which to generate when they name none.

use tegula_data::suggest;
use tegula_ir::machine::Machine;
use tegula_ir::target::Isa;

use crate::{Error, Result};

pub const NAMES: [&str; 4] = ["portable", "avx2", "avx512", "aarch64"];

/// Every level of an architecture, as Rust names it, lowest first.
pub fn levels(architecture: &str) -> Result<&'static [Isa]> {
    match architecture {
        "x86_64" => Ok(&[Isa::Sse42, Isa::Avx2, Isa::Avx512]),
        "aarch64" => Ok(&[Isa::Aarch64]),
        _ => {
            Err(Error::usage(format!("Tegula generates code for x86_64 and aarch64, not for {architecture}")))
        }
    }
}

/// `portable` is the lowest level of `architecture`.
pub fn named(name: &str, architecture: &str) -> Result<Isa> {
    match name {
        "portable" => Ok(levels(architecture)?[0]),
        "avx2" => Ok(Isa::Avx2),
        "avx512" => Ok(Isa::Avx512),
        "aarch64" => Ok(Isa::Aarch64),
        _ => Err(Error::usage(format!("no instruction set is named `{name}`; {}", suggest(name, NAMES)))),
    }
}

pub fn name(isa: Isa) -> &'static str {
    NAMES[isa as usize]
}

/// The level that a described machine's vectors stand for, whatever this host is.
pub fn of_machine(machine: &Machine) -> Isa {
    match machine.devices[machine.host_cpu()].vector_bits {
        512.. => Isa::Avx512,
        256.. => Isa::Avx2,
        _ => Isa::Sse42,
    }
}
