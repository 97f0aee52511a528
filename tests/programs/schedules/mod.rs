//! Schedules: what they copy, where they put things, and that running them gives the right data.

mod attributes;
mod checker;
mod energy;
mod in_place;
mod redundancy;
mod reports;
mod search;
mod shuffles;
mod splitting;
mod task_graphs;

use fastrand::Rng;
use tegula_compiler::machine::resolve as target;
use tegula_compiler::{Planned, plan};
use tegula_ir::machine::{Device, Link, Machine, Memory};
use tegula_ir::schedule::{Action, Step};
use tegula_ir::target::Isa;
use tegula_passes::schedule::Options;

use crate::paths::elaborate;

fn try_planning(source: &str, machine: Machine, options: Options) -> Result<Planned, String> {
    let graph = elaborate(source, &Default::default()).unwrap_or_else(|errors| panic!("{errors}\n{source}"));
    let planned = plan(graph, machine, Isa::Avx2, &options).map_err(|error| error.to_string())?;
    // The compiler itself checks only in a debug build.
    tegula_passes::check::check(&planned.schedule, &planned.machine, &planned.graph.dims).unwrap();
    Ok(planned)
}

fn planned(source: &str, name: &str) -> Planned {
    try_planning(source, target(name).unwrap(), Options::default()).unwrap()
}

/// Every step of a run, nested ones too.
fn steps(planned: &Planned) -> Vec<&Step> {
    let mut steps = Vec::new();
    planned.schedule.main.block.walk(&mut |step| steps.push(step));
    steps
}

/// The last step that calls the task, or computes the definition, called `name`.
fn step<'a>(planned: &'a Planned, name: &str) -> &'a Step {
    let is_it = |step: &&Step| match &step.action {
        Action::Call(call) => &*call.task == name,
        Action::Run(_) => step.names.iter().any(|computed| &**computed == name),
        _ => false,
    };
    steps(planned).into_iter().rfind(is_it).unwrap_or_else(|| panic!("no step is `{name}`"))
}

fn device<'a>(planned: &'a Planned, name: &str) -> &'a str {
    &planned.machine.devices[step(planned, name).device].name
}

/// Up to five devices, `p0` and so on, of any kind, in shared or separate memories.
fn random_machine(rng: &mut Rng) -> Machine {
    let mut machine = Machine::with_cpu("random", rng.u32(1..5));
    machine.devices.values_mut().for_each(|cpu| (cpu.name, cpu.wake_ns) = ("p0".into(), 1));
    for at in 1..rng.usize(1..6) {
        let mut memory = rng.choice(machine.memories.keys().collect::<Vec<_>>()).unwrap();
        if rng.u8(..4) > 0 {
            memory = machine.memories.push(Memory { name: format!("m{at}"), bytes: None });
            for other in machine.memories.keys().filter(|&other| other != memory) {
                if other == machine.host() || rng.bool() {
                    let (gb_per_s, latency_ns) = (f64::from(rng.u8(1..20)), rng.u64(..3) * 10);
                    machine.links.push(Link {
                        between: [other, memory],
                        gb_per_s,
                        latency_ns,
                        channels: rng.u32(..3),
                    });
                }
            }
        }
        let device = Device::new(&format!("p{at}"), ["gpu", "gpu", "cpu", "fpga"][rng.usize(..4)], memory);
        machine.devices.push(Device { workers: rng.u32(1..4), launch_ns: rng.u64(..100), ..device });
    }
    machine
}
