//! Finds which values are updates of earlier ones, and so could take over their bytes.

use rustc_hash::{FxHashMap, FxHashSet};
use tegula_ir::graph::{Body, Extern, Graph, Node, Op, Source, ValueId};

/// These are wishes. Whether a value really goes in place is settled when buffers are assigned.
#[derive(Default)]
pub struct Origins {
    /// For an output of a `when`, the value outside it of which a branch gives an update.
    pub of_branch: FxHashMap<ValueId, ValueId>,
    /// The carried values and states whose next value is an update of themselves.
    pub in_place: FxHashSet<ValueId>,
    /// A value further back along a chain of updates and slices, across bodies too.
    earlier: FxHashMap<ValueId, ValueId>,
}

/// Where a result's chain of updates starts.
#[derive(Clone, Copy)]
struct Root {
    value: ValueId,
    outside: bool,
}

impl Origins {
    pub fn of(graph: &Graph, main: &Body, init: &Body) -> Origins {
        let mut origins = Origins::default();
        origins.trace(graph, &graph.prepare);
        origins.trace(graph, init);
        let roots = origins.trace(graph, main);
        for (state, root) in graph.states.iter().zip(&roots[graph.outputs.len()..]) {
            if root.value == state.value {
                origins.in_place.insert(state.value);
            }
        }
        origins
    }

    /// Whether `value` may lie in a state that is updated in place.
    pub fn is_in_state(&self, graph: &Graph, value: ValueId) -> bool {
        let chain = std::iter::successors(Some(value), |value| self.earlier.get(value).copied());
        chain.last().is_some_and(|first| {
            matches!(graph.values[first].source, Source::State(_)) && self.in_place.contains(&first)
        })
    }

    fn trace(&mut self, graph: &Graph, body: &Body) -> Vec<Root> {
        let mut roots: FxHashMap<ValueId, ValueId> = FxHashMap::default();
        let mut slices: FxHashMap<ValueId, (ValueId, &[u32])> = FxHashMap::default();
        for node in &body.nodes {
            let root = |value: ValueId| roots.get(&value).copied().unwrap_or(value);
            let bases = match &node.op {
                Op::Slice(at) => {
                    slices.insert(node.outputs[0], (node.inputs[0], at));
                    self.earlier.insert(node.outputs[0], root(node.inputs[0]));
                    Vec::new()
                }
                // With no rest, it still updates a tensor if it puts a part back where that came from.
                Op::Join(parts) if parts.len() == node.inputs.len() => {
                    let ty = &graph.values[node.outputs[0]].ty;
                    vec![parts.iter().zip(&node.inputs).find_map(|(to, &part)| {
                        let &(whole, from) = slices.get(&root(part))?;
                        (from == to && graph.values[whole].ty == *ty).then_some(whole)
                    })]
                }
                _ => self.bases(graph, node),
            };
            let bases: Vec<_> = bases.into_iter().map(|base| base.map(root)).collect();
            for (k, &output) in node.outputs.iter().enumerate() {
                let base = bases.get(k).copied().flatten();
                roots.insert(output, base.unwrap_or(output));
                self.earlier.extend(base.map(|base| (output, base)));
            }
        }
        let root = |result| {
            let value = *roots.get(result).unwrap_or(result);
            Root { value, outside: !roots.contains_key(&value) }
        };
        body.results.iter().map(root).collect()
    }

    /// The value that each output of `node` updates.
    fn bases(&mut self, graph: &Graph, node: &Node) -> Vec<Option<ValueId>> {
        let roots: Vec<_> = node.op.bodies().into_iter().map(|body| self.trace(graph, body)).collect();
        match &node.op {
            Op::Scatter(_) | Op::Reshape => vec![Some(node.inputs[0])],
            Op::Join(_) => vec![node.inputs.last().copied()],
            Op::Extern(call) if call.body.is_none() => {
                (0..node.outputs.len()).map(|k| arrives_holding(call, k).map(|at| node.inputs[at])).collect()
            }
            Op::When { .. } => {
                let base = |(k, &output): (usize, &ValueId)| {
                    let owned = |root: &Root| {
                        root.outside
                            && matches!(graph.values[root.value].source, Source::Computed | Source::State(_))
                    };
                    let base = [roots[0][k], roots[1][k]].into_iter().find(owned)?.value;
                    self.of_branch.insert(output, base);
                    Some(base)
                };
                node.outputs.iter().enumerate().map(base).collect()
            }
            Op::Repeat(repeat) => {
                let base = |((&carried, next), &first): ((&ValueId, &Root), &ValueId)| {
                    (next.value == carried).then(|| {
                        self.in_place.insert(carried);
                        self.earlier.insert(carried, first);
                        first
                    })
                };
                repeat.carried.iter().zip(&roots[roots.len() - 1]).zip(&node.inputs[2..]).map(base).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// The parameter that is named like an extern task's `result`-th result.
pub fn arrives_holding(call: &Extern, result: usize) -> Option<usize> {
    call.params.iter().position(|param| *param == call.results[result])
}
