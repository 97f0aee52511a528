//! Sends messages, holds those that arrive until they are asked for, and knows which ranks have left.

use std::collections::HashMap;
use std::sync::Arc;

use tegula_mpi::{Message, Transport};

use super::Outcome;

/// The words of a message before its contents: its kind, its number and its check.
const HEADER: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A rank's input to a collective, or a share of it.
    Part,
    /// The sum of every rank's part in one share.
    Total,
    /// Those of a split plan.
    Begin,
    Datum,
    Stop,
    Done,
    /// The last message of a rank that is done.
    Farewell,
    /// The last of one that has failed, with the cause.
    Failure,
}

/// What a message is about. No two from one sender are alike.
#[derive(Clone, Copy)]
pub struct Topic {
    pub kind: Kind,
    pub number: u64,
}

/// A message that may still be on its way to other ranks.
pub type Letter = Arc<Message>;

pub fn contents(letter: &Message) -> &[u8] {
    bytemuck::cast_slice(&letter[HEADER..])
}

/// The word that the sender added to say what it took the message to be.
pub fn check_of(letter: &Message) -> u64 {
    letter[2]
}

pub struct Post {
    transport: Box<dyn Transport>,
    arrived: HashMap<(usize, u64, u64), Letter>,
    /// Every message made or received. One that nothing else holds is used again.
    spare: Vec<Letter>,
    /// How each rank has ended, if it has. All else that it sent came before that.
    endings: Vec<Option<Outcome>>,
    /// Why this rank can take no more part.
    failure: Option<String>,
    pub bytes_sent: u64,
}

/// A message of this length, whose contents are stale.
fn room(spare: &mut Vec<Letter>, words: usize) -> Message {
    let idle = spare.iter().enumerate().filter(|(_, letter)| Arc::strong_count(letter) == 1);
    let best = idle.min_by_key(|(_, letter)| (letter.capacity() < words, letter.len().abs_diff(words)));
    let mut message =
        best.map(|best| best.0).map_or_else(Vec::new, |at| Arc::unwrap_or_clone(spare.swap_remove(at)));
    message.resize(words, 0);
    message
}

impl Post {
    pub fn new(transport: Box<dyn Transport>) -> Post {
        let endings = vec![None; transport.ranks()];
        Post { transport, arrived: HashMap::new(), spare: Vec::new(), endings, failure: None, bytes_sent: 0 }
    }

    pub fn rank(&self) -> usize {
        self.transport.rank()
    }

    pub fn ranks(&self) -> usize {
        self.endings.len()
    }

    fn hold(&mut self, message: Message) -> Letter {
        self.spare.push(Arc::new(message));
        self.spare[self.spare.len() - 1].clone()
    }

    /// A message whose `bytes` are written by `fill`.
    pub fn write(&mut self, topic: Topic, check: u64, bytes: usize, fill: impl FnOnce(&mut [u8])) -> Letter {
        let mut message = room(&mut self.spare, HEADER + bytes.div_ceil(8));
        message[..HEADER].copy_from_slice(&[topic.kind as u64, topic.number, check]);
        let (contents, padding) = bytemuck::cast_slice_mut(&mut message[HEADER..]).split_at_mut(bytes);
        fill(contents);
        padding.fill(0);
        self.hold(message)
    }

    /// A message to this rank itself arrives at once.
    pub fn send(&mut self, to: usize, letter: &Letter) -> Outcome {
        if to == self.rank() {
            self.file(to, letter.clone());
            return Ok(());
        }
        self.bytes_sent += 8 * letter.len() as u64;
        self.transport.send(to, letter.clone())
    }

    pub fn send_to_all(&mut self, letter: &Letter) -> Outcome {
        // Each rank starts with the one after it, so that none is flooded.
        (1..=self.ranks()).try_for_each(|ahead| self.send((self.rank() + ahead) % self.ranks(), letter))
    }

    fn file(&mut self, from: usize, letter: Letter) {
        match letter[0] {
            kind if kind == Kind::Farewell as u64 => self.endings[from] = Some(Ok(())),
            kind if kind == Kind::Failure as u64 => {
                let cause = String::from_utf8_lossy(&contents(&letter)[..check_of(&letter) as usize]);
                self.endings[from] = Some(Err(format!("rank {from} failed: {cause}")));
            }
            kind => _ = self.arrived.insert((from, kind, letter[1]), letter),
        }
    }

    /// Takes in all that has arrived.
    pub fn sort(&mut self) -> Outcome {
        while let Some((from, message)) = self.transport.receive(&mut |words| room(&mut self.spare, words))? {
            let letter = self.hold(message);
            self.file(from, letter);
        }
        self.check()
    }

    pub fn has(&self, from: usize, topic: Topic) -> bool {
        self.arrived.contains_key(&(from, topic.kind as u64, topic.number))
    }

    pub fn peek(&self, from: usize, topic: Topic) -> Option<&Letter> {
        self.arrived.get(&(from, topic.kind as u64, topic.number))
    }

    /// Drops the messages of a split plan that have lower numbers.
    pub fn discard_before(&mut self, number: u64) {
        self.arrived.retain(|&(_, kind, own), _| own >= number || kind < Kind::Begin as u64);
    }

    pub fn take(&mut self, from: usize, topic: Topic) -> Option<Letter> {
        self.arrived.remove(&(from, topic.kind as u64, topic.number))
    }

    /// Whether all that a rank will ever send has arrived. It is an error if that rank has failed.
    pub fn has_left(&self, rank: usize) -> Outcome<bool> {
        self.endings[rank].clone().map_or(Ok(false), |ending| ending.map(|()| true))
    }

    /// How many ranks have left. It is an error if any has failed.
    pub fn departures(&self) -> Outcome<usize> {
        (0..self.ranks()).map(|rank| self.has_left(rank).map(usize::from)).sum()
    }

    pub fn is_idle(&self) -> bool {
        self.transport.is_idle()
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn check(&self) -> Outcome {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Ends the group for good, and tells the other ranks. A rank that is alone just starts afresh.
    pub fn fail(&mut self, cause: &str) {
        self.arrived.clear();
        if self.ranks() > 1 && self.failure.is_none() {
            let topic = Topic { kind: Kind::Failure, number: 0 };
            let letter =
                self.write(topic, cause.len() as u64, cause.len(), |to| to.copy_from_slice(cause.as_bytes()));
            (0..self.ranks()).for_each(|to| _ = self.send(to, &letter));
            self.failure = self.departures().err();
        }
    }

    /// Moves on what is being sent, and says whether there is nothing more to do for it.
    pub fn flush(&mut self) -> bool {
        self.transport.receive(&mut |words| vec![0; words]).is_err() || self.is_idle()
    }

    pub fn say_farewell(&mut self) -> Outcome {
        self.check()?;
        let letter = self.write(Topic { kind: Kind::Farewell, number: 0 }, 0, 0, |_| ());
        self.send_to_all(&letter)
    }

    pub fn close(&mut self) -> Outcome {
        self.failure = Some("this process has left its job".into());
        self.transport.close()
    }
}
