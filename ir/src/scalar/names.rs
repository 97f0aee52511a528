//! How operations and values are written.

use std::fmt::{self, Display, Formatter};

use super::{BinOp, Elem, Mode, Reducer, Scalar, UnOp};

/// Gives an enum the list of its variants, their names, and `Display`.
macro_rules! named {
    ($ty:ident: $($variant:ident $name:literal)*) => {
        impl $ty {
            pub const ALL: [$ty; [$($name),*].len()] = [$($ty::$variant),*];

            /// The name in source, or for an operator the word that printers use.
            pub fn name(self) -> &'static str {
                match self {
                    $($ty::$variant => $name),*
                }
            }
        }

        impl Display for $ty {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                f.write_str(self.name())
            }
        }
    };
}

named!(UnOp: Neg "neg" Not "not" Abs "abs" CountOnes "count_ones" LeadingZeros "leading_zeros" Sqrt "sqrt"
    Rsqrt "rsqrt" Exp "exp" Expm1 "expm1" Log "log" Log1p "log1p" Log2 "log2" Sin "sin" Cos "cos" Tan "tan"
    Tanh "tanh" Erf "erf" Floor "floor" Ceil "ceil" Round "round" Trunc "trunc" IsNan "is_nan"
    ToBits "to_bits" FromBits "from_bits");
named!(BinOp: Add "add" Sub "sub" Mul "mul" Div "div" Rem "rem" Min "min" Max "max" And "and" Or "or"
    Xor "xor" Shl "shl" Shr "shr" MulHi "mul_hi" Pow "pow" Atan2 "atan2" Eq "eq" Ne "ne" Lt "lt" Le "le");
named!(Reducer: Sum "sum" Prod "prod" Max "max" Min "min" ArgMax "argmax" ArgMin "argmin" Any "any" All "all");
named!(Mode: Clamp "clamp" Zero "zero" Mirror "mirror" Wrap "wrap");

impl BinOp {
    /// The operator in source, unless the operation is written as a call.
    pub fn symbol(self) -> Option<&'static str> {
        Some(match self {
            BinOp::Add => "+",
            BinOp::Sub => "-",
            BinOp::Mul => "*",
            BinOp::Div => "/",
            BinOp::Rem => "%",
            BinOp::And => "&",
            BinOp::Or => "|",
            BinOp::Xor => "^",
            BinOp::Shl => "<<",
            BinOp::Shr => ">>",
            BinOp::Eq => "==",
            BinOp::Ne => "!=",
            BinOp::Lt => "<",
            BinOp::Le => "<=",
            BinOp::Min | BinOp::Max | BinOp::MulHi | BinOp::Pow | BinOp::Atan2 => return None,
        })
    }
}

/// The value alone, without its type. A float always has a point or an exponent.
impl Display for Scalar {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (self.elem, self.as_float()) {
            (Elem::Bool, _) => write!(f, "{}", self.bits != 0),
            (Elem::F64, Some(value)) => write!(f, "{value:?}"),
            (_, Some(value)) => write!(f, "{:?}", value as f32),
            (_, None) => write!(f, "{}", self.widened()),
        }
    }
}
