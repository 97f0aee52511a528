//! x86 instructions on values in SSA form, before they have registers.

use cranelift_entity::PrimaryMap;
use iced_x86::{Code, Mnemonic};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tegula_ir::target::Isa;

use crate::cpu::emitter::{Block, BlockKind, Value};

/// A register file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Word,
    Vector,
    Mask,
}

/// A register as an instruction names it, by its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Size {
    Word(u8),
    Vector(u8),
    Mask,
}

pub const QWORD: Size = Size::Word(8);
pub const DWORD: Size = Size::Word(4);
pub const XMM: Size = Size::Vector(16);
pub const YMM: Size = Size::Vector(32);

impl Size {
    /// The smallest vector register with this many bytes.
    pub fn holding(bytes: u32) -> Size {
        Size::Vector(bytes.max(16) as u8)
    }

    pub fn class(self) -> Class {
        match self {
            Size::Word(_) => Class::Word,
            Size::Vector(_) => Class::Vector,
            Size::Mask => Class::Mask,
        }
    }

    pub fn bytes(self) -> u32 {
        match self {
            Size::Word(bytes) | Size::Vector(bytes) => bytes.into(),
            Size::Mask => 8,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    Value(Value),
    Stack,
    /// The routine's constants.
    Pool,
}

/// A memory operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub base: Base,
    /// With its register's size, and the scale.
    pub index: Option<(Value, Size, u8)>,
    pub offset: i32,
    /// How many bytes are touched; 0 for an address alone.
    pub bytes: u8,
    /// Whether the bytes are one element, for every lane.
    pub broadcast: bool,
}

impl Location {
    pub fn new(base: Base, offset: i32, bytes: u32) -> Location {
        Location { base, index: None, offset, bytes: bytes as u8, broadcast: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arg {
    Use(Value, Size),
    Def(Value, Size),
    /// Shares no register with any input.
    EarlyDef(Value, Size),
    /// The first value is defined in the register from which the second is read.
    Tied(Value, Value, Size),
    Memory(Location),
    Imm(i64),
    /// In the numbered general register, which the instruction does not name.
    FixedUse(Value, u8),
    FixedDef(Value, u8),
}

/// The numbers of the general registers that instructions imply.
pub const RAX: u8 = 0;
pub const RDX: u8 = 2;
pub const RDI: u8 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Has no effect but its result.
    Pure,
    /// Pure, and its two inputs can change places.
    Commutative,
    /// `Def, a, b, c` until [`super::fold::tie_operands`] picks the 132, 213 or 231 form from these.
    Fma(&'static [Mnemonic; 3]),
    /// From one register to another, which may turn out to be the same.
    Copy,
    /// A plain or broadcasting load, which its user may take over.
    Load,
    /// Any other read of memory.
    Read,
    /// `EarlyDef, Memory, EarlyDef`: the last is for the mask, which the encoder fills first.
    Gather,
    Write,
    /// Some other effect than a write.
    Hint,
    SetsFlags,
    ReadsFlags,
    /// Starts a block, and defines its parameters.
    Label(Block),
    /// Defines the routine's parameter.
    Entry,
    Jump(Block),
    /// Compares, and goes to `then` if the jump of this mnemonic is taken.
    Branch {
        jump: Mnemonic,
        then: Block,
        otherwise: Block,
    },
    Return,
}

#[derive(Clone, Debug)]
pub struct Inst {
    pub kind: Kind,
    pub code: Code,
    pub args: SmallVec<[Arg; 4]>,
    /// An AVX-512 mask, and whether the lanes that it leaves out become zero.
    pub mask: Option<(Value, bool)>,
}

impl Inst {
    /// One that encodes as nothing, or as the encoder sees fit.
    pub fn pseudo(kind: Kind, args: impl IntoIterator<Item = Arg>) -> Inst {
        Inst { kind, code: Code::INVALID, args: args.into_iter().collect(), mask: None }
    }

    pub fn for_each_use(&self, mut visit: impl FnMut(Value)) {
        for arg in &self.args {
            match *arg {
                Arg::Use(value, _) | Arg::Tied(_, value, _) | Arg::FixedUse(value, _) => visit(value),
                Arg::Memory(location) => {
                    if let Base::Value(base) = location.base {
                        visit(base);
                    }
                    location.index.iter().for_each(|index| visit(index.0));
                }
                Arg::Def(..) | Arg::EarlyDef(..) | Arg::FixedDef(..) | Arg::Imm(_) => {}
            }
        }
        self.mask.iter().for_each(|mask| visit(mask.0));
    }

    pub fn uses(&self) -> SmallVec<[Value; 6]> {
        let mut uses = SmallVec::new();
        self.for_each_use(|value| uses.push(value));
        uses
    }

    pub fn rename_uses(&mut self, mut rename: impl FnMut(Value) -> Value) {
        for arg in &mut self.args {
            match arg {
                Arg::Use(value, _) | Arg::Tied(_, value, _) | Arg::FixedUse(value, _) => {
                    *value = rename(*value)
                }
                Arg::Memory(location) => {
                    if let Base::Value(base) = &mut location.base {
                        *base = rename(*base);
                    }
                    location.index.iter_mut().for_each(|index| index.0 = rename(index.0));
                }
                Arg::Def(..) | Arg::EarlyDef(..) | Arg::FixedDef(..) | Arg::Imm(_) => {}
            }
        }
        self.mask.iter_mut().for_each(|mask| mask.0 = rename(mask.0));
    }

    pub fn defs(&self) -> impl Iterator<Item = Value> {
        self.args.iter().filter_map(|arg| match *arg {
            Arg::Def(value, _) | Arg::EarlyDef(value, _) | Arg::Tied(value, ..) | Arg::FixedDef(value, _) => {
                Some(value)
            }
            _ => None,
        })
    }
}

/// Where a value lives that no instruction defines. It is fetched where it is wanted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Home {
    Immediate(i64),
    /// The shortest run of bytes that the register repeats.
    Constant(Vec<u8>),
    Stack(i32),
}

pub struct ValueData {
    pub size: Size,
    pub home: Option<Home>,
}

pub struct Function {
    pub isa: Isa,
    /// Block after block, each from its label to its jump, branch or return.
    pub insts: Vec<Inst>,
    pub values: PrimaryMap<Value, ValueData>,
    pub blocks: PrimaryMap<Block, BlockKind>,
    /// The stack memory that instructions name, from the stack pointer up.
    pub stack_bytes: u32,
    /// Its constants, and where each is among them.
    pub pool: Vec<u8>,
    pub pool_offsets: FxHashMap<SmallVec<[u8; 64]>, usize>,
    /// The bytes of the widest vector register that it names.
    pub width: u32,
}

impl Function {
    pub fn value(&mut self, size: Size) -> Value {
        self.values.push(ValueData { size, home: None })
    }

    pub fn class(&self, value: Value) -> Class {
        self.values[value].size.class()
    }

    /// How many registers of a class can hold values.
    pub fn registers(&self, class: Class) -> i32 {
        match class {
            Class::Word => 15,
            Class::Vector => self.isa.vector_registers() as i32,
            Class::Mask => 7,
        }
    }

    /// `bytes` bytes that repeat `pattern`, aligned to their size in the pool.
    pub fn pooled(&mut self, pattern: &[u8], bytes: u32) -> Location {
        let size = bytes as usize;
        let wanted: SmallVec<[u8; 64]> = pattern.iter().copied().cycle().take(size).collect();
        let offset = *self.pool_offsets.entry(wanted).or_insert_with_key(|wanted| {
            self.pool.resize(self.pool.len().next_multiple_of(size), 0);
            self.pool.extend(wanted);
            self.pool.len() - size
        });
        Location::new(Base::Pool, offset as i32, bytes)
    }
}
