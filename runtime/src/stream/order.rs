//! Keeps runs that are in flight together in their order, where the order can be seen.
//!
//! Each state is a *gate*, and so is each step that calls an extern task. A run passes a gate once
//! the run before it has finished with it, which may be long before that run ends. Runs commit in
//! order. When one fails, it and all later ones are undone, newest first.
//!
//! A run that loses its GPU starts again. So that no later run has seen what it then takes back, it
//! keeps the states until it has finished with the GPU.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use tegula_plan::{Action, Home, NodeId, Phase};

use super::sequence::sequence;
use crate::plan::{Plan, Stage};

pub(crate) struct Order {
    /// For the CPU's schedule, and for the GPU's if there is one.
    gates: Vec<Gates>,
    states: usize,
    board: Mutex<Board>,
    changed: Condvar,
}

/// The states come first, and then the calls by their sites.
struct Gates {
    /// For each node, the gates that it and its blocks use. Only the outermost block has any.
    of_nodes: Vec<Vec<usize>>,
    /// For each gate, how many nodes use it.
    users: Vec<u32>,
    /// For each node, whether it or its blocks use a GPU.
    on_gpu: Vec<bool>,
}

impl Gates {
    /// `sites` are those of all the plan's schedules, in order.
    fn new(plan: &Plan, sites: &[u32]) -> Gates {
        let (phase, buffers) = (plan.phase(Stage::Main), &plan.schedule().buffers);
        let (states, nodes) = (plan.signature().states.len(), phase.nodes.len());
        let mut gates = Gates {
            of_nodes: vec![Vec::new(); nodes],
            users: vec![0; states + sites.len()],
            on_gpu: vec![false; nodes],
        };
        let mut node = 1;
        while !phase.actions[node].ends_block() {
            let (own, next) = (&mut gates.of_nodes[node], phase.next[node] as usize);
            for action in &phase.actions[node..next] {
                own.extend(phase.buffers(action).into_iter().filter_map(
                    |id| match buffers[id as usize].home {
                        Home::State(state) | Home::NextState(state) => Some(state as usize),
                        _ => None,
                    },
                ));
                gates.on_gpu[node] |= matches!(action, Action::Dispatch(_) | Action::Move { .. });
            }
            let site = phase.first_site(node as NodeId).and_then(|site| sites.binary_search(&site).ok());
            own.extend(site.map(|at| states + at));
            own.sort_unstable();
            own.dedup();
            own.iter().for_each(|&gate| gates.users[gate] += 1);
            node = next;
        }
        gates
    }
}

pub(super) struct Board {
    /// For each gate, the run that may pass it.
    turns: Vec<u64>,
    /// The runs that have started, and have neither committed nor been undone.
    live: Vec<u64>,
    pub committed: u64,
    pub delivered: u64,
    /// The first run that failed, if any has.
    pub failed: u64,
}

impl Order {
    pub(super) fn new(plan: &Plan) -> Order {
        let plans = || [plan].into_iter().chain(&plan.0.on_gpu);
        let site = |action: &Action| {
            if let Action::Call { operands, .. } = action { Some(operands.site) } else { None }
        };
        let mut sites: Vec<u32> =
            plans().flat_map(|plan| &plan.phase(Stage::Main).actions).filter_map(site).collect();
        sites.sort_unstable();
        sites.dedup();
        let gates: Vec<Gates> = plans().map(|plan| Gates::new(plan, &sites)).collect();
        let states = plan.signature().states.len();
        let board = Board {
            turns: vec![0; states + sites.len()],
            live: Vec::new(),
            committed: 0,
            delivered: 0,
            failed: u64::MAX,
        };
        Order { gates, states, board: Mutex::new(board), changed: Condvar::new() }
    }

    pub(super) fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn wait_until(&self, ready: impl Fn(&Board) -> bool) -> MutexGuard<'_, Board> {
        self.changed.wait_while(self.board(), |board| !ready(board)).unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Board)) {
        change(&mut self.board());
        self.changed.notify_all();
    }

    pub(super) fn fail(&self, run: u64) {
        self.update(|board| board.failed = board.failed.min(run));
    }

    /// Lets the run after `run`, which has committed, pass every gate.
    pub(super) fn open_after(&self, run: u64) {
        self.update(|board| board.turns.iter_mut().for_each(|turn| *turn = (*turn).max(run + 1)));
    }
}

/// One frame's place in the order.
pub(crate) struct Pass {
    /// [`sequence`], which a program that has no streams then leaves out.
    pub sequence: fn(&Phase, &Pass, &mut [Vec<NodeId>]) -> Vec<NodeId>,
    order: Arc<Order>,
    run: u64,
    /// Whether the states stay shut to the next run, so that they can be read after this one.
    keeps_state: bool,
    on_gpu: bool,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// For each gate.
    users_done: Vec<u32>,
    /// For each node.
    tiles_done: Vec<i64>,
    gpu_nodes_left: usize,
    /// The gates that it has finished with, and has yet to open.
    passed: Vec<usize>,
}

impl Pass {
    pub(super) fn new(order: Arc<Order>) -> Pass {
        Pass { sequence, order, run: 0, keeps_state: false, on_gpu: false, progress: Mutex::default() }
    }

    pub(super) fn assign(&mut self, run: u64, keeps_state: bool) {
        (self.run, self.keeps_state) = (run, keeps_state);
        self.start_on(false);
    }

    /// Gets ready for the run to start, or to start again, on one of the two schedules.
    pub fn start_on(&mut self, gpu: bool) {
        self.on_gpu = gpu;
        let gates = &self.order.gates[usize::from(gpu)];
        let progress = self.progress.get_mut().unwrap_or_else(PoisonError::into_inner);
        progress.users_done.clear();
        progress.users_done.resize(gates.users.len(), 0);
        progress.tiles_done.clear();
        progress.tiles_done.resize(gates.of_nodes.len(), 0);
        progress.gpu_nodes_left = gates.on_gpu.iter().filter(|&&on_gpu| on_gpu).count();
        progress.passed.clear();
    }

    fn gates(&self) -> &Gates {
        &self.order.gates[usize::from(self.on_gpu)]
    }

    /// The states that a node of the outermost block uses.
    pub(super) fn states(&self, node: usize) -> impl Iterator<Item = usize> {
        self.gates().of_nodes[node].iter().copied().filter(|&gate| gate < self.order.states)
    }

    pub fn begin(&self) {
        self.order.board().live.push(self.run);
    }

    /// Waits until a node may run. Gives false if an earlier run has failed.
    pub fn enter(&self, node: NodeId) -> bool {
        let gates = &self.gates().of_nodes[node as usize];
        let open = |board: &Board| gates.iter().all(|&gate| board.turns[gate] >= self.run);
        gates.is_empty()
            || self.order.wait_until(|board| board.failed < self.run || open(board)).failed > self.run
    }

    /// Counts `tiles` more of the `total` that a node has as done.
    pub fn leave(&self, node: NodeId, tiles: i64, total: i64) {
        let Gates { of_nodes, users, on_gpu } = self.gates();
        let (gates, on_gpu) = (&of_nodes[node as usize], on_gpu[node as usize]);
        if gates.is_empty() && !on_gpu {
            return;
        }
        let progress = &mut *self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        progress.tiles_done[node as usize] += tiles;
        if progress.tiles_done[node as usize] < total {
            return;
        }
        progress.gpu_nodes_left -= usize::from(on_gpu);
        for &gate in gates {
            progress.users_done[gate] += 1;
            progress.passed.extend((progress.users_done[gate] == users[gate]).then_some(gate));
        }
        let holds_state = self.keeps_state || progress.gpu_nodes_left > 0;
        for gate in progress.passed.extract_if(.., |gate| !holds_state || *gate >= self.order.states) {
            self.order.update(|board| board.turns[gate] = board.turns[gate].max(self.run + 1));
        }
    }

    /// Waits until a run that has ended can commit, and does; or until it can be undone, and gives false.
    pub fn settle(&self, succeeded: bool) -> bool {
        if !succeeded {
            self.order.fail(self.run);
        }
        let mut board =
            self.order.wait_until(|board| board.failed <= self.run || board.committed == self.run);
        if board.failed > self.run {
            board.committed += 1;
            drop(board);
            self.end();
            return true;
        }
        drop(board);
        drop(self.order.wait_until(|board| board.live.iter().all(|&other| other <= self.run)));
        false
    }

    /// Says that the run has committed, or has been undone.
    pub fn end(&self) {
        self.order.update(|board| board.live.retain(|&run| run != self.run));
    }
}
