//! `@redundant` against a flipped bit.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use super::*;

const GUARDED: &str = "
    ATTRIBUTE pipeline p(x: f32[40, 40], at: i32) -> (y: f32[40, 40]) {
        state seen: f32[64] = 0;
        seen[at] += x[0, 0];
        var y[i, j] = sum[k](x[i, k] * x[k, j]);
        repeat _k < 2 { y[i, j] = y.wrap[i, j + 1] + seen[5] for [i, j]; }
    }";

/// A run with a bit flipped after so many steps.
fn flipped(plan: &Plan, threads: usize, after: u64) -> (Result<Vec<f32>>, Instance) {
    let mut p = instance(plan, threads);
    tegula_runtime::internal::flip_a_bit(&mut p, after);
    (run(&mut p, &[Input::new(&noise(1600)), Input::new(&[5])]), p)
}

#[test]
fn three_copies_outvote_a_flip_at_any_step_and_two_notice_it() {
    let [plain, two, three] =
        ["", "@redundant(2)", "@redundant(3)"].map(|text| plan(&GUARDED.replace("ATTRIBUTE", text)));
    let expected = flipped(&plain, 1, u64::MAX).0.unwrap();
    let (mut wrong, mut noticed, mut outvoted) = (0, 0, 0);
    for after in 0..24 {
        wrong += usize::from(flipped(&plain, 2, after).0.unwrap() != expected);

        let (result, p) = flipped(&three, 1 + after as usize % 3, after);
        assert!(result.unwrap() == expected && state::<f32>(&p, "seen")[63] == 0.0, "after {after}");
        outvoted += p.warnings().iter().filter(|warning| warning.kind() == ErrorKind::Vote).count();

        if let (result @ Err(_), p) = flipped(&two, 2, after) {
            fails(result, ErrorKind::Vote, "no value has a majority");
            assert_eq!(state::<f32>(&p, "seen"), [0.0; 64]);
            noticed += 1;
        }
    }
    assert!(wrong >= 3 && noticed >= 8 && outvoted >= 12, "{wrong}, {noticed}, {outvoted}");
}

#[test]
fn a_redundant_extern_task_is_called_for_each_copy() {
    let plan = plan(
        "@redundant(5) extern task bump(v: i32[3]) -> (v: i32[3]) { let v = v + 1; }
         pipeline p(x: i32[3]) -> (y: i32[3]) { let y = bump(x); }",
    );
    for policy in POLICIES {
        let mut p = Instance::new(&plan, &runtime(3, policy)).unwrap();
        assert_eq!(run::<i32>(&mut p, &[Input::new(&[1, 2, 3])]).unwrap(), [2, 3, 4]);
        let calls = AtomicI32::new(0);
        let faulty = move |call: &mut tegula_runtime::Call| {
            let by = [10, 77, 10, -3, 10][calls.fetch_add(1, Relaxed) as usize];
            call.output(0)?.into_slice::<i32>()?.iter_mut().for_each(|v| *v += by);
            Ok(())
        };
        p.supply("bump", faulty).unwrap();
        assert_eq!(run::<i32>(&mut p, &[Input::new(&[1, 2, 3])]).unwrap(), [11, 12, 13]);
        assert!(p.warnings()[0].to_string().contains("the 5 copies of `y` disagree"), "{:?}", p.warnings());
    }
}
