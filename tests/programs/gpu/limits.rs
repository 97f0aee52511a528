//! Programs beyond what one dispatch, one binding or one invocation may hold.

use tegula_ir::gpu::Form;
use tegula_ir::scalar::Elem;
use tegula_ir::schedule::Code;
use tegula_ir::tensor::Tensor;

use super::{agrees, agrees_on, forms, graph, kernels, outputs, planned, runs};
use crate::paths::{Setting, Trial};

fn is_carried(form: &Form) -> bool {
    matches!(form, Form::Elements(Some(_)))
}

#[test]
fn a_scan_of_100_000_steps_goes_on_across_dispatches() {
    let text = "pipeline p(x: i32[3, 100000]) -> (y: i32[3, 100000]) { let y[r, t] = scan[t](acc = 1; 3 * acc + x[r, t]); }";
    assert!(matches!(forms(text)[..], [Form::Lines { steps: ..65_535 }]));
    agrees_on(&[Setting::Gpu], text, 0.0);
}

#[test]
fn a_data_range_of_100_000_terms_goes_on_across_dispatches() {
    let text = |rows: i32| {
        format!(
            "pipeline p(x: i32[100000], k: u8[{rows}]) -> (y: i32[{rows}], at: i32[{rows}]) {{
                let end[r] = if r % 600 == 1 {{ 100000 }} else {{ i32(k[r]) }};
                let y[r] = sum[p in r % 3..clamp(end[r], 0, 100000)](x[p] * p);
                let at[r] = argmax[p in r % 3..clamp(end[r], 0, 100000)](x[p] * (p / 999));
            }}"
        )
    };
    assert_eq!(forms(&text(1100)).iter().filter(|form| is_carried(form)).count(), 2);
    agrees_on(&[Setting::Gpu], &text(1100), 0.0);
    // With few rows, a workgroup shares each.
    assert!(!forms(&text(3)).iter().any(is_carried));
    agrees_on(&[Setting::Gpu], &text(3), 0.0);
}

#[test]
fn a_repeat_of_100_000_rounds_in_an_element_goes_on_across_dispatches() {
    let text = "pipeline p(k: u8[7]) -> (y: u32[7], n: u8[7]) {
        let (y, n)[i] = {
            var a = u32(k[i]); var count = 0;
            repeat round < 100000 while i != 2 || round < 30000 { a = a * 1664525 + u32(round); count += 1; }
            (a, u8(count / 1000))
        };
    }";
    assert!(forms(text).iter().all(is_carried));
    agrees(text, 0.0);
}

#[test]
fn a_long_reduction_inside_another_gets_its_own_pass() {
    let text = "pipeline p(x: i32[3, 70000]) -> (y: i32) { let y = max[r](sum[c](x[r, c] * c) % 1000); }";
    assert!(kernels(text).len() > 1);
    agrees_on(&[Setting::Gpu], text, 0.0);
}

#[test]
fn the_schedule_says_why_a_step_stays_on_the_cpu() {
    let nested = "var a = x[i]; repeat _r < 3 { repeat _s < 100000 { a = a * 3 + 1; } } a";
    for (signature, body, why) in [
        ("(x: f64[9]) -> (y: f64[9])", "x[i] + 1", "no f64 or i64"),
        ("(x: i32[9]) -> (y: i32[9])", nested, "too long for one dispatch"),
        ("(x: i32[70000000]) -> (y: i32[70000000])", "x[i] + 1", "larger than the GPU's largest buffer"),
    ] {
        let planned = planned(&format!("pipeline p{signature} {{ let y[i] = {{ {body} }}; }}"));
        let [(step, Code::Cpu(_))] = runs(&planned)[..] else { panic!("{signature} is not on the CPU") };
        assert!(step.reasons.iter().any(|reason| reason.contains(why)), "{:?}", step.reasons);
    }
}

#[test]
fn many_tensors_are_bound_a_few_at_a_time() {
    let list =
        |item: &dyn Fn(usize) -> String, between: &str| (0..20).map(item).collect::<Vec<_>>().join(between);
    let text = format!(
        "pipeline p({}) -> (inside: f32[3], {}) {{ let inside[r] = sum[c]({}); {} }}",
        list(&|n| format!("x{n}: f32[3, 20]"), ", "),
        list(&|n| format!("y{n}: f32[3, 20]"), ", "),
        list(&|n| format!("x{n}[r, c]"), " - "),
        list(&|n| format!("let y{n} = x0 * {n};"), " "),
    );
    assert!(kernels(&text).iter().all(|kernel| kernel.slots.len() <= 8));
    agrees_on(&[Setting::Gpu], &text, 0.0);
}

/// Checks that element `i` of a program's one output has the bits `expected(i)`.
fn gives_words(text: &str, inputs: Vec<Tensor>, expected: impl Fn(u32) -> u32) {
    assert_eq!(forms(text), [Form::Elements(None)]);
    let trial = Trial { graph: graph(text), weights: Vec::new(), runs: vec![inputs] };
    let Some(found) = outputs(&trial, Setting::Gpu) else { return };
    let (words, _) = found[0][0].bytes.as_chunks::<4>();
    assert_eq!(words.iter().zip(0..).find(|&(word, i)| *word != expected(i).to_le_bytes()), None);
}

#[test]
fn more_workgroups_than_one_dispatch_holds_all_run() {
    gives_words("pipeline p() -> (y: i32[16777217]) { let y[i < 16777217] = i; }", Vec::new(), |i| i);
}

#[test]
fn a_tensor_larger_than_a_binding_is_bound_in_pieces() {
    const N: usize = 33_554_433;
    let mut x = Tensor::zeros(Elem::F32, vec![N]);
    for at in [0, N - 2, N - 1] {
        x.bytes[4 * at..][..4].copy_from_slice(&((at % 7) as f32 + 1.0).to_le_bytes());
    }
    let expected = |i: u32| if i == 0 || i as usize >= N - 2 { (i % 7) as f32 + 2.0 } else { 1.0 };
    let text = format!("pipeline p(x: f32[{N}]) -> (y: f32[{N}]) {{ let y = x + 1; }}");
    gives_words(&text, vec![x], |i| expected(i).to_bits());
}
