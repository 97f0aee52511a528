//! Reading a machine file, with errors that point into it.

use std::fmt::Display;
use std::ops::Range;

use tegula_data::suggest;
use tegula_ir::machine::{Cluster, Device, GpuLimits, HOST, Level, Link, Machine, Memory, MemoryId};
use toml::Spanned;

use super::{
    ClusterTable, DeviceTable, File, LevelTable, LimitsTable, LinkTable, MOST_DEVICES, MOST_MEMORIES,
    MemoryTable,
};
use crate::{Error, Result};

const MOST_WORKERS: u32 = 65_536;
const MOST_LEVELS: usize = 64;

/// The text being read, for errors to point into.
struct Reader<'a> {
    name: &'a str,
    text: &'a str,
}

/// Reads the description `text`. Errors and the machine go by `name`.
pub fn parse(name: &str, text: &str) -> Result<Machine> {
    let reader = Reader { name, text };
    let file = toml::from_str(text).map_err(|error| {
        let span = error.span().unwrap_or(0..0);
        let line = reader.line(span.start).1;
        let hint = line.split('#').next().and_then(lookalike).unwrap_or_default();
        reader.error(span, format!("{}{hint}", error.message()))
    })?;
    reader.machine(file)
}

/// Names a character that a word processor puts in place of a plain one, as the end of a message.
fn lookalike(text: &str) -> Option<String> {
    text.chars().find_map(|c| {
        let (name, plain) = match c {
            '\u{2018}'..='\u{201f}' | '«' | '»' => ("a smart quote", "a straight `\"`"),
            '\u{a0}' | '\u{2007}' | '\u{202f}' => ("a no-break space", "a plain space"),
            '\u{2010}'..='\u{2015}' | '\u{2212}' => ("a dash", "`-`"),
            '\u{200b}'..='\u{200d}' | '\u{feff}' => ("an invisible character", "nothing there"),
            _ => return None,
        };
        Some(format!("; this line has {name} (U+{:04X}), so write {plain}", u32::from(c)))
    })
}

impl Reader<'_> {
    /// The number and the text of the line that holds a byte, and the byte's column.
    fn line(&self, at: usize) -> (usize, &str, usize) {
        let before = &self.text[..self.text.floor_char_boundary(at)];
        let start = before.rfind('\n').map_or(0, |at| at + 1);
        let text = self.text[start..].split(['\r', '\n']).next().unwrap_or_default();
        (before.matches('\n').count() + 1, text, before[start..].chars().count() + 1)
    }

    fn error(&self, span: Range<usize>, message: impl Display) -> Error {
        let (line, source, column) = self.line(span.start);
        Error::data(format!("{}:{line}:{column}: {message}\n{line:>4} | {source:.200}", self.name))
    }

    fn require<T>(&self, at: &Spanned<T>, holds: bool, message: impl Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.error(at.span(), message)) }
    }

    fn word(&self, word: &Spanned<String>) -> Result<String> {
        let text = word.get_ref();
        let plain = !text.is_empty() && !text.contains(char::is_control) && text.trim() == text;
        let rule = "a name may not be empty, hold control characters, or start or end with a space";
        self.require(word, plain, rule.to_owned() + &lookalike(text).unwrap_or_default())
            .map(|()| text.clone())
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
                latency_ns: latency_ns.map_or(machine.cluster.latency_ns, |time| time.0),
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
        Ok(Link {
            between,
            gb_per_s: table.gb_per_s.0,
            latency_ns: table.latency_ns.map_or(0, |time| time.0),
            channels,
        })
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
        self.require(
            &table.name,
            levels.len() <= MOST_LEVELS,
            format!("a device may have at most {MOST_LEVELS} levels"),
        )?;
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
            launch_ns: table.launch_ns.map_or(device.launch_ns, |time| time.0),
            wake_ns: table.wake_ns.map_or(device.wake_ns, |time| time.0),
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
