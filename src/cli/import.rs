//! `tg import`

use std::path::PathBuf;

use tegula_compiler::onnx::{self, ModelFile};
use tegula_compiler::source::{Source, is_model};
use tegula_compiler::{Error, Result};
use tegula_data::Wanted;
use tegula_data::safetensors::{self, Archive, View};
use tegula_onnx::Axis;

use crate::inputs::Inputs;
use crate::options::{self, Compile, Program};
use crate::{console, save};

/// The entry of metadata in a file of weights that an import wrote, and so may replace.
const MARK: (&str, &str) = ("written by", "tg import");

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tg import model.onnx -o resnet.tg                # and resnet.safetensors
  tg import model.onnx -o bert.tg -D batch_size=1 --per-run sequence_length=512
  tg import model.onnx -o slice.tg --in-dir in     # reads the inputs that decide a shape")]
pub struct Args {
    /// An .onnx model
    model: PathBuf,
    /// The source to write, NAME.tg. Its task is called NAME, and its weights go to NAME.safetensors
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Fix a symbolic axis
    #[arg(short = 'D', long = "dim", value_name = "NAME=N", value_parser = options::dim)]
    dims: Vec<(String, i64)>,
    /// Let each run set a symbolic axis, up to this bound
    #[arg(long, value_name = "NAME=N", value_parser = options::dim)]
    per_run: Vec<(String, i64)>,
    /// Give an input whose shape or values decide a shape
    #[arg(short, long = "input", value_name = "NAME=PATH", value_parser = options::assignment)]
    inputs: Vec<(String, String)>,
    /// Take every input that -i does not give from DIR/NAME.npy
    #[arg(long, value_name = "DIR")]
    in_dir: Option<PathBuf>,
}

pub fn run(Args { model, output, dims, per_run, inputs, in_dir }: Args) -> Result<()> {
    let compile = Compile { dims, per_run, ..Compile::default() };
    let program = Program { file: model, inputs, in_dir, compile, ..Program::default() };
    let weights_path = output.with_extension("safetensors");
    if is_model(&output) || weights_path == output {
        return Err(Error::usage(format!("{} is to be source; name it NAME.tg", output.display())));
    }
    save::check([&*output, &*weights_path], &[&program.file])?;
    // A model is often published beside its own `model.safetensors`.
    let existing = weights_path.is_file().then(|| Archive::open(&weights_path).ok()).flatten();
    if existing.is_some_and(|archive| archive.metadata(MARK.0) != Some(MARK.1)) {
        let path = weights_path.display();
        return Err(Error::data(format!(
            "{path} has weights that no import wrote; move it, or choose another name"
        )));
    }
    let (file, inputs) = open(&program)?;
    let weights_file = weights_path.file_name().unwrap_or_default().to_string_lossy();
    let import = || file.import(&output, Some(&weights_file), &program.settings(), &inputs.tensors());
    let imported = console::busy("importing", import)?;
    Source::from_text(&output, &imported.source)?;
    let weights: Vec<_> =
        imported.weights.into_iter().map(|(key, tensor)| (key, onnx::shared(tensor))).collect();
    let views =
        weights.iter().map(|(key, it)| (&**key, View { elem: it.elem, shape: &it.shape, bytes: &it.bytes }));
    save::together(|staged| {
        staged.write(&weights_path, |to| safetensors::write(views, Some(MARK), to))?;
        staged.write(&output, |to| to.write_all(imported.source.as_bytes()))
    })?;
    for (name, original) in imported.names.iter().filter(|(name, original)| name != original) {
        console::note(format!("`{}` is named `{name}` in the source", original.escape_debug()));
    }
    Ok(())
}

/// The model that a command names, and the inputs that are given for it.
pub fn open(program: &Program) -> Result<(ModelFile, Inputs)> {
    let file = ModelFile::open(&program.file)?;
    let set = &program.compile.dims;
    let extent = |axis: &Axis| match axis {
        Axis::Fixed(extent) => Some(*extent),
        Axis::Named(name) => set.iter().rfind(|set| set.0 == *name).map(|set| set.1 as usize),
    };
    let wanted = file.model.inputs().iter().map(|input| Wanted {
        name: &input.name,
        elem: onnx::ir_elem(input.elem),
        shape: input.axes.iter().flatten().map(extent).collect(),
    });
    let mut inputs = Inputs::read(program, &wanted.collect::<Vec<_>>())?;
    inputs.has_indices = true;
    Ok((file, inputs))
}
