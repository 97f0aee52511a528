//! The runtime's own executor, compiled against loom's atomics and explored in every interleaving of
//! up to `PREEMPTIONS` preemptions.
//!
//! Each unit of each node is a cell that loom watches. A unit reads the cells of the nodes that it
//! waits for, so a missing edge or ordering is a data race; a lost wake-up is a deadlock.

#![cfg(test)]

#[path = "../../src/executor/mod.rs"]
mod executor;

mod sync {
    pub use loom::model;
    pub use loom::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, AtomicU64, fence};
    pub use loom::sync::{Condvar, Mutex};

    /// Gives up at once, which makes sleeping, and so a lost wake-up, as likely as it can be.
    pub struct Patience(bool);

    impl Patience {
        pub fn new(_crowded: bool) -> Patience {
            Patience(false)
        }

        pub fn is_over(&self) -> bool {
            self.0
        }

        pub fn renew(&mut self) {
            self.0 = false;
        }

        pub fn pause(&mut self) {
            self.0 = true;
            loom::thread::yield_now();
        }
    }

    pub fn stand_aside() {
        loom::thread::yield_now();
    }
}

use std::ops::Range;
use std::sync::Arc;

use executor::{Choice, Crew, Executor, MOST_NODES, MOST_UNITS, Shape, Split, Work};
use loom::cell::UnsafeCell;

const PREEMPTIONS: usize = 2;
const CHOICES: [Choice; 3] = [Choice::Own, Choice::OwnFirst, Choice::Any];

/// For each node after the first, what it waits for, its units and its tickets. The last ends the job.
type Nodes = &'static [(&'static [u32], u32, u32)];

const DIAMOND: Nodes = &[(&[0], 1, 1), (&[0], 1, 1), (&[1, 2], 1, 1)];
const SPLIT: Nodes = &[(&[0], 4, 2), (&[1], 1, 1)];
const STOLEN: Nodes = &[(&[0], 3, 1), (&[1], 1, 1)];

/// Counts how often each unit has run.
struct Counts {
    nodes: Nodes,
    cells: Vec<Vec<UnsafeCell<u32>>>,
}

// SAFETY: loom fails the test if two threads use a cell at once.
unsafe impl Sync for Counts {}

impl Counts {
    fn of(&self, node: u32) -> impl Iterator<Item = u32> {
        // SAFETY: as above.
        self.cells[node as usize - 1].iter().map(|cell| cell.with(|count| unsafe { *count }))
    }
}

impl Work for Counts {
    fn run(&self, node: u32, units: Range<u32>, _lane: usize) -> Option<u32> {
        for unit in units {
            // SAFETY: as above.
            let runs = self.cells[node as usize - 1][unit as usize].with_mut(|count| unsafe {
                *count += 1;
                *count
            });
            let earlier = self.nodes[node as usize - 1].0.iter().filter(|&&earlier| earlier > 0);
            assert!(earlier.flat_map(|&earlier| self.of(earlier)).all(|count| count == runs));
        }
        (node as usize != self.nodes.len()).then_some(node)
    }
}

fn run(crew: &Arc<Crew>, nodes: Nodes, choice: Choice, priority: i32, runs: u32) {
    repeat(&mut executor(crew, nodes, choice, priority), nodes, runs);
}

fn executor(crew: &Arc<Crew>, nodes: Nodes, choice: Choice, priority: i32) -> Executor {
    assert!(nodes.len() < MOST_NODES && nodes.iter().all(|node| node.1 <= MOST_UNITS));
    let after = [Vec::new()].into_iter().chain(nodes.iter().map(|node| node.0.to_vec())).collect();
    let mut executor = Executor::new(&Shape { after, lanes: 2, choice, priority }, crew.clone());
    executor.set_order(&(0..=nodes.len() as u32).collect::<Vec<_>>());
    let longest = Some(if executor.may_be_outranked() { 1 } else { 2 });
    for (node, &(_, units, tickets)) in (1..).zip(nodes) {
        executor.set_split(node, Split { units, tickets, lane: Some((node + 1) % 2), longest });
    }
    executor
}

fn repeat(executor: &mut Executor, nodes: Nodes, runs: u32) {
    let cells = nodes.iter().map(|node| (0..node.1).map(|_| UnsafeCell::new(0)).collect()).collect();
    let counts = Counts { nodes, cells };
    for run in 1..=runs {
        executor.run(&counts);
        assert!((1..=nodes.len() as u32).flat_map(|node| counts.of(node)).all(|count| count == run));
    }
}

fn model(preemptions: usize, test: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(preemptions), 100_000);
    builder.check(test);
}

fn with_a_worker(preemptions: usize, test: impl Fn(&Arc<Crew>) + Send + Sync + 'static) {
    model(preemptions, move || {
        let crew = Arc::new(Crew::new(1, None, false));
        let worker = loom::thread::spawn({
            let crew = crew.clone();
            move || crew.work(0, || ())
        });
        test(&crew);
        crew.dismiss();
        worker.join().unwrap();
    });
}

#[test]
fn a_node_sees_all_that_it_waits_for() {
    for choice in CHOICES {
        with_a_worker(PREEMPTIONS, move |crew| run(crew, DIAMOND, choice, 0, 1));
    }
}

#[test]
fn every_unit_runs_once_whoever_steals_it() {
    for (nodes, choice) in [(SPLIT, Choice::Own), (SPLIT, Choice::OwnFirst), (STOLEN, Choice::OwnFirst)] {
        with_a_worker(PREEMPTIONS, move |crew| run(crew, nodes, choice, 0, 1));
    }
}

#[test]
fn a_worker_that_lingers_does_the_next_run_no_harm() {
    for nodes in [DIAMOND, SPLIT] {
        with_a_worker(PREEMPTIONS, move |crew| run(crew, nodes, Choice::OwnFirst, 0, 2));
    }
}

#[test]
fn the_caller_finishes_alone_if_no_worker_comes() {
    for choice in CHOICES {
        model(PREEMPTIONS, move || run(&Arc::new(Crew::new(1, None, false)), SPLIT, choice, 0, 2));
    }
}

#[test]
fn a_borrowed_thread_is_asked_for_when_there_is_work() {
    model(PREEMPTIONS, || {
        let lender = Arc::new(|work: Box<dyn FnOnce() + Send>| drop(loom::thread::spawn(work)));
        run(&Arc::new(Crew::new(1, Some(lender as executor::Lender), false)), SPLIT, Choice::OwnFirst, 0, 1);
    });
}

#[test]
fn a_node_that_is_set_aside_wakes_the_caller_when_it_is_done() {
    for choice in CHOICES {
        model(PREEMPTIONS, move || {
            let mut executor = executor(&Arc::new(Crew::new(1, None, false)), DIAMOND, choice, 0);
            let (sender, ready) = loom::sync::mpsc::channel();
            executor.on_aside(move |node| sender.send(node).unwrap());
            executor.set_aside(1);
            let carry_out = executor.outsider();
            let queue = loom::thread::spawn(move || carry_out(ready.recv().unwrap()));
            repeat(&mut executor, DIAMOND, 1);
            queue.join().unwrap();
        });
    }
}

#[test]
fn a_job_that_is_outranked_still_ends() {
    with_a_worker(1, |crew| {
        let urgent = loom::thread::spawn({
            let crew = crew.clone();
            move || run(&crew, DIAMOND, Choice::OwnFirst, 1, 1)
        });
        run(crew, SPLIT, Choice::OwnFirst, 0, 1);
        urgent.join().unwrap();
    });
}
