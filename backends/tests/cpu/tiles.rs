//! Inner loops like those that decide the speed of real kernels: right, and with nothing to spare.

use tegula_backends::cpu;
use tegula_ir::strip::{
    Access, Address, Binary, Builder, Inst, Lane, Mem, Op, Reg, Store, Stride, Type, WordOp,
};
use tegula_ir::target::Isa;

use crate::case::Case;
use crate::random::Generator;

fn access(address: Address, stride: i32) -> Access {
    Access { mem: Mem::F32, address, stride: Stride::Const(stride), count: None }
}

fn load(b: &mut Builder, lanes: u16, address: Address, stride: i32) -> Reg {
    b.pinned(Type::Vector(Lane::F32, lanes), Op::Load(access(address, stride)))
}

fn store(b: &mut Builder, address: Address, value: Reg) {
    b.inst(Inst::Store(Store { access: access(address, 1), values: [value].into(), streaming: false }));
}

fn fma(builder: &mut Builder, a: Reg, b: Reg, c: Reg) -> Reg {
    builder.op(builder.ty(a), Op::Fma { a, b, c, negate_product: false, negate_addend: false })
}

fn element(base: Reg, index: Reg, offset: i32) -> Address {
    Address { base, index: Some((index, 4)), offset: 4 * offset }
}

/// Six rows of two registers, summed in blocks whose totals an outer loop carries.
fn matrix_tile(isa: Isa) -> Case {
    let (lanes, depth) = (isa.vector_bits() as u16 / 16, 12);
    let mut generator = Generator::new(isa, 1, lanes);
    let rows = [(); 6].map(|()| generator.buffer(Mem::F32, depth, false));
    let panel = generator.buffer(Mem::F32, depth * usize::from(lanes), false);
    let (out, end) =
        (generator.buffer(Mem::F32, 6 * usize::from(lanes), true), generator.known(depth as i64));
    let b = &mut generator.b;
    let (start, zeros) = (b.word(0), [b.constant(Lane::F32, lanes, 0); 6]);
    let blocks = b.begin_loop(start, end, 4, &zeros, true);
    let block_end = b.word_imm(WordOp::Add, blocks.counter, 4);
    let inner = b.begin_loop(blocks.counter, block_end, 1, &zeros, true);
    let row = b.word_imm(WordOp::Mul, inner.counter, lanes.into());
    let right = load(b, lanes, element(panel, row, 0), 1);
    let step = |(&row, &sum)| {
        let left = load(b, lanes, element(row, inner.counter, 0), 0);
        fma(b, left, right, sum)
    };
    let next: Vec<Reg> = rows.iter().zip(&inner.params).map(step).collect();
    let sums = b.end_loop(inner, &next);
    let totals: Vec<Reg> =
        blocks.params.iter().zip(sums).map(|(&total, sum)| b.binary(Binary::Add, total, sum)).collect();
    for (row, total) in (0..).zip(b.end_loop(blocks, &totals)) {
        store(b, Address::new(out, 4 * row * i32::from(lanes)), total);
    }
    generator.finish("a matrix tile".into())
}

/// Horner's rule on four registers at once, with more coefficients than there are registers.
fn polynomial(isa: Isa) -> Case {
    let lanes = isa.vector_bits() as u16 / 8;
    let mut generator = Generator::new(isa, 2, lanes);
    let [input, out] =
        [false, true].map(|written| generator.buffer(Mem::F32, 3 * usize::from(lanes), written));
    let end = generator.known(3 * i64::from(lanes));
    let b = &mut generator.b;
    let coefficients: Vec<Reg> =
        (1..=40).map(|n| b.constant(Lane::F32, lanes, (1.0 / n as f32).to_bits().into())).collect();
    let start = b.word(0);
    let along = b.begin_loop(start, end, lanes.into(), &[], true);
    let x = load(b, lanes, element(input, along.counter, 0), 1);
    let y = coefficients.into_iter().reduce(|y, coefficient| fma(b, y, x, coefficient)).unwrap();
    store(b, element(out, along.counter, 0), y);
    b.end_loop(along, &[]);
    generator.finish("a polynomial".into())
}

/// A filter with more taps than there are registers, all loaded before its loop.
fn filter(isa: Isa) -> Case {
    let lanes = isa.vector_bits() as u16 / 32;
    let mut generator = Generator::new(isa, 3, lanes);
    let [taps, input, out] = [false, false, true].map(|written| generator.buffer(Mem::F32, 100, written));
    let end = generator.known(48);
    let b = &mut generator.b;
    let taps: Vec<Reg> = (0..40).map(|tap| load(b, lanes, Address::new(taps, 4 * tap), 0)).collect();
    let (start, zero) = (b.word(0), b.constant(Lane::F32, lanes, 0));
    let along = b.begin_loop(start, end, lanes.into(), &[], true);
    let sum = (0..).zip(taps).fold(zero, |sum, (at, tap)| {
        let x = load(b, lanes, element(input, along.counter, at), 1);
        fma(b, x, tap, sum)
    });
    store(b, element(out, along.counter, 0), sum);
    b.end_loop(along, &[]);
    generator.finish("a filter".into())
}

/// The instructions of the first loop to end in the case's strip.
fn inner_loop(case: &Case, isa: Isa) -> Vec<String> {
    let asm = cpu::asm(&case.program, isa).unwrap();

    let lines =
        asm.lines().skip_while(|line| *line != "strip0:").filter_map(|line| line.trim().split_once("  "));
    let lines: Vec<(u32, &str)> =
        lines.map(|(at, text)| (u32::from_str_radix(at, 16).unwrap(), text)).collect();
    let target = |text: &str| u32::from_str_radix(text.strip_prefix("jl 0x")?, 16).ok();
    let body = lines.iter().find_map(|&(at, text)| Some(target(text).filter(|&to| to < at)?..=at)).unwrap();
    assert_eq!(body.start() % 32, 0);
    lines.into_iter().filter(|(at, _)| body.contains(at)).map(|(_, text)| text.to_owned()).collect()
}

fn count(instructions: &[String], pattern: &str) -> usize {
    instructions.iter().filter(|text| text.contains(pattern)).count()
}

pub fn tiles_are_right(isa: Isa) {
    if isa.has_fma() {
        crate::check(isa, [matrix_tile(isa), polynomial(isa), filter(isa)]);
    }
}

#[test]
fn a_matrix_tile_has_no_move_or_spill() {
    for isa in [Isa::Avx2, Isa::Avx512] {
        let body = inner_loop(&matrix_tile(isa), isa);
        let counts = ["vfmadd231ps", "vbroadcastss", "vmovups", "rsp"].map(|pattern| count(&body, pattern));
        assert_eq!(counts, [12, 6, 2, 0], "{body:#?}");
        assert!(body.len() <= 25, "{body:#?}");
    }
}

#[test]
fn constants_are_never_spilled() {
    for isa in [Isa::Avx2, Isa::Avx512] {
        let body = inner_loop(&polynomial(isa), isa);
        assert_eq!([count(&body, "vfmadd"), count(&body, "rsp")], [4 * 39, 0], "{body:#?}");
        assert!(body.len() <= 4 * 39 + 55, "{body:#?}");
    }
}

#[test]
fn spilled_invariants_are_only_read() {
    for isa in [Isa::Avx2, Isa::Avx512] {
        let body = inner_loop(&filter(isa), isa);
        assert_eq!(count(&body, "vmovups [rsp"), 0, "{body:#?}");
        assert!(count(&body, "rsp") <= 43 - isa.vector_registers() as usize, "{body:#?}");
    }
}
