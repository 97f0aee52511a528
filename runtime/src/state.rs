//! The tensors that an instance keeps from run to run.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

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

impl Entry {
    fn is_replaced(&self) -> bool {
        self.offsets[0] != self.offsets[1]
    }

    fn stride(&self) -> u64 {
        self.bytes.next_multiple_of(ALIGNMENT) as u64
    }
}

pub(crate) struct States {
    plan: Plan,
    pages: Pages,
    entries: Vec<Entry>,
    /// Each buffer that holds a state: its id, the state, and which of its two.
    buffers: Vec<(u32, usize, usize)>,
    /// Counts the times that their values may have changed.
    generation: u64,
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
        Ok(States {
            plan: plan.clone(),
            pages: Pages::touched(length, "the state")?,
            entries,
            buffers,
            generation: 0,
        })
    }

    /// Gives each state its first value.
    pub fn reset(&mut self, prepared: Arc<Pages>, runtime: &Runtime) -> Result<()> {
        self.generation += 1;
        if self.plan.phase(Stage::Init).is_empty() {
            return Ok(());
        }
        let mut runner = Runner::new(&self.plan, Stage::Init, prepared, runtime)?;
        // A state that `main` updates in a copy is filled under the name of that copy.
        for &(buffer, state, _) in &self.buffers {
            runner.frame.set_address(buffer, self.pages.at(self.entries[state].offsets[0]));
        }
        // SAFETY: `init` uses no input or output, and the states are borrowed mutably.
        unsafe { runner.run() }
    }

    /// Points a frame's buffers at these states.
    #[inline]
    pub fn attach(&self, frame: &Frame) {
        frame.generation.store(self.generation, Relaxed);
        for &(buffer, state, which) in &self.buffers {
            frame.set_address(buffer, self.pages.at(self.entries[state].offsets[which]));
        }
    }

    /// Makes current the values that a successful run wrote to second buffers.
    #[inline]
    pub fn commit(&mut self) {
        self.generation += 1;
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
        self.generation += 1;
        let at = self.position(name)?;
        let (entry, raw) = (&self.entries[at], &value.raw);
        let error = match raw.shape {
            _ if raw.elem != entry.elem => raw.mismatch(entry.elem),
            _ if raw.lent.is_some() => Error::argument("a state's value must be on the host"),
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

/// States for several runs in flight. One that is replaced whole gets a buffer for each, and one more,
/// so that the value before any run that may yet fail is still there.
pub(crate) struct Ring<'a> {
    states: &'a mut States,
    spare: Pages,
    /// For each state, where its buffers beyond its own two start.
    spare_starts: Vec<u64>,
    length: u64,
}

impl<'a> Ring<'a> {
    pub fn new(states: &'a mut States, in_flight: usize) -> Result<Ring<'a>> {
        let (length, mut bytes) = (in_flight as u64 + 1, 0);
        let start = |entry: &Entry| {
            let start = bytes;
            bytes += if entry.is_replaced() { (length - 2) * entry.stride() } else { 0 };
            start
        };
        let spare_starts = states.entries.iter().map(start).collect();
        Ok(Ring { spare: Pages::touched(bytes, "the state")?, states, spare_starts, length })
    }

    /// Where a state is when `run` starts.
    fn address(&self, state: usize, run: u64) -> *mut u8 {
        let entry = &self.states.entries[state];
        match if entry.is_replaced() { run % self.length } else { 0 } {
            own @ 0..2 => self.states.pages.at(entry.offsets[own as usize]),
            spare => self.spare.at(self.spare_starts[state] + (spare - 2) * entry.stride()),
        }
    }

    pub fn attach(&self, frame: &Frame, run: u64) {
        frame.generation.store(self.states.generation + run, Relaxed);
        for &(buffer, state, which) in &self.states.buffers {
            frame.set_address(buffer, self.address(state, run + which as u64));
        }
    }

    /// A state as `run` will find it.
    ///
    /// # Safety
    /// No run may write to the state while the result is in use.
    pub unsafe fn get(&self, name: &str, run: u64) -> Result<Input<'_>> {
        let state = self.states.position(name)?;
        let entry = &self.states.entries[state];
        // SAFETY: the buffer is that long; and the caller's promise.
        Ok(unsafe { Input::from_raw(entry.elem, self.address(state, run), entry.bytes) }
            .with_shape(&entry.shape))
    }

    /// Leaves the states as they are after this many runs.
    pub fn finish(self, runs: u64) {
        self.states.generation += runs;
        for (state, entry) in self.states.entries.iter().enumerate() {
            let (last, first) = (self.address(state, runs), self.address(state, 0));
            if last != first {
                // SAFETY: they are two buffers of that length, and the runs that borrowed `self` are over.
                unsafe { first.copy_from_nonoverlapping(last, entry.bytes) };
            }
        }
    }
}
