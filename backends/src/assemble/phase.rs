//! Flattens a phase's nested blocks into one list of nodes.

use std::hash::Hash;

use cranelift_entity::EntityRef;
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use tegula_ir::attrs::Chunking;
use tegula_ir::graph::Graph;
use tegula_ir::kernel::Kernels;
use tegula_ir::machine::Machine;
use tegula_ir::schedule::{Action, Block, Call, Code, Loop, Operand, Step, View};
use tegula_ir::size::Size;
use tegula_plan::{self as plan, NodeId};

use super::signature;

type Table<T> = IndexSet<T, FxBuildHasher>;

/// What the phases of a schedule share.
#[derive(Default)]
pub(super) struct Tables {
    pub sizes: Table<plan::Size>,
    pub shapes: Table<Vec<plan::SizeId>>,
    pub tasks: Table<String>,
    pub messages: Table<String>,
}

fn intern<T: Hash + Eq>(table: &mut Table<T>, entry: T) -> u32 {
    table.insert_full(entry).0 as u32
}

pub(super) struct Assembler<'a> {
    graph: &'a Graph,
    machine: &'a Machine,
    kernels: &'a Kernels,
    /// Where each kernel starts in the code.
    entries: &'a [u64],
    tables: &'a mut Tables,
    phase: plan::Phase,
    steps: u32,
}

impl<'a> Assembler<'a> {
    pub fn new(
        graph: &'a Graph,
        machine: &'a Machine,
        kernels: &'a Kernels,
        entries: &'a [u64],
        tables: &'a mut Tables,
    ) -> Assembler<'a> {
        Assembler { graph, machine, kernels, entries, tables, phase: plan::Phase::default(), steps: 0 }
    }

    pub fn phase(mut self, block: &Block, arena_bytes: u64) -> plan::Phase {
        self.block(block, plan::Action::Finish);
        plan::Phase { arena_bytes, ..self.phase }
    }

    fn push(&mut self, action: plan::Action, node: plan::Node) -> NodeId {
        let id = self.phase.actions.len() as NodeId;
        self.phase.actions.push(action);
        self.phase.nodes.push(node);
        self.phase.next.push(id + 1);
        id
    }

    /// Appends a block that ends in `end`, and gives its start.
    fn block(&mut self, block: &Block, end: plan::Action) -> NodeId {
        let marker = plan::Node { device: self.machine.host_cpu().as_u32(), ..plan::Node::default() };
        let begin = self.push(plan::Action::Begin, marker.clone());
        let or_begin = |after: Vec<NodeId>| if after.is_empty() { vec![begin] } else { after };

        let mut ids = Vec::with_capacity(block.steps.len());
        let mut awaited = vec![false; block.steps.len()];
        for step in &block.steps {
            step.after.iter().for_each(|&earlier| awaited[earlier as usize] = true);
            let after = step.after.iter().map(|&earlier| ids[earlier as usize]).collect();
            ids.push(self.step(step, or_begin(after)));
        }
        let last = ids.iter().zip(awaited).filter(|(_, awaited)| !awaited).map(|(&id, _)| id).collect();
        // Ending a block takes no time and lets others go on, so nothing is more urgent.
        self.push(end, plan::Node { after: or_begin(last), priority: i32::MAX, ..marker });
        begin
    }

    fn step(&mut self, step: &Step, after: Vec<NodeId>) -> NodeId {
        let (grain, chunking) = match &step.action {
            Action::Run(run) => (run.grain, run.chunking),
            _ => (1, Chunking::Guided),
        };
        let node = plan::Node {
            after,
            step: Some(self.steps),
            name: step.names.join(", "),
            occurrence: step.occurrence,
            device: step.device.as_u32(),
            level: step.level.map(|level| (level.speed * 1e6).round() as u32),
            workers: step.workers.clone(),
            start_ns: step.start_ns,
            end_ns: step.end_ns,
            priority: step.priority,
            deadline_ns: step.deadline_ns,
            grain,
            chunking: match chunking {
                Chunking::Static => plan::Chunking::Static,
                Chunking::Dynamic => plan::Chunking::Dynamic,
                Chunking::Guided => plan::Chunking::Guided,
            },
            uneven: step.worst_case,
        };
        self.steps += 1;
        // The action names the blocks that follow its node, so it is filled in after them.
        let id = self.push(plan::Action::Begin, node);
        self.phase.actions[id as usize] = self.action(id, step);
        self.phase.next[id as usize] = self.phase.actions.len() as NodeId;
        id
    }

    fn action(&mut self, id: NodeId, step: &Step) -> plan::Action {
        match &step.action {
            Action::Run(run) => {
                let buffers: Vec<_> =
                    run.args.iter().chain(&run.results).map(|view| self.view(view)).collect();
                match run.kernel {
                    Code::Cpu(id) => {
                        let kernel = &self.kernels[id];
                        self.phase.scratch_bytes = self.phase.scratch_bytes.max(kernel.scratch_bytes);
                        let entry = self.entries[id.index()] as u32;
                        plan::Action::Kernel {
                            entry,
                            tiles: self.size(&kernel.tiles),
                            buffers: buffers.into(),
                        }
                    }
                    Code::Gpu(id) => {
                        let (kernel, args, updates) = (id.as_u32(), run.args.len() as u32, run.updates);
                        plan::Action::Dispatch(Box::new(plan::Launch { kernel, buffers, args, updates }))
                    }
                }
            }
            Action::Copy { from, to } | Action::Transfer { from, to, .. } => {
                plan::Action::Copy { from: self.view(from), to: self.view(to) }
            }
            Action::Save(save) => plan::Action::Save(Box::new(plan::Save {
                state: self.view(&save.state),
                elements: save.elements.as_ref().map(|some| (self.view(&some.positions), some.element_bytes)),
            })),
            Action::Vote(vote) => plan::Action::Vote(Box::new(plan::Vote {
                copies: vote.copies.iter().map(|view| self.view(view)).collect(),
                to: self.view(&vote.to),
                padded: vote.padded,
            })),
            Action::Call(call) => self.call(id, call),
            Action::Assert { condition, message } => {
                let message = format!("{}: assertion failed: {message}", self.graph.place(step.span));
                let message = intern(&mut self.tables.messages, message);
                plan::Action::Assert { condition: self.view(condition), message }
            }
            Action::When { condition, then, otherwise } => plan::Action::When {
                condition: self.view(condition),
                then: self.block(then, plan::Action::End(id)),
                otherwise: self.block(otherwise, plan::Action::End(id)),
            },
            Action::Repeat(repeat) => self.repeat(id, repeat),
        }
    }

    fn call(&mut self, id: NodeId, call: &Call) -> plan::Action {
        let result_named = |arg: &Operand| call.results.iter().position(|result| result.name == arg.name);
        let args = call.args.iter().map(|arg| self.operand(arg, result_named(arg))).collect();
        let results = call.results.iter().map(|result| self.operand(result, None)).collect();
        plan::Action::Call {
            task: intern(&mut self.tables.tasks, call.task.to_string()),
            fallback: call.fallback.as_ref().map(|block| self.block(block, plan::Action::End(id))),
            operands: Box::new(plan::Operands { site: call.site, args, results }),
        }
    }

    fn repeat(&mut self, id: NodeId, repeat: &Loop) -> plan::Action {
        let swap = |swap: &tegula_ir::schedule::Swap| plan::Swap {
            current: swap.current.as_u32(),
            next: swap.next.as_u32(),
            bytes: self.size(&swap.bytes),
        };
        let entry = plan::Loop {
            swaps: repeat.swaps.iter().map(swap).collect(),
            node: id,
            start: self.view(&repeat.start),
            end: self.view(&repeat.end),
            counter: self.view(&repeat.counter),
            max_rounds: repeat.max_rounds,
            test: None,
            body: 0,
            gpu: None,
        };
        let at = self.phase.loops.len();
        self.phase.loops.push(entry);
        if let Some((test, condition)) = &repeat.test {
            let end = plan::Action::Tested { repeat: at as u32, condition: self.view(condition) };
            self.phase.loops[at].test = Some(self.block(test, end));
        }
        self.phase.loops[at].body = self.block(&repeat.body, plan::Action::Round(at as u32));
        plan::Action::Repeat(at as u32)
    }

    fn operand(&mut self, operand: &Operand, result: Option<usize>) -> plan::Operand {
        let shape = operand.ty.shape.iter().map(|extent| self.size(extent)).collect();
        plan::Operand {
            view: self.view(&operand.view),
            elem: signature::elem(operand.ty.elem),
            shape: intern(&mut self.tables.shapes, shape),
            result: result.map(|result| result as u32),
        }
    }

    fn view(&mut self, view: &View) -> plan::View {
        plan::View {
            buffer: view.buffer.as_u32(),
            offset: self.size(&view.offset),
            bytes: self.size(&view.bytes),
        }
    }

    fn size(&mut self, size: &Size) -> plan::SizeId {
        intern(&mut self.tables.sizes, signature::size(size))
    }
}
