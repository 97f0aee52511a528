//! Finds the GPUs of this machine, and opens each when a plan first needs it.

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock};

use wgpu::DeviceType;

use super::device::{Device, contain};
use super::{failure, lock};
use crate::devices::{Choice, GpuOptions};
use crate::error::Result;
use crate::pool::{forks, watch_forks};

/// A GPU, as wgpu describes it.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Adapter {
    pub info: wgpu::AdapterInfo,
    pub limits: wgpu::Limits,
    pub features: wgpu::Features,
}

/// A child of `fork` cannot use a driver that its parent has started.
static STARTED_IN: OnceLock<u32> = OnceLock::new();

fn is_inherited() -> bool {
    STARTED_IN.get().is_some_and(|&started| started != forks())
}

/// Notes that this process uses a GPU's driver, unless it cannot.
fn start() -> Result<()> {
    watch_forks();
    match *STARTED_IN.get_or_init(forks) == forks() {
        true => Ok(()),
        false => Err(failure("a child of `fork` cannot use its parent's GPU")),
    }
}

/// Every GPU that a runtime with this choice would use, the most capable first.
pub fn adapters(choice: Choice) -> Vec<Adapter> {
    let describe = |adapter: wgpu::Adapter| Adapter {
        info: adapter.get_info(),
        limits: adapter.limits(),
        features: adapter.features(),
    };
    enumerate(choice, false).into_iter().map(describe).collect()
}

/// Starting the drivers takes tens of milliseconds and some threads, which a server with no GPU is spared.
fn may_have_hardware() -> bool {
    const NODES: [&str; 5] = ["dri", "nvidiactl", "dxg", "mali0", "kgsl-3d0"];
    !cfg!(target_os = "linux") || NODES.iter().any(|node| Path::new("/dev").join(node).exists())
}

/// The drivers are started once for a process, and `afresh` after a loss, which may have replaced them.
fn enumerate(choice: Choice, afresh: bool) -> Vec<wgpu::Adapter> {
    static INSTANCE: Mutex<Option<wgpu::Instance>> = Mutex::new(None);
    if choice == Choice::Cpu || (choice == Choice::Auto && !may_have_hardware()) || start().is_err() {
        return Vec::new();
    }
    let list = || {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        descriptor.flags = wgpu::InstanceFlags::empty();
        let descriptor = descriptor.with_env();
        let backends = descriptor.backends;
        let mut instance = lock(&INSTANCE);
        let stale = instance.take_if(|_| afresh);
        let all =
            instance.get_or_insert_with(|| wgpu::Instance::new(descriptor)).enumerate_adapters(backends);
        drop(stale);
        pollster::block_on(all)
    };
    let mut all = contain(list).unwrap_or_default();
    let computes = wgpu::DownlevelFlags::COMPUTE_SHADERS | wgpu::DownlevelFlags::INDIRECT_EXECUTION;
    all.retain(|adapter| adapter.get_downlevel_capabilities().flags.contains(computes));
    all.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    // One GPU may be listed under several APIs.
    let backend = all.first().map(|adapter| adapter.get_info().backend);
    all.retain(|adapter| Some(adapter.get_info().backend) == backend);
    // Software only stands in for hardware, and only when a GPU is asked for.
    let hardware = all.partition_point(|adapter| adapter.get_info().device_type != DeviceType::Cpu);
    if hardware > 0 || choice != Choice::Gpu {
        all.truncate(hardware);
    }
    all
}

/// The GPUs of a runtime.
pub(crate) struct Gpus {
    pub options: GpuOptions,
    /// How many steps have started on a GPU, and how many transfers to or from one.
    pub(super) steps: AtomicU64,
    pub(super) transfers: AtomicU64,
    slots: Mutex<Option<Vec<Slot>>>,
}

struct Slot {
    name: String,
    /// It is spent when it is opened.
    adapter: Option<wgpu::Adapter>,
    device: Option<Arc<Device>>,
}

impl Gpus {
    pub fn new(options: GpuOptions) -> Gpus {
        Gpus { options, steps: AtomicU64::new(0), transfers: AtomicU64::new(0), slots: Mutex::new(None) }
    }

    pub(super) fn is_inherited(&self) -> bool {
        is_inherited()
    }

    /// Whether there is nothing to wait for: no adapter was ever found, or none can be opened again.
    pub(super) fn are_gone(&self) -> bool {
        let is_lost = |slot: &Slot| slot.device.as_ref().is_some_and(|device| device.is_lost());
        let is_gone = |slots: &[Slot]| slots.is_empty() || (self.options.own.is_some() && is_lost(&slots[0]));
        is_inherited() || lock(&self.slots).as_deref().is_some_and(is_gone)
    }

    /// The device for the `index`-th GPU of a plan, or the one whose name contains `name`. Where there
    /// are fewer GPUs than the plan has, they are used again. One that was lost is opened anew.
    pub(super) fn open(&self, index: usize, name: Option<&str>) -> Result<Arc<Device>> {
        if is_inherited() || self.options.own.is_some() {
            start()?;
        }
        let (mut slots, choice) = (lock(&self.slots), self.options.choice);
        if let Some(own) = &self.options.own {
            let adopt = || Some(Arc::new(Device::adopt(own.clone(), &self.options)));
            let slots = slots
                .get_or_insert_with(|| vec![Slot { name: String::new(), adapter: None, device: adopt() }]);
            let device = slots[0].device.clone().expect("it was adopted");
            return device.check().map(|()| device);
        }
        let slot = |adapter: wgpu::Adapter| Slot {
            name: adapter.get_info().name,
            adapter: Some(adapter),
            device: None,
        };
        let slots = slots.get_or_insert_with(|| enumerate(choice, false).into_iter().map(slot).collect());
        if slots.is_empty() {
            return Err(failure(match choice {
                Choice::Gpu => "no GPU adapter was found",
                _ => "no GPU was found (a software adapter counts only if the device is `gpu`)",
            }));
        }
        let answers =
            |slot: &Slot| name.is_none_or(|name| slot.name.to_lowercase().contains(&name.to_lowercase()));
        let named: Vec<usize> = (0..slots.len()).filter(|&at| answers(&slots[at])).collect();
        if named.is_empty() {
            let names: Vec<String> = slots.iter().map(|slot| format!("`{}`", slot.name)).collect();
            let wanted = name.unwrap_or_default();
            return Err(failure(format!("no GPU adapter is named `{wanted}` (found: {})", names.join(", "))));
        }
        let at = named[index % named.len()];
        let twins_before = slots[..at].iter().filter(|slot| slot.name == slots[at].name).count();
        let slot = &mut slots[at];
        if let Some(device) = slot.device.as_ref().filter(|device| !device.is_lost()) {
            return Ok(device.clone());
        }
        let again = || {
            enumerate(choice, true).into_iter().filter(|it| it.get_info().name == slot.name).nth(twins_before)
        };
        let adapter = slot.adapter.take().or_else(again);
        let adapter = adapter.ok_or_else(|| failure(format!("the GPU `{}` is gone", slot.name)))?;
        Ok(slot.device.insert(Arc::new(Device::open(&adapter, &self.options)?)).clone())
    }
}

impl Drop for Gpus {
    fn drop(&mut self) {
        if is_inherited() {
            std::mem::forget(std::mem::take(&mut self.slots));
        }
    }
}
