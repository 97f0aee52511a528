//! A schedule as text for diffs, as JSON for programs, and as DOT and HTML for the eye.

mod dot;
mod html;
mod json;
mod text;

use tegula_ir::graph::Graph;
use tegula_ir::machine::Machine;
use tegula_ir::schedule::Schedule;

use crate::Planned;

pub struct Report<'a> {
    graph: &'a Graph,
    machine: &'a Machine,
    schedule: &'a Schedule,
}

impl Planned {
    pub fn report(&self) -> Report<'_> {
        Report { graph: &self.graph, machine: &self.machine, schedule: &self.schedule }
    }
}
