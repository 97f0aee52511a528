//! Threads, policies and priorities change the time of a run, and nothing else.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use tegula::Compiler;
use tegula_runtime::{ErrorKind, Input, Instance, Plan, Policy, Runtime};

use crate::{BUSY, POLICIES, busy, fails, instance, noise, plan, plan_with, run, run_busy, runtime};

fn expected() -> Vec<f32> {
    run_busy(&mut instance(busy(), 1), 3).unwrap()
}

#[test]
fn every_thread_count_and_policy_gives_the_same_bits() {
    for target in ["cpu1", "cpu8", "server"] {
        let plan = plan_with(Compiler::new().target(target), BUSY);
        let expected = run_busy(&mut instance(&plan, 1), 3).unwrap();
        for (threads, policy) in
            [2, 3, 9].into_iter().flat_map(|threads| POLICIES.map(|policy| (threads, policy)))
        {
            let mut busy = Instance::new(&plan, &runtime(threads, policy)).unwrap();
            // The later runs are cut up by the times of the earlier ones.
            for _ in 0..4 {
                assert!(run_busy(&mut busy, 3).unwrap() == expected, "{target}, {threads} threads, {policy}");
            }
        }
    }
}

#[test]
fn every_way_of_chunking_covers_every_tile() {
    let x = noise(300_007);
    for chunking in ["static", "dynamic", "guided"] {
        let source = format!(
            "dim N <= 400000; pipeline p(x: f32[N]) -> (y: f32[N]) {{ @grain(512, {chunking}) let y = sqrt(x); }}"
        );
        let mut p = instance(&plan(&source), 3);
        for length in [x.len(), 0, 1, 70_001, x.len()] {
            let y = run::<f32>(&mut p, &[Input::new(&x[..length])]).unwrap();
            assert!(y.into_iter().eq(x[..length].iter().map(|x| x.sqrt())), "{chunking}, {length}");
        }
    }
}

/// History moves a graph like this from step by step to wave by wave, or to one thread.
#[test]
fn a_wide_graph_of_short_steps_keeps_its_order_in_every_run() {
    const SIDE: usize = 24;
    let mut source =
        "extern task add(a: i32, b: i32) -> (sum: i32); pipeline p(x: i32) -> (y: i32) {".to_string();
    for at in 0..SIDE * SIDE {
        let name = |from: Option<usize>| from.map_or("x".into(), |from| format!("v{from}"));
        let left = at.checked_sub(1).filter(|_| at % SIDE > 0);
        source += &format!("let v{at} = add({}, {});", name(at.checked_sub(SIDE)), name(left));
    }
    let plan = plan(&format!("{source} let y = v{}; }}", SIDE * SIDE - 1));
    let corner = |threads: usize| {
        let mut p = instance(&plan, threads);
        let add = |call: &mut tegula_runtime::Call| {
            let [a, b] = [0, 1].map(|at| call.input(at).unwrap().as_slice::<i32>().unwrap()[0]);
            call.output(0)?.into_slice()?[0] = a.wrapping_mul(3).wrapping_add(b);
            Ok(())
        };
        p.supply("add", add).unwrap();
        (0..20).map(|x| run::<i32>(&mut p, &[Input::new(&[x])]).unwrap()).collect::<Vec<_>>()
    };
    assert_eq!([corner(2), corner(3)], [corner(1), corner(1)]);
}

/// The schedule has the two calls of the chain last, as it takes them to be short. They are the long ones.
#[test]
fn history_starts_the_longest_path_first_when_the_schedule_is_wrong() {
    let plan = plan_with(
        Compiler::new().target("cpu1"),
        "@cost(cpu = 9ms) extern task said_long(x: i32) -> (y: i32);
        @cost(cpu = 1ms) extern task said_short(x: i32) -> (y: i32);
        pipeline p(x: i32) -> (y: i32) {
            let y = said_long(x) + said_long(x + 1) + said_long(x + 2) + said_short(said_short(x));
        }",
    );
    let place_of_chain = |history: bool| {
        let mut p = Instance::new(&plan, &Runtime::builder().threads(2).history(history).build()).unwrap();
        let log = Arc::new(Mutex::new(Vec::new()));
        for (name, milliseconds) in [("said_long", 10), ("said_short", 40)] {
            let log = log.clone();
            let task = move |_: &mut tegula_runtime::Call| {
                log.lock().unwrap().push(name);
                thread::sleep(std::time::Duration::from_millis(milliseconds));
                Ok(())
            };
            p.supply(name, task).unwrap();
        }
        for _ in 0..4 {
            log.lock().unwrap().clear();
            run::<i32>(&mut p, &[Input::new(&[0])]).unwrap();
        }
        log.lock().unwrap().iter().position(|&name| name == "said_short").unwrap()
    };
    assert!(place_of_chain(true) < 2 && place_of_chain(false) >= 2);
}

#[test]
fn instances_of_any_priority_share_a_runtime() {
    let expected = expected();
    for policy in POLICIES {
        let runtime = runtime(3, policy);
        thread::scope(|scope| {
            for priority in [-1, 0, 0, 4] {
                let (mut busy, expected) = (Instance::new(busy(), &runtime).unwrap(), &expected);
                busy.set_priority(priority);
                scope.spawn(move || {
                    (0..5).for_each(|_| assert!(run_busy(&mut busy, 3).unwrap() == *expected))
                });
            }
        });
    }
}

#[test]
fn a_limited_instance_uses_only_its_share() {
    let mut busy = instance(busy(), 6);
    busy.set_max_threads(2);
    busy.set_tracing(true);
    assert!(run_busy(&mut busy, 3).unwrap() == expected());
    let trace = busy.trace();
    assert!(trace.iter().all(|event| event.worker < 2 && event.device == "cpu" && event.start <= event.end));
    assert!(trace.iter().any(|event| event.name.contains("rows")));
}

type Started = Arc<(Mutex<BTreeSet<usize>>, Condvar)>;

/// A runtime, and the workers that it has started.
fn watched(threads: usize) -> (Runtime, Started) {
    let started = Arc::new((Mutex::new(BTreeSet::new()), Condvar::new()));
    let shared = started.clone();
    let hook = move |worker| {
        shared.0.lock().unwrap().insert(worker);
        shared.1.notify_all();
    };
    (Runtime::builder().threads(threads).on_worker_start(hook).build(), started)
}

#[test]
fn threads_start_only_for_work_that_needs_them() {
    let workers = |plan: &Plan, threads| {
        let (runtime, started) = watched(threads);
        drop((Instance::new(plan, &runtime).unwrap(), runtime));
        Vec::from_iter(started.0.lock().unwrap().clone())
    };
    assert_eq!(workers(busy(), 3), [1, 2]);
    assert_eq!(workers(busy(), 1), [0; 0]);
    assert_eq!(workers(&plan("pipeline p(x: f32[16]) -> (y: f32[16]) { let y = x + 1; }"), 3), [0; 0]);
}

#[test]
fn a_run_inside_the_pool_that_lends_its_threads_finishes() {
    let expected = expected();
    let pool = Arc::new(rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap());
    let (lender, loans) = (pool.clone(), Arc::new(AtomicUsize::new(0)));
    let counted = loans.clone();
    let lend = move |work| {
        counted.fetch_add(1, Ordering::Relaxed);
        lender.spawn(work);
    };
    let runtime = Runtime::builder().threads(2).policy(Policy::Static).borrow_threads(lend).build();
    let once = || assert!(run_busy(&mut Instance::new(busy(), &runtime).unwrap(), 3).unwrap() == expected);
    pool.broadcast(|_| once());
    once();
    assert!(loans.load(Ordering::Relaxed) > 0);
}

#[cfg(target_os = "linux")]
mod linux {
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn workers_are_pinned_or_it_is_an_error() {
        // SAFETY: it only reads which core this thread is on.
        let core = unsafe { libc::sched_getcpu() } as usize;
        let mut pinned = Instance::new(busy(), &Runtime::builder().threads(8).pin([core]).build()).unwrap();
        assert!(run_busy(&mut pinned, 3).unwrap() == expected());
        let absent = Runtime::builder().threads(2).pin([0, 99_999]).build();
        fails(Instance::new(busy(), &absent), ErrorKind::Unsupported, "cannot pin worker 1 to core 99999");
    }

    #[test]
    fn an_idle_worker_sleeps() {
        let (sender, receiver) = std::sync::mpsc::channel();
        let hook = move |_| sender.send(std::fs::read_link("/proc/thread-self").unwrap()).unwrap();
        let mut busy =
            Instance::new(busy(), &Runtime::builder().threads(2).on_worker_start(hook).build()).unwrap();
        run_busy(&mut busy, 3).unwrap();
        // It holds the thread's state, and how often it has been switched to.
        let status = std::path::Path::new("/proc").join(receiver.recv().unwrap()).join("status");
        let look = || {
            thread::sleep(Duration::from_millis(50));
            let text = std::fs::read_to_string(&status).unwrap();
            text.lines().filter(|line| line.starts_with("State") || line.contains("ctxt")).collect::<String>()
        };
        let (start, mut before) = (Instant::now(), look());
        while !(before.contains("sleeping") && std::mem::replace(&mut before, look()) == before) {
            assert!(start.elapsed() < Duration::from_secs(60), "{before}");
            before = look();
        }
    }

    #[test]
    fn a_child_of_fork_runs_on_threads_of_its_own() {
        let (runtime, started) = watched(3);
        let (mut busy, expected) = (Instance::new(busy(), &runtime).unwrap(), expected());
        run_busy(&mut busy, 3).unwrap();
        started.1.wait_while(started.0.lock().unwrap(), |started| started.len() < 2).unwrap().clear();
        // SAFETY: the child uses only this test's own objects, and leaves without unwinding.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                let same = run_busy(&mut busy, 3).is_ok_and(|y| y == expected);
                drop((busy, runtime));
                libc::_exit(i32::from(!same || started.0.lock().is_ok_and(|started| started.len() != 2)));
            }
            let mut status = -1;
            libc::waitpid(child, &mut status, 0);
            assert_eq!(status, 0);
        }
        assert!(run_busy(&mut busy, 3).unwrap() == expected);
    }
}
