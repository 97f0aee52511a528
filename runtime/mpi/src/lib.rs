//! Internal to Tegula: messages between the processes that `mpirun` starts.
//!
//! Open MPI is loaded when a process joins its job, so nothing is needed to build, or to run alone. This
//! crate knows nothing of plans or tensors.

#[cfg(unix)]
mod library;
#[cfg(unix)]
mod world;

use std::sync::Arc;

/// Words, so that any type of element is aligned.
pub type Message = Vec<u64>;

/// Carries messages between ranks. No call waits for another rank.
pub trait Transport: Send {
    fn rank(&self) -> usize;

    fn ranks(&self) -> usize;

    /// Starts to send, and holds the message until it has gone.
    fn send(&mut self, to: usize, message: Arc<Message>) -> Result<(), String>;

    /// Moves all transfers on, and gives a message that has arrived, with its sender. Those of one sender
    /// come in order. `room` gives a message of a length, to be filled.
    fn receive(&mut self, room: &mut dyn FnMut(usize) -> Message)
    -> Result<Option<(usize, Message)>, String>;

    /// Whether no message is on its way out or in, as of the last `receive`.
    fn is_idle(&self) -> bool;

    /// Ends this rank's part, once it is idle and every rank has sent its last message.
    fn close(&mut self) -> Result<(), String>;
}

fn number(name: &str) -> Option<usize> {
    std::env::var(name).ok()?.parse().ok()
}

/// The rank that a launcher has given this process, which is known before it joins.
pub fn launched_as() -> Option<usize> {
    ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"].into_iter().find_map(number)
}

/// Joins the job that this process was launched in, unless it is alone. A process can join only once.
pub fn join() -> Result<Option<Box<dyn Transport>>, String> {
    let is_open_mpi = number("OMPI_COMM_WORLD_SIZE").map_or(number("PMIX_RANK").is_some(), |ranks| ranks > 1);
    #[cfg(unix)]
    if is_open_mpi {
        return Ok(Some(Box::new(world::World::join()?)));
    }
    if is_open_mpi || number("PMI_SIZE").is_some_and(|ranks| ranks > 1) {
        return Err("this process is one of several, but only Open MPI's launchers are supported".into());
    }
    Ok(None)
}
