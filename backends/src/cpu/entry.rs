//! The first bytes of every kernel, which set the floating-point mode around the call of its nest:
//! round to nearest, flush subnormals, and mask every exception.

use tegula_ir::target::Isa;

use super::{Call, Compiled, Role};

/// A stub's instructions, each with its text. One calls the nest.
type Stub = &'static [(&'static [u8], &'static str)];

const X86: Stub = &[
    (&[0x50], "push rax"),
    (&[0x0f, 0xae, 0x1c, 0x24], "stmxcsr [rsp]"),
    (&[0xc7, 0x44, 0x24, 0x04, 0xc0, 0x9f, 0x00, 0x00], "mov dword ptr [rsp+4], 0x9fc0"),
    (&[0x0f, 0xae, 0x54, 0x24, 0x04], "ldmxcsr [rsp+4]"),
    (&[0xe8, 0, 0, 0, 0], "call nest"),
    (&[0x0f, 0xae, 0x14, 0x24], "ldmxcsr [rsp]"),
    (&[0x58], "pop rax"),
    (&[0xc3], "ret"),
];

const AARCH64: Stub = &[
    (&0xa9be7bfd_u32.to_le_bytes(), "stp x29, x30, [sp, #-32]!"),
    (&0x910003fd_u32.to_le_bytes(), "mov x29, sp"),
    (&0xd53b4409_u32.to_le_bytes(), "mrs x9, fpcr"),
    (&0xf9000be9_u32.to_le_bytes(), "str x9, [sp, #16]"),
    (&0xd2a02009_u32.to_le_bytes(), "mov x9, #0x1000000"),
    (&0xd51b4409_u32.to_le_bytes(), "msr fpcr, x9"),
    (&0x94000000_u32.to_le_bytes(), "bl nest"),
    (&0xf9400be9_u32.to_le_bytes(), "ldr x9, [sp, #16]"),
    (&0xd51b4409_u32.to_le_bytes(), "msr fpcr, x9"),
    (&0xa8c27bfd_u32.to_le_bytes(), "ldp x29, x30, [sp], #32"),
    (&0xd65f03c0_u32.to_le_bytes(), "ret"),
];

pub fn stub(isa: Isa) -> Compiled {
    let mut stub = Compiled::default();
    for &(bytes, text) in if isa == Isa::Aarch64 { AARCH64 } else { X86 } {
        stub.bytes.extend(bytes);
        stub.listing.extend(["  ", text, "\n"]);
        if text.ends_with("nest") {
            stub.calls.push(Call { at: stub.bytes.len() - 4, callee: Role::Nest });
        }
    }
    stub
}
