//! Leaves no unbounded value: each gets the box that its readers need, or is inlined.

use tegula_ir::graph::Graph;

use crate::rewrite::{Boxes, TooLong};

pub fn bound(graph: &mut Graph) -> Result<(), TooLong> {
    let mut boxes = Boxes::default();
    super::with_bodies(graph, |graph, body| {
        let mut nodes = Vec::new();
        super::visit(body, &mut |node| nodes.extend(node.op.func().map(|_| node)));
        nodes.into_iter().rev().for_each(|node| boxes.infer(graph, node));
    });
    super::expand(graph, &mut |graph, node, out| out.extend(boxes.apply(graph, node)));
    boxes.finish()
}
