//! Steps on a GPU: what stays there, what runs beside them, and the application's own device and buffers.

use std::sync::Barrier;
use std::time::{Duration, Instant};

use tegula::Compiler;
use tegula_runtime::internal::{GpuFault, RehearseGpu};
use tegula_runtime::wgpu::util::DeviceExt;
use tegula_runtime::{
    CancelToken, Device, Elem, Error, ErrorKind, Input, Instance, Output, Plan, Runtime, wgpu,
};

use crate::{POLICIES, fails, gpu, gpu_plan, plan_with, run, state};

fn on_cpu(plan: &Plan) -> Instance {
    Instance::new(plan, &Runtime::builder().device(Device::Cpu).build()).unwrap()
}

fn counting(count: usize) -> Vec<i32> {
    (0..count as i32).map(|at| at.wrapping_mul(2_654_435) >> 7).collect()
}

/// The devices of the latest run's events, in order.
fn devices(instance: &Instance) -> Vec<String> {
    instance.trace().into_iter().map(|event| event.device).collect()
}

fn count(instance: &Instance, device: &str) -> usize {
    devices(instance).iter().filter(|found| *found == device).count()
}

#[test]
fn constants_and_intermediates_stay_on_the_gpu_at_any_size() {
    let Some(runtime) = gpu::runtime() else { return };
    let plan = gpu_plan(
        "dim N <= 3000000;
        const T = { let t[k < 256] = k * k; t };
        pipeline p(x: i32[N]) -> (y: u8[N]) {
            @keep let a[i] = T[x[i] & 255] + i;
            let y[i < N] = u8(a.wrap[i + 1] - a[i]);
        }",
    );
    let (mut p, mut reference) = (Instance::new(&plan, &runtime).unwrap(), on_cpu(&plan));
    p.set_tracing(true);
    for length in [5, 0, 2_500_001, 1, 70_000] {
        let x = counting(length);
        assert!(
            run::<u8>(&mut p, &[Input::new(&x)]).unwrap()
                == run::<u8>(&mut reference, &[Input::new(&x)]).unwrap()
        );
        assert_eq!(["host->vram", "gpu", "vram->host", "cpu"].map(|device| count(&p, device)), [1, 2, 1, 0]);
        assert!(p.used_gpu() && p.trace().iter().all(|event| !event.fallback && event.start <= event.end));
    }
}

#[test]
fn a_loop_runs_its_rounds_with_no_transfer_and_stops_at_its_test() {
    let Some(runtime) = gpu::runtime() else { return };
    let plan = gpu_plan(
        "pipeline p(x: i32[300], rounds: i32) -> (y: i32[300]) {
            var older = x;
            var u = x + 1;
            var left = rounds;
            repeat r < 400 while left > 0 {
                let next[i] = u.wrap[i + 1] * 3 + older[i] + r;
                older = u;
                u = next;
                left = left - 1;
            }
            let y = u - older;
        }",
    );
    let (mut p, mut reference, x) = (Instance::new(&plan, &runtime).unwrap(), on_cpu(&plan), counting(300));
    p.set_tracing(true);
    for rounds in [0, 1, 2, 7, 8, 9, 130, 1000] {
        let inputs = [Input::new(&x), Input::new(std::slice::from_ref(&rounds))];
        assert_eq!(
            run::<i32>(&mut p, &inputs).unwrap(),
            run::<i32>(&mut reference, &inputs).unwrap(),
            "{rounds}"
        );
        assert_eq!((count(&p, "host->vram") <= 3, count(&p, "vram->host")), (true, 1));
    }
}

#[test]
fn a_gpus_copy_of_a_state_follows_every_change_to_it() {
    let Some(runtime) = gpu::runtime() else { return };
    let plan = gpu_plan(
        "pipeline p(at: i32, x: i32[40]) -> (y: i32[40]) {
            state cache: i32[3, 500, 40] = 1;
            state small: u8[9] = 2;
            state sums: i32[40] = 3;
            cache[h, at, j] += x[j] + h for [h < 3, j];
            small[at % 9] = u8(at);
            sums[j] = sums.wrap[j + 1] + sum[h, t](cache[h, t, j]) + i32(small.wrap[j]) for [j];
            assert sums[0] < 0 || at != 13, \"unlucky\";
            let y = sums * 2;
        }",
    );
    let (mut pair, x) = ([Instance::new(&plan, &runtime).unwrap(), on_cpu(&plan)], counting(40));
    for at in [0, 499, 7, 7, 13, 250, 600, 1, 2, 3, 4, 5, 6] {
        let [found, expected] = pair.each_mut().map(|p| {
            match at {
                1 => p.set_state("sums", Input::new(&x)).unwrap(),
                3 => p.reset_state().unwrap(),
                5 => {
                    let process = |at, turn: &mut tegula_runtime::Turn| {
                        turn.run(&[Input::new(&[at]), Input::new(&x)], &mut [Output::new(&mut [0; 40])])
                    };
                    [1, 2]
                        .into_iter()
                        .for_each(|in_flight| p.stream(in_flight, 20..25, process, Ok).unwrap());
                }
                _ => {}
            }
            let y = run::<i32>(p, &[Input::new(&[at]), Input::new(&x)]).ok();
            (y, state::<i32>(p, "cache"), state::<u8>(p, "small"), state::<i32>(p, "sums"))
        });
        assert!(found == expected, "at {at}");
    }
}

/// Two branches, of which one is on the GPU and the other has a call that can be watched.
const MIXED: &str = "extern task watch(x: i32) -> (y: i32);
    pipeline p(x: i32[100000]) -> (y: i32[100000]) {
        @on(gpu) let a[i < 100000] = sum[d < 9](x.clamp[i + d] * d);
        @on(cpu) let b[i < 100000] = x.wrap[i + 5] * 7;
        let c = watch(x[0]);
        @on(cpu) let y = a + b + c;
    }";

#[test]
fn a_mixed_plan_gives_one_result_at_any_thread_count_and_policy() {
    let Some(builder) = gpu::builder() else { return };
    let (plan, x) = (plan_with(Compiler::new().target("laptop"), MIXED), counting(100_000));
    let result = |mut p: Instance| {
        p.supply("watch", |call| {
            call.output(0)?.into_slice()?.fill(4);
            Ok(())
        })
        .unwrap();
        p.set_tracing(true);
        let results = [(); 4].map(|()| run::<i32>(&mut p, &[Input::new(&x)]).unwrap());
        assert!(results.iter().all(|result| *result == results[0]));
        (results[0].clone(), count(&p, "gpu"))
    };
    let expected = (result(on_cpu(&plan)).0, 1);
    for (threads, policy) in [(1, POLICIES[2]), (2, POLICIES[0]), (2, POLICIES[1]), (3, POLICIES[2])] {
        let runtime = builder.clone().fallback(false).threads(threads).policy(policy).build();
        assert!(result(Instance::new(&plan, &runtime).unwrap()) == expected, "{threads}, {policy:?}");
    }
}

#[test]
fn a_gpu_that_shares_the_hosts_memory_or_is_one_of_several_gives_the_same() {
    let Some(runtime) = gpu::runtime() else { return };
    let source = "pipeline p(x: i32[5000]) -> (y: i32[5000]) {
        state s: i32[5000] = 2;
        @on(gpu0) let a[i] = x.wrap[i + 1] * s[i];
        @on(gpu1) let b[i] = a.wrap[i + 2] + x[i];
        @on(gpu0) s = s + b;
        @on(gpu1) let y = b - a;
    }";
    let folder = tempfile::tempdir().unwrap();
    let (path, x) = (folder.path().join("shared.toml"), counting(5000));
    let device = |(name, kind)| format!("[[device]]\nname = '{name}'\nkind = '{kind}'\nmemory = 'host'\n");
    let devices = [("cpu", "cpu"), ("gpu0", "gpu"), ("gpu1", "gpu")].map(device).concat();
    std::fs::write(&path, format!("[[memory]]\nname = 'host'\n{devices}")).unwrap();
    for target in ["server", path.to_str().unwrap()] {
        let plan = plan_with(Compiler::new().target(target), source);
        let (mut p, mut reference) = (Instance::new(&plan, &runtime).unwrap(), on_cpu(&plan));
        p.set_tracing(true);
        for _ in 0..3 {
            assert!(
                run::<i32>(&mut p, &[Input::new(&x)]).unwrap()
                    == run::<i32>(&mut reference, &[Input::new(&x)]).unwrap()
            );
        }
        assert!(state::<i32>(&p, "s") == state::<i32>(&reference, "s"));
        assert!(count(&p, "gpu0") > 0 && count(&p, "gpu1") > 0);
    }
}

const ENDLESS: &str = "pipeline p(x: i32[64], rounds: i32) -> (y: i32[64]) {
    state runs: i32 = 0;
    runs = runs + 1;
    var u = x;
    repeat r < clamp(rounds, 0, 100000000) { u[i] = u.wrap[i + 1] + 1 for [i]; }
    let y = u;
}";

#[test]
fn a_time_out_or_a_token_stops_the_gpu_and_leaves_it_usable() {
    let Some(runtime) = gpu::runtime() else { return };
    let (mut p, x) = (Instance::new(&gpu_plan(ENDLESS), &runtime).unwrap(), [0; 64]);
    let go = |p: &mut Instance, rounds: i32| run::<i32>(p, &[Input::new(&x), Input::new(&[rounds])]);
    p.set_timeout(Some(Duration::from_millis(30)));
    fails(go(&mut p, i32::MAX), ErrorKind::TimedOut, "time-out");
    p.set_timeout(None);
    let token = CancelToken::new();
    p.set_cancel_token(Some(token.clone()));
    std::thread::scope(|scope| {
        scope.spawn(|| (std::thread::sleep(Duration::from_millis(30)), token.cancel()));
        fails(go(&mut p, i32::MAX), ErrorKind::Cancelled, "cancelled");
    });
    token.reset();
    assert_eq!((go(&mut p, 3).unwrap(), state::<i32>(&p, "runs")), (vec![3; 64], vec![1]));
}

#[test]
fn a_share_of_the_gpu_makes_an_instance_rest() {
    let Some(runtime) = gpu::runtime() else { return };
    let plan = gpu_plan(
        "pipeline p(x: i32[20000]) -> (y: i32[20000]) { let y[i] = sum[d < 40](x.wrap[i + d * d]); }",
    );
    let (mut p, x) = (Instance::new(&plan, &runtime).unwrap(), counting(20_000));
    let expected = run::<i32>(&mut p, &[Input::new(&x)]).unwrap();
    p.set_gpu_share(0.2);
    p.set_tracing(true);
    let (start, mut busy) = (Instant::now(), Vec::new());
    for _ in 0..4 {
        assert!(run::<i32>(&mut p, &[Input::new(&x)]).unwrap() == expected);
        busy.extend(
            p.trace().iter().filter(|event| event.device == "gpu").map(|event| event.end - event.start),
        );
    }
    // Only a lower bound, which a busy machine cannot break.
    assert!(start.elapsed() >= busy[..3].iter().sum::<Duration>() * 5, "{:?} for {busy:?}", start.elapsed());
}

#[test]
fn frames_of_a_stream_are_on_the_gpu_at_once() {
    let Some(runtime) = gpu::runtime() else { return };
    // The second call of one frame meets the first of the next, so each frame's kernel is between them.
    let source = "extern task meet(x: i32[64], const late: i32) -> (x: i32[64]);
        pipeline p(x: i32[64]) -> (y: i32[64]) { let y = meet(meet(x * 2, 0) + 1, 1) * 3; }";
    let (mut p, barrier) = (Instance::new(&gpu_plan(source), &runtime).unwrap(), Barrier::new(2));
    p.supply("meet", move |call| {
        let late = call.input(1)?.as_slice::<i32>()?[0];
        if ![(0, 0), (1, 15)].contains(&(late, call.output(0)?.into_slice::<i32>()?[0])) {
            barrier.wait();
        }
        Ok(())
    })
    .unwrap();
    let mut results = Vec::new();
    let process = |frame: i32, turn: &mut tegula_runtime::Turn| {
        let mut y = [0; 64];
        turn.run(&[Input::new(&[frame; 64])], &mut [Output::new(&mut y)])?;
        Ok((y[63], turn.used_gpu()))
    };
    let deliver = |result| {
        results.push(result);
        Ok::<(), Error>(())
    };
    p.stream(2, 0..8, process, deliver).unwrap();
    assert_eq!(results, (0..8).map(|frame| (6 * frame + 3, true)).collect::<Vec<_>>());
}

/// A device that an application has opened, with WebGPU's default limits and no optional feature.
struct Application(wgpu::Device, wgpu::Queue);

fn ready<T>(future: impl Future<Output = T>) -> T {
    match std::pin::pin!(future).poll(&mut std::task::Context::from_waker(std::task::Waker::noop())) {
        std::task::Poll::Ready(value) => value,
        std::task::Poll::Pending => panic!("wgpu answers at once outside a browser"),
    }
}

impl Application {
    fn new() -> Option<Application> {
        gpu::is_present().then(|| {
            let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
            descriptor.flags = wgpu::InstanceFlags::empty();
            let adapter =
                ready(wgpu::Instance::new(descriptor).request_adapter(&Default::default())).unwrap();
            let (device, queue) = ready(adapter.request_device(&Default::default())).unwrap();
            Application(device, queue)
        })
    }

    fn runtime(&self, fault: Option<GpuFault>) -> Runtime {
        Runtime::builder().wgpu_device(self.0.clone()).rehearse(fault).build()
    }

    fn buffer(&self, contents: &[u8]) -> wgpu::Buffer {
        let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC;
        self.0.create_buffer_init(&wgpu::util::BufferInitDescriptor { label: None, contents, usage })
    }

    fn read(&self, buffer: &wgpu::Buffer) -> Vec<u8> {
        let (sender, bytes) = std::sync::mpsc::channel();
        let send =
            move |read: Result<wgpu::util::DownloadBuffer, _>| sender.send(read.unwrap().to_vec()).unwrap();
        wgpu::util::DownloadBuffer::read_buffer(&self.0, &self.1, &buffer.slice(..), send);
        self.0.poll(wgpu::PollType::wait_indefinitely()).unwrap();
        bytes.recv().unwrap()
    }
}

const ROTATE: &str = "dim N <= 1000;
    pipeline p(x: u8[N]) -> (y: u8[N]) { state runs: u8 = 0; runs = runs + 1; let y[i < N] = x.wrap[i + 1] + runs; }";

#[test]
fn the_applications_buffers_are_used_where_they_lie_and_no_byte_beside_them_changes() {
    let Some(application) = Application::new() else { return };
    let (runtime, all) =
        (application.runtime(None), (0..2048).map(|at| (at % 251) as u8).collect::<Vec<_>>());
    let from = application.buffer(&all);
    // The second plan has no GPU steps, so the tensors go to the host and back.
    for plan in [gpu_plan(ROTATE), plan_with(Compiler::new().device(Device::Cpu), ROTATE)] {
        let mut p = Instance::new(&plan, &runtime).unwrap();
        for (runs, (start, length, at)) in (1..).zip([(0, 1000, 0), (256, 7, 512), (3, 333, 1), (6, 1, 2047)])
        {
            let to = application.buffer(&[9; 2048]);
            let x = Input::from_wgpu(Elem::U8, from.slice(start as u64..(start + length) as u64));
            p.run(&[x], &mut [Output::from_wgpu(Elem::U8, to.slice(at as u64..(at + length) as u64))])
                .unwrap();
            let mut expected = vec![9; 2048];
            (0..length).for_each(|i| expected[at + i] = all[start + (i + 1) % length] + runs);
            assert_eq!(application.read(&to), expected, "{start}, {length}, {at}");
        }
        let x = Input::from_wgpu(Elem::U8, from.slice(..3));
        assert_eq!(run::<u8>(&mut p, &[x]).unwrap(), [6, 7, 5]);
        fails(
            p.run(&[x], &mut [Output::from_wgpu(Elem::U8, from.slice(2..5))]),
            ErrorKind::Argument,
            "overlaps",
        );
        fails(run::<u8>(&mut on_cpu(&plan), &[x]), ErrorKind::Argument, "was not given the buffer's device");
    }
    assert_eq!(application.read(&from), all);
}

#[test]
fn a_loss_fails_a_run_on_the_applications_buffers_and_leaves_the_state_whole() {
    for fault in [GpuFault::Loss(0), GpuFault::Loss(1), GpuFault::Panic(0)] {
        let Some(application) = Application::new() else { return };
        let mut p = Instance::new(&gpu_plan(ROTATE), &application.runtime(Some(fault))).unwrap();
        let [x, y] = [(); 2].map(|()| application.buffer(&[1; 16]));
        let outcome = p
            .run(&[Input::from_wgpu(Elem::U8, x.slice(..))], &mut [Output::from_wgpu(Elem::U8, y.slice(..))]);
        fails(outcome, ErrorKind::Device, "was lost");
        // Tensors on the host can still be served.
        assert_eq!(run::<u8>(&mut p, &[Input::new(&[4u8, 5])]).unwrap(), [6, 5]);
        assert!(!p.used_gpu() && p.warnings().len() == 1);
    }
}
