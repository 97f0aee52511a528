//! Has Tegula schedule this program's own functions across the cores.

use tegula_runtime::{Runtime, TaskError};

tegula_runtime::include_plan!("cholesky");
use cholesky::dims::{B, T};

fn dot(p: &[f64], q: &[f64]) -> f64 {
    p.iter().zip(q).map(|(p, q)| p * q).sum()
}

/// Replaces the lower triangle of `a` by L, where L Lᵀ = A.
fn factor(a: &mut [f64]) -> Result<(), TaskError> {
    for i in 0..B {
        for j in 0..=i {
            let rest = a[i * B + j] - dot(&a[i * B..][..j], &a[j * B..][..j]);
            if i == j && rest <= 0.0 {
                return Err("the matrix is not positive definite".into());
            }
            a[i * B + j] = if i == j { rest.sqrt() } else { rest / a[j * B + j] };
        }
    }
    Ok(())
}

/// Replaces `a` by X, where X Lᵀ = A.
fn solve(l: &[f64], a: &mut [f64]) {
    for row in a.chunks_mut(B) {
        for j in 0..B {
            row[j] = (row[j] - dot(&row[..j], &l[j * B..][..j])) / l[j * B + j];
        }
    }
}

/// Subtracts P Qᵀ from `a`.
fn subtract_product(p: &[f64], q: &[f64], a: &mut [f64]) {
    for (at, element) in a.iter_mut().enumerate() {
        *element -= dot(&p[at / B * B..][..B], &q[at % B * B..][..B]);
    }
}

/// Where the element at row `i` and column `j` lies among the tiles.
fn place(i: usize, j: usize) -> usize {
    ((i / B * T + j / B) * B + i % B) * B + j % B
}

fn main() -> Result<(), tegula_runtime::Error> {
    let mut cholesky = cholesky::Instance::new(&Runtime::default())?;
    // A result named like a parameter arrives holding that argument.
    cholesky.supply("factor", |call| factor(call.output(0)?.into_slice()?))?;
    cholesky.supply("solve", |call| {
        solve(call.input(0)?.as_slice()?, call.output(0)?.into_slice()?);
        Ok(())
    })?;
    cholesky.supply("subtract_product", |call| {
        subtract_product(
            call.input(0)?.as_slice()?,
            call.input(1)?.as_slice()?,
            call.output(0)?.into_slice()?,
        );
        Ok(())
    })?;

    // The factor of min(i, j) + 1 is a triangle of ones.
    let n = T * B;
    let triangle = || (0..n).flat_map(|i| (0..=i).map(move |j| (i, j)));
    let (mut matrix, mut lower) = (vec![0.0; n * n], vec![0.0; n * n]);
    triangle().for_each(|(i, j)| matrix[place(i, j)] = (j + 1) as f64);
    cholesky.run(&matrix, &mut lower)?;
    assert!(triangle().all(|(i, j)| lower[place(i, j)] == 1.0));
    println!("factored a {n} by {n} matrix in {T} by {T} tiles");

    // A task's error fails that run, and nothing more.
    matrix[place(n - 1, n - 1)] = 0.0;
    println!("{}", cholesky.run(&matrix, &mut lower).expect_err("this matrix has no factor"));
    Ok(())
}
