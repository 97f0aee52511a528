//! A `var` or `state` of a task. Sub-tensors written at constant subscripts are kept as values of their
//! own, so that dependencies between them are exact, and are joined only when more is read at once.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::replace;
use std::ops::Bound;
use std::sync::Arc;

use tegula_ir::graph::{Span, ValueId};

use super::builder::{Builder, Stored};

type Place = Vec<u32>;

pub struct Variable {
    pub name: Arc<str>,
    /// The value, except in the `pending` tiles.
    whole: Stored,
    /// Each tile written since the whole was assigned. One inside another was written after it.
    tiles: BTreeMap<Place, ValueId>,
    pending: BTreeSet<Place>,
    /// What would take back each change so far. A `when` needs this, as a copy would cost as much as all the tiles.
    history: Vec<Edit>,
}

/// New contents for a part of a [`Variable`].
pub enum Edit {
    Assigned {
        whole: Stored,
        tiles: BTreeMap<Place, ValueId>,
        pending: BTreeSet<Place>,
    },
    /// The same value, with other tiles pending.
    Joined {
        whole: Stored,
        pending: BTreeSet<Place>,
    },
    Tile {
        place: Place,
        value: Option<ValueId>,
        is_pending: bool,
    },
}

impl Edit {
    /// The largest sub-tensors that either list writes.
    pub fn places(lists: [&[Edit]; 2]) -> Vec<Place> {
        let written = lists.into_iter().flatten().filter_map(|edit| match edit {
            Edit::Assigned { .. } => Some(Place::new()),
            Edit::Joined { .. } => None,
            Edit::Tile { place, .. } => Some(place.clone()),
        });
        let mut places: Vec<Place> = written.collect();
        places.sort();
        places.dedup_by(|inner, outer| inner.starts_with(outer));
        places
    }
}

/// The range of sorted places that starts with those inside `place`.
fn after(place: &[u32]) -> (Bound<&[u32]>, Bound<&[u32]>) {
    (Bound::Excluded(place), Bound::Unbounded)
}

impl Variable {
    pub fn new(name: Arc<str>, whole: Stored) -> Variable {
        Variable { name, whole, tiles: BTreeMap::new(), pending: BTreeSet::new(), history: Vec::new() }
    }

    /// Makes an edit, and gives the one that takes it back.
    fn exchange(&mut self, edit: Edit) -> Edit {
        match edit {
            Edit::Assigned { whole, tiles, pending } => Edit::Assigned {
                whole: replace(&mut self.whole, whole),
                tiles: replace(&mut self.tiles, tiles),
                pending: replace(&mut self.pending, pending),
            },
            Edit::Joined { whole, pending } => Edit::Joined {
                whole: replace(&mut self.whole, whole),
                pending: replace(&mut self.pending, pending),
            },
            Edit::Tile { place, value, is_pending } => {
                let (old, was_pending) = (self.tiles.remove(&place), self.pending.remove(&place));
                self.tiles.extend(value.map(|value| (place.clone(), value)));
                self.pending.extend(is_pending.then(|| place.clone()));
                Edit::Tile { place, value: old, is_pending: was_pending }
            }
        }
    }

    fn edit(&mut self, edit: Edit) {
        let inverse = self.exchange(edit);
        self.history.push(inverse);
    }

    pub fn mark(&self) -> usize {
        self.history.len()
    }

    /// Takes back the edits since a [`mark`](Self::mark), and gives them, last first.
    pub fn undo(&mut self, mark: usize) -> Vec<Edit> {
        self.history.split_off(mark).into_iter().rev().map(|edit| self.exchange(edit)).collect()
    }

    pub fn redo(&mut self, undone: Vec<Edit>) {
        undone.into_iter().rev().for_each(|edit| self.edit(edit));
    }

    /// A value of the variable's type, which may be out of date.
    pub fn like(&self) -> Stored {
        self.whole
    }

    /// Replaces the sub-tensor at `place`. Unless that is the whole, neither may have mapped axes.
    pub fn write(&mut self, place: &[u32], value: Stored) {
        if place.is_empty() {
            return self.edit(Edit::Assigned {
                whole: value,
                tiles: BTreeMap::new(),
                pending: BTreeSet::new(),
            });
        }
        for inner in self.inside(place).map(|(inner, _)| inner.clone()).collect::<Vec<_>>() {
            self.edit(Edit::Tile { place: inner, value: None, is_pending: false });
        }
        self.edit(Edit::Tile { place: place.to_vec(), value: Some(value.id), is_pending: true });
    }

    fn inside<'a>(&'a self, place: &'a [u32]) -> impl Iterator<Item = (&'a Place, &'a ValueId)> {
        self.tiles.range::<[u32], _>(after(place)).take_while(move |(inner, _)| inner.starts_with(place))
    }

    /// The depth of the smallest tile around `place` that is not yet part of the whole, or 0.
    pub fn pending_depth(&self, place: &[u32]) -> usize {
        (1..=place.len()).rev().find(|&depth| self.pending.contains(&place[..depth])).unwrap_or(0)
    }

    /// A value that is right for all of the sub-tensor at `place`, and how many of those subscripts
    /// lead to it. The rest are still to be applied.
    pub fn around(&mut self, builder: &mut Builder, place: &[u32], span: Span) -> (Stored, usize) {
        let tile = (1..=place.len()).rev().find_map(|depth| Some((*self.tiles.get(&place[..depth])?, depth)));
        let newer: Vec<&Place> = match tile {
            Some(_) => self.inside(place).map(|(inner, _)| inner).collect(),
            None => self
                .pending
                .range::<[u32], _>(after(place))
                .take_while(|inner| inner.starts_with(place))
                .collect(),
        };
        let (mut value, mut depth) = tile.unwrap_or((self.whole.id, 0));
        if newer.is_empty() {
            // Reading through a slice tells the passes that the other tiles are not needed.
            let rank = builder.graph.values[value].ty.shape.len();
            return match self.tiles.keys().next().map(Vec::len) {
                Some(usual) if depth == 0 && usual <= place.len() && usual < rank => {
                    (builder.slice(value, &place[..usual], span).into(), usual)
                }
                _ => (Stored { id: value, batch: self.whole.batch }, depth),
            };
        }
        let mut by_depth: BTreeMap<usize, Vec<(Place, ValueId)>> = BTreeMap::new();
        for inner in newer {
            by_depth.entry(inner.len()).or_default().push((inner[place.len()..].to_vec(), self.tiles[inner]));
        }
        for parts in by_depth.into_values() {
            value = builder.join(value, &place[depth..], parts, span);
            builder.graph.values[value].name = self.name.clone();
            depth = place.len();
        }
        if place.is_empty() {
            self.edit(Edit::Joined { whole: value.into(), pending: BTreeSet::new() });
        }
        (value.into(), depth)
    }

    /// The sub-tensor at `place`.
    pub fn read(&mut self, builder: &mut Builder, place: &[u32], span: Span) -> Stored {
        let (around, depth) = self.around(builder, place, span);
        Stored { id: builder.slice(around.id, &place[depth..], span), ..around }
    }
}
