//! A stream gives what the same frames give one after another.

use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use tegula_runtime::{Error, ErrorKind, Input, Instance, Output, Policy, Turn};

use crate::state::LEDGER;
use crate::{POLICIES, busy, fails, instance, noise, plan, run, run_busy, runtime, state};

type Entry = ([i32; 3], i32);

fn entries(count: usize) -> Vec<Entry> {
    let mut rng = fastrand::Rng::with_seed(3);
    (0..count).map(|_| (std::array::from_fn(|_| rng.i32(-2..12)), rng.i32(0..3) - 1)).collect()
}

fn post((at, amount): Entry, turn: &mut Turn) -> Result<i32, Error> {
    let mut total = [0];
    (0..fastrand::u8(..3)).for_each(|_| thread::yield_now());
    turn.run(&[Input::new(&at), Input::new(&[amount])], &mut [Output::new(&mut total)]).map(|()| total[0])
}

fn books(ledger: &Instance) -> [Vec<i32>; 2] {
    [state(ledger, "book"), state(ledger, "history")]
}

#[test]
fn state_passes_from_frame_to_frame_and_a_failure_undoes_later_frames() {
    let plan = plan(LEDGER);
    for (in_flight, bad) in [(1, 9), (2, 0), (3, 17), (4, 23), (5, 38), (3, 40)] {
        let mut entries = entries(40);
        entries.get_mut(bad).into_iter().for_each(|entry| *entry = ([1, 7, 1], 900_000));
        let mut serial = instance(&plan, 1);
        let one = |(at, amount): &Entry| {
            run::<i32>(&mut serial, &[Input::new(at), Input::new(&[*amount])]).unwrap()[0]
        };
        let expected: Vec<i32> = entries[..bad].iter().map(one).collect();

        let (mut ledger, mut totals) = (instance(&plan, 2), Vec::new());
        let outcome = ledger.stream(in_flight, entries, post, |total| {
            totals.push(total);
            Ok(())
        });
        match bad {
            40 => outcome.unwrap(),
            _ => drop(fails(outcome, ErrorKind::Assert, "overflows")),
        }
        assert_eq!((totals, books(&ledger)), (expected, books(&serial)), "{in_flight} in flight");
    }
}

#[test]
fn a_kept_state_is_that_of_its_own_frame() {
    let plan = plan(LEDGER);
    let (mut ledger, mut serial) = (instance(&plan, 2), instance(&plan, 1));
    let process = |entry: Entry, turn: &mut Turn| {
        let keeps = turn.frame() % 3 == 1;
        if keeps {
            turn.keep_state();
        }
        post(entry, turn)?;
        thread::yield_now();
        let copy = |name| turn.state(name).and_then(|state| state.as_slice()).map(<[i32]>::to_vec).ok();
        let kept = copy("book").zip(copy("history")).map(<[_; 2]>::from);
        assert_eq!(kept.is_some(), keeps);
        Ok((entry, kept))
    };
    let deliver = |((at, amount), kept): (Entry, Option<[Vec<i32>; 2]>)| {
        run::<i32>(&mut serial, &[Input::new(&at), Input::new(&[amount])])?;
        kept.into_iter().for_each(|kept| assert_eq!(kept, books(&serial)));
        Ok::<(), Error>(())
    };
    ledger.stream(4, entries(30), process, deliver).unwrap();
}

#[test]
fn shared_steps_of_several_frames_do_not_mix() {
    let (x, mut serial) = (noise(384 * 512), instance(busy(), 1));
    let expected = [0, 1, 2, 3].map(|rounds| run_busy(&mut serial, rounds).unwrap());
    for policy in POLICIES {
        let process = |rounds: usize, turn: &mut Turn| {
            let mut y = vec![0.0f32; x.len()];
            turn.run(&[Input::new(&x), Input::new(&[rounds as i32])], &mut [Output::new(&mut y)])?;
            Ok::<_, Error>(y == expected[rounds])
        };
        let mut busy = Instance::new(busy(), &runtime(3, policy)).unwrap();
        busy.stream(3, (0..4).cycle().take(12), process, |same| {
            assert!(same, "{policy}");
            Ok(())
        })
        .unwrap();
    }
}

/// The last stage of frame 0 cannot end until the first stage of frame 1 has run.
#[test]
fn stages_overlap_across_frames_and_each_call_keeps_their_order() {
    let source = "extern task first(x: i32) -> (x: i32); extern task last(x: i32) -> (x: i32);
        pipeline p(x: i32) -> (y: i32) {
            state count: i32 = 0;
            state total: i32 = 0;
            let n = first(count + x);
            count += 1;
            total += last(n);
            let y = total;
        }";
    let plan = plan(source);
    for policy in POLICIES {
        let mut p = Instance::new(&plan, &runtime(2, policy)).unwrap();
        let (meeting, log) = (Arc::new(Barrier::new(2)), Arc::new(Mutex::new([Vec::new(), Vec::new()])));
        for (stage, name, meets_at) in [(0, "first", 1), (1, "last", 0)] {
            let (meeting, log) = (meeting.clone(), log.clone());
            p.supply(name, move |call| {
                let frame = call.output(0)?.into_slice::<i32>()?[0];
                log.lock().unwrap()[stage].push(frame);
                if frame == meets_at {
                    meeting.wait();
                }
                Ok(())
            })
            .unwrap();
        }
        let process = |(), turn: &mut Turn| turn.run(&[Input::new(&[0])], &mut [Output::new(&mut [0])]);
        p.stream(3, [(); 50], process, Ok).unwrap();
        assert!(log.lock().unwrap().iter().all(|frames| frames.iter().copied().eq(0..50)));
        assert_eq!(state::<i32>(&p, "total"), [49 * 50 / 2]);
    }
}

/// Here each stage has a state of its own, which the schedule has a run save or copy at its start.
#[test]
fn a_frame_does_not_wait_for_the_state_of_a_stage_that_it_has_not_reached() {
    let plan = plan(
        "extern task stage(const which: i32, x: i32, count: i32) -> (x: i32, count: i32);
        task counted(const which: i32, x: i32) -> (y: i32) {
            state count: i32 = 0;
            let (y, next) = stage(which, x, count);
            count = next;
        }
        pipeline p(x: i32) -> (y: i32) { let y = counted(2, counted(1, counted(0, x))); }",
    );
    for (threads, policy) in [(1, Policy::Auto), (2, Policy::Auto), (2, Policy::Dynamic)] {
        let mut p = Instance::new(&plan, &runtime(threads, policy)).unwrap();
        let (sender, receiver) = std::sync::mpsc::channel();
        let receiver = Mutex::new(receiver);
        p.supply("stage", move |call| {
            let which = call.input(0)?.as_slice::<i32>()?[0];
            let count = &mut call.output(1)?.into_slice::<i32>()?[0];
            match (which, *count) {
                (1, 1) => sender.send(())?,
                (2, 0) => receiver.lock().unwrap().recv_timeout(std::time::Duration::from_secs(60))?,
                _ => {}
            }
            *count += 1;
            Ok(())
        })
        .unwrap();
        let process = |(), turn: &mut Turn| turn.run(&[Input::new(&[0])], &mut [Output::new(&mut [0])]);
        p.stream(2, [(); 9], process, Ok).unwrap();
    }
}

#[test]
fn a_frame_that_is_not_run_or_that_panics_stops_the_stream() {
    let mut ledger = instance(&plan(LEDGER), 1);
    let skips = |entry, turn: &mut Turn| if turn.frame() == 2 { Ok(0) } else { post(entry, turn) };
    fails(
        ledger.stream(3, entries(9), skips, |_| Ok(())),
        ErrorKind::Argument,
        "frame 2 gave a result without",
    );
    let panics = |entry, turn: &mut Turn| if turn.frame() == 2 { panic!("two") } else { post(entry, turn) };
    let streamed = std::panic::AssertUnwindSafe(|| ledger.stream(3, entries(9), panics, |_| Ok(())));
    assert!(std::panic::catch_unwind(streamed).is_err());
}

#[test]
fn a_panic_leaves_the_state_of_the_frames_before_it() {
    let plan = plan(LEDGER);
    let (mut ledger, mut serial) = (instance(&plan, 1), instance(&plan, 1));
    serial.stream(1, entries(3), post, |_| Ok(())).unwrap();
    let panics = |entry, turn: &mut Turn| if turn.frame() == 3 { panic!("three") } else { post(entry, turn) };
    let streamed = std::panic::AssertUnwindSafe(|| ledger.stream(1, entries(9), panics, |_| Ok(())));
    assert!(std::panic::catch_unwind(streamed).is_err());
    assert_eq!(books(&ledger), books(&serial));
}
