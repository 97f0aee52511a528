//! Operations that treat every lane alike.

use smallvec::smallvec;
use tegula_ir::strip::{Binary, Compare, Lane, Mem, Shift, Unary, WordOp};
use tegula_ir::target::Isa;

use super::{Registers, Splitter, Vector};
use crate::cpu::emitter::{Emitter, Place, Value, lane_bytes};

impl Splitter<'_> {
    /// Applies `emit` to each register of the operands, once for a run of equal ones.
    pub(super) fn each<const N: usize>(
        &mut self,
        lane: Lane,
        operands: [&Vector; N],
        mut emit: impl FnMut(&mut dyn Emitter, [Value; N]) -> Value,
    ) -> Vector {
        let inputs = |at: usize| operands.map(|operand| operand.registers[at]);
        let mut registers = Registers::new();
        for at in 0..operands[0].registers.len() {
            let repeated = at > 0 && inputs(at) == inputs(at - 1);
            registers.push(if repeated { registers[at - 1] } else { emit(self.out, inputs(at)) });
        }
        Vector { lane, lanes: operands[0].lanes, registers }
    }

    /// A vector all of whose registers are this one.
    pub(super) fn repeat(&self, lane: Lane, lanes: u32, register: Value) -> Vector {
        let count = lanes / self.piece(lane, lanes).lanes;
        Vector { lane, lanes, registers: smallvec![register; count as usize] }
    }

    pub(super) fn constant(&mut self, lane: Lane, lanes: u32, bits: i64) -> Vector {
        let bits = if lane.is_mask() { -i64::from(bits != 0) } else { bits };
        let bytes = &bits.to_le_bytes()[..lane_bytes(lane) as usize];
        let register = self.out.constant(self.piece(lane, lanes), bytes);
        self.repeat(lane, lanes, register)
    }

    pub(super) fn iota(&mut self, lane: Lane, lanes: u32) -> Vector {
        let shape = self.piece(lane, lanes);
        let lane_of =
            |number: u32| u64::from(number).to_le_bytes().into_iter().take(lane_bytes(lane) as usize);
        let bytes: Vec<u8> = (0..lanes).flat_map(lane_of).collect();
        let registers = bytes.chunks(shape.bytes() as usize).map(|bytes| self.out.constant(shape, bytes));
        Vector { lane, lanes, registers: registers.collect() }
    }

    pub(super) fn unary(&mut self, op: Unary, a: &Vector) -> Vector {
        if (op, a.lane, self.isa) == (Unary::Abs, Lane::I64, Isa::Avx2) {
            let zero = self.constant(a.lane, a.lanes, 0);
            let negated = self.binary(Binary::Sub, &zero, a);
            return self.binary(Binary::Max, a, &negated);
        }
        let shape = self.piece_of(a);
        self.each(a.lane, [a], |out, [a]| out.unary(shape, op, a))
    }

    pub(super) fn compare(&mut self, op: Compare, a: &Vector, b: &Vector) -> Vector {
        let shape = self.piece_of(a);
        self.each(a.lane.mask(), [a, b], |out, [a, b]| out.compare(shape, op, a, b))
    }

    pub(super) fn select(&mut self, mask: &Vector, then: &Vector, otherwise: &Vector) -> Vector {
        let shape = self.piece_of(then);
        self.each(then.lane, [mask, then, otherwise], |out, [mask, a, b]| out.select(shape, mask, a, b))
    }

    pub(super) fn shift(&mut self, op: Shift, a: &Vector, count: u8) -> Vector {
        if (op, a.lane, self.isa) == (Shift::Right, Lane::I64, Isa::Avx2) {
            let shifted = self.shift(Shift::RightU, a, count);
            let sign = self.constant(a.lane, a.lanes, 1 << (63 - count));
            return self.spread_sign(&shifted, &sign);
        }
        let shape = self.piece_of(a);
        self.each(a.lane, [a], |out, [a]| out.shift(shape, op, a, count))
    }

    /// Copies the bit of `a` at which `sign` is set into the zeros above it.
    fn spread_sign(&mut self, a: &Vector, sign: &Vector) -> Vector {
        let flipped = self.binary(Binary::Xor, a, sign);
        self.binary(Binary::Sub, &flipped, sign)
    }

    pub(super) fn binary(&mut self, op: Binary, a: &Vector, b: &Vector) -> Vector {
        use Isa::{Aarch64, Avx2, Sse42};
        match (op, a.lane, self.isa) {
            (Binary::Div, Lane::I64, _) => self.divide_lanes(a, b),
            (Binary::Min | Binary::Max, Lane::I64, Avx2 | Sse42 | Aarch64) => {
                let (low, high) = if op == Binary::Min { (b, a) } else { (a, b) };
                let take = self.compare(Compare::Lt, low, high);
                self.select(&take, b, a)
            }
            (Binary::MulHi | Binary::MulHiU, _, Sse42 | Aarch64) => {
                let wider = if a.lane == Lane::I16 { Lane::I32 } else { Lane::I64 };
                let [x, y] = [a, b].map(|operand| self.resize(operand, wider, op == Binary::MulHi));
                let product = self.binary(Binary::Mul, &x, &y);
                let high = self.shift(Shift::RightU, &product, a.lane.bits() as u8);
                self.convert(&high, a.lane)
            }
            (Binary::Shift(shift), _, Sse42 | Aarch64) => self.shift_bit_by_bit(shift, a, b),
            (Binary::Shift(shift), Lane::I16, Avx2) => {
                let [x, y] = [a, b].map(|operand| self.resize(operand, Lane::I32, shift == Shift::Right));
                let shifted = self.binary(op, &x, &y);
                self.convert(&shifted, a.lane)
            }
            (Binary::Shift(Shift::Right), Lane::I64, Avx2) => {
                let sign = self.constant(a.lane, a.lanes, i64::MIN);
                let [shifted, sign] = [a, &sign].map(|x| self.binary(Binary::Shift(Shift::RightU), x, b));
                self.spread_sign(&shifted, &sign)
            }
            _ => {
                let shape = self.piece_of(a);
                self.each(a.lane, [a, b], |out, [a, b]| out.binary(shape, op, a, b))
            }
        }
    }

    fn shift_bit_by_bit(&mut self, op: Shift, a: &Vector, counts: &Vector) -> Vector {
        (0..a.lane.bits().ilog2()).fold(a.clone(), |a, bit| {
            let step = self.constant(a.lane, a.lanes, 1 << bit);
            let set = self.binary(Binary::And, counts, &step);
            let take = self.compare(Compare::Eq, &set, &step);
            let shifted = self.shift(op, &a, 1 << bit);
            self.select(&take, &shifted, &a)
        })
    }

    /// Divides the magnitudes of `I64` lanes as words, which cannot trap.
    fn divide_lanes(&mut self, a: &Vector, b: &Vector) -> Vector {
        let [dividends, divisors] = [a, b].map(|operand| {
            let magnitudes = self.unary(Unary::Abs, operand);
            self.spill(&magnitudes)
        });
        let magnitudes = self.lane_by_lane(Lane::I64, a.lanes, |this, lane, result| {
            let [x, y] = [dividends, divisors]
                .map(|place| this.out.load_word(Mem::I64, Place { index: Some((lane, 8)), ..place }));
            let is_zero = this.word_imm(WordOp::Eq, y, 0);
            let y = this.out.word_op(WordOp::Or, y, is_zero);
            let quotient = this.out.word_op(WordOp::Div, x, y);
            this.out.store_word(8, result, quotient);
        });
        let signs = self.binary(Binary::Xor, a, b);
        let negative = self.shift(Shift::Right, &signs, 63);
        self.spread_sign(&magnitudes, &negative)
    }

    /// A vector from a loop, whose `body` is given each lane's number and a place to store it in.
    pub(super) fn lane_by_lane(
        &mut self,
        lane: Lane,
        lanes: u32,
        body: impl FnOnce(&mut Self, Value, Place),
    ) -> Vector {
        let (unit, bytes) = (lane_bytes(lane), self.piece(lane, lanes).bytes());
        let results = self.temporary(unit * lanes);
        let (start, end) = (self.word(0), self.word(lanes.into()));
        self.count(start, end, 1, |this, at| {
            body(this, at, Place { index: Some((at, unit as u8)), ..results })
        });
        let offsets = (0..unit * lanes).step_by(bytes as usize);
        Vector { lane, lanes, registers: offsets.map(|at| self.out.load(bytes, results.plus(at))).collect() }
    }
}
