//! `tg calibrate`: measures the rates of the cost model, with kernels that this compiler makes.

use std::path::PathBuf;
use std::time::Duration;

use indicatif::ProgressBar;
use tegula_compiler::Result;
use tegula_compiler::machine::{file, gpus, host};
use tegula_compiler::settings::{self, Settings};
use tegula_compiler::source::Source;
use tegula_compiler::unit::Unit;
use tegula_ir::machine::{Device, Machine};
use tegula_ir::tensor::Tensor;
use tegula_runtime::Runtime;

use crate::bench::time_runs;
use crate::engine::Native;
use crate::inputs::ir_elem;
use crate::{console, options, save};

const KERNELS: &str = include_str!("calibrate.tg");
const MEASUREMENTS: u32 = 11;
/// As in the kernels' source.
const CHAIN_STEPS: f64 = 64.0;

#[derive(clap::Args)]
#[command(after_help = "\
Run it on an idle machine.

Example:
  tg calibrate -o here.toml && tg bench edges.tg --target here.toml")]
pub struct Args {
    /// The machine file to write [default: standard output]
    #[arg(short, long, value_name = "MACHINE.toml")]
    output: Option<PathBuf>,
    /// About how long to measure each device for
    #[arg(long, default_value = "3", value_parser = options::not_negative)]
    seconds: f64,
    /// Which GPUs to measure. `gpu` accepts a software adapter, and `cpu` leaves out all
    #[arg(long, env = "TG_DEVICE", default_value = "auto")]
    device: settings::Device,
}

pub fn run(args: Args) -> Result<()> {
    save::check(args.output.as_deref(), &[])?;
    let mut machine = host::machine();
    let cpu = machine.host_cpu();
    let mut probe = Probe {
        machine: machine.clone(),
        budget: Duration::from_secs_f64(args.seconds) / MEASUREMENTS,
        bar: console::progress("measuring", MEASUREMENTS.into()),
    };
    // With no price on waking workers, the scheduler shares even the small kernel that measures it.
    probe.machine.devices[cpu].wake_ns = 0;
    probe.measure(&mut machine.devices[cpu])?;
    drop(probe);

    let mut models = vec![host::model()];
    let found = gpus::add_own(&mut machine, args.device.into());
    #[cfg(feature = "gpu")]
    for (index, gpu) in found.iter().enumerate() {
        measure_gpu(&mut machine, gpu, index, &args)?;
    }
    models.extend(found.iter().map(|gpu| gpu.model.replace(char::is_control, " ")));
    let text =
        format!("# {}, as `tg calibrate` measured it.\n\n{}", models.join(" with "), file::print(&machine));
    match &args.output {
        Some(path) => save::file(path, text),
        None => console::print(text),
    }
}

#[cfg(feature = "gpu")]
fn measure_gpu(machine: &mut Machine, gpu: &gpus::Found, index: usize, args: &Args) -> Result<()> {
    // Beyond any GPU's caches.
    let bytes = if gpu.is_software() { 16 << 20 } else { 128 << 20 };
    let runtime = Runtime::builder().device(args.device.into()).build();
    let budget = Duration::from_secs_f64(args.seconds);
    let rates = console::busy("measuring a GPU", || {
        tegula_runtime::internal::measure_gpu(&runtime, index, bytes, budget)
    })?;
    let link = machine.link(machine.host(), machine.devices[gpu.id].memory).expect("it was added with one");
    let (device, link) = (&mut machine.devices[gpu.id], &mut machine.links[link]);
    (device.gflops, device.gb_per_s) = (rounded(rates.gflops), rounded(rates.gb_per_s));
    device.launch_ns = rates.launch_ns.ceil() as u64;
    (link.gb_per_s, link.latency_ns) = (rounded(rates.link_gb_per_s), rates.latency_ns as u64);
    Ok(())
}

struct Probe {
    machine: Machine,
    budget: Duration,
    bar: ProgressBar,
}

impl Probe {
    fn measure(&self, cpu: &mut Device) -> Result<()> {
        let workers = cpu.workers as usize;
        let call_ns = self.time("stream", 16, 1)?;
        cpu.launch_ns = ((self.time("chain", 16, 1)? - call_ns) / (CHAIN_STEPS - 1.0)).max(1.0) as u64;

        let gflops = |n: u64| self.time("multiply", n, 1).map(|took| 2.0 * n.pow(3) as f64 / took);
        cpu.gflops = rounded(f64::max(gflops(384)?, gflops(768)?));

        let rate = |bytes: u64, threads| -> Result<f64> {
            let took = self.time("stream", bytes / 8, threads)?;
            Ok(rounded(bytes as f64 / (took - call_ns).max(took / 4.0)))
        };
        let [first, second, third] = cpu.cache_bytes;
        cpu.cache_gb_per_s =
            Some([rate(first * 3 / 4, 1)?, rate(second / 2, 1)?, rate((third / 4).min(8 * second), 1)?]);
        let uncached = (8 * third).clamp(128 << 20, 512 << 20);
        let alone = rate(uncached, 1)?;
        cpu.worker_gb_per_s = Some(alone);
        cpu.gb_per_s = rate(uncached, workers)?.max(alone);

        if workers > 1 {
            let elements = 8192 * workers as u64;
            let (one, all) = (self.time("compute", elements, 1)?, self.time("compute", elements, workers)?);
            cpu.wake_ns = (all - one / workers as f64).max(call_ns) as u64;
        }
        Ok(())
    }

    /// The least time of a run, in nanoseconds.
    fn time(&self, pipeline: &str, n: u64, threads: usize) -> Result<f64> {
        let settings = Settings {
            pipeline: Some(pipeline.to_owned()),
            dims: vec![("N".to_owned(), n as i64)],
            ..Settings::default()
        };
        let mut machine = self.machine.clone();
        machine.devices[self.machine.host_cpu()].workers = threads as u32;
        let unit = Unit::new(Source::from_text("calibrate.tg".as_ref(), KERNELS)?, settings, machine)?;
        let inputs = unit.signature().inputs;
        let inputs =
            inputs.iter().map(|input| Tensor::zeros(ir_elem(input.elem), input.max_shape())).collect();
        let mut native = Native::compile(&unit, &Runtime::builder().threads(threads).build(), inputs)?;
        let least = time_runs(&mut native, self.budget, None)?[0];
        self.bar.inc(1);
        Ok(least.as_nanos().max(1) as f64)
    }
}

/// To two decimal places, which is finer than a measurement repeats.
fn rounded(rate: f64) -> f64 {
    (rate * 100.0).ceil() / 100.0
}
