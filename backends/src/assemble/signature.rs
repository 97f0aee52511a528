//! A graph's inputs, outputs, states and dims, in the plan's terms.

use indexmap::IndexMap;
use tegula_ir::graph::{Body, Graph, Layout, Op, ValueId};
use tegula_ir::scalar::{BinOp, Elem};
use tegula_ir::size::{DimDef, Size};
use tegula_plan as plan;

/// What a graph takes, gives and keeps. Passes do not change it.
pub fn signature(graph: &Graph) -> plan::Signature {
    let tensor = |name: &str, value: ValueId| plan::Tensor {
        name: name.into(),
        elem: elem(graph.values[value].ty.elem),
        shape: graph.values[value].ty.shape.iter().map(size).collect(),
        pitch: None,
    };
    let input = |&value: &ValueId| {
        let pitch = match graph.values[value].layout {
            Layout::Pitched(dim) => Some(dim.as_u32()),
            _ => None,
        };
        plan::Tensor { pitch, ..tensor(&graph.values[value].name, value) }
    };
    let inputs: Vec<_> = graph.inputs.iter().map(input).collect();
    let outputs: Vec<_> =
        graph.outputs.iter().zip(&graph.main.results).map(|(name, &value)| tensor(name, value)).collect();

    // The dims that passes add for tile counts come last, and differ between instruction sets.
    let mut dims = dims(graph);
    let in_shapes =
        inputs.iter().chain(&outputs).flat_map(|tensor| &tensor.shape).flat_map(|size| &size.terms);
    let last_given = dims.iter().rposition(|dim| matches!(dim.def, plan::DimDef::Given(_)));
    dims.truncate(in_shapes.map(|term| term.0 as usize).chain(last_given).max().map_or(0, |last| last + 1));

    let mut externs = IndexMap::new();
    collect_externs(&graph.main, &mut externs);
    plan::Signature {
        name: graph.name.clone(),
        dims,
        fixed_dims: graph.fixed_dims.clone(),
        inputs,
        outputs,
        states: graph.states.iter().map(|state| tensor(&state.name, state.value)).collect(),
        externs: externs.into_values().collect(),
    }
}

fn collect_externs<'a>(body: &'a Body, externs: &mut IndexMap<&'a str, plan::Extern>) {
    for node in &body.nodes {
        if let Op::Extern(call) = &node.op {
            externs.entry(&call.task).or_insert_with(|| plan::Extern {
                name: call.task.to_string(),
                params: call.params.iter().map(ToString::to_string).collect(),
                results: call.results.iter().map(ToString::to_string).collect(),
                has_body: call.body.is_some(),
            });
        }
        node.op.bodies().into_iter().for_each(|body| collect_externs(body, externs));
    }
}

/// An element type, as a plan names it.
pub fn elem(elem: Elem) -> plan::Elem {
    match elem {
        Elem::F32 => plan::Elem::F32,
        Elem::F64 => plan::Elem::F64,
        Elem::F16 => plan::Elem::F16,
        Elem::Bf16 => plan::Elem::Bf16,
        Elem::I64 => plan::Elem::I64,
        Elem::I32 => plan::Elem::I32,
        Elem::U32 => plan::Elem::U32,
        Elem::I16 => plan::Elem::I16,
        Elem::U16 => plan::Elem::U16,
        Elem::I8 => plan::Elem::I8,
        Elem::U8 => plan::Elem::U8,
        Elem::Bool => plan::Elem::Bool,
    }
}

/// A size, as a plan holds it.
pub fn size(size: &Size) -> plan::Size {
    plan::Size {
        constant: size.constant,
        terms: size.terms.iter().map(|&(dim, k)| (dim.as_u32(), k)).collect(),
    }
}

pub(super) fn dims(graph: &Graph) -> Vec<plan::Dim> {
    let def = |def: &DimDef| match def {
        DimDef::Given(name) => plan::DimDef::Given(name.clone()),
        DimDef::Derived(op, a, b) => plan::DimDef::Derived(dim_op(*op), size(a), size(b)),
    };
    graph.dims.iter().map(|(_, dim)| plan::Dim { def: def(&dim.def), min: dim.min, max: dim.max }).collect()
}

fn dim_op(op: BinOp) -> plan::DimOp {
    match op {
        BinOp::Add => plan::DimOp::Add,
        BinOp::Sub => plan::DimOp::Sub,
        BinOp::Mul => plan::DimOp::Mul,
        BinOp::Div => plan::DimOp::Div,
        BinOp::Rem => plan::DimOp::Rem,
        BinOp::Min => plan::DimOp::Min,
        BinOp::Max => plan::DimOp::Max,
        BinOp::And => plan::DimOp::And,
        BinOp::Or => plan::DimOp::Or,
        BinOp::Xor => plan::DimOp::Xor,
        BinOp::Shl => plan::DimOp::Shl,
        BinOp::Shr => plan::DimOp::Shr,
        BinOp::Eq => plan::DimOp::Eq,
        BinOp::Ne => plan::DimOp::Ne,
        BinOp::Lt => plan::DimOp::Lt,
        BinOp::Le => plan::DimOp::Le,
        BinOp::MulHi | BinOp::Pow | BinOp::Atan2 => unreachable!("{op:?} has no meaning on 64-bit integers"),
    }
}
