//! `tg run`: inputs, outputs, state and failures.

use crate::{Done, Folder, RUN, SCALE, X};

const PATHS: [&str; 4] = ["", "--interpret", "--no-fuse", "--isa portable --threads 3"];

#[test]
fn an_input_sets_the_dims_and_outputs_are_printed() {
    let folder = Folder::with(&[SCALE, X]);
    for path in PATHS {
        assert_eq!(
            folder.ok(&format!("{RUN} {path}")).stdout,
            "y: f32[3]\n[4.0 6.0 8.0]\ntotal: f32 = 18.0\n"
        );
    }
    folder.exits(1, &format!("{RUN} -D N=5")).says("N");
    folder.exits(1, &format!("{RUN} -D M=5")).says("names no dim");
}

#[test]
fn a_large_output_is_summarised() {
    let source = "pipeline p() -> (y: i32[40, 50]) { let y[r, c] = 100 * r + c; }";
    insta::assert_snapshot!(Folder::with(&[("p.tg", source)]).ok("run p.tg").stdout, @r"
    y: i32[40, 50]
    [[   0    1    2 ...   47   48   49]
     [ 100  101  102 ...  147  148  149]
     [ 200  201  202 ...  247  248  249]
     ...
     [3700 3701 3702 ... 3747 3748 3749]
     [3800 3801 3802 ... 3847 3848 3849]
     [3900 3901 3902 ... 3947 3948 3949]]
    min 0, mean 1974.5, max 3949
    ");
}

#[test]
fn what_one_run_writes_another_reads() {
    let folder = Folder::with(&[SCALE, X]);
    for file in ["y.npy", "Y.CSV", "y.safetensors", "y.bin"] {
        folder.ok(&format!("{RUN} -o y={file}"));
        folder.ok(&format!("run scale.tg -D N=3 -i x={file} -i by=1")).prints("[5.0 7.0 9.0]");
    }
    folder
        .exits(1, "run scale.tg -i x=y.bin -i by=1")
        .says("y.bin: expected f32[4], which is 16 bytes, found 12");

    folder.ok(&format!("{RUN} --out-dir new/out"));
    folder.write("in/x.npy", folder.read("new/out/y.npy"));
    folder.exits(1, "run scale.tg --in-dir in").says("input `by` (f32) is missing; there is no in");
    folder.write("in/by.NPY", folder.read("new/out/total.npy"));
    folder.ok("run scale.tg --in-dir in").prints("[ 90.0 126.0 162.0]");
    folder.ok("run scale.tg --in-dir in -i by=-1").prints("[-5.0 -7.0 -9.0]");
}

#[test]
fn a_table_is_written_with_the_delimiter_of_its_extension() {
    let folder = Folder::with(&[("p.tg", "pipeline p() -> (y: i32[1, 2]) { let y = [[1, 2]]; }")]);
    folder.ok("run p.tg -o y=y.csv -o y=y.tsv");
    assert_eq!([folder.read("y.csv"), folder.read("y.tsv")], [b"1,2\n", b"1\t2\n"]);
}

#[cfg(feature = "onnx")]
#[test]
fn a_folder_of_a_models_inputs_serves_its_source() {
    let source = "pipeline p(gpu_0_data_0: f32[3]) -> (y: f32[3]) { let y = gpu_0_data_0; }";
    let folder = Folder::with(&[SCALE, X, ("p.tg", source), ("in/gpu_0/other.txt", "")]);
    folder.ok(&format!("{RUN} -o y=in/gpu_0/data:0.npy"));
    folder.ok("run p.tg --in-dir in").prints("[4.0 6.0 8.0]");
}

#[test]
fn a_raw_file_sets_a_dim_that_nothing_else_does() {
    let source = "dim N; pipeline p(x: u8[N, 2]) -> (n: i32) { let n = N; }";
    Folder::with(&[("p.tg", source), ("x.bin", "abcdef")]).ok("run p.tg -i x=x.bin").prints("n: i32 = 3");
}

#[test]
fn any_let_can_be_written() {
    let folder = Folder::with(&[SCALE, X]);
    folder.ok(&format!("{RUN} -o shifted=shifted.csv"));
    assert_eq!(folder.numbers("shifted.csv"), [2.0, 3.0, 4.0]);
    folder.exits(1, &format!("{RUN} -o shfted=shifted.csv")).says("`shifted`");
}

#[test]
fn per_run_dims_follow_the_files() {
    let source = "dim N <= 3; pipeline p(x: f32[N], w: f32[N]) -> (y: f32[N]) { let y = x + floor(w); }";
    let folder = Folder::with(&[("p.tg", source), X, ("two.csv", "5,6"), ("four.csv", "1,2,3,4")]);
    for path in PATHS {
        folder.ok(&format!("run p.tg -i x=two.csv -i w=random {path}")).prints("y: f32[2]\n[5.0 6.0]");
    }
    folder.exits(1, "run p.tg -i x=two.csv -i w=x.csv").says("x.csv").says("N is 2 in input `x`");
    folder.exits(1, "run p.tg -i x=four.csv -i w=random").says("N is at most 3");
    folder.ok("run p.tg -i x=four.csv -i w=random -D N=4").prints("y: f32[4]");
}

#[test]
fn random_inputs_repeat_and_differ_by_name() {
    let source = "pipeline p(a: f32[9], b: f32[9]) -> (y: f32[9], same: bool) { let y = a; let same = any[i](a[i] == b[i]); }";
    let folder = Folder::with(&[("p.tg", source)]);
    let first = folder.ok("run p.tg -i a=random -i b=random");
    assert_eq!(
        first.prints("same: bool = false").stdout,
        folder.ok("run p.tg -i b=random -i a=random").stdout
    );
}

#[test]
fn bad_inputs_name_what_was_expected_and_found() {
    let folder = Folder::with(&[SCALE, X, ("wide.csv", "1,2,3\n4,5,6\n"), ("x.npy", "1,2,3"), ("x.txt", "")]);
    for (inputs, cause) in [
        ("-i x=x.csv", "input `by` (f32) is missing; give it with -i by=VALUE"),
        ("-i x=x.csv -i bye=2", "no input named `bye`; did you mean `by`?"),
        ("-i x=x.csv -i by=two", "input `by`: expected f32, found `two`"),
        ("-i x=2 -i by=2", "expected f32[4], found f32"),
        ("-i x=wide.csv -i by=2", "wide.csv: expected f32[_], found 2 rows of 3 columns"),
        ("-i x=x.npy -i by=2", "x.npy: not a .npy file"),
        ("-i x=absent.npy -i by=2", "input `x`: absent.npy: "),
        ("-i x=. -i by=2", ". is a folder"),
        ("-i x=x.txt -i by=2", "x.txt: the extension names no format"),
    ] {
        folder.exits(1, &format!("run scale.tg {inputs} -o y=y.npy")).says(cause);
    }
    assert!(!folder.path("y.npy").exists());
}

#[test]
fn wrong_usage_exits_with_two() {
    let folder = Folder::with(&[SCALE, X]);
    for extra in
        ["--threads 0", "--runs 0", "-D N", "-D N=-1", "--isa mmx", "--policy fair", "-i by=3", "--rtol nan"]
    {
        folder.exits(2, &format!("{RUN} {extra}"));
    }
    folder.exits(2, &format!("{RUN} -o y=a.npy -o total=a.npy"));
    Done::of(folder.command(RUN).env("TG_THREADS", "").output().unwrap(), 0);
    folder.ok(&format!("{RUN} --threads 2 --threads 99999999999"));
    Done::of(folder.command(RUN).env("TG_THREADS", "many").output().unwrap(), 2);
    Done::of(folder.command(&format!("{RUN} --threads 1")).env("TG_THREADS", "many").output().unwrap(), 0);
}

#[test]
fn expect_names_the_worst_element() {
    let folder =
        Folder::with(&[SCALE, X, ("right.csv", "4,6,8"), ("near.csv", "4.01,6.5,8"), ("nan.csv", "4,6,nan")]);
    folder.ok(&format!("{RUN} --expect y=right.csv"));
    let near = format!("{RUN} --expect y=near.csv");
    folder.exits(1, &near).says("2 of 3 elements").says("the worst is [1]: expected 6.5, found 6.0");
    folder.ok(&format!("{near} --atol 0.5"));
    folder.ok(&format!("{near} --rtol 0.1"));
    folder.exits(1, &format!("{RUN} --expect y=nan.csv --atol 1e9")).says("[2]: expected NaN");
    folder.exits(1, &format!("{RUN} --expect total=x.csv"));
    folder.exits(1, &format!("{near} -o y=near.csv")).says("2 of 3 elements");
    folder.ok(&near);
    folder.exits(2, &format!("{RUN} --atol 1"));
}

#[test]
fn state_is_saved_and_resumed() {
    let source = "task count() -> (n: i32) { state n: i32 = 0; n += 1; }
        pipeline p() -> (y: i32) { state sum: i32 = 100; sum += count(); let y = sum; }";
    let folder = Folder::with(&[("p.tg", source)]);
    for path in PATHS {
        folder.ok(&format!("run p.tg --runs 3 --state-out s.safetensors {path}")).prints("y: i32 = 106");
        folder.ok(&format!("run p.tg --state-in s.safetensors {path}")).prints("y: i32 = 110");
    }
    let saved = folder.read("s.safetensors");
    assert!(safetensors::SafeTensors::deserialize(&saved).unwrap().tensor("count.0.n").is_ok());
    folder.write_weights("other.safetensors", &[("w", &[1.0])]);
    folder.exits(1, "run p.tg --state-in other.safetensors").says("other.safetensors: no tensor is named");
}

#[test]
fn weights_are_found_converted_and_replaced() {
    let source = r#"weights "w.safetensors"; pipeline p() -> (y: f32[2]) { weight w: f32[2] = "layer.w"; let y = 2 * w; }"#;
    let folder = Folder::with(&[("model/p.tg", source)]);
    folder.exits(1, "run model/p.tg").says("w.safetensors").says("p.tg:1:");
    folder.write_weights("model/w.safetensors", &[("layer.w", &[1.0, 2.0])]);
    folder.write_weights("other.safetensors", &[("layer.w", &[3.0, 4.0])]);
    folder.write_weights("short.safetensors", &[("layer.w", &[3.0])]);
    for path in PATHS {
        folder.ok(&format!("run model/p.tg {path}")).prints("[2.0 4.0]");
    }
    folder.ok("run model/p.tg --weights other.safetensors").prints("[6.0 8.0]");
    for command in ["run", "check"] {
        folder
            .exits(1, &format!("{command} model/p.tg --weights short.safetensors"))
            .says("expected f32[2], found f64[1]");
    }
}

#[test]
fn a_false_assert_fails_the_run_and_writes_nothing() {
    let source = "pipeline p(x: i32) -> (y: i32) {\n assert x > 0, \"x must be positive\";\n let y = x;\n}";
    let folder = Folder::with(&[("p.tg", source)]);
    for path in PATHS {
        folder
            .exits(1, &format!("run p.tg -i x=-0x10 -o y=y.npy {path}"))
            .says("x must be positive")
            .says("p.tg:2");
    }
    assert_eq!(folder.names(), ["p.tg"]);
}

#[test]
fn a_flipped_bit_is_outvoted_only_where_there_are_copies() {
    let guarded = SCALE.1.replace("pipeline", "@redundant(3) pipeline");
    let folder = Folder::with(&[SCALE, ("guarded.tg", &guarded), X]);
    let total = |file: &str, fault: &str| {
        let done = folder.ok(&format!("run {file} -i x=x.csv -i by=2 -o total=t.csv -o y=y.csv {fault}"));
        ([folder.numbers("t.csv"), folder.numbers("y.csv")].concat(), done)
    };
    let right = [18.0, 4.0, 6.0, 8.0];
    assert_ne!(total("scale.tg", "--inject flip-bit@0").0, right);
    for step in 0..3 {
        let (found, done) = total("guarded.tg", &format!("--runs 2 --inject flip-bit@{step}"));
        assert_eq!(found, right);
        done.says("the majority's value was taken");
    }
    folder.exits(2, "run scale.tg --inject flip-bit@-1").says("a whole number");
}
