//! A map in which invocations do not work together.

use cranelift_entity::EntityRef;
use tegula_ir::gpu::{Carry, WORD, most_elements, per_word};
use tegula_plan::gpu::{Count, Factor};

use super::Program;
use super::body::Body;
use super::loops::Kept;
use super::memory::Access;

pub fn write(program: &mut Program, carry: Option<Carry>) {
    let (stage, invocations) = (program.kernel.root(), program.kernel.invocations);
    let most = most_elements(program.dims, &stage.extents);
    let mut w = program.writer();
    let unfinished = carry.map(|carry| {
        w.bind_scratch(program.scratch(most * carry.words * WORD), "kept", Access::Words);
        let unfinished = program.scratch(WORD);
        w.bind_scratch(unfinished, "unfinished", Access::Atomic);
        unfinished
    });

    let run = per_word(stage.results.iter().map(|&slot| w.elem(slot)));
    let (volume, extents) = (w.volume(&stage.extents), w.sizes(&stage.extents));
    w.bind_packed(&stage.results);
    let at = if run == 1 {
        let at = w.define("at", format_args!("group * {invocations} + lane"));
        w.open(format_args!("if {at} < {volume}"));
        at
    } else {
        let first = w.define("first", format_args!("(group * {invocations} + lane) * {run}"));
        w.count("at", &first, format_args!("min({first} + {run}, {volume})"), 1)
    };
    let axes = w.subscripts(&at, &extents);
    let mut body = Body::new(&mut w, stage, axes.into_iter().enumerate());
    body.position = Some(at.clone());
    if let Some(carry) = carry {
        body.resume(carry.of, &Kept { steps: carry.steps, at: at.clone(), stride: most });
    }
    for (&slot, result) in stage.results.iter().zip(stage.kind.roots()) {
        let value = body.value(result);
        body.w.store_packed(slot, &at, &value);
    }
    body.leave();

    let pass = program.pass(w);
    if let Some(carry) = carry {
        let rounds = stage.rounds[stage.func[carry.of].binders()[0].var.index()];
        pass.rounds = Count(vec![Factor::new(rounds.into(), carry.steps as u64)]);
        pass.unfinished = unfinished;
    }
}
