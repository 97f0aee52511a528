//! A body once its regions are kernels. It is still pure: no value has a place in memory yet.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::{FxHashMap, FxHashSet};
use tegula_ir::graph::{Node, Op, ValueId};
use tegula_ir::kernel::Launch;

use super::{Origins, arrives_holding};

pub enum Item {
    Kernel {
        launch: Launch,
        /// Why no GPU can run it.
        cpu_only: Option<&'static str>,
        /// For a scatter, the positions that it writes.
        positions: Option<ValueId>,
    },
    /// A view, control or an effect. The node's own bodies are empty: these take their place.
    Node { node: Node, bodies: Vec<Flow> },
}

/// How an item uses a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    /// An output may take over its bytes.
    Take,
    /// Only the bytes that a slice selects, or that a join's parts leave.
    Part,
}

pub struct Flow {
    /// Each after those that it reads.
    pub items: Vec<Item>,
    pub results: Vec<ValueId>,
    /// The values that it uses and does not define, ascending.
    pub free: Vec<ValueId>,
}

impl Item {
    pub fn outputs(&self) -> &[ValueId] {
        match self {
            Item::Kernel { launch, .. } => &launch.results,
            Item::Node { node, .. } => &node.outputs,
        }
    }

    pub fn uses(&self) -> Vec<(ValueId, Use)> {
        let (node, bodies) = match self {
            Item::Kernel { launch, .. } => {
                let args = launch.args.iter().map(|&arg| (arg, Use::Read));
                return args.chain(launch.updates.map(|target| (target, Use::Take))).collect();
            }
            Item::Node { node, bodies } => (node, bodies),
        };
        let how = |at: usize| match &node.op {
            Op::Slice(_) => Use::Part,
            Op::Join(parts) if at == parts.len() => Use::Part,
            Op::Reshape | Op::When { .. } => Use::Take,
            Op::Repeat(_) if at >= 2 => Use::Take,
            Op::Extern(call) if call.body.is_none() && call.results.contains(&call.params[at]) => Use::Take,
            _ => Use::Read,
        };
        let mut uses: Vec<_> = node.inputs.iter().enumerate().map(|(at, &input)| (input, how(at))).collect();
        let free = bodies.iter().flat_map(|body| body.free.iter().copied());
        match &node.op {
            // A branch runs once, so it can see for itself when a value is dead.
            Op::When { .. } => uses.extend(free.map(|value| (value, Use::Take))),
            Op::Repeat(repeat) => {
                let own: FxHashSet<&ValueId> = repeat.carried.iter().chain([&repeat.counter]).collect();
                uses.extend(free.filter(|value| !own.contains(value)).map(|value| (value, Use::Read)));
            }
            _ => uses.extend(free.map(|value| (value, Use::Read))),
        }
        uses
    }

    /// The value whose bytes the `output`-th output would best take over.
    pub fn base(&self, output: usize, origins: &Origins) -> Option<ValueId> {
        let node = match self {
            Item::Kernel { launch, .. } => return launch.updates,
            Item::Node { node, .. } => node,
        };
        match &node.op {
            Op::Reshape => Some(node.inputs[0]),
            Op::Join(parts) => node.inputs.get(parts.len()).copied(),
            Op::When { .. } => origins.of_branch.get(&node.outputs[output]).copied(),
            Op::Repeat(_) => Some(node.inputs[2 + output]),
            Op::Extern(call) if call.body.is_none() => {
                arrives_holding(call, output).map(|at| node.inputs[at])
            }
            _ => None,
        }
    }

    fn asserts(&self) -> bool {
        let Item::Node { node, bodies } = self else { return false };
        matches!(node.op, Op::Assert(_)) || bodies.iter().flat_map(|body| &body.items).any(Item::asserts)
    }

    /// The values that it would overwrite.
    pub fn targets(&self, origins: &Origins) -> Vec<ValueId> {
        if matches!(self, Item::Node { node: Node { op: Op::Reshape, .. }, .. }) {
            return Vec::new();
        }
        (0..self.outputs().len()).filter_map(|output| self.base(output, origins)).collect()
    }
}

impl Flow {
    /// Orders `items` by their keys as far as their data allow, but puts off each update for as long
    /// as anything else can go: the readers of the old value then come first, and it needs no copy.
    pub fn new(mut items: Vec<(usize, Item)>, results: Vec<ValueId>, origins: &Origins) -> Flow {
        items.sort_by_key(|(key, _)| *key);
        let mut producers = FxHashMap::default();
        for (at, (_, item)) in items.iter().enumerate() {
            producers.extend(item.outputs().iter().map(|&output| (output, at)));
        }
        let mut free: Vec<_> =
            results.iter().copied().filter(|value| !producers.contains_key(value)).collect();
        let mut waits = vec![0; items.len()];
        let mut users = vec![Vec::new(); items.len()];
        let mut last_assert = None;
        for (at, (_, item)) in items.iter().enumerate() {
            let mut wait_for = |producer: usize| {
                waits[at] += 1;
                users[producer].push(at);
            };
            for (value, _) in item.uses() {
                match producers.get(&value) {
                    Some(&producer) => wait_for(producer),
                    None => free.push(value),
                }
            }
            if item.asserts() {
                last_assert.replace(at).map(wait_for);
            }
        }
        free.sort_unstable();
        free.dedup();

        let updates: Vec<bool> = items.iter().map(|(_, item)| !item.targets(origins).is_empty()).collect();
        let key = |at: usize| Reverse((updates[at], at));
        let mut ready: BinaryHeap<_> = (0..items.len()).filter(|&at| waits[at] == 0).map(key).collect();
        let mut items: Vec<_> = items.into_iter().map(|(_, item)| Some(item)).collect();
        let mut ordered = Vec::with_capacity(items.len());
        while let Some(Reverse((_, at))) = ready.pop() {
            ordered.extend(items[at].take());
            for &user in &users[at] {
                waits[user] -= 1;
                if waits[user] == 0 {
                    ready.push(key(user));
                }
            }
        }
        assert_eq!(ordered.len(), items.len(), "regions form no cycle");
        Flow { items: ordered, results, free }
    }
}
