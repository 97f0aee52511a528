//! Collectives, among ranks that are threads.

use std::time::Duration;

use tegula_runtime::internal::{GpuFault, RehearseGpu, group_of_threads};
use tegula_runtime::{ErrorKind, Group, Input, Instance, Plan, Runtime};

use super::{POLICIES, fails, plan, run};

/// Gives what `work` gives on each rank. They differ in their threads and policies.
pub fn on_ranks<T: Send>(
    plan: &Plan,
    ranks: usize,
    work: impl Fn(usize, &mut Instance) -> T + Sync,
) -> Vec<T> {
    let rank = |group: Group| {
        let (threads, policy) = ([2, 1, 3][group.rank() % 3], POLICIES[(group.rank() + ranks) % 3]);
        let runtime = Runtime::builder().threads(threads).policy(policy);
        let result = work(group.rank(), &mut Instance::new(plan, &runtime.group(&group).build()).unwrap());
        drop(group.leave());
        result
    };
    std::thread::scope(|scope| {
        let groups = group_of_threads(ranks).unwrap().into_iter();
        let threads: Vec<_> = groups.map(|group| scope.spawn(|| rank(group))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn every_type_and_length_sums_alike_on_any_number_of_ranks() {
    let plan = plan(
        "dim N <= 9001;
         pipeline sums(x: i32[N]) -> (y: f64[6, N]) {
             let y = [
                 f64(allreduce(u8(x))), f64(allreduce(i16(x))), f64(allreduce(i64(x) << 33)),
                 f64(allreduce(f32(x))), f64(allreduce(f64(x) / 4)), f64(allreduce(bf16(x * 0 + 256 - 255 * min(rank(), 1)))),
             ];
         }",
    );
    for ranks in [1, 2, 3, 5] {
        on_ranks(&plan, ranks, |rank, instance| {
            for length in [9001, 0, 3, 2222] {
                let x: Vec<i32> = (0..length).map(|at| at + rank as i32).collect();
                let totals = (0..length).map(|at| (0..ranks as i32).map(|rank| at + rank).sum::<i32>());
                // Added in `bf16`, each 1 would be lost beside the 256.
                let narrow = [256.0, 256.0, 258.0, 0.0, 260.0][ranks - 1];
                let forms: [&dyn Fn(i32) -> f64; 6] = [
                    &|total| (total as u8).into(),
                    &|total| (total as i16).into(),
                    &|total| f64::from(total) * 2f64.powi(33),
                    &|total| total.into(),
                    &|total| f64::from(total) / 4.0,
                    &|_| narrow,
                ];
                let expected: Vec<f64> =
                    forms.into_iter().flat_map(|form| totals.clone().map(form)).collect();
                assert!(
                    run::<f64>(instance, &[Input::new(&x)]).unwrap() == expected,
                    "{length} on {ranks} ranks"
                );
            }
        });
    }
}

#[test]
fn collectives_stand_in_branches_loops_mapped_tasks_and_gradients() {
    let plan = plan(
        "task everyone(x: f32) -> (all: f32[3]) { let all = allgather(x, 3); }
         pipeline control(x: f32) -> (y: f32[5]) {
             var u = x;
             repeat _round < 20 while allreduce(u) < 100 { u = u + allreduce(u) / 3; }
             var v = 0.0;
             when allreduce(x) > 5 { v = allreduce(x * x); }
             let table = everyone([x, -x]);
             let total = allreduce(x * x);
             let shares = allgather(x, 3);
             let y = [u, v, table[1, 2], grad(total, x), grad(x * shares[2], x)];
         }",
    );
    let results = on_ranks(&plan, 3, |rank, instance| {
        run::<f32>(instance, &[Input::new(&[1.0 + rank as f32])]).unwrap()
    });
    // The total doubles in each round. A gradient is that of the sum of every rank's loss.
    assert_eq!(
        results,
        [[63.0, 14.0, -3.0, 6.0, 3.0], [64.0, 14.0, -3.0, 12.0, 3.0], [65.0, 14.0, -3.0, 18.0, 9.0]]
    );
}

#[test]
fn top_k_sends_the_largest_elements_and_owes_the_rest() {
    let plan =
        plan("import std.optim; pipeline p(x: f32[4]) -> (y: f32[4]) { let y = allreduce_top_k(x, 2, 2); }");
    let results = on_ranks(&plan, 2, |rank, instance| {
        let gradients = [[[1.0f32, -4.0, 1.0, 1.0], [0.0, 2.0, 3.0, 0.5]][rank], [0.0; 4], [0.0; 4]];
        gradients.map(|x| run::<f32>(instance, &[Input::new(&x)]).unwrap())
    });
    assert_eq!(results[0], [[1.0, -2.0, 3.0, 0.0], [0.0, 0.0, 1.0, 1.5], [0.0; 4]]);
    assert_eq!(results[0], results[1]);
}

const CHECKED: &str = "
    pipeline checked(x: f32) -> (y: f32) {
        state runs: f32 = 0;
        runs += 1;
        assert x > 0, \"x is not positive\";
        let y = allreduce(allreduce(x));
    }";

#[test]
fn a_failed_run_fails_every_rank_for_good_but_not_one_that_is_alone() {
    let (plan, step) =
        (plan(CHECKED), |instance: &mut Instance, x: f32| run::<f32>(instance, &[Input::new(&[x])]));
    on_ranks(&plan, 3, |rank, instance| {
        assert_eq!(step(instance, 1.0).unwrap(), [9.0]);
        let (x, kind) = if rank == 1 { (-1.0, ErrorKind::Assert) } else { (1.0, ErrorKind::Rank) };
        fails(step(instance, x), kind, "x is not positive");
        fails(step(instance, 1.0), ErrorKind::Rank, "x is not positive");
        assert_eq!(super::state::<f32>(instance, "runs"), [1.0]);
    });
    let mut alone = super::instance(&plan, 1);
    fails(step(&mut alone, -1.0), ErrorKind::Assert, "x is not positive");
    assert_eq!(step(&mut alone, 2.0).unwrap(), [2.0]);
}

#[test]
fn a_rank_that_never_comes_is_not_waited_for_past_the_time_out() {
    let groups = group_of_threads(2).unwrap();
    let mut instance = Instance::new(&plan(CHECKED), &Runtime::builder().group(&groups[0]).build()).unwrap();
    instance.set_timeout(Some(Duration::from_millis(50)));
    let error = run::<f32>(&mut instance, &[Input::new(&[1.0f32])]).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Rank | ErrorKind::TimedOut), "{error}");
}

#[cfg(feature = "gpu")]
#[test]
fn a_rank_that_loses_its_gpu_carries_on_and_repeats_no_collective() {
    let plan = super::gpu_plan(
        "pipeline p(x: i32[64]) -> (y: i32[64]) {
            state total: i32[64] = 0;
            var v = allreduce(x * 3 + total);
            repeat round < 2 {
                let all = allgather(v * 5, 2);
                v = allreduce(v + round) - all[1];
            }
            total = total + v;
            let y = total ^ x;
        }",
    );
    let job = |loss: Option<u64>| {
        let (groups, failing) = (group_of_threads(2).unwrap(), super::gpu::builder()?);
        let failing = failing.rehearse(loss.map(GpuFault::Loss));
        let rank = |runtime: tegula_runtime::RuntimeBuilder, rank: usize| {
            let mut instance = Instance::new(&plan, &runtime.group(&groups[rank]).build()).unwrap();
            let x: Vec<i32> = (0..64).map(|at| at + rank as i32).collect();
            [(); 3].map(|()| (run::<i32>(&mut instance, &[Input::new(&x)]).unwrap(), instance.used_gpu()))
        };
        Some(std::thread::scope(|scope| {
            scope.spawn(|| rank(Runtime::builder().device(tegula_runtime::Device::Cpu), 0));
            rank(failing, 1)
        }))
    };
    let Some(whole) = job(None) else { return };
    for loss in [0, 1, 3, 4, 8] {
        let runs = job(Some(loss)).unwrap();
        assert!(runs.iter().any(|run| !run.1), "the GPU was not lost at step {loss}");
        assert!(runs.iter().map(|run| &run.0).eq(whole.iter().map(|run| &run.0)), "at step {loss}");
    }
}
