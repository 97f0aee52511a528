//! Compares in a child process, so that a crash or a hang is a failure like any other, and can be shrunk.

use std::io::{self, Read, Write};

use super::case::Case;
use super::compare::{Failure, compare};
use crate::paths::Path;

const MOST_CPU_SECONDS: libc::rlim_t = 30;

/// No other test may be running, since the child has only this thread.
pub fn compare_in_child(case: &Case, paths: &[Path]) -> Result<(), Failure> {
    let (mut reader, mut writer) = io::pipe().unwrap();
    // SAFETY: no other thread holds a lock, and the child ends without returning.
    let child = unsafe { libc::fork() };
    assert!(child >= 0);
    if child == 0 {
        let limit = libc::rlimit { rlim_cur: MOST_CPU_SECONDS, rlim_max: MOST_CPU_SECONDS };
        // SAFETY: the pointer is to a valid limit.
        unsafe { libc::setrlimit(libc::RLIMIT_CPU, &limit) };
        // A dot for each path that is begun, so that the parent knows where a crash was.
        let outcome = compare(case, paths, None, || writer.write_all(b".").unwrap());
        write!(writer, "|{}", outcome.err().map(|failure| failure.message).unwrap_or_default()).unwrap();
        // SAFETY: it ends the child without running the parent's clean-up.
        unsafe { libc::_exit(0) };
    }
    drop(writer);
    let (mut text, mut status) = (String::new(), 0);
    reader.read_to_string(&mut text).unwrap();
    // SAFETY: it waits for our own child, and the pointer is to a valid integer.
    unsafe { libc::waitpid(child, &mut status, 0) };
    let crash = format!(
        "the process ended by {}",
        if libc::WTERMSIG(status) == libc::SIGKILL { "taking too long" } else { "a crash" }
    );
    let (begun, message) = text.split_once('|').unwrap_or((&text, &crash));
    let path = begun.len().checked_sub(1).map(|at| paths[at]);
    if message.is_empty() { Ok(()) } else { Err(Failure::new(path, message.into())) }
}
