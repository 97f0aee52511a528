//! Decides which buffers of a plan lie on a GPU.
//!
//! A temporary does if only that GPU's steps and copies use it, whichever memory it was planned in. All
//! else stays on the host, where extern tasks, conditions and CPU kernels need it, and a GPU step that
//! uses it moves it there and back. What never changes is sent to a GPU once.

use rustc_hash::FxHashMap;
use tegula_ir::machine::{Machine, MemoryId};
use tegula_ir::schedule::Schedule as Planned;
use tegula_plan::{Action, Buffer, BufferId, Home, Loop, Phase, Schedule, View};

/// What uses a buffer.
#[derive(Clone, Copy, PartialEq)]
enum Users {
    None,
    Gpu(u32),
    Others,
}

impl Users {
    fn and(self, other: Users) -> Users {
        match (self, other) {
            (Users::None, only) | (only, Users::None) => only,
            _ if self == other => self,
            _ => Users::Others,
        }
    }
}

/// Moves buffers of `schedule`, which has them all on the host, to the GPUs that its kernels run on.
pub(super) fn settle(schedule: &mut Schedule, planned: &Planned, machine: &Machine) {
    let memories: Vec<MemoryId> = planned.buffers.values().map(|buffer| buffer.memory).collect();
    let gpus: Vec<bool> = machine.devices.values().map(|device| device.is_gpu()).collect();
    let gpu_of = |phase: &Phase, node: usize| Some(phase.nodes[node].device).filter(|&at| gpus[at as usize]);

    for at in 0..schedule.main.loops.len() {
        let main = &schedule.main;
        let gpu = gpu_of(main, main.loops[at].node as usize);
        let is_plain = |node: usize| match main.actions[node] {
            Action::Dispatch(_) | Action::Copy { .. } => gpu_of(main, node) == gpu,
            Action::Begin | Action::Tested { .. } | Action::Round(_) => true,
            _ => false,
        };
        schedule.main.loops[at].gpu = gpu.filter(|_| main.nested(main.loops[at].node).all(is_plain));
    }
    // A loop that touches the host's memory is left to the host, which may move more buffers there.
    let users = loop {
        let users = users(schedule, &gpu_of);
        let main = &schedule.main;
        let is_on = |buffer: BufferId, gpu: u32| match schedule.buffers[buffer as usize].home {
            Home::Temp(_) => users[buffer as usize] == Users::Gpu(gpu),
            home => is_fixed(home),
        };
        let strays = |repeat: &Loop| {
            let nested = main.nested(repeat.node).flat_map(|node| main.buffers(&main.actions[node]));
            let mut all = nested.chain(carried(repeat));
            repeat.gpu.is_some_and(|gpu| !all.all(|buffer| is_on(buffer, gpu)))
        };
        let strays: Vec<usize> = (0..main.loops.len()).filter(|&at| strays(&main.loops[at])).collect();
        if strays.is_empty() {
            break users;
        }
        strays.into_iter().for_each(|at| schedule.main.loops[at].gpu = None);
    };

    for (buffer, users) in schedule.buffers.iter_mut().zip(users) {
        if let (Home::Temp(offset), Users::Gpu(device)) = (buffer.home, users) {
            buffer.home = Home::Gpu { device, offset };
        }
    }
    keep_resident(schedule, &gpu_of);
    let on_gpu = |view: &View| schedule.buffers[view.buffer as usize].home.gpu().is_some();
    for action in &mut schedule.main.actions {
        if let Action::Copy { from, to } = *action
            && (on_gpu(&from) || on_gpu(&to))
        {
            let memory = |view: View| memories.get(view.buffer as usize);
            let mirrors = memory(from).zip(memory(to)).is_some_and(|(from, to)| from != to);
            *action = Action::Move { from, to, mirrors };
        }
    }
    shrink(schedule);
}

fn is_fixed(home: Home) -> bool {
    matches!(home, Home::Weight(_) | Home::Constant(_) | Home::Prepared(_))
}

/// A loop's counter, and the buffers that it exchanges.
fn carried(repeat: &Loop) -> impl Iterator<Item = BufferId> {
    repeat.swaps.iter().flat_map(|swap| [swap.current, swap.next]).chain([repeat.counter.buffer])
}

fn users(schedule: &Schedule, gpu_of: &impl Fn(&Phase, usize) -> Option<u32>) -> Vec<Users> {
    let main = &schedule.main;
    let mut users = vec![Users::None; schedule.buffers.len()];
    let mut note = |buffer: BufferId, user: Users| users[buffer as usize] = users[buffer as usize].and(user);
    for (node, action) in main.actions.iter().enumerate() {
        let of_loop = |repeat: u32| main.loops[repeat as usize].gpu.map_or(Users::Others, Users::Gpu);
        let user = match *action {
            Action::Dispatch(_) | Action::Copy { .. } => gpu_of(main, node).map_or(Users::None, Users::Gpu),
            Action::Tested { repeat, .. } => of_loop(repeat),
            Action::Repeat(repeat) => {
                let Loop { start, end, counter, .. } = &main.loops[repeat as usize];
                note(start.buffer, Users::Others);
                note(end.buffer, Users::Others);
                note(counter.buffer, of_loop(repeat));
                continue;
            }
            _ => Users::Others,
        };
        main.buffers(action).into_iter().for_each(|buffer| note(buffer, user));
    }
    // Buffers that exchange addresses lie in one memory.
    let is_temp = |buffer: usize| matches!(schedule.buffers[buffer].home, Home::Temp(_));
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for swap in main.loops.iter().flat_map(|repeat| &repeat.swaps) {
            let (a, b) = (swap.current as usize, swap.next as usize);
            let both = if is_temp(a) && is_temp(b) { users[a].and(users[b]) } else { Users::Others };
            changed |= (users[a], users[b]) != (both, both);
            (users[a], users[b]) = (both, both);
        }
    }
    users
}

/// Gives the steps of each GPU their own copy of the weights and constants that they read.
fn keep_resident(schedule: &mut Schedule, gpu_of: &impl Fn(&Phase, usize) -> Option<u32>) {
    let originals = originals(schedule);
    let mut copies = FxHashMap::default();
    for node in 0..schedule.main.actions.len() {
        let Some(device) = gpu_of(&schedule.main, node) else { continue };
        let views = match &mut schedule.main.actions[node] {
            Action::Dispatch(launch) => &mut launch.buffers[..],
            Action::Copy { from, .. } => std::slice::from_mut(from),
            _ => continue,
        };
        for view in views {
            let from = originals.get(&view.buffer).copied().unwrap_or(view.buffer);
            let Buffer { home, bytes } = schedule.buffers[from as usize];
            if is_fixed(home) {
                view.buffer = *copies.entry((from, device)).or_insert_with(|| {
                    schedule.buffers.push(Buffer { home: Home::Resident { device, from }, bytes });
                    schedule.buffers.len() as BufferId - 1
                });
            }
        }
    }
    // What `prepare` sent to another memory is the same bytes, so the host's steps read the original.
    for (&copy, &original) in &originals {
        schedule.buffers[copy as usize].home = schedule.buffers[original as usize].home;
    }
    for action in &mut schedule.prepare.actions {
        if matches!(action, Action::Copy { to, .. } if originals.contains_key(&to.buffer)) {
            *action = Action::Nothing;
        }
    }
}

/// For each buffer that `prepare` fills by a transfer, its source. Only transfers have no workers.
fn originals(schedule: &Schedule) -> FxHashMap<BufferId, BufferId> {
    let steps = schedule.prepare.actions.iter().zip(&schedule.prepare.nodes);
    let transfers = steps.filter_map(|(action, node)| match action {
        Action::Copy { from, to } if node.workers.is_empty() => Some((to.buffer, from.buffer)),
        _ => None,
    });
    transfers.collect()
}

/// Takes from the host's memories the room of what has left them.
fn shrink(schedule: &mut Schedule) {
    let main = &schedule.main;
    let used = main.actions.iter().flat_map(|action| main.buffers(action));
    let temp_end = |buffer: BufferId| match schedule.buffers[buffer as usize] {
        Buffer { home: Home::Temp(offset), bytes } => super::aligned(offset + bytes),
        _ => 0,
    };
    schedule.main.arena_bytes = used.map(temp_end).max().unwrap_or(0);
    let prepared_end = |buffer: &Buffer| match buffer.home {
        Home::Prepared(offset) => super::aligned(offset + buffer.bytes),
        _ => 0,
    };
    schedule.prepared_bytes = schedule.buffers.iter().map(prepared_end).max().unwrap_or(0);
}
