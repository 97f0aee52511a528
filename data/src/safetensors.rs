//! Safetensors files: weights, saved state, and single inputs and outputs.

use std::fs::File;
use std::path::Path;

use bytes::Bytes;
use memmap2::Mmap;
use safetensors::tensor::Metadata;
use safetensors::{Dtype, SafeTensors};
use tegula_ir::scalar::Elem;
use tegula_ir::tensor::Tensor;

use super::{Shared, convert, type_name};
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
        let file = File::open(path).map_err(Error::data)?;
        // SAFETY: the map is only read, as plain data. Another process
        // that truncates the file meanwhile can end this one, as with any mapped file.
        let map =
            unsafe { Mmap::map(&file) }.map_err(|cause| Error::data(format!("cannot map it: {cause}")))?;
        let (header_bytes, header) = SafeTensors::read_metadata(&map).map_err(|cause| {
            if map.starts_with(b"version https://git-lfs") {
                Error::data("this is a Git LFS pointer, not the data; run `git lfs pull`")
            } else {
                Error::data(format!("not a whole safetensors file: {cause}"))
            }
        })?;
        Ok(Archive { map: Bytes::from_owner(map), data_start: size_of::<u64>() + header_bytes, header })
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

    /// The same, as a copy.
    pub fn tensor_as(&self, name: &str, elem: Elem, shape: &[usize]) -> Result<Tensor> {
        self.shared_as(name, elem, shape)?.copied()
    }
}

/// Writes a file of these tensors, one at a time, with an entry of metadata.
pub fn write(
    tensors: &[(String, Shared)],
    entry: (&str, &str),
    to: &mut dyn std::io::Write,
) -> std::io::Result<()> {
    // With the widest elements first, each tensor is aligned.
    let mut sorted: Vec<_> = tensors.iter().collect();
    sorted.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.elem.bytes()));
    let (mut end, metadata) = (0, Some([(entry.0.to_owned(), entry.1.to_owned())].into()));
    let entries = sorted.iter().map(|(name, Shared { elem, shape, bytes })| {
        let start = end;
        end += bytes.len();
        (
            name.clone(),
            safetensors::tensor::TensorInfo {
                dtype: dtype(*elem),
                shape: shape.clone(),
                data_offsets: (start, end),
            },
        )
    });
    let mut header =
        serde_json::to_vec(&Metadata::new(metadata, entries.collect()).map_err(std::io::Error::other)?)?;
    header.resize(
        (size_of::<u64>() + header.len()).next_multiple_of(tegula_plan::ALIGNMENT) - size_of::<u64>(),
        b' ',
    );
    to.write_all(&(header.len() as u64).to_le_bytes())?;
    to.write_all(&header)?;
    sorted.iter().try_for_each(|(_, tensor)| to.write_all(&tensor.bytes))
}

/// The bytes of a file that holds these tensors.
pub fn encode<'a>(tensors: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> std::io::Result<Vec<u8>> {
    encode_with(tensors, None)
}

/// The same, with an entry of metadata.
pub fn encode_with<'a>(
    tensors: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
    entry: Option<(&str, String)>,
) -> std::io::Result<Vec<u8>> {
    let metadata = entry.map(|(key, value)| [(key.to_owned(), value)].into());
    let view = |tensor: &'a Tensor| {
        safetensors::tensor::TensorView::new(dtype(tensor.elem), tensor.shape.clone(), &tensor.bytes)
    };
    let views: Result<Vec<_>, _> =
        tensors.into_iter().map(|(name, tensor)| Ok((name, view(tensor)?))).collect();
    views.and_then(|views| safetensors::serialize(views, metadata)).map_err(std::io::Error::other)
}
