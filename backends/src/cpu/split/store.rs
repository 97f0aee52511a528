//! Stores: narrowed to their elements, interleaved, and then written.

use tegula_ir::strip::{Access, Store, Stride, WordOp};
use tegula_ir::target::Isa;

use super::load::powers_of_two;
use super::{Registers, Splitter};
use crate::cpu::emitter::{BLOCK, BlockKind, Place, Shape, Tail, Value};

/// Consecutive elements as they will lie in memory.
struct Packed {
    registers: Registers,
    /// The bytes in each register.
    width: u32,
    /// How many bytes in all are to be stored.
    bytes: u32,
}

impl Packed {
    /// Each register, with the offset of its first byte.
    fn placed(&self) -> impl Iterator<Item = (u32, Value)> {
        (0..self.bytes).step_by(self.width as usize).zip(self.registers.iter().copied())
    }
}

impl Splitter<'_> {
    pub(super) fn store(&mut self, store: &Store) {
        let access = &store.access;
        let (place, unit, lanes) =
            (self.place(access.address), access.mem.bytes(), self.vector(store.values[0]).lanes);
        let (wanted, count) = self.extent(access, lanes);
        let (bytes, width) = (wanted * unit, (lanes * unit).min(self.register_bytes()));
        let pack = |&value| Packed { registers: self.low_bytes(value, unit), width, bytes };
        let fields: Vec<Packed> = store.values.iter().map(pack).collect();

        if access.stride != Stride::Const(fields.len() as i32) || lanes == 1 {
            if fields.len() as u32 * unit == BLOCK && width >= BLOCK && wanted == lanes && count.is_none() {
                let fields: Vec<&[Value]> = fields.iter().map(|field| &field.registers[..]).collect();
                return self.store_columns(access, &fields, width);
            }
            return self.store_apart(access, &fields, count);
        }
        let packed = self.interleave(&fields, unit);
        match count.map(|count| self.word_imm(WordOp::Mul, count, fields.len() as i64)) {
            Some(count) if self.has_tails(unit) => {
                for (offset, register) in packed.placed() {
                    let tail = Tail { unit, width: packed.width.max(BLOCK), first: offset / unit, count };
                    self.wide().store_tail(tail, place.plus(offset), register);
                }
            }
            Some(count) => {
                let copy = self.temporary(packed.bytes);
                self.write(&packed, copy);
                self.copy_dense(unit, count, copy, place);
            }
            None if store.streaming && wanted == lanes && width >= BLOCK && self.out.wide().is_some() => {
                self.stream(&packed, place)
            }
            None => self.write(&packed, place),
        }
    }

    fn write(&mut self, packed: &Packed, place: Place) {
        for (offset, register) in packed.placed() {
            let whole = Shape::raw(packed.width);
            for (at, size) in powers_of_two(packed.width.min(packed.bytes - offset)) {
                let holder = size.max(BLOCK);
                let part = self.out.part(whole, register, (at - at % holder) / 2, Shape::raw(holder).lanes);
                match at % holder / size {
                    0 => self.out.store(size, place.plus(offset + at), part),
                    lane => self.out.store_lane(size, lane, place.plus(offset + at), part),
                }
            }
        }
    }

    /// Streams whole registers if the place is aligned to them, else blocks if it is aligned to
    /// those, as what `malloc` gives is.
    fn stream(&mut self, packed: &Packed, place: Place) {
        let address = self.out.address(Place { offset: place.offset % packed.width as i32, ..place });
        let (done, whole) = (self.out.block(BlockKind::Plain), Shape::raw(packed.width));
        let mut kind = BlockKind::Plain;
        for size in [packed.width].into_iter().chain((packed.width > BLOCK).then_some(BLOCK)) {
            let (aligned, unaligned) = (self.out.block(kind), self.out.block(BlockKind::Cold));
            let remainder = self.word_imm(WordOp::And, address, (size - 1).into());
            self.out.branch(remainder, unaligned, aligned);
            self.out.enter(aligned);
            let parts = self.regroup(whole, &packed.registers, Shape::raw(size).lanes);
            for (at, part) in (0..).zip(parts) {
                self.wide().store_streaming(size, place.plus(at * size), part);
            }
            self.out.jump(done, &[]);
            self.out.enter(unaligned);
            kind = BlockKind::Cold;
        }
        self.write(packed, place);
        self.out.jump(done, &[]);
        self.out.enter(done);
    }

    /// Stores each element by itself.
    fn store_apart(&mut self, access: &Access, fields: &[Packed], count: Option<Value>) {
        let unit = access.mem.bytes();
        if let Some(count) = count {
            let copies: Vec<Place> = fields.iter().map(|field| self.temporary(field.bytes)).collect();
            fields.iter().zip(&copies).for_each(|(field, &copy)| self.write(field, copy));
            return self.visit_lanes(access, count, |this, lane, to| {
                for (at, copy) in (0..).zip(copies) {
                    this.copy_element(
                        unit,
                        Place { index: Some((lane, unit as u8)), ..copy },
                        to.plus(at * unit),
                    );
                }
            });
        }
        let (bytes, width) = (fields[0].bytes, fields[0].width);
        let (mut cursor, block_bytes) = (self.cursor(access), width.min(BLOCK));
        for start in (0..bytes).step_by(block_bytes as usize) {
            let (register, first) = ((start / width) as usize, start % width / 2);
            let block = |field: &Packed| {
                self.out.part(
                    Shape::raw(width),
                    field.registers[register],
                    first,
                    Shape::raw(block_bytes).lanes,
                )
            };
            let blocks: Registers = fields.iter().map(block).collect();
            for lane in 0..block_bytes.min(bytes - start) / unit {
                let place = self.advance(&mut cursor);
                for (at, &block) in (0..).zip(&blocks) {
                    match lane {
                        0 => self.out.store(unit, place.plus(at * unit), block),
                        _ => self.out.store_lane(unit, lane, place.plus(at * unit), block),
                    }
                }
            }
        }
    }

    fn interleave(&mut self, fields: &[Packed], unit: u32) -> Packed {
        if let [field] = fields {
            return Packed { registers: field.registers.clone(), ..*field };
        }
        let width = fields[0].width.max(BLOCK);
        let mut registers = Registers::new();
        for at in 0..fields[0].registers.len() {
            let sources: Registers = fields.iter().map(|field| field.registers[at]).collect();
            if width == BLOCK {
                registers.extend(self.interleave_blocks(&sources, width, unit));
            } else if self.isa == Isa::Avx512 && self.has_permutes(unit) {
                registers.extend(self.deal(&sources, width, unit, unit));
            } else {
                let blocks = self.interleave_blocks(&sources, width, unit);
                registers.extend(self.deal(&blocks, width, BLOCK, 8));
            }
        }
        Packed { registers, width, bytes: fields[0].bytes * fields.len() as u32 }
    }

    /// Takes `run` bytes from each source in turn, by permuting units.
    fn deal(&mut self, sources: &[Value], width: u32, run: u32, unit: u32) -> Registers {
        let count = sources.len() as u32;
        let pick =
            |byte: u32| ((byte / run % count) as usize, (byte / run / count * run + byte % run) / unit);
        let picks: Vec<_> = (0..count * width).step_by(unit as usize).map(pick).collect();
        picks.chunks((width / unit) as usize).map(|picks| self.wide().permute(unit, sources, picks)).collect()
    }

    /// Interleaves the n-th blocks of the sources into the n-th blocks of as many results.
    fn interleave_blocks(&mut self, sources: &[Value], width: u32, unit: u32) -> Registers {
        if sources.len().is_power_of_two() {
            return self.zip_all(sources, width, unit);
        }
        // A source's elements all end at different positions of their blocks, so one shuffle
        // of each serves the three results, which differ only in how they blend them.
        let lanes = BLOCK / unit;
        let arranged = [0, 1, 2].map(|field| {
            let mut pattern = [0; BLOCK as usize];
            for byte in 0..BLOCK {
                pattern[((byte / unit * 3 + field) % lanes * unit + byte % unit) as usize] = byte as u8;
            }
            self.out.shuffle(sources[field as usize], &pattern.repeat((width / BLOCK) as usize))
        });
        let blend = |result: u32| {
            [1, 2].into_iter().fold(arranged[0], |merged, field| {
                let taken = |byte: u32| (result * lanes + byte % BLOCK / unit) % 3 == field;
                self.out.blend(merged, arranged[field as usize], &(0..width).map(taken).collect::<Vec<_>>())
            })
        };
        (0..3).map(blend).collect()
    }
}
