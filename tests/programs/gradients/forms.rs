//! What a gradient is made of, and how much memory it needs.

use fastrand::Rng;
use tegula_compiler::machine::host::isa as host_isa;
use tegula_compiler::plan;
use tegula_ir::analysis::{extents, volume};
use tegula_ir::expr::Expr;
use tegula_ir::graph::{Graph, Op};
use tegula_ir::machine::Machine;
use tegula_passes::schedule::{Objective, Options};

use super::inputs;
use crate::paths::{Trial, assert_near, elaborate, numbers};

/// The terms of all its sums, and the other elements that it computes.
fn terms(graph: &Graph) -> f64 {
    let of_node = |node| {
        let func = tegula_ir::analysis::func(node);
        let length = |b: &tegula_ir::expr::Binder| {
            (func.as_int(b.end).unwrap() - func.as_int(b.start).unwrap()) as f64
        };
        let sums = func.iter().filter(|(_, expr)| matches!(expr, Expr::Reduce { .. }));
        let each: f64 = sums.map(|(_, sum)| sum.binders().iter().map(length).product::<f64>()).sum();
        volume(&graph.dims, extents(graph, node)) * each.max(1.0)
    };
    graph.main.nodes.iter().filter(|node| node.op.func().is_some()).map(of_node).sum()
}

#[test]
fn the_gradient_of_a_contraction_a_convolution_or_a_stencil_is_one_too() {
    for definition in [
        "y[m < 16, i < 32, j < 32] = sum[c](x[c, i, j] * w[m, c, 0, 0])",
        "y[m < 16, i < 30, j < 30] = sum[c, v, u](x[c, i + v, j + u] * w[m, c, v, u])",
        "y[m < 16, i < 32, j < 32] = sum[c, v, u](x.zero[c, i + v - 1, j + u - 1] * w[m, c, v, u])",
        "y[m < 16, i < 16, j < 16] = sum[c, v, u](x.zero[c, 2 * i + v - 1, 2 * j + u - 1] * w[m, c, v, u])",
        "y[m < 16, i < 28, j < 28] = sum[c, v, u](x[c, i + 2 * v, j + 2 * u] * w[m, c, v, u])",
        "y[m < 16, i < 32, j < 32] = sum[v, u](x.mirror[m, i + v - 1, j + u - 1] * w[m, 0, v, u])",
        "y[m < 16, i < 32, j < 32] = sum[c, v, u](x.clamp[c, i + v - 1, j + u - 1] * w[m, c, v, u])",
        "y[m < 16, i < 64, j < 64] = x[m, i / 2, j / 2]",
        "y[m < 16, i < 16, j < 16] = max[v < 2, u < 2](x[m, 2 * i + v, 2 * j + u])",
    ] {
        let graph = |results: &str, last: &str| {
            let text = format!(
                "pipeline p(x: f32[16, 32, 32], w: f32[16, 16, 3, 3]) -> ({results}) {{
                    let {definition}; let loss = sum[m, i, j](y[m, i, j] * y[m, i, j]); {last} }}"
            );
            elaborate(&text, &Default::default()).unwrap()
        };
        let both = graph("dx: f32[16, 32, 32], dw: f32[16, 16, 3, 3]", "let (dx, dw) = grad(loss, x, w);");
        assert!(
            !both.main.nodes.iter().any(|node| matches!(node.op, Op::Scatter(_))),
            "{definition}:\n{both}"
        );
        let ratio = terms(&both) / terms(&graph("loss: f32", ""));
        assert!(ratio < 6.0, "{definition} takes {ratio} times the work with its gradient:\n{both}");
    }
}

#[test]
fn the_memory_objective_computes_activations_again() {
    let text = "
        pipeline deep(x: f32[256, 16], w: f32[25, 16, 16]) -> (dw: f32[25, 16, 16]) {
            var h = x;
            for layer < 25 {
                let own = w[layer];
                h[b, n] = tanh(sum[k](h[b, k] * own[k, n]) / 2) for [b, n];
            }
            let dw = grad(sum[b, n](h[b, n] * x[b, n]), w);
        }";
    let (graph, machine) = (elaborate(text, &Default::default()).unwrap(), Machine::with_cpu("test", 1));
    let trial = Trial { runs: vec![inputs(&graph, &mut Rng::with_seed(0), 0)], graph, weights: Vec::new() };
    let [(fast, kept), (lean, recomputed)] = [Objective::Time, Objective::Memory].map(|objective| {
        let options = Options { objective, ..Options::default() };
        let planned = plan(trial.graph.clone(), machine.clone(), host_isa(), &options).unwrap();
        let outputs = trial.execute_for(machine.clone(), &options).unwrap().remove(0).outputs.unwrap();
        (planned.schedule.main.arenas[0], numbers(&outputs[0]))
    });
    assert!(2 * lean <= fast, "{lean} bytes for memory, and {fast} for time");
    assert_near("dw", &recomputed, &kept, 1e-4);
}
