//! The `tg` program, with a file for each command.

mod allocator;
mod bench;
mod buffer;
mod build;
mod calibrate;
mod check;
mod checkpoint;
mod console;
mod devices;
mod emit;
mod engine;
mod expect;
mod fmt;
mod frames;
mod histogram;
#[cfg(feature = "onnx")]
mod import;
mod info;
mod inputs;
mod options;
mod outputs;
mod plan_file;
mod program;
mod random;
mod ranks;
mod relay;
mod run;
mod save;
mod schedule;
mod stream;
mod summary;
mod trace;
mod upgrade;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tegula_compiler::{Error, ErrorKind, Result};

const EXAMPLES: &str = "\
Examples:
  tg run edges.tg -i img=photo.jpg -o strength=edges.png
  tg bench edges.tg -D H=2160 -D W=3840
  tg schedule edges.tg --target laptop
  tg build edges.tg -o edges.tgp

Exit status: 0 on success, 1 if the program, its data or the run was at fault, 2 for wrong usage.";

/// Compiles .tg pipelines to vectorised, multi-threaded native code, and runs them.
#[derive(Parser)]
#[command(name = "tg", version, after_help = EXAMPLES, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Compile if needed, run, and write or print the outputs
    Run(run::Args),
    /// Run over many frames, with several in flight
    Stream(stream::Args),
    /// Report errors and warnings, without running anything
    Check(check::Args),
    /// Compile ahead of time to a plan
    Build(build::Args),
    /// Write an ONNX model as source and weights
    #[cfg(feature = "onnx")]
    Import(import::Args),
    /// Describe a pipeline's inputs, outputs, state and memory
    Info(info::Args),
    /// Show the steps of a run, their devices, times and memory, and why
    Schedule(schedule::Args),
    /// Print one stage of the compiler
    Emit(emit::Args),
    /// Time warm runs, and each kernel against its prediction
    Bench(bench::Args),
    /// Measure this machine, for use with --target
    Calibrate(calibrate::Args),
    /// List what this machine has
    Devices(devices::Args),
    /// Put source files in the standard layout
    Fmt(fmt::Args),
    /// Compile a plan again from the sources inside it, in today's format
    Upgrade(upgrade::Args),
    /// Print a script that completes tg's options in a shell
    #[command(after_help = "Example:\n  tg completions bash > ~/.local/share/bash-completion/completions/tg")]
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    // With no desktop to ask, Mesa's layer for ordering GPUs prints a line that starts with "error".
    if ["XDG_RUNTIME_DIR", "MESA_VK_DEVICE_SELECT", "DRI_PRIME"].map(std::env::var_os) == [None, None, None] {
        // SAFETY: no other thread has started.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    // To a script, an empty variable is one that is not set.
    for name in ["TG_THREADS", "TG_POLICY", "TG_DEVICE"] {
        if std::env::var_os(name).is_some_and(|value| value.is_empty()) {
            // SAFETY: as above.
            unsafe { std::env::remove_var(name) };
        }
    }
    save::watch_signals();
    // Exiting from the hook also covers a worker, which the other threads might otherwise wait for.
    std::panic::set_hook(Box::new(|panic| {
        #[cfg(feature = "gpu")]
        if tegula_runtime::internal::panic_is_gpu_loss() {
            return;
        }
        tegula_data::staged::abandon();
        let place = panic.location().map_or(String::new(), |place| format!(" (at {place})"));
        console::error(&Error::internal(format!("{}{place}", panic.payload_as_str().unwrap_or("unknown"))));
        if std::env::var_os("RUST_BACKTRACE").is_some_and(|value| value != "0") {
            _ = writeln!(io::stderr(), "{}", std::backtrace::Backtrace::capture());
        }
        std::process::exit(1);
    }));
    let command = Cli::parse_from(ranks::arguments()).command;
    match tegula_compiler::guarded(|| command.run()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            console::error(&error);
            ExitCode::from(if error.kind() == ErrorKind::Usage { 2 } else { 1 })
        }
    }
}

impl Command {
    fn run(self) -> Result<()> {
        match self {
            Command::Run(args) => ranks::together(|| run::run(args)),
            Command::Stream(args) => ranks::together(|| stream::run(args)),
            Command::Check(args) => check::run(args),
            Command::Build(args) => build::run(args),
            #[cfg(feature = "onnx")]
            Command::Import(args) => import::run(args),
            Command::Info(args) => info::run(args),
            Command::Schedule(args) => schedule::run(args),
            Command::Emit(args) => emit::run(args),
            Command::Bench(args) => ranks::together(|| bench::run(args)),
            Command::Calibrate(args) => calibrate::run(args),
            Command::Devices(args) => devices::run(args),
            Command::Fmt(args) => fmt::run(args),
            Command::Upgrade(args) => upgrade::run(args),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "tg", &mut script);
                console::print(script)
            }
        }
    }
}
