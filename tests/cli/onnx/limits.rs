//! Small files that claim or cause more than an import may spend.

use tegula_onnx::Elem::{F32, I64};
use tegula_onnx::proto::{Attribute, AttributeType, Entry, Node, Tensor};

use super::build::{Graph, graph, int, ints};
use super::holding;

const AXIS: i64 = 1 << 30;

#[track_caller]
fn refused(model: Graph, cause: &str) {
    let folder = holding(&model.output("y"), &[("w.bin", "1234")]);
    folder.exits(1, "check model.onnx").says("model.onnx: ").says(cause);
}

#[test]
fn a_tensor_cannot_claim_more_than_its_file_holds() {
    let negated = |dims: &[i64], data| graph().stored("w", F32, dims, data).node("Neg", &["w"], "y");
    let external_data = vec![Entry { key: "location".into(), value: "w.bin".into() }];
    let external = Tensor { external_data, data_location: 1, ..Tensor::default() };
    refused(negated(&[AXIS, 64], external), "it takes 274877906944 bytes at 0 in `w.bin`, which has 4");
    refused(negated(&[AXIS, 64], Tensor::default()), "it holds 0 bytes");
    refused(negated(&[AXIS; 8], Tensor::default()), "the limit on a tensor is 2^40 bytes");
    refused(negated(&[-1], Tensor::default()), "an extent runs from 0 to 2^30");
    refused(negated(&[1; 9], Tensor::default()), "it has 9 axes, and the limit is 8");
}

#[test]
fn a_computed_tensor_keeps_to_the_language_s_limits() {
    let x = || graph().input("x", F32, "1");
    refused(x().ints("to", &[2], &[AXIS; 2]).node("Expand", &["x", "to"], "y"), "2^40 bytes");
    refused(x().ints("by", &[1], &[AXIS + 1]).node("Tile", &["x", "by"], "y"), "from 0 to 2^30");
    refused(graph().input("x", F32, "1073741824 1024").node("Neg", &["x"], "y"), "2^40 bytes");
    let axes: Vec<i64> = (0..70_000).collect();
    refused(x().node_with("Unsqueeze", &["x"], "y", [ints("axes", &axes)]), "the limit is 65536");
    refused(x().node("Sum", &["x"; 70_000], "y"), "the limit of 65536 inputs or outputs");
}

#[test]
fn a_large_constant_takes_no_memory_unless_it_decides_a_shape() {
    let large = graph().ints("to", &[2], &[AXIS, 8]).node("ConstantOfShape", &["to"], "zeros");
    let summed = large.node_with("ReduceSum", &["zeros"], "total", [int("keepdims", 0)]);
    holding(&summed.clone().output("total"), &[]).ok("import model.onnx -o m.tg");

    let counted = summed.node_with("Cast", &["total"], "n", [int("to", I64 as i64)]).ints("one", &[], &[1]);
    refused(counted.node("Range", &["one", "n", "one"], "y"), "their limit of 2^26 operations");
}

#[test]
fn constants_that_several_shapes_follow_from_are_computed_once() {
    // With names this long, compiling the whole chain for each shape would pass the limit on steps.
    let name = |letter: &str, k: usize| format!("{}{k}", letter.repeat(90));
    let first = graph().input("x", F32, "1").floats("zeros", &[20], &[0.0; 20]).floats("one", &[], &[1.0]);
    let chain = (0..300).fold(first.node("Identity", &["zeros"], &name("f", 0)), |model, k| {
        let [next, top, n] = [name("f", k + 1), format!("top{k}"), format!("n{k}")];
        let model = model.node("Add", &[&name("f", k), "one"], &next).node("ReduceMax", &[&next], &top);
        model.node_with("Cast", &[&top], &n, [int("to", I64 as i64)]).node(
            "Expand",
            &["x", &n],
            &format!("y{k}"),
        )
    });
    let folder = holding(&chain.output("y299"), &[]);
    folder.ok("import model.onnx -o m.tg");
    assert!(String::from_utf8(folder.read("m.tg")).unwrap().contains("-> (y299: f32[300])"));
}

/// Each input's extent must be a number for `Squeeze` to tell its result's rank, which the next needs.
fn needing_passes(count: usize) -> Graph {
    let first = graph().input("sum0", F32, "");
    let chain = (0..count).fold(first, |model, k| {
        let [x, both, sum, next] =
            [("x", k), ("both", k), ("sum", k), ("sum", k + 1)].map(|(a, b)| format!("{a}{b}"));
        model.input(&x, F32, &format!("n{k}")).node("Add", &[&sum, &x], &both).node(
            "Squeeze",
            &[&both],
            &next,
        )
    });
    chain.node("Neg", &[&format!("sum{count}")], "y").output("y")
}

#[test]
fn the_passes_over_a_graph_and_their_steps_are_limited() {
    let check = |model: &Graph, status| {
        let dims: String = (0..model.0.input.len() - 1).map(|k| format!(" -D n{k}=1")).collect();
        holding(model, &[]).exits(status, &format!("check model.onnx {dims}"))
    };
    check(&needing_passes(63), 0);
    check(&needing_passes(64), 1).says("the limit of 64 passes");

    let mut wide = needing_passes(63);
    wide.0.node.push(Node { input: vec![String::new(); 70_000], ..Node::default() });
    check(&wide, 1).says("its limit of 2^22 steps");
}

/// The bytes of a protobuf field that holds others.
fn field(tag: u8, inner: &[u8]) -> Vec<u8> {
    let padded_length = (0..5).map(|k| (inner.len() >> (7 * k)) as u8 & 127 | if k < 4 { 128 } else { 0 });
    [tag << 3 | 2].into_iter().chain(padded_length).chain(inner.iter().copied()).collect()
}

#[test]
fn subgraphs_are_not_read_however_deep() {
    let attribute =
        Attribute { name: "body".into(), r#type: AttributeType::Int as i32, ..Attribute::default() };
    let model = graph().node_with("Loop", &[], "y", [attribute]).output("y");
    // A graph has nodes, which have attributes, which have graphs.
    let deep = [5, 1, 6].into_iter().cycle().take(1502).fold(Vec::new(), |inner, tag| field(tag, &inner));
    let folder = holding(&model, &[]);
    folder.write("model.onnx", [model.bytes(), field(7, &deep)].concat());
    folder.exits(1, "check model.onnx").says("`Loop` at `y`: this operator is not supported");
}

#[test]
fn parts_are_counted_before_any_is_decoded() {
    let (folder, empty_nodes) = (holding(&graph(), &[]), [1 << 3 | 2, 0].repeat(1 << 22));
    folder.write("model.onnx", [graph().bytes(), field(7, &empty_nodes)].concat());
    folder.exits(1, "check model.onnx").says("other parts, and the limit is 2^22");
}
