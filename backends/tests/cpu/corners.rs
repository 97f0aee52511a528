//! What random strips seldom or never reach.

use tegula_backends::cpu;
use tegula_ir::strip::{
    Access, Address, Binary, Builder, Inst, Lane, Mem, Op, Reg, Store, Stride, Type, WordOp,
};
use tegula_ir::target::Isa;

use crate::case::Case;
use crate::random::Generator;

fn dense(mem: Mem, base: Reg, offset: usize) -> Access {
    Access { mem, address: Address::new(base, offset as i32), stride: Stride::Const(1), count: None }
}

fn store(b: &mut Builder, access: Access, values: &[Reg]) {
    b.inst(Inst::Store(Store { access, values: values.into(), streaming: false }));
}

/// Subnormal operands and results, an overflow, and products that rounding upward would change.
fn floating_point_mode(isa: Isa) -> Case {
    let pairs = [
        (1e-40, 1e20),
        (1e-30, 1e-10),
        (3e38, 2.0),
        (0.0, f32::INFINITY),
        (0.1, 0.3),
        (0.7, 0.3),
        (-0.1, 0.3),
        (1.1, 1.1),
    ];
    let mut generator = Generator::new(isa, 0, 8);
    let [x, y] = [pairs.map(|pair| pair.0), pairs.map(|pair| pair.1)].map(|values: [f32; 8]| {
        let base = generator.buffer_of(values.map(f32::to_le_bytes).concat(), None);
        generator.b.op(Type::Vector(Lane::F32, 8), Op::Load(dense(Mem::F32, base, 0)))
    });
    let (out, product) = (generator.buffer(Mem::F32, 8, true), generator.b.binary(Binary::Mul, x, y));
    store(&mut generator.b, dense(Mem::F32, out, 0), &[product]);
    generator.finish("the floating-point mode".into())
}

/// The dividends around the furthest multiples of a constant, where a reciprocal is least exact.
fn word_division(isa: Isa, divisor: i64) -> Case {
    let furthest = i64::MAX / divisor * divisor;
    let dividends = [
        0,
        -1,
        divisor - 1,
        divisor,
        -divisor,
        furthest,
        furthest - 1,
        -furthest,
        -furthest - 1,
        i64::MAX,
        i64::MIN,
    ];
    let mut generator = Generator::new(isa, 0, 1);
    let input = generator.buffer_of(dividends.map(i64::to_le_bytes).concat(), None);
    let (out, b) = (generator.buffer(Mem::I64, dividends.len(), true), &mut generator.b);
    for at in 0..dividends.len() {
        let dividend = b.op(Type::Word, Op::LoadWord(Mem::I64, Address::new(input, 8 * at as i32)));
        let quotient = b.word_imm(WordOp::Div, dividend, divisor);
        let vector = b.op(Type::Vector(Lane::I64, 1), Op::Splat(quotient));
        store(b, dense(Mem::I64, out, 8 * at), &[vector]);
    }
    generator.finish(format!("division by {divisor}"))
}

/// 16 KiB of values that are live at once.
fn long_frame(isa: Isa) -> Case {
    let mut generator = Generator::new(isa, 0, 256);
    let (buffer, b) = (generator.buffer(Mem::F64, 8 * 256, true), &mut generator.b);
    let load =
        |at: usize| b.pinned(Type::Vector(Lane::F64, 256), Op::Load(dense(Mem::F64, buffer, 2048 * at)));
    let values: Vec<Reg> = (0..8).map(load).collect();
    values
        .into_iter()
        .rev()
        .enumerate()
        .for_each(|(at, value)| store(b, dense(Mem::F64, buffer, 2048 * at), &[value]));
    generator.finish("a long frame".into())
}

/// Every way to shuffle on the way in and out: one strip for each element, lane and length.
fn shuffles(isa: Isa, (mem, lane): (Mem, Lane), lanes: u16) -> Case {
    let mut generator = Generator::new(isa, lanes.into(), lanes);
    let last = i32::from(lanes) - 1;
    let loaded = [2, 3, 4, -1, -3].map(|stride| {
        let base = generator.buffer(mem, (last * i32::abs(stride) + 1) as usize, false);
        let first = (-last * stride).max(0) as usize * mem.bytes() as usize;
        let access = Access { stride: Stride::Const(stride), ..dense(mem, base, first) };
        generator.b.op(Type::Vector(lane, lanes), Op::Load(access))
    });
    for fields in [&loaded[..2], &loaded[2..], &loaded[1..]] {
        let base = generator.buffer(mem, fields.len() * usize::from(lanes), true);
        store(
            &mut generator.b,
            Access { stride: Stride::Const(fields.len() as i32), ..dense(mem, base, 0) },
            fields,
        );
    }
    generator.finish(format!("shuffles of {mem:?} in {lanes} {lane:?} lanes"))
}

pub fn corners_are_right(isa: Isa) {
    use Lane as L;
    let divisions =
        [3, 7, 10, 641, (1 << 31) - 1, (1 << 32) + 1, i64::MAX].map(|divisor| word_division(isa, divisor));
    let narrow =
        [(Mem::U8, L::I16), (Mem::I8, L::I32), (Mem::U8, L::I64), (Mem::U16, L::I32), (Mem::I32, L::I64)];
    let elements = narrow.into_iter().chain([(Mem::I16, L::I16), (Mem::F32, L::F32), (Mem::F64, L::F64)]);
    let shuffled = elements.flat_map(|element| (1..=6).map(move |power| shuffles(isa, element, 1 << power)));
    crate::check(
        isa,
        [floating_point_mode(isa), long_frame(isa)].into_iter().chain(divisions).chain(shuffled),
    );
}

#[test]
fn a_long_frame_grows_a_page_at_a_time() {
    let asm = cpu::asm(&long_frame(Isa::Avx512).program, Isa::Avx512).unwrap();
    let lines: Vec<&str> = asm.lines().collect();
    let step = |pair: &[&str]| {
        let bytes = u32::from_str_radix(pair[0].split_once("sub rsp, 0x")?.1, 16).unwrap();
        assert!(bytes < 4096 && (pair[1].contains("mov [rsp]") || pair[1].contains("and rsp")), "{pair:?}");
        Some(bytes)
    };
    assert!(lines.windows(2).filter_map(step).sum::<u32>() > 3 * 4096);
}

#[test]
fn division_by_a_constant_multiplies() {
    for isa in [Isa::Sse42, Isa::Avx2, Isa::Aarch64] {
        let asm = cpu::asm(&word_division(isa, 7).program, isa).unwrap();
        assert!(asm.contains("mul") && !asm.contains("div"), "{asm}");
    }
}

#[test]
fn the_portable_level_has_no_avx() {
    for seed in 0..40 {
        let mut generator = Generator::new(Isa::Sse42, seed, 8);
        generator.steps(8);
        let asm = cpu::asm(&generator.finish(String::new()).program, Isa::Sse42).unwrap();
        assert!(asm.contains("xmm"), "{asm}");
        assert!(!asm.lines().any(|line| line.trim_start().starts_with('v')), "{asm}");
    }
}
