//! Puts a schedule and its kernels' machine code into the form that the runtime loads.

mod agree;
mod parts;
mod phase;
mod residence;
mod signature;

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use tegula_ir::graph::Graph;
use tegula_ir::kernel::Kernels;
use tegula_ir::machine::Machine;
use tegula_ir::schedule::{Role, Schedule};
use tegula_ir::target::Isa;
use tegula_plan as plan;

pub use agree::agree_on_states;
pub use parts::parts;
use phase::{Assembler, Tables};
pub use signature::{elem, signature, size};

const _: () = assert!(plan::ALIGNMENT.is_multiple_of(crate::cpu::CODE_ALIGNMENT));

/// One schedule's part of a plan. `code` holds the machine code of each of `kernels`, and `gpu_kernels`
/// the shaders of each kernel for a GPU.
pub fn section(
    graph: &Graph,
    machine: &Machine,
    schedule: &Schedule,
    kernels: &Kernels,
    code: &[Vec<u8>],
    gpu_kernels: Vec<plan::gpu::Kernel>,
    isa: Isa,
) -> plan::Section {
    let mut linked = Vec::new();
    let mut known = FxHashMap::default();
    let entries: Vec<u64> =
        code.iter().map(|code| *known.entry(code).or_insert_with(|| append(&mut linked, code))).collect();

    let mut tables = Tables::default();
    let [prepare, init, mut main] = [&schedule.prepare, &schedule.init, &schedule.main].map(|phase| {
        let arena_bytes = phase.arenas.iter().map(|&bytes| aligned(bytes)).sum();
        Assembler::new(graph, machine, kernels, &entries, &mut tables).phase(&phase.block, arena_bytes)
    });
    main.undo_bytes = schedule.undo_bytes;

    let Placed { buffers, constants, prepared_bytes } = place_buffers(schedule);
    let device = |device: &tegula_ir::machine::Device| plan::Device {
        name: device.name.clone(),
        kind: device.kind.clone(),
        workers: device.workers,
        memory: machine.memories[device.memory].name.clone(),
        adapter: device.adapter.clone(),
    };
    let on_gpu = main.actions.iter().any(|action| matches!(action, plan::Action::Dispatch(_)));
    let mut section = plan::Section {
        on_gpu,
        rank: None,
        isa: match isa {
            Isa::Sse42 => plan::Isa::Sse42,
            Isa::Avx2 => plan::Isa::Avx2,
            Isa::Avx512 => plan::Isa::Avx512,
            Isa::Aarch64 => plan::Isa::Aarch64,
        },
        code: linked,
        constants,
        predicted_ns: schedule.main.block.makespan_ns(),
        arena_bytes: main.arena_bytes,
        notes: Vec::new(),
        schedule: plan::Schedule {
            dims: signature::dims(graph),
            sizes: tables.sizes.into_iter().collect(),
            shapes: tables.shapes.into_iter().collect(),
            tasks: tables.tasks.into_iter().collect(),
            messages: tables.messages.into_iter().collect(),
            buffers,
            devices: machine.devices.values().map(device).collect(),
            gpu_code: if on_gpu { plan::encode_gpu_kernels(&gpu_kernels) } else { Vec::new() },
            prepared_bytes,
            prepare,
            init,
            main,
        },
    };
    if on_gpu {
        residence::settle(&mut section.schedule, schedule, machine);
    }
    section
}

struct Placed {
    buffers: Vec<plan::Buffer>,
    constants: Vec<u8>,
    prepared_bytes: u64,
}

/// Gives each buffer a home. A phase's arenas, one for each memory, lie end to end in the host's.
fn place_buffers(schedule: &Schedule) -> Placed {
    let mut arena_start = vec![0; schedule.buffers.len()];
    for phase in [&schedule.prepare, &schedule.init, &schedule.main] {
        let mut place = |buffer: tegula_ir::schedule::BufferId| {
            let before = phase.arenas.iter().take(schedule.buffers[buffer].memory.index());
            arena_start[buffer.index()] = before.map(|&bytes| aligned(bytes)).sum();
        };
        phase.block.walk(&mut |step| {
            step.action.reads().into_iter().chain(step.action.writes()).for_each(|view| place(view.buffer));
        });
    }

    let mut constants = Vec::new();
    let mut known = FxHashMap::default();
    let mut prepared_bytes = 0;
    let mut buffers = Vec::new();
    for (buffer, arena_start) in schedule.buffers.values().zip(arena_start) {
        let home = match &buffer.role {
            Role::Input(input) => plan::Home::Input(*input),
            Role::Output(output) => plan::Home::Output(*output),
            Role::State(state) => plan::Home::State(*state),
            Role::NextState(state) => plan::Home::NextState(*state),
            Role::Weight(weight) => plan::Home::Weight(*weight),
            Role::Constant(tensor) => plan::Home::Constant(
                *known.entry(&tensor.bytes).or_insert_with(|| append(&mut constants, &tensor.bytes)),
            ),
            Role::Prepared => {
                let offset = prepared_bytes;
                prepared_bytes += aligned(buffer.bytes);
                plan::Home::Prepared(offset)
            }
            Role::Temp { offset } => plan::Home::Temp(arena_start + offset),
        };
        buffers.push(plan::Buffer { home, bytes: buffer.bytes });
    }
    Placed { buffers, constants, prepared_bytes }
}

fn aligned(bytes: u64) -> u64 {
    bytes.next_multiple_of(plan::ALIGNMENT as u64)
}

/// Appends `bytes` at the next aligned offset, and gives that.
fn append(to: &mut Vec<u8>, bytes: &[u8]) -> u64 {
    let offset = aligned(to.len() as u64);
    to.resize(offset as usize, 0);
    to.extend_from_slice(bytes);
    offset
}
