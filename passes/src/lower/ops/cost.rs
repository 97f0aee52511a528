//! About how many vector instructions each operation takes, for deciding what is worth recomputing.

use tegula_ir::scalar::{BinOp, Elem, Scalar, UnOp};

/// A division or a root counts as the simple instructions that could issue in its time.
const DIVIDE: u32 = 7;
const ROOT: u32 = 10;

pub fn unary_cost(op: UnOp, elem: Elem) -> u32 {
    let by_width = |single, double| if elem == Elem::F64 { double } else { single };
    match op {
        UnOp::ToBits | UnOp::FromBits => 0,
        UnOp::Neg | UnOp::Not | UnOp::Abs | UnOp::IsNan => 1,
        UnOp::Floor | UnOp::Ceil | UnOp::Round | UnOp::Trunc => 1,
        UnOp::CountOnes => 15,
        UnOp::LeadingZeros => 26,
        UnOp::Sqrt => by_width(ROOT, 2 * ROOT),
        UnOp::Rsqrt => by_width(ROOT, 2 * ROOT) + DIVIDE,
        UnOp::Exp => by_width(14, 22),
        UnOp::Expm1 => by_width(19, 26),
        UnOp::Log | UnOp::Log2 => by_width(21, 28 + DIVIDE),
        UnOp::Log1p => by_width(30, 37 + DIVIDE),
        UnOp::Sin | UnOp::Cos => by_width(14, 30),
        UnOp::Tan => by_width(22, 30) + DIVIDE,
        UnOp::Tanh => by_width(14, 28) + DIVIDE,
        UnOp::Erf => by_width(17, 58) + DIVIDE,
    }
}

/// `constant` is the second operand, if that is one.
pub fn binary_cost(op: BinOp, elem: Elem, constant: Option<Scalar>) -> u32 {
    let general = general_cost(op, elem);
    match (op, constant.and_then(Scalar::as_float)) {
        (BinOp::Pow, Some(0.0 | 1.0 | 2.0)) => 1,
        (BinOp::Pow, Some(3.0 | 4.0)) => 2,
        (BinOp::Pow, Some(-1.0 | -2.0)) => DIVIDE + 1,
        (BinOp::Pow, Some(0.5 | 1.5)) => ROOT + 4,
        (BinOp::Pow, Some(-0.5)) => ROOT + 3 + DIVIDE,
        (BinOp::Pow, Some(-1.5)) => ROOT + 4 + 2 * DIVIDE,
        _ if constant.and_then(Scalar::as_int).is_some() => general.min(4),
        _ => general,
    }
}

fn general_cost(op: BinOp, elem: Elem) -> u32 {
    match (op, elem) {
        (BinOp::Div, Elem::F32 | Elem::F64) => DIVIDE,
        (BinOp::Rem, Elem::F32 | Elem::F64) => DIVIDE + 3,
        (BinOp::Div | BinOp::Rem, Elem::I64) => 80,
        (BinOp::Div | BinOp::Rem, _) => 2 * DIVIDE + 16,
        (BinOp::Mul, Elem::I64) => 7,
        (BinOp::MulHi, _) => 6,
        (BinOp::Shl | BinOp::Shr, _) => 2,
        (BinOp::Pow, _) => 90 + 2 * DIVIDE,
        (BinOp::Atan2, Elem::F32) => 30 + DIVIDE,
        (BinOp::Atan2, _) => 42 + DIVIDE,
        _ => 1,
    }
}
