//! One planned GPU's part in a run: its temporaries, and how a kernel is dispatched on them.

use std::ptr::NonNull;
use std::sync::Arc;

use tegula_plan::gpu::{Binding, Kernel, Pass, Source};
use tegula_plan::{Action, BufferId, Home, Launch};
use wgpu::BufferUsages;

use super::arena::{self, Place, WORKING, room};
use super::commands::{Commands, Spare, Work};
use super::device::{Device, Pipeline, Stop};
use super::mirror::Mirrors;
use super::program::Program;
use super::stamps::Stamps;
use crate::error::Result;
use crate::frame::Frame;

/// Where memory is shared, a buffer of this length is mapped, and a shorter one is cheaper to stage.
const LEAST_MAPPED: u64 = 64 << 10;

/// The most rounds between two looks at whether a loop has ended.
pub(super) const LONGEST_BATCH: u64 = 256;

/// Where a view's bytes are.
pub(super) enum Operand {
    /// The schedule lets nothing else write to them during the step, nor read those that it writes.
    Host(NonNull<[u8]>),
    Gpu(Place),
}

pub(super) struct Session {
    pub commands: Commands,
    pub stamps: Stamps,
    pub program: Arc<Program>,
}

impl Session {
    /// Also sets the place of each buffer that lies on the planned device.
    pub fn new(
        frame: &Frame,
        device: &Arc<Device>,
        planned: u32,
        mirrors: &Mirrors,
        places: &mut [Option<Place>],
    ) -> Result<Session> {
        let program = frame.plan().0.programs.get(frame, device, planned)?;
        program.residents.iter().for_each(|(id, place)| places[*id as usize] = Some(place.clone()));

        let buffers = &frame.plan().schedule().buffers;
        let mut is_moved = vec![false; buffers.len()];
        for action in &frame.phase().actions {
            if let Action::Move { from, to, mirrors: true } = action {
                (is_moved[from.buffer as usize], is_moved[to.buffer as usize]) = (true, true);
            }
        }
        let (mut ids, mut ranges): (Vec<BufferId>, Vec<_>) = Default::default();
        for (id, buffer) in (0..).zip(buffers) {
            match buffer.home {
                Home::Gpu { device, .. } if device != planned => {}
                Home::Gpu { .. }
                    if device.shares_memory && is_moved[id as usize] && buffer.bytes >= LEAST_MAPPED =>
                {
                    let usage = WORKING | BufferUsages::MAP_READ | BufferUsages::MAP_WRITE;
                    places[id as usize] = Some(Place::new(device, "temporaries", buffer.bytes, usage)?);
                }
                Home::Gpu { .. } if mirrors.keeps(id) => {
                    places[id as usize] = Some(Place::new(device, "a state", buffer.bytes, WORKING)?);
                }
                Home::Gpu { offset, .. } => {
                    ids.push(id);
                    ranges.push((offset, buffer.bytes));
                }
                _ => {}
            }
        }
        for (id, place) in ids.into_iter().zip(arena::allocate(device, "temporaries", &ranges)?) {
            places[id as usize] = Some(place);
        }
        Ok(Session { commands: Commands::new(device)?, stamps: Stamps::default(), program })
    }
}

/// A kernel in one run.
pub(super) struct Running<'a> {
    pub launch: &'a Launch,
    pub kernel: &'a Kernel,
    pub pipelines: &'a [Option<Pipeline>],
    pub dims: &'a [i64],
    pub predicted_ns: f64,
    pub stop: Stop<'a>,
}

impl Running<'_> {
    /// Records it. An operand that cannot be bound where it is goes through a spare buffer.
    pub fn record(&self, commands: &mut Commands, operands: &[Operand]) -> Result<()> {
        let (stop, args) = (self.stop, self.launch.args as usize);
        let mut slots = Vec::with_capacity(operands.len());
        for (slot, operand) in operands.iter().enumerate() {
            let is_read = slot < args || self.launch.updates;
            slots.push(match operand {
                Operand::Gpu(place) if can_bind(&commands.device, place, slot >= args) => place.clone(),
                Operand::Gpu(place) => {
                    let spare = commands.spare(Spare::Slot(slot), place.bytes)?;
                    if is_read {
                        commands.copy(place, &spare, stop)?;
                    }
                    spare
                }
                Operand::Host(bytes) => {
                    let spare = commands.spare(Spare::Slot(slot), bytes.len() as u64)?;
                    if is_read {
                        // SAFETY: see `Operand::Host`.
                        commands.upload(unsafe { bytes.as_ref() }, &spare, stop)?;
                    }
                    spare
                }
            });
        }
        let scratch =
            (0..).zip(&self.kernel.scratch).map(|(at, &bytes)| commands.spare(Spare::Scratch(at), bytes));
        let scratch = scratch.collect::<Result<Vec<_>>>()?;

        let workgroups = |pass: &Pass| {
            let each: f64 =
                pass.dispatches.iter().map(|dispatch| dispatch.workgroups.eval(self.dims) as f64).sum();
            each * pass.rounds.eval(self.dims) as f64
        };
        let workgroup_ns =
            self.predicted_ns / self.kernel.passes.iter().map(workgroups).sum::<f64>().max(1.0);
        for pass in &self.kernel.passes {
            self.pass(commands, pass, [&slots, &scratch], workgroup_ns)?;
        }

        for (operand, slot) in operands.iter().zip(&slots).skip(args) {
            match operand {
                Operand::Gpu(place) => commands.copy(slot, place, stop)?,
                // SAFETY: see `Operand::Host`.
                Operand::Host(bytes) => commands.download(slot, unsafe { &mut *bytes.as_ptr() }, stop)?,
            }
        }
        Ok(())
    }

    fn pass(
        &self,
        commands: &mut Commands,
        pass: &Pass,
        [slots, scratch]: [&[Place]; 2],
        workgroup_ns: f64,
    ) -> Result<()> {
        let bind = |binding: &Binding| {
            let whole = match binding.source {
                Source::Slot(slot) => &slots[slot as usize],
                Source::Scratch(at) => &scratch[at as usize],
            };
            let (offset, bytes) = match binding.window {
                None => (0, whole.bytes),
                Some(window) if window.offset < whole.bytes => {
                    (window.offset, window.bytes.min(whole.bytes - window.offset))
                }
                Some(_) => (0, 0),
            };
            Place { padded: false, ..whole.part(offset, room(bytes)) }
        };
        let prepare = |dispatch: &tegula_plan::gpu::Dispatch| {
            let bindings: Vec<Place> = dispatch.bindings.iter().map(bind).collect();
            let params: Vec<u32> = dispatch.params.iter().map(|param| param.eval(self.dims) as u32).collect();
            (bindings, params, dispatch.workgroups.eval(self.dims))
        };
        let prepared: Vec<_> = pass.dispatches.iter().map(prepare).collect();
        let unfinished = pass.unfinished.map(|at| scratch[at as usize].part(0, 4));
        let (rounds, mut next_look) = (pass.rounds.eval(self.dims), 1);
        for round in 0..rounds {
            let looks = unfinished.as_ref().filter(|_| round + 1 == next_look && round + 1 < rounds);
            unfinished.iter().for_each(|flag| commands.zero(flag));
            for (dispatch, (bindings, params, workgroups)) in pass.dispatches.iter().zip(&prepared) {
                dispatch.zeroed.iter().for_each(|&at| commands.zero(&scratch[at as usize]));
                let work = Work {
                    pipeline: self.pipelines[dispatch.shader as usize].as_ref().expect("its program has it"),
                    bindings,
                    round: [round, rounds].map(|count| count.min(u32::MAX.into()) as u32),
                    params,
                    workgroups: *workgroups,
                    predicted_ns: workgroup_ns * *workgroups as f64,
                };
                commands.dispatch(&work, self.stop)?;
            }
            if let Some(flag) = looks {
                let mut word = [0; 4];
                commands.download(flag, &mut word, self.stop)?;
                if word == [0; 4] {
                    break;
                }
                next_look += next_look.min(LONGEST_BATCH);
            }
        }
        Ok(())
    }
}

fn can_bind(device: &Device, place: &Place, is_written: bool) -> bool {
    place.offset.is_multiple_of(device.alignment())
        && place.offset + room(place.bytes) <= place.buffer.size()
        && (!is_written || place.owns_words())
}
