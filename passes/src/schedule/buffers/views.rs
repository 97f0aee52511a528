//! Reshapes, slices and joins, which copy nothing unless they must.

use tegula_ir::graph::{Node, Op, ValueId};

use super::Assigner;
use super::scope::Scope;
use crate::schedule::regions::Item;
use crate::schedule::storage::{Length, Place};

/// The moves that would complete a join in some place.
struct Assembly {
    place: Place,
    moves: Vec<(Place, Place)>,
}

impl Assigner<'_> {
    pub(super) fn reshape(&mut self, scope: &mut Scope, node: &Node) {
        let (from, output) = (self.place(node.inputs[0]), node.outputs[0]);
        if self.fits(output, from) {
            self.define(scope, output, from);
        } else {
            let to = self.make(scope, output);
            self.copy(scope, output, from, to, "its new shape has another bound");
        }
    }

    pub(super) fn slice(&mut self, scope: &mut Scope, node: &Node, at: &[u32]) {
        if self.pass_on_order(scope, node) {
            return;
        }
        let (whole, output) = (node.inputs[0], node.outputs[0]);
        let place = self.place(whole);
        let part = self.part(whole, place, at);
        if scope.owns(place) && self.outlives_an_update(scope, whole, output, at) {
            let to = self.make(scope, output);
            self.copy(scope, output, part, to, "the tensor around it is updated while it is still needed");
        } else {
            self.define(scope, output, part);
        }
    }

    /// Whether a slice would stand in the way of updating `whole` in place.
    fn outlives_an_update(&self, scope: &Scope, whole: ValueId, slice: ValueId, at: &[u32]) -> bool {
        let (Some(uses), Some(own)) = (scope.uses(whole), scope.uses(slice)) else { return false };
        let Some(last) = scope.flow.items.get(uses.last).filter(|_| own.last >= uses.last) else {
            return false;
        };
        if !last.targets(self.origins).contains(&whole) {
            return false;
        }
        let Some(parts) = scope.joins.get(&uses.last) else { return true };
        let common = &at[..parts.keys().next().map_or(0, |to| to.len().min(at.len()))];
        let mut overlapping = parts.range(common..).take_while(|(to, _)| to.starts_with(common));
        overlapping.any(|(&to, &part)| part != slice || to != at)
    }

    /// A view of no bytes has nothing to alias, but must still come after its inputs.
    fn pass_on_order(&mut self, scope: &mut Scope, node: &Node) -> bool {
        let output = node.outputs[0];
        let empty = Length::of(self.graph, output, 0).most == 0;
        if empty {
            let to = self.make(scope, output);
            for &input in &node.inputs {
                let from = self.place(input);
                self.copy(scope, output, from, to, "it has no bytes, and only keeps steps in order");
            }
        }
        empty
    }

    /// The sub-tensor at `at` of a `whole` that lies in `place`.
    fn part(&mut self, whole: ValueId, place: Place, at: &[u32]) -> Place {
        let length = Length::of(self.graph, whole, at.len());
        if length.most == 0 {
            return place;
        }
        let extents = self.graph.values[whole].ty.shape.iter().map(|size| self.graph.dims.upper(size) as u64);
        let index = at.iter().zip(extents).fold(0, |index, (&i, extent)| index * extent + u64::from(i));
        self.storages.part(place, index, &length)
    }

    /// What the parts of a join in `place` leave uncovered.
    fn gaps(&mut self, whole: ValueId, place: Place, parts: &[Vec<u32>]) -> Vec<Place> {
        let mut parts: Vec<Place> = parts.iter().map(|at| self.part(whole, place, at)).collect();
        parts.sort_unstable();
        let starts = [place.start].into_iter().chain(parts.iter().map(|part| part.end));
        let ends = parts.iter().map(|part| part.start).chain([place.end]);
        starts
            .zip(ends)
            .filter(|(start, end)| start < end)
            .map(|(start, end)| place.within(start..end))
            .collect()
    }

    /// What a slice needs of its input, or a join of its rest, if that lies in `place`.
    pub(super) fn used_parts(&mut self, item: &Item, place: Place) -> Vec<Place> {
        match item {
            Item::Node { node: Node { op: Op::Slice(at), inputs, .. }, .. } => {
                vec![self.part(inputs[0], place, at)]
            }
            Item::Node { node: Node { op: Op::Join(parts), outputs, .. }, .. } => {
                self.gaps(outputs[0], place, parts)
            }
            _ => vec![place],
        }
    }

    pub(super) fn find_homes_of_parts(&mut self, scope: &mut Scope, node: &Node, parts: &[Vec<u32>]) {
        let output = node.outputs[0];
        if Length::of(self.graph, output, 0).most == 0 {
            return;
        }
        if parts.len() == node.inputs.len() && !scope.homes.contains_key(&output) {
            let home = self.temp(scope, output);
            scope.homes.insert(output, home);
        }
        let Some(&home) = scope.homes.get(&output) else { return };
        for (at, &part) in parts.iter().zip(&node.inputs) {
            let place = self.part(output, home, at);
            scope.homes.entry(part).or_insert(place);
        }
    }

    pub(super) fn join(&mut self, scope: &mut Scope, node: &Node, parts: &[Vec<u32>]) {
        if self.pass_on_order(scope, node) {
            return;
        }
        let output = node.outputs[0];
        let home = scope.homes.get(&output).copied();
        let rest = node.inputs.get(parts.len()).map(|&rest| self.place(rest));
        let mut options: Vec<Assembly> =
            rest.into_iter().chain(home).map(|at| self.assembly(node, parts, at)).collect();
        options.retain(|option| option.moves.iter().all(|&(_, to)| scope.is_free(to)));
        let copied = |option: &Assembly| {
            let later = home.filter(|&home| home != option.place);
            option.moves.iter().map(|&(_, to)| to).chain(later).map(|to| to.end - to.start).sum::<u64>()
        };
        let best = options.into_iter().min_by_key(copied).unwrap_or_else(|| {
            let place = self.temp(scope, output);
            self.assembly(node, parts, place)
        });
        for (from, to) in best.moves {
            self.copy(scope, output, from, to, "a part that could not be made in its place");
        }
        self.define(scope, output, best.place);
    }

    fn assembly(&mut self, node: &Node, parts: &[Vec<u32>], place: Place) -> Assembly {
        let output = node.outputs[0];
        let mut moves = Vec::new();
        for (at, &part) in parts.iter().zip(&node.inputs) {
            moves.push((self.place(part), self.part(output, place, at)));
        }
        if let Some(&rest) = node.inputs.get(parts.len()) {
            let rest = self.place(rest);
            moves.extend(self.gaps(output, rest, parts).into_iter().zip(self.gaps(output, place, parts)));
        }
        moves.retain(|(from, to)| from != to);
        Assembly { place, moves }
    }
}
