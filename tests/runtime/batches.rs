//! Several requests in one run.

use super::*;

const SCORES: &str = "
    dim B <= 8;
    pipeline p(x: i32[B, 2], by: i32) -> (y: i32[B], twice: i32[B, 2]) {
        state runs: i32 = 0;
        runs += 1;
        let y[b] = by * (x[b, 0] - x[b, 1]);
        let twice = 2 * x;
    }";

/// Each request's two outputs. Arguments go by name, against the declared order.
fn run_batch(instance: &mut Instance, requests: &[(&[i32], i32)]) -> Result<Vec<[Vec<i32>; 2]>> {
    let mut results: Vec<_> =
        requests.iter().map(|(x, _)| [vec![-1; x.len() / 2], vec![-1; x.len()]]).collect();
    let inputs = requests
        .iter()
        .map(|(x, by)| [Input::new(std::slice::from_ref(by)).named("by"), Input::new(x).named("x")]);
    let outputs =
        results.iter_mut().map(|[y, twice]| [Output::new(twice).named("twice"), Output::new(y).named("y")]);
    let mut bound: Vec<_> = inputs.zip(outputs).collect();
    instance.run_batch(
        &mut bound.iter_mut().map(|(inputs, outputs)| (&inputs[..], &mut outputs[..])).collect::<Vec<_>>(),
    )?;
    Ok(results)
}

#[test]
fn a_batch_is_one_run_with_the_results_of_its_requests() {
    let mut p = instance(&plan(SCORES), 2);
    for _ in 0..2 {
        let results = run_batch(&mut p, &[(&[5, 1], 10), (&[], 10), (&[7, 9, 4, 1], 10)]).unwrap();
        assert_eq!(results, [[vec![40], vec![10, 2]], [vec![], vec![]], [vec![-20, 30], vec![14, 18, 8, 2]]]);
    }
    assert_eq!(state::<i32>(&p, "runs"), [2]);
}

#[test]
fn a_batch_that_is_not_one_says_why_and_does_not_run() {
    let mut p = instance(&plan(SCORES), 1);
    let mut refuses =
        |requests: &[(&[i32], i32)], text| fails(run_batch(&mut p, requests), ErrorKind::Argument, text);
    refuses(&[], "no requests");
    refuses(&[(&[0; 2], 1), (&[0; 2], 2)], "request 1: `by` is not batched, and differs");
    refuses(&[(&[0; 10], 1), (&[0; 8], 1)], "request 1: the batch makes `B` 9, and its bound is 8");
    refuses(&[(&[0; 2], 1), (&[0; 3], 1)], "request 1: input `x");
    assert_eq!(state::<i32>(&p, "runs"), [0]);

    let (one, two) = ([Input::new(&[1])], [Input::new(&[1; 4])]);
    let mut total =
        instance(&plan("dim B <= 8; pipeline p(x: i32[B]) -> (y: i32) { let y = sum[b](x[b]); }"), 1);
    fails(
        total.run_batch(&mut [(&one, &mut [Output::new(&mut [0])])]),
        ErrorKind::Argument,
        "cannot be batched",
    );
    let square = "dim B <= 8; pipeline p(x: i32[B]) -> (y: i32[B, B]) { let y[i, j] = x[i] * x[j]; }";
    let (mut square, mut a, mut b) = (instance(&plan(square), 1), [0; 16], [0; 16]);
    let mut requests = [(&two[..], &mut [Output::new(&mut a)][..]), (&two, &mut [Output::new(&mut b)])];
    fails(square.run_batch(&mut requests), ErrorKind::Argument, "output `y");
}
