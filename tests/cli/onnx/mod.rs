//! ONNX models. The scripts in `tests/onnx` compare every operator with other implementations.

#![cfg(feature = "onnx")]

pub mod build;
mod damage;
mod limits;

use build::{Graph, graph, int};
use tegula_onnx::Elem::{Bool, F32, I32, I64};
use tegula_onnx::proto::{Attribute, AttributeType, Entry, Tensor};

use crate::{Folder, repository};

fn holding(model: &Graph, files: &[(&str, &str)]) -> Folder {
    let folder = Folder::with(files);
    folder.write("model.onnx", model.bytes());
    folder
}

/// The model's output `y` is `wanted`: compiled, interpreted, on a GPU, and from its imported source.
#[track_caller]
fn gives(model: Graph, inputs: &[(&str, &str)], wanted: &[f64]) {
    let folder = holding(&model.output("y"), &[]);
    inputs.iter().for_each(|(name, cells)| folder.write(&format!("{name}.csv"), cells.replace(' ', "\n")));
    let given: String = inputs.iter().map(|(name, _)| format!(" -i {name}={name}.csv")).collect();
    folder.ok(&format!("import model.onnx -o imported.tg {given}"));
    folder.ok("fmt --check imported.tg");
    for way in ["model.onnx", "model.onnx --interpret", "model.onnx --device gpu", "imported.tg"] {
        // What a GPU makes of NaN is up to its driver.
        if way.ends_with("gpu") && wanted.iter().any(|value| value.is_nan()) {
            continue;
        }
        let done = folder.ok(&format!("run {way} {given} -o y=y.csv"));
        assert!(way.ends_with("gpu") || done.stderr.is_empty(), "{}", done.stderr);
        assert_eq!(format!("{:?}", folder.numbers("y.csv")), format!("{wanted:?}"), "{way}");
    }
}

#[test]
fn integers_divide_toward_zero() {
    let model = graph().input("a", I32, "4").input("b", I32, "4").node("Div", &["a", "b"], "y");
    gives(model, &[("a", "-7 7 -7 7"), ("b", "2 -2 -2 2")], &[-3.0, -3.0, 3.0, 3.0]);
    gives(graph().ints("a", &[], &[-7]).ints("b", &[], &[2]).node("Div", &["a", "b"], "y"), &[], &[-3.0]);
}

#[test]
fn a_nan_on_either_side_is_the_minimum_and_the_maximum() {
    for (kind, last) in [("Min", 1.0), ("Max", 2.0)] {
        let model = graph().input("a", F32, "3").input("b", F32, "3").node(kind, &["a", "b"], "y");
        gives(model, &[("a", "1 NaN 1"), ("b", "NaN 1 2")], &[f64::NAN, f64::NAN, last]);
    }
}

#[test]
fn negative_indices_count_from_the_end() {
    let data = graph().input("x", F32, "5").input("at", I64, "3");
    let inputs = [("x", "1 2 3 4 5"), ("at", "-1 -3 0")];
    gives(data.clone().node("Gather", &["x", "at"], "y"), &inputs, &[5.0, 3.0, 1.0]);
    let scatter =
        data.floats("new", &[3], &[7.0, 8.0, 9.0]).node("ScatterElements", &["x", "at", "new"], "y");
    gives(scatter, &inputs, &[9.0, 2.0, 8.0, 4.0, 7.0]);
}

#[test]
fn an_index_out_of_range_fails_the_run() {
    let model = graph().floats("x", &[2], &[1.0, 2.0]).input("at", I64, "").node("Gather", &["x", "at"], "y");
    let folder = holding(&model.output("y"), &[]);
    for index in ["2", "-3", "4294967296"] {
        folder.exits(1, &format!("run model.onnx -i at={index}")).says("y: an index is out of range");
    }
    folder.ok("bench model.onnx --runs 1 --seconds 0");
}

#[test]
fn an_empty_name_leaves_an_input_out() {
    let model = graph().input("x", F32, "2").floats("top", &[], &[6.0]).node("Clip", &["x", "", "top"], "y");
    gives(model, &[("x", "-9 9")], &[-9.0, 6.0]);
}

#[test]
fn a_constant_node_can_be_an_output() {
    let value = Attribute {
        name: "value_floats".into(),
        floats: vec![1.5, 2.5],
        r#type: AttributeType::Floats as i32,
        ..Attribute::default()
    };
    gives(graph().node_with("Constant", &[], "y", [value]), &[], &[1.5, 2.5]);
}

#[test]
fn any_byte_but_zero_is_a_stored_true() {
    let raw_data = [0, 2, 255, 1].repeat(5).into();
    let model = graph().stored("w", Bool, &[20], Tensor { raw_data, ..Tensor::default() });
    gives(
        model.node_with("Cast", &["w"], "y", [int("to", I32 as i64)]),
        &[],
        &[0.0, 1.0, 1.0, 1.0].repeat(5),
    );
}

#[test]
fn external_data_comes_from_the_model_s_folder_only() {
    let folder = Folder::with(&[]);
    let bytes = [&b"odd"[..], bytemuck::cast_slice(&[1.5f32, 2.5])].concat();
    folder.write("net/data/w.bin", &bytes);
    folder.write("private.bin", &bytes);
    let save = |location: &str, offset: &str| {
        let entries = [("location", location), ("offset", offset)];
        let external_data = entries.map(|(key, value)| Entry { key: key.into(), value: value.into() }).into();
        let model =
            graph().stored("w", F32, &[2], Tensor { external_data, data_location: 1, ..Tensor::default() });
        folder.write(
            "net/model.onnx",
            model.input("x", F32, "").node("Mul", &["x", "w"], "y").output("y").bytes(),
        );
    };
    let run = "run net/model.onnx -i x=2 -o y=y.csv";
    save("data/w.bin", "3");
    folder.ok(run);
    assert_eq!(folder.numbers("y.csv"), [3.0, 5.0]);

    save("data/w.bin", "4");
    folder.exits(1, run).says("it takes 8 bytes at 4 in `data/w.bin`, which has 11");
    let mut outside = vec!["../private.bin".to_owned(), folder.path("private.bin").display().to_string()];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("../private.bin", folder.path("net/link.bin")).unwrap();
        outside.push("link.bin".to_owned());
    }
    for location in outside {
        save(&location, "3");
        folder.exits(1, run).says("external data must be in the model's folder");
    }
}

/// Each row of `x: f32[rows, 4]` as two of two, by a shape that the graph computes, times a matrix.
pub fn symbolic() -> Graph {
    let model = graph().input("x", F32, "rows 4").ints("first", &[1], &[0]).ints("rest", &[2], &[-1, 2]);
    let model = model.node("Shape", &["x"], "shape").node("Gather", &["shape", "first"], "count");
    let model = model.node_with("Concat", &["count", "rest"], "target", [int("axis", 0)]);
    let model = model.node("Reshape", &["x", "target"], "pairs").floats("w", &[2, 1], &[1.0, 10.0]);
    model.node("MatMul", &["pairs", "w"], "product").node("Flatten", &["product"], "y").output("y")
}

const ROWS: [(&str, &str); 2] = [("one.csv", "1,2,3,4\n"), ("two.csv", "1,2,3,4\n5,6,7,8\n")];

#[test]
fn shape_arithmetic_folds_away_and_the_source_calls_std() {
    let folder = holding(&symbolic(), &[]);
    folder.ok("import model.onnx -o pairs.tg");
    insta::assert_snapshot!(String::from_utf8(folder.read("pairs.tg")).unwrap(), @r#"
    // Imported from an ONNX model.

    import std.linalg;

    weights "pairs.safetensors";

    dim rows;

    task pairs<rows>(x: f32[rows, 4]) -> (y: f32[rows, 2]) {
        let pairs = reshape(x, [rows, 2, 2]);
        weight w: f32[2, 1] = "w";
        let product = matmul(pairs, w);
        let y = reshape(product, [rows, 2]);
    }

    pipeline pairs(x: f32[rows, 4]) -> (y: f32[rows, 2]) {
        let y = pairs(x);
    }
    "#);
}

#[test]
fn any_operator_may_compute_a_shape_from_constants() {
    let model = graph().floats("areas", &[20], &[2.0; 20]).node("ReduceL2", &["areas"], "side");
    let model = model.node_with("Cast", &["side"], "shape", [int("to", I64 as i64)]);
    gives(model.floats("x", &[], &[3.0]).node("Expand", &["x", "shape"], "y"), &[], &[3.0; 8]);
}

#[test]
fn a_symbolic_axis_is_set_by_an_input_by_an_option_or_by_each_run() {
    let folder = holding(&symbolic(), &ROWS);
    folder.ok("run model.onnx -i x=two.csv -o y=y.csv -o pairs=pairs.npy");
    assert_eq!(folder.numbers("y.csv"), [21.0, 43.0, 65.0, 87.0]);
    folder.ok("run model.onnx -i x=random -D rows=7").prints("y: f32[7, 2]");
    folder.exits(1, "run model.onnx -i x=random").says("rows");
    folder.exits(1, "run model.onnx -i x=two.csv -D rows=3").says("`rows` is 2");
    folder.exits(1, "run model.onnx -D columns=3").says("the model has rows");

    folder.ok("build model.onnx --per-run rows=8 --isa portable -o any.tgp");
    folder.ok("upgrade any.tgp -o again.tgp");
    for (file, wanted) in [("one.csv", &[21.0, 43.0][..]), ("two.csv", &[21.0, 43.0, 65.0, 87.0])] {
        folder.ok(&format!("run again.tgp -i x={file} -o y=y.csv"));
        assert_eq!(folder.numbers("y.csv"), wanted);
    }
}

#[test]
fn every_command_and_the_library_take_a_model() {
    let folder = holding(&symbolic(), &[("frames/0.csv", ROWS[0].1)]);
    for command in ["check", "info", "schedule", "emit --stage kernels", "bench --runs 1 --seconds 0"] {
        folder.ok(&format!("{command} model.onnx -D rows=2"));
    }
    folder.ok("stream model.onnx -i x=frames --out-dir out");
    assert!(folder.path("out/y/000000.npy").exists());
    let plan = tegula::Compiler::new()
        .dim("rows", 3)
        .compile_file(folder.path("model.onnx"))
        .unwrap()
        .load()
        .unwrap();
    assert_eq!(plan.signature().outputs[0].max_shape(), [3, 2]);

    let per_run = tegula::Compiler::new().per_run("rows", 5);
    let plan = per_run.compile_file(folder.path("model.onnx")).unwrap().load().unwrap();
    assert_eq!(plan.signature().outputs[0].to_string(), "y: f32[rows <= 5, 2]");
    assert_eq!(per_run.compile_source("p.tg", crate::SCALE.1).unwrap_err().kind(), tegula::ErrorKind::Usage);
}

#[test]
fn only_an_input_that_decides_a_shape_is_read_at_import() {
    let model = graph().input("x", F32, "").input("shape", I64, "1").node("Expand", &["x", "shape"], "y");
    let folder = holding(&model.output("y"), &[("three.csv", "3"), ("four.csv", "4")]);
    folder.exits(1, "import model.onnx -o m.tg").says("the input `shape` decides a shape");
    folder.ok("import model.onnx -o m.tg -i shape=three.csv -i x=1");
    folder.ok("run m.tg -i shape=three.csv -i x=2 -o y=y.csv");
    assert_eq!(folder.numbers("y.csv"), [2.0; 3]);
    folder.exits(1, "run m.tg -i shape=four.csv -i x=2").says("the value that it had at import");
}

#[test]
fn an_import_replaces_its_own_weights_and_no_others() {
    let folder = holding(&symbolic(), &[]);
    folder.ok("import model.onnx -o mine.tg");
    folder.ok("import model.onnx -o mine.tg");
    folder.write_weights("model.safetensors", &[("published", &[1.0])]);
    let before = folder.read("model.safetensors");
    folder.exits(1, "import model.onnx -o model.tg").says("has weights that no import wrote");
    assert_eq!(folder.read("model.safetensors"), before);
}

#[test]
fn a_file_imports_two_models_whose_names_are_all_the_same() {
    let folder = Folder::with(&[
        ("at.csv", "-1\n0\n"),
        (
            "main.tg",
            "import \"nets/small.tg\"; import \"nets/large.tg\";
             pipeline both(at: i64[2]) -> (y: f32[2]) { let y = small(at) + 2 * large(at); }",
        ),
        ("nets/keep", ""),
    ]);
    for (name, table) in [("small", [1.0, 2.0]), ("large", [100.0, 200.0])] {
        let model = graph().input("at", I64, "n").floats("w", &[2], &table).node("Gather", &["w", "at"], "y");
        folder.write("model.onnx", model.output("y").bytes());
        folder.ok(&format!("import model.onnx -o nets/{name}.tg"));
    }
    assert_eq!(folder.ok("run main.tg -i at=at.csv -o y=y.csv").stderr, "");
    assert_eq!(folder.numbers("y.csv"), [402.0, 201.0]);
}

#[test]
fn a_model_s_text_is_never_code_and_never_leads_out_of_a_folder() {
    let weight = "w\"; assert false, \"{oops}\n";
    let model = graph().input("var", F32, "n;}").floats(weight, &[2], &[1.0, 2.0]);
    let model = model.node("Add", &["var", weight], "sum").node("Neg", &["sum"], "1st/größe:0");
    let model = model.node("Abs", &["sum"], "../escaped").node("Relu", &["sum"], "1st.größe.0");
    let folder =
        holding(&model.output("1st/größe:0").output("../escaped").output("1st.größe.0"), &[("in/keep", "")]);
    folder.ok("run model.onnx -D n=2 -i var=random --out-dir out");
    assert_eq!(folder.names(), ["in", "model.onnx", "out"]);
    for file in ["out/1st/größe:0.npy", "out/%2E%2E%2Fescaped.npy", "out/1st.größe.0.npy"] {
        assert!(folder.path(file).exists(), "{file}");
    }

    folder.ok("import model.onnx -o m.tg").says("`var` is named `var_`").says("`t1st_größe_0_2`");
    folder.write("in/var.npy", folder.read("out/1st.größe.0.npy"));
    folder.ok("run m.tg --in-dir in").prints("t1st_größe_0: f32[2]").prints("escaped: f32[2]");
}

#[test]
fn one_error_lists_every_node_that_is_not_supported() {
    let model = graph().input("x", F32, "2").node("NonZero", &["x"], "a").node("Relu", &["a"], "b");
    let mut model = model.node("Unique", &["b"], "c").node_with("Relu", &["x"], "d", [int("shift", 1)]);
    model = model.node("Relu", &["x"], "y").output("y");
    model.0.node[4].domain = "com.example".into();
    let folder = holding(&model, &[]);
    let done = folder.exits(1, "import model.onnx -o m.tg");
    done.says("model.onnx: 4 nodes cannot be imported").says("`NonZero` at `a`").says("`Unique` at `c`");
    done.says("the attribute `shift` is not supported").says("`com.example.Relu` at `y`");
    assert_eq!(folder.names(), ["model.onnx"]);
}

#[test]
fn the_manual_lists_the_operators_and_the_scripts_try_each() {
    for file in ["docs/onnx.md", "tests/onnx/generators.py"] {
        let text = std::fs::read_to_string(repository().join(file)).unwrap();
        let words: Vec<&str> = text.split(|c: char| !c.is_alphanumeric()).collect();
        let missing: Vec<&str> = tegula_onnx::operators().filter(|name| !words.contains(name)).collect();
        assert!(missing.is_empty(), "{file} lacks {missing:?}");
    }
}
