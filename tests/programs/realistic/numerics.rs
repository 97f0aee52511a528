use tegula_ir::scalar::Elem::{F32, F64, I32};

use super::{check, noise};
use crate::paths::tensor;

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The mean of the rows of `values`, weighted by how well the rows of `keys` match a query.
fn attend(query: &[f64], keys: &[f64], values: &[f64]) -> Vec<f64> {
    let width = query.len();
    let weights: Vec<_> =
        keys.chunks(width).map(|key| (dot(query, key) / (width as f64).sqrt()).exp()).collect();
    let column = |d: usize| values.iter().skip(d).step_by(width).copied().collect::<Vec<_>>();
    (0..width).map(|d| dot(&weights, &column(d)) / weights.iter().sum::<f64>()).collect()
}

#[test]
fn causal_attention() {
    let run = |length: usize| {
        let [q, k, v] = [1, 2, 3].map(|seed| noise(seed, 2 * length * 24));
        let out = (0..2 * length).flat_map(|row| {
            let seen = row / length * length * 24..(row + 1) * 24;
            attend(&q[row * 24..][..24], &k[seen.clone()], &v[seen])
        });
        let out = out.collect();
        ([q, k, v].map(|values| tensor(F32, &[2, length, 24], values)).into(), vec![out])
    };
    check(include_str!("attention.tg"), [53, 1, 0, 16].map(run).into(), 1e-5);
}

#[test]
fn key_value_cache() {
    let (mut keys, mut values) = (Vec::new(), Vec::new());
    let run = |step: u64| {
        let [q, k, v] = [0, 1, 2].map(|n| noise(3 * step + n, 20));
        keys.extend(&k);
        values.extend(&v);
        let recent = keys.len().saturating_sub(5 * 20)..;
        let out = attend(&q, &keys[recent.clone()], &values[recent]);
        ([q, k, v].map(|values| tensor(F32, &[20], values)).into(), vec![out])
    };
    check(include_str!("cache.tg"), (0..8).map(run).collect(), 1e-5);
}

#[test]
fn cholesky() {
    const N: usize = 18;
    let entries = noise(1, N * N);
    let entry = |at: usize| {
        if at / N == at % N {
            3.0 + entries[at]
        } else if at % N < at / N {
            entries[at]
        } else {
            0.0
        }
    };
    let lower: Vec<_> = (0..N * N).map(entry).collect();
    let square = (0..N * N).map(|at| dot(&lower[at / N * N..][..N], &lower[at % N * N..][..N]));
    let inputs = vec![tensor(F64, &[N, N], square)];
    check(include_str!("cholesky.tg"), vec![(inputs, vec![lower])], 1e-12);
}

#[test]
fn conjugate_gradients() {
    // The five-point Laplacian of a grid of 7 by 9, in compressed rows.
    let (mut starts, mut columns, mut values, mut right) = (vec![0], Vec::new(), Vec::new(), Vec::new());
    let solution = noise(1, 63);
    for row in 0..63i32 {
        let near = (0..63i32).filter(|other| (other / 9 - row / 9).abs() + (other % 9 - row % 9).abs() <= 1);
        let entries: Vec<_> = near.map(|other| (other, if other == row { 4.0 } else { -1.0 })).collect();
        right.push(entries.iter().map(|&(column, value)| value * solution[column as usize]).sum::<f64>());
        columns.extend(entries.iter().map(|entry| entry.0));
        values.extend(entries.iter().map(|entry| entry.1));
        starts.push(columns.len() as i32);
    }
    let count = [columns.len()];
    let inputs = vec![
        tensor(I32, &[64], starts),
        tensor(I32, &count, columns),
        tensor(F32, &count, values),
        tensor(F32, &[63], right),
    ];
    check(include_str!("gradients.tg"), vec![(inputs, vec![solution])], 1e-4);
}
