//! Turns collectives into calls of tasks that the runtime supplies.
//!
//! Independent `allreduce`s share a *bucket*, filled in the order in which their inputs become ready.
//! Each bucket is two calls. One starts it, and is planned on the machine's network for as long as the
//! exchange takes. The other collects the results, so the scheduler fills the time between with work.
//!
//! A start takes the *ticket* of the one before and gives its own. That puts them in one order, which
//! follows from the program alone, and so is the same on ranks with different devices.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use tegula_ir::attrs::{Attrs, Cost};
use tegula_ir::graph::{Body, Collective, Extern, Graph, Node, Op, Source, Span, Type, ValueId};
use tegula_ir::machine::{Cluster, Device, Machine};
use tegula_ir::scalar::{Elem, Scalar};
use tegula_ir::tensor::Tensor;

use crate::analysis;
use crate::rewrite::deep;

/// The kind and the name of the device that stands for the links to the other ranks.
const NETWORK: &str = "network";

/// A bucket takes no tensor that would make it larger than this. On a network of a few GB/s and tens of
/// microseconds, its latency is then a tenth of its time.
const BUCKET_BYTES: f64 = (1 << 20) as f64;

/// The runtime sums in shares if sending a whole bucket to every other rank would take more than this.
const SHARED_ABOVE: f64 = (64 << 10) as f64;

/// Whether a run of the graph needs to know of other processes.
pub fn is_distributed(graph: &Graph) -> bool {
    fn within(body: &Body) -> bool {
        body.nodes
            .iter()
            .any(|node| matches!(node.op, Op::Collective(_)) || node.op.bodies().into_iter().any(within))
    }
    within(&graph.main)
}

/// Whether a run of the graph may wait for other processes.
pub fn exchanges_messages(graph: &Graph) -> bool {
    graph.main.nodes.iter().any(communicates)
}

/// Leaves no collective in `graph`. If it had any, `machine` gets a device for its network.
pub fn lower(graph: &mut Graph, machine: &mut Machine) {
    if !is_distributed(graph) {
        return;
    }
    let mut main = std::mem::take(&mut graph.main);
    if main.nodes.iter().any(communicates)
        && !machine.devices.values().any(|device| device.answers_to(NETWORK))
    {
        machine.devices.push(Device::new(NETWORK, NETWORK, machine.host()));
    }
    let mut lowering = Lowering { graph, machine, site: next_site(&main) };
    let first = lowering.ticket(Span::default());
    lowering.graph.values[first].source = Source::Constant(Arc::new(Tensor::scalar(Scalar::i32(0))));
    lowering.body(&mut main, first);
    graph.main = main;
}

/// The first site that no call of a body has.
fn next_site(body: &Body) -> u32 {
    let own = |node: &Node| if let Op::Extern(call) = &node.op { call.site + 1 } else { 0 };
    let sites =
        body.nodes.iter().flat_map(|node| node.op.bodies().into_iter().map(next_site).chain([own(node)]));
    sites.max().unwrap_or(0)
}

fn communicates(node: &Node) -> bool {
    matches!(node.op, Op::Collective(Collective::Reduce | Collective::Gather))
        || node.op.bodies().iter().flat_map(|body| &body.nodes).any(communicates)
}

struct Lowering<'a> {
    graph: &'a mut Graph,
    machine: &'a Machine,
    /// The number of the next call.
    site: u32,
}

/// The nodes whose inputs have been through a certain number of collectives.
#[derive(Default)]
struct Round {
    local: Vec<Node>,
    /// With the length of the longest path to each. None depends on another.
    communicating: Vec<(usize, Node)>,
}

fn rounds(nodes: Vec<Node>) -> Vec<Round> {
    let mut ready: FxHashMap<ValueId, (usize, usize)> = FxHashMap::default();
    let (mut rounds, mut last_effect) = (Vec::new(), 0);
    for node in nodes {
        let (mut round, mut depth) = (0, 0);
        node.for_each_use(&mut |value| {
            let input = ready.get(&value).copied().unwrap_or_default();
            (round, depth) = (round.max(input.0), depth.max(input.1));
        });
        let is_communicating = communicates(&node);
        // Assertions keep their order.
        if node.has_effect() && !matches!(node.op, Op::Collective(_)) {
            round = round.max(last_effect);
            last_effect = round + usize::from(is_communicating);
        }
        ready.extend(
            node.outputs.iter().map(|&output| (output, (round + usize::from(is_communicating), depth + 1))),
        );
        rounds.resize_with(rounds.len().max(round + 1), Round::default);
        match is_communicating {
            true => rounds[round].communicating.push((depth, node)),
            false => rounds[round].local.push(node),
        }
    }
    rounds
}

impl Lowering<'_> {
    fn ticket(&mut self, span: Span) -> ValueId {
        self.graph.computed("ticket".into(), Type { elem: Elem::I32, shape: Vec::new() }, span)
    }

    fn call(&mut self, task: &str, params: usize, results: usize) -> Op {
        let names = |stem: &str, count: usize| (0..count).map(|k| format!("{stem}{k}").into()).collect();
        self.site += 1;
        let (params, results) = (names("in", params), names("out", results));
        Op::Extern(Box::new(Extern { task: task.into(), site: self.site - 1, params, results, body: None }))
    }

    /// Gives the ticket of its last collective, or `ticket`.
    fn body(&mut self, body: &mut Body, mut ticket: ValueId) -> ValueId {
        for Round { local, mut communicating } in rounds(std::mem::take(&mut body.nodes)) {
            for mut node in local {
                if let Op::Collective(kind) = node.op {
                    node.op = self.call(kind.task(), 0, 1);
                }
                body.nodes.push(node);
            }
            communicating.sort_by_key(|&(depth, _)| depth);
            let (mut waiting, mut waits) =
                (communicating.into_iter().map(|pair| pair.1).peekable(), Vec::new());
            while let Some(mut node) = waiting.next() {
                let Op::Collective(kind) = node.op else {
                    ticket = deep(|| self.control(&mut node, ticket));
                    body.nodes.push(node);
                    continue;
                };
                let (mut bytes, mut bucket) = (analysis::bytes(self.graph, node.inputs[0]), vec![node]);
                let fits = |next: &Node, bytes: f64| {
                    matches!(next.op, Op::Collective(own) if own == kind)
                        && bytes + analysis::bytes(self.graph, next.inputs[0]) <= BUCKET_BYTES
                };
                while let Some(next) = waiting.next_if(|next| fits(next, bytes)) {
                    bytes += analysis::bytes(self.graph, next.inputs[0]);
                    bucket.push(next);
                }
                let [start, wait] = self.bucket(kind, &bucket, bytes, ticket);
                ticket = start.outputs[0];
                body.nodes.push(start);
                waits.push(wait);
            }
            body.nodes.append(&mut waits);
        }
        ticket
    }

    /// Passes the ticket through a branch or a loop.
    fn control(&mut self, node: &mut Node, ticket: ValueId) -> ValueId {
        match &mut node.op {
            Op::When { then, otherwise } => {
                for branch in [then, otherwise] {
                    let last = self.body(branch, ticket);
                    branch.results.push(last);
                }
            }
            Op::Repeat(repeat) => {
                let carried = self.ticket(node.span);
                repeat.test.iter_mut().for_each(|test| _ = self.body(test, carried));
                let last = self.body(&mut repeat.body, carried);
                repeat.body.results.push(last);
                repeat.carried.push(carried);
                node.inputs.push(ticket);
            }
            _ => unreachable!("the body of an extern task has no collective"),
        }
        let after = self.ticket(node.span);
        node.outputs.push(after);
        after
    }

    /// The call that starts some collectives, and the one that gives their results.
    fn bucket(&mut self, kind: Collective, members: &[Node], bytes: f64, before: ValueId) -> [Node; 2] {
        let span = members[0].span;
        let names: Vec<&str> = members.iter().map(|node| &*self.graph.values[node.inputs[0]].name).collect();
        let name = format!("{}({})", kind.name(), names.join(", "));
        let ticket = self.ticket(span);
        self.graph.values[ticket].name = name.into();

        let cpu = &self.machine.devices[self.machine.host_cpu()];
        let copying = 3.0 * bytes / cpu.worker_gb_per_s.unwrap_or(cpu.gb_per_s / 2.0);
        let attrs = |site: u32, device: &str, ns: f64| {
            // The source's groups count up.
            let group = u32::MAX - site;
            let times = vec![(device.to_owned(), ns.min(1e12).ceil() as u64 + 100)];
            Arc::new(Attrs {
                cost: Some(Cost { group, times, span }),
                priority: members.iter().filter_map(|node| node.attrs.priority).max(),
                deadline: members.iter().filter_map(|node| node.attrs.deadline).min_by_key(|due| due.0),
                ..Attrs::default()
            })
        };
        let inputs: Vec<ValueId> =
            [before].into_iter().chain(members.iter().map(|node| node.inputs[0])).collect();
        let start = Node {
            op: self.call(kind.task(), inputs.len(), 1),
            inputs,
            outputs: vec![ticket],
            attrs: attrs(self.site, NETWORK, exchange_ns(&self.machine.cluster, kind, bytes)),
            span,
        };
        let wait = Node {
            op: self.call(Collective::WAIT, 1, members.len()),
            inputs: vec![ticket],
            outputs: members.iter().map(|node| node.outputs[0]).collect(),
            attrs: attrs(self.site, &cpu.name, copying),
            span,
        };
        [start, wait]
    }
}

/// The time of the runtime's exchange. Each rank sends its whole bucket to every other, or for a large
/// sum a share to each, and then the total of its own share.
fn exchange_ns(cluster: &Cluster, kind: Collective, bytes: f64) -> f64 {
    let (ranks, latency) = (f64::from(cluster.ranks), cluster.latency_ns as f64);
    let whole = (ranks - 1.0) * bytes;
    match kind {
        _ if cluster.ranks == 1 => 0.0,
        Collective::Reduce if cluster.ranks > 2 && whole > SHARED_ABOVE => {
            2.0 * (latency + whole / ranks / cluster.gb_per_s)
        }
        _ => latency + whole / cluster.gb_per_s,
    }
}
