//! Loading `.tgp` files, whole and damaged.

use tegula::Compiler;
use tegula_plan::{Action, Contents, File, Home, Schedule, Section, WeightData};
use tegula_runtime::{Elem, ErrorKind, Input, Instance, Loader, Plan, Result, Runtime};

use crate::{fails, instance, run};

const SOURCE: &str =
    "pipeline p(x: i32[3]) -> (y: i32[3]) { @keep let t = x * [1, 10, 100]; let y = t + t[0]; }";

fn bytes(compiler: Compiler) -> Vec<u8> {
    compiler.compile_source("p.tg", SOURCE).unwrap().bytes().to_vec()
}

fn load(loader: Loader, bytes: &[u8]) -> Result<Plan> {
    // SAFETY: these tests run only plans that the compiler made, and expect the rest to be refused.
    unsafe { loader.bytes(bytes) }
}

fn check(plan: &Plan) {
    assert_eq!(run::<i32>(&mut instance(plan, 1), &[Input::new(&[1, 2, 3])]).unwrap(), [2, 21, 301]);
}

/// What a plan was written from, apart from its recipe and its notes.
fn contents(bytes: &[u8]) -> Contents<'static> {
    let file = File::parse(bytes).unwrap();
    let program = file.program().unwrap();
    let section = |stored: &tegula_plan::StoredSection| Section {
        isa: stored.isa,
        on_gpu: stored.on_gpu,
        rank: stored.rank,
        schedule: file.schedule(&program, stored).unwrap(),
        code: stored.code.to_vec(),
        constants: stored.constants.to_vec(),
        predicted_ns: stored.predicted_ns,
        arena_bytes: stored.arena_bytes,
        notes: Vec::new(),
    };
    let sections = program.sections.iter().map(section).collect();
    Contents {
        signature: program.signature.clone(),
        sections,
        recipe: Vec::new(),
        weights: Vec::new(),
        beside: None,
    }
}

#[test]
fn a_plan_is_shared_between_threads_and_an_instance_moves() {
    fn shared<T: Send + Sync>() {}
    shared::<(Plan, Runtime, Instance, tegula_runtime::Error)>();
    let plan = load(Loader::new(), &bytes(Compiler::new())).unwrap();
    std::thread::scope(|scope| drop([(); 3].map(|()| scope.spawn(|| check(&plan)))));
}

#[test]
fn any_cut_or_changed_byte_is_refused() {
    let whole = tegula_plan::write(&contents(&bytes(Compiler::new()))).plan;
    check(&load(Loader::new(), &whole).unwrap());
    for at in 0..whole.len() {
        let mut altered = whole.clone();
        altered[at] ^= 1 << (at % 8);
        fails(load(Loader::new(), &altered), ErrorKind::Plan, "plan");
        fails(
            load(Loader::new(), &whole[..at]),
            ErrorKind::Plan,
            if at < 8 { "not a Tegula" } else { "cut short" },
        );
    }
    fails(load(Loader::new(), &[&whole[..], b"\n"].concat()), ErrorKind::Plan, "altered");
    let mut newer = whole;
    newer[8..12].copy_from_slice(&(tegula_plan::FORMAT + 1).to_le_bytes());
    fails(load(Loader::new(), &newer), ErrorKind::Plan, "newer than this Tegula");
}

#[test]
fn a_schedule_that_contradicts_itself_is_refused() {
    type Damage = fn(&mut Schedule);
    let faults: [(&str, Damage); 6] = [
        ("out of range", |schedule| schedule.sizes.clear()),
        ("out of range", |schedule| schedule.buffers[0].home = Home::Input(5)),
        ("out of place", |schedule| schedule.main.arena_bytes = 0),
        ("leaves its buffer", |schedule| schedule.buffers.iter_mut().for_each(|buffer| buffer.bytes = 1)),
        ("waits for nothing", |schedule| schedule.main.nodes[2].after.clear()),
        ("not a block", |schedule| *schedule.main.actions.last_mut().unwrap() = Action::End(0)),
    ];
    let whole = contents(&bytes(Compiler::new()));
    for (text, damage) in faults {
        let mut contents = whole.clone();
        contents.sections.iter_mut().for_each(|section| damage(&mut section.schedule));
        fails(load(Loader::new(), &tegula_plan::write(&contents).plan), ErrorKind::Plan, text);
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_loader_picks_the_best_code_or_says_what_is_lacking() {
    let all = bytes(Compiler::new().isa("portable").isa("avx2").isa("avx512"));
    let has = [is_x86_feature_detected!("avx2"), is_x86_feature_detected!("avx512bw")];
    let best = ["portable", "avx2", "avx512"][has.iter().filter(|&&has| has).count()];
    for (loader, isa) in [(Loader::new(), best), (Loader::new().isa("portable"), "portable")] {
        let plan = load(loader, &all).unwrap();
        assert_eq!(plan.isa(), isa);
        check(&plan);
    }
    let lacking = ErrorKind::Unsupported;
    fails(load(Loader::new().isa("aarch64"), &all), lacking, "it was built for portable, avx2, avx512");
    fails(
        load(Loader::new(), &bytes(Compiler::new().isa("aarch64"))),
        lacking,
        "needs the AArch64 architecture",
    );
}

#[test]
fn weights_beside_a_plan_must_be_its_own() {
    let mut contents = contents(&bytes(Compiler::new()));
    let data: &[u8] = bytemuck::cast_slice(&[1, 10, 100]);
    contents.weights.push(WeightData {
        file: None,
        key: "w".into(),
        elem: Elem::I32,
        shape: vec![3],
        bytes: data,
    });
    contents.beside = Some("p.tgw".into());
    let written = tegula_plan::write(&contents);
    let folder = tempfile::tempdir().unwrap();
    let (path, weights) = (folder.path().join("p.tgp"), folder.path().join("p.tgw"));
    std::fs::write(&path, &written.plan).unwrap();
    // SAFETY: the compiler made the plan's code, and no file changes while a plan is loaded.
    let open = |path: &std::path::Path| unsafe { Plan::load(path) };

    fails(open(&path), ErrorKind::Io, "p.tgw: cannot read it");
    fails(open(folder.path()), ErrorKind::Io, "not a regular file");
    fails(load(Loader::new(), &written.plan), ErrorKind::Argument, "keeps its weights in `p.tgw`");
    for (bytes, text) in [(&[0; 12][..], "checksum does not match"), (&[0; 8], "built with 12 bytes")] {
        std::fs::write(&weights, bytes).unwrap();
        fails(open(&path), ErrorKind::Plan, text);
    }
    std::fs::write(&weights, written.weights.unwrap()).unwrap();
    check(&open(&path).unwrap());
    check(&load(Loader::new().weights(&weights), &written.plan).unwrap());
}

#[test]
fn memory_that_cannot_be_had_is_an_error() {
    let mut contents = contents(&bytes(Compiler::new()));
    contents.sections.iter_mut().for_each(|section| section.schedule.main.arena_bytes = 1 << 60);
    let plan = load(Loader::new(), &tegula_plan::write(&contents).plan).unwrap();
    fails(Instance::new(&plan, &Runtime::default()), ErrorKind::Memory, "bytes of memory for temporaries");
}
