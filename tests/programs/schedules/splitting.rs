//! One kernel on several equal devices.

use std::collections::BTreeSet;

use fastrand::Rng;
use tegula_compiler::Planned;
use tegula_ir::scalar::Elem;
use tegula_ir::schedule::Action;
use tegula_passes::schedule::Options;

use super::{planned, steps, try_planning};
use crate::paths::{Trial, elaborate, sluggish, tensor};

/// The devices of the kernels that compute `name`.
fn devices<'a>(planned: &'a Planned, name: &str) -> Vec<&'a str> {
    let kernels = steps(planned).into_iter().filter(|step| matches!(step.action, Action::Run(_)));
    let kernels = kernels.filter(|step| step.names.iter().any(|computed| &**computed == name));
    Vec::from_iter(
        kernels.map(|step| &planned.machine.devices[step.device].name[..]).collect::<BTreeSet<_>>(),
    )
}

fn product(attribute: &str, size: u32) -> String {
    format!(
        "dim N = {size}; {attribute} pipeline p(a: f32[N, N], b: f32[N, N]) -> (c: f32[N, N]) {{
            let c[i, j] = sum[k](a[i, k] * b[k, j]); }}"
    )
}

#[test]
fn a_long_kernel_is_split_where_that_repays_its_transfers() {
    let halves = planned(&product("@on(gpu)", 5120), "server");
    assert_eq!(devices(&halves, "c"), ["gpu0", "gpu1"]);
    assert!(halves.report().text().contains("part 2 of 2"));
    assert_eq!(devices(&planned(&product("@on(cpu)", 4096), "server"), "c"), ["cpu0", "cpu1"]);
    assert_eq!(devices(&planned(&product("@on(gpu1)", 5120), "server"), "c"), ["gpu1"]);
    assert_eq!(devices(&planned(&product("", 64), "server"), "c").len(), 1);
    let copy = "pipeline p(x: f32[16777216]) -> (y: f32[16777216]) { let y = x + 1; }";
    assert_eq!(devices(&planned(copy, "server"), "y"), ["cpu0"]);
}

#[test]
fn a_deadline_that_only_the_parts_can_meet_is_met() {
    let makespan = |planned: Planned| planned.schedule.main.block.makespan_ns();
    let alone = makespan(try_planning(&product("", 96), sluggish(1), Options::default()).unwrap());
    let source = product(&format!("@deadline({}ns)", alone * 3 / 4), 96);
    assert!(makespan(try_planning(&source, sluggish(2), Options::default()).unwrap()) < alone * 3 / 4);
}

#[test]
fn parts_give_the_values_of_the_whole() {
    let bodies = [
        "let y[i, j] = sum[k](x[i, k] * w[k, j]);",
        "let h[i, j] = max(sum[k](x[i, k] * w[k, j]), 0); let y[i, j] = sum[k](h[i, k] * w[j, k]);",
        "let d[i, j] = x.clamp[i - 1, j] - x.wrap[i + 2, j + 1]; let y[i < R, j < C] = d[i + 1, j] * d[i - 1, j];",
        "let most[i] = max[j](x[i, j]); let y[i, j] = most[i] - x[i, j] + f32(i);",
        "let y[i < R, j < C] = sum[k in 0..=i](x[k, j]) + x[R - 1 - i, j];",
        "let y[i, j] = scan[j](total = 0.0; total + x[i, j]);",
        "state s: f32[R, C] = 1; s = s * x + 1; let y = s;",
    ];
    let mut rng = Rng::with_seed(0);
    // Rows that the devices do not divide cost a copy, which only the products repay.
    let uneven = bodies[..2].iter().map(|body| (body, 3, 23));
    for (body, count, rows) in bodies.iter().map(|body| (body, 2, 24)).chain(uneven) {
        let source = format!(
            "dim R = {rows}; dim C = 20; pipeline p(x: f32[R, C], w: f32[C, C]) -> (y: f32[R, C]) {{ {body} }}"
        );
        let planned = try_planning(&source, sluggish(count), Options::default()).unwrap();
        assert!(
            planned.report().text().contains(&format!("part {count} of {count}")),
            "{source}\n{}",
            planned.report().text()
        );
        let mut numbers = |rows: usize| tensor(Elem::F32, &[rows, 20], (0..rows * 20).map(|_| rng.i8(-4..5)));
        let runs = (0..2).map(|_| vec![numbers(rows), numbers(20)]).collect();
        let trial =
            Trial { graph: elaborate(&source, &Default::default()).unwrap(), weights: Vec::new(), runs };
        assert_eq!(trial.execute_for(sluggish(count), &Options::default()), trial.interpret(), "{source}");
    }
}
