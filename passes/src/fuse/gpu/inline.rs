//! Substitutes a producer into its readers where that costs less than passing it through memory.

use rustc_hash::{FxHashMap, FxHashSet};
use tegula_ir::expr::{Expr, ExprId};
use tegula_ir::graph::{Graph, Node, Op, ValueId};

use crate::analysis::gpu::{Gpu, Loops, Product};
use crate::analysis::{self, Facts, loaded};
use crate::fuse::substitute::Inlined;
use crate::fuse::{Region, Story};
use crate::rewrite::is_empty_with;

/// The instructions that it costs to pass an element through workgroup memory.
const STAGING: f64 = 8.0;

/// The products for which a contraction's tile fetches an element once.
const TILE_REUSE: f64 = 32.0;

/// A node, as it will be once the producers so far are inlined.
struct Reader {
    inputs: FxHashSet<ValueId>,
    /// The bindings that those may take.
    room: u64,
    has_loops: bool,
}

/// One load of a producer, and how often it is made in all.
struct Use {
    reader: usize,
    load: ExprId,
    count: f64,
}

struct Inliner<'a> {
    nodes: &'a [Node],
    readers: Vec<Reader>,
    region: &'a Region,
    gpu: &'a Gpu,
}

/// The nodes that remain, in order.
pub(super) fn inline(graph: &mut Graph, nodes: &[Node], region: &Region, gpu: &Gpu) -> Vec<(Node, Story)> {
    let mut uses: FxHashMap<ValueId, Vec<Use>> = FxHashMap::default();
    let mut inliner = Inliner { nodes, readers: Vec::new(), region, gpu };
    for (reader, node) in nodes.iter().enumerate() {
        let (facts, func) = (Facts::of_node(graph, node), analysis::func(node));
        let is_carried =
            matches!(node.op, Op::Map(_)) && Loops::of(graph, node, &facts).fewest_lanes(gpu).is_none();
        let room = gpu.room(graph, node, is_carried);
        inliner.readers.push(Reader {
            inputs: loaded(node).collect(),
            room,
            has_loops: analysis::has_loops(func),
        });
        let reuse = if Product::find(graph, node, &facts).is_some() { TILE_REUSE } else { 1.0 };
        let elements = analysis::points(graph, node);
        for (load, arg, ..) in analysis::loads(func).filter(|_| region.merge) {
            let count = elements * (facts.weight(load) / reuse).max(facts.weight(load).min(1.0));
            uses.entry(node.inputs[arg]).or_default().push(Use { reader, load, count });
        }
    }
    let (mut inlined, mut kept) = (Inlined::new(nodes, region), Vec::new());
    for (place, node) in nodes.iter().enumerate() {
        let mut story = Story::of(graph, place, node);
        let node = inlined.substitute(graph, place, &mut story);
        let own: Vec<&Use> = node.outputs.iter().filter_map(|value| uses.get(value)).flatten().collect();
        let (is_stored, readers) = (inlined.is_stored(&node), || own.iter().map(|own| own.reader));
        let is_allowed = inlined.admits(&node, &story, readers()) && inliner.is_allowed(graph, &node, &own);
        let why = is_allowed.then(|| inliner.why(graph, &node, &own, is_stored)).flatten();
        if let Some(why) = why {
            for reader in readers() {
                let inputs = inliner.inputs_with(reader, &node).collect();
                let has_loops =
                    inliner.readers[reader].has_loops || analysis::has_loops(analysis::func(&node));
                inliner.readers[reader] = Reader { inputs, has_loops, ..inliner.readers[reader] };
            }
            inlined.add(graph, (&node, &story), why, readers());
        }
        if is_stored || why.is_none() {
            kept.push((node, story));
        }
    }
    kept
}

impl Inliner<'_> {
    /// What a reader would load with `producer` inlined.
    fn inputs_with(&self, reader: usize, producer: &Node) -> impl Iterator<Item = ValueId> {
        let others = self.readers[reader].inputs.iter().filter(|value| !producer.outputs.contains(value));
        others.copied().chain(loaded(producer))
    }

    fn is_allowed(&self, graph: &Graph, node: &Node, uses: &[&Use]) -> bool {
        let suits = |own: &&Use| {
            let reader = &self.nodes[own.reader];
            let is_moded = matches!(analysis::func(reader)[own.load], Expr::Load { mode: Some(_), .. });
            let (shape, extents) = (analysis::extents(graph, node), analysis::extents(graph, reader));
            let may_find_none = is_moded && is_empty_with(&graph.dims, shape, extents);
            !may_find_none
                && !self.region.would_alias(graph, node, reader)
                && self.gpu.bindings_for(graph, self.inputs_with(own.reader, node))
                    <= self.readers[own.reader].room
        };
        uses.iter().all(suits)
    }

    fn why(&self, graph: &mut Graph, node: &Node, uses: &[&Use], is_stored: bool) -> Option<&'static str> {
        let (func, facts) = (analysis::func(node), Facts::of_node(graph, node));
        // The results of one producer at one place are computed together.
        let place = |own: &&Use| match &analysis::func(&self.nodes[own.reader])[own.load] {
            Expr::Load { mode, index, .. } => ((own.reader, *mode, index), own.count),
            _ => unreachable!("a use is a load"),
        };
        let places: FxHashMap<_, f64> = uses.iter().map(place).collect();
        let elements = analysis::points(graph, node).max(1.0);
        let repeats = places.values().sum::<f64>() / elements - f64::from(!is_stored);
        if analysis::has_loops(func) {
            let is_only = places.len() == 1 && repeats <= 0.0 && !is_stored;
            return (is_only && Loops::of(graph, node, &facts).are_short() && self.finishes(graph, uses[0]))
                .then_some("its one reader finishes each element");
        }
        let (ops, loads) = (facts.ops(func), analysis::loads(func).count() as f64);
        let is_conversion = ops <= 4.0 && loads <= 1.0 && {
            analysis::kind(node).roots().iter().all(|&e| matches!(func[e], Expr::Cast(..)))
        };
        // A stage settles a boundary once for each element, and not once for each tap.
        let edges = 2.0 * analysis::loads(func).filter(|load| load.2.is_some()).count() as f64;
        let cost = edges + if is_conversion { 0.0 } else { (ops + loads - 1.0).max(0.0) };
        let is_serial = uses.iter().any(|own| matches!(self.nodes[own.reader].op, Op::Scan(_)));
        if is_serial && ops > 2.0 || is_stored && cost > 0.0 {
            None
        } else if repeats <= 0.0 {
            Some("each element is read at most once")
        } else {
            (repeats * cost <= STAGING).then_some("computing it again costs less than storing it")
        }
    }

    /// Whether the reader is a map with no loop, whose subscripts are axes and constants.
    fn finishes(&self, graph: &Graph, own: &Use) -> bool {
        let reader = &self.nodes[own.reader];
        let (func, rank) = (analysis::func(reader), analysis::extents(graph, reader).len());
        let is_plain = |&e: &ExprId| analysis::as_axis(func, e, rank).is_some() || func.as_int(e).is_some();
        matches!(reader.op, Op::Map(_))
            && !self.readers[own.reader].has_loops
            && matches!(&func[own.load], Expr::Load { mode: None, index, .. } if index.iter().all(is_plain))
    }
}
