//! A GPU's copies of the states. The committed value is the host's, but a copy that still equals it is
//! not sent again, and only what a run has changed comes back.

use std::ops::Range;
use std::sync::Mutex;

use tegula_plan::{Action, BufferId, Home, NodeId, Phase, Schedule, View};

use super::arena::Place;
use super::lock;

/// Changes that lie nearer than this are fetched as one, and so are all if there would be more than this many.
const LEAST_GAP: u64 = 16 << 10;
const MOST_PARTS: usize = 32;

pub(super) struct Mirrors {
    /// For each state that is kept, the buffer that a run finds it in, and the one that it is left in.
    kept: Vec<[BufferId; 2]>,
    /// For each node, whether it is the upload of one of those.
    uploads: Vec<bool>,
    /// The generation of the states that they equal.
    equal: Option<u64>,
    /// Whether that is the one that this run started from.
    are_current: bool,
    /// Each buffer of a state that is updated in place, and ranges of it that hold all that the run has saved.
    changed: Vec<(BufferId, Mutex<Vec<Range<u64>>>)>,
}

/// What a phase does to a state's buffer.
#[derive(Clone, Default)]
struct Uses {
    /// Each upload, and the buffer that it fills.
    uploads: Vec<(NodeId, BufferId)>,
    /// Each download, as a view of the buffer that it reads.
    downloads: Vec<View>,
    /// Whether anything else may write to it.
    others: bool,
}

fn uses(schedule: &Schedule, phase: &Phase) -> Vec<Uses> {
    let mut uses = vec![Uses::default(); schedule.buffers.len()];
    let on_gpu = |view: &View| matches!(schedule.buffers[view.buffer as usize].home, Home::Gpu { .. });
    let mut next_outermost = 1;
    for (node, action) in (0..).zip(&phase.actions) {
        let is_outermost = node == next_outermost;
        next_outermost = if is_outermost { phase.next[node as usize] } else { next_outermost };
        match action {
            Action::Move { from, to, mirrors: true } if is_outermost && on_gpu(from) != on_gpu(to) => {
                uses[from.buffer as usize].uploads.push((node, to.buffer));
                uses[to.buffer as usize].downloads.push(*from);
            }
            Action::Move { to, .. } | Action::Copy { to, .. } => uses[to.buffer as usize].others = true,
            Action::Save(_) | Action::Assert { .. } | Action::When { .. } => {}
            _ => phase.buffers(action).into_iter().for_each(|buffer| uses[buffer as usize].others = true),
        }
    }
    uses
}

impl Mirrors {
    pub fn new(schedule: &Schedule, phase: &Phase) -> Mirrors {
        let (buffers, uses) = (&schedule.buffers, uses(schedule, phase));
        let uploads = vec![false; phase.actions.len()];
        let mut mirrors =
            Mirrors { kept: Vec::new(), uploads, equal: None, are_current: false, changed: Vec::new() };
        for (id, buffer) in buffers.iter().enumerate() {
            let Home::State(state) = buffer.home else { continue };
            let next = buffers.iter().position(|other| other.home == Home::NextState(state));
            mirrors.changed.extend(next.is_none().then(|| (id as BufferId, Mutex::default())));
            let Some(&(_, found_in)) = uses[id].uploads.first() else { continue };
            let is_whole = |view: &View| schedule.sizes[view.bytes as usize] == (buffer.bytes as i64).into();
            let gpu = |buffer: BufferId| buffers[buffer as usize].home.gpu();
            // All that the run leaves in the state has to have come from one buffer on the same GPU.
            let written = &uses[next.unwrap_or(id)];
            let is_also_updated = next.is_some() && (uses[id].others || !uses[id].downloads.is_empty());
            let left_in = match &written.downloads[..] {
                _ if written.others || is_also_updated => continue,
                _ if uses[id].uploads.iter().any(|upload| upload.1 != found_in) => continue,
                all if next.is_none() && all.iter().all(|view| view.buffer == found_in) => found_in,
                [only] if next.is_some() && is_whole(only) && gpu(only.buffer) == gpu(found_in) => {
                    only.buffer
                }
                _ => continue,
            };
            mirrors.kept.push([found_in, left_in]);
            uses[id].uploads.iter().for_each(|&(node, _)| mirrors.uploads[node as usize] = true);
        }
        mirrors
    }

    /// Whether a buffer's bytes must last from one run to the next.
    pub fn keeps(&self, buffer: BufferId) -> bool {
        self.kept.as_flattened().contains(&buffer)
    }

    /// `generation` counts the changes to the states, of which a run that succeeds is one.
    pub fn begin(&mut self, generation: u64) {
        self.are_current = self.equal.take() == Some(generation);
        self.changed.iter().for_each(|(_, ranges)| lock(ranges).clear());
    }

    pub fn commit(&mut self, generation: u64, places: &mut [Option<Place>]) {
        self.kept.iter().for_each(|&[found_in, left_in]| places.swap(found_in as usize, left_in as usize));
        self.equal = Some(generation + 1);
    }

    /// Whether a node would send what the GPU has.
    pub fn is_needless(&self, node: NodeId) -> bool {
        self.are_current && self.uploads[node as usize]
    }

    /// Notes bytes of a buffer that are being saved, which comes before any change to them reaches the host.
    pub fn note(&self, buffer: BufferId, saved: Range<u64>) {
        let Some((_, ranges)) = self.changed.iter().find(|(id, _)| *id == buffer) else { return };
        let ranges = &mut *lock(ranges);
        if !ranges.iter().rev().any(|known| known.start <= saved.start && saved.end <= known.end) {
            add(ranges, saved);
        }
    }

    /// The parts of some bytes of a buffer on the host that a GPU's copy may differ in, counted from `offset`.
    pub fn stale_parts(&self, buffer: BufferId, offset: u64, bytes: u64) -> Vec<Range<u64>> {
        let Some((_, ranges)) = self.changed.iter().find(|(id, _)| *id == buffer) else {
            return std::iter::once(0..bytes).collect();
        };
        let within = |range: &Range<u64>| {
            range.start.saturating_sub(offset)..range.end.saturating_sub(offset).min(bytes)
        };
        lock(ranges).iter().map(within).filter(|part| !part.is_empty()).collect()
    }
}

/// Keeps the ranges few and apart.
fn add(ranges: &mut Vec<Range<u64>>, mut new: Range<u64>) {
    let (joins_all, given) = (ranges.len() >= MOST_PARTS, new.clone());
    let is_near =
        |range: &mut Range<u64>| range.start <= given.end + LEAST_GAP && given.start <= range.end + LEAST_GAP;
    for range in ranges.extract_if(.., |range| joins_all || is_near(range)) {
        new = new.start.min(range.start)..new.end.max(range.end);
    }
    ranges.push(new);
}
