//! The options that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, RangedU64ValueParser};
use tegula_compiler::isa;
use tegula_compiler::settings::{Device, Effort, Objective, Settings};
use tegula_runtime::internal::{GpuFault, RehearseGpu, flip_a_bit, slow_a_worker};
use tegula_runtime::{Driver, Instance, Policy, Runtime};

use crate::console;

/// Which pipeline a command is about, and how to compile it.
#[derive(clap::Args, Default)]
pub struct Program {
    /// A .tg source, a .tgp plan or an .onnx model
    pub file: PathBuf,

    /// Give an input: a .npy, .safetensors, .png, .jpg, .csv or .bin file, a scalar, or `random`.
    /// A file's shape sets the dims that stand alone as its axes
    #[arg(short, long = "input", value_name = "NAME=PATH", value_parser = assignment, help_heading = "Inputs")]
    pub inputs: Vec<(String, String)>,
    /// Take every input that -i does not give from DIR/NAME.npy
    #[arg(long, value_name = "DIR", help_heading = "Inputs")]
    pub in_dir: Option<PathBuf>,

    #[command(flatten)]
    pub compile: Compile,

    /// Threads to use, counting the caller [default: every core that this process may use]
    #[arg(long, env = "TG_THREADS", value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    #[arg(help_heading = "Running")]
    pub threads: Option<usize>,

    /// Whether an input may be a source of frames.
    #[arg(skip)]
    pub streaming: bool,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Compiling")]
pub struct Compile {
    /// Set a dim, or the bound of a per-run dim
    #[arg(short = 'D', long = "dim", value_name = "NAME=N", value_parser = dim)]
    pub dims: Vec<(String, i64)>,
    /// Let each run set a model's symbolic axis, up to this bound
    #[arg(long, value_name = "NAME=N", value_parser = dim)]
    pub per_run: Vec<(String, i64)>,
    /// Choose among a file's pipelines
    #[arg(long, value_name = "NAME")]
    pub pipeline: Option<String>,
    /// Read weights from this safetensors file, in place of the one that the source names
    #[arg(long, value_name = "FILE")]
    pub weights: Option<PathBuf>,
    /// The machine to plan for: a built-in name, such as cpu8 or laptop, or a .toml file
    /// [default: this one; cpu8 for `build`]
    #[arg(long, value_name = "NAME|FILE")]
    pub target: Option<String>,
    /// Instruction sets to generate; a run takes the best that the CPU has
    /// [default: this CPU's; every level for `build`]
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(isa::NAMES))]
    pub isa: Vec<String>,
    /// How long the scheduler searches [default: normal]
    #[arg(long)]
    pub effort: Option<Effort>,
    /// What the scheduler minimises [default: time]
    #[arg(long)]
    pub objective: Option<Objective>,
    /// Schedule by the times in a file from --trace, in place of the cost model's
    #[arg(long, value_name = "TRACE")]
    pub profile: Option<PathBuf>,
    /// Where kernels run. `gpu` puts there all that can go, and accepts a software adapter
    #[arg(long, env = "TG_DEVICE", default_value = "auto")]
    pub device: Device,
    /// Give each definition its own kernel
    #[arg(long)]
    pub no_fuse: bool,
}

impl Program {
    pub fn settings(&self) -> Settings {
        let compile = &self.compile;
        Settings {
            pipeline: compile.pipeline.clone(),
            dims: compile.dims.clone(),
            per_run: compile.per_run.clone(),
            isas: compile.isa.clone(),
            effort: compile.effort.unwrap_or_default(),
            objective: compile.objective.unwrap_or_default(),
            profile: compile.profile.clone(),
            device: compile.device,
            no_fuse: compile.no_fuse,
            target: compile.target.clone(),
            weights: compile.weights.clone(),
            threads: self.threads,
            ..Settings::default()
        }
    }

    /// The same, with each of these `let`s as a further output.
    pub fn exposing<'a>(&self, named: impl IntoIterator<Item = &'a (String, String)>) -> Settings {
        let mut settings = self.settings();
        for (name, _) in named {
            if !settings.expose.contains(name) {
                settings.expose.push(name.clone());
            }
        }
        settings
    }
}

/// How to run a pipeline.
#[derive(clap::Args)]
#[command(next_help_heading = "Running")]
pub struct Execution {
    /// How workers choose among ready steps: static, dynamic or auto
    #[arg(long, env = "TG_POLICY", default_value = "auto")]
    pub policy: Policy,
    /// Use the reference interpreter, which is slow and compiles nothing
    #[arg(long)]
    pub interpret: bool,
    /// Fail if a GPU or a driver is missing or fails, instead of using the CPU
    #[arg(long)]
    pub no_fallback: bool,
    /// Time a plan's schedules with and without the GPU over several runs, and keep to the faster
    #[arg(long, conflicts_with = "no_fallback")]
    pub pick_faster: bool,
    /// A shared library that supplies extern tasks. It may be given several times
    #[arg(long, value_name = "LIB", conflicts_with = "interpret")]
    pub driver: Vec<PathBuf>,
    /// Pin worker k to the k-th of these cores. The first is left for the caller, which is not pinned
    #[arg(long, value_name = "CORES", value_delimiter = ',')]
    pub pin: Vec<usize>,
    /// Stop, and fail, any run that takes longer
    #[arg(long, value_name = "SECONDS", value_parser = not_negative, conflicts_with = "interpret")]
    pub timeout: Option<f64>,
    /// Rehearse a fault: device-loss@K or device-panic@K (before the K-th GPU step, from 0),
    /// out-of-memory (on the GPU), slow-worker, or flip-bit@K (in the result of the K-th step)
    #[arg(long, value_name = "SPEC", value_parser = fault, conflicts_with = "interpret")]
    pub inject: Vec<Fault>,
}

#[derive(Clone, Copy)]
pub enum Fault {
    /// One worker runs at half speed.
    SlowWorker,
    /// A bit of one step's result is flipped, after this many steps.
    FlipBit(u64),
    Gpu(GpuFault),
}

fn fault(text: &str) -> Result<Fault, &'static str> {
    let count = |digits: &str| digits.parse().map_err(|_| "K is a whole number that is not negative");
    match text.split_once('@') {
        None if text == "slow-worker" => Ok(Fault::SlowWorker),
        Some(("flip-bit", steps)) => count(steps).map(Fault::FlipBit),
        None if text == "out-of-memory" => Ok(Fault::Gpu(GpuFault::OutOfMemory)),
        Some(("device-loss", steps)) => count(steps).map(GpuFault::Loss).map(Fault::Gpu),
        Some(("device-panic", steps)) => count(steps).map(GpuFault::Panic).map(Fault::Gpu),
        _ => Err("expected device-loss@K, device-panic@K, out-of-memory, slow-worker or flip-bit@K"),
    }
}

impl Execution {
    pub fn runtime(&self, program: &Program) -> Runtime {
        let of_gpu = |fault: &Fault| if let Fault::Gpu(fault) = *fault { Some(fault) } else { None };
        super::ranks::group()
            .map_or_else(Runtime::builder, |group| Runtime::builder().group(group))
            .threads(program.threads.unwrap_or_else(tegula_compiler::machine::host::cores))
            .device(program.compile.device.into())
            .fallback(!self.no_fallback)
            .pick_faster(self.pick_faster)
            .rehearse(self.inject.iter().rev().find_map(of_gpu))
            .policy(self.policy)
            .pin(self.pin.iter().copied())
            .build()
    }

    pub fn configure(&self, instance: &mut Instance) -> crate::Result<()> {
        instance.set_timeout(self.timeout.map(Duration::from_secs_f64));
        for &fault in &self.inject {
            match fault {
                Fault::SlowWorker => slow_a_worker(instance),
                Fault::FlipBit(after) => flip_a_bit(instance, after),
                Fault::Gpu(_) => {}
            }
        }
        for path in &self.driver {
            // SAFETY: a driver is a program, and the user has asked to run this one.
            match unsafe { Driver::load(path) }.and_then(|driver| instance.attach(&driver)) {
                Ok(()) => {}
                Err(error) if self.no_fallback => return Err(error.into()),
                Err(error) => console::warning(format!("{error}; going on without it")),
            }
        }
        Ok(())
    }
}

/// Parses `NAME=VALUE`.
pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() && !value.is_empty() => {
            Ok((name.to_owned(), value.to_owned()))
        }
        _ => Err("expected a name, `=` and a value, with no spaces around the `=`"),
    }
}

pub fn dim(text: &str) -> Result<(String, i64), &'static str> {
    let (name, value) = assignment(text)?;
    let value = value.replace('_', "").parse().ok().filter(|&value: &i64| value >= 0);
    Ok((name, value.ok_or("a dim is a whole number from 0 to 2147483647")?))
}

pub fn not_negative(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|value: &f64| (0.0..1e15).contains(value))
        .ok_or("expected a number that is not negative")
}

pub fn count() -> RangedU64ValueParser<u64> {
    RangedU64ValueParser::new().range(1..)
}
