//! Gives steps their times and temporaries their offsets, and orders the steps that share bytes.
//!
//! A nested block is laid out first. All of its temporaries are then one piece, needed for as long as
//! the step around it runs.

mod pack;
mod reuse;
mod skyline;

use cranelift_entity::{EntityRef, PrimaryMap, SecondaryMap};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use tegula_ir::machine::{Machine, MemoryId};
use tegula_ir::schedule::{Block, Buffer, BufferId, Phase, Role};

use super::Effort;
use super::steps::Draft;
use super::timeline::{into_block, set_times, sort_by_start};
use super::workers::follow_data;
use pack::{Piece, pack};

const ALIGNMENT: u64 = 64;

/// WebGPU binds buffers only at multiples of this.
const GPU_ALIGNMENT: u64 = 256;

/// An edge that lets a buffer this small be reused costs more in lost freedom than it saves.
const SMALL_BYTES: u64 = 256;

/// When a temporary's bytes may go to another.
#[derive(Clone, Copy, PartialEq)]
pub enum Reuse {
    /// After their predicted last use, which delays nothing.
    WhenIdle,
    /// This many steps after their last use, as if steps ran one at a time. Steps wait as they must.
    InOrder { slack: u32 },
}

/// Bytes that one block lays out.
struct Tenant {
    memory: MemoryId,
    bytes: u64,
    /// The block's steps that use it, ascending.
    users: Vec<u32>,
    /// Its temporaries, whose offsets so far are relative to it.
    buffers: Vec<BufferId>,
}

/// A block with its own temporaries laid out.
struct Laid {
    block: Block,
    /// Those temporaries, and their extent, for each memory.
    arenas: Vec<(Vec<BufferId>, u64)>,
    /// How often it names each temporary that is also named outside it.
    shared: Vec<(BufferId, u32)>,
}

struct Layout<'a> {
    machine: &'a Machine,
    effort: Effort,
    reuse: Reuse,
    buffers: &'a mut PrimaryMap<BufferId, Buffer>,
    /// How often the phase names each buffer.
    mentions: SecondaryMap<BufferId, u32>,
}

pub fn lay_out(
    mut drafts: Vec<Draft>,
    buffers: &mut PrimaryMap<BufferId, Buffer>,
    machine: &Machine,
    effort: Effort,
    reuse: Reuse,
    lower_bound_ns: u64,
) -> Phase {
    fn count(drafts: &mut [Draft], mentions: &mut SecondaryMap<BufferId, u32>) {
        for draft in drafts {
            draft.step.action.for_each_buffer(|buffer| mentions[*buffer] += 1);
            draft.bodies.iter_mut().for_each(|body| count(body, mentions));
        }
    }
    let mut mentions = SecondaryMap::new();
    count(&mut drafts, &mut mentions);
    let Laid { block, arenas, .. } = Layout { machine, effort, reuse, buffers, mentions }.block(drafts);
    let lower_bound_ns = lower_bound_ns.min(block.makespan_ns());
    Phase { block, arenas: arenas.into_iter().map(|(_, bytes)| bytes).collect(), lower_bound_ns }
}

impl Layout<'_> {
    fn block(&mut self, mut drafts: Vec<Draft>) -> Laid {
        let frugal = self.reuse != Reuse::WhenIdle;
        let mut nested: Vec<Vec<Laid>> = drafts.iter_mut().map(|draft| self.bodies(draft)).collect();
        set_times(&mut drafts, self.machine, self.buffers);
        if !frugal {
            nested =
                sort_by_start(&mut drafts).into_iter().map(|old| std::mem::take(&mut nested[old])).collect();
        }
        let (tenants, shared) = self.tenants(&mut drafts, nested);

        let (mut arenas, mut edges, mut may_delay) = (Vec::new(), Vec::new(), frugal);
        let is_chain =
            || drafts.iter().zip(0..).skip(1).all(|(draft, at)| draft.step.after.contains(&(at - 1)));
        let smallest = if frugal || is_chain() { 0 } else { SMALL_BYTES };
        for memory in self.machine.memories.keys() {
            let on_gpu =
                self.machine.devices.values().any(|device| device.is_gpu() && device.memory == memory);
            let alignment = if on_gpu { GPU_ALIGNMENT } else { ALIGNMENT };
            let tenants = tenants.iter().filter(|tenant| tenant.memory == memory && tenant.bytes > 0);
            let (reused, small): (Vec<&Tenant>, Vec<_>) = tenants.partition(|tenant| tenant.bytes > smallest);
            let pieces = pieces(&reused, alignment, |at| {
                let step = &drafts[at as usize].step;
                match self.reuse {
                    Reuse::WhenIdle => [(step.start_ns, at), (step.end_ns, at)],
                    Reuse::InOrder { slack } => [(0, at), (0, at.saturating_add(slack))],
                }
            });
            let mut offsets = pack(&pieces, self.effort);
            let users: Vec<&[u32]> = reused.iter().map(|tenant| &tenant.users[..]).collect();
            let (own, has_funnels) = reuse::edges(&drafts, &pieces, &offsets, &users);
            edges.extend(own);
            may_delay |= has_funnels;

            let mut extent = pack::extent(&pieces, &offsets);
            for tenant in &small {
                offsets.push(extent);
                extent += tenant.bytes.next_multiple_of(alignment);
            }
            arenas.push((self.settle(reused.into_iter().chain(small).zip(offsets)), extent));
        }
        reuse::add_needed(&mut drafts, edges);
        if may_delay {
            set_times(&mut drafts, self.machine, self.buffers);
        }
        sort_by_start(&mut drafts);
        follow_data(&mut drafts, self.machine, self.buffers);
        Laid { block: into_block(drafts), arenas, shared }
    }

    /// Lays out a step's bodies, and moves their steps into it.
    fn bodies(&mut self, draft: &mut Draft) -> Vec<Laid> {
        let mut laid: Vec<Laid> =
            std::mem::take(&mut draft.bodies).into_iter().map(|body| self.block(body)).collect();
        for (block, body) in draft.step.action.blocks_mut().into_iter().zip(&mut laid) {
            *block = std::mem::take(&mut body.block);
        }
        laid
    }

    /// Moves each tenant's buffers up by its offset, and lists them.
    fn settle<'t>(&mut self, tenants: impl Iterator<Item = (&'t Tenant, u64)>) -> Vec<BufferId> {
        let mut buffers = Vec::new();
        for (tenant, base) in tenants {
            for &buffer in &tenant.buffers {
                if let Role::Temp { offset } = &mut self.buffers[buffer].role {
                    *offset += base;
                }
            }
            buffers.extend(&tenant.buffers);
        }
        buffers
    }

    /// What a block lays out, and how often it names each temporary that it leaves to the block around it.
    fn tenants(&self, drafts: &mut [Draft], nested: Vec<Vec<Laid>>) -> (Vec<Tenant>, Vec<(BufferId, u32)>) {
        let mut tenants = Vec::new();
        let mut named: IndexMap<BufferId, (u32, Vec<u32>), FxBuildHasher> = IndexMap::default();
        for ((draft, bodies), at) in drafts.iter_mut().zip(nested).zip(0..) {
            // No two of a step's bodies run at once, so they share bytes.
            for memory in self.machine.memories.keys().filter(|_| !bodies.is_empty()) {
                let arenas = || bodies.iter().map(|body| &body.arenas[memory.index()]);
                let bytes = arenas().map(|arena| arena.1).max().unwrap_or(0);
                let buffers = arenas().flat_map(|arena| &arena.0).copied().collect();
                tenants.push(Tenant { memory, bytes, users: vec![at], buffers });
            }
            let mut mentions: Vec<_> = bodies.into_iter().flat_map(|body| body.shared).collect();
            draft.step.action.for_each_buffer(|buffer| mentions.push((*buffer, 1)));
            for (buffer, times) in mentions {
                if matches!(self.buffers[buffer].role, Role::Temp { .. }) {
                    let (count, users) = named.entry(buffer).or_default();
                    *count += times;
                    users.extend((users.last() != Some(&at)).then_some(at));
                }
            }
        }
        let mut shared = Vec::new();
        for (buffer, (count, users)) in named {
            let Buffer { memory, bytes, .. } = self.buffers[buffer];
            if count == self.mentions[buffer] {
                tenants.push(Tenant { memory, bytes, users, buffers: vec![buffer] });
            } else {
                shared.push((buffer, count));
            }
        }
        (tenants, shared)
    }
}

/// The tenants as rectangles, with the moments at which `spans` start and end numbered in order.
fn pieces(tenants: &[&Tenant], alignment: u64, spans: impl Fn(u32) -> [(u64, u32); 2]) -> Vec<Piece> {
    let mut moments = Vec::with_capacity(2 * tenants.len());
    for (at, tenant) in tenants.iter().enumerate() {
        let spans = || tenant.users.iter().map(|&user| spans(user));
        moments.push((spans().map(|span| span[0]).min(), false, at));
        moments.push((spans().map(|span| span[1]).max(), true, at));
    }
    moments.sort_unstable();
    let piece =
        |tenant: &&Tenant| Piece { start: 0, end: 0, bytes: tenant.bytes.next_multiple_of(alignment) };
    let mut pieces: Vec<Piece> = tenants.iter().map(piece).collect();
    // A new slot opens only when something starts after something has ended.
    let (mut slot, mut ended) = (0, false);
    for (_, ends, at) in moments {
        slot += usize::from(ended && !ends);
        ended = ends;
        if ends { pieces[at].end = slot + 1 } else { pieces[at].start = slot }
    }
    pieces
}
