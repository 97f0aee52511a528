//! Folds, shares and drops, and leaves a graph that fusion can take.

mod accumulate;
mod canonical;
mod common;
mod convolve;
mod cut;
mod exact;
mod factors;
mod gpu;
mod outline;
mod pack;
mod prepare;
mod reorder;
mod scatter;
mod separate;
mod share;
mod split;
mod sums;
mod tables;
mod tabulate;
mod unbounded;
mod unstack;

use tegula_ir::attrs::Side;
use tegula_ir::graph::{Body, Graph, Node};
use tegula_ir::machine::Machine;
use tegula_ir::target::Isa;

use crate::analysis::gpu::Gpu;
use crate::rewrite::TooLong;
pub(crate) use share::drop_unused;

/// Rewrites `graph` to an equal one with no unbounded value and no dead node.
pub fn general(graph: &mut Graph, isa: Isa) -> Result<(), TooLong> {
    expand(graph, &mut cut::cut_long);
    expand(graph, &mut accumulate::accumulate);
    reorder::reorder(graph);
    unstack::unstack(graph);
    expand(graph, &mut factors::hoist);
    expand(graph, &mut separate::separate_windows);
    expand(graph, &mut sums::shorten);
    canonical::canonicalise(graph, isa);
    share::drop_unused(graph);
    unbounded::bound(graph)?;
    reorder::reorder(graph);
    expand(graph, &mut cut::cut_long);
    let mut broadcasts = factors::Broadcasts::default();
    expand(graph, &mut |graph, node, out| broadcasts.inline(graph, node, out));
    expand(graph, &mut tabulate::tabulate);
    share::drop_unused(graph);
    Ok(())
}

/// Rewrites the nodes that are meant for a GPU, and gives those that it cannot run back to the CPU.
pub fn for_gpu(graph: &mut Graph, machine: &Machine) {
    if let Some(gpu) = Gpu::of(machine) {
        expand_side(graph, true, &mut |graph, node, out| gpu::fit(graph, node, &gpu, out));
    }
}

/// Rewrites the other nodes, and then takes from the whole graph what need not be done in each run.
pub fn for_cpu(graph: &mut Graph, isa: Isa) {
    convolve::convolve(graph, isa);
    expand(graph, &mut scatter::separate_reads);
    expand(graph, &mut outline::outline);
    share::share(graph);
    common::share_common(graph);
    expand(graph, &mut scatter::split_histogram);
    let mut narrowed = exact::Narrowed::new(isa);
    expand(graph, &mut |graph, node, out| narrowed.narrow(graph, node, out));
    share::drop_unused(graph);
    expand(graph, &mut pack::gather_blocks);
    let mut fixed = prepare::Fixed::of(graph);
    expand(graph, &mut |graph, node, out| pack::pack(graph, node, isa, &fixed, out));
    expand(graph, &mut split::split_reductions);
    share::share(graph);
    share::drop_unused(graph);
    fixed = prepare::Fixed::of(graph);
    prepare::move_fixed_work(graph, &fixed);
}

/// Runs `pass` on the graph's `init` and `main`, which are out of the graph meanwhile.
fn with_bodies(graph: &mut Graph, mut pass: impl FnMut(&mut Graph, &mut Body)) {
    let (mut init, mut main) = (std::mem::take(&mut graph.init), std::mem::take(&mut graph.main));
    pass(graph, &mut init);
    pass(graph, &mut main);
    (graph.init, graph.main) = (init, main);
}

/// Puts the nodes that stand for a map, scan or scatter at the end of a list.
type Expansion<'a> = dyn FnMut(&mut Graph, Node, &mut Vec<Node>) + 'a;

/// Expands each map, scan and scatter that is not meant for a GPU, in order.
fn expand(graph: &mut Graph, expansion: &mut Expansion) {
    expand_side(graph, false, expansion);
}

fn expand_side(graph: &mut Graph, on_gpu: bool, expansion: &mut Expansion) {
    let expansion: &mut Expansion = &mut |graph, node, out| match (node.attrs.side == Side::Gpu) == on_gpu {
        true => expansion(graph, node, out),
        false => out.push(node),
    };
    fn walk(graph: &mut Graph, body: &mut Body, expansion: &mut Expansion) {
        for mut node in std::mem::take(&mut body.nodes) {
            node.op.bodies_mut().into_iter().for_each(|inner| walk(graph, inner, expansion));
            if node.op.func().is_some() {
                expansion(graph, node, &mut body.nodes)
            } else {
                body.nodes.push(node)
            }
        }
    }
    with_bodies(graph, |graph, body| walk(graph, body, expansion));
}

/// Visits every node of a body, each after those nested in it.
pub(crate) fn visit<'a>(body: &'a Body, each: &mut impl FnMut(&'a Node)) {
    for node in &body.nodes {
        node.op.bodies().into_iter().for_each(|inner| visit(inner, each));
        each(node);
    }
}
