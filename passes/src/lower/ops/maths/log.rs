//! Logarithms, of 2^e (1 + f) for an integer e and 1 + f between √½ and √2.
//!
//! Special values ride on e, which is -inf for zero, inf for inf, and NaN for NaN or a negative
//! number. That work overlaps the start of the polynomial, rather than waiting for its end.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use tegula_ir::strip::{Binary, Lane, Shift};

use super::super::vector::Vector;
use super::coefficients::{ATANH_F64, LOG_F32};
use super::ln_2_parts;

pub struct Reduced<'a> {
    x: Vector<'a>,
    /// e, in the place of a float's exponent.
    shifted: Vector<'a>,
    /// In range whatever `x` is.
    pub f: Vector<'a>,
}

impl<'a> Reduced<'a> {
    pub fn new(x: Vector<'a>) -> Self {
        let format = x.format();
        let shifted = (x.bits() - format.bits(FRAC_1_SQRT_2)) & (-1 << format.fraction);
        Reduced { x, shifted, f: (x.bits() - shifted).float() - 1.0 }
    }

    pub fn exponent(&self) -> Vector<'a> {
        let format = self.x.format();
        self.with_special_values(if self.x.lane() == Lane::F32 {
            self.shifted.shift(Shift::Right, format.fraction).convert(Lane::F32)
        } else {
            // Most ISAs cannot convert 64-bit integers, so it becomes the low bits of a float.
            let biased = (self.shifted ^ format.sign()) >> format.fraction;
            (biased.float() | format.rounder()) - (format.rounder() + 2.0 * (format.bias() + 1) as f64)
        })
    }

    /// Replaces a multiple of e where `x` is not a positive, finite number.
    fn with_special_values(&self, e: Vector<'a>) -> Vector<'a> {
        let (x, format) = (self.x, self.x.format());
        if x.lane() == Lane::F64 {
            let e = x.eq(0.0).select(f64::NEG_INFINITY, x.lt(f64::INFINITY).select(e, x));
            return x.lt(0.0).select(format.quiet_nan(), e);
        }
        // The sum turns -0 and subnormals to 0. As unsigned integers, negative floats are above NaN.
        let bits = (x + 0.0).bits().binary(Binary::MinU, format.quiet_nan());
        // Less the greatest float, `x` is below `e` unless it is infinite or NaN.
        let e = (bits.float() - (format.infinity() - 1)).max(e);
        // Lowering the exponent takes 0 to the bits of -inf, and makes nothing else negative.
        e + (bits - (1 << format.fraction)).min(0).float()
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
        if self.x.lane() == Lane::F32 {
            let unshift = 0.5f64.powi(self.x.format().fraction.into());
            let shifted = self.with_special_values(self.shifted.convert(Lane::F32));
            return shifted.mul_add(LN_2 * unshift, self.log_of_mantissa());
        }
        let (e, [high, low]) = (self.exponent(), ln_2_parts(self.x));
        e.mul_add(high, e.mul_add(low, self.log_of_mantissa()))
    }
}

pub fn log(x: Vector) -> Vector {
    Reduced::new(x).log()
}

pub fn log2(x: Vector) -> Vector {
    let reduced = Reduced::new(x);
    let e = reduced.exponent();
    reduced.log_of_mantissa().mul_add(LOG2_E, e)
}

pub fn log1p(x: Vector) -> Vector {
    let sum = x + 1.0;
    let mut reduced = Reduced::new(sum);
    // What the sum lost goes back into f, divided by 2^e. The bound drops the NaN of inf - inf.
    let lost = x.like(-2.0).max(x - (sum - 1.0));
    let inverse_scale = (x.like(1.0).bits() - reduced.shifted).float().max(0.0);
    reduced.f = lost.mul_add(inverse_scale, reduced.f);
    reduced.log() | x.sign()
}
