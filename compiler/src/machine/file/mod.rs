//! Machine descriptions in TOML: the tables that a file may hold.

mod print;
mod read;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use toml::Spanned;

pub use self::print::print;
pub use self::read::parse;

pub(super) const MOST_BYTES: u64 = 1 << 20;
/// The scheduler keeps a bit for each memory, and a byte for each choice of device.
pub(super) const MOST_MEMORIES: usize = 64;
pub(super) const MOST_DEVICES: usize = 128;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    memory: Vec<MemoryTable>,
    #[serde(default)]
    device: Vec<DeviceTable>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    link: Vec<LinkTable>,
    cluster: Option<ClusterTable>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct ClusterTable {
    ranks: Spanned<u32>,
    gb_per_s: Option<Positive>,
    latency_ns: Option<Nanoseconds>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct MemoryTable {
    name: Spanned<String>,
    bytes: Option<u64>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct DeviceTable {
    name: Spanned<String>,
    kind: Spanned<String>,
    memory: Spanned<String>,
    workers: Option<Spanned<u32>>,
    gflops: Option<Positive>,
    gb_per_s: Option<Positive>,
    worker_gb_per_s: Option<Positive>,
    cache_bytes: Option<Spanned<Vec<u64>>>,
    cache_gb_per_s: Option<[Positive; 3]>,
    launch_ns: Option<Nanoseconds>,
    wake_ns: Option<Nanoseconds>,
    vector_bits: Option<Spanned<u32>>,
    watts: Option<Positive>,
    levels: Option<Vec<LevelTable>>,
    features: Option<Vec<String>>,
    adapter: Option<String>,
    rank: Option<u32>,
    limits: Option<LimitsTable>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct LevelTable {
    speed: Positive,
    watts: Positive,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct LimitsTable {
    bindings: Option<u32>,
    binding_bytes: Option<u64>,
    buffer_bytes: Option<u64>,
    workgroup_bytes: Option<u64>,
    invocations: Option<u32>,
    workgroups: Option<u32>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct LinkTable {
    between: Spanned<Vec<Spanned<String>>>,
    gb_per_s: Positive,
    latency_ns: Option<Nanoseconds>,
    channels: Option<Spanned<u32>>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(try_from = "f64")]
struct Positive(f64);

impl TryFrom<f64> for Positive {
    type Error = String;
    fn try_from(value: f64) -> Result<Positive, String> {
        let fits = value > 0.0 && value.is_finite();
        fits.then_some(Positive(value)).ok_or_else(|| format!("expected a number above 0, found {value}"))
    }
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(try_from = "u64")]
struct Nanoseconds(u64);

impl TryFrom<u64> for Nanoseconds {
    type Error = String;
    fn try_from(value: u64) -> Result<Nanoseconds, String> {
        let fits = value <= 10u64.pow(12);
        fits.then_some(Nanoseconds(value)).ok_or_else(|| format!("expected at most 10^12 ns, found {value}"))
    }
}
