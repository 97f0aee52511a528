//! Which bytes one body may overwrite, and when.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tegula_ir::graph::{Node, Op, ValueId};

use crate::schedule::ranges::Ranges;
use crate::schedule::regions::{Flow, Item, Use};
use crate::schedule::storage::{Place, StorageId};
use crate::schedule::task::Task;

/// A point in a body. Each item has two: bytes that are needed only until the first can be taken
/// over by its outputs, and those needed until the second cannot.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(usize);

impl Moment {
    const NEVER: Moment = Moment(usize::MAX);

    pub fn start(item: usize) -> Moment {
        Moment(2 * item + 1)
    }

    pub fn end(item: usize) -> Moment {
        Moment(2 * item + 2)
    }
}

#[derive(Clone, Default)]
pub struct Uses {
    /// Until when all of the value is needed.
    pub whole: Moment,
    /// The slices and joins that need a part of it.
    pub parts: SmallVec<[usize; 2]>,
    /// The last item that uses it, or one past the last item for a result.
    pub last: usize,
}

pub struct Scope<'a> {
    pub flow: &'a Flow,
    /// The item being given its buffers.
    pub at: usize,
    uses: FxHashMap<ValueId, Uses>,
    /// Where a value would save a later copy by being made.
    pub homes: FxHashMap<ValueId, Place>,
    /// For each item that is a join, its parts by their subscripts.
    pub joins: FxHashMap<usize, BTreeMap<&'a [u32], ValueId>>,
    /// The bytes that this body may write.
    owned: FxHashMap<StorageId, Ranges<bool>>,
    /// Until when they are needed.
    needed: FxHashMap<StorageId, Ranges<Moment>>,
    pub tasks: Vec<Task>,
}

impl<'a> Scope<'a> {
    pub fn new(flow: &'a Flow) -> Scope<'a> {
        let mut uses: FxHashMap<ValueId, Uses> = FxHashMap::default();
        let results = flow.results.iter().map(|&result| (result, Use::Read)).collect();
        for (at, used) in flow.items.iter().map(|item| item.uses()).chain([results]).enumerate() {
            for (value, how) in used {
                let uses = uses.entry(value).or_default();
                uses.last = at;
                match how {
                    Use::Read => uses.whole = Moment::end(at),
                    Use::Take => uses.whole = uses.whole.max(Moment::start(at)),
                    Use::Part => uses.parts.push(at),
                }
            }
        }
        let joins = flow.items.iter().enumerate().filter_map(|(at, item)| match item {
            Item::Node { node: Node { op: Op::Join(parts), inputs, .. }, .. } => {
                Some((at, parts.iter().map(Vec::as_slice).zip(inputs.iter().copied()).collect()))
            }
            _ => None,
        });
        let (homes, owned, needed, tasks) = Default::default();
        Scope { flow, at: 0, uses, homes, joins: joins.collect(), owned, needed, tasks }
    }

    pub fn uses(&self, value: ValueId) -> Option<&Uses> {
        self.uses.get(&value)
    }

    /// Lets this body write `place`.
    pub fn own(&mut self, place: Place) {
        self.owned.entry(place.storage).or_default().update(place.range(), |_, is_owned| *is_owned = true);
        let needed = self.needed.entry(place.storage).or_insert_with(|| Ranges::new(Moment::NEVER));
        needed.update(place.range(), |_, until| *until = Moment::default());
    }

    pub fn owns(&self, place: Place) -> bool {
        self.owned
            .get(&place.storage)
            .is_some_and(|owned| owned.values(place.range()).all(|&is_owned| is_owned))
    }

    /// Whether it owns any of the storage that `place` is in.
    pub fn tracks(&self, place: Place) -> bool {
        self.needed.contains_key(&place.storage)
    }

    pub fn keep(&mut self, place: Place, moment: Moment) {
        if let Some(needed) = self.needed.get_mut(&place.storage) {
            needed.update(place.range(), |_, until| *until = moment.max(*until));
        }
    }

    fn needed_until(&self, place: Place) -> Moment {
        let needed = self.needed.get(&place.storage);
        needed.and_then(|needed| needed.values(place.range()).copied().max()).unwrap_or(Moment::NEVER)
    }

    /// Whether nothing needs `place`, not even this item.
    pub fn is_free(&self, place: Place) -> bool {
        self.needed_until(place) < Moment::start(self.at)
    }

    /// Whether nothing needs `place` but this item, which only means to update it.
    pub fn can_take(&self, place: Place) -> bool {
        self.needed_until(place) <= Moment::start(self.at)
    }
}
