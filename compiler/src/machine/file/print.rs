//! Writing a machine file.

use tegula_ir::machine::{Cluster, Device, GpuLimits, Level, Link, Machine, MemoryId};
use toml::Spanned;

use super::{
    ClusterTable, DeviceTable, File, LevelTable, LimitsTable, LinkTable, MemoryTable, Nanoseconds, Positive,
};

/// Text that [`parse`](super::parse) reads back as `machine`.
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
        launch_ns: Some(Nanoseconds(device.launch_ns)),
        wake_ns: Some(Nanoseconds(device.wake_ns)),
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
        latency_ns: Some(Nanoseconds(link.latency_ns)),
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
                latency_ns: Some(Nanoseconds(cluster.latency_ns)),
            }
        }),
    };
    toml::to_string(&file).expect("a machine's figures came from TOML, or fit it")
}
