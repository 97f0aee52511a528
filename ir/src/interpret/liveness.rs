//! Where each value is last used. Letting go of it there is what makes an update happen in place.

use std::cell::OnceCell;
use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::tape::Tape;
use crate::graph::{Body, Node, Op, ValueId};
use crate::rewrite::deep;

/// A body, ready to run.
pub struct Steps<'a> {
    pub steps: Vec<Step<'a>>,
    pub results: &'a [ValueId],
    /// What it lets go of before it starts, and once its results have been read.
    pub unused: Vec<ValueId>,
    pub last: Vec<ValueId>,
}

pub struct Step<'a> {
    pub node: &'a Node,
    /// Its expressions, compiled when it first runs.
    pub tape: OnceCell<Rc<Tape>>,
    /// In the order of [`Op::bodies`].
    pub bodies: Vec<Steps<'a>>,
    /// What to let go of once the node has its inputs, and once it has run.
    pub before: Vec<ValueId>,
    pub after: Vec<ValueId>,
}

impl<'a> Steps<'a> {
    pub fn of(body: &'a Body) -> Steps<'a> {
        Steps::new(&body.nodes, &body.results, &[])
    }

    /// `given` are values from outside that nothing reads after these nodes.
    pub fn new(nodes: &'a [Node], results: &'a [ValueId], given: &[ValueId]) -> Steps<'a> {
        // Going backwards: the values that are ours to let go of, and that no later node reads.
        let mut unread: FxHashSet<_> =
            nodes.iter().flat_map(|node| &node.outputs).chain(given).copied().collect();
        let last = results.iter().copied().filter(|value| unread.remove(value)).collect();
        let mut steps: Vec<_> =
            nodes.iter().rev().map(|node| deep(|| Step::new(node, &mut unread))).collect();
        steps.reverse();
        Steps { steps, results, unused: unread.into_iter().collect(), last }
    }
}

impl<'a> Step<'a> {
    fn new(node: &'a Node, unread: &mut FxHashSet<ValueId>) -> Step<'a> {
        let mut after = Vec::new();
        let mut visit = |value| after.extend(unread.take(&value));
        for body in node.op.bodies() {
            body.nodes.iter().for_each(|inner| inner.for_each_use(&mut visit));
            body.results.iter().copied().for_each(&mut visit);
        }
        let before = node.inputs.iter().filter_map(|value| unread.take(value)).collect();
        let inner = |body: &'a Body, given: &[ValueId]| Steps::new(&body.nodes, &body.results, given);
        let bodies = match &node.op {
            Op::Repeat(repeat) => {
                repeat.test.iter().map(Steps::of).chain([inner(&repeat.body, &repeat.carried)]).collect()
            }
            op => op.bodies().into_iter().map(|body| inner(body, &after)).collect(),
        };
        after.extend(node.outputs.iter().filter_map(|value| unread.take(value)));
        Step { node, tape: OnceCell::new(), bodies, before, after }
    }
}
