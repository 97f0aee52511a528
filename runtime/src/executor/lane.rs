//! What one thread has waiting: tickets, and the rest of the share that it is working on.

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicBool, AtomicU32, AtomicU64};

const UNIT_BITS: u32 = 20;
pub(crate) const MOST_UNITS: u32 = (1 << UNIT_BITS) - 1;
pub(crate) const MOST_NODES: usize = 1 << (64 - 2 * UNIT_BITS);

pub(super) struct Lane {
    pub tickets: RankSet,
    pub share: CachePadded<SharedRange>,
    /// Whether its thread is working on this job.
    pub attended: CachePadded<AtomicBool>,
    /// The NUMA node that its thread was last on.
    pub node: AtomicU32,
}

impl Lane {
    pub fn new(nodes: usize) -> Lane {
        Lane {
            tickets: RankSet::new(nodes),
            share: CachePadded::new(SharedRange(AtomicU64::new(0))),
            attended: CachePadded::new(AtomicBool::new(false)),
            node: AtomicU32::new(0),
        }
    }
}

/// A set of small numbers that gives up its least first, with no lock and no allocation.
///
/// It is a bit for each number, under a summary with a bit for each word that may not be zero.
pub(super) struct RankSet {
    /// The summary and then the words, on cache lines of their own.
    lines: Box<[CachePadded<[AtomicU64; LINE]>]>,
    summary_words: usize,
}

const LINE: usize = 16;

impl RankSet {
    fn new(count: usize) -> RankSet {
        let words = count.div_ceil(64);
        let summary_words = words.div_ceil(64);
        let line = |_| CachePadded::new(std::array::from_fn(|_| AtomicU64::new(0)));
        RankSet { lines: (0..(summary_words + words).div_ceil(LINE)).map(line).collect(), summary_words }
    }

    fn cell(&self, at: usize) -> &AtomicU64 {
        &self.lines[at / LINE][at % LINE]
    }

    fn word(&self, word: usize) -> &AtomicU64 {
        self.cell(self.summary_words + word)
    }

    pub fn insert(&self, rank: u32) {
        let word = rank as usize / 64;
        if self.word(word).fetch_or(1 << (rank % 64), AcqRel) == 0 {
            self.cell(word / 64).fetch_or(1 << (word % 64), AcqRel);
        }
    }

    /// Says whether this thread was the one to remove it.
    pub fn remove(&self, rank: u32) -> bool {
        let bit = 1 << (rank % 64);
        self.word(rank as usize / 64).fetch_and(!bit, AcqRel) & bit != 0
    }

    pub fn least(&self) -> Option<u32> {
        for at in 0..self.summary_words {
            let summary = self.cell(at);
            let mut candidates = summary.load(Acquire);
            while candidates != 0 {
                let bit = candidates & candidates.wrapping_neg();
                let word = at * 64 + bit.trailing_zeros() as usize;
                let mut ranks = self.word(word).load(Acquire);
                // On a single cache line, skipping a word saves less than clearing its bit costs.
                if ranks == 0 && self.lines.len() > 1 {
                    // An insert whose summary bit this clears is seen by the load after it.
                    summary.fetch_and(!bit, AcqRel);
                    ranks = self.word(word).load(Acquire);
                    if ranks != 0 {
                        summary.fetch_or(bit, AcqRel);
                    }
                }
                if ranks != 0 {
                    return Some(word as u32 * 64 + ranks.trailing_zeros());
                }
                candidates &= !bit;
            }
        }
        None
    }
}

/// A node and a range of its units, in one word. The word says all there is to say about the work, so
/// a claim that succeeds on a stale copy of it is still right.
pub(super) struct SharedRange(AtomicU64);

fn pack(node: u32, units: Range<u32>) -> u64 {
    u64::from(node) << (2 * UNIT_BITS) | u64::from(units.start) << UNIT_BITS | u64::from(units.end)
}

fn unpack(word: u64) -> Option<(u32, Range<u32>)> {
    let units = (word >> UNIT_BITS) as u32 & MOST_UNITS..word as u32 & MOST_UNITS;
    (!units.is_empty()).then_some(((word >> (2 * UNIT_BITS)) as u32, units))
}

impl SharedRange {
    /// Only the lane's own thread calls this, and only when the range is empty.
    pub fn offer(&self, node: u32, units: Range<u32>) {
        self.0.store(pack(node, units), Release);
    }

    pub fn is_empty(&self) -> bool {
        unpack(self.0.load(Acquire)).is_none()
    }

    /// Takes from the front as many units as `chunk` says, given how many there are.
    pub fn take_front(&self, chunk: impl Fn(u32) -> u32) -> Option<(u32, Range<u32>)> {
        self.take(|units| {
            let cut = units.start + chunk(units.end - units.start);
            (units.start..cut, cut..units.end)
        })
    }

    /// Takes the back half, rounded up.
    pub fn take_back(&self) -> Option<(u32, Range<u32>)> {
        self.take(|units| {
            let cut = units.start.midpoint(units.end);
            (cut..units.end, units.start..cut)
        })
    }

    /// `divide` gives what is taken and what is left.
    fn take(&self, divide: impl Fn(Range<u32>) -> (Range<u32>, Range<u32>)) -> Option<(u32, Range<u32>)> {
        let mut word = self.0.load(Acquire);
        loop {
            let (node, units) = unpack(word)?;
            let (taken, left) = divide(units);
            match self.0.compare_exchange(word, pack(node, left), AcqRel, Acquire) {
                Ok(_) => return Some((node, taken)),
                Err(now) => word = now,
            }
        }
    }
}
