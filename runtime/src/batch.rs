//! Several requests in one run, end to end along a per-run dim.

use std::slice;

use crate::binding::Binding;
use crate::error::{Error, Result};
use crate::instance::{Instance, Seat};
use crate::memory::Pages;
use crate::signature::{Axis, Signature, TensorInfo};
use crate::tensor::{Input, Output};

impl Signature {
    /// The per-run dim along which requests can be batched: the first axis of every output and of some input.
    pub(crate) fn batch_axis(&self) -> Result<&Axis> {
        let first = self.outputs.first().and_then(|output| output.shape.first());
        let leads = |tensor: &TensorInfo| tensor.shape.first() == first;
        let axis = first.filter(|axis| matches!(axis, Axis::Dim { .. }));
        axis.filter(|_| self.outputs.iter().all(leads) && self.inputs.iter().any(leads)).ok_or_else(|| {
            Error::argument(format!(
                "`{}` cannot be batched: one per-run dim must be the first axis of every output and of an input",
                self.name
            ))
        })
    }
}

/// The inputs and then the outputs of a batch. They are made for the first, and kept.
#[derive(Default)]
pub(crate) struct Staging(Vec<Pages>);

impl Instance {
    /// Runs the pipeline once for several requests, each with the inputs and outputs of a
    /// [`run`](Instance::run). Weights are then read once for all of them.
    ///
    /// One per-run dim must be the first axis of every output. Inputs that start with it are copied end
    /// to end, up to its bound, and the outputs are cut likewise. Any other input must be the same in
    /// every request. The results are those of separate runs only if the pipeline keeps its rows apart.
    ///
    /// ```no_run
    /// use tegula_runtime::{Input, Output};
    ///
    /// // dim B <= 64;
    /// // pipeline classify(x: f32[B, 784]) -> (scores: f32[B, 10])
    /// # fn example(instance: &mut tegula_runtime::Instance) -> tegula_runtime::Result<()> {
    /// let (one, two) = ([0.0f32; 784], [0.0f32; 2 * 784]);
    /// let (mut first, mut second) = ([0.0f32; 10], [0.0f32; 2 * 10]);
    /// instance.run_batch(&mut [
    ///     (&[Input::new(&one)], &mut [Output::new(&mut first)]),
    ///     (&[Input::new(&two)], &mut [Output::new(&mut second)]),
    /// ])
    /// # }
    /// ```
    pub fn run_batch(&mut self, requests: &mut [(&[Input], &mut [Output])]) -> Result<()> {
        let batch = Batch::gather(&mut self.seat, requests)?;
        batch
            .run(requests, |inputs, outputs| self.run(inputs, outputs))
            .map(|staging| self.seat.staging = staging)
    }
}

/// Requests that have been checked, with their inputs end to end.
pub(crate) struct Batch {
    staging: Staging,
    /// The inputs, and then the outputs.
    tensors: Vec<Joined>,
    inputs: usize,
    /// For each request and output in turn, its position among the request's arguments and its bytes.
    pieces: Vec<(usize, usize)>,
}

struct Joined {
    info: TensorInfo,
    shape: Vec<usize>,
    bytes: usize,
}

impl Batch {
    pub fn gather(seat: &mut Seat, requests: &[(&[Input], &mut [Output])]) -> Result<Batch> {
        let plan = seat.runner.frame.plan().clone();
        let (signature, mut staging) = (plan.signature(), std::mem::take(&mut seat.staging));
        let axis = signature.batch_axis()?;
        let infos = || signature.inputs.iter().chain(&signature.outputs);
        if staging.0.is_empty() {
            let bytes = |info: &TensorInfo| info.max_shape().iter().product::<usize>() * info.elem.bytes();
            staging.0 =
                infos().map(|info| Pages::reserve(bytes(info) as u64, "a batch")).collect::<Result<_>>()?;
        }
        let tensors =
            infos().map(|info| Joined { info: info.clone(), shape: Vec::new(), bytes: 0 }).collect();
        let mut batch = Batch { staging, tensors, inputs: signature.inputs.len(), pieces: Vec::new() };
        if requests.is_empty() {
            return Err(Error::argument("a batch has no requests"));
        }
        for (number, (inputs, outputs)) in requests.iter().enumerate() {
            let added = batch.add(&mut seat.binding, axis, inputs, outputs, number == 0);
            added.map_err(|error| error.at(format_args!("request {number}")))?;
        }
        Ok(batch)
    }

    fn add(
        &mut self,
        binding: &mut Binding,
        axis: &Axis,
        inputs: &[Input],
        outputs: &[Output],
        first: bool,
    ) -> Result<()> {
        binding.bind_inputs(inputs)?;
        binding.bind_outputs(outputs)?;
        if inputs
            .iter()
            .map(|it| &it.raw)
            .chain(outputs.iter().map(|it| &it.raw))
            .any(|raw| raw.lent.is_some())
        {
            return Err(Error::argument("a tensor in a GPU's buffer cannot be batched"));
        }
        self.pieces.extend(binding.outputs.iter().map(|slot| (slot.argument, slot.bytes)));
        let slots = binding.inputs.iter().chain(&binding.outputs).enumerate();
        for ((at, slot), (joined, pages)) in slots.zip(self.tensors.iter_mut().zip(&self.staging.0)) {
            let (name, grows) = (&joined.info.name, joined.info.shape.first() == Some(axis));
            let fault = |what: &str| Err(Error::argument(format!("`{name}` {what}")));
            let given = (at < self.inputs).then(|| &inputs[slot.argument].bytes()[..slot.bytes]);
            if given.is_some()
                && slot.bytes != slot.shape.iter().product::<usize>() * joined.info.elem.bytes()
            {
                return fault("has rows that do not touch, so it cannot be batched");
            } else if first {
                joined.shape.clone_from(&slot.shape);
            } else if slot.shape[usize::from(grows)..] != joined.shape[usize::from(grows)..] {
                return fault("has another shape than in the first request");
            } else if grows {
                joined.shape[0] += slot.shape[0];
            } else {
                // SAFETY: the first request's bytes were copied here.
                if given != Some(unsafe { slice::from_raw_parts(pages.at(0), joined.bytes) }) {
                    return fault("is not batched, and differs from the first request's");
                }
                continue;
            }
            if let Axis::Dim { name, max } = axis
                && grows
                && joined.shape[0] > *max
            {
                let rows = joined.shape[0];
                return Err(Error::argument(format!(
                    "the batch makes `{name}` {rows}, and its bound is {max}"
                )));
            }
            if let Some(given) = given {
                // SAFETY: the pages have room for the tensor with its dims at their bounds.
                unsafe {
                    pages.at(joined.bytes as u64).copy_from_nonoverlapping(given.as_ptr(), given.len())
                };
            }
            joined.bytes += slot.bytes;
        }
        Ok(())
    }

    /// Has `run` fill the outputs, deals them out to the requests, and gives back the memory.
    pub fn run(
        self,
        requests: &mut [(&[Input], &mut [Output])],
        run: impl FnOnce(&[Input], &mut [Output]) -> Result<()>,
    ) -> Result<Staging> {
        let tensors = || self.tensors.iter().zip(&self.staging.0);
        let inputs = tensors().take(self.inputs).map(|(joined, pages)| {
            // SAFETY: these bytes of the pages were written by `add`, and nothing else has them.
            unsafe { Input::from_raw(joined.info.elem, pages.at(0), joined.bytes) }.with_shape(&joined.shape)
        });
        let outputs = tensors().skip(self.inputs).map(|(joined, pages)| {
            // SAFETY: the pages have room for these bytes, and nothing else has them.
            unsafe { Output::from_raw(joined.info.elem, pages.at(0), joined.bytes) }
        });
        run(&inputs.collect::<Vec<_>>(), &mut outputs.collect::<Vec<_>>())?;

        let results = &self.staging.0[self.inputs..];
        let mut dealt = vec![0; results.len()];
        for ((_, outputs), pieces) in requests.iter_mut().zip(self.pieces.chunks(results.len())) {
            for ((&(argument, bytes), pages), dealt) in pieces.iter().zip(results).zip(&mut dealt) {
                // SAFETY: the output was checked to have room for its piece, which lies within the pages.
                unsafe { outputs[argument].raw.data.copy_from_nonoverlapping(pages.at(*dealt), bytes) };
                *dealt += bytes as u64;
            }
        }
        Ok(self.staging)
    }
}
