//! The memory of one run in flight, and what each kind of node does to it.

mod control;
mod externs;
mod offloaded;
mod spans;
mod undo;
mod vote;
mod watch;

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};

use tegula_plan::{Action, Home, NodeId, Phase, SizeId, View};

use crate::binding::dims_at_bounds;
use crate::call::Task;
use crate::cpu::Kernel;
use crate::error::{Error, ErrorKind, Result};
use crate::executor::Work;
use crate::gpu::Offload;
use crate::journal::Journal;
use crate::memory::Pages;
use crate::plan::{Plan, Stage};
use crate::stream::Pass;
use control::Counter;
use undo::UndoLog;
pub(crate) use vote::Flip;
pub use watch::Event;
use watch::Watch;

/// A copy is cut into tiles of this many bytes.
pub(crate) const COPY_TILE: i64 = 32 << 10;

/// Every tile of a node.
const ALL: Range<i64> = 0..i64::MAX;

const MOST_WARNINGS: usize = 64;

/// How the executor's units of a node map to its tiles.
#[derive(Clone, Copy)]
pub(crate) struct Cut {
    pub tiles_per_unit: i64,
    /// The most tiles between two looks at the time-out and the cancel token.
    pub tiles_per_check: i64,
    /// Whether one thread runs the blocks that it owns, with no counting.
    pub alone: bool,
}

impl Cut {
    pub const WHOLE: Cut = Cut { tiles_per_unit: i64::MAX, tiles_per_check: i64::MAX, alone: false };
}

pub(crate) struct Frame {
    plan: Plan,
    stage: Stage,
    /// Of each buffer. Loops exchange some while other steps run.
    addresses: Box<[AtomicPtr<u8>]>,
    dims: Vec<i64>,
    sizes: Vec<i64>,
    shapes: Vec<Vec<usize>>,
    /// The arena, and then for each lane its scratch and its kernels' `buffers` argument.
    pages: Pages,
    lane_starts: Box<[u64]>,
    _prepared: Arc<Pages>,
    tasks: Vec<Option<Task>>,
    /// The tasks that are called with no body to fall back on.
    required: Vec<u32>,
    counters: Box<[Counter]>,
    undo: UndoLog,
    pub cuts: Box<[Cut]>,
    pub watch: Watch,
    pub offload: Option<Box<Offload>>,
    pub journal: Option<Box<Journal>>,
    /// Whether a run that loses its GPU is not over, but starts again in another frame.
    pub starts_again: bool,
    /// Of the states that it is attached to: it differs whenever their values may.
    pub generation: AtomicU64,
    /// Once this is set, nodes do nothing but lead to the end.
    failed: AtomicBool,
    notes: Mutex<Notes>,
}

/// What went wrong in a run, with the node that it went wrong at.
#[derive(Default)]
struct Notes {
    failure: Option<(NodeId, Error)>,
    warnings: Vec<(NodeId, Error)>,
}

impl Frame {
    /// A frame for up to `lanes` threads, with per-run dims at their bounds.
    pub fn new(plan: &Plan, stage: Stage, prepared: Arc<Pages>, lanes: usize) -> Result<Frame> {
        let (parts, phase) = (&plan.0.parts, plan.phase(stage));
        let (mut most_buffers, mut required) = (0, Vec::new());
        for action in &phase.actions {
            match action {
                Action::Kernel { buffers, .. } => most_buffers = most_buffers.max(buffers.len() as u64),
                Action::Call { task, fallback: None, .. } if !required.contains(task) => required.push(*task),
                _ => {}
            }
        }
        // Two lines apart, because prefetchers fetch lines in pairs.
        let apart = |bytes: u64| bytes.next_multiple_of(128);
        let lane_bytes = apart(apart(phase.scratch_bytes) + 8 * most_buffers);
        let lane_start = |lane: usize| apart(phase.arena_bytes).saturating_add(lane as u64 * lane_bytes);
        let pages = Pages::touched(lane_start(lanes), "temporaries")?;

        let address = |(id, buffer): (usize, &tegula_plan::Buffer)| match buffer.home {
            Home::Temp(offset) => pages.at(offset),
            Home::Prepared(offset) => prepared.at(offset),
            Home::Constant(offset) => parts.constants.wrapping_add(offset as usize).cast_mut(),
            Home::Weight(weight) => parts.weights[weight as usize].cast_mut(),
            Home::Gpu { .. } | Home::Resident { .. } => std::ptr::without_provenance_mut(id),
            Home::Input(_) | Home::Output(_) | Home::State(_) | Home::NextState(_) => std::ptr::null_mut(),
        };
        let schedule = plan.schedule();
        let mut frame = Frame {
            plan: plan.clone(),
            stage,
            addresses: schedule.buffers.iter().enumerate().map(address).map(AtomicPtr::new).collect(),
            dims: dims_at_bounds(&schedule.dims),
            sizes: vec![0; schedule.sizes.len()],
            shapes: schedule.shapes.iter().map(|shape| vec![0; shape.len()]).collect(),
            lane_starts: (0..lanes).map(lane_start).collect(),
            pages,
            _prepared: prepared,
            tasks: vec![None; schedule.tasks.len()],
            required,
            counters: phase.loops.iter().map(|_| Counter::default()).collect(),
            undo: UndoLog::new(phase.undo_bytes)?,
            cuts: vec![Cut::WHOLE; phase.actions.len()].into(),
            watch: Watch::new(phase, lanes),
            offload: None,
            journal: None,
            starts_again: false,
            generation: AtomicU64::new(0),
            failed: AtomicBool::new(false),
            notes: Mutex::default(),
        };
        frame.measure();
        Ok(frame)
    }

    #[inline]
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    #[inline]
    pub fn phase(&self) -> &Phase {
        self.plan.phase(self.stage)
    }

    pub fn lanes(&self) -> usize {
        self.lane_starts.len()
    }

    /// Says whether they differ from the dims that it had.
    #[inline]
    pub fn set_dims(&mut self, dims: &[i64]) -> bool {
        let changed = !dims.is_empty() && self.dims != dims;
        if changed {
            self.dims.copy_from_slice(dims);
            self.measure();
        }
        changed
    }

    fn measure(&mut self) {
        let schedule = self.plan.schedule();
        self.sizes.iter_mut().zip(&schedule.sizes).for_each(|(value, size)| *value = size.eval(&self.dims));
        for (shape, sizes) in self.shapes.iter_mut().zip(&schedule.shapes) {
            shape
                .iter_mut()
                .zip(sizes)
                .for_each(|(extent, &size)| *extent = self.sizes[size as usize] as usize);
        }
    }

    #[inline]
    pub fn set_address(&self, buffer: u32, address: *mut u8) {
        self.addresses[buffer as usize].store(address, Relaxed);
    }

    #[inline]
    pub fn size(&self, size: SizeId) -> i64 {
        self.sizes[size as usize]
    }

    #[inline]
    pub fn start_of(&self, buffer: u32) -> *mut u8 {
        self.addresses[buffer as usize].load(Relaxed)
    }

    #[inline]
    pub fn address(&self, view: &View) -> *mut u8 {
        self.start_of(view.buffer).wrapping_add(self.size(view.offset) as usize)
    }

    #[inline]
    pub fn bytes(&self, view: &View) -> usize {
        self.size(view.bytes) as usize
    }

    #[inline]
    pub fn shape(&self, shape: u32) -> &[usize] {
        &self.shapes[shape as usize]
    }

    /// How many tiles a node has in this run, if it is of a kind that has any.
    pub fn tiles(&self, action: &Action) -> Option<i64> {
        match action {
            Action::Kernel { tiles, .. } => Some(self.size(*tiles).max(0)),
            Action::Copy { from, .. } => Some((self.size(from.bytes) + COPY_TILE - 1) / COPY_TILE),
            Action::Vote(vote) => Some((self.size(vote.to.bytes) + COPY_TILE - 1) / COPY_TILE),
            _ => None,
        }
    }

    /// Gets ready for a run. While `sampling`, it times each node.
    #[inline]
    pub fn begin(&mut self, sampling: bool) -> Result<()> {
        if let Some(name) = self.lacks() {
            let message =
                format!("extern task `{name}` has no body, and the application has not supplied it");
            return Err(Error::new(ErrorKind::Extern, message));
        }
        self.watch.begin(&self.plan, sampling);
        Ok(())
    }

    /// Ends a run that every thread has left: moves out its warnings, and undoes it if it failed.
    #[inline]
    pub fn finish(&mut self, warnings: &mut Vec<Error>) -> Result<()> {
        if let Some(Err(error)) = self.offload.as_ref().map(|gpus| gpus.end(self, self.failed.load(Relaxed)))
        {
            self.fail(NodeId::MAX, error);
        }
        let notes = self.notes.get_mut().unwrap_or_else(PoisonError::into_inner);
        if !notes.warnings.is_empty() {
            warnings.extend(notes.warnings.drain(..).map(|(_, warning)| warning));
        }
        *self.failed.get_mut() = false;
        self.watch.spans.end();
        let is_lost = |(_, error): &(NodeId, Error)| error.kind() == ErrorKind::Device;
        let pass = self
            .watch
            .pass
            .as_ref()
            .filter(|_| !(self.starts_again && notes.failure.as_ref().is_some_and(is_lost)));
        if pass.is_some_and(|pass| !pass.settle(notes.failure.is_none())) {
            notes.failure.get_or_insert_with(|| (0, watch::overtaken()));
        }
        let Some((_, error)) = notes.failure.take() else {
            self.undo.clear();
            return Ok(());
        };
        // SAFETY: what was saved is part of the states, which are attached until the run is over.
        unsafe { self.undo.restore() };
        pass.into_iter().for_each(Pass::end);
        Err(error)
    }

    /// Of several failures, the run reports the first in the schedule.
    #[cold]
    pub fn fail(&self, node: NodeId, error: Error) {
        let mut notes = self.notes.lock().unwrap_or_else(PoisonError::into_inner);
        if notes.failure.as_ref().is_none_or(|(first, _)| node < *first) {
            notes.failure = Some((node, error));
        }
        self.failed.store(true, Relaxed);
    }

    #[cold]
    pub fn warn(&self, node: NodeId, warning: Error) {
        let warnings = &mut self.notes.lock().unwrap_or_else(PoisonError::into_inner).warnings;
        let is_new = warnings.iter().all(|(at, known)| (*at, known.kind()) != (node, warning.kind()));
        if is_new && warnings.len() < MOST_WARNINGS {
            warnings.push((node, warning));
        }
    }

    /// Runs the whole phase on this thread, in the schedule's order.
    #[inline]
    pub fn run_alone(&self) {
        self.run_from(1, None, 0);
    }

    /// Runs a node and the blocks that it owns on this thread.
    #[inline]
    pub fn run_whole(&self, node: NodeId, lane: usize) {
        self.run_from(node, Some(node), lane);
    }

    /// Runs nodes in order, until one gives the exit `until`.
    fn run_from(&self, mut node: NodeId, until: Option<NodeId>, lane: usize) {
        let phase = self.phase();
        let is_plain = until.is_none() && !self.watch.is_active() && self.journal.is_none();
        loop {
            if is_plain && matches!(phase.actions[node as usize], Action::Call { .. }) {
                node = self.call_in_a_row(phase, node);
            }
            match self.step(phase, node, ALL, lane) {
                Some(exit) if Some(exit) != until => node = phase.next[exit as usize],
                _ => return,
            }
        }
    }

    #[inline(always)]
    fn step(&self, phase: &Phase, node: NodeId, tiles: Range<i64>, lane: usize) -> Option<NodeId> {
        if self.watch.is_active() {
            self.act_watched(node, tiles, lane)
        } else {
            self.act(phase, node, tiles, lane)
        }
    }

    /// Does a node, or those of `tiles` that it has, and gives its exit.
    #[inline(always)]
    fn act(&self, phase: &Phase, node: NodeId, tiles: Range<i64>, lane: usize) -> Option<NodeId> {
        let failed = self.failed.load(Relaxed);
        let looped = |repeat: &u32| (&phase.loops[*repeat as usize], &self.counters[*repeat as usize]);
        match &phase.actions[node as usize] {
            Action::Finish => return None,
            Action::End(owner) => return Some(*owner),
            Action::Tested { repeat, condition } => {
                let passed =
                    !failed && self.decide(looped(repeat).0.node, self.is_true(condition).into()) != 0;
                return Some(self.after_test(looped(repeat), passed));
            }
            Action::Round(repeat) => return Some(self.after_round(looped(repeat), !failed)),
            _ if failed => {}
            Action::Kernel { entry, tiles: all, buffers } => {
                self.launch(*entry, buffers, tiles.start..tiles.end.min(self.size(*all)), lane);
            }
            Action::Copy { from, to } => self.copy(from, to, tiles),
            Action::Dispatch(_) | Action::Move { .. } => self.offload(node),
            Action::Save(save) => self.save(node, save),
            Action::Vote(vote) => self.vote(node, vote, tiles),
            Action::Call { task, fallback, operands } => {
                let call = || self.call(node, *task, operands, *fallback);
                return Some(match &self.journal {
                    Some(journal) => journal.call(self, node, operands, *fallback, call),
                    None => call(),
                });
            }
            Action::Assert { condition, message } if !self.is_true(condition) => {
                self.fail(
                    node,
                    Error::new(ErrorKind::Assert, &self.plan.schedule().messages[*message as usize]),
                );
            }
            Action::When { condition, then, otherwise } => {
                return Some(if self.decide(node, self.is_true(condition).into()) != 0 {
                    *then
                } else {
                    *otherwise
                });
            }
            Action::Repeat(repeat) if looped(repeat).0.gpu.is_some() => self.offload(node),
            Action::Repeat(repeat) => return Some(self.start_loop(looped(repeat))),
            Action::Begin | Action::Nothing | Action::Assert { .. } => {}
        }
        Some(node)
    }

    #[inline]
    fn is_true(&self, condition: &View) -> bool {
        // SAFETY: the view holds a byte, which the step that wrote it has finished with.
        unsafe { self.address(condition).read() != 0 }
    }

    #[inline]
    fn launch(&self, entry: u32, buffers: &[View], tiles: Range<i64>, lane: usize) {
        if tiles.is_empty() {
            return;
        }
        let scratch = self.pages.at(self.lane_starts[lane]);
        let table =
            scratch.wrapping_add(self.phase().scratch_bytes.next_multiple_of(128) as usize).cast::<*mut u8>();
        for (at, view) in buffers.iter().enumerate() {
            // SAFETY: the lane's table has room for any kernel's buffers, and only this thread uses it.
            unsafe { table.add(at).write(self.address(view)) };
        }
        // SAFETY: whoever loaded the plan vouched that a kernel for this CPU starts here, and that its
        // schedule lets no other step write what it reads, or use what it writes.
        unsafe {
            let kernel: Kernel = std::mem::transmute(self.plan.0.parts.code.as_ptr().add(entry as usize));
            kernel(table, self.dims.as_ptr(), scratch, tiles.start, tiles.end);
        }
    }

    fn bytes_of_tiles(&self, view: &View, tiles: Range<i64>) -> Range<usize> {
        let byte = |tile: i64| tile.saturating_mul(COPY_TILE).min(self.size(view.bytes)) as usize;
        byte(tiles.start)..byte(tiles.end)
    }

    fn copy(&self, from: &View, to: &View, tiles: Range<i64>) {
        let Range { start, end } = self.bytes_of_tiles(from, tiles);
        // SAFETY: the views are equally long and do not overlap, and no other step is using `to`.
        unsafe {
            self.address(to).add(start).copy_from_nonoverlapping(self.address(from).add(start), end - start)
        };
    }
}

impl Work for Frame {
    fn run(&self, node: NodeId, units: Range<u32>, lane: usize) -> Option<NodeId> {
        let cut = self.cuts[node as usize];
        if cut.alone {
            self.run_whole(node, lane);
            return Some(node);
        }
        let tile = |unit: u32| i64::from(unit).saturating_mul(cut.tiles_per_unit);
        self.step(self.phase(), node, tile(units.start)..tile(units.end), lane)
    }
}
