//! Loops. Each function here gives the exit of the node that called it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32};

use tegula_plan::{Loop, NodeId, Swap, View};

use super::Frame;

/// Where a loop has got to. One node at a time uses it, though on any thread.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Counter {
    value: AtomicI32,
    end: AtomicI32,
    /// How many have ended.
    rounds: AtomicU32,
}

type Running<'a> = (&'a Loop, &'a Counter);

impl Frame {
    pub(super) fn start_loop(&self, (repeat, counter): Running) -> NodeId {
        // SAFETY: the view holds an `i32`, which the step that wrote it has finished with.
        let read = |view: &View| unsafe { self.address(view).cast::<i32>().read() };
        counter.end.store(read(&repeat.end), Relaxed);
        self.start_round((repeat, counter), read(&repeat.start))
    }

    #[inline]
    fn start_round(&self, (repeat, counter): Running, value: i32) -> NodeId {
        if value >= counter.end.load(Relaxed) {
            return self.leave((repeat, counter));
        }
        counter.value.store(value, Relaxed);
        // SAFETY: the view holds an `i32`, and no step of the loop is running.
        unsafe { self.address(&repeat.counter).cast::<i32>().write(value) };
        repeat.test.unwrap_or(repeat.body)
    }

    #[inline]
    pub(super) fn after_test(&self, (repeat, counter): Running, passed: bool) -> NodeId {
        if passed { repeat.body } else { self.leave((repeat, counter)) }
    }

    #[inline]
    pub(super) fn after_round(&self, (repeat, counter): Running, go_on: bool) -> NodeId {
        if !go_on {
            return self.leave((repeat, counter));
        }
        repeat.swaps.iter().for_each(|swap| self.exchange(swap));
        counter.rounds.store(counter.rounds.load(Relaxed) + 1, Relaxed);
        self.start_round((repeat, counter), counter.value.load(Relaxed) + 1)
    }

    /// Puts each carried value back at the address that it had before the loop.
    fn leave(&self, (repeat, counter): Running) -> NodeId {
        let rounds = counter.rounds.load(Relaxed) as usize;
        counter.rounds.store(0, Relaxed);
        for chain in repeat.chains() {
            for _ in rounds..rounds.next_multiple_of(chain.len() + 1) {
                for swap in chain.iter().rev() {
                    let [current, next] =
                        [swap.current, swap.next].map(|id| self.addresses[id as usize].load(Relaxed));
                    // SAFETY: they are two buffers of at least this length, and no step of the loop is running.
                    unsafe { next.copy_from_nonoverlapping(current, self.size(swap.bytes) as usize) };
                }
                chain.iter().for_each(|swap| self.exchange(swap));
            }
        }
        repeat.node
    }

    #[inline]
    fn exchange(&self, swap: &Swap) {
        let [current, next] = [swap.current, swap.next].map(|id| self.addresses[id as usize].load(Relaxed));
        self.set_address(swap.current, next);
        self.set_address(swap.next, current);
    }
}
