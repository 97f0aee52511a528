//! Expands each scalar operation of the language to strip operations, for any number of lanes.
//!
//! | Element | In a lane |
//! |---|---|
//! | `f32`, `f64`, `i64` | `F32`, `F64`, `I64` |
//! | `i32`, `u32` | `I32` |
//! | `i16`, `u16`, and the bits of `f16` and `bf16` | `I16` |
//! | `i8`, `u8` | `I16`, always sign- or zero-extended |
//! | `bool` | a mask of any width |
//!
//! Every expansion is straight-line code, with no table and no call, in which a lane's result depends
//! on that lane alone. It assumes that subnormals are flushed to zero, as they are in a kernel.
//! `docs/accuracy.md` gives the error of each maths function.

mod convert;
mod cost;
mod exact;
mod integer;
mod maths;
#[cfg(test)]
mod tests;
mod vector;

use tegula_ir::scalar::{BinOp, Elem, Scalar, UnOp};
use tegula_ir::strip::{Builder, Compare, Lane, Mem, Reg, Unary};

pub use cost::{binary_cost, unary_cost};
use vector::{Vector, expand};

pub fn lane(elem: Elem) -> Lane {
    match elem {
        Elem::F32 => Lane::F32,
        Elem::F64 => Lane::F64,
        Elem::I64 => Lane::I64,
        Elem::I32 | Elem::U32 => Lane::I32,
        Elem::F16 | Elem::Bf16 | Elem::I16 | Elem::U16 | Elem::I8 | Elem::U8 => Lane::I16,
        Elem::Bool => Lane::M16,
    }
}

pub fn mem(elem: Elem) -> Mem {
    match elem {
        Elem::F32 => Mem::F32,
        Elem::F64 => Mem::F64,
        Elem::I64 => Mem::I64,
        Elem::I32 => Mem::I32,
        Elem::U32 => Mem::U32,
        Elem::I16 => Mem::I16,
        Elem::F16 | Elem::Bf16 | Elem::U16 => Mem::U16,
        Elem::I8 => Mem::I8,
        Elem::U8 | Elem::Bool => Mem::U8,
    }
}

pub fn constant(b: &mut Builder, value: Scalar, lanes: u16) -> Reg {
    b.constant(lane(value.elem), lanes, value.as_int().unwrap_or(value.bits as i64))
}

/// The value of what was loaded. A `bool` is loaded into integer lanes, where all but 0 are true.
pub fn from_memory(b: &mut Builder, elem: Elem, loaded: Reg) -> Reg {
    if elem == Elem::Bool { expand(b, [loaded], |[byte]| byte.gt(0)) } else { loaded }
}

/// What to store for a value. A `bool` becomes 0 or 1, in `I16` lanes.
pub fn to_memory(b: &mut Builder, elem: Elem, value: Reg) -> Reg {
    if elem == Elem::Bool { cast(b, elem, Elem::U8, value) } else { value }
}

/// `op` must accept `elem`, the type of the operand.
pub fn unary(b: &mut Builder, op: UnOp, elem: Elem, a: Reg) -> Reg {
    expand(b, [a], |[x]| match op {
        UnOp::Not if elem == Elem::U8 => x ^ 0xff,
        UnOp::Not => !x,
        UnOp::Neg => integer::wrap(elem, -x),
        UnOp::Abs if integer::is_unsigned(elem) => x,
        UnOp::Abs => integer::wrap(elem, x.abs()),
        UnOp::CountOnes => integer::count_ones(elem, x),
        UnOp::LeadingZeros => integer::leading_zeros(elem, x),
        UnOp::Sqrt => x.unary(Unary::Sqrt),
        UnOp::Rsqrt => x.like(1.0) / x.unary(Unary::Sqrt),
        UnOp::Exp => maths::exp(x),
        UnOp::Expm1 => maths::expm1(x),
        UnOp::Log => maths::log(x),
        UnOp::Log1p => maths::log1p(x),
        UnOp::Log2 => maths::log2(x),
        UnOp::Sin => maths::sin(x),
        UnOp::Cos => maths::cos(x),
        UnOp::Tan => maths::tan(x),
        UnOp::Tanh => maths::tanh(x),
        UnOp::Erf => maths::erf(x),
        UnOp::Floor => x.unary(Unary::Floor),
        UnOp::Ceil => x.unary(Unary::Ceil),
        UnOp::Round => x.unary(Unary::Round),
        UnOp::Trunc => x.unary(Unary::Trunc),
        UnOp::IsNan => x.ne(x),
        UnOp::ToBits => x.bits(),
        UnOp::FromBits => x.float(),
    })
}

/// `op` must accept `elem`, the type of the operands.
pub fn binary(b: &mut Builder, op: BinOp, elem: Elem, x: Reg, y: Reg) -> Reg {
    expand(b, [x, y], |[x, y]| match elem {
        Elem::Bool => bool_binary(op, x, y),
        Elem::F32 | Elem::F64 => float_binary(op, x, y),
        _ => integer::binary(op, elem, x, y),
    })
}

fn bool_binary<'a>(op: BinOp, x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    // The result has the first one's width, and a constant changes its width for nothing.
    let (x, y) = if x.as_const().is_some() { (y, x) } else { (x, y) };
    match op {
        BinOp::And => x & y,
        BinOp::Or => x | y,
        BinOp::Xor | BinOp::Ne => x ^ y,
        BinOp::Eq => !(x ^ y),
        _ => unreachable!("{op:?} is not of bools"),
    }
}

fn float_binary<'a>(op: BinOp, x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    match op {
        BinOp::Add => x + y,
        BinOp::Sub => x - y,
        BinOp::Mul => x * y,
        BinOp::Div => divide(x, y),
        BinOp::Rem => x - y * divide(x, y).unary(Unary::Floor),
        BinOp::Min => x.min(y),
        BinOp::Max => x.max(y),
        BinOp::Pow => maths::pow(x, y),
        BinOp::Atan2 => maths::atan2(x, y),
        BinOp::Eq => x.eq(y),
        BinOp::Ne => x.ne(y),
        BinOp::Lt => x.lt(y),
        BinOp::Le => x.compare(Compare::Le, y),
        _ => unreachable!("{op:?} is not of floats"),
    }
}

/// A power of two has an exact reciprocal, unless that is subnormal.
fn divide<'a>(x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let limit = 2f64.powi(y.format().bias() as i32 - 1);
    match y.as_float() {
        Some(y) if y.to_bits() << 12 == 0 && (1.0 / limit..=limit).contains(&y.abs()) => x * (1.0 / y),
        _ => x / y,
    }
}

/// `x * y + z`, rounded once on every ISA. Without FMA instructions that is slow.
pub fn fma(b: &mut Builder, elem: Elem, x: Reg, y: Reg, z: Reg) -> Reg {
    expand(b, [x, y, z], |[x, y, z]| match elem {
        _ if x.has_fma() => x.mul_add(y, z),
        Elem::F32 => exact::fma_single(x, y, z),
        _ => exact::fma_double(x, y, z),
    })
}

pub fn cast(b: &mut Builder, from: Elem, to: Elem, a: Reg) -> Reg {
    expand(b, [a], |[x]| convert::cast(from, to, x))
}

/// `to(round(a))`, of an `f32` or `f64`.
pub fn cast_rounded(b: &mut Builder, from: Elem, to: Elem, a: Reg) -> Reg {
    expand(b, [a], |[x]| convert::cast_rounded(from, to, x))
}
