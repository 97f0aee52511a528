//! Conversions between element types. Each rounds at most once.

use tegula_ir::scalar::{self, Elem, Scalar};
use tegula_ir::strip::{Lane, Unary};
use tegula_ir::target::Isa;

use super::integer::{is_unsigned, wrap};
use super::lane;
use super::vector::{Format, Vector};

const TWO_31: f64 = 2_147_483_648.0;

pub fn cast(from: Elem, to: Elem, x: Vector) -> Vector {
    match (from, to) {
        _ if from == to => x,
        (Elem::Bool, _) => {
            let one = scalar::cast(to, Scalar::bool(true));
            x.constant(lane(to), one.bits as i64).only_where(x)
        }
        (Elem::F16 | Elem::Bf16, Elem::Bool) => (x & 0x7fff).gt(0),
        (_, Elem::Bool) => x.ne(0),
        (Elem::Bf16, Elem::F64) => bf16_to_double(x),
        (Elem::Bf16, _) => cast(Elem::F32, to, (x.zero_extend(Lane::I32) << 16).float()),
        (Elem::F16, _) => cast(Elem::F32, to, x.convert_half(Lane::F32).unwrap_or_else(|| f16_to_single(x))),
        (Elem::F32, Elem::F16) if let Some(half) = x.convert_half(Lane::I16) => half,
        (_, Elem::F16) => to_half(Format::F16, unrounded(from, x)),
        (_, Elem::Bf16) => to_half(Format::BF16, unrounded(from, x)),
        (Elem::F32 | Elem::F64, Elem::F32 | Elem::F64) => x.convert(lane(to)),
        (Elem::F32, _) if to.bytes() <= 2 => x.saturate(to, false),
        (Elem::F32 | Elem::F64, _) => float_to_int(to, x),
        (_, Elem::F32 | Elem::F64) => int_to_float(from, lane(to), x),
        _ => wrap(to, resize(from, lane(to), x)),
    }
}

pub fn cast_rounded(from: Elem, to: Elem, x: Vector) -> Vector {
    match to.int_range() {
        Some(_) if from == Elem::F32 && to.bytes() <= 2 => x.saturate(to, true),
        Some(range) if holds_exactly(x, to) => low_bits(saturate(x, range), lane(to)),
        _ => cast(from, to, x.unary(Unary::Round)),
    }
}

/// An integer, extended or cut to another lane.
fn resize(from: Elem, to: Lane, x: Vector) -> Vector {
    if is_unsigned(from) && to.bits() > x.lane().bits() { x.zero_extend(to) } else { x.convert(to) }
}

pub fn int_to_float(from: Elem, to: Lane, x: Vector) -> Vector {
    match (from, to) {
        (Elem::U32, Lane::F32) => (x >> 16).convert(to).mul_add(65536.0, (x & 0xffff).convert(to)),
        (Elem::U32, _) => (x ^ 0x8000_0000).convert(to) + TWO_31,
        (Elem::I64, _) if x.isa() == Isa::Avx512 => x.convert(to),
        (Elem::I64, Lane::F32) => unrounded(from, x).convert(to),
        (Elem::I64, _) => {
            // Each half becomes the low bits of a float, whose leading bits are then subtracted.
            let (high_base, low_base) = (2f64.powi(84) + 2f64.powi(63), 2f64.powi(52));
            let (high, low) = ((x >> 32).float() ^ high_base, (x & 0xffff_ffff).float() | low_base);
            (high - (high_base + low_base)) + low
        }
        _ => resize(from, Lane::I32, x).convert(to),
    }
}

/// The low bits of the nearest integer, for a float well within those that have every integer.
pub fn low_bits(x: Vector, to: Lane) -> Vector {
    (x + x.format().rounder()).bits().convert(to)
}

/// Whether the float `x` could be any value of the integer type.
fn holds_exactly(x: Vector, int: Elem) -> bool {
    8 * int.bytes() < x.format().fraction.into()
}

/// Clamps to a range of integers, and turns NaN to 0.
fn saturate(x: Vector, (low, high): (i64, i64)) -> Vector {
    let raised = if low == 0 { x.like(0.0).max(x) } else { x.like(low as f64).max(x.only_where(x.eq(x))) };
    x.like(high as f64).min(raised)
}

fn float_to_int(to: Elem, x: Vector) -> Vector {
    let (low, high) = to.int_range().expect("an integer type");
    match to {
        Elem::U32 if holds_exactly(x, to) => {
            low_bits(saturate(x, (low, high)).unary(Unary::Trunc), Lane::I32)
        }
        _ if holds_exactly(x, to) => saturate(x, (low, high)).convert(Lane::I32).convert(lane(to)),
        Elem::U32 => {
            let x = x.like(0.0).max(x);
            let upper = (x - TWO_31).convert(Lane::I32) ^ 0x8000_0000;
            x.ge(2.0 * TWO_31).select(-1, x.ge(TWO_31).select(upper, x.convert(Lane::I32)))
        }
        _ => {
            let raised = x.like(low as f64).max(x.only_where(x.eq(x)));
            x.ge(-(low as f64)).select(high, raised.convert(lane(to)))
        }
    }
}

/// A float that rounds to a narrower float as the number `x` does.
fn unrounded(from: Elem, x: Vector) -> Vector {
    match from {
        Elem::F32 | Elem::F64 => x,
        Elem::I64 => {
            // Where `f64` would round, one sticky bit stands for those that it has no room for.
            let sticky = (x | ((x & 0x7ff) + 0x7ff)) & !0x7ff;
            int_to_float(from, Lane::F64, ((x + (1 << 53)) >> 54).eq(0).select(x, sticky))
        }
        Elem::I32 | Elem::U32 => int_to_float(from, Lane::F64, x),
        _ => int_to_float(from, Lane::F32, x),
    }
}

/// The value of the lowest bit of a subnormal.
fn quantum(format: Format) -> f64 {
    2f64.powi(1 - format.bias() as i32 - i32::from(format.fraction))
}

/// Rounds an `f32` or `f64` to the bits of a 16-bit float.
fn to_half(half: Format, x: Vector) -> Vector {
    let (wide, magnitude) = (x.format(), x.abs());
    let (dropped, rebias) = (wide.fraction - half.fraction, (half.bias() - wide.bias()) << wide.fraction);
    let bits = magnitude.bits();
    let odd = (bits >> dropped) & 1;
    let mut rounded = (bits + (rebias + (1 << (dropped - 1)) - 1) + odd) >> dropped;
    if rebias != 0 {
        // The lowest bit of this float is that of the subnormal, so adding it rounds at that place.
        let rounder = x.like(quantum(half) * 2f64.powi(wide.fraction.into()));
        let subnormal = (magnitude + rounder).bits() - rounder.bits();
        let least_normal = quantum(half) * 2f64.powi(half.fraction.into());
        rounded = magnitude.lt(least_normal).select(subnormal, rounded.min(half.infinity()));
    }
    let sign = x.sign().bits() >> (wide.width - half.width);
    (x.ne(x).select(half.quiet_nan(), rounded) | sign).convert(Lane::I16)
}

fn f16_to_single(x: Vector) -> Vector {
    let extended = x.convert(Lane::I32);
    // With the three spare bits of the exponent set, infinities and NaN stay so when it is scaled back.
    let normal = (((extended & 0x7fff) << 13) | 0x7000_0000).float() * 2f64.powi(-112);
    // This takes the leading 1 out of a subnormal, and is the greater of the two for any other value.
    let subnormal = normal.mul_sub(2.0, 2f64.powi(-14));
    normal.min(subnormal) | extended.float().sign()
}

/// A subnormal `bf16` is a subnormal `f32`, which a conversion would read as zero.
fn bf16_to_double(x: Vector) -> Vector {
    let extended = x.zero_extend(Lane::I32);
    let double = (extended << 16).float().convert(Lane::F64);
    let subnormal = (extended & 0x7f).convert(Lane::F64) * quantum(Format::BF16);
    double | subnormal.only_where(double.eq(0.0))
}
