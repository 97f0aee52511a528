//! A transport over a communicator of its own.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::library::{ANY_SOURCE, Handle, Library, Status, THREAD_SERIALIZED};
use crate::{Message, Transport};

const TAG: c_int = 0;
const THREAD_MULTIPLE: c_int = 3;

/// There is at most one, and each use borrows it mutably, so no two of its calls to MPI overlap.
pub struct World {
    mpi: Library,
    communicator: Handle,
    rank: c_int,
    ranks: c_int,
    /// Whether it started MPI, and so is to end it.
    is_owner: bool,
    is_closed: bool,
    sending: Vec<(Handle, Arc<Message>)>,
    /// For each sender, in order.
    receiving: Vec<VecDeque<(Handle, Message)>>,
}

impl World {
    pub fn join() -> Result<World, String> {
        static JOINED: AtomicBool = AtomicBool::new(false);
        if JOINED.swap(true, Ordering::Relaxed) {
            return Err("a process can join its job only once".into());
        }
        let mpi = Library::load()?;
        let (mut was_started, mut level, mut communicator, mut rank, mut ranks) = (0, 0, Handle::NONE, 0, 0);
        // SAFETY: each pointer is to a local of the right type, or is null where that is allowed, and MPI
        // is started before anything that needs it.
        unsafe {
            mpi.check((mpi.initialized)(&mut was_started))?;
            let needed = if was_started == 0 { THREAD_SERIALIZED } else { THREAD_MULTIPLE };
            mpi.check(match was_started {
                0 => (mpi.init_thread)(null_mut(), null_mut(), needed, &mut level),
                _ => (mpi.query_thread)(&mut level),
            })?;
            if level < needed {
                return Err("MPI must be started with `MPI_THREAD_MULTIPLE`, as threads share it".into());
            }
            mpi.check((mpi.comm_dup)(mpi.world, &mut communicator))?;
            mpi.check((mpi.comm_set_errhandler)(communicator, mpi.errors_return))?;
            mpi.check((mpi.comm_rank)(communicator, &mut rank))?;
            mpi.check((mpi.comm_size)(communicator, &mut ranks))?;
        }
        let (sending, receiving) = (Vec::new(), (0..ranks).map(|_| VecDeque::new()).collect());
        Ok(World {
            mpi,
            communicator,
            rank,
            ranks,
            is_owner: was_started == 0,
            is_closed: false,
            sending,
            receiving,
        })
    }

    fn check_open(&self) -> Result<(), String> {
        if self.is_closed { Err("this process has left its job".into()) } else { Ok(()) }
    }

    /// Starts to receive each message that has been announced.
    fn accept(&mut self, room: &mut dyn FnMut(usize) -> Message) -> Result<(), String> {
        let mpi = &self.mpi;
        loop {
            let (mut found, mut status, mut words, mut request) = (0, Status::default(), 0, Handle::NONE);
            // SAFETY: MPI is running, and each pointer is to a local of the right type.
            mpi.check(unsafe { (mpi.iprobe)(ANY_SOURCE, TAG, self.communicator, &mut found, &mut status) })?;
            if found == 0 {
                return Ok(());
            }
            // SAFETY: as above.
            mpi.check(unsafe { (mpi.get_count)(&status, mpi.word, &mut words) })?;
            let mut message = room(words as usize);
            assert_eq!(message.len(), words as usize, "the room has the length that was asked for");
            // SAFETY: the message has that many words, and is neither used nor freed until the request ends.
            mpi.check(unsafe {
                (mpi.irecv)(
                    message.as_mut_ptr(),
                    words,
                    mpi.word,
                    status.source,
                    TAG,
                    self.communicator,
                    &mut request,
                )
            })?;
            self.receiving[status.source as usize].push_back((request, message));
        }
    }
}

/// Whether a request has ended, in which case it may not be used again.
fn has_ended(mpi: &Library, request: &mut Handle) -> Result<bool, String> {
    let mut ended = 0;
    // SAFETY: MPI is running and the request is live. A null status is `MPI_STATUS_IGNORE`.
    mpi.check(unsafe { (mpi.test)(request, &mut ended, null_mut()) })?;
    Ok(ended != 0)
}

impl Transport for World {
    fn rank(&self) -> usize {
        self.rank as usize
    }

    fn ranks(&self) -> usize {
        self.ranks as usize
    }

    fn send(&mut self, to: usize, message: Arc<Message>) -> Result<(), String> {
        self.check_open()?;
        let words = c_int::try_from(message.len()).map_err(|_| "a message may have at most 16 GiB")?;
        let (mpi, mut request) = (&self.mpi, Handle::NONE);
        // SAFETY: the message is shared, so nothing changes it, and it is held until the request ends.
        mpi.check(unsafe {
            (mpi.isend)(message.as_ptr(), words, mpi.word, to as c_int, TAG, self.communicator, &mut request)
        })?;
        self.sending.push((request, message));
        Ok(())
    }

    fn receive(
        &mut self,
        room: &mut dyn FnMut(usize) -> Message,
    ) -> Result<Option<(usize, Message)>, String> {
        self.check_open()?;
        self.accept(room)?;
        for at in (0..self.sending.len()).rev() {
            if has_ended(&self.mpi, &mut self.sending[at].0)? {
                self.sending.swap_remove(at);
            }
        }
        for (from, queue) in self.receiving.iter_mut().enumerate() {
            if queue.front_mut().map_or(Ok(false), |first| has_ended(&self.mpi, &mut first.0))? {
                return Ok(queue.pop_front().map(|(_, message)| (from, message)));
            }
        }
        Ok(None)
    }

    fn is_idle(&self) -> bool {
        self.sending.is_empty() && self.receiving.iter().all(VecDeque::is_empty)
    }

    fn close(&mut self) -> Result<(), String> {
        self.check_open()?;
        self.is_closed = true;
        // SAFETY: MPI is running, and no call follows this one.
        if self.is_owner { self.mpi.check(unsafe { (self.mpi.finalize)() }) } else { Ok(()) }
    }
}

impl Drop for World {
    /// MPI may still use the bytes of a transfer that has not ended.
    fn drop(&mut self) {
        std::mem::forget((std::mem::take(&mut self.sending), std::mem::take(&mut self.receiving)));
    }
}
