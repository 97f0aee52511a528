use super::*;
use crate::scalar::BinOp::*;

fn dims() -> (Dims, Size, Size) {
    let mut dims = Dims::default();
    let (n, m) = (dims.given("N", 20).into(), dims.given("M", 6).into());
    (dims, n, m)
}

#[test]
fn equal_expressions_give_equal_sizes() {
    let (mut dims, n, m) = dims();
    let area = dims.apply(Mul, &(n.clone() * 2), &m);
    let volume = dims.apply(Mul, &area, &(n.clone() + 1));
    assert_eq!(volume, dims.product(&[m.clone(), n.clone() * 2 + 2, n.clone()]));
    assert_eq!(dims.apply(Div, &(n.clone() * 2 + 3), &2.into()), n.clone() + 1);
    assert_eq!(dims.apply(Min, &n, &m), dims.apply(Min, &m, &n));
    let nothing = Size::from(dims.given("Z", 0));
    assert_eq!([dims.at_least_zero(&n), dims.at_least_zero(&nothing)], [n, nothing]);
    assert_eq!(dims.at_least_zero(&(m + -6)), 0.into());
}

#[test]
fn sizes_are_shown_as_source() {
    let (mut dims, n, m) = dims();
    let half = dims.apply(Div, &(n.clone() + 1), &2.into());
    let inner = dims.at_least_zero(&(m.clone() + -2));
    let area = dims.apply(Mul, &half, &inner);
    let shown = [m - &n + -1, half.clone() + 1, half * -2, area].map(|size| dims.display(&size).to_string());
    assert_eq!(
        shown,
        ["-N + M - 1", "(N + 1) / 2 + 1", "-2 * ((N + 1) / 2)", "((N + 1) / 2) * max(M - 2, 0)"]
    );
}

#[test]
fn folding_keeps_every_value() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut dims, n, m) = dims();
        let mut sizes = vec![n, m, rng.i64(-3..9).into(), rng.i64(1..5).into()];
        let mut steps = Vec::new();
        for _ in 0..5 {
            let op =
                rng.choice([Add, Sub, Mul, Div, Rem, Min, Max, And, Or, Xor, Shr, Lt, Le, Eq, Ne]).unwrap();
            let (a, b) = (rng.usize(..sizes.len()), rng.usize(..sizes.len()));
            sizes.push(dims.apply(op, &sizes[a], &sizes[b]));
            steps.push((op, a, b));
        }
        for _ in 0..30 {
            let values = dims.eval(|dim| rng.i64(0..=dims[dim].max));
            for (size, &(op, a, b)) in sizes[4..].iter().zip(&steps) {
                let expected = scalar::integer(op, sizes[a].eval(&values), sizes[b].eval(&values), 64);
                assert_eq!(size.eval(&values), expected, "seed {seed}");
                assert!((dims.lower(size)..=dims.upper(size)).contains(&expected), "seed {seed}");
            }
        }
    }
}
