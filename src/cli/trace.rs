//! A timeline in Chrome's trace format, which Perfetto reads: what ran, and beside it what was predicted.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use tegula_compiler::{Error, Result};
use tegula_runtime::internal::{counts, first_choice, plain_schedule};
use tegula_runtime::{Event, Instance, Plan};

/// The two groups of tracks.
const ACTUAL: u32 = 1;
const PREDICTED: u32 = 2;

/// Later events are left out, so that a long stream does not fill memory.
const MOST_EVENTS: usize = 500_000;

#[derive(Default)]
pub struct Trace {
    events: Vec<Value>,
    /// Each track's number, by its group and its name.
    tracks: BTreeMap<(u32, String), usize>,
    /// By whether it is of the schedule to fall back on and by its id, each step's predicted time in
    /// microseconds, and what a profile knows a kernel or a call by besides its name.
    steps: BTreeMap<(bool, u32), (f64, Option<u32>)>,
    cpus: Vec<String>,
    /// For each device, the time for which its workers were busy.
    busy: BTreeMap<String, Duration>,
    span: Option<(Duration, Duration)>,
}

fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

impl Trace {
    /// Starts with the prediction for one run. Its slices are pairs of events, so that every complete
    /// event is something that happened.
    pub fn new(plan: &Plan) -> Trace {
        let (mut trace, schedule) = (Trace::default(), first_choice(plan).unwrap_or(plain_schedule(plan)));
        for (is_fallback, schedule) in [(false, schedule), (true, plain_schedule(plan))] {
            let step = |node: &tegula_plan::Node| {
                Some((
                    (is_fallback, node.step?),
                    ((node.end_ns - node.start_ns) as f64 / 1e3, node.occurrence),
                ))
            };
            trace.steps.extend(schedule.main.nodes.iter().filter_map(step));
        }
        trace.cpus =
            schedule.devices.iter().filter(|it| it.kind == "cpu").map(|it| it.name.clone()).collect();
        let (phase, mut id) = (&schedule.main, 1);
        while !phase.actions[id].ends_block() {
            let node = &phase.nodes[id];
            let device = &schedule.devices[node.device as usize].name;
            for worker in &node.workers {
                let track = trace.track(PREDICTED, format!("{device} {worker}"));
                for (kind, at) in [("B", node.start_ns), ("E", node.end_ns)] {
                    trace.events.push(json!({
                        "ph": kind, "name": title(&node.name, node.step.unwrap_or_default()), "pid": PREDICTED,
                        "tid": track, "ts": at as f64 / 1e3, "args": {"step": node.step, "device": device},
                    }));
                }
            }
            id = phase.next[id] as usize;
        }
        trace
    }

    fn track(&mut self, group: u32, name: String) -> usize {
        let next = self.tracks.len() + 1;
        *self.tracks.entry((group, name)).or_insert(next)
    }

    /// Adds a run that began at `offset`. That of a stream has its frame's number, and a slot that no
    /// other frame in flight has.
    pub fn add(&mut self, events: &[Event], offset: Duration, frame: Option<(usize, usize)>) {
        for event in events {
            let (start, end) = (offset + event.start, offset + event.end);
            self.span = Some(self.span.map_or((start, end), |span| (span.0.min(start), span.1.max(end))));
            *self.busy.entry(event.device.clone()).or_default() += end - start;
            if self.events.len() >= MOST_EVENTS {
                continue;
            }
            let (predicted, occurrence) = self.steps[&(event.fallback, event.step)];
            let mut args = json!({"step": event.step, "device": event.device, "predicted_us": predicted});
            if event.fallback {
                args["fallback"] = true.into();
            }
            if let Some(occurrence) = occurrence {
                args["key"] = json!([event.name, occurrence]);
                args["counts"] = counts(event).into();
            }
            let mut thread = format!("worker {}", event.worker);
            if let Some((number, slot)) = frame {
                args["frame"] = number.into();
                if event.worker == 0 {
                    thread = format!("caller {slot}");
                }
            }
            if !self.cpus.contains(&event.device) {
                thread = frame.map_or(event.device.clone(), |(_, slot)| format!("{} {slot}", event.device));
            }
            let track = self.track(ACTUAL, thread);
            self.events.push(json!({
                "ph": "X", "name": title(&event.name, event.step), "pid": ACTUAL, "tid": track,
                "ts": microseconds(start), "dur": microseconds(end - start), "args": args,
            }));
        }
    }

    /// The text of the file. `busy_workers` is how many of each device's workers were busy on average.
    pub fn finish(mut self) -> Result<String> {
        let name = |kind: &str, group: u32, track: usize, name: &str| json!({"ph": "M", "name": kind, "pid": group, "tid": track, "args": {"name": name}});
        self.events.extend(
            [(ACTUAL, "actual"), (PREDICTED, "predicted")]
                .map(|(id, text)| name("process_name", id, 0, text)),
        );
        self.events.extend(
            self.tracks.iter().map(|((group, text), &track)| name("thread_name", *group, track, text)),
        );
        let span = self.span.map_or(0.0, |(start, end)| microseconds(end - start)).max(1e-3);
        let busy: BTreeMap<_, _> =
            self.busy.iter().map(|(device, &busy)| (device, microseconds(busy) / span)).collect();
        let file =
            json!({"traceEvents": self.events, "displayTimeUnit": "ns", "otherData": {"busy_workers": busy}});
        serde_json::to_string(&file).map_err(Error::internal)
    }
}

/// The text of a file for an instance that is tracing.
pub fn of_last_run(instance: &Instance) -> Result<String> {
    let mut trace = Trace::new(instance.plan());
    trace.add(&instance.trace(), Duration::ZERO, None);
    trace.finish()
}

fn title(name: &str, step: u32) -> String {
    if name.is_empty() { format!("step {step}") } else { name.to_owned() }
}
