//! The definitions that a node stands for, and why, for `tg schedule`.

use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use tegula_ir::graph::{Graph, Node};

#[derive(Clone, Default)]
pub(super) struct Story {
    /// Each with its place in the region.
    names: IndexSet<(usize, Arc<str>), FxBuildHasher>,
    reasons: IndexSet<Arc<str>, FxBuildHasher>,
}

impl Story {
    /// That of the node at this place in its region.
    pub fn of(graph: &Graph, place: usize, node: &Node) -> Story {
        let names = node.outputs.iter().map(|&value| (place, graph.values[value].name.clone())).collect();
        Story { names, reasons: IndexSet::default() }
    }

    pub fn joined<'a>(parts: impl IntoIterator<Item = &'a Story>) -> Story {
        let mut story = Story::default();
        parts.into_iter().for_each(|part| story.absorb(part));
        story
    }

    pub fn absorb(&mut self, other: &Story) {
        self.names.extend(other.names.iter().cloned());
        self.reasons.extend(other.reasons.iter().cloned());
    }

    pub fn note(&mut self, reason: String) {
        self.reasons.insert(reason.into());
    }

    /// How many definitions it tells of.
    pub fn definitions(&self) -> usize {
        self.names.len()
    }

    /// Its distinct names in source order, and its reasons followed by `more`.
    pub fn tell(mut self, more: impl IntoIterator<Item = String>) -> (Vec<Arc<str>>, Vec<String>) {
        self.names.sort_by_key(|name| name.0);
        let names: IndexSet<Arc<str>, FxBuildHasher> = self.names.into_iter().map(|name| name.1).collect();
        let reasons = self.reasons.iter().map(ToString::to_string).chain(more);
        (names.into_iter().collect(), reasons.collect())
    }
}
