//! Standard output and standard error. Neither being closed is a reason to panic.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use clap::builder::styling::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use similar::TextDiff;
use tegula_compiler::{Error, Result};
use tegula_lang::Diagnostics;

/// Writes a result to standard output. A reader that has left, as `head` does, is not an error.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    offer(bytes.as_ref()).map(drop)
}

/// The same, and says whether anything is still reading.
pub fn offer(bytes: &[u8]) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(cause) => Err(Error::io("write", Path::new("standard output"), cause)),
    }
}

/// Prints how `new` differs from `old`. Each comes with its name.
pub fn print_diff(old: (&str, &str), new: (&str, &str)) -> Result<()> {
    let diff = TextDiff::configure().timeout(Duration::from_secs(5)).diff_lines(old.1, new.1);
    print(diff.unified_diff().header(old.0, new.0).to_string())
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value).map_err(Error::internal)? + "\n")
}

pub fn note(message: impl Display) {
    labelled("note", AnsiColor::BrightGreen, message);
}

pub fn warning(message: impl Display) {
    labelled("warning", AnsiColor::Yellow, message);
}

pub fn error(error: &Error) {
    match &error.diagnostics {
        Some(list) => diagnostics(list),
        None => labelled("error", AnsiColor::BrightRed, error),
    }
}

pub fn diagnostics(list: &Diagnostics) {
    if !list.is_empty() {
        _ = writeln!(io::stderr(), "{}", list.render(colour()));
    }
}

/// A bar on a terminal, which is gone once it is dropped. Elsewhere it shows nothing.
pub fn progress(what: &'static str, steps: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}").expect("the template is valid");
    ProgressBar::new(steps).with_style(style).with_message(what).with_finish(ProgressFinish::AndClear)
}

/// The same, where the number of steps is not known.
pub fn counter(what: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {pos} ({per_sec})").expect("the template is valid");
    ProgressBar::no_length().with_style(style).with_message(what).with_finish(ProgressFinish::AndClear)
}

/// Does some work that has no steps to count. A terminal shows what it is once it has taken a second.
pub fn busy<T>(what: &'static str, work: impl FnOnce() -> T) -> T {
    let line = move |state: &ProgressState, to: &mut dyn std::fmt::Write| {
        if let seconds @ 1.. = state.elapsed().as_secs() {
            _ = write!(to, "{what} ({seconds} s)");
        }
    };
    let style = ProgressStyle::with_template("{line}").expect("the template is valid").with_key("line", line);
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    // The clock is a thread, which only a terminal is worth.
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_secs(1));
    }
    work()
}

fn labelled(label: &str, hue: AnsiColor, message: impl Display) {
    let style = if colour() { hue.on_default().bold() } else { Style::new() };
    _ = writeln!(io::stderr(), "{style}{label}{style:#}: {message}");
}

fn colour() -> bool {
    anstream::AutoStream::choice(&io::stderr()) != anstream::ColorChoice::Never
}
