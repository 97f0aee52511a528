//! Both emitters against the strip evaluator, on every ISA that this machine can run.
//!
//! `TG_TEST_EMULATORS=1` adds the others: see `emulators/run.sh`. `TG_TEST_SCALE=n` runs n times as
//! many random strips, and `TG_TEST_PROGRAMS=folder` takes the kernels of other programs.

#![cfg(unix)]

mod case;
mod corners;
mod kernels;
mod machines;
mod random;
mod tiles;

use tegula_backends::cpu;
use tegula_ir::target::Isa;

use case::Case;
use corners::corners_are_right;
use kernels::kernels_are_right;
use random::Generator;
use tiles::tiles_are_right;

/// Runs the cases if this machine can, and otherwise only compiles them.
fn check(isa: Isa, cases: impl IntoIterator<Item = Case>) {
    if machines::can_run(isa) {
        return case::check(isa, cases);
    }
    for case in cases {
        let code = cpu::compile(&case.program, isa).unwrap_or_else(|error| panic!("{}: {error}", case.name));
        assert!(code.len() > cpu::CODE_ALIGNMENT);
    }
}

/// Many short strips of every length of vector, and fewer long ones.
fn random_strips(isa: Isa) {
    let scale = std::env::var("TG_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap());
    let cases = (0..400 * scale).map(|seed| {
        let (steps, lengths) = if seed % 10 == 9 { (40, 6) } else { (4, 7 + u64::from(seed % 10 == 0) * 2) };
        let mut generator = Generator::new(isa, seed, 1 << (seed / 10 % lengths));
        generator.steps(steps);
        generator.finish(format!("seed {seed}"))
    });
    check(isa, cases);
}

macro_rules! on_every_isa {
    ($($test:ident),*) => {$(
        mod $test {
            use super::Isa;

            #[test]
            fn sse42() {
                super::$test(Isa::Sse42);
            }

            #[test]
            fn avx2() {
                super::$test(Isa::Avx2);
            }

            #[test]
            fn avx512() {
                super::$test(Isa::Avx512);
            }

            #[test]
            fn aarch64() {
                super::$test(Isa::Aarch64);
            }
        }
    )*};
}

on_every_isa!(random_strips, corners_are_right, tiles_are_right, kernels_are_right);
