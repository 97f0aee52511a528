//! Makes a value in a place: that of the value that it updates, its home, or new storage.

use tegula_ir::graph::{Source, ValueId};
use tegula_ir::schedule::{Action, Role, View};

use super::scope::{Moment, Scope};
use super::{Assigner, Label};
use crate::schedule::storage::{Length, Place, Storages, TEMP};
use crate::schedule::task::Task;

impl Assigner<'_> {
    /// The place of a value that has been made, or that needs no making.
    pub(super) fn place(&mut self, value: ValueId) -> Place {
        if let Some(place) = self.places[value] {
            return place;
        }
        let role = match &self.graph.values[value].source {
            Source::Input(k) => Role::Input(*k),
            Source::Constant(tensor) => Role::Constant(tensor.clone()),
            Source::Weight(k) => Role::Weight(*k),
            Source::State(k) => Role::State(*k),
            Source::Computed => unreachable!("`{}` is used before it is made", self.graph.values[value].name),
        };
        let place = self.storage_for(value, role);
        self.places[value] = Some(place);
        place
    }

    pub(super) fn storage_for(&mut self, value: ValueId, role: Role) -> Place {
        let length = Length::of(self.graph, value, 0);
        self.storages.add(self.graph.values[value].name.clone(), role, length)
    }

    pub(super) fn fits(&mut self, value: ValueId, place: Place) -> bool {
        Length::of(self.graph, value, 0).most == self.storages.bytes(place)
    }

    pub(super) fn views(&self, places: &[Place]) -> Vec<View> {
        places.iter().map(|&place| self.storages.view(place)).collect()
    }

    pub(super) fn temp(&mut self, scope: &mut Scope, value: ValueId) -> Place {
        let place = self.storage_for(value, TEMP);
        scope.own(place);
        place
    }

    /// Records that the current item leaves `value` in `place`.
    pub(super) fn define(&mut self, scope: &mut Scope, value: ValueId, place: Place) -> Place {
        self.places[value] = Some(place);
        scope.keep(place, Moment::end(scope.at));
        self.keep_alive(scope, value, place);
        place
    }

    pub(super) fn keep_alive(&mut self, scope: &mut Scope, value: ValueId, place: Place) {
        let Some(uses) = scope.uses(value).filter(|_| scope.tracks(place)).cloned() else { return };
        scope.keep(place, uses.whole);
        for at in uses.parts {
            for part in self.used_parts(&scope.flow.items[at], place) {
                scope.keep(part, Moment::end(at));
            }
        }
    }

    /// Defines `value` in bytes that nothing needs.
    pub(super) fn make(&mut self, scope: &mut Scope, value: ValueId) -> Place {
        self.make_where(scope, value, |_, _| true)
    }

    fn make_where(
        &mut self,
        scope: &mut Scope,
        value: ValueId,
        suits: impl Fn(&Storages, Place) -> bool,
    ) -> Place {
        let home = scope.homes.get(&value).copied();
        let home = home.filter(|&home| scope.is_free(home) && suits(&self.storages, home));
        let place = home.unwrap_or_else(|| self.temp(scope, value));
        self.define(scope, value, place)
    }

    /// Defines `new` in a place that `suits` and holds `old`: its own, or else a copy.
    pub(super) fn take_or_copy(
        &mut self,
        scope: &mut Scope,
        old: ValueId,
        new: ValueId,
        suits: impl Fn(&Storages, Place) -> bool,
    ) -> Place {
        let from = self.place(old);
        if scope.can_take(from) && suits(&self.storages, from) {
            return self.define(scope, new, from);
        }
        let to = self.make_where(scope, new, suits);
        let why = if scope.owns(from) {
            "the old value is still needed"
        } else {
            "the old value may not be changed"
        };
        self.copy(scope, new, from, to, why);
        to
    }

    pub(super) fn label(&self, value: ValueId) -> Label {
        let attrs = self.attrs[value].clone().unwrap_or_default();
        Label { name: self.graph.values[value].name.clone(), attrs, span: self.graph.values[value].span }
    }

    pub(super) fn copy(&mut self, scope: &mut Scope, value: ValueId, from: Place, to: Place, why: &str) {
        let (target, mut source) = (self.storages.view(to), self.storages.view(from));
        source.bytes = target.bytes.clone();
        let task = self.label(value).task(Action::Copy { from: source, to: target }, vec![from], vec![to]);
        self.emit(scope, Task { reasons: vec![why.into()], ..task });
    }
}
