//! State, and what a failed run leaves of it.

use std::time::Duration;

use tegula_runtime::{CancelToken, ErrorKind, Input, Instance};

use crate::{POLICIES, busy, fails, instance, plan, run, run_busy, runtime, state};

/// Updates one state in place, twice and with repeats, replaces another, and only then may fail.
pub const LEDGER: &str = "
    pipeline ledger(at: i32[3], amount: i32) -> (total: i32) {
        state book: i32[5000] = 1;
        state history: i32[4] = 0;
        book[at[k]] += amount for [k];
        book[7] = book[at[0] % 5000] * 2;
        history[i] = if i == 0 { amount } else { history.clamp[i - 1] } for [i];
        let total = sum[i](book[i]) + sum[i](history[i]);
        assert total < 1000000, \"the book overflows\";
    }";

fn post(ledger: &mut Instance, at: [i32; 3], amount: i32) -> tegula_runtime::Result<i32> {
    run(ledger, &[Input::new(&at), Input::new(&[amount])]).map(|total| total[0])
}

#[test]
fn a_failed_run_leaves_every_state_as_it_was() {
    let plan = plan(LEDGER);
    for policy in POLICIES {
        let mut ledger = Instance::new(&plan, &runtime(2, policy)).unwrap();
        assert_eq!(post(&mut ledger, [1, 1, 9999], 5).unwrap(), 5000 + 10 + 21 + 5);
        let before = (state::<i32>(&ledger, "book"), state::<i32>(&ledger, "history"));
        let failed = post(&mut ledger, [7, 2, 7], 900_000);
        fails(failed, ErrorKind::Assert, "test.tg:9:9: assertion failed: the book overflows");
        assert_eq!((state(&ledger, "book"), state(&ledger, "history")), before);
        assert_eq!(post(&mut ledger, [0, -1, -1], 2).unwrap(), 5000 + 10 + 2 + 5 + 7);
        assert_eq!(state::<i32>(&ledger, "history"), [2, 5, 0, 0]);
    }
}

#[test]
fn state_can_be_set_and_reset_and_is_not_shared() {
    let plan = plan(LEDGER);
    let (mut ledger, other) = (instance(&plan, 1), instance(&plan, 1));
    post(&mut ledger, [0; 3], 1).unwrap();
    ledger.set_state("history", Input::new(&[10, 20, 30, 40])).unwrap();
    post(&mut ledger, [0; 3], 1).unwrap();
    assert_eq!(state::<i32>(&ledger, "history"), [1, 10, 20, 30]);
    assert_eq!(state::<i32>(&other, "history"), [0; 4]);

    let wrong = ErrorKind::Argument;
    fails(ledger.set_state("history", Input::new(&[1, 2])), wrong, "state `history: i32[4]`: expected 4");
    fails(ledger.set_state("history", Input::new(&[0u32; 4])), wrong, "found u32");
    fails(ledger.state("past"), wrong, "no state named `past`");
    ledger.reset_state().unwrap();
    assert_eq!((state(&ledger, "book"), state(&ledger, "history")), (vec![1; 5000], vec![0; 4]));
}

#[test]
fn cancelling_a_run_undoes_it() {
    let source = "extern task pause(x: i32) -> (x: i32);
        pipeline p(at: i32) -> (y: i32) {
            state counts: i32[4096] = 0;
            counts[at] += 1;
            let y = pause(counts[3]) + 1;
        }";
    let (mut p, token) = (instance(&plan(source), 2), CancelToken::new());
    p.set_cancel_token(Some(token.clone()));
    let inside = token.clone();
    p.supply("pause", move |call| {
        if call.output(0)?.into_slice::<i32>()? == [1] {
            inside.cancel();
        }
        Ok(())
    })
    .unwrap();
    fails(run::<i32>(&mut p, &[Input::new(&[3])]), ErrorKind::Cancelled, "cancelled");
    fails(run::<i32>(&mut p, &[Input::new(&[0])]), ErrorKind::Cancelled, "cancelled");
    assert_eq!(state::<i32>(&p, "counts"), [0; 4096]);
    token.reset();
    assert_eq!(run::<i32>(&mut p, &[Input::new(&[0])]).unwrap(), [1]);
}

#[test]
fn a_time_out_stops_a_long_loop_and_the_instance_goes_on() {
    for threads in [1, 3] {
        let mut busy = instance(busy(), threads);
        let expected = run_busy(&mut busy, 3).unwrap();
        busy.set_timeout(Some(Duration::from_millis(5)));
        fails(run_busy(&mut busy, 1_000_000), ErrorKind::TimedOut, "5ms");
        busy.set_timeout(Some(Duration::from_secs(1000)));
        assert!(run_busy(&mut busy, 3).unwrap() == expected);
    }
}
