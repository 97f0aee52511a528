//! Keeps runs that are in flight together in their order, where the order can be seen.
//!
//! Each state is a *gate*, and so is each step that calls an extern task. A run passes a gate once
//! the run before it has finished with it, which may be long before that run ends. Runs commit in
//! order. When one fails, it and all later ones are undone, newest first.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use tegula_plan::{Action, Home, NodeId};

use crate::plan::{Plan, Stage};

pub(crate) struct Order {
    /// For each node, the gates that it and its blocks use. Only the outermost block has any.
    gates: Vec<Vec<usize>>,
    /// For each gate, how many nodes use it. The states come first.
    users: Vec<u32>,
    states: usize,
    board: Mutex<Board>,
    changed: Condvar,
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
        let (phase, buffers) = (plan.phase(Stage::Main), &plan.schedule().buffers);
        let states = plan.signature().states.len();
        let mut users = vec![0; states];
        let mut gates = vec![Vec::new(); phase.nodes.len()];
        let mut node = 1;
        while !phase.actions[node].ends_block() {
            let (own, next) = (&mut gates[node], phase.next[node] as usize);
            for action in &phase.actions[node..next] {
                own.extend(phase.buffers(action).into_iter().filter_map(
                    |id| match buffers[id as usize].home {
                        Home::State(state) | Home::NextState(state) => Some(state as usize),
                        _ => None,
                    },
                ));
            }
            if phase.actions[node..next].iter().any(|action| matches!(action, Action::Call { .. })) {
                own.push(users.len());
                users.push(0);
            }
            own.sort_unstable();
            own.dedup();
            own.iter().for_each(|&gate| users[gate] += 1);
            node = next;
        }
        let board = Board {
            turns: vec![0; users.len()],
            live: Vec::new(),
            committed: 0,
            delivered: 0,
            failed: u64::MAX,
        };
        Order { gates, users, states, board: Mutex::new(board), changed: Condvar::new() }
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
    order: Arc<Order>,
    run: u64,
    /// Whether the states stay shut to the next run, so that they can be read after this one.
    keeps_state: bool,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// For each gate.
    users_done: Vec<u32>,
    /// For each node.
    tiles_done: Vec<i64>,
}

impl Pass {
    pub(super) fn new(order: Arc<Order>) -> Pass {
        let progress =
            Progress { users_done: vec![0; order.users.len()], tiles_done: vec![0; order.gates.len()] };
        Pass { order, run: 0, keeps_state: false, progress: Mutex::new(progress) }
    }

    pub(super) fn assign(&mut self, run: u64, keeps_state: bool) {
        (self.run, self.keeps_state) = (run, keeps_state);
        let progress = self.progress.get_mut().unwrap_or_else(PoisonError::into_inner);
        progress.users_done.fill(0);
        progress.tiles_done.fill(0);
    }

    /// The states that a node of the outermost block uses.
    pub(super) fn states(&self, node: usize) -> impl Iterator<Item = usize> {
        self.order.gates[node].iter().copied().filter(|&gate| gate < self.order.states)
    }

    pub fn begin(&self) {
        self.order.board().live.push(self.run);
    }

    /// Waits until a node may run. Gives false if an earlier run has failed.
    pub fn enter(&self, node: NodeId) -> bool {
        let gates = &self.order.gates[node as usize];
        let open = |board: &Board| gates.iter().all(|&gate| board.turns[gate] >= self.run);
        gates.is_empty()
            || self.order.wait_until(|board| board.failed < self.run || open(board)).failed > self.run
    }

    /// Counts `tiles` more of the `total` that a node has as done.
    pub fn leave(&self, node: NodeId, tiles: i64, total: i64) {
        let gates = &self.order.gates[node as usize];
        if gates.is_empty() {
            return;
        }
        let progress = &mut *self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        progress.tiles_done[node as usize] += tiles;
        if progress.tiles_done[node as usize] < total {
            return;
        }
        for &gate in gates {
            progress.users_done[gate] += 1;
            if progress.users_done[gate] == self.order.users[gate]
                && !(self.keeps_state && gate < self.order.states)
            {
                self.order.update(|board| board.turns[gate] = self.run + 1);
            }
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
