//! The slower ways to run a task, and the energy that each way takes.

use tegula_ir::machine::{DeviceId, Level, Machine};
use tegula_ir::schedule::Action;

use super::Problem;
use super::cost::LONGEST_NS;
use super::modes::{MOST_VARIANTS, Variant};
use super::task::Task;

/// Adds, after a task's variants, each of them at each of its device's slower levels.
pub fn add_levels(task: &Task, variants: &mut Vec<Variant>, machine: &Machine) {
    for at in 0..variants.len() {
        let device = variants[at].mode.device;
        for &level in &machine.devices[device].levels {
            let mut variant = variants[at].clone();
            slow(task, &mut variant, device, level);
            variants.push(variant);
        }
    }
    variants.truncate(MOST_VARIANTS);
}

/// A branch or a loop takes the steps that it has on `device` to its level. Its time is then a bound.
fn slow(task: &Task, variant: &mut Variant, device: DeviceId, level: Level) {
    if variant.mode.device != device {
        return;
    }
    variant.level = Some(level);
    variant.mode.ns = ((variant.mode.ns as f64 / level.speed).ceil() as u64).min(LONGEST_NS);
    if !matches!(task.action, Action::Call(_)) {
        for (tasks, body) in task.bodies.iter().zip(&mut variant.bodies) {
            body.order.iter_mut().for_each(|(at, nested)| slow(&tasks[*at], nested, device, level));
        }
    }
}

/// At its worst, as its time is.
pub fn joules(task: &Task, variant: &Variant, machine: &Machine) -> f64 {
    let bodies = task.bodies.iter().zip(&variant.bodies).map(|(tasks, body)| {
        body.order.iter().map(|(at, nested)| joules(&tasks[*at], nested, machine)).sum::<f64>()
    });
    let mode = variant.mode;
    task.action
        .joules(bodies)
        .unwrap_or_else(|| machine.devices[mode.device].joules(variant.level, mode.workers, mode.ns))
}

/// A warning if some device's energy is unknown.
pub fn review(machine: &Machine) -> Option<Problem> {
    let unknown = machine.devices.values().filter(|device| device.watts.is_none());
    let names: Vec<String> = unknown.map(|device| format!("`{}`", device.name)).collect();
    let message = match names.len() {
        0 => return None,
        all if all == machine.devices.len() => {
            format!("no device of `{}` lists `watts`, so the schedule is the fastest", machine.name)
        }
        _ => format!(
            "`{}` lists no `watts` for {}, so work there counts as free",
            machine.name,
            names.join(", ")
        ),
    };
    Some(Problem { span: None, message, notes: Vec::new() })
}
