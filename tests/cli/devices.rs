//! `--device`, `--no-fallback`, `--inject`, `--driver`, and what `tg` says of GPUs.

use std::process::Command;

use serde_json::Value;

use crate::{Done, Folder, X, gpu, repository};

const TALLY: (&str, &str) = (
    "tally.tg",
    "pipeline tally(x: i32[3]) -> (y: i32[3]) {
         state total: i32[3] = 0;
         total = total + x;
         let y[i] = total.wrap[i + 1] * 2;
     }",
);
const THRICE: &str = "tally.tg -i x=x.csv --runs 3";
const RESULT: &str = "[12 18  6]";

/// The `args` of a trace's complete events.
fn ran(folder: &Folder) -> Vec<Value> {
    let trace: Value = serde_json::from_slice(&folder.read("t.json")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().iter();
    events.filter(|event| event["ph"] == "X").map(|event| event["args"].clone()).collect()
}

pub fn used(folder: &Folder, device: &str) -> bool {
    ran(folder).iter().any(|args| args["device"] == device)
}

#[test]
fn the_trace_shows_each_step_on_the_device_of_the_schedule() {
    if !gpu::is_present() {
        return;
    }
    let folder = Folder::with(&[TALLY, X]);
    folder.ok("build tally.tg --device gpu -o tally.tgp");
    assert_eq!(folder.json("info tally.tgp --json")["gpu"], true);
    for file in ["tally.tg", "tally.tgp"] {
        let done =
            folder.ok(&format!("run {file} -i x=x.csv --runs 3 --device gpu --no-fallback --trace t.json"));
        assert_eq!(done.prints(RESULT).stderr, "");
        let (schedule, ran) =
            (folder.json(&format!("schedule {file} --device gpu --format json")), ran(&folder));
        let steps = schedule["steps"].as_array().unwrap();
        assert!(ran.len() == steps.len() && !used(&folder, "cpu"), "{ran:?}");
        assert!(
            steps.iter().all(|step| ran
                .iter()
                .any(|it| (&it["step"], &it["device"]) == (&step["id"], &step["device"])))
        );
    }
    assert_eq!(folder.ok("run tally.tgp -i x=x.csv --device cpu --no-fallback --trace t.json").stderr, "");
    assert!(ran(&folder).iter().all(|args| args["device"] == "cpu" && args["fallback"] == true));

    let mut command = folder.command("bench tally.tg --runs 2 --seconds 0 --json --no-fallback");
    let figures: Value =
        serde_json::from_str(&Done::of(command.env("TG_DEVICE", "gpu").output().unwrap(), 0).stdout).unwrap();
    assert!(figures["used_gpu"] == true && figures["kernels"][0]["min_ms"].as_f64().unwrap() > 0.0);
}

#[test]
fn a_rehearsed_fault_gives_the_same_result_and_one_warning() {
    if !gpu::is_present() {
        return;
    }
    let folder =
        Folder::with(&[TALLY, X, ("frames/1.csv", X.1), ("frames/2.csv", X.1), ("frames/3.csv", X.1)]);
    for (fault, text) in
        [("device-loss@1", "was lost"), ("device-panic@0", "was lost"), ("out-of-memory", "out of memory")]
    {
        let line = format!("run {THRICE} --device gpu --inject {fault}");
        let done = folder.ok(&format!("{line} --trace t.json"));
        assert_eq!(done.prints(RESULT).says(text).stderr.lines().count(), 1, "{}", done.stderr);
        assert_eq!(used(&folder, "cpu"), fault == "out-of-memory");
        folder.exits(1, &format!("{line} --no-fallback")).says(text);
    }
    // The trace has the step that the GPU was given before its loss, and then all of the CPU's.
    folder.ok("run tally.tg -i x=x.csv --device gpu --inject device-loss@1 --trace t.json");
    assert!(ran(&folder).iter().filter(|args| args["device"] == "gpu").count() == 1 && used(&folder, "cpu"));
    let done =
        folder.ok("stream tally.tg -i x=frames --device gpu --inject device-loss@2 -o y=- --trace t.json");
    let frames: Vec<u8> = [4, 6, 2, 8, 12, 4, 12, 18, 6].into_iter().flat_map(i32::to_le_bytes).collect();
    assert_eq!(done.says("was lost").stdout.as_bytes(), frames);
    folder.exits(2, &format!("run {THRICE} --inject device-loss")).says("device-loss@K");
}

#[test]
fn with_no_adapter_a_gpu_plan_runs_on_the_cpu_and_says_so_once() {
    let folder = Folder::with(&[TALLY, X]);
    let without = |status, line: &str| {
        Done::of(folder.command(line).env("WGPU_BACKEND", "noop").output().unwrap(), status)
    };
    let done = without(0, &format!("run {THRICE} --device gpu --trace t.json"));
    assert_eq!(done.prints(RESULT).says("so the CPU runs the plan").stderr.lines().count(), 1);
    assert!(used(&folder, "cpu") && !used(&folder, "gpu"));
    without(1, &format!("run {THRICE} --device gpu --no-fallback"));
    without(0, "bench tally.tg --device gpu --runs 2 --seconds 0").prints("total");
    without(0, "devices").prints("No GPU adapter");

    folder.ok("build tally.tg -o tally.tgp");
    folder.ok("run tally.tgp -i x=x.csv --device gpu").says("planned without a GPU");
    folder.exits(1, "run tally.tgp -i x=x.csv --device gpu --no-fallback").says("planned without a GPU");
}

#[test]
fn a_gpu_is_listed_and_measured_and_auto_leaves_a_software_one_alone() {
    if !gpu::is_present() {
        return;
    }
    let folder = Folder::with(&[TALLY, X]);
    let listed = &folder.json("devices --json")[1];
    assert!(listed["kind"] == "gpu" && listed["limits"]["bindings"].as_u64().unwrap() >= 4);
    folder.ok("calibrate -o here.toml --seconds 0 --device gpu");
    let machine: toml::Table = String::from_utf8(folder.read("here.toml")).unwrap().parse().unwrap();
    assert_ne!(machine["link"][0]["latency_ns"].as_integer(), Some(10_000));
    folder.ok(&format!("run {THRICE} --target here.toml --device gpu --no-fallback")).prints(RESULT);
    if listed["software"] == true {
        folder.ok("build tally.tg --device gpu -o tally.tgp");
        folder.ok("run tally.tgp -i x=x.csv --trace t.json").says("software adapter");
        assert!(!used(&folder, "gpu"));
    }
}

#[cfg(unix)]
#[test]
fn the_example_driver_steers_as_the_tasks_body_does() {
    let folder = Folder::with(&[("driving.tg", include_str!("../../examples/driving.tg"))]);
    let mut cc = Command::new("cc");
    cc.args(
        "-std=c99 -Wall -Wextra -Werror -shared -fPIC -Ibindings/c/include examples/driver/planner.c -lm -o"
            .split(' '),
    );
    assert!(cc.arg(folder.path("libplanner.so")).current_dir(repository()).status().unwrap().success());

    let line = "run driving.tg -D H=64 -D W=128 -D POINTS=9000 -i camera=random -i lidar=random -i speed=12";
    folder.ok(&format!("{line} --interpret --out-dir ."));
    let line = format!("{line} --target vehicle --expect steer=steer.npy --atol 1e-6 --trace t.json");
    let driven = format!("{line} --driver libplanner.so");
    if gpu::is_present() {
        folder.ok(&format!("{driven} --device gpu --no-fallback"));
        assert!(["cpu", "gpu", "fpga"].iter().all(|device| used(&folder, device)));
    }
    let with = |status, line: &str, fault| {
        Done::of(
            folder.command(&format!("{line} --device cpu")).env("PLANNER_FAULT", fault).output().unwrap(),
            status,
        )
    };
    with(0, &driven, "");
    assert!(used(&folder, "fpga"));
    with(0, &driven, "absent").says("no board was found");
    assert!(!used(&folder, "fpga"));
    with(1, &format!("{driven} --no-fallback"), "timeout").says("the board did not answer");
    with(0, &format!("{line} --driver missing.so"), "").says("cannot load the driver missing.so");
    with(1, &format!("{line} --driver missing.so --no-fallback"), "");
}
