//! The processes of a distributed run.
//!
//! | Module | Job |
//! |---|---|
//! | `post` | sends and sorts messages, and knows which ranks have left |
//! | `collective`, `sum` | `allreduce` and `allgather`, as messages |
//! | `tasks` | the calls that a plan makes for those |
//! | `split` | one pipeline among several ranks |
//! | `threads` | a transport within one process |

mod collective;
mod post;
pub(crate) mod split;
mod sum;
pub(crate) mod tasks;
mod threads;

use std::fmt;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use tegula_mpi::Transport;
use tegula_plan::Elem;

use crate::error::{Error, ErrorKind, Result};
use collective::{Arrived, Collectives, Operation, Part};
use post::Post;

/// A rank that keeps another waiting for this long is taken to be stuck.
const PATIENCE: Duration = Duration::from_secs(600);
/// A wait polls without a pause for this long.
const SPIN: Duration = Duration::from_millis(20);
const NAP: Duration = Duration::from_micros(100);
/// How often messages are moved on while a run computes.
const TICK: Duration = Duration::from_micros(500);
/// How long a rank that has failed tries to say so.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// This process's place among those that `mpirun` has started. Clones share it.
///
/// Runs that use collectives must happen one at a time, and in the same order on every rank. Once one
/// has failed on a rank, every collective that this rank had not joined fails on every rank.
///
/// ```no_run
/// use tegula_runtime::{Group, Runtime};
///
/// # fn main() -> tegula_runtime::Result<()> {
/// let group = Group::join()?;
/// let runtime = Runtime::builder().group(&group).build();
/// // Make instances, and run them.
/// group.leave()
/// # }
/// ```
#[derive(Clone)]
pub struct Group(Arc<Shared>);

struct Shared {
    rank: usize,
    ranks: usize,
    state: Mutex<State>,
    /// Wakes the thread that moves messages on.
    busy: Condvar,
}

struct State {
    post: Post,
    collectives: Collectives,
    /// Whether an instance of a split plan has the other ranks as its servers.
    has_client: bool,
}

type Outcome<T = ()> = std::result::Result<T, String>;

impl State {
    fn advance(&mut self) -> Outcome {
        let outcome = self.post.sort().and_then(|()| self.collectives.advance(&mut self.post));
        outcome.inspect_err(|cause| self.post.fail(cause))
    }

    fn is_busy(&self) -> bool {
        !self.post.has_failed() && (!self.post.is_idle() || self.collectives.is_busy(&self.post))
    }
}

fn failure(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Rank, message.into())
}

impl Group {
    /// Joins the job that this process was launched in, which it can do once. If no launcher started
    /// it, it is the only rank, and MPI is not loaded.
    pub fn join() -> Result<Group> {
        tegula_mpi::join().map_err(failure)?.map_or_else(|| Ok(Group::alone()), Group::over)
    }

    /// Ranks that are threads of this process.
    pub(crate) fn of_threads(ranks: usize) -> Result<Vec<Group>> {
        threads::connect(ranks).into_iter().map(Group::over).collect()
    }

    fn alone() -> Group {
        Group::new(threads::connect(1).remove(0))
    }

    fn new(transport: Box<dyn Transport>) -> Group {
        let (rank, ranks) = (transport.rank(), transport.ranks());
        let state = Mutex::new(State {
            post: Post::new(transport),
            collectives: Collectives::default(),
            has_client: false,
        });
        Group(Arc::new(Shared { rank, ranks, state, busy: Condvar::new() }))
    }

    fn over(transport: Box<dyn Transport>) -> Result<Group> {
        let group = Group::new(transport);
        let shared = Arc::downgrade(&group.0);
        let thread =
            std::thread::Builder::new().name("tegula-post".into()).spawn(move || keep_moving(&shared));
        thread.map_err(|cause| failure(format!("cannot start a thread: {cause}")))?;
        Ok(group)
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// How many processes there are.
    pub fn ranks(&self) -> usize {
        self.0.ranks
    }

    pub(crate) fn bytes_sent(&self) -> u64 {
        self.lock().post.bytes_sent
    }

    /// Tells the other ranks that this one is done, and waits until they are. A process that ends
    /// without this ends its whole job.
    pub fn leave(self) -> Result<()> {
        let is_over = |State { post, .. }: &mut State| {
            Ok((post.departures()? == post.ranks() && post.is_idle()).then_some(()))
        };
        let outcome = self.start(|state| state.post.say_farewell());
        let outcome = outcome.and_then(|()| self.wait(Duration::MAX, &"the other ranks", is_over));
        outcome.and_then(|()| self.lock().post.close()).map_err(failure)
    }

    /// The number of every rank. All must ask at the same point between their runs.
    pub(crate) fn compare(&self, number: u64) -> Result<Vec<u64>> {
        let (part, mut all) =
            (Part { elem: Elem::I64, shape: &[], bytes: &number.to_ne_bytes() }, vec![0; self.ranks()]);
        let ticket = self.start(|state| state.collectives.start(&mut state.post, Operation::Gather, &[part]));
        let arrived = ticket.and_then(|ticket| self.collect(ticket, PATIENCE));
        arrived
            .and_then(|arrived| arrived.result(0, bytemuck::cast_slice_mut(&mut all), self.ranks()))
            .map_err(failure)?;
        Ok(all)
    }

    fn collect(&self, ticket: u32, patience: Duration) -> Outcome<Arrived> {
        self.wait(patience, &"the other ranks to reach this collective", |state| {
            state.collectives.collect(&mut state.post, ticket)
        })
    }

    /// Tells the other ranks that this one has failed, so that none waits for it.
    pub(crate) fn abandon(&self, cause: &dyn fmt::Display) {
        let (mut state, start) = (self.lock(), Instant::now());
        state.collectives = Collectives::default();
        state.post.fail(&cause.to_string());
        while !state.post.flush() && start.elapsed() < LAST_WORDS {
            std::thread::sleep(NAP);
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does something that sends messages.
    fn start<T>(&self, act: impl FnOnce(&mut State) -> Outcome<T>) -> Outcome<T> {
        let mut state = self.lock();
        let result = state.post.check().and_then(|()| act(&mut state))?;
        state.advance()?;
        if state.is_busy() {
            self.0.busy.notify_one();
        }
        Ok(result)
    }

    /// Moves messages on until `ready` gives something.
    fn wait<T>(
        &self,
        patience: Duration,
        awaited: &dyn fmt::Display,
        mut ready: impl FnMut(&mut State) -> Outcome<Option<T>>,
    ) -> Outcome<T> {
        let start = Instant::now();
        loop {
            let mut state = self.lock();
            state.advance()?;
            if let Some(result) = ready(&mut state)? {
                return Ok(result);
            }
            drop(state);
            match start.elapsed() {
                waited if waited > patience => {
                    return Err(format!("waited {:.3} s for {awaited}", waited.as_secs_f64()));
                }
                waited if waited > SPIN => std::thread::sleep(NAP),
                _ => std::thread::yield_now(),
            }
        }
    }
}

/// MPI moves a message only during a call, so this makes some while the run computes.
fn keep_moving(shared: &Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        let mut state = shared.state.lock().unwrap_or_else(PoisonError::into_inner);
        if state.is_busy() {
            // The next wait reports a failure.
            _ = state.advance();
            drop(state);
        } else {
            // The time limit lets it see that the group is gone.
            drop(shared.busy.wait_timeout(state, Duration::from_secs(5)));
        }
        std::thread::sleep(TICK);
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("rank", &self.rank()).field("ranks", &self.ranks()).finish()
    }
}
