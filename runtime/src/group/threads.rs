//! A transport between threads, which is also that of a process on its own.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use tegula_mpi::{Message, Transport};

struct Channels {
    rank: usize,
    inbox: Receiver<(usize, Arc<Message>)>,
    others: Vec<Sender<(usize, Arc<Message>)>>,
}

pub fn connect(ranks: usize) -> Vec<Box<dyn Transport>> {
    let (others, inboxes): (Vec<_>, Vec<_>) = (0..ranks).map(|_| channel()).unzip();
    let end =
        |(rank, inbox)| Box::new(Channels { rank, inbox, others: others.clone() }) as Box<dyn Transport>;
    inboxes.into_iter().enumerate().map(end).collect()
}

impl Transport for Channels {
    fn rank(&self) -> usize {
        self.rank
    }

    fn ranks(&self) -> usize {
        self.others.len()
    }

    fn send(&mut self, to: usize, message: Arc<Message>) -> Result<(), String> {
        // A rank that has gone has said so, or is one that never answers.
        drop(self.others[to].send((self.rank, message)));
        Ok(())
    }

    fn receive(
        &mut self,
        room: &mut dyn FnMut(usize) -> Message,
    ) -> Result<Option<(usize, Message)>, String> {
        Ok(self.inbox.try_recv().ok().map(|(from, sent)| {
            let mut message = room(sent.len());
            message.copy_from_slice(&sent);
            (from, message)
        }))
    }

    fn is_idle(&self) -> bool {
        true
    }

    fn close(&mut self) -> Result<(), String> {
        Ok(())
    }
}
