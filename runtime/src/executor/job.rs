//! One graph's counts and lanes, and what a thread does with them.

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;

use super::bell::{self, Bell};
use super::crew::{Crew, Seating};
use super::lane::Lane;
use super::{Choice, Shape, Split, Work};
use crate::sync::{self, AtomicBool, AtomicPtr, AtomicU32, Patience};

/// Stands for `None` in the fields of a stored [`Split`].
const NONE: u32 = u32::MAX;

/// A node's counts, on a cache line of their own. A count that reaches zero is put back at once, so
/// neither a new run nor a new round of a loop has anything to reset.
#[repr(align(64))]
struct Node {
    successors: Range<u32>,
    waits: u32,
    waiting: AtomicU32,
    units_left: AtomicU32,
    // The rest changes only between runs, when an idle thread may still be looking.
    rank: AtomicU32,
    units: AtomicU32,
    tickets: AtomicU32,
    lane: AtomicU32,
    longest: AtomicU32,
}

/// The right to run a share of a node: the one that was issued to `lane`.
#[derive(Clone, Copy)]
struct Ticket {
    node: u32,
    rank: u32,
    lane: usize,
}

/// Units of a node that one thread has to see done.
type Claim = (u32, Range<u32>);

pub(super) struct Job {
    nodes: Box<[Node]>,
    successors: Box<[u32]>,
    by_rank: Box<[AtomicU32]>,
    lanes: Box<[Lane]>,
    choice: Choice,
    pub priority: i32,
    pub seating: Seating,
    /// Points to a `&dyn Work` on the caller's stack, for as long as any ticket exists.
    work: AtomicPtr<()>,
    /// Is given each ready node that has no tickets.
    pub aside: OnceLock<Box<dyn Fn(u32) + Send + Sync>>,
    pub running: AtomicBool,
    /// Whether a job of a higher priority is running.
    pub outranked: AtomicBool,
    done: CachePadded<AtomicBool>,
    caller: CachePadded<Bell>,
}

impl Job {
    pub fn new(shape: &Shape, seating: Seating) -> Job {
        let mut successors = vec![Vec::new(); shape.after.len()];
        for (node, after) in (0..).zip(&shape.after) {
            after.iter().for_each(|&earlier| successors[earlier as usize].push(node));
        }
        let mut edges = 0;
        let mut place = |node: u32| {
            let first = edges;
            edges += successors[node as usize].len() as u32;
            first..edges
        };
        let node = |(node, after): (u32, &Vec<u32>)| Node {
            successors: place(node),
            waits: after.len() as u32,
            waiting: AtomicU32::new(after.len() as u32),
            units_left: AtomicU32::new(0),
            rank: AtomicU32::new(node),
            units: AtomicU32::new(1),
            tickets: AtomicU32::new(1),
            lane: AtomicU32::new(NONE),
            longest: AtomicU32::new(NONE),
        };
        let count = shape.after.len();
        Job {
            nodes: (0..).zip(&shape.after).map(node).collect(),
            successors: successors.concat().into(),
            by_rank: (0..count as u32).map(AtomicU32::new).collect(),
            lanes: (0..shape.lanes).map(|_| Lane::new(count)).collect(),
            choice: shape.choice,
            priority: shape.priority,
            seating,
            work: AtomicPtr::new(std::ptr::null_mut()),
            aside: OnceLock::new(),
            running: AtomicBool::new(false),
            outranked: AtomicBool::new(false),
            done: CachePadded::new(AtomicBool::new(false)),
            caller: CachePadded::new(Bell::new(false)),
        }
    }

    pub fn set_split(&self, node: u32, split: Split) {
        let node = &self.nodes[node as usize];
        node.units.store(split.units, Relaxed);
        node.tickets.store(split.tickets, Relaxed);
        node.lane.store(split.lane.filter(|_| self.is_placed(split)).unwrap_or(NONE), Relaxed);
        node.longest.store(split.longest.unwrap_or(NONE), Relaxed);
    }

    /// Whether a node's tickets go to the lanes that it names, and not to that of whoever made its input.
    fn is_placed(&self, split: Split) -> bool {
        self.choice != Choice::Any || split.tickets > 1
    }

    pub fn set_order(&self, order: &[u32]) {
        for (rank, &node) in (0..).zip(order) {
            self.nodes[node as usize].rank.store(rank, Relaxed);
            self.by_rank[rank as usize].store(node, Relaxed);
        }
    }

    /// The caller's part: starts the job, works on it, and returns when it is done.
    pub fn lead(&self, work: &dyn Work, crew: &Arc<Crew>) {
        self.work.store((&raw const work).cast_mut().cast(), Relaxed);
        self.done.store(false, Relaxed);
        let me = Hand { job: self, crew, lane: 0 };
        if let Some(first) = me.release(0) {
            me.pursue(me.redeem(first));
        }
        let mut patience = Patience::new(crew.crowded);
        while !self.done.load(Acquire) {
            if self.outranked.load(Relaxed) {
                // It still does a chunk each time round, in case the other job is waiting for this one.
                sync::stand_aside();
            }
            if self.serve(0, patience.is_over(), crew, || ()) {
                patience.renew();
            } else if patience.is_over() {
                self.caller.sleep_unless(|| self.done.load(Acquire) || self.has_work(0));
                patience.renew();
            } else {
                patience.pause();
            }
        }
    }

    /// Finds something for `lane`'s thread to do, and follows on from it. Says whether it found any.
    /// A thread that is `tired` is about to sleep, and takes all that it may. It calls `found` first.
    pub fn serve(&self, lane: usize, tired: bool, crew: &Arc<Crew>, found: impl FnOnce()) -> bool {
        let me = Hand { job: self, crew, lane };
        let Some(claim) = me.find(tired) else { return false };
        found();
        me.pursue(claim);
        true
    }

    /// Does a node that was set aside, on a thread that has no lane.
    pub fn carry_out(&self, node: u32, crew: &Arc<Crew>) {
        let me = Hand { job: self, crew, lane: 0 };
        // SAFETY: the job cannot end before this node's successors are released, so `lead` has not returned.
        let work = unsafe { *self.work.load(Relaxed).cast::<&dyn Work>() };
        work.run(node, 0..1, 0).and_then(|exit| me.release(exit)).into_iter().for_each(|kept| me.issue(kept));
    }

    /// Wakes the caller if there is work, for a worker that may go to another job and not come back.
    pub fn hand_over(&self) {
        if self.caller.is_asleep() && self.has_work(0) {
            self.caller.ring();
        }
    }

    /// Whether a tired thread would find something.
    pub fn has_work(&self, lane: usize) -> bool {
        self.open_lanes(lane, true).any(|(_, lane)| lane.tickets.least().is_some() || !lane.share.is_empty())
    }

    /// The lanes that a thread may take from: its own, and then its neighbours'.
    fn open_lanes(&self, own: usize, tired: bool) -> impl Iterator<Item = (usize, &Lane)> {
        let lanes = (own..self.lanes.len()).chain(0..own).map(|at| (at, &self.lanes[at]));
        lanes.filter(move |(at, lane)| {
            *at == own || self.choice != Choice::Own || (tired && !lane.attended.load(Relaxed))
        })
    }
}

/// A thread at work in a job.
struct Hand<'a> {
    job: &'a Job,
    crew: &'a Arc<Crew>,
    lane: usize,
}

impl Hand<'_> {
    fn own(&self) -> &Lane {
        &self.job.lanes[self.lane]
    }

    fn find(&self, tired: bool) -> Option<Claim> {
        // Something is left here only if this thread was called away.
        if let Some(claim) = self.own().share.take_front(|all| all) {
            return Some(claim);
        }
        // Work on this thread's NUMA node goes first, because its data are there.
        let near = self.crew.locate.and_then(|locate| {
            let node = locate();
            if self.own().node.load(Relaxed) != node {
                self.own().node.store(node, Relaxed);
            }
            self.find_among(tired, |lane| lane.node.load(Relaxed) == node)
        });
        near.or_else(|| self.find_among(tired, |_| true))
    }

    fn find_among(&self, tired: bool, wanted: impl Fn(&Lane) -> bool) -> Option<Claim> {
        let lanes = || self.job.open_lanes(self.lane, tired).filter(|(_, lane)| wanted(lane));
        while let Some((rank, lane)) = self.first_ticket(lanes()) {
            if self.job.lanes[lane].tickets.remove(rank) {
                let node = self.job.by_rank[rank as usize].load(Relaxed);
                return Some(self.redeem(Ticket { node, rank, lane }));
            }
        }
        lanes().find_map(|(_, lane)| lane.share.take_back())
    }

    /// The rank and lane of the ticket that this thread would take next.
    fn first_ticket<'l>(&self, lanes: impl Iterator<Item = (usize, &'l Lane)>) -> Option<(u32, usize)> {
        let mut firsts = lanes.filter_map(|(at, lane)| Some((lane.tickets.least()?, at)));
        if self.job.choice == Choice::Any { firsts.min_by_key(|first| first.0) } else { firsts.next() }
    }

    fn redeem(&self, ticket: Ticket) -> Claim {
        let node = &self.job.nodes[ticket.node as usize];
        let (units, tickets) = (node.units.load(Relaxed), node.tickets.load(Relaxed));
        if tickets == 1 {
            return (ticket.node, 0..units);
        }
        let lanes = self.job.lanes.len();
        let share = ((ticket.lane + lanes - node.lane.load(Relaxed) as usize) % lanes) as u64;
        let start = |share: u64| (share * u64::from(units) / u64::from(tickets)) as u32;
        (ticket.node, start(share)..start(share + 1))
    }

    /// Does a claim, and then each ticket that finishing the one before lets it keep.
    fn pursue(&self, mut claim: Claim) {
        let attend = |attended| {
            if self.job.choice == Choice::Own {
                self.own().attended.store(attended, Relaxed);
            }
        };
        attend(true);
        while let Some(next) = self.work_through(claim).and_then(|exit| self.release(exit)) {
            claim = self.redeem(next);
        }
        attend(false);
    }

    /// Does as much of a claim as is not stolen. If that completes the node, gives its exit.
    fn work_through(&self, (id, claimed): Claim) -> Option<u32> {
        let node = &self.job.nodes[id as usize];
        let (units, longest) = (node.units.load(Relaxed), node.longest.load(Relaxed));
        // Two thirds, so that a thread at half speed has not taken more than it can do in time.
        let chunk = |left: u32| if longest == NONE { left } else { (2 * left).div_ceil(3).min(longest) };
        let mut taken = claimed.start..claimed.start + chunk(claimed.end - claimed.start);
        let offered = taken.end < claimed.end;
        if offered {
            self.own().share.offer(id, taken.end..claimed.end);
            if (node.tickets.load(Relaxed) as usize) < self.job.lanes.len() {
                bell::publish();
                self.wake_any();
            }
        }
        let mut done = 0;
        let exit = loop {
            done += taken.end - taken.start;
            // SAFETY: the job cannot end before these units are counted, so `lead` has not returned.
            let work = unsafe { *self.job.work.load(Relaxed).cast::<&dyn Work>() };
            let exit = work.run(id, taken, self.lane);
            let goes_on = offered && !self.job.outranked.load(Relaxed);
            match goes_on.then(|| self.own().share.take_front(chunk)).flatten() {
                Some((_, next)) => taken = next,
                None => break exit,
            }
        };
        if done != units && node.units_left.fetch_sub(done, AcqRel) != done {
            return None;
        }
        if exit.is_none() {
            self.job.done.store(true, Release);
            self.wake_caller();
        }
        exit
    }

    /// Issues the tickets of each node that was waiting only for `exit`, and may keep one.
    fn release(&self, exit: u32) -> Option<Ticket> {
        let job = self.job;
        let successors = &job.nodes[exit as usize].successors;
        let mut kept: Option<Ticket> = None;
        for &id in &job.successors[successors.start as usize..successors.end as usize] {
            let node = &job.nodes[id as usize];
            if node.waits > 1 {
                if node.waiting.fetch_sub(1, AcqRel) != 1 {
                    continue;
                }
                node.waiting.store(node.waits, Relaxed);
            }
            node.units_left.store(node.units.load(Relaxed), Relaxed);
            let (rank, tickets) = (node.rank.load(Relaxed), node.tickets.load(Relaxed) as usize);
            if tickets == 0 {
                job.aside.get().into_iter().for_each(|take| take(id));
            }
            let first = match node.lane.load(Relaxed) {
                NONE => self.lane,
                lane => lane as usize,
            };
            for lane in (first..job.lanes.len()).chain(0..first).take(tickets) {
                let ticket = Ticket { node: id, rank, lane };
                let may_keep = lane == self.lane || (tickets == 1 && job.choice != Choice::Own);
                let spare = if may_keep && kept.is_none_or(|kept| self.merit(ticket) < self.merit(kept)) {
                    kept.replace(ticket)
                } else {
                    Some(ticket)
                };
                spare.into_iter().for_each(|ticket| self.issue(ticket));
            }
        }
        let kept = kept?;
        let waiting = match job.choice {
            Choice::Any => self.first_ticket(job.open_lanes(self.lane, false)).map(|first| first.0),
            Choice::Own | Choice::OwnFirst => self.own().tickets.least(),
        };
        if waiting.is_some_and(|rank| (false, rank) < self.merit(kept)) || job.outranked.load(Relaxed) {
            self.issue(kept);
            return None;
        }
        Some(kept)
    }

    /// Of two tickets, this thread would rather keep the one for which this is less.
    fn merit(&self, ticket: Ticket) -> (bool, u32) {
        (ticket.lane != self.lane, ticket.rank)
    }

    fn issue(&self, ticket: Ticket) {
        let alone = self.job.nodes[ticket.node as usize].tickets.load(Relaxed) == 1;
        self.job.lanes[ticket.lane].tickets.insert(ticket.rank);
        bell::publish();
        if !self.wake(ticket.lane) && alone {
            self.wake_any();
        }
    }

    /// Says whether the lane's thread was asleep.
    fn wake(&self, lane: usize) -> bool {
        if lane == 0 { self.job.caller.ring() } else { self.crew.wake(self.job.seating.worker(lane)) }
    }

    /// Wakes one sleeper that could steal what was just published.
    fn wake_any(&self) {
        if self.job.choice != Choice::Own {
            (0..self.job.lanes.len()).any(|lane| self.wake(lane));
        }
    }

    fn wake_caller(&self) {
        if self.lane != 0 {
            bell::publish();
            self.job.caller.ring();
        }
    }
}

#[cfg(test)]
mod tests;
