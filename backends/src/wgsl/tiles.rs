//! Maps that a workgroup computes a tile at a time: stencils with their halos, and rows with their
//! reductions.

use std::slice;

use tegula_ir::gpu::{Part, Place, Stage};
use tegula_ir::kernel::Window;

use super::Program;
use super::body::Body;
use super::memory::Tile;
use super::ops;
use super::writer::Writer;

pub fn write(program: &mut Program, parts: &[Part]) {
    let (mut w, grid) = (program.writer(), &program.kernel.grid);
    let counts: Vec<String> =
        grid.iter().map(|axis| w.pieces(slice::from_ref(&axis.extent), axis.tile)).collect();
    let mut ranges = Vec::new();
    for (number, axis) in w.subscripts("group", &counts).iter().zip(grid) {
        let (extent, length) = (w.size(&axis.extent), axis.tile);
        let first = w.define("first", format_args!("{number} * {length}"));
        let last = w.define("last", format_args!("min({first} + {length}, {extent}) - 1"));
        ranges.push([first, last]);
    }
    for (at, (stage, part)) in program.kernel.stages.iter().zip(parts).enumerate() {
        if at > 0 {
            w.line("workgroupBarrier();");
        }
        fill(&mut w, stage, part, &ranges);
    }
    program.pass(w);
}

/// A subscript of the last stage, scaled as a window says, and moved by `offset`.
fn scaled(subscript: &str, window: Window, offset: i64) -> String {
    match (window.num, window.den) {
        (1, 1) => format!("{subscript} + {offset}"),
        (num, den) => format!("{subscript} * {num} / {den} + {offset}"),
    }
}

/// Computes a stage's box for the tile that has these first and last subscripts.
fn fill<'a>(w: &mut Writer<'a>, stage: &'a Stage, part: &Part, ranges: &[[String; 2]]) {
    let (mut origin, mut ends) = (Vec::new(), Vec::new());
    for (window, extent) in part.windows.iter().zip(w.sizes(&stage.extents)) {
        let Some(window) = *window else {
            origin.push(None);
            ends.push(extent);
            continue;
        };
        let [first, last] = &ranges[window.axis];
        origin.push(Some(w.define("from", format_args!("max({}, 0)", scaled(first, window, window.lo)))));
        ends.push(w.define("to", format_args!("min({}, {extent})", scaled(last, window, window.hi + 1))));
    }
    let volume: i64 = part.shape.iter().product();
    if w.kernel.slots[stage.results[0] as usize].place == Place::Workgroup {
        for &slot in &stage.results {
            w.workgroup_array(&format!("tile{slot}"), ops::holder(w.elem(slot)), volume);
            w.tiles.insert(slot, Tile { origin: origin.clone(), shape: part.shape.clone() });
        }
    } else if part.run > 1 {
        w.bind_packed(&stage.results);
    } else {
        w.bind_elementwise(&stage.results);
    }

    // Every invocation makes every round, since lanes that share an element meet at barriers.
    let (lanes, run) = (part.lanes, part.run);
    let base = w.count("base", 0, volume, w.kernel.invocations / lanes * run);
    let own = if lanes > 1 { format!("(lane >> {}u)", lanes.ilog2()) } else { "lane".into() };
    let element = match run {
        1 => w.define("element", format_args!("{base} + {own}")),
        _ => {
            let next = w.count("next", 0, run, 1);
            w.define("element", format_args!("{base} + {own} * {run} + {next}"))
        }
    };
    let mut axes = w.subscripts(&element, &part.shape.iter().map(i64::to_string).collect::<Vec<_>>());
    let mut tests = vec![format!("({element} < {volume})")];
    for ((axis, first), end) in axes.iter_mut().zip(&origin).zip(&ends) {
        if let Some(first) = first {
            *axis = w.define("i", format_args!("{first} + {axis}"));
        }
        tests.push(format!("({axis} < {end})"));
    }
    let live = w.define("live", tests.join(" & "));
    if lanes == 1 {
        w.open(format_args!("if {live}"));
    }
    let mut body = Body::new(w, stage, axes.iter().cloned().enumerate());
    if lanes > 1 {
        part.shared.iter().for_each(|&reduction| body.share(reduction, lanes, &live));
        body.w.open(format_args!("if {live} && (lane & {}) == 0", lanes - 1));
    }
    for (&slot, result) in stage.results.iter().zip(stage.kind.roots()) {
        let (value, at) = (body.value(result), body.w.locate(slot, &axes));
        if run > 1 { body.w.store_packed(slot, &at, &value) } else { body.w.store(slot, &at, &value) }
    }
    (0..if run > 1 { 3 } else { 2 }).for_each(|_| w.close());
}
