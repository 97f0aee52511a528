//! Files of state, which may also say how far a command had got.

use std::path::Path;

use tegula_ir::tensor::Tensor;
use tegula_runtime::Signature;

use crate::engine::Engine;
use crate::inputs::ir_elem;
use crate::ranks;
use tegula_compiler::{Error, Result};
use tegula_data::safetensors::{self, Archive};

/// In a file's metadata, the number of the first frame or run that it does not cover.
const NEXT: &str = "next_frame";

/// Where a command takes its first state from.
pub struct Start<'a> {
    pub state_in: Option<&'a Path>,
    /// A checkpoint to go on from instead, if it exists.
    pub resume: Option<&'a Path>,
}

impl Start<'_> {
    /// Loads the state, and gives the number of the frame or run to start with.
    pub fn load(&self, engine: &mut dyn Engine, signature: &Signature) -> Result<u64> {
        let resumed = self.resume.filter(|path| path.exists());
        let mut read = |path: &Path| {
            let archive = Archive::open(path)?;
            for (index, state) in signature.states.iter().enumerate() {
                engine.set_state(
                    index,
                    archive.tensor_as(&state.name, ir_elem(state.elem), &state.max_shape())?,
                )?;
            }
            let next = resumed.map_or(Some(0), |_| archive.metadata(NEXT)?.parse().ok());
            next.ok_or_else(|| Error::data("this is no checkpoint, so it cannot be resumed; use --state-in"))
        };
        let path = resumed.or(self.state_in);
        let next = path.map_or(Ok(0), |path| read(path).map_err(|error| error.within(path.display())))?;
        self.resume.map_or(Ok(()), |path| {
            ranks::check_in_step(next).map_err(|error| error.within(path.display()))
        })?;
        Ok(next)
    }
}

/// The bytes of a file with a value for each state. With `next`, it can be resumed.
pub fn encode(signature: &Signature, values: &[Tensor], next: Option<u64>) -> std::io::Result<Vec<u8>> {
    let named = signature.states.iter().map(|state| state.name.as_str()).zip(values);
    safetensors::encode_with(named, next.map(|next| (NEXT, next.to_string())))
}
