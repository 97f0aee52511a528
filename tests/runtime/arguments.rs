//! Names, types, shapes, per-run dims and pitches.

use tegula::Compiler;
use tegula_runtime::ErrorKind::Argument;
use tegula_runtime::{Elem, Input, Output};

use crate::{fails, instance, plan, plan_with, run};

#[test]
fn arguments_go_by_name_or_position_and_are_checked() {
    let source = "pipeline p(a: i32[2, 2], b: i32) -> (sums: i32[2, 2], first: i32) {
        let sums = a + b;
        let first = a[0, 0];
    }";
    let mut p = instance(&plan(source), 1);
    let (a, b) = (Input::new(&[1, 2, 3, 4]), Input::new(&[10]));
    let (mut sums, mut first) = ([0; 4], [0]);
    let outputs = &mut [Output::new(&mut first).named("first"), Output::new(&mut sums).named("sums")];
    p.run(&[b.named("b"), a.named("a").with_shape(&[2, 2])], outputs).unwrap();

    let mut wrong = |inputs: &[Input], text| fails(p.run(inputs, outputs), Argument, text);
    wrong(&[a], "input `b: i32` is missing");
    wrong(&[a, b, b], "expected 2 inputs, found 3");
    wrong(&[a, a.named("a")], "input `a` is given twice");
    wrong(&[a, b.named("c")], "no input named `c`; it has `a`, `b`");
    wrong(&[a, Input::new(&[1.0f32])], "input `b: i32`: expected elements of type i32, found f32");
    wrong(&[Input::new(&[1, 2, 3]), b], "expected 4 elements for shape [2, 2], found 3");
    wrong(&[Input::new(&[0; 5]), b], "found 5");
    wrong(&[a.with_shape(&[4, 1]), b], "expected shape [2, 2], found [4, 1]");
    wrong(&[a.with_pitch(3), b], "not compiled with it as pitched");
    wrong(&[a, Input::from_bytes(Elem::I32, &a.bytes()[1..5])], "multiple of 4");
    wrong(&[a, Input::from_bytes(Elem::I32, &a.bytes()[..3])], "3 bytes are not a whole number");
    fails(p.run(&[a, b], &mut [Output::new(&mut [0; 3]), Output::new(&mut [0])]), Argument, "output `sums");
    assert_eq!((sums, first), ([11, 12, 13, 14], [1]));
}

#[test]
fn per_run_dims_come_from_shapes_or_lengths() {
    let source = "dim M <= 6; dim N <= 5;
        pipeline p(a: i32[M, N], v: i32[N]) -> (y: i32[(M + 1) / 2]) {
            let y[i < (M + 1) / 2] = sum[j](a.zero[2 * i, j] * v[j]);
        }";
    let mut p = instance(&plan(source), 1);
    assert_eq!((p.output_shape(0), p.dim("M"), p.dim("K")), (&[3][..], Some(6), None));
    let (a, v) = (Input::new(&[1, 2, 3, 4, 5, 6]), Input::new(&[1, 10]));
    assert_eq!(run::<i32>(&mut p, &[a, v]).unwrap(), [21, 65]);
    assert_eq!((p.dim("M"), p.dim("N")), (Some(3), Some(2)));
    assert_eq!(run::<i32>(&mut p, &[a, Input::new(&[1, 10, 100])]).unwrap(), [321]);

    let none = Input::new::<i32>(&[]);
    assert_eq!(run::<i32>(&mut p, &[none.with_shape(&[3, 0]), none]).unwrap(), [0, 0]);
    fails(p.resolve(&[none, none]), Argument, "give its shape too");
    fails(p.resolve(&[a, Input::new(&[0; 6])]), Argument, "makes `N` 6, and its bound is 5");
    fails(p.resolve(&[a, Input::new(&[0; 4])]), Argument, "expected a multiple of 4 elements, found 6");
    fails(p.resolve(&[a.with_shape(&[2, 3]), v.with_shape(&[2])]), Argument, "an earlier axis made it 3");

    let mut roomy = [-1; 3];
    p.run(&[a, v], &mut [Output::new(&mut roomy)]).unwrap();
    assert_eq!(roomy, [21, 65, -1]);
    fails(p.run(&[a, v], &mut [Output::new(&mut [0])]), Argument, "expected 2 elements");
}

#[test]
fn a_pitched_input_takes_its_pitch_with_each_run() {
    let source = "dim H <= 4; pipeline p(img: u8[H, 2]) -> (copy: u8[H, 2]) { let copy = img; }";
    let mut p = instance(&plan_with(Compiler::new().pitched("img"), source), 1);
    let pixels: Vec<u8> = (0..12).collect();
    let rows = |length: usize, pitch| Input::new(&pixels[..length]).with_shape(&[3, 2]).with_pitch(pitch);
    assert_eq!(run::<u8>(&mut p, &[rows(12, 5)]).unwrap(), [0, 1, 5, 6, 10, 11]);
    assert_eq!(run::<u8>(&mut p, &[rows(12, 3)]).unwrap(), [0, 1, 3, 4, 6, 7]);
    assert_eq!(run::<u8>(&mut p, &[Input::new(&pixels[..4])]).unwrap(), [0, 1, 2, 3]);
    fails(p.resolve(&[rows(11, 5)]), Argument, "expected 12 elements");
    fails(p.resolve(&[rows(12, 1)]), Argument, "expected a pitch from 2");
    assert_eq!(p.plan().signature().dims.len(), 1);
}

#[test]
fn a_bool_output_holds_only_0_and_1() {
    let mut p = instance(&plan("pipeline p(x: bool[3]) -> (y: bool[3]) { let y = x; }"), 1);
    let mut y = [9u8; 3];
    p.run(&[Input::from_bytes(Elem::Bool, &[0, 1, 200])], &mut [Output::from_bytes(Elem::Bool, &mut y)])
        .unwrap();
    assert_eq!(y, [0, 1, 1]);
}
