//! Turns allocated instructions into bytes: the constants, then the frame, the blocks and their jumps.

use std::fmt::Write;

use cranelift_entity::{EntityRef, SecondaryMap};
use iced_x86::{
    Code, Decoder, DecoderOptions, Encoder, Formatter, IcedError, Instruction, IntelFormatter, MemoryOperand,
    Mnemonic, OpCodeOperandKind, OpKind, Register,
};
use regalloc2::{Allocation, Edit, Output, RegClass};
use tegula_ir::target::Isa;

use super::allocate::{CALLEE_SAVED, SLOT_BYTES};
use super::code::{Arg, Base, Function, Inst, Kind, Location, QWORD, Size, XMM};
use super::forms;
use crate::cpu::emitter::{Block, BlockKind, Value};
use crate::cpu::{CODE_ALIGNMENT, Compiled, Error};

const PAGE: u32 = 4096;

/// An inner loop starts at a multiple of this, so that it spans few lines of the decoded cache.
const LOOP_ALIGNMENT: usize = 32;

/// The no-ops of one to eight bytes that Intel and AMD recommend.
const NOPS: [&[u8]; 8] = [
    &[0x90],
    &[0x66, 0x90],
    &[0x0f, 0x1f, 0],
    &[0x0f, 0x1f, 0x40, 0],
    &[0x0f, 0x1f, 0x44, 0, 0],
    &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
    &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
    &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
];

/// Bochs, on which the tests run AVX-512, scales a short displacement wrongly in these.
const LONG_DISPLACEMENTS: [Code; 2] =
    [Code::EVEX_Vpinsrb_xmm_xmm_r32m8_imm8, Code::EVEX_Vpextrw_r32m16_xmm_imm8];

enum Exit {
    Jump(Block),
    Branch { condition: u8, then: Block, otherwise: Block },
    Return,
}

struct Lowered {
    block: Block,
    instructions: Vec<Instruction>,
    exit: Exit,
}

/// The low bits of a conditional jump's opcode. Flipping the last one negates it.
fn condition_code(jump: Mnemonic) -> u8 {
    match jump {
        Mnemonic::Je => 0x4,
        Mnemonic::Jne => 0x5,
        Mnemonic::Jl => 0xc,
        Mnemonic::Jg => 0xf,
        _ => unreachable!("selection never branches by {jump:?}"),
    }
}

fn register(size: Size, number: usize) -> Register {
    let first = match size {
        // The registers of bits 8 to 15 come between `bl` and `spl`.
        Size::Word(1) if number >= 4 => return Register::SPL + (number as u32 - 4),
        Size::Word(bytes) => {
            [Register::AL, Register::AX, Register::EAX, Register::RAX][bytes.ilog2() as usize]
        }
        Size::Vector(bytes) => [Register::XMM0, Register::YMM0, Register::ZMM0][usize::from(bytes) / 32],
        Size::Mask => Register::K0,
    };
    first + number as u32
}

fn on_stack(offset: i64) -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RSP, offset)
}

struct Lowerer<'a> {
    function: &'a Function,
    /// Where the allocator's slots start, above the memory that instructions name.
    slots: u32,
}

impl Lowerer<'_> {
    fn set_memory(instruction: &mut Instruction, at: u32, base: Register, offset: i32) {
        instruction.set_op_kind(at, OpKind::Memory);
        instruction.set_memory_base(base);
        instruction.set_memory_displacement64(i64::from(offset) as u64);
        // The encoder widens a displacement that does not fit one byte.
        let long = base == Register::RIP || LONG_DISPLACEMENTS.contains(&instruction.code());
        instruction.set_memory_displ_size(if long { 8 } else { u32::from(offset != 0) });
    }

    fn set_operand(&self, instruction: &mut Instruction, at: u32, size: Size, allocation: Allocation) {
        match (allocation.as_reg(), allocation.as_stack()) {
            (Some(reg), _) => instruction.set_op_register(at, register(size, reg.hw_enc())),
            (_, slot) => {
                let offset = self.slots + slot.expect("a register or a slot").index() as u32 * SLOT_BYTES;
                Self::set_memory(instruction, at, Register::RSP, offset as i32);
            }
        }
    }

    fn instruction(&self, inst: &Inst, allocations: &[Allocation]) -> Instruction {
        let mut instruction = Instruction::default();
        instruction.set_code(inst.code);
        let mut allocations = allocations.iter().copied();
        let mut next = || allocations.next().expect("an allocation for each operand");
        let number = |allocation: Allocation| allocation.as_reg().expect("a register").hw_enc();
        for (at, arg) in (0..).zip(&inst.args) {
            match *arg {
                Arg::EarlyDef(_, Size::Mask) => instruction.set_op_mask(register(Size::Mask, number(next()))),
                Arg::Use(_, size) | Arg::Def(_, size) | Arg::EarlyDef(_, size) => {
                    self.set_operand(&mut instruction, at, size, next())
                }
                Arg::Tied(_, _, size) => {
                    next();
                    self.set_operand(&mut instruction, at, size, next());
                }
                Arg::Memory(location) => {
                    let base = match location.base {
                        Base::Value(_) => register(QWORD, number(next())),
                        Base::Stack => Register::RSP,
                        Base::Pool => Register::RIP,
                    };
                    Self::set_memory(&mut instruction, at, base, location.offset);
                    if let Some((_, size, scale)) = location.index {
                        instruction.set_memory_index(register(size, number(next())));
                        instruction.set_memory_index_scale(scale.into());
                    }
                    instruction.set_is_broadcast(location.broadcast);
                }
                Arg::Imm(value) => {
                    let kind = match inst.code.op_code().op_kind(at) {
                        OpCodeOperandKind::imm8 => OpKind::Immediate8,
                        OpCodeOperandKind::imm8sex32 => OpKind::Immediate8to32,
                        OpCodeOperandKind::imm8sex64 => OpKind::Immediate8to64,
                        OpCodeOperandKind::imm32 => OpKind::Immediate32,
                        OpCodeOperandKind::imm32sex64 => OpKind::Immediate32to64,
                        _ => OpKind::Immediate64,
                    };
                    instruction.set_op_kind(at, kind);
                    instruction.set_immediate_i64(at, value);
                }
                Arg::FixedUse(..) | Arg::FixedDef(..) => {}
            }
        }
        // An idiom such as `vxorps` names its result again in place of inputs.
        for at in inst.args.len() as u32..instruction.op_count() {
            instruction.set_op_register(at, instruction.op0_register());
        }
        if let Some((_, zeroing)) = inst.mask {
            instruction.set_op_mask(register(Size::Mask, number(next())));
            instruction.set_zeroing_masking(zeroing);
        }
        instruction
    }

    /// An instruction all of whose operands are one register.
    fn idiom(&self, mnemonic: Mnemonic, size: Size, allocation: Allocation) -> Instruction {
        let inst = forms::inst(self.function.isa, Kind::Pure, mnemonic, &[Arg::Use(Value::new(0), size); 3]);
        self.instruction(&inst, &[allocation; 3])
    }

    fn copy(&self, from: Allocation, to: Allocation) -> Instruction {
        let size = match from.as_reg().or(to.as_reg()).expect("one end of a move is a register").class() {
            RegClass::Int => QWORD,
            RegClass::Float => Size::holding(self.function.width),
            RegClass::Vector => Size::Mask,
        };
        let [register, slot] =
            [Arg::Use(Value::new(0), size), Arg::Memory(Location::new(Base::Stack, 0, size.bytes()))];
        let args = [to, from].map(|end| if end.is_reg() { register } else { slot });
        let mut inst = forms::inst(self.function.isa, Kind::Pure, forms::mover(size), &args);
        inst.args.fill(register);
        self.instruction(&inst, &[to, from])
    }

    fn blocks(&self, output: &Output) -> Vec<Lowered> {
        let mut blocks: Vec<Lowered> = Vec::new();
        let mut edits = output.edits.iter().peekable();
        for (position, inst) in self.function.insts.iter().enumerate() {
            if let Kind::Label(block) = inst.kind {
                blocks.push(Lowered { block, instructions: Vec::new(), exit: Exit::Return });
            }
            let Lowered { instructions, exit, .. } = blocks.last_mut().expect("a label comes first");
            let own = regalloc2::Inst::new(position);
            while let Some((_, Edit::Move { from, to })) =
                edits.next_if(|edit| edit.0 <= regalloc2::ProgPoint::before(own))
            {
                instructions.push(self.copy(*from, *to));
            }
            let allocations = output.inst_allocs(own);
            match inst.kind {
                Kind::Label(_) | Kind::Entry | Kind::Return => {}
                Kind::Jump(to) => *exit = Exit::Jump(to),
                Kind::Branch { jump, then, otherwise } => {
                    instructions.push(self.instruction(inst, allocations));
                    *exit = Exit::Branch { condition: condition_code(jump), then, otherwise };
                }
                Kind::Gather => {
                    let Arg::EarlyDef(_, size) = inst.args[2] else { unreachable!("a gather has a mask") };
                    let all =
                        if self.function.isa == Isa::Avx512 { Mnemonic::Kxnorw } else { Mnemonic::Vpcmpeqd };
                    instructions.push(self.idiom(Mnemonic::Vxorps, XMM, allocations[0]));
                    instructions.push(self.idiom(all, size, allocations[allocations.len() - 1]));
                    instructions.push(self.instruction(inst, allocations));
                }
                Kind::Copy if allocations[0] == allocations[1] => {}
                _ => instructions.push(self.instruction(inst, allocations)),
            }
        }
        blocks
    }

    /// The instructions that set up the frame, and those that take it down and return.
    fn frame(&self, output: &Output) -> Result<[Vec<Instruction>; 2], IcedError> {
        let moved = output.edits.iter().map(|(_, Edit::Move { to, .. })| to);
        let written = output.allocs.iter().chain(moved).filter_map(|allocation| allocation.as_reg());
        let written: regalloc2::PRegSet = written.collect();
        let (mut prologue, mut epilogue) = (Vec::new(), Vec::new());
        for number in CALLEE_SAVED
            .into_iter()
            .filter(|&number| written.contains(regalloc2::PReg::new(number, RegClass::Int)))
        {
            prologue.push(Instruction::with1(Code::Push_r64, register(QWORD, number))?);
            epilogue.insert(0, Instruction::with1(Code::Pop_r64, register(QWORD, number))?);
        }
        let bytes = self.slots + output.num_spillslots as u32 * SLOT_BYTES;
        if bytes > 0 {
            // The stack pointer is aligned for vectors, and its old value kept at the top of the frame.
            prologue.push(Instruction::with2(Code::Mov_r64_rm64, Register::RAX, Register::RSP)?);
            let mut remaining = bytes + 8;
            while remaining + self.function.width >= PAGE {
                // Each page is touched in turn, so that an overflow meets the guard page.
                let step = remaining.min(PAGE - self.function.width);
                prologue.push(Instruction::with2(Code::Sub_rm64_imm32, Register::RSP, step as i32)?);
                prologue.push(Instruction::with2(Code::Mov_rm64_r64, on_stack(0), Register::RAX)?);
                remaining -= step;
            }
            prologue.push(Instruction::with2(Code::Sub_rm64_imm32, Register::RSP, remaining as i32)?);
            prologue.push(Instruction::with2(
                Code::And_rm64_imm8,
                Register::RSP,
                -(self.function.width as i32),
            )?);
            prologue.push(Instruction::with2(Code::Mov_rm64_r64, on_stack(bytes.into()), Register::RAX)?);
            epilogue
                .insert(0, Instruction::with2(Code::Mov_r64_rm64, Register::RSP, on_stack(bytes.into()))?);
        }
        epilogue.extend([Code::VEX_Vzeroupper, Code::Retnq].map(Instruction::with));
        Ok([prologue, epilogue])
    }
}

struct Assembler {
    encoder: Encoder,
    bytes: Vec<u8>,
    starts: SecondaryMap<Block, Option<usize>>,
    /// The ends of jumps forward, whose last four bytes await a block's start.
    pending: Vec<(usize, Block)>,
}

impl Assembler {
    /// The pool is at address 0, so an offset into it is its own target.
    fn emit(&mut self, instructions: &[Instruction]) -> Result<(), IcedError> {
        let mut address = self.bytes.len();
        self.encoder.set_buffer(std::mem::take(&mut self.bytes));
        for instruction in instructions {
            address += self.encoder.encode(instruction, address as u64)?;
        }
        self.bytes = self.encoder.take_buffer();
        Ok(())
    }

    fn align(&mut self, alignment: usize) {
        while !self.bytes.len().is_multiple_of(alignment) {
            self.bytes.extend(NOPS[(alignment - self.bytes.len() % alignment).min(NOPS.len()) - 1]);
        }
    }

    fn jump(&mut self, condition: Option<u8>, to: Block) {
        let near =
            self.starts[to].and_then(|start| i8::try_from(start as i64 - self.bytes.len() as i64 - 2).ok());
        match (near, condition) {
            (Some(distance), _) => {
                self.bytes.extend([condition.map_or(0xeb, |code| 0x70 | code), distance as u8])
            }
            (None, Some(code)) => self.bytes.extend([0x0f, 0x80 | code, 0, 0, 0, 0]),
            (None, None) => self.bytes.extend([0xe9, 0, 0, 0, 0]),
        }
        if near.is_none() {
            self.pending.push((self.bytes.len(), to));
        }
    }

    fn finish(mut self) -> Vec<u8> {
        for (end, to) in self.pending {
            let distance = self.starts[to].expect("every block is placed") as i32 - end as i32;
            self.bytes[end - 4..end].copy_from_slice(&distance.to_le_bytes());
        }
        self.bytes
    }
}

/// Drops the blocks that only jump, and moves cold ones to the end.
fn arrange(function: &Function, mut blocks: Vec<Lowered>) -> Vec<Lowered> {
    let mut forwards = SecondaryMap::<Block, Option<Block>>::new();
    for lowered in &blocks[1..] {
        if let (Exit::Jump(to), []) = (&lowered.exit, &lowered.instructions[..]) {
            forwards[lowered.block] = Some(*to);
        }
    }
    blocks.retain(|lowered| forwards[lowered.block].is_none());
    let follow = |block: &mut Block| {
        while let Some(to) = forwards[*block] {
            *block = to;
        }
    };
    for lowered in &mut blocks {
        match &mut lowered.exit {
            Exit::Jump(to) => follow(to),
            Exit::Branch { then, otherwise, .. } => [then, otherwise].into_iter().for_each(follow),
            Exit::Return => {}
        }
    }
    blocks.sort_by_key(|lowered| function.blocks[lowered.block] == BlockKind::Cold);
    blocks
}

fn assemble(function: &Function, output: &Output, entry: usize) -> Result<Vec<u8>, IcedError> {
    let lowerer = Lowerer { function, slots: function.stack_bytes.next_multiple_of(function.width) };
    let [prologue, epilogue] = lowerer.frame(output)?;
    let blocks = arrange(function, lowerer.blocks(output));

    let mut bytes = function.pool.clone();
    bytes.resize(entry, 0);
    let mut assembler =
        Assembler { encoder: Encoder::new(64), bytes, starts: SecondaryMap::new(), pending: Vec::new() };
    assembler.emit(&prologue)?;
    for (at, lowered) in blocks.iter().enumerate() {
        if function.blocks[lowered.block] == BlockKind::Loop {
            assembler.align(LOOP_ALIGNMENT);
        }
        assembler.starts[lowered.block] = Some(assembler.bytes.len());
        assembler.emit(&lowered.instructions)?;
        let next = blocks.get(at + 1).map(|next| next.block);
        let onward = match lowered.exit {
            Exit::Jump(to) => to,
            Exit::Branch { condition, then, otherwise } if Some(then) == next => {
                assembler.jump(Some(condition ^ 1), otherwise);
                then
            }
            Exit::Branch { condition, then, otherwise } => {
                assembler.jump(Some(condition), then);
                otherwise
            }
            Exit::Return => {
                assembler.emit(&epilogue)?;
                continue;
            }
        };
        if Some(onward) != next {
            assembler.jump(None, onward);
        }
    }
    Ok(assembler.finish())
}

fn disassemble(bytes: &[u8], entry: usize) -> String {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_space_after_operand_separator(true);
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    let mut text = String::new();
    for instruction in Decoder::with_ip(64, &bytes[entry..], entry as u64, DecoderOptions::NONE) {
        let _ = write!(text, "  {:04x}  ", instruction.ip());
        formatter.format(&instruction, &mut text);
        if instruction.is_ip_rel_memory_operand() {
            let constant = &bytes[instruction.ip_rel_memory_address() as usize..];
            let _ = write!(text, "  ; {:#010x}", u32::from_le_bytes([0, 1, 2, 3].map(|at| constant[at])));
        }
        text.push('\n');
    }
    text
}

pub fn encode(function: &Function, output: &Output, listing: bool) -> Result<Compiled, Error> {
    let entry = function.pool.len().next_multiple_of(CODE_ALIGNMENT);
    let bytes = assemble(function, output, entry).map_err(Error::new)?;
    let listing = if listing { disassemble(&bytes, entry) } else { String::new() };
    Ok(Compiled { bytes, entry, calls: Vec::new(), listing })
}
