//! The modules of `std`, against direct definitions in Rust and published values.

use std::f64::consts::PI;

use crate::{graph, numbers, run};

/// What every input holds: quarters from -4 to 4, with many repeats.
pub fn sample(at: usize) -> f64 {
    ((at * at * 7 + at * 13 + 5) % 33) as f64 / 4.0 - 4.0
}

pub fn samples(count: usize) -> Vec<f64> {
    (0..count).map(sample).collect()
}

/// The outputs of a pipeline that may use every module. Its per-run dim `N` is `n`.
pub fn outputs(n: usize, signature: &str, body: &str) -> Vec<Vec<f64>> {
    let imports =
        ["array", "image", "linalg", "nn", "random", "signal"].map(|name| format!("import std.{name};"));
    let text = format!("{} dim N <= {}; pipeline p{signature} {{ {body} }}", imports.concat(), n + 1);
    run(&graph(&text), 1, sample).iter().map(numbers).collect()
}

#[track_caller]
pub fn assert_close(found: &[f64], wanted: impl IntoIterator<Item = f64>, tolerance: f64) {
    let wanted: Vec<f64> = wanted.into_iter().collect();
    let is_close = found.iter().zip(&wanted).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(found.len() == wanted.len() && is_close, "found {found:?}\nwanted {wanted:?}");
}

pub fn grid(rows: usize, columns: usize, at: impl Fn(usize, usize) -> f64) -> Vec<f64> {
    (0..rows * columns).map(|n| at(n / columns, n % columns)).collect()
}

#[test]
fn concat_pad_and_cumsum() {
    let found = outputs(
        2,
        "(x: f32[N]) -> (a: f32[N + 1], b: f32[N + 3], c: i32[2, 3], d: i32[1])",
        "let a = concat(x, [9]); let b = pad(x, 1, 2); let c = cumsum([[1, 2, 3], [4, 5, 6]]);
        let d = pad([1, 2, 3], -1, -1);",
    );
    assert_eq!(found[0], [sample(0), sample(1), 9.0]);
    assert_eq!(found[1], [0.0, sample(0), sample(1), 0.0, 0.0]);
    assert_eq!(found[2], [1.0, 3.0, 6.0, 4.0, 9.0, 15.0]);
    assert_eq!(found[3], [2.0]);
}

#[test]
fn sorting_is_stable_at_every_length() {
    for n in [0, 1, 2, 3, 5, 7, 16, 17, 37, 70] {
        let found = outputs(
            n,
            "(x: f32[2, N]) -> (s: f32[2, N], o: i32[2, N])",
            "let s = sort(x); let o = argsort(x);",
        );
        for row in 0..2 {
            let mut order: Vec<usize> = (0..n).collect();
            order.sort_by(|a, b| sample(row * n + a).total_cmp(&sample(row * n + b)));
            assert_close(&found[0][row * n..][..n], order.iter().map(|at| sample(row * n + at)), 0.0);
            assert_close(&found[1][row * n..][..n], order.iter().map(|&at| at as f64), 0.0);
        }
    }
}

#[test]
fn nan_sorts_above_infinity() {
    let found = outputs(
        0,
        "() -> (order: i32[5], top: i32[5], values: u8[2, 2], at: i32[2, 2])",
        "let x = [2.0, 0.0 / 0.0, -INF, INF, 2.0]; let order = argsort(x); let (_, top) = top_k(x, 5);
        let (values, at) = top_k(u8([[0, 0, 0], [3, 9, 3]]), 2);",
    );
    assert_eq!(found[..2], [[2.0, 0.0, 4.0, 3.0, 1.0], [1.0, 3.0, 0.0, 4.0, 2.0]]);
    assert_eq!(found[2..], [[0.0, 0.0, 9.0, 3.0], [0.0, 1.0, 1.0, 0.0]]);
}

#[test]
fn products() {
    let found = outputs(
        0,
        "() -> (d: i32, v: i32[2], m: i32[2, 2])",
        "let a = [[1, 2, 3], [4, 5, 6]]; let d = dot(a[0], a[1]); let v = matvec(a, [1, 0, -1]);
        let m = matmul(a, transpose(a));",
    );
    assert_eq!(found, [&[32.0][..], &[-2.0, -2.0], &[14.0, 32.0, 32.0, 77.0]]);
}

#[test]
fn cholesky_and_triangular_solves() {
    let found = outputs(
        0,
        "() -> (l: f64[3, 3], x: f64[3])",
        "let a: f64[3, 3] = [[4, 99, 99], [12, 37, 99], [-16, -43, 98]]; let l = cholesky(a);
        let x = solve_upper(transpose(l), solve_lower(l, [-20, -43, 192]));",
    );
    assert_eq!(found[0], [2.0, 0.0, 0.0, 6.0, 1.0, 0.0, -8.0, 5.0, 3.0]);
    assert_close(&found[1], [1.0, 2.0, 3.0], 1e-12);
}

#[test]
fn solve_pivots_and_leaves_no_residual() {
    let n = 6;
    let found = outputs(
        n,
        "(a: f64[N, N], b: f64[2, N]) -> (x: f64[2, N])",
        "let hollow[i, j] = if i == j { 0 } else { a[i, j] }; let x = solve(hollow, b);",
    );
    let product =
        |rhs, i| (0..n).filter(|&j| j != i).map(|j| sample(i * n + j) * found[0][rhs * n + j]).sum();
    assert_close(&grid(2, n, product), samples(2 * n), 1e-10);
}

#[test]
fn fft_is_the_dft_and_ifft_undoes_it() {
    for n in [0, 1, 2, 7, 12, 64, 67, 90] {
        let found = outputs(
            2,
            &format!(
                "(x: f64[N, {n}]) -> (re: f64[N, {n}], im: f64[N, {n}], back: f64[N, {n}], ones: f64[N, {n}])"
            ),
            "let (re, im) = fft(x, x * 0 + 1); let (back, ones) = ifft(re, im);",
        );
        let dft = |part: fn(f64, f64) -> f64| {
            grid(2, n, |row, k| {
                (0..n).map(|t| part(sample(row * n + t), -2.0 * PI * (k * t) as f64 / n as f64)).sum()
            })
        };
        assert_close(&found[0], dft(|x, angle| x * angle.cos() - angle.sin()), 1e-10);
        assert_close(&found[1], dft(|x, angle| x * angle.sin() + angle.cos()), 1e-10);
        assert_close(&found[2], samples(2 * n), 1e-12);
        assert_close(&found[3], vec![1.0; 2 * n], 1e-12);
    }
}

#[test]
fn filters_follow_their_difference_equations() {
    let found = outputs(
        9,
        "(x: f64[N]) -> (f: f64[N], q: f64[N], w: f32[4])",
        "let f = fir(x, [1, -2, 3]); let q = biquad(x, [1, -2, 3], [2, 0.5, -0.25]); let w = hann(4);",
    );
    let back = |signal: &[f64], t: usize, by: usize| t.checked_sub(by).map_or(0.0, |at| signal[at]);
    let (x, mut y) = (samples(9), Vec::new());
    let fed = |t| x[t] - 2.0 * back(&x, t, 1) + 3.0 * back(&x, t, 2);
    (0..9).for_each(|t| y.push((fed(t) - 0.5 * back(&y, t, 1) + 0.25 * back(&y, t, 2)) / 2.0));
    assert_close(&found[0], (0..9).map(fed), 0.0);
    assert_close(&found[1], y, 1e-12);
    assert_close(&found[2], [0.0, 0.5, 1.0, 0.5], 1e-7);
}

#[test]
fn image_filters_match_their_windows() {
    let (h, w) = (5, 6);
    let results = ["g", "b", "gx", "gy", "d", "e", "m", "same"].map(|name| format!("{name}: f32[N, 6]"));
    let found = outputs(
        h,
        &format!("(x: f32[N, 6]) -> ({})", results.join(", ")),
        "let g = blur(x, 1.5, 2); let b = box_blur(x, 1); let (gx, gy) = sobel(x); let d = dilate(x, 2);
        let e = erode(x, 1); let m = median3(x); let same = blur(x, 0, 1);",
    );
    // Each pixel of a window comes with its offsets down and across.
    let filtered = |radius: isize, reduce: &dyn Fn(Vec<(f64, f64, f64)>) -> f64| {
        grid(h, w, |y, x| {
            let pixel = |dy, dx| {
                sample(y.saturating_add_signed(dy).min(h - 1) * w + x.saturating_add_signed(dx).min(w - 1))
            };
            let offsets = (-radius..=radius).flat_map(|dy| (-radius..=radius).map(move |dx| (dy, dx)));
            reduce(offsets.map(|(dy, dx)| (pixel(dy, dx), dy as f64, dx as f64)).collect())
        })
    };
    let weighted = |radius, weight: &dyn Fn(f64, f64) -> f64| {
        filtered(radius, &|window| window.iter().map(|&(value, dy, dx)| value * weight(dy, dx)).sum())
    };
    let ranked = |radius, rank: usize| {
        filtered(radius, &|mut window| window.select_nth_unstable_by(rank, |a, b| a.0.total_cmp(&b.0)).1.0)
    };
    let bell = |d: f64| (-d * d / 4.5).exp() / (-2..=2).map(|d| (-f64::from(d * d) / 4.5).exp()).sum::<f64>();
    assert_close(&found[0], weighted(2, &|dy, dx| bell(dy) * bell(dx)), 1e-5);
    assert_close(&found[1], weighted(1, &|_, _| 1.0 / 9.0), 1e-5);
    assert_close(&found[2], weighted(1, &|dy, dx| dx * (2.0 - dy.abs())), 0.0);
    assert_close(&found[3], weighted(1, &|dy, dx| dy * (2.0 - dx.abs())), 0.0);
    assert_eq!(found[4..], [ranked(2, 24), ranked(1, 0), ranked(1, 4), samples(h * w)]);
}

#[test]
fn resize_is_a_normalised_tent_filter() {
    let weights = |from: usize, to: usize, at: usize| {
        let scale = from as f64 / to as f64;
        let tent =
            |n: usize| (1.0 - (n as f64 + 0.5 - (at as f64 + 0.5) * scale).abs() / scale.max(1.0)).max(0.0);
        (0..from).map(|n| tent(n) / (0..from).map(tent).sum::<f64>()).collect::<Vec<_>>()
    };
    for (h, rows, columns) in [(7, 7, 10), (7, 3, 23), (2, 9, 1), (0, 2, 4)] {
        let signature = format!("(x: f32[N, 10]) -> (y: f32[{rows}, {columns}])");
        let found = outputs(h, &signature, &format!("let y = resize(x, {rows}, {columns});"));
        let wanted = grid(rows, columns, |y, x| {
            let (down, across) = (weights(h, rows, y), weights(10, columns, x));
            grid(h, 10, |i, j| down[i] * across[j] * sample(i * 10 + j)).iter().sum()
        });
        assert_close(&found[0], wanted, 1e-5);
    }
}

#[test]
fn colour() {
    let found = outputs(
        0,
        "() -> (p: f32[3, 1, 2], same: f32[1, 2, 3], g: f32[1, 2], y: f32[1, 2, 3], back: f32[1, 2, 3], lin: f32[3], s: f32[3])",
        "let rgb = [[[1.0, 0, 0], [0, 0.5, 1]]]; let p = planar(rgb); let same = interleaved(p); let g = gray(rgb);
        let y = rgb_to_ycbcr(rgb); let back = ycbcr_to_rgb(y);
        let lin = srgb_to_linear([0.02, 0.5, 1]); let s = linear_to_srgb(lin);",
    );
    let rgb = [1.0, 0.0, 0.0, 0.0, 0.5, 1.0];
    assert_eq!(found[..2], [[1.0, 0.0, 0.0, 0.5, 0.0, 1.0], rgb]);
    assert_close(&found[2], [0.299, 0.4075], 1e-6);
    assert_close(&found[3], [0.299, -0.168736, 0.5, 0.4075, 0.334368, -0.290656], 1e-6);
    assert_close(&found[4], rgb, 1e-6);
    assert_close(&found[5], [0.001548, 0.214041, 1.0], 1e-6);
    assert_close(&found[6], [0.02, 0.5, 1.0], 1e-6);
}

#[test]
fn random_numbers_match_philox_and_their_distributions() {
    let found = outputs(
        0,
        "() -> (a: u32[3], b: u32[3], u: f32[4000], n: f32[4000])",
        "let (a, b) = random_bits([0, 0xffffffff, 0x13198a2e], [0, -1, -0x7a5cf72d], [0, -1, 0x243f6a88]);
        let u[i] = uniform(7, 0, i); let n[i] = normal(7, 1, i);",
    );
    // The known answers that Random123 gives for Philox 2x32-10.
    assert_eq!(found[0], [0xff1dae59_u32, 0x2c3f628b, 0xdd7ce038].map(f64::from));
    assert_eq!(found[1], [0x6cd10df2_u32, 0xab4fd7ad, 0xf62a4c12].map(f64::from));
    let share_below =
        |values: &[f64], limit: f64| values.iter().filter(|&&value| value < limit).count() as f64 / 4000.0;
    assert_close(&[0.0, 1.0].map(|limit| share_below(&found[2], limit)), [0.0, 1.0], 0.0);
    assert_close(&[0.1, 0.5, 0.8].map(|limit| share_below(&found[2], limit)), [0.1, 0.5, 0.8], 0.02);
    assert_close(
        &[-2.0, -1.0, 0.0, 1.0].map(|limit| share_below(&found[3], limit)),
        [0.0228, 0.1587, 0.5, 0.8413],
        0.02,
    );
}
