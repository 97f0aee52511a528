//! Inputs and outputs in the application's own GPU buffers.
//!
//! Such a buffer takes the place of the GPU's copy of its tensor, so that nothing is copied. Only if a
//! step on the host uses the tensor does it get a copy there.

use tegula_plan::{Action, BufferId, Elem, Home};
use wgpu::BufferUsages;

use super::arena::Place;
use super::commands::Spare;
use super::device::Stop;
use super::lock;
use super::offload::Offload;
use crate::error::{Error, Result};
use crate::frame::Frame;
use crate::memory::Pages;
use crate::tensor::{Input, Output, Raw};

/// Where a tensor starts in the application's buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lent<'a> {
    buffer: &'a wgpu::Buffer,
    offset: u64,
}

fn raw(elem: Elem, slice: wgpu::BufferSlice<'_>) -> Raw<'_> {
    let lent = Some(Lent { buffer: slice.buffer(), offset: slice.offset() });
    Raw { lent, ..Raw::new(elem, std::ptr::dangling_mut::<u64>().cast(), slice.size() as usize) }
}

impl<'a> Input<'a> {
    /// Borrows elements that are on the [application's own GPU](crate::RuntimeBuilder::wgpu_device), in
    /// a buffer with the `STORAGE` usage. A run sees all that was submitted to its queue before.
    ///
    /// ```no_run
    /// use tegula_runtime::{Elem, Input, Instance, Output, wgpu};
    ///
    /// # fn example(blur: &mut Instance, img: &wgpu::Buffer, out: &wgpu::Buffer) -> tegula_runtime::Result<()> {
    /// blur.run(&[Input::from_wgpu(Elem::F32, img.slice(..))], &mut [Output::from_wgpu(Elem::F32, out.slice(..))])
    /// # }
    /// ```
    pub fn from_wgpu(elem: Elem, slice: wgpu::BufferSlice<'a>) -> Input<'a> {
        Input { raw: raw(elem, slice), pitch: None }
    }
}

impl<'a> Output<'a> {
    /// Borrows room on the application's own GPU. See [`Input::from_wgpu`].
    pub fn from_wgpu(elem: Elem, slice: wgpu::BufferSlice<'a>) -> Output<'a> {
        Output::of(raw(elem, slice))
    }
}

/// An input or an output of one run.
pub(crate) struct Loan {
    home: Home,
    place: Place,
}

impl Loan {
    /// `bytes` is the tensor's length in this run.
    pub fn new(home: Home, Lent { buffer, offset }: Lent, bytes: usize, earlier: &[Loan]) -> Result<Loan> {
        let place = Place { buffer: buffer.clone(), offset, bytes: bytes as u64, padded: false };
        let (words, is_output) = (place.widened(4), |home| matches!(home, Home::Output(_)));
        let overlaps = |other: &Place| {
            other.buffer == *buffer
                && other.offset.max(offset) < (other.offset + other.bytes).min(offset + place.bytes)
        };
        let fault = if !place.allows(BufferUsages::STORAGE) {
            "its wgpu buffer lacks the STORAGE usage"
        } else if words.offset + words.bytes > buffer.size() {
            "the size of its wgpu buffer must be a multiple of 4"
        } else if earlier
            .iter()
            .any(|other| (is_output(home) || is_output(other.home)) && overlaps(&other.place))
        {
            "it overlaps another argument in its wgpu buffer"
        } else {
            return Ok(Loan { home, place });
        };
        Err(Error::argument(fault))
    }
}

pub(super) struct Loans {
    ports: Vec<Port>,
    /// Each place that the run has changed, and what it was.
    replaced: Vec<(BufferId, Option<Place>)>,
    /// Each output that is made on the host, and where it is to go.
    owed: Vec<(BufferId, Place)>,
    open: Vec<wgpu::Buffer>,
}

/// The buffer of an input or an output.
struct Port {
    buffer: BufferId,
    needs_host: bool,
    /// Its copies on the GPU.
    mirrors: Vec<BufferId>,
    on_host: Option<Pages>,
}

impl Loans {
    pub fn new(frame: &Frame, gpus: usize) -> Loans {
        let (buffers, phase) = (&frame.plan().schedule().buffers, frame.phase());
        let mut ports: Vec<Option<Port>> = (0..)
            .zip(buffers)
            .map(|(buffer, described)| {
                let is_port = matches!(described.home, Home::Input(_) | Home::Output(_));
                is_port.then(|| Port { buffer, needs_host: gpus > 1, mirrors: Vec::new(), on_host: None })
            })
            .collect();
        for action in &phase.actions {
            let used = phase.buffers(action);
            for (at, &buffer) in used.iter().enumerate() {
                let Some(port) = &mut ports[buffer as usize] else { continue };
                match action {
                    Action::Move { mirrors: true, .. } if !port.mirrors.contains(&used[1 - at]) => {
                        port.mirrors.push(used[1 - at])
                    }
                    Action::Move { .. } | Action::Dispatch(_) => {}
                    _ => port.needs_host = true,
                }
            }
        }
        Loans {
            ports: ports.into_iter().flatten().collect(),
            replaced: Vec::new(),
            owed: Vec::new(),
            open: Vec::new(),
        }
    }

    pub fn are_open(&self) -> bool {
        !self.open.is_empty()
    }
}

impl Offload {
    /// Uses the application's buffers in the frame's next run, until they are [given back](Offload::give_back).
    pub(super) fn borrow(&mut self, frame: &Frame, loans: &[Loan]) -> Result<()> {
        let (buffers, gpu) = (&frame.plan().schedule().buffers, &self.gpus[0]);
        for port in &mut self.loans.ports {
            let tegula_plan::Buffer { home, bytes } = buffers[port.buffer as usize];
            let Some(Loan { place, .. }) = loans.iter().find(|loan| loan.home == home) else { continue };
            self.loans.open.push(place.buffer.clone());
            if !port.needs_host {
                let only_mirror = port.mirrors.first().filter(|_| port.mirrors.len() == 1);
                for &buffer in [&port.buffer].into_iter().chain(only_mirror) {
                    self.loans.replaced.push((buffer, self.places[buffer as usize].replace(place.clone())));
                }
                continue;
            }
            let pages = match &mut port.on_host {
                Some(pages) => pages,
                absent => absent.insert(Pages::reserve(bytes.max(place.bytes), "a copy of a GPU's buffer")?),
            };
            if (pages.len() as u64) < place.bytes {
                *pages = Pages::reserve(place.bytes, "a copy of a GPU's buffer")?;
            }
            frame.set_address(port.buffer, pages.at(0));
            if matches!(home, Home::Output(_)) {
                self.loans.owed.push((port.buffer, place.clone()));
                continue;
            }
            // SAFETY: the pages are that long, and no run is under way.
            let bytes = unsafe { std::slice::from_raw_parts_mut(pages.at(0), place.bytes as usize) };
            gpu.device.guard(|| lock(&gpu.session).commands.download(place, bytes, &|| None))?;
        }
        Ok(())
    }

    /// Fills the outputs that were made on the host, and waits until the GPU has shown that all are whole.
    pub(super) fn repay(&self, frame: &Frame, stop: Stop) -> Result<()> {
        if !self.loans.are_open() {
            return Ok(());
        }
        let commands = &mut lock(&self.gpus[0].session).commands;
        self.gpus[0].device.guard(|| {
            for (buffer, place) in &self.loans.owed {
                // SAFETY: the buffer is in a port's pages, which are that long, and the run's steps are over.
                let bytes =
                    unsafe { std::slice::from_raw_parts(frame.start_of(*buffer), place.bytes as usize) };
                commands.upload(bytes, place, stop)?;
            }
            // A lost device ends its submissions too, but maps nothing.
            let word = commands.spare(Spare::Progress, 4)?;
            commands.download(&word, &mut [0; 4], stop)
        })
    }

    pub(super) fn give_back(&mut self) {
        self.loans.replaced.drain(..).for_each(|(buffer, place)| self.places[buffer as usize] = place);
        self.loans.owed.clear();
        self.loans.open.drain(..).for_each(|buffer| lock(&self.gpus[0].session).commands.forget(&buffer));
    }
}
