//! What fusion makes of plain source: kernels, stages and bytes. Each program is also run against the
//! interpreter at a size that the interpreter can afford.

use tegula_ir::expr::Expr;
use tegula_ir::graph::Layout;
use tegula_ir::kernel::{Kernel, Place, Stage};
use tegula_ir::scalar::{BinOp, Elem, UnOp};
use tegula_ir::target::Isa;

use crate::planned::{agrees, kernels, only_kernel, plan, stages};

const HARRIS: &str = include_str!("../../benches/programs/harris.tg");
const UNSHARP: &str = include_str!("../../benches/programs/unsharp.tg");
const ATTENTION: &str = include_str!("../../benches/programs/attention.tg");
const MATMUL: &str = include_str!("../../benches/programs/matmul.tg");

#[test]
fn a_stencil_chain_is_one_kernel_with_little_scratch() {
    for (text, input_bytes) in [(HARRIS, 2160 * 3840 * 4), (UNSHARP, 2160 * 3840 * 3)] {
        for isa in [Isa::Sse42, Isa::Avx2, Isa::Avx512] {
            let planned = plan(text, isa);
            let scratch: Vec<u64> = planned.kernels.iter().map(|(_, kernel)| kernel.scratch_bytes).collect();
            assert!(matches!(scratch[..], [bytes] if bytes * 50 < input_bytes), "{isa:?}: {scratch:?}");
        }
        agrees(text, &[("H", 67), ("W", 149)]);
    }
}

#[test]
fn exact_sums_of_pixels_are_stored_in_16_bits_along_flat_rows() {
    let kernel = only_kernel(UNSHARP);
    let scratch = kernel.slots.iter().filter(|slot| matches!(slot.place, Place::Scratch { .. }));
    assert_eq!(scratch.map(|slot| slot.ty.elem.bytes()).collect::<Vec<_>>(), [2]);
    assert!(kernel.stages.iter().all(|stage| stage.strategy.flat));
}

#[test]
fn rows_stay_in_cache_between_their_reductions() {
    for text in [
        include_str!("../../benches/programs/softmax.tg"),
        include_str!("../../benches/programs/layernorm_gelu.tg"),
    ] {
        let kernel = only_kernel(text);
        assert!(kernel.scratch_bytes < 32 << 10);
        assert!(kernel.stages.iter().any(|stage| !stage.prefetch.is_empty()));
        agrees(text, &[("R", 37), ("C", 211)]);
    }
}

#[test]
fn results_that_share_a_producer_share_a_kernel() {
    let text = include_str!("../../benches/programs/blackscholes.tg");
    assert_eq!(only_kernel(text).slots.iter().filter(|slot| slot.place == Place::Result).count(), 2);
    agrees(text, &[("N", 5003)]);
    agrees(include_str!("../../benches/forms/blackscholes.function.tg"), &[("N", 5003)]);
}

#[test]
fn a_product_is_a_register_tile_over_panels_however_it_is_written() {
    let forms = [
        MATMUL,
        include_str!("../../benches/forms/matmul.mapped.tg"),
        include_str!("../../benches/forms/matmul.transposed.tg"),
    ];
    for text in forms {
        let has_loop = |stage: &&Stage| stage.func.iter().any(|(_, expr)| !expr.binders().is_empty());
        let tiles: Vec<_> = stages(text)
            .iter()
            .filter(has_loop)
            .filter_map(|stage| Some((stage.strategy.rows?.1, stage.strategy.lanes)))
            .collect();
        assert_eq!(tiles, [(6, 16)]);
        agrees(text, &[("M", 29), ("K", 301), ("N", 43)]);
    }
}

#[test]
fn attention_never_stores_its_scores() {
    let stored = kernels(ATTENTION)
        .into_iter()
        .flat_map(|kernel| kernel.slots)
        .filter(|slot| slot.place == Place::Result);
    let elements =
        stored.map(|slot| slot.ty.shape.iter().filter_map(|extent| extent.as_const()).product::<i64>());
    assert_eq!(elements.max(), Some(12 * 512 * 64));
    agrees(ATTENTION, &[("HEADS", 2), ("T", 53), ("D", 24)]);
    agrees(
        &ATTENTION.replace("sum[j](p[h, i, j] * v", "sum[j < i + 1](p[h, i, j] * v"),
        &[("HEADS", 2), ("T", 53), ("D", 24)],
    );
}

#[test]
fn weights_are_packed_once() {
    let text = "dim I = 512; dim O = 384;
        pipeline dense(x: f32[I]) -> (y: f32[O]) {
            weight w: f32[O, I] = \"w\";
            let y[o] = max(sum[i](w[o, i] * x[i]), 0);
        }";
    let graph = plan(text, Isa::Avx2).graph;
    let [packed] = graph.prepare.results[..] else { panic!("one value is prepared") };
    assert!(matches!(graph.values[packed].layout, Layout::Panels { .. }));
    agrees(text, &[("I", 97), ("O", 75)]);
}

#[test]
fn a_tall_window_keeps_its_rows_from_tile_to_tile() {
    let text = "dim H = 2048; dim W = 1024;
        pipeline p(a: f32[H, W]) -> (c: f32[H, W]) {
            let b = tanh(a) + exp(a);
            let c[y < H, x < W] = sum[d in -12..=12](b.mirror[y + d, x]);
        }";
    assert!(only_kernel(text).stages.iter().any(|stage| stage.slides));
    agrees(text, &[("H", 211), ("W", 67)]);
}

#[test]
fn global_reductions_and_histograms_run_in_parallel() {
    let text = "dim H = 2048; dim W = 2048;
        pipeline p(img: u8[H, W]) -> (total: f32, at: i32, bins: u32[256]) {
            let total = sum[y, x](f32(img[y, x]));
            let flat = reshape(img, [H * W]);
            let at = argmax[i](flat[i]);
            var bins: u32[256] = 0;
            bins[i32(img[y, x])] += 1 for [y, x];
        }";
    for kernel in kernels(text)
        .iter()
        .filter(|kernel| kernel.slots.iter().any(|slot| slot.ty.elem == Elem::U8 && slot.ty.shape.len() == 2))
    {
        assert!(kernel.tiles.as_const() > Some(1));
    }
    agrees(text, &[("H", 331), ("W", 257)]);
}

#[test]
fn keep_stores_a_value_and_equal_steps_share_a_kernel() {
    let text = "pipeline p(a: f32[512, 512]) -> (u: f32[512, 512]) {
        var u = a;
        for _step < 12 {
            @keep let v[y < 512, x < 512] = u.clamp[y - 1, x] + u.clamp[y, x + 1];
            u = v;
        }
    }";
    assert_eq!(only_kernel(text).stages.len(), 1);
}

#[test]
fn reductions_that_each_use_the_ones_before_are_stored_once_each() {
    let text = "dim N = 40;
        pipeline p(x: f32[N, 12]) -> (y: f32[N]) {
            let y[i] = {
                var a = 1.0;
                var b = 2.0;
                for _round < 30 {
                    let mean = sum[k](x[i, k] + a - b) / 24;
                    b = max[k](x[i, k] * 0.25 + (a + b) * 0.25);
                    a = mean;
                }
                a + b
            };
        }";
    assert!(stages(text).len() <= 61);
    agrees(text, &[]);
}

#[test]
fn other_forms_of_a_program_get_its_kernels() {
    let image = [("H", 37), ("W", 70)];
    let (product, heads) = ([("M", 37), ("K", 20), ("N", 50)], [("HEADS", 2), ("T", 21), ("D", 16)]);
    let read = |name: &str| {
        std::fs::read_to_string(format!("{}/benches/{name}.tg", env!("CARGO_MANIFEST_DIR"))).unwrap()
    };
    let shapes = |text: &str| -> Vec<_> {
        stages(text).into_iter().map(|stage| (stage.extents, stage.strategy)).collect()
    };
    for (name, forms, dims) in [
        ("harris", &["separable", "tasks", "transposed"][..], &image[..]),
        ("unsharp", &["planar", "rows"], &image),
        ("matmul", &["transposed", "terms"], &product),
        ("attention", &["transposed"], &heads),
        ("softmax", &["transposed"], &[("R", 19), ("C", 37)]),
    ] {
        for form in forms.iter().map(|form| read(&format!("forms/{name}.{form}"))) {
            assert_eq!(shapes(&form), shapes(&read(&format!("programs/{name}"))), "{form}");
            agrees(&form, dims);
        }
    }
    let (window, inline) = (read("forms/unsharp.window"), read("forms/attention.inline"));
    assert_eq!(stages(&window).len(), 2, "a pass down, and one across");
    agrees(&window, &image);
    agrees(&inline, &heads);
    agrees(
        &inline.replace(
            "sum[j](exp(s[h, i, j] - peak[h, i]) *",
            "sum[j < i + 1](exp(s[h, i, j] - peak[h, i]) *",
        ),
        &heads,
    );
}

#[test]
fn a_long_product_keeps_its_blocks_in_scratch() {
    let planned = plan(&MATMUL.replace("1024", "16384"), Isa::Avx512);
    let stored = planned
        .kernels
        .iter()
        .flat_map(|(_, kernel)| &kernel.slots)
        .filter(|slot| slot.place == Place::Result);
    assert!(stored.into_iter().all(|slot| slot.ty.shape.len() == 2));
    agrees(MATMUL, &[("M", 13), ("K", 4500), ("N", 17)]);
}

#[test]
fn a_reduction_inside_another_is_computed_once_and_over_panels() {
    let two_layers = "dim N = 512; dim K = 256;
        pipeline p(x: f32[N, K], a: f32[K, N], b: f32[N, K]) -> (y: f32[N, K]) {
            let y[i, o] = sum[j](max(sum[k](x[i, k] * a[k, j]), 0) * b[j, o]);
        }";
    let nearest = "dim N = 512; dim K = 64; dim M = 100000;
        pipeline p(q: f32[N, K], d: f32[M, K]) -> (y: i32[N]) {
            let y[i] = argmin[j](sum[k]((q[i, k] - d[j, k]) * (q[i, k] - d[j, k])));
        }";
    let products =
        stages(two_layers).into_iter().filter(|stage| stage.strategy.rows.is_some_and(|rows| rows.1 == 6));
    assert_eq!(products.count(), 2);
    agrees(two_layers, &[("N", 37), ("K", 19)]);

    // All the distances would take 200 MB, so the queries go in panels instead.
    let kernel = only_kernel(nearest);
    assert!(kernel.slots.iter().any(|slot| matches!(slot.layout, Layout::Panels { .. })));
    assert!(kernel.scratch_bytes < 1 << 20);
    for sizes in [[("N", 75), ("K", 9), ("M", 120)], [("N", 41), ("K", 30), ("M", 17)]] {
        agrees(nearest, &sizes);
    }
}

#[test]
fn a_reduction_inside_a_range_of_data_is_not_stored() {
    let text = "dim N = 1000; dim E = 4000;
        pipeline p(ends: i32[N], q: f32[N, 16], k: f32[E, 16]) -> (y: f32[N, 16]) {
            let y[i, c] = sum[e < clamp(ends[i], 0, E)](sum[d](q[i, d] * k[e, d]) * k[e, c]);
        }";
    let lengths = |kernel: &Kernel| kernel.slots.iter().map(|slot| slot.ty.shape.clone()).collect::<Vec<_>>();
    assert!(!kernels(text).iter().flat_map(lengths).any(|shape| shape == [1000.into(), 4000.into()]));
    agrees(text, &[("N", 9), ("E", 20)]);
}

#[test]
fn a_costly_function_of_a_byte_is_a_table() {
    let text = "dim H = 1080; dim W = 1920;
        pipeline p(a: u8[H, W], gamma: f32) -> (o: u8[H, W], blur: f32[H, W]) {
            let linear = pow(f32(a) / 255, gamma);
            let o = u8(round(255 * pow(f32(a) / 255, 2.2)));
            let blur[y, x] = linear[y, x] + linear.zero[y, x + 1];
        }";
    let has_pow =
        |stage: &Stage| stage.func.iter().any(|(_, expr)| matches!(expr, Expr::Binary(BinOp::Pow, ..)));
    let costly: Vec<_> = stages(text).into_iter().filter(has_pow).map(|stage| stage.extents).collect();
    assert!(!costly.is_empty() && costly.iter().all(|extents| *extents == [256.into()]), "{costly:?}");
    assert!(plan(text, Isa::Avx2).schedule.main.block.steps.iter().all(|step| !step.names.is_empty()));
    agrees(text, &[("H", 90), ("W", 191)]);
}

#[test]
fn a_product_is_a_register_tile_as_a_scatter_a_loop_or_a_block() {
    for body in [
        "var c: f32[M, N] = 0; c[i, j] += a[i, k] * b[k, j] for [k < K, j < N, i < M];",
        "let c[i < M, j < N] = { var s = 0.0; repeat k < K { s += a[i, k] * b[k, j]; } s };",
        "let c[i < M, j < N] = sum[k < K](a[i, k] * b[k, N + j]);",
        "let c[i < M, j < N] = sum[k < K]((a[i, k] - 1) * (b[k, j] - 2));",
        "let c[i < M, j < N] = sum[k < K](if k <= i { a[i, k] * b[k, j] } else { 0.0 });",
        "let c[i < M, j < N] = sum[k < K](a[i, k] * cos(f32(k * j) / 9999));",
        "let c[i < M, j < N] = sum[k < K, l < K](a[i, k] * b[k, l % N] * b[l, j]);",
    ] {
        let text = format!(
            "dim M = 512; dim K = 256; dim N = 384;
            pipeline p(a: f32[M, K], b: f32[K, 2 * N]) -> (c: f32[M, N]) {{ {body} }}"
        );
        let last = stages(&text)
            .into_iter()
            .rfind(|stage| stage.strategy.lanes == 16 && stage.strategy.rows == Some((0, 6)));
        let func = last.unwrap_or_else(|| panic!("no register tile for {body}")).func;
        let is_load = |e| matches!(func[e], Expr::Load { .. });
        assert!(
            func.iter().any(|(_, expr)| matches!(*expr, Expr::Fma(a, b, _) if is_load(a) && is_load(b))),
            "{body}"
        );
        agrees(&text, &[("M", 65), ("K", 17), ("N", 19)]);
    }
}

#[test]
fn a_product_inside_another_sum_may_read_panels_by_both_binders() {
    let text = "pipeline p(x: f32[30, 16], w: f32[16, 16, 20], y: f32[30, 20]) -> (c: f32[30, 16]) {
        let c[n, o] = sum[i](sum[j](w[o, i, j] * y[n, j]) * x[n, i]);
    }";
    agrees(text, &[]);
}

#[test]
fn a_stack_that_is_read_at_constants_is_never_stored() {
    let text = "dim H = 1080; dim W = 1920;
        task window<A, B>(t: f32[A, B]) -> (s: f32[A, B]) {
            let s[y, x] = sum[v in -1..=1, u in -1..=1](t.clamp[y + v, x + u]);
        }
        pipeline p(a: f32[H, W]) -> (variance: f32[H, W], pairs: f32[H, W, 2]) {
            let sums = window([a, a * a]);
            let variance = sums[1] / 9 - sums[0] * sums[0] / 81;
            let both = [a + 1, a * 2];
            let pairs[y, x, c] = both[c, y, x];
        }";
    assert_eq!(plan(text, Isa::Avx2).schedule.main.arenas, [0]);
    agrees(text, &[("H", 61), ("W", 70)]);
}

#[test]
fn a_costly_function_that_is_written_twice_is_computed_once() {
    let softmax = "dim N = 1024;
        pipeline p(x: f32[N, N]) -> (y: f32[N, N]) {
            let y[r, c] = exp(x[r, c] - max[k](x[r, k])) / sum[j](exp(x[r, j] - max[k](x[r, k])));
        }";
    let tails = "dim N = 1024;
        pipeline p(x: f32[N, N]) -> (below: f32[N, N], above: f32[N, N]) {
            let below = 1 + erf(x / 3);
            let above = 1 + erf(-x / 3);
        }";
    for text in [softmax, tails, &tails.replace("erf", "sin")] {
        let is_costly =
            |(_, expr): &(_, &Expr)| matches!(expr, Expr::Unary(UnOp::Exp | UnOp::Erf | UnOp::Sin, _));
        let count = |stage: &Stage| stage.func.iter().filter(is_costly).count();
        assert_eq!(only_kernel(text).stages.iter().map(count).sum::<usize>(), 1);
        agrees(text, &[("N", 67)]);
    }
}

#[test]
fn a_total_of_long_rows_is_shared_among_workers() {
    let text = "dim N = 4096;
        pipeline p(z: f32[N, 1000]) -> (loss: f32) { let loss = sum[i](log(sum[j](exp(z[i, j])))); }";
    assert!(kernels(text)[0].tiles.as_const() > Some(8));
    agrees(text, &[("N", 70)]);
}

#[test]
fn a_window_written_as_nested_reductions_is_a_pass_for_each() {
    for window in [
        "sum[v in -7..=7](sum[u in -7..=7](a.clamp[y + v, x + u] / 225))",
        "min[v in -7..=7](min[u in -7..=7](a.clamp[y + v, x + u]))",
        "sum[v](g[v] * sum[u](g[u] * a.zero[y + v - 7, x + u - 7]))",
    ] {
        let text = format!(
            "dim N = 1000; pipeline p(a: f32[N, N], g: f32[15]) -> (o: f32[N, N]) {{ let o[y, x] = {window}; }}"
        );
        let loads =
            |stage: &Stage| stage.func.iter().filter(|(_, expr)| matches!(expr, Expr::Load { .. })).count();
        let loads: Vec<usize> = only_kernel(&text).stages.iter().map(loads).collect();
        assert!(matches!(loads[..], [15..=30, 15..=30]), "{window}: {loads:?}");
        agrees(&text, &[("N", 35)]);
    }
}
