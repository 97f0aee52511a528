//! Lays out a kernel's scratch. Stages that are never needed at once share bytes.

use indexmap::IndexSet;
use tegula_ir::graph::{Graph, Layout, ValueId};
use tegula_ir::kernel::{GridAxis, Place, Slot};
use tegula_ir::size::Size;

use super::merge::Draft;
use super::strategy::SHORT;
use crate::analysis;

pub(super) const LINE: u64 = 64;

pub(super) fn upper(graph: &Graph, shape: &[Size]) -> Vec<i64> {
    shape.iter().map(|extent| graph.dims.upper(extent).max(1)).collect()
}

/// The most elements of a stage's box on each axis.
pub(super) fn box_shape(graph: &Graph, draft: &Draft, grid: &[GridAxis]) -> Vec<i64> {
    let extents = upper(graph, analysis::extents(graph, &draft.node));
    draft
        .windows
        .iter()
        .zip(extents)
        .map(|(window, extent)| window.map_or(extent, |w| w.length(grid[w.axis].tile)))
        .collect()
}

/// Gives each output that is not a result a place in scratch, and says how much that takes.
pub(super) fn place_scratch(
    graph: &Graph,
    drafts: &[Draft],
    grid: &[GridAxis],
    values: &IndexSet<ValueId>,
    slots: &mut [Slot],
) -> u64 {
    // The first line is left for the zero that an empty argument reads.
    let start = LINE * u64::from(slots.iter().any(|slot| slot.place == Place::ArgOrZero));
    let mut placed: Vec<(std::ops::Range<u64>, std::ops::RangeInclusive<usize>)> = Vec::new();
    for (at, draft) in drafts.iter().enumerate() {
        for value in draft.node.outputs.iter().filter(|value| !draft.results.contains(value)) {
            let slot = &mut slots[values.get_index_of(value).expect("every value has a slot")];
            let mut shape = box_shape(graph, draft, grid);
            pad(&mut shape, slot);
            let bytes = (shape.iter().product::<i64>() as u64 * slot.ty.elem.bytes() as u64)
                .next_multiple_of(LINE)
                + LINE;
            let is_kept = draft.slides
                || !draft.windows.iter().flatten().any(|w| w.axis + 1 == grid.len()) && !grid.is_empty();
            let last_read =
                drafts.iter().rposition(|reader| reader.node.inputs.contains(value)).unwrap_or(at);
            let life = if is_kept { 0..=drafts.len() } else { at..=last_read };
            let mut offset = start;
            for (taken, _) in
                placed.iter().filter(|(_, other)| other.start() <= life.end() && life.start() <= other.end())
            {
                if taken.start < offset + bytes {
                    offset = offset.max(taken.end);
                }
            }
            placed.insert(
                placed.partition_point(|(taken, _)| taken.start < offset),
                (offset..offset + bytes, life),
            );
            slot.place = Place::Scratch { offset, shape };
        }
    }
    placed.iter().map(|(taken, _)| taken.end).fold(start, u64::max)
}

/// Rounds rows up to whole cache lines, and off the lengths at which they would share a set.
fn pad(shape: &mut [i64], slot: &Slot) {
    let round = |length: i64, to: u64| (length as u64).next_multiple_of(to) as i64;
    if let Layout::Panels { axis, width, .. } = slot.layout {
        shape[usize::from(axis)] = round(shape[usize::from(axis)], width.into());
    } else if let Some(axis) = (1..shape.len()).rfind(|&axis| shape[axis..].iter().product::<i64>() >= SHORT)
    {
        let step = shape[axis + 1..].iter().product::<i64>() as u64 * slot.ty.elem.bytes() as u64;
        let per_line = LINE >> step.trailing_zeros().min(LINE.ilog2());
        shape[axis] = round(shape[axis], per_line);
        shape[axis] += if (shape[axis] as u64 * step).is_multiple_of(1024) { per_line as i64 } else { 0 };
    }
}
