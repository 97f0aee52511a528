//! `@redundant`: a step is run several times into temporaries of its own, and a vote fills its results.

use tegula_ir::graph::{Layout, ValueId};
use tegula_ir::schedule::{Action, Vote};

use super::Assigner;
use super::scope::Scope;
use crate::schedule::storage::{Place, TEMP};
use crate::schedule::task::{Replica, Task};

impl Assigner<'_> {
    /// Adds the copies of a kernel or a call that makes `values`, and gives the votes that are to take its
    /// place. `finish` completes a task once its results have their places.
    pub(super) fn replicate(
        &mut self,
        scope: &mut Scope,
        mut task: Task,
        values: &[ValueId],
        finish: impl Fn(&mut Self, &mut Task),
    ) -> Vec<Task> {
        let count = task.attrs.redundant.unwrap_or(1);
        if count == 1 || values.is_empty() || self.replicating {
            finish(self, &mut task);
            return vec![task];
        }
        let mut places = vec![Vec::new(); values.len()];
        for index in 0..count {
            let mut copy = Task { replica: Some(Replica { index, count }), ..task.clone() };
            copy.reasons.push(format!("copy {} of {count}, as it is @redundant", index + 1));
            for (result, &value) in values.iter().enumerate() {
                let own = self.storage_for(value, TEMP);
                if self.redirect(&mut copy, result, own) {
                    self.copy(scope, value, task.writes[result], own, "each redundant copy updates its own");
                }
                places[result].push(own);
            }
            // The vote on a call covers its body, whose steps need no copies of their own.
            self.replicating = true;
            finish(self, &mut copy);
            self.replicating = false;
            scope.tasks.push(copy);
        }
        let votes = values.iter().zip(places).zip(task.writes).map(|((&value, copies), to)| {
            let padded = self.graph.values[value].layout != Layout::RowMajor;
            let vote = Vote { copies: self.views(&copies), to: self.storages.view(to), padded };
            Task { host_only: true, ..self.label(value).task(Action::Vote(vote), copies, vec![to]) }
        });
        votes.collect()
    }

    /// Moves one of a task's results to `place`. Says whether it must hold the old value at the start.
    fn redirect(&self, task: &mut Task, result: usize, place: Place) -> bool {
        let view = self.storages.view(place);
        task.writes[result] = place;
        let held = match &mut task.action {
            Action::Run(run) => {
                run.results[result] = view;
                run.updates.then_some(run.args.len())
            }
            Action::Call(call) => {
                let held = call.args.iter().position(|arg| arg.name == call.results[result].name);
                held.into_iter().for_each(|arg| call.args[arg].view = view.clone());
                call.results[result].view = view;
                held
            }
            _ => unreachable!("only kernels and calls are repeated"),
        };
        held.map(|read| task.reads[read] = place).is_some()
    }
}
