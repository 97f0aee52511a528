//! The order of one frame's steps that lets frames overlap.
//!
//! The schedule is made for one run, so it starts a step that needs only a state, such as saving it, at
//! once. In a stream that step waits for the previous frame's last use of the state, and would hold up
//! all that could be done meanwhile. So a frame turns to a new state only when it has nothing else to do.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use tegula_plan::{NodeId, Phase};

use super::Pass;

/// Putting off a step may add one part in this many to the predicted time of a run.
const LEEWAY: u64 = 16;

/// Gives the nodes of the outermost block in the order for one thread. To `edges`, which has what each
/// node waits for, it adds what keeps several threads near that order.
pub(crate) fn sequence(phase: &Phase, pass: &Pass, edges: &mut [Vec<NodeId>]) -> Vec<NodeId> {
    let next = |&node: &usize| (!phase.actions[node].ends_block()).then(|| phase.next[node] as usize);
    let outermost: Vec<usize> = std::iter::successors(Some(1), next).collect();
    let (mut successors, mut waits) = (vec![Vec::new(); edges.len()], vec![0; edges.len()]);
    // The predicted time from each node's start to the end of all that waits for it.
    let mut spans = vec![0u64; edges.len()];
    for &node in outermost.iter().rev() {
        let own = phase.nodes[node].end_ns.saturating_sub(phase.nodes[node].start_ns);
        spans[node] = spans[node].saturating_add(own);
        waits[node] = edges[node].len();
        for &earlier in &edges[node] {
            successors[earlier as usize].push(node);
            spans[earlier as usize] = spans[earlier as usize].max(spans[node]);
        }
    }
    let makespan = outermost.iter().map(|&node| phase.nodes[node].end_ns).max().unwrap_or(0);

    let (mut order, mut held, mut ends) = (Vec::new(), BTreeSet::new(), BTreeMap::new());
    let (mut free, mut gated) = (BinaryHeap::new(), BinaryHeap::new());
    let mut done = 0;
    loop {
        for &node in &successors[done] {
            waits[node] -= 1;
            if waits[node] == 0 && pass.states(node).all(|state| held.contains(&state)) {
                free.push(Reverse(node));
            } else if waits[node] == 0 {
                gated.push((phase.nodes[node].priority, spans[node], Reverse(node)));
            }
        }
        done = if let Some(Reverse(node)) = free.pop() {
            node
        } else if let Some((_, span, Reverse(node))) = gated.pop() {
            held.extend(pass.states(node));
            let latest_start = makespan.saturating_add(makespan / LEEWAY).saturating_sub(span);
            let before = ends.range(..=latest_start).next_back().map(|(_, &before)| before);
            let before = before.filter(|before| !edges[node].contains(before));
            edges[node].extend(before);
            node
        } else {
            return order;
        };
        ends.insert(phase.nodes[done].end_ns, done as NodeId);
        order.push(done as NodeId);
    }
}
