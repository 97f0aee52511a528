//! What runs allocate, as a counting allocator sees it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};

use tegula_runtime::{Error, Input, Instance, Output, Runtime};

use crate::state::LEDGER;
use crate::{POLICIES, busy, instance, noise, plan};

/// What the threads of one test have allocated. Other tests run beside it.
struct Account {
    calls: AtomicUsize,
    bytes: AtomicIsize,
}

thread_local! {
    static ACCOUNT: Cell<Option<&'static Account>> = const { Cell::new(None) };
}

impl Account {
    const fn new() -> Account {
        Account { calls: AtomicUsize::new(0), bytes: AtomicIsize::new(0) }
    }

    fn charge_this_thread(&'static self) {
        ACCOUNT.set(Some(self));
    }
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if let Some(account) = ACCOUNT.get() {
            account.calls.fetch_add(1, Relaxed);
            account.bytes.fetch_add(layout.size() as isize, Relaxed);
        }
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        if let Some(account) = ACCOUNT.get() {
            account.bytes.fetch_sub(layout.size() as isize, Relaxed);
        }
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn a_warm_run_allocates_nothing_on_any_thread() {
    static RUNS: Account = Account::new();
    let source = "dim N <= 100000; extern task note(x: f32) -> (x: f32);
        pipeline p(x: f32[N]) -> (y: f32[N]) { let y = exp(x) * note(sum[i](x[i])); }";
    let (varying, ledger, x) = (plan(source), plan(LEDGER), noise(384 * 512));
    let mut y = vec![0.0f32; x.len()];
    RUNS.charge_this_thread();
    for policy in POLICIES {
        let runtime = Runtime::builder()
            .threads(3)
            .policy(policy)
            .on_worker_start(|_| RUNS.charge_this_thread())
            .build();
        let [mut busy, mut varying, mut ledger] =
            [busy(), &varying, &ledger].map(|plan| Instance::new(plan, &runtime).unwrap());
        varying.supply("note", |_| Ok(())).unwrap();
        // A priority makes it join the workers now, and not when a sample says that it is worth sharing.
        ledger.set_priority(1);
        let mut all = |round: usize| {
            busy.run(&[Input::new(&x), Input::new(&[2])], &mut [Output::new(&mut y)]).unwrap();
            varying.run(&[Input::new(&x[..100_000 >> (round / 4)])], &mut [Output::new(&mut y)]).unwrap();
            ledger.run(&[Input::new(&[1, 2, 3]), Input::new(&[1])], &mut [Output::new(&mut [0])]).unwrap();
        };
        all(0);
        let before = RUNS.calls.load(Relaxed);
        (0..40).for_each(&mut all);
        assert_eq!(RUNS.calls.load(Relaxed), before, "{policy}");
    }
}

#[test]
fn a_long_stream_needs_no_more_memory_than_a_short_one() {
    static STREAM: Account = Account::new();
    let mut p = instance(&plan("pipeline p(x: i32) -> (n: i32) { state n: i32 = 0; n += x; }"), 1);
    let (mut delivered, mut most) = (0, 0);
    let process = |(), turn: &mut tegula_runtime::Turn| {
        STREAM.charge_this_thread();
        let mut n = vec![0];
        turn.run(&[Input::new(&[1])], &mut [Output::new(&mut n)]).map(|()| n)
    };
    let deliver = |n: Vec<i32>| {
        delivered += 1;
        assert_eq!(n, [delivered]);
        most = most.max(STREAM.bytes.load(Relaxed));
        Ok::<(), Error>(())
    };
    p.stream(2, std::iter::repeat_n((), 100_000), process, deliver).unwrap();
    assert!(delivered == 100_000 && most < 1000, "{most} bytes were held");
}
