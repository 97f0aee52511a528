//! Writes a group down as a kernel.

use indexmap::IndexSet;
use tegula_ir::gpu::{Kernel, Place, Slot, Stage};
use tegula_ir::graph::{Graph, Op, ValueId};
use tegula_ir::kernel::{GridAxis, Kernels, Launch, Work};

use super::Def;
use super::group::Group;
use crate::analysis::gpu::Gpu;
use crate::analysis::{self, loaded};
use crate::fuse::Story;
use crate::rewrite::compact;

pub(super) fn launch(
    graph: &mut Graph,
    defs: &[Def],
    group: Group,
    gpu: &Gpu,
    kernels: &mut Kernels,
) -> Launch {
    let Group { stages, spread, reasons, .. } = group;
    let members = || stages.members.iter().rev().map(|member| &defs[member.def]);
    let root = &defs[stages.members[0].def].node;
    let made: IndexSet<ValueId> = members().flat_map(|def| def.node.outputs.iter().copied()).collect();
    let mut values: IndexSet<ValueId> =
        members().flat_map(|def| loaded(&def.node)).filter(|value| !made.contains(value)).collect();
    let args: Vec<ValueId> = values.iter().copied().collect();
    values.extend(root.outputs.iter().chain(&made));

    let slot = |(at, value): (usize, &ValueId)| Slot {
        ty: graph.values[*value].ty.clone(),
        place: match at.checked_sub(args.len()) {
            None => Place::Arg,
            Some(result) if result < root.outputs.len() => Place::Result,
            Some(_) => Place::Workgroup,
        },
        or_zero: members().any(|def| def.or_zero.contains(value)),
    };
    let slots = values.iter().enumerate().map(slot).collect();
    let slot_of = |value: &ValueId| values.get_index_of(value).expect("every value has a slot") as u32;
    let stage = |def: &Def| {
        let (node, facts) = (&def.node, &def.facts);
        let source = |arg: u32| {
            let value = &node.inputs[arg as usize];
            slot_of(stages.copies.get(value).filter(|copy| !node.outputs.contains(copy)).unwrap_or(value))
        };
        let (func, kind) = compact(analysis::func(node), analysis::kind(node), source);
        assert_eq!(
            func.len(),
            facts.limits.len(),
            "a stage has no dead expression, so each keeps its number"
        );
        Stage {
            func,
            limits: facts.limits.clone(),
            rounds: facts.rounds.iter().map(|&rounds| rounds as i64).collect(),
            kind,
            extents: analysis::extents(graph, node).to_vec(),
            results: node.outputs.iter().map(slot_of).collect(),
        }
    };
    let built = members().map(stage).collect();
    let grid =
        spread.grid.iter().map(|(shape, tile)| GridAxis { extent: graph.dims.product(shape), tile: *tile });
    let grid = grid.collect();

    let reasons = reasons.into_iter().rev().chain([format!("on a GPU: {}", spread.form)]);
    let (names, reasons) = Story::joined(members().map(|def| &def.story)).tell(reasons);
    let (form, invocations, binding_bytes) = (spread.form, spread.invocations, gpu.binding_bytes);
    Launch {
        kernel: kernels.intern_for_gpu(Kernel {
            slots,
            stages: built,
            form,
            invocations,
            binding_bytes,
            grid,
        }),
        args,
        results: root.outputs.clone(),
        updates: matches!(root.op, Op::Scatter(_)).then(|| root.inputs[0]),
        names,
        reasons,
        work: Work {
            flops: (2.0 * spread.slots) as u64,
            bytes: stages.traffic(graph, defs) as u64,
            worst_case: members().any(|def| def.loops.is_worst_case),
        },
        grain: 1,
        attrs: root.attrs.clone(),
        span: root.span,
    }
}
