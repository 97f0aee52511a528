//! Where things go, by the cost model and by attributes, and the errors when they cannot.

use tegula_compiler::machine::resolve as target;
use tegula_ir::schedule::Action;
use tegula_passes::schedule::{Devices, Objective, Options};

use super::{device, planned, step, steps, try_planning};

const PRODUCT: &str =
    "pipeline p(a: T[N, N], b: T[N, N]) -> (c: T[N, N]) { let c[i, j] = sum[k](a[i, k] * b[k, j]); }";

fn product(elem: &str, size: usize, attribute: &str) -> String {
    format!("dim N = {size}; {attribute} {}", PRODUCT.replace('T', elem))
}

#[test]
fn only_work_that_repays_its_transfers_goes_to_the_gpu() {
    assert_eq!(device(&planned(&product("f32", 2048, ""), "laptop"), "c"), "gpu");
    assert_eq!(device(&planned(&product("f32", 4, ""), "laptop"), "c"), "cpu");
    assert_eq!(device(&planned(&product("f64", 2048, ""), "laptop"), "c"), "cpu");
    let add = "pipeline p(a: f32[9000000], b: f32[9000000]) -> (c: f32[9000000]) { let c = a + b; }";
    assert_eq!(device(&planned(add, "laptop"), "c"), "cpu");
    for (devices, size, expected) in [(Devices::Cpu, 2048, "cpu"), (Devices::Gpu, 4, "gpu")] {
        let options = Options { devices, ..Options::default() };
        let planned = try_planning(&product("f32", size, ""), target("laptop").unwrap(), options).unwrap();
        assert_eq!(device(&planned, "c"), expected);
    }
}

#[test]
fn small_work_takes_one_worker_and_large_work_all() {
    assert_eq!(step(&planned(&product("f32", 16, ""), "cpu8"), "c").workers.len(), 1);
    assert_eq!(step(&planned(&product("f32", 1024, ""), "cpu8"), "c").workers.len(), 8);
    assert_eq!(step(&planned(&product("f32", 1024, "@grain(1048576)"), "cpu8"), "c").workers.len(), 1);
}

#[test]
fn a_step_goes_to_the_worker_that_wrote_most_of_its_inputs() {
    for (first, second) in [("a", "b"), ("b", "a")] {
        let source = format!(
            "@cost(cpu = 1ms) extern task {first}() -> (y: u8[9000]);
             @cost(cpu = 2ms) extern task {second}() -> (y: u8[10]);
             extern task both(x: u8[9000], z: u8[10]);
             pipeline p() -> () {{ both({first}(), {second}()); }}"
        );
        let planned = planned(&source, "cpu8");
        assert_eq!(step(&planned, "both").workers, step(&planned, first).workers);
    }
}

#[test]
fn kernels_that_are_too_fine_are_merged() {
    let source = "pipeline p(x: f32[8], z: f32[3]) -> (a: f32[8], b: f32[3], c: f32) {
        let a = x + 1; let b = z * z; let c = sum[i](a[i]) + b[1]; }";
    assert_eq!(steps(&planned(source, "cpu8")).len(), 1);
}

#[test]
fn on_and_requires_choose_the_device() {
    for (attribute, size, name, expected) in [
        ("@on(gpu)", 4, "laptop", "gpu"),
        ("@on(gpu1)", 4, "server", "gpu1"),
        ("@on(cpu)", 2048, "laptop", "cpu"),
        ("@requires(f16)", 4, "laptop", "gpu"),
        ("@requires(bf16)", 2048, "laptop", "cpu"),
    ] {
        let planned = planned(&product("f32", size, attribute), name);
        assert_eq!((device(&planned, "c"), planned.warnings.is_empty()), (expected, true), "{attribute}");
    }
    for (name, kind, warning) in
        [("cpu8", "gpu", "has no device named `gpu`"), ("vehicle", "fpga", "runs only extern tasks")]
    {
        let planned = planned(&product("f32", 4, &format!("@on({kind})")), name);
        assert_eq!(device(&planned, "c"), "cpu");
        assert!(planned.warnings.to_string().contains(warning), "{}", planned.warnings);
    }
}

#[test]
fn a_stated_cost_is_the_time_of_all_that_it_covers() {
    let planned = planned(
        "@cost(cpu = 1ms) task three(x: f32[9]) -> (c: f32[9]) { @keep let a = x + 1; @keep let b = a * a; let c = b + a; }
        extern task plain(x: f32[9]) -> (y: f32[9]);
        @cost(npu = 1ns, cpu = 14us) extern task stated(x: f32[9]);
        pipeline p(x: f32[9]) -> () { stated(plain(three(x))); }",
        "cpu8",
    );
    assert_eq!(planned.schedule.main.block.makespan_ns(), 1_000_000 + 1000 + 14_000);
    assert!(planned.warnings.to_string().contains("`npu`"));
}

#[test]
fn what_an_urgent_task_waits_for_goes_first() {
    let planned = planned(
        "@cost(cpu = 9ms) extern task long();
        extern task sense() -> (x: u8[0]);
        @priority(5) extern task brake(x: u8[0]);
        @priority(-1) extern task log();
        pipeline p() -> () { log(); long(); brake(sense()); }",
        "cpu1",
    );
    let order: Vec<_> = steps(&planned).iter().map(|step| (step.title(), step.priority)).collect();
    let expected = [("sense()", 5), ("brake()", 5), ("long()", 0), ("log()", -1)];
    assert_eq!(order, expected.map(|(title, priority)| (title.to_string(), priority)));
}

#[test]
fn a_deadline_reorders_work_or_is_an_error_with_its_path() {
    let source = |deadline: &str| {
        format!(
            "@cost(cpu = 9ms) extern task long();
            @cost(cpu = 2ms) extern task sense() -> (x: u8[0]);
            @cost(cpu = 1ms) @deadline({deadline}) extern task act(x: u8[0]);
            pipeline p() -> () {{ long(); act(sense()); }}"
        )
    };
    assert_eq!(step(&planned(&source("3ms"), "cpu1"), "act").end_ns, 3_000_000);
    let error = try_planning(&source("2500us"), target("cpu1").unwrap(), Options::default()).err().unwrap();
    insta::assert_snapshot!(error);
}

#[test]
fn a_fallback_that_misses_the_deadline_is_a_warning() {
    let planned = planned(
        "@cost(fpga = 1ms, cpu = 50ms) extern task f(x: f32) -> (y: f32) { let y = x + 1; }
        @deadline(10ms) pipeline p(x: f32) -> (y: f32) { let y = f(x); }",
        "vehicle",
    );
    assert_eq!(device(&planned, "f"), "fpga");
    assert!(
        planned
            .warnings
            .to_string()
            .contains("if the plan falls back to the CPU, `f()` is predicted to end at 50 ms")
    );
}

#[test]
fn a_loop_on_the_gpu_keeps_its_data_there() {
    let planned = planned(
        "pipeline p(x: f32[2048, 2048]) -> (u: f32[2048, 2048]) {
            var u = x;
            repeat _k < 100 { u[i, j] = u.clamp[i - 1, j] + u.clamp[i, j + 1] for [i, j]; }
        }",
        "laptop",
    );
    let is_large = |bytes| planned.graph.dims.upper(bytes) > 4;
    let transfers = steps(&planned)
        .into_iter()
        .filter(|step| matches!(&step.action, Action::Transfer { to, .. } if is_large(&to.bytes)));
    assert_eq!((device(&planned, "u"), transfers.count()), ("gpu", 2));
}

/// Eight branches that each need 1 MB for a moment.
const BRANCHES: &str = "
    @cost(cpu = 1ms) extern task expand(seed: i32) -> (big: u8[1000000]);
    @cost(cpu = 1ms) extern task consume(big: u8[1000000]);
    pipeline p() -> () { for k < 8 { consume(expand(k)); } }";

#[test]
fn time_is_traded_for_memory_when_asked_or_needed() {
    let outcome = |objective, room| {
        let mut machine = target("cpu8").unwrap();
        machine.memories.values_mut().for_each(|memory| memory.bytes = room);
        let planned = try_planning(BRANCHES, machine, Options { objective, ..Options::default() })?;
        Ok::<_, String>((
            planned.schedule.main.block.makespan_ns() / 1_000_000,
            planned.schedule.main.arenas[0],
        ))
    };
    assert_eq!(outcome(Objective::Time, None), Ok((2, 8_000_000)));
    assert_eq!(outcome(Objective::Memory, None), Ok((16, 1_000_000)));
    assert_eq!(outcome(Objective::Time, Some(1_500_000)), Ok((16, 1_000_000)));
    assert_eq!(outcome(Objective::Time, Some(4_500_000)), Ok((4, 4_000_000)));
    insta::assert_snapshot!(outcome(Objective::Time, Some(900_000)).unwrap_err());
}

#[test]
fn the_least_memory_is_sought_within_the_deadline() {
    let options = Options { objective: Objective::Memory, ..Options::default() };
    let source = BRANCHES.replace("pipeline", "@deadline(9ms) pipeline");
    let planned = try_planning(&source, target("cpu8").unwrap(), options).unwrap();
    assert_eq!(planned.schedule.main.arenas[0], 2_000_000);
}

#[test]
fn work_that_does_not_fit_the_gpu_stays_on_the_cpu() {
    let mut machine = target("laptop").unwrap();
    machine.memories.values_mut().last().unwrap().bytes = Some(1 << 20);
    assert_eq!(
        device(&try_planning(&product("f32", 2048, ""), machine, Options::default()).unwrap(), "c"),
        "cpu"
    );
}
