//! The maths functions, against `libm` in `f64`. That is itself up to 1 ULP off for an `f64`.

use std::f64::consts::{FRAC_PI_2, LN_2};

use fastrand::Rng;
use tegula_ir::scalar::{self, BinOp, Elem, Scalar, UnOp};
use tegula_ir::strip::{Builder, Reg};

use super::super::{binary, constant, unary};
use super::{ISAS, LANES, around, cases, edges, evaluate, float, flushed, show};

const FLOATS: [Elem; 2] = [Elem::F32, Elem::F64];

/// The greatest error allowed, in ULP.
const BOUND: f64 = 4.0;

/// Each function, and the arguments at which it changes most.
const FUNCTIONS: [(UnOp, f64, f64); 10] = [
    (UnOp::Exp, -90.0, 90.0),
    (UnOp::Expm1, -2.0, 2.0),
    (UnOp::Log, 0.5, 2.0),
    (UnOp::Log2, 0.5, 2.0),
    (UnOp::Log1p, -1.0, 2.0),
    (UnOp::Tanh, -10.0, 10.0),
    (UnOp::Erf, -6.0, 6.0),
    (UnOp::Sin, -10.0, 10.0),
    (UnOp::Cos, -10.0, 10.0),
    (UnOp::Tan, -10.0, 10.0),
];

pub fn is_approximate(op: UnOp) -> bool {
    FUNCTIONS.iter().any(|function| function.0 == op)
}

fn double(value: Scalar) -> Scalar {
    scalar::cast(Elem::F64, value)
}

/// The distance from `got` to the `f64` value `want`. Zeros, infinities and NaN must match.
fn ulps(got: Scalar, want: Scalar) -> f64 {
    let nearest = scalar::cast(got.elem, want);
    let [x, exact, rounded] = [got, want, flushed(nearest)].map(|value| value.as_float().unwrap());
    if !rounded.is_normal() {
        let agree = got == flushed(nearest) || got.is_nan() && want.is_nan();
        return if agree { 0.0 } else { f64::INFINITY };
    }
    let epsilon = if got.elem == Elem::F32 { f32::EPSILON.into() } else { f64::EPSILON };
    (x - exact).abs() / f64::from_bits(exact.to_bits() & f64::INFINITY.to_bits()) / epsilon
}

fn check<const N: usize>(
    what: &str,
    cases: &[[Scalar; N]],
    expansion: impl Fn(&mut Builder, [Reg; N]) -> Reg,
    close: impl Fn([Scalar; N], Scalar) -> bool,
) {
    for isa in ISAS {
        for (&case, got) in cases.iter().zip(evaluate(isa, cases, cases[0][0].elem, &expansion)) {
            assert!(close(case, got), "{what} on {isa:?} of {} gives {}", show(&case), show(&[got]));
        }
    }
}

fn uniform(rng: &mut Rng, elem: Elem, low: f64, high: f64) -> Scalar {
    float(elem, low + (high - low) * rng.f64())
}

fn unary_is_close(op: UnOp, x: Scalar, got: Scalar) -> bool {
    let want = scalar::unary(op, double(x));
    let [angle, value, exact] = [x, got, want].map(|value| value.as_float().unwrap());
    let reduced = angle.abs() <= if x.elem == Elem::F32 { 1e5 } else { 1e12 };
    match op {
        UnOp::Sin | UnOp::Cos | UnOp::Tan if angle.is_finite() && !reduced => {
            op == UnOp::Tan || value.abs() <= 1.0
        }
        UnOp::Sin | UnOp::Cos if x.elem == Elem::F32 && angle.is_finite() && angle.abs() > 1.0 => {
            (value - exact).abs() <= 3e-7 && value.abs() <= 1.0
        }
        UnOp::Tanh | UnOp::Erf if value.abs() > 1.0 => false,
        _ => ulps(got, want) <= BOUND,
    }
}

#[test]
fn functions_of_one_argument() {
    let mut rng = Rng::with_seed(3);
    for (elem, exponents) in [(Elem::F32, [-126.0, 128.0]), (Elem::F64, [-1022.0, 1024.0])] {
        let limits = exponents.into_iter().flat_map(|n| [n - 0.5, n, n + 0.5].map(|n| n * LN_2));
        let turns = (1..100).map(|n| f64::from(n * n) * FRAC_PI_2);
        let marks: Vec<_> = limits.chain(turns).flat_map(|x| around(float(elem, x))).map(|x| [x]).collect();
        for (op, low, high) in FUNCTIONS {
            let mut cases = [cases(elem, 2000), marks.clone()].concat();
            cases.extend((0..3000).map(|_| [uniform(&mut rng, elem, low, high)]));
            check(op.name(), &cases, |b, [x]| unary(b, op, elem, x), |[x], got| unary_is_close(op, x, got));
        }
    }
}

fn binary_is_close(op: BinOp, x: Scalar, y: Scalar, got: Scalar) -> bool {
    let want = scalar::binary(op, double(x), double(y));
    // At the edge of the normal range, an error within the bound decides what is flushed.
    let edge = if x.elem == Elem::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
    let near_edge = |value: Scalar| (value.as_float().unwrap().abs() / edge - 1.0).abs() < 1e-6;
    ulps(got, want) <= BOUND || near_edge(want) && (near_edge(got) || got.as_float() == Some(0.0))
}

#[test]
fn functions_of_two_arguments() {
    let mut rng = Rng::with_seed(4);
    for (elem, op) in FLOATS.into_iter().flat_map(|elem| [(elem, BinOp::Pow), (elem, BinOp::Atan2)]) {
        let mut cases = cases(elem, 2000);
        for reach in [3.0, 250.0, 2000.0] {
            cases.extend(
                (0..1000).map(|_| [(0.0, 2.0), (-reach, reach)].map(|(a, b)| uniform(&mut rng, elem, a, b))),
            );
        }
        let close = |[x, y]: [Scalar; 2], got| binary_is_close(op, x, y, got);
        check(op.name(), &cases, |b, [x, y]| binary(b, op, elem, x, y), close);
    }
}

#[test]
fn powers_with_a_constant_exponent() {
    for elem in FLOATS {
        for y in edges(elem).into_iter().chain([4.0, 5.0, 6.0, 2.2, -0.5, 1.5, -1.5].map(|y| float(elem, y)))
        {
            let expansion = |b: &mut Builder, [x]: [Reg; 1]| {
                let constant = constant(b, y, LANES);
                binary(b, BinOp::Pow, elem, x, constant)
            };
            let close = |[x]: [Scalar; 1], got| binary_is_close(BinOp::Pow, x, y, got);
            check(&format!("the power {y}"), &cases(elem, 90), expansion, close);
        }
    }
}

#[test]
fn results_that_people_take_to_be_exact_are() {
    for elem in FLOATS {
        let landmarks = [
            (UnOp::Exp, 0.0, 1.0),
            (UnOp::Cos, 0.0, 1.0),
            (UnOp::Log, 1.0, 0.0),
            (UnOp::Expm1, f64::NEG_INFINITY, -1.0),
            (UnOp::Tanh, 44.0, 1.0),
            (UnOp::Tanh, f64::NEG_INFINITY, -1.0),
            (UnOp::Erf, f64::INFINITY, 1.0),
        ];
        let powers_of_two = (-126..128).map(|n| (UnOp::Log2, 2f64.powi(n), n.into()));
        for (op, x, want) in landmarks.into_iter().chain(powers_of_two) {
            check(
                op.name(),
                &[[float(elem, x)]],
                |b, [x]| unary(b, op, elem, x),
                |_, got| got == float(elem, want),
            );
        }

        let limit = if elem == Elem::F32 { 1 << 24 } else { 1 << 53 };
        let powers = (2..100i64).flat_map(|x| (0..x.max(limit).ilog(x)).map(move |y| [x as f64, y.into()]));
        let cases: Vec<_> = powers.map(|case| case.map(|value| float(elem, value))).collect();
        let exact = |[x, y]: [Scalar; 2], got| {
            got == float(elem, (x.as_float().unwrap() as i64).pow(y.as_float().unwrap() as u32) as f64)
        };
        check("pow", &cases, |b, [x, y]| binary(b, BinOp::Pow, elem, x, y), exact);
    }
}
