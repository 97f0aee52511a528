//! Which definitions are computed together, tile by tile.

use std::sync::Arc;

use cranelift_entity::{EntityRef, entity_impl};
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::attrs::Attrs;
use crate::graph::{Span, ValueId};
use crate::size::Size;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct KernelId(u32);
entity_impl!(KernelId, "k");

/// A grid of tiles, which may run in any order and on any workers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// How many tiles a run has. It may be 0.
    pub tiles: Size,
    /// The scratch that each worker needs, aligned to 64 bytes. It keeps nothing between calls.
    pub scratch_bytes: u64,
}

/// The distinct kernels of a plan.
#[derive(Clone, Debug, Default)]
pub struct Kernels(IndexSet<Kernel, FxBuildHasher>);

impl Kernels {
    pub fn intern(&mut self, kernel: Kernel) -> KernelId {
        KernelId::new(self.0.insert_full(kernel).0)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (KernelId, &Kernel)> {
        self.0.iter().enumerate().map(|(id, kernel)| (KernelId::new(id), kernel))
    }
}

impl std::ops::Index<KernelId> for Kernels {
    type Output = Kernel;
    fn index(&self, id: KernelId) -> &Kernel {
        &self.0[id.index()]
    }
}

/// One use of a kernel. Its `buffers` argument points to each of `args`, then each of `results`.
#[derive(Clone, Debug)]
pub struct Launch {
    pub kernel: KernelId,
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
