//! Internal to Tegula: tensors in files. It knows nothing of pipelines.
//!
//! The compiler needs only safetensors. The feature `formats` adds the command line's others.

#[cfg(feature = "formats")]
mod csv;
mod error;
#[cfg(feature = "formats")]
mod format;
#[cfg(feature = "formats")]
mod image;
#[cfg(feature = "formats")]
mod npy;
#[cfg(all(test, feature = "formats"))]
mod tests;

pub mod convert;
pub mod file;
pub mod safetensors;
pub mod staged;

use std::fmt::Display;

pub use bytes::Bytes;
use tegula_ir::scalar::Elem;
use tegula_ir::tensor::Tensor;

#[cfg(feature = "formats")]
pub use self::{
    csv::parse_scalar,
    format::{Format, Wanted},
    npy::Stack,
};
pub use crate::error::{Error, Result, suggest};

/// A tensor whose bytes may be part of a mapped file, and so need not be aligned.
#[derive(Clone)]
pub struct Shared {
    pub elem: Elem,
    pub shape: Vec<usize>,
    pub bytes: Bytes,
}

impl Shared {
    pub fn copied(&self) -> Result<Tensor> {
        Ok(Tensor { elem: self.elem, shape: self.shape.clone(), bytes: copy(&self.bytes)? })
    }
}

impl From<Tensor> for Shared {
    fn from(Tensor { elem, shape, bytes }: Tensor) -> Shared {
        Shared { elem, shape, bytes: bytes.into() }
    }
}

/// A type as source writes it: `f32[2, 3]`, or `f32` for a scalar.
pub fn type_name(elem: impl Display, shape: impl IntoIterator<Item = impl Display>) -> String {
    let axes: Vec<String> = shape.into_iter().map(|axis| axis.to_string()).collect();
    if axes.is_empty() { elem.to_string() } else { format!("{elem}[{}]", axes.join(", ")) }
}

/// What stands for an input's or output's name in a path. A model may name one anything, so a name
/// that would lead out of a folder has its separators escaped.
pub fn path_of_name(name: &str) -> String {
    let is_plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(['\\', '\0']);
    if name.split('/').all(is_plain) {
        return name.to_owned();
    }
    let escaped = |c: char| if "%./\\\0".contains(c) { format!("%{:02X}", c as u32) } else { c.into() };
    name.chars().map(escaped).collect()
}

/// An empty vector with room for `count` elements, or an error where `Vec` would abort.
pub fn reserve(elem: Elem, count: usize) -> Result<Vec<u8>> {
    let (mut vector, bytes) = (Vec::new(), count.saturating_mul(elem.bytes()));
    vector
        .try_reserve_exact(bytes)
        .map_err(|_| Error::data(format!("not enough memory for {bytes} bytes")))?;
    Ok(vector)
}

/// A copy, or an error where `to_vec` would abort.
pub fn copy(from: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = reserve(Elem::U8, from.len())?;
    bytes.extend_from_slice(from);
    Ok(bytes)
}
