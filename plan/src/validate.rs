//! Checks that a decoded plan is consistent, so that the runtime can index its tables.
//!
//! - Every index is in range, and a dim uses only earlier dims.
//! - Every input, output, state and weight is within the language's limits on a tensor.
//! - Every buffer lies in the memory that is its home, and every view of a fixed size in its buffer.
//! - Blocks nest, a node waits only for earlier nodes of its block, and a block's end waits for all.
//! - Only dispatches, moves and loops on a GPU use a buffer that is on one.
//! - Nothing writes to an input, a constant or a weight.
//!
//! What the machine code does cannot be checked, which is why loading a plan is `unsafe`.

use crate::container::{ALIGNMENT, Origin, Store};
use crate::gpu;
use crate::read::StoredSection;
use crate::schedule::{Action, Home, Launch, NodeId, Phase, Schedule, SizeId, View};
use crate::signature::{Elem, Signature, Tensor};
use crate::size::{Dim, DimDef, Size};

const MOST_AXES: usize = 8;
const MOST_EXTENT: u64 = 1 << 30;
const MOST_TENSOR_BYTES: u64 = 1 << 40;

type Checked<T = ()> = Result<T, &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn entry<T>(table: &[T], index: u32) -> Checked<&T> {
    table.get(index as usize).ok_or("an index is out of range")
}

fn fits(offset: u64, bytes: u64, room: u64) -> bool {
    offset.checked_add(bytes).is_some_and(|end| end <= room)
}

fn placed(offset: u64, bytes: u64, room: u64) -> Checked {
    require(offset.is_multiple_of(ALIGNMENT as u64) && fits(offset, bytes, room), "a buffer is out of place")
}

fn size(size: &Size, dims: &[Dim]) -> Checked {
    size.terms.iter().try_for_each(|&(dim, _)| entry(dims, dim).map(drop))
}

fn dims(dims: &[Dim]) -> Checked {
    dims.iter().enumerate().try_for_each(|(at, dim)| match &dim.def {
        DimDef::Given(_) => Ok(()),
        DimDef::Derived(_, a, b) => size(a, &dims[..at]).and(size(b, &dims[..at])),
    })
}

fn tensor_bytes(elem: Elem, extents: &[u64]) -> Checked<u64> {
    let bytes = extents.iter().fold(elem.bytes() as u64, |bytes, &extent| bytes.saturating_mul(extent));
    let fits = extents.len() <= MOST_AXES
        && extents.iter().all(|&extent| extent <= MOST_EXTENT)
        && bytes <= MOST_TENSOR_BYTES;
    require(fits, "a tensor passes the limit of 8 axes, 2^30 on one, or 2^40 bytes").map(|()| bytes)
}

pub(crate) fn origin(origin: &Origin, store_bytes: u64) -> Checked {
    if let Store::Beside { name, .. } = &origin.store {
        require(!name.chars().any(std::path::is_separator), "its weights are in another folder")?;
    }
    origin.weights.iter().try_for_each(|weight| {
        let bytes = tensor_bytes(weight.elem, &weight.shape)?;
        require(bytes == weight.span.bytes, "a weight's length is not that of its shape")?;
        placed(weight.span.offset, bytes, store_bytes)
    })
}

pub(crate) fn signature(signature: &Signature) -> Checked {
    dims(&signature.dims)?;
    for tensor in signature.inputs.iter().chain(&signature.outputs).chain(&signature.states) {
        tensor.shape.iter().try_for_each(|extent| size(extent, &signature.dims))?;
        let most = |extent: &Size| extent.upper(&signature.dims).max(0) as u64;
        tensor_bytes(tensor.elem, &tensor.shape.iter().map(most).collect::<Vec<_>>())?;
        if let Some(pitch) = tensor.pitch {
            entry(&signature.dims, pitch)?;
            require(!tensor.shape.is_empty(), "a scalar has a row pitch")?;
        }
    }
    signature.states.iter().try_for_each(|state| fixed_bytes(state).map(drop))
}

fn fixed_bytes(state: &Tensor) -> Checked<u64> {
    let extents: Option<Vec<u64>> =
        state.shape.iter().map(|extent| extent.as_const()?.try_into().ok()).collect();
    tensor_bytes(state.elem, &extents.ok_or("a state has no fixed size")?)
}

pub(crate) fn schedule(
    schedule: &Schedule,
    signature: &Signature,
    origin: &Origin,
    section: &StoredSection,
) -> Checked {
    require(schedule.dims.starts_with(&signature.dims), "a section's dims are not the signature's")?;
    dims(&schedule.dims)?;
    schedule.sizes.iter().try_for_each(|each| size(each, &schedule.dims))?;
    schedule.shapes.iter().flatten().try_for_each(|&extent| entry(&schedule.sizes, extent).map(drop))?;
    for buffer in &schedule.buffers {
        match buffer.home {
            Home::Input(input) => drop(entry(&signature.inputs, input)?),
            Home::Output(output) => drop(entry(&signature.outputs, output)?),
            Home::State(state) | Home::NextState(state) => {
                placed(0, buffer.bytes, fixed_bytes(entry(&signature.states, state)?)?)?
            }
            Home::Weight(weight) => placed(0, buffer.bytes, entry(&origin.weights, weight)?.span.bytes)?,
            Home::Constant(offset) => placed(offset, buffer.bytes, section.constants.len() as u64)?,
            Home::Prepared(offset) => placed(offset, buffer.bytes, schedule.prepared_bytes)?,
            Home::Temp(_) => {}
            Home::Gpu { device, .. } => drop(entry(&schedule.devices, device)?),
            Home::Resident { device, from } => {
                entry(&schedule.devices, device)?;
                let from = entry(&schedule.buffers, from)?;
                let is_fixed = matches!(from.home, Home::Weight(_) | Home::Constant(_) | Home::Prepared(_));
                require(is_fixed && from.bytes == buffer.bytes, "a GPU's copy has no original")?;
            }
        }
    }
    require(section.on_gpu || schedule.gpu_code.is_empty(), "a CPU's schedule has GPU kernels")?;
    let code_bytes = section.code.len() as u64;
    [&schedule.prepare, &schedule.init, &schedule.main].into_iter().try_for_each(|phase| {
        let checker = PhaseChecker { schedule, phase, code_bytes };
        checker.blocks()?;
        phase
            .actions
            .iter()
            .try_for_each(|action| checker.operands(action).and_then(|()| checker.homes(action)))
    })
}

pub(crate) fn gpu_kernels(schedule: &Schedule, kernels: &[gpu::Kernel]) -> Checked {
    let phases = [&schedule.prepare, &schedule.init, &schedule.main];
    phases.into_iter().flat_map(|phase| &phase.actions).try_for_each(|action| match action {
        Action::Dispatch(launch) => {
            gpu_kernel(entry(kernels, launch.kernel)?, launch.buffers.len(), &schedule.dims)
        }
        _ => Ok(()),
    })
}

fn gpu_kernel(kernel: &gpu::Kernel, slots: usize, dims: &[Dim]) -> Checked {
    let count = |count: &gpu::Count| count.0.iter().try_for_each(|factor| size(&factor.total, dims));
    let scratch = |at: &u32| entry(&kernel.scratch, *at).map(drop);
    for pass in &kernel.passes {
        count(&pass.rounds).and(pass.unfinished.iter().try_for_each(scratch))?;
        for dispatch in &pass.dispatches {
            entry(&kernel.shaders, dispatch.shader)?;
            require(dispatch.params.len() <= gpu::MOST_PARAMS, "a dispatch has too many parameters")?;
            dispatch.params.iter().try_for_each(|param| size(param, dims))?;
            count(&dispatch.workgroups).and(dispatch.zeroed.iter().try_for_each(scratch))?;
            dispatch.bindings.iter().try_for_each(|binding| match binding.source {
                gpu::Source::Slot(slot) => require((slot as usize) < slots, "an index is out of range"),
                gpu::Source::Scratch(at) => scratch(&at),
            })?;
        }
    }
    Ok(())
}

struct PhaseChecker<'a> {
    schedule: &'a Schedule,
    phase: &'a Phase,
    code_bytes: u64,
}

impl PhaseChecker<'_> {
    fn blocks(&self) -> Checked {
        let Phase { actions, next, nodes, loops, .. } = self.phase;
        let count = actions.len();
        require(next.len() == count && nodes.len() == count, "a phase's tables differ in length")?;
        require(matches!(actions[..], [Action::Begin, .., Action::Finish]), "a phase is not a block")?;

        // The blocks that are open, and for each node the one that holds it.
        let mut open: Vec<NodeId> = Vec::new();
        let mut block_of = Vec::with_capacity(count);
        let mut awaited = vec![false; count];
        for (id, (action, node)) in (0..).zip(actions.iter().zip(nodes)) {
            require(id == 0 || !open.is_empty(), "a node is outside every block")?;
            entry(&self.schedule.devices, node.device)?;
            require(node.start_ns <= node.end_ns, "a step ends before it starts")?;
            if *action == Action::Begin {
                open.push(id);
            }
            let block = open[open.len() - 1];
            for &earlier in &node.after {
                require(*entry(&block_of, earlier)? == block, "a node waits for one in another block")?;
                awaited[earlier as usize] = true;
            }
            block_of.push(block);
            require(node.after.is_empty() == (id == block), "a node waits for nothing")?;
            let owner = match *action {
                Action::Tested { repeat, .. } | Action::Round(repeat) => entry(loops, repeat)?.node,
                Action::End(owner) => owner,
                Action::Finish => 0,
                _ => {
                    let next = next[id as usize];
                    require(next > id && (next as usize) < count, "a node has no next")?;
                    continue;
                }
            };
            require(owner <= block && (block == 0) == (*action == Action::Finish), "a block ends wrongly")?;
            awaited[id as usize] = true;
            open.pop();
        }
        require(open.is_empty() && !awaited.contains(&false), "a block does not wait for all its steps")
    }

    fn block(&self, begin: NodeId) -> Checked {
        require(begin > 0 && *entry(&self.phase.actions, begin)? == Action::Begin, "a block has no start")
    }

    fn size(&self, size: SizeId) -> Checked<Option<i64>> {
        entry(&self.schedule.sizes, size).map(Size::as_const)
    }

    fn read(&self, view: &View) -> Checked<Home> {
        let buffer = entry(&self.schedule.buffers, view.buffer)?;
        if let Home::Temp(offset) = buffer.home {
            placed(offset, buffer.bytes, self.phase.arena_bytes)?;
        }
        if let (Some(offset), Some(bytes)) = (self.size(view.offset)?, self.size(view.bytes)?) {
            require(fits(offset as u64, bytes as u64, buffer.bytes), "a view leaves its buffer")?;
        }
        Ok(buffer.home)
    }

    fn write(&self, view: &View) -> Checked {
        let read_only = matches!(
            self.read(view)?,
            Home::Input(_) | Home::Constant(_) | Home::Weight(_) | Home::Resident { .. }
        );
        require(!read_only, "a step writes to memory that is read-only")
    }

    fn homes(&self, action: &Action) -> Checked {
        let of_loop = |repeat: u32| entry(&self.phase.loops, repeat);
        let on_host = match action {
            Action::Dispatch(_) | Action::Move { .. } => return Ok(()),
            Action::Tested { repeat, .. } if of_loop(*repeat)?.gpu.is_some() => return Ok(()),
            Action::Repeat(repeat) => {
                let repeat = of_loop(*repeat)?;
                let counter = repeat.gpu.is_none().then_some(&repeat.counter);
                [&repeat.start, &repeat.end].into_iter().chain(counter).map(|view| view.buffer).collect()
            }
            _ => self.phase.buffers(action),
        };
        let is_on_host = |buffer: &u32| self.schedule.buffers[*buffer as usize].home.gpu().is_none();
        require(on_host.iter().all(is_on_host), "a step on the host uses a GPU's memory")
    }

    fn launch(&self, Launch { buffers, args, .. }: &Launch) -> Checked {
        require(!self.schedule.gpu_code.is_empty(), "a schedule with no GPU kernels runs one")?;
        (0..).zip(buffers).try_for_each(|(slot, view)| {
            if slot < *args { self.read(view).map(drop) } else { self.write(view) }
        })
    }

    fn operands(&self, action: &Action) -> Checked {
        let read = |view| self.read(view).map(drop);
        match action {
            Action::Kernel { entry, tiles, buffers } => {
                placed((*entry).into(), 1, self.code_bytes)?;
                self.size(*tiles)?;
                buffers.iter().try_for_each(read)
            }
            Action::Dispatch(launch) => self.launch(launch),
            Action::Copy { from, to } | Action::Move { from, to, .. } => read(from).and(self.write(to)),
            Action::Save(save) => save
                .elements
                .iter()
                .try_for_each(|(positions, _)| read(positions))
                .and(self.write(&save.state)),
            Action::Vote(vote) => {
                require(!vote.copies.is_empty(), "a vote has no copies")?;
                vote.copies.iter().try_for_each(read).and(self.write(&vote.to))
            }
            Action::Call { task, fallback, operands } => {
                entry(&self.schedule.tasks, *task)?;
                for operand in operands.args.iter().chain(&operands.results) {
                    entry(&self.schedule.shapes, operand.shape)?;
                    operand.result.map(|result| entry(&operands.results, result)).transpose()?;
                    read(&operand.view)?;
                }
                operands.results.iter().try_for_each(|result| self.write(&result.view))?;
                fallback.iter().try_for_each(|&block| self.block(block))
            }
            Action::Assert { condition, message } => {
                entry(&self.schedule.messages, *message).and(read(condition))
            }
            Action::When { condition, then, otherwise } => {
                read(condition).and(self.block(*then)).and(self.block(*otherwise))
            }
            Action::Repeat(repeat) => {
                let repeat = entry(&self.phase.loops, *repeat)?;
                read(&repeat.start).and(read(&repeat.end)).and(self.write(&repeat.counter))?;
                entry(&self.phase.actions, repeat.node)?;
                repeat.gpu.map(|gpu| entry(&self.schedule.devices, gpu)).transpose()?;
                for swap in &repeat.swaps {
                    entry(&self.schedule.buffers, swap.current.max(swap.next))?;
                    self.size(swap.bytes)?;
                }
                repeat.test.iter().chain([&repeat.body]).try_for_each(|&block| self.block(block))
            }
            Action::Tested { condition, .. } => read(condition),
            Action::Begin | Action::Nothing | Action::Round(_) | Action::End(_) | Action::Finish => Ok(()),
        }
    }
}
