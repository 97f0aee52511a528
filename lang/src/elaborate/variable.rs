//! A `var` or `state` of a task. Sub-tensors written at constant subscripts are kept as values of their
//! own, so that dependencies between them are exact, and are joined only when more is read at once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use tegula_ir::graph::{Span, ValueId};

use super::builder::{Builder, Stored};

type Place = Vec<u32>;

#[derive(Clone)]
pub struct Variable {
    pub name: Arc<str>,
    /// The value, except in the `pending` tiles.
    whole: Stored,
    /// Each tile written since the whole was assigned. One inside another was written after it.
    tiles: BTreeMap<Place, ValueId>,
    pending: BTreeSet<Place>,
    /// How often the whole has been assigned.
    assignments: usize,
}

/// The range of sorted places that starts with those inside `place`.
fn after(place: &[u32]) -> (Bound<&[u32]>, Bound<&[u32]>) {
    (Bound::Excluded(place), Bound::Unbounded)
}

impl Variable {
    pub fn new(name: Arc<str>, whole: Stored) -> Variable {
        Variable { name, whole, tiles: BTreeMap::new(), pending: BTreeSet::new(), assignments: 0 }
    }

    /// A value of the variable's type, which may be out of date.
    pub fn like(&self) -> Stored {
        self.whole
    }

    /// Replaces the sub-tensor at `place`. Unless that is the whole, neither may have mapped axes.
    pub fn write(&mut self, place: &[u32], value: Stored) {
        if place.is_empty() {
            *self = Variable { assignments: self.assignments + 1, ..Variable::new(self.name.clone(), value) };
            return;
        }
        for inner in self.inside(place).map(|(inner, _)| inner.clone()).collect::<Vec<_>>() {
            self.tiles.remove(&inner);
            self.pending.remove(&inner);
        }
        self.tiles.insert(place.to_vec(), value.id);
        self.pending.insert(place.to_vec());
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
            self.whole = value.into();
            self.pending.clear();
        }
        (value.into(), depth)
    }

    /// The sub-tensor at `place`.
    pub fn read(&mut self, builder: &mut Builder, place: &[u32], span: Span) -> Stored {
        let (around, depth) = self.around(builder, place, span);
        Stored { id: builder.slice(around.id, &place[depth..], span), ..around }
    }

    /// The largest sub-tensors that were written on the way from this to any of `later`.
    pub fn changes(&self, later: [&Variable; 2]) -> Vec<Place> {
        if later.iter().any(|later| later.assignments != self.assignments) {
            return vec![Vec::new()];
        }
        let tiles = later.into_iter().flat_map(|later| &later.tiles);
        let changed: BTreeSet<&Place> = tiles
            .filter(|&(place, value)| self.tiles.get(place) != Some(value))
            .map(|(place, _)| place)
            .collect();
        let mut places: Vec<Place> = changed.into_iter().cloned().collect();
        places.dedup_by(|inner, outer| inner.starts_with(outer));
        places
    }
}
