//! `tanh` and `erf`.
//!
//! In `f32` each is 2t / (1 + t²) for a rational t. That function is flat at t = 1, so t may be rough
//! just where the result levels off, which saves terms and damps their rounding errors.

use tegula_ir::strip::Lane;

use super::super::vector::Vector;
use super::coefficients::{ERF_F32, ERF_F64, ERFC_F64, TANH_F32};
use super::exp::{exp, expm1};

/// 2t / (1 + t²) for t = x P(x²) / Q(x²), which is ±1 from `limit` on.
fn level_off<'a>(x: Vector<'a>, limit: f64, [p, q]: [&[f64]; 2]) -> Vector<'a> {
    let x = x.max(-limit).min(limit);
    let z = x * x;
    let (n, q) = (x * z.polynomial(p), z.polynomial(q));
    // Of the ways to write it, 2n / (q + n t) has the least rounding error, and never exceeds 1.
    let denominator = n.mul_add(n / q, q);
    (n + n) / denominator
}

pub fn tanh(x: Vector) -> Vector {
    if x.lane() == Lane::F32 {
        return level_off(x, 9.1, TANH_F32);
    }
    let a = x.abs().min(20.0);
    let grown = expm1(a + a);
    (grown / (grown + 2.0)) | x.sign()
}

pub fn erf(x: Vector) -> Vector {
    if x.lane() == Lane::F32 {
        return level_off(x, 4.0, ERF_F32);
    }
    let a = x.abs().min(6.0);
    let z = a * a;
    let near = a * z.polynomial(&ERF_F64);
    let far = a.like(1.0).sub_product(exp(-z), ((a - 1.0) / (a + 2.0)).polynomial(&ERFC_F64));
    a.lt(1.0).select(near, far) | x.sign()
}
