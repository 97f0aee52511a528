//! `tg emit`

use tegula_backends::cpu;
use tegula_ir::kernel::Kernel;
use tegula_ir::schedule::Action;

use super::console;
use super::options::Program;
use crate::compiler::Planned;
use crate::{Error, Result};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tg emit edges.tg --stage kernels
  tg emit edges.tg --stage asm --isa avx512")]
pub struct Args {
    /// What to print
    #[arg(long)]
    stage: Stage,
    #[command(flatten)]
    program: Program,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Stage {
    /// The pipeline with every task expanded
    Graph,
    /// The graph that the kernels are formed from
    Simplified,
    /// What each kernel computes for a tile
    Kernels,
    /// Each kernel's loops and vector operations
    Strips,
    /// The part of each kernel that Cranelift compiles
    Clif,
    /// Machine code
    Asm,
}

pub fn run(Args { stage, program }: Args) -> Result<()> {
    let describe: fn(&Planned, &Kernel) -> Result<String> = match stage {
        Stage::Graph => return console::print(program.unit()?.0.graph.to_string()),
        Stage::Simplified => return console::print(program.planned()?.graph.to_string()),
        Stage::Kernels => |planned, kernel| Ok(kernel.display(&planned.graph.dims).to_string()),
        Stage::Strips => |planned, kernel| Ok(planned.lower(kernel)?.to_string()),
        Stage::Clif => {
            |planned, kernel| cpu::clif(&planned.lower(kernel)?, planned.isa).map_err(Error::internal)
        }
        Stage::Asm => {
            |planned, kernel| cpu::asm(&planned.lower(kernel)?, planned.isa).map_err(Error::internal)
        }
    };
    let planned = program.planned()?;
    let mut first_names = std::collections::HashMap::new();
    for phase in [&planned.schedule.main, &planned.schedule.init, &planned.schedule.prepare] {
        phase.block.walk(&mut |step| {
            if let Action::Run(run) = &step.action {
                first_names.entry(run.kernel).or_insert(&step.names);
            }
        });
    }
    planned.kernels.iter().try_for_each(|(id, kernel)| {
        let names = first_names.get(&id).map_or(String::new(), |names| names.join(", "));
        console::print(format!("; {id}: {names}\n{}\n\n", describe(&planned, kernel)?.trim_end()))
    })
}
