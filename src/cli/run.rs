//! `tg run`

use std::path::{Path, PathBuf};

use tegula_runtime::Signature;

use crate::checkpoint::{self, Start};
use crate::engine::{self, Engine};
use crate::expect::{self, Tolerance};
use crate::inputs::Missing;
use crate::options::{self, Execution, Program, assignment};
use crate::program::Opened;
use crate::{console, save, summary, trace};
use tegula_compiler::{Error, Result};
use tegula_data::suggest;
use tegula_data::{Format, path_of_name};

/// As a path, standard output.
const STDOUT: &str = "-";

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
    /// Start from the state in this safetensors file
    #[arg(long, value_name = "FILE")]
    state_in: Option<PathBuf>,
    /// Save the last state as a safetensors file
    #[arg(long, value_name = "FILE")]
    state_out: Option<PathBuf>,
    /// Also save it after every N runs
    #[arg(long, value_name = "N", requires = "state_out", value_parser = options::count())]
    checkpoint_every: Option<u64>,
    /// If the file of --state-out exists, start from its state, and do only the runs that it does not cover
    #[arg(long, requires = "state_out")]
    resume: bool,
    /// Write a timeline of the last run's steps, for Perfetto or chrome://tracing
    #[arg(long, value_name = "FILE", conflicts_with = "interpret")]
    trace: Option<PathBuf>,

    #[command(flatten)]
    outputs: Outputs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Outputs")]
struct Outputs {
    /// Write an output, or any `let` of a source's pipeline, in the format of the path's extension.
    /// `-` writes raw elements to standard output
    #[arg(short, long = "output", value_name = "NAME=PATH", value_parser = assignment)]
    outputs: Vec<(String, String)>,
    /// Write every output to DIR/NAME.npy
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,
    /// Fail unless an output agrees with a file
    #[arg(long, value_name = "NAME=PATH", value_parser = assignment)]
    expect: Vec<(String, String)>,
    #[command(flatten)]
    tolerance: Tolerance,
}

/// An output, by its place in the signature, and the file for it.
struct Destination {
    index: usize,
    path: PathBuf,
    format: Format,
}

pub fn run(args: Args) -> Result<()> {
    let Args { program, outputs, .. } = &args;
    let mut settings = program.settings();
    for (name, _) in outputs.outputs.iter().chain(&outputs.expect) {
        if !settings.expose.contains(name) {
            settings.expose.push(name.clone());
        }
    }
    let Opened { mut code, signature, inputs, .. } = program.open(settings)?;
    if super::ranks::served(&mut code, program, &args.execution)? {
        return Ok(());
    }
    let destinations = outputs.destinations(&signature)?;
    let expected =
        outputs.expect.iter().map(|(name, _)| find(&signature, name)).collect::<Result<Vec<_>>>()?;
    let inputs = inputs.finish(program, &signature, Missing::Fail)?;

    let mut engine = engine::start(&mut code, inputs, program, &args.execution)?;
    let resume = args.state_out.as_deref().filter(|_| args.resume);
    let mut done = Start { state_in: args.state_in.as_deref(), resume }.load(&mut *engine, &signature)?;
    if let Some(path) = resume.filter(|_| done >= args.runs) {
        console::warning(format!(
            "{} covers {done} runs already, so nothing is run or written",
            path.display()
        ));
        return Ok(());
    }
    engine.native().into_iter().for_each(|native| native.instance.set_tracing(args.trace.is_some()));
    let bar = (args.runs > 1).then(|| console::progress("running", args.runs).with_position(done));
    while done < args.runs {
        let due = args.checkpoint_every.and_then(|every| (done + 1).checked_next_multiple_of(every));
        let pause = due.unwrap_or(args.runs).min(args.runs);
        engine.run(&mut || {
            bar.iter().for_each(|bar| bar.inc(1));
            done += 1;
            done < pause
        })?;
        if let Some(path) = args.state_out.as_ref().filter(|_| done < args.runs) {
            save::file(path, state_file(&args, &*engine, &signature, done)?)?;
        }
    }
    drop(bar);
    if let Some(native) = engine.native() {
        native
            .instance
            .warnings()
            .iter()
            .filter(|warning| !engine::is_news(warning))
            .for_each(console::warning);
    }

    write(&args, &*engine, &signature, &destinations)?;
    if let Some((path, native)) = args.trace.as_ref().zip(engine.native()) {
        save::file(path, trace::of_last_run(&native.instance)?)?;
    }
    if destinations.is_empty() {
        for (index, output) in signature.outputs.iter().enumerate() {
            console::print(summary::summary(&output.name, &engine.output(index)?))?;
        }
    }
    outputs.expect.iter().zip(expected).try_for_each(|((name, path), index)| {
        expect::compare(name, &engine.output(index)?, path.as_ref(), outputs.tolerance)
    })
}

pub fn find(signature: &Signature, name: &str) -> Result<usize> {
    signature.outputs.iter().position(|output| output.name == name).ok_or_else(|| {
        let known = suggest(name, signature.outputs.iter().map(|output| &output.name));
        Error::data(format!("the pipeline has no output named `{name}`; {known}"))
    })
}

impl Outputs {
    fn destinations(&self, signature: &Signature) -> Result<Vec<Destination>> {
        let mut destinations: Vec<Destination> = Vec::new();
        for (name, path) in &self.outputs {
            let format = if path == STDOUT { Format::Raw } else { Format::of(path.as_ref())? };
            if path != STDOUT && destinations.iter().any(|earlier| earlier.path == Path::new(path)) {
                return Err(Error::usage(format!("two outputs are both to be written to {path}")));
            }
            destinations.push(Destination { index: find(signature, name)?, path: path.into(), format });
        }
        if let Some(folder) = &self.out_dir {
            destinations.extend(signature.outputs.iter().enumerate().map(|(index, output)| Destination {
                index,
                path: folder.join(format!("{}.npy", path_of_name(&output.name))),
                format: Format::Npy,
            }));
        }
        Ok(destinations)
    }
}

/// The file for --state-out, after this many runs.
fn state_file(args: &Args, engine: &dyn Engine, signature: &Signature, runs: u64) -> Result<Vec<u8>> {
    let values = (0..signature.states.len()).map(|index| engine.state(index)).collect::<Result<Vec<_>>>()?;
    let is_checkpoint = args.resume || args.checkpoint_every.is_some();
    checkpoint::encode(signature, &values, is_checkpoint.then_some(runs)).map_err(Error::internal)
}

fn write(
    args: &Args,
    engine: &dyn Engine,
    signature: &Signature,
    destinations: &[Destination],
) -> Result<()> {
    if let Some(folder) = &args.outputs.out_dir {
        // A model's output may have a `/` in its name.
        let files = signature.outputs.iter().map(|output| folder.join(path_of_name(&output.name)));
        for folder in files.filter_map(|file| Some(file.parent()?.to_owned())).chain([folder.clone()]) {
            std::fs::create_dir_all(&folder).map_err(|cause| Error::io("create", &folder, cause))?;
        }
    }
    let (to_stdout, to_files): (Vec<_>, Vec<_>) =
        destinations.iter().partition(|to| to.path == Path::new(STDOUT));
    save::together(|staged| {
        for Destination { index, path, format } in to_files {
            let (name, tensor) = (&signature.outputs[*index].name, engine.output(*index)?);
            let place = format!("output `{name}`: {}", path.display());
            format.check(tensor.elem, &tensor.shape).map_err(|error| error.within(place))?;
            staged.write(path, |to| format.write(name, &tensor, to))?;
        }
        if let Some(path) = &args.state_out {
            let bytes = state_file(args, engine, signature, args.runs)?;
            staged.write(path, |to| to.write_all(&bytes))?;
        }
        to_stdout.iter().try_for_each(|to| console::print(engine.output(to.index)?.bytes))
    })
}
