//! Runs a wide graph of short steps as a few parallel loops.
//!
//! A *wave* is the steps at one depth, none of which waits for another. Threads share a wave as they
//! share a kernel's tiles, and the next starts when it is done. That replaces the counts and tickets of
//! every step with one join for each wave, at the price of waiting for the wave's last step.

use std::ops::Range;
use std::sync::Arc;

use tegula_plan::NodeId;

use crate::executor::{Choice, Crew, Executor, MOST_UNITS, Shape, Work};
use crate::frame::Frame;
use crate::tuning::{Aim, Tuning};

/// With fewer steps than this in the average wave, the joins cost what they save.
const LEAST_WIDTH: usize = 4;

pub(crate) struct Waves {
    /// The nodes of the outermost block, by their depth. The first wave is the block's start.
    members: Vec<Vec<NodeId>>,
    executor: Executor,
}

impl Waves {
    /// Gives none if the phase is narrow, or if it matters which of its ready steps goes first or where.
    pub fn new(frame: &Frame, shape: &Shape, crew: &Arc<Crew>) -> Option<Waves> {
        let (phase, devices) = (frame.phase(), &frame.plan().schedule().devices);
        let steps = || phase.nodes.iter().filter(|node| node.step.is_some());
        let is_plain = steps().all(|node| {
            devices[node.device as usize].kind == "cpu"
                && node.deadline_ns.is_none()
                && node.priority == phase.nodes[1].priority
        });
        if shape.choice != Choice::OwnFirst || !is_plain || phase.votes() || frame.watch.pass.is_some() {
            return None;
        }
        let (mut depths, mut members) = (vec![0; phase.nodes.len()], vec![vec![0]]);
        let mut id = 1;
        while !phase.actions[id].ends_block() {
            let before = phase.nodes[id].after.iter().map(|&earlier| depths[earlier as usize]);
            depths[id] = 1 + before.max().unwrap_or(0);
            members.resize_with(members.len().max(depths[id] + 1), Vec::new);
            members[depths[id]].push(id as NodeId);
            id = phase.next[id] as usize;
        }
        let widths = || members.iter().map(Vec::len);
        if widths().sum::<usize>() < LEAST_WIDTH * members.len()
            || widths().any(|width| width > MOST_UNITS as usize)
        {
            return None;
        }
        let after = (0..members.len() as u32).map(|wave| wave.checked_sub(1).into_iter().collect()).collect();
        Some(Waves { executor: Executor::new(&Shape { after, ..*shape }, crew.clone()), members })
    }

    /// Cuts up every wave, and gives the time of a run. `tuning` has just been tuned for `aim`.
    pub fn tune(&mut self, tuning: &Tuning, aim: Aim) -> f64 {
        let waves = (0..).zip(&self.members).skip(1);
        let time = |(wave, members): (u32, &Vec<NodeId>)| {
            let (time, split) = tuning.tune_wave(members, aim);
            self.executor.set_split(wave, split);
            time
        };
        waves.map(time).sum()
    }

    pub fn run(&mut self, frame: &Frame) {
        self.executor.run(&Wave { members: &self.members, frame });
    }
}

/// A wave's units are its members.
struct Wave<'a> {
    members: &'a [Vec<NodeId>],
    frame: &'a Frame,
}

impl Work for Wave<'_> {
    fn run(&self, wave: u32, units: Range<u32>, lane: usize) -> Option<u32> {
        for &node in &self.members[wave as usize][units.start as usize..units.end as usize] {
            self.frame.run_whole(node, lane);
        }
        (wave as usize + 1 < self.members.len()).then_some(wave)
    }
}
