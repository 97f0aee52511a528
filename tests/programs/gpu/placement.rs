//! Which device the compiler chooses, on the built-in `laptop`.

use tegula::{Compiler, Device};
use tegula_compiler::machine::resolve as target;
use tegula_compiler::{Planned, plan};
use tegula_ir::schedule::{Action, Code};
use tegula_ir::target::Isa;

use super::{graph, runs};

fn on_laptop(text: &str) -> Planned {
    plan(graph(text), target("laptop").unwrap(), Isa::Avx2, &Default::default()).unwrap()
}

fn schedule(text: &str, device: Device) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("test.tg");
    std::fs::write(&path, text).unwrap();
    Compiler::new().target("laptop").device(device).compile_file(&path).unwrap().schedule().to_string()
}

#[test]
fn harris_is_one_dispatch_between_an_upload_and_a_download() {
    let text = include_str!("../../../benches/programs/harris.tg");
    let planned = super::planned(text);
    let actions: Vec<&Action> = planned.schedule.main.block.steps.iter().map(|step| &step.action).collect();
    assert!(matches!(actions[..], [Action::Transfer { .. }, Action::Run(_), Action::Transfer { .. }]));
    insta::assert_snapshot!("harris", schedule(text, Device::Gpu));
}

#[test]
fn a_small_add_stays_on_the_cpu() {
    let text = "pipeline add(a: f32[16], b: f32[16]) -> (c: f32[16]) { let c = a + b; }";
    assert!(matches!(runs(&on_laptop(text))[..], [(_, Code::Cpu(_))]));
    insta::assert_snapshot!("small_add", schedule(text, Device::Auto));
}

#[test]
fn two_branches_use_both_devices_at_once() {
    let text = "pipeline branches(a: f32[1024, 1024], b: f32[1024, 1024], img: f32[2160, 3840]) -> (c: f32[1024, 1024], edges: f32[2160, 3840]) {
        let c[i, j] = sum[k](a[i, k] * b[k, j]);
        let edges[y, x] = abs(img.clamp[y, x + 1] - img.clamp[y, x - 1]);
    }";
    let planned = on_laptop(text);
    let on = |wanted: fn(&Code) -> bool| runs(&planned).into_iter().find(|run| wanted(&run.1)).unwrap().0;
    let (cpu, gpu) = (on(|code| matches!(code, Code::Cpu(_))), on(|code| matches!(code, Code::Gpu(_))));
    assert!(cpu.start_ns < gpu.end_ns && gpu.start_ns < cpu.end_ns);
    insta::assert_snapshot!("two_branches", schedule(text, Device::Auto));
}
