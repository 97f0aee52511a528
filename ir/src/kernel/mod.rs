//! Which definitions are computed together, tile by tile.

mod print;
mod verify;

use std::sync::Arc;

use cranelift_entity::{EntityRef, entity_impl};
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::attrs::Attrs;
use crate::expr::{Carried, ExprId, Func};
use crate::gpu;
use crate::graph::{Layout, Span, Type, ValueId};
use crate::scalar::{BinOp, Limits};
use crate::size::Size;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct KernelId(u32);
entity_impl!(KernelId, "k");

/// A kernel for one kind of device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Code {
    Cpu(KernelId),
    Gpu(gpu::KernelId),
}

/// A grid of tiles, which may run in any order and on any workers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// How many tiles a run has. It may be 0.
    pub tiles: Size,
    /// The scratch that each worker needs, aligned to 64 bytes. It keeps nothing between calls.
    pub scratch_bytes: u64,
    /// Tiles are numbered in row-major order over these axes.
    pub grid: Vec<GridAxis>,
    /// The arguments, then the results, then what lives in scratch.
    pub slots: Vec<Slot>,
    /// Run in order for each tile.
    pub stages: Vec<Stage>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GridAxis {
    pub extent: Size,
    /// The length of every tile but the last.
    pub tile: i64,
}

/// The part of an axis that a tile needs: for a tile from `first` to `last` on a grid axis, those of
/// `first * num / den + lo` to `last * num / den + hi` that exist. Division rounds down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub axis: usize,
    pub num: i64,
    pub den: i64,
    pub lo: i64,
    pub hi: i64,
}

impl Window {
    /// The tile's own range.
    pub fn exact(axis: usize) -> Window {
        Window { axis, num: 1, den: 1, lo: 0, hi: 0 }
    }

    /// The most elements that it holds for a tile of this length.
    pub fn length(&self, tile: i64) -> i64 {
        ((tile - 1) * self.num + self.den - 1) / self.den + self.hi - self.lo + 1
    }

    /// Whether the windows of successive tiles start at 0, and neither overlap nor leave gaps.
    pub fn is_partition(&self) -> bool {
        self.den == 1 && self.lo == 0 && self.hi == self.num - 1
    }
}

/// A tensor that stages read or write.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    pub ty: Type,
    pub layout: Layout,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Arg,
    /// An argument that may be empty in some run, and is then read as zero at subscripts of 0.
    ArgOrZero,
    Result,
    /// Holds only its stage's box, laid out as a tensor of this shape.
    Scratch {
        offset: u64,
        shape: Vec<i64>,
    },
}

/// Computes one box of its results for each tile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stage {
    /// A load names a slot and has no mode, and its subscripts are `i32`.
    pub func: Func,
    /// The range of each integer expression.
    pub limits: Vec<Limits>,
    pub kind: StageKind,
    /// The range of the function's axes.
    pub extents: Vec<Size>,
    /// The box on each axis, where it is not the whole axis.
    pub windows: Vec<Option<Window>>,
    /// The slots that it writes. Unless it sweeps, a scan may have none for its last accumulators.
    pub results: Vec<u32>,
    pub strategy: Strategy,
    /// Whether the tile before, along the last grid axis, leaves rows that this one keeps.
    pub slides: bool,
    /// Whether its stores may bypass the caches.
    pub streams: bool,
    /// Slots to fetch as it goes, at the subscripts that it will have in the next tile plus these.
    pub prefetch: Vec<(u32, Vec<i64>)>,
}

/// As the graph operations of these names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum StageKind {
    Map(Vec<ExprId>),
    Scan { axis: usize, reverse: bool, carried: Vec<Carried> },
    Scatter { index: Vec<ExprId>, value: ExprId, combine: Option<BinOp> },
}

impl StageKind {
    /// The expressions that the stage needs.
    pub fn roots(&self) -> Vec<ExprId> {
        match self {
            StageKind::Map(results) => results.clone(),
            StageKind::Scan { carried, .. } => carried.iter().flat_map(|c| [c.init, c.next]).collect(),
            StageKind::Scatter { index, value, .. } => index.iter().copied().chain([*value]).collect(),
        }
    }
}

/// How a stage's box is spread over lanes and registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Strategy {
    /// The axis whose elements go side by side in lanes. Without one, only reductions use lanes.
    pub vector: Option<usize>,
    /// Whether the lanes also cover every later axis, as one run of memory.
    pub flat: bool,
    pub lanes: u16,
    /// An axis of which so many rows are computed at once, sharing their loads.
    pub rows: Option<(usize, u16)>,
    /// Whether the loop over those rows goes inside the loop over vectors.
    pub rows_inside: bool,
    /// So many neighbours on the vector axis go in registers of their own, which makes subscripts such
    /// as `x / 2` dense. It leaves no room for `rows`.
    pub phases: Option<u16>,
    /// Whether a scan goes a whole row of vectors at a time, reading back the row before.
    pub sweeps: bool,
    /// Whether each vector starts at a multiple of `lanes`, as panels need.
    pub aligned: bool,
}

impl Stage {
    /// How many leading grid axes decide its box. Tiles that agree on those share its results.
    pub fn level(&self) -> usize {
        self.windows.iter().flatten().map(|window| window.axis + 1).max().unwrap_or(0)
    }
}

/// The distinct kernels of a plan.
#[derive(Clone, Debug, Default)]
pub struct Kernels {
    cpu: IndexSet<Kernel, FxBuildHasher>,
    gpu: IndexSet<gpu::Kernel, FxBuildHasher>,
}

impl Kernels {
    pub fn intern(&mut self, kernel: Kernel) -> Code {
        Code::Cpu(KernelId::new(self.cpu.insert_full(kernel).0))
    }

    pub fn intern_for_gpu(&mut self, kernel: gpu::Kernel) -> Code {
        Code::Gpu(gpu::KernelId::new(self.gpu.insert_full(kernel).0))
    }

    pub fn on_gpu(&self) -> impl ExactSizeIterator<Item = (gpu::KernelId, &gpu::Kernel)> {
        self.gpu.iter().enumerate().map(|(id, kernel)| (gpu::KernelId::new(id), kernel))
    }

    /// Those for a CPU.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (KernelId, &Kernel)> {
        self.cpu.iter().enumerate().map(|(id, kernel)| (KernelId::new(id), kernel))
    }
}

impl std::ops::Index<KernelId> for Kernels {
    type Output = Kernel;
    fn index(&self, id: KernelId) -> &Kernel {
        &self.cpu[id.index()]
    }
}

impl std::ops::Index<gpu::KernelId> for Kernels {
    type Output = gpu::Kernel;
    fn index(&self, id: gpu::KernelId) -> &gpu::Kernel {
        &self.gpu[id.index()]
    }
}

/// One use of a kernel. Its `buffers` argument points to each of `args`, then each of `results`.
#[derive(Clone, Debug)]
pub struct Launch {
    pub kernel: Code,
    pub args: Vec<ValueId>,
    /// They overlap no argument, and not each other.
    pub results: Vec<ValueId>,
    /// For a scatter, the value that the one result must hold when the kernel starts. The result
    /// may take over its memory only if nothing reads it later and `args` has no alias of it.
    pub updates: Option<ValueId>,
    /// The definitions that it computes, in source order.
    pub names: Vec<Arc<str>>,
    /// Why each is computed here and in this way, a line each.
    pub reasons: Vec<String>,
    pub work: Work,
    /// The fewest tiles in a parallel chunk.
    pub grain: u64,
    pub attrs: Arc<Attrs>,
    pub span: Span,
}

/// What a launch does, with per-run dims at their bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    /// Time on the arithmetic units, as the `f32` operations that a worker does at its peak in that
    /// time. It counts idle lanes and recomputed halos.
    pub flops: u64,
    /// Read from arguments and written to results.
    pub bytes: u64,
    /// Whether a data range or a `while` was counted at its worst.
    pub worst_case: bool,
}
