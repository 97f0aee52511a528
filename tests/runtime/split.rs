//! One pipeline split between ranks that are threads.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use tegula::Compiler;
use tegula_runtime::{Call, Error, ErrorKind, Input, Instance, Output, Plan, Runtime};

use super::ranks::on_ranks;
use super::{fails, plan_with, run, state};

/// `near` has an effect, and `far` stands for the server's being slow.
const SOURCE: &str = "
    dim N <= 300;
    extern task near(x: f32) -> (y: f32) { let y = x; }
    @on(server) extern task far(x: f32) -> (y: f32) { let y = x; }
    pipeline split(x: f32[N]) -> (y: f32[N]) {
        state runs: f32 = 0;
        runs += near(1.0);
        @on(server) let squares = x * x + far(runs);
        var u = squares;
        when runs > 0 { u = u * 2; }
        @on(edge) let flipped[i < N] = u[N - 1 - i];
        @on(server) let y = flipped + squares;
    }";

fn split(source: &str) -> Plan {
    plan_with(
        Compiler::new().target(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/edge_and_server.toml")),
        source,
    )
}

/// Does the pipeline's run of this number, from 1, and checks it.
fn step(instance: &mut Instance, number: u32) {
    let x: Vec<f32> = (0..[300, 7, 0, 120][number as usize % 4]).map(|at| at as f32).collect();
    let square = |x: &f32| x * x + number as f32;
    let expected: Vec<f32> = x.iter().rev().zip(&x).map(|(a, b)| 2.0 * square(a) + square(b)).collect();
    assert_eq!(run::<f32>(instance, &[Input::new(&x)]).unwrap(), expected);
    assert_eq!(state::<f32>(instance, "runs"), [number as f32]);
}

/// Supplies a task that gives its argument after `act`, which gets the number of the call from 1.
fn counted(
    instance: &mut Instance,
    name: &str,
    act: impl Fn(u32) -> Result<(), &'static str> + Send + Sync + 'static,
) -> Arc<AtomicU32> {
    let calls = Arc::new(AtomicU32::new(0));
    let count = calls.clone();
    let task = move |call: &mut Call| {
        act(count.fetch_add(1, SeqCst) + 1)?;
        call.output(0)?.into_slice::<f32>()?[0] = call.input(0)?.as_slice::<f32>()?[0];
        Ok(())
    };
    instance.supply(name, task).unwrap();
    calls
}

#[test]
fn a_server_does_its_part_and_the_faster_schedule_wins() {
    let pause = |_| {
        std::thread::sleep(Duration::from_millis(30));
        Ok(())
    };
    let plan = split(SOURCE);
    for is_server_slow in [false, true] {
        let counts = on_ranks(&plan, 3, |rank, instance| {
            let calls = if (rank == 1) == is_server_slow {
                counted(instance, "far", pause)
            } else {
                counted(instance, "far", |_| Ok(()))
            };
            if rank > 0 {
                instance.serve().unwrap();
                return calls.load(SeqCst);
            }
            step(instance, 1);
            assert!(instance.used_servers() && calls.load(SeqCst) == 0, "{:?}", instance.warnings());
            (2..=20).for_each(|number| step(instance, number));
            calls.load(SeqCst)
        });
        assert_eq!((counts[0] > counts[1], counts[2]), (is_server_slow, 0), "{counts:?}");
    }
}

#[test]
fn a_late_server_is_done_without_until_it_has_caught_up() {
    let is_stuck = Arc::new(AtomicU32::new(1));
    on_ranks(&split(SOURCE), 2, |rank, instance| {
        if rank == 1 {
            let is_stuck = is_stuck.clone();
            counted(instance, "far", move |call| {
                while call == 2 && is_stuck.load(SeqCst) == 1 {
                    std::thread::sleep(Duration::from_millis(1));
                }
                Ok(())
            });
            return instance.serve().unwrap();
        }
        let (effects, mut number) = (counted(instance, "near", |_| Ok(())), 0);
        let mut until = |holds: &dyn Fn(&Instance) -> bool| {
            let start = Instant::now();
            loop {
                number += 1;
                step(instance, number);
                assert_eq!(effects.load(SeqCst), number, "an effect happens once in a run");
                if holds(instance) || start.elapsed() > Duration::from_secs(100) {
                    return holds(instance);
                }
            }
        };
        let was_late = until(&|instance| {
            instance.warnings().iter().any(|news| news.to_string().contains("for rank 1, so rank 0"))
        });
        let went_on = until(&|instance| !instance.used_servers() && instance.warnings().is_empty());
        is_stuck.store(0, SeqCst);
        assert!(was_late && went_on && until(&Instance::used_servers));
    });
}

#[test]
fn a_stream_passes_state_through_either_schedule() {
    on_ranks(&split(SOURCE), 2, |rank, instance| {
        if rank == 1 {
            return instance.serve().unwrap();
        }
        let mut results = Vec::new();
        let process = |_, turn: &mut tegula_runtime::Turn| {
            let mut y = [0.0f32];
            turn.run(&[Input::new(&[1.0f32])], &mut [Output::new(&mut y)]).map(|()| y[0])
        };
        let deliver = |y| {
            results.push(y);
            Ok::<(), Error>(())
        };
        instance.stream(3, 0..8, process, deliver).unwrap();
        assert_eq!(results, [6.0, 9.0, 12.0, 15.0, 18.0, 21.0, 24.0, 27.0]);
    });
}

#[test]
fn a_server_that_is_absent_or_has_another_plan_is_reported() {
    let plan = split(SOURCE);
    let mut alone = super::instance(&plan, 2);
    step(&mut alone, 1);
    assert!(alone.warnings()[0].to_string().contains("split among 2 ranks, and this job has 1"));
    fails(
        Instance::new(&plan, &Runtime::builder().fallback(false).build()),
        ErrorKind::Rank,
        "split among 2 ranks",
    );

    let (groups, other) =
        (tegula_runtime::internal::group_of_threads(2).unwrap(), split(&SOURCE.replace("u * 2", "u * 3")));
    let instance = |plan: &Plan, rank: usize| {
        Instance::new(plan, &Runtime::builder().group(&groups[rank]).build()).unwrap()
    };
    std::thread::scope(|scope| {
        scope.spawn(|| fails(instance(&other, 1).serve(), ErrorKind::Rank, "rank 0 failed"));
        fails(
            run::<f32>(&mut instance(&plan, 0), &[Input::new(&[1.0f32])]),
            ErrorKind::Rank,
            "rank 1 has another plan",
        );
    });
}

/// Definitions and updates, most of them pinned to one of three ranks.
fn scattered(rng: &mut fastrand::Rng) -> String {
    let mut lines = vec!["state s: i32[2, 500] = 1; let t0 = x; @on(second) let t1 = x * 3;".to_owned()];
    for at in 2..12 {
        let [a, b] = [(); 2].map(|()| format!("t{}", rng.usize(..at)));
        let on = rng.choice(["", "@on(edge)", "@on(first)", "@on(second)"]).unwrap();
        lines.push(match rng.u32(..6) {
            0 => format!("{on} let t{at}[r < 2, i < 500] = {a}[1 - r, i] + sum[k]({b}[r, k]);"),
            1 => format!("{on} var t{at} = {a}; {on} t{at}[1, {b}[0, i] % 500] += i for [i];"),
            2 => format!("{on} var t{at} = {a}; {on} t{at}[0] = {b}[1] * 7 + TABLE[{b}[0, 0] % 3];"),
            3 => format!("{on} s[1] = s[0] + {a}[1]; {on} let t{at} = s - {b};"),
            4 => format!("var t{at} = {a}; when {b}[0, 1] % 2 == 0 {{ {on} t{at} = t{at} * 5; }}"),
            _ => format!("{on} let t{at}[r < 2, i < 500] = {a}.wrap[r, i + 1] * {b}[r, i];"),
        });
    }
    let all: Vec<String> = (1..12).map(|at| format!("t{at}")).collect();
    let (lines, all) = (lines.join("\n"), all.join(" ^ "));
    format!(
        "const TABLE = [4, 5, 6]; pipeline p(x: i32[2, 500]) -> (y: i32[2, 500]) {{ {lines} let y = {all}; }}"
    )
}

#[test]
fn any_placement_on_three_ranks_gives_the_results_of_one() {
    let folder = tempfile::tempdir().unwrap();
    let (path, x) = (folder.path().join("three.toml"), (0..1000).collect::<Vec<i32>>());
    let device = |name: &str, memory: &str, rank: u32| {
        format!(
            "[[device]]\nname = '{name}'\nkind = 'cpu'\nmemory = '{memory}'\nworkers = 2\nwake_ns = 0\nrank = {rank}\n[[memory]]\nname = '{memory}'\n"
        )
    };
    let link = |ends: &str| format!("[[link]]\nbetween = [{ends}]\ngb_per_s = 5.0\n");
    for seed in 0..8 {
        let devices = [device("edge", "host", 0), device("first", "a", 1), device("second", "b", 2)];
        let links = ["'host', 'a'", "'host', 'b'", "'a', 'b'"].map(link);
        std::fs::write(&path, devices.concat() + &links[..2 + seed % 2].concat()).unwrap();
        let source = scattered(&mut fastrand::Rng::with_seed(seed as u64));
        let plan = plan_with(Compiler::new().target(path.to_str().unwrap()), &source);
        let runs = |instance: &mut Instance| {
            [(); 6].map(|()| (run::<i32>(instance, &[Input::new(&x)]).unwrap(), instance.used_servers()))
        };
        let expected = runs(&mut super::instance(&plan, 1));
        on_ranks(&plan, 3, |rank, instance| {
            if rank > 0 {
                return instance.serve().unwrap();
            }
            let found = runs(instance);
            assert!(found[0].1 && found.iter().zip(&expected).all(|(a, b)| a.0 == b.0), "{source}");
        });
    }
}
