//! `tg emit`

use std::collections::BTreeMap;

use tegula_backends::{cpu, wgsl};
use tegula_compiler::settings::Device;
use tegula_compiler::{Error, Planned, Result};
use tegula_ir::schedule::{Action, Code};

use crate::console;
use crate::options::Program;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tg emit edges.tg --stage kernels
  tg emit edges.tg --stage asm --isa avx512
  tg emit edges.tg --stage wgsl")]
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
    /// The shaders of all that a GPU can run, or of a plan's steps there
    Wgsl,
}

pub fn run(Args { stage, mut program }: Args) -> Result<()> {
    if matches!(stage, Stage::Wgsl) && program.compile.device == Device::Auto && !program.is_plan() {
        program.compile.device = Device::Gpu;
    }
    let planned = match stage {
        Stage::Graph => return console::print(program.unit()?.0.graph.to_string()),
        Stage::Simplified => return console::print(program.planned()?.graph.to_string()),
        _ => program.planned()?,
    };
    let mut first_names = BTreeMap::new();
    for phase in [&planned.schedule.main, &planned.schedule.init, &planned.schedule.prepare] {
        phase.block.walk(&mut |step| {
            if let Action::Run(run) = &step.action {
                first_names.entry(run.kernel).or_insert(&step.names);
            }
        });
    }
    if matches!(stage, Stage::Wgsl) && planned.kernels.on_gpu().len() == 0 {
        return console::print("// No step of this plan is on a GPU. `tg schedule` says why.\n");
    }
    first_names.into_iter().try_for_each(|(code, names)| {
        let Some(text) = describe(&planned, code, stage)? else { return Ok(()) };
        let (comment, names) = (if matches!(stage, Stage::Wgsl) { "//" } else { ";" }, names.join(", "));
        let names: String = names.chars().filter(|c| !c.is_control()).collect();
        console::print(format!("{comment} {code}: {names}\n{}\n\n", text.trim_end()))
    })
}

/// A kernel at one stage, unless kernels for its kind of device do not pass through that.
fn describe(planned: &Planned, code: Code, stage: Stage) -> Result<Option<String>> {
    let (kernels, dims, isa) = (&planned.kernels, &planned.graph.dims, planned.isa);
    Ok(Some(match (code, stage) {
        (Code::Cpu(id), Stage::Kernels) => kernels[id].display(dims).to_string(),
        (Code::Cpu(id), Stage::Strips) => planned.lower(&kernels[id])?.to_string(),
        (Code::Cpu(id), Stage::Clif) => {
            cpu::clif(&planned.lower(&kernels[id])?, isa).map_err(Error::internal)?
        }
        (Code::Cpu(id), Stage::Asm) => {
            cpu::asm(&planned.lower(&kernels[id])?, isa).map_err(Error::internal)?
        }
        (Code::Gpu(id), Stage::Kernels) => kernels[id].display(dims).to_string(),
        (Code::Gpu(id), Stage::Wgsl) => {
            let shaders = wgsl::compile(&kernels[id], dims).map_err(Error::internal)?.shaders;
            let sources: Vec<String> = shaders.into_iter().map(|shader| shader.source).collect();
            format!("// {}\n{}", kernels[id].form, sources.join("\n// Its next shader:\n"))
        }
        _ => return Ok(None),
    }))
}
