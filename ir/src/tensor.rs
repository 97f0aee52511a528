//! Tensors with their contents: constants, and the interpreter's values.

use crate::scalar::{Elem, Scalar};

/// A dense, row-major tensor in little-endian bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    pub elem: Elem,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Tensor {
    pub fn zeros(elem: Elem, shape: Vec<usize>) -> Tensor {
        let bytes = vec![0; shape.iter().product::<usize>() * elem.bytes()];
        Tensor { elem, shape, bytes }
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
    pub fn get(&self, at: usize) -> Scalar {
        let size = self.elem.bytes();
        let mut bytes = [0; 8];
        bytes[..size].copy_from_slice(&self.bytes[at * size..][..size]);
        let bits = u64::from_le_bytes(bytes);
        if self.elem == Elem::Bool { Scalar::bool(bits != 0) } else { Scalar { elem: self.elem, bits } }
    }

    pub fn set(&mut self, at: usize, value: Scalar) {
        let size = self.elem.bytes();
        self.bytes[at * size..][..size].copy_from_slice(&value.bits.to_le_bytes()[..size]);
    }

    pub fn iter(&self) -> impl Iterator<Item = Scalar> + '_ {
        (0..self.len()).map(|at| self.get(at))
    }
}
