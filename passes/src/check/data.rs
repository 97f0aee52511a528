//! The rules for bytes: bounds, races, and what each read finds.
//!
//! Once every conflicting pair of steps is known to be ordered, all orders that `after` allows give
//! the same result, so it is enough to follow the listed one.

use std::collections::BTreeMap;

use cranelift_entity::EntityRef;
use tegula_ir::schedule::{Action, Block, BufferId, Phase, Role, Schedule, Step, View};

use super::order::first_unordered;
use super::{Fault, require};

/// Only the innermost loops are followed twice round, or deep nests would take exponential time.
const DEEPEST_REPEATED: usize = 4;

/// A memory's arena, or a buffer outside the arenas, and an offset there.
type Address = ((bool, usize), u64);

#[derive(Clone, Copy)]
struct Access {
    buffer: BufferId,
    start: Address,
    end: Address,
    writes: bool,
}

/// Something known of each address, kept by the addresses at which it changes.
#[derive(Clone)]
struct Shadow<T>(BTreeMap<Address, T>);

impl<T: Clone + Default> Shadow<T> {
    fn new() -> Shadow<T> {
        Shadow(BTreeMap::new())
    }

    fn cells(&mut self, access: &Access) -> impl Iterator<Item = &mut T> {
        for address in [access.start, access.end] {
            let known = self.0.range(..=address).next_back().map(|(_, known)| known.clone());
            self.0.insert(address, known.unwrap_or_default());
        }
        self.0.range_mut(access.start..access.end).map(|(_, known)| known)
    }

    /// Replaces all that is known within `access`, and gives what was.
    fn replace(&mut self, access: &Access, known: T) -> Vec<T> {
        _ = self.cells(access);
        let old = self.0.extract_if(access.start..access.end, |_, _| true).map(|(_, old)| old).collect();
        self.0.insert(access.start, known);
        old
    }
}

struct Checker<'a> {
    schedule: &'a Schedule,
    name: &'a str,
    phase: &'a Phase,
    sizes: &'a [i64],
    /// The buffer through which each byte was last written.
    contents: Shadow<Option<BufferId>>,
    /// Which bytes of states have been saved.
    saved: Shadow<bool>,
}

/// Checks the phase called `name` in a run whose dims have the values `sizes`.
pub fn check(schedule: &Schedule, name: &str, phase: &Phase, sizes: &[i64]) -> Result<(), Fault> {
    Checker { schedule, name, phase, sizes, contents: Shadow::new(), saved: Shadow::new() }
        .block(&phase.block)
        .map(drop)
}

impl Checker<'_> {
    /// Gives all that the block touches.
    fn block(&mut self, block: &Block) -> Result<Vec<Access>, Fault> {
        let mut users: Shadow<(Option<usize>, Vec<usize>)> = Shadow::new();
        let (mut all, mut conflicts) = (Vec::new(), Vec::new());
        for (at, step) in block.steps.iter().enumerate() {
            let accesses =
                self.step(step).map_err(|fault| format!("step {at} ({}) {fault}", step.title()))?;
            for access in &accesses {
                let mut earlier = Vec::new();
                if access.writes {
                    for (writer, readers) in users.replace(access, (Some(at), Vec::new())) {
                        earlier.extend(writer.into_iter().chain(readers));
                    }
                } else if self.is_writable(access.buffer) {
                    for (writer, readers) in users.cells(access) {
                        earlier.extend(*writer);
                        readers.push(at);
                    }
                }
                conflicts.extend(earlier.into_iter().filter(|&other| other != at).map(|other| (other, at)));
            }
            all.extend(accesses);
        }
        let Some((a, b)) = first_unordered(block, conflicts) else { return Ok(all) };
        let [first, second] = [a, b].map(|at| block.steps[at].title());
        Err(format!("steps {a} ({first}) and {b} ({second}) race for the same bytes"))
    }

    fn step(&mut self, step: &Step) -> Result<Vec<Access>, Fault> {
        let action = &step.action;
        let reads = self.accesses(action.reads(), false)?;
        let writes = self.accesses(action.writes(), true)?;
        let mut all = [&reads[..], &writes[..]].concat();
        match action {
            Action::Repeat(repeat) => {
                self.read(&self.accesses([&repeat.start, &repeat.end], false)?)?;
                // A second round shows whether the first has clobbered anything that it needs.
                for _ in 0..if loop_depth(action) > DEEPEST_REPEATED { 1 } else { 2 } {
                    self.write(&writes)?;
                    if let Some((test, proceed)) = &repeat.test {
                        all.extend(self.nested(test)?);
                        self.read(&self.accesses([proceed], false)?)?;
                    }
                    all.extend(self.nested(&repeat.body)?);
                    for swap in &repeat.swaps {
                        let view = |buffer| View { buffer, offset: 0.into(), bytes: swap.bytes.clone() };
                        let pair = self.accesses([&view(swap.current), &view(swap.next)], true)?;
                        self.read(&pair)?;
                        all.extend(pair);
                    }
                }
            }
            Action::When { then, otherwise, .. } => {
                self.read(&reads)?;
                // The second branch sees what the first wrote, so this errs towards accepting a read.
                all.extend(self.nested(then)?);
                all.extend(self.nested(otherwise)?);
            }
            _ => {
                self.read(&reads)?;
                self.check_operands(action, &reads, &writes)?;
                if let Action::Save(save) = action {
                    for access in self.accesses([&save.state], false)? {
                        self.saved.replace(&access, true);
                    }
                }
                self.write(&writes)?;
                for fallback in action.blocks() {
                    all.extend(self.nested(fallback)?);
                }
                // Results that shared bytes would have overwritten one another.
                self.read(&writes)?;
            }
        }
        Ok(all)
    }

    fn nested(&mut self, block: &Block) -> Result<Vec<Access>, Fault> {
        self.block(block).map_err(|fault| format!("holds a block in which {fault}"))
    }

    /// A result may be exactly an argument that it updates, and must otherwise overlap nothing.
    fn check_operands(&self, action: &Action, reads: &[Access], writes: &[Access]) -> Result<(), Fault> {
        let updated = match action {
            Action::Run(run) => self.accesses(run.results.iter().filter(|_| run.updates), false)?.len(),
            Action::Call(call) => {
                let held =
                    call.args.iter().filter(|arg| call.results.iter().any(|result| result.name == arg.name));
                self.accesses(held.map(|arg| &arg.view), false)?.len()
            }
            Action::Copy { from, to } | Action::Transfer { from, to, .. } => {
                let equal = from.bytes.eval(self.sizes) == to.bytes.eval(self.sizes);
                require(equal, || "copies between views of different lengths".into()).map(|()| 0)?
            }
            Action::Vote(vote) => {
                let equal = vote
                    .copies
                    .iter()
                    .all(|copy| copy.bytes.eval(self.sizes) == vote.to.bytes.eval(self.sizes));
                require(equal, || "votes on views of different lengths".into()).map(|()| 0)?
            }
            _ => 0,
        };
        let mut touched: Shadow<bool> = Shadow::new();
        let twice = writes.iter().any(|write| touched.replace(write, true).contains(&true));
        let overlaps = reads.iter().filter(|read| touched.cells(read).any(|written| *written)).count();
        require(!twice && overlaps == updated, || "has a result that overlaps another operand".into())
    }

    fn read(&mut self, accesses: &[Access]) -> Result<(), Fault> {
        for access in accesses {
            let buffer = &self.schedule.buffers[access.buffer];
            let starts_blank = match buffer.role {
                Role::Temp { .. } | Role::Output(_) | Role::NextState(_) => true,
                Role::Prepared => self.name == "prepare",
                Role::State(_) => self.name == "init",
                Role::Input(_) | Role::Constant(_) | Role::Weight(_) => false,
            };
            let found = !starts_blank || self.contents.cells(access).all(|last| *last == Some(access.buffer));
            require(found, || format!("reads `{}` where that is unwritten or overwritten", buffer.name))?;
        }
        Ok(())
    }

    fn write(&mut self, accesses: &[Access]) -> Result<(), Fault> {
        for access in accesses {
            let buffer = &self.schedule.buffers[access.buffer];
            if matches!(buffer.role, Role::State(_)) && self.name == "main" {
                require(self.saved.cells(access).all(|saved| *saved), || {
                    format!("changes `{}` unsaved", buffer.name)
                })?;
            }
            self.contents.replace(access, Some(access.buffer));
        }
        Ok(())
    }

    fn is_writable(&self, buffer: BufferId) -> bool {
        match self.schedule.buffers[buffer].role {
            Role::Input(_) | Role::Constant(_) | Role::Weight(_) => false,
            Role::Prepared => self.name == "prepare",
            Role::Output(_) | Role::NextState(_) => self.name == "main",
            Role::State(_) | Role::Temp { .. } => true,
        }
    }

    /// Leaves out views of no bytes.
    fn accesses<'v>(
        &self,
        views: impl IntoIterator<Item = &'v View>,
        writes: bool,
    ) -> Result<Vec<Access>, Fault> {
        let mut accesses = Vec::new();
        for view in views {
            let buffer = self.schedule.buffers.get(view.buffer).ok_or("names no buffer")?;
            let fault = |what: &str| format!("{what} `{}`", buffer.name);
            let (offset, bytes) = (view.offset.eval(self.sizes), view.bytes.eval(self.sizes));
            let inside = offset >= 0 && bytes >= 0 && (offset + bytes) as u64 <= buffer.bytes;
            require(inside, || fault("reaches outside"))?;
            require(!writes || self.is_writable(view.buffer), || fault("may not write"))?;
            let (space, base) = match buffer.role {
                Role::Temp { offset } => {
                    let fits = offset + buffer.bytes <= self.phase.arenas[buffer.memory.index()];
                    require(fits && offset % 64 == 0, || fault("finds no aligned place in the arena for"))?;
                    ((true, buffer.memory.index()), offset)
                }
                _ => ((false, view.buffer.index()), 0),
            };
            let (start, end) = ((space, base + offset as u64), (space, base + (offset + bytes) as u64));
            accesses.extend((bytes > 0).then_some(Access { buffer: view.buffer, start, end, writes }));
        }
        Ok(accesses)
    }
}

/// How deeply loops nest in `action`, itself included.
fn loop_depth(action: &Action) -> usize {
    let inner =
        action.blocks().into_iter().flat_map(|block| &block.steps).map(|step| loop_depth(&step.action));
    inner.max().unwrap_or(0) + usize::from(matches!(action, Action::Repeat(_)))
}
