//! `tg upgrade`

use std::path::PathBuf;

use tegula_compiler::Result;

use crate::build;
use crate::plan_file::PlanFile;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  tg upgrade old.tgp -o new.tgp")]
pub struct Args {
    /// A plan of any format up to today's
    plan: PathBuf,
    /// The plan to write, which may be the same file
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let old = PlanFile::open(&args.plan)?;
    let (isas, weights_beside) = (old.recipe()?.isas()?, old.parse()?.weights.is_none());
    let (unit, weights) = old.unpack()?;
    build::write(&unit, &isas, &weights, &args.output, weights_beside)
}
