//! `--objective energy`, against exhaustive search and on whole programs.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use tegula_compiler::Planned;
use tegula_compiler::machine::resolve as target;
use tegula_ir::machine::{Device, Level, Link, Machine, Memory};
use tegula_passes::schedule::{Objective, Options};
use tegula_runtime::{Instance, Runtime};

use super::{device, step, steps, try_planning};
use crate::paths::load;

const TASKS: usize = 6;
const SPEEDS: [f64; 3] = [1.0, 0.8, 0.5];

fn frugal(source: &str, machine: Machine) -> Planned {
    try_planning(source, machine, Options { objective: Objective::Energy, ..Options::default() }).unwrap()
}

fn joules(planned: &Planned) -> f64 {
    planned.schedule.main.block.joules(&planned.machine)
}

/// Tasks on two devices of one worker, joined by a link that moves a byte a nanosecond.
struct Small {
    /// By task and device, at full speed.
    ns: Vec<[u64; 2]>,
    /// For each task, those that it reads. Each gives `bytes`.
    reads: Vec<Vec<usize>>,
    bytes: Vec<u64>,
    /// By device and speed.
    watts: [[f64; 3]; 2],
}

impl Small {
    fn new(seed: u64) -> Small {
        let rng = &mut Rng::with_seed(seed);
        let mut watts = || {
            let (idle, full) = (f64::from(rng.u8(..4)), f64::from(rng.u8(10..60)));
            SPEEDS.map(|speed| idle + full * speed.powi(3))
        };
        Small {
            watts: [watts(), watts()],
            ns: (0..TASKS).map(|_| [0, 1].map(|_| rng.u64(5..50) * 1000)).collect(),
            reads: (0..TASKS).map(|task| (0..task).filter(|_| rng.u8(..3) == 0).collect()).collect(),
            bytes: (0..TASKS).map(|_| rng.u64(..20_000)).collect(),
        }
    }

    fn machine(&self) -> Machine {
        let mut machine = Machine::with_cpu("small", 1);
        let between = [machine.host(), machine.memories.push(Memory { name: "far".into(), bytes: None })];
        machine.devices.push(Device::new("npu", "npu", between[1]));
        machine.links.push(Link { between, gb_per_s: 1.0, latency_ns: 0, channels: 0 });
        for (device, watts) in machine.devices.values_mut().zip(self.watts) {
            device.watts = Some(watts[0]);
            device.levels = [1, 2].map(|at| Level { speed: SPEEDS[at], watts: watts[at] }).into();
        }
        machine
    }

    fn source(&self, deadline: u64) -> String {
        let (mut tasks, mut calls) = (String::new(), String::new());
        for (task, [cpu, npu]) in self.ns.iter().enumerate() {
            let (params, args): (String, String) = self.reads[task]
                .iter()
                .map(|&from| (format!("a{from}: u8[{}], ", self.bytes[from]), format!("_v{from}, ")))
                .unzip();
            tasks += &format!(
                "@cost(cpu = {cpu}ns, npu = {npu}ns) extern task t{task}({params}) -> (r: u8[{}]);\n",
                self.bytes[task]
            );
            calls += &format!("let _v{task} = t{task}({args});\n");
        }
        format!("{tasks} @deadline({deadline}ns) pipeline p() -> () {{ {calls} }}")
    }

    /// Tries every order, device and speed for the tasks that have no device and end in `done`, and lowers
    /// `best` to the least `measure` of a makespan and nanojoules. The measure only rises as tasks are added.
    fn exhaust(
        &self,
        done: &mut [Option<(usize, u64)>; TASKS],
        spent: f64,
        measure: &dyn Fn(u64, f64) -> f64,
        best: &mut f64,
    ) {
        let busy = |device| {
            done.iter().flatten().filter(|slot| slot.0 == device).map(|slot| slot.1).max().unwrap_or(0)
        };
        let busy = [busy(0), busy(1)];
        let cost = measure(busy[0].max(busy[1]), spent);
        if cost >= *best || !done.contains(&None) {
            *best = cost.min(*best);
            return;
        }
        for (task, device) in (0..TASKS).flat_map(|task| [(task, 0), (task, 1)]) {
            let arrival =
                |&from: &usize| done[from].map(|(at, end)| end + self.bytes[from] * u64::from(at != device));
            let start = self.reads[task]
                .iter()
                .map(arrival)
                .try_fold(busy[device], |start, end| Some(start.max(end?)));
            // Every schedule is met once, with its tasks in the order of their ends.
            let Some(start) = start.filter(|_| done[task].is_none()) else { continue };
            for (speed, watts) in SPEEDS.iter().zip(self.watts[device]) {
                let ns = (self.ns[task][device] as f64 / speed).ceil() as u64;
                if start + ns >= busy[1 - device] {
                    done[task] = Some((device, start + ns));
                    self.exhaust(done, spent + watts * ns as f64, measure, best);
                }
            }
            done[task] = None;
        }
    }

    fn least(&self, measure: impl Fn(u64, f64) -> f64) -> f64 {
        let mut best = f64::INFINITY;
        self.exhaust(&mut [None; TASKS], 0.0, &measure, &mut best);
        best
    }
}

#[test]
fn small_graphs_come_within_five_per_cent_of_exhaustive_search() {
    let mut worst = 1.0f64;
    let count = std::env::var("TG_SEEDS").map_or(3, |count| count.parse::<u64>().unwrap().min(200));
    // Annealing alone misses the best of this one.
    for seed in (0..count).chain([9]) {
        let small = Small::new(seed);
        let fastest = small.least(|makespan, _| makespan as f64);
        for deadline in [1.07, 1.5].map(|slack| (fastest * slack) as u64) {
            let least =
                small.least(|makespan, spent| if makespan <= deadline { spent } else { f64::INFINITY });
            let ratio = joules(&frugal(&small.source(deadline), small.machine())) * 1e9 / least;
            assert!((0.999_999..=1.05).contains(&ratio), "seed {seed}, {deadline} ns: {ratio}");
            worst = worst.max(ratio);
        }
    }
    println!("at worst {worst:.4} of the least energy");
}

#[test]
fn the_driving_example_spends_its_slack() {
    let source = include_str!("../../../examples/driving.tg");
    let fastest = try_planning(source, target("vehicle").unwrap(), Options::default()).unwrap();
    let (makespan, mut before) = (fastest.schedule.main.block.makespan_ns() as f64, joules(&fastest));
    assert!(steps(&fastest).iter().all(|step| step.level.is_none()));
    for slack in [1.07, 1.5] {
        let source = source.replace("100ms", &format!("{}ns", (makespan * slack) as u64));
        let planned = frugal(&source, target("vehicle").unwrap());
        println!("at {slack} of the makespan, {:.3} of the energy", joules(&planned) / joules(&fastest));
        assert!(joules(&planned) < before && planned.report().text().contains("slowed to 50%"));
        before = joules(&planned);
    }
}

const TWO_WAYS: &str = "
    @cost(cpu = 1ms, fpga = 2ms) extern task either(x: i32) -> (y: i32);
    @cost(cpu = 1ms) extern task turn(y: i32) -> (y: i32);
    @deadline(DUE) pipeline p() -> () { var _y = either(1); repeat _k < 2 { _y = turn(_y); } }";

#[test]
fn work_moves_to_a_thriftier_device_and_a_loop_is_slowed_whole() {
    let mut machine = target("vehicle").unwrap();
    machine.devices.values_mut().for_each(|device| device.workers = 1);
    let planned = |due: &str| frugal(&TWO_WAYS.replace("DUE", due), machine.clone());
    let speed = |planned: &Planned, name| step(planned, name).level.map(|level| level.speed);
    let (tight, loose) = (planned("3.1ms"), planned("1s"));
    assert_eq!(
        (device(&tight, "either"), speed(&tight, "either"), speed(&tight, "turn")),
        ("cpu", None, None)
    );
    assert_eq!((device(&loose, "either"), speed(&loose, "turn")), ("fpga", Some(0.5)));
    assert!((joules(&loose) - (3.0 * 4e-3 + 2.0 * 6.5 * 2e-3)).abs() < 1e-6);

    let mut instance = Instance::new(&load(&loose, &[], |_| ()).unwrap().0, &Runtime::default()).unwrap();
    let log = Arc::new(Mutex::new(Vec::new()));
    for name in ["either", "turn"] {
        let log = log.clone();
        let note = move |_: &mut tegula_runtime::Call| {
            log.lock().unwrap().push(name.to_string());
            Ok(())
        };
        instance.supply(name, note).unwrap();
    }
    let levels = log.clone();
    instance.on_level(move |device, speed| levels.lock().unwrap().push(format!("{device} {speed}")));
    instance.run(&[], &mut []).unwrap();
    let log = log.lock().unwrap().join(", ");
    assert!(log.contains("fpga 0.5, either") && log.contains("cpu 0.5, turn, cpu 0.5, turn"), "{log}");
}

#[test]
fn a_machine_without_watts_is_a_warning() {
    let planned = frugal("pipeline p(x: f32[4]) -> (y: f32[4]) { let y = x + 1; }", target("cpu8").unwrap());
    assert!(planned.warnings.to_string().contains("no device of `cpu8` lists `watts`"));
}
