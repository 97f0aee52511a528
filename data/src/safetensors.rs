//! Safetensors files: weights, saved state, and single inputs and outputs.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::path::Path;

use bytes::Bytes;
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};
use tegula_ir::scalar::Elem;
use tegula_ir::tensor::Tensor;

use super::{Shared, convert, file, type_name};
use crate::error::suggest;
use crate::{Error, Result};

fn dtype(elem: Elem) -> Dtype {
    match elem {
        Elem::F32 => Dtype::F32,
        Elem::F64 => Dtype::F64,
        Elem::F16 => Dtype::F16,
        Elem::Bf16 => Dtype::BF16,
        Elem::I64 => Dtype::I64,
        Elem::I32 => Dtype::I32,
        Elem::U32 => Dtype::U32,
        Elem::I16 => Dtype::I16,
        Elem::U16 => Dtype::U16,
        Elem::I8 => Dtype::I8,
        Elem::U8 => Dtype::U8,
        Elem::Bool => Dtype::BOOL,
    }
}

/// An open file whose header agrees with its length. Errors do not name the file.
pub struct Archive {
    map: Bytes,
    data_start: usize,
    header: Metadata,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Archive> {
        let map = file::map(path).map_err(Error::data)?;
        let (header_bytes, header) = SafeTensors::read_metadata(&map).map_err(|cause| {
            if map.starts_with(b"version https://git-lfs") {
                Error::data("this is a Git LFS pointer, not the data; run `git lfs pull`")
            } else {
                Error::data(format!("not a whole safetensors file: {cause}"))
            }
        })?;
        Ok(Archive { map, data_start: size_of::<u64>() + header_bytes, header })
    }

    /// The tensors' names, in alphabetical order.
    pub fn names(&self) -> Vec<String> {
        let mut names = self.header.offset_keys();
        names.sort();
        names
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    /// A tensor as it is stored, without a copy.
    fn shared(&self, name: &str) -> Result<Shared> {
        let Some(info) = self.header.info(name) else {
            return Err(Error::data(format!("no tensor is named `{name}`; {}", suggest(name, self.names()))));
        };
        let bytes =
            self.map.slice(self.data_start + info.data_offsets.0..self.data_start + info.data_offsets.1);
        let stored = |elem| Shared { elem, shape: info.shape.clone(), bytes };
        match Elem::ALL.into_iter().find(|&elem| dtype(elem) == info.dtype) {
            Some(elem) => Ok(stored(elem)),
            None if info.dtype == Dtype::U64 => {
                convert::from_u64(info.shape.clone(), stored(Elem::I64).copied()?.bytes).map(Shared::from)
            }
            None => Err(Error::data(format!("`{name}` is of type {}, which Tegula lacks", info.dtype))),
        }
    }

    /// A tensor as it is stored.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        self.shared(name)?.copied()
    }

    /// A tensor that must have this shape. It is copied only if it has to be converted to `elem`.
    pub fn shared_as(&self, name: &str, elem: Elem, shape: &[usize]) -> Result<Shared> {
        let tensor = self.shared(name)?;
        if tensor.shape != shape {
            let (expected, found) = (type_name(elem, shape), type_name(tensor.elem, &tensor.shape));
            return Err(Error::data(format!("`{name}`: expected {expected}, found {found}")));
        } else if tensor.elem == elem {
            return Ok(tensor);
        }
        convert::convert(tensor.copied()?, elem)
            .map(Shared::from)
            .map_err(|error| error.within(format!("`{name}`")))
    }
}

/// A tensor to write, wherever its bytes are.
pub struct View<'a> {
    pub elem: Elem,
    pub shape: &'a [usize],
    pub bytes: &'a [u8],
}

impl<'a> From<&'a Tensor> for View<'a> {
    fn from(Tensor { elem, shape, bytes }: &'a Tensor) -> View<'a> {
        View { elem: *elem, shape, bytes }
    }
}

/// Writes a file of these tensors, with any entry of metadata. Unlike the crate's writer, this copies
/// none of them and starts the data at a cache line.
pub fn write<'a>(
    tensors: impl IntoIterator<Item = (&'a str, View<'a>)>,
    entry: Option<(&str, &str)>,
    to: &mut dyn Write,
) -> io::Result<()> {
    // With the widest elements first, each tensor is aligned.
    let mut sorted: Vec<_> = tensors.into_iter().collect();
    sorted.sort_by_key(|(_, tensor)| Reverse(tensor.elem.bytes()));
    let (mut end, metadata) = (0, entry.map(|(key, value)| [(key.to_owned(), value.to_owned())].into()));
    let entries = sorted.iter().map(|&(name, View { elem, shape, bytes })| {
        end += bytes.len();
        let data_offsets = (end - bytes.len(), end);
        (name.to_owned(), TensorInfo { dtype: dtype(elem), shape: shape.to_vec(), data_offsets })
    });
    let header = Metadata::new(metadata, entries.collect()).map_err(io::Error::other)?;
    let mut header = serde_json::to_vec(&header)?;
    let data_start = (size_of::<u64>() + header.len()).next_multiple_of(tegula_plan::ALIGNMENT);
    header.resize(data_start - size_of::<u64>(), b' ');
    to.write_all(&(header.len() as u64).to_le_bytes())?;
    to.write_all(&header)?;
    sorted.iter().try_for_each(|(_, tensor)| to.write_all(tensor.bytes))
}
