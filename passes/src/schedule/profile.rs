//! Ties the times that a trace measured to the tasks that they were measured for.
//!
//! Fusion does not depend on times, so a program has the same tasks with a profile and without. A task
//! is known by its names, and by how many of those names come before it in the program's order.

use rustc_hash::FxHashMap;
use tegula_ir::machine::{Device, Machine};
use tegula_ir::schedule::Action;

use super::Problem;
use super::task::Task;

/// Numbers the kernels and calls of each name, and gives each its times. Warns if none has any.
pub fn attach(tasks: &mut [Task], machine: &Machine) -> Option<Problem> {
    fn visit(tasks: &mut [Task], each: &mut impl FnMut(&mut Task)) {
        for task in tasks {
            each(task);
            task.bodies.iter_mut().for_each(|body| visit(body, each));
        }
    }
    let mut measured: FxHashMap<(&str, u32), Vec<(String, u64)>> = FxHashMap::default();
    for time in &machine.profile {
        measured.entry((&time.name, time.occurrence)).or_default().push((time.device.clone(), time.ns));
    }
    let (mut counts, mut used) = (FxHashMap::default(), false);
    visit(tasks, &mut |task| {
        if matches!(task.action, Action::Run(_) | Action::Call(_)) {
            let (name, count) = (task.names.join(", "), counts.entry(task.names.clone()).or_insert(0));
            task.occurrence = Some(*count);
            task.measured = measured.get(&(&name[..], *count)).cloned().unwrap_or_default();
            used |= machine.devices.values().any(|device| measured_ns(task, device).is_some());
            *count += 1;
        }
    });
    (!used && !machine.profile.is_empty()).then(|| Problem {
        span: None,
        message: format!("the profile times no step of this pipeline on any device of `{}`", machine.name),
        notes: Vec::new(),
    })
}

/// The time that all workers together spent on `task`, on a device of this one's name or else its kind.
pub fn measured_ns(task: &Task, device: &Device) -> Option<u64> {
    let on = |word: &str| task.measured.iter().find(|(name, _)| name == word).map(|&(_, ns)| ns);
    on(&device.name).or_else(|| on(&device.kind))
}
