//! Matches a run's arguments with the signature: names, types, shapes, lengths and per-run dims.

use tegula_plan::{Dim, DimDef, Signature, Size, Tensor};

use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::signature::TensorInfo;
use crate::tensor::{Input, Output, Raw};

/// A dim that no input has set yet.
const UNSET: i64 = -1;

/// One input or output, as the latest dims make it.
#[derive(Clone, Default)]
pub(crate) struct Slot {
    /// Its position among the arguments of the latest run.
    pub argument: usize,
    pub shape: Vec<usize>,
    pub bytes: usize,
    /// Whether its shape is the same in every run.
    fixed: bool,
}

pub(crate) struct Binding {
    plan: Plan,
    /// The value of each of the schedule's dims.
    pub dims: Vec<i64>,
    /// Where the next run's dims are gathered.
    given: Vec<i64>,
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
}

/// Every dim, with those that are given at their bounds.
pub(crate) fn dims_at_bounds(dims: &[Dim]) -> Vec<i64> {
    let mut values = vec![UNSET; dims.len()];
    complete(dims, &mut values);
    values
}

/// Computes the derived dims, and gives its bound to any other that is unset.
pub(crate) fn complete(dims: &[Dim], values: &mut [i64]) {
    for (at, dim) in dims.iter().enumerate() {
        values[at] = match &dim.def {
            DimDef::Given(_) if values[at] == UNSET => dim.max,
            DimDef::Given(_) => values[at],
            DimDef::Derived(op, a, b) => op.eval(a.eval(values), b.eval(values)),
        };
    }
}

impl Binding {
    pub fn new(plan: &Plan) -> Binding {
        let slot = |tensor: &Tensor| Slot {
            shape: vec![0; tensor.shape.len()],
            fixed: tensor.shape.iter().all(|extent| extent.as_const().is_some()),
            ..Slot::default()
        };
        let signature = &plan.0.parts.signature;
        let dims = dims_at_bounds(&plan.schedule().dims);
        let mut binding = Binding {
            plan: plan.clone(),
            given: dims.clone(),
            dims,
            inputs: signature.inputs.iter().map(slot).collect(),
            outputs: signature.outputs.iter().map(slot).collect(),
        };
        binding.measure();
        binding
    }

    /// Takes the dims from `inputs`, and checks each against its type.
    #[inline]
    pub fn bind_inputs(&mut self, inputs: &[Input]) -> Result<()> {
        let infos = &self.plan.0.signature.inputs;
        arrange("input", infos, inputs.iter().map(|input| &input.raw), &mut self.inputs)?;
        if !self.dims.is_empty() {
            self.take_dims(inputs)?;
        }
        for (slot, info) in self.inputs.iter().zip(&self.plan.0.signature.inputs) {
            check_input(&inputs[slot.argument], slot, info).map_err(|error| within(error, "input", info))?;
        }
        Ok(())
    }

    /// Checks each of `outputs` against its type, with the dims of the latest inputs.
    #[inline]
    pub fn bind_outputs(&mut self, outputs: &[Output]) -> Result<()> {
        let infos = &self.plan.0.signature.outputs;
        arrange("output", infos, outputs.iter().map(|output| &output.raw), &mut self.outputs)?;
        for (slot, info) in self.outputs.iter().zip(infos) {
            let raw = &outputs[slot.argument].raw;
            if raw.bytes < slot.bytes || (slot.fixed && raw.bytes != slot.bytes) {
                return Err(within(wrong_length(raw, slot.bytes, &slot.shape), "output", info));
            }
        }
        Ok(())
    }

    fn take_dims(&mut self, inputs: &[Input]) -> Result<()> {
        let (signature, infos) = (&self.plan.0.parts.signature, &self.plan.0.signature.inputs);
        let mut dims = Given { signature, values: &mut self.given };
        dims.values.fill(UNSET);
        let each = || {
            signature.inputs.iter().zip(&self.inputs).map(|(tensor, slot)| (tensor, &inputs[slot.argument]))
        };
        for ((tensor, input), info) in each().zip(infos) {
            dims.take_shape(tensor, input).map_err(|error| within(error, "input", info))?;
        }
        // One input's length may settle a dim that leaves another input with only one in doubt.
        let mut settled = true;
        while std::mem::take(&mut settled) {
            for ((tensor, input), info) in each().zip(infos) {
                settled |= dims.take_length(tensor, input).map_err(|error| within(error, "input", info))?;
            }
        }
        for ((tensor, input), info) in each().zip(infos) {
            dims.take_pitch(tensor, input).map_err(|error| within(error, "input", info))?;
        }
        complete(&self.plan.schedule().dims, &mut self.given);
        if self.given != self.dims {
            std::mem::swap(&mut self.given, &mut self.dims);
            self.measure();
        }
        Ok(())
    }

    /// Works out each slot's shape and length.
    fn measure(&mut self) {
        let signature = &self.plan.0.parts.signature;
        let tensors = signature.inputs.iter().chain(&signature.outputs);
        for (slot, tensor) in self.inputs.iter_mut().chain(&mut self.outputs).zip(tensors) {
            slot.shape
                .iter_mut()
                .zip(&tensor.shape)
                .for_each(|(to, size)| *to = size.eval(&self.dims) as usize);
            let elements = match (tensor.pitch, product(&slot.shape)) {
                (Some(pitch), 1..) => (slot.shape[0] - 1)
                    .saturating_mul(self.dims[pitch as usize] as usize)
                    .saturating_add(product(&slot.shape[1..])),
                (_, elements) => elements,
            };
            slot.bytes = elements.saturating_mul(tensor.elem.bytes());
        }
    }
}

fn product(shape: &[usize]) -> usize {
    shape.iter().fold(1, |product, &extent| product.saturating_mul(extent))
}

#[cold]
fn within(error: Error, what: &str, info: &TensorInfo) -> Error {
    error.at(format_args!("{what} `{info}`"))
}

/// Finds the argument for each slot, and checks the type of its elements.
#[inline]
fn arrange<'a>(
    what: &str,
    infos: &[TensorInfo],
    arguments: impl ExactSizeIterator<Item = &'a Raw<'a>>,
    slots: &mut [Slot],
) -> Result<()> {
    const NONE: usize = usize::MAX;
    let count = arguments.len();
    slots.iter_mut().for_each(|slot| slot.argument = NONE);
    for (position, raw) in arguments.enumerate() {
        let at = match raw.name {
            Some(name) if infos.get(position).is_none_or(|info| info.name != name) => {
                let names = infos.iter().map(|info| &info.name[..]);
                names
                    .clone()
                    .position(|known| known == name)
                    .ok_or_else(|| Error::unknown(what, name, names))?
            }
            _ => position,
        };
        let Some(info) = infos.get(at) else {
            return Err(Error::argument(format!("expected {} {what}s, found {count}", infos.len())));
        };
        if std::mem::replace(&mut slots[at].argument, position) != NONE {
            return Err(Error::argument(format!("{what} `{}` is given twice", info.name)));
        }
        if !raw.holds(info.elem) {
            return Err(within(raw.mismatch(info.elem), what, info));
        }
    }
    match slots.iter().position(|slot| slot.argument == NONE) {
        Some(at) => Err(Error::argument(format!("{what} `{}` is missing", infos[at]))),
        None => Ok(()),
    }
}

#[inline]
fn check_input(input: &Input, slot: &Slot, info: &TensorInfo) -> Result<()> {
    if let Some(shape) = input.raw.shape
        && shape != slot.shape
    {
        return Err(wrong_shape(&slot.shape, shape));
    }
    if !info.pitched
        && input.pitch.is_some_and(|pitch| pitch != product(slot.shape.get(1..).unwrap_or_default()))
    {
        return Err(Error::argument(
            "its rows do not touch, and the plan was not compiled with it as pitched",
        ));
    }
    let spare_allowed = info.pitched && input.pitch.is_some();
    if input.raw.bytes < slot.bytes || (input.raw.bytes > slot.bytes && !spare_allowed) {
        return Err(wrong_length(&input.raw, slot.bytes, &slot.shape));
    }
    Ok(())
}

#[cold]
pub(crate) fn wrong_shape(expected: &[usize], found: &[usize]) -> Error {
    Error::argument(format!("expected shape {expected:?}, found {found:?}"))
}

#[cold]
pub(crate) fn wrong_length(raw: &Raw, bytes: usize, shape: &[usize]) -> Error {
    let (expected, found) = (bytes / raw.elem.bytes(), raw.bytes / raw.elem.bytes());
    Error::argument(format!("expected {expected} elements for shape {shape:?}, found {found}"))
}

/// The dims that a run's inputs have set so far.
struct Given<'a> {
    signature: &'a Signature,
    values: &'a mut [i64],
}

impl Given<'_> {
    /// The given dim that `extent` is, if it is one alone, and its name.
    fn alone(&self, extent: &Size) -> Option<(usize, &str)> {
        let dim = extent.as_dim()?;
        match &self.signature.dims[dim].def {
            DimDef::Given(name) => Some((dim, name)),
            DimDef::Derived(..) => None,
        }
    }

    fn in_doubt(&self, extent: &Size) -> bool {
        self.alone(extent).is_some_and(|(dim, _)| self.values[dim] == UNSET)
    }

    /// The value of `size`, if the dims that it needs are set.
    fn known(&self, size: &Size) -> Option<i64> {
        size.terms.iter().try_fold(size.constant, |sum, &(dim, k)| {
            let value = match &self.signature.dims[dim as usize].def {
                DimDef::Given(_) => Some(self.values[dim as usize]).filter(|&value| value != UNSET)?,
                DimDef::Derived(op, a, b) => op.eval(self.known(a)?, self.known(b)?),
            };
            Some(sum.wrapping_add(k.wrapping_mul(value)))
        })
    }

    fn known_product(&self, extents: &[Size]) -> Option<usize> {
        extents
            .iter()
            .try_fold(1usize, |product, extent| Some(product.saturating_mul(self.known(extent)? as usize)))
    }

    /// Sets the dim that `extent` is, if it is one alone.
    fn set(&mut self, extent: &Size, value: usize) -> Result<()> {
        let Some((dim, name)) = self.alone(extent) else { return Ok(()) };
        let (max, earlier) = (self.signature.dims[dim].max, self.values[dim]);
        if value as u64 > max as u64 {
            return Err(Error::argument(format!("this makes `{name}` {value}, and its bound is {max}")));
        }
        if earlier != UNSET && earlier != value as i64 {
            return Err(Error::argument(format!(
                "this makes `{name}` {value}, and an earlier axis made it {earlier}"
            )));
        }
        self.values[dim] = value as i64;
        Ok(())
    }

    fn take_shape(&mut self, tensor: &Tensor, input: &Input) -> Result<()> {
        let Some(shape) = input.raw.shape else { return Ok(()) };
        if shape.len() != tensor.shape.len() {
            return Err(Error::argument(format!(
                "expected {} axes, found shape {shape:?}",
                tensor.shape.len()
            )));
        }
        tensor.shape.iter().zip(shape).try_for_each(|(extent, &value)| self.set(extent, value))
    }

    /// Sets a dim from a dense input's length, if only that dim is in doubt. Says whether it did.
    fn take_length(&mut self, tensor: &Tensor, input: &Input) -> Result<bool> {
        let Some(axis) = tensor.shape.iter().position(|extent| self.in_doubt(extent)) else {
            return Ok(false);
        };
        let others =
            self.known_product(&tensor.shape[..axis]).zip(self.known_product(&tensor.shape[axis + 1..]));
        let (Some(others @ 1..), None) = (others.map(|(a, b)| a.saturating_mul(b)), input.pitch) else {
            return Ok(false);
        };
        let elements = input.raw.bytes / tensor.elem.bytes();
        if !elements.is_multiple_of(others) {
            return Err(Error::argument(format!(
                "expected a multiple of {others} elements, found {elements}"
            )));
        }
        self.set(&tensor.shape[axis], elements / others).map(|()| true)
    }

    /// Sets an input's pitch, once every other dim has had its chance to be set.
    fn take_pitch(&mut self, tensor: &Tensor, input: &Input) -> Result<()> {
        if tensor.shape.iter().any(|extent| self.in_doubt(extent)) {
            return Err(Error::argument("its length does not settle its per-run dims; give its shape too"));
        }
        let Some(dim) = tensor.pitch else { return Ok(()) };
        let bound = |extent: &Size| self.known(extent).unwrap_or(extent.upper(&self.signature.dims)) as usize;
        let row = tensor.shape[1..].iter().fold(1usize, |row, extent| row.saturating_mul(bound(extent)));
        let (pitch, max) = (input.pitch.unwrap_or(row), self.signature.dims[dim as usize].max);
        if pitch < row || pitch as u64 > max as u64 {
            return Err(Error::argument(format!(
                "expected a pitch from {row} to {max} elements, found {pitch}"
            )));
        }
        self.values[dim as usize] = pitch as i64;
        Ok(())
    }
}
