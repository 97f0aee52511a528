//! `pow`, as `exp(y log |x|)` with the logarithm in more precision than the result.

use tegula_ir::strip::{Lane, Unary};

use super::super::exact::{ordered_sum, residue, two_product, two_sum};
use super::super::vector::{Format, Vector};
use super::coefficients::{POW_ATANH_F64, POW_EXP2_F32, POW_LOG2_F32, TWO_THIRDS_F64};
use super::exp::exp_of_sum;
use super::ln_2_parts;
use super::log::Reduced;

pub fn pow<'a>(x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let one = x.like(1.0);
    match y.as_float() {
        Some(0.0) => one,
        Some(1.0) => x,
        Some(2.0) => x * x,
        Some(3.0) => x * x * x,
        Some(4.0) => (x * x) * (x * x),
        Some(-1.0) => one / x,
        Some(-2.0) => (one / x) * (one / x),
        Some(0.5) => x.eq(f64::NEG_INFINITY).select(f64::INFINITY, x.unary(Unary::Sqrt) + 0.0),
        Some(-0.5) => one / pow(x, x.like(0.5)),
        Some(1.5) => x.abs() * pow(x, x.like(0.5)),
        Some(-1.5) => pow(x, x.like(-0.5)) / x.abs(),
        _ => general(x, y),
    }
}

fn general<'a>(x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let base = x.abs();
    let reduced = Reduced::new(base);
    let exponent = reduced.exponent();
    let power =
        if x.lane() == Lane::F32 { single(exponent, reduced.f, y) } else { double(exponent, reduced.f, y) };

    let constant = y.as_float().filter(|y| y.is_normal());
    let fractional = |y: Vector<'a>| y.unary(Unary::Trunc).ne(y);
    let finite_negative = x.lt(0.0) & x.gt(f64::NEG_INFINITY);
    match constant {
        Some(y) if y.fract() != 0.0 => finite_negative.select(x.format().quiet_nan(), power),
        Some(y) if y % 2.0 == 0.0 => power,
        Some(_) => power | x.sign(),
        None => {
            let power = (y.eq(0.0) | base.eq(1.0)).select(1.0, power);
            let odd = fractional(y * 0.5).and_not(fractional(y));
            (finite_negative & fractional(y)).select(x.format().quiet_nan(), power | x.sign().only_where(odd))
        }
    }
}

/// `(2^e (1 + f))^y`, computed in `f64` to some 33 bits.
fn single<'a>(e: Vector<'a>, f: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let [e, f, y] = [e, f, y].map(|operand| operand.convert(Lane::F64));
    let s = f / (f + 2.0);
    let log2 = (y * s.mul_add((s * s).polynomial(&POW_LOG2_F32), e)).max(-200.0).min(200.0);
    let rounder = Format::F64.rounder() + Format::F64.bias() as f64;
    let biased = log2 + rounder;
    let scale = (biased.bits() << Format::F64.fraction).float();
    ((log2 - (biased - rounder)).polynomial(&POW_EXP2_F32) * scale).convert(Lane::F32)
}

/// `(2^e (1 + f))^y`, with the logarithm as a sum of two `f64`.
fn double<'a>(e: Vector<'a>, f: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    // log(1 + f) = 2s + 2/3 s³ + s⁵ P(s²), for s = f / (2 + f).
    let (divisor, divisor_low) = ordered_sum(f.like(2.0), f);
    let reciprocal = f.like(1.0) / divisor;
    let s = f * reciprocal;
    let s_low = residue(f, s, divisor).sub_product(s, divisor_low) * reciprocal;
    let (z, z_low) = two_product(s, s);
    let (cube, cube_low) = two_product(z, s);
    let cube_low = z_low.mul_add(s, cube_low);
    let (term, term_low) = two_product(cube, TWO_THIRDS_F64[0]);
    let rest = z.mul_add(z.polynomial(&POW_ATANH_F64), TWO_THIRDS_F64[1]);
    let low = cube.mul_add(rest, cube_low.mul_add(TWO_THIRDS_F64[0], term_low));
    // The slope of the series is 2 + 2s² + 2s⁴.
    let low = (s_low + s_low).mul_add(z.polynomial(&[1.0, 1.0, 1.0]), low);

    let [ln_2_high, ln_2_low] = ln_2_parts(e);
    let (series, series_low) = ordered_sum(s + s, term);
    let (log, log_low) = two_sum(e * ln_2_high, series);
    let (renormalised, log_low) = ordered_sum(log, e.mul_add(ln_2_low, low + series_low + log_low));
    let (high, low) = two_product(y, e.abs().lt(f64::INFINITY).select(renormalised, log));
    // Where the result is out of range or 1, the low part may be huge or NaN.
    let low = y.mul_add(log_low, low);
    exp_of_sum(high, low.only_where(low.abs().lt(1e-10)))
}
