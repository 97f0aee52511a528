//! What the passes need to know of a GPU, and of a node that is to run on one.

mod loops;
mod product;

use rustc_hash::FxHashSet;
use tegula_ir::gpu::WORD;
use tegula_ir::graph::{Graph, Node, Op, ValueId};
use tegula_ir::machine::{GpuLimits, Machine};
use tegula_ir::scalar::Elem;

pub use loops::{ELEMENT_ROUNDS, INVOCATION_ROUNDS, Loops, Outer};
pub use product::Product;

use super::{bytes, volume};

/// The invocations that a GPU needs in flight to reach its peak.
pub const LANES: f64 = 16384.0;

/// Positions are `i32`, and a last workgroup counts a little past its tensor.
const MOST_ELEMENTS: f64 = ((1u64 << 31) - (1 << 20)) as f64;

/// Why a node stays on the CPU.
pub type Obstacle = &'static str;

/// A machine's GPUs as one: kernels keep to the limits of all, and are tuned for the first.
#[derive(Clone, Copy, Debug)]
pub struct Gpu {
    pub bindings: u64,
    /// A power of two.
    pub binding_bytes: u64,
    pub buffer_bytes: u64,
    pub workgroup_bytes: u64,
    /// The size of a full workgroup, a power of two.
    pub invocations: i64,
    instructions_per_ns: f64,
    gb_per_s: f64,
    launch_ns: f64,
}

impl Gpu {
    pub fn of(machine: &Machine) -> Option<Gpu> {
        let all = || machine.devices.values().filter(|device| device.is_gpu());
        let first = all().next()?;
        let least =
            |limit: fn(&GpuLimits) -> u64| all().map(|gpu| limit(&gpu.limits)).fold(u64::MAX, u64::min);
        let workgroup_bytes = least(|limits| limits.workgroup_bytes);
        let invocations = least(|limits| limits.invocations.into()).min(workgroup_bytes / (4 * WORD));
        Some(Gpu {
            bindings: least(|limits| limits.bindings.into()),
            binding_bytes: 1 << least(|limits| limits.binding_bytes).clamp(256, 1 << 31).ilog2(),
            buffer_bytes: least(|limits| limits.buffer_bytes),
            workgroup_bytes,
            invocations: 1 << invocations.clamp(1, 256).ilog2(),
            instructions_per_ns: first.gflops * f64::from(first.workers) / 2.0,
            gb_per_s: first.gb_per_s,
            launch_ns: first.launch_ns as f64,
        })
    }

    /// The time of a dispatch that takes so many instruction slots, and moves so many bytes.
    pub fn ns(&self, slots: f64, bytes: f64) -> f64 {
        let (computing, moving) = (slots / self.instructions_per_ns, bytes / self.gb_per_s);
        self.launch_ns + computing.max(moving) + 0.25 * computing.min(moving)
    }

    /// The bindings that a tensor of so many bytes takes.
    pub fn pieces(&self, bytes: f64) -> u64 {
        (bytes / self.binding_bytes as f64).ceil().max(1.0) as u64
    }

    /// The bindings that these tensors take, each counted once.
    pub fn bindings_for(&self, graph: &Graph, values: impl IntoIterator<Item = ValueId>) -> u64 {
        let distinct: FxHashSet<ValueId> = values.into_iter().collect();
        distinct.into_iter().map(|value| self.pieces(bytes(graph, value))).sum()
    }

    /// The bindings that are left for what a node reads, beside its results and its scratch.
    pub fn room(&self, graph: &Graph, node: &Node, is_carried: bool) -> u64 {
        let scratch = if is_carried { 2 } else { u64::from(!matches!(node.op, Op::Map(_))) };
        self.bindings.saturating_sub(self.bindings_for(graph, node.outputs.iter().copied()) + scratch)
    }

    /// What rules a node out, however it is rewritten.
    pub fn obstacle(&self, graph: &Graph, node: &Node) -> Option<Obstacle> {
        let values = || node.inputs.iter().chain(&node.outputs).copied();
        let computed = node.op.func().into_iter().flat_map(|func| func.iter().map(|(e, _)| func.elem(e)));
        let mut elems = computed.chain(node.outputs.iter().map(|&output| graph.values[output].ty.elem));
        let shapes = values().map(|value| &graph.values[value].ty.shape[..]);
        let written = if let Op::Scatter(scatter) = &node.op { &scatter.extents[..] } else { &[] };
        if elems.any(|elem| matches!(elem, Elem::F64 | Elem::I64)) {
            Some("a GPU has no f64 or i64")
        } else if values().any(|value| bytes(graph, value) > self.buffer_bytes as f64) {
            Some("one of its tensors is larger than the GPU's largest buffer")
        } else if shapes.chain([written]).any(|shape| volume(&graph.dims, shape) > MOST_ELEMENTS) {
            Some("it has more elements than a GPU can number")
        } else {
            None
        }
    }
}

/// The instruction slots that pass while so many invocations each run so many instructions. The GPU is
/// not full while the last of them run.
pub fn slots(invocations: f64, instructions: f64) -> f64 {
    (invocations + LANES) * instructions
}

/// The largest power of two that is at most `n`, and at least 1.
pub fn power_below(n: f64) -> i64 {
    1 << (n as i64).max(1).ilog2()
}
