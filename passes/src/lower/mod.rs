//! Lowers a kernel to a loop nest over its tiles, and a strip for each stage.
//!
//! `cover`, `pass` and `vectors` lay out a stage's loops, `value` and `word` compute expressions in vectors
//! and in general registers, `memory` addresses tensors, `reduce`, `rounds` and `scan` run inner loops,
//! and `ops` expands each operation.

mod balance;
mod context;
mod cover;
mod linear;
mod memory;
pub(crate) mod ops;
mod panels;
mod pass;
mod reduce;
mod rounds;
mod scan;
mod value;
mod vectors;
mod word;
mod write;

use indexmap::IndexSet;
use tegula_ir::kernel::{Kernel, Place, Stage, Window};
use tegula_ir::size::Dims;
use tegula_ir::strip::{
    Access, Address, Block, Builder, Inst, Lane, Mem, Op, Program, Reg, Routine, Store, Stride, Type, WordOp,
};
use tegula_ir::target::Isa;

use linear::Linear;

pub fn lower(kernel: &Kernel, dims: &Dims, isa: Isa) -> Program {
    let mut b = Builder::new(isa);
    let [buffers, sizes, scratch, first, end] = std::array::from_fn(|_| b.param());
    let mut nest = Nest { b, kernel, dims, buffers, sizes, scratch, strips: IndexSet::new() };
    if kernel.slots.iter().any(|slot| slot.place == Place::ArgOrZero) {
        nest.call(clear(isa), vec![scratch]);
    }
    let tiles = nest.b.begin_loop(first, end, 1, &[], true);
    let tile = nest.locate(tiles.counter, first);
    let next = nest.b.word_imm(WordOp::Add, tiles.counter, 1);
    let next = nest.locate(next, first);
    kernel.stages.iter().for_each(|stage| nest.stage(stage, &tile, &next));
    nest.b.end_loop(tiles, &[]);
    if kernel.stages.iter().any(|stage| stage.streams) {
        let mut fence = Builder::new(isa);
        fence.inst(Inst::Fence);
        nest.call(fence.finish(), Vec::new());
    }
    Program { nest: nest.b.finish(), strips: nest.strips.into_iter().collect() }
}

struct Nest<'k> {
    b: Builder,
    kernel: &'k Kernel,
    dims: &'k Dims,
    buffers: Reg,
    sizes: Reg,
    scratch: Reg,
    strips: IndexSet<Routine>,
}

/// Where the current tile is.
struct Tile {
    /// Its first and last element on each grid axis.
    ranges: Vec<(Reg, Reg)>,
    /// For each number of leading grid axes, whether no earlier tile of this call agrees on them.
    is_new: Vec<Reg>,
}

impl Nest<'_> {
    fn call(&mut self, strip: Routine, args: Vec<Reg>) {
        let strip = self.strips.insert_full(strip).0 as u32;
        self.b.inst(Inst::Call(strip, args));
    }

    fn locate(&mut self, number: Reg, first: Reg) -> Tile {
        let b = &mut self.b;
        let is_first = b.word_op(WordOp::Eq, number, first);
        let (mut rest, mut starts_over) = (number, b.word(1));
        let (mut ranges, mut is_new) = (Vec::new(), vec![starts_over]);
        for (at, axis) in self.kernel.grid.iter().enumerate().rev() {
            let extent = Linear::size(b, self.sizes, &axis.extent);
            let mut place = rest;
            if at > 0 {
                let count = extent.clone().plus(axis.tile - 1).word(b);
                let count = b.word_imm(WordOp::Div, count, axis.tile);
                let count = b.word_imm(WordOp::Max, count, 1);
                rest = b.word_op(WordOp::Div, place, count);
                let passed = b.word_op(WordOp::Mul, rest, count);
                place = b.word_op(WordOp::Sub, place, passed);
            }
            let start = b.word_imm(WordOp::Mul, place, axis.tile);
            let (last, limit) = (b.word_imm(WordOp::Add, start, axis.tile - 1), extent.plus(-1).word(b));
            ranges.push((start, b.word_op(WordOp::Min, last, limit)));
            let is_zero = b.word_imm(WordOp::Eq, place, 0);
            starts_over = b.word_op(WordOp::And, starts_over, is_zero);
            is_new.push(b.word_op(WordOp::Or, starts_over, is_first));
        }
        ranges.reverse();
        is_new.reverse();
        Tile { ranges, is_new }
    }

    /// The ends of a stage's windows, the second excluded, before they are cut to its extents.
    fn windows(&mut self, stage: &Stage, tile: &Tile) -> Vec<Option<(Reg, Reg)>> {
        let mut end = |at: Reg, num: i64, den: i64, offset: i64| {
            let scaled = self.b.word_imm(WordOp::Mul, at, num);
            let divided = self.b.word_imm(WordOp::Div, scaled, den);
            self.b.word_imm(WordOp::Add, divided, offset)
        };
        let mut ends = |w: Window| {
            let (first, last) = tile.ranges[w.axis];
            (end(first, w.num, w.den, w.lo), end(last, w.num, w.den, w.hi + 1))
        };
        stage.windows.iter().map(|window| window.map(&mut ends)).collect()
    }

    /// The address that a slot's element at subscripts of 0 has, or would have.
    fn base(&mut self, at: u32, tile: &Tile) -> Reg {
        let slot = &self.kernel.slots[at as usize];
        let Place::Scratch { offset, .. } = slot.place else {
            let base =
                self.b.op(Type::Word, Op::LoadWord(Mem::I64, Address::new(self.buffers, 8 * at as i32)));
            let doubtful = slot.ty.shape.iter().filter(|_| slot.place == Place::ArgOrZero);
            return doubtful.fold(base, |base, extent| {
                let extent = Linear::size(&mut self.b, self.sizes, extent).word(&mut self.b);
                let is_empty = self.b.word_imm(WordOp::Eq, extent, 0);
                word::choose(&mut self.b, is_empty, self.scratch, base)
            });
        };
        let writer =
            self.kernel.stages.iter().find(|stage| stage.results.contains(&at)).expect("scratch is written");
        let origin = self
            .windows(writer, tile)
            .into_iter()
            .map(|ends| ends.map_or(Linear::default(), |ends| Linear::of(&self.b, ends.0)));
        let origin: Vec<Linear> = origin.collect();
        let skipped = memory::offset(&mut self.b, self.sizes, slot, origin);
        Linear::of(&self.b, self.scratch).plus(offset as i64).add(&skipped, -1).word(&mut self.b)
    }

    fn stage(&mut self, stage: &Stage, tile: &Tile, next: &Tile) {
        let mut args = vec![self.sizes];
        args.extend(
            context::slots(stage).into_iter().map(|slot| self.base(slot, tile)).collect::<Vec<Reg>>(),
        );
        let mut runs = tile.is_new[stage.level()];
        let (windows, ahead) = (self.windows(stage, tile), self.windows(stage, next));
        for (slot, offsets) in &stage.prefetch {
            let step = |axis: usize| {
                let start = |ends: Option<(Reg, Reg)>| {
                    ends.map_or(Linear::default(), |ends| Linear::of(&self.b, ends.0))
                };
                start(ahead[axis]).add(&start(windows[axis]), -1).plus(offsets[axis])
            };
            let (steps, base) = ((0..offsets.len()).map(step).collect(), self.base(*slot, tile));
            let skipped = memory::offset(&mut self.b, self.sizes, &self.kernel.slots[*slot as usize], steps);
            args.push(Linear::of(&self.b, base).add(&skipped, 1).word(&mut self.b));
        }
        for (axis, (ends, extent)) in windows.into_iter().zip(&stage.extents).enumerate() {
            let (mut lo, mut hi) =
                (self.b.word(0), Linear::size(&mut self.b, self.sizes, extent).word(&mut self.b));
            if let Some((start, end)) = ends {
                let start = self.slide(stage, axis, start, tile);
                (lo, hi) = (self.b.word_op(WordOp::Max, start, lo), self.b.word_op(WordOp::Min, end, hi));
                args.extend([lo, hi]);
            }
            let has_elements = self.b.word_op(WordOp::Lt, lo, hi);
            runs = self.b.word_op(WordOp::And, runs, has_elements);
        }
        if self.b.as_const(runs) != Some(0) {
            let strip = cover::strip(self.kernel, stage, self.dims, self.b.isa);
            self.when(runs, |nest| nest.call(strip, args));
        }
    }

    fn when(&mut self, condition: Reg, then: impl FnOnce(&mut Self)) {
        self.b.begin_branch();
        then(self);
        let then = self.b.end_block(&[]);
        self.b.branch(condition, then, Block::default());
    }

    /// Where the stage slides along `axis`, moves the rows that it keeps to the start of its scratch.
    /// Gives the first row left to compute of a window that begins at `start`.
    fn slide(&mut self, stage: &Stage, axis: usize, start: Reg, tile: &Tile) -> Reg {
        let Some(w) = stage.windows[axis].filter(|w| stage.slides && w.axis + 1 == self.kernel.grid.len())
        else {
            return start;
        };
        let length = self.kernel.grid[w.axis].tile;
        let (fresh, kept) = (length * w.num, w.length(length) - length * w.num);
        let follows = self.b.word_imm(WordOp::Xor, tile.is_new[w.axis], 1);
        self.when(follows, |nest| {
            for &slot in &stage.results {
                let slot = &nest.kernel.slots[slot as usize];
                let Place::Scratch { offset, shape } = &slot.place else {
                    unreachable!("only scratch slides")
                };
                let row = shape[axis + 1..].iter().product::<i64>() * slot.ty.elem.bytes() as i64;
                let [to, from] = [0, fresh * row]
                    .map(|at| nest.b.word_imm(WordOp::Add, nest.scratch, *offset as i64 + at));
                let bytes = nest.b.word(kept * row);
                nest.call(copy_down(nest.b.isa), vec![to, from, bytes]);
            }
        });
        let skipped = self.b.word_imm(WordOp::Mul, follows, kept);
        self.b.word_op(WordOp::Add, start, skipped)
    }
}

fn line(base: Reg, index: Option<Reg>) -> Access {
    let address = Address { base, index: index.map(|index| (index, 1)), offset: 0 };
    Access { mem: Mem::I32, address, stride: Stride::Const(1), count: None }
}

/// Writes a cache line of zeros.
fn clear(isa: Isa) -> Routine {
    let mut b = Builder::new(isa);
    let (to, zero) = (b.param(), b.constant(Lane::I32, 16, 0));
    b.inst(Inst::Store(Store { access: line(to, None), values: [zero].into(), streaming: false }));
    b.finish()
}

/// Copies whole cache lines' worth of bytes to a lower address.
fn copy_down(isa: Isa) -> Routine {
    let mut b = Builder::new(isa);
    let (to, from, bytes, start) = (b.param(), b.param(), b.param(), b.word(0));
    let lines = b.begin_loop(start, bytes, 64, &[], true);
    let value = b.pinned(Type::Vector(Lane::I32, 16), Op::Load(line(from, Some(lines.counter))));
    b.inst(Inst::Store(Store {
        access: line(to, Some(lines.counter)),
        values: [value].into(),
        streaming: false,
    }));
    b.end_loop(lines, &[]);
    b.finish()
}
