//! What a plan keeps on a GPU for all of its instances: compiled shaders, weights and constants.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tegula_plan::{Action, BufferId, Home};

use super::arena::{self, Place};
use super::commands::Commands;
use super::device::{Device, Pipeline};
use super::lock;
use crate::error::Result;
use crate::frame::Frame;

pub(super) struct Program {
    device: Arc<Device>,
    /// The index of the planned device that it stands for.
    planned: u32,
    /// For each of the plan's kernels and each of its shaders, if this device dispatches it.
    pub pipelines: Vec<Vec<Option<Pipeline>>>,
    pub residents: Vec<(BufferId, Place)>,
}

/// The programs of a plan that some instance is using.
#[derive(Default)]
pub(crate) struct Programs(Mutex<Vec<Weak<Program>>>);

impl Programs {
    pub(super) fn get(&self, frame: &Frame, device: &Arc<Device>, planned: u32) -> Result<Arc<Program>> {
        let mut known = lock(&self.0);
        known.retain(|program| program.strong_count() > 0);
        let is_it =
            |program: &Arc<Program>| Arc::ptr_eq(&program.device, device) && program.planned == planned;
        if let Some(program) = known.iter().filter_map(Weak::upgrade).find(is_it) {
            return Ok(program);
        }
        // Guarded alone, so that a program with a fault in it is never shared.
        let program = Arc::new(device.guard(|| {
            let residents = residents(frame, device, planned)?;
            Ok(Program {
                device: device.clone(),
                planned,
                pipelines: pipelines(frame, device, planned),
                residents,
            })
        })?);
        known.push(Arc::downgrade(&program));
        Ok(program)
    }
}

fn pipelines(frame: &Frame, device: &Device, planned: u32) -> Vec<Vec<Option<Pipeline>>> {
    let (phase, kernels) = (frame.phase(), &frame.plan().0.parts.gpu_kernels);
    let has_subgroups = device.gpu.features().contains(wgpu::Features::SUBGROUP);
    let mut pipelines: Vec<_> = kernels.iter().map(|kernel| vec![None; kernel.shaders.len()]).collect();
    let mut known = HashMap::new();
    for (action, _) in phase.actions.iter().zip(&phase.nodes).filter(|(_, node)| node.device == planned) {
        let Action::Dispatch(launch) = action else { continue };
        let kernel = &kernels[launch.kernel as usize];
        for dispatch in kernel.passes.iter().flat_map(|pass| &pass.dispatches) {
            let (shader, bindings) = (&kernel.shaders[dispatch.shader as usize], dispatch.bindings.len());
            let source = shader.with_subgroups.as_ref().filter(|_| has_subgroups).unwrap_or(&shader.source);
            pipelines[launch.kernel as usize][dispatch.shader as usize].get_or_insert_with(|| {
                known.entry((source, bindings)).or_insert_with(|| device.pipeline(source, bindings)).clone()
            });
        }
    }
    pipelines
}

fn residents(frame: &Frame, device: &Arc<Device>, planned: u32) -> Result<Vec<(BufferId, Place)>> {
    let (mut buffers, mut ranges, mut end) = (Vec::new(), Vec::new(), 0);
    for (id, buffer) in (0..).zip(&frame.plan().schedule().buffers) {
        if let Home::Resident { device, from } = buffer.home
            && device == planned
        {
            buffers.push((id, from));
            ranges.push((end, buffer.bytes));
            end += buffer.bytes.max(1);
        }
    }
    let places = arena::allocate(device, "weights", &ranges)?;
    // Commands of their own, so that their staging buffers are not kept.
    let mut commands = Commands::new(device)?;
    for (&(_, from), place) in buffers.iter().zip(&places) {
        // SAFETY: it is a weight, a constant or prepared, of this length, and never changes.
        let bytes = unsafe { std::slice::from_raw_parts(frame.start_of(from), place.bytes as usize) };
        commands.upload(bytes, place, &|| None)?;
    }
    commands.flush(&|| None)?;
    Ok(buffers.into_iter().map(|(id, _)| id).zip(places).collect())
}
