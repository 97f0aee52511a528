//! What the model says of a schedule, on as many threads as ran it.

use tegula_ir::kernel::Work;
use tegula_ir::machine::{Device, Machine};
use tegula_ir::schedule::{Action, Block, Step};

/// The predicted milliseconds of a block. Threads that are fewer than its workers share all its work.
pub fn block_ms(machine: &Machine, threads: usize, block: &Block) -> f64 {
    let crowded = block.steps.iter().filter(|step| is_short_handed(&machine.devices[step.device], threads));
    let busy = crowded.map(|step| step_ms(machine, threads, step) * step.workers.len().min(threads) as f64);
    (block.makespan_ns() as f64 / 1e6).max(busy.sum::<f64>() / threads as f64)
}

pub fn step_ms(machine: &Machine, threads: usize, step: &Step) -> f64 {
    let (device, workers) = (&machine.devices[step.device], step.workers.len());
    let slowdowns = match &step.action {
        Action::Run(run) if device.is_cpu() && threads < workers => {
            vec![limit(device, threads, run.work).0 / limit(device, workers, run.work).0]
        }
        action => {
            let slowdown =
                |block: &Block| block_ms(machine, threads, block) * 1e6 / block.makespan_ns() as f64;
            action.blocks().into_iter().map(slowdown).collect()
        }
    };
    // No work gives a NaN, which `max` passes over.
    (step.end_ns - step.start_ns) as f64 / 1e6 * slowdowns.into_iter().fold(1.0, f64::max)
}

fn is_short_handed(device: &Device, threads: usize) -> bool {
    device.is_cpu() && threads < device.workers as usize
}

/// The roofline: the least milliseconds for this work, and what sets them.
pub fn limit(device: &Device, threads: usize, work: Work) -> (f64, &'static str) {
    let workers =
        f64::from(if device.is_gpu() { device.workers } else { device.workers.min(threads as u32) });
    let [first, second, third] = device.cache_bytes.map(|bytes| bytes as f64);
    let level = [first * workers, second * workers, third].iter().position(|&held| work.bytes as f64 <= held);
    let rate = match level.filter(|_| !device.is_gpu()) {
        Some(level) => device.cache_rates()[level] * workers,
        None => device.worker_gb_per_s.map_or(device.gb_per_s, |one| device.gb_per_s.min(one * workers)),
    };
    let (arithmetic, memory) = (work.flops as f64 / (device.gflops * workers), work.bytes as f64 / rate);
    (arithmetic.max(memory) / 1e6, if arithmetic > memory { "arithmetic" } else { "memory" })
}
