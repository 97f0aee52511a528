//! `tg run`

use std::path::{Path, PathBuf};

use tegula_runtime::Signature;

use super::engine::{self, Engine};
use super::expect::{self, Tolerance};
use super::inputs::{Missing, ir_elem};
use super::options::{self, Execution, Program, assignment};
use super::program::Opened;
use super::{console, save, summary, trace};
use crate::data::safetensors::{self, Archive};
use crate::data::{Format, path_of_name};
use crate::error::suggest;
use crate::{Error, Result};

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
    if let Some(path) = &args.state_in {
        load_state(&mut *engine, &signature, path).map_err(|error| error.within(path.display()))?;
    }
    engine.native().into_iter().for_each(|native| native.instance.set_tracing(args.trace.is_some()));
    let (mut done, bar) = (0, (args.runs > 1).then(|| console::progress("running", args.runs)));
    engine.run(&mut || {
        bar.iter().for_each(|bar| bar.inc(1));
        done += 1;
        done < args.runs
    })?;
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

pub fn load_state(engine: &mut dyn Engine, signature: &Signature, path: &Path) -> Result<()> {
    let archive = Archive::open(path)?;
    signature.states.iter().enumerate().try_for_each(|(index, state)| {
        engine.set_state(index, archive.tensor_as(&state.name, ir_elem(state.elem), &state.max_shape())?)
    })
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
            let values =
                (0..signature.states.len()).map(|index| engine.state(index)).collect::<Result<Vec<_>>>()?;
            let named = signature.states.iter().map(|state| state.name.as_str()).zip(&values);
            staged.write(path, |to| to.write_all(&safetensors::encode(named)?))?;
        }
        to_stdout.iter().try_for_each(|to| console::print(engine.output(to.index)?.bytes))
    })
}
