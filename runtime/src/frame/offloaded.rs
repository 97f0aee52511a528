//! A frame's side of the nodes that use a GPU.

use tegula_plan::{Action, NodeId, View};

use super::Frame;
use crate::error::Result;
use crate::gpu::Offload;

impl Frame {
    #[inline(never)]
    pub(super) fn offload(&self, node: NodeId) {
        self.on_gpus(|gpus| gpus.act(self, node));
    }

    /// Any other failure of the run comes before a GPU's, since starting again would not mend it.
    pub(super) fn on_gpus(&self, work: impl FnOnce(&Offload) -> Result<()>) {
        if let Some(Err(error)) = self.offload.as_deref().map(work) {
            self.fail(NodeId::MAX, error);
        }
    }

    /// What a branch or a loop goes by, which is `value` unless the run has been here before.
    #[inline]
    pub(super) fn decide(&self, node: NodeId, value: i32) -> i32 {
        self.journal.as_ref().map_or(value, |journal| journal.decide(node, value))
    }

    #[cfg(feature = "gpu")]
    pub fn dims(&self) -> &[i64] {
        &self.dims
    }

    /// Why the run should stop, if it should.
    #[cfg(feature = "gpu")]
    pub fn interruption(&self) -> Option<crate::Error> {
        self.watch.interruption(self.watch.now())
    }

    fn holder(&self, view: &View) -> Option<u32> {
        self.plan.schedule().buffers[view.buffer as usize].home.gpu()
    }

    /// Whether a node only records commands for one GPU, so that the host's clock says nothing of it.
    pub fn is_timed_by_gpu(&self, node: NodeId) -> bool {
        match &self.phase().actions[node as usize] {
            Action::Dispatch(_) => true,
            Action::Move { from, to, .. } => self.holder(from) == self.holder(to),
            _ => false,
        }
    }

    /// The name of what really runs a node. `supplied` says that the application's code did.
    pub(super) fn device_of(&self, node: NodeId, supplied: bool) -> String {
        let (phase, devices) = (self.phase(), &self.plan.schedule().devices);
        let (planned, host) = (phase.nodes[node as usize].device, phase.nodes[0].device);
        let device = match &phase.actions[node as usize] {
            Action::Move { from, to, .. } if !self.is_timed_by_gpu(node) => {
                let [from, to] = [from, to].map(|view| &devices[self.holder(view).unwrap_or(host) as usize]);
                match from.memory == to.memory {
                    true => planned,
                    false => return format!("{}->{}", from.memory, to.memory),
                }
            }
            Action::Dispatch(_) | Action::Move { .. } => planned,
            Action::Repeat(repeat) if phase.loops[*repeat as usize].gpu.is_some() => planned,
            _ if supplied || devices[planned as usize].kind == "cpu" => planned,
            _ => host,
        };
        devices[device as usize].name.clone()
    }
}
