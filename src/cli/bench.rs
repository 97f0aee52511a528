//! `tg bench`

use std::time::{Duration, Instant};

use serde::Serialize;
use tegula_ir::kernel::Work;
use tegula_ir::machine::Device;
use tegula_ir::schedule::Action;
use tegula_runtime::{ErrorKind, Event};

use crate::console;
use crate::engine::{self, Engine, Native};
use crate::inputs::Missing;
use crate::options::{self, Execution, Program};
use crate::program::{Code, Opened};
use crate::ranks;
use tegula_compiler::Result;
use tegula_compiler::{Planned, isa};

const FEWEST_RUNS: usize = 10;
const MOST_TRACED_RUNS: usize = 1000;
const MOST_KERNELS_SHOWN: usize = 20;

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
    #[arg(long, value_name = "N", value_parser = options::count())]
    runs: Option<u64>,
    #[command(flatten)]
    program: Program,
    #[command(flatten)]
    execution: Execution,
}

#[derive(Serialize, Default)]
struct Figures {
    pipeline: String,
    isa: String,
    threads: usize,
    used_gpu: bool,
    runs: usize,
    compile_ms: f64,
    load_ms: f64,
    min_ms: f64,
    median_ms: f64,
    p99_ms: f64,
    predicted_ms: f64,
    arena_bytes: u64,
    scratch_bytes: u64,
    /// Under `mpirun`: how many ranks there are, and what the first sends to the others in a run.
    #[serde(skip_serializing_if = "Option::is_none")]
    ranks: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sent_bytes: Option<u64>,
    kernels: Vec<KernelFigures>,
}

/// One step that runs a kernel. Inside a loop, its time is that of all the rounds.
#[derive(Serialize)]
struct KernelFigures {
    step: usize,
    names: Vec<String>,
    min_ms: f64,
    /// Absent inside a loop, where the number of rounds depends on the data.
    #[serde(flatten)]
    model: Option<Model>,
    flops: u64,
    bytes: u64,
}

#[derive(Serialize)]
struct Model {
    predicted_ms: f64,
    limit_ms: f64,
    limited_by: &'static str,
}

fn ms(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

pub fn run(args: Args) -> Result<()> {
    let Args { program, execution, .. } = &args;
    let Opened { mut code, signature, inputs, elapsed } = program.open(program.settings())?;
    if ranks::served(&mut code, program, execution)? {
        return Ok(());
    }
    let inputs = inputs.finish(program, &signature, Missing::Random)?;
    let recipe = if let Code::Plan(file) = &code { Some(file.recipe()?) } else { None };
    let mut engine = engine::start(&mut code, inputs, program, execution)?;

    let budget = Duration::from_secs_f64(args.seconds);
    let times = time_runs(&mut *engine, budget, args.runs)?;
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
        let before = tegula_runtime::internal::bytes_sent(group);
        engine.run(&mut || false)?;
        (figures.ranks, figures.sent_bytes) =
            (Some(group.ranks()), Some(tegula_runtime::internal::bytes_sent(group) - before));
    }
    if let Some(native) = engine.native() {
        // The times may be those of a task's body, and not of its driver.
        let warnings = native.instance.warnings().iter();
        warnings.filter(|warning| warning.kind() == ErrorKind::Extern).for_each(console::warning);
        figures.isa = native.plan.isa().to_owned();
        figures.threads = native.threads;
        figures.compile_ms += ms(native.compiling);
        figures.load_ms = ms(native.loading);
        figures.arena_bytes = tegula_runtime::internal::arena_bytes(&native.instance);
        figures.scratch_bytes = tegula_runtime::internal::scratch_bytes(&native.instance);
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
            figures.predicted_ms = planned.schedule.main.block.makespan_ns() as f64 / 1e6;
            figures.kernels = time_kernels(native, &planned, budget / 5)?;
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
                ranks::again(now - start < budget || times.len() < FEWEST_RUNS && now - start < 10 * budget)
            }
        };
        before = Instant::now();
        again
    })?;
    times.sort();
    Ok(times)
}

/// Traces further runs, apart from the timed ones since tracing takes time itself.
fn time_kernels(native: &mut Native, planned: &Planned, budget: Duration) -> Result<Vec<KernelFigures>> {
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
        let predicted_ms = (step.end_ns - step.start_ns) as f64 / 1e6;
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

/// The roofline: the least milliseconds for this work, and what sets them.
fn limit(device: &Device, threads: usize, work: Work) -> (f64, &'static str) {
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

/// The time during which any of these events, in order of their starts, was going on.
fn covered(events: &[Event]) -> Duration {
    let (mut covered, mut reached) = (Duration::ZERO, Duration::ZERO);
    for event in events {
        covered += event.end.saturating_sub(event.start.max(reached));
        reached = reached.max(event.end);
    }
    covered
}

/// A time in the unit that suits it.
fn time(ms: f64) -> String {
    match ms {
        ..1e-3 => format!("{:.0} ns", ms * 1e6),
        ..1.0 => format!("{:.2} µs", ms * 1e3),
        ..1e3 => format!("{ms:.2} ms"),
        _ => format!("{:.2} s", ms / 1e3),
    }
}

impl Figures {
    fn text(mut self, described: bool) -> String {
        let threads = if self.threads == 1 { "thread" } else { "threads" };
        let gpu = if self.used_gpu { " and a GPU" } else { "" };
        let mut lines = vec![
            format!("{}: {} runs, {} on {} {threads}{gpu}", self.pipeline, self.runs, self.isa, self.threads),
            format!(
                "  run      min {}, median {}, p99 {}",
                time(self.min_ms),
                time(self.median_ms),
                time(self.p99_ms)
            ),
            format!("  start    compile {}, load {}", time(self.compile_ms), time(self.load_ms)),
            format!(
                "  memory   arena {}, scratch {}",
                console::bytes(self.arena_bytes),
                console::bytes(self.scratch_bytes)
            ),
        ];
        if let Some((ranks, sent)) = self.ranks.zip(self.sent_bytes) {
            lines.push(format!(
                "  ranks    {ranks}, of which the first sends {} in a run",
                console::bytes(sent)
            ));
        }
        if self.kernels.is_empty() {
            return lines.join("\n") + "\n";
        }
        lines.insert(2, format!("  model    predicted {}", time(self.predicted_ms)));
        let row = |[step, took, predicted, limit, share, by, names]: [&str; 7]| {
            format!("{step:>6} {took:>10} {predicted:>10} {limit:>10} {share:>6}  {by:<11} {names}")
        };
        lines.extend([
            String::new(),
            row(["step", "time", "predicted", "limit", "share", "limited by", "computes"]),
        ]);
        self.kernels.sort_by(|a, b| b.min_ms.total_cmp(&a.min_ms));
        for kernel in self.kernels.iter().take(MOST_KERNELS_SHOWN) {
            let (step, took, names) = (kernel.step.to_string(), time(kernel.min_ms), kernel.names.join(", "));
            lines.push(match &kernel.model {
                Some(model) => {
                    let (predicted, limit) = (time(model.predicted_ms), time(model.limit_ms));
                    let share = format!("{:.0}%", 100.0 * model.limit_ms / kernel.min_ms.max(1e-6));
                    row([&step, &took, &predicted, &limit, &share, model.limited_by, &names])
                }
                None => row([&step, &took, "", "", "", "(in a loop)", &names]),
            });
        }
        if let Some(more @ 1..) = self.kernels.len().checked_sub(MOST_KERNELS_SHOWN) {
            lines.push(format!("   and {more} quicker kernels, which --json lists"));
        }
        if !described {
            lines.push(
                "\nPredictions and limits assume usual rates. For this machine's own, see `tg calibrate`."
                    .to_owned(),
            );
        }
        lines.join("\n") + "\n"
    }
}
