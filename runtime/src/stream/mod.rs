//! Running a plan over many frames, with several in flight.

mod order;
mod sequence;

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, thread};

use order::Order;
pub(crate) use order::Pass;

use crate::batch::Batch;
use crate::error::{Error, ErrorKind, Result};
use crate::frame::Event;
use crate::instance::{Instance, Seat};
use crate::state::Ring;
use crate::tensor::{Input, Output};

const MOST_IN_FLIGHT: usize = 256;

/// One frame's run in a [stream](Instance::stream).
pub struct Turn<'a> {
    seat: &'a mut Seat,
    states: &'a Ring<'a>,
    frame: u64,
    keeps_state: bool,
    /// Whether it succeeded, once it has run.
    outcome: Option<bool>,
}

impl Turn<'_> {
    /// How many frames came before this one.
    pub fn frame(&self) -> u64 {
        self.frame
    }

    /// As [`Instance::resolve`].
    pub fn resolve(&mut self, inputs: &[Input]) -> Result<()> {
        self.seat.binding.bind_inputs(inputs)
    }

    /// As [`Instance::output_shape`].
    pub fn output_shape(&self, position: usize) -> &[usize] {
        &self.seat.binding.outputs[position].shape
    }

    /// As [`Instance::run`], once for each frame. It returns when every earlier frame has run too, and
    /// fails if one of those has.
    pub fn run(&mut self, inputs: &[Input], outputs: &mut [Output]) -> Result<()> {
        if self.outcome.is_some() {
            return Err(Error::argument(format!("frame {} has been run already", self.frame)));
        }
        let frame = &mut self.seat.runner.frame;
        frame.watch.pass.iter_mut().for_each(|pass| pass.assign(self.frame, self.keeps_state));
        self.states.attach(frame, self.frame);
        // SAFETY: the frame's pass lets it use each state only between the runs before and after it.
        let result = unsafe { self.seat.run(inputs, outputs) };
        self.outcome = Some(result.is_ok());
        result
    }

    /// As [`Instance::run_batch`], in place of [`run`](Turn::run), for a frame that is several requests.
    pub fn run_batch(&mut self, requests: &mut [(&[Input], &mut [Output])]) -> Result<()> {
        let batch = Batch::gather(self.seat, requests)?;
        batch
            .run(requests, |inputs, outputs| self.run(inputs, outputs))
            .map(|staging| self.seat.staging = staging)
    }

    /// Called before [`run`](Turn::run), keeps later frames from the state until this turn is over, so
    /// that it can be read for a checkpoint.
    pub fn keep_state(&mut self) {
        self.keeps_state |= self.outcome.is_none();
    }

    /// A state as this frame's run left it. Fails unless it was [kept](Turn::keep_state).
    pub fn state(&self, name: &str) -> Result<Input<'_>> {
        if !self.keeps_state || self.outcome != Some(true) {
            return Err(Error::argument("a frame's state can be read only after `keep_state` and a run"));
        }
        // SAFETY: earlier runs have committed, and later ones wait until this turn is over.
        unsafe { self.states.get(name, self.frame + 1) }
    }

    /// As [`Instance::warnings`].
    pub fn warnings(&self) -> &[Error] {
        self.seat.runner.warnings()
    }

    /// As [`Instance::used_gpu`].
    pub fn used_gpu(&self) -> bool {
        self.seat.used_gpu()
    }

    /// As [`Instance::trace`].
    pub fn trace(&self) -> Vec<Event> {
        self.seat.trace()
    }
}

impl Instance {
    /// Runs the pipeline on each of `frames`, with up to `in_flight` of them, and at most 256, under way at once.
    ///
    /// Each frame in flight has a thread, of which the caller is one, and temporaries of its own. On that
    /// thread `process` gets the frame ready, runs it by its [`Turn`], and makes a result. `deliver` gets
    /// the results in order, and no frame is taken from `frames` until one in flight has been delivered.
    ///
    /// State passes from each frame to the next, and each extern call keeps the frames' order, so the
    /// results are those of running the frames one after another. A frame waits only for the previous
    /// frame's last use of a state, not for its end.
    ///
    /// The error is that of the first frame to fail. Every frame before it has been delivered, and the
    /// state is as they left it, unless the failure came after that frame's run had succeeded.
    ///
    /// ```no_run
    /// use tegula_runtime::{Error, Input, Output};
    ///
    /// # fn example(instance: &mut tegula_runtime::Instance, camera: Vec<Vec<u8>>) -> Result<(), Error> {
    /// instance.stream(
    ///     3,
    ///     camera,
    ///     |image, turn| {
    ///         let mut motion = [0.0f32];
    ///         turn.run(&[Input::new(&image)], &mut [Output::new(&mut motion)])?;
    ///         Ok(motion[0])
    ///     },
    ///     |motion| {
    ///         println!("{motion}");
    ///         Ok(())
    ///     },
    /// )
    /// # }
    /// ```
    pub fn stream<T, U, E: From<Error> + Send>(
        &mut self,
        in_flight: usize,
        frames: impl IntoIterator<Item = T, IntoIter: Send>,
        process: impl Fn(T, &mut Turn) -> Result<U, E> + Sync,
        deliver: impl FnMut(U) -> Result<(), E> + Send,
    ) -> Result<(), E> {
        // Messages are matched by their order, which frames that overlap would not keep.
        let has_peers = self.seat.group.is_some() || self.seat.client.is_some();
        let in_flight = in_flight.clamp(1, if has_peers { 1 } else { MOST_IN_FLIGHT });
        let mut seats = (0..in_flight).map(|_| self.seat.duplicate()).collect::<Result<Vec<_>>>()?;
        let order = Arc::new(Order::new(self.plan()));
        seats.iter_mut().for_each(|seat| seat.runner.set_pass(Some(Pass::new(order.clone()))));
        let stream = Stream {
            order: &order,
            states: Ring::new(&mut self.states, seats.len())?,
            frames: Mutex::new((0..).zip(frames.into_iter().fuse())),
            process,
            deliver: Mutex::new(deliver),
            failure: Mutex::new(None),
        };
        let drive = |seat: &mut Seat| stream.drive(seat);
        let drive_all = || {
            thread::scope(|scope| {
                let (own, others) = seats.split_at_mut(1);
                for seat in others {
                    // If the system has no more threads to give, fewer frames are in flight.
                    drop(
                        thread::Builder::new()
                            .name("tegula-stream".into())
                            .spawn_scoped(scope, || drive(seat)),
                    );
                }
                drive(&mut own[0]);
            })
        };
        let unwound = panic::catch_unwind(AssertUnwindSafe(drive_all));
        stream.states.finish(order.board().committed);
        unwound.unwrap_or_else(|payload| panic::resume_unwind(payload));
        let failure = stream.failure.into_inner().unwrap_or_else(PoisonError::into_inner);
        failure.map_or(Ok(()), |(_, error)| Err(error))
    }
}

struct Stream<'a, I, P, D, E> {
    order: &'a Order,
    states: Ring<'a>,
    frames: Mutex<I>,
    process: P,
    deliver: Mutex<D>,
    /// The earliest frame that has failed, and why.
    failure: Mutex<Option<(u64, E)>>,
}

/// Stops the stream if its thread unwinds, so that no other waits for it.
struct StopOnPanic<'a>(&'a Order);

impl Drop for StopOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.fail(0);
        }
    }
}

impl<T, U, I, P, D, E> Stream<'_, I, P, D, E>
where
    I: Iterator<Item = (u64, T)>,
    P: Fn(T, &mut Turn) -> Result<U, E>,
    D: FnMut(U) -> Result<(), E>,
    E: From<Error>,
{
    /// Takes frames through one seat, one after another, until there are no more or one has failed.
    fn drive(&self, seat: &mut Seat) {
        let _guard = StopOnPanic(self.order);
        let next = || self.frames.lock().ok().filter(|_| self.order.board().failed == u64::MAX)?.next();
        while let Some((frame, item)) = next() {
            if let Err(error) = self.carry(seat, frame, item) {
                self.order.fail(frame);
                let mut failure = self.failure.lock().unwrap_or_else(PoisonError::into_inner);
                if failure.as_ref().is_none_or(|(first, _)| frame < *first) {
                    *failure = Some((frame, error));
                }
            }
        }
    }

    fn carry(&self, seat: &mut Seat, frame: u64, item: T) -> Result<(), E> {
        let mut turn = Turn { seat, states: &self.states, frame, keeps_state: false, outcome: None };
        let result = (self.process)(item, &mut turn)?;
        if turn.outcome != Some(true) {
            let message = format!("frame {frame} gave a result without a successful run");
            return Err(Error::new(ErrorKind::Argument, message).into());
        }
        self.order.open_after(frame);
        if self.order.wait_until(|board| board.failed <= frame || board.delivered == frame).failed > frame {
            (self.deliver.lock().unwrap_or_else(PoisonError::into_inner))(result)?;
            self.order.update(|board| board.delivered += 1);
        }
        Ok(())
    }
}

impl fmt::Debug for Turn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Turn").field("frame", &self.frame).finish_non_exhaustive()
    }
}
