//! Gathers commands into submissions, each of bounded length.

use std::collections::{HashMap, VecDeque};
use std::num::NonZero;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use tegula_plan::gpu::HEADER_WORDS;
use wgpu::BufferUsages;
use wgpu::util::StagingBelt;

use super::arena::{Place, WORKING};
use super::device::{Device, Pipeline, Stop, Submission, UNIFORM_BYTES};
use super::lock;
use crate::error::Result;

/// A submission ends at this many dispatches, or once it is predicted to take this long.
const MOST_DISPATCHES: u64 = 256;
const LONGEST_NS: f64 = 4e6;
/// A dispatch is cut up to stay that short, but not so finely as to leave a large GPU idle.
const FEWEST_WORKGROUPS: u64 = 4096;
/// The host gets no further ahead than this many submissions, which bounds its staging memory.
const MOST_IN_FLIGHT: usize = 4;
const MOST_BIND_GROUPS: usize = 16_384;
/// The bytes that one dispatch of the copy shader moves, and one of its workgroups.
const COPY_CHUNK: u64 = 16 << 20;
const COPY_GROUP: u64 = 512;

/// One grid of workgroups.
pub(super) struct Work<'a> {
    pub pipeline: &'a Pipeline,
    /// Each is aligned, and is as long as its binding is to be.
    pub bindings: &'a [Place],
    pub round: [u32; 2],
    pub params: &'a [u32],
    pub workgroups: u64,
    pub predicted_ns: f64,
}

/// The share of a GPU's time that an instance may take, for all of its runs in flight.
pub(crate) struct Cap {
    share: f64,
    rests_until: Mutex<Instant>,
}

/// A loop whose dispatches stop when its condition is false.
struct Gate {
    condition: Place,
    /// Whether it has ended, and how many tests it has passed.
    progress: Place,
}

/// A buffer to map once its commands are submitted, and whether that succeeded.
pub(super) type Mapping = (wgpu::Buffer, u64, Arc<OnceLock<bool>>);

pub(super) struct Commands {
    pub device: Arc<Device>,
    pub cap: Option<Arc<Cap>>,
    pass: Option<wgpu::ComputePass<'static>>,
    encoder: Option<wgpu::CommandEncoder>,
    predicted_ns: f64,
    /// For each dispatch of the open submission, its uniform, and its workgroups if it is gated.
    uniforms: (wgpu::Buffer, Vec<u8>),
    workgroups: (Place, Vec<u8>),
    gate: Option<Gate>,
    bind_groups: HashMap<Vec<Place>, wgpu::BindGroup>,
    in_flight: VecDeque<Submission>,
    /// How many the queue has taken.
    pub submissions: u64,
    pub(super) belt: StagingBelt,
    pub(super) mappings: Vec<Mapping>,
    /// Staging buffers that are free for the next download.
    pub(super) landings: Vec<wgpu::Buffer>,
    spares: HashMap<Spare, Place>,
}

/// A buffer that is of use only within one step.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Spare {
    Scratch(u32),
    /// Stands in for a slot of a kernel.
    Slot(usize),
    Transit,
    Progress,
}

impl Commands {
    pub fn new(device: &Arc<Device>) -> Result<Commands> {
        let usage = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        let uniforms = device.buffer("uniforms", MOST_DISPATCHES * UNIFORM_BYTES, usage)?;
        let workgroups =
            Place::new(device, "workgroups", MOST_DISPATCHES * 12, WORKING | BufferUsages::INDIRECT)?;
        Ok(Commands {
            device: device.clone(),
            cap: None,
            pass: None,
            encoder: None,
            predicted_ns: 0.0,
            uniforms: (uniforms, Vec::new()),
            workgroups: (workgroups, Vec::new()),
            gate: None,
            bind_groups: HashMap::new(),
            in_flight: VecDeque::new(),
            submissions: 0,
            belt: StagingBelt::new(device.gpu.clone(), 256 << 10),
            mappings: Vec::new(),
            landings: Vec::new(),
            spares: HashMap::new(),
        })
    }

    /// For commands other than dispatches.
    pub fn encoder(&mut self) -> &mut wgpu::CommandEncoder {
        self.pass = None;
        self.encoder.get_or_insert_with(|| self.device.gpu.create_command_encoder(&Default::default()))
    }

    pub fn spare(&mut self, which: Spare, bytes: u64) -> Result<Place> {
        if self.spares.get(&which).is_none_or(|spare| spare.bytes < bytes) {
            let roomy = bytes.next_multiple_of(bytes.next_power_of_two().div_ceil(8));
            let bytes = if roomy < self.device.limits.max_buffer_size { roomy } else { bytes };
            if let Some(old) = self.spares.insert(which, Place::new(&self.device, "scratch", bytes, WORKING)?)
            {
                self.forget(&old.buffer);
            }
        }
        Ok(Place { bytes, ..self.spares[&which].clone() })
    }

    /// Lets go of a buffer that dispatches have used.
    pub fn forget(&mut self, buffer: &wgpu::Buffer) {
        self.bind_groups.retain(|places, _| places.iter().all(|place| place.buffer != *buffer));
    }

    pub fn zero(&mut self, place: &Place) {
        self.encoder().clear_buffer(&place.buffer, place.offset, Some(place.bytes.next_multiple_of(4)));
    }

    pub fn dispatch(&mut self, work: &Work, stop: Stop) -> Result<()> {
        let each_ns = work.predicted_ns / work.workgroups.max(1) as f64;
        let most = u64::from(self.device.limits.max_compute_workgroups_per_dimension);
        let piece = ((LONGEST_NS / each_ns) as u64).max(FEWEST_WORKGROUPS).min(most);
        for first in (0..work.workgroups).step_by(piece as usize) {
            let count = piece.min(work.workgroups - first);
            self.make_room(stop)?;
            self.record(work, first as u32, count as u32, self.gate.is_some());
            self.predicted_ns += each_ns * count as f64;
        }
        Ok(())
    }

    fn make_room(&mut self, stop: Stop) -> Result<()> {
        if self.uniforms.1.len() as u64 >= MOST_DISPATCHES * UNIFORM_BYTES || self.predicted_ns >= LONGEST_NS
        {
            self.flush(stop)?;
        }
        // A submission comes with its own workgroups, which a loop that has ended takes away again.
        if self.uniforms.1.is_empty() {
            self.record_gate(false);
        }
        Ok(())
    }

    fn record(&mut self, work: &Work, first: u32, count: u32, gated: bool) {
        let (uniforms, at) = (&mut self.uniforms.1, self.workgroups.1.len() as u64);
        let start = uniforms.len();
        let header: [u32; HEADER_WORDS] = [first, work.round[0], work.round[1], 0];
        uniforms.extend(header.iter().chain(work.params).flat_map(|word| word.to_le_bytes()));
        uniforms.resize(start + UNIFORM_BYTES as usize, 0);

        let group = self.bind_group(work);
        if self.pass.is_none() {
            self.pass = Some(self.encoder().begin_compute_pass(&Default::default()).forget_lifetime());
        }
        let pass = self.pass.as_mut().expect("it has begun");
        pass.set_pipeline(&work.pipeline.code);
        pass.set_bind_group(0, &group, &[start as u32]);
        if gated {
            self.workgroups.1.extend([count, 1, 1].iter().flat_map(|word| word.to_le_bytes()));
            pass.dispatch_workgroups_indirect(&self.workgroups.0.buffer, at);
        } else {
            pass.dispatch_workgroups(count, 1, 1);
        }
    }

    fn bind_group(&mut self, work: &Work) -> wgpu::BindGroup {
        if let Some(group) = self.bind_groups.get(work.bindings) {
            return group.clone();
        }
        if self.bind_groups.len() >= MOST_BIND_GROUPS {
            self.bind_groups.clear();
        }
        let ranges = work.bindings.iter().map(|place| (&place.buffer, place.offset, place.bytes));
        let entry = |(binding, (buffer, offset, bytes))| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                buffer,
                offset,
                size: NonZero::new(bytes),
            }),
        };
        let entries: Vec<_> =
            (0..).zip([(&self.uniforms.0, 0, UNIFORM_BYTES)].into_iter().chain(ranges)).map(entry).collect();
        let descriptor =
            wgpu::BindGroupDescriptor { label: None, layout: &work.pipeline.layout, entries: &entries };
        let group = self.device.gpu.create_bind_group(&descriptor);
        self.bind_groups.insert(work.bindings.to_vec(), group.clone());
        group
    }

    /// Copies between places of one length that are the same or apart.
    pub fn copy(&mut self, from: &Place, to: &Place, stop: Stop) -> Result<()> {
        if from.bytes == 0 || (&from.buffer, from.offset) == (&to.buffer, to.offset) {
            return Ok(());
        }
        let is_allowed = from.allows(BufferUsages::COPY_SRC) && to.allows(BufferUsages::COPY_DST);
        let is_plain = from.buffer != to.buffer && from.offset.is_multiple_of(4) && to.owns_words();
        if is_allowed && is_plain && self.gate.is_none() {
            let bytes = from.bytes.next_multiple_of(4);
            self.encoder().copy_buffer_to_buffer(&from.buffer, from.offset, &to.buffer, to.offset, bytes);
            return Ok(());
        }
        let device = self.device.clone();
        for start in (0..from.bytes).step_by(COPY_CHUNK as usize) {
            let bytes = COPY_CHUNK.min(from.bytes - start);
            let [from, to] = [from, to].map(|place| place.part(start, bytes));
            let bindings = [&from, &to].map(|place| place.widened(device.alignment()));
            let params =
                [from.offset - bindings[0].offset, to.offset - bindings[1].offset, bytes].map(|n| n as u32);
            let work = Work {
                pipeline: &device.helpers().copy,
                bindings: &bindings,
                round: [0, 1],
                params: &params,
                workgroups: (to.offset % 4 + bytes).div_ceil(COPY_GROUP),
                predicted_ns: 0.0,
            };
            self.dispatch(&work, stop)?;
        }
        Ok(())
    }

    /// Makes later dispatches do nothing once a [`test`](Commands::test) finds `condition` false. Gives
    /// the place of two words: whether that has happened, and how many tests passed.
    pub fn open_gate(&mut self, condition: Place) -> Result<Place> {
        let progress = self.spare(Spare::Progress, 8)?;
        self.zero(&progress);
        self.gate = Some(Gate { condition, progress: progress.clone() });
        Ok(progress)
    }

    pub fn test(&mut self, stop: Stop) -> Result<()> {
        self.make_room(stop)?;
        self.record_gate(true);
        Ok(())
    }

    pub fn close_gate(&mut self) {
        self.gate = None;
    }

    fn record_gate(&mut self, tests: bool) {
        let Some(Gate { condition, progress }) = &self.gate else { return };
        let device = self.device.clone();
        let bindings = [condition.widened(device.alignment()), progress.clone(), self.workgroups.0.clone()];
        let params = [tests.into(), (condition.offset - bindings[0].offset) as u32];
        let pipeline = &device.helpers().gate;
        let work = Work {
            pipeline,
            bindings: &bindings,
            round: [0, 1],
            params: &params,
            workgroups: 1,
            predicted_ns: 0.0,
        };
        self.record(&work, 0, 1, false);
    }

    /// Submits what has been recorded.
    pub fn flush(&mut self, stop: Stop) -> Result<()> {
        (self.pass, self.predicted_ns) = (None, 0.0);
        let Some(encoder) = self.encoder.take() else { return Ok(()) };
        let device = self.device.clone();
        // Whatever happens, the commands are submitted, so that what follows finds nothing half done.
        let rested = self.cap.as_ref().map_or(Ok(()), |cap| cap.rest(stop));
        for (buffer, bytes) in
            [(&self.uniforms.0, &mut self.uniforms.1), (&self.workgroups.0.buffer, &mut self.workgroups.1)]
        {
            if !bytes.is_empty() {
                device.queue.write_buffer(buffer, 0, bytes);
                bytes.clear();
            }
        }
        self.belt.finish();
        let started = Instant::now();
        let submission = device.submit(encoder.finish())?;
        self.submissions += 1;
        self.belt.recall();
        for (buffer, bytes, outcome) in self.mappings.drain(..) {
            buffer.map_async(wgpu::MapMode::Read, ..bytes, move |result| _ = outcome.set(result.is_ok()));
        }
        self.in_flight.push_back(submission);
        rested?;
        let allowed = if self.cap.is_some() { 0 } else { MOST_IN_FLIGHT };
        while self.in_flight.len() > allowed {
            self.in_flight[0].wait(&device, stop)?;
            self.in_flight.pop_front();
        }
        self.cap.iter().for_each(|cap| cap.charge(started.elapsed()));
        Ok(())
    }

    /// Whether all that was recorded has been submitted.
    pub fn is_empty(&self) -> bool {
        self.encoder.is_none()
    }

    /// The latest submission, unless it is known to have ended.
    pub fn latest(&self) -> Option<Submission> {
        self.in_flight.back().cloned()
    }
}

impl Cap {
    pub fn new(share: f64) -> Cap {
        Cap { share, rests_until: Mutex::new(Instant::now()) }
    }

    fn rest(&self, stop: Stop) -> Result<()> {
        loop {
            let left = lock(&self.rests_until).saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Ok(());
            }
            stop().map_or(Ok(()), Err)?;
            std::thread::sleep(left.min(Duration::from_millis(2)));
        }
    }

    fn charge(&self, busy: Duration) {
        let mut until = lock(&self.rests_until);
        *until = (*until).max(Instant::now()) + busy.mul_f64(1.0 / self.share - 1.0);
    }
}
