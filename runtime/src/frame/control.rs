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
        let (start, end) = self.range_of(repeat);
        counter.end.store(end, Relaxed);
        self.start_round((repeat, counter), start)
    }

    pub fn range_of(&self, repeat: &Loop) -> (i32, i32) {
        // SAFETY: the view holds an `i32`, which the step that wrote it has finished with.
        let read = |view: &View| self.decide(repeat.node, unsafe { self.address(view).cast::<i32>().read() });
        (read(&repeat.start), read(&repeat.end))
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

    fn leave(&self, (repeat, counter): Running) -> NodeId {
        self.put_back(repeat, counter.rounds.load(Relaxed).into());
        counter.rounds.store(0, Relaxed);
        repeat.node
    }

    /// Puts each carried value back at the address that it had this many rounds ago.
    pub fn put_back(&self, repeat: &Loop, rounds: u64) {
        for chain in repeat.chains() {
            for _ in rounds..rounds.next_multiple_of(chain.len() as u64 + 1) {
                chain.iter().rev().for_each(|swap| self.copy_to_next(swap));
                chain.iter().for_each(|swap| self.exchange(swap));
            }
        }
    }

    fn copy_to_next(&self, swap: &Swap) {
        if self.plan.schedule().buffers[swap.current as usize].home.gpu().is_some() {
            return self.on_gpus(|gpus| gpus.copy_back(self, swap));
        }
        let [current, next] = [swap.current, swap.next].map(|id| self.start_of(id));
        // SAFETY: they are two buffers of at least this length, and no step of the loop is running.
        unsafe { next.copy_from_nonoverlapping(current, self.size(swap.bytes) as usize) };
    }

    #[inline]
    pub fn exchange(&self, swap: &Swap) {
        let [current, next] = [swap.current, swap.next].map(|id| self.addresses[id as usize].load(Relaxed));
        self.set_address(swap.current, next);
        self.set_address(swap.next, current);
    }
}
