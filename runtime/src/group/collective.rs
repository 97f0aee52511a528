//! `allreduce` and `allgather` of a bucket of tensors, as messages.
//!
//! Every rank sends its whole bucket to every other. For a large sum over more than two ranks, each
//! instead sends a share to each, adds up the share that it owns, and sends that total to all. Either way
//! terms are added in the order of ranks, so every rank gets the same bits, whatever the network does.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::ops::Range;

use tegula_plan::Elem;

use super::Outcome;
use super::post::{Kind, Letter, Post, Topic, check_of, contents};
use super::sum::sum;

/// A sum is done in shares if sending it whole to every other rank would take more bytes than this.
const SHARED_ABOVE: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Operation {
    Reduce,
    Gather,
}

impl Operation {
    pub fn name(self) -> &'static str {
        ["allreduce", "allgather"][self as usize]
    }
}

/// A tensor that a rank brings.
pub struct Part<'a> {
    pub elem: Elem,
    pub shape: &'a [usize],
    pub bytes: &'a [u8],
}

/// A collective that has been started and not collected.
struct Pending {
    operation: Operation,
    /// The type and the number of elements of each tensor.
    tensors: Vec<(Elem, usize)>,
    /// A hash of the operation and its types, on which all ranks must agree.
    check: u64,
    shares: usize,
    /// The kind of message that it waits for from every rank.
    awaits: Kind,
}

impl Pending {
    /// For each tensor: its type, its bytes that are in a share, and where that share's message has them.
    fn layout(&self, share: usize) -> impl Iterator<Item = (Elem, Range<usize>, Range<usize>)> {
        self.tensors.iter().scan(0usize, move |end, &(elem, count)| {
            let [first, last] = [share, share + 1].map(|share| count * share / self.shares * elem.bytes());
            let start = end.next_multiple_of(8);
            *end = start + last - first;
            Some((elem, first..last, start..*end))
        })
    }

    fn bytes(&self, share: usize) -> usize {
        self.layout(share).last().map_or(0, |(_, _, held)| held.end)
    }

    fn owes_total(&self) -> bool {
        self.shares > 1 && self.awaits == Kind::Part
    }

    /// The message of every rank, once all are here.
    fn letters(&self, number: u64, post: &mut Post) -> Outcome<Option<Vec<Letter>>> {
        let (topic, name) = (Topic { kind: self.awaits, number }, self.operation.name());
        let missing = || (0..post.ranks()).filter(|&from| !post.has(from, topic));
        for from in missing() {
            if post.has_left(from)? {
                return Err(format!("rank {from} has ended without taking part in this `{name}`"));
            }
        }
        if missing().next().is_some() {
            return Ok(None);
        }
        let letters: Vec<Letter> = (0..post.ranks()).filter_map(|from| post.take(from, topic)).collect();
        match letters.iter().position(|letter| check_of(letter) != self.check) {
            Some(other) => Err(format!(
                "rank {other} is not at the same `{name}` as rank {}: every rank must reach the same \
                 collectives in the same order, with the same types and shapes",
                post.rank()
            )),
            None => Ok(Some(letters)),
        }
    }
}

/// FNV-1a, which is the same in every build.
struct Check(u64);

impl Hasher for Check {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 =
            bytes.iter().fold(self.0, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    }
}

#[derive(Default)]
pub struct Collectives {
    started: u64,
    /// By ticket: the low bits of a collective's number.
    pending: BTreeMap<u32, (u64, Pending)>,
}

impl Collectives {
    /// Copies the parts into messages, and gives the ticket with which to collect the results.
    pub fn start(&mut self, post: &mut Post, operation: Operation, parts: &[Part]) -> Outcome<u32> {
        let (rank, ranks, number) = (post.rank(), post.ranks(), self.started);
        let mut check = Check(0xcbf2_9ce4_8422_2325);
        parts.iter().for_each(|part| (operation, part.elem, part.shape).hash(&mut check));
        let bytes: usize = parts.iter().map(|part| part.bytes.len()).sum();
        let is_shared = operation == Operation::Reduce && ranks > 2 && (ranks - 1) * bytes > SHARED_ABOVE;
        let pending = Pending {
            operation,
            tensors: parts.iter().map(|part| (part.elem, part.bytes.len() / part.elem.bytes())).collect(),
            check: check.finish(),
            shares: if is_shared { ranks } else { 1 },
            awaits: Kind::Part,
        };
        for share in (1..=pending.shares).map(|ahead| (rank + ahead) % pending.shares) {
            let letter =
                post.write(Topic { kind: Kind::Part, number }, pending.check, pending.bytes(share), |to| {
                    for (part, (_, own, held)) in parts.iter().zip(pending.layout(share)) {
                        to[held].copy_from_slice(&part.bytes[own]);
                    }
                });
            if is_shared { post.send(share, &letter) } else { post.send_to_all(&letter) }?;
        }
        self.started += 1;
        self.pending.insert(number as u32, (number, pending));
        Ok(number as u32)
    }

    /// Sends the total of each share of this rank's whose parts are all here.
    pub fn advance(&mut self, post: &mut Post) -> Outcome {
        for (number, pending) in self.pending.values_mut().filter(|(_, pending)| pending.owes_total()) {
            let Some(letters) = pending.letters(*number, post)? else { continue };
            let (topic, share) = (Topic { kind: Kind::Total, number: *number }, post.rank());
            let total = post.write(topic, pending.check, pending.bytes(share), |to| {
                for (elem, _, held) in pending.layout(share) {
                    sum(
                        elem,
                        &mut to[held.clone()],
                        letters.iter().map(|letter| &contents(letter)[held.clone()]),
                    );
                }
            });
            post.send_to_all(&total)?;
            pending.awaits = Kind::Total;
        }
        Ok(())
    }

    /// Whether a message is still awaited.
    pub fn is_busy(&self, post: &Post) -> bool {
        self.pending.values().any(|&(number, ref pending)| {
            pending.owes_total()
                || (0..post.ranks()).any(|from| !post.has(from, Topic { kind: pending.awaits, number }))
        })
    }

    /// What is needed for the results of a collective, once it is all here.
    pub fn collect(&mut self, post: &mut Post, ticket: u32) -> Outcome<Option<Arrived>> {
        let (number, pending) = self.pending.get(&ticket).ok_or("another run of this group has failed")?;
        let letters = if pending.owes_total() { None } else { pending.letters(*number, post)? };
        Ok(letters.and_then(|letters| Some(Arrived { pending: self.pending.remove(&ticket)?.1, letters })))
    }
}

/// A collective with a message from every rank.
pub struct Arrived {
    pending: Pending,
    letters: Vec<Letter>,
}

impl Arrived {
    /// Fills the result for the tensor at `position` in the bucket. `places` is the extent of its first axis.
    pub fn result(&self, position: usize, to: &mut [u8], places: usize) -> Outcome {
        let Arrived { pending, letters } = self;
        let piece = |share: usize| pending.layout(share).nth(position).expect("each result has a tensor");
        let (elem, _, held) = piece(0);
        let parts = letters.iter().map(|letter| &contents(letter)[held.clone()]);
        match pending.operation {
            Operation::Gather if places != letters.len() => {
                let verb = if letters.len() == 1 { "is" } else { "are" };
                return Err(format!(
                    "this `allgather` is for {places} ranks, but there {verb} {}",
                    letters.len()
                ));
            }
            Operation::Gather => {
                to.chunks_mut(held.len().max(1)).zip(parts).for_each(|(to, part)| to.copy_from_slice(part))
            }
            Operation::Reduce if pending.shares == 1 => sum(elem, to, parts),
            Operation::Reduce => {
                for (share, letter) in letters.iter().enumerate() {
                    let (_, own, held) = piece(share);
                    to[own].copy_from_slice(&contents(letter)[held]);
                }
            }
        }
        Ok(())
    }
}
