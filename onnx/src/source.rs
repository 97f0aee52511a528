//! The file around an imported graph's statements: imports, dims, the task and its pipeline.

use std::collections::BTreeSet;

use crate::body::{Body, LINE, Purpose, sizes};
use crate::interface::Interface;
use crate::names::{calls, legal_name};
use crate::size::Size;
use crate::translate::Fixed;
use crate::value::{Value, joined, list, table, type_name};
use crate::{Error, Imported, Request, Tensor};

/// The fns that mean in Tegula what ONNX's operators mean, with an empty line between each two.
const HELPERS: &str = include_str!("helpers.tg");

/// What imported source calls in `std`.
const MODULES: [(&str, &str); 3] = [
    ("array", "argsort concat cumsum top_k"),
    ("linalg", "matmul"),
    (
        "nn",
        "average_pool2d batch_norm conv1d conv2d conv_transpose2d dense elu gelu gelu_tanh \
         global_average_pool2d group_norm hard_swish layer_norm leaky_relu log_softmax max_pool2d relu rms_norm \
         sigmoid softmax softplus",
    ),
];

/// `inputs` and `results` are in the order of the interface.
pub fn write(
    request: &Request,
    interface: &Interface,
    fixed: &Fixed,
    inputs: &[Value],
    results: &[Value],
    mut body: Body,
) -> Result<Imported, Error> {
    let (mut arguments, mut parameters, mut checks) = (Vec::new(), Vec::new(), String::new());
    for (input, value) in interface.parameters.iter().zip(inputs) {
        parameters.push(Value::named(input.name.clone(), input.elem, input.shape.clone()));
        match fixed.inputs.get(input.original) {
            Some(tensor) => checks += &check_fixed(&input.name, tensor, &mut body),
            None => arguments.push(value.clone()),
        }
    }
    let (statements, weights) = body.text(results, Purpose::Model);

    let Needs { called, imports, helpers } = Needs::of(&statements);
    let mut name = legal_name(request.name);
    if called.contains(name.as_str()) || name == "reshape" {
        name += "_model";
    }

    let mut sections = vec!["// Imported from an ONNX model.\n".to_owned(), imports];
    if let Some(file) = request.weights_file {
        if file.contains(char::is_control) {
            refuse!("source cannot name a file that has a control character in its name");
        }
        sections.push(format!("weights \"{}\";\n", file.replace('\\', "\\\\").replace('"', "\\\"")));
    }
    sections.push(interface.dims.values().map(|dim| declare(dim, interface, fixed)).collect());

    let free = Size::dims(arguments.iter().flat_map(|argument| &argument.shape));
    let generics = list(interface.dims.values().filter(|dim| free.contains(*dim)));
    let generics = if generics.is_empty() { generics } else { format!("<{generics}>") };
    let task = signature(&format!("task {name}{generics}"), &arguments, results);
    sections.push(format!("{task} {{\n{statements}}}\n"));
    let pipeline = signature(&format!("pipeline {name}"), &parameters, results);
    let targets = if let [only] = results { only.text.clone() } else { format!("({})", list(results)) };
    sections.push(format!("{pipeline} {{\n{checks}    let {targets} = {name}({});\n}}\n", list(&arguments)));
    sections.extend(helpers);
    sections.retain(|section| !section.is_empty());

    let inputs = interface.parameters.iter().map(|input| (input.original, &input.name));
    let names = inputs.chain(interface.results.iter().map(|(&original, name)| (original, name)));
    let names = names.map(|(original, name)| (name.clone(), original.to_owned())).collect();
    Ok(Imported { source: sections.join("\n"), weights, names })
}

/// A pipeline with no inputs, whose outputs are tensors that follow from constants.
pub fn of_constants(values: &[Value], body: &mut Body) -> Imported {
    let (statements, weights) = body.text(values, Purpose::Constants);
    let Needs { imports, helpers, .. } = Needs::of(&statements);
    let results: Vec<Value> =
        values.iter().map(|value| Value { text: body.names.fresh("result"), ..value.clone() }).collect();
    let gives =
        joined(results.iter().zip(values).map(|(result, value)| format!("let {result} = {value};")), "\n");
    let pipeline =
        format!("{} {{\n{statements}{gives}\n}}\n", signature("pipeline constants", &[], &results));
    Imported { source: [imports, pipeline, helpers.concat()].concat(), weights, names: Vec::new() }
}

/// What some statements need around them.
struct Needs<'a> {
    called: BTreeSet<&'a str>,
    imports: String,
    helpers: Vec<String>,
}

impl Needs<'_> {
    fn of(statements: &str) -> Needs<'_> {
        let (mut called, mut helpers) = (calls(statements).collect::<BTreeSet<_>>(), Vec::new());
        for helper in HELPERS.rsplit("\n\n") {
            let defined = helper.lines().find_map(|line| line.strip_prefix("fn ")?.split(['<', '(']).next());
            if defined.is_some_and(|name| called.contains(name)) {
                called.extend(calls(helper));
                helpers.insert(0, format!("{}\n", helper.trim_end()));
            }
        }
        let modules = MODULES.iter().filter(|module| module.1.split(' ').any(|task| called.contains(task)));
        Needs {
            imports: modules.map(|module| format!("import std.{};\n", module.0)).collect(),
            called,
            helpers,
        }
    }
}

fn declare(dim: &str, interface: &Interface, fixed: &Fixed) -> String {
    match (interface.bounds.get(dim), interface.expected.get(dim)) {
        (Some(bound), _) => format!("dim {dim} <= {bound};\n"),
        (_, Some(value)) if fixed.dims.contains(dim) => {
            format!("dim {dim} = {value}; // Import the model again to change this.\n")
        }
        (_, Some(value)) => format!("dim {dim} = {value};\n"),
        _ => format!("dim {dim};\n"),
    }
}

fn signature(head: &str, parameters: &[Value], results: &[Value]) -> String {
    let [parameters, results] = [parameters, results].map(|values| {
        values.iter().map(|value| format!("{value}: {}", value.type_name())).collect::<Vec<_>>()
    });
    let line = format!("{head}({}) -> ({})", list(&parameters), list(&results));
    if line.len() + 2 <= LINE {
        return line;
    }
    let [parameters, results] = [parameters, results].map(|items| {
        let lines: Vec<String> = items.iter().map(|item| format!("\n    {item},")).collect();
        if lines.is_empty() { String::new() } else { lines.concat() + "\n" }
    });
    format!("{head}({parameters}) -> ({results})")
}

/// Statements that fail a run in which an input that decided a shape has another value.
fn check_fixed(input: &str, tensor: &Tensor, body: &mut Body) -> String {
    let (name, elem) = (body.names.fresh(&format!("{input}_at_import")), tensor.elem);
    let (ty, value) = (type_name(elem, &sizes(&tensor.shape)), table(elem, &tensor.shape, &tensor.numbers()));
    let index: Vec<String> = (0..tensor.shape.len()).map(|number| body.binder(number)).collect();
    let (all, at) =
        if index.is_empty() { ("", String::new()) } else { ("all", format!("[{}]", list(&index))) };
    let [given, wanted] = [input, &name]
        .map(|name| if elem.is_storage() { format!("f32({name}{at})") } else { format!("{name}{at}") });
    let message = format!("`{input}` decides a shape, so it must have the value that it had at import");
    format!("    let {name}: {ty} = {value};\n    assert {all}{at}({given} == {wanted}), \"{message}\";\n")
}
