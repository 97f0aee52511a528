//! `tg schedule`: show a plan's steps, or compare them with a saved copy.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use tegula_compiler::{Error, Result};
use tegula_data::file;

use crate::options::Program;
use crate::{console, save};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// Made for diffs
    Text,
    Json,
    /// For Graphviz
    Dot,
    /// One page with a Gantt chart
    Html,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tg schedule edges.tg -o edges.html
  tg schedule edges.tg --target laptop --snapshot edges.schedule")]
pub struct Args {
    #[command(flatten)]
    program: Program,

    /// [default: by the extension of --output, else text]
    #[arg(long, help_heading = "Output")]
    format: Option<Format>,
    /// Write to this file, and not to standard output
    #[arg(short, long, value_name = "PATH", conflicts_with = "snapshot", help_heading = "Output")]
    output: Option<PathBuf>,
    /// Compare the text with this file. If they differ, print a diff and exit with 1
    #[arg(long, value_name = "PATH", help_heading = "Output")]
    snapshot: Option<PathBuf>,
    /// Rewrite the snapshot
    #[arg(long, requires = "snapshot", help_heading = "Output")]
    update: bool,
}

pub fn run(args: Args) -> Result<()> {
    let by_extension = || clap::ValueEnum::from_str(args.output.as_ref()?.extension()?.to_str()?, true).ok();
    let format = args.format.or_else(by_extension).unwrap_or(Format::Text);
    if args.snapshot.is_some() && format != Format::Text {
        return Err(Error::usage("a snapshot is always text, so --snapshot takes no other --format"));
    }
    let written = args.output.as_deref().or(args.snapshot.as_deref().filter(|_| args.update));
    save::check(written, &[&args.program.file])?;
    let planned = args.program.planned()?;
    let report = planned.report();
    let text = match format {
        Format::Text => report.text(),
        Format::Json => report.json(),
        Format::Dot => report.dot(),
        Format::Html => report.html(),
    };
    match (args.output, args.snapshot) {
        (Some(path), _) => save::file(&path, text),
        (_, Some(path)) if args.update => {
            if planned.machine.name == "host" {
                console::note(
                    "this snapshot is for this machine alone; with --target it is the same everywhere",
                );
            }
            save::file(&path, text)
        }
        (_, Some(path)) => compare(&path, &text),
        (None, None) => console::print(text),
    }
}

fn compare(path: &Path, text: &str) -> Result<()> {
    let name = path.display().to_string();
    let saved = file::text(path, file::MOST_TEXT_BYTES).map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => Error::data(format!("there is no snapshot at {name}; --update writes it")),
        _ => Error::io("read", path, cause),
    })?;
    // An editor or a checkout may have changed the line ends.
    let saved: String = saved.trim_end().lines().flat_map(|line| [line, "\n"]).collect();
    if saved == text {
        return Ok(());
    }
    console::print_diff((&name, &saved), ("schedule", text))?;
    Err(Error::data(format!("the schedule differs from {name}; --update accepts it")))
}
