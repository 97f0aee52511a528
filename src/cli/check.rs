//! `tg check`

use tegula_compiler::unit::Unit;
use tegula_compiler::{Error, ErrorKind, Result, weights};
use tegula_ir::graph::Body;

use crate::console;
use crate::options::Program;
use crate::program::Code;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tg check edges.tg
  tg check control.tg --target laptop   # also whether its deadlines are met there")]
pub struct Args {
    #[command(flatten)]
    program: Program,
}

pub fn run(Args { program }: Args) -> Result<()> {
    if program.is_plan() {
        let Code::Plan(plan) = program.open(program.settings())?.code else { return Ok(()) };
        return plan.check();
    }
    let mut settings = program.settings();
    let machine = settings.machine()?;
    let (source, ..) = program.parse(&mut settings)?;
    let diagnostics = source.program.check(&settings.front_end());
    if diagnostics.has_errors() {
        return Err(Error::program(diagnostics));
    }
    console::diagnostics(&diagnostics);

    // The rest needs one pipeline with every dim known, which a library file need not have.
    let unit = match Unit::new(source, settings, machine) {
        Err(error) if error.kind() == ErrorKind::Program => return Ok(()),
        unit => unit?,
    };
    let (graph, replacement) = (&unit.graph, unit.settings.weights.as_deref());
    let is_at_hand = |weight| weights::file(graph, weight, None).is_some_and(|file| file.exists());
    if replacement.is_some() || graph.weights.iter().all(is_at_hand) {
        unit.load_weights()?;
    }
    if unit.settings.target.is_some() || names_machine(&graph.main) {
        let isa = unit.settings.reported_isa(&unit.machine)?;
        console::diagnostics(&console::busy("scheduling", || unit.plan(isa))?.warnings);
    }
    Ok(())
}

/// Whether an attribute asks for something that only the scheduler can refuse.
fn names_machine(body: &Body) -> bool {
    body.nodes.iter().any(|node| {
        let attrs = &node.attrs;
        attrs.deadline.is_some()
            || attrs.on.is_some()
            || attrs.cost.is_some()
            || node.op.bodies().into_iter().any(names_machine)
    })
}
