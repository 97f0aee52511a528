//! Machine descriptions in TOML.

use std::fmt::Display;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tegula_ir::machine::{Cluster, Device, GpuLimits, HOST, Level, Link, Machine, Memory, MemoryId};
use toml::Spanned;

use crate::{Error, Result};
use tegula_data::suggest;

/// The scheduler keeps a bit for each memory, and a byte for each choice of device.
pub const MOST_MEMORIES: usize = 64;
const MOST_DEVICES: usize = 128;
const MOST_WORKERS: u32 = 65_536;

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
    latency_ns: Option<u64>,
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
    launch_ns: Option<u64>,
    wake_ns: Option<u64>,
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
    latency_ns: Option<u64>,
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

/// The text being read, for errors to point into.
struct Reader<'a> {
    name: &'a str,
    text: &'a str,
}

/// Reads the description `text`. Errors and the machine go by `name`.
pub fn parse(name: &str, text: &str) -> Result<Machine> {
    let reader = Reader { name, text };
    let file =
        toml::from_str(text).map_err(|error| reader.error(error.span().unwrap_or(0..0), error.message()))?;
    reader.machine(file)
}

impl Reader<'_> {
    fn error(&self, span: Range<usize>, message: impl Display) -> Error {
        let before = &self.text[..self.text.floor_char_boundary(span.start)];
        let start = before.rfind('\n').map_or(0, |at| at + 1);
        let (line, column) = (before.matches('\n').count() + 1, before[start..].chars().count() + 1);
        let source = self.text[start..].lines().next().unwrap_or_default();
        Error::data(format!("{}:{line}:{column}: {message}\n{line:>4} | {source}", self.name))
    }

    fn require<T>(&self, at: &Spanned<T>, holds: bool, message: impl Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.error(at.span(), message)) }
    }

    fn word(&self, word: &Spanned<String>) -> Result<String> {
        let text = word.get_ref();
        let plain = !text.is_empty() && !text.contains(char::is_control);
        self.require(word, plain, "a name may not be empty or hold control characters").map(|()| text.clone())
    }

    fn memory(&self, machine: &Machine, name: &Spanned<String>) -> Result<MemoryId> {
        let found = machine.memories.iter().find(|(_, memory)| memory.name == *name.get_ref());
        found.map(|(id, _)| id).ok_or_else(|| {
            let known = suggest(name.get_ref(), machine.memories.values().map(|memory| &memory.name));
            self.error(name.span(), format!("no memory is named `{name}`; {known}"))
        })
    }

    fn machine(&self, file: File) -> Result<Machine> {
        let (memories, devices, links, cluster, profile) = Default::default();
        let mut machine = Machine { name: self.name.into(), memories, devices, links, cluster, profile };
        if let Some(ClusterTable { ranks, gb_per_s, latency_ns }) = file.cluster {
            machine.cluster = Cluster {
                ranks: self.count(&Some(ranks), 1, "ranks")?,
                gb_per_s: gb_per_s.map_or(machine.cluster.gb_per_s, |rate| rate.0),
                latency_ns: latency_ns.unwrap_or(machine.cluster.latency_ns),
            };
        }
        for MemoryTable { name, bytes } in &file.memory {
            self.require(
                name,
                self.memory(&machine, name).is_err(),
                format!("two memories are named `{name}`"),
            )?;
            let limit = format!("a machine may have at most {MOST_MEMORIES} memories");
            self.require(name, machine.memories.len() < MOST_MEMORIES, limit)?;
            machine.memories.push(Memory { name: self.word(name)?, bytes: *bytes });
        }
        if machine.memories.values().all(|memory| memory.name != HOST) {
            let at = file.memory.first().map_or(0..0, |memory| memory.name.span());
            return Err(
                self.error(at, "no [[memory]] is named `host`, where inputs arrive and outputs leave")
            );
        }
        for table in &file.link {
            let link = self.link(&machine, table)?;
            machine.links.push(link);
        }
        for table in &file.device {
            let device = self.device(&machine, table)?;
            machine.devices.push(device);
        }
        if !machine.devices.values().any(|device| device.is_cpu() && device.memory == machine.host()) {
            let at = file.device.first().map_or(0..0, |device| device.kind.span());
            return Err(self.error(at, "no [[device]] has the kind `cpu` and the memory `host`"));
        }
        Ok(machine)
    }

    fn link(&self, machine: &Machine, table: &LinkTable) -> Result<Link> {
        let [a, b] = &table.between.get_ref()[..] else {
            return Err(self.error(table.between.span(), "a link is between exactly two memories"));
        };
        let between = [self.memory(machine, a)?, self.memory(machine, b)?];
        self.require(b, between[0] != between[1], "a link is between two different memories")?;
        let twice =
            format!("`{a}` and `{b}` already have a link; `channels` sets how much it carries at once");
        self.require(a, machine.link(between[0], between[1]).is_none(), twice)?;
        let channels = self.count(&table.channels, 0, "channels")?;
        Ok(Link { between, gb_per_s: table.gb_per_s.0, latency_ns: table.latency_ns.unwrap_or(0), channels })
    }

    fn count(&self, count: &Option<Spanned<u32>>, least: u32, key: &str) -> Result<u32> {
        let Some(count) = count else { return Ok(1) };
        let fits = (least..=MOST_WORKERS).contains(count.get_ref());
        self.require(count, fits, format!("`{key}` must be from {least} to {MOST_WORKERS}"))?;
        Ok(*count.get_ref())
    }

    fn device(&self, machine: &Machine, table: &DeviceTable) -> Result<Device> {
        let (name, kind) = (self.word(&table.name)?, self.word(&table.kind)?);
        let taken = machine.devices.values().any(|device| device.name == name);
        self.require(&table.name, !taken, format!("two devices are named `{name}`"))?;
        let limit = format!("a machine may have at most {MOST_DEVICES} devices");
        self.require(&table.name, machine.devices.len() < MOST_DEVICES, limit)?;
        for known in ["cpu", "gpu"] {
            let clear = kind == known || !kind.eq_ignore_ascii_case(known);
            self.require(&table.kind, clear, format!("write this kind as `{known}`"))?;
        }
        let memory = self.memory(machine, &table.memory)?;
        let reachable = memory == machine.host() || machine.link(memory, machine.host()).is_some();
        self.require(&table.memory, reachable, format!("no [[link]] joins `{}` to `host`", table.memory))?;

        let rank = table.rank.unwrap_or(0);
        self.require(
            &table.name,
            rank < MOST_DEVICES as u32,
            format!("`rank` must be below {MOST_DEVICES}"),
        )?;
        let owner = machine.devices.values().find(|device| device.memory == memory).map(|device| device.rank);
        let owner = if memory == machine.host() { 0 } else { owner.unwrap_or(rank) };
        let apart = format!(
            "`{}` belongs to rank {owner}, so a device of rank {rank} needs another memory",
            table.memory
        );
        self.require(&table.memory, owner == rank, apart)?;

        let mut device = Device::new(&name, &kind, memory);
        device.workers = self.count(&table.workers, 1, "workers")?;
        if let Some(sizes) = &table.cache_bytes {
            let levels = sizes.get_ref();
            let fits =
                (1..=3).contains(&levels.len()) && levels.iter().all(|size| (1024..1 << 40).contains(size));
            self.require(sizes, fits, "`cache_bytes` lists one to three levels, each from 1 KiB to 1 TiB")?;
            device.cache_bytes = std::array::from_fn(|level| levels[level.min(levels.len() - 1)]);
        }
        if let Some(bits) = &table.vector_bits {
            device.vector_bits = *bits.get_ref();
            self.require(
                bits,
                device.vector_bits.is_power_of_two(),
                "`vector_bits` is a power of two, such as 256",
            )?;
        }
        let levels = table.levels.as_deref().unwrap_or_default();
        let is_slower = levels.iter().all(|level| level.speed.0 <= 1.0);
        self.require(
            &table.name,
            is_slower,
            "a level's `speed` is a fraction of the full speed, so at most 1",
        )?;
        let needs = "a device with `levels` also needs `watts`, its power at full speed";
        self.require(&table.name, levels.is_empty() || table.watts.is_some(), needs)?;
        let level = |level: &LevelTable| Level { speed: level.speed.0, watts: level.watts.0 };
        Ok(Device {
            gflops: table.gflops.map_or(device.gflops, |rate| rate.0),
            gb_per_s: table.gb_per_s.map_or(device.gb_per_s, |rate| rate.0),
            worker_gb_per_s: table.worker_gb_per_s.map(|rate| rate.0),
            cache_gb_per_s: table.cache_gb_per_s.map(|rates| rates.map(|rate| rate.0)),
            launch_ns: table.launch_ns.unwrap_or(device.launch_ns),
            wake_ns: table.wake_ns.unwrap_or(device.wake_ns),
            watts: table.watts.map(|watts| watts.0),
            levels: levels.iter().map(level).collect(),
            features: table.features.clone().unwrap_or_default(),
            limits: table.limits.as_ref().map_or(device.limits, LimitsTable::or_defaults),
            adapter: table.adapter.clone(),
            rank,
            ..device
        })
    }
}

impl LimitsTable {
    fn or_defaults(&self) -> GpuLimits {
        let default = GpuLimits::default();
        GpuLimits {
            bindings: self.bindings.unwrap_or(default.bindings),
            binding_bytes: self.binding_bytes.unwrap_or(default.binding_bytes),
            buffer_bytes: self.buffer_bytes.unwrap_or(default.buffer_bytes),
            workgroup_bytes: self.workgroup_bytes.unwrap_or(default.workgroup_bytes),
            invocations: self.invocations.unwrap_or(default.invocations),
            workgroups: self.workgroups.unwrap_or(default.workgroups),
        }
    }
}

/// Text that [`parse`] reads back as `machine`.
pub fn print(machine: &Machine) -> String {
    fn bare<T>(value: T) -> Spanned<T> {
        Spanned::new(0..0, value)
    }
    fn unless_empty<T>(list: Vec<T>) -> Option<Vec<T>> {
        (!list.is_empty()).then_some(list)
    }
    let named = |memory: MemoryId| bare(machine.memories[memory].name.clone());
    let level = |level: &Level| LevelTable { speed: Positive(level.speed), watts: Positive(level.watts) };
    let device = |device: &Device| DeviceTable {
        name: bare(device.name.clone()),
        kind: bare(device.kind.clone()),
        memory: named(device.memory),
        workers: Some(bare(device.workers)),
        gflops: Some(Positive(device.gflops)),
        gb_per_s: Some(Positive(device.gb_per_s)),
        worker_gb_per_s: device.worker_gb_per_s.map(Positive),
        cache_bytes: Some(bare(device.cache_bytes.to_vec())),
        cache_gb_per_s: device.cache_gb_per_s.map(|rates| rates.map(Positive)),
        launch_ns: Some(device.launch_ns),
        wake_ns: Some(device.wake_ns),
        vector_bits: Some(bare(device.vector_bits)),
        watts: device.watts.map(Positive),
        levels: unless_empty(device.levels.iter().map(level).collect()),
        features: unless_empty(device.features.clone()),
        adapter: device.adapter.clone(),
        rank: (device.rank != 0).then_some(device.rank),
        limits: Some(device.limits).filter(|limits| *limits != GpuLimits::default()).map(|limits| {
            LimitsTable {
                bindings: Some(limits.bindings),
                binding_bytes: Some(limits.binding_bytes),
                buffer_bytes: Some(limits.buffer_bytes),
                workgroup_bytes: Some(limits.workgroup_bytes),
                invocations: Some(limits.invocations),
                workgroups: Some(limits.workgroups),
            }
        }),
    };
    let link = |link: &Link| LinkTable {
        between: bare(link.between.map(named).to_vec()),
        gb_per_s: Positive(link.gb_per_s),
        latency_ns: Some(link.latency_ns),
        channels: Some(bare(link.channels)),
    };
    let file = File {
        memory: machine
            .memories
            .iter()
            .map(|(id, memory)| MemoryTable { name: named(id), bytes: memory.bytes })
            .collect(),
        device: machine.devices.values().map(device).collect(),
        link: machine.links.values().map(link).collect(),
        cluster: Some(machine.cluster).filter(|cluster| *cluster != Cluster::default()).map(|cluster| {
            ClusterTable {
                ranks: bare(cluster.ranks),
                gb_per_s: Some(Positive(cluster.gb_per_s)),
                latency_ns: Some(cluster.latency_ns),
            }
        }),
    };
    toml::to_string(&file).expect("a machine's figures came from TOML, or fit it")
}

#[cfg(test)]
mod tests {
    use super::{parse, print};
    use crate::machine::builtin;

    const SMALL: &str =
        "[[memory]]\nname = \"host\"\n\n[[device]]\nname = \"c\"\nkind = \"cpu\"\nmemory = \"host\"\n";

    #[test]
    fn reads_back_what_it_prints() {
        let extras = "watts = 45\nlevels = [{ speed = 0.6, watts = 16.0 }]\nrank = 0\nadapter = \"x\"\nlimits.bindings = 4";
        let full = parse("m", &format!("{SMALL}{extras}")).unwrap();
        let cpu = &full.devices[full.host_cpu()];
        assert_eq!((cpu.watts, cpu.levels[0].speed, cpu.rank, cpu.limits.bindings), (Some(45.0), 0.6, 0, 4));
        for machine in builtin::NAMES.iter().map(|name| builtin::named(name).unwrap()).chain([full]) {
            assert_eq!(parse(&machine.name, &print(&machine)).unwrap(), machine);
        }
    }

    #[test]
    fn reads_a_file_saved_on_windows() {
        let saved = format!("\u{feff}{}", SMALL.replace('\n', "\r\n"));
        assert_eq!(parse("m", &saved).unwrap(), parse("m", SMALL).unwrap());
    }

    #[test]
    fn errors_name_the_line_and_the_cause() {
        let gpu = "[[memory]]\nname = \"vram\"\n[[device]]\nname = \"g\"\nkind = \"gpu\"\nmemory = \"vram\"";
        for (extra, expected) in [
            ("workers = 0", "m:8:11: `workers` must be from 1"),
            ("workers = \"8\"", "m:8:11: invalid type"),
            ("wokers = 8", "m:8:1: unknown field `wokers`"),
            ("gflops = nan", "m:8:10: expected a number above 0"),
            ("gb_per_s = -1", "m:8:12: expected a number above 0"),
            ("cache_bytes = []", "m:8:15: `cache_bytes` lists one to three"),
            ("[[memory]]\nname = \"host\"", "m:9:8: two memories are named `host`"),
            (
                "[[link]]\nbetween = [\"host\", \"hots\"]\ngb_per_s = 1",
                "m:9:20: no memory is named `hots`; did you",
            ),
            ("[[link]]\nbetween = [\"host\"]\ngb_per_s = 1", "m:9:11: a link is between exactly two"),
            (gpu, "m:13:10: no [[link]] joins `vram` to `host`"),
            ("[[device", "m:8:"),
        ] {
            let error = parse("m", &format!("{SMALL}{extra}")).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
        assert!(parse("m", "").unwrap_err().to_string().contains("no [[memory]] is named `host`"));
        assert!(
            parse("m", &SMALL.replace("cpu", "fpga")).unwrap_err().to_string().contains("has the kind `cpu`")
        );
    }
}
