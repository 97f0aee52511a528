//! NumPy's `.npy` files, of every version, axis order and byte order.

use std::io::{self, Write};
use std::path::Path;

use bytes::Bytes;
use npyz::{AutoSerialize, DType, Endianness, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};
use tegula_ir::scalar::Elem;
use tegula_ir::tensor::{Tensor, element_count};

use super::{Wanted, convert, copy, file, reserve};
use crate::{Error, Result};

/// NumPy's own limit. A plain array's header is about 128 bytes.
const MOST_HEADER_BYTES: usize = 10_000;

/// The language's limit on an axis.
const MOST_EXTENT: u64 = 1 << 30;

/// `wanted` matters only for `bf16`, which NumPy saves as untyped pairs of bytes.
pub fn decode(file: &[u8], wanted: Elem) -> Result<Tensor> {
    read_layout(file, wanted)?.tensor(file, None)
}

/// A mapped file whose first axis counts the frames of a stream.
pub struct Stack {
    file: Bytes,
    layout: Layout,
    wanted: Elem,
}

impl Stack {
    /// Gives `None` unless the array has one more axis than is wanted.
    pub fn open(path: &Path, wanted: &Wanted) -> Result<Option<Stack>> {
        let file = file::map(path).map_err(Error::data)?;
        let layout = read_layout(&file, wanted.elem)?;
        let is_stack = layout.shape.len() == wanted.shape.len() + 1;
        Ok(is_stack.then_some(Stack { file, layout, wanted: wanted.elem }))
    }

    pub fn frames(&self) -> usize {
        self.layout.shape[0]
    }

    /// What the user should know about how its frames are read.
    pub fn note(&self) -> Option<String> {
        convert::note(self.layout.elem, self.wanted)
    }

    /// One frame, converted to the wanted type.
    pub fn frame(&self, frame: usize) -> Result<Tensor> {
        convert::convert(self.layout.tensor(&self.file, Some(frame))?, self.wanted)
    }
}

/// What a header says, once it is known to agree with its file's length.
struct Layout {
    elem: Elem,
    shape: Vec<usize>,
    /// The offset of the first element.
    start: usize,
    /// In elements, if the order is Fortran's.
    strides: Option<Vec<u64>>,
    big_endian: bool,
    is_u64: bool,
}

impl Layout {
    /// The whole array, or its part at one subscript of the first axis.
    fn tensor(&self, file: &[u8], part: Option<usize>) -> Result<Tensor> {
        let (data, part, skipped) = (&file[self.start..], part.unwrap_or(0), usize::from(part.is_some()));
        let shape = self.shape[skipped..].to_vec();
        let length = element_count(&shape) * self.elem.bytes();
        let mut bytes = match &self.strides {
            Some(strides) if length > 0 => {
                to_row_major(&data[part * self.elem.bytes()..], self.elem, &shape, &strides[skipped..])?
            }
            _ => copy(&data[part * length..][..length])?,
        };
        if self.big_endian {
            bytes.chunks_exact_mut(self.elem.bytes()).for_each(<[u8]>::reverse);
        }
        if self.is_u64 {
            convert::from_u64(shape, bytes)
        } else {
            Ok(Tensor { elem: self.elem, shape, bytes })
        }
    }
}

fn read_layout(file: &[u8], wanted: Elem) -> Result<Layout> {
    let (text, data) = file.split_at(screen_header(file)?);
    // Python 2 wrote an `L` after each extent. Twelve bytes take in the header's length, which is binary.
    let is_suffix = |at: usize| at >= 12 && text[at] == b'L' && text[at - 1].is_ascii_digit();
    let text: Vec<u8> = (0..text.len()).map(|at| if is_suffix(at) { b' ' } else { text[at] }).collect();
    let header = NpyHeader::from_reader(&text[..])
        .map_err(|cause| Error::data(format!("its header cannot be read: {cause}")))?;
    let unsupported =
        || Error::data(format!("expected elements of type {wanted}, found {}", header.dtype().descr()));
    let DType::Plain(stored) = header.dtype() else { return Err(unsupported()) };
    let elem = match (stored.type_char(), stored.size_field()) {
        (TypeChar::Bool, 1) => Elem::Bool,
        (TypeChar::Float, 2) => Elem::F16,
        (TypeChar::Float, 4) => Elem::F32,
        (TypeChar::Float, 8) => Elem::F64,
        (TypeChar::Int, 1) => Elem::I8,
        (TypeChar::Int, 2) => Elem::I16,
        (TypeChar::Int, 4) => Elem::I32,
        (TypeChar::Int | TypeChar::Uint, 8) => Elem::I64,
        (TypeChar::Uint, 1) => Elem::U8,
        (TypeChar::Uint, 2) => Elem::U16,
        (TypeChar::Uint, 4) => Elem::U32,
        (TypeChar::RawData, 2) if wanted == Elem::Bf16 => Elem::Bf16,
        _ => return Err(unsupported()),
    };

    let claimed =
        header.shape().iter().fold(elem.bytes() as u64, |bytes, &extent| bytes.saturating_mul(extent));
    if claimed != data.len() as u64 {
        return Err(Error::data(format!(
            "its header claims {}, which is {claimed} bytes, but {} bytes follow",
            super::type_name(elem, header.shape()),
            data.len()
        )));
    }
    if let Some(extent) = header.shape().iter().find(|&&extent| extent > MOST_EXTENT) {
        return Err(Error::data(format!("its header claims an axis of {extent}; the limit is 2^30")));
    }
    Ok(Layout {
        elem,
        shape: header.shape().iter().map(|&extent| extent as usize).collect(),
        start: file.len() - data.len(),
        strides: (header.order() == Order::Fortran).then(|| header.strides().to_vec()),
        big_endian: stored.endianness() == Endianness::Big,
        is_u64: (stored.type_char(), elem) == (TypeChar::Uint, Elem::I64),
    })
}

/// Refuses the headers that `npyz` would mishandle: it allocates whatever length is claimed,
/// multiplies extents unchecked, and takes exponential time over nested brackets. Gives the offset of the
/// first element.
fn screen_header(file: &[u8]) -> Result<usize> {
    let (length, rest) = match file {
        [0x93, b'N', b'U', b'M', b'P', b'Y', rest @ ..] => match *rest {
            [1, _, a, b, ref rest @ ..] => (u16::from_le_bytes([a, b]) as usize, rest),
            [_, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]) as usize, rest),
            _ => return Err(Error::data("the file ends inside its header")),
        },
        [b'P', b'K', ..] => {
            return Err(Error::data("this is an .npz archive; save one array with numpy.save"));
        }
        _ => return Err(Error::data("not a .npy file: it does not start with NumPy's signature")),
    };
    if length > MOST_HEADER_BYTES {
        return Err(Error::data(format!(
            "its header claims {length} bytes; the limit is {MOST_HEADER_BYTES}"
        )));
    }
    let text = rest.get(..length).ok_or_else(|| Error::data("the file ends inside its header"))?;
    let text = String::from_utf8_lossy(text);
    if text.matches(['{', '[', '(']).count() > 3 {
        return Err(Error::data("its elements are records; save an array of plain numbers"));
    }
    if text.contains("'|O'") {
        return Err(Error::data("its elements are Python objects; save an array of plain numbers"));
    }
    let numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<f64>().ok());
    if numbers.map(|number| number.max(1.0)).product::<f64>() > 2f64.powi(60) {
        return Err(Error::data("its header claims more elements than any file can hold"));
    }
    Ok(file.len() - rest.len() + length)
}

fn to_row_major(bytes: &[u8], elem: Elem, shape: &[usize], strides: &[u64]) -> Result<Vec<u8>> {
    let (size, count) = (elem.bytes(), shape.iter().product());
    let mut ordered = reserve(elem, count)?;
    let (mut index, mut at) = (vec![0; shape.len()], 0);
    for _ in 0..count {
        ordered.extend_from_slice(&bytes[at * size..][..size]);
        for axis in (0..shape.len()).rev() {
            index[axis] += 1;
            at += strides[axis] as usize;
            if index[axis] < shape[axis] {
                break;
            }
            at -= shape[axis] * strides[axis] as usize;
            index[axis] = 0;
        }
    }
    Ok(ordered)
}

/// NumPy has no `bf16`, so that is written as `f32`, which holds it exactly.
pub fn encode(tensor: &Tensor, to: &mut dyn Write) -> io::Result<()> {
    match tensor.elem {
        Elem::F32 => encode_as(tensor, to, f32::from_le_bytes),
        Elem::F64 => encode_as(tensor, to, f64::from_le_bytes),
        Elem::F16 => encode_as(tensor, to, half::f16::from_le_bytes),
        Elem::Bf16 => encode_as(tensor, to, |bytes| half::bf16::from_le_bytes(bytes).to_f32()),
        Elem::I64 => encode_as(tensor, to, i64::from_le_bytes),
        Elem::I32 => encode_as(tensor, to, i32::from_le_bytes),
        Elem::U32 => encode_as(tensor, to, u32::from_le_bytes),
        Elem::I16 => encode_as(tensor, to, i16::from_le_bytes),
        Elem::U16 => encode_as(tensor, to, u16::from_le_bytes),
        Elem::I8 => encode_as(tensor, to, i8::from_le_bytes),
        Elem::U8 => encode_as(tensor, to, u8::from_le_bytes),
        Elem::Bool => encode_as(tensor, to, |[byte]| byte != 0),
    }
}

fn encode_as<T: AutoSerialize, const N: usize>(
    tensor: &Tensor,
    to: &mut dyn Write,
    element: impl Fn([u8; N]) -> T,
) -> io::Result<()> {
    let shape: Vec<u64> = tensor.shape.iter().map(|&extent| extent as u64).collect();
    let buffered = io::BufWriter::with_capacity(1 << 16, to);
    let mut writer = WriteOptions::new().default_dtype().shape(&shape).writer(buffered).begin_nd()?;
    writer.extend(tensor.bytes.as_chunks().0.iter().map(|&bytes| element(bytes)))?;
    writer.finish()
}
