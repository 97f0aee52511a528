//! Logarithms, of 2^e (1 + f) for an integer e and 1 + f between √½ and √2.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use tegula_ir::strip::{Binary, Lane};

use super::super::vector::Vector;
use super::coefficients::{ATANH_F64, LOG_F32};
use super::ln_2_parts;

pub struct Reduced<'a> {
    /// e, in the place of a float's exponent.
    shifted: Vector<'a>,
    pub f: Vector<'a>,
}

impl<'a> Reduced<'a> {
    /// `f` is in range whatever `x` is.
    pub fn new(x: Vector<'a>) -> Self {
        let format = x.format();
        let shifted = (x.bits() - format.bits(FRAC_1_SQRT_2)) & (-1 << format.fraction);
        Reduced { shifted, f: (x.bits() - shifted).float() - 1.0 }
    }

    /// `e * factor + addend`.
    fn scale_exponent(&self, factor: f64, addend: Vector<'a>) -> Vector<'a> {
        let fraction = self.f.format().fraction;
        if self.f.lane() == Lane::F32 {
            self.shifted.convert(Lane::F32).mul_add(factor / f64::from(1 << fraction), addend)
        } else {
            self.exponent().mul_add(factor, addend)
        }
    }

    /// e as a float, without the conversion from 64-bit integers that most ISAs lack.
    pub fn exponent(&self) -> Vector<'a> {
        let format = self.f.format();
        let biased = (self.shifted ^ format.sign()) >> format.fraction;
        let offset = format.rounder() + 2.0 * (format.bias() + 1) as f64;
        (biased | format.bits(format.rounder())).float() - offset
    }

    /// `log(1 + f)`.
    fn log_of_mantissa(&self) -> Vector<'a> {
        let f = self.f;
        if f.lane() == Lane::F32 {
            return f * f.polynomial(&LOG_F32);
        }
        // 2 atanh(s) is 2s + s z P(z), and 2s is f - s f.
        let s = f / (f + 2.0);
        let z = s * s;
        f.sub_product(s, f.sub_product(z, z.polynomial(&ATANH_F64)))
    }

    fn log(&self) -> Vector<'a> {
        if self.f.lane() == Lane::F32 {
            return self.scale_exponent(LN_2, self.log_of_mantissa());
        }
        let [high, low] = ln_2_parts(self.f);
        self.scale_exponent(high, self.scale_exponent(low, self.log_of_mantissa()))
    }
}

/// Replaces a logarithm of `x` where `x` is not a positive, finite number.
fn with_special_values<'a>(x: Vector<'a>, log: Vector<'a>) -> Vector<'a> {
    let format = x.format();
    if x.lane() == Lane::F64 {
        let log = x.eq(0.0).select(f64::NEG_INFINITY, x.lt(f64::INFINITY).select(log, x));
        return x.lt(0.0).select(format.quiet_nan(), log);
    }
    // The sum turns -0 and subnormals to 0. As unsigned integers, negative floats are above NaN.
    let bits = (x + 0.0).bits().binary(Binary::MinU, format.quiet_nan());
    // Lowering the exponent takes 0 to the bits of -inf, and makes nothing else negative.
    let pole = (bits - (1 << format.fraction)).min(0).float();
    // Less the greatest float, `x` is below its logarithm unless it is infinite or NaN.
    (bits.float() - (format.infinity() - 1)).max(log) + pole
}

pub fn log(x: Vector) -> Vector {
    with_special_values(x, Reduced::new(x).log())
}

pub fn log2(x: Vector) -> Vector {
    let reduced = Reduced::new(x);
    with_special_values(x, reduced.log_of_mantissa().mul_add(LOG2_E, reduced.exponent()))
}

pub fn log1p(x: Vector) -> Vector {
    let sum = x + 1.0;
    let mut reduced = Reduced::new(sum);
    // What the sum lost goes back into f, divided by 2^e.
    let inverse_scale = (x.like(1.0).bits() - reduced.shifted).float().max(0.0);
    reduced.f = (x - (sum - 1.0)).mul_add(inverse_scale, reduced.f);
    with_special_values(sum, reduced.log()) | x.sign()
}
