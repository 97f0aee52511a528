//! `tg info`

use serde::Serialize;
use serde_json::{Value, json};
use tegula_compiler::unit::Unit;
use tegula_compiler::{Result, isa};
use tegula_data::type_name;
use tegula_ir::schedule::Bytes;
use tegula_ir::tensor::element_count;
use tegula_plan::Store;
use tegula_runtime::{Axis, Signature, TensorInfo};

use crate::console;
use crate::options::Program;
use crate::plan_file::PlanFile;
use crate::program::Code;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tg info edges.tgp\n  tg info edges.tg -D H=2160 --json")]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    program: Program,
}

/// What compiling decided.
#[derive(Serialize, Default)]
struct Build {
    /// The format of a plan.
    format: Option<u32>,
    target: String,
    isas: Vec<String>,
    /// Whether it has steps on a GPU, and so a second schedule without.
    gpu: bool,
    /// The most that any instruction set needs.
    arena_bytes: u64,
    state_bytes: u64,
    weights_bytes: u64,
    /// The file beside a plan that holds its weights.
    weights_file: Option<String>,
}

pub fn run(Args { json, program }: Args) -> Result<()> {
    let opened = program.open(program.settings())?;
    let signature = &opened.signature;
    let mut build = match &opened.code {
        Code::Source(unit) => of_source(unit)?,
        Code::Plan(plan) => of_plan(plan)?,
    };
    let bytes = |state: &TensorInfo| (element_count(&state.max_shape()) * state.elem.bytes()) as u64;
    build.state_bytes = signature.states.iter().map(bytes).sum();
    if json {
        console::print_json(&as_json(signature, build))
    } else {
        console::print(as_text(signature, &build))
    }
}

fn of_source(unit: &Unit) -> Result<Build> {
    let isas =
        unit.settings.isas_or(std::env::consts::ARCH, &[unit.settings.reported_isa(&unit.machine)?])?;
    let mut build = Build { target: unit.machine.name.clone(), ..Build::default() };
    for isa in isas {
        build.isas.push(isa::name(isa).to_owned());
        let planned = console::busy("scheduling", || unit.plan(isa))?;
        build.gpu |= planned.schedule.uses_gpu(&planned.machine);
        for planned in [&planned].into_iter().chain(planned.fallback.as_deref()) {
            build.arena_bytes = build.arena_bytes.max(planned.schedule.main.arenas.iter().sum());
        }
    }
    for weight in &unit.graph.weights {
        let ty = &unit.graph.values[weight.value].ty;
        let elements: i64 = ty.shape.iter().map(|size| unit.graph.dims.upper(size)).product();
        build.weights_bytes += elements as u64 * ty.elem.bytes() as u64;
    }
    Ok(build)
}

fn of_plan(plan: &PlanFile) -> Result<Build> {
    let (file, sections) = (plan.parse()?, plan.program()?.sections);
    Ok(Build {
        format: Some(file.format),
        target: plan.recipe()?.machine.0,
        isas: sections
            .iter()
            .filter(|it| it.is_plain())
            .map(|section| section.isa.name().to_owned())
            .collect(),
        gpu: sections.iter().any(|section| section.on_gpu),
        arena_bytes: sections.iter().map(|section| section.arena_bytes).max().unwrap_or(0),
        state_bytes: 0,
        weights_bytes: file.origin.weights.iter().map(|weight| weight.span.bytes).sum(),
        weights_file: match file.origin.store {
            Store::Beside { name, .. } => Some(name),
            Store::Embedded(_) => None,
        },
    })
}

fn as_json(signature: &Signature, build: Build) -> Value {
    let axis = |axis: &Axis| match axis {
        Axis::Fixed(extent) => json!(extent),
        Axis::Dim { name, .. } => json!(name),
        _ => Value::Null,
    };
    let tensor = |tensor: &TensorInfo| {
        let shape: Vec<Value> = tensor.shape.iter().map(axis).collect();
        json!({
            "name": tensor.name, "type": tensor.elem.name(), "shape": shape,
            "max_shape": tensor.max_shape(), "pitched": tensor.pitched,
        })
    };
    let tensors = |tensors: &[TensorInfo]| tensors.iter().map(tensor).collect();
    let dims = signature
        .dims
        .iter()
        .map(|dim| json!({"name": dim.name, "value": dim.value, "per_run": dim.per_run}));
    let externs = signature.externs.iter().map(|task| {
        json!({"name": task.name, "params": task.params, "results": task.results, "has_body": task.has_body})
    });
    let mut info = json!(build);
    info["pipeline"] = json!(signature.name);
    info["inputs"] = tensors(&signature.inputs);
    info["outputs"] = tensors(&signature.outputs);
    info["state"] = tensors(&signature.states);
    info["dims"] = dims.collect();
    info["extern_tasks"] = externs.collect();
    info
}

fn as_text(signature: &Signature, build: &Build) -> String {
    let tensor = |tensor: &TensorInfo| {
        let pitched = if tensor.pitched { ", pitched" } else { "" };
        format!("{}: {}{pitched}", tensor.name, type_name(tensor.elem, &tensor.shape))
    };
    let tensors = |tensors: &[TensorInfo]| tensors.iter().map(tensor).collect();
    let dims = signature
        .dims
        .iter()
        .map(|dim| format!("{} {} {}", dim.name, if dim.per_run { "<=" } else { "=" }, dim.value));
    let externs = signature.externs.iter().map(|task| {
        let body = if task.has_body { ", with a body" } else { "" };
        format!("{}({}) -> ({}){body}", task.name, task.params.join(", "), task.results.join(", "))
    });
    let [arena, state, weights] = [build.arena_bytes, build.state_bytes, build.weights_bytes].map(Bytes);
    let beside = build.weights_file.as_ref().map_or(String::new(), |file| format!(" in {file}"));
    let rows: [(&str, Vec<String>); 10] = [
        ("pipeline", vec![signature.name.clone()]),
        ("dims", dims.collect()),
        ("inputs", tensors(&signature.inputs)),
        ("outputs", tensors(&signature.outputs)),
        ("state", tensors(&signature.states)),
        ("extern", externs.collect()),
        ("memory", vec![format!("arena {arena}, state {state}, weights {weights}{beside}")]),
        ("target", vec![build.target.clone()]),
        ("code", vec![build.isas.join(", ") + if build.gpu { "; WGSL" } else { "" }]),
        ("format", build.format.iter().map(u32::to_string).collect()),
    ];
    let filled = rows.iter().filter(|(_, lines)| !lines.is_empty());
    filled.map(|(label, lines)| format!("{label:10}{}\n", lines.join("\n          "))).collect()
}
