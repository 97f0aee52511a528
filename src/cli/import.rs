//! `tg import`

use std::path::PathBuf;

use tegula_onnx::Axis;

use crate::inputs::Inputs;
use crate::options::Program;
use crate::{console, save};
use tegula_compiler::onnx::{self, ModelFile};
use tegula_compiler::source::{Source, is_model};
use tegula_compiler::{Error, Result};
use tegula_data::Wanted;
use tegula_data::safetensors::{self, Archive};

/// The entry of metadata in a file of weights that an import wrote, and so may replace.
const MARK: (&str, &str) = ("written by", "tg import");

#[derive(clap::Args)]
#[command(mut_arg("file", |file| file.help("An .onnx model")), after_help = "\
Examples:
  tg import model.onnx -o resnet.tg                # and resnet.safetensors
  tg import model.onnx -o bert.tg -D batch_size=1 --per-run sequence_length=512
  tg import model.onnx -o slice.tg --in-dir in     # reads the inputs that decide a shape")]
pub struct Args {
    /// The source to write, NAME.tg. Its task is called NAME, and its weights go to NAME.safetensors
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    program: Program,
}

pub fn run(Args { output, program }: Args) -> Result<()> {
    let weights_path = output.with_extension("safetensors");
    if is_model(&output) || weights_path == output {
        return Err(Error::usage(format!("{} is to be source; name it NAME.tg", output.display())));
    }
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
    let imported = file.import(&output, Some(&weights_file), &program.settings(), &inputs.tensors())?;
    Source::from_text(&output, &imported.source)?;
    let weights: Vec<_> =
        imported.weights.into_iter().map(|(key, tensor)| (key, onnx::shared(tensor))).collect();
    save::together(|staged| {
        staged.write(&weights_path, |to| safetensors::write(&weights, MARK, to))?;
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
