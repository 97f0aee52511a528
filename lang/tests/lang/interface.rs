//! Options, imports and attributes.

use tegula_ir::graph::Graph;
use tegula_ir::scalar::Elem;
use tegula_lang::{Axis, Diagnostics, Options, Program};

use crate::{graph, load, refusal};

fn elaborate(text: &str, options: Options) -> Result<Graph, Diagnostics> {
    Ok(load(text)?.elaborate(&options)?.0)
}

const SIZED: &str = "dim H = 2; dim W; dim AREA = H * W; dim N <= 8; dim TWICE = 2 * N; const C = 3;
    pipeline p(img: u8[H, W, C], mask: bool[H, W + 1], v: f32[N, TWICE]) -> (area: i32) {
        let inner = img + 1;
        let area = AREA + i32(inner.zero[0, 0, 0]);
    }";

#[test]
fn parameters_are_known_before_dims() {
    let parameters = load(SIZED).unwrap().parameters(None).unwrap();
    let dim = |name: &str, per_run| Axis::Dim { name: name.into(), per_run };
    assert_eq!(parameters[0].elem, Elem::U8);
    assert_eq!(parameters[0].axes, [dim("H", false), dim("W", false), Axis::Constant(3)]);
    assert_eq!(parameters[1].axes, [dim("H", false), Axis::Other]);
    assert_eq!(parameters[2].axes, [dim("N", true), Axis::Other]);
}

#[test]
fn options_and_inputs_set_dims() {
    let with = |dims: &[(&str, i64)], shapes: &[(&str, &[usize])]| {
        let dims = dims.iter().map(|&(name, value)| (name.into(), value)).collect();
        let input_shapes = shapes.iter().map(|&(name, shape)| (name.into(), shape.into())).collect();
        elaborate(SIZED, Options { dims, input_shapes, ..Options::default() })
    };
    let graph = with(&[("N", 20)], &[("img", &[5, 7, 3]), ("v", &[4, 8])]).unwrap();
    assert_eq!(graph.fixed_dims, [("H".into(), 5), ("W".into(), 7), ("AREA".into(), 35)]);
    assert_eq!(graph.dims.iter().map(|(_, dim)| dim.max).collect::<Vec<_>>(), [20]);

    assert!(refusal(with(&[], &[])).contains("-D W="));
    assert!(refusal(with(&[("w", 1)], &[])).contains("did you mean `W`?"));
    assert!(refusal(with(&[("W", -1)], &[])).contains("cannot be -1"));
    assert!(
        refusal(with(&[("H", 4)], &[("img", &[5, 7, 3])]))
            .contains("4 from `-D H=4`, but 5 from the input `img`")
    );
    assert!(
        refusal(with(&[], &[("img", &[5, 7, 3]), ("mask", &[6, 8])])).contains("6 from the input `mask`")
    );
}

#[test]
fn a_let_can_be_exposed() {
    let exposing = |names: &[&str]| {
        let expose = names.iter().map(|&name| name.into()).collect();
        elaborate(SIZED, Options { dims: vec![("W".into(), 1)], expose, ..Options::default() })
    };
    let graph = exposing(&["area", "inner"]).unwrap();
    assert_eq!(graph.outputs, ["area", "inner"]);
    assert_eq!(crate::numbers(&crate::run(&graph, 1, |at| at as f64)[1]), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    assert!(refusal(exposing(&["iner"])).contains("did you mean `inner`?"));
}

#[test]
fn a_pipeline_is_chosen_by_name() {
    let text = "pipeline a() -> () {} pipeline b() -> () { let _x = nothing; }";
    let choose = |name: Option<&str>| {
        elaborate(text, Options { pipeline: name.map(Into::into), ..Options::default() })
    };
    assert_eq!(choose(Some("a")).unwrap().name, "a");
    assert!(refusal(choose(None)).contains("`--pipeline`: `a`, `b`"));
    assert!(refusal(choose(Some("c"))).contains("no pipeline `c`"));
    assert!(refusal(elaborate("", Options::default())).contains("has no pipeline"));
}

#[test]
fn imports_bring_in_a_file_s_own_items() {
    let with_body = |body: &str| {
        let main = format!(
            "import \"lib/a.tg\"; import \"lib/../lib/a.tg\"; import \"b.tg\"; weights \"main.safetensors\";
            const OWN = 1;
            pipeline p() -> (y: i32) {{ {body} }}"
        );
        let a = "import \"deep.tg\"; weights \"a.safetensors\"; dim D = 1;
            const OWN = 2; const BOTH = 3; fn abs(x: i32) -> i32 { x + OWN + DEEP }
            task layer(const I: i32) -> (y: f32) { weight w: f32 = \"l.{I}.w\"; let y = w; }";
        let files = vec![
            ("app/main.tg", main.as_str()),
            ("app/lib/a.tg", a),
            ("app/lib/deep.tg", "const DEEP = 100;"),
            ("app/b.tg", "const BOTH = 4;"),
        ];
        Ok(Program::load(&files, "app/main.tg".as_ref())?.elaborate(&Options::default())?.0)
    };
    let graph = with_body("let y = abs(-OWN) + i32(layer(7) + layer(7));").unwrap();
    assert_eq!(crate::numbers(&crate::run(&graph, 1, |_| 0.0)[0]), [101.0]);
    assert_eq!(graph.weights_file.as_deref(), Some("app/main.safetensors"));
    let weights: Vec<_> =
        graph.weights.iter().map(|weight| (weight.file.as_deref(), weight.key.as_str())).collect();
    assert_eq!(weights, [(Some("app/lib/a.safetensors"), "l.7.w")]);
    assert!(refusal(with_body("let y = BOTH;")).contains("both app/lib/a.tg and app/b.tg"));
    assert!(refusal(with_body("let y = DEEP;")).contains("cannot find"));
    assert!(refusal(with_body("let y = D;")).contains("but no dims"));
}

#[test]
fn states_are_named_by_task_and_call() {
    let graph = graph(
        "task t() -> () { state s: f32 = 0; } pipeline p() -> () { state s: f32 = 0; for i < 2 { t(); } }",
    );
    assert_eq!(graph.states.iter().map(|state| &state.name).collect::<Vec<_>>(), ["s", "t.0.s", "t.1.s"]);
}

#[test]
fn attributes_cover_what_is_inside_them() {
    let graph = graph(
        "@priority(K) @deadline(2ms) task t(x: f32, const K: i32) -> (y: f32) { let a = x + 1; @on(cpu) let y = a * a; }
        pipeline p(x: f32) -> (z: f32) { @on(gpu) @keep @deadline(1ms) @cost(gpu = 1.5us) let z = t(x, 3); }",
    );
    let [a, z] = [0, 1].map(|at| &graph.main.nodes[at].attrs);
    assert_eq!((a.on.as_ref().unwrap().0.as_str(), z.on.as_ref().unwrap().0.as_str()), ("gpu", "cpu"));
    assert_eq!((a.keep, z.keep, z.priority, z.deadline.unwrap().0), (false, true, Some(3), 1_000_000));
    assert_eq!((&a.cost, &a.cost.as_ref().unwrap().times[..]), (&z.cost, &[("gpu".into(), 1500)][..]));
}

#[test]
fn an_input_does_not_set_an_imported_file_s_dim() {
    let main = "import \"lib.tg\"; dim N; pipeline p(x: f32[N]) -> (y: i32) { let y = 10 * N + OTHER; }";
    let files = vec![("main.tg", main), ("lib.tg", "dim N = 3; const OTHER = N;")];
    let program = Program::load(&files, "main.tg".as_ref()).unwrap();
    let y = |options| crate::numbers(&crate::run(&program.elaborate(&options).unwrap().0, 1, |_| 0.0)[0]);
    assert_eq!(y(Options { input_shapes: vec![("x".into(), vec![5])], ..Options::default() }), [53.0]);
    assert_eq!(y(Options { dims: vec![("N".into(), 5)], ..Options::default() }), [55.0]);
}
