//! What the application's code for an extern task is handed.

use std::sync::Arc;

use tegula_plan::{Operand, Operands};

use crate::error::{Error, Result, TaskError};
use crate::frame::Frame;
use crate::tensor::{Input, Output};

pub(crate) type Task = Arc<dyn Fn(&mut Call) -> Result<(), TaskError> + Send + Sync>;

/// What a task fails with to have its body run, and no warning given.
#[derive(Debug)]
pub(crate) struct Declined;

impl std::fmt::Display for Declined {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("declined")
    }
}

impl std::error::Error for Declined {}

/// One call of an extern task: its arguments and its results, by their position in the declaration.
///
/// A result named like a parameter arrives holding that argument, and is how the argument is read.
///
/// ```no_run
/// # fn example(instance: &mut tegula_runtime::Instance) -> tegula_runtime::Result<()> {
/// // extern task scale<N>(x: f32[N], factor: f32) -> (y: f32[N]);
/// instance.supply("scale", |call| {
///     let x = call.input(0)?.as_slice::<f32>()?;
///     let factor = call.input(1)?.as_slice::<f32>()?[0];
///     let y = call.output(0)?.into_slice::<f32>()?;
///     y.iter_mut().zip(x).for_each(|(y, x)| *y = x * factor);
///     Ok(())
/// })
/// # }
/// ```
pub struct Call<'a> {
    pub(crate) frame: &'a Frame,
    pub(crate) operands: &'a Operands,
    pub(crate) node: u32,
}

impl<'a> Call<'a> {
    /// An argument. Fails if there is no such parameter, or if a result has its name.
    // Out of line, returning the tensor through memory would cost more than all the rest of a call.
    #[inline(always)]
    pub fn input(&self, position: usize) -> Result<Input<'a>> {
        let arg = self.operands.args.get(position).ok_or_else(|| absent("parameter", position))?;
        if let Some(result) = arg.result {
            return Err(updated(position, result));
        }
        let bytes = self.frame.bytes(&arg.view);
        // SAFETY: the schedule lets nothing write to an argument during its call, and this one is no result.
        let input = unsafe { Input::from_raw(arg.elem, self.frame.address(&arg.view), bytes) };
        Ok(input.with_shape(self.frame.shape(arg.shape)))
    }

    /// A result, every element of which is to be written. Fails if there is no such result.
    #[inline(always)]
    pub fn output(&mut self, position: usize) -> Result<Output<'_>> {
        let result = self.operands.results.get(position).ok_or_else(|| absent("result", position))?;
        Ok(self.result(result))
    }

    /// Every result, in order, for a task that fills several at once.
    pub fn outputs(&mut self) -> impl ExactSizeIterator<Item = Output<'_>> {
        self.operands.results.iter().map(|result| self.result(result))
    }

    /// The `id` of this call's step in the printed schedule.
    pub fn step(&self) -> u32 {
        self.frame.phase().nodes[self.node as usize].step.unwrap_or_default()
    }

    /// The name of the device that the schedule put this call on.
    pub fn device(&self) -> &'a str {
        let device = self.frame.phase().nodes[self.node as usize].device;
        &self.frame.plan().schedule().devices[device as usize].name
    }

    /// Callers borrow `self` mutably for as long as the output lives, and make one for each result.
    #[inline(always)]
    fn result(&self, result: &Operand) -> Output<'_> {
        let bytes = self.frame.bytes(&result.view);
        // SAFETY: the schedule lets nothing else use a result during its call, and results do not overlap.
        let mut output = unsafe { Output::from_raw(result.elem, self.frame.address(&result.view), bytes) };
        output.raw.shape = Some(self.frame.shape(result.shape));
        output
    }
}

#[cold]
fn absent(what: &str, position: usize) -> Error {
    Error::argument(format!("the task has no {what} at position {position}"))
}

#[cold]
fn updated(position: usize, result: u32) -> Error {
    Error::argument(format!("parameter {position} is updated in place; read it from result {result}"))
}

impl std::fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Call").field("step", &self.step()).field("device", &self.device()).finish()
    }
}
