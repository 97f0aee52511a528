//! The machine that a schedule is planned for: its memories, devices and links.

use cranelift_entity::{PrimaryMap, entity_impl};

use crate::target::{Cpu, Isa};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MemoryId(u32);
entity_impl!(MemoryId, "m");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceId(u32);
entity_impl!(DeviceId, "p");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LinkId(u32);
entity_impl!(LinkId, "l");

/// The name of the memory in which inputs arrive and outputs leave.
pub const HOST: &str = "host";

#[derive(Clone, Debug, PartialEq)]
pub struct Memory {
    pub name: String,
    /// Its capacity, or `None` for no limit.
    pub bytes: Option<u64>,
}

/// A frequency level below a device's fastest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Level {
    /// A fraction of full speed.
    pub speed: f64,
    pub watts: f64,
}

/// What one dispatch on a GPU may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuLimits {
    pub bindings: u32,
    pub binding_bytes: u64,
    pub buffer_bytes: u64,
    pub workgroup_bytes: u64,
    pub invocations: u32,
    pub workgroups: u32,
}

impl Default for GpuLimits {
    /// WebGPU's defaults.
    fn default() -> GpuLimits {
        GpuLimits {
            bindings: 8,
            binding_bytes: 128 << 20,
            buffer_bytes: 256 << 20,
            workgroup_bytes: 16 << 10,
            invocations: 256,
            workgroups: 65_535,
        }
    }
}

/// Something that runs steps. A rate of 1.0 is one operation or byte per nanosecond.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub name: String,
    /// `cpu` and `gpu` run kernels. Any other kind runs only extern tasks.
    pub kind: String,
    pub memory: MemoryId,
    pub workers: u32,
    /// One worker's peak in `f32`.
    pub gflops: f64,
    /// Bytes read plus bytes written in its memory, by all workers together.
    pub gb_per_s: f64,
    /// The same for one worker alone.
    pub worker_gb_per_s: Option<f64>,
    /// One worker's first and second level, and the shared third.
    pub cache_bytes: [u64; 3],
    /// One worker's rate on data that fits each level.
    pub cache_gb_per_s: Option<[f64; 3]>,
    /// Added to each modelled step.
    pub launch_ns: u64,
    /// Added to a modelled step that takes more than one worker.
    pub wake_ns: u64,
    pub vector_bits: u32,
    pub watts: Option<f64>,
    pub levels: Vec<Level>,
    pub features: Vec<String>,
    pub limits: GpuLimits,
    /// A part of the name of the GPU adapter to use.
    pub adapter: Option<String>,
    /// The process that owns it.
    pub rank: u32,
}

impl Device {
    /// A device of one worker, with figures that are ordinary for its kind.
    pub fn new(name: &str, kind: &str, memory: MemoryId) -> Device {
        let gpu = kind == "gpu";
        Device {
            name: name.into(),
            kind: kind.into(),
            memory,
            workers: 1,
            gflops: if gpu { 2000.0 } else { 50.0 },
            gb_per_s: if gpu { 200.0 } else { 20.0 },
            worker_gb_per_s: None,
            cache_bytes: [32 << 10, 512 << 10, 16 << 20],
            cache_gb_per_s: None,
            launch_ns: if gpu { 10_000 } else { 50 },
            wake_ns: 3000,
            vector_bits: 256,
            watts: None,
            levels: Vec::new(),
            features: Vec::new(),
            limits: GpuLimits::default(),
            adapter: None,
            rank: 0,
        }
    }

    pub fn is_cpu(&self) -> bool {
        self.kind == "cpu"
    }

    pub fn is_gpu(&self) -> bool {
        self.kind == "gpu"
    }

    /// One worker's rate in each cache: as stated, or else in the usual proportion to its arithmetic.
    pub fn cache_rates(&self) -> [f64; 3] {
        self.cache_gb_per_s.unwrap_or([3.0, 1.5, 0.8].map(|share| share * self.gflops))
    }

    /// The energy of a step at a level, or at full speed. Each busy worker draws an equal part of the power.
    pub fn joules(&self, level: Option<Level>, workers: u32, ns: u64) -> f64 {
        let watts = level.map(|level| level.watts).or(self.watts).unwrap_or(0.0);
        watts * f64::from(workers) / f64::from(self.workers) * ns as f64 / 1e9
    }

    pub fn runs_kernels(&self) -> bool {
        self.is_cpu() || self.is_gpu()
    }

    /// Whether an attribute that says `word` means this device.
    pub fn answers_to(&self, word: &str) -> bool {
        self.name == word || self.kind == word
    }

    /// This device as fusion and lowering see it.
    pub fn cpu(&self, isa: Isa) -> Cpu {
        Cpu { isa, cache_bytes: self.cache_bytes, workers: self.workers }
    }
}

/// A two-way connection between memories.
#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub between: [MemoryId; 2],
    pub gb_per_s: f64,
    pub latency_ns: u64,
    /// Transfers at once in each direction, or 0 for no limit.
    pub channels: u32,
}

impl Link {
    pub fn transfer_ns(&self, bytes: u64) -> u64 {
        self.latency_ns.saturating_add((bytes as f64 / self.gb_per_s).ceil() as u64)
    }
}

/// The processes that collectives are planned for, each on such a machine. A plan runs on any number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cluster {
    pub ranks: u32,
    /// What one rank can send, and receive at the same time.
    pub gb_per_s: f64,
    pub latency_ns: u64,
}

impl Default for Cluster {
    fn default() -> Cluster {
        Cluster { ranks: 2, gb_per_s: 3.0, latency_ns: 10_000 }
    }
}

/// The time that a trace measured for a kernel or an extern call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Measured {
    /// The step's names, with `, ` between them.
    pub name: String,
    /// As [`Step::occurrence`](crate::schedule::Step::occurrence).
    pub occurrence: u32,
    pub device: String,
    /// Summed over the workers that shared it.
    pub ns: u64,
}

/// It has a memory named [`HOST`] with a CPU on it, and every memory with a device has a link to that.
#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    /// What reports call it.
    pub name: String,
    pub memories: PrimaryMap<MemoryId, Memory>,
    pub devices: PrimaryMap<DeviceId, Device>,
    pub links: PrimaryMap<LinkId, Link>,
    pub cluster: Cluster,
    /// What is known of one pipeline's steps on it. These times replace the modelled ones.
    pub profile: Vec<Measured>,
}

impl Machine {
    /// Whether it says enough for energy to be modelled.
    pub fn lists_watts(&self) -> bool {
        self.devices.values().any(|device| device.watts.is_some())
    }

    /// One memory with no limit, and one device, `cpu`, with ordinary figures.
    pub fn with_cpu(name: &str, workers: u32) -> Machine {
        let mut memories = PrimaryMap::new();
        let host = memories.push(Memory { name: HOST.into(), bytes: None });
        let devices = [Device { workers, ..Device::new("cpu", "cpu", host) }].into_iter().collect();
        let (links, cluster, profile) = Default::default();
        Machine { name: name.into(), memories, devices, links, cluster, profile }
    }

    pub fn host(&self) -> MemoryId {
        self.memories.iter().find(|(_, memory)| memory.name == HOST).expect("a machine has a host").0
    }

    /// The first CPU on the host's memory, which can run anything.
    pub fn host_cpu(&self) -> DeviceId {
        let host = self.host();
        let found = self.devices.iter().find(|(_, device)| device.is_cpu() && device.memory == host);
        found.expect("a machine has a CPU on its host").0
    }

    /// The rank whose devices use a memory.
    pub fn rank_of(&self, memory: MemoryId) -> u32 {
        self.devices.values().find(|device| device.memory == memory).map_or(0, |device| device.rank)
    }

    /// The same with only some of its devices, among which must be the host's CPU.
    pub fn only(&self, keep: impl Fn(&Device) -> bool) -> Machine {
        Machine {
            devices: self.devices.values().filter(|device| keep(device)).cloned().collect(),
            ..self.clone()
        }
    }

    pub fn link(&self, a: MemoryId, b: MemoryId) -> Option<LinkId> {
        self.links.iter().find(|(_, link)| link.between == [a, b] || link.between == [b, a]).map(|(id, _)| id)
    }
}
