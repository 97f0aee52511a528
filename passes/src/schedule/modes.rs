//! The ways to run each task, and how long each would take.

use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};
use tegula_ir::attrs::Side;
use tegula_ir::kernel::Work;
use tegula_ir::machine::{DeviceId, Level, MemoryId};
use tegula_ir::schedule::{Action, Code, Nanos, Role, Run};

use super::cost::{BRANCH_NS, CALL_NS, LONGEST_NS, Load};
use super::devices::{DeviceList, NO_SOONER, allowed, may_travel, seat, stated_ns};
use super::place::Placement;
use super::profile::measured_ns;
use super::search::Mode;
use super::task::{Task, logged_bytes};
use super::{Devices, Objective, Planner};

/// The most ways that are considered for one task, so that a byte can number them.
pub const MOST_VARIANTS: usize = 256;

/// A nest of more branches and loops than this is not tried on a GPU as a whole, as each level that is tried
/// places all those inside it again.
const DEEPEST_TRIED: usize = 8;

/// Where a list of tasks runs.
#[derive(Clone, Copy)]
pub struct Site {
    /// The memory in which it finds its data and leaves its results.
    pub memory: MemoryId,
    /// The one device that runs all of it, working in that memory.
    pub only: Option<DeviceId>,
    /// Whether it is a whole phase.
    pub outermost: bool,
    /// A `@cost` group whose time is already charged to a task around it.
    pub charged: Option<u32>,
}

impl Site {
    /// Whether its times count from the start of a run, so that deadlines apply.
    pub fn is_timed(self) -> bool {
        self.outermost && self.only.is_none()
    }
}

#[derive(Clone)]
pub struct Variant {
    pub mode: Mode,
    /// Whether its time follows from its bodies'.
    pub nested_time: bool,
    pub useful_workers: u32,
    /// The first of its workers, if it may have no others.
    pub first_worker: Option<u32>,
    pub level: Option<Level>,
    pub bodies: Vec<Placement>,
    pub reason: Option<String>,
}

/// The time of a branch or a loop whose bodies take `bodies`.
pub fn control_ns(action: &Action, bodies: impl Iterator<Item = u64>) -> u64 {
    let ns = match action {
        Action::Repeat(repeat) => {
            bodies.fold(BRANCH_NS, u64::saturating_add).saturating_mul(repeat.max_rounds)
        }
        _ => bodies.max().unwrap_or(0),
    };
    ns.saturating_add(BRANCH_NS).min(LONGEST_NS)
}

impl Planner<'_> {
    pub(super) fn variants(&self, tasks: &[Task], site: Site) -> Vec<Vec<Variant>> {
        let mut variants: Vec<Vec<Variant>> = tasks.iter().map(|task| self.modelled(task, site)).collect();

        // The tasks of a `@cost` group share its time in proportion to their modelled times.
        let group = |task: &Task| {
            let id = task.attrs.cost.as_ref().map(|cost| cost.group).filter(|&id| Some(id) != site.charged);
            // Each redundant copy takes the whole time.
            let copy = task.replica.map_or(0, |replica| replica.index);
            id.filter(|_| !matches!(task.action, Action::Vote(_))).map(|id| (id, copy))
        };
        let weight = |variants: &[Variant]| u128::from(variants[0].mode.ns);
        let mut groups: FxHashMap<(u32, u8), (u128, u128)> = FxHashMap::default();
        for (task, variants) in tasks.iter().zip(&variants) {
            group(task).into_iter().for_each(|id| groups.entry(id).or_default().1 += weight(variants));
        }
        for (task, variants) in tasks.iter().zip(&mut variants) {
            let Some((before, total)) = group(task).and_then(|id| groups.get_mut(&id)) else { continue };
            let after = *before + weight(variants);
            let stated = |device: DeviceId| {
                let device = &self.machine.devices[device];
                stated_ns(&task.attrs, device).filter(|_| measured_ns(task, device).is_none())
            };
            variants.dedup_by(|next, kept| {
                next.mode.device == kept.mode.device && stated(kept.mode.device).is_some()
            });
            for variant in variants {
                if let Some(ns) = stated(variant.mode.device).map(u128::from) {
                    variant.mode.ns = (ns * after / (*total).max(1) - ns * *before / (*total).max(1)) as u64;
                    variant.nested_time = false;
                }
            }
            *before = after;
        }
        variants
    }

    /// The `chosen` variant, with a line on what it was chosen over.
    pub(super) fn choose(&self, mut variants: Vec<Variant>, chosen: usize) -> Variant {
        let mut variant = variants.remove(chosen);
        let others =
            variants.iter().map(|other| other.mode).filter(|mode| mode.device != variant.mode.device);
        if let Some(mode) = others.min_by_key(|mode| mode.ns) {
            let (name, moved) = (&self.machine.devices[mode.device].name, mode.memory != variant.mode.memory);
            variant.reason = Some(self.elsewhere(name, mode.ns, variant.mode.ns, moved));
        }
        variant
    }

    fn modelled(&self, task: &Task, site: Site) -> Vec<Variant> {
        let inner =
            Site { outermost: false, charged: task.attrs.cost.as_ref().map(|cost| cost.group), ..site };
        let mut variants = Vec::new();
        let mut devices = self.devices(task, site);
        let seat = task.replica.map(|replica| seat(replica, &devices, self.machine));
        devices.retain(|device| seat.as_ref().is_none_or(|seat| seat.0 == *device));
        for device in devices {
            let described = &self.machine.devices[device];
            let room = seat.as_ref().map_or(described.workers, |seat| seat.1.len() as u32);
            let memory = if site.only.is_some() { site.memory } else { described.memory };
            let variant = |workers, ns, bodies| Variant {
                mode: Mode { device, memory, workers, ns },
                nested_time: false,
                useful_workers: 1,
                first_worker: seat.as_ref().map(|seat| seat.1.start),
                level: None,
                bodies,
                reason: self.why_no_gpu(task, ns).filter(|_| site.only.is_none()),
            };
            let nested = |site: Site| -> Vec<Placement> {
                let outside: FxHashSet<_> =
                    task.reads.iter().chain(&task.writes).map(|at| at.storage).collect();
                let local = |storage| !outside.contains(&storage);
                task.bodies.iter().map(|body| self.place(body, site, &local)).collect()
            };
            match &task.action {
                Action::Assert { .. } => variants.push(variant(1, BRANCH_NS, Vec::new())),
                Action::Call(_) => {
                    let bodies = nested(Site { memory, only: Some(self.machine.host_cpu()), ..inner });
                    // A task that is planned for a CPU only because its device is absent runs its body.
                    let meant = task.attrs.cost.is_some()
                        || task.attrs.on.as_ref().is_some_and(|on| !described.answers_to(&on.0));
                    let ns = bodies
                        .first()
                        .filter(|_| meant)
                        .map_or(CALL_NS, |body| body.makespan.clamp(1, LONGEST_NS));
                    let ns = measured_ns(task, described).map_or(ns, |ns| ns.clamp(1, LONGEST_NS));
                    variants.push(variant(1, ns, bodies));
                }
                Action::When { .. } | Action::Repeat(_) => {
                    let bodies = nested(Site {
                        memory,
                        only: site.only.or(described.is_gpu().then_some(device)),
                        ..inner
                    });
                    let ns = control_ns(&task.action, bodies.iter().map(|body| body.makespan));
                    let workers =
                        bodies.iter().map(|body| body.workers_used[device.index()]).fold(1, u32::max);
                    variants.push(Variant { nested_time: true, ..variant(workers, ns, bodies) });
                }
                Action::Run(_)
                | Action::Copy { .. }
                | Action::Transfer { .. }
                | Action::Save(_)
                | Action::Vote(_) => {
                    let (load, host) = (self.load(task), &self.machine.devices[self.machine.host_cpu()]);
                    let useful_workers =
                        Load { measured_ns: measured_ns(task, host), ..load }.useful_workers(host);
                    let load = Load { measured_ns: measured_ns(task, described), ..load };
                    let widest = if described.is_gpu() { room } else { useful_workers.min(room) };
                    let narrow = (widest > 1 && described.is_cpu()).then_some((1, true));
                    for (workers, crowded) in [(widest, false)].into_iter().chain(narrow) {
                        let ns = load.ns(described, workers, crowded);
                        variants.push(Variant { useful_workers, ..variant(workers, ns, Vec::new()) });
                    }
                }
            }
        }
        variants.truncate(MOST_VARIANTS);
        variants
    }

    /// Why a task that takes `own_ns` on the CPU stays there, on a machine that has a GPU.
    fn why_no_gpu(&self, task: &Task, own_ns: u64) -> Option<String> {
        let mut gpus = self.machine.devices.values().filter(|device| device.is_gpu());
        let gpu = gpus.next().filter(|_| self.options.devices != Devices::Cpu)?;
        let why = task.cpu_only?;
        if why != NO_SOONER || task.host_only || task.attrs.cost.is_some() {
            return Some(why.into());
        }
        let ns = self.load(task).ns(gpu, gpu.workers, false);
        Some(self.elsewhere(&gpu.name, ns, own_ns, gpu.memory != self.machine.host()))
    }

    /// What a task that takes `own_ns` would take on another device, and why it is not there if that is less.
    fn elsewhere(&self, name: &str, ns: u64, own_ns: u64, moved: bool) -> String {
        let catch = match (ns < own_ns, moved) {
            (true, _) if self.options.objective == Objective::Energy => ", but would save no energy there",
            (true, true) => ", but would wait for its data or its turn there",
            (true, false) => ", but would wait for its turn there",
            (false, _) => "",
        };
        format!("it would take {} on {name}{catch}", Nanos(ns))
    }

    fn devices(&self, task: &Task, site: Site) -> DeviceList {
        if let Some(only) = site.only {
            return [only].into_iter().collect();
        }
        let host = self.machine.host_cpu();
        let mut devices = match task.action {
            Action::When { .. } | Action::Repeat(_) => {
                let gpus =
                    self.machine.devices.iter().filter(|(_, device)| device.is_gpu()).map(|(id, _)| id);
                let is_tried = self.options.devices == Devices::Gpu || task.nests_within(DEEPEST_TRIED);
                let mut devices: DeviceList =
                    gpus.filter(|&gpu| is_tried && self.runs_wholly_on(task, gpu)).collect();
                if devices.is_empty() || self.options.devices != Devices::Gpu {
                    devices.insert(0, host);
                }
                devices
            }
            Action::Call(_) if self.fallback && !task.bodies.is_empty() => [host].into_iter().collect(),
            Action::Copy { .. } => self.devices_for_copy(task),
            _ => allowed(task, self.machine, self.options.devices),
        };
        devices.retain(|device| may_travel(task, &self.machine.devices[*device], site.outermost));
        if devices.is_empty() {
            devices.push(host);
        }
        let fits = |device: &mut DeviceId| {
            let mut storages: Vec<_> =
                task.reads.iter().chain(&task.writes).map(|place| place.storage).collect();
            storages.sort_unstable();
            storages.dedup();
            let bytes: u64 = storages.into_iter().map(|storage| self.storages[storage].length.most).sum();
            self.machine.memories[self.machine.devices[*device].memory].bytes.is_none_or(|room| bytes <= room)
        };
        if devices.len() > 1 && devices.iter_mut().any(fits) {
            devices.retain(fits);
        }
        devices
    }

    /// A GPU that is to take all that it can also takes the copies of what is not the CPU's.
    fn devices_for_copy(&self, task: &Task) -> DeviceList {
        let bytes =
            task.reads.iter().chain(&task.writes).map(|place| self.storages[place.storage].length.most).max();
        let mut devices = allowed(task, self.machine, self.options.devices);
        let suits = |id: &DeviceId| {
            let device = &self.machine.devices[*id];
            device.is_gpu() && bytes <= Some(device.limits.buffer_bytes)
        };
        let is_forced = self.options.devices == Devices::Gpu
            && self.kernels.on_gpu().len() > 0
            && !matches!(task.attrs.side, Side::CpuOnly(_))
            && devices.iter().any(suits);
        devices.retain(|id| suits(id) || !is_forced && self.machine.devices[*id].is_cpu());
        devices
    }

    fn runs_wholly_on(&self, task: &Task, gpu: DeviceId) -> bool {
        self.options.devices != Devices::Cpu
            && task.bodies.iter().flatten().all(|task| match task.action {
                Action::When { .. } | Action::Repeat(_) => self.runs_wholly_on(task, gpu),
                Action::Call(_) => false,
                _ => allowed(task, self.machine, self.options.devices).contains(&gpu),
            })
    }

    fn load(&self, task: &Task) -> Load {
        let places = || task.reads.iter().chain(&task.writes);
        let lasting =
            places().filter(|place| !matches!(self.storages[place.storage].role, Role::Temp { .. }));
        let moving = |bytes: u64| Work { bytes: 2 * bytes, ..Work::default() };
        let (work, chunks) = match &task.action {
            Action::Run(run) => {
                let tiles = match run.kernel {
                    Code::Cpu(id) => self.dims.upper(&self.kernels[id].tiles).max(1) as u64,
                    Code::Gpu(id) => self.kernels[id].workgroups(self.dims),
                };
                (run.work, (tiles / run.grain.max(1)).max(1))
            }
            Action::Save(_) => (moving(logged_bytes(std::slice::from_ref(task), self.storages)), 1),
            Action::Vote(_) => {
                (moving(places().map(|&place| self.storages.bytes(place)).sum::<u64>() / 2), 1)
            }
            _ => (moving(self.storages.bytes(task.writes[0])), 1),
        };
        let lasting_bytes = lasting.map(|&place| self.storages.bytes(place)).sum();
        let counts_idle = matches!(task.action, Action::Run(Run { kernel: Code::Gpu(_), .. }));
        Load { work, lasting_bytes, footprint: self.footprint, chunks, measured_ns: None, counts_idle }
    }
}
