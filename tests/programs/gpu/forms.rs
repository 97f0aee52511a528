//! Each way of spreading work over a GPU.

use tegula_ir::gpu::{Form, Writes};

use super::{agrees, agrees_on, forms, kernels};
use crate::paths::Setting;

fn most_lanes(form: &Form) -> i64 {
    let Form::Tiles(parts) = form else { return 1 };
    parts.iter().map(|part| part.lanes).max().unwrap()
}

fn is_contraction(form: &Form) -> bool {
    matches!(form, Form::Contraction(_))
}

#[test]
fn maps_of_one_shape_share_a_dispatch() {
    let text =
        "dim N <= 1001; pipeline p(x: f32[N], k: u8[N]) -> (a: f32[N], b: f16[N], c: bool[N], d: i8[N]) {
        let t = exp(x / 8) + f32(k); let a = t * 2; let b = f16(x * 3); let c = t > 100.5; let d = i8(k) * 3;
    }";
    assert_eq!(forms(text), [Form::Elements(None)]);
    agrees(text, 1e-6);
}

#[test]
fn stencils_are_tiled_in_workgroup_memory() {
    let harris = include_str!("../../../benches/programs/harris.tg");
    let [kernel] = &kernels(harris)[..] else { panic!("Harris is not one kernel") };
    assert!(matches!(kernel.form, Form::Tiles(_)) && kernel.stages.len() >= 3);
    agrees(&harris.replace("= 2160", "<= 45").replace("= 3840", "<= 70"), 1e-5);

    let blur = "pipeline p(x: u8[37, 44, 3]) -> (y: u8[37, 44, 3]) {
        let y[i, j, c] = u8(sum[v in -2..=2, u in -2..=2](i32(x.mirror[i + v, j + u, c]) * (3 + v * u)) / 75);
    }";
    assert!(matches!(&kernels(blur)[..], [kernel] if kernel.stages.len() == 2));
    agrees(blur, 0.0);
    agrees(
        "pipeline pyramid(x: f32[50, 66]) -> (y: f32[50, 66]) {
            let low[i < 25, j < 33] = sum[v < 3, u < 3](x.clamp[2 * i + v - 1, 2 * j + u - 1] * f32(1 + v * u));
            let y[i, j] = x[i, j] - low[i / 2, j / 2] - low.clamp[(i + 1) / 2, (j + 1) / 2];
        }",
        0.0,
    );
}

#[test]
fn a_row_stays_in_its_workgroup_between_its_reductions() {
    for text in [
        include_str!("../../../benches/programs/softmax.tg"),
        include_str!("../../../benches/programs/layernorm_gelu.tg"),
    ] {
        assert!(matches!(&forms(text)[..], [form] if most_lanes(form) >= 32), "{text}");
    }
    agrees(
        "dim R <= 19; dim C <= 333; pipeline p(x: f32[R, C]) -> (y: f32[R, C], at: i32[R]) {
            let peak[r] = max[c](x[r, c]); let e[r, c] = exp(x[r, c] - peak[r]);
            let total[r] = sum[c](e[r, c]); let y[r, c] = e[r, c] / total[r];
            let at[r] = argmin[c](x[r, c]);
        }",
        1e-6,
    );
}

#[test]
fn a_long_reduction_takes_two_passes_of_trees() {
    let text = "dim N <= 100003; pipeline p(x: f32[N]) -> (s: f32) { let s = sum[i](x[i]); }";
    assert!(
        matches!(&forms(text)[..], [first, second] if most_lanes(first) == 256 && most_lanes(second) > 1)
    );
    agrees(
        "dim N <= 100003; pipeline p(x: i32[N], m: f32[300, 70]) -> (s: i32, at: i32, any_big: bool, top: f32, down: f32[70]) {
            let s = sum[i](x[i] * i); let at = argmax[i](x[i] * (i % 1000)); let any_big = any[i](x[i] > 7);
            let top = max[r](sum[c](m[r, c])) + sum[r, c](m[r, c]); let down[c] = sum[r](m[r, c]);
        }",
        0.0,
    );
}

#[test]
fn products_are_tiled_with_vector_loads_and_their_epilogue() {
    let text = |sizes: &str, b: &str| {
        format!(
            "{sizes} pipeline p(a: f32[M, K], b: f32[{}], bias: f32[N]) -> (y: f32[M, N]) {{
                let c[i, j] = sum[k](a[i, k] * b[{b}]); let y[i, j] = max(c[i, j] + bias[j], 0);
            }}",
            b.replace('k', "K").replace('j', "N")
        )
    };
    for b in ["k, j", "j, k"] {
        let [Form::Contraction(form)] = &forms(&text("dim M = 2048; dim K = 512; dim N = 2048;", b))[..]
        else {
            panic!("`{b}` is not one contraction")
        };
        assert!(form.operands.iter().all(|operand| operand.is_dense && operand.tile() >= 64));
        agrees(&text("dim M <= 37; dim K = 44; dim N = 52;", b), 0.0);
    }
    agrees(&text("dim M = 33; dim K <= 29; dim N <= 35;", "k, j"), 0.0);

    // Few tiles and many terms: the terms are split too.
    let deep = text("dim M = 16; dim K = 9001; dim N = 20;", "k, j");
    assert!(matches!(&forms(&deep)[..], [first, _] if is_contraction(first)));
    agrees(&deep, 0.0);
    let batched = "pipeline p(a: i8[3, 20, 24], b: u8[3, 24, 18]) -> (c: i16[3, 18, 20]) {
        let c[n, j, i] = i16(sum[k](i32(a[n, i, k]) * i32(b[n, k, j])));
    }";
    assert!(forms(batched).iter().all(is_contraction));
    agrees(batched, 0.0);
}

#[test]
fn a_convolution_is_a_contraction() {
    for (stride, taps) in [(1, 3), (2, 3), (1, 1)] {
        let text = format!(
            "dim B <= 3; pipeline p(x: f32[B, 8, 14, 10], w: f32[12, 8, {taps}, {taps}], b: f32[12]) -> (y: f32[B, 12, 14 / {stride}, 10 / {stride}]) {{
                let y[n, m, i, j] = max(b[m] + sum[c, v, u](x.zero[n, c, i * {stride} + v - {taps} / 2, j * {stride} + u - {taps} / 2] * w[m, c, v, u]), 0);
            }}"
        );
        if taps > 1 {
            assert!(
                matches!(&forms(&text)[..], [Form::Contraction(form)] if form.operands[0].is_dense),
                "{text}"
            );
        }
        agrees(&text, 0.0);
    }
}

#[test]
fn a_grouped_convolution_is_a_batch_of_contractions() {
    let text = |each: i32| {
        format!(
            "pipeline p(x: f32[12, 9, 11], w: f32[24, {each}, 3, 3]) -> (y: f32[24, 9, 11]) {{
                let y[m, i, j] = sum[c, v, u](x.zero[m / (2 * {each}) * {each} + c, i + v - 1, j + u - 1] * w[m, c, v, u]);
            }}"
        )
    };
    assert!(matches!(&forms(&text(4))[..], [Form::Contraction(form), _] if form.batch == [0]));
    agrees_on(&[Setting::Gpu], &text(4), 0.0);
    agrees_on(&[Setting::Gpu], &text(1), 0.0);
}

#[test]
fn a_scan_is_parallel_where_its_grouping_cannot_matter() {
    let text = "dim N <= 9001; pipeline p(x: i32[2, N], k: u8[N]) -> (total: i32[2, N], peak: u8[N]) {
        let total[r, i] = scan[i](acc = r; acc + x[r, i]);
        let peak[i] = scan[rev i](acc = 3; max(acc, k[i]));
    }";
    assert!(forms(text).iter().all(|form| matches!(form, Form::Prefix(_))));
    agrees(text, 0.0);

    let text = "pipeline p(x: f32[70, 90]) -> (y: f32[70, 90], s: f32[70, 90], c: f32[70, 90]) {
        let (y, s)[r, t] = scan[t](y = 0.0, s = 1.0; { let o = 0.5 * x[r, t] + s; (o, x[r, t] - 0.25 * o) });
        let c[r, t] = scan[rev r](acc = 0.0; acc + x[r, t]);
    }";
    assert!(forms(text).iter().all(|form| matches!(form, Form::Lines { .. })));
    agrees(text, 1e-5);
}

#[test]
fn scatters_keep_their_order() {
    for (update, elem, bins, expected) in [
        ("h[k[i]] += 1", "u32", 200, Writes::Private { each: 16 }),
        ("h[k[i]] -= f32(i % 5)", "f32", 200, Writes::Private { each: 16 }),
        ("h[i32(k[i]) * 19] max= i16(i)", "i16", 4500, Writes::Atomic),
        ("h[i32(k[i]) - 9] = u8(i)", "u8", 201, Writes::Ranked),
        ("h[i + i32(k[0])] = i32(k[i])", "i32", 5001, Writes::Distinct),
    ] {
        let text = format!(
            "dim N <= 5000; pipeline p(k: u8[N + 1]) -> (h: {elem}[{bins}]) {{ var h: {elem}[{bins}] = 7; {update} for [i < N]; }}"
        )
        .replace("u8[N + 1]", "u8[5000], _n: u8[N]");
        assert!(forms(&text).contains(&Form::Scatter(expected)), "{text}");
        agrees(&text, 0.0);
    }
}

#[test]
fn maths_functions_are_right_over_the_whole_domain() {
    agrees_on(
        &[Setting::Gpu],
        "pipeline p() -> (s: f32[4001], c: f32[4001], t: f32[4001], power: f32[4001], others: f32[4001], masked: f32[4001]) {
            let x[i < 4001] = f32(i - 2000);
            let s = sin(x * 4.99); let c = cos(x * 4.99); let t = tanh(x / 16);
            let power[i] = pow(x[i] / 512, f32(i % 7)) + pow(abs(x[i]) / 512 + 0.5, x[i] / 1024);
            let others = erf(x / 512) + expm1(x / 2048) + log1p(abs(x) / 64) + atan2(x, 700 - x);
            let masked = exp(if x > 0 { -INF } else { x / 256 });
        }",
        4e-6,
    );
}

#[test]
fn a_kernel_may_read_two_definitions_that_are_equal() {
    agrees(
        "pipeline p(x: f32[40]) -> (y: f32[40]) {
            let a[i < 40] = sum[k](x[k] * x.wrap[i + k]); let b[i < 40] = sum[k](x[k] * x.wrap[i + k]);
            let y = a * b + a[3];
        }",
        1e-6,
    );
}
