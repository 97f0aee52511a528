//! Saves what a run overwrites of a state, so that a run that fails can put it back.

use tegula_ir::schedule::{Action, Elements, Role, Save};

use super::scope::Scope;
use super::{Assigner, Label};
use crate::schedule::storage::Place;
use crate::schedule::task::Task;

impl Assigner<'_> {
    pub(super) fn must_log(&self, place: Place) -> bool {
        self.undo && matches!(self.storages[place.storage].role, Role::State(_))
    }

    /// Adds a task, after saving all that it writes of a state.
    pub(super) fn emit(&mut self, scope: &mut Scope, task: Task) {
        let logged = task.writes.iter().filter(|&&place| self.must_log(place));
        scope.tasks.extend(logged.map(|&place| self.save(&task, place, None)));
        scope.tasks.push(task);
    }

    pub(super) fn save(&self, writer: &Task, state: Place, positions: Option<(Place, u32)>) -> Task {
        let elements = positions
            .map(|(at, element_bytes)| Elements { positions: self.storages.view(at), element_bytes });
        let reads = [state].into_iter().chain(positions.map(|(at, _)| at)).collect();
        let name = self.storages[state.storage].name.clone();
        let label = Label { name, attrs: writer.attrs.clone(), span: writer.span };
        let task =
            label.task(Action::Save(Save { state: self.storages.view(state), elements }), reads, Vec::new());
        Task { host_only: true, reasons: vec!["a failed run must leave the state as it was".into()], ..task }
    }
}
