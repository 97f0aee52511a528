//! `tg bench`

mod figures;
mod kernels;
mod model;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use tegula_compiler::{Result, isa};
use tegula_runtime::{ErrorKind, internal};

use self::figures::{Figures, ms};
use self::kernels::time_kernels;
use crate::engine::{self, Engine};
use crate::inputs::Missing;
use crate::options::{self, Execution, Program};
use crate::program::{Code, Opened};
use crate::{checkpoint, console, ranks, save, trace};

const FEWEST_RUNS: usize = 10;
/// Each run's time is kept.
const MOST_RUNS: u64 = 100_000_000;

#[derive(clap::Args)]
#[command(after_help = "\
An input that is not given is random.

Examples:
  tg bench edges.tg -D H=2160 -D W=3840 --threads 2
  tg calibrate -o here.toml && tg bench edges.tg --target here.toml --json")]
pub struct Args {
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    /// How long to keep running
    #[arg(long, default_value = "1", value_parser = options::not_negative)]
    seconds: f64,
    /// Time exactly this many runs, however long they take
    #[arg(long, value_name = "N", value_parser = options::count().range(1..=MOST_RUNS))]
    runs: Option<u64>,
    /// Start from the state in this safetensors file
    #[arg(long, value_name = "FILE")]
    state_in: Option<PathBuf>,
    /// Write a timeline of one warm run, for Perfetto or --profile
    #[arg(long, value_name = "FILE", conflicts_with = "interpret")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    program: Program,
    #[command(flatten)]
    execution: Execution,
}

pub fn run(args: Args) -> Result<()> {
    let Args { program, execution, .. } = &args;
    let Opened { mut code, signature, inputs, elapsed } = program.open(program.settings())?;
    if ranks::served(&mut code, program, execution)? {
        return Ok(());
    }
    save::check(args.trace.as_deref(), &[&program.file])?;
    let inputs = inputs.finish(program, &signature, Missing::Random)?;
    let recipe = if let Code::Plan(file) = &code { Some(file.recipe()?) } else { None };
    let mut engine = engine::start(&mut code, inputs, program, execution)?;
    args.state_in.as_ref().map(|path| checkpoint::load(path, &mut *engine, &signature)).transpose()?;

    let budget = Duration::from_secs_f64(args.seconds);
    let times = console::busy("timing", || time_runs(&mut *engine, budget, args.runs))?;
    let quantile = |share: f64| ms(times[((times.len() - 1) as f64 * share).round() as usize]);
    let mut figures = Figures {
        pipeline: signature.name.clone(),
        isa: "interpreter".to_owned(),
        threads: 1,
        runs: times.len(),
        compile_ms: ms(elapsed),
        min_ms: quantile(0.0),
        median_ms: quantile(0.5),
        p99_ms: quantile(0.99),
        ..Figures::default()
    };
    if let Some(group) = ranks::group() {
        let before = internal::bytes_sent(group);
        engine.run(&mut || false)?;
        (figures.ranks, figures.sent_bytes) =
            (Some(group.ranks()), Some(internal::bytes_sent(group) - before));
    }
    if let Some(native) = engine.native() {
        // The times may be those of a task's body, and not of its driver.
        let warnings = native.instance.warnings().iter();
        warnings.filter(|warning| warning.kind() == ErrorKind::Extern).for_each(console::warning);
        figures.isa = native.plan.isa().to_owned();
        figures.threads = native.threads;
        figures.compile_ms += ms(native.compiling);
        figures.load_ms = ms(native.loading);
        figures.arena_bytes = internal::arena_bytes(&native.instance);
        figures.scratch_bytes = internal::scratch_bytes(&native.instance);
        let planned = match recipe.filter(|recipe| recipe.is_current()) {
            Some(recipe) => Some(recipe.unit()?.plan(isa::named(&figures.isa, std::env::consts::ARCH)?)?),
            None => native.planned.take(),
        };
        figures.used_gpu = native.instance.used_gpu();
        if let Some(mut planned) = planned {
            if let Some(fallback) =
                planned.fallback.take_if(|_| !figures.used_gpu && !native.instance.used_servers())
            {
                planned = *fallback;
            }
            figures.predicted_ms =
                model::block_ms(&planned.machine, native.threads, &planned.schedule.main.block);
            figures.kernels = time_kernels(native, &planned, budget / 5)?;
        }
        if let Some(path) = &args.trace {
            native.instance.set_tracing(true);
            native.run(&mut || false)?;
            save::file(path, trace::of_last_run(&native.instance)?)?;
        }
    }
    if !ranks::is_first() {
        Ok(())
    } else if args.json {
        console::print_json(&figures)
    } else {
        console::print(figures.text(program.compile.target.is_some()))
    }
}

/// The times of warm runs, least first: `runs` of them, or as many as fit in `budget`.
pub fn time_runs(engine: &mut dyn Engine, budget: Duration, runs: Option<u64>) -> Result<Vec<Duration>> {
    let start = Instant::now();
    engine.run(&mut || ranks::again(start.elapsed() < budget / 10))?;

    let (mut times, start) = (Vec::new(), Instant::now());
    let mut before = start;
    engine.run(&mut || {
        let now = Instant::now();
        times.push(now - before);
        let again = match runs {
            Some(runs) => (times.len() as u64) < runs,
            None => {
                let is_short = now - start < budget || times.len() < FEWEST_RUNS && now - start < 10 * budget;
                ranks::again(is_short && (times.len() as u64) < MOST_RUNS)
            }
        };
        before = Instant::now();
        again
    })?;
    times.sort();
    Ok(times)
}
