//! What earlier versions stored. `formats/N` has a sample of each kind from the first release with plan format
//! N. `formats/make` writes them, and is never run again on a folder once that is released.

use std::fs;

use serde_json::Value;
use tegula_plan::FORMAT;

use crate::{Folder, X, gpu, repository};

fn samples() -> impl Iterator<Item = (u32, Folder)> {
    (1..=FORMAT).map(|format| {
        let folder = Folder::with(&[X]);
        for entry in fs::read_dir(repository().join(format!("tests/cli/formats/{format}"))).unwrap() {
            let entry = entry.unwrap();
            folder.write(entry.file_name().to_str().unwrap(), fs::read(entry.path()).unwrap());
        }
        (format, folder)
    })
}

/// The filter gives 10, 17 and 8, which are rotated once. The second run adds 20, and multiplies by
/// twice the sum of the slots, which is then 6.
fn gives_the_second_run(folder: &Folder, arguments: &str) {
    folder.ok(&format!("run {arguments} -i x=x.csv -i at=1 -o y=y.csv -o seen=seen.csv"));
    assert_eq!((folder.numbers("y.csv"), folder.numbers("seen.csv")), (vec![444.0, 336.0, 360.0], vec![2.0]));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_plan_runs_or_names_the_upgrade_and_upgrades() {
    for (format, folder) in samples() {
        for source in ["model.tg", "model.safetensors", "machine.toml"] {
            fs::remove_file(folder.path(source)).unwrap();
        }
        let on_gpu = if gpu::is_present() { "--device gpu --no-fallback" } else { "--device cpu" };
        for (plan, ways) in [("model.tgp", ["", "--isa portable"]), ("beside.tgp", ["--device cpu", on_gpu])]
        {
            if format == FORMAT {
                ways.iter().for_each(|way| gives_the_second_run(&folder, &format!("{plan} {way} --runs 2")));
                folder.exits(1, &format!("run {plan} -i x=x.csv -i at=-1")).says("at must not be negative");
            } else {
                folder.exits(1, &format!("run {plan} -i x=x.csv -i at=1")).says("tg upgrade");
            }
            folder.ok(&format!("upgrade {plan} -o new.tgp"));
            gives_the_second_run(&folder, &format!("new.tgp {} --runs 2", ways[1]));
        }
    }
}

#[test]
fn a_checkpoint_of_one_run_loads_and_resumes() {
    for (_, folder) in samples() {
        gives_the_second_run(&folder, "model.tg --state-in checkpoint.safetensors");
        gives_the_second_run(&folder, "model.tg --state-out checkpoint.safetensors --resume --runs 2");
    }
}

/// The first step of `offload.tg` that has this title, and its nanoseconds.
fn step(folder: &Folder, options: &str, title: &str) -> (Value, u64) {
    let schedule = folder.json(&format!("schedule offload.tg --format json {options}"));
    let step = schedule["steps"].as_array().unwrap().iter().find(|step| step["title"] == title).unwrap();
    (step.clone(), step["end_ns"].as_u64().unwrap() - step["start_ns"].as_u64().unwrap())
}

#[test]
fn a_machine_file_gives_its_devices_links_and_levels() {
    for (_, folder) in samples() {
        // 1,000 bytes at half a byte a nanosecond, after the latency.
        assert_eq!(step(&folder, "--target machine.toml", "send more").1, 5000);
        let (call, ns) = step(&folder, "--target machine.toml --objective energy", "increment()");
        assert_eq!(
            (call["device"].as_str(), ns, call["joules"].as_f64()),
            (Some("board"), 2_000_000, Some(0.006))
        );
    }
}

#[test]
fn a_trace_gives_its_times_as_a_profile() {
    for (_, folder) in samples() {
        let trace: Value = serde_json::from_slice(&folder.read("trace.json")).unwrap();
        let mut events = trace["traceEvents"].as_array().unwrap().iter();
        let microseconds =
            &events.find(|event| event["ph"] == "X" && event["name"] == "twice").unwrap()["dur"];
        let (_, ns) = step(&folder, "--target cpu1 --profile trace.json", "twice");
        assert_eq!(ns as f64, (microseconds.as_f64().unwrap() * 1e3).round());
    }
}
