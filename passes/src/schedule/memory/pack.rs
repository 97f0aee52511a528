//! Packs pieces that are each needed over a span of time into as few bytes as it can.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::skyline::Skyline;
use crate::schedule::Effort;

/// Needed from slot `start` up to, but not including, slot `end`.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub start: usize,
    pub end: usize,
    pub bytes: u64,
}

/// Stacking takes up to quadratic time, so more pieces than this are only allocated in time order.
const MOST_STACKED: usize = 4096;

/// A gap to the lower bound that is not worth a search.
const NEGLIGIBLE_BYTES: u64 = 4096;

pub fn extent(pieces: &[Piece], offsets: &[u64]) -> u64 {
    pieces.iter().zip(offsets).map(|(piece, offset)| offset + piece.bytes).max().unwrap_or(0)
}

/// An offset for each piece, such that two that are needed at once do not overlap.
pub fn pack(pieces: &[Piece], effort: Effort) -> Vec<u64> {
    let bound = lower_bound(pieces);
    let mut best = in_time_order(pieces);
    let count = pieces.len();
    if extent(pieces, &best) == bound || count > MOST_STACKED {
        return best;
    }
    let mut offer = |offsets: Vec<u64>| {
        if extent(pieces, &offsets) < extent(pieces, &best) {
            best = offsets;
        }
        extent(pieces, &best)
    };
    let mut skyline = Skyline::new(pieces);
    offer(skyline.stack_by(|piece| (piece.bytes, piece.end - piece.start)));
    let height = offer(skyline.stack_by(|piece| (piece.end - piece.start, piece.bytes)));

    let (moves, good_enough) = match effort {
        Effort::Normal => {
            ((1_200_000 / count).min(count * count / 2), bound + (bound / 32).max(NEGLIGIBLE_BYTES))
        }
        Effort::High => ((20_000_000 / count).min(20 * count * count), bound),
    };
    // With less than two moves a piece, the search would find next to nothing.
    if height > good_enough && moves >= 2 * count {
        offer(skyline.anneal(moves, bound, good_enough));
    }
    best
}

/// The most bytes needed at once.
fn lower_bound(pieces: &[Piece]) -> u64 {
    let mut changes = vec![0i64; pieces.iter().map(|piece| piece.end + 1).max().unwrap_or(0)];
    for piece in pieces {
        changes[piece.start] += piece.bytes as i64;
        changes[piece.end] -= piece.bytes as i64;
    }
    changes.iter().fold((0, 0), |(live, peak), change| (live + change, peak.max(live + change))).1 as u64
}

/// What an allocator would do: each piece, when it is first needed, takes the smallest hole that fits.
fn in_time_order(pieces: &[Piece]) -> Vec<u64> {
    let events = pieces.iter().enumerate().flat_map(|(at, piece)| {
        [(piece.start, true, Reverse(piece.bytes), at), (piece.end, false, Reverse(0), at)]
    });
    let mut events: Vec<_> = events.collect();
    events.sort_unstable();
    let mut holes = Holes::default();
    holes.add(0, u64::MAX);
    let mut offsets = vec![0; pieces.len()];
    for (_, starts, _, at) in events {
        if starts {
            offsets[at] = holes.take(pieces[at].bytes);
        } else {
            holes.free(offsets[at], offsets[at] + pieces[at].bytes);
        }
    }
    offsets
}

#[derive(Default)]
struct Holes {
    ends: BTreeMap<u64, u64>,
    by_length: BTreeSet<(u64, u64)>,
}

impl Holes {
    fn add(&mut self, start: u64, end: u64) {
        if start < end {
            self.ends.insert(start, end);
            self.by_length.insert((end - start, start));
        }
    }

    /// Removes the hole at `start`, if there is one, and gives its end.
    fn remove(&mut self, start: u64) -> Option<u64> {
        self.ends.remove(&start).inspect(|end| _ = self.by_length.remove(&(end - start, start)))
    }

    fn take(&mut self, bytes: u64) -> u64 {
        let &(length, start) = self.by_length.range((bytes, 0)..).next().expect("the last hole has no end");
        self.remove(start);
        self.add(start + bytes, start + length);
        start
    }

    fn free(&mut self, start: u64, end: u64) {
        let below = self.ends.range(..start).next_back().filter(|hole| *hole.1 == start).map(|hole| *hole.0);
        below.map(|below| self.remove(below));
        let end = self.remove(end).unwrap_or(end);
        self.add(below.unwrap_or(start), end);
    }
}
