//! Votes among the copies of a `@redundant` result, and the flipped bit that rehearses one.

use std::ops::Range;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use tegula_plan::{Action, NodeId, View, Vote};

use super::Frame;
use crate::error::{Error, ErrorKind};

/// Copies are compared in blocks of this many bytes, and only a block that differs byte by byte.
const BLOCK: usize = 256;

/// How many more steps run before one has a bit of its result flipped. Every frame shares the count.
#[derive(Clone)]
pub(crate) struct Flip(Arc<AtomicI64>);

impl Flip {
    pub fn after(steps: u64) -> Flip {
        Flip(Arc::new(AtomicI64::new(steps.try_into().unwrap_or(i64::MAX))))
    }

    /// Until it has happened, runs keep to one thread, so that steps end in one order.
    pub fn is_pending(&self) -> bool {
        self.0.load(Relaxed) >= 0
    }
}

impl Frame {
    /// Gives each byte of these tiles the value that more than half of the copies have.
    #[inline(never)]
    pub(super) fn vote(&self, node: NodeId, vote: &Vote, tiles: Range<i64>) {
        let span = self.bytes_of_tiles(&vote.to, tiles);
        // SAFETY: every copy is as long as `to`, and the steps that wrote them have finished.
        let copy =
            |view: &View| unsafe { slice::from_raw_parts(self.address(view).add(span.start), span.len()) };
        // SAFETY: no other step is using `to`, and no copy overlaps it.
        let to = unsafe { slice::from_raw_parts_mut(self.address(&vote.to).add(span.start), span.len()) };
        to.copy_from_slice(copy(&vote.copies[0]));

        let (mut outvoted, mut tied) = (false, false);
        for (block, first) in to.chunks_mut(BLOCK).zip((0..).step_by(BLOCK)) {
            if vote.copies[1..].iter().all(|view| copy(view)[first..].starts_with(block)) {
                continue;
            }
            outvoted = true;
            for (byte, at) in block.iter_mut().zip(first..) {
                let ballots = || vote.copies.iter().map(|view| copy(view)[at]);
                let wins =
                    |value: &u8| 2 * ballots().filter(|other| other == value).count() > vote.copies.len();
                match ballots().find(wins) {
                    Some(value) => *byte = value,
                    None => tied = true,
                }
            }
        }
        if outvoted && !vote.padded {
            let (name, count) = (&self.phase().nodes[node as usize].name, vote.copies.len());
            let error = |outcome: &str| {
                Error::new(ErrorKind::Vote, format!("the {count} copies of `{name}` disagree, and {outcome}"))
            };
            if tied {
                self.fail(node, error("no value has a majority"))
            } else {
                self.warn(node, error("the majority's value was taken"))
            }
        }
    }

    /// Counts a node that has just been run whole, and flips a high bit of its last element if it is due.
    pub(super) fn rehearse_flip(&self, flip: &Flip, action: &Action) {
        let result = match action {
            Action::Kernel { buffers, .. } => buffers.last(),
            Action::Call { operands, .. } => operands.results.last().map(|result| &result.view),
            _ => None,
        };
        // Kernels and the undo log trust a loop's bounds and a save's positions to be in range.
        let phase = self.phase();
        let is_trusted = |view: &View| {
            let is_position = |action: &Action| matches!(action, Action::Save(save) if save.elements.is_some_and(|some| some.0.buffer == view.buffer));
            phase.actions.iter().any(is_position)
                || phase
                    .loops
                    .iter()
                    .any(|repeat| [repeat.start.buffer, repeat.end.buffer].contains(&view.buffer))
        };
        if let Some(view) =
            result.filter(|view| flip.is_pending() && self.bytes(view) > 0 && !is_trusted(view))
            && flip.0.fetch_sub(1, Relaxed) == 0
        {
            // SAFETY: the byte is in this step's result, which no other step may use until it is done.
            unsafe { *self.address(view).add(self.bytes(view) - 1) ^= 0x40 };
        }
    }
}
