//! What a plan takes, gives and keeps. It is the same for every instruction set.

use serde::{Deserialize, Serialize};

use crate::size::{Dim, Size};

/// The type of a tensor's elements.
// Every format's origin holds these by number, so a new one goes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Elem {
    /// `f32`
    F32,
    /// `f64`
    F64,
    /// IEEE 754 half precision.
    F16,
    /// The upper half of an `f32`.
    Bf16,
    /// `i64`
    I64,
    /// `i32`
    I32,
    /// `u32`
    U32,
    /// `i16`
    I16,
    /// `u16`
    U16,
    /// `i8`
    I8,
    /// `u8`
    U8,
    /// One byte, written as 0 or 1. Any other byte reads as true.
    Bool,
}

impl Elem {
    /// Its name in source, such as `f32`.
    pub fn name(self) -> &'static str {
        ["f32", "f64", "f16", "bf16", "i64", "i32", "u32", "i16", "u16", "i8", "u8", "bool"][self as usize]
    }

    /// Its size in memory, which is also its alignment.
    #[inline]
    pub fn bytes(self) -> usize {
        [4, 8, 2, 2, 8, 4, 4, 2, 2, 1, 1, 1][self as usize]
    }
}

impl std::fmt::Display for Elem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

/// An input, an output or a state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tensor {
    pub name: String,
    pub elem: Elem,
    pub shape: Vec<Size>,
    /// For an input whose rows need not touch, the dim that holds the elements from one to the next.
    pub pitch: Option<u32>,
}

/// A task that the embedding program supplies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extern {
    pub name: String,
    pub params: Vec<String>,
    pub results: Vec<String>,
    pub has_body: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// The pipeline's name.
    pub name: String,
    /// The per-run dims that the tensors below use. Each schedule's dims start with these.
    pub dims: Vec<Dim>,
    /// The other dims of the source, with the values that they were compiled for.
    pub fixed_dims: Vec<(String, i64)>,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    pub states: Vec<Tensor>,
    pub externs: Vec<Extern>,
}
