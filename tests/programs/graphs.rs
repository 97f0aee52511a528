//! The graph's printer and verifier.

use tegula_ir::graph::{Graph, Op};
use tegula_ir::scalar::Elem;
use tegula_lang::Options;

use crate::paths::elaborate;

fn graph() -> Graph {
    let text = "dim N <= 16;
        pipeline tour(x: f32[N], at: u8[N]) -> (y: f32[N - 1], counts: i32[4]) {
            state counts: i32[4] = 0;
            let slope[i] = x.clamp[i + 1] - x.clamp[i - 1];
            @keep let total[i < N] = scan[rev i](acc = 0.0; acc + slope[i] * slope[i]);
            counts[at[i]] += 1 for [i];
            var y[i] = sum[j < i + 1](total[j]);
            repeat _round < 3 while any[i](y[i] > 1) {
                y = y / 2;
            }
            when counts[0] > 9 {
                assert counts[1] > 0, \"uneven\";
            }
        }";
    elaborate(text, &Options::default()).unwrap_or_else(|errors| panic!("{errors}"))
}

#[test]
fn a_graph_prints() {
    insta::assert_snapshot!(graph());
}

#[test]
fn the_verifier_names_what_is_broken() {
    let fault = |damage: fn(&mut Graph)| {
        let mut graph = graph();
        damage(&mut graph);
        graph.verify().unwrap_err()
    };
    assert!(fault(|graph| graph.main.nodes.reverse()).contains("not defined where it is used"));
    assert!(fault(|graph| graph.main.nodes.push(graph.main.nodes[0].clone())).contains("defined twice"));
    assert!(fault(|graph| graph.init.results.clear()).contains("0 values stand for 1"));
    assert!(fault(|graph| graph.values[graph.inputs[0]].ty.elem = Elem::F64).contains("is not a valid f32"));
    assert!(fault(|graph| graph.main.results[0] = graph.main.nodes[0].outputs[0]).contains("is unbounded"));
    let swap_start_and_step = |graph: &mut Graph| {
        for node in &mut graph.main.nodes {
            if let Op::Scan(scan) = &mut node.op {
                scan.carried[0].init = scan.carried[0].next;
            }
        }
    };
    assert!(fault(swap_start_and_step).contains("a start changes in the scan"));
}
