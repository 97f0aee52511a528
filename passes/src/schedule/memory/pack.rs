//! Packs pieces that are each needed over a span of time into as few bytes as it can.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::schedule::Effort;
use crate::schedule::dice::Dice;

/// Needed from slot `start` up to, but not including, slot `end`.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub start: usize,
    pub end: usize,
    pub bytes: u64,
}

/// Above this many pairs of pieces that are needed at once, only the linear method is tried.
const MOST_PAIRS: usize = 2_000_000;

/// A gap to the lower bound that is not worth a search.
const NEGLIGIBLE_BYTES: u64 = 4096;

pub fn extent(pieces: &[Piece], offsets: &[u64]) -> u64 {
    pieces.iter().zip(offsets).map(|(piece, offset)| offset + piece.bytes).max().unwrap_or(0)
}

/// An offset for each piece, such that two that are needed at once do not overlap.
pub fn pack(pieces: &[Piece], effort: Effort) -> Vec<u64> {
    let bound = lower_bound(pieces);
    let mut best = in_time_order(pieces);
    if extent(pieces, &best) == bound {
        return best;
    }
    let Some(mut packer) = FirstFit::new(pieces) else { return best };
    let mut order: Vec<usize> = (0..pieces.len()).collect();
    order.sort_by_key(|&at| Reverse(pieces[at].bytes));
    let work = if effort == Effort::High { 1_000_000_000 } else { 50_000_000 };
    let rounds = (work / packer.size()).min(4 * pieces.len() * pieces.len()).max(1);
    let mut dice = Dice::new();
    for _ in 0..rounds {
        let offsets = packer.place(&order);
        if extent(pieces, &offsets) < extent(pieces, &best) {
            best.clone_from(&offsets);
        }
        let height = extent(pieces, &best);
        if height <= bound + (bound / 64).max(NEGLIGIBLE_BYTES) {
            break;
        }
        for position in 0..order.len() {
            let at = order[position];
            if offsets[at] + pieces[at].bytes >= height {
                order[dice.below(position + 1)..=position].rotate_right(1);
            }
        }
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

/// Puts pieces, in a given order, each at the lowest offset that is free throughout its span.
struct FirstFit<'a> {
    pieces: &'a [Piece],
    /// For each piece, those that are needed at the same time.
    neighbours: Vec<Vec<u32>>,
}

impl<'a> FirstFit<'a> {
    fn new(pieces: &'a [Piece]) -> Option<FirstFit<'a>> {
        let mut order: Vec<usize> = (0..pieces.len()).collect();
        order.sort_by_key(|&at| pieces[at].start);
        let meeting = |position: usize| {
            let later = &order[position + 1..];
            &later[..later.partition_point(|&other| pieces[other].start < pieces[order[position]].end)]
        };
        if (0..order.len()).map(|position| meeting(position).len()).sum::<usize>() > MOST_PAIRS {
            return None;
        }
        let mut neighbours = vec![Vec::new(); pieces.len()];
        for (position, &at) in order.iter().enumerate() {
            for &other in meeting(position) {
                neighbours[at].push(other as u32);
                neighbours[other].push(at as u32);
            }
        }
        Some(FirstFit { pieces, neighbours })
    }

    fn size(&self) -> usize {
        self.neighbours.iter().map(|neighbours| 1 + neighbours.len()).sum()
    }

    fn place(&mut self, order: &[usize]) -> Vec<u64> {
        let mut offsets = vec![u64::MAX; self.pieces.len()];
        let mut taken = Vec::new();
        for &at in order {
            taken.clear();
            let placed = self.neighbours[at].iter().map(|&other| (offsets[other as usize], other));
            taken.extend(placed.filter(|&(offset, _)| offset != u64::MAX));
            taken.sort_unstable_by_key(|&(offset, _)| offset);
            let mut lowest = 0;
            for &(offset, other) in &taken {
                if offset >= lowest + self.pieces[at].bytes {
                    break;
                }
                lowest = lowest.max(offset + self.pieces[other as usize].bytes);
            }
            offsets[at] = lowest;
        }
        offsets
    }
}
