//! `tg build`

use std::path::{Path, PathBuf};

use tegula_compiler::unit::{Purpose, Unit};
use tegula_compiler::{Error, Result, isa, machine, weights};
use tegula_data::Shared;
use tegula_ir::target::Isa;

use crate::options::Program;
use crate::program::Code;
use crate::{console, save};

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
    let files = unit.source.files.iter().map(|(path, _)| path).chain(&unit.source.data_files);
    let mut sources: Vec<&Path> = files.chain([&args.program.file]).map(PathBuf::as_path).collect();
    let replacement = unit.settings.weights.as_deref();
    sources.extend(
        unit.graph.weights.iter().filter_map(|weight| weights::file(&unit.graph, weight, replacement)),
    );
    sources.dedup();
    save::check([args.output.as_path()], &sources)?;
    write(&unit, &isas, &unit.load_weights()?, &args.output, args.weights_beside)
}

/// Compiles a plan and saves it, together with any file of weights.
pub fn write(unit: &Unit, isas: &[Isa], weights: &[Shared], path: &Path, weights_beside: bool) -> Result<()> {
    let weights_path = path.with_extension("tgw");
    save::check([path].into_iter().chain(weights_beside.then_some(&*weights_path)), &[])?;
    let beside =
        weights_path.file_name().filter(|_| weights_beside).map(|name| name.to_string_lossy().into());
    let package = console::busy("compiling", || unit.package(isas, weights, Purpose::Keep { beside }))?;
    console::diagnostics(&package.warnings());
    save::together(|staged| {
        if let Some(weights) = &package.written.weights {
            staged.write(&weights_path, |to| to.write_all(weights))?;
        }
        staged.write(path, |to| to.write_all(&package.written.plan))
    })
}
