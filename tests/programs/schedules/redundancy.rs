//! Where the copies of a `@redundant` step go. `shuffles` checks their values.

use tegula_compiler::Planned;
use tegula_ir::schedule::Action;

use super::{planned, steps};

/// The device and the workers of each step that computes `y`.
fn seats(planned: &Planned) -> Vec<(&str, &[u32])> {
    let copies =
        steps(planned).into_iter().filter(|step| matches!(step.action, Action::Run(_) | Action::Call(_)));
    let copies = copies.filter(|step| step.names.iter().any(|name| &**name == "y"));
    let mut seats: Vec<_> =
        copies.map(|step| (&planned.machine.devices[step.device].name[..], &step.workers[..])).collect();
    seats.sort();
    seats
}

#[test]
fn copies_are_on_different_workers_or_devices_of_one_kind() {
    let source = |attribute: &str, size: u32| {
        format!(
            "pipeline p(x: f32[{size}]) -> (z: f32[{size}]) {{ {attribute} let y = exp(x); let z = y + 1; }}"
        )
    };
    let small = planned(&source("@redundant(3)", 4), "laptop");
    assert_eq!(seats(&small), [("cpu", &[0][..]), ("cpu", &[2]), ("cpu", &[4])]);
    assert!(small.report().text().contains("vote y: on cpu"));
    let large = planned(&source("@redundant(2)", 1 << 24), "cpu8");
    assert_eq!(seats(&large), [("cpu", &[0, 1, 2, 3][..]), ("cpu", &[4, 5, 6, 7])]);
    let gpus = planned(&source("@on(gpu) @redundant(2)", 4), "server");
    assert_eq!(seats(&gpus), [("gpu0", &[0][..]), ("gpu1", &[0])]);
    assert_eq!(seats(&planned(&source("@redundant(3)", 4), "cpu1")).len(), 3);
    assert_eq!(seats(&planned(&source("@redundant(1)", 4), "cpu8")).len(), 1);
}
