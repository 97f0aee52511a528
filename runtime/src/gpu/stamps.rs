//! The GPU's own times for the steps of a traced run.

use std::ops::Range;
use std::time::Duration;

use tegula_plan::NodeId;
use wgpu::BufferUsages;

use super::arena::Place;
use super::commands::Commands;
use super::device::Stop;
use crate::error::Result;

/// The steps that are timed between two read-backs.
const BATCH: usize = 1024;
const MOST_STEPS: usize = 1_000_000;

#[derive(Default)]
pub(super) struct Stamps {
    queries: Option<(wgpu::QuerySet, Place)>,
    /// Each step, and when it ran. Those from `resolved` on have only the time of their recording.
    steps: Vec<(NodeId, Range<Duration>)>,
    /// For each, how many submissions it takes to end it.
    submissions: Vec<u64>,
    resolved: usize,
}

impl Stamps {
    pub fn clear(&mut self) {
        self.steps.clear();
        self.submissions.clear();
        self.resolved = 0;
    }

    /// The steps of the first `submissions`. A GPU that was lost never had the others.
    pub fn within(&self, submissions: u64) -> Vec<(NodeId, Range<Duration>)> {
        self.steps[..self.submissions.partition_point(|&needed| needed <= submissions)].to_vec()
    }

    /// Times the commands that `record` records. `now` is the run's clock.
    pub fn around(
        &mut self,
        commands: &mut Commands,
        node: NodeId,
        now: impl Fn() -> Duration,
        stop: Stop,
        record: impl FnOnce(&mut Commands) -> Result<()>,
    ) -> Result<()> {
        if self.steps.len() >= MOST_STEPS {
            return record(commands);
        }
        if self.steps.len() - self.resolved == BATCH {
            self.resolve(commands, stop)?;
        }
        let device = &commands.device;
        if self.queries.is_none() && device.gpu.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            let set = wgpu::QuerySetDescriptor {
                label: None,
                ty: wgpu::QueryType::Timestamp,
                count: 2 * BATCH as u32,
            };
            let usage = BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC;
            let ticks = Place::new(device, "timestamps", 16 * BATCH as u64, usage)?;
            self.queries = Some((device.gpu.create_query_set(&set), ticks));
        }
        let (query, start) = (2 * (self.steps.len() - self.resolved) as u32, now());
        self.mark(commands, query);
        record(commands)?;
        self.mark(commands, query + 1);
        self.steps.push((node, start..now()));
        self.submissions.push(commands.submissions + u64::from(!commands.is_empty()));
        Ok(())
    }

    /// An empty pass is the one place where every device with timestamps can write one.
    fn mark(&self, commands: &mut Commands, query: u32) {
        let Some((query_set, _)) = &self.queries else { return };
        let writes = wgpu::ComputePassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: None,
            end_of_pass_write_index: Some(query),
        };
        commands
            .encoder()
            .begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes: Some(writes) });
    }

    /// Waits for the times. The GPU's clock is set as early as lets no step start before its recording.
    pub fn resolve(&mut self, commands: &mut Commands, stop: Stop) -> Result<()> {
        let first = std::mem::replace(&mut self.resolved, self.steps.len());
        let steps = &mut self.steps[first..];
        let Some((set, place)) = self.queries.as_ref().filter(|_| !steps.is_empty()) else { return Ok(()) };
        commands.encoder().resolve_query_set(set, 0..2 * steps.len() as u32, &place.buffer, 0);
        let mut bytes = vec![0; 16 * steps.len()];
        commands.download(&place.part(0, bytes.len() as u64), &mut bytes, stop)?;
        let ticks: Vec<u64> = bytes.as_chunks().0.iter().map(|&tick| u64::from_le_bytes(tick)).collect();
        if ticks[0] == 0 || !ticks.is_sorted() {
            return Ok(());
        }
        let period = f64::from(commands.device.queue.get_timestamp_period());
        let time = |at: usize| Duration::from_nanos(((ticks[at] - ticks[0]) as f64 * period) as u64);
        let leads = steps.iter().enumerate().map(|(at, step)| step.1.start.saturating_sub(time(2 * at)));
        let origin = leads.max().unwrap_or_default();
        for (at, step) in steps.iter_mut().enumerate() {
            step.1 = origin + time(2 * at)..origin + time(2 * at + 1);
        }
        Ok(())
    }
}
