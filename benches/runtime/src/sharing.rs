//! Several runs on the same cores: the frames of a stream, batches, and plans of different priorities.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use tegula_runtime::{Input, Instance, Output, Turn};

use crate::{Bench, Result, time};

/// A fixed amount of arithmetic. Spinning on the clock would also count time spent off the core.
fn churn(rounds: u32) {
    (0..rounds).fold(1u64, |n, _| black_box(n.wrapping_mul(6364136223846793005).wrapping_add(1)));
}

/// Three stages with state, each of which can use only one thread.
pub fn stream(bench: &Bench) -> Result {
    const FRAMES: usize = 300;
    const STAGES: [u32; 3] = [300_000, 400_000, 300_000];
    let source = "extern task stage(const rounds: i32, x: i32, count: i32) -> (x: i32, count: i32);
        task counted(const rounds: i32, x: i32) -> (y: i32) {
            state count: i32 = 0;
            let (y, next) = stage(rounds, x, count);
            count = next;
        }
        pipeline p(x: i32) -> (y: i32) { let y = counted(C, counted(B, counted(A, x))); }";
    let [a, b, c] = STAGES;
    let plan = bench.plan("stream", &format!("const A = {a}; const B = {b}; const C = {c}; {source}"))?;
    let mut instance = Instance::new(&plan, &bench.runtime().build())?;
    instance.supply("stage", |call| {
        churn(call.input(0)?.as_slice::<i32>()?[0] as u32);
        Ok(())
    })?;
    let work = time(|| {
        churn(a + b + c);
        Ok(())
    })?[0];
    let bound = (work / bench.cores.len() as f64).max(work * f64::from(b) / f64::from(a + b + c));
    for in_flight in [1, 2, 3, 4] {
        let process = |(), turn: &mut Turn| turn.run(&[Input::new(&[0])], &mut [Output::new(&mut [0])]);
        let frame = time(|| instance.stream(in_flight, [(); FRAMES], process, Ok))?[0] / FRAMES as f64;
        println!(
            r#"{{"bench": "stream", "in_flight": {in_flight}, "frame_us": {frame:.1}, "bound_us": {bound:.1}}}"#
        );
    }
    Ok(())
}

/// The p99 of a plan that runs every 2 ms: alone, and beside one that never stops.
pub fn urgent(bench: &Bench) -> Result {
    const RUNS: usize = 1000;
    let source =
        "dim N <= 4194304; pipeline p(x: f32[N]) -> (y: f32[N]) { let y = erf(log(exp(tanh(x)) + 1)); }";
    let (plan, runtime) = (bench.plan("urgent", source)?, bench.runtime().build());
    let x = vec![0.5f32; 1 << 22];
    let p99 = |priority: i32| -> Result<f64> {
        let (mut urgent, mut y) = (Instance::new(&plan, &runtime)?, vec![0.0f32; 1 << 18]);
        urgent.set_priority(priority);
        let mut times = Vec::new();
        for _ in 0..RUNS {
            thread::sleep(Duration::from_millis(2));
            let start = Instant::now();
            urgent.run(&[Input::new(&x[..y.len()])], &mut [Output::new(&mut y)])?;
            times.push(start.elapsed().as_secs_f64() * 1e6);
        }
        times.sort_by(f64::total_cmp);
        Ok(times[RUNS * 99 / 100])
    };
    let (alone, stop) = (p99(0)?, AtomicBool::new(false));
    let (mut bulk, mut y) = (Instance::new(&plan, &runtime)?, x.clone());
    let [equal, higher] = thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) {
                bulk.run(&[Input::new(&x)], &mut [Output::new(&mut y)])
                    .expect("nothing in the plan can fail");
            }
        });
        let figures = [0, 1].map(p99);
        stop.store(true, Ordering::Relaxed);
        figures
    });
    let (equal, higher) = (equal?, higher?);
    println!(
        r#"{{"bench": "urgent", "alone_us": {alone:.1}, "equal_us": {equal:.1}, "higher_us": {higher:.1}}}"#
    );
    Ok(())
}

/// The time of one request to a two-layer network, in batches of several sizes.
pub fn batches(bench: &Bench) -> Result {
    const WIDTH: usize = 1024;
    const REQUESTS: usize = 64;
    let source = r#"weights "layer.safetensors";
        pipeline p(x: f32[B, WIDTH]) -> (y: f32[B, WIDTH]) {
            weight w: f32[WIDTH, WIDTH] = "w";
            let h[b, o] = max(sum[i](x[b, i] * w[i, o]), 0);
            let y[b, o] = sum[i](h[b, i] * w[i, o]);
        }"#;
    let weights = 0.001f32.to_le_bytes().repeat(WIDTH * WIDTH);
    let header = format!(
        r#"{{"w":{{"dtype":"F32","shape":[{WIDTH},{WIDTH}],"data_offsets":[0,{}]}}}}"#,
        weights.len()
    );
    let file = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &weights].concat();
    std::fs::write(bench.folder.join("layer.safetensors"), file)?;
    let plan = bench.plan("batches", &format!("dim B <= {REQUESTS}; dim WIDTH = {WIDTH}; {source}"))?;

    let mut instance = Instance::new(&plan, &bench.runtime().build())?;
    let (x, mut y) = ([0.5f32; WIDTH], vec![0.0f32; REQUESTS * WIDTH]);
    let inputs = [Input::new(&x)];
    let mut outputs: Vec<_> = y.chunks_mut(WIDTH).map(|row| [Output::new(row)]).collect();
    let mut requests: Vec<_> = outputs.iter_mut().map(|outputs| (&inputs[..], &mut outputs[..])).collect();
    for size in [1, 4, 16, REQUESTS] {
        let all = time(|| {
            requests.chunks_mut(size).try_for_each(|batch| match batch {
                [(inputs, outputs)] => instance.run(inputs, outputs),
                _ => instance.run_batch(batch),
            })
        })?;
        println!(r#"{{"bench": "batches", "size": {size}, "request_us": {:.1}}}"#, all[0] / REQUESTS as f64);
    }
    Ok(())
}
