//! Converting what a file holds to the element type that a program declares.

use half::{bf16, f16};
use tegula_ir::scalar::{Elem, Scalar};
use tegula_ir::tensor::Tensor;

use super::reserve;
use crate::{Error, Result};

/// True for floats of every width.
pub fn is_real(elem: Elem) -> bool {
    elem.is_float() || elem.is_storage()
}

/// The nearest value of a float type.
pub fn real(elem: Elem, value: f64) -> Scalar {
    match elem {
        Elem::F16 => Scalar { elem, bits: f16::from_f64(value).to_bits().into() },
        Elem::Bf16 => Scalar { elem, bits: bf16::from_f64(value).to_bits().into() },
        Elem::F32 => Scalar::f32(value as f32),
        _ => Scalar::f64(value),
    }
}

/// `value` as a float type, unless it is finite and would become infinite.
pub fn checked_real(elem: Elem, value: f64) -> Option<Scalar> {
    let rounded = real(elem, value);
    (!value.is_finite() || rounded.as_float()?.is_finite()).then_some(rounded)
}

/// `value` as an integer type, if it fits.
pub fn checked_int(elem: Elem, value: i64) -> Option<Scalar> {
    let (lowest, highest) = elem.int_range()?;
    (lowest..=highest).contains(&value).then(|| Scalar::int(elem, value))
}

/// The shortest text that reads back as the same value.
pub fn text(value: Scalar) -> String {
    match (value.as_int(), value.as_float()) {
        (Some(int), _) => int.to_string(),
        (_, Some(float)) if value.elem == Elem::F64 => format!("{float:?}"),
        (_, Some(float)) => format!("{:?}", float as f32),
        _ => (value.bits != 0).to_string(),
    }
}

/// The subscripts of the element at a row-major position.
pub fn subscripts(mut at: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (subscript, &extent) in index.iter_mut().zip(shape).rev() {
        (*subscript, at) = (at % extent, at / extent);
    }
    index
}

/// Any element as a number, for statistics and comparisons.
pub fn number(value: Scalar) -> f64 {
    value.as_float().unwrap_or_else(|| value.as_int().unwrap_or(value.bits as i64) as f64)
}

/// Appends an element to a tensor's bytes.
pub fn push(bytes: &mut Vec<u8>, value: Scalar) {
    bytes.extend_from_slice(&value.bits.to_le_bytes()[..value.elem.bytes()]);
}

/// Converts between floats, rounding, or between integers, where every value fits.
pub(crate) fn convert(tensor: Tensor, to: Elem) -> Result<Tensor> {
    let from = tensor.elem;
    if from == to {
        return Ok(tensor);
    }
    if !(is_real(from) && is_real(to) || from.is_int() && to.is_int()) {
        return Err(Error::data(format!(
            "expected elements of type {to}, found {from}; only the width of a float or an integer is \
             converted, so save the file as {to}, or declare {from} and convert in the program"
        )));
    }
    let mut bytes = reserve(to, tensor.len())?;
    for (at, value) in tensor.iter().enumerate() {
        let converted = match value.as_int() {
            Some(int) => checked_int(to, int),
            None => value.as_float().and_then(|float| checked_real(to, float)),
        };
        let Some(converted) = converted else {
            let (index, value) = (subscripts(at, &tensor.shape), text(value));
            return Err(Error::data(format!(
                "expected elements of type {to}, found {from}, and element {index:?} is {value}, which does not fit"
            )));
        };
        push(&mut bytes, converted);
    }
    Ok(Tensor { elem: to, shape: tensor.shape, bytes })
}

/// What to tell the user of a conversion, if there is one.
#[cfg(feature = "formats")]
pub(crate) fn note(from: Elem, to: Elem) -> Option<String> {
    (from != to).then(|| format!("converted from {from} to {to}"))
}

/// Takes unsigned 64-bit integers, which the language lacks, as `i64`.
pub(crate) fn from_u64(shape: Vec<usize>, bytes: Vec<u8>) -> Result<Tensor> {
    let tensor = Tensor { elem: Elem::I64, shape, bytes };
    let too_large = tensor.iter().position(|value| value.bits > i64::MAX as u64);
    match too_large {
        None => Ok(tensor),
        Some(at) => Err(Error::data(format!(
            "element {:?} is {}, which fits no integer type",
            subscripts(at, &tensor.shape),
            tensor.get(at).bits
        ))),
    }
}
