//! Runs a tape. A tensor with an unbounded axis is a frame too, which runs when an element is missing.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

use super::Error;
use super::reduce::Reduction;
use super::tape::{Instr, Load, Tape};
use crate::expr::{ExprId, VarId};
use crate::scalar::{self, Elem, Reducer, Scalar};
use crate::tensor::Tensor;

/// An unbounded tensor remembers its elements in pages of this many, along its last unbounded axis.
const PAGE: usize = 32;
/// It keeps between one and two times this many pages, and computes the others again if asked.
const RECENT_PAGES: usize = 1 << 16;

type Point = [i32; 8];

/// The contents of a value.
#[derive(Clone)]
pub enum Held {
    Stored(Arc<Tensor>),
    /// One of the results of a map.
    Unbounded(Rc<Unbounded>, usize),
}

impl Held {
    pub fn stored(self) -> Result<Arc<Tensor>, Error> {
        if let Held::Stored(tensor) = self { Ok(tensor) } else { Err(Error::NotConstant) }
    }
}

impl From<Tensor> for Held {
    fn from(tensor: Tensor) -> Held {
        Held::Stored(Arc::new(tensor))
    }
}

pub enum Fault {
    Budget,
    OutOfRange,
}

pub fn spend(budget: &mut u64, operations: usize) -> Result<(), Error> {
    let left = budget.checked_sub(operations as u64);
    *budget = left.unwrap_or(0);
    left.map(drop).ok_or(Error::Budget)
}

/// A read of an element that has not been computed. The reader waits at that instruction.
struct Request {
    tensors: Rc<Unbounded>,
    point: Point,
    is_speculative: bool,
}

pub struct Frame {
    tape: Rc<Tape>,
    args: Vec<Held>,
    registers: Vec<Scalar>,
    reductions: Vec<Reduction>,
    next: usize,
}

impl Frame {
    pub fn new(tape: Rc<Tape>, args: Vec<Held>, dims: Option<&[i64]>) -> Result<Frame, Error> {
        let mut registers = tape.registers.clone();
        for &(register, dim) in &tape.dims {
            registers[register] = Scalar::int(Elem::I32, dims.ok_or(Error::NotConstant)?[dim.index()]);
        }
        let reductions = vec![Reduction::new(Reducer::Any, Elem::Bool); tape.reductions];
        Ok(Frame { tape, args, registers, reductions, next: 0 })
    }

    pub fn value(&self, e: ExprId) -> Scalar {
        self.registers[e.index()]
    }

    pub fn set_var(&mut self, var: VarId, value: Scalar) {
        self.registers[self.tape.vars[var.index()]] = value;
    }

    pub fn set_axis(&mut self, axis: usize, index: i32) {
        self.set_var(VarId::axis(axis), Scalar::i32(index));
    }

    /// Runs from one of [`Tape::entries`] to the end. A chain of unbounded tensors may be as long as
    /// the program, so those that wait for each other are kept in a list and not on the stack.
    pub fn evaluate(&mut self, level: usize, budget: &mut u64) -> Result<(), Fault> {
        self.start(level, budget)?;
        let mut waiting: Vec<Request> = Vec::new();
        loop {
            let is_speculative = waiting.last().is_some_and(|request| request.is_speculative);
            let request = match waiting.last() {
                Some(request) => request.tensors.resume(is_speculative, budget)?,
                None => self.resume(false, budget)?,
            };
            match request {
                Some(request) => {
                    request.tensors.start(request.point, budget)?;
                    waiting.push(request);
                }
                None if waiting.pop().is_none() => return Ok(()),
                None => {}
            }
        }
    }

    fn start(&mut self, level: usize, budget: &mut u64) -> Result<(), Fault> {
        self.next = self.tape.entries[level];
        spend(budget, (self.tape.code.len() - self.next).max(1)).or(Err(Fault::Budget))
    }

    fn resume(&mut self, is_speculative: bool, budget: &mut u64) -> Result<Option<Request>, Fault> {
        let r = &mut self.registers[..];
        let mut next = self.next;
        while let Some(instr) = self.tape.code.get(next) {
            next += 1;
            match *instr {
                Instr::Move(to, a) => r[to] = r[a],
                Instr::Unary(to, op, a) => r[to] = scalar::unary(op, r[a]),
                Instr::Binary(to, op, a, b) => r[to] = scalar::binary(op, r[a], r[b]),
                Instr::Fma(to, [a, b, c]) => r[to] = scalar::fma(r[a], r[b], r[c]),
                Instr::Select(to, [c, a, b]) => r[to] = r[if r[c].bits != 0 { a } else { b }],
                Instr::Cast(to, elem, a) => r[to] = scalar::cast(elem, r[a]),
                Instr::Load(to, ref load) => {
                    let is_speculative = is_speculative || load.is_speculative;
                    let (bits, is_in_range) = match &self.args[load.arg] {
                        Held::Stored(tensor) => match position(load, &tensor.shape, r) {
                            Some(at) => (tensor.get(at).bits, true),
                            None => (0, load.mode.is_some()),
                        },
                        Held::Unbounded(tensors, result) => match tensors.point(load, r) {
                            Some(point) => match tensors.remembered(point, *result) {
                                Some(bits) => (bits, true),
                                None => {
                                    self.next = next - 1;
                                    return Ok(Some(Request {
                                        tensors: tensors.clone(),
                                        point,
                                        is_speculative,
                                    }));
                                }
                            },
                            None => (0, false),
                        },
                    };
                    if !is_in_range && !is_speculative {
                        return Err(Fault::OutOfRange);
                    }
                    r[to] = Scalar { elem: load.elem, bits };
                }
                Instr::Begin(reduction, op, term) => self.reductions[reduction] = Reduction::new(op, term),
                Instr::Accumulate { reduction, term, binder } => {
                    self.reductions[reduction].add(r[term], r[binder])
                }
                Instr::Finish(to, reduction) => r[to] = self.reductions[reduction].finish(),
                Instr::Enter { counter, start, end, exit } => {
                    r[counter] = r[start];
                    if r[start].widened() >= r[end].widened() {
                        next = exit;
                    }
                }
                Instr::Step { counter, end, body } => {
                    r[counter] = Scalar::i32(r[counter].bits as i32 + 1);
                    if r[counter] != r[end] {
                        spend(budget, next - body - 1).or(Err(Fault::Budget))?;
                        next = body;
                    }
                }
                Instr::ExitUnless { test, exit } => next = if r[test].bits == 0 { exit } else { next },
            }
        }
        Ok(None)
    }
}

/// The row-major position that a load reads, if it reads any.
#[inline]
fn position(load: &Load, shape: &[usize], registers: &[Scalar]) -> Option<usize> {
    let mut at: usize = 0;
    for (&register, &extent) in load.index.iter().zip(shape) {
        let mut index = registers[register].widened();
        if index as u64 >= extent as u64 {
            index = load.mode?.resolve(index, extent as i64)?;
        }
        // The leading axes of an empty tensor may multiply to more than fits.
        at = at.wrapping_mul(extent).wrapping_add(index as usize);
    }
    Some(at)
}

/// The results of a map with an unbounded axis.
pub struct Unbounded {
    frame: RefCell<Frame>,
    results: Vec<ExprId>,
    /// `None` for an unbounded axis.
    extents: Vec<Option<usize>>,
    paged_axis: usize,
    memory: RefCell<Memory>,
}

#[derive(Default)]
struct Memory {
    /// The point that the frame is at.
    point: Option<Point>,
    recent: FxHashMap<Point, Page>,
    older: FxHashMap<Point, Page>,
}

struct Page {
    /// A bit for each element that has been computed.
    known: u32,
    /// The bits of each result of each element.
    values: Box<[u64]>,
}

impl Unbounded {
    pub fn new(frame: Frame, results: Vec<ExprId>, extents: Vec<Option<usize>>) -> Unbounded {
        let paged_axis = extents.iter().rposition(Option::is_none).unwrap_or(0);
        Unbounded { frame: frame.into(), results, extents, paged_axis, memory: RefCell::default() }
    }

    /// The point that a load reads, unless it lies outside a bounded axis.
    fn point(&self, load: &Load, registers: &[Scalar]) -> Option<Point> {
        let mut point = Point::default();
        for (axis, (&register, extent)) in load.index.iter().zip(&self.extents).enumerate() {
            let index = registers[register].widened();
            if extent.is_some_and(|extent| index as u64 >= extent as u64) {
                return None;
            }
            point[axis] = index as i32;
        }
        Some(point)
    }

    /// The first point of the page that holds `point`, and its place there.
    fn page(&self, mut point: Point) -> (Point, usize) {
        let place = point[self.paged_axis].rem_euclid(PAGE as i32);
        point[self.paged_axis] -= place;
        (point, place as usize)
    }

    fn remembered(&self, point: Point, result: usize) -> Option<u64> {
        let (first, place) = self.page(point);
        let read = |page: &Page| {
            (page.known >> place & 1 != 0).then(|| page.values[place * self.results.len() + result])
        };
        let memory = self.memory.borrow();
        memory.recent.get(&first).and_then(read).or_else(|| memory.older.get(&first).and_then(read))
    }

    fn start(&self, point: Point, budget: &mut u64) -> Result<(), Fault> {
        let mut frame = self.frame.borrow_mut();
        let before = self.memory.borrow_mut().point.replace(point);
        let changed = before.and_then(|before| before.iter().zip(point).position(|(a, b)| *a != b));
        (0..self.extents.len()).for_each(|axis| frame.set_axis(axis, point[axis]));
        frame.start(changed.map_or(0, |axis| axis + 1), budget)
    }

    /// Goes on with the element that was started, and remembers it once it is done.
    fn resume(&self, is_speculative: bool, budget: &mut u64) -> Result<Option<Request>, Fault> {
        let mut frame = self.frame.borrow_mut();
        let request = frame.resume(is_speculative, budget)?;
        if request.is_none() {
            let memory = &mut *self.memory.borrow_mut();
            if memory.recent.len() >= RECENT_PAGES {
                memory.older = std::mem::take(&mut memory.recent);
            }
            let (first, place) = self.page(memory.point.expect("an element was started"));
            let count = self.results.len();
            let page = memory
                .recent
                .entry(first)
                .or_insert_with(|| Page { known: 0, values: vec![0; PAGE * count].into() });
            page.known |= 1 << place;
            for (value, &e) in page.values[place * count..].iter_mut().zip(&self.results) {
                *value = frame.value(e).bits;
            }
        }
        Ok(request)
    }
}

/// Unlinks a chain one at a time, where the default would recurse as deep as it is long.
impl Drop for Unbounded {
    fn drop(&mut self) {
        let mut args = std::mem::take(&mut self.frame.get_mut().args);
        while let Some(arg) = args.pop() {
            if let Held::Unbounded(tensors, _) = arg
                && let Some(mut tensors) = Rc::into_inner(tensors)
            {
                args.append(&mut tensors.frame.get_mut().args);
            }
        }
    }
}
