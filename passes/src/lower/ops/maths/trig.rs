//! Circular functions. Beyond the range of their reduction, `sin` and `cos` still lie in [-1, 1].

use std::f64::consts::{FRAC_1_PI, FRAC_2_PI, FRAC_PI_2, PI};

use tegula_ir::strip::Lane;

use super::super::exact::residue;
use super::super::vector::Vector;
use super::coefficients::*;

/// Writes `x` as n `period` + r for the nearest integer n, and gives n's low bits and r. The period
/// is a sum of positive floats, so that a zero keeps its sign.
fn reduce<'a>(x: Vector<'a>, frequency: f64, period: &[f64]) -> (Vector<'a>, Vector<'a>) {
    let rounder = x.format().rounder();
    let shifted = x.mul_add(frequency, rounder);
    let n = shifted - rounder;
    let (last, first) = period.split_last().expect("a period");
    (shifted.bits(), first.iter().fold(x, |r, &part| residue(r, n, part)).sub_product(n, *last))
}

/// Negates `x` where this bit of `n` is set.
fn negate_by_bit<'a>(x: Vector<'a>, n: Vector<'a>, bit: u8) -> Vector<'a> {
    let moved = (n << (x.format().width - 1 - bit)).float();
    x ^ if bit == 0 { moved } else { moved.sign() }
}

/// An angle as n quarter turns and a rest.
struct Quadrant<'a> {
    n: Vector<'a>,
    sin: Vector<'a>,
    cos: Vector<'a>,
}

impl<'a> Quadrant<'a> {
    fn new(x: Vector<'a>) -> Self {
        let (n, r) = reduce(x, FRAC_2_PI, &x.by_width(HALF_PI_F32, HALF_PI_F64));
        let r = r.max(-1.0).min(1.0);
        let z = r * r;
        let sin = r * z.polynomial(x.by_width(&QUADRANT_SIN_F32[..], &QUADRANT_SIN_F64[..]));
        Quadrant { n, sin, cos: z.polynomial(x.by_width(&QUADRANT_COS_F32[..], &QUADRANT_COS_F64[..])) }
    }

    fn is_even(&self) -> Vector<'a> {
        (self.n & 1).eq(0)
    }
}

pub fn sin(x: Vector) -> Vector {
    if x.lane() == Lane::F32 {
        let (n, r) = reduce(x, FRAC_1_PI, &PI_F32);
        return negate_by_bit((r * (r * r).polynomial(&SIN_F32)).max(-1.0).min(1.0), n, 0);
    }
    let angle = Quadrant::new(x);
    negate_by_bit(angle.is_even().select(angle.sin, angle.cos), angle.n, 1)
}

pub fn cos(x: Vector) -> Vector {
    if x.lane() == Lane::F32 {
        let (n, r) = reduce(x, FRAC_1_PI, &PI_F32);
        return negate_by_bit((r * r).min(4.0).polynomial(&COS_F32), n, 0);
    }
    let angle = Quadrant::new(x);
    negate_by_bit(angle.is_even().select(angle.cos, angle.sin), angle.n + 1, 1)
}

pub fn tan(x: Vector) -> Vector {
    let angle = Quadrant::new(x);
    let even = angle.is_even();
    negate_by_bit(even.select(angle.sin, angle.cos) / even.select(angle.cos, angle.sin), angle.n, 0)
}

pub fn atan2<'a>(y: Vector<'a>, x: Vector<'a>) -> Vector<'a> {
    let (height, width) = (y.abs(), x.abs());
    let (least, greatest) = (height.min(width), height.max(width));
    // Of the quotients that are NaN, inf / inf counts as 1 and 0 / 0 as 0.
    let t = x.like(1.0).min(least / greatest).only_where(least.ne(0.0));
    let z = t * t;
    let angle = (t * z).mul_add(z.polynomial(x.by_width(&ATAN_F32[..], &ATAN_F64[..])), t);
    let angle = width.lt(height).select(x.like(FRAC_PI_2) - angle, angle);
    let angle = x.bits().lt(0).select(x.like(PI) - angle, angle);
    (height + width).ge(0.0).select(angle | y.sign(), height + width)
}
