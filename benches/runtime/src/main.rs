//! Times the runtime through its public API, and prints a JSON object for each figure. Linux only.
//!
//!     tegula-bench TG FOLDER THREADS [tasks|small|stream|batches|urgent]...
//!
//! `TG` compiles the plans, into `FOLDER`.

mod sharing;
mod tasks;

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use tegula_runtime::{Input, Instance, Output, Plan, Runtime, RuntimeBuilder, TaskError};

type Result<T = ()> = std::result::Result<T, TaskError>;

struct Bench {
    tg: String,
    folder: PathBuf,
    /// One for each thread.
    cores: Vec<usize>,
}

impl Bench {
    fn plan(&self, name: &str, source: &str) -> Result<Plan> {
        let [file, plan] = ["tg", "tgp"].map(|extension| self.folder.join(name).with_extension(extension));
        let machine = self.folder.join("machine.toml");
        std::fs::write(&file, source)?;
        let cpu = format!("name = 'cpu', kind = 'cpu', memory = 'host', workers = {}", self.cores.len());
        std::fs::write(&machine, format!("memory = [{{ name = 'host' }}]\ndevice = [{{ {cpu} }}]"))?;
        let built = Command::new(&self.tg)
            .arg("build")
            .arg(&file)
            .arg("--target")
            .arg(machine)
            .arg("-o")
            .arg(&plan)
            .status()?;
        if !built.success() {
            return Err(format!("{} did not compile", file.display()).into());
        }
        // SAFETY: `tg` has just built it, and replaces files by renaming.
        Ok(unsafe { Plan::load(plan) }?)
    }

    /// A core for each worker, as the peers have.
    fn runtime(&self) -> RuntimeBuilder {
        Runtime::builder().threads(self.cores.len()).pin(self.cores.iter().copied())
    }
}

/// Keeps this thread, and those that it starts, on these cores.
fn pin(cores: &[usize]) {
    // SAFETY: all zeros is the empty set, and these cores came from such a set.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        cores.iter().for_each(|&core| libc::CPU_SET(core, &mut set));
        libc::sched_setaffinity(0, size_of_val(&set), &set);
    }
}

fn allowed_cores() -> Vec<usize> {
    // SAFETY: all zeros is the empty set, and every index is within it.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        (0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &set)).collect()
    }
}

/// Reads the clock as `tasks.cpp` does, so that both sides' tasks overshoot alike.
fn spin(nanoseconds: u64) {
    let now = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is to a `timespec`.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    };
    if nanoseconds > 0 {
        let end = now() + nanoseconds;
        while now() < end {}
    }
}

/// The microseconds of at least ten calls in at least 0.4 s, least first, after 20 ms of warming up.
fn time(mut once: impl FnMut() -> tegula_runtime::Result<()>) -> Result<Vec<f64>> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while start.elapsed() < Duration::from_millis(20) {
        once()?;
    }
    while times.len() < 10 || start.elapsed() < Duration::from_millis(420) {
        let start = Instant::now();
        once()?;
        times.push(start.elapsed().as_secs_f64() * 1e6);
    }
    times.sort_by(f64::total_cmp);
    Ok(times)
}

/// A whole run of three kernels that do next to nothing, and a round of a loop of one.
fn small(bench: &Bench) -> Result {
    const BATCH: usize = 1000;
    let three = "@keep let a = x + 1; @keep let b = a * sum[i](a[i]); let y = b + b[0];";
    let rounds = format!("var y = x; repeat r < {BATCH} {{ y[i] = y.wrap[i + 1] for [i]; }}");
    for (name, body, runs) in [("three_kernels", three, BATCH), ("loop_round", &rounds, 1)] {
        let plan = bench.plan(name, &format!("pipeline p(x: f32[8]) -> (y: f32[8]) {{ {body} }}"))?;
        let mut instance = Instance::new(&plan, &bench.runtime().build())?;
        let (x, mut y) = ([1.0f32; 8], [0.0f32; 8]);
        let times =
            time(|| (0..runs).try_for_each(|_| instance.run(&[Input::new(&x)], &mut [Output::new(&mut y)])))?;
        println!(r#"{{"bench": "small", "name": "{name}", "ns": {:.1}}}"#, times[0] * 1e3 / BATCH as f64);
    }
    Ok(())
}

fn main() -> Result {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [tg, folder, threads, names @ ..] = &words[..] else {
        return Err("usage: tegula-bench TG FOLDER THREADS [tasks|small|stream|batches|urgent]...".into());
    };
    let cores = allowed_cores().get(..threads.parse()?).ok_or("there are not that many cores")?.to_vec();
    let bench = Bench { tg: tg.clone(), folder: folder.into(), cores };
    for name in names {
        pin(&bench.cores);
        match name.as_str() {
            "tasks" => tasks::run(&bench)?,
            "small" => small(&bench)?,
            "stream" => sharing::stream(&bench)?,
            "batches" => sharing::batches(&bench)?,
            "urgent" => sharing::urgent(&bench)?,
            _ => return Err(format!("no benchmark is named `{name}`").into()),
        }
    }
    Ok(())
}
