//! Writes a group down as a kernel: its slots, its stages and their memory hints.

use indexmap::IndexSet;
use tegula_ir::graph::{Graph, Layout, Op, ValueId};
use tegula_ir::kernel::{GridAxis, Kernel, Kernels, Launch, Place, Slot, Stage, Window, Work};
use tegula_ir::scalar::BinOp;
use tegula_ir::size::Size;
use tegula_ir::target::Cpu;

use super::group::Group;
use super::merge::{Draft, merge};
use super::scratch::{LINE, box_shape, place_scratch, upper};
use super::tile::{PER_BYTE, Tiling};
use super::{Def, Story, Windows};
use crate::analysis::{self, Facts, bytes};
use crate::rewrite::compact;

/// A core gathers streaming stores in only a few lines at once.
const STREAMED_ROWS: u16 = 4;
/// Addresses this many bytes apart are in one set of the first cache.
const WAY_BYTES: u16 = 4096;
/// The rows that a stencil can read, its halo apart, and write in one set before it slows.
const READ_IN_A_SET: u16 = 4;
const WRITTEN_IN_A_SET: u16 = 2;

pub(super) fn launch(
    graph: &mut Graph,
    defs: &[Def],
    group: Group,
    cpu: &Cpu,
    kernels: &mut Kernels,
) -> Launch {
    let Group { stages, tiling, reasons, .. } = group;
    let members = || stages.members.iter().rev().map(|member| (member, &defs[member.def]));
    let drafts = members().map(|(member, def)| {
        let extents = upper(graph, analysis::extents(graph, &def.node));
        Draft {
            node: def.node.clone(),
            profile: def.profile.clone(),
            windows: member.windows.iter().map(|&window| tiling.on_grid(window)).collect(),
            results: if member.is_result { def.node.outputs.clone() } else { Vec::new() },
            slides: tiling.sliding_axis(member, def, &extents).is_some(),
        }
    });
    let drafts = drafts.collect();
    let drafts = merge(graph, drafts, cpu.isa);

    let made: IndexSet<ValueId> =
        drafts.iter().flat_map(|draft| draft.node.outputs.iter().copied()).collect();
    let read = drafts.iter().flat_map(|draft| analysis::loaded(&draft.node));
    let mut values: IndexSet<ValueId> = read.filter(|value| !made.contains(value)).collect();
    let args: Vec<ValueId> = values.iter().copied().collect();
    let results: Vec<ValueId> = drafts.iter().flat_map(|draft| draft.results.iter().copied()).collect();
    values.extend(results.iter().chain(&made));

    let grid: Vec<GridAxis> = tiling
        .order
        .iter()
        .map(|&axis| GridAxis { extent: stages.extents[axis].clone(), tile: tiling.tile[axis] })
        .collect();
    let mut slots = Vec::new();
    for &value in &values {
        let place = match slots.len() < args.len() {
            true if members().any(|(_, def)| def.or_zero.contains(&value)) => Place::ArgOrZero,
            true => Place::Arg,
            false => Place::Result,
        };
        slots.push(Slot { ty: graph.values[value].ty.clone(), layout: graph.values[value].layout, place });
    }
    let scratch_bytes = place_scratch(graph, &drafts, &grid, &values, &mut slots);

    let touched = |value: &ValueId| -> f64 {
        let users = drafts
            .iter()
            .filter(|draft| draft.node.inputs.contains(value) || draft.node.outputs.contains(value));
        let accesses: f64 =
            users.map(|draft| analysis::points(graph, &draft.node) * draft.profile.accesses).sum();
        bytes(graph, *value).min(accesses * graph.values[*value].ty.elem.bytes() as f64)
    };
    let traffic: f64 = args.iter().chain(&results).map(touched).sum();
    let last_cache = cpu.cache_bytes[2] as f64;
    // Ordinary stores drain behind arithmetic this long, while streaming ones stall their own stage.
    let hides_traffic = tiling.arithmetic >= traffic * PER_BYTE[3] * f64::from(cpu.workers.max(2));
    // Each large input is fetched by the stage with the most time to spare for it.
    let mut spare: Vec<f64> = drafts.iter().map(|draft| load(graph, draft, &grid)).collect();
    let mut fetches = vec![Vec::new(); drafts.len()];
    for (slot, &value) in
        args.iter().enumerate().filter(|(_, value)| bytes(graph, **value) > cpu.cache_bytes[1] as f64)
    {
        let offsets =
            |at: usize| Some((at, ahead(graph, &drafts[at], value, stages.inputs.get(&value)?, &tiling)?));
        let able = (0..drafts.len()).filter(|&at| drafts.len() > 1 && spare[at] > 0.0).filter_map(offsets);
        if let Some((at, offsets)) = able.max_by(|a, b| spare[a.0].total_cmp(&spare[b.0])) {
            spare[at] /= 2.0;
            fetches[at].push((slot as u32, offsets));
        }
    }
    let mut built = Vec::new();
    for (at, draft) in drafts.iter().enumerate() {
        let slot_of = |value: ValueId| values.get_index_of(&value).expect("every value has a slot") as u32;
        let (func, kind) = compact(analysis::func(&draft.node), analysis::kind(&draft.node), |arg| {
            slot_of(draft.node.inputs[arg as usize])
        });
        let extents = analysis::extents(graph, &draft.node).to_vec();
        let mut bounds = analysis::bounds(&graph.dims, &func, &extents);
        let limits = Facts::of(&mut graph.dims, &func, &mut bounds).limits;
        let is_final = |value: &ValueId| {
            draft.results.contains(value) && drafts.iter().all(|other| !other.node.inputs.contains(value))
        };
        let streams = matches!(draft.node.op, Op::Map(_))
            && traffic >= 0.75 * last_cache
            && !hides_traffic
            && can_stream(graph, draft)
            && draft
                .node
                .outputs
                .iter()
                .all(|value| is_final(value) && bytes(graph, *value) >= 0.25 * last_cache);
        let mut strategy = draft.profile.strategy;
        let in_memory = |value: &ValueId| args.contains(value) || results.contains(value);
        let most = rows_that_fit(graph, draft, in_memory).min(if streams { STREAMED_ROWS } else { u16::MAX });
        strategy.rows = strategy.rows.map(|(axis, rows)| (axis, rows.min(most)));
        built.push(Stage {
            func,
            limits,
            kind,
            extents,
            windows: draft.windows.clone(),
            results: draft.node.outputs.iter().map(|&value| slot_of(value)).collect(),
            strategy,
            slides: draft.slides,
            streams,
            prefetch: std::mem::take(&mut fetches[at]),
        });
    }

    let count = |axis: &GridAxis| {
        graph.dims.apply(BinOp::Div, &(axis.extent.clone() + (axis.tile - 1)), &axis.tile.into())
    };
    let counts: Vec<Size> = grid.iter().map(count).collect();
    let tiles = graph.dims.product(&counts);
    let (mut names, reasons) =
        Story::joined(members().map(|(_, def)| &def.story)).tell(reasons.into_iter().rev());
    let last = &defs[stages.members[0].def].node;
    if names.is_empty() {
        // It computes only a part of a definition.
        names.push(graph.values[last.outputs[0]].name.clone());
    }
    let mut attrs = last.attrs.clone();
    if let Some(grain) = members().find_map(|(_, def)| def.node.attrs.grain).filter(|_| attrs.grain.is_none())
    {
        std::sync::Arc::make_mut(&mut attrs).grain = Some(grain);
    }
    let tile_elements: f64 = tiling.tile.iter().map(|&length| length as f64).product();
    let flops_per_cycle = f64::from(cpu.isa.vector_bits() / 32) * if cpu.isa.has_fma() { 4.0 } else { 2.0 };
    let kernel = Kernel { tiles, scratch_bytes, grid, slots, stages: built };
    debug_assert_eq!(kernel.verify(), Ok(()), "{}", kernel.display(&graph.dims));
    Launch {
        kernel: kernels.intern(kernel),
        args,
        results,
        updates: matches!(last.op, Op::Scatter(_)).then(|| last.inputs[0]),
        names,
        reasons,
        work: Work {
            flops: (tiling.arithmetic * flops_per_cycle) as u64,
            bytes: traffic as u64,
            worst_case: drafts.iter().any(|draft| draft.profile.worst_case),
        },
        grain: attrs.grain.map_or(1, |grain| (grain.elements as f64 / tile_elements).ceil().max(1.0) as u64),
        attrs,
        span: last.span,
    }
}

/// The most rows that a stencil should compute together. Rows of a tensor whose length is a multiple of a
/// large power of two fall in the same sets of the first cache, and evict each other. Scratch is padded.
fn rows_that_fit(graph: &Graph, draft: &Draft, in_memory: impl Fn(&ValueId) -> bool) -> u16 {
    let (func, extents) = (analysis::func(&draft.node), analysis::extents(graph, &draft.node));
    let (Some((row, _)), Some(vector)) = (draft.profile.strategy.rows, draft.profile.strategy.vector) else {
        return u16::MAX;
    };
    let is_stencil = row < vector && draft.profile.resident.is_empty() && !analysis::has_loops(func);
    if !is_stencil || analysis::case_axis(func, extents) == Some(row) {
        return u16::MAX;
    }
    // The sets that a column of its rows is spread over.
    let sets = |value: &ValueId| {
        let value = &graph.values[*value];
        let shape = value.ty.shape.get(value.ty.shape.len().checked_sub(extents.len() - row - 1)?..)?;
        let elements = shape.iter().try_fold(1i64, |all, extent| all.checked_mul(extent.as_const()?))?;
        let bits = elements.trailing_zeros() + value.ty.elem.bytes().trailing_zeros();
        let has_rows = value.layout == Layout::RowMajor && value.ty.shape.len() > shape.len();
        has_rows.then_some(WAY_BYTES >> bits.min(WAY_BYTES.ilog2()))
    };
    let fit = |values: &[ValueId], in_a_set: u16| {
        values.iter().filter(|value| in_memory(value)).filter_map(sets).min().unwrap_or(WAY_BYTES) * in_a_set
    };
    fit(&draft.node.inputs, READ_IN_A_SET).min(fit(&draft.node.outputs, WRITTEN_IN_A_SET))
}

/// Whether a stage writes whole cache lines in step, and can mask the ends of its rows cheaply.
fn can_stream(graph: &Graph, draft: &Draft) -> bool {
    let (strategy, extents) = (draft.profile.strategy, analysis::extents(graph, &draft.node));
    let Some(axis) = strategy.vector.filter(|&axis| strategy.flat || axis + 1 == extents.len()) else {
        return false;
    };
    let row = extents[axis..].iter().map(Size::as_const).product::<Option<i64>>();
    let is_wide = |value: &ValueId| graph.values[*value].ty.elem.bytes() >= 4;
    draft.node.outputs.iter().chain(&draft.node.inputs).all(is_wide)
        && draft.profile.resident.is_empty()
        && !strategy.aligned
        && strategy.phases.is_none()
        && (strategy.rows.is_none() || row.is_some_and(|row| row * 4 % LINE as i64 == 0))
}

/// The cycles of a stage for one tile.
fn load(graph: &Graph, draft: &Draft, grid: &[GridAxis]) -> f64 {
    let has_rows = draft.profile.strategy.vector.is_some() && draft.profile.resident.is_empty();
    box_shape(graph, draft, grid).iter().map(|&length| length as f64).product::<f64>()
        * draft.profile.cycles
        * f64::from(has_rows)
}

/// The offset from a stage's subscripts to the elements of `value` that its tile is the first to read.
fn ahead(
    graph: &Graph,
    draft: &Draft,
    value: ValueId,
    needed: &Windows,
    tiling: &Tiling,
) -> Option<Vec<i64>> {
    let value = &graph.values[value];
    let (shape, own) = (upper(graph, &value.ty.shape), upper(graph, analysis::extents(graph, &draft.node)));
    if shape.len() != own.len()
        || matches!(value.layout, Layout::Panels { .. })
        || draft.profile.strategy.vector.is_none()
        || draft.profile.strategy.phases.is_some()
        || !matches!(draft.node.op, Op::Map(_))
    {
        return None;
    }
    let offset = |axis: usize| match (tiling.on_grid(needed[axis]), draft.windows[axis]) {
        (None, None) if (shape[axis] - own[axis]).abs() * 8 <= own[axis] => Some(0),
        (Some(w), Some(at)) if Window { lo: at.lo, hi: at.hi, ..w } == at => Some(w.hi - at.hi),
        _ => None,
    };
    let moves = draft.windows.iter().flatten().any(|w| w.axis + 1 == tiling.order.len());
    (0..shape.len()).map(offset).collect::<Option<_>>().filter(|_| moves)
}
