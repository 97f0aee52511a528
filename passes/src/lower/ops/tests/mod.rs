//! Runs each expansion in the strip evaluator, and compares it with `tegula_ir::scalar`.

mod accuracy;
mod exact;

use fastrand::Rng;
use tegula_ir::scalar::{self, Elem, Scalar};
use tegula_ir::strip::eval::{Memory, run_routine};
use tegula_ir::strip::verify::verify_routine;
use tegula_ir::strip::{Access, Address, Builder, Inst, Lane, Op, Reg, Routine, Store, Stride, Type, WordOp};
use tegula_ir::target::Isa;

use super::{from_memory, lane, mem, to_memory};

/// One with FMA, and one without.
const ISAS: [Isa; 2] = [Isa::Avx2, Isa::Sse42];
const LANES: u16 = 64;

/// A routine that applies `expansion` to `len` elements at each of its first parameters, and stores
/// the results at the last.
fn routine<const N: usize>(
    isa: Isa,
    (operand, result): (Elem, Elem),
    len: usize,
    expansion: impl FnOnce(&mut Builder, [Reg; N]) -> Reg,
) -> Routine {
    let mut b = Builder::new(isa);
    let (inputs, output) = ([(); N].map(|()| b.param()), b.param());
    let (start, end, lanes) = (b.word(0), b.word(len as i64), b.word(LANES.into()));
    let repeat = b.begin_loop(start, end, LANES.into(), &[], false);
    let left = b.word_op(WordOp::Sub, end, repeat.counter);
    let count = Some(b.word_op(WordOp::Min, left, lanes));
    let access = |base, elem: Elem| {
        let address = Address { base, index: Some((repeat.counter, elem.bytes() as u8)), offset: 0 };
        Access { mem: mem(elem), address, stride: Stride::Const(1), count }
    };
    let operands = inputs.map(|input| {
        let lane = if operand == Elem::Bool { Lane::I16 } else { lane(operand) };
        let loaded = b.op(Type::Vector(lane, LANES), Op::Load(access(input, operand)));
        from_memory(&mut b, operand, loaded)
    });
    let value = expansion(&mut b, operands);
    let values = [to_memory(&mut b, result, value)].into();
    b.inst(Inst::Store(Store { access: access(output, result), values, streaming: false }));
    b.end_loop(repeat, &[]);
    b.finish()
}

/// What `expansion` gives for each case.
fn evaluate<const N: usize>(
    isa: Isa,
    cases: &[[Scalar; N]],
    result: Elem,
    expansion: impl FnOnce(&mut Builder, [Reg; N]) -> Reg,
) -> Vec<Scalar> {
    // A byte is stored with its whole lane, which shows whether it was left extended.
    let stored = if matches!(result, Elem::I8 | Elem::U8) { Elem::I16 } else { result };
    let routine = routine(isa, (cases[0][0].elem, stored), cases.len(), expansion);
    verify_routine(&routine, isa).unwrap_or_else(|error| panic!("{error}\n{routine}"));

    let mut memory = Memory::default();
    let bytes = |value: Scalar| value.bits.to_le_bytes().into_iter().take(value.elem.bytes());
    let column = |k: usize| cases.iter().flat_map(|case| bytes(case[k])).collect::<Vec<u8>>();
    let mut args: Vec<i64> = (0..N).map(|k| memory.add_read_only(&column(k))).collect();
    args.push(memory.add_undefined(cases.len() * stored.bytes()));
    run_routine(&routine, &args, &mut memory).unwrap();

    let read = |(bytes, case): (&[Option<u8>], &[Scalar; N])| {
        let bits = bytes.iter().rev().try_fold(0, |bits, &byte| Some(bits << 8 | u64::from(byte?)));
        let whole = Scalar { elem: stored, bits: bits.unwrap_or_else(|| panic!("undefined for {case:?}")) };
        let value = scalar::cast(result, whole);
        assert_eq!(scalar::cast(stored, value), whole, "not extended for {case:?}");
        value
    };
    memory.bytes(args[N]).chunks(stored.bytes()).zip(cases).map(read).collect()
}

fn float(elem: Elem, value: f64) -> Scalar {
    scalar::cast(elem, Scalar::f64(value))
}

/// A subnormal `f32` or `f64` as the zero of its sign.
fn flushed(value: Scalar) -> Scalar {
    match (value.elem, value.as_float()) {
        (Elem::F32, Some(x)) if (x as f32).is_subnormal() => Scalar::f32(0f32.copysign(x as f32)),
        (Elem::F64, Some(x)) if x.is_subnormal() => Scalar::f64(0f64.copysign(x)),
        _ => value,
    }
}

/// A value with its neighbours, by their bits.
fn around(value: Scalar) -> [Scalar; 3] {
    [-1, 0, 1].map(|step| Scalar::int(value.elem, (value.bits as i64).wrapping_add(step)))
}

/// The values at which operations tend to go wrong. No `f32` or `f64` is subnormal.
fn edges(elem: Elem) -> Vec<Scalar> {
    let mut values: Vec<Scalar> = match elem.int_range() {
        Some((low, high)) => {
            let ints = [low, high / 2, 0, 3, 7, -7, 32, 100].map(|value| Scalar::int(elem, value));
            ints.into_iter().flat_map(around).collect()
        }
        None if elem == Elem::Bool => vec![Scalar::bool(false), Scalar::bool(true)],
        None => {
            let least = if elem == Elem::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
            let plain = [0.0, least, 0.5, 1.5, 2.0, 2.5, 3.0, 1e-20, 1e20, f64::NAN].into_iter();
            let close = [1.0, f64::INFINITY].into_iter().flat_map(|x| around(float(elem, x)));
            let positive = plain.map(|x| float(elem, x)).chain(close);
            positive.flat_map(|x| [x, Scalar { elem, bits: x.bits ^ 1 << (elem.bits() - 1) }]).collect()
        }
    };
    values.sort_by_key(|value| value.bits);
    values.dedup();
    values
}

/// Any bits, or a number of any modest magnitude.
fn random(rng: &mut Rng, elem: Elem) -> Scalar {
    let small = rng.i64(..) >> rng.u32(..64);
    flushed(match elem {
        Elem::Bool => Scalar::bool(rng.bool()),
        _ if rng.bool() => Scalar::int(elem, rng.i64(..)),
        _ if elem.is_int() => Scalar::int(elem, small),
        _ => float(elem, (rng.f64() - 0.5) * 2f64.powi(rng.i32(-30..36))),
    })
}

/// Every combination of edges, and `count` seeded ones.
fn cases<const N: usize>(elem: Elem, count: usize) -> Vec<[Scalar; N]> {
    let (edges, mut rng) = (edges(elem), Rng::with_seed(elem as u64));
    let combination = |n: usize| std::array::from_fn(|k| edges[n / edges.len().pow(k as u32) % edges.len()]);
    let seeded = (0..count).map(|_| std::array::from_fn(|_| random(&mut rng, elem)));
    (0..edges.len().pow(N as u32)).map(combination).chain(seeded).collect()
}

fn show(values: &[Scalar]) -> String {
    values.iter().map(|value| format!("{value} ({:#x})", value.bits)).collect::<Vec<_>>().join(", ")
}
