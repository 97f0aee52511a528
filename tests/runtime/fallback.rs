//! A GPU that is missing, full, lost or hung, at any step, costs no result, state or extern call.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tegula_runtime::internal::{GpuFault, RehearseGpu};
use tegula_runtime::{Device, Error, ErrorKind, Input, Instance, Output, Plan, Runtime};

use crate::{fails, gpu, gpu_plan, plan_with, run};

/// Its state is replaced whole.
const REPLACED: &str = "pipeline p(x: i32[16]) -> (y: i32[16]) {
    state acc: i32[16] = 1;
    @keep let a = x * 3 + acc;
    acc = acc * 5 + a;
    let y[i] = acc.wrap[i + 1] - a[i];
}";

/// One state is updated in part on the GPU, and another on the CPU before the GPU has finished.
const UPDATED: &str = "pipeline p(x: i32[16]) -> (y: i32[16]) {
    state cache: i32[4, 16] = 0;
    state seen: i32[8] = 0;
    @on(cpu) seen[x[i] & 7] += 1 for [i];
    cache[x[0] & 3, j] += x[j] + seen[j & 7] for [j];
    let y[j] = sum[r](cache[r, j] * (r + 1));
}";

/// A loop that stays on the GPU, and ends by its test.
const LOOPED: &str = "pipeline p(x: i32[16]) -> (y: i32[16]) {
    state u: i32[16] = 0;
    var v = u + x;
    repeat r < 3 while v[0] % 4 != 3 { v[i] = v.wrap[i + 1] + r for [i]; }
    u = v;
    let y = v * 2;
}";

/// Calls in a branch and in a loop, between kernels, whose results differ each time.
const CALLING: &str = "extern task tick(x: i32[16]) -> (x: i32[16]);
pipeline p(x: i32[16]) -> (y: i32[16]) {
    state total: i32[16] = 0;
    var v = tick(x + total);
    when v[0] % 2 == 0 { v = tick(v * 3); } else { v = tick(v - 7) + 1; }
    repeat r < 2 { v = tick(v + r); }
    total = total + v;
    let y = total ^ x;
}";

/// All that can be seen of some runs.
#[derive(Debug, Default, PartialEq)]
struct Story {
    outputs: Vec<Vec<i32>>,
    states: Vec<Vec<u8>>,
    /// The argument of each extern call, sorted, as calls in different frames of a stream may overlap.
    calls: Vec<Vec<i32>>,
}

/// Whether each run used the GPU, and every warning.
type Remarks = (Vec<bool>, Vec<String>);

fn input(frame: usize) -> Vec<i32> {
    (0..16).map(|at| (at * 7 + frame as i32 * 13) % 23).collect()
}

/// With `in_flight`, the runs are a stream.
fn tell(plan: &Plan, runtime: &Runtime, runs: usize, in_flight: Option<usize>) -> (Story, Remarks) {
    let (mut p, calls) = (Instance::new(plan, runtime).unwrap(), Arc::new(Mutex::new(Vec::new())));
    let log = calls.clone();
    let tick = move |call: &mut tegula_runtime::Call| {
        let (x, mut log) = (call.output(0)?.into_slice::<i32>()?, log.lock().unwrap());
        // A second call with one argument gives something else.
        let repeats = log.iter().filter(|earlier| **earlier == x).count() as i32;
        log.push(x.to_vec());
        x.iter_mut().for_each(|x| *x += 11 + 1000 * repeats);
        Ok(())
    };
    if !plan.signature().externs.is_empty() {
        p.supply("tick", tick).unwrap();
    }
    let (mut story, mut remarks) = (Story::default(), Remarks::default());
    let texts = |warnings: &[Error]| warnings.iter().map(ToString::to_string).collect::<Vec<_>>();
    let mut deliver = |(y, used_gpu, warnings)| {
        story.outputs.push(y);
        remarks.0.push(used_gpu);
        remarks.1.extend(warnings);
        Ok::<(), Error>(())
    };
    if let Some(in_flight) = in_flight {
        let process = |frame, turn: &mut tegula_runtime::Turn| {
            let mut y = vec![0; 16];
            turn.run(&[Input::new(&input(frame))], &mut [Output::new(&mut y)])?;
            Ok((y, turn.used_gpu(), texts(turn.warnings())))
        };
        p.stream(in_flight, 0..runs, process, deliver).unwrap();
    } else {
        for frame in 0..runs {
            let y = run(&mut p, &[Input::new(&input(frame))]).unwrap();
            deliver((y, p.used_gpu(), texts(p.warnings()))).unwrap();
        }
    }
    let states = plan.signature().states.iter().map(|state| p.state(&state.name).unwrap().bytes().to_vec());
    (story.states, story.calls) = (states.collect(), calls.lock().unwrap().clone());
    story.calls.sort();
    (story, remarks)
}

fn on_cpu(plan: &Plan, runs: usize) -> Story {
    let (story, remarks) = tell(plan, &Runtime::builder().device(Device::Cpu).build(), runs, None);
    assert_eq!(remarks, (vec![false; runs], vec![]));
    story
}

/// Loses the device before each step of a run in turn, and then before each transfer.
fn lose_it_everywhere(source: &str, in_flight: Option<usize>) {
    let Some(builder) = gpu::builder() else { return };
    let (plan, runs) = (gpu_plan(source), if in_flight.is_some() { 5 } else { 3 });
    let expected = on_cpu(&plan, runs);
    // The first run leaves a state to be kept whole, so the faults are in the second.
    let mut counted = Instance::new(&plan, &gpu::runtime().unwrap()).unwrap();
    drop(counted.supply("tick", |call| {
        call.output(0)?.into_slice::<i32>()?.iter_mut().for_each(|x| *x += 11);
        Ok(())
    }));
    counted.set_tracing(true);
    let loops_on_gpu = u64::from(source == LOOPED);
    let [first, second] = [0, 1].map(|frame| {
        run::<i32>(&mut counted, &[Input::new(&input(frame))]).unwrap();
        let count =
            |device: fn(&str) -> bool| counted.trace().iter().filter(|it| device(&it.device)).count() as u64;
        [count(|device| device == "gpu") - loops_on_gpu, count(|device| device.contains("->"))]
    });
    assert!(second[0] >= 2 && second[1] >= 2, "{second:?}");
    let steps = (first[0]..first[0] + second[0]).map(GpuFault::Loss);
    for (number, fault) in
        steps.chain((first[1]..first[1] + second[1]).map(GpuFault::LossInTransfer)).enumerate()
    {
        let runtime = builder.clone().threads(1 + number % 3).rehearse(Some(fault)).build();
        let (story, (used_gpu, warnings)) = tell(&plan, &runtime, runs, in_flight);
        assert_eq!(story, expected, "{fault:?}");
        assert!(
            !warnings.is_empty() && warnings.iter().all(|text| text.contains("was lost")),
            "{fault:?}: {warnings:?}"
        );
        assert!(used_gpu.contains(&false), "{fault:?}");
        assert!(in_flight.is_some() || (warnings.len(), used_gpu[2]) == (1, true), "{fault:?}: {used_gpu:?}");
    }
}

#[test]
fn a_replaced_state_survives_a_loss_at_any_step() {
    lose_it_everywhere(REPLACED, None);
    lose_it_everywhere(REPLACED, Some(3));
}

#[test]
fn a_state_updated_in_part_survives_a_loss_at_any_step() {
    lose_it_everywhere(UPDATED, None);
    lose_it_everywhere(UPDATED, Some(3));
}

#[test]
fn a_loop_survives_a_loss_in_any_round() {
    lose_it_everywhere(LOOPED, None);
}

#[test]
fn each_extern_call_is_made_once_wherever_the_loss_comes() {
    lose_it_everywhere(CALLING, None);
    lose_it_everywhere(CALLING, Some(2));
}

#[test]
fn the_collectives_of_a_lone_rank_survive_a_loss_between_their_halves() {
    let source = "pipeline p(x: i32[16]) -> (y: i32[16]) {
        let a = allreduce(x * 2);
        let y = allreduce(a + x) * a + rank();
    }";
    lose_it_everywhere(source, Some(2));
}

#[test]
fn a_panic_in_poll_a_hang_and_a_full_memory_are_told_of_once() {
    let Some(builder) = gpu::builder() else { return };
    let plan = gpu_plan(REPLACED);
    for (fault, text, used_gpu) in [
        (GpuFault::Panic(1), "was lost: Error in Device::poll", [false, true, true]),
        (GpuFault::Hang(1), "hung", [false, true, true]),
        (GpuFault::OutOfMemory, "is out of memory", [false; 3]),
    ] {
        let patience = if fault == GpuFault::Hang(1) { 1 } else { 200 };
        let builder = builder.clone().rehearse(Some(fault)).hang_timeout(Duration::from_secs(patience));
        let (story, remarks) = tell(&plan, &builder.build(), 3, None);
        assert_eq!(story, on_cpu(&plan, 3));
        // A busy machine may take a second over a later run too.
        let certain = if patience == 1 { 1 } else { 3 };
        assert_eq!(remarks.0[..certain], used_gpu[..certain], "{fault:?}");
        assert!(remarks.1[0].contains(text) && (remarks.1.len() == 1 || patience == 1), "{remarks:?}");
    }
}

#[test]
fn without_a_fallback_a_loss_is_an_error_and_the_state_is_whole() {
    let Some(builder) = gpu::builder() else { return };
    let (plan, builder) = (gpu_plan(UPDATED), builder.fallback(false));
    let full = builder.clone().rehearse(Some(GpuFault::OutOfMemory)).build();
    fails(Instance::new(&plan, &full), ErrorKind::Device, "out of memory");

    let mut p = Instance::new(&plan, &builder.rehearse(Some(GpuFault::Loss(1))).build()).unwrap();
    fails(run::<i32>(&mut p, &[Input::new(&input(5))]), ErrorKind::Device, "was lost");
    assert_eq!(run::<i32>(&mut p, &[Input::new(&input(0))]).unwrap(), on_cpu(&plan, 1).outputs[0]);
    assert!(p.used_gpu());
}

#[test]
fn a_missing_adapter_is_told_of_once() {
    let folder = tempfile::tempdir().unwrap();
    let machine = include_str!("../../compiler/src/machine/targets/laptop.toml");
    let path = folder.path().join("absent.toml");
    std::fs::write(&path, machine.replace("kind = \"gpu\"", "kind = \"gpu\"\nadapter = \"no such thing\""))
        .unwrap();
    let plan = plan_with(tegula::Compiler::new().target(path.to_str().unwrap()).device(Device::Gpu), CALLING);

    let builder = Runtime::builder().device(Device::Gpu);
    for in_flight in [None, Some(3)] {
        let (story, (used_gpu, warnings)) = tell(&plan, &builder.clone().build(), 4, in_flight);
        assert_eq!((story, used_gpu), (on_cpu(&plan, 4), vec![false; 4]));
        assert!(
            matches!(&warnings[..], [only] if only.ends_with("so the CPU runs the plan")),
            "{warnings:?}"
        );
    }
    fails(Instance::new(&plan, &builder.fallback(false).build()), ErrorKind::Device, "");
}

#[test]
fn the_faster_schedule_is_picked_and_the_state_passes_between_them() {
    let Some(builder) = gpu::builder() else { return };
    for source in [REPLACED, UPDATED] {
        let plan = gpu_plan(source);
        let (story, (used_gpu, warnings)) = tell(&plan, &builder.clone().pick_faster(true).build(), 40, None);
        assert_eq!((story, warnings), (on_cpu(&plan, 40), vec![]));
        // No GPU does 16 elements as soon as a CPU.
        assert_eq!(used_gpu[..6], [true, false, true, false, true, false]);
        assert!(used_gpu[6..].iter().filter(|&&used| used).count() <= 1, "{used_gpu:?}");
    }
}
