//! Finds the encoding of a mnemonic that takes given operands, as an assembler does.

use std::sync::LazyLock;

use iced_x86::{Code, EncodingKind, Mnemonic, OpCodeInfo, OpCodeOperandKind as Slot};
use smallvec::SmallVec;
use tegula_ir::target::Isa;

use super::code::{Arg, Inst, Kind, Size};

/// Each mnemonic's forms, best first: with short immediates, and with memory as an input.
static FORMS: LazyLock<Vec<Vec<&'static OpCodeInfo>>> = LazyLock::new(|| {
    let mut forms = vec![Vec::new(); Mnemonic::values().len()];
    for form in Code::values().map(Code::op_code).filter(|form| form.is_instruction() && form.mode64()) {
        forms[form.mnemonic() as usize].push(form);
    }
    let rank = |form: &&OpCodeInfo| {
        (form.op_kinds().iter().filter_map(|&slot| immediate_bits(slot)).max(), takes_memory(form.op0_kind()))
    };
    forms.iter_mut().for_each(|forms| forms.sort_by_key(rank));
    forms
});

fn immediate_bits(slot: Slot) -> Option<u32> {
    match slot {
        Slot::imm8 | Slot::imm8sex32 | Slot::imm8sex64 => Some(8),
        Slot::imm32 | Slot::imm32sex64 => Some(32),
        Slot::imm64 => Some(64),
        _ => None,
    }
}

/// Whether the slot takes either a register or memory.
pub fn takes_memory(slot: Slot) -> bool {
    use Slot::*;
    matches!(
        slot,
        r8_or_mem | r16_or_mem | r32_or_mem | r64_or_mem | xmm_or_mem | ymm_or_mem | zmm_or_mem | k_or_mem
    )
}

fn register_size(slot: Slot) -> Option<Size> {
    use Slot::*;
    Some(match slot {
        r8_or_mem | r8_reg => Size::Word(1),
        r16_or_mem | r16_reg => Size::Word(2),
        r32_or_mem | r32_reg | r32_rm | r32_opcode | r32_vvvv => Size::Word(4),
        r64_or_mem | r64_reg | r64_rm | r64_opcode | r64_vvvv => Size::Word(8),
        xmm_or_mem | xmm_reg | xmm_rm | xmm_vvvv | xmm_is4 => Size::Vector(16),
        ymm_or_mem | ymm_reg | ymm_rm | ymm_vvvv | ymm_is4 => Size::Vector(32),
        zmm_or_mem | zmm_reg | zmm_rm | zmm_vvvv => Size::Vector(64),
        k_or_mem | k_reg | k_rm | k_vvvv => Size::Mask,
        _ => return Option::None,
    })
}

fn accepts(form: &OpCodeInfo, slot: Slot, arg: &Arg) -> bool {
    match *arg {
        Arg::Use(_, size) | Arg::Def(_, size) | Arg::EarlyDef(_, size) | Arg::Tied(_, _, size) => {
            register_size(slot) == Some(size)
        }
        Arg::Memory(location) => match location.index {
            Some((_, Size::Vector(bytes), _)) => {
                slot == [Slot::mem_vsib32x, Slot::mem_vsib32y, Slot::mem_vsib32z][usize::from(bytes) / 32]
            }
            _ => {
                (slot == Slot::mem || takes_memory(slot))
                    && (location.bytes == 0 || form.memory_size().size() == usize::from(location.bytes))
            }
        },
        Arg::Imm(value) if slot == Slot::imm8 => u8::try_from(value).is_ok(),
        Arg::Imm(value) => immediate_bits(slot).is_some_and(|bits| matches!(value >> (bits - 1), 0 | -1)),
        Arg::FixedUse(..) | Arg::FixedDef(..) => false,
    }
}

/// With AVX-512 every vector instruction is an EVEX one, so that it can take any of 32 registers.
pub fn find(isa: Isa, mnemonic: Mnemonic, args: &[Arg]) -> Option<Code> {
    let named = args.iter().take_while(|arg| !matches!(arg, Arg::FixedUse(..) | Arg::FixedDef(..))).count();
    let is_vector = |arg: &Arg| {
        use Size::Vector;
        matches!(
            arg,
            Arg::Use(_, Vector(_))
                | Arg::Def(_, Vector(_))
                | Arg::EarlyDef(_, Vector(_))
                | Arg::Tied(.., Vector(_))
        )
    };
    let evex = isa == Isa::Avx512 && args.iter().any(is_vector);
    let matching = FORMS[mnemonic as usize].iter().find(|form| {
        (form.encoding() == EncodingKind::EVEX) == evex
            && form.op_kinds().len() == named
            && form.op_kinds().iter().zip(args).all(|(&slot, arg)| accepts(form, slot, arg))
    });
    matching.map(|form| form.code())
}

/// If there is no such form, the instruction is one that the encoder refuses.
pub fn inst(isa: Isa, kind: Kind, mnemonic: Mnemonic, args: &[Arg]) -> Inst {
    let code = find(isa, mnemonic, args);
    debug_assert!(code.is_some(), "{isa:?} has no {mnemonic:?} {args:?}");
    Inst { kind, code: code.unwrap_or(Code::INVALID), args: SmallVec::from_slice(args), mask: None }
}

/// The instruction that copies a register, or that loads or stores all of one.
pub fn mover(size: Size) -> Mnemonic {
    match size {
        Size::Word(_) => Mnemonic::Mov,
        Size::Vector(_) => Mnemonic::Vmovups,
        Size::Mask => Mnemonic::Kmovq,
    }
}
