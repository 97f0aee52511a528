//! The time of each step, from a trace that `tg` wrote.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tegula_data::file;
use tegula_ir::machine::Measured;

use crate::{Error, Result};

const MOST_MICROSECONDS: f64 = 24.0 * 3600.0 * 1e6;

/// As [`Measured`], for a built plan to keep.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepTime {
    name: String,
    occurrence: u32,
    device: String,
    ns: u64,
}

impl From<&StepTime> for Measured {
    fn from(time: &StepTime) -> Measured {
        let StepTime { name, occurrence, device, ns } = time.clone();
        Measured { name, occurrence, device, ns }
    }
}

#[derive(Deserialize)]
struct Trace {
    #[serde(rename = "traceEvents")]
    events: Vec<Event>,
}

#[derive(Deserialize)]
struct Event {
    /// In microseconds.
    dur: Option<f64>,
    #[serde(default)]
    args: Args,
}

#[derive(Default, Deserialize)]
struct Args {
    /// The step's name and occurrence.
    key: Option<(String, u32)>,
    device: Option<String>,
    /// True for one event each time that the step was done.
    #[serde(default)]
    counts: bool,
}

/// For each step and device, the mean over the times that it ran there of its chunks' sum.
pub fn read(path: &Path) -> Result<Vec<StepTime>> {
    let text = file::text(path, file::MOST_TEXT_BYTES).map_err(|cause| Error::io("read", path, cause))?;
    let fault = |why: String| Error::data(why).within(path.display());
    let trace: Trace = serde_json::from_str(&text)
        .map_err(|cause| fault(format!("expected a trace, as --trace writes: {cause}")))?;
    let mut totals: BTreeMap<_, (f64, u32)> = BTreeMap::new();
    for Event { dur, args } in trace.events {
        let (Some(microseconds), Some(key), Some(device)) = (dur, args.key, args.device) else { continue };
        if !(0.0..=MOST_MICROSECONDS).contains(&microseconds) {
            return Err(fault(format!(
                "an event of `{}` lasts {microseconds:e} us, which is negative or over a day",
                key.0
            )));
        }
        let (sum, count) = totals.entry((key, device)).or_default();
        (*sum, *count) = (*sum + microseconds, *count + u32::from(args.counts));
    }
    totals.retain(|_, (_, count)| *count > 0);
    if totals.is_empty() {
        return Err(fault(
            "the trace times no kernel and no extern task; make one with `tg run --trace`".into(),
        ));
    }
    let times = totals.into_iter().map(|(((name, occurrence), device), (sum, count))| StepTime {
        name,
        occurrence,
        device,
        ns: (sum * 1e3 / f64::from(count)).round() as u64,
    });
    Ok(times.collect())
}
