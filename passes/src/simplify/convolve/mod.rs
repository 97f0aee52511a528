//! Turns convolutions into contractions whose lanes run along the output channels.
//!
//! `product` finds them by structure. `arrange` moves the channel axis last, in them and in the maps
//! between them. Each then becomes Winograd's transforms around a batch of matrix products, or stays
//! `direct`, over a padded copy of its input. `bands` cuts an axis in two, for tiles and for groups.
//! A `transposed` convolution is first cut into ordinary ones.

mod arrange;
mod bands;
mod direct;
mod product;
mod transposed;
mod winograd;

use tegula_ir::graph::{Graph, Node, Op};
use tegula_ir::target::Isa;

use super::prepare::Fixed;
use crate::analysis;
use crate::rewrite::{Import, Rewriter, copy_all, rewrite};
use bands::{Bands, Cut};
use product::Product;

pub fn convolve(graph: &mut Graph, isa: Isa) {
    super::expand(graph, &mut transposed::cut_phases);
    let Some(mut arrangement) = arrange::Arrangement::of(graph, isa) else { return };
    super::expand(graph, &mut |graph, node, out| arrangement.arrange(graph, node, out));
    super::share::drop_unused(graph);
    let mut lowering = Lowering { isa, fixed: Fixed::of(graph), bands: Bands::default() };
    super::expand(graph, &mut |graph, node, out| lowering.expand(graph, node, out));
    super::share::drop_unused(graph);
}

struct Lowering {
    isa: Isa,
    fixed: Fixed,
    bands: Bands,
}

impl Lowering {
    fn expand(&mut self, graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
        let Op::Map(map) = &node.op else { return out.push(node) };
        let Some(product) = Product::find(graph, &node, &|_| false) else {
            return self.bands.follow(graph, node, out);
        };
        if map.results != [product.sum] {
            // Fusion puts the rest back, as the epilogue of whatever the sum becomes.
            let mut r = Rewriter::like(graph, &node);
            let axes = r.axes();
            let sum = r.copy(&mut Import::new(&node, &axes, &copy_all), product.sum);
            let part = r.finish_part(&[sum], &node);
            let value = part.outputs[0];
            let rest = rewrite(graph, &node, &|r, _, e| {
                let axes = (e == product.sum).then(|| r.axes())?;
                Some(r.load(value, None, &axes))
            });
            self.expand(graph, part, out);
            return self.expand(graph, rest, out);
        }
        let last = analysis::extents(graph, &node).len() - 1;
        let channel = product.channel.filter(|channel| channel.axis == last);
        if let Some(length) = channel.and_then(|channel| channel.group) {
            let (grouped, whole) =
                self.bands.cut_groups(graph, &node, &product, Cut { axis: last, length }, out);
            self.expand(graph, grouped, out);
            out.push(whole);
        } else if let Some(plan) = winograd::Plan::of(graph, &node, &product, &self.fixed, self.isa) {
            let (value, cut) = plan.build(graph, out);
            out.push(self.bands.rejoin(graph, &node, node.outputs[0], value, cut));
        } else {
            direct::direct(graph, &node, channel.is_some(), &product, out);
        }
    }
}
