//! Files of state, which may also say how far a command had got.

use std::path::{Path, PathBuf};

use tegula_compiler::{Error, Result};
use tegula_data::safetensors::{self, Archive, View};
use tegula_ir::tensor::Tensor;
use tegula_runtime::Signature;

use crate::engine::Engine;
use crate::inputs::ir_elem;
use crate::{options, ranks};

/// In a file's metadata, the number of the first frame or run that it does not cover.
const NEXT: &str = "next_frame";

#[derive(clap::Args)]
#[command(next_help_heading = "State")]
pub struct StateFiles {
    /// Start from the state in this safetensors file
    #[arg(long, value_name = "FILE")]
    state_in: Option<PathBuf>,
    /// Save the last state as a safetensors file
    #[arg(long, value_name = "FILE")]
    pub state_out: Option<PathBuf>,
    /// Also save it after every N runs or frames
    #[arg(long, value_name = "N", requires = "state_out", value_parser = options::count())]
    pub checkpoint_every: Option<u64>,
    /// If the file of --state-out exists, start from its state, and skip the runs or frames that it covers
    #[arg(long, requires = "state_out")]
    pub resume: bool,
}

impl StateFiles {
    /// Loads the first state, and gives the number of the frame or run to start with.
    pub fn start(&self, engine: &mut dyn Engine, signature: &Signature) -> Result<u64> {
        let checkpoint = self.state_out.as_deref().filter(|_| self.resume);
        let next = match (checkpoint.filter(|path| path.exists()), &self.state_in) {
            (Some(path), _) => load(path, engine, signature)?.ok_or_else(|| {
                Error::data("this is no checkpoint, so it cannot be resumed; use --state-in")
                    .within(path.display())
            })?,
            (None, Some(path)) => load(path, engine, signature).map(|_| 0)?,
            (None, None) => 0,
        };
        if let Some(path) = checkpoint {
            ranks::check_in_step(next).map_err(|error| error.within(path.display()))?;
        }
        Ok(next)
    }
}

/// Sets every state from a file. If that is a checkpoint, gives the number of runs that it covers.
pub fn load(path: &Path, engine: &mut dyn Engine, signature: &Signature) -> Result<Option<u64>> {
    let in_file = |error: tegula_data::Error| error.within(path.display());
    let archive = Archive::open(path).map_err(in_file)?;
    for (index, state) in signature.states.iter().enumerate() {
        let value = archive.shared_as(&state.name, ir_elem(state.elem), &state.max_shape());
        engine.set_state(index, value.and_then(|value| value.copied()).map_err(in_file)?)?;
    }
    Ok(archive.metadata(NEXT).and_then(|next| next.parse().ok()))
}

/// The bytes of a file of every state, which `value` gives by number. With `next`, it can be resumed.
pub fn encode(
    signature: &Signature,
    value: impl Fn(usize) -> Result<Tensor>,
    next: Option<u64>,
) -> Result<Vec<u8>> {
    let values = (0..signature.states.len()).map(value).collect::<Result<Vec<_>>>()?;
    let named = signature.states.iter().map(|state| state.name.as_str()).zip(values.iter().map(View::from));
    let (next, mut bytes) = (next.map(|next| next.to_string()), Vec::new());
    safetensors::write(named, next.as_deref().map(|next| (NEXT, next)), &mut bytes)
        .map_err(Error::internal)?;
    Ok(bytes)
}
