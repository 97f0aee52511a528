//! Planning for a machine that has devices of other ranks.

use tegula_ir::graph::{Body, Graph};
use tegula_ir::machine::{Device, Machine};
use tegula_ir::target::Isa;
use tegula_lang::Diagnostic;
use tegula_passes::schedule::{Devices, Options};

use crate::Result;
use crate::passes::{Planned, within_memory};

/// A plan that is split among ranks, with a schedule for rank 0 alone as its fallback, unless rank 0 does
/// better by itself. A split plan uses no GPU.
pub fn plan(graph: Graph, machine: Machine, isa: Isa, options: &Options) -> Result<Planned> {
    let (local, on_cpus) =
        (machine.only(|device| device.rank == 0), Options { devices: Devices::Cpu, ..*options });
    let split = within_memory(graph.clone(), machine.only(|device| !device.is_gpu()), isa, &on_cpus);
    let is_split = |planned: &Planned| planned.schedule.last_rank(&planned.machine) > 0;
    let may_use_gpu = options.devices != Devices::Cpu && local.devices.values().any(Device::is_gpu);
    let is_asked = names_a_server(&graph.main, &machine) && split.as_ref().is_ok_and(is_split);
    let own =
        (may_use_gpu && !is_asked).then(|| within_memory(graph.clone(), local.clone(), isa, options).ok());
    let time = |planned: &Planned| planned.schedule.main.block.makespan_ns();
    let mut planned = match (split, own.flatten()) {
        (Ok(split), Some(own))
            if is_split(&split) && time(&split) < time(&own) && options.devices != Devices::Gpu =>
        {
            split
        }
        (_, Some(own)) => own,
        (split, None) => split?,
    };
    if is_split(&planned) {
        let mut fallback = within_memory(graph, local, isa, &Options { standby: true, ..on_cpus })?;
        planned.warnings.list.append(&mut fallback.warnings.list);
        planned.fallback = Some(Box::new(fallback));
    }
    for Device { name, rank, .. } in
        machine.devices.values().filter(|device| device.is_gpu() && device.rank > 0)
    {
        let message =
            format!("the GPU `{name}` belongs to rank {rank}, and only a GPU of rank 0 can be used");
        planned.warnings.list.push(Diagnostic::warning(None, message));
    }
    Ok(planned)
}

/// Whether an `@on` can mean only devices of other ranks.
fn names_a_server(body: &Body, machine: &Machine) -> bool {
    let is_remote = |on: &str| {
        machine.devices.values().filter(|device| device.answers_to(on)).map(|device| device.rank).min()
            > Some(0)
    };
    body.nodes.iter().any(|node| node.attrs.on.as_ref().is_some_and(|(on, _)| is_remote(on)))
}
