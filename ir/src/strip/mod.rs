//! The loops and vector operations of a kernel, in structured SSA.
//!
//! A vector has any power of two of lanes, up to [`MAX_LANES`], whatever the machine's registers
//! hold. An emitter splits an operation on a long vector into one instruction per register, side by
//! side, so more lanes both unroll a loop and interleave its dependency chains. A short vector sits
//! in the low lanes of one register. Nothing here traps.

mod builder;
pub mod eval;
mod print;
#[cfg(test)]
mod tests;
pub mod verify;

use cranelift_entity::{PrimaryMap, entity_impl};
use smallvec::SmallVec;

pub use builder::Builder;

pub const MAX_LANES: u16 = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reg(u32);
entity_impl!(Reg, "r");

/// What one lane holds. A mask is true or false, and goes with values of its width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    I16,
    I32,
    I64,
    F32,
    F64,
    M16,
    M32,
    M64,
}

impl Lane {
    pub fn bits(self) -> u32 {
        match self {
            Lane::I16 | Lane::M16 => 16,
            Lane::I32 | Lane::F32 | Lane::M32 => 32,
            Lane::I64 | Lane::F64 | Lane::M64 => 64,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Lane::F32 | Lane::F64)
    }

    pub fn is_mask(self) -> bool {
        self == self.mask()
    }

    /// The mask of this width.
    pub fn mask(self) -> Lane {
        [Lane::M16, Lane::M32, Lane::M64][self.bits() as usize / 32]
    }

    /// How many fill 128 bits, which is the side of a square that registers transpose cheaply.
    pub fn columns(self) -> u16 {
        128 / self.bits() as u16
    }

    /// The integer of this width.
    pub fn int(self) -> Lane {
        [Lane::I16, Lane::I32, Lane::I64][self.bits() as usize / 32]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// A 64-bit integer or address in a general register.
    Word,
    Vector(Lane, u16),
}

/// An element in memory, at any alignment. Loading an integer extends it to the lane, which is at
/// least as wide; storing keeps the lane's low bits. A float goes with its own lane only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mem {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    F32,
    F64,
}

impl Mem {
    pub fn bytes(self) -> u32 {
        match self {
            Mem::I8 | Mem::U8 => 1,
            Mem::I16 | Mem::U16 => 2,
            Mem::I32 | Mem::U32 | Mem::F32 => 4,
            Mem::I64 | Mem::F64 => 8,
        }
    }
}

/// `base + index * scale + offset`, of words. The scale is 1, 2, 4 or 8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub base: Reg,
    pub index: Option<(Reg, u8)>,
    /// Within 2^30 of zero, so that an emitter can add a register's place in a long vector.
    pub offset: i32,
}

/// The distance from one lane's element to the next, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stride {
    /// 0 broadcasts and 1 is dense. It may be negative, and is within 2^18 of zero.
    Const(i32),
    Word(Reg),
}

/// The elements that a load or store touches. It never writes any other byte, and reads none
/// outside the span from its lowest element to its highest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub mem: Mem,
    pub address: Address,
    pub stride: Stride,
    /// A word from 1 to the number of lanes: only so many are touched, and the rest load anything.
    pub count: Option<Reg>,
}

/// Wrapping operations on two words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WordOp {
    Add,
    Sub,
    Mul,
    /// Rounds down. The divisor is positive.
    Div,
    Min,
    Max,
    And,
    Or,
    Xor,
    /// The count is from 0 to 63, as for `Sar`.
    Shl,
    Sar,
    /// Signed. Gives 0 or 1, as does `Eq`.
    Lt,
    Eq,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Sqrt,
    Floor,
    Ceil,
    /// Ties to even.
    Round,
    Trunc,
    /// Of integers, wrapping. All the others are of floats.
    Abs,
}

/// Operations on two vectors of one type. Integers are signed unless the name ends in `U`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Of floats or `I64`. Integers round toward zero, and give anything for a zero divisor or on overflow.
    Div,
    /// `if b < a { b } else { a }`, for floats too.
    Min,
    /// `if b > a { b } else { a }`, for floats too.
    Max,
    /// `I16` or `I32`, like `MaxU` and both `MulHi`.
    MinU,
    MaxU,
    MulHi,
    MulHiU,
    /// The four bitwise operations take every type, floats and masks too.
    And,
    Or,
    Xor,
    /// `a & !b`.
    AndNot,
    /// By each lane's own count. The result is anything unless that is below the width.
    Shift(Shift),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shift {
    Left,
    /// Keeps the sign.
    Right,
    RightU,
}

/// With a NaN, only `Ne` holds. Integers are signed unless the name ends in `U`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Eq,
    Ne,
    Lt,
    Le,
    /// `I16` or `I32`, like `LeU`.
    LtU,
    LeU,
}

/// An operation that gives a value, of its register's type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A word, or these low bits in every lane. A mask is true for any but 0.
    Const(i64),
    Word(WordOp, Reg, Reg),
    /// One integer element, extended to a word.
    LoadWord(Mem, Address),
    /// A word's low bits in every integer lane.
    Splat(Reg),
    /// Lane 0 of an integer vector, sign-extended to a word.
    Extract(Reg),
    /// A word: 1 if any lane of the mask is true, else 0.
    Any(Reg),
    /// Each integer lane holds its own number.
    Iota,
    /// Lane 0 of a vector, not a mask, in every lane.
    Broadcast(Reg),
    /// The n-th run of as many lanes as the result has, from a longer vector that is not a mask.
    Part(Reg, u16),
    Load(Access),
    /// [`Lane::columns`] loads end to end, each one element later than the one before. Each has at least
    /// that many lanes, and no count.
    Columns(Access),
    /// The elements at `base + index * size`, for signed indices in `I32` or `I64` lanes.
    Gather {
        mem: Mem,
        base: Reg,
        index: Reg,
    },
    Unary(Unary, Reg),
    Binary(Binary, Reg, Reg),
    /// By a count below the width.
    Shift(Shift, Reg, u8),
    /// `±(a * b) ± c`, rounded once. Only where the ISA has it.
    Fma {
        a: Reg,
        b: Reg,
        c: Reg,
        negate_product: bool,
        negate_addend: bool,
    },
    /// Gives the mask of the operands' width.
    Compare(Compare, Reg, Reg),
    /// Mask, then, else, all of one width. The arms are not masks.
    Select(Reg, Reg, Reg),
    /// Between integers (extends the sign, or keeps the low bits), between floats, between masks,
    /// and either way between `I32` or `I64` and a float. To a float it rounds to nearest even; to
    /// an integer toward zero, giving anything for a NaN or out of range.
    Convert(Reg),
    /// Zero-extends an integer to a wider one.
    ConvertU(Reg),
    /// Between the integer and the float of one width.
    Bitcast(Reg),
    /// Either way between `F32` and the bits of an `f16` in an `I16`. Only where the ISA has it.
    ConvertHalf(Reg),
    /// From `F32` to `I16` lanes: the closest value of an 8- or 16-bit element to the float, once
    /// that is rounded to nearest even, or else toward zero. A NaN gives 0.
    Saturate {
        mem: Mem,
        a: Reg,
        round: bool,
    },
}

/// Lane `k` of `values[j]` goes to element `k * stride + j`. The stride is at least their number.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    pub access: Access,
    /// One to four vectors of one type.
    pub values: SmallVec<[Reg; 1]>,
    /// The store may bypass the caches, where its address turns out aligned enough. A `Fence` follows.
    pub streaming: bool,
}

/// `for (counter = start; counter < end; counter += step)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    pub counter: Reg,
    pub start: Reg,
    pub end: Reg,
    /// Positive.
    pub step: i32,
    /// They hold `inits` in the first round, and then the body's results.
    pub params: Vec<Reg>,
    pub inits: Vec<Reg>,
    pub body: Block,
    /// A word that the body computes: if it is 0, that round is the last.
    pub proceed: Option<Reg>,
    /// The last round's results, or `inits` if there was none.
    pub results: Vec<Reg>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct If {
    /// A word, true unless 0.
    pub condition: Reg,
    pub then: Block,
    pub otherwise: Block,
    pub results: Vec<Reg>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Inst {
    Def(Reg, Op),
    Store(Store),
    /// Fetches a line into the caches from this level, 1 or 2, outward. Any address will do.
    Prefetch(Address, u8),
    /// Orders earlier streaming stores before later stores.
    Fence,
    Loop(Box<Loop>),
    If(Box<If>),
    /// Calls one of [`Program::strips`] with any number of words.
    Call(u32, Vec<Reg>),
}

/// What a block defines is visible only in the rest of it, and in its results.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Block {
    pub insts: Vec<Inst>,
    pub results: Vec<Reg>,
}

/// A function of words that returns nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Routine {
    pub types: PrimaryMap<Reg, Type>,
    pub params: Vec<Reg>,
    pub body: Block,
}

/// A kernel, lowered for a CPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Program {
    /// The loops over tiles: `fn(buffers, sizes, scratch, first_tile, end_tile)`, where `buffers`
    /// points to addresses and `sizes` to an `i64` for each dim. It computes with words alone.
    pub nest: Routine,
    /// The inner loops, which call nothing.
    pub strips: Vec<Routine>,
}

impl Address {
    pub fn new(base: Reg, offset: i32) -> Address {
        Address { base, index: None, offset }
    }

    pub fn operands(&self) -> impl Iterator<Item = Reg> + use<> {
        [self.base].into_iter().chain(self.index.map(|index| index.0))
    }
}

impl Access {
    pub fn operands(&self) -> impl Iterator<Item = Reg> + use<> {
        let stride = if let Stride::Word(stride) = self.stride { Some(stride) } else { None };
        self.address.operands().chain(stride).chain(self.count)
    }
}

impl Op {
    pub fn operands(&self) -> SmallVec<[Reg; 4]> {
        match *self {
            Op::Const(_) | Op::Iota => SmallVec::new(),
            Op::LoadWord(_, address) => address.operands().collect(),
            Op::Load(access) | Op::Columns(access) => access.operands().collect(),
            Op::Splat(a)
            | Op::Extract(a)
            | Op::Any(a)
            | Op::Broadcast(a)
            | Op::Part(a, _)
            | Op::Unary(_, a)
            | Op::Shift(_, a, _)
            | Op::Convert(a)
            | Op::ConvertU(a)
            | Op::ConvertHalf(a)
            | Op::Saturate { a, .. }
            | Op::Bitcast(a) => SmallVec::from_slice(&[a]),
            Op::Word(_, a, b)
            | Op::Gather { base: a, index: b, .. }
            | Op::Binary(_, a, b)
            | Op::Compare(_, a, b) => SmallVec::from_slice(&[a, b]),
            Op::Fma { a, b, c, .. } | Op::Select(a, b, c) => SmallVec::from_slice(&[a, b, c]),
        }
    }

    pub fn reads_memory(&self) -> bool {
        matches!(self, Op::LoadWord(..) | Op::Load(_) | Op::Columns(_) | Op::Gather { .. })
    }
}

impl WordOp {
    pub fn apply(self, a: i64, b: i64) -> i64 {
        match self {
            WordOp::Add => a.wrapping_add(b),
            WordOp::Sub => a.wrapping_sub(b),
            WordOp::Mul => a.wrapping_mul(b),
            WordOp::Div => a.div_euclid(b.max(1)),
            WordOp::Min => a.min(b),
            WordOp::Max => a.max(b),
            WordOp::And => a & b,
            WordOp::Or => a | b,
            WordOp::Xor => a ^ b,
            WordOp::Shl => a.wrapping_shl(b as u32),
            WordOp::Sar => a.wrapping_shr(b as u32),
            WordOp::Lt => (a < b).into(),
            WordOp::Eq => (a == b).into(),
        }
    }
}
