//! The checker rejects schedules that are broken on purpose.

use std::collections::HashSet;

use fastrand::Rng;
use tegula_compiler::Planned;
use tegula_ir::machine::DeviceId;
use tegula_ir::schedule::{Action, Role, Schedule, Step};
use tegula_passes::check::check;
use tegula_passes::schedule::Options;

use super::{planned, random_machine, task_graphs, try_planning};

const SOURCE: &str = "
    @cost(fpga = 9us) extern task far(x: f32[999]) -> (y: f32[999]);
    @cost(cpu = 9us) extern task near(x: f32[999]) -> (y: f32[999]);
    @cost(cpu = 9us) extern task both(x: f32[999], z: f32[999]) -> (y: f32[999]);
    pipeline p(x: f32[999], z: f32[999]) -> (y: f32[999]) {
        state s: f32[4, 999] = 0;
        let a = near(x);
        s[1] = both(far(x), far(z));
        let y = both(a, near(near(near(s[1]))));
    }";

fn verdict(planned: &Planned, damage: impl FnOnce(&mut Schedule)) -> Result<(), String> {
    let mut schedule = planned.schedule.clone();
    damage(&mut schedule);
    check(&schedule, &planned.machine, &planned.graph.dims)
}

/// The steps whose title starts with `title`.
fn titled<'a>(schedule: &'a mut Schedule, title: &'a str) -> impl Iterator<Item = &'a mut Step> {
    schedule.main.block.steps.iter_mut().filter(move |step| step.title().starts_with(title))
}

#[test]
fn each_rule_catches_its_fault() {
    let planned = planned(SOURCE, "vehicle");
    let rejects = |expected: &str, damage: &dyn Fn(&mut Schedule)| {
        let fault = verdict(&planned, damage).expect_err(expected);
        assert!(fault.contains(expected), "{fault}");
    };
    let each = |title: &'static str, change: fn(&mut Step)| {
        move |schedule: &mut Schedule| titled(schedule, title).for_each(change)
    };
    rejects("race for the same bytes", &each("both", |step| step.after.clear()));
    rejects("is not before it", &each("near", |step| step.after = vec![999]));
    rejects("starts before a step that it waits for ends", &each("far", |step| step.end_ns += 1));
    rejects("lower priority", &each("both", |step| step.priority = 1));
    rejects("misses its deadline", &each("both", |step| step.deadline_ns = Some(1)));
    rejects("a worker that its device lacks", &each("far", |step| step.workers = vec![1]));
    rejects("outside its device's memory", &each("far", |step| step.device = DeviceId::from_u32(0)));
    rejects("is faster than its link", &each("send", |step| step.end_ns = step.start_ns));
    rejects("reaches outside", &|schedule| {
        schedule.buffers.values_mut().for_each(|buffer| buffer.bytes -= 1)
    });
    rejects("no aligned place in the arena", &|schedule| schedule.main.arenas[0] /= 2);
    rejects("over its capacity", &|schedule| schedule.main.arenas[2] = 1 << 40);
    rejects("the lower bound is beaten", &|schedule| schedule.main.lower_bound_ns = u64::MAX);
    rejects("may not write", &|schedule| {
        schedule
            .buffers
            .values_mut()
            .filter(|buffer| buffer.role == Role::Output(0))
            .for_each(|y| y.role = Role::Input(2));
    });
    rejects("changes `s` unsaved", &|schedule| {
        for step in titled(schedule, "save") {
            let Action::Save(save) = &mut step.action else { continue };
            save.state.bytes = 4.into();
        }
    });
    rejects("unwritten or overwritten", &|schedule| {
        let (first, _) = schedule.buffers.iter().find(|(_, buffer)| &*buffer.name == "a").unwrap();
        let copy = schedule.buffers.push(schedule.buffers[first].clone());
        let Action::Call(call) = &mut titled(schedule, "both").last().unwrap().action else { unreachable!() };
        call.args[0].view.buffer = copy;
    });
}

#[test]
fn two_steps_cannot_share_a_worker_or_a_channel() {
    let source = "@cost(fpga = 9us) extern task f(x: f32); pipeline p(x: f32, y: f32) -> () { f(x); f(y); }";
    let planned = planned(source, "vehicle");
    for (title, expected) in [("f", "is on a busy worker"), ("send", "finds no free channel")] {
        let stretch = |schedule: &mut Schedule| {
            schedule.main.block.steps.iter_mut().for_each(|step| step.after.clear());
            titled(schedule, title).next().unwrap().end_ns += 1_000_000;
        };
        assert!(verdict(&planned, stretch).unwrap_err().contains(expected));
    }
}

#[test]
fn a_loop_on_the_host_has_the_devices_of_its_steps_to_itself() {
    let source = "@cost(fpga = 1ms) extern task far(x: i32) -> (y: i32);
        pipeline p(x: i32) -> (y: i32, z: i32) { var y = x; repeat _k < 5 { y = far(y); } let z = far(x); }";
    let planned = planned(source, "vehicle");
    assert!(planned.schedule.main.block.makespan_ns() > 6_000_000);
    let fault = verdict(&planned, |schedule| {
        let steps = &mut schedule.main.block.steps;
        let mut on_fpga =
            steps.iter_mut().filter(|step| matches!(step.action, Action::Call(_) | Action::Repeat(_)));
        let (first, second) = (on_fpga.next().unwrap(), on_fpga.next().unwrap());
        first.end_ns = second.start_ns + 1;
        steps.iter_mut().for_each(|step| step.after.clear());
    });
    assert!(fault.as_ref().unwrap_err().contains("busy"), "{fault:?}");
}

/// An edge is there for the sake of some bytes, unless other edges imply it or it carries none.
#[test]
fn dropping_any_edge_that_matters_is_caught() {
    let mut caught = 0;
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let machine = random_machine(&mut rng);
        let source = task_graphs::generate(&mut rng, &machine, false).1.replace("u8[0]", "u8[2]");
        let planned = try_planning(&source, machine, Options::default()).unwrap();
        let steps = &planned.schedule.main.block.steps;
        let mut ancestors: Vec<HashSet<u32>> = Vec::new();
        for (at, step) in steps.iter().enumerate() {
            let mut above: HashSet<u32> =
                step.after.iter().flat_map(|&earlier| ancestors[earlier as usize].clone()).collect();
            for edge in step.after.iter().filter(|edge| !above.contains(edge)) {
                let drop =
                    |schedule: &mut Schedule| schedule.main.block.steps[at].after.retain(|kept| kept != edge);
                assert!(verdict(&planned, drop).is_err(), "seed {seed}: step {at} need not wait for {edge}");
                caught += 1;
            }
            above.extend(&step.after);
            ancestors.push(above);
        }
    }
    assert!(caught > 500, "{caught}");
}
