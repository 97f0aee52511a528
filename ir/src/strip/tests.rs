//! The evaluator, printer and verifier, on routines whose results are worked out by hand.

use super::eval::{EvalError, Memory, run_program, run_routine};
use super::verify::{verify_program, verify_routine};
use super::*;
use crate::target::Isa;

const INTS: Type = Type::Vector(Lane::I32, 4);

fn access(mem: Mem, base: Reg, stride: i32, count: Option<Reg>) -> Access {
    Access { mem, address: Address::new(base, 0), stride: Stride::Const(stride), count }
}

fn store(b: &mut Builder, access: Access, values: &[Reg]) {
    b.inst(Inst::Store(Store { access, values: values.into(), streaming: false }));
}

fn load(b: &mut Builder, base: Reg, count: i64) -> Reg {
    let count = b.word(count);
    b.op(INTS, Op::Load(access(Mem::I32, base, 1, Some(count))))
}

/// A routine that stores four `i32`, which `body` makes from the address of the input.
fn routine(body: impl FnOnce(&mut Builder, Reg) -> Reg) -> Routine {
    let mut b = Builder::new(Isa::Avx2);
    let (input, output) = (b.param(), b.param());
    let value = body(&mut b, input);
    store(&mut b, access(Mem::I32, output, 1, None), &[value]);
    b.finish()
}

fn run(input: &[i32], body: impl FnOnce(&mut Builder, Reg) -> Reg) -> Result<Vec<Option<i32>>, EvalError> {
    let (routine, mut memory) = (routine(body), Memory::default());
    verify_routine(&routine, Isa::Avx2).unwrap();
    let args = [memory.add_read_only(bytemuck::cast_slice(input)), memory.add_undefined(16)];
    run_routine(&routine, &args, &mut memory)?;
    let int = |bytes: &[Option<u8>]| Some(i32::from_le_bytes([bytes[0]?, bytes[1]?, bytes[2]?, bytes[3]?]));
    Ok(memory.bytes(args[1]).chunks(4).map(int).collect())
}

#[test]
fn lanes_past_the_count_are_undefined_until_they_are_replaced() {
    assert_eq!(run(&[5, 6], |b, input| load(b, input, 2)), Ok(vec![Some(5), Some(6), None, None]));
    let masked = run(&[5, 6], |b, input| {
        let (loaded, iota, two) = (load(b, input, 2), b.op(INTS, Op::Iota), b.constant(Lane::I32, 4, 2));
        let present = b.compare(Compare::Lt, iota, two);
        b.select(present, loaded, iota)
    });
    assert_eq!(masked, Ok([5, 6, 2, 3].map(Some).into()));
}

#[test]
fn a_conversion_out_of_range_is_undefined_and_a_subnormal_is_zero() {
    let input = [-2.9, 3e9, f32::NAN, 1e-40].map(|x: f32| x.to_bits() as i32);
    let converted = run(&input, |b, input| {
        let (bits, scale) = (load(b, input, 4), b.constant(Lane::F32, 4, 1f32.to_bits().into()));
        let floats = b.bitcast(Lane::F32, bits);
        let ceiling = b.unary(Unary::Ceil, floats);
        let product = b.binary(Binary::Mul, ceiling, scale);
        b.convert(Lane::I32, product)
    });
    assert_eq!(converted, Ok(vec![Some(-2), None, None, Some(0)]));
}

#[test]
fn stray_accesses_are_errors() {
    let outside = |offset| Err(EvalError::OutOfBounds { buffer: 0, offset, bytes: 4, len: 12 });
    assert_eq!(run(&[1, 2, 3], |b, input| load(b, input, 4)), outside(12));
    assert_eq!(
        run(&[1, 2, 3], |b, input| b.op(INTS, Op::Load(access(Mem::I32, input, -1, None)))),
        outside(-4)
    );
    assert!(matches!(run(&[1], |b, input| load(b, input, 0)), Err(EvalError::OutOfRange { value: 0, .. })));
    let written = run(&[1, 2, 3, 4], |b, input| {
        let iota = b.op(INTS, Op::Iota);
        store(b, access(Mem::I32, input, 1, None), &[iota]);
        iota
    });
    assert_eq!(written, Err(EvalError::ReadOnly { buffer: 0 }));
}

#[test]
fn an_undefined_index_must_be_clamped_before_a_gather() {
    let gather = |clamp: bool| {
        run(&[1, 0], |b, base| {
            let (index, last) = (load(b, base, 2), b.constant(Lane::I32, 4, 1));
            let index = if clamp { b.binary(Binary::MinU, index, last) } else { index };
            b.op(INTS, Op::Gather { mem: Mem::I32, base, index })
        })
    };
    assert_eq!(gather(true), Ok(vec![Some(0), Some(1), None, None]));
    assert!(matches!(gather(false), Err(EvalError::OutOfBounds { .. })));
}

#[test]
fn a_branch_on_an_undefined_word_keeps_what_both_arms_agree_on() {
    let results = run(&[0, 7], |b, input| {
        let (loaded, zero) = (load(b, input, 2), b.constant(Lane::I32, 4, 0));
        let negative = b.compare(Compare::Lt, loaded, zero);
        let any = b.op(Type::Word, Op::Any(negative));
        let [then, otherwise] = [loaded, zero].map(|value| {
            b.begin_branch();
            b.end_block(&[value])
        });
        b.branch(any, then, otherwise)[0]
    });
    assert_eq!(results, Ok(vec![Some(0), None, None, None]));
}

/// Calls a strip that doubles `[0, 1]` three times, and interleaves the result with its start.
fn doubling_program(streaming: bool) -> Program {
    let mut b = Builder::new(Isa::Avx2);
    let output = b.param();
    let (start, end, iota) = (b.word(0), b.word(9), b.op(Type::Vector(Lane::I16, 2), Op::Iota));
    let mut repeat = b.begin_loop(start, end, 2, &[iota], true);
    let doubled = b.shift(Shift::Left, repeat.params[0], 1);
    repeat.proceed = Some(b.word_imm(WordOp::Lt, repeat.counter, 4));
    let values = [b.end_loop(repeat, &[doubled])[0], iota][..].into();
    b.inst(Inst::Store(Store { access: access(Mem::U8, output, 3, None), values, streaming }));
    let strips = vec![b.finish()];

    let mut b = Builder::new(Isa::Avx2);
    let [buffers, ..] = [(); 5].map(|()| b.param());
    let output = b.op(Type::Word, Op::LoadWord(Mem::I64, Address::new(buffers, 8)));
    b.inst(Inst::Call(0, vec![output]));
    Program { nest: b.finish(), strips }
}

#[test]
fn a_program_loops_calls_and_interleaves() {
    let mut memory = Memory::default();
    let output = memory.add(&[9; 5]);
    let args = [memory.add_words(&[0, output]), 0, 0, 0, 1];
    assert_eq!(verify_program(&doubling_program(false), Isa::Sse42), Ok(()));
    assert_eq!(run_program(&doubling_program(false), args, &mut memory), Ok(()));
    assert_eq!(memory.defined_bytes(output), Some(vec![0, 0, 9, 8, 1]));
    assert_eq!(run_program(&doubling_program(true), args, &mut memory), Err(EvalError::MissingFence));
}

#[test]
fn a_program_prints() {
    let text = "\
nest(r0, r1, r2, r3, r4) {
  r5: word = load i64 [r0 + 8]
  call strip0(r5)
}
strip0(r0) {
  r1: word = 0
  r2: word = 9
  r3: i16x2 = iota
  r7: word = 4
  r9: i16x2 = for r4 in r1..r2 step 2 with r5 = r3 {
    r6: i16x2 = shift left r5, 1
    r8: word = lt r4, r7
    yield r6
  } while r8
  store u8 [r0] stride 3 = r9, r3
}
";
    assert_eq!(doubling_program(false).to_string(), text);
}

#[test]
fn the_verifier_names_what_is_broken() {
    type Body = fn(&mut Builder, Reg) -> Reg;
    let broken: [(&str, Body); 7] = [
        ("has 3 lanes", |b, _| b.constant(Lane::I32, 3, 0)),
        ("does not go with F32 lanes", |b, _| b.constant(Lane::F32, 4, 0)),
        ("add r0, r0: not allowed on (word, word)", |b, word| {
            b.op(INTS, Op::Binary(Binary::Add, word, word))
        }),
        ("shift left r3, 32: not allowed", |b, input| {
            let loaded = load(b, input, 1);
            b.shift(Shift::Left, loaded, 32)
        }),
        ("Sse42 has no FMA", |builder, input| {
            let a = load(builder, input, 1);
            builder.op(INTS, Op::Fma { a, b: a, c: a, negate_product: false, negate_addend: false })
        }),
        ("is used where it is not defined", |b, input| {
            let repeat = b.begin_loop(input, input, 1, &[], true);
            let inner = b.op(INTS, Op::Splat(repeat.counter));
            b.end_loop(repeat, &[]);
            inner
        }),
        ("strip0 cannot be called here", |b, input| {
            b.inst(Inst::Call(0, Vec::new()));
            load(b, input, 1)
        }),
    ];
    for (message, body) in broken {
        let error = verify_routine(&routine(body), Isa::Sse42).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
