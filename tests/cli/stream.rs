//! `tg stream`, checkpoints and traces.

use std::io::{Read, Write};
use std::process::{Child, Stdio};

use serde_json::Value;

use crate::{Done, Folder};

const TOTALS: (&str, &str) = (
    "totals.tg",
    "dim N;
     pipeline totals(x: i32[N], by: i32) -> (total: i32[N]) {
         state total: i32[N] = 0;
         assert x[0] >= 0, \"x starts below zero\";
         total = 2 * total + by * x;
     }",
);

/// The output of a frame, which has `count` elements.
fn output(folder: &Folder, frame: usize, count: usize) -> Vec<i32> {
    let bytes = folder.read(&format!("out/total/{frame:06}.npy"));
    bytemuck::pod_collect_to_vec(&bytes[bytes.len() - 4 * count..])
}

fn frames_written(folder: &Folder) -> usize {
    std::fs::read_dir(folder.path("out/total")).unwrap().count()
}

fn piped(folder: &Folder, options: &str) -> Child {
    let mut command = folder.command(&format!("stream totals.tg -D N=1 -i x=- -i by=1 {options}"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn feed(child: &mut Child, frames: &[i32]) {
    child.stdin.as_mut().unwrap().write_all(bytemuck::cast_slice(frames)).unwrap();
}

fn read_frame(child: &mut Child) -> i32 {
    let mut bytes = [0; 4];
    child.stdout.as_mut().unwrap().read_exact(&mut bytes).unwrap();
    i32::from_le_bytes(bytes)
}

#[test]
fn a_folder_gives_its_files_in_natural_order_and_a_bad_one_is_named() {
    let files = [("in/f10.csv", "3\n30\n"), ("in/f9.csv", "2\n20\n"), ("in/f01.csv", "1\n10\n")];
    let folder =
        Folder::with(&[&files[..], &[TOTALS, ("in/.hidden.csv", "?"), ("in/notes.txt", "?")]].concat());
    let line = "stream totals.tg -i x=in -i by=1 --out-dir out --threads 2";
    folder.ok(line).says("3 frames in").says("p99").says("notes.txt");
    assert_eq!([0, 1, 2].map(|frame| output(&folder, frame, 2)), [[1, 10], [4, 40], [11, 110]]);

    for (text, message) in
        [("1\n", "f9.csv: expected i32[2], found i32[1]"), ("-1\n0\n", "x starts below zero")]
    {
        std::fs::remove_dir_all(folder.path("out")).unwrap();
        folder.write("in/f9.csv", text);
        folder.exits(1, line).says("frame 1: ").says(message);
        assert_eq!((frames_written(&folder), output(&folder, 0, 2)), (1, vec![1, 10]));
    }
}

#[test]
fn the_interpreter_streams_and_resumes() {
    let folder = Folder::with(&[TOTALS, ("in/0.csv", "1"), ("in/1.csv", "2"), ("in/2.csv", "-1")]);
    let line = "stream totals.tg -i x=in -i by=1 --out-dir out --interpret --state-out s --checkpoint-every 2 --resume";
    folder.exits(1, line).says("frame 2: ");
    folder.write("in/2.csv", "3");
    folder.ok(line).says("1 frames in");
    assert_eq!([0, 1, 2].map(|frame| output(&folder, frame, 1)), [[1], [4], [11]]);
}

#[test]
fn an_array_with_one_more_axis_gives_its_slices_in_either_order() {
    let folder = Folder::with(&[TOTALS, ("two/a.csv", "1"), ("two/b.csv", "1")]);
    for (fortran, elements) in [("False", [1, 10, 2, 20, 3, 30]), ("True", [1, 2, 3, 10, 20, 30])] {
        let header = format!("{{'descr': '<i4', 'fortran_order': {fortran}, 'shape': (3, 2), }}\n");
        let start = [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes()].concat();
        folder.write("x.npy", [&start, bytemuck::cast_slice::<i32, u8>(&elements)].concat());
        folder.ok("stream totals.tg -i x=x.npy -i by=-1 --out-dir out --in-flight 4");
        assert_eq!(output(&folder, 2, 2), [-11, -110]);
    }
    folder.write("wide.tg", TOTALS.1.replace("i32", "i64"));
    folder.ok("stream wide.tg -i x=x.npy -i by=1").says("x.npy: converted from i32 to i64");
    folder.exits(1, "stream totals.tg -i x=x.npy -i by=two").says("`x` has 3 frames, and input `by` has 2");
    folder.exits(1, "stream totals.tg -i x=two/a.csv -i by=1").says("no input has frames");
    folder.exits(2, "stream totals.tg -i x=x.npy -i by=1 -o total=t.npy").says("--out-dir");
}

#[test]
fn a_pipe_is_answered_frame_by_frame_and_a_cut_frame_is_an_error() {
    let folder = Folder::with(&[TOTALS]);
    let mut child = piped(&folder, "-o total=- --in-flight 3");
    for (frame, total) in [(1, 1), (2, 4), (3, 11)] {
        feed(&mut child, &[frame]);
        assert_eq!(read_frame(&mut child), total);
    }
    child.stdin.as_mut().unwrap().write_all(&[1, 2]).unwrap();
    Done::of(child.wait_with_output().unwrap(), 1).says("frame 3: input `x`").says("ends after 2");
}

#[test]
fn a_bad_frame_ends_the_stream_while_its_pipe_is_still_open() {
    let folder = Folder::with(&[TOTALS]);
    let mut child = piped(&folder, "--in-flight 3");
    feed(&mut child, &[1, -1]);
    let _open = child.stdin.take();
    Done::of(child.wait_with_output().unwrap(), 1).says("frame 1: ");
}

#[test]
fn late_frames_are_dropped_and_counted_and_the_last_is_not() {
    let folder = Folder::with(&[TOTALS]);
    let mut child = piped(&folder, "--out-dir out --drop-late");
    feed(&mut child, &[0; 2000]);
    let done = Done::of(child.wait_with_output().unwrap(), 0);
    let written = frames_written(&folder);
    done.says(&format!("{written} frames, {} dropped", 2000 - written));
    assert_eq!(output(&folder, 1999, 1), [0]);
}

#[test]
fn batched_frames_give_the_files_of_single_ones_up_to_a_bad_frame() {
    let source = "dim N <= 6; pipeline p(x: i32[N], by: i32) -> (total: i32[N]) { let total = by * x; }";
    let folder = Folder::with(&[
        ("totals.tg", source),
        ("sum.tg", "dim N <= 6; pipeline p(x: i32[N], by: i32) -> (y: i32) { let y = by + sum[i](x[i]); }"),
    ]);
    for (frame, text) in ["1", "2\n3", "4\n5\n6", "7", "8\n9", "ten", "11"].into_iter().enumerate() {
        folder.write(&format!("in/{frame}.csv"), text);
    }
    folder.exits(1, "stream totals.tg -i x=in -i by=2 --batch 3 --out-dir out").says("frame 5");
    assert_eq!(
        (frames_written(&folder), output(&folder, 2, 3), output(&folder, 4, 2)),
        (5, vec![8, 10, 12], vec![16, 18])
    );
    folder
        .exits(1, "stream totals.tg -i x=in -i by=2 --batch 4")
        .says("frames 0 to 3")
        .says("its bound is 6");
    folder.exits(1, "stream sum.tg -i x=in -i by=2 --batch 2").says("cannot be batched");

    // A batch does not wait for frames that have not arrived.
    let mut child = folder.command("stream totals.tg -i x=- -i by=2 --batch 4 -o total=-");
    let mut child =
        child.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    for frames in [&[1][..], &[2, 3, 4, 5, 6, 7]] {
        feed(&mut child, frames);
        frames.iter().for_each(|x| assert_eq!(read_frame(&mut child), 2 * x));
    }
    drop(child.stdin.take());
    Done::of(child.wait_with_output().unwrap(), 0).says("7 frames");
}

#[test]
fn a_killed_stream_resumes_with_the_same_results() {
    let (folder, frames) = (Folder::with(&[TOTALS]), Vec::from_iter(0..12));
    let options =
        "--out-dir out -o total=- --state-out state.safetensors --checkpoint-every 4 --resume --in-flight 3";
    let mut child = piped(&folder, options);
    feed(&mut child, &frames[..7]);
    // Frame 6 has been written, so the checkpoint after frame 3 has, and the next cannot have been.
    (0..7).for_each(|_| _ = read_frame(&mut child));
    child.kill().and_then(|()| child.wait()).unwrap();

    let mut child = piped(&folder, options);
    feed(&mut child, &frames);
    Done::of(child.wait_with_output().unwrap(), 0).says("8 frames in");
    let mut total = 0;
    for frame in frames {
        total = 2 * total + frame;
        assert_eq!(output(&folder, frame as usize, 1), [total]);
    }
    folder.ok("run totals.tg -D N=1 -i x=random -i by=0 --state-in state.safetensors -o total=total.csv");
    assert_eq!(folder.numbers("total.csv"), [f64::from(2 * total)]);
}

#[test]
fn a_trace_names_the_steps_of_the_schedule() {
    let source = "pipeline p(x: f32[512, 512]) -> (y: f32[512, 512]) {
        var u = x;
        repeat r < 3 { u = exp(-u); }
        let y = u / sum[i, j](u[i, j]);
    }";
    let folder = Folder::with(&[("p.tg", source)]);
    folder.ok("run p.tg -i x=random --threads 2 --inject slow-worker --trace trace.json");
    let trace: Value = serde_json::from_slice(&folder.read("trace.json")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let ran: Vec<&Value> =
        events.iter().filter(|event| event["ph"] == "X").map(|event| &event["args"]).collect();

    let mut steps = folder.json("schedule p.tg --format json")["steps"].as_array().unwrap().clone();
    assert!(events.iter().any(|event| event["ph"] == "B"));
    while let Some(step) = steps.pop() {
        assert!(
            ran.iter().any(|args| args["step"] == step["id"] && args["device"] == step["device"]),
            "{step}"
        );
        steps.extend(
            step["bodies"].as_array().into_iter().flatten().flat_map(|body| body.as_array().unwrap().clone()),
        );
    }
    assert!(trace["otherData"]["busy_workers"]["cpu"].as_f64().unwrap() > 0.0);
    folder.exits(1, "run p.tg -i x=random --timeout 0").says("time-out");
}
