//! Which axes a stage puts in its lanes and its unrolled rows.

use tegula_ir::target::Isa;

use crate::planned::{agrees, only_kernel, plan, stages};

#[test]
fn scans_and_loops_put_another_axis_in_their_lanes() {
    let scan = "dim C = 64; dim T = 4096;
        pipeline p(x: f32[C, T]) -> (y: f32[C, T]) { let y[c, t] = scan[t](s = 0.0; 0.5 * s + x[c, t]); }";
    assert_eq!(only_kernel(scan).stages[0].strategy.vector, Some(0));
    agrees(scan, &[("C", 37), ("T", 45)]);
    assert!(stages(include_str!("realistic/mandelbrot.tg")).iter().all(|stage| stage.strategy.lanes >= 8));
}

#[test]
fn subscripts_that_divide_an_axis_are_dense_in_each_phase() {
    let cases = [
        ("lo.clamp[y / 2, x / 2]", 2),
        ("0.75 * lo.clamp[y, x / 2] + 0.25 * lo.clamp[y, x / 2 + 2 * (x % 2) - 1] + hi[y, x]", 2),
        ("sum[u < 2](lo.zero[y, (x + 1) / 3 - u] * hi.zero[0, (x + 1) % 3 + 3 * u])", 3),
        ("if x % 2 == 0 { lo.mirror[y, (x - 1) / 4] } else { lo.wrap[y, x / 2] }", 4),
        ("sum[k < 12](lo[y, (x + k) / 4])", 4),
    ];
    for (element, phases) in cases {
        let text = format!(
            "dim W = 512;
            pipeline p(lo: f32[12, W / 2], hi: f32[5, W]) -> (up: f32[5, W]) {{ let up[y < 5, x] = {element}; }}"
        );
        assert_eq!(stages(&text).pop().unwrap().strategy.phases, Some(phases), "{element}");
        [41, 150].into_iter().for_each(|width| agrees(&text, &[("W", width)]));
    }
}

#[test]
fn a_batch_of_matrices_times_vectors_reads_along_its_rows() {
    let text = "dim J = 1024;
        pipeline p(q: f32[12, 64], k: f32[12, J, 64]) -> (s: f32[12, J]) { let s[h, j] = sum[d](q[h, d] * k[h, j, d]); }";
    let [stage] = &stages(text)[..] else { panic!("nothing should be packed") };
    assert_eq!(stage.strategy.vector, None);
    agrees(text, &[("J", 21)]);
}

#[test]
fn a_stencil_takes_fewer_rows_at_once_where_they_would_share_a_cache_set() {
    let text = "dim H = 512; dim W = 1000;
        pipeline p(x: f32[H, W], h: f32[3, 3]) -> (y: f32[H, W]) {
            let y[i, j] = sum[v, u](h[v, u] * x.clamp[i + v - 1, j + u - 1]);
        }";
    let rows = |width: &str| stages(&text.replace("1000", width))[0].strategy.rows.unwrap().1;
    assert_eq!(["1000", "512", "1024", "3072"].map(rows), [8, 4, 2, 2]);
    agrees(text, &[("H", 19), ("W", 1024)]);
}

#[test]
fn a_long_filter_is_a_loop_over_several_vectors() {
    let text = "dim N = 100000; dim K = 48;
        pipeline p(x: f32[N], h: f32[K]) -> (y: f32[N]) { let y[i] = sum[k](h[k] * x.zero[i - k]); }";
    let stage = stages(text).pop().unwrap();
    assert!(stage.func.len() < 48 && stage.strategy.lanes >= 32, "{:?}", stage.strategy);
    agrees(text, &[("N", 301)]);
}

/// Whether a program's code transposes what it loads.
fn loads_columns(text: &str) -> bool {
    let planned = plan(text, Isa::Avx2);
    let lower = |(_, kernel)| planned.lower(kernel).unwrap().to_string();
    planned.kernels.iter().map(lower).any(|code| code.contains("columns"))
}

#[test]
fn a_transpose_moves_squares_of_every_element_type() {
    for elem in ["f32", "f64", "u8", "i16", "i64"] {
        for read in ["a[j, i]", "a[H - 1 - j, W - 1 - i]"] {
            let text = format!(
                "dim H = 1024; dim W = 1024;
                pipeline p(a: {elem}[H, W]) -> (b: {elem}[W, H]) {{ let b[i, j] = {read}; }}"
            );
            assert!(loads_columns(&text), "{text}");
            agrees(&text, &[("H", 67), ("W", 70)]);
        }
    }
}

#[test]
fn a_scan_along_rows_transposes_them_and_stores_only_what_is_read() {
    for (elem, direction) in [("f32", ""), ("f32", "rev"), ("f64", "rev"), ("u8", ""), ("i16", "rev")] {
        let text = format!(
            "dim C = 32; dim T = 48000;
            pipeline p(x: {elem}[C, T]) -> (y: f32[C, T]) {{
                let (_before, y)[c, t] = scan[{direction} t](s = 1.0, y = 0.0; (f32(x[c, t]), 0.5 * y + s));
            }}"
        );
        assert!(loads_columns(&text), "{text}");
        assert_eq!(only_kernel(&text).slots.len(), 2);
        for length in [3, 8, 43] {
            agrees(&text, &[("C", 21), ("T", length)]);
        }
    }
}

#[test]
fn a_table_of_windows_has_its_lanes_along_the_image() {
    let text = "dim H = 540; dim W = 960;
        pipeline p(a: f32[H, W]) -> (o: f32[H, W]) {
            let w[y, x, v, u] = exp(-abs(a.clamp[y + v, x + u] - a.clamp[y, x]));
            let o[y, x] = sum[v in -2..=2, u in -2..=2](w[y, x, v, u] * a.clamp[y + v, x + u])
                / sum[v in -2..=2, u in -2..=2](w[y, x, v, u]);
        }";
    assert!(stages(text).iter().all(|stage| stage.strategy.vector == Some(stage.extents.len() - 1)));
    agrees(text, &[("H", 17), ("W", 45)]);
}

#[test]
fn a_small_matrix_stays_in_registers_along_a_short_last_axis() {
    let text = "dim N = 10000;
        pipeline p(a: f32[N, 8], k: f32[8, 8]) -> (o: f32[N, 8]) { let o[n, v] = sum[j](a[n, j] * k[v, j]); }";
    assert_eq!(stages(text)[0].strategy.vector, Some(1));
    agrees(text, &[("N", 37)]);
}
