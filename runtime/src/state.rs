//! The tensors that an instance keeps from run to run.

use std::sync::Arc;

use tegula_plan::{ALIGNMENT, Elem, Home};

use crate::binding::{wrong_length, wrong_shape};
use crate::error::{Error, Result};
use crate::frame::Frame;
use crate::memory::Pages;
use crate::plan::{Plan, Stage};
use crate::runner::Runner;
use crate::runtime::Runtime;
use crate::tensor::Input;

struct Entry {
    elem: Elem,
    shape: Vec<usize>,
    bytes: usize,
    /// The offset of its value, and that of the buffer for its next value. They are equal if it has
    /// only one buffer.
    offsets: [u64; 2],
}

pub(crate) struct States {
    plan: Plan,
    pages: Pages,
    entries: Vec<Entry>,
    /// Each buffer that holds a state: its id, the state, and which of its two.
    buffers: Vec<(u32, usize, usize)>,
}

impl States {
    /// Room for a plan's states, which hold nothing until they are [reset](States::reset).
    pub fn new(plan: &Plan) -> Result<States> {
        let buffer = |(id, buffer): (u32, &tegula_plan::Buffer)| match buffer.home {
            Home::State(state) => Some((id, state as usize, 0)),
            Home::NextState(state) => Some((id, state as usize, 1)),
            _ => None,
        };
        let buffers: Vec<_> = (0..).zip(&plan.schedule().buffers).filter_map(buffer).collect();

        let mut length = 0;
        let mut place = |bytes: usize| {
            let offset = length;
            length += bytes.next_multiple_of(ALIGNMENT) as u64;
            offset
        };
        let mut entries = Vec::new();
        for state in &plan.signature().states {
            let shape = state.max_shape();
            let bytes = shape.iter().product::<usize>() * state.elem.bytes();
            entries.push(Entry { elem: state.elem, shape, bytes, offsets: [place(bytes); 2] });
        }
        for &(_, state, _) in buffers.iter().filter(|buffer| buffer.2 == 1) {
            entries[state].offsets[1] = place(entries[state].bytes);
        }
        Ok(States { plan: plan.clone(), pages: Pages::touched(length, "the state")?, entries, buffers })
    }

    /// Gives each state its first value.
    pub fn reset(&mut self, prepared: Arc<Pages>, runtime: &Runtime) -> Result<()> {
        if self.plan.phase(Stage::Init).is_empty() {
            return Ok(());
        }
        let mut runner = Runner::new(&self.plan, Stage::Init, prepared, runtime)?;
        self.attach(&runner.frame);
        // SAFETY: `init` uses no input or output, and the states are borrowed mutably.
        unsafe { runner.run() }
    }

    /// Points a frame's buffers at these states.
    #[inline]
    pub fn attach(&self, frame: &Frame) {
        for &(buffer, state, which) in &self.buffers {
            frame.set_address(buffer, self.pages.at(self.entries[state].offsets[which]));
        }
    }

    /// Makes current the values that a successful run wrote to second buffers.
    #[inline]
    pub fn commit(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.offsets.swap(0, 1));
    }

    fn position(&self, name: &str) -> Result<usize> {
        let names = self.plan.signature().states.iter().map(|state| &state.name[..]);
        names.clone().position(|known| known == name).ok_or_else(|| Error::unknown("state", name, names))
    }

    pub fn get(&self, name: &str) -> Result<Input<'_>> {
        let entry = &self.entries[self.position(name)?];
        // SAFETY: the bytes are in the pages, and whatever writes to those borrows `self` mutably.
        let input = unsafe { Input::from_raw(entry.elem, self.pages.at(entry.offsets[0]), entry.bytes) };
        Ok(input.with_shape(&entry.shape))
    }

    pub fn set(&mut self, name: &str, value: Input) -> Result<()> {
        let at = self.position(name)?;
        let (entry, raw) = (&self.entries[at], &value.raw);
        let error = match raw.shape {
            _ if raw.elem != entry.elem => raw.mismatch(entry.elem),
            _ if value.pitch.is_some() => Error::argument("a state's value cannot have a pitch"),
            Some(shape) if shape != entry.shape => wrong_shape(&entry.shape, shape),
            _ if raw.bytes != entry.bytes => wrong_length(raw, entry.bytes, &entry.shape),
            _ => {
                // SAFETY: both are `bytes` long, and `self` is borrowed mutably.
                unsafe { self.pages.at(entry.offsets[0]).copy_from(raw.data, entry.bytes) };
                return Ok(());
            }
        };
        Err(error.at(format_args!("state `{}`", self.plan.signature().states[at])))
    }
}
