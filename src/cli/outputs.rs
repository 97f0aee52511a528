//! What `tg run` does with its outputs: writing, printing and comparing them.

use std::path::{Path, PathBuf};

use tegula_compiler::{Error, Result};
use tegula_data::staged::Staged;
use tegula_data::{Format, suggest};
use tegula_runtime::{Axis, Signature};

use crate::engine::Engine;
use crate::expect::{self, Tolerance};
use crate::inputs::{ir_elem, npy_in};
use crate::options::assignment;
use crate::{console, save, summary};

/// As a path, standard output.
pub const STDOUT: &str = "-";

#[derive(clap::Args)]
#[command(next_help_heading = "Outputs")]
pub struct Outputs {
    /// Write an output, or any `let` of a source's pipeline, in the format of the path's extension.
    /// `-` writes raw elements to standard output
    #[arg(short, long = "output", value_name = "NAME=PATH", value_parser = assignment)]
    outputs: Vec<(String, String)>,
    /// Write every output to DIR/NAME.npy
    #[arg(long, value_name = "DIR")]
    pub out_dir: Option<PathBuf>,
    /// Fail unless an output agrees with a file
    #[arg(long, value_name = "NAME=PATH", value_parser = assignment)]
    expect: Vec<(String, String)>,
    #[command(flatten)]
    tolerance: Tolerance,
}

/// An output's place in the signature.
pub fn find(signature: &Signature, name: &str) -> Result<usize> {
    signature.outputs.iter().position(|output| output.name == name).ok_or_else(|| {
        let known = suggest(name, signature.outputs.iter().map(|output| &output.name));
        Error::data(format!("the pipeline has no output named `{name}`; {known}"))
    })
}

impl Outputs {
    /// Each name that an option mentions, with its path.
    pub fn named(&self) -> impl Iterator<Item = &(String, String)> {
        self.outputs.iter().chain(&self.expect)
    }

    /// The names and the files of `-o`.
    pub fn files(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.outputs.iter().filter(|(_, path)| path != STDOUT).map(|(name, path)| (&**name, Path::new(path)))
    }

    /// Reports the faults that can be known before a run.
    pub fn check(&self, signature: &Signature) -> Result<()> {
        self.named().try_for_each(|(name, _)| find(signature, name).map(drop))?;
        for (name, path) in self.files() {
            let (format, output) = (Format::of(path)?, &signature.outputs[find(signature, name)?]);
            if output.shape.iter().all(|axis| matches!(axis, Axis::Fixed(_))) {
                format
                    .check(ir_elem(output.elem), &output.max_shape())
                    .map_err(|error| error.within(place(name, path)))?;
            }
        }
        for path in self.expect.iter().map(|(_, path)| Path::new(path)) {
            Format::of(path)?;
            path.metadata().map_err(|cause| Error::io("read", path, cause))?;
        }
        Ok(())
    }

    /// Fails unless each output that has a file to agree with does.
    pub fn compare(&self, engine: &dyn Engine, signature: &Signature) -> Result<()> {
        self.expect.iter().try_for_each(|(name, path)| {
            expect::compare(name, &engine.output(find(signature, name)?)?, path.as_ref(), self.tolerance)
        })
    }

    pub fn stage(&self, engine: &dyn Engine, signature: &Signature, staged: &mut Staged) -> Result<()> {
        let mut stage = |index: usize, path: &Path| -> Result<()> {
            let (name, format, tensor) =
                (&signature.outputs[index].name, Format::of(path)?, engine.output(index)?);
            format.check(tensor.elem, &tensor.shape).map_err(|error| error.within(place(name, path)))?;
            Ok(staged.write(path, |to| format.write(name, &tensor, to))?)
        };
        if let Some(folder) = &self.out_dir {
            save::folder(folder)?;
            for (index, output) in signature.outputs.iter().enumerate() {
                // A model's output may have a `/` in its name.
                let path = npy_in(folder, &output.name);
                save::folder(path.parent().unwrap_or(folder))?;
                stage(index, &path)?;
            }
        }
        self.files().try_for_each(|(name, path)| stage(find(signature, name)?, path))
    }

    /// Prints the raw outputs that were asked for, or a summary of all if none goes anywhere.
    pub fn print(&self, engine: &dyn Engine, signature: &Signature) -> Result<()> {
        if self.outputs.is_empty() && self.out_dir.is_none() {
            for (index, output) in signature.outputs.iter().enumerate() {
                console::print(summary::summary(&output.name, &engine.output(index)?))?;
            }
        }
        let mut raw = self.outputs.iter().filter(|(_, path)| path == STDOUT);
        raw.try_for_each(|(name, _)| console::print(engine.output(find(signature, name)?)?.bytes))
    }
}

fn place(name: &str, path: &Path) -> String {
    format!("output `{name}`: {}", path.display())
}
