//! An open GPU. All use of wgpu is [guarded](Device::guard), so that no fault of the GPU's is a panic.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use tegula_plan::gpu::ENTRY;
use wgpu::{BufferUsages, ErrorFilter, Features};

use super::{failure, lock};
use crate::devices::{GpuFault, GpuOptions};
use crate::error::{Error, Result};

/// The bytes of a dispatch's uniform, and from one to the next.
pub(super) const UNIFORM_BYTES: u64 = 256;

/// The longest wait between two looks at a time-out, a cancel token and the device's health.
const SLICE: Duration = Duration::from_millis(1);

/// How long a GPU may finish nothing before it counts as hung. A software adapter gets ten times this.
const PATIENCE: Duration = Duration::from_secs(20);

/// Says why a run should stop waiting, if it should.
pub(super) type Stop<'a> = &'a dyn Fn() -> Option<Error>;

pub(super) struct Device {
    pub gpu: wgpu::Device,
    pub queue: wgpu::Queue,
    pub limits: wgpu::Limits,
    name: String,
    /// Whether the host can map the buffers that kernels use, and they are no slower for it.
    pub shares_memory: bool,
    /// Why it can no longer be used.
    lost: Arc<OnceLock<String>>,
    /// How many submissions have ended.
    progress: Arc<AtomicU64>,
    patience: Duration,
    fault: Option<GpuFault>,
    /// Whether the rehearsed fault has struck, to be felt at the next wait.
    stricken: AtomicBool,
    /// By their number of storage bindings.
    layouts: Mutex<Vec<Option<wgpu::BindGroupLayout>>>,
    helpers: OnceLock<Helpers>,
}

/// A compiled shader.
#[derive(Clone)]
pub(super) struct Pipeline {
    pub code: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

/// The runtime's own shaders.
pub(super) struct Helpers {
    pub copy: Pipeline,
    pub gate: Pipeline,
}

thread_local! {
    static CONTAINED: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread now would be caught, and taken for the loss of a GPU. A panic hook
/// that ends the process must let such a one go on.
pub fn panic_is_gpu_loss() -> bool {
    CONTAINED.get()
}

/// Calls into wgpu, and gives the text of any panic.
pub(super) fn contain<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    let before = CONTAINED.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    CONTAINED.set(before);
    outcome.map_err(|panic| text(&*panic))
}

fn has_host_memory(info: &wgpu::AdapterInfo) -> bool {
    matches!(info.device_type, wgpu::DeviceType::IntegratedGpu | wgpu::DeviceType::Cpu)
}

impl Device {
    pub fn open(adapter: &wgpu::Adapter, options: &GpuOptions) -> Result<Device> {
        let info = adapter.get_info();
        let mut wanted = Features::SUBGROUP | Features::TIMESTAMP_QUERY;
        wanted.set(Features::MAPPABLE_PRIMARY_BUFFERS, has_host_memory(&info));
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("tegula"),
            required_features: wanted & adapter.features(),
            required_limits: adapter.limits(),
            ..Default::default()
        };
        let opened = contain(|| pollster::block_on(adapter.request_device(&descriptor)));
        let opened = opened.and_then(|opened| opened.map_err(|error| error.to_string()));
        let (gpu, _queue) =
            opened.map_err(|why| failure(format!("cannot open the GPU `{}`: {why}", info.name)))?;
        let device = Device::adopt(gpu, options);
        let lost = device.lost.clone();
        device.gpu.set_device_lost_callback(move |_, why| {
            lost.get_or_init(|| if why.is_empty() { "was lost".into() } else { format!("was lost: {why}") });
        });
        Ok(device)
    }

    /// Uses a device without setting its callbacks, which may be the application's.
    pub fn adopt(gpu: wgpu::Device, options: &GpuOptions) -> Device {
        let info = gpu.adapter_info();
        let slowness = if info.device_type == wgpu::DeviceType::Cpu { 10 } else { 1 };
        Device {
            queue: gpu.queue(),
            limits: gpu.limits(),
            shares_memory: has_host_memory(&info)
                && gpu.features().contains(Features::MAPPABLE_PRIMARY_BUFFERS),
            name: info.name,
            gpu,
            lost: Arc::default(),
            progress: Arc::default(),
            patience: options.patience.unwrap_or(PATIENCE * slowness),
            fault: options.fault,
            stricken: AtomicBool::new(false),
            layouts: Mutex::default(),
            helpers: OnceLock::new(),
        }
    }

    pub fn is_lost(&self) -> bool {
        self.lost.get().is_some()
    }

    pub fn check(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |how| Err(self.failure(how)))
    }

    /// `what` follows the GPU's name.
    pub fn failure(&self, what: &str) -> Error {
        failure(format!("the GPU `{}` {what}", self.name))
    }

    pub fn lose(&self, how: &str) -> Error {
        self.failure(self.lost.get_or_init(|| how.to_owned()))
    }

    /// The same for a device that dropping might wait on, or panic over. It is never dropped.
    fn abandon(&self, how: &str) -> Error {
        if !self.is_lost() {
            std::mem::forget((self.gpu.clone(), self.queue.clone()));
        }
        self.lose(how)
    }

    /// Does some work with wgpu, and gives any error that it raises or panic that it meets.
    pub fn guard<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        let scoped = || {
            let [invalid, internal, memory] =
                [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory]
                    .map(|filter| self.gpu.push_error_scope(filter));
            let outcome = catch_unwind(AssertUnwindSafe(work));
            // Innermost first. Memory that was refused also makes what needed it invalid.
            let raised = [memory, internal, invalid].map(|scope| pollster::block_on(scope.pop()));
            match (raised.into_iter().flatten().next(), outcome) {
                (Some(wgpu::Error::OutOfMemory { .. }), _) => Err(self.failure("is out of memory")),
                (Some(error), _) => self.check().and_then(|()| {
                    let text = error.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
                    Err(self.failure(&format!("cannot run this plan: {text}")))
                }),
                (None, outcome) => outcome.unwrap_or_else(|panic| resume_unwind(panic)),
            }
        };
        contain(scoped).unwrap_or_else(|panic| Err(self.abandon(&format!("was lost: {panic}"))))
    }

    /// Whether a fault was asked for before the step or the transfer of this number.
    pub fn is_due(&self, is_transfer: bool, number: u64) -> bool {
        match self.fault {
            Some(GpuFault::Loss(at) | GpuFault::Panic(at) | GpuFault::Hang(at)) => {
                !is_transfer && at == number
            }
            Some(GpuFault::LossInTransfer(at)) => is_transfer && at == number,
            Some(GpuFault::OutOfMemory) | None => false,
        }
    }

    /// Brings that fault about. It is left to be noticed as a real one would be.
    pub fn rehearse(&self) {
        match self.fault {
            Some(GpuFault::Panic(_) | GpuFault::Hang(_)) => self.stricken.store(true, Relaxed),
            _ => self.gpu.destroy(),
        }
    }

    /// Has a panic unwind out of wgpu's `poll`, as one does when a driver fails.
    fn panic_in_poll(&self) {
        self.queue.submit([]);
        self.queue.on_submitted_work_done(|| panic!("Error in Device::poll (rehearsed)"));
        drop(self.gpu.poll(wgpu::PollType::wait_indefinitely()));
    }

    pub fn buffer(&self, label: &str, bytes: u64, usage: BufferUsages) -> Result<wgpu::Buffer> {
        if self.fault == Some(GpuFault::OutOfMemory) || bytes > self.limits.max_buffer_size {
            return Err(self.failure(&format!("is out of memory: it refused {bytes} bytes for {label}")));
        }
        let descriptor =
            wgpu::BufferDescriptor { label: Some(label), size: bytes, usage, mapped_at_creation: false };
        // Guarded alone, so that nothing goes on to use a buffer that was refused.
        self.guard(|| Ok(self.gpu.create_buffer(&descriptor)))
    }

    /// What the offset of a storage binding must be a multiple of.
    pub fn alignment(&self) -> u64 {
        u64::from(self.limits.min_storage_buffer_offset_alignment).max(16)
    }

    /// Compiles a shader that has the uniform and this many storage bindings.
    pub fn pipeline(&self, source: &str, bindings: usize) -> Pipeline {
        let layout = self.layout(bindings);
        let descriptor =
            wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl(source.into()) };
        let checks =
            wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
        // SAFETY: whoever loaded the plan vouched for its code, in which every loop is bounded.
        let module = unsafe { self.gpu.create_shader_module_trusted(descriptor, checks) };
        let groups = wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts: &[Some(&layout)],
            immediate_size: 0,
        };
        let code = self.gpu.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&self.gpu.create_pipeline_layout(&groups)),
            module: &module,
            entry_point: Some(ENTRY),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        Pipeline { code, layout }
    }

    fn layout(&self, bindings: usize) -> wgpu::BindGroupLayout {
        let entry = |binding: u32| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: match binding {
                    0 => wgpu::BufferBindingType::Uniform,
                    _ => wgpu::BufferBindingType::Storage { read_only: false },
                },
                has_dynamic_offset: binding == 0,
                min_binding_size: None,
            },
            count: None,
        };
        let make = || {
            let entries: Vec<_> = (0..=bindings as u32).map(entry).collect();
            self.gpu
                .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
        };
        let mut layouts = lock(&self.layouts);
        let length = layouts.len().max(bindings + 1);
        layouts.resize(length, None);
        layouts[bindings].get_or_insert_with(make).clone()
    }

    pub fn helpers(&self) -> &Helpers {
        self.helpers.get_or_init(|| Helpers {
            copy: self.pipeline(include_str!("copy.wgsl"), 2),
            gate: self.pipeline(include_str!("gate.wgsl"), 3),
        })
    }

    pub fn submit(&self, commands: wgpu::CommandBuffer) -> Result<Submission> {
        let index = self.queue.submit([commands]).ok_or_else(|| self.lose("was lost"))?;
        let (ended, progress) = (Arc::new(OnceLock::new()), self.progress.clone());
        let submission = Submission { index, ended: ended.clone() };
        self.queue.on_submitted_work_done(move || {
            progress.fetch_add(1, Relaxed);
            ended.get_or_init(|| true);
        });
        Ok(submission)
    }

    /// Waits until a callback has said whether something that follows `after` succeeded.
    pub fn wait(&self, after: Option<&Submission>, outcome: &OnceLock<bool>, stop: Stop) -> Result<()> {
        let (mut seen, mut since) = (self.progress.load(Relaxed), Instant::now());
        loop {
            let stricken = self.stricken.load(Relaxed);
            match (self.fault, outcome.get()) {
                (Some(GpuFault::Panic(_)), _) if stricken => self.panic_in_poll(),
                _ if stricken => std::thread::sleep(SLICE),
                (_, Some(true)) => return self.check(),
                (_, Some(false)) => return Err(self.lose("was lost")),
                (_, None) => {
                    let submission_index = after.map(|after| after.index.clone());
                    // A time-out is the only error that can follow a submission that was accepted.
                    drop(self.gpu.poll(wgpu::PollType::Wait { submission_index, timeout: Some(SLICE) }));
                }
            }
            self.check()?;
            stop().map_or(Ok(()), Err)?;
            let progress = self.progress.load(Relaxed);
            if progress != seen {
                (seen, since) = (progress, Instant::now());
            } else if since.elapsed() > self.patience {
                return Err(self.abandon(&format!("hung: it finished nothing for {:?}", self.patience)));
            }
        }
    }
}

/// Commands that the queue has taken.
#[derive(Clone)]
pub(super) struct Submission {
    index: wgpu::SubmissionIndex,
    ended: Arc<OnceLock<bool>>,
}

impl Submission {
    pub fn wait(&self, device: &Device, stop: Stop) -> Result<()> {
        device.wait(Some(self), &self.ended, stop)
    }
}

fn text(panic: &(dyn std::any::Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("wgpu panicked").split_whitespace().collect::<Vec<_>>().join(" ")
}
