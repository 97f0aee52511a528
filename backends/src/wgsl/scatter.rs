//! Scatters, with their writes in the language's order wherever that can be seen.

use tegula_ir::gpu::{Stage, WORD, Writes, most_elements};
use tegula_ir::kernel::StageKind;
use tegula_ir::scalar::BinOp;

use super::Program;
use super::body::Body;
use super::memory::Access;
use super::ops;
use super::writer::Writer;

/// One write that is not dropped.
struct Write<'b, 'w, 'a> {
    body: &'b mut Body<'w, 'a>,
    /// Its place in the scatter's order, and its position in the target.
    number: String,
    at: String,
}

impl Write<'_, '_, '_> {
    fn value(&mut self) -> String {
        let roots = self.body.stage.kind.roots();
        self.body.value(*roots.last().expect("a scatter has a value"))
    }

    /// Makes the write, which no other invocation makes to that element.
    fn make(&mut self, combine: Option<BinOp>) {
        let (mut value, slot) = (self.value(), self.body.stage.results[0]);
        let w = &mut *self.body.w;
        if let Some(op) = combine {
            let old = w.load(slot, &self.at);
            let old = w.define("old", old);
            value = w.define("next", ops::binary(op, w.elem(slot), &old, &value));
        }
        w.store(slot, &self.at, &value);
    }
}

pub fn write(program: &mut Program, writes: Writes) {
    let stage = program.kernel.root();
    let StageKind::Scatter { combine, .. } = stage.kind else { unreachable!("the form is a scatter's") };
    let target = stage.results[0];
    let bins = most_elements(program.dims, &program.kernel.slots[target as usize].ty.shape);
    let mut w = program.writer();
    match (writes, combine) {
        (Writes::Serial, _) => {
            w.bind_elementwise(&[target]);
            let volume = w.volume(&stage.extents);
            let number = w.count("number", 0, format_args!("select(0, {volume}, lane == 0)"), 1);
            one_write(&mut w, stage, number, |write| write.make(combine));
        }
        (Writes::Distinct, _) => {
            w.bind_elementwise(&[target]);
            all_writes(&mut w, stage, 1, |write| write.make(combine));
        }
        (Writes::Ranked, _) => {
            // Only the elements that are written are cleared, so the time does not grow with the target.
            let ranks = program.scratch(bins * WORD);
            for claims in [false, true] {
                let mut w = program.writer();
                w.bind_scratch(ranks, "ranks", Access::Atomic);
                all_writes(&mut w, stage, 1, |Write { body, number, at }| match claims {
                    false => body.w.line(format_args!("atomicStore(&ranks[{at}], 0u);")),
                    true => body.w.line(format_args!("atomicMax(&ranks[{at}], u32({number}));")),
                });
                program.pass(w);
            }
            w.bind_scratch(ranks, "ranks", Access::Words);
            w.bind_elementwise(&[target]);
            all_writes(&mut w, stage, 1, |write| {
                write.body.w.open(format_args!("if ranks[{}] == u32({})", write.at, write.number));
                write.make(None);
                write.body.w.close();
            });
        }
        (Writes::Atomic, Some(op)) => {
            w.bind(target, Access::Atomic);
            all_writes(&mut w, stage, 1, |write| {
                let value = write.value();
                write.body.w.update(target, &write.at, op, &value);
            });
        }
        (Writes::Private { each }, Some(op)) => in_private_copy(&mut w, stage, op, each, bins as i64),
        (Writes::Atomic | Writes::Private { .. }, None) => unreachable!("the writes of `=` have an order"),
    }
    program.pass(w);
}

fn in_private_copy<'a>(w: &mut Writer<'a>, stage: &'a Stage, op: BinOp, each: i64, bins: i64) {
    let (target, invocations) = (stage.results[0], w.kernel.invocations);
    let (elem, gather) = (w.elem(target), if op == BinOp::Sub { BinOp::Add } else { op });
    w.bind(target, Access::Atomic);
    w.workgroup_array("bins", "atomic<u32>", bins);
    let empty = w.define("empty", ops::identity(gather, elem));
    let empty = ops::to_word(elem, &empty);
    let bin = w.count("bin", "lane", bins, invocations);
    w.line(format_args!("atomicStore(&bins[{bin}], {empty});"));
    w.close();
    w.line("workgroupBarrier();");
    all_writes(w, stage, each, |write| {
        let value = write.value();
        write.body.w.update_word(&format!("bins[{}]", write.at), None, elem, gather, &value);
    });
    w.line("workgroupBarrier();");
    let bin = w.count("bin", "lane", bins, invocations);
    let word = w.define("word", format_args!("atomicLoad(&bins[{bin}])"));
    w.open(format_args!("if {word} != {empty}"));
    let total = w.define("total", ops::from_word(elem, &word));
    w.update(target, &bin, op, &total);
    w.close();
    w.close();
}

/// Has each invocation do `act` for so many writes.
fn all_writes<'a>(w: &mut Writer<'a>, stage: &'a Stage, each: i64, act: impl FnOnce(&mut Write)) {
    let (volume, invocations) = (w.volume(&stage.extents), w.kernel.invocations);
    let first = w.define("number", format_args!("group * {} + lane", invocations * each));
    let number = if each == 1 {
        w.open(format_args!("if {first} < {volume}"));
        first
    } else {
        w.count(
            "number",
            &first,
            format_args!("min({first} + {}, {volume})", invocations * each),
            invocations,
        )
    };
    one_write(w, stage, number, act);
}

/// In the block that was just opened, does `act` for the write of this number unless it is dropped.
/// Then it closes that block.
fn one_write<'a>(w: &mut Writer<'a>, stage: &'a Stage, number: String, act: impl FnOnce(&mut Write)) {
    let StageKind::Scatter { index, .. } = &stage.kind else { unreachable!("the form is a scatter's") };
    let (target, extents) = (stage.results[0], w.sizes(&stage.extents));
    let axes = w.subscripts(&number, &extents);
    let mut body = Body::new(w, stage, axes.into_iter().enumerate());
    body.position = Some(number.clone());
    let (mut subscripts, mut tests) = (Vec::new(), vec!["true".to_string()]);
    for (&e, extent) in index.iter().zip(&body.w.kernel.slots[target as usize].ty.shape) {
        // It is made opaque where it is a constant, which WGSL would reject out of range.
        let opaque = if stage.func.as_const(e).is_some() { " | run.zero" } else { "" };
        let word = ops::to_word(stage.func.elem(e), &body.value(e));
        let word = body.w.define("word", format_args!("{word}{opaque}"));
        tests.push(format!("({word} < u32({}))", body.w.size(extent)));
        subscripts.push(format!("i32({word})"));
    }
    body.w.open(format_args!("if {}", tests[usize::from(!index.is_empty())..].join(" & ")));
    let at = body.w.locate(target, &subscripts);
    act(&mut Write { body: &mut body, number, at });
    body.w.close();
    body.leave();
}
