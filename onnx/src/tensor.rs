//! The tensors that a model stores, in any of the places where it may keep their bytes.

use half::{bf16, f16};
use prost::bytes::Bytes;

use crate::limits::{check_rank, check_shape};
use crate::names::quoted;
use crate::size::Size;
use crate::value::Number;
use crate::{Elem, Surroundings, proto};

/// A dense, row-major tensor in little-endian bytes.
#[derive(Clone)]
pub struct Tensor {
    pub elem: Elem,
    pub shape: Vec<usize>,
    pub bytes: Bytes,
}

impl Tensor {
    pub(crate) fn read(stored: &proto::Tensor, surroundings: &dyn Surroundings) -> Result<Tensor, String> {
        let elem = Elem::numbered(stored.data_type.into())?;
        check_rank(stored.dims.len())?;
        check_shape(elem, &stored.dims.iter().copied().map(Size::from).collect::<Vec<_>>())?;
        let shape: Vec<usize> = stored.dims.iter().map(|&extent| extent as usize).collect();
        let needed = shape.iter().fold(elem.bytes(), |bytes, &extent| bytes.saturating_mul(extent));
        let narrowed = |value: u64| value.to_le_bytes().into_iter().take(elem.bytes());
        let mut bytes = match elem {
            _ if stored.data_location == 1 => external(stored, needed, surroundings)?,
            _ if !stored.raw_data.is_empty() => stored.raw_data.clone(),
            Elem::F32 => stored.float_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
            Elem::F64 => stored.double_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
            Elem::I64 => stored.int64_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
            Elem::U32 => stored.uint64_data.iter().flat_map(|&value| narrowed(value)).collect(),
            _ => stored.int32_data.iter().flat_map(|&value| narrowed(value as u64)).collect(),
        };
        if bytes.len() != needed {
            refuse!("it holds {} bytes, but {elem}{shape:?} takes {needed}", bytes.len());
        }
        if elem == Elem::Bool && bytes.iter().any(|&byte| byte > 1) {
            bytes = bytes.iter().map(|&byte| byte.min(1)).collect();
        }
        Ok(Tensor { elem, shape, bytes })
    }

    pub(crate) fn count(&self) -> usize {
        self.bytes.len() / self.elem.bytes()
    }

    pub(crate) fn numbers(&self) -> Vec<Number> {
        let number = |bytes: &[u8]| {
            let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            match self.elem {
                Elem::F64 => Number::Float(f64::from_bits(bits)),
                Elem::F32 => Number::Float(f32::from_bits(bits as u32).into()),
                Elem::F16 => Number::Float(f16::from_bits(bits as u16).into()),
                Elem::Bf16 => Number::Float(bf16::from_bits(bits as u16).into()),
                elem => elem.wrap(bits as i64).into(),
            }
        };
        self.bytes.chunks_exact(self.elem.bytes()).map(number).collect()
    }
}

fn external(stored: &proto::Tensor, needed: usize, surroundings: &dyn Surroundings) -> Result<Bytes, String> {
    let entry =
        |key: &str| stored.external_data.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
    let count = |key: &str, default: usize| match entry(key) {
        Some(text) => text.parse().map_err(|_| format!("the {key} of its external data is {}", quoted(text))),
        None => Ok(default),
    };
    let location = entry("location").ok_or("its external data has no location")?;
    let (offset, length) = (count("offset", 0)?, count("length", needed)?);
    let file = surroundings.external(location).map_err(|cause| format!("{}: {cause}", quoted(location)))?;
    match offset.checked_add(length).filter(|&end| end <= file.len()) {
        Some(end) => Ok(file.slice(offset..end)),
        None => {
            refuse!("it takes {length} bytes at {offset} in {}, which has {}", quoted(location), file.len())
        }
    }
}
