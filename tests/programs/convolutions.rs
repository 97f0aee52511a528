//! Convolutions as users write them: what they become, and that seeded networks of them agree with
//! the interpreter.

use std::fmt::Write;

use fastrand::Rng;
use tegula_ir::graph::Layout;
use tegula_ir::kernel::{Kernel, Place, Slot};
use tegula_ir::target::Isa;

use crate::planned::{agrees, plan};

/// One layer with a scale, a residual and an activation, whose filter is `w[m, c, v, u]`.
fn layer(channels: i64, side: i64, sum: &str) -> String {
    format!(
        "weights \"w.safetensors\";
        dim C = {channels}; dim N = {side};
        pipeline p(x: f32[C, N, N]) -> (y: f32[C, N, N]) {{
            weight w: f32[C, C, 3, 3] = \"w\";
            weight scale: f32[C] = \"scale\";
            let s[m < C, i < N, j < N] = {sum};
            let y[m, i, j] = max(s[m, i, j] * scale[m] + x[m, i, j], 0);
        }}"
    )
}

const FORMS: [&str; 3] = [
    "sum[c, v, u](x.zero[c, i + v - 1, j + u - 1] * w[m, c, v, u])",
    "sum[v in -1..=1, u in -1..=1, c](w[m, c, v + 1, u + 1] * x.clamp[c, i + v, j + u])",
    "sum[c](sum[v, u](w[m, c, v, u] * x.mirror[c, i + v - 1, j + u - 1]))",
];

/// The shapes of the packed filters that a program's kernels read.
fn filters(text: &str, isa: Isa) -> Vec<Vec<i64>> {
    let planned = plan(text, isa);
    let kernels: Vec<&Kernel> = planned.kernels.iter().map(|(_, kernel)| kernel).collect();
    let slots = kernels.iter().flat_map(|kernel| &kernel.slots);
    let packed =
        slots.filter(|slot| slot.place == Place::Arg && matches!(slot.layout, Layout::Panels { .. }));
    packed.map(|slot| slot.ty.shape.iter().map(|extent| extent.constant).collect()).collect()
}

#[test]
fn the_cost_model_chooses_between_winograd_and_a_direct_sum() {
    for form in FORMS {
        assert_eq!(filters(&layer(64, 56, form), Isa::Avx2), [[6, 6, 64, 64]], "{form}");
        agrees(&layer(64, 56, form), &[("C", 17), ("N", 14)]);
    }
    // The weights, which a transform would make larger, take longer to fetch than to use.
    assert_eq!(filters(&layer(512, 2, FORMS[0]), Isa::Avx2), [[512, 3, 3, 512]]);
}

#[test]
fn a_wide_image_is_transformed_a_piece_at_a_time() {
    let text = layer(16, 640, FORMS[0]);
    let planned = plan(&text, Isa::Avx2);
    let is_packed = |slot: &Slot| slot.place == Place::Arg && slot.layout != Layout::RowMajor;
    let (_, products) =
        planned.kernels.iter().find(|(_, kernel)| kernel.slots.iter().any(is_packed)).unwrap();
    assert!((1..512 << 10).contains(&products.scratch_bytes), "{}", products.scratch_bytes);
    agrees(&text.replace("[C, N, N]", "[C, 7, N]").replace("i < N", "i < 7"), &[("C", 8), ("N", 101)]);
}

#[test]
fn a_transposed_convolution_has_a_filter_for_each_phase() {
    for (taps, stride, padding) in [(4, 2, 1), (3, 2, 0), (5, 3, 4), (2, 2, 0)] {
        let text = format!(
            "import std.nn; weights \"w.safetensors\";
            const N = (5 - 1) * {stride} + {taps} - 2 * {padding};
            pipeline p(x: f32[16, 5, 5]) -> (y: f32[24, N, N]) {{
                weight w: f32[16, 24, {taps}, {taps}] = \"w\";
                let y = relu(conv_transpose2d(x, w, {stride}, {padding}, 1, 0, 1));
            }}"
        );
        if taps > stride {
            assert_eq!(filters(&text, Isa::Avx2)[0][..2], [stride, stride], "{text}");
        }
        agrees(&text, &[]);
    }
}

/// A few layers of every kind, each on the result of the one before.
fn network(dice: &mut Rng) -> String {
    let batch = dice
        .choice([
            ("", "", ""),
            ("2, ", "n, ", "n < 2, "),
            ("1, ", "n, ", "n < 1, "),
            ("B, ", "n, ", "n < B, "),
        ])
        .unwrap();
    let (mut c, mut h, mut w) = (dice.choice([3, 8, 16, 20]).unwrap(), "H".to_owned(), dice.i64(5..14));
    let mut dims = format!("dim H {} {};", dice.choice(["=", "=", "<="]).unwrap(), dice.i64(5..14));
    dims += if batch.0 == "B, " { "dim B <= 2;" } else { "" };
    let (input, n) = (format!("x0: f32[{}{c}, {h}, {w}]", batch.0), batch.1);
    let mut body = String::new();
    let layers = dice.usize(1..4);
    for at in 0..layers {
        let (k, stride): (i64, i64) = dice.choice([(3, 1), (3, 1), (3, 2), (1, 1), (1, 2), (5, 1)]).unwrap();
        let (spread, mode) =
            (dice.choice([1, 1, 2]).unwrap(), dice.choice(["zero", "zero", "clamp"]).unwrap());
        let groups = dice.choice([1, 1, 1, 2, c]).filter(|groups| c % groups == 0).unwrap_or(1);
        let m = if groups == c { c } else { groups * dice.choice([4, 8, 9, 16]).unwrap() };
        let is_same = (m, stride) == (c, 1);
        (h, w) = (if stride == 1 { h } else { format!("({h} + 1) / 2") }, (w - 1) / stride + 1);
        let place = |axis: &str, tap: &str| format!("{axis} * {stride} + ({tap} - {}) * {spread}", k / 2);
        let (i, j, axes) =
            (place("i", "v"), place("j", "u"), format!("{}m < {m}, i < {h}, j < {w}", batch.2));
        if dice.u8(..5) == 0 {
            let axes = format!("{}m < {c}, i < {h}, j < {w}", batch.2);
            writeln!(body, "let x{}[{axes}] = max[v < {k}, u < {k}](x{at}.clamp[{n}m, {i}, {j}]);", at + 1)
                .unwrap();
            continue;
        }
        let (each, own) = (c / groups, m / groups);
        let residual = if is_same && dice.bool() { format!(" + x{at}[{n}m, i, j]") } else { String::new() };
        writeln!(
            body,
            "weight w{at}: f32[{m}, {each}, {k}, {k}] = \"w{at}\"; weight b{at}: f32[{m}] = \"b{at}\";
            let s{at}[{axes}] = sum[c, v, u](x{at}.{mode}[{n}m / {own} * {each} + c, {i}, {j}] * (w{at}[m, c, v, u]));
            let x{}[{n}m, i, j] = max(s{at}[{n}m, i, j] / {} - b{at}[m]{residual}, 0);",
            at + 1,
            each * k * k,
        )
        .unwrap();
        c = m;
    }
    let output = format!("x{layers}: f32[{}{c}, {h}, {w}]", batch.0);
    format!("weights \"w.safetensors\"; {dims}\npipeline p({input}) -> ({output}) {{\n{body}}}")
}

#[test]
fn seeded_networks_agree_with_the_interpreter() {
    let scale: u64 = std::env::var("TG_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap());
    for seed in 0..16 * scale {
        let text = network(&mut Rng::with_seed(seed));
        println!("// seed {seed}\n{text}");
        agrees(&text, &[]);
    }
}
