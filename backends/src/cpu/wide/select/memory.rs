//! Loads and stores of vectors.

use iced_x86::Mnemonic::{self, *};
use tegula_ir::strip::{Compare, Lane, Mem, WordOp};

use super::{Selector, by_unit};
use crate::cpu::emitter::{Arithmetic, Memory, Place, Scalars, Shape, Tail, Value, Wide, lane_bytes};
use crate::cpu::wide::code::{Arg, Base, DWORD, Kind, Location, QWORD, Size, XMM};
use crate::cpu::wide::forms;

const MASKED_MOVES: [Mnemonic; 4] = [Vmovdqu8, Vmovdqu16, Vmovups, Vmovupd];

fn mover(bytes: u32) -> Mnemonic {
    match bytes {
        4 => Vmovss,
        8 => Vmovsd,
        _ => Vmovups,
    }
}

impl Selector {
    /// The mask of a tail. It is made in the block that defines the count, and so outside of loops.
    fn tail_mask(&mut self, tail: Tail) -> Value {
        let lanes = tail.width / tail.unit;
        if let Some(count) = self.immediate(tail.count) {
            let count = (count - i64::from(tail.first)).clamp(0, lanes.into()) as u32;
            return match self.is_avx512() {
                true => self.literal(Size::Mask, &((1u128 << count) - 1).to_le_bytes()[..8]),
                false => self.table(
                    4,
                    (0..tail.width).step_by(4).map(|at| if at < count * tail.unit { u32::MAX } else { 0 }),
                ),
            };
        }
        if let Some(&mask) = self.tails.get(&tail) {
            return mask;
        }
        let here = self.current;
        self.current = self.definers[tail.count].expect("an instruction defines the count");
        let exit = if self.current == here { None } else { self.bodies[self.current].pop() };
        let mask = if self.is_avx512() {
            let steps = [(WordOp::Sub, tail.first), (WordOp::Max, 0), (WordOp::Min, lanes)];
            let count = steps.into_iter().skip(if tail.first == 0 { 2 } else { 0 }).fold(
                tail.count,
                |count, (op, by)| {
                    let by = self.word(by.into());
                    self.word_op(op, count, by)
                },
            );
            let ones = self.word(-1);
            let bits = self.pair(Kind::Pure, Bzhi, QWORD, ones, count);
            self.pure(Kmovq, Size::Mask, &[Arg::Use(bits, QWORD)])
        } else {
            let shape = Shape { lane: Lane::I32, lanes: tail.width / 4 };
            let numbers = self.table(4, (0..tail.width).step_by(4).map(|at| tail.first + at / tail.unit));
            let count = self.splat(shape, tail.count);
            self.compare(shape, Compare::Lt, numbers, count)
        };
        self.bodies[self.current].extend(exit);
        self.current = here;
        self.tails.insert(tail, mask);
        mask
    }
}

impl Memory for Selector {
    fn load(&mut self, bytes: u32, place: Place) -> Value {
        if bytes < 4 {
            let word = self.load_word(if bytes == 1 { Mem::U8 } else { Mem::U16 }, place);
            return self.pure(Vmovd, XMM, &[Arg::Use(word, DWORD)]);
        }
        self.define(Kind::Load, mover(bytes), Size::holding(bytes), &[self.memory(place, bytes)])
    }

    fn load_broadcast(&mut self, shape: Shape, place: Place) -> Value {
        let unit = lane_bytes(shape.lane);
        let location = Location { broadcast: true, ..self.location(place, unit) };
        let mnemonic = by_unit(unit, [Vpbroadcastw, Vbroadcastss, Vpbroadcastq]);
        self.define(Kind::Load, mnemonic, self.size(shape), &[Arg::Memory(location)])
    }

    fn load_lane(&mut self, unit: u32, lane: u32, place: Place, into: Value) -> Value {
        let inputs = [Arg::Use(into, XMM), self.memory(place, unit), Arg::Imm(lane.into())];
        self.define(Kind::Read, by_unit(unit, [Vpinsrb, Vpinsrw, Vpinsrd, Vpinsrq]), XMM, &inputs)
    }

    fn store(&mut self, bytes: u32, place: Place, a: Value) {
        if bytes < 4 {
            return self.store_lane(bytes, 0, place, a);
        }
        self.emit(Kind::Write, mover(bytes), &[self.memory(place, bytes), Arg::Use(a, Size::holding(bytes))]);
    }

    fn store_lane(&mut self, unit: u32, lane: u32, place: Place, a: Value) {
        let args = [self.memory(place, unit), Arg::Use(a, XMM), Arg::Imm(lane.into())];
        self.emit(Kind::Write, by_unit(unit, [Vpextrb, Vpextrw, Vpextrd, Vpextrq]), &args);
    }
}

impl Wide for Selector {
    fn round_to_integers(&mut self, from: Shape, a: Value) -> Value {
        self.pure(Vcvtps2dq, self.size(from), &[Arg::Use(a, self.size(from))])
    }

    fn convert_half(&mut self, from: Shape, a: Value) -> Value {
        let [halves, singles] = [2, 4].map(|unit| Size::holding(from.lanes * unit));
        match from.lane {
            Lane::F32 => self.pure(Vcvtps2ph, halves, &[Arg::Use(a, singles), Arg::Imm(0)]),
            _ => self.pure(Vcvtph2ps, singles, &[Arg::Use(a, halves)]),
        }
    }

    fn permute(&mut self, unit: u32, sources: &[Value], picks: &[(usize, u32)]) -> Value {
        if self.is_avx512() {
            return self.permute_avx512(unit, sources, picks);
        }
        let words = unit / 4;
        let pick = |at: usize| {
            let (source, position) = picks[at / words as usize];
            (source, position * words + at as u32 % words)
        };
        self.permute_avx2(sources, std::array::from_fn(pick))
    }

    fn load_tail(&mut self, tail: Tail, place: Place) -> Value {
        let (mask, size, memory) =
            (self.tail_mask(tail), Size::holding(tail.width), self.memory(place, tail.width));
        if !self.is_avx512() {
            return self.define(Kind::Read, Vpmaskmovd, size, &[Arg::Use(mask, size), memory]);
        }
        let result = self.define(Kind::Read, by_unit(tail.unit, MASKED_MOVES), size, &[memory]);
        self.under_mask(mask, true);
        result
    }

    fn store_tail(&mut self, tail: Tail, place: Place, a: Value) {
        let (mask, size, memory) =
            (self.tail_mask(tail), Size::holding(tail.width), self.memory(place, tail.width));
        if !self.is_avx512() {
            return self.emit(Kind::Write, Vpmaskmovd, &[memory, Arg::Use(mask, size), Arg::Use(a, size)]);
        }
        self.emit(Kind::Write, by_unit(tail.unit, MASKED_MOVES), &[memory, Arg::Use(a, size)]);
        self.under_mask(mask, false);
    }

    fn store_streaming(&mut self, bytes: u32, place: Place, a: Value) {
        self.emit(Kind::Write, Vmovntps, &[self.memory(place, bytes), Arg::Use(a, Size::holding(bytes))]);
    }

    fn gather(&mut self, unit: u32, lanes: u32, base: Value, index: Value) -> Value {
        let size = Size::holding(lanes * unit);
        let mask_size = if self.is_avx512() { Size::Mask } else { size };
        let (result, mask) = (self.function.value(size), self.function.value(mask_size));
        let index = Some((index, Size::holding(lanes * 4), unit as u8));
        let elements = Location { index, ..Location::new(Base::Value(base), 0, unit) };
        let args = [Arg::EarlyDef(result, size), Arg::Memory(elements), Arg::EarlyDef(mask, mask_size)];
        // AVX-512 does not count the mask as an operand.
        let named = &args[..if self.is_avx512() { 2 } else { 3 }];
        let mut inst =
            forms::inst(self.function.isa, Kind::Gather, by_unit(unit, [Vgatherdps, Vgatherdpd]), named);
        inst.args = args[..].into();
        self.push(inst);
        result
    }
}
