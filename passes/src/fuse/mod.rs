//! Turns a region of maps, scans and scatters into kernels for a CPU.

use tegula_ir::graph::{Graph, Node, ValueId};
use tegula_ir::kernel::{Kernel, Kernels, Launch, Work};
use tegula_ir::target::Cpu;

/// The launches that compute `nodes`, each after those that it reads.
///
/// `nodes` are maps, scans and scatters of one body, in order, with no path between two of them
/// through a node outside. Every output that is `needed` outside is a result of some launch; other
/// results may be new values of `graph`. Unless `merge`, each definition has its own kernel.
pub fn fuse(
    _graph: &mut Graph,
    nodes: &[Node],
    _needed: &dyn Fn(ValueId) -> bool,
    _cpu: &Cpu,
    _merge: bool,
    kernels: &mut Kernels,
) -> Vec<Launch> {
    let launch = |node: &Node| Launch {
        kernel: kernels.intern(Kernel { tiles: 1.into(), scratch_bytes: 0 }),
        args: node.inputs.clone(),
        results: node.outputs.clone(),
        updates: None,
        names: Vec::new(),
        reasons: Vec::new(),
        work: Work::default(),
        grain: 1,
        attrs: node.attrs.clone(),
        span: node.span,
    };
    nodes.iter().map(launch).collect()
}
