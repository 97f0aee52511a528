//! Tensors with their contents: constants, and the interpreter's values.

use crate::scalar::{Elem, Scalar};

/// The product of the extents, or `usize::MAX` if that is more.
pub fn element_count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &extent| count.saturating_mul(extent))
}

/// A dense, row-major tensor in little-endian bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    pub elem: Elem,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Tensor {
    pub fn zeros(elem: Elem, shape: Vec<usize>) -> Tensor {
        let bytes = vec![0; element_count(&shape) * elem.bytes()];
        Tensor { elem, shape, bytes }
    }

    /// Like [`zeros`](Self::zeros), unless there is not enough memory.
    pub fn try_zeros(elem: Elem, shape: Vec<usize>) -> Option<Tensor> {
        let (mut bytes, len) = (Vec::new(), element_count(&shape).checked_mul(elem.bytes())?);
        bytes.try_reserve_exact(len).ok()?;
        bytes.resize(len, 0);
        Some(Tensor { elem, shape, bytes })
    }

    /// Whether it has as many bytes as its shape asks for.
    pub fn is_well_formed(&self) -> bool {
        element_count(&self.shape).checked_mul(self.elem.bytes()) == Some(self.bytes.len())
    }

    /// A tensor of rank 0.
    pub fn scalar(value: Scalar) -> Tensor {
        let mut tensor = Tensor::zeros(value.elem, Vec::new());
        tensor.set(0, value);
        tensor
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.elem.bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The element at a row-major position.
    #[inline]
    pub fn get(&self, at: usize) -> Scalar {
        let bits = match self.elem.bytes() {
            1 if self.elem == Elem::Bool => (self.bytes[at] != 0).into(),
            1 => self.bytes[at].into(),
            2 => u16::from_le_bytes(self.bytes.as_chunks().0[at]).into(),
            4 => u32::from_le_bytes(self.bytes.as_chunks().0[at]).into(),
            _ => u64::from_le_bytes(self.bytes.as_chunks().0[at]),
        };
        Scalar { elem: self.elem, bits }
    }

    #[inline]
    pub fn set(&mut self, at: usize, value: Scalar) {
        match self.elem.bytes() {
            1 => self.bytes[at] = value.bits as u8,
            2 => self.bytes.as_chunks_mut().0[at] = (value.bits as u16).to_le_bytes(),
            4 => self.bytes.as_chunks_mut().0[at] = (value.bits as u32).to_le_bytes(),
            _ => self.bytes.as_chunks_mut().0[at] = value.bits.to_le_bytes(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Scalar> + '_ {
        (0..self.len()).map(|at| self.get(at))
    }
}
