//! Each kernel's time, against its prediction and its limit.

use std::time::{Duration, Instant};

use tegula_compiler::{Planned, Result};
use tegula_ir::schedule::Action;
use tegula_runtime::Event;

use super::figures::{KernelFigures, Model, ms};
use super::model::{limit, step_ms};
use crate::engine::{Engine, Native};
use crate::ranks;

const MOST_TRACED_RUNS: usize = 1000;

/// Traces further runs, apart from the timed ones since tracing takes time itself.
pub fn time_kernels(native: &mut Native, planned: &Planned, budget: Duration) -> Result<Vec<KernelFigures>> {
    let mut steps = Vec::new();
    planned.schedule.main.block.walk(&mut |step| steps.push(step));
    let mut least = vec![None::<Duration>; steps.len()];
    native.instance.set_tracing(true);
    let start = Instant::now();
    for _ in 0..MOST_TRACED_RUNS {
        native.run(&mut || false)?;
        let mut events = native.instance.trace();
        // Those of the plan's other schedule are numbered apart.
        let is_fallback =
            planned.fallback.is_none() && tegula_runtime::internal::first_choice(&native.plan).is_some();
        events.retain(|event| event.fallback == is_fallback);
        events.sort_by_key(|event| (event.step, event.start));
        for events in events.chunk_by(|a, b| a.step == b.step) {
            let took = covered(events);
            let least = &mut least[events[0].step as usize];
            *least = Some(least.map_or(took, |least| least.min(took)));
        }
        if !ranks::again(start.elapsed() <= budget) {
            break;
        }
    }
    let (mut kernels, mut looped_until) = (Vec::new(), 0);
    for (id, step) in steps.iter().enumerate() {
        if let Action::Repeat(_) = step.action {
            let mut last = id;
            step.action.blocks().iter().for_each(|block| block.walk(&mut |_| last += 1));
            looped_until = looped_until.max(last + 1);
        }
        let (Action::Run(run), Some(took)) = (&step.action, least[id]) else { continue };
        let (limit_ms, limited_by) = limit(&planned.machine.devices[step.device], native.threads, run.work);
        let predicted_ms = step_ms(&planned.machine, native.threads, step);
        kernels.push(KernelFigures {
            step: id,
            names: step.names.iter().map(|name| name.to_string()).collect(),
            min_ms: ms(took),
            model: (id >= looped_until).then_some(Model { predicted_ms, limit_ms, limited_by }),
            flops: run.work.flops,
            bytes: run.work.bytes,
        });
    }
    Ok(kernels)
}

/// The time during which any of these events, in order of their starts, was going on.
fn covered(events: &[Event]) -> Duration {
    let (mut covered, mut reached) = (Duration::ZERO, Duration::ZERO);
    for event in events {
        covered += event.end.saturating_sub(event.start.max(reached));
        reached = reached.max(event.end);
    }
    covered
}
