//! Stacks pieces from the bottom up, and anneals over which goes first.

use std::cmp::Reverse;

use super::pack::{Piece, extent};
use crate::schedule::dice::Dice;

/// The rise in cost, as a fraction of the lower bound, that a first move usually gets away with.
const HEAT: f64 = 0.0007;

/// How many pieces are drawn in looking for one to exchange ranks with.
const DRAWS: usize = 100;

pub struct Skyline<'a> {
    pieces: &'a [Piece],
    by_start: Vec<usize>,
    /// Of the pieces that fit a ledge, the one of lowest rank takes it.
    ranks: Vec<usize>,
    offsets: Vec<u64>,
    /// The top of the stack in each slot.
    heights: Vec<u64>,
}

impl<'a> Skyline<'a> {
    pub fn new(pieces: &'a [Piece]) -> Skyline<'a> {
        let mut by_start: Vec<usize> = (0..pieces.len()).collect();
        by_start.sort_by_key(|&at| pieces[at].start);
        let slots = pieces.iter().map(|piece| piece.end).max().unwrap_or(0);
        let (ranks, offsets) = (vec![0; pieces.len()], vec![0; pieces.len()]);
        Skyline { pieces, by_start, ranks, offsets, heights: vec![0; slots] }
    }

    /// The offsets when pieces rank by `key`, highest first.
    pub fn stack_by<K: Ord>(&mut self, key: impl Fn(&Piece) -> K) -> Vec<u64> {
        let mut order = self.by_start.clone();
        order.sort_by_key(|&at| Reverse(key(&self.pieces[at])));
        order.into_iter().enumerate().for_each(|(rank, at)| self.ranks[at] = rank);
        self.stack();
        self.offsets.clone()
    }

    /// Again and again fills the lowest ledge, or raises it to its neighbour if nothing fits there.
    fn stack(&mut self) {
        // The first slot of each ledge and its height, and then a wall.
        let mut ledges = vec![(0, 0), (self.heights.len(), u64::MAX)];
        let entry = |&at: &usize| {
            (self.pieces[at].start as u32, self.pieces[at].end as u32, self.ranks[at] as u32, at as u32)
        };
        let mut left: Vec<_> = self.by_start.iter().map(entry).collect();
        while !left.is_empty() {
            let low = (0..ledges.len()).min_by_key(|&at| ledges[at].1).unwrap_or(0);
            let ((start, height), (end, next_height)) = (ledges[low], ledges[low + 1]);
            let first = left.partition_point(|piece| (piece.0 as usize) < start);
            let starting =
                left.iter().enumerate().skip(first).take_while(|(_, piece)| (piece.0 as usize) < end);
            let fitting = starting.filter(|(_, piece)| piece.1 as usize <= end);
            if let Some((chosen, _)) = fitting.min_by_key(|(_, piece)| piece.2) {
                let at = left.remove(chosen).3 as usize;
                let (piece, top) = (self.pieces[at], height + self.pieces[at].bytes);
                self.offsets[at] = height;
                self.heights[piece.start..piece.end].fill(top);
                let before = (start < piece.start).then_some((start, height));
                let after = (piece.end < end).then_some((piece.end, height));
                ledges.splice(low..=low, [before, Some((piece.start, top)), after].into_iter().flatten());
            } else {
                ledges[low].1 = ledges[..low].last().map_or(next_height, |ledge| ledge.1.min(next_height));
            }
            ledges.dedup_by_key(|ledge| ledge.1);
        }
    }

    /// The root mean square of how far the stack passes `bound`. Unlike its extent, this notices a move
    /// that lowers only one of several peaks.
    fn excess(&self, bound: u64) -> f64 {
        let over = self.heights.iter().map(|height| height.saturating_sub(bound) as f64 / bound as f64);
        (over.map(|over| over * over).sum::<f64>() / self.heights.len() as f64).sqrt()
    }

    /// The best offsets found in `moves` from the last stacking, or the first within `good_enough`.
    pub fn anneal(&mut self, moves: usize, bound: u64, good_enough: u64) -> Vec<u64> {
        let (pieces, mut dice) = (self.pieces, Dice::new(0));
        let mut current = (self.excess(bound), self.offsets.clone());
        let mut best = (extent(pieces, &self.offsets), self.offsets.clone());
        for left in (0..moves).rev() {
            if best.0 <= good_enough {
                break;
            }
            // An exchange can matter only if the piece of lower rank now lies below the other.
            let a = dice.below(pieces.len());
            let is_rival = |&b: &usize| {
                let meet = pieces[a].start < pieces[b].end && pieces[b].start < pieces[a].end;
                a != b && meet && (self.ranks[a] < self.ranks[b]) == (current.1[a] < current.1[b])
            };
            let Some(b) = (0..DRAWS).map(|_| dice.below(pieces.len())).find(is_rival) else { continue };
            self.ranks.swap(a, b);
            self.stack();
            let (height, excess) = (extent(pieces, &self.offsets), self.excess(bound));
            if height < best.0 {
                best = (height, self.offsets.clone());
            }
            if excess <= current.0 + HEAT * left as f64 / moves as f64 * dice.exponential() {
                current = (excess, self.offsets.clone());
            } else {
                self.ranks.swap(a, b);
            }
        }
        best.1
    }
}
