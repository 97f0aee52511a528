//! The kernels of the examples and benchmarks, at small sizes and on random data.

use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use tegula_ir::kernel::KernelId;
use tegula_ir::machine::Machine;
use tegula_ir::scalar::{self, Elem, Scalar};
use tegula_ir::schedule::{Action, Code, Role, Run, View};
use tegula_ir::strip::Mem;
use tegula_ir::target::Isa;
use tegula_lang::{Loader, Options, Program};
use tegula_passes::{lower, schedule, simplify};

use crate::case::{Buffer, Case};

/// Every dim takes one of these in turn: long enough for a main loop, and odd enough for a tail.
const SIZES: [i64; 3] = [19, 70, 37];

struct Disk;

impl Loader for Disk {
    fn read(&self, path: &Path) -> std::io::Result<Vec<u8>> {
        fs::read(path)
    }
}

fn sources() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let folders = match std::env::var_os("TG_TEST_PROGRAMS") {
        Some(folder) => vec![PathBuf::from(folder)],
        None => vec![root.join("examples"), root.join("benches/programs")],
    };
    let files =
        folders.iter().flat_map(|folder| fs::read_dir(folder).unwrap()).map(|entry| entry.unwrap().path());
    let mut sources: Vec<PathBuf> = files.filter(|path| path.extension() == Some("tg".as_ref())).collect();
    sources.sort();
    sources
}

fn random_bytes(rng: &mut Rng, elem: Elem, bytes: usize) -> Vec<u8> {
    let element = |_| {
        let value =
            if elem.is_int() { Scalar::i32(rng.i32(..) >> 24) } else { Scalar::f32(rng.f32() * 2.0 - 0.5) };
        let bits = if elem == Elem::Bool { rng.u64(0..2) } else { scalar::cast(elem, value).bits };
        bits.to_le_bytes().into_iter().take(elem.bytes())
    };
    (0..bytes / elem.bytes()).flat_map(element).collect()
}

/// One case for each distinct kernel of a program.
fn cases(path: &Path, isa: Isa) -> Vec<Case> {
    let fail = |_| -> ! { panic!("{} does not compile", path.display()) };
    let program = Program::load(&Disk, path).unwrap_or_else(|errors| fail(errors));
    // Other programs may not compile at any size but their own.
    let sizes = if std::env::var_os("TG_TEST_PROGRAMS").is_some() { &[][..] } else { &SIZES };
    let dims = program.dims().into_iter().map(|dim| dim.name).zip(sizes.iter().copied().cycle()).collect();
    let (mut graph, _) =
        program.elaborate(&Options { dims, ..Options::default() }).unwrap_or_else(|errors| fail(errors));
    simplify::general(&mut graph, isa).unwrap();
    simplify::for_cpu(&mut graph, isa);
    let scheduled =
        schedule::schedule(&mut graph, &Machine::with_cpu("test", 2), isa, &Default::default()).unwrap();
    let sizes = graph.dims.eval(|dim| graph.dims[dim].max - graph.dims[dim].max / 4);

    let mut runs = Vec::new();
    for phase in [&scheduled.schedule.prepare, &scheduled.schedule.init, &scheduled.schedule.main] {
        phase.block.walk(&mut |step| {
            if let Action::Run(run @ Run { kernel: Code::Cpu(id), .. }) = &step.action {
                runs.push((*id, run));
            }
        });
    }
    runs.sort_by_key(|run| run.0);
    runs.dedup_by_key(|run| run.0);
    // A kernel may rely on the range of an integer computed for it, such as a loop's counter, and
    // random data would not keep to that.
    runs.retain(|&(id, run)| {
        let mut args = run.args.iter().zip(&scheduled.kernels[id].slots);
        args.all(|(view, slot)| {
            let computed = matches!(scheduled.schedule.buffers[view.buffer].role, Role::Temp { .. });
            !(computed && slot.ty.elem.is_int() && slot.ty.shape.is_empty())
        })
    });

    let mut rng = Rng::with_seed(1);
    let case = |&(id, run): &(KernelId, &Run)| {
        let kernel = &scheduled.kernels[id];
        let buffer = |(at, view): (usize, &View)| {
            let (elem, length) = (kernel.slots[at].ty.elem, view.bytes.eval(&sizes) as usize);
            let bytes = match &scheduled.schedule.buffers[view.buffer].role {
                // A kernel may rely on the range of a table's values.
                Role::Constant(table) => table.bytes[view.offset.eval(&sizes) as usize..][..length].to_vec(),
                _ => random_bytes(&mut rng, elem, length),
            };
            let mem = match elem {
                Elem::F32 => Mem::F32,
                Elem::F64 => Mem::F64,
                _ => Mem::U8,
            };
            Buffer { bytes, written: (at >= run.args.len()).then_some(mem) }
        };
        Case {
            name: format!("{id} of {}", path.display()),
            program: lower::lower(kernel, &graph.dims, isa),
            buffers: run.args.iter().chain(&run.results).enumerate().map(buffer).collect(),
            sizes: sizes.clone(),
            scratch_bytes: kernel.scratch_bytes as usize,
            tiles: kernel.tiles.eval(&sizes),
        }
    };
    runs.iter().map(case).collect()
}

pub fn kernels_are_right(isa: Isa) {
    let sources = sources();
    assert!(!sources.is_empty());
    crate::check(isa, sources.iter().flat_map(|path| cases(path, isa)));
}
