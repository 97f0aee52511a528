//! What the GPU nodes of a frame do.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tegula_plan::{Action, BufferId, Home, NodeId, Swap, View};
use wgpu::BufferUsages;

use super::arena::Place;
use super::commands::{Cap, Commands};
use super::device::{Device, Stop};
use super::lend::Loans;
use super::lock;
use super::mirror::Mirrors;
use super::session::{Operand, Running, Session};
use super::transfer::Download;
use crate::error::Result;
use crate::frame::Frame;
use crate::runtime::Runtime;

pub(crate) struct Offload {
    runtime: Runtime,
    /// One for each GPU that the plan uses, and at least one.
    pub(super) gpus: Vec<Gpu>,
    /// For each buffer that is on a GPU.
    pub(super) places: Vec<Option<Place>>,
    pub(super) loans: Loans,
    pub(super) mirrors: Mirrors,
    nodes: Vec<Duties>,
}

pub(super) struct Gpu {
    planned: u32,
    pub device: Arc<Device>,
    pub session: Mutex<Session>,
}

#[derive(Default)]
struct Duties {
    /// Whether its commands wait for the next node's, to be submitted with them.
    holds: bool,
    /// The downloads that wait for this node alone, which it starts.
    sends: Vec<NodeId>,
    /// For one of those, once it has started.
    sent: Mutex<Option<Download>>,
}

impl Offload {
    /// Opens the GPUs that a frame's phase uses, and gets all that it keeps on them.
    pub(super) fn new(frame: &Frame, runtime: &Runtime) -> Result<Offload> {
        let (schedule, phase) = (frame.plan().schedule(), frame.phase());
        let dispatches = phase
            .actions
            .iter()
            .zip(&phase.nodes)
            .filter(|(action, _)| matches!(action, Action::Dispatch(_)));
        let holders = schedule.buffers.iter().filter_map(|buffer| buffer.home.gpu());
        let mut planned: Vec<u32> = dispatches.map(|(_, node)| node.device).chain(holders).collect();
        planned.sort_unstable();
        planned.dedup();
        if planned.is_empty() {
            planned.push(phase.nodes[0].device);
        }
        let (mut places, mirrors) = (vec![None; schedule.buffers.len()], Mirrors::new(schedule, phase));
        let mut open = |planned: u32| {
            let adapter = &schedule.devices[planned as usize].adapter;
            let is_alike = |other: &&tegula_plan::Device| other.kind == "gpu" && other.adapter == *adapter;
            let index = schedule.devices[..planned as usize].iter().filter(is_alike).count();
            let device = runtime.gpus().open(index, adapter.as_deref())?;
            let session = device.guard(|| Session::new(frame, &device, planned, &mirrors, &mut places))?;
            Ok(Gpu { planned, device, session: Mutex::new(session) })
        };
        let gpus: Vec<Gpu> = planned.into_iter().map(&mut open).collect::<Result<_>>()?;
        let loans = Loans::new(frame, gpus.len());
        Ok(Offload { runtime: runtime.clone(), gpus, places, loans, mirrors, nodes: duties(frame) })
    }

    /// Fails if a GPU has been lost.
    pub(super) fn check(&self) -> Result<()> {
        self.gpus.iter().try_for_each(|gpu| gpu.device.check())
    }

    pub(super) fn begin(&self, cap: Option<&Arc<Cap>>) {
        for gpu in &self.gpus {
            let session = &mut *lock(&gpu.session);
            session.stamps.clear();
            session.commands.cap = cap.cloned();
        }
    }

    /// Ends a run. It waits for the GPUs only if their buffers or their times are wanted, and only the
    /// loss of the application's buffers is an error: all else has reached the host by now.
    pub fn end(&self, frame: &Frame, failed: bool) -> Result<()> {
        if failed {
            self.nodes.iter().for_each(|node| *lock(&node.sent) = None);
        }
        let stop = || frame.interruption();
        let mut outcome = if failed { Ok(()) } else { self.repay(frame, &stop) };
        for gpu in &self.gpus {
            let Session { commands, stamps, .. } = &mut *lock(&gpu.session);
            let ended =
                gpu.device.guard(|| stamps.resolve(commands, &stop).and_then(|()| commands.flush(&stop)));
            if self.loans.are_open() {
                outcome = outcome.and(ended);
            }
        }
        outcome
    }

    /// The steps that the GPUs ran while tracing.
    pub fn times(&self) -> Vec<(NodeId, Range<Duration>)> {
        let submitted = |gpu: &Gpu| {
            let session = lock(&gpu.session);
            session.stamps.within(session.commands.submissions)
        };
        self.gpus.iter().flat_map(submitted).collect()
    }

    pub(super) fn gpu(&self, planned: u32) -> &Gpu {
        self.gpus.iter().find(|gpu| gpu.planned == planned).unwrap_or(&self.gpus[0])
    }

    /// The GPU that holds a buffer that is on one.
    fn holder(&self, frame: &Frame, buffer: BufferId) -> &Gpu {
        frame.plan().schedule().buffers[buffer as usize].home.gpu().map_or(&self.gpus[0], |at| self.gpu(at))
    }

    /// A buffer on a GPU has for its address the number of the buffer whose place it has now.
    fn place(&self, frame: &Frame, buffer: BufferId) -> Option<&Place> {
        let on_gpu = frame.plan().schedule().buffers[buffer as usize].home.gpu().is_some();
        self.places[if on_gpu { frame.start_of(buffer).addr() } else { buffer as usize }].as_ref()
    }

    pub(super) fn operand(&self, frame: &Frame, view: &View) -> Operand {
        match self.place(frame, view.buffer) {
            Some(place) => Operand::Gpu(place.part(frame.size(view.offset) as u64, frame.bytes(view) as u64)),
            None => {
                let start = NonNull::new(frame.address(view)).unwrap_or(NonNull::dangling());
                Operand::Host(NonNull::slice_from_raw_parts(start, frame.bytes(view)))
            }
        }
    }

    /// Does a dispatch, a move, or a loop that stays on a GPU.
    pub fn act(&self, frame: &Frame, node: NodeId) -> Result<()> {
        let (phase, stop) = (frame.phase(), &|| frame.interruption());
        let mut gpu = self.gpu(phase.nodes[node as usize].device);
        if let Action::Move { from, to, .. } = &phase.actions[node as usize] {
            let [source, sink] = [from, to].map(|view| self.holder(frame, view.buffer));
            match (self.operand(frame, from), self.operand(frame, to)) {
                (Operand::Gpu(from), Operand::Host(bytes)) => {
                    let parts = self.mirrors.stale_parts(to.buffer, frame.size(to.offset) as u64, from.bytes);
                    // SAFETY: see `Operand::Host`.
                    return self.fetch(source, node, &from, unsafe { &mut *bytes.as_ptr() }, &parts, stop);
                }
                (Operand::Gpu(from), Operand::Gpu(to)) if source.planned != sink.planned => {
                    let mut bytes = vec![0; from.bytes as usize];
                    self.fetch(
                        source,
                        node,
                        &from,
                        &mut bytes,
                        std::slice::from_ref(&(0..from.bytes)),
                        stop,
                    )?;
                    return self
                        .with(sink, frame, node, |session| session.commands.upload(&bytes, &to, stop));
                }
                _ => gpu = sink,
            }
        }
        match phase.actions[node as usize] {
            Action::Repeat(repeat) => {
                let repeat = &phase.loops[repeat as usize];
                let rounds = self.with(gpu, frame, node, |session| self.repeat(session, frame, repeat))?;
                frame.put_back(repeat, rounds);
                Ok(())
            }
            _ => self.with(gpu, frame, node, |session| self.record(session, frame, node)),
        }
    }

    /// Records a node's commands, and those of the downloads that it starts, and submits them if it should.
    fn with<T>(
        &self,
        gpu: &Gpu,
        frame: &Frame,
        node: NodeId,
        work: impl FnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let (duties, stop) = (&self.nodes[node as usize], &|| frame.interruption());
        let session = &mut *lock(&gpu.session);
        gpu.device.guard(|| {
            let outcome = work(session)?;
            for &download in &duties.sends {
                if let Action::Move { from, to, .. } = &frame.phase().actions[download as usize]
                    && let (Operand::Gpu(from), Operand::Host(_)) =
                        (self.operand(frame, from), self.operand(frame, to))
                    && is_staged(&from)
                {
                    *lock(&self.nodes[download as usize].sent) = Some(session.commands.send(&from, stop)?);
                }
            }
            if !duties.holds {
                session.commands.flush(stop)?;
            }
            Ok(outcome)
        })
    }

    /// Counts a step or a transfer, and says whether a fault is to be rehearsed before it.
    fn count(&self, device: &Device, is_transfer: bool) -> bool {
        let gpus = self.runtime.gpus();
        let counter = if is_transfer { &gpus.transfers } else { &gpus.steps };
        device.is_due(is_transfer, counter.fetch_add(1, Relaxed))
    }

    /// Records a dispatch, an upload, or a copy within one GPU.
    pub(super) fn record(&self, session: &mut Session, frame: &Frame, node: NodeId) -> Result<()> {
        let Session { commands, stamps, program } = session;
        let (action, planned) = (&frame.phase().actions[node as usize], &frame.phase().nodes[node as usize]);
        let stop = &|| frame.interruption();
        if self.count(&commands.device, planned.workers.is_empty()) {
            commands.flush(stop)?;
            commands.device.rehearse();
        }
        let record = |commands: &mut Commands| match action {
            _ if self.mirrors.is_needless(node) => Ok(()),
            Action::Dispatch(launch) => {
                let running = Running {
                    launch,
                    kernel: &frame.plan().0.parts.gpu_kernels[launch.kernel as usize],
                    pipelines: &program.pipelines[launch.kernel as usize],
                    dims: frame.dims(),
                    predicted_ns: planned.end_ns.saturating_sub(planned.start_ns) as f64,
                    stop,
                };
                running.record(
                    commands,
                    &launch.buffers.iter().map(|view| self.operand(frame, view)).collect::<Vec<_>>(),
                )
            }
            Action::Move { from, to, .. } => match (self.operand(frame, from), self.operand(frame, to)) {
                (Operand::Host(from), Operand::Gpu(to)) => {
                    // SAFETY: see `Operand::Host`.
                    commands.upload(unsafe { from.as_ref() }, &to, stop)
                }
                (Operand::Gpu(from), Operand::Gpu(to)) => commands.copy(&from, &to, stop),
                (_, Operand::Host(_)) => unreachable!("a download is waited for, not recorded"),
            },
            _ => Ok(()),
        };
        if frame.watch.tracing && frame.is_timed_by_gpu(node) {
            stamps.around(commands, node, || frame.watch.now(), stop, record)
        } else {
            record(commands)
        }
    }

    /// Does a download, of these parts of `from`. Other threads can record while it waits.
    fn fetch(
        &self,
        gpu: &Gpu,
        node: NodeId,
        from: &Place,
        to: &mut [u8],
        parts: &[Range<u64>],
        stop: Stop,
    ) -> Result<()> {
        if self.count(&gpu.device, true) {
            gpu.device.rehearse();
        }
        let mut sent = lock(&self.nodes[node as usize].sent).take();
        let place = |part: &Range<u64>| from.part(part.start, part.end - part.start);
        gpu.device.guard(|| {
            let (downloads, submission) = {
                let commands = &mut lock(&gpu.session).commands;
                let mut start = |from: Place| match sent.take() {
                    None if is_staged(&from) => commands.send(&from, stop).map(Some),
                    sent => Ok(sent),
                };
                let downloads = parts.iter().map(|part| start(place(part))).collect::<Result<Vec<_>>>()?;
                commands.flush(stop)?;
                (downloads, commands.latest())
            };
            for (part, download) in parts.iter().zip(downloads) {
                let to = &mut to[part.start as usize..part.end as usize];
                if let Some(download) = download {
                    let landing = download.receive(&gpu.device, submission.as_ref(), to, stop)?;
                    lock(&gpu.session).commands.recycle(landing);
                } else {
                    submission.as_ref().map_or(Ok(()), |submission| submission.wait(&gpu.device, stop))?;
                    lock(&gpu.session).commands.download(&place(part), to, stop)?;
                }
            }
            gpu.device.check()
        })
    }

    /// Notes a range of a state's buffer that the undo log is given.
    pub fn note_saved(&self, buffer: BufferId, saved: Range<u64>) {
        self.mirrors.note(buffer, saved);
    }

    /// Copies the current buffer of a loop's pair on a GPU to the next.
    pub fn copy_back(&self, frame: &Frame, swap: &Swap) -> Result<()> {
        let (gpu, bytes) = (self.holder(frame, swap.current), frame.size(swap.bytes) as u64);
        let [from, to] =
            [swap.current, swap.next].map(|id| self.place(frame, id).expect("it is on a GPU").part(0, bytes));
        gpu.device.guard(|| lock(&gpu.session).commands.copy(&from, &to, &|| frame.interruption()))
    }
}

impl Drop for Offload {
    fn drop(&mut self) {
        if self.runtime.gpus().is_inherited() {
            let sent = std::mem::take(&mut self.nodes);
            std::mem::forget((std::mem::take(&mut self.gpus), std::mem::take(&mut self.places), sent));
        }
    }
}

fn is_staged(place: &Place) -> bool {
    place.bytes > 0 && !place.allows(BufferUsages::MAP_READ)
}

fn duties(frame: &Frame) -> Vec<Duties> {
    let (phase, buffers) = (frame.phase(), &frame.plan().schedule().buffers);
    let holder = |view: &View| buffers[view.buffer as usize].home.gpu();
    // The GPU that a node only records commands for, and whether it is an upload.
    let records = |node: usize| match &phase.actions[node] {
        Action::Dispatch(_) => Some((phase.nodes[node].device, false)),
        Action::Move { from, to, .. } => holder(to).map(|gpu| (gpu, holder(from) != Some(gpu))),
        Action::Repeat(repeat) => phase.loops[*repeat as usize].gpu.map(|gpu| (gpu, false)),
        _ => None,
    };
    let mut nodes: Vec<Duties> = phase.nodes.iter().map(|_| Duties::default()).collect();
    for (node, action) in phase.actions.iter().enumerate() {
        if let Some((gpu, uploads)) = records(node) {
            // Uploads keep no order with the GPU's steps, so a step cannot count on one to submit for it.
            let next = records(phase.next[node] as usize);
            nodes[node].holds = next.is_some_and(|next| next.0 == gpu && (uploads || !next.1));
        } else if let (Action::Move { from, to, .. }, &[writer]) = (action, &phase.nodes[node].after[..])
            && !matches!(buffers[to.buffer as usize].home, Home::State(_))
            && matches!(phase.actions[writer as usize], Action::Dispatch(_))
            && holder(from) == Some(phase.nodes[writer as usize].device)
        {
            nodes[writer as usize].sends.push(node as NodeId);
        }
    }
    nodes
}
