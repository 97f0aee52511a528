//! Standard output and standard error. Neither being closed is a reason to panic.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use clap::builder::styling::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tegula_lang::Diagnostics;

use tegula_compiler::{Error, Result};

/// Writes a result to standard output. A reader that has left, as `head` does, is not an error.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io("write", Path::new("standard output"), cause))
        }
        _ => Ok(()),
    }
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

fn labelled(label: &str, hue: AnsiColor, message: impl Display) {
    let style = if colour() { hue.on_default().bold() } else { Style::new() };
    _ = writeln!(io::stderr(), "{style}{label}{style:#}: {message}");
}

fn colour() -> bool {
    let set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let dumb = std::env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
    !set("NO_COLOR") && (set("CLICOLOR_FORCE") || io::stderr().is_terminal() && !dumb)
}

/// A count of bytes, for people.
pub fn bytes(count: u64) -> String {
    indicatif::BinaryBytes(count).to_string()
}
