//! `--profile`.

use serde_json::Value;

use crate::Folder;

const TWICE: (&str, &str) = (
    "twice.tg",
    "task blur(x: f32[4096]) -> (y: f32[4096]) { @keep let y[i < 4096] = x.wrap[i - 1] + x.wrap[i + 1]; }
     pipeline p(x: f32[4096]) -> (y: f32[4096]) {
         var y = x;
         for _k < 2 { y = blur(y); }
         repeat _k < 3 { y = blur(y); }
     }",
);

/// The id and the nanoseconds of each kernel, nested ones too.
fn kernels(steps: &Value, found: &mut Vec<(u64, u64)>) {
    for step in steps.as_array().unwrap() {
        let number = |field: &str| step[field].as_u64().unwrap();
        found.extend(
            (step["action"] == "compute").then(|| (number("id"), number("end_ns") - number("start_ns"))),
        );
        step["bodies"].as_array().into_iter().flatten().for_each(|body| kernels(body, found));
    }
}

#[test]
fn a_trace_gives_each_step_its_own_time() {
    let folder = Folder::with(&[TWICE]);
    folder.ok("run twice.tg -i x=random --target cpu1 --threads 1 --trace trace.json");
    let mut trace: Value = serde_json::from_slice(&folder.read("trace.json")).unwrap();
    for event in trace["traceEvents"].as_array_mut().unwrap().iter_mut().filter(|event| event["ph"] == "X") {
        event["dur"] = (1000 * (1 + event["args"]["step"].as_u64().unwrap())).into();
    }
    folder.write("trace.json", trace.to_string());

    folder.ok("build twice.tg --target cpu1 --profile trace.json -o twice.tgp");
    for line in ["twice.tg --target cpu1 --profile trace.json", "twice.tgp"] {
        let mut found = Vec::new();
        kernels(&folder.json(&format!("schedule {line} --format json"))["steps"], &mut found);
        assert!(found.len() == 3 && found.iter().all(|&(id, ns)| ns == 1_000_000 * (1 + id)), "{found:?}");
    }
}

#[test]
fn a_profile_of_something_else_is_named() {
    let folder =
        Folder::with(&[TWICE, crate::SCALE, ("empty.json", r#"{"traceEvents": []}"#), ("list.json", "[1")]);
    folder.exits(1, "schedule twice.tg --profile absent.json").says("cannot read absent.json");
    folder.exits(1, "schedule twice.tg --profile list.json").says("list.json: expected a trace");
    folder.exits(1, "schedule twice.tg --profile empty.json").says("times no kernel");
    folder.write(
        "long.json",
        r#"{"traceEvents": [{"dur": 1e300, "args": {"key": ["y", 0], "device": "cpu"}}]}"#,
    );
    folder.exits(1, "check twice.tg --profile long.json").says("over a day");
    folder.ok("run scale.tg -i x=random -i by=1 --trace other.json");
    folder.ok("schedule twice.tg --profile other.json").says("the profile times no step of this pipeline");
}
