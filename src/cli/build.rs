//! `tg build`

use std::path::{Path, PathBuf};

use tegula_ir::target::Isa;

use crate::options::Program;
use crate::program::Code;
use crate::{console, save};
use tegula_compiler::isa;
use tegula_compiler::unit::{Purpose, Unit};
use tegula_compiler::{Error, Result, machine};
use tegula_data::Shared;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tg build edges.tg -o edges.tgp -D H=2160 -D W=3840
  tg build edges.tg -o edges.tgp --isa avx2,aarch64 --target laptop
  tg build model.tg -o model.tgp --weights-beside")]
pub struct Args {
    /// The plan to write, usually NAME.tgp
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Keep the weights in a file beside the plan, NAME.tgw, instead of inside it
    #[arg(long)]
    weights_beside: bool,
    /// Let the rows of this input lie apart, by a pitch that each run gives
    #[arg(long, value_name = "INPUT")]
    pitched: Vec<String>,
    #[command(flatten)]
    program: Program,
}

pub fn run(args: Args) -> Result<()> {
    let mut settings = args.program.settings();
    settings.target.get_or_insert_with(|| machine::FOR_BUILDS.to_owned());
    settings.pitched = args.pitched;
    let architecture = std::env::consts::ARCH;
    let isas = settings.isas_or(architecture, isa::levels(architecture)?)?;
    let Code::Source(unit) = args.program.open(settings)?.code else {
        return Err(Error::usage("this is a plan already; `tg upgrade` compiles one again"));
    };
    let same = |path: &Path| {
        path.canonicalize().is_ok_and(|path| args.output.canonicalize().is_ok_and(|to| to == path))
    };
    if unit.source.files.iter().any(|(path, _)| same(path)) {
        return Err(Error::usage(format!(
            "the plan would replace the source file {}",
            args.output.display()
        )));
    }
    write(&unit, &isas, &unit.load_weights()?, &args.output, args.weights_beside)
}

/// Compiles a plan and saves it, together with any file of weights.
pub fn write(unit: &Unit, isas: &[Isa], weights: &[Shared], path: &Path, weights_beside: bool) -> Result<()> {
    let weights_path = path.with_extension("tgw");
    let beside =
        weights_path.file_name().filter(|_| weights_beside).map(|name| name.to_string_lossy().into());
    let package = unit.package(isas, weights, Purpose::Keep { beside })?;
    console::diagnostics(&package.warnings());
    save::together(|staged| {
        if let Some(weights) = &package.written.weights {
            staged.write(&weights_path, |to| to.write_all(weights))?;
        }
        staged.write(path, |to| to.write_all(&package.written.plan))
    })
}
