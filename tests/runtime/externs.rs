//! Extern tasks: their data, their failures, and their order on modelled devices.

use std::error::Error as _;
use std::fmt::Write as _;
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use tegula::Compiler;
use tegula_runtime::{ErrorKind, Input, Instance};

use crate::{POLICIES, fails, instance, plan, plan_with, run, runtime};

#[test]
fn a_task_gets_its_arguments_and_fills_its_results() {
    let source = "dim N <= 8;
        extern task split<N>(x: i32[N], const by: i32, seen: i32) -> (low: i32[N], high: i32[N], seen: i32);
        pipeline p(x: i32[N]) -> (y: i32[N]) {
            let (low, high, seen) = split(x, 10, 100);
            let y = 1000 * low + high + seen;
        }";
    let mut p = instance(&plan(source), 1);
    let x = [Input::new(&[12, 34, 56])];
    fails(run::<i32>(&mut p, &x), ErrorKind::Extern, "`split` has no body");
    fails(p.supply("splat", |_| Ok(())), ErrorKind::Argument, "it has `split`");
    p.supply("split", |call| {
        let (x, by) = (call.input(0)?, call.input(1)?.as_slice::<i32>()?[0]);
        assert_eq!(x.shape(), [3]);
        fails(call.input(2), ErrorKind::Argument, "read it from result 2");
        let mut results = call.outputs().map(|result| result.into_slice::<i32>().unwrap());
        let [low, high, seen] = std::array::from_fn(|_| results.next().unwrap());
        for (at, x) in x.as_slice::<i32>()?.iter().enumerate() {
            (low[at], high[at]) = (x % by, x / by);
        }
        seen[0] += 100;
        Ok(())
    })
    .unwrap();
    assert_eq!(run::<i32>(&mut p, &x).unwrap(), [2201, 4203, 6205]);
}

#[test]
fn an_error_or_a_panic_fails_the_run_and_no_more() {
    let source =
        "extern task f(x: i32) -> (y: i32); pipeline p(x: i32) -> (y: i32) { let y = f(x) + f(x + 1); }";
    let mut p = instance(&plan(source), 2);
    p.supply("f", |call| match call.input(0)?.as_slice::<i32>()?[0] {
        0 => Err(std::fmt::Error.into()),
        10 => panic!("ten"),
        x => {
            call.output(0)?.into_slice()?.fill(x);
            Ok(())
        }
    })
    .unwrap();
    let error = fails(run::<i32>(&mut p, &[Input::new(&[0])]), ErrorKind::Extern, "extern task `f` failed");
    assert!(error.source().unwrap().is::<std::fmt::Error>());
    fails(run::<i32>(&mut p, &[Input::new(&[9])]), ErrorKind::Extern, "extern task `f` panicked: ten");
    assert_eq!(run::<i32>(&mut p, &[Input::new(&[3])]).unwrap(), [7]);
}

#[test]
fn a_body_runs_when_its_task_is_missing_or_fails() {
    let source = "extern task twice(x: i32[2]) -> (x: i32[2]) { let x = x * 2; }
        pipeline p(x: i32[2]) -> (y: i32[2]) { let y = twice(x + 1); }";
    let (mut p, x) = (instance(&plan(source), 2), [Input::new(&[1, 2])]);
    assert_eq!((run::<i32>(&mut p, &x).unwrap(), p.warnings().len()), (vec![4, 6], 0));
    p.supply("twice", |call| {
        call.output(0)?.into_slice()?.fill(-1);
        Err("unplugged".into())
    })
    .unwrap();
    assert_eq!(run::<i32>(&mut p, &x).unwrap(), [4, 6]);
    assert_eq!(p.warnings()[0].to_string(), "extern task `twice` failed, so its body ran instead: unplugged");
    p.supply("twice", |_| Ok(())).unwrap();
    assert_eq!((run::<i32>(&mut p, &x).unwrap(), p.warnings().len()), (vec![2, 3], 0));
}

#[test]
fn independent_calls_run_at_once() {
    let source = "extern task meet(x: i32); pipeline p(x: i32) -> (y: i32) { meet(x); meet(x); let y = x; }";
    let (mut p, both) = (instance(&plan_with(Compiler::new().target("cpu8"), source), 2), Barrier::new(2));
    p.supply("meet", move |_| {
        both.wait();
        Ok(())
    })
    .unwrap();
    assert_eq!(run::<i32>(&mut p, &[Input::new(&[5])]).unwrap(), [5]);
}

#[test]
fn a_missed_deadline_is_a_warning() {
    let source = "extern task slow(x: i32) -> (x: i32);
        pipeline p(x: i32) -> (y: i32) { @deadline(1ms) let y = slow(x); }";
    let mut p = instance(&plan(source), 1);
    p.supply("slow", |_| {
        std::thread::sleep(Duration::from_millis(2));
        Ok(())
    })
    .unwrap();
    assert_eq!(run::<i32>(&mut p, &[Input::new(&[5])]).unwrap(), [5]);
    assert!(p.warnings().iter().all(|warning| warning.kind() == ErrorKind::Deadline));
    assert!(p.warnings()[0].to_string().contains("missed its deadline of 1ms"));
}

const MACHINE: &str = r#"
    memory = [{ name = "host" }, { name = "board" }]
    device = [
        { name = "cpu", kind = "cpu", memory = "host", workers = 3 },
        { name = "fpga", kind = "fpga", memory = "board" },
        { name = "npu", kind = "npu", memory = "host" },
    ]
    link = [{ between = ["host", "board"], gb_per_s = 8.0, latency_ns = 1000 }]"#;

/// Random graphs of calls. The data shows that each saw its arguments, whatever transfers and reuse of
/// memory lay between; the log shows that each device kept the schedule's order, one call at a time.
#[test]
fn calls_keep_the_order_of_their_data_and_their_devices() {
    const CALLS: usize = 20;
    let folder = tempfile::tempdir().unwrap();
    let machine = folder.path().join("machine.toml");
    std::fs::write(&machine, MACHINE).unwrap();
    let mix = |a: u32, b: u32| a.wrapping_mul(31).wrapping_add(b).rotate_left(5);
    for seed in 0..3 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut source = "extern task mix(a: u32[16], b: u32[16]) -> (c: u32[16]);
            pipeline p(v0: u32[16]) -> (y: u32[16]) {"
            .to_owned();
        let mut values = vec![seed as u32 + 1];
        for call in 1..=CALLS {
            let (a, b, device) =
                (rng.usize(..call), rng.usize(..call), ["cpu", "fpga", "npu"][rng.usize(..3)]);
            writeln!(source, "@cost({device} = {}us) let v{call} = mix(v{a}, v{b});", rng.u32(20..200))
                .unwrap();
            values.push(mix(values[a], values[b]));
        }
        let all: Vec<String> = (0..=CALLS).map(|call| format!("v{call}")).collect();
        write!(source, "let y = {}; }}", all.join(" ^ ")).unwrap();
        let plan = plan_with(Compiler::new().target(machine.to_str().unwrap()), &source);

        for (threads, policy) in
            [1, 2, 5].into_iter().flat_map(|threads| POLICIES.map(|policy| (threads, policy)))
        {
            let mut p = Instance::new(&plan, &runtime(threads, policy)).unwrap();
            let log = Arc::new(Mutex::new(Vec::new()));
            let shared = log.clone();
            p.supply("mix", move |call| {
                let (entry, a, b) = ((call.device().to_owned(), call.step()), call.input(0)?, call.input(1)?);
                shared.lock().unwrap().push(entry.clone());
                std::thread::yield_now();
                let pairs = a.as_slice()?.iter().zip(b.as_slice()?);
                call.output(0)?.into_slice()?.iter_mut().zip(pairs).for_each(|(c, (&a, &b))| *c = mix(a, b));
                shared.lock().unwrap().push(entry);
                Ok(())
            })
            .unwrap();
            let y = run::<u32>(&mut p, &[Input::new(&[values[0]; 16])]).unwrap();
            assert_eq!(y, [values.iter().fold(0, |all, value| all ^ value); 16]);
            let log = log.lock().unwrap();
            assert_eq!(log.len(), 2 * CALLS);
            for device in ["fpga", "npu"] {
                let steps: Vec<u32> =
                    log.iter().filter(|entry| entry.0 == device).map(|entry| entry.1).collect();
                assert!(!steps.is_empty() && steps.is_sorted(), "{device} ran {steps:?} under {policy}");
            }
        }
    }
}
