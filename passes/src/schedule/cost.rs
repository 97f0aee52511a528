//! A roofline model of how long a kernel or a copy takes.

use tegula_ir::kernel::Work;
use tegula_ir::machine::Device;

use crate::analysis::gpu::LANES;

/// No step is modelled as longer than this, about 2.4 hours, so that sums of times cannot overflow.
pub const LONGEST_NS: u64 = 1 << 43;

/// An extern task with no stated cost.
pub const CALL_NS: u64 = 1000;

/// Testing a condition, or going once round a loop.
pub const BRANCH_NS: u64 = 10;

/// One GPU invocation on its own.
const GPU_SERIAL_GFLOPS: f64 = 1.0;

/// What a step asks of a device.
#[derive(Clone, Copy)]
pub struct Load {
    pub work: Work,
    /// How many of its bytes are inputs, outputs, weights and state, which were last touched a run ago.
    pub lasting_bytes: u64,
    /// The bytes that a whole run touches of such data.
    pub footprint: u64,
    /// The most pieces that it can be cut into.
    pub chunks: u64,
    /// The time that a profile gives it on one worker, in place of the model's.
    pub measured_ns: Option<u64>,
    /// Whether it is a GPU's own kernel, whose work counts its idle invocations.
    pub counts_idle: bool,
}

impl Load {
    /// Its time on `workers` of `device`. It has the memory's bandwidth to itself unless `crowded`, in
    /// which case each of the device's workers gets an equal share.
    pub fn ns(&self, device: &Device, workers: u32, crowded: bool) -> u64 {
        let ns = if device.is_gpu() { self.on_gpu(device) } else { self.on_cpu(device, workers, crowded) };
        let wake = if workers > 1 && !device.is_gpu() { device.wake_ns } else { 0 };
        (ns.ceil() as u64).saturating_add(device.launch_ns).saturating_add(wake).clamp(1, LONGEST_NS)
    }

    fn on_gpu(&self, device: &Device) -> f64 {
        if let Some(ns) = self.measured_ns {
            return ns.saturating_sub(device.launch_ns) as f64;
        }
        let (flops, bytes) = (self.work.flops as f64, self.work.bytes as f64);
        let workers = f64::from(device.workers);
        let busy = match self.chunks {
            _ if self.counts_idle => 1.0,
            2.. => (bytes / 4.0 / LANES).min(1.0),
            _ => 0.0,
        };
        (flops / (device.gflops * workers * busy).max(GPU_SERIAL_GFLOPS)).max(bytes / device.gb_per_s)
    }

    fn on_cpu(&self, device: &Device, workers: u32, crowded: bool) -> f64 {
        // The slowest worker has a whole number of chunks.
        let chunks = self.chunks.max(1);
        let speedup = chunks as f64 / chunks.div_ceil(workers.into()) as f64;
        if let Some(ns) = self.measured_ns {
            return ns.saturating_sub(device.launch_ns) as f64 / speedup;
        }
        let rate = |working_set: u64| {
            let own = working_set as f64 / speedup;
            let [first, second, third] = device.cache_bytes.map(|bytes| bytes as f64);
            let cached = device.cache_rates();
            let level =
                [own <= first, own <= second, working_set as f64 <= third].iter().position(|&fits| fits);
            level.map(|level| cached[level] * speedup).unwrap_or_else(|| {
                let alone =
                    device.worker_gb_per_s.unwrap_or(device.gb_per_s / f64::from(device.workers.min(2)));
                let share = if crowded { f64::from(workers) / f64::from(device.workers) } else { 1.0 };
                (alone * speedup).min(device.gb_per_s * share)
            })
        };
        let lasting = self.lasting_bytes.min(self.work.bytes);
        let moving = lasting as f64 / rate(self.footprint.max(self.work.bytes))
            + (self.work.bytes - lasting) as f64 / rate(self.work.bytes);
        moving.max(self.work.flops as f64 / (device.gflops * speedup))
    }

    /// The most workers that repay their wake-up, if the device had any number of them.
    pub fn useful_workers(&self, device: &Device) -> u32 {
        let alone = self.on_cpu(device, 1, false) as u64;
        let repaid = alone / device.wake_ns.max(1);
        if repaid <= 2 { 1 } else { repaid.min(self.chunks).clamp(1, u32::MAX.into()) as u32 }
    }
}
