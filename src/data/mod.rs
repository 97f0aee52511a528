//! Tensors in files. The compiler needs only safetensors; the other formats come with the command line.

#[cfg(feature = "cli")]
mod csv;
#[cfg(feature = "cli")]
mod format;
#[cfg(feature = "cli")]
mod image;
#[cfg(feature = "cli")]
mod npy;
#[cfg(all(test, feature = "cli"))]
mod tests;

pub mod convert;
pub mod safetensors;
pub mod staged;

use std::fmt::Display;

#[cfg(feature = "cli")]
pub use self::{
    csv::parse_scalar,
    format::{Format, Wanted},
    npy::Stack,
};
use tegula_ir::scalar::Elem;

use crate::{Error, Result};

/// A type as source writes it: `f32[2, 3]`, or `f32` for a scalar.
pub fn type_name(elem: impl Display, shape: impl IntoIterator<Item = impl Display>) -> String {
    let axes: Vec<String> = shape.into_iter().map(|axis| axis.to_string()).collect();
    if axes.is_empty() { elem.to_string() } else { format!("{elem}[{}]", axes.join(", ")) }
}

/// An empty vector with room for `count` elements, or an error where `Vec` would abort.
pub fn reserve(elem: Elem, count: usize) -> Result<Vec<u8>> {
    let (mut vector, bytes) = (Vec::new(), count.saturating_mul(elem.bytes()));
    vector
        .try_reserve_exact(bytes)
        .map_err(|_| Error::data(format!("not enough memory for {bytes} bytes")))?;
    Ok(vector)
}
