//! The maths functions, for `f32` and `f64`: a reduction of the argument, then a polynomial.
//!
//! Infinities, NaN and signed zero mostly come out of the arithmetic itself, at no cost. Where an
//! integer instruction can do a float's job it does, as more of a core's ports take those. `fit.py`
//! writes `coefficients.rs`.

mod coefficients;
mod exp;
mod log;
mod pow;
mod sigmoid;
mod trig;

pub use exp::{exp, expm1};
pub use log::{log, log1p, log2};
pub use pow::pow;
pub use sigmoid::{erf, tanh};
pub use trig::{atan2, cos, sin, tan};

use super::vector::Vector;

/// ln 2 as a sum, whose first term has so few bits that its product with any exponent is exact.
fn ln_2_parts(x: Vector) -> [f64; 2] {
    x.by_width(coefficients::LN_2_F32, coefficients::LN_2_F64)
}
