//! What `tg bench` reports, as JSON and as text.

use std::time::Duration;

use serde::Serialize;
use tegula_ir::schedule::{Bytes, Nanos};

const MOST_KERNELS_SHOWN: usize = 20;

#[derive(Serialize, Default)]
pub struct Figures {
    pub pipeline: String,
    pub isa: String,
    pub threads: usize,
    pub used_gpu: bool,
    pub runs: usize,
    pub compile_ms: f64,
    pub load_ms: f64,
    pub min_ms: f64,
    pub median_ms: f64,
    pub p99_ms: f64,
    pub predicted_ms: f64,
    pub arena_bytes: u64,
    pub scratch_bytes: u64,
    /// Under `mpirun`: how many ranks there are, and what the first sends to the others in a run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent_bytes: Option<u64>,
    pub kernels: Vec<KernelFigures>,
}

/// One step that runs a kernel. Inside a loop, its time is that of all the rounds.
#[derive(Serialize)]
pub struct KernelFigures {
    pub step: usize,
    pub names: Vec<String>,
    pub min_ms: f64,
    /// Absent inside a loop, where the number of rounds depends on the data.
    #[serde(flatten)]
    pub model: Option<Model>,
    pub flops: u64,
    pub bytes: u64,
}

#[derive(Serialize)]
pub struct Model {
    pub predicted_ms: f64,
    pub limit_ms: f64,
    pub limited_by: &'static str,
}

pub fn ms(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

fn time(ms: f64) -> String {
    Nanos((ms * 1e6).round() as u64).to_string()
}

impl Figures {
    /// `described` says whether the rates came from a `--target`.
    pub fn text(mut self, described: bool) -> String {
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
            format!("  memory   arena {}, scratch {}", Bytes(self.arena_bytes), Bytes(self.scratch_bytes)),
        ];
        if let Some((ranks, sent)) = self.ranks.zip(self.sent_bytes) {
            lines.push(format!("  ranks    {ranks}, of which the first sends {} in a run", Bytes(sent)));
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
