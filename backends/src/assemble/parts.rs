//! Cuts the schedule of a split plan into the part that each rank runs.
//!
//! A part has the steps of the rank's devices. A transfer between ranks becomes two calls of tasks that
//! the runtime supplies: one sends, and does not wait; the other waits for the message. Every part keeps
//! those calls in the schedule's order, so no two ranks can wait for each other.

use tegula_ir::graph::{Graph, Type};
use tegula_ir::kernel::Kernels;
use tegula_ir::machine::Machine;
use tegula_ir::scalar::Elem;
use tegula_ir::schedule::{Action, Call, Operand, Schedule, Step, View};
use tegula_ir::target::Isa;
use tegula_plan as plan;

/// A section for each rank up to the last that has a step. `code` is as for [`section`](super::section).
pub fn parts(
    graph: &Graph,
    machine: &Machine,
    schedule: &Schedule,
    kernels: &Kernels,
    code: &[Vec<u8>],
    isa: Isa,
) -> Vec<plan::Section> {
    let part = |rank: u32| {
        let (own, ids) = part_of(schedule, machine, rank);
        let mut section = super::section(graph, machine, &own, kernels, code, Vec::new(), isa);
        let plan::Schedule { devices, main, .. } = &mut section.schedule;
        main.nodes
            .iter_mut()
            .filter_map(|node| node.step.as_mut())
            .for_each(|step| *step = ids[*step as usize]);
        // The runtime deals its threads to the workers of every CPU, which must be this rank's alone.
        let cpu = machine.devices.iter().find(|(_, device)| device.is_cpu() && device.rank == rank);
        let cpu = cpu.map_or(machine.host_cpu(), |(id, _)| id);
        let others = machine.devices.iter().filter(|&(id, device)| device.rank != rank && id != cpu);
        for other in others.map(|(id, _)| id.as_u32()) {
            devices[other as usize].kind = "remote".into();
            main.nodes
                .iter_mut()
                .filter(|node| node.device == other)
                .for_each(|node| node.device = cpu.as_u32());
        }
        plan::Section { rank: Some(rank), predicted_ns: schedule.main.block.makespan_ns(), ..section }
    };
    (0..=schedule.last_rank(machine)).map(part).collect()
}

/// One rank's steps, and for each of those and the ones nested in them, its id in the whole schedule.
fn part_of(whole: &Schedule, machine: &Machine, rank: u32) -> (Schedule, Vec<u32>) {
    let mut part = whole.clone();
    for (memory, bytes) in machine.memories.keys().zip(&mut part.main.arenas) {
        *bytes *= u64::from(machine.rank_of(memory) == rank);
    }
    part.undo_bytes *= u64::from(rank == 0);
    let (mut ids, mut next_id, mut last_message) = (Vec::new(), 0, None);
    // For each step, the last of this rank's that it is or waits for.
    let mut reaches: Vec<Vec<u32>> = Vec::new();
    for (at, mut step) in std::mem::take(&mut part.main.block.steps).into_iter().enumerate() {
        let first_id = next_id;
        next_id += 1;
        step.action.blocks().into_iter().for_each(|block| block.walk(&mut |_| next_id += 1));
        step.after = step.after.iter().flat_map(|&earlier| &reaches[earlier as usize]).copied().collect();
        let own = part.main.block.steps.len() as u32;
        let is_own = match &step.action {
            Action::Transfer { from, to, .. } => {
                let ends = [from, to].map(|view| machine.rank_of(whole.buffers[view.buffer].memory));
                if ends[0] != ends[1] && ends.contains(&rank) {
                    step.action = message(&step, at as u32, ends, rank);
                    step.after.extend(last_message.replace(own));
                }
                ends.contains(&rank)
            }
            _ => machine.devices[step.device].rank == rank,
        };
        step.after.sort_unstable();
        step.after.dedup();
        reaches.push(if is_own { vec![own] } else { step.after.clone() });
        if is_own {
            ids.extend(first_id..next_id);
            part.main.block.steps.push(step);
        }
    }
    (part, ids)
}

/// One end of a transfer between two ranks. Both ends have one site, which no call of the source has.
fn message(transfer: &Step, position: u32, [sender, receiver]: [u32; 2], rank: u32) -> Action {
    let Action::Transfer { from, to, .. } = &transfer.action else {
        unreachable!("only a transfer is a message")
    };
    let bytes = |view: &View| {
        let ty = Type { elem: Elem::U8, shape: vec![view.bytes.clone()] };
        vec![Operand { name: "bytes".into(), ty, view: view.clone() }]
    };
    let (task, args, results) = match rank == sender {
        true => (format!("collective.send.{receiver}"), bytes(from), Vec::new()),
        false => (format!("collective.receive.{sender}"), Vec::new(), bytes(to)),
    };
    Action::Call(Box::new(Call {
        task: task.into(),
        site: u32::MAX - position,
        args,
        results,
        fallback: None,
    }))
}
