//! The element types that ONNX and Tegula share.

use std::fmt;

use half::{bf16, f16};

/// Each has its number in ONNX.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Elem {
    F32 = 1,
    U8 = 2,
    I8 = 3,
    U16 = 4,
    I16 = 5,
    I32 = 6,
    I64 = 7,
    Bool = 9,
    F16 = 10,
    F64 = 11,
    U32 = 12,
    Bf16 = 16,
}

use Elem::*;

impl Elem {
    pub const ALL: [Elem; 12] = [F32, U8, I8, U16, I16, I32, I64, Bool, F16, F64, U32, Bf16];

    /// The type that has this number in ONNX.
    pub(crate) fn numbered(number: i64) -> Result<Elem, String> {
        Elem::ALL.into_iter().find(|&elem| elem as i64 == number).ok_or_else(|| {
            let name = match number {
                8 => "string".to_owned(),
                13 => "uint64".to_owned(),
                14 | 15 => "complex".to_owned(),
                17..=20 | 24 => "float8".to_owned(),
                21..=23 => "of 4 bits".to_owned(),
                _ => format!("number {number}"),
            };
            format!("the element type {name} is not supported")
        })
    }

    /// The name in source.
    pub fn name(self) -> &'static str {
        match self {
            F32 => "f32",
            U8 => "u8",
            I8 => "i8",
            U16 => "u16",
            I16 => "i16",
            I32 => "i32",
            I64 => "i64",
            Bool => "bool",
            F16 => "f16",
            F64 => "f64",
            U32 => "u32",
            Bf16 => "bf16",
        }
    }

    pub fn bytes(self) -> usize {
        match self {
            F64 | I64 => 8,
            F32 | I32 | U32 => 4,
            F16 | Bf16 | I16 | U16 => 2,
            I8 | U8 | Bool => 1,
        }
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, F32 | F64 | F16 | Bf16)
    }

    /// Whether it must be widened to be computed with.
    pub(crate) fn is_storage(self) -> bool {
        matches!(self, F16 | Bf16)
    }

    pub(crate) fn is_int(self) -> bool {
        !self.is_float() && self != Bool
    }

    pub(crate) fn is_number(self) -> bool {
        self != Bool
    }

    pub(crate) fn is_unsigned(self) -> bool {
        matches!(self, U8 | U16 | U32)
    }

    /// The nearest value of a float type.
    pub(crate) fn round(self, value: f64) -> f64 {
        match self {
            F32 => (value as f32).into(),
            F16 => f16::from_f64(value).into(),
            Bf16 => bf16::from_f64(value).into(),
            _ => value,
        }
    }

    /// The value of an integer type that has the same low bits.
    pub(crate) fn wrap(self, value: i64) -> i64 {
        let unused = 64 - 8 * self.bytes();
        match self {
            Bool => (value != 0).into(),
            _ if self.is_unsigned() => ((value as u64) << unused >> unused) as i64,
            _ => value << unused >> unused,
        }
    }

    /// The lowest value of an integer type.
    pub(crate) fn lowest(self) -> i64 {
        if self.is_unsigned() { 0 } else { i64::MIN >> (64 - 8 * self.bytes()) }
    }
}

impl fmt::Display for Elem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
