//! Spans for the `tracing` crate: `run` for each run, and within it `step` for each piece of a step.
//! Without the feature of that name, these do nothing.

use tegula_plan::NodeId;

use super::Frame;
use crate::plan::Plan;

#[derive(Default)]
pub(super) struct Spans {
    #[cfg(feature = "tracing")]
    run: Option<tracing::Span>,
}

#[cfg(feature = "tracing")]
impl Spans {
    /// Opens the span of a run, within the caller's. Says whether steps are to have spans too.
    #[inline]
    pub fn begin(&mut self, plan: &Plan) -> bool {
        let span = tracing::info_span!(target: "tegula", "run", pipeline = plan.signature().name);
        self.run = (!span.is_disabled()).then_some(span);
        self.run.is_some() && tracing::span_enabled!(target: "tegula", tracing::Level::DEBUG)
    }

    #[inline]
    pub fn end(&mut self) {
        self.run = None;
    }

    pub fn around<T>(&self, frame: &Frame, node: NodeId, worker: usize, work: impl FnOnce() -> T) -> T {
        let node = &frame.phase().nodes[node as usize];
        let (Some(run), Some(step)) = (&self.run, node.step) else { return work() };
        let device = &frame.plan().schedule().devices[node.device as usize].name;
        let predicted_ns = node.end_ns - node.start_ns;
        // A worker does not know the subscriber of the thread that started the run.
        let open = |(_, subscriber): (&tracing::Id, &tracing::Dispatch)| {
            tracing::dispatcher::with_default(
                subscriber,
                || tracing::debug_span!(target: "tegula", parent: run, "step", step, name = node.name, device, worker, predicted_ns),
            )
        };
        run.with_subscriber(open).unwrap_or_else(tracing::Span::none).in_scope(work)
    }
}

#[cfg(not(feature = "tracing"))]
impl Spans {
    #[inline]
    pub fn begin(&mut self, _: &Plan) -> bool {
        false
    }

    #[inline]
    pub fn end(&mut self) {}

    #[inline]
    pub fn around<T>(&self, _: &Frame, _: NodeId, _: usize, work: impl FnOnce() -> T) -> T {
        work()
    }
}
