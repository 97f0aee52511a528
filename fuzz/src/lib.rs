//! What must hold of each parser for any bytes. Each function panics on a fault, and otherwise says whether
//! the bytes were accepted. `fuzz/run` drives them with libFuzzer, and `tests` with a few seeded mutants.

use std::path::{Path, PathBuf};

use tegula_compiler::machine::{self, file};
use tegula_compiler::recipe::Recipe;
use tegula_compiler::settings::Settings;
use tegula_compiler::source::Source;
use tegula_compiler::unit::Unit;
use tegula_compiler::{ErrorKind, Result, guarded};
use tegula_data::{Format, Wanted};
use tegula_ir::machine::Machine;
use tegula_ir::scalar::Elem;
use tegula_ir::target::Isa;
use tegula_runtime::Plan;

#[cfg(test)]
mod tests;

/// A larger graph stops at the front end, as its passes would take most of a fuzzer's time.
const MOST_VALUES: usize = 48;

/// A refusal must be the input's fault, and say something.
fn accepted<T>(outcome: Result<T>) -> Option<T> {
    let check = |error: &tegula_compiler::Error| {
        assert!(error.kind() != ErrorKind::Internal && !error.to_string().is_empty(), "{error}");
    };
    outcome.inspect_err(check).ok()
}

/// Writes the bytes to a file that the next call on this thread may replace.
fn file_of(name: &str, bytes: &[u8]) -> PathBuf {
    thread_local!(static FOLDER: tempfile::TempDir = tempfile::tempdir().unwrap());
    let path = FOLDER.with(|folder| folder.path().join(name));
    std::fs::write(&path, bytes).unwrap();
    path
}

fn in_memory(bytes: &[u8]) -> Result<Source> {
    guarded(|| Source::load(Path::new("main.tg"), &vec![("main.tg", bytes)]))
}

/// Takes a program through every pass and verifier, short of machine code.
fn compile(source: Source, settings: Settings, machine: Machine, isa: Isa) -> bool {
    let Some(unit) = accepted(Unit::new(source, settings, machine)) else { return false };
    if unit.graph.values.len() <= MOST_VALUES
        && let Some(planned) = accepted(unit.plan(isa))
    {
        let lower = || planned.kernels.iter().try_for_each(|(_, kernel)| planned.lower(kernel).map(drop));
        accepted(guarded(lower));
        assert!(!planned.report().text().is_empty());
    }
    true
}

/// A target and an instruction set that differ from input to input.
fn some_target(bytes: &[u8]) -> (Machine, Isa) {
    let (name, isa) = [("cpu8", Isa::Avx2), ("cpu1", Isa::Sse42), ("laptop", Isa::Avx512)][bytes.len() % 3];
    (machine::resolve(name).unwrap(), isa)
}

/// Source is refused or compiles, and what the formatter makes of it parses and is formatted.
pub fn source(bytes: &[u8]) -> bool {
    let format = |bytes: &[u8]| guarded(|| Ok(tegula_lang::format("main.tg", bytes))).unwrap();
    if let Ok(once) = format(bytes) {
        assert_eq!(format(once.as_bytes()).ok().as_ref(), Some(&once));
    }
    let (machine, isa) = some_target(bytes);
    accepted(in_memory(bytes)).is_some_and(|source| compile(source, Settings::default(), machine, isa))
}

/// A model is refused or compiles.
pub fn onnx(bytes: &[u8]) -> bool {
    let (path, mut settings) = (file_of("model.onnx", bytes), Settings::default());
    let (machine, isa) = some_target(bytes);
    accepted(guarded(|| Source::open(&path, &mut settings)))
        .is_some_and(|source| compile(source, settings, machine, isa))
}

/// A machine file is refused, or prints as a file that reads alike and can be planned for.
pub fn machine(bytes: &[u8]) -> bool {
    const PROGRAM: &[u8] = b"@cost(cpu = 9us, fpga = 1us) extern task t(x: f32[512]) -> (y: f32[512]);
        pipeline p(x: f32[512, 512]) -> (y: f32[512], z: f32[512, 512]) {
            let rows[i] = sum[j](x[i, j]);
            let y = t(rows);
            let z = exp(x);
        }";
    let Some(machine) = str::from_utf8(bytes).ok().and_then(|text| accepted(file::parse("m.toml", text)))
    else {
        return false;
    };
    let printed = file::print(&machine);
    assert_eq!(file::print(&file::parse("m.toml", &printed).unwrap()), printed);
    compile(in_memory(PROGRAM).unwrap(), Settings::default(), machine, Isa::Avx2)
}

/// A plan is refused or loads, even with a checksum that matches. None of its code is run.
pub fn plan(bytes: &[u8]) -> bool {
    let mut bytes = bytes.to_vec();
    // The header's length and checksum, as `docs/plan-format.md` places them.
    if let length @ 24.. = bytes.len() {
        bytes[16..24].copy_from_slice(&(length as u64).to_le_bytes());
        let checksum = crc32fast::hash(&[&bytes[..12], &bytes[16..]].concat());
        bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
    }
    let Ok(file) = tegula_plan::File::parse(&bytes) else { return false };
    accepted(Recipe::of(&file).and_then(|recipe| recipe.isas()));
    let Ok(program) = file.program() else { return false };
    for section in &program.sections {
        _ = file.schedule(&program, section).and_then(|schedule| schedule.gpu_kernels());
    }
    // SAFETY: loading runs no code, and no instance is made.
    let Ok(plan) = (unsafe { Plan::from_bytes(&bytes) }) else { return false };
    let signature = plan.signature();
    for tensor in signature.inputs.iter().chain(&signature.outputs).chain(&signature.states) {
        assert!(tensor.to_string().starts_with(&tensor.name));
    }
    true
}

/// A data file is refused, or gives a whole tensor of the wanted type. Its first bytes choose its format,
/// and its length the type and the rank that are wanted.
pub fn data(bytes: &[u8]) -> bool {
    let name = match bytes {
        [0x93, ..] => "x.npy",
        [0x89, ..] => "x.png",
        [0xff, 0xd8, ..] => "x.jpg",
        [_, _, 0, 0, 0, 0, 0, 0, ..] => "x.safetensors",
        [0, ..] => "x.bin",
        _ => "x.csv",
    };
    let path = file_of(name, bytes);
    let other = (Elem::ALL[bytes.len() % Elem::ALL.len()], bytes.len() / Elem::ALL.len() % 4);
    let read = |(elem, rank): (Elem, usize)| {
        let wanted = Wanted { name: "x", elem, shape: vec![None; rank] };
        let tensor = Format::of(&path).unwrap().read(&path, &wanted).map(|loaded| loaded.tensor);
        tensor.inspect_err(|error| assert!(error.to_string().contains(name), "{error}")).is_ok_and(|tensor| {
            let elements = tensor.shape.iter().fold(1usize, |all, &extent| all.saturating_mul(extent));
            assert_eq!((tensor.elem, tensor.bytes.len()), (elem, elements * elem.bytes()));
            true
        })
    };
    read((Elem::F32, 2)) | read(other)
}
