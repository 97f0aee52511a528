//! Which devices may run a task, by what they can do and by what its attributes ask.

use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};
use tegula_ir::attrs::Attrs;
use tegula_ir::machine::{Device, DeviceId, Machine};
use tegula_ir::schedule::Action;

use super::cost::LONGEST_NS;
use super::task::Task;
use super::{Devices, Problem};

pub type DeviceList = SmallVec<[DeviceId; 4]>;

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
    let asked = |device: &Device| {
        attrs.on.as_ref().is_none_or(|(on, _)| device.answers_to(on))
            && attrs.requires.iter().all(|feature| device.features.contains(feature))
    };
    let those = |keep: &dyn Fn(&Device) -> bool| -> DeviceList {
        machine.devices.iter().filter(|(_, device)| keep(device)).map(|(id, _)| id).collect()
    };
    let mut list = those(&|device| able(device) && asked(device));
    if list.is_empty() {
        list = those(&Device::is_cpu);
    }
    let is_gpu = |device: &DeviceId| machine.devices[*device].is_gpu();
    if kernels == Devices::Gpu && matches!(task.action, Action::Run(_)) && list.iter().any(is_gpu) {
        list.retain(|device| is_gpu(device));
    }
    list.sort_by_key(|&device| !machine.devices[device].is_cpu());
    list
}

/// Warnings about attributes that `machine` cannot honour, each once.
pub fn review(tasks: &[Task], machine: &Machine) -> Result<Vec<Problem>, Problem> {
    let mut all = Vec::new();
    tasks.iter().for_each(|task| task.walk(&mut |task| all.push(task)));
    let names: Vec<&str> = machine.devices.values().map(|device| device.name.as_str()).collect();
    let known = |word: &str| machine.devices.values().any(|device| device.answers_to(word));
    let (mut warnings, mut seen) = (Vec::new(), FxHashSet::default());
    let mut warn = |span, word: &String, effect: &str| {
        if seen.insert((span, word.clone())) {
            let message = format!(
                "the target `{}` has no device named `{word}` or of that kind, so {effect}",
                machine.name
            );
            warnings.push(Problem {
                span: Some(span),
                message,
                notes: vec![format!("its devices: {}", names.join(", "))],
            });
        }
    };
    for task in all {
        if let Some((on, span)) = task.attrs.on.as_ref().filter(|(on, _)| !known(on)) {
            warn(*span, on, "the CPU takes this");
        }
        let Some(cost) = &task.attrs.cost else { continue };
        for (word, ns) in &cost.times {
            if *ns > LONGEST_NS {
                let message = format!("a cost may be at most {}s", LONGEST_NS / 1_000_000_000);
                return Err(Problem { span: Some(cost.span), message, notes: Vec::new() });
            } else if !known(word) {
                warn(cost.span, word, "this cost is not used");
            }
        }
    }
    Ok(warnings)
}
