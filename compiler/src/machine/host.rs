//! What the operating system and the CPU say about this machine.

use std::fs;
use std::num::NonZero;

use tegula_ir::machine::Machine;
use tegula_ir::target::Isa;

/// The best level of code that this CPU runs.
pub fn isa() -> Isa {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        let avx2 =
            has!("avx2") && has!("fma") && has!("f16c") && has!("bmi1") && has!("bmi2") && has!("lzcnt");
        let avx512 = has!("avx512f") && has!("avx512vl") && has!("avx512bw") && has!("avx512dq");
        match (avx2, avx512) {
            (true, true) => Isa::Avx512,
            (true, false) => Isa::Avx2,
            (false, _) => Isa::Sse42,
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    Isa::Aarch64
}

/// The cores that this process may use, within its affinity mask and its container's quota.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// This machine, without measuring it: its rates are those usual for its vector width.
pub fn machine() -> Machine {
    const USUAL_GHZ: f64 = 3.0;
    let mut machine = Machine::with_cpu("host", cores() as u32);
    let id = machine.host_cpu();
    let cpu = &mut machine.devices[id];
    let isa = isa();
    cpu.vector_bits = isa.vector_bits();
    let operations_per_lane = if isa.has_fma() { 4.0 } else { 2.0 };
    cpu.gflops = USUAL_GHZ * operations_per_lane * f64::from(cpu.vector_bits / 32);
    cpu.gb_per_s = cpu.gb_per_s.max(20.0 * f64::from(cpu.workers).sqrt());
    for (level, bytes) in (0..).map_while(cache).flatten() {
        if let Some(size) = level.checked_sub(1).and_then(|index| cpu.cache_bytes.get_mut(index)) {
            *size = bytes;
        }
    }
    machine
}

/// `None` past the last cache that Linux lists, and on other systems. Otherwise its level and size,
/// if it holds data.
fn cache(index: u32) -> Option<Option<(usize, u64)>> {
    let field =
        |name| fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{name}")).ok();
    let holds_data = field("type")?.trim() != "Instruction";
    let level = field("level").and_then(|level| level.trim().parse().ok());
    let kib = field("size").and_then(|size| size.trim().strip_suffix('K')?.parse::<u64>().ok());
    Some(level.zip(kib.map(|kib| kib << 10)).filter(|&(_, bytes)| holds_data && bytes > 0))
}

/// The CPU's name for itself where the system gives it, and otherwise its architecture.
pub fn model() -> String {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    name.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).to_owned()
}
