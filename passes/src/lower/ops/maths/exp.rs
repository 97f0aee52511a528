//! `exp` and `expm1`, as 2^n e^r for an integer n and |r| up to about ln 2 / 2.

use std::f64::consts::LOG2_E;

use tegula_ir::strip::{Binary, Lane};

use super::super::exact::{ordered_sum, two_sum};
use super::super::vector::Vector;
use super::coefficients::{EXP_F32, EXPM1_F32, EXPM1_F64};
use super::ln_2_parts;

struct Reduced<'a> {
    n: Vector<'a>,
    /// `x - n * ln_2_parts[0]`, which is exact.
    coarse: Vector<'a>,
    /// 2^n, or zero for an n below every exponent, or the greatest float for the one above.
    scale: Vector<'a>,
}

impl<'a> Reduced<'a> {
    /// Past the greatest n, r grows instead, and its polynomial makes the result overflow.
    fn new(x: Vector<'a>) -> Self {
        let format = x.format();
        let x = x.max(x.by_width(-88.0, -709.0));
        let rounder = format.rounder() + format.bias() as f64;
        let highest = x.like(rounder + format.bias() as f64 + 1.0);
        let (biased, greatest) = (x.mul_add(LOG2_E, rounder), format.infinity() - 1);
        let (biased, scale) = if x.lane() == Lane::F32 {
            let biased = biased.bits().min(highest.bits());
            (biased.float(), (biased << format.fraction).binary(Binary::MinU, greatest).float())
        } else {
            let biased = highest.min(biased);
            (biased, x.like(greatest).min((biased.bits() << format.fraction).float()))
        };
        let n = biased - rounder;
        Reduced { n, coarse: x.sub_product(n, ln_2_parts(x)[0]), scale }
    }

    fn r(&self) -> Vector<'a> {
        self.coarse.sub_product(self.n, ln_2_parts(self.n)[1])
    }
}

/// `(e^r - 1 - r) / r²`.
fn curve(r: Vector) -> Vector {
    r.polynomial(r.by_width(&EXPM1_F32[..], &EXPM1_F64[..]))
}

pub fn exp(x: Vector) -> Vector {
    let reduced = Reduced::new(x);
    let r = reduced.r();
    let power =
        if x.lane() == Lane::F32 { r.polynomial(&EXP_F32) } else { curve(r).mul_add(r, 1.0).mul_add(r, 1.0) };
    power * reduced.scale
}

pub fn expm1(x: Vector) -> Vector {
    let reduced = Reduced::new(x);
    let r = reduced.r();
    // The sign is already right, except that of zero.
    (r * r).mul_add(curve(r), r).mul_add(reduced.scale, reduced.scale - 1.0) | x.sign()
}

/// `exp(high + low)` for a tiny `low`, so nearly exact before its last rounding that a result which
/// is a float comes out as that float.
pub fn exp_of_sum<'a>(high: Vector<'a>, low: Vector<'a>) -> Vector<'a> {
    let reduced = Reduced::new(high.min(high.by_width(89.0, 710.0)));
    let (r, r_error) = two_sum(reduced.coarse, low.sub_product(reduced.n, ln_2_parts(high)[1]));
    let (linear, linear_error) = ordered_sum(r.like(1.0), r);
    (linear + (r * r).mul_add(curve(r), r_error.mul_add(linear, linear_error))) * reduced.scale
}
