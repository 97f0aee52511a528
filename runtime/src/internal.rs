//! What Tegula's own compiler, `tg` and tests need beyond the public API. No promise covers any of it.

use std::fmt::Display;

use tegula_plan::Schedule;

pub use crate::devices::GpuFault;
use crate::frame::Flip;
#[cfg(feature = "gpu")]
pub use crate::gpu::{Adapter, GpuRates, adapters, measure_gpu, panic_is_gpu_loss};
use crate::plan::Stage;
use crate::{Axis, Event, Group, Instance, Loader, Plan, Result, RuntimeBuilder, Signature};

/// Copies a plan that holds no weights, and uses these where they lie.
///
/// # Safety
/// See [`Plan::load`]. Each weight always gives the same bytes, at the same address.
pub unsafe fn load_lending<W>(bytes: &[u8], weights: impl IntoIterator<Item = W>) -> Result<Plan>
where
    W: AsRef<[u8]> + Send + Sync + 'static,
{
    // SAFETY: the caller's promise.
    unsafe { Loader::new().lending(bytes, weights) }
}

/// The signature that a plan's file holds.
pub fn signature(stored: &tegula_plan::Signature) -> Signature {
    Signature::of(stored)
}

/// The per-run dim along which requests can be batched.
pub fn batch_axis(signature: &Signature) -> Result<&Axis> {
    signature.batch_axis()
}

/// What a plan executes on this process's CPU alone.
pub fn plain_schedule(plan: &Plan) -> &Schedule {
    plan.schedule()
}

/// The schedule that runs unless something is amiss, if that is not the plain one.
pub fn first_choice(plan: &Plan) -> Option<&Schedule> {
    plan.0.split.first().or(plan.0.on_gpu.as_ref()).map(Plan::schedule)
}

/// Whether this is the one of a step's events that stands for the step having been done once.
pub fn counts(event: &Event) -> bool {
    event.counts
}

/// The host's memory that an instance holds for a run's temporaries.
pub fn arena_bytes(instance: &Instance) -> u64 {
    let on_gpu = instance.plan().0.on_gpu.as_ref().filter(|_| instance.seat.route.is_some());
    [instance.plan()].into_iter().chain(on_gpu).map(|plan| plan.phase(Stage::Main).arena_bytes).sum()
}

/// The memory that it holds as scratch, for all workers together.
pub fn scratch_bytes(instance: &Instance) -> u64 {
    instance.plan().phase(Stage::Main).scratch_bytes * instance.seat.runner.frame.lanes() as u64
}

/// Faults to rehearse on a runtime's GPUs.
pub trait RehearseGpu {
    fn rehearse(self, fault: Option<GpuFault>) -> Self;
}

impl RehearseGpu for RuntimeBuilder {
    fn rehearse(mut self, fault: Option<GpuFault>) -> RuntimeBuilder {
        self.gpu.fault = fault;
        self
    }
}

/// Rehearses a busy core: worker 1 takes twice as long over everything.
pub fn slow_a_worker(instance: &mut Instance) {
    instance.seat.runner.frame.watch.slow_lane = Some(1);
}

/// Rehearses a fault in hardware: after this many more kernels and extern calls on a CPU, the next has one
/// bit of its result flipped.
pub fn flip_a_bit(instance: &mut Instance, after: u64) {
    instance.seat.runner.frame.watch.flip = Some(Flip::after(after));
}

/// The rank that a launcher has given this process.
pub fn launched_as() -> Option<usize> {
    tegula_mpi::launched_as()
}

/// Ranks that are threads of this process.
pub fn group_of_threads(ranks: usize) -> Result<Vec<Group>> {
    Group::of_threads(ranks)
}

/// The number of every rank. All must ask at the same point between their runs.
pub fn compare(group: &Group, number: u64) -> Result<Vec<u64>> {
    group.compare(number)
}

/// The bytes that this process has sent to the others so far.
pub fn bytes_sent(group: &Group) -> u64 {
    group.bytes_sent()
}

/// Tells the other ranks that this one has failed, so that none waits for it.
pub fn abandon(group: &Group, cause: &dyn Display) {
    group.abandon(cause);
}
