//! The wide emitter: strips in AVX2 or AVX-512.

mod allocate;
mod code;
mod encode;
mod fold;
mod forms;
mod lifetimes;
mod residence;
mod select;

use tegula_ir::strip::Routine;
use tegula_ir::target::Isa;

use super::{Compiled, Error};

pub fn compile(routine: &Routine, isa: Isa, listing: bool) -> Result<Compiled, Error> {
    let mut function = select::select(routine, isa);
    fold::remove_unused(&mut function);
    fold::fold_loads(&mut function);
    residence::settle(&mut function);
    fold::tie_operands(&mut function);
    let allocated = allocate::allocate(&function)?;
    encode::encode(&function, &allocated, listing)
}
