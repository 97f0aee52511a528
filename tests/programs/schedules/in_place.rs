//! What is not copied.

use tegula_compiler::Planned;
use tegula_ir::scalar::Elem;
use tegula_ir::schedule::{Action, Role, Step};

use super::{planned, steps};
use crate::paths::{Trial, elaborate, tensor};

/// The length of each copy among `steps`.
fn copies<'a>(planned: &Planned, steps: impl IntoIterator<Item = &'a Step>) -> Vec<i64> {
    let bytes = |step: &Step| match &step.action {
        Action::Copy { to, .. } => Some(planned.graph.dims.upper(&to.bytes)),
        _ => None,
    };
    steps.into_iter().filter_map(bytes).collect()
}

/// The steps inside branches and loops.
fn nested(planned: &Planned) -> Vec<&Step> {
    let mut steps = Vec::new();
    for block in planned.schedule.main.block.steps.iter().flat_map(|step| step.action.blocks()) {
        block.walk(&mut |step| steps.push(step));
    }
    assert!(!steps.is_empty());
    steps
}

#[test]
fn a_cache_is_updated_in_place_and_only_the_written_row_is_saved() {
    let planned = planned(
        "pipeline decode(key: f32[64], at: i32) -> (scores: f32[4096]) {
            state cache: f32[4096, 64] = 0;
            assert at >= 0, \"no such position\";
            cache[at] = key;
            let scores[t] = sum[d](cache[t, d] * key[d]);
        }",
        "cpu8",
    );
    assert_eq!(copies(&planned, steps(&planned)), [0; 0]);
    assert!((256..1024).contains(&planned.schedule.undo_bytes), "{}", planned.schedule.undo_bytes);
    assert!(planned.schedule.main.arenas[0] <= 1024);
    assert!(planned.schedule.buffers.values().all(|buffer| !matches!(buffer.role, Role::NextState(_))));
}

#[test]
fn layers_of_one_cache_are_updated_in_place() {
    let planned = planned(
        "pipeline decode(x: f32[64], at: i32) -> (y: f32[64]) {
            state cache: f32[3, 4096, 64] = 0;
            var y = x;
            for layer < 3 {
                cache[layer, at] = y;
                y = { let mixed[d < 64] = max[t](cache[layer, t, d]); mixed };
            }
        }",
        "cpu8",
    );
    assert_eq!(copies(&planned, steps(&planned)), [0; 0]);
    assert!(planned.schedule.undo_bytes < 4096 && planned.schedule.main.arenas[0] < 65536);
}

#[test]
fn each_of_several_states_saves_only_its_part() {
    let planned = planned(
        "pipeline p(at: i32, v: f32[64]) -> (y: f32) {
            state a: f32[4096, 64] = 0;
            state b: f32[4096, 64] = 0;
            a[at, 0] += 1;
            b[i32(a[0, 0])] = v;
            let y = a[0, 0] + b[0, 0];
        }",
        "cpu8",
    );
    assert!((256..1024).contains(&planned.schedule.undo_bytes), "{}", planned.schedule.undo_bytes);
}

#[test]
fn a_state_that_is_replaced_whole_needs_no_undo() {
    let source =
        "pipeline p(x: f32[999]) -> (y: f32) { state s: f32[999] = 0; s = s * 0.5 + x; let y = s[7] + 1; }";
    let planned = planned(source, "cpu8");
    assert_eq!((copies(&planned, steps(&planned)), planned.schedule.undo_bytes), (vec![], 0));
}

#[test]
fn a_loop_that_rewrites_a_state_many_times_saves_it_once() {
    let planned = planned(
        "pipeline p(x: f32[8]) -> () {
            state s: f32[16, 8] = 0;
            repeat k < 1000 { s[k % 16, i] += x[i] for [i]; }
        }",
        "cpu8",
    );
    assert!(nested(&planned).iter().all(|step| !matches!(step.action, Action::Save(_))));
    assert!((512..600).contains(&planned.schedule.undo_bytes));
}

#[test]
fn updating_a_part_in_a_loop_or_a_branch_costs_only_the_part() {
    let planned = planned(
        "pipeline p(x: f32[500, 16], flags: bool[500]) -> (a: f32[500, 16]) {
            var a = x * 2;
            repeat k in 1..500 {
                when flags[k] { a[k, j] = a[k - 1, j] + a[k, j] for [j]; } else { a[0] = a[0] + a[1]; }
            }
        }",
        "cpu8",
    );
    assert!(copies(&planned, steps(&planned)).iter().all(|&bytes| bytes <= 64));
    assert!(planned.schedule.main.arenas[0] <= 1024);
}

#[test]
fn a_loop_that_replaces_a_tensor_swaps_two_buffers() {
    let planned = planned(
        "pipeline p(x: f32[1000]) -> (u: f32[1000]) {
            var u = x + 1;
            repeat _k < 9 { u[i] = u.wrap[i - 1] + u.wrap[i + 1] for [i]; }
        }",
        "cpu8",
    );
    assert_eq!(copies(&planned, steps(&planned)), [0; 0]);
    assert_eq!(planned.schedule.main.arenas[0], 4032 + 64);
}

#[test]
fn values_that_pass_down_a_line_rotate_their_buffers() {
    let source = "pipeline p(x: i32[99], n: i32) -> (oldest: i32[99], old: i32[99], now: i32[99]) {
        var oldest = x + 1; var old = x + 2; var now = x * x;
        repeat _k < clamp(n, 0, 9) {
            let next[i < 99] = now.wrap[i - 1] + 3 * old[i] - oldest.wrap[i + 1];
            oldest = old; old = now; now = next;
        }
    }";
    let planned = planned(source, "cpu8");
    assert_eq!(copies(&planned, nested(&planned)), [0; 0]);

    let runs = (0..9).map(|n| vec![tensor(Elem::I32, &[99], 0..99), tensor(Elem::I32, &[], [n])]).collect();
    let trial = Trial { graph: elaborate(source, &Default::default()).unwrap(), weights: Vec::new(), runs };
    assert_eq!(trial.execute_for(planned.machine, &Default::default()), trial.interpret());
}

#[test]
fn parts_are_made_in_their_output_and_read_in_their_input() {
    let planned = planned(
        "extern task f(x: f32[100]) -> (y: f32[100]);
        pipeline p(x: f32[3, 100]) -> (y: f32[300]) { let y = reshape([f(x[2]), f(x[1]), f(x[0])], [300]); }",
        "cpu8",
    );
    assert_eq!((steps(&planned).len(), planned.schedule.main.arenas[0]), (3, 0));
}

#[test]
fn an_extern_task_updates_in_place_unless_the_old_value_is_needed() {
    let source = |result: &str| {
        format!(
            "extern task f(x: f32[100]) -> (x: f32[100]);
            pipeline p(x: f32[100]) -> (y: f32[100]) {{ let a = x * x; let y = {result}; }}"
        )
    };
    for (result, expected) in [("f(f(a))", vec![]), ("f(a) + a", vec![400]), ("f(x) + a", vec![400])] {
        let planned = planned(&source(result), "cpu8");
        assert_eq!(copies(&planned, steps(&planned)), expected, "{result}");
    }
}

#[test]
fn a_long_chain_needs_two_temporaries() {
    let planned = planned(
        "extern task f(x: u8[6400]) -> (y: u8[6400]);
        pipeline p(x: u8[6400]) -> (y: u8[6400]) { var y = x; for _k < 2000 { y = f(y); } }",
        "cpu8",
    );
    assert_eq!(planned.schedule.main.arenas[0], 2 * 6400);
}
