//! Small programs whose values were worked out by hand, which the interpreter must give too.
//!
//! In the files of `worked/`, each comment line `// INPUTS -> OUTPUTS` is one run of the pipeline
//! below it. Tensors are separated by `|`, and list their elements in order. An output that starts
//! with `~` is approximate, and `! text` in place of the outputs is a failed assertion. A run that ends in
//! `(on a CPU)` is one in which the language leaves a GPU more freedom.

use tegula_ir::graph::{Graph, ValueId};
use tegula_ir::scalar::{Elem, Scalar, cast};
use tegula_ir::tensor::Tensor;
use tegula_lang::Options;

use crate::paths::{Trial, assert_near, elaborate, numbers};

fn parse(elem: Elem, word: &str) -> Scalar {
    match elem {
        Elem::Bool => Scalar::bool(word.parse().unwrap()),
        _ if elem.is_int() => Scalar::int(elem, word.parse().unwrap()),
        _ => cast(elem, Scalar::f64(word.parse().unwrap())),
    }
}

/// An axis that is not fixed takes the extent that the number of elements leaves for it.
fn input(graph: &Graph, value: ValueId, text: &str) -> Tensor {
    let ty = &graph.values[value].ty;
    let words: Vec<_> = text.split_whitespace().collect();
    let fixed: i64 = ty.shape.iter().filter_map(|size| size.as_const()).product();
    let shape =
        ty.shape.iter().map(|size| size.as_const().unwrap_or_else(|| words.len() as i64 / fixed) as usize);
    let mut tensor = Tensor::zeros(ty.elem, shape.collect());
    assert_eq!(tensor.len(), words.len(), "{}: the elements of `{}`", graph.name, graph.values[value].name);
    words.iter().enumerate().for_each(|(at, word)| tensor.set(at, parse(ty.elem, word)));
    tensor
}

fn check_output(context: &str, found: &Tensor, expected: &str) {
    let words = expected.trim().trim_start_matches('~').split_whitespace();
    let values: Vec<_> = words.map(|word| parse(found.elem, word)).collect();
    if expected.contains('~') {
        let expected: Vec<_> = values.iter().filter_map(|value| value.as_float()).collect();
        assert_near(context, &numbers(found), &expected, 2e-6);
    } else {
        let texts = |values: Vec<Scalar>| values.iter().map(Scalar::to_string).collect::<Vec<_>>().join(" ");
        assert_eq!(texts(found.iter().collect()), texts(values), "{context}");
    }
}

fn check_file(text: &str) {
    let mut runs = Vec::new();
    for line in text.lines() {
        runs.extend(line.strip_prefix("//").and_then(|line| line.split_once("->")));
        let Some((name, _)) = line.strip_prefix("pipeline ").and_then(|line| line.split_once('(')) else {
            continue;
        };
        assert!(!runs.is_empty(), "`{name}` has no runs");
        let graph = elaborate(text, &Options { pipeline: Some(name.into()), ..Options::default() })
            .unwrap_or_else(|e| panic!("{e}"));
        let inputs = |text: &str| {
            graph
                .inputs
                .iter()
                .zip(text.split('|'))
                .map(|(&value, text)| input(&graph, value, text))
                .collect()
        };
        let trial =
            Trial { runs: runs.iter().map(|run| inputs(run.0)).collect(), weights: Vec::new(), graph };
        trial.on_every_path(|path, outcomes| {
            for (outcome, (given, expected)) in outcomes.iter().zip(&runs) {
                let expected = match expected.strip_suffix("(on a CPU)") {
                    Some(_) if path.ends_with("Gpu") => continue,
                    stripped => stripped.unwrap_or(expected),
                };
                match (&outcome.outputs, expected.trim().strip_prefix("! ")) {
                    (Ok(outputs), None) => {
                        assert_eq!(
                            outputs.len(),
                            expected.split('|').count(),
                            "{path}: the number of outputs"
                        );
                        for ((found, expected), name) in
                            outputs.iter().zip(expected.split('|')).zip(&trial.graph.outputs)
                        {
                            check_output(&format!("{path}: `{name}` of{given}"), found, expected);
                        }
                    }
                    (Err(message), Some(text)) => assert!(message.contains(text), "{path}: {message}"),
                    (outputs, _) => panic!("{path}:{given}gave {outputs:?}, and should give{expected}"),
                }
            }
        });
        runs.clear();
    }
}

macro_rules! files {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            check_file(include_str!(concat!("worked/", stringify!($name), ".tg")));
        }
    )*};
}

files!(arithmetic conversions subscripts reductions updates control pitfalls gradients);
