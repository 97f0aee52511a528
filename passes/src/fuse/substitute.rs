//! Puts the definitions of inlined producers in place of their loads, for either kind of device.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tegula_ir::graph::{Graph, Node, Op, ValueId};

use super::{Region, Story};
use crate::analysis;
use crate::rewrite::{Import, copy_all, rewrite};

/// Each step of a chain copies the function and the story so far, so these bound its time.
const MOST_EXPRS: usize = 400;
const MOST_DEFINITIONS: usize = 256;
/// A reader takes no more producers once it may be this long.
const LONGEST_READER: usize = 8192;

/// Takes the nodes of a region in order.
pub(super) struct Inlined<'a> {
    nodes: &'a [Node],
    region: &'a Region,
    /// The producers that some later node reads, by each of their outputs.
    producers: FxHashMap<ValueId, Rc<(Node, Story)>>,
    last_readers: FxHashMap<ValueId, usize>,
    /// The most expressions that each node will have.
    lengths: Vec<usize>,
    /// What scatters update.
    targets: FxHashSet<ValueId>,
}

impl<'a> Inlined<'a> {
    pub fn new(nodes: &'a [Node], region: &'a Region) -> Inlined<'a> {
        let reads = nodes.iter().enumerate().flat_map(|(at, node)| node.inputs.iter().map(move |&v| (v, at)));
        let scatters = nodes.iter().filter(|node| matches!(node.op, Op::Scatter(_)));
        Inlined {
            nodes,
            region,
            producers: FxHashMap::default(),
            last_readers: reads.collect(),
            lengths: nodes.iter().map(|node| analysis::func(node).len()).collect(),
            targets: scatters.map(|node| node.inputs[0]).collect(),
        }
    }

    /// Whether a node must be computed into memory, even if it is inlined too.
    pub fn is_stored(&self, node: &Node) -> bool {
        node.outputs.iter().any(|value| self.region.stored.contains(value) || self.targets.contains(value))
    }

    /// Whether a node may be inlined, given the place of the reader of each of its loads.
    pub fn admits(
        &self,
        node: &Node,
        story: &Story,
        mut readers: impl ExactSizeIterator<Item = usize>,
    ) -> bool {
        matches!(&node.op, Op::Map(map) if map.func.len() <= MOST_EXPRS)
            && !node.attrs.keep
            && story.definitions() <= MOST_DEFINITIONS
            && readers.len() > 0
            && readers.all(|reader| self.lengths[reader] <= LONGEST_READER)
    }

    pub fn add(
        &mut self,
        graph: &Graph,
        (node, story): (&Node, &Story),
        why: &str,
        readers: impl Iterator<Item = usize>,
    ) {
        readers.for_each(|reader| self.lengths[reader] += analysis::func(node).len());
        let mut told = if self.is_stored(node) { Story::default() } else { story.clone() };
        told.note(format!("{}: inlined, as {why}", graph.values[node.outputs[0]].name));
        let producer = Rc::new((node.clone(), told));
        self.producers.extend(node.outputs.iter().map(|&value| (value, producer.clone())));
    }

    /// The node at `place`, with each load of an inlined value replaced by its definition.
    pub fn substitute(&mut self, graph: &mut Graph, place: usize, story: &mut Story) -> Node {
        let written = &self.nodes[place];
        let mut seen = FxHashSet::default();
        let loaded = analysis::loaded(written).filter(|&value| seen.insert(value));
        let producers: Vec<_> = loaded.filter_map(|value| self.producers.get(&value)).collect();
        if producers.is_empty() {
            return written.clone();
        }
        producers.iter().for_each(|producer| story.absorb(&producer.1));
        let mut node = self.expand(graph, written);
        let grain = producers.iter().find_map(|producer| producer.0.attrs.grain);
        if node.attrs.grain.is_none() && grain.is_some() {
            Arc::make_mut(&mut node.attrs).grain = grain;
        }
        for input in written.inputs.iter().filter(|input| self.last_readers[input] == place) {
            self.producers.remove(input);
        }
        node
    }

    fn expand(&self, graph: &mut Graph, node: &Node) -> Node {
        // The results of one producer at one place share their loops.
        let copies = RefCell::new(FxHashMap::default());
        rewrite(graph, node, &|r, from, e| {
            let (value, mode, index) = from.load(e)?;
            let producer = &self.producers.get(&value)?.0;
            let which = producer.outputs.iter().position(|&output| output == value)?;
            let index = r.copy_each(from, index);
            Some(r.read_with_mode(value, mode, &index, |r, index| {
                let mut copies = copies.borrow_mut();
                let copy = copies.entry((producer.outputs[0], index.to_vec())).or_insert_with(|| {
                    r.copy_each(
                        &mut Import::new(producer, index, &copy_all),
                        &analysis::kind(producer).roots(),
                    )
                });
                copy[which]
            }))
        })
    }
}
