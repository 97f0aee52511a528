//! Which devices may run a task, by what they can do and by what its attributes ask.

use std::ops::Range;

use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};
use tegula_ir::attrs::Attrs;
use tegula_ir::graph::Span;
use tegula_ir::machine::{Device, DeviceId, Machine};
use tegula_ir::schedule::{Action, Code, Run};

use super::cost::LONGEST_NS;
use super::task::{Replica, Task};
use super::{Devices, Problem};

pub type DeviceList = SmallVec<[DeviceId; 4]>;

/// Why a kernel that a GPU could have run is made for the CPU.
pub const NO_SOONER: &str = "the plan would be no better with it on a GPU";

/// Whether `@on` and `@requires` allow `device`.
pub fn is_asked(attrs: &Attrs, device: &Device) -> bool {
    attrs.on.as_ref().is_none_or(|(on, _)| device.answers_to(on))
        && attrs.requires.iter().all(|feature| device.features.contains(feature))
}

/// The time that `@cost` gives for `device`, by its name or else by its kind.
pub fn stated_ns(attrs: &Attrs, device: &Device) -> Option<u64> {
    let times = &attrs.cost.as_ref()?.times;
    let named = |word: &str| times.iter().find(|(name, _)| name == word).map(|&(_, ns)| ns);
    named(&device.name).or_else(|| named(&device.kind))
}

/// The devices for a task that is no branch or loop, CPUs first. There is always one.
pub fn allowed(task: &Task, machine: &Machine, kernels: Devices) -> DeviceList {
    if task.host_only {
        return smallvec![machine.host_cpu()];
    }
    let attrs = &*task.attrs;
    let call = matches!(task.action, Action::Call(_));
    let able = |device: &Device| match &attrs.cost {
        Some(_) if call => stated_ns(attrs, device).is_some(),
        None if call => device.is_cpu() || attrs.on.is_some() || !attrs.requires.is_empty(),
        _ => device.is_cpu() || (device.is_gpu() && kernels != Devices::Cpu && task.cpu_only.is_none()),
    };
    let those = |keep: &dyn Fn(&Device) -> bool| -> DeviceList {
        machine.devices.iter().filter(|(_, device)| keep(device)).map(|(id, _)| id).collect()
    };
    let mut list = those(&|device| able(device) && is_asked(attrs, device));
    if list.is_empty() {
        list = those(&Device::is_cpu);
    }
    let is_gpu = |device: &DeviceId| machine.devices[*device].is_gpu();
    if matches!(task.action, Action::Run(Run { kernel: Code::Gpu(_), .. })) && list.iter().any(is_gpu) {
        list.retain(|device| is_gpu(device));
    }
    list.sort_by_key(|&device| !machine.devices[device].is_cpu());
    list
}

/// Whether a task may go to the rank of `device`. Rank 0 keeps all that steers a run or is inside a branch
/// or a loop, and each extern call that does not ask for the device, since it may have effects.
pub fn may_travel(task: &Task, device: &Device, is_outermost: bool) -> bool {
    let costs = task.attrs.cost.iter().flat_map(|cost| &cost.times).map(|time| &time.0);
    let mut words = costs.chain(task.attrs.on.iter().map(|on| &on.0));
    let is_free = match task.action {
        Action::Run(_) | Action::Copy { .. } => true,
        Action::Call(_) => !device.is_cpu() || words.any(|word| *word == device.name),
        _ => false,
    };
    device.rank == 0 || is_outermost && is_free
}

/// The device and the workers for one copy of a `@redundant` task. The copies are dealt to those of
/// `allowed` that are of the first one's kind, and each device's workers to its copies.
pub fn seat(replica: Replica, allowed: &DeviceList, machine: &Machine) -> (DeviceId, Range<u32>) {
    let kind = |device: &DeviceId| &machine.devices[*device].kind;
    let alike: DeviceList =
        allowed.iter().copied().filter(|device| kind(device) == kind(&allowed[0])).collect();
    let (index, count, devices) = (u32::from(replica.index), u32::from(replica.count), alike.len() as u32);
    let device = alike[(index % devices) as usize];
    let workers = machine.devices[device].workers;
    let each = (workers / (count - index % devices).div_ceil(devices)).max(1);
    let first = index / devices * each % workers;
    (device, first..first + each)
}

/// Warnings about attributes that `machine` cannot honour, each once.
pub fn review(tasks: &[Task], machine: &Machine) -> Result<Vec<Problem>, Problem> {
    fn gather<'a>(tasks: &'a [Task], in_call: bool, all: &mut Vec<(&'a Task, bool)>) {
        for task in tasks {
            all.push((task, in_call));
            let in_call = in_call || matches!(task.action, Action::Call(_));
            task.bodies.iter().for_each(|body| gather(body, in_call, all));
        }
    }
    let mut all = Vec::new();
    gather(tasks, false, &mut all);
    let names: Vec<&str> = machine.devices.values().map(|device| device.name.as_str()).collect();
    let known = |word: &str| machine.devices.values().any(|device| device.answers_to(word));
    let (mut warnings, mut seen) = (Vec::new(), FxHashSet::default());
    let mut warn = |span: Span, message: String| {
        if seen.insert((span, message.clone())) {
            let notes = vec![format!("the devices of `{}`: {}", machine.name, names.join(", "))];
            warnings.push(Problem { span: Some(span), message, notes });
        }
    };
    let absent = |word: &str| format!("the target has no device named `{word}` or of that kind");
    let computes =
        |word: &str| machine.devices.values().any(|device| device.answers_to(word) && device.runs_kernels());
    for (task, in_call) in all {
        match &task.attrs.on {
            Some((on, span)) if !known(on) => warn(*span, format!("{}, so the CPU takes this", absent(on))),
            Some((on, span)) if matches!(task.action, Action::Run(_)) && !in_call && !computes(on) => {
                warn(*span, format!("`{on}` runs only extern tasks, so the CPU takes this"));
            }
            _ => {}
        }
        let Some(cost) = &task.attrs.cost else { continue };
        for (word, ns) in &cost.times {
            if *ns > LONGEST_NS {
                let message = format!("a cost may be at most {}s", LONGEST_NS / 1_000_000_000);
                return Err(Problem { span: Some(cost.span), message, notes: Vec::new() });
            } else if !known(word) {
                warn(cost.span, format!("{}, so this cost is not used", absent(word)));
            }
        }
    }
    Ok(warnings)
}
