//! Follows reads and writes in order, and says which earlier steps each must wait for.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::allowance::Allowance;
use super::ranges::Ranges;
use super::storage::{Place, StorageId};

#[derive(Clone, Default, PartialEq)]
struct Users {
    writer: Option<u32>,
    /// Since the last write.
    readers: SmallVec<[u32; 2]>,
}

#[derive(Default)]
pub struct Hazards {
    storages: FxHashMap<StorageId, (Ranges<Users>, Allowance)>,
}

impl Hazards {
    /// Adds the step `by`. Tells `source` the last writer of each part of what it reads, and gives the other
    /// steps that must end first.
    pub fn step(
        &mut self,
        by: u32,
        reads: impl IntoIterator<Item = Place>,
        writes: impl IntoIterator<Item = Place>,
        mut source: impl FnMut(Place, Option<u32>),
    ) -> Vec<u32> {
        let (mut awaited, mut crowded) = (Vec::new(), Vec::new());
        for place in reads {
            let (users, allowance) = self.storages.entry(place.storage).or_default();
            let (runs, mut parts, mut most_readers) = (users.runs(), 0, 0);
            users.update(place.range(), |range, users| {
                source(place.within(range), users.writer);
                (parts, most_readers) = (parts + 1, most_readers.max(users.readers.len()));
                if users.readers.last() != Some(&by) {
                    users.readers.push(by);
                }
            });
            // Cutting a run copies its readers.
            let copied = users.runs().saturating_sub(runs) * most_readers;
            crowded.extend((!allowance.covers(1, parts + copied)).then_some(place.storage));
        }
        for place in writes {
            crowded.extend((!self.write(by, place, &mut awaited)).then_some(place.storage));
        }
        // To count as the writer of a whole storage only adds to the order among its users.
        for storage in crowded {
            self.write(by, Place { storage, start: 0, end: u64::MAX }, &mut awaited);
        }
        awaited
    }

    /// Whether the storage's allowance covers the steps that this adds to `awaited`.
    fn write(&mut self, by: u32, place: Place, awaited: &mut Vec<u32>) -> bool {
        let ((users, allowance), before) = (self.storages.entry(place.storage).or_default(), awaited.len());
        users.update(place.range(), |_, users| {
            let old = std::mem::replace(users, Users { writer: Some(by), readers: SmallVec::new() });
            let writer = old.writer.filter(|_| old.readers.is_empty());
            awaited.extend(old.readers.into_iter().chain(writer).filter(|&user| user != by));
        });
        allowance.covers(1, awaited.len() - before)
    }
}
