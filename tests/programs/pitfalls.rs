//! Faults that users have met in other compilers, which need more data than `worked/pitfalls.tg` lists.

use std::fmt::Write;
use std::iter::repeat_n;

use tegula_ir::interpret::{Error, Interpreter};
use tegula_ir::scalar::Elem;
use tegula_lang::Options;

use crate::paths::{Trial, assert_near, elaborate, numbers, tensor};

/// Runs a pipeline of one `f32` vector on each of `runs`, which come with all its outputs' elements.
fn check(text: &str, runs: Vec<(Vec<f64>, Vec<f64>)>, tolerance: f64) {
    let graph = elaborate(text, &Options::default()).unwrap_or_else(|errors| panic!("{errors}"));
    let inputs = runs.iter().map(|(x, _)| vec![tensor(Elem::F32, &[x.len()], x.clone())]).collect();
    Trial { graph, weights: Vec::new(), runs: inputs }.on_every_path(|path, outcomes| {
        for (run, (outcome, (_, expected))) in outcomes.iter().zip(&runs).enumerate() {
            let found: Vec<_> = outcome.outputs.as_ref().unwrap().iter().flat_map(numbers).collect();
            assert_near(&format!("{path}, run {run}"), &found, expected, tolerance);
        }
    });
}

#[test]
fn the_tail_of_a_vector_adds_nothing() {
    let text = |dim: &str| {
        format!(
            "dim N {dim}; pipeline tails(x: f32[N]) -> (m: f32, s: f32) {{ let m = max[i](x[i]); let s = sum[i](x[i] + 3.0); }}"
        )
    };
    let run = |n: usize| (vec![-2.0; n], vec![-2.0, n as f64]);
    check(&text("<= 33"), (1..=33).map(run).collect(), 0.0);
    (1..=33).for_each(|n| check(&text(&format!("= {n}")), vec![run(n)], 0.0));
}

#[test]
fn a_nan_wins_in_every_lane_and_chunk() {
    for (n, step) in [(5, 1), (131, 1), (70_001, 9_973)] {
        let text = format!(
            "pipeline nan(x: f32[{n}]) -> (m: f32, at: i32) {{ let m = max[i](x[i]); let at = argmax[i](x[i]); }}"
        );
        let run = |at: usize| {
            let x =
                (0..n).map(|i| if i == at || i == n - 1 { f64::NAN } else { [2.0, 7.0, 4.0, 1.0][i % 4] });
            (x.collect(), vec![f64::NAN, at as f64])
        };
        check(&text, (0..n).step_by(step).map(run).collect(), 0.0);
    }
}

#[test]
fn a_long_sum_is_accurate() {
    let text = "pipeline long(x: f32[1000003]) -> (s: f32) { let s = sum[i](x[i]); }";
    check(text, vec![(vec![0.1; 1_000_003], vec![f64::from(0.1f32) * 1_000_003.0])], 1e-6);
}

#[test]
fn a_thousand_stencils_compile() {
    const N: usize = 40;
    let text = format!(
        "pipeline chain(x: f32[{N}]) -> (u: f32[{N}]) {{
            var u = x;
            for _step < 1000 {{ let next[i < {N}] = (u.wrap[i - 1] + u[i] + u.wrap[i + 1]) % 251; u = next; }}
        }}"
    );
    let x: Vec<_> = (0..N).map(|i| (i * i % 17) as f64).collect();
    let step =
        |u: Vec<f64>, _| (0..N).map(|i| (u[(i + N - 1) % N] + u[i] + u[(i + 1) % N]) % 251.0).collect();
    check(&text, vec![(x.clone(), (0..1000).fold(x, step))], 0.0);
}

#[test]
fn a_long_chain_of_unbounded_stencils_takes_neither_exponential_time_nor_stack() {
    let mut text = String::from("pipeline chain(x: f32[3]) -> (y: f32[2]) { let t0[i] = x.clamp[i];");
    (1..=300).for_each(|n| write!(text, "let t{n}[i] = max(t{0}[i - 1], t{0}[i + 1]) + 1;", n - 1).unwrap());
    check(&(text + "let y[i] = t300[i]; }"), vec![(vec![1.0, 9.0, 2.0], vec![302.0, 309.0])], 0.0);
}

#[test]
fn forty_inputs_add_up() {
    let names: Vec<_> = (0..40).map(|n| format!("x{n}")).collect();
    let text = format!(
        "pipeline many({}: f32[9]) -> (y: f32[9]) {{ let y = {}; }}",
        names.join(": f32[9], "),
        names.join(" + ")
    );
    let inputs = (0..40).map(|n| tensor(Elem::F32, &[9], repeat_n(n, 9))).collect();
    let trial = Trial {
        graph: elaborate(&text, &Options::default()).unwrap(),
        weights: Vec::new(),
        runs: vec![inputs],
    };
    trial.on_every_path(|path, runs| {
        assert_near(path, &numbers(&runs[0].outputs.as_ref().unwrap()[0]), &[780.0; 9], 0.0)
    });
}

#[test]
fn the_interpreter_calls_extern_tasks_once_and_falls_back_to_their_bodies() {
    let text = "extern task bump(x: i32[2]) -> (x: i32[2]);
        extern task double(x: i32[2]) -> (y: i32[2]) { let y = 2 * x; }
        pipeline calls(x: i32[2]) -> (y: i32[2]) { bump(x); let y = double(bump(x)); }";
    let graph = elaborate(text, &Options::default()).unwrap();
    let calls = std::cell::Cell::new(0);
    let mut interpreter = Interpreter::new(&graph, Vec::new()).unwrap();
    let inputs = [tensor(Elem::I32, &[2], [1, 5])];
    assert_eq!(interpreter.run(&inputs), Err(Error::NotSupplied { task: "bump".into() }));
    interpreter.supply("double", Box::new(|_, _| Err("broken".into())));
    interpreter.supply(
        "bump",
        Box::new(|_, results| {
            calls.set(calls.get() + 1);
            results[0].bytes[0] += 1;
            Ok(())
        }),
    );
    assert_eq!(interpreter.run(&inputs), Ok(vec![tensor(Elem::I32, &[2], [4, 10])]));
    assert_eq!(calls.get(), 2);
}

#[test]
fn sums_down_the_columns_of_a_large_matrix_are_right() {
    const ROWS: usize = 1031;
    const COLUMNS: usize = 523;
    let text = format!(
        "pipeline columns(x: f32[{ROWS} * {COLUMNS}]) -> (total: f32[{COLUMNS}], at: i32[{COLUMNS}]) {{
            @keep let m[r < {ROWS}, c < {COLUMNS}] = x[r * {COLUMNS} + c];
            let total[c] = sum[r](m[r, c]);
            let at[c] = argmax[r](m[r, c]);
        }}"
    );
    let x: Vec<_> = (0..ROWS * COLUMNS).map(|at| (at * at % 1009) as f64).collect();
    let column = |c: usize| x.iter().skip(c).step_by(COLUMNS).copied();
    let first_best = |c| column(c).enumerate().min_by(|a, b| b.1.total_cmp(&a.1)).map(|best| best.0);
    let totals = (0..COLUMNS).map(|c| column(c).sum());
    let expected = totals.chain((0..COLUMNS).map(|c| first_best(c).unwrap() as f64)).collect();
    check(&text, vec![(x, expected)], 0.0);
}

#[test]
fn a_masked_score_has_no_share_and_a_masked_row_gives_zeros() {
    let text = "import std.nn; pipeline shares(x: f32[4]) -> (y: f32[4]) { let y = softmax(x); }";
    check(text, vec![(vec![f64::NEG_INFINITY, f64::NEG_INFINITY, 0.0, 0.0], vec![0.0, 0.0, 0.5, 0.5])], 1e-6);
    let text = "import std.nn; pipeline rows(x: f32[6]) -> (y: f32[3, 2]) {
        let rows = reshape(x, [3, 2]);
        let mask[i < 3, j < 3] = i != 1 && j == 2 - i;
        let y = masked_attention(rows, rows, rows, mask);
    }";
    check(text, vec![(vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0], vec![5.0, 6.0, 0.0, 0.0, 1.0, 2.0])], 1e-6);
}

#[test]
fn a_sum_of_nothing_is_zero_whatever_its_factors() {
    let text = "dim N <= 40; pipeline p(x: f32[N]) -> (mean: f32, power: f32, scaled: f32) {
        let mean = sum[i](x[i] / N);
        let power = sum[i](x[i] * x[i] / N);
        let scaled = sum[i](x[i] * x[i] / x[N - 1]);
    }";
    check(text, vec![(vec![], vec![0.0; 3]), (vec![2.0, 4.0], vec![3.0, 10.0, 5.0])], 0.0);
}
