//! The fuzz targets, on seeded mutants of their samples.

use std::fs;
use std::path::Path;

use tegula_compiler::machine;
use tegula_compiler::settings::Settings;
use tegula_compiler::unit::{Purpose, Unit};
use tegula_ir::target::Isa;

fn samples(folder: &str) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

fn mutate(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
    let (at, other) = (random.usize(..bytes.len()), random.usize(..bytes.len()));
    match random.u8(..6) {
        0 => bytes[at] ^= 1 << random.u8(..8),
        1 => bytes[at] = [0, 1, b'0', b'9', 0x7f, 0x80, 0xff][random.usize(..7)],
        2 => bytes[at] = bytes[other],
        3 => bytes.insert(at, bytes[other]),
        4 => drop(bytes.drain(at..bytes.len().min(at + random.usize(1..9)))),
        _ => bytes.truncate(at),
    }
}

/// Every sample must be accepted, and of their mutants some must be and some must not.
fn survives(target: fn(&[u8]) -> bool, samples: &[Vec<u8>], rounds: usize) {
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(10), 0);
    for (number, sample) in samples.iter().enumerate() {
        assert!(target(sample), "sample {number} is refused");
    }
    for sample in samples.iter().cycle().take(rounds) {
        let mut mutant = sample.clone();
        mutate(&mut mutant, &mut random);
        accepted += usize::from(target(&mutant));
    }
    assert!(0 < accepted && accepted < rounds, "{accepted} of {rounds} mutants were accepted");
}

#[test]
fn source() {
    survives(super::source, &samples("samples/source"), 400);
}

#[test]
fn onnx() {
    survives(super::onnx, &samples("samples/onnx"), 400);
}

#[test]
fn machine() {
    survives(super::machine, &samples("../compiler/src/machine/targets"), 60);
}

#[test]
fn data() {
    survives(super::data, &samples("samples/data"), 3000);
}

#[test]
fn plan() {
    let build = |source: &Vec<u8>| {
        let (source, cpu) = (super::in_memory(source).unwrap(), machine::resolve("cpu8").unwrap());
        let unit = Unit::new(source, Settings::default(), cpu).unwrap();
        let isa = if cfg!(target_arch = "x86_64") { Isa::Sse42 } else { Isa::Aarch64 };
        unit.package(&[isa], &[], Purpose::Keep { beside: None }).unwrap().written.plan
    };
    survives(super::plan, &samples("samples/source").iter().map(build).collect::<Vec<_>>(), 3000);
}
