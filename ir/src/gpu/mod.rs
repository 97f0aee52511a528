//! A kernel for a GPU: what it computes, and how that is spread over workgroups and invocations.

mod position;
mod print;

use cranelift_entity::entity_impl;

use crate::expr::{ExprId, Func};
use crate::graph::Type;
use crate::kernel::{GridAxis, StageKind, Window};
use crate::scalar::{BinOp, Elem, Limits};
use crate::size::{Dims, Size};
pub use position::Position;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct KernelId(u32);
entity_impl!(KernelId, "g");

/// Memory is addressed in words of this many bytes, and narrower elements are packed in them.
pub const WORD: u64 = 4;

/// The lanes of the vectors in which a contraction is computed.
pub const VECTOR: i64 = 4;

/// It has no `f64` or `i64`, and keeps to the limits of the device that it was formed for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// The arguments, then the results, then what lives in workgroup memory.
    pub slots: Vec<Slot>,
    /// The last gives the results. Only [`Form::Tiles`] has more than one.
    pub stages: Vec<Stage>,
    pub form: Form,
    /// The size of a workgroup, a power of two.
    pub invocations: i64,
    /// A larger tensor takes a binding for each piece of this size, a power of two.
    pub binding_bytes: u64,
    /// It has a workgroup for each tile of these. [`Form::Tiles`] has one for each axis of its last stage.
    pub grid: Vec<GridAxis>,
}

/// A dense, row-major tensor that stages read or write.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    pub ty: Type,
    pub place: Place,
    /// Whether it may be empty in some run, and is then read as zero.
    pub or_zero: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Arg,
    Result,
    /// Holds only its stage's box, with a word for each element.
    Workgroup,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stage {
    /// A load names a slot and has no mode, and its subscripts are `i32`.
    pub func: Func,
    /// The range of each integer expression.
    pub limits: Vec<Limits>,
    /// The most rounds of each binder, by variable.
    pub rounds: Vec<i64>,
    pub kind: StageKind,
    /// The range of the function's axes.
    pub extents: Vec<Size>,
    /// The slots that it writes.
    pub results: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// A map, with an invocation for each element, or for each word of its narrowest result.
    Elements(Option<Carry>),
    /// Maps, with a workgroup for each tile of the last, and a part for each stage.
    Tiles(Vec<Part>),
    Contraction(Contraction),
    /// A scan, with an invocation for each line. One dispatch takes at most this many steps.
    Lines {
        steps: i64,
    },
    Prefix(Prefix),
    Scatter(Writes),
}

/// A reduction or loop that is too long for one dispatch, and keeps its values in scratch between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Carry {
    /// It uses no variable but axes.
    pub of: ExprId,
    /// The rounds of its first binder in one dispatch.
    pub steps: i64,
    /// What each element keeps: the counter, and the values.
    pub words: u64,
}

/// What a workgroup computes of one stage.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Part {
    /// Its box on each axis, where that is not the whole axis.
    pub windows: Vec<Option<Window>>,
    /// The most elements of its box on each axis.
    pub shape: Vec<i64>,
    /// The invocations that work on one element, a power of two.
    pub lanes: i64,
    /// The reductions whose terms those share out. Each has one binder, and uses no variable but axes.
    pub shared: Vec<ExprId>,
    /// The consecutive elements that an invocation computes. More than 1 fill whole words of each result.
    pub run: i64,
}

/// A map around the sum of products of two operands, each of which serves many elements.
///
/// A workgroup copies `depth` terms of both into its memory at a time, and each invocation sums a
/// block of elements in registers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Contraction {
    /// It has one binder, whose range uses only `batch`.
    pub sum: ExprId,
    /// The axes that belong to neither operand alone.
    pub batch: Vec<usize>,
    /// That of the rows, and that of the columns.
    pub operands: [Operand; 2],
    /// A multiple of [`VECTOR`].
    pub depth: i64,
    /// Whether the sum is long enough to need a second set of accumulators for its accuracy.
    pub blocked: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    pub value: ExprId,
    /// The axes that only it uses. They count as one, in row-major order.
    pub axes: Vec<usize>,
    /// The invocations side by side along those axes, and the vectors that each holds.
    pub lanes: i64,
    pub vectors: i64,
    /// Whether it is fetched a vector of terms at a time, rather than a vector along its axes.
    pub along_sum: bool,
    /// Whether it is a load for which each such vector is one aligned piece of memory.
    pub is_dense: bool,
}

impl Operand {
    /// The length of a workgroup's tile along its axes.
    pub fn tile(&self) -> i64 {
        self.lanes * self.vectors * VECTOR
    }
}

/// A scan whose one value goes to `op(value, term)`, where any grouping gives the same result.
/// A workgroup takes a block of a line, and starts from the totals of the blocks before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Prefix {
    pub op: BinOp,
    pub term: ExprId,
    /// A multiple of the workgroup's size.
    pub block: i64,
}

/// How a scatter's writes are kept from each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Writes {
    /// No two go to one element.
    Distinct,
    /// One invocation makes them all, in order.
    Serial,
    /// The writes of `=` first find, in scratch, which is the last for each element.
    Ranked,
    /// Each is combined with its element atomically.
    Atomic,
    /// A workgroup combines so many for each invocation in its own copy of the target, and then adds that.
    Private { each: i64 },
}

impl Kernel {
    /// The stage that gives the results.
    pub fn root(&self) -> &Stage {
        self.stages.last().expect("a kernel has a stage")
    }

    /// The most workgroups in any run.
    pub fn workgroups(&self, dims: &Dims) -> u64 {
        let tiles = |axis: &GridAxis| (dims.upper(&axis.extent).max(0) as u64).div_ceil(axis.tile as u64);
        self.grid.iter().map(tiles).product()
    }
}

/// How many consecutive elements fill a word of the narrowest of these types.
pub fn per_word(elems: impl IntoIterator<Item = Elem>) -> i64 {
    elems.into_iter().map(|elem| WORD as i64 / elem.bytes() as i64).fold(1, i64::max)
}

/// The most elements of a shape in any run.
pub fn most_elements(dims: &Dims, shape: &[Size]) -> u64 {
    shape.iter().map(|extent| dims.upper(extent).max(0) as u64).fold(1, u64::saturating_mul)
}
