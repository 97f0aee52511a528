//! The operations that have one right answer.

use fastrand::Rng;
use tegula_ir::scalar::{self, BinOp, Elem, Scalar, UnOp};
use tegula_ir::strip::{Binary, Builder, Inst, Lane, Op, Reg};
use tegula_ir::target::Isa;

use super::super::{binary, binary_cost, cast, cast_rounded, constant, fma, unary, unary_cost};
use super::{ISAS, LANES, accuracy, around, cases, edges, evaluate, float, flushed, random, routine, show};

fn check<const N: usize>(
    what: &str,
    isa: Isa,
    cases: &[[Scalar; N]],
    expansion: impl FnOnce(&mut Builder, [Reg; N]) -> Reg,
    reference: impl Fn([Scalar; N]) -> Scalar,
) {
    let results = evaluate(isa, cases, reference(cases[0]).elem, expansion);
    for (&case, got) in cases.iter().zip(results) {
        let want = reference(case);
        let agree = got == want || got == flushed(want) || got.is_nan() && want.is_nan();
        assert!(agree, "{what} on {isa:?} of {}: got, want {}", show(&case), show(&[got, want]));
    }
}

fn exact_binaries(elem: Elem) -> impl Iterator<Item = BinOp> {
    BinOp::ALL.into_iter().filter(move |op| op.accepts(elem) && !matches!(op, BinOp::Pow | BinOp::Atan2))
}

/// A float remainder is defined by its steps, each of which a kernel flushes.
fn binary_reference(op: BinOp, x: Scalar, y: Scalar) -> Scalar {
    let step = |op, x, y| flushed(scalar::binary(op, x, y));
    if op == BinOp::Rem && x.elem.is_float() {
        step(BinOp::Sub, x, step(BinOp::Mul, y, scalar::unary(UnOp::Floor, step(BinOp::Div, x, y))))
    } else {
        scalar::binary(op, x, y)
    }
}

fn check_with_constant(op: BinOp, cases: &[[Scalar; 1]], y: Scalar) {
    let expansion = |b: &mut Builder, [x]: [Reg; 1]| {
        let constant = constant(b, y, LANES);
        binary(b, op, y.elem, x, constant)
    };
    check(&format!("{op} by {y}"), Isa::Avx2, cases, expansion, |[x]| binary_reference(op, x, y));
}

#[test]
fn unary_operations() {
    for elem in Elem::ALL {
        for op in UnOp::ALL.into_iter().filter(|&op| op.accepts(elem) && !accuracy::is_approximate(op)) {
            let expansion = |b: &mut Builder, [x]: [Reg; 1]| unary(b, op, elem, x);
            check(op.name(), Isa::Avx2, &cases(elem, 300), expansion, |[x]| scalar::unary(op, x));
        }
    }
}

#[test]
fn binary_operations() {
    for elem in Elem::ALL {
        for op in exact_binaries(elem) {
            let expansion = |b: &mut Builder, [x, y]: [Reg; 2]| binary(b, op, elem, x, y);
            check(op.name(), Isa::Avx2, &cases(elem, 500), expansion, |[x, y]| binary_reference(op, x, y));
        }
    }
}

#[test]
fn binary_operations_with_a_constant_on_either_side() {
    for elem in Elem::ALL {
        let cases = cases(elem, 30);
        for (op, k) in exact_binaries(elem).flat_map(|op| edges(elem).into_iter().map(move |k| (op, k))) {
            check_with_constant(op, &cases, k);
            let expansion = |b: &mut Builder, [y]: [Reg; 1]| {
                let constant = constant(b, k, LANES);
                binary(b, op, elem, constant, y)
            };
            check(&format!("{k} {op}"), Isa::Avx2, &cases, expansion, |[y]| binary_reference(op, k, y));
        }
    }
}

#[test]
fn division_by_a_constant_holds_around_its_furthest_multiples() {
    let mut rng = Rng::with_seed(1);
    for (elem, (low, high)) in Elem::ALL.into_iter().filter_map(|elem| Some((elem, elem.int_range()?))) {
        let seeded: Vec<i64> = (0..100).filter_map(|_| random(&mut rng, elem).as_int()).collect();
        for divisor in (1..=high.min(255)).chain(seeded).filter(|&divisor| divisor > 0) {
            let multiples = [low / divisor * divisor, high / divisor * divisor, -divisor, divisor, high];
            let dividends = multiples.into_iter().flat_map(|x| around(Scalar::int(elem, x)));
            let cases: Vec<_> = dividends.map(|x| [x]).collect();
            check_with_constant(BinOp::Div, &cases, Scalar::int(elem, divisor));
        }
    }
}

/// Values of `from` at and beside the limits of integer types, and the ties of narrower floats.
fn conversion_cases(from: Elem) -> Vec<[Scalar; 1]> {
    let mut values: Vec<f64> = vec![65504.0, 65520.0, (2.0 - 2f64.powi(-8)) * 2f64.powi(127)];
    for exponent in [-134, -133, -127, -126, -25, -24, -15, -14, 7, 8, 15, 16, 24, 31, 32, 53, 54, 62, 63] {
        let power = 2f64.powi(exponent);
        values.extend([power, 1.5 * power, power - 0.5, power - 1.0]);
        values.extend(
            [8, 11, 24].into_iter().flat_map(|bits| [1.0, 3.0].map(|k| power + k * power / 2f64.powi(bits))),
        );
    }
    let signed = values.into_iter().flat_map(|x| [x, -x]).map(|x| float(from, x));
    signed.flat_map(around).map(|x| [flushed(x)]).chain(cases(from, 500)).collect()
}

#[test]
fn conversions() {
    for from in Elem::ALL {
        let cases = if from == Elem::Bool { cases(from, 0) } else { conversion_cases(from) };
        for (to, isa) in Elem::ALL.into_iter().flat_map(|to| [Isa::Sse42, Isa::Avx512].map(|isa| (to, isa))) {
            let expansion = |b: &mut Builder, [x]: [Reg; 1]| cast(b, from, to, x);
            check(&format!("{from} to {to}"), isa, &cases, expansion, |[x]| scalar::cast(to, x));
            if from.is_float() {
                let expansion = |b: &mut Builder, [x]: [Reg; 1]| cast_rounded(b, from, to, x);
                let reference = |[x]: [Scalar; 1]| scalar::cast(to, scalar::unary(UnOp::Round, x));
                check(&format!("{from} rounded to {to}"), isa, &cases, expansion, reference);
            }
        }
    }
}

#[test]
fn conversions_of_constants() {
    for (from, to) in Elem::ALL.into_iter().flat_map(|from| Elem::ALL.map(|to| (from, to))) {
        for value in edges(from) {
            let expansion = |b: &mut Builder, _| {
                let constant = constant(b, value, LANES);
                cast(b, from, to, constant)
            };
            check(&format!("{from} to {to}"), Isa::Sse42, &[[value]], expansion, |[x]| scalar::cast(to, x));
        }
    }
}

#[test]
fn every_half_survives_a_round_trip() {
    for (half, wide) in [(Elem::F16, Elem::F32), (Elem::Bf16, Elem::F32), (Elem::Bf16, Elem::F64)] {
        let cases: Vec<_> = (0..1 << 16).map(|bits| [Scalar { elem: half, bits }]).collect();
        let expansion = |b: &mut Builder, [x]: [Reg; 1]| {
            let widened = cast(b, half, wide, x);
            cast(b, wide, half, widened)
        };
        check(&format!("{half} through {wide}"), Isa::Sse42, &cases, expansion, |[x]| x);
    }
}

#[test]
fn any_byte_but_zero_is_true_in_a_mask_of_any_width() {
    let byte = |bits| Scalar { elem: Elem::Bool, bits };
    let cases: Vec<_> = (0..256).flat_map(|x| [0, 128].map(|y| [byte(x), byte(y)])).collect();
    for op in exact_binaries(Elem::Bool) {
        let expansion = |b: &mut Builder, [x, y]: [Reg; 2]| {
            let (x, y) = (b.convert(Lane::M64, x), b.convert(Lane::M32, y));
            binary(b, op, Elem::Bool, x, y)
        };
        let reference =
            |[x, y]: [Scalar; 2]| scalar::binary(op, Scalar::bool(x.bits != 0), Scalar::bool(y.bits != 0));
        check(op.name(), Isa::Avx2, &cases, expansion, reference);
    }
}

#[test]
fn fma_rounds_once() {
    let mut rng = Rng::with_seed(2);
    for (elem, precision) in [(Elem::F32, 24), (Elem::F64, 53)] {
        let mut cases = cases(elem, 2000);
        for _ in 0..2000 {
            let [x, y] = [(); 2].map(|()| random(&mut rng, elem));
            let cancelling = scalar::unary(UnOp::Neg, scalar::binary(BinOp::Mul, x, y));
            cases.extend(around(cancelling).map(|z| [x, y, flushed(z)]));
            // A product that is often a tie, with an addend that breaks it.
            let [x, y] =
                [precision / 2, precision - precision / 2].map(|bits| rng.u64(1 << bits..2 << bits) as f64);
            let nudge = (rng.f64() - 0.5) * 2f64.powi(-rng.i32(..100));
            cases.push([x, y, nudge].map(|value| flushed(float(elem, value))));
        }
        for isa in ISAS {
            let expansion = |b: &mut Builder, [x, y, z]: [Reg; 3]| fma(b, elem, x, y, z);
            check("fma", isa, &cases, expansion, |[x, y, z]| scalar::fma(x, y, z));
        }
    }
}

/// The operations that an expansion does on each `elem`, without loads, constants and bitcasts.
fn operations<const N: usize>(elem: Elem, expansion: impl FnOnce(&mut Builder, [Reg; N]) -> Reg) -> Vec<Op> {
    let routine = routine(Isa::Avx2, (elem, elem), 1, expansion);
    let Some(Inst::Loop(repeat)) = routine.body.insts.last() else { panic!("no loop in {routine}") };
    let work = |inst: &Inst| match inst {
        Inst::Def(_, op) if !matches!(op, Op::Word(..) | Op::Load(_) | Op::Bitcast(_)) => Some(op.clone()),
        _ => None,
    };
    repeat.body.insts.iter().filter_map(work).collect()
}

#[test]
fn constants_take_the_quick_forms() {
    let quick = [
        (BinOp::Div, Scalar::i32(8), 1),
        (BinOp::Rem, Scalar::i32(8), 1),
        (BinOp::Div, Scalar::i32(10), 5),
        (BinOp::Div, Scalar::int(Elem::U16, 9), 2),
        (BinOp::Div, Scalar::int(Elem::U8, 3), 1),
        (BinOp::Shl, Scalar::i32(35), 1),
        (BinOp::Div, Scalar::f32(4.0), 1),
        (BinOp::Pow, Scalar::f32(2.0), 1),
    ];
    for (op, y, count) in quick {
        let operations = operations(y.elem, |b, [x]| {
            let constant = constant(b, y, LANES);
            binary(b, op, y.elem, x, constant)
        });
        let divides = operations.iter().any(|op| matches!(op, Op::Binary(Binary::Div, ..)));
        assert!(operations.len() == count && !divides, "{op} by {y}: {operations:?}");
    }
}

#[test]
fn the_cost_of_a_maths_function_is_near_its_length() {
    let check = |name: &str, cost: u32, operations: Vec<Op>| {
        let length = operations.len() as u32;
        assert!((length * 4 / 5..=2 * length).contains(&cost), "{name} costs {cost}, in {length} operations");
    };
    for elem in [Elem::F32, Elem::F64] {
        for op in UnOp::ALL.into_iter().filter(|&op| accuracy::is_approximate(op)) {
            check(op.name(), unary_cost(op, elem), operations(elem, |b, [x]| unary(b, op, elem, x)));
        }
        for op in [BinOp::Pow, BinOp::Atan2] {
            check(
                op.name(),
                binary_cost(op, elem, None),
                operations(elem, |b, [x, y]| binary(b, op, elem, x, y)),
            );
        }
        for y in (-10..=10).map(|halves| tegula_ir::scalar::cast(elem, Scalar::f64(f64::from(halves) / 2.0)))
        {
            let expanded = operations(elem, |b, [x]| {
                let constant = constant(b, y, LANES);
                binary(b, BinOp::Pow, elem, x, constant)
            });
            assert_eq!(binary_cost(BinOp::Pow, elem, Some(y)) < 30, expanded.len() < 10, "the power {y}");
        }
    }
}
