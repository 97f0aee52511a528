//! Loops that stay on a GPU. Rounds are recorded ahead of their tests, in batches that grow, and a gate
//! on the device turns those after the last into no work.

use tegula_plan::{Action, Loop, NodeId, View};

use super::arena::Place;
use super::offload::Offload;
use super::session::{LONGEST_BATCH, Operand, Session};
use crate::error::Result;
use crate::frame::Frame;

const FIRST_BATCH: u64 = 8;

impl Offload {
    /// Runs a loop, and gives its number of rounds. Its buffers have been exchanged that many times.
    pub(super) fn repeat(&self, session: &mut Session, frame: &Frame, repeat: &Loop) -> Result<u64> {
        let mut recorded = 0;
        let rounds = self.rounds(session, frame, repeat, &mut recorded);
        session.commands.close_gate();
        let done = *rounds.as_ref().unwrap_or(&0);
        (done..recorded).for_each(|_| repeat.swaps.iter().rev().for_each(|swap| frame.exchange(swap)));
        rounds
    }

    fn rounds(&self, session: &mut Session, frame: &Frame, repeat: &Loop, recorded: &mut u64) -> Result<u64> {
        let (phase, stop) = (frame.phase(), &|| frame.interruption());
        let steps =
            |block: NodeId| (block + 1..).take_while(|&node| !phase.actions[node as usize].ends_block());
        let condition = phase.nested(repeat.node).find_map(|node| match &phase.actions[node] {
            Action::Tested { condition, .. } => Some(self.on_gpu(frame, condition)),
            _ => None,
        });
        let progress = condition.map(|condition| session.commands.open_gate(condition)).transpose()?;
        let counts = |node: usize| phase.buffers(&phase.actions[node]).contains(&repeat.counter.buffer);
        let counter = phase.nested(repeat.node).any(counts).then(|| self.on_gpu(frame, &repeat.counter));

        let (start, end) = frame.range_of(repeat);
        let mut next_look = FIRST_BATCH;
        for value in start..end {
            stop().map_or(Ok(()), Err)?;
            if let Some(counter) = &counter {
                session.commands.upload(&value.to_le_bytes(), counter, stop)?;
            }
            if let Some(test) = repeat.test {
                steps(test).try_for_each(|node| self.record(session, frame, node))?;
                session.commands.test(stop)?;
            }
            steps(repeat.body).try_for_each(|node| self.record(session, frame, node))?;
            repeat.swaps.iter().for_each(|swap| frame.exchange(swap));
            *recorded += 1;
            if let Some(progress) = progress.as_ref().filter(|_| *recorded == next_look || value + 1 == end) {
                let mut words = [[0; 4]; 2];
                session.commands.download(progress, words.as_flattened_mut(), stop)?;
                if let [1, passed] = words.map(u32::from_le_bytes) {
                    return Ok(u64::from(passed).min(*recorded));
                }
                next_look += next_look.min(LONGEST_BATCH);
            }
        }
        Ok(*recorded)
    }

    fn on_gpu(&self, frame: &Frame, view: &View) -> Place {
        match self.operand(frame, view) {
            Operand::Gpu(place) => place,
            Operand::Host(_) => unreachable!("a loop that stays on a GPU has all of its buffers there"),
        }
    }
}
