//! Instruction selection: a table from the operations on one register to x86.

mod arithmetic;
mod memory;
mod scalars;
mod shuffles;

use cranelift_entity::SecondaryMap;
use iced_x86::Mnemonic;
use rustc_hash::FxHashMap;
use tegula_ir::strip::Routine;
use tegula_ir::target::Isa;

use super::code::{Arg, Base, Function, Home, Inst, Kind, Location, QWORD, RDI, Size, ValueData};
use super::forms;
use crate::cpu::emitter::{BLOCK, Block, BlockKind, Emitter, Place, Scalars, Tail, Value, Wide};
use crate::cpu::split::{Parameters, split};

/// A comparison of words, kept so that a branch can make it again and use the flags.
#[derive(Clone, Copy)]
struct Condition {
    compare: Mnemonic,
    args: [Arg; 2],
    jump: Mnemonic,
}

struct Selector {
    function: Function,
    bodies: SecondaryMap<Block, Vec<Inst>>,
    params: SecondaryMap<Block, Vec<Value>>,
    /// The blocks in the order in which they were entered.
    order: Vec<Block>,
    current: Block,
    /// Stands for the stack pointer, as the base of a place.
    stack: Value,
    definers: SecondaryMap<Value, Option<Block>>,
    constants: FxHashMap<(Home, Size), Value>,
    conditions: FxHashMap<Value, Condition>,
    /// Words that are another times 2, 4 or 8, which an address can scale by itself.
    multiples: FxHashMap<Value, (Value, u8)>,
    /// AVX2 masks that are the complement of another.
    complements: FxHashMap<Value, Value>,
    tails: FxHashMap<Tail, Value>,
}

pub fn select(routine: &Routine, isa: Isa) -> Function {
    let (insts, values, blocks, pool, pool_offsets) = Default::default();
    let mut function =
        Function { isa, insts, values, blocks, stack_bytes: 0, pool, pool_offsets, width: BLOCK };
    let (entry, stack, arguments) =
        (function.blocks.push(BlockKind::Plain), function.value(QWORD), function.value(QWORD));
    let mut selector = Selector {
        function,
        bodies: SecondaryMap::new(),
        params: SecondaryMap::new(),
        order: Vec::new(),
        current: entry,
        stack,
        definers: SecondaryMap::new(),
        constants: FxHashMap::default(),
        conditions: FxHashMap::default(),
        multiples: FxHashMap::default(),
        complements: FxHashMap::default(),
        tails: FxHashMap::default(),
    };
    selector.enter(entry);
    selector.push(Inst::pseudo(Kind::Entry, [Arg::FixedDef(arguments, RDI)]));
    split(&mut selector, isa, routine, Parameters::InMemory(arguments));
    selector.push(Inst::pseudo(Kind::Return, []));

    let Selector { mut function, mut bodies, order, .. } = selector;
    function.insts = order.into_iter().flat_map(|block| std::mem::take(&mut bodies[block])).collect();
    function
}

impl Emitter for Selector {
    fn wide(&mut self) -> Option<&mut dyn Wide> {
        Some(self)
    }
}

impl Selector {
    fn is_avx512(&self) -> bool {
        self.function.isa == Isa::Avx512
    }

    /// The mnemonic for AVX2, or the one for AVX-512.
    fn either(&self, avx2: Mnemonic, avx512: Mnemonic) -> Mnemonic {
        if self.is_avx512() { avx512 } else { avx2 }
    }

    fn note_size(&mut self, size: Size) {
        self.function.width = self.function.width.max(size.bytes());
    }

    fn push(&mut self, inst: Inst) {
        for arg in &inst.args {
            if let Arg::Use(_, size) | Arg::Def(_, size) | Arg::EarlyDef(_, size) | Arg::Tied(_, _, size) =
                *arg
            {
                self.note_size(size);
            }
        }
        inst.defs().for_each(|value| self.definers[value] = Some(self.current));
        self.bodies[self.current].push(inst);
    }

    fn emit(&mut self, kind: Kind, mnemonic: Mnemonic, args: &[Arg]) {
        self.push(forms::inst(self.function.isa, kind, mnemonic, args));
    }

    /// Puts the instruction just emitted under an AVX-512 mask.
    fn under_mask(&mut self, mask: Value, zeroing: bool) {
        self.bodies[self.current].last_mut().expect("an instruction").mask = Some((mask, zeroing));
    }

    /// An instruction whose first operand is a new value.
    fn define(&mut self, kind: Kind, mnemonic: Mnemonic, size: Size, inputs: &[Arg]) -> Value {
        // Writing a narrow general register is for the whole of it.
        let result = self.function.value(if let Size::Word(_) = size { QWORD } else { size });
        let mut args = [Arg::Def(result, size); 4];
        args[1..=inputs.len()].copy_from_slice(inputs);
        self.emit(kind, mnemonic, &args[..=inputs.len()]);
        result
    }

    fn pure(&mut self, mnemonic: Mnemonic, size: Size, inputs: &[Arg]) -> Value {
        self.define(Kind::Pure, mnemonic, size, inputs)
    }

    /// A three-operand instruction on registers of one size.
    fn pair(&mut self, kind: Kind, mnemonic: Mnemonic, size: Size, a: Value, b: Value) -> Value {
        self.define(kind, mnemonic, size, &[Arg::Use(a, size), Arg::Use(b, size)])
    }

    fn with_imm(&mut self, mnemonic: Mnemonic, size: Size, a: Value, imm: u32) -> Value {
        self.pure(mnemonic, size, &[Arg::Use(a, size), Arg::Imm(imm.into())])
    }

    fn pair_with_imm(&mut self, mnemonic: Mnemonic, size: Size, a: Value, b: Value, imm: u32) -> Value {
        self.pure(mnemonic, size, &[Arg::Use(a, size), Arg::Use(b, size), Arg::Imm(imm.into())])
    }

    /// An instruction that overwrites `a`.
    fn update(&mut self, kind: Kind, mnemonic: Mnemonic, size: Size, a: Value, inputs: &[Arg]) -> Value {
        let result = self.function.value(size);
        self.emit(kind, mnemonic, &[&[Arg::Tied(result, a, size)], inputs].concat());
        result
    }

    fn homed(&mut self, home: Home, size: Size) -> Value {
        self.note_size(size);
        let values = &mut self.function.values;
        *self
            .constants
            .entry((home, size))
            .or_insert_with_key(|key| values.push(ValueData { size, home: Some(key.0.clone()) }))
    }

    /// A vector or mask register that repeats `pattern`.
    fn literal(&mut self, size: Size, mut pattern: &[u8]) -> Value {
        while pattern.len() > 1 && pattern[..pattern.len() / 2] == pattern[pattern.len() / 2..] {
            pattern = &pattern[..pattern.len() / 2];
        }
        self.homed(Home::Constant(pattern.to_vec()), size)
    }

    /// A vector of these numbers, each of `unit` bytes.
    fn table(&mut self, unit: u32, numbers: impl IntoIterator<Item = u32>) -> Value {
        let bytes = |number| u64::from(number).to_le_bytes().into_iter().take(unit as usize);
        let bytes: Vec<u8> = numbers.into_iter().flat_map(bytes).collect();
        self.literal(Size::holding(bytes.len() as u32), &bytes)
    }

    /// Whether `value` is a constant with this byte throughout.
    fn is_filled(&self, value: Value, byte: u8) -> bool {
        matches!(&self.function.values[value].home, Some(Home::Constant(pattern)) if *pattern == [byte])
    }

    fn immediate(&self, word: Value) -> Option<i64> {
        if let Some(Home::Immediate(value)) = self.function.values[word].home { Some(value) } else { None }
    }

    fn location(&self, place: Place, bytes: u32) -> Location {
        let base = if place.base == self.stack { Base::Stack } else { Base::Value(place.base) };
        let mut location = Location::new(base, place.offset, bytes);
        if let Some((index, scale)) = place.index {
            let constant =
                self.immediate(index).and_then(|index| i32::try_from(index).ok()?.checked_mul(scale.into()));
            match constant.and_then(|bytes| place.offset.checked_add(bytes)) {
                Some(offset) => location.offset = offset,
                None => location.index = Some((index, QWORD, scale)),
            }
        }
        location
    }

    fn memory(&self, place: Place, bytes: u32) -> Arg {
        Arg::Memory(self.location(place, bytes))
    }
}

/// Picks from mnemonics for units of 1, 2, 4 and 8 bytes, or for as many of the largest as there are.
fn by_unit<const N: usize>(unit: u32, mnemonics: [Mnemonic; N]) -> Mnemonic {
    mnemonics[unit.ilog2() as usize + N - 4]
}
