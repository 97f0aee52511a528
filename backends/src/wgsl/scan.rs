//! Scans: a line to an invocation, or in parallel along the line where the grouping cannot matter.

use std::slice;

use tegula_ir::expr::{Carried, VarId};
use tegula_ir::gpu::{Prefix, Stage, WORD, most_elements};
use tegula_ir::kernel::StageKind;
use tegula_ir::size::Size;
use tegula_plan::gpu::{Count, Factor};

use super::Program;
use super::body::Body;
use super::loops::neighbour;
use super::memory::Access;
use super::ops;
use super::writer::Writer;
use crate::assemble;

struct Scan<'a> {
    stage: &'a Stage,
    axis: usize,
    reverse: bool,
    carried: &'a [Carried],
    /// The extent of the scanned axis, and those of the others.
    length: &'a [Size],
    lines: Vec<Size>,
}

impl<'a> Scan<'a> {
    fn of(stage: &'a Stage) -> Scan<'a> {
        let StageKind::Scan { axis, reverse, carried } = &stage.kind else {
            unreachable!("the form is a scan's")
        };
        let mut lines = stage.extents.clone();
        lines.remove(*axis);
        Scan {
            stage,
            axis: *axis,
            reverse: *reverse,
            carried,
            length: slice::from_ref(&stage.extents[*axis]),
            lines,
        }
    }

    /// Starts on the line of this number, and gives its subscripts on the other axes.
    fn line<'w>(&self, w: &'w mut Writer<'a>, number: &str) -> (Body<'w, 'a>, Vec<String>) {
        let extents = w.sizes(&self.lines);
        let others = w.subscripts(number, &extents);
        let axes = (0..self.stage.extents.len()).filter(|&axis| axis != self.axis);
        (Body::new(w, self.stage, axes.zip(others.clone())), others)
    }

    /// The subscripts of the element that a line reaches after `step` others.
    fn element(&self, w: &mut Writer, others: &[String], step: &str) -> Vec<String> {
        let own = if self.reverse { format!("{} - 1 - {step}", w.volume(self.length)) } else { step.into() };
        [&others[..self.axis], &[w.define("i", own)], &others[self.axis..]].concat()
    }
}

/// A dispatch after the first takes up each line from the results of the one before.
pub fn write_lines(program: &mut Program, steps: i64) {
    let (scan, invocations) = (Scan::of(program.kernel.root()), program.kernel.invocations);
    let results = &scan.stage.results;
    let mut w = program.writer();
    w.bind_elementwise(results);
    let (lines, length) = (w.volume(&scan.lines), w.volume(scan.length));
    let line = w.define("line", format_args!("group * {invocations} + lane"));
    w.open(format_args!("if {line} < {lines}"));
    let (mut body, others) = scan.line(&mut w, &line);
    let mut variables = Vec::new();
    for carried in scan.carried {
        let first = body.value(carried.init);
        variables.push(body.w.variable("carried", first));
    }
    let first = body.w.define("first", format_args!("i32(run.round) * {steps}"));
    if most_elements(program.dims, scan.length) > steps as u64 {
        body.w.open("if run.round > 0u");
        let before = scan.element(body.w, &others, &format!("({first} - 1)"));
        for (name, &slot) in variables.iter().zip(results) {
            let at = body.w.locate(slot, &before);
            let value = body.w.load(slot, &at);
            body.w.line(format_args!("{name} = {value};"));
        }
        body.w.close();
    }
    let step = body.w.count("step", &first, format_args!("min({first} + {steps}, {length})"), 1);
    let element = scan.element(body.w, &others, &step);
    let mut vars = vec![(VarId::axis(scan.axis), element[scan.axis].clone())];
    vars.extend(scan.carried.iter().zip(&variables).map(|(c, name)| (c.var, body.w.define("before", name))));
    body.enter(vars);
    for ((carried, name), &slot) in scan.carried.iter().zip(&variables).zip(results) {
        let (next, at) = (body.value(carried.next), body.w.locate(slot, &element));
        body.w.line(format_args!("{name} = {next};"));
        body.w.store(slot, &at, name);
    }
    body.leave();
    body.leave();

    program.pass(w).rounds = Count(vec![Factor::new(assemble::size(&scan.length[0]), steps as u64)]);
}

/// A first pass leaves the total of each block in scratch, if a line has more than one.
pub fn write_prefix(program: &mut Program, prefix: Prefix) {
    let scan = Scan::of(program.kernel.root());
    let totals = (most_elements(program.dims, scan.length) > prefix.block as u64)
        .then(|| program.scratch(program.kernel.workgroups(program.dims) * WORD));
    if let Some(totals) = totals {
        let mut w = program.writer();
        w.bind_scratch(totals, "totals", Access::Words);
        block_total(&mut w, &scan, prefix);
        program.pass(w);
    }
    let mut w = program.writer();
    totals.into_iter().for_each(|totals| w.bind_scratch(totals, "totals", Access::Words));
    scan_block(&mut w, &scan, prefix, totals.is_some());
    program.pass(w);
}

/// A workgroup's line, its block's number there, and that block's first step and end.
fn own_block(w: &mut Writer, scan: &Scan, block: i64) -> [String; 4] {
    let counts = [w.volume(&scan.lines), w.pieces(scan.length, block)];
    let (place, length) = (w.subscripts("group", &counts), w.volume(scan.length));
    let first = w.define("first", format_args!("{} * {block}", place[1]));
    let end = w.define("end", format_args!("min({first} + {block}, {length})"));
    [place[0].clone(), place[1].clone(), first, end]
}

/// Combines the variable `into` with a value.
fn combine(body: &mut Body, prefix: Prefix, into: &str, value: &str) {
    let combined = ops::binary(prefix.op, body.stage.func.elem(prefix.term), into, value);
    body.w.line(format_args!("{into} = {combined};"));
}

/// A variable that starts as the identity.
fn accumulator(body: &mut Body, prefix: Prefix, stem: &str) -> String {
    body.w.variable(stem, ops::identity(prefix.op, body.stage.func.elem(prefix.term)))
}

/// Leaves every lane with the total of all lanes, and in `running` that of those up to itself.
fn gather(body: &mut Body, prefix: Prefix, total: &str, running: Option<&str>) {
    for step in (0..body.w.kernel.invocations.ilog2()).map(|level| 1 << level) {
        let other = neighbour(body.w, total, body.stage.func.elem(prefix.term), step);
        combine(body, prefix, total, &other);
        if let Some(running) = running {
            body.w.open(format_args!("if (lane & {step}) != 0"));
            combine(body, prefix, running, &other);
            body.w.close();
        }
    }
}

/// In the block that was just opened, combines `into` with the term of an element, and closes it.
fn add_term(body: &mut Body, scan: &Scan, prefix: Prefix, element: &[String], into: &str) {
    body.enter([(VarId::axis(scan.axis), element[scan.axis].clone())]);
    let term = body.value(prefix.term);
    combine(body, prefix, into, &term);
    body.leave();
}

fn block_total<'a>(w: &mut Writer<'a>, scan: &Scan<'a>, prefix: Prefix) {
    let [line, _, first, end] = own_block(w, scan, prefix.block);
    let (mut body, others) = scan.line(w, &line);
    let total = accumulator(&mut body, prefix, "total");
    let step = body.w.count("step", format_args!("{first} + lane"), end, body.w.kernel.invocations);
    let element = scan.element(body.w, &others, &step);
    add_term(&mut body, scan, prefix, &element, &total);
    gather(&mut body, prefix, &total, None);
    let word = ops::to_word(scan.stage.func.elem(prefix.term), &total);
    w.line(format_args!("if lane == 0 {{ totals[group] = {word}; }}"));
}

fn scan_block<'a>(w: &mut Writer<'a>, scan: &Scan<'a>, prefix: Prefix, has_totals: bool) {
    let (slot, invocations) = (scan.stage.results[0], w.kernel.invocations);
    w.bind_elementwise(&[slot]);
    let [line, number, first, end] = own_block(w, scan, prefix.block);
    let (mut body, others) = scan.line(w, &line);
    let before = accumulator(&mut body, prefix, "before");
    if has_totals {
        let earlier = body.w.count("earlier", "lane", &number, invocations);
        let total = ops::from_word(body.w.elem(slot), &format!("totals[group - {number} + {earlier}]"));
        let total = body.w.define("total", total);
        combine(&mut body, prefix, &before, &total);
        body.w.close();
        gather(&mut body, prefix, &before, None);
    }
    let start = body.value(scan.carried[0].init);
    combine(&mut body, prefix, &before, &start);

    let base = body.w.count("base", first, &end, invocations);
    let step = body.w.define("step", format_args!("{base} + lane"));
    let element = scan.element(body.w, &others, &step);
    let total = accumulator(&mut body, prefix, "total");
    body.w.open(format_args!("if {step} < {end}"));
    add_term(&mut body, scan, prefix, &element, &total);
    let running = body.w.variable("running", &total);
    gather(&mut body, prefix, &total, Some(&running));
    combine(&mut body, prefix, &running, &before);
    combine(&mut body, prefix, &before, &total);
    w.open(format_args!("if {step} < {end}"));
    let at = w.locate(slot, &element);
    w.store(slot, &at, &running);
    w.close();
    w.close();
}
