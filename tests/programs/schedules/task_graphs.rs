//! Random graphs of extern tasks on random machines: the checker accepts each schedule, and the runtime
//! runs closures on the planned devices, in an order that it allows, on the right data.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use tegula_compiler::Planned;
use tegula_ir::machine::Machine;
use tegula_ir::schedule::Action;
use tegula_passes::schedule::{Objective, Options};
use tegula_runtime::{Instance, Policy, Runtime};

use super::{random_machine, try_planning};
use crate::paths::load;

/// Values are numbered in the order in which they are made.
pub struct Task {
    args: Vec<usize>,
    /// The length of each result. If `in_place`, the first arrives holding the first argument.
    results: Vec<usize>,
    in_place: bool,
}

/// With `stated`, tasks have costs for some devices, and so the search anneals.
pub fn generate(rng: &mut Rng, machine: &Machine, stated: bool) -> (Vec<Task>, String) {
    let (mut tasks, mut lengths) = (Vec::new(), Vec::<usize>::new());
    let (mut items, mut calls) = (String::new(), String::new());
    for at in 0..rng.usize(1..if stated { 7 } else { 25 }) {
        let args: Vec<usize> =
            (0..rng.usize(..4).min(lengths.len())).map(|_| rng.usize(..lengths.len())).collect();
        let in_place = !args.is_empty() && rng.u8(..3) == 0;
        let mut results: Vec<usize> = (0..2).map(|_| [0, 1, 300, 1000, 5000][rng.usize(..5)]).collect();
        if in_place {
            results[0] = lengths[args[0]];
        }
        let devices = 0..machine.devices.len();
        items += &if stated {
            let first = rng.usize(devices.clone());
            let costs: Vec<_> =
                devices.skip(first).map(|device| format!("p{device} = {}ns", rng.u32(..2000))).collect();
            format!("@cost({}) ", costs.join(", "))
        } else {
            format!("@on(p{}) @priority({}) ", rng.usize(devices), rng.i32(-1..3))
        };
        let params: String =
            args.iter().enumerate().map(|(k, &arg)| format!("a{k}: u8[{}], ", lengths[arg])).collect();
        let first = if in_place { "a0" } else { "r0" };
        items += &format!(
            "extern task t{at}({params}) -> ({first}: u8[{}], r1: u8[{}]);\n",
            results[0], results[1]
        );
        let names: String = args.iter().map(|arg| format!("_v{arg}, ")).collect();
        calls += &format!("let (_v{}, _v{}) = t{at}({names});\n", lengths.len(), lengths.len() + 1);
        lengths.extend(&results);
        tasks.push(Task { args, results, in_place });
    }
    (tasks, format!("{items}pipeline p() -> () {{\n{calls}}}"))
}

fn case(seed: u64) -> (Vec<Task>, Planned) {
    let mut rng = Rng::with_seed(seed);
    let machine = random_machine(&mut rng);
    let (tasks, source) = generate(&mut rng, &machine, seed.is_multiple_of(21));
    let objective = if seed.is_multiple_of(25) { Objective::Memory } else { Objective::Time };
    (tasks, try_planning(&source, machine, Options { objective, ..Options::default() }).unwrap())
}

/// What a task writes in its `result`-th result.
fn contents(task: usize, result: usize, length: usize) -> Vec<u8> {
    let mut hasher = DefaultHasher::new();
    (task, result).hash(&mut hasher);
    hasher.finish().to_le_bytes().into_iter().cycle().take(length).collect()
}

#[test]
fn the_checker_accepts_thousands_of_schedules() {
    let mut transfers = 0;
    for seed in 0..2000 {
        let (tasks, planned) = case(seed);
        let steps = &planned.schedule.main.block.steps;
        assert_eq!(steps.iter().filter(|step| matches!(step.action, Action::Call(_))).count(), tasks.len());
        transfers += steps.iter().filter(|step| matches!(step.action, Action::Transfer { .. })).count();
    }
    assert!(transfers > 10_000, "{transfers}");
}

#[test]
fn the_runtime_executes_the_schedule() {
    let policies = [Policy::Static, Policy::Dynamic, Policy::Auto];
    let runtimes = policies.map(|policy| Runtime::builder().threads(3).policy(policy).build());
    for seed in 2000..2200 {
        let (tasks, planned) = case(seed);
        let mut instance =
            Instance::new(&load(&planned, &[], |_| ()).unwrap().0, &runtimes[seed as usize % 3]).unwrap();
        let made =
            tasks.iter().enumerate().flat_map(|(at, task)| [0, 1].map(|k| contents(at, k, task.results[k])));
        let values: Arc<Vec<Vec<u8>>> = Arc::new(made.collect());
        // Each call's step, device, and whether it has ended, in the order of those events.
        let log = Arc::new(Mutex::new(Vec::new()));
        for (at, task) in tasks.into_iter().enumerate() {
            let (values, log) = (values.clone(), log.clone());
            let run = move |call: &mut tegula_runtime::Call| {
                log.lock().unwrap().push((call.step() as usize, call.device().to_string(), false));
                for (k, &arg) in task.args.iter().enumerate() {
                    let found = match task.in_place && k == 0 {
                        true => call.output(0)?.into_slice::<u8>()?.to_vec(),
                        false => call.input(k)?.bytes().to_vec(),
                    };
                    assert!(found == values[arg], "seed {seed}: argument {k} of t{at} is wrong");
                }
                for k in 0..2 {
                    call.output(k)?.into_slice::<u8>()?.copy_from_slice(&values[2 * at + k]);
                }
                log.lock().unwrap().push((call.step() as usize, call.device().to_string(), true));
                Ok(())
            };
            instance.supply(&format!("t{at}"), run).unwrap();
        }
        instance.run(&[], &mut []).unwrap();

        let steps = &planned.schedule.main.block.steps;
        let mut is_pending: Vec<bool> =
            steps.iter().map(|step| matches!(step.action, Action::Call(_))).collect();
        for (at, device, has_ended) in log.lock().unwrap().drain(..) {
            assert_eq!(device, planned.machine.devices[steps[at].device].name);
            assert!(is_pending[at], "seed {seed}: step {at} ran twice");
            let mut awaited = steps[at].after.clone();
            while let Some(earlier) = awaited.pop().map(|earlier| earlier as usize) {
                assert!(!is_pending[earlier], "seed {seed}: step {at} ran before step {earlier} ended");
                if !matches!(steps[earlier].action, Action::Call(_)) {
                    awaited.extend(&steps[earlier].after);
                }
            }
            is_pending[at] = !has_ended;
        }
        assert!(!is_pending.contains(&true), "seed {seed}: a step never ran");
    }
}
