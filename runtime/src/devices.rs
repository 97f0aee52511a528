//! A runtime's options for devices other than the CPU.

use std::str::FromStr;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::runtime::RuntimeBuilder;

/// Whether a plan's steps may run on a GPU. A plan that was compiled with none there is not affected.
///
/// ```
/// use tegula_runtime::{Device, Runtime};
///
/// let runtime = Runtime::builder().device("gpu".parse::<Device>()?).fallback(false).build();
/// # Ok::<(), tegula_runtime::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// On any GPU but a software adapter.
    #[default]
    Auto,
    /// Never: every plan runs its CPU schedule, and wgpu is not started.
    Cpu,
    /// On any GPU, a software adapter included.
    Gpu,
}

pub(crate) use Device as Choice;

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Device> {
        match name {
            "auto" => Ok(Device::Auto),
            "cpu" => Ok(Device::Cpu),
            "gpu" => Ok(Device::Gpu),
            _ => Err(Error::argument(format!("expected `auto`, `cpu` or `gpu`, found `{name}`"))),
        }
    }
}

/// A fault to rehearse. A number counts from 0 the steps that the runtime has started on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuFault {
    /// The device is destroyed before this step.
    Loss(u64),
    /// The same, but the number counts transfers to and from a GPU.
    LossInTransfer(u64),
    /// From this step on, waiting for the device panics, as wgpu's `poll` does when a driver fails.
    Panic(u64),
    /// From this step on, the device finishes nothing.
    Hang(u64),
    /// The device refuses all memory.
    OutOfMemory,
}

#[derive(Clone)]
#[cfg_attr(not(feature = "gpu"), allow(dead_code))]
pub(crate) struct GpuOptions {
    pub choice: Choice,
    pub fallback: bool,
    pub fastest: bool,
    pub patience: Option<Duration>,
    pub fault: Option<GpuFault>,
    #[cfg(feature = "gpu")]
    pub own: Option<wgpu::Device>,
}

impl Default for GpuOptions {
    fn default() -> GpuOptions {
        GpuOptions {
            choice: crate::runtime::setting("TG_DEVICE").unwrap_or_default(),
            fallback: true,
            fastest: false,
            patience: None,
            fault: None,
            #[cfg(feature = "gpu")]
            own: None,
        }
    }
}

impl RuntimeBuilder {
    /// Says whether to use a GPU. The default is `TG_DEVICE` if that names a choice, or else [`Device::Auto`].
    pub fn device(mut self, device: Device) -> RuntimeBuilder {
        self.gpu.choice = device;
        self
    }

    /// Says whether a plan whose GPU or driver is missing, full, lost or hung runs on the CPU, with a
    /// [warning](crate::Instance::warnings). It does by default. Otherwise it fails with
    /// [`ErrorKind::Device`](crate::ErrorKind::Device).
    pub fn fallback(mut self, on: bool) -> RuntimeBuilder {
        self.gpu.fallback = on;
        self
    }

    /// Lets each instance time both of a plan's schedules, with the GPU and without, and keep to the
    /// faster. Floats may then differ from run to run, as they do between devices.
    pub fn pick_faster(mut self, on: bool) -> RuntimeBuilder {
        self.gpu.fastest = on;
        self
    }

    /// Sets how long a GPU may finish nothing before it counts as hung. The default is 20 seconds, or
    /// 200 for a software adapter.
    pub fn hang_timeout(mut self, timeout: Duration) -> RuntimeBuilder {
        self.gpu.patience = Some(timeout);
        self
    }

    /// Runs every GPU step on the application's own device and its queue, so that tensors can be passed
    /// [in its buffers](crate::Input::from_wgpu). Its callbacks are left as they are.
    #[cfg(feature = "gpu")]
    pub fn wgpu_device(mut self, device: wgpu::Device) -> RuntimeBuilder {
        self.gpu.own = Some(device);
        self
    }
}
