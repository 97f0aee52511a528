//! `std.optim`, against the update rules written out in Rust.

use crate::{graph, numbers, run};

/// The outputs of a pipeline after `steps` runs, with inputs that count up from -2.
fn after(steps: usize, pipeline: &str) -> Vec<Vec<f64>> {
    let graph = graph(&format!("import std.optim; pipeline p{pipeline}"));
    run(&graph, steps, |at| at as f64 - 2.0).iter().map(numbers).collect()
}

#[test]
fn sgd_and_adam_follow_their_rules() {
    let found = after(
        7,
        "(goal: f64[4]) -> (u: f64[4], v: f64[4]) {
            state u: f64[4] = 0.5;
            state v: f64[4] = 0.5;
            u = sgd(u, u - goal, 0.1, 0.9);
            v = adam(v, v - goal, 0.1);
        }",
    );
    for (at, goal) in [-2.0, -1.0, 0.0, 1.0].into_iter().enumerate() {
        let (mut u, mut velocity, mut v, mut mean, mut square) = (0.5, 0.0, 0.5, 0.0, 0.0f64);
        for step in 1..=7 {
            velocity = 0.9 * velocity + (u - goal);
            u -= 0.1 * velocity;
            mean = 0.9 * mean + 0.1 * (v - goal);
            square = 0.999 * square + 0.001 * (v - goal) * (v - goal);
            v -= 0.1 * mean
                / (1.0 - 0.9f64.powi(step))
                / ((square / (1.0 - 0.999f64.powi(step))).sqrt() + 1e-8);
        }
        assert!((found[0][at] - u).abs() < 1e-12 && (found[1][at] - v).abs() < 1e-12, "{found:?}, {u}, {v}");
    }
}

#[test]
fn sparsify_takes_the_largest_and_of_equals_the_earliest() {
    let kept = |k: usize| {
        let signature = format!("(x: f32[6]) -> (values: f32[{k}], indices: i32[{k}])");
        after(1, &format!("{signature} {{ let (values, indices) = sparsify(x, {k}); }}"))
    };
    assert_eq!(kept(0), [[0.0; 0]; 2]);
    assert_eq!(kept(2), [[-2.0, 3.0], [0.0, 5.0]]);
    assert_eq!(kept(4), [[-2.0, -1.0, 2.0, 3.0], [0.0, 1.0, 4.0, 5.0]]);
    assert_eq!(kept(6)[1], [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
}

#[test]
fn a_sum_in_bf16_is_rounded_to_that() {
    let found = after(1, "(x: f32[2, 2]) -> (y: f32[2, 2]) { let y = allreduce_bf16(x + 257.25); }");
    assert_eq!(found[0], [255.0, 256.0, 258.0, 258.0]);
}
