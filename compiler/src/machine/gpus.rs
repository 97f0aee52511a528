//! The GPUs of this machine, as devices to plan for.

use tegula_ir::machine::{Device, DeviceId, Link, Machine, Memory};

/// A GPU that was added to a machine.
pub struct Found {
    pub id: DeviceId,
    pub model: String,
    /// `discrete`, `integrated`, `virtual` or `software`.
    pub class: &'static str,
    pub driver: String,
}

impl Found {
    pub fn is_software(&self) -> bool {
        self.class == "software"
    }
}

/// Adds the GPUs that a runtime with this choice would use, with rates that are usual for their class.
#[cfg(feature = "gpu")]
pub fn add_own(machine: &mut Machine, choice: tegula_runtime::Device) -> Vec<Found> {
    use tegula_runtime::wgpu::{DeviceType, Features};

    let adapters = tegula_runtime::internal::adapters(choice);
    let cpu = machine.devices[machine.host_cpu()].clone();
    let describe = |(number, adapter): (usize, &tegula_runtime::internal::Adapter)| {
        let id = add(machine, &if adapters.len() > 1 { number.to_string() } else { String::new() });
        let (gpu, info) = (&mut machine.devices[id], &adapter.info);
        gpu.limits = limits(&adapter.limits);
        for (feature, name) in [(Features::SHADER_F16, "f16"), (Features::SUBGROUP, "subgroups")] {
            gpu.features.extend(adapter.features.contains(feature).then(|| name.to_owned()));
        }
        let class;
        (class, gpu.gflops, gpu.gb_per_s) = match info.device_type {
            DeviceType::DiscreteGpu => ("discrete", gpu.gflops, gpu.gb_per_s),
            DeviceType::Cpu => ("software", cpu.gflops * f64::from(cpu.workers) / 10.0, cpu.gb_per_s / 4.0),
            DeviceType::IntegratedGpu => ("integrated", 500.0, cpu.gb_per_s),
            _ => ("virtual", 500.0, cpu.gb_per_s),
        };
        let driver = format!("{:?}, {} {}", info.backend, info.driver, info.driver_info).trim().to_owned();
        Found { id, model: info.name.clone(), class, driver }
    };
    adapters.iter().enumerate().map(describe).collect()
}

#[cfg(not(feature = "gpu"))]
pub fn add_own(_: &mut Machine, _: tegula_runtime::Device) -> Vec<Found> {
    Vec::new()
}

/// Some drivers report limits that are only the largest number that they can name.
#[cfg(feature = "gpu")]
fn limits(limits: &tegula_runtime::wgpu::Limits) -> tegula_ir::machine::GpuLimits {
    tegula_ir::machine::GpuLimits {
        bindings: limits.max_storage_buffers_per_shader_stage.min(24),
        binding_bytes: limits.max_storage_buffer_binding_size.min(1 << 30),
        buffer_bytes: limits.max_buffer_size.min(1 << 40),
        workgroup_bytes: limits.max_compute_workgroup_storage_size.into(),
        invocations: limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x),
        workgroups: limits.max_compute_workgroups_per_dimension,
    }
}

/// Gives a machine that has no GPU an ordinary one, with WebGPU's default limits.
pub fn ensure(machine: &mut Machine) {
    let is_free = |suffix: &String| {
        machine.devices.values().all(|device| device.name != format!("gpu{suffix}"))
            && machine.memories.values().all(|memory| memory.name != format!("vram{suffix}"))
    };
    let mut suffixes = [String::new()].into_iter().chain((0..).map(|number: u32| number.to_string()));
    if !machine.devices.values().any(Device::is_gpu)
        && machine.memories.len() < super::file::MOST_MEMORIES
        && machine.devices.len() < super::file::MOST_DEVICES
        && let Some(suffix) = suffixes.find(is_free)
    {
        add(machine, &suffix);
    }
}

/// Adds a GPU with a memory of its own, and its link to the host.
fn add(machine: &mut Machine, suffix: &str) -> DeviceId {
    let memory = machine.memories.push(Memory { name: format!("vram{suffix}"), bytes: None });
    let between = [machine.host(), memory];
    machine.links.push(Link { between, gb_per_s: 12.0, latency_ns: 10_000, channels: 1 });
    machine.devices.push(Device::new(&format!("gpu{suffix}"), "gpu", memory))
}
