//! `tg run`

use std::path::{Path, PathBuf};

use tegula_compiler::Result;
use tegula_runtime::Signature;

use crate::checkpoint::{self, StateFiles};
use crate::engine::{self, Engine};
use crate::inputs::Missing;
use crate::options::{self, Execution, Program};
use crate::outputs::Outputs;
use crate::program::Opened;
use crate::{console, ranks, save, trace};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tg run edges.tg -i img=photo.jpg -o strength=edges.png
  tg run edges.tg -i img=photo.jpg -o dx=dx.npy           # any `let`, for debugging
  tg run smooth.tg -i series=random -i keep=0.9 -D N=100  # prints the outputs
  tg run model.tgp --in-dir in --expect logits=logits.npy --rtol 1e-4")]
pub struct Args {
    #[command(flatten)]
    program: Program,
    #[command(flatten)]
    execution: Execution,

    /// Run this many times on the same inputs, and keep the last outputs
    #[arg(long, value_name = "N", default_value = "1", value_parser = options::count())]
    runs: u64,
    /// Write a timeline of the last run's steps, for Perfetto or chrome://tracing
    #[arg(long, value_name = "FILE", conflicts_with = "interpret")]
    trace: Option<PathBuf>,

    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    state: StateFiles,
}

pub fn run(args: Args) -> Result<()> {
    let Args { program, outputs, state, .. } = &args;
    let Opened { mut code, signature, inputs, .. } = program.open(program.exposing(outputs.named()))?;
    if ranks::served(&mut code, program, &args.execution)? {
        return Ok(());
    }
    outputs.check(&signature)?;
    let files =
        outputs.files().map(|(_, path)| path).chain(state.state_out.as_deref()).chain(args.trace.as_deref());
    let in_new_folder = |path: &Path| outputs.out_dir.iter().any(|folder| is_made_with(folder, path));
    save::check(files.filter(|path| !in_new_folder(path)), &[&program.file])?;
    let inputs = inputs.finish(program, &signature, Missing::Fail)?;

    let mut engine = engine::start(&mut code, inputs, program, &args.execution)?;
    let done = state.start(&mut *engine, &signature)?;
    if let Some(path) = state.state_out.as_ref().filter(|_| done >= args.runs) {
        console::warning(format!(
            "{} covers {done} runs already, so nothing is run or written",
            path.display()
        ));
        return Ok(());
    }
    engine.native().into_iter().for_each(|native| native.instance.set_tracing(args.trace.is_some()));
    match args.runs {
        1 => console::busy("running", || engine.run(&mut || false))?,
        _ => args.repeat(&mut *engine, &signature, done)?,
    }
    let mut timeline = None;
    if let Some(native) = engine.native() {
        let warnings = native.instance.warnings().iter();
        warnings.filter(|warning| !engine::is_news(warning)).for_each(console::warning);
        timeline = args.trace.as_ref().map(|_| trace::of_last_run(&native.instance)).transpose()?;
    }

    // The comparison comes first, as an output may replace the file that it is compared with.
    let verdict = outputs.compare(&*engine, &signature);
    save::together(|staged| {
        console::busy("writing", || outputs.stage(&*engine, &signature, staged))?;
        if let Some(path) = &state.state_out {
            let bytes = args.state_file(&*engine, &signature, args.runs)?;
            staged.write(path, |to| to.write_all(&bytes))?;
        }
        if let Some((path, text)) = args.trace.as_ref().zip(timeline) {
            staged.write(path, |to| to.write_all(text.as_bytes()))?;
        }
        outputs.print(&*engine, &signature)
    })?;
    verdict
}

impl Args {
    /// Does the runs after the first `done`, with any checkpoints between them.
    fn repeat(&self, engine: &mut dyn Engine, signature: &Signature, mut done: u64) -> Result<()> {
        let bar = console::progress("running", self.runs).with_position(done);
        while done < self.runs {
            let due =
                self.state.checkpoint_every.and_then(|every| (done + 1).checked_next_multiple_of(every));
            let pause = due.unwrap_or(self.runs).min(self.runs);
            engine.run(&mut || {
                bar.inc(1);
                done += 1;
                done < pause
            })?;
            if let Some(path) = self.state.state_out.as_ref().filter(|_| done < self.runs) {
                self.outputs.out_dir.as_deref().map(save::folder).transpose()?;
                save::file(path, self.state_file(engine, signature, done)?)?;
            }
        }
        Ok(())
    }

    /// The file for --state-out, after this many runs.
    fn state_file(&self, engine: &dyn Engine, signature: &Signature, runs: u64) -> Result<Vec<u8>> {
        let is_checkpoint = self.state.resume || self.state.checkpoint_every.is_some();
        checkpoint::encode(signature, |index| engine.state(index), is_checkpoint.then_some(runs))
    }
}

/// Whether making `folder` also makes the folder of `file`.
fn is_made_with(folder: &Path, file: &Path) -> bool {
    let whole = std::path::absolute(folder).ok().zip(std::path::absolute(file).ok());
    whole.is_some_and(|(folder, file)| {
        file.parent().is_some_and(|own| !own.exists() && folder.starts_with(own))
    })
}
