//! `std.nn`, against direct definitions in Rust and published values.

use crate::standard::{assert_close, grid, outputs, sample, samples};

fn total(count: usize, term: impl Fn(usize) -> f64) -> f64 {
    (0..count).map(term).sum()
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

#[test]
fn activations_are_right_near_zero_and_far_from_it() {
    let found = outputs(
        0,
        "() -> (y: f32[9, 4])",
        "let x = [-200.0, -1, 1, 200]; let y = [relu(x), leaky_relu(x, 0.1), elu(x, 2), sigmoid(x), silu(x),
        softplus(x), hard_swish(x), gelu(x), gelu_tanh(x)];",
    );
    let wanted = [
        [0.0, 0.0, 1.0, 200.0],
        [-20.0, -0.1, 1.0, 200.0],
        [-2.0, -1.264241, 1.0, 200.0],
        [0.0, 0.268941, 0.731059, 1.0],
        [0.0, -0.268941, 0.731059, 200.0],
        [0.0, 0.313262, 1.313262, 200.0],
        [0.0, -1.0 / 3.0, 2.0 / 3.0, 200.0],
        [0.0, -0.158655, 0.841345, 200.0],
        [0.0, -0.158808, 0.841192, 200.0],
    ];
    assert_close(&found[0], wanted.concat(), 2e-6);
}

#[test]
fn softmax_dense_and_embedding() {
    let found = outputs(
        0,
        "() -> (p: f64[2], l: f64[2], d: i32[2], e: i32[3, 2])",
        "let x: f64[2] = [1000, 1001]; let p = softmax(x); let l = log_softmax(x); let w = [[1, 2], [3, 4]];
        let d = dense([1, 10], w, [100, 200]); let e = embedding(w, i64([1, 0, 2]));",
    );
    assert_close(&found[0], [sigmoid(-1.0), sigmoid(1.0)], 1e-12);
    assert_close(&found[1], [sigmoid(-1.0).ln(), sigmoid(1.0).ln()], 1e-12);
    assert_eq!(found[2..], [&[121.0, 243.0][..], &[3.0, 4.0, 1.0, 2.0, 0.0, 0.0]]);
}

#[test]
fn convolution_with_strides_padding_dilation_and_groups() {
    for (filters, each, stride, padding, dilation) in
        [(3, 4, 1, 1, 1), (6, 2, 2, 2, 2), (4, 1, 1, 0, 1), (8, 1, 3, 1, 1)]
    {
        let [rows, columns] =
            [(5, 3), (6, 2)].map(|(n, taps)| (n + 2 * padding - dilation * (taps - 1) - 1) / stride + 1);
        let found = outputs(
            5,
            &format!(
                "(x: f32[4, 5, 6], w: f32[{filters}, {each}, 3, 2]) -> (y: f32[{filters}, {rows}, {columns}])"
            ),
            &format!("let y = conv2d(x, w, {stride}, {padding}, {dilation});"),
        );
        let element = |m: usize, at: usize| {
            total(each * 6, |tap| {
                let channel = m / (filters * each / 4) * each + tap / 6;
                let row = (at / columns * stride + tap / 2 % 3 * dilation).wrapping_sub(padding);
                let column = (at % columns * stride + tap % 2 * dilation).wrapping_sub(padding);
                if row < 5 && column < 6 {
                    sample(channel * 30 + row * 6 + column) * sample(m * each * 6 + tap)
                } else {
                    0.0
                }
            })
        };
        assert_eq!(found[0], grid(filters, rows * columns, element));
    }
    let found = outputs(0, "() -> (y: i32[1, 2])", "let y = conv1d([[1, 2, 3, 4]], [[[1, 10]]], 2, 1, 2);");
    assert_eq!(found[0], [20.0, 42.0]);
}

#[test]
fn transposed_convolution_spreads_each_input_over_a_window() {
    for (groups, stride, padding, dilation, extra) in
        [(1, 2, 1, 1, 1), (2, 3, 0, 1, 0), (2, 2, 1, 2, 1), (1, 1, 0, 3, 0)]
    {
        let (filters, side) = (3 * groups, 2 * stride + 2 * dilation + 1 - 2 * padding + extra);
        let found = outputs(
            0,
            &format!("(x: f32[4, 3, 3], w: f32[4, 3, 3, 3]) -> (y: f32[{filters}, {side}, {side}])"),
            &format!("let y = conv_transpose2d(x, w, {stride}, {padding}, {dilation}, {extra}, {groups});"),
        );
        let mut wanted = vec![0.0; filters * side * side];
        for (input, tap) in (0..36).flat_map(|input| (0..27).map(move |tap| (input, tap))) {
            let row = (input / 3 % 3 * stride + tap / 3 % 3 * dilation).wrapping_sub(padding);
            let column = (input % 3 * stride + tap % 3 * dilation).wrapping_sub(padding);
            if row < side && column < side {
                let m = input / 9 / (4 / groups) * 3 + tap / 9;
                wanted[(m * side + row) * side + column] += sample(input) * sample(input / 9 * 27 + tap);
            }
        }
        assert_eq!(found[0], wanted);
    }
}

#[test]
fn pools() {
    let found = outputs(
        0,
        "() -> (top: f32[2, 2], mean: f32[2, 2], all: f32)",
        "let x = [[-1.0, -2, -3], [-4, -5, -6], [-7, -8, -9]]; let top = max_pool2d(x, 3, 2, 1);
        let mean = average_pool2d(x, 2, 2, 1); let all = global_average_pool2d(x);",
    );
    assert_eq!(found, [&[-1.0, -2.0, -4.0, -5.0][..], &[-0.25, -1.25, -2.75, -7.0], &[-5.0]]);
}

#[test]
fn norms() {
    let found = outputs(
        6,
        "(r: f64[N], x: f64[4, 1, 3], s: f64[4]) -> (layer: f64[N], rms: f64[N], group: f64[4, 1, 3], batch: f64[4, 1, 3])",
        "let layer = layer_norm(r, r + 1, r, 0.5); let rms = rms_norm(r, r + 1, 0.5);
        let group = group_norm(x, s + 1, s, 2, 0.5); let batch = batch_norm(x, s + 1, s, -s, s * s, 0.5);",
    );
    let standard = |at: usize| {
        let mean = total(6, |i| sample(at / 6 * 6 + i)) / 6.0;
        (sample(at) - mean) / (total(6, |i| (sample(at / 6 * 6 + i) - mean).powi(2)) / 6.0 + 0.5).sqrt()
    };
    let affine = |x: f64, at: usize| x * (sample(at) + 1.0) + sample(at);
    let root = (total(6, |i| sample(i).powi(2)) / 6.0 + 0.5).sqrt();
    assert_close(&found[0], (0..6).map(|i| affine(standard(i), i)), 1e-12);
    assert_close(&found[1], samples(6).iter().map(|x| x / root * (x + 1.0)), 1e-12);
    assert_close(&found[2], (0..12).map(|i| affine(standard(i), i / 3)), 1e-12);
    let stored = |i: usize| (sample(i) + sample(i / 3)) / (sample(i / 3).powi(2) + 0.5).sqrt();
    assert_close(&found[3], (0..12).map(|i| affine(stored(i), i / 3)), 1e-12);
}

#[test]
fn each_attention_sees_the_keys_that_it_should() {
    let found = outputs(
        5,
        "(q: f64[3, 4], k: f64[N, 4], v: f64[N, 2]) -> (a: f64[3, 2], m: f64[3, 2], c: f64[3, 2], f: f64[3, 2])",
        "let a = attention(q, k, v); let mask[i < 3, j < N] = j < 2 * i; let m = masked_attention(q, k, v, mask);
        let c = causal_attention(q, k, v); let f = cached_attention(q, k, v, [0, 2, 99]);",
    );
    for (found, seen) in found.iter().zip([[5, 5, 5], [0, 2, 4], [3, 4, 5], [0, 2, 5]]) {
        let share = |i: usize, j: usize| (total(4, |d| sample(4 * i + d) * sample(4 * j + d)) / 2.0).exp();
        let mixed = |i: usize, e| {
            total(seen[i], |j| share(i, j) / total(seen[i], |j| share(i, j)) * sample(2 * j + e))
        };
        assert_close(found, grid(3, 2, mixed), 1e-12);
    }
}

#[test]
fn recurrent_cells_order_their_gates_as_pytorch_does() {
    let found = outputs(
        0,
        "(x: f64[3], h: f64[2], w: f64[8, 3], r: f64[8, 2], b: f64[8], w3: f64[6, 3], r3: f64[6, 2], b3: f64[6])
            -> (lstm: f64[2], cell: f64[2], gru: f64[2])",
        "let (lstm, cell) = lstm_cell(x / 9, h / 9, h, w, r, b); let gru = gru_cell(x / 9, h / 9, w3, r3, b3, -b3);",
    );
    let product = |row: usize, width: usize| total(width, |k| sample(k) / 9.0 * sample(row * width + k));
    let gate = |row: usize| product(row, 3) + product(row, 2) + sample(row);
    let cell = |n: usize| sigmoid(gate(2 + n)) * sample(n) + sigmoid(gate(n)) * gate(4 + n).tanh();
    assert_close(&found[0], (0..2).map(|n| sigmoid(gate(6 + n)) * cell(n).tanh()), 1e-12);
    assert_close(&found[1], (0..2).map(cell), 1e-12);
    let gru = |n: usize| {
        let [reset, update] = [n, 2 + n].map(|row| sigmoid(product(row, 3) + product(row, 2)));
        let new = (product(4 + n, 3) + sample(4 + n) + reset * (product(4 + n, 2) - sample(4 + n))).tanh();
        (1.0 - update) * new + update * sample(n) / 9.0
    };
    assert_close(&found[2], (0..2).map(gru), 1e-12);
}
