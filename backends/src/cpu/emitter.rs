//! What an emitter supplies: operations on one register at a time. [`super::split`] reduces a
//! routine to these.

pub use cranelift_codegen::ir::{Block, Value};
use tegula_ir::strip::{Binary, Compare, Lane, Mem, Shift, Unary, WordOp};

/// The bytes within which shuffles are cheap on every CPU.
pub const BLOCK: u32 = 16;

/// In the pattern of [`Shuffles::shuffle`], a byte that becomes zero.
pub const ZERO: u8 = 0x80;

/// The low lanes of one register. The others hold anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub lane: Lane,
    pub lanes: u32,
}

impl Shape {
    /// So many bytes, whatever they mean.
    pub fn raw(bytes: u32) -> Shape {
        Shape { lane: Lane::I16, lanes: bytes.div_ceil(2) }
    }

    pub fn bytes(self) -> u32 {
        self.lanes * lane_bytes(self.lane)
    }
}

pub fn lane_bytes(lane: Lane) -> u32 {
    lane.bits() / 8
}

/// `base + index * scale + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub base: Value,
    pub index: Option<(Value, u8)>,
    pub offset: i32,
}

impl Place {
    pub fn at(base: Value) -> Place {
        Place { base, index: None, offset: 0 }
    }

    pub fn plus(self, bytes: impl Into<i64>) -> Place {
        Place { offset: (i64::from(self.offset) + bytes.into()) as i32, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockKind {
    Plain,
    /// Seldom reached, so best kept out of line.
    Cold,
    /// The head of one of the routine's own loops, whose last block jumps back to it.
    Loop,
}

/// Words and control flow. Blocks are entered in an order in which each loop is contiguous.
pub trait Scalars {
    fn word(&mut self, value: i64) -> Value;
    /// As in the strip IR, but `Div` is unsigned. Its divisor is not zero.
    fn word_op(&mut self, op: WordOp, a: Value, b: Value) -> Value;
    /// The high half of the unsigned product.
    fn mul_high(&mut self, a: Value, b: Value) -> Value;
    fn address(&mut self, place: Place) -> Value;
    fn load_word(&mut self, mem: Mem, place: Place) -> Value;
    fn store_word(&mut self, bytes: u32, place: Place, word: Value);
    /// The base for places in the routine's stack memory, of which it uses at least `bytes`.
    fn stack(&mut self, bytes: u32) -> Value;
    fn prefetch(&mut self, place: Place, level: u8);
    fn fence(&mut self);
    /// Calls a strip with the address of its arguments.
    fn call(&mut self, strip: u32, arguments: Value);

    fn block(&mut self, kind: BlockKind) -> Block;
    /// Adds a parameter: a vector, or else a word.
    fn block_param(&mut self, block: Block, shape: Option<Shape>) -> Value;
    fn enter(&mut self, block: Block);
    fn jump(&mut self, to: Block, args: &[Value]);
    /// Neither block has parameters, or is reached in any other way.
    fn branch(&mut self, condition: Value, then: Block, otherwise: Block);
}

/// The strip operations of the same names, where [`super::split`] knows the ISA to have them.
pub trait Arithmetic {
    /// A register that repeats `bytes`, whose length is a power of two.
    fn constant(&mut self, shape: Shape, bytes: &[u8]) -> Value;
    fn splat(&mut self, shape: Shape, word: Value) -> Value;
    fn broadcast(&mut self, shape: Shape, a: Value) -> Value;
    fn extract(&mut self, lane: Lane, a: Value) -> Value;
    fn any(&mut self, shape: Shape, mask: Value) -> Value;
    fn unary(&mut self, shape: Shape, op: Unary, a: Value) -> Value;
    fn binary(&mut self, shape: Shape, op: Binary, a: Value, b: Value) -> Value;
    fn shift(&mut self, shape: Shape, op: Shift, a: Value, count: u8) -> Value;
    /// `negate` is for the product and for the addend.
    fn fma(&mut self, shape: Shape, operands: [Value; 3], negate: [bool; 2]) -> Value;
    fn compare(&mut self, shape: Shape, op: Compare, a: Value, b: Value) -> Value;
    fn select(&mut self, shape: Shape, mask: Value, then: Value, otherwise: Value) -> Value;
    /// To or from floats. Between `I64` and a float, only AVX-512 takes more than one lane.
    fn convert(&mut self, from: Shape, to: Lane, a: Value) -> Value;
}

/// What narrowing does with a signed value that does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    Wrap,
    /// Saturates to the signed range. From 64-bit lanes, this is only for masks.
    Signed,
    Unsigned,
}

/// Moves of bytes within and between registers. `width` is the bytes that matter in each.
pub trait Shuffles {
    /// `lanes` lanes from `first` on, which is a multiple of them.
    fn part(&mut self, from: Shape, a: Value, first: u32, lanes: u32) -> Value;
    fn concat(&mut self, half: Shape, low: Value, high: Value) -> Value;
    /// Widens integers of `from` bytes.
    fn extend(&mut self, from: u32, signed: bool, to: Shape, a: Value) -> Value;
    /// Makes each lane `to` bytes long. There is one source, or full ones that fit one result.
    fn narrow(&mut self, from: Shape, to: u32, overflow: Overflow, sources: &[Value]) -> Value;
    /// Each byte takes the numbered one of its own [`BLOCK`], or [`ZERO`].
    fn shuffle(&mut self, a: Value, pattern: &[u8]) -> Value;
    /// In each [`BLOCK`], alternates the units of one half of `a` and of `b`.
    fn zip(&mut self, width: u32, unit: u32, high: bool, a: Value, b: Value) -> Value;
    /// The bytes of `b` where `pattern` holds, else of `a`.
    fn blend(&mut self, a: Value, b: Value, pattern: &[bool]) -> Value;
}

/// Loads and stores at any alignment. Every count of bytes is a power of two.
pub trait Memory {
    fn load(&mut self, bytes: u32, place: Place) -> Value;
    fn load_broadcast(&mut self, shape: Shape, place: Place) -> Value;
    /// Replaces one unit of a [`BLOCK`].
    fn load_lane(&mut self, unit: u32, lane: u32, place: Place, into: Value) -> Value;
    fn store(&mut self, bytes: u32, place: Place, a: Value);
    /// Stores one unit of a [`BLOCK`].
    fn store_lane(&mut self, unit: u32, lane: u32, place: Place, a: Value);
}

/// The elements of one register that are numbered below `count`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tail {
    pub unit: u32,
    pub width: u32,
    /// The number of the register's first element.
    pub first: u32,
    pub count: Value,
}

/// What only registers wider than a [`BLOCK`] offer.
pub trait Wide {
    /// From `F32` to the nearest `I32`.
    fn round_to_integers(&mut self, from: Shape, a: Value) -> Value;
    fn convert_half(&mut self, from: Shape, a: Value) -> Value;
    /// Each unit takes a (source, unit). Units have at least 4 bytes, or 2 with AVX-512.
    fn permute(&mut self, unit: u32, sources: &[Value], picks: &[(usize, u32)]) -> Value;
    /// Units have at least 4 bytes, or any number with AVX-512, as for `store_tail`.
    fn load_tail(&mut self, tail: Tail, place: Place) -> Value;
    fn store_tail(&mut self, tail: Tail, place: Place, a: Value);
    /// At least a [`BLOCK`], to a place aligned to its size.
    fn store_streaming(&mut self, bytes: u32, place: Place, a: Value);
    /// Units of 4 or 8 bytes, at `I32` indices.
    fn gather(&mut self, unit: u32, lanes: u32, base: Value, index: Value) -> Value;
}

pub trait Emitter: Scalars + Arithmetic + Shuffles + Memory {
    fn wide(&mut self) -> Option<&mut dyn Wide>;
}
