//! Models that are cut short, altered or inconsistent.

use tegula::{Compiler, ErrorKind};
use tegula_onnx::Elem::{F32, I32};

use super::build::{Graph, graph, int, ints};
use super::{holding, symbolic};

#[test]
fn a_model_that_is_cut_short_anywhere_is_refused() {
    let (folder, whole) = (holding(&graph(), &[]), symbolic().bytes());
    for length in 0..whole.len() {
        folder.write("cut.onnx", &whole[..length]);
        let error = Compiler::new().dim("rows", 1).compile_file(folder.path("cut.onnx")).unwrap_err();
        assert!(error.to_string().contains("cut.onnx: this is not a whole ONNX model"), "{length}: {error}");
    }
}

#[test]
fn an_inconsistent_model_says_what_is_wrong() {
    let x = || graph().input("x", F32, "2 3");
    let declared =
        Graph(tegula_onnx::proto::Graph { output: graph().input("y", F32, "3 2").0.input, ..x().0 }, 17);
    for (model, cause) in [
        (x().node("Add", &["x", "ghost"], "y"), "nothing before it gives `ghost`"),
        (x().node("Add", &["x", "y"], "y"), "nothing before it gives `y`"),
        (x().node("Neg", &["x"], "y").node("Abs", &["x"], "y"), "`y` is defined twice"),
        (x().node("Neg", &["x"], "z"), "output `y`"),
        (x().node("Add", &["x"], "y"), "it lacks input 1"),
        (x().input("n", I32, "").node("Add", &["x", "n"], "y"), "it mixes f32 with i32"),
        (x().node("MatMul", &["x", "x"], "y"), "differ: 3 and 2"),
        (
            x().floats("w", &[3], &[1.0]).node("Add", &["x", "w"], "y"),
            "it holds 4 bytes, but f32[3] takes 12",
        ),
        (x().ints("to", &[1], &[7]).node("Reshape", &["x", "to"], "y"), "cannot take the shape [7]"),
        (x().node_with("Softmax", &["x"], "y", [int("axis", 2)]), "there is no axis 2"),
        (declared.node("Neg", &["x"], "y"), "it is declared f32[3, 2], but the graph gives f32[2, 3]"),
        (Graph(x().0, 99).node("Neg", &["x"], "y"), "it uses opset 99"),
    ] {
        holding(&model.output("y"), &[]).exits(1, "check model.onnx").says("model.onnx: ").says(cause);
    }
}

#[test]
fn an_altered_model_compiles_or_is_refused_by_the_importer() {
    let model =
        graph().input("x", F32, "1 2 4 4").floats("w", &[2, 1, 1, 1], &[1.0, 2.0]).ints("at", &[1], &[1]);
    let model = model.node_with("Conv", &["x", "w"], "a", [int("group", 2), ints("pads", &[1, 0, 1, 0])]);
    let model =
        model.node_with("MaxPool", &["a"], "b", [ints("kernel_shape", &[2, 2]), ints("strides", &[2, 1])]);
    let model =
        model.node_with("Gather", &["b", "at"], "c", [int("axis", 1)]).node("Squeeze", &["c", "at"], "y");
    let (folder, whole, mut rng) =
        (holding(&graph(), &[]), model.output("y").bytes(), fastrand::Rng::with_seed(8));
    for round in 0..400 {
        let mut bytes = whole.clone();
        bytes[rng.usize(..whole.len())] = rng.u8(..if round % 2 == 0 { 6 } else { 128 });
        folder.write("altered.onnx", bytes);
        if let Err(error) = Compiler::new().compile_file(folder.path("altered.onnx")) {
            let lacks_a_dim = error.to_string().contains("-D");
            assert!(error.kind() == ErrorKind::Data || lacks_a_dim, "round {round}: {error}");
        }
    }
}
