//! Element types, their values, and the one definition of what each operation gives.

mod limits;
mod names;
mod ops;

pub use limits::Limits;
pub(crate) use ops::integer;
pub use ops::{binary, cast, fma, unary};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Elem {
    F32,
    F64,
    F16,
    Bf16,
    I64,
    I32,
    U32,
    I16,
    U16,
    I8,
    U8,
    Bool,
}

impl Elem {
    pub const ALL: [Elem; 12] = {
        use Elem::*;
        [F32, F64, F16, Bf16, I64, I32, U32, I16, U16, I8, U8, Bool]
    };

    /// The name in source.
    pub fn name(self) -> &'static str {
        ["f32", "f64", "f16", "bf16", "i64", "i32", "u32", "i16", "u16", "i8", "u8", "bool"][self as usize]
    }

    /// The size in memory. A `bool` is a byte, written as 0 or 1; any other byte reads as true.
    pub fn bytes(self) -> usize {
        match self {
            Elem::F64 | Elem::I64 => 8,
            Elem::F32 | Elem::I32 | Elem::U32 => 4,
            Elem::F16 | Elem::Bf16 | Elem::I16 | Elem::U16 => 2,
            Elem::I8 | Elem::U8 | Elem::Bool => 1,
        }
    }

    /// The size in memory, in bits.
    pub fn bits(self) -> u32 {
        8 * self.bytes() as u32
    }

    /// True for the floats that can be computed with, so not for `f16` and `bf16`.
    pub fn is_float(self) -> bool {
        matches!(self, Elem::F32 | Elem::F64)
    }

    /// True for `f16` and `bf16`.
    pub fn is_storage(self) -> bool {
        matches!(self, Elem::F16 | Elem::Bf16)
    }

    /// True for floats of any width.
    pub fn is_real(self) -> bool {
        self.is_float() || self.is_storage()
    }

    pub fn is_int(self) -> bool {
        self.int_range().is_some()
    }

    pub fn is_signed_int(self) -> bool {
        matches!(self, Elem::I64 | Elem::I32 | Elem::I16 | Elem::I8)
    }

    /// The lowest and highest value of an integer type.
    pub fn int_range(self) -> Option<(i64, i64)> {
        let bits = self.bits();
        match self {
            Elem::U32 | Elem::U16 | Elem::U8 => Some((0, (1 << bits) - 1)),
            _ if self.is_signed_int() => Some((i64::MIN >> (64 - bits), i64::MAX >> (64 - bits))),
            _ => None,
        }
    }
}

impl std::fmt::Display for Elem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

/// One element. Equality compares bits, so a NaN equals itself and 0.0 differs from -0.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scalar {
    pub elem: Elem,
    /// The bits in memory, zero-extended.
    pub bits: u64,
}

impl Scalar {
    /// `value` wrapped to an integer type.
    pub fn int(elem: Elem, value: i64) -> Scalar {
        Scalar { elem, bits: value as u64 & (u64::MAX >> (64 - 8 * elem.bytes())) }
    }

    pub fn i32(value: i32) -> Scalar {
        Scalar::int(Elem::I32, value.into())
    }

    pub fn f32(value: f32) -> Scalar {
        Scalar { elem: Elem::F32, bits: value.to_bits().into() }
    }

    pub fn f64(value: f64) -> Scalar {
        Scalar { elem: Elem::F64, bits: value.to_bits() }
    }

    pub fn bool(value: bool) -> Scalar {
        Scalar { elem: Elem::Bool, bits: value.into() }
    }

    pub fn zero(elem: Elem) -> Scalar {
        Scalar { elem, bits: 0 }
    }

    /// The value of an integer.
    pub fn as_int(self) -> Option<i64> {
        self.elem.is_int().then_some(self.widened())
    }

    /// The value of a float of any width.
    pub fn as_float(self) -> Option<f64> {
        match self.elem {
            Elem::F32 => Some(f32::from_bits(self.bits as u32).into()),
            Elem::F64 => Some(f64::from_bits(self.bits)),
            Elem::F16 => Some(half::f16::from_bits(self.bits as u16).into()),
            Elem::Bf16 => Some(half::bf16::from_bits(self.bits as u16).into()),
            _ => None,
        }
    }
}

/// An operation on one element. The result has the operand's type unless stated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnOp {
    Neg,
    Not,
    Abs,
    CountOnes,
    LeadingZeros,
    Sqrt,
    Rsqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Log2,
    Sin,
    Cos,
    Tan,
    Tanh,
    Erf,
    Floor,
    Ceil,
    Round,
    Trunc,
    /// Gives `bool`.
    IsNan,
    /// `f32` to `u32`.
    ToBits,
    /// `u32` to `f32`.
    FromBits,
}

impl UnOp {
    pub fn result(self, operand: Elem) -> Elem {
        match self {
            UnOp::IsNan => Elem::Bool,
            UnOp::ToBits => Elem::U32,
            UnOp::FromBits => Elem::F32,
            _ => operand,
        }
    }
}

/// An operation on two elements of one type. That holds for shifts too: converting a count to the
/// type of what it shifts keeps its value modulo the width. `&&` and `||` are `And` and `Or`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinOp {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Min,
    Max,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    MulHi,
    Pow,
    Atan2,
    Eq,
    Ne,
    Lt,
    Le,
}

impl BinOp {
    pub fn is_comparison(self) -> bool {
        matches!(self, BinOp::Eq | BinOp::Ne | BinOp::Lt | BinOp::Le)
    }

    pub fn result(self, operand: Elem) -> Elem {
        if self.is_comparison() { Elem::Bool } else { operand }
    }
}

/// How a reduction combines its terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reducer {
    Sum,
    Prod,
    Max,
    Min,
    ArgMax,
    ArgMin,
    Any,
    All,
}

impl Reducer {
    /// What combines two terms, but for the NaN that `max` and `min` keep on either side. `argmax`
    /// and `argmin` have none.
    pub fn binary(self) -> Option<BinOp> {
        match self {
            Reducer::Sum => Some(BinOp::Add),
            Reducer::Prod => Some(BinOp::Mul),
            Reducer::Max => Some(BinOp::Max),
            Reducer::Min => Some(BinOp::Min),
            Reducer::Any => Some(BinOp::Or),
            Reducer::All => Some(BinOp::And),
            Reducer::ArgMax | Reducer::ArgMin => None,
        }
    }

    pub fn result(self, term: Elem) -> Elem {
        if matches!(self, Reducer::ArgMax | Reducer::ArgMin) { Elem::I32 } else { term }
    }
}

/// What a subscript outside its axis reads. Every mode reads zero from an empty tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    Clamp,
    Zero,
    Mirror,
    Wrap,
}
