//! Seeded random programs must give the interpreter's results on every path.
//!
//! `TG_FIRST_SEED`, `TG_SEEDS` and `TG_GPU_SEEDS` choose the programs.
//! Even seeds use exact arithmetic and must match
//! bit for bit; odd ones must lie within an error bound that the generator works out. A failure prints
//! its seed and a shrunken program. If the test crashes or hangs, run it alone with `TG_ISOLATE=1` to
//! get the same. `TG_SHOW_PROGRAMS=1` prints each program before it runs.

mod case;
mod compare;
mod coverage;
mod generate;
mod isolate;
mod mixed;
mod num;
mod shrink;

use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use case::Case;
use compare::Failure;
use coverage::Coverage;

use crate::paths::Path;
use crate::paths::Setting::{Cramped, Gpu, Pitched, Plain, SmallGpu, Split};

const USUAL_SEEDS: u64 = 1000;
const GPU_SEEDS: u64 = 40;
/// The search ends after this many failures.
const MOST_FAILURES: usize = 5;

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Writes past the test harness's capture, which a crash in generated code would lose.
fn report(text: &str) {
    writeln!(std::io::stderr().lock(), "{text}").unwrap();
}

fn try_seed(seed: u64, paths: &[Path], coverage: &Coverage) -> Result<(), String> {
    let case = generate::generate(seed);
    // The generator takes `fma` to round once, which a GPU need not.
    if paths.iter().any(|path| path.has_gpu()) && case.to_string().contains("fma(") {
        return Ok(());
    }
    if variable("TG_SHOW_PROGRAMS").is_some() {
        report(&format!("// seed {seed}\n{case}"));
    }
    let compare = |case: &Case, paths: &[Path]| match variable("TG_ISOLATE") {
        Some(_) => isolate::compare_in_child(case, paths),
        None => compare::compare(case, paths, Some(coverage), || ()),
    };
    compare(&case, paths).map_err(|failure| {
        let (small, Failure { path, message, .. }) = shrink::shrink(case, failure, compare);
        let path = path.map_or("before compiling".into(), |path| path.to_string());
        format!("// seed {seed}, {path}: {message}\n{small}")
    })
}

#[test]
fn random_programs_agree_on_every_path() {
    let count = variable("TG_SEEDS").unwrap_or(USUAL_SEEDS);
    let coverage = search(count, |seed| match seed % 13 {
        0 => Path::all(Split)[..2].to_vec(),
        _ => Path::all([Plain, Cramped, Pitched, Plain, Cramped][seed as usize % 5]),
    });
    if count >= USUAL_SEEDS && variable("TG_ISOLATE").is_none() {
        assert_eq!(coverage.missing(), [""; 0], "no program reached these");
    }
}

#[test]
fn random_programs_agree_on_a_gpu() {
    if crate::adapter::is_present() && !crate::adapter::is_software() && variable("TG_GPU_SEEDS").is_none() {
        return report("skipped the random programs on this GPU: they expect a CPU's rounding and NaN");
    }
    let paths = |seed: u64| {
        vec![Path {
            is_fused: !seed.is_multiple_of(5),
            ..Path::on_gpu([Gpu, Gpu, SmallGpu][seed as usize % 3])
        }]
    };
    search(variable("TG_GPU_SEEDS").unwrap_or(GPU_SEEDS), paths);
}

/// Tries so many programs, each on its `paths`, and panics if any fails.
fn search(count: u64, paths: impl Fn(u64) -> Vec<Path> + Sync) -> Coverage {
    let first = variable("TG_FIRST_SEED").unwrap_or(0);
    let (next, failures, coverage) = (AtomicU64::new(first), Mutex::new(Vec::new()), Coverage::default());
    let work = || {
        loop {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= first + count || failures.lock().unwrap().len() >= MOST_FAILURES {
                break;
            }
            if let Err(failure) = try_seed(seed, &paths(seed), &coverage) {
                report(&failure);
                failures.lock().unwrap().push(seed);
            }
        }
    };
    let is_isolated = variable("TG_ISOLATE").is_some();
    let workers = if is_isolated { 1 } else { std::thread::available_parallelism().map_or(1, usize::from) };
    std::thread::scope(|scope| (0..workers).for_each(|_| drop(scope.spawn(work))));
    assert_eq!(*failures.lock().unwrap(), [0; 0], "these seeds fail");
    coverage
}
