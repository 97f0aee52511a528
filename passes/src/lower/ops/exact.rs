//! Sums and products that keep their rounding error, and a fused multiply-add built from them.

use tegula_ir::strip::{Lane, Shift};

use super::vector::{Format, Operand, Vector};

/// The rounded sum and its error (Knuth).
pub fn two_sum<'a>(a: Vector<'a>, b: Vector<'a>) -> (Vector<'a>, Vector<'a>) {
    let sum = a + b;
    let b_share = sum - a;
    (sum, (a - (sum - b_share)) + (b - b_share))
}

/// The same, where `a` is zero or has at least the exponent of `b` (Dekker).
pub fn ordered_sum<'a>(a: Vector<'a>, b: Vector<'a>) -> (Vector<'a>, Vector<'a>) {
    let sum = a + b;
    (sum, b - (sum - a))
}

/// Two floats of half the precision, whose sum is `x` and whose products with others such are exact.
pub fn split(x: Vector) -> (Vector, Vector) {
    let dropped = x.format().fraction / 2 + 1;
    let (half, mask) = (1 << (dropped - 1), -1 << dropped);
    let high = match x.as_const() {
        Some(bits) => x.like(bits.wrapping_add(half) & mask),
        None => ((x.bits() + half) & mask).float(),
    };
    (high, x.as_float().zip(high.as_float()).map_or_else(|| x - high, |(whole, high)| x.like(whole - high)))
}

/// The rounded product and its error, short of overflow and underflow.
pub fn two_product<'a>(a: Vector<'a>, b: impl Operand<'a>) -> (Vector<'a>, Vector<'a>) {
    let b = a.like(b);
    let product = a * b;
    if a.has_fma() {
        return (product, a.mul_sub(b, product));
    }
    let ((a_high, a_low), (b_high, b_low)) = (split(a), split(b));
    (product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low)
}

/// `x - a * b` for a product close to `x`, without rounding the product.
pub fn residue<'a>(x: Vector<'a>, a: Vector<'a>, b: impl Operand<'a>) -> Vector<'a> {
    if x.has_fma() {
        return x.sub_product(a, b);
    }
    let (product, error) = two_product(a, b);
    x - product - error
}

/// The sum, or its odd neighbour if it is inexact, so that rounding it again does no harm.
fn sum_to_odd<'a>(a: Vector<'a>, b: Vector<'a>) -> Vector<'a> {
    let (sum, error) = two_sum(a, b);
    let toward_zero = sum.bits() - ((sum ^ error).bits() >> 63);
    error.abs().gt(0.0).select((toward_zero | 1).float(), sum)
}

pub fn fma_single<'a>(x: Vector<'a>, y: Vector<'a>, z: Vector<'a>) -> Vector<'a> {
    let [x, y, z] = [x, y, z].map(|operand| operand.convert(Lane::F64));
    sum_to_odd(x * y, z).convert(Lane::F32)
}

/// The method of Boldo and Melquiond, on operands scaled so that nothing overflows or underflows.
pub fn fma_double<'a>(x: Vector<'a>, y: Vector<'a>, z: Vector<'a>) -> Vector<'a> {
    let format = Format::F64;
    let exponent = |v: Vector<'a>| (v.abs().bits() >> format.fraction) - format.bias();
    let power = |exponent: Vector<'a>| ((exponent + format.bias()) << format.fraction).float();
    let mantissa = |v: Vector<'a>| v.and_not(format.infinity()) | 1.0;

    let scale = exponent(x) + exponent(y);
    let gap = exponent(z) - scale;
    // Far below the product, only the sign of `z` counts. Far above it, the product does not.
    let addend = (mantissa(z) * power(gap.max(-200).min(60))).only_where(z.ne(0.0));
    let (product, product_error) = two_product(mantissa(x), mantissa(y));
    let (sum, sum_error) = two_sum(addend, product);
    let half_scale = scale.shift(Shift::Right, 1);
    let fused = (sum + sum_to_odd(sum_error, product_error)) * power(half_scale) * power(scale - half_scale);

    let finite = |v: Vector<'a>| v.abs().lt(f64::INFINITY);
    let ordinary = |v: Vector<'a>| finite(v) & v.ne(0.0);
    let z_alone = (gap.gt(60) & z.ne(0.0)) | !finite(z);
    (ordinary(x) & ordinary(y)).select(z_alone.select(z, fused), x * y + z)
}
