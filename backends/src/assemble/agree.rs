//! Lets two schedules of one pipeline take turns on one state.

use std::collections::BTreeSet;

use tegula_plan::{Action, Buffer, BufferId, Home, Node, NodeId, Phase, Schedule, Size, SizeId, View};

/// Makes each state that one schedule replaces whole be replaced by the other too, which then starts
/// by copying it.
pub fn agree_on_states(a: &mut Schedule, b: &mut Schedule) {
    let replaced = |schedule: &Schedule| -> BTreeSet<u32> {
        let state =
            |buffer: &Buffer| if let Home::NextState(state) = buffer.home { Some(state) } else { None };
        schedule.buffers.iter().filter_map(state).collect()
    };
    let (by_a, by_b) = (replaced(a), replaced(b));
    by_a.difference(&by_b).for_each(|&state| replace_whole(b, state));
    by_b.difference(&by_a).for_each(|&state| replace_whole(a, state));
}

fn replace_whole(schedule: &mut Schedule, state: u32) {
    let updated = schedule.buffers.iter().position(|buffer| buffer.home == Home::State(state));
    let updated = updated.expect("each state has a buffer");
    let old = schedule.buffers[updated];
    schedule.buffers[updated].home = Home::NextState(state);
    schedule.buffers.push(old);

    let offset = schedule.sizes.len() as SizeId;
    schedule.sizes.extend([Size::from(0), Size::from(old.bytes as i64)]);
    let whole = |buffer: usize| View { buffer: buffer as BufferId, offset, bytes: offset + 1 };
    begin_with(
        &mut schedule.main,
        Action::Copy { from: whole(schedule.buffers.len() - 1), to: whole(updated) },
    );
}

/// Makes `action` node 1, for which all others wait.
fn begin_with(phase: &mut Phase, action: Action) {
    let shift = |node: &mut NodeId| *node += 1;
    phase.next.iter_mut().for_each(shift);
    phase.nodes.iter_mut().flat_map(|node| &mut node.after).for_each(shift);
    for repeat in &mut phase.loops {
        [&mut repeat.node, &mut repeat.body].into_iter().chain(&mut repeat.test).for_each(shift);
    }
    for action in &mut phase.actions {
        match action {
            Action::Call { fallback, .. } => fallback.iter_mut().for_each(shift),
            Action::When { then, otherwise, .. } => [then, otherwise].into_iter().for_each(shift),
            Action::End(owner) => shift(owner),
            _ => {}
        }
    }
    phase.actions.insert(1, action);
    phase.nodes.insert(1, Node { after: vec![0], priority: i32::MAX, ..phase.nodes[0].clone() });
    phase.next.insert(0, 1);
}
