//! Runs a schedule one step at a time, with a guard page beside everything that a kernel is given.
//!
//! The runtime packs temporaries, constants and scratch side by side, where a stray access goes unseen. Here
//! each operand is copied to memory of exactly its length in this run, be it a whole buffer or one row of it.
//! Results and scratch start as garbage, and so does each temporary's part of the arena after its last use.

use std::collections::HashMap;

use memmap2::{Mmap, MmapMut};
use tegula_compiler::Planned;
use tegula_ir::graph::Layout;
use tegula_ir::schedule::{Action, Block, BufferId, Code, Loop, Phase, Role, Run, Step, View};
use tegula_ir::tensor::Tensor;

use crate::guarded::{GARBAGE, Guarded};
use crate::paths::{Outcome, Trial, laid_out};

#[cfg(target_arch = "x86_64")]
type Kernel = unsafe extern "sysv64" fn(*const *mut u8, *const i64, *mut u8, i64, i64);
#[cfg(not(target_arch = "x86_64"))]
type Kernel = unsafe extern "C" fn(*const *mut u8, *const i64, *mut u8, i64, i64);

/// The message of an assertion that failed.
type Failure = String;

/// How often some steps name each buffer.
type Mentions = HashMap<BufferId, usize>;

struct Machine<'a> {
    planned: &'a Planned,
    code: Vec<Mmap>,
    is_guarded_above: bool,
    dims: Vec<i64>,
    /// The bytes of each buffer that is not a temporary, and the phase's arena in each memory.
    lasting: HashMap<BufferId, Vec<u8>>,
    arenas: Vec<Vec<u8>>,
    mentions: Mentions,
}

/// Whether every step is one that needs no runtime.
pub fn can_run(planned: &Planned) -> bool {
    let mut needs_a_task = false;
    planned.schedule.main.block.walk(&mut |step| {
        needs_a_task |= matches!(&step.action, Action::Call(call) if call.fallback.is_none());
    });
    !needs_a_task
}

/// `code` is that of each of the kernels of `planned`, which is `trial`'s graph on a CPU.
pub fn run(trial: &Trial, planned: &Planned, code: &[Vec<u8>], is_guarded_above: bool) -> Vec<Outcome> {
    let (graph, schedule) = (&planned.graph, &planned.schedule);
    let executable = |code: &Vec<u8>| {
        let mut pages = MmapMut::map_anon(code.len()).unwrap();
        pages.copy_from_slice(code);
        pages.make_exec().unwrap()
    };
    let lasting = schedule.buffers.iter().filter_map(|(id, buffer)| match &buffer.role {
        Role::Temp { .. } | Role::Input(_) => None,
        Role::Constant(tensor) => Some((id, tensor.bytes.clone())),
        Role::Weight(weight) => Some((id, trial.weights[*weight as usize].bytes.clone())),
        _ => Some((id, vec![GARBAGE; buffer.bytes as usize])),
    });
    let mut machine = Machine {
        planned,
        code: code.iter().map(executable).collect(),
        is_guarded_above,
        dims: graph.dims.eval(|dim| graph.dims[dim].max),
        lasting: lasting.collect(),
        arenas: Vec::new(),
        mentions: Mentions::new(),
    };
    machine.phase(&schedule.prepare).unwrap();
    machine.phase(&schedule.init).unwrap();
    trial.runs.iter().map(|inputs| machine.run(inputs)).collect()
}

fn count(step: &Step, mentions: &mut Mentions) {
    let (reads, writes) = step.buffers();
    reads.into_iter().chain(writes).for_each(|buffer| *mentions.entry(buffer).or_default() += 1);
}

impl Machine<'_> {
    fn buffer(&self, role: Role) -> Option<BufferId> {
        self.planned.schedule.buffers.iter().find(|(_, buffer)| buffer.role == role).map(|(id, _)| id)
    }

    fn run(&mut self, inputs: &[Tensor]) -> Outcome {
        let graph = &self.planned.graph;
        let mut given = HashMap::new();
        for (n, (&input, tensor)) in (0..).zip(graph.inputs.iter().zip(inputs)) {
            let value = &graph.values[input];
            let extents = value.ty.shape.iter().zip(&tensor.shape);
            given.extend(extents.filter_map(|(size, &extent)| Some((size.as_dim()?, extent as i64))));
            let pitch = if let Layout::Pitched(dim) = value.layout { Some(dim) } else { None };
            let (bytes, elements) = laid_out(tensor, pitch.is_some());
            given.extend(pitch.map(|dim| (dim, elements as i64)));
            self.lasting.insert(self.buffer(Role::Input(n)).unwrap(), bytes);
        }
        self.dims = graph.dims.eval(|dim| given.get(&dim).copied().unwrap_or(graph.dims[dim].max));

        let before = self.lasting.clone();
        let outcome = self.phase(&self.planned.schedule.main);
        let tensor = |role: Role, value, bytes: &HashMap<BufferId, Vec<u8>>| {
            let ty: &tegula_ir::graph::Type = &graph.values[value].ty;
            let shape = ty.shape.iter().map(|size| size.eval(&self.dims) as usize).collect();
            let mut tensor = Tensor::zeros(ty.elem, shape);
            let length = tensor.bytes.len();
            tensor.bytes.copy_from_slice(&bytes[&self.buffer(role).unwrap()][..length]);
            tensor
        };
        let output = |n: usize| {
            let mut output = tensor(Role::Output(n as u32), graph.main.results[n], &self.lasting);
            // The runtime does this to an output that a copy may have left other bytes in.
            if output.elem == tegula_ir::scalar::Elem::Bool {
                output.bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
            output
        };
        let state = |n: u32| match self.buffer(Role::NextState(n)) {
            _ if outcome.is_err() => tensor(Role::State(n), graph.states[n as usize].value, &before),
            Some(_) => tensor(Role::NextState(n), graph.states[n as usize].value, &self.lasting),
            None => tensor(Role::State(n), graph.states[n as usize].value, &self.lasting),
        };
        let states: Vec<Tensor> = (0..graph.states.len() as u32).map(state).collect();
        let outputs = outcome.clone().map(|()| (0..graph.outputs.len()).map(output).collect());

        self.lasting = before;
        for (n, state) in (0..).zip(&states) {
            self.lasting.insert(self.buffer(Role::State(n)).unwrap(), state.bytes.clone());
        }
        Outcome { outputs, states }
    }

    fn phase(&mut self, phase: &Phase) -> Result<(), Failure> {
        self.arenas = phase.arenas.iter().map(|&bytes| vec![GARBAGE; bytes as usize]).collect();
        self.mentions.clear();
        phase.block.steps.iter().for_each(|step| count(step, &mut self.mentions));
        let mut seen = Mentions::new();
        for step in &phase.block.steps {
            self.step(step)?;
            count(step, &mut seen);
            let (reads, writes) = step.buffers();
            for buffer in reads.into_iter().chain(writes) {
                let is_temp = matches!(self.planned.schedule.buffers[buffer].role, Role::Temp { .. });
                if is_temp && seen[&buffer] == self.mentions[&buffer] {
                    self.whole(buffer).fill(GARBAGE);
                }
            }
        }
        Ok(())
    }

    fn whole(&mut self, id: BufferId) -> &mut [u8] {
        let buffer = &self.planned.schedule.buffers[id];
        match buffer.role {
            Role::Temp { .. } if buffer.bytes == 0 => &mut [],
            Role::Temp { offset } => {
                &mut self.arenas[buffer.memory.as_u32() as usize][offset as usize..][..buffer.bytes as usize]
            }
            _ => self.lasting.get_mut(&id).unwrap(),
        }
    }

    fn bytes(&mut self, view: &View) -> &mut [u8] {
        let [offset, length] = [&view.offset, &view.bytes].map(|size| size.eval(&self.dims) as usize);
        let graph = &self.planned.graph;
        match self.planned.schedule.buffers[view.buffer].role {
            // Its view does not count the gaps between its rows.
            Role::Input(n) if graph.values[graph.inputs[n as usize]].layout != Layout::RowMajor => {
                self.whole(view.buffer)
            }
            _ if length == 0 => &mut [],
            _ => &mut self.whole(view.buffer)[offset..][..length],
        }
    }

    fn copy(&mut self, from: &View, to: &View) {
        let bytes = self.bytes(from).to_vec();
        self.bytes(to).copy_from_slice(&bytes);
    }

    fn block(&mut self, block: &Block) -> Result<(), Failure> {
        block.steps.iter().try_for_each(|step| self.step(step))
    }

    fn step(&mut self, step: &Step) -> Result<(), Failure> {
        match &step.action {
            Action::Run(run) => self.kernel(run, &step.title()),
            Action::Copy { from, to } | Action::Transfer { from, to, .. } => self.copy(from, to),
            Action::Vote(vote) => self.copy(&vote.copies[0], &vote.to),
            // A failed run starts again from a copy of the states.
            Action::Save(_) => {}
            Action::Call(call) => self.block(call.fallback.as_ref().unwrap())?,
            Action::Assert { condition, message } if self.bytes(condition)[0] == 0 => {
                return Err(message.clone());
            }
            Action::Assert { .. } => {}
            Action::When { condition, then, otherwise } => {
                let taken = if self.bytes(condition)[0] != 0 { then } else { otherwise };
                self.block(taken)?;
            }
            Action::Repeat(repeat) => self.repeat(repeat)?,
        }
        Ok(())
    }

    fn repeat(&mut self, repeat: &Loop) -> Result<(), Failure> {
        let ends = [&repeat.start, &repeat.end];
        let [start, end] = ends.map(|view| i32::from_le_bytes((*self.bytes(view)).try_into().unwrap()));
        for counter in start..end {
            self.bytes(&repeat.counter).copy_from_slice(&counter.to_le_bytes());
            if let Some((test, proceed)) = &repeat.test {
                self.block(test)?;
                if self.bytes(proceed)[0] == 0 {
                    break;
                }
            }
            self.block(&repeat.body)?;
            for swap in &repeat.swaps {
                let view = |buffer| View { buffer, offset: 0.into(), bytes: swap.bytes.clone() };
                let mut old = self.bytes(&view(swap.current)).to_vec();
                self.bytes(&view(swap.next)).swap_with_slice(&mut old);
                self.bytes(&view(swap.current)).copy_from_slice(&old);
            }
        }
        Ok(())
    }

    fn kernel(&mut self, run: &Run, title: &str) {
        let Code::Cpu(id) = run.kernel else { panic!("`{title}` is for a GPU") };
        let (kernel, above) = (&self.planned.kernels[id], self.is_guarded_above);
        let mut operands: Vec<Guarded> = run
            .args
            .iter()
            .chain(&run.results)
            .map(|view| Guarded::holding(self.bytes(view), above))
            .collect();
        let (args, results) = operands.split_at_mut(run.args.len());
        results.iter_mut().filter(|_| !run.updates).for_each(|result| result.bytes_mut().fill(GARBAGE));
        let mut scratch = Guarded::new(kernel.scratch_bytes as usize, above);
        let buffers: Vec<*mut u8> =
            args.iter_mut().chain(&mut *results).map(|operand| operand.bytes_mut().as_mut_ptr()).collect();

        let tiles = kernel.tiles.eval(&self.dims);
        for (first, end) in
            [(tiles / 2, tiles), (0, tiles / 2)].into_iter().filter(|(first, end)| first < end)
        {
            scratch.bytes_mut().fill(GARBAGE);
            // SAFETY: the code is this kernel's, made for this CPU, and starts with its entry. It is given the
            // operands and the scratch that the schedule says it needs.
            unsafe {
                let entry: Kernel = std::mem::transmute(self.code[id.as_u32() as usize].as_ptr());
                entry(buffers.as_ptr(), self.dims.as_ptr(), scratch.bytes_mut().as_mut_ptr(), first, end);
            }
        }

        let is_intact = args.iter().chain(&*results).chain([&scratch]).all(Guarded::is_intact);
        assert!(is_intact, "a byte outside a buffer was written by `{title}`");
        for (view, arg) in run.args.iter().zip(args) {
            assert!(self.bytes(view) == arg.bytes(), "an argument was written by `{title}`");
        }
        for (view, result) in run.results.iter().zip(results) {
            self.bytes(view).copy_from_slice(result.bytes());
        }
    }
}
