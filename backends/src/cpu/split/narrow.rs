//! Narrowing, which looks back past the masks, conversions and clamps that a pack makes needless.

use tegula_ir::strip::{Binary, Compare, Lane, Mem, Op, Reg, Shift, Unary};

use super::{Registers, Splitter, Vector};
use crate::cpu::emitter::{Overflow, lane_bytes};

/// What saturating to so many bytes clamps to.
fn limits(unit: u32, overflow: Overflow) -> (i64, i64) {
    let half = 1 << (8 * unit - 1);
    if overflow == Overflow::Signed { (-half, half - 1) } else { (0, 2 * half - 1) }
}

fn saturation(mem: Mem) -> Overflow {
    if matches!(mem, Mem::I8 | Mem::I16) { Overflow::Signed } else { Overflow::Unsigned }
}

impl Splitter<'_> {
    /// `x` and the bits of `c`, if `reg` is `op(x, c)` for a constant `c`.
    fn with_constant(&self, reg: Reg, op: Binary) -> Option<(Reg, i64)> {
        let &Op::Binary(found, a, b) = self.defs[reg]? else { return None };
        let &Op::Const(bits) = self.defs[b].filter(|_| found == op)? else { return None };
        let spare = 64 - self.vector(reg).lane.bits();
        Some((a, bits << spare >> spare))
    }

    /// `x`, if `reg` is `x` clamped to just these limits.
    fn clamped(&self, reg: Reg, (low, high): (i64, i64)) -> Option<Reg> {
        let bounded = |reg, (op, bound)| {
            self.with_constant(reg, op).filter(|found| found.1 == bound).map(|found| found.0)
        };
        let (lower, upper) = ((Binary::Max, low), (Binary::Min, high));
        [(lower, upper), (upper, lower)]
            .into_iter()
            .find_map(|(outer, inner)| bounded(bounded(reg, outer)?, inner))
    }

    /// An earlier integer vector that has the same low `unit` bytes in each lane.
    fn same_low_bytes(&self, reg: Reg, unit: u32) -> Option<Reg> {
        let lane = self.vector(reg).lane;
        match *self.defs[reg]? {
            Op::Convert(a) | Op::ConvertU(a) => {
                let from = self.vector(a).lane;
                (from == from.int() && lane_bytes(from) >= unit).then_some(a)
            }
            Op::Shift(Shift::Right, raised, count) if u32::from(count) <= lane.bits() - 8 * unit => {
                let &Op::Shift(Shift::Left, a, same) = self.defs[raised]? else { return None };
                (same == count).then_some(a)
            }
            _ => self
                .with_constant(reg, Binary::And)
                .filter(|found| found.1.trailing_ones() >= 8 * unit)
                .map(|found| found.0),
        }
    }

    /// The low `unit` bytes of each lane of `reg`, packed into as few registers as hold them.
    pub(super) fn low_bytes(&mut self, mut reg: Reg, unit: u32) -> Registers {
        if lane_bytes(self.vector(reg).lane) == unit {
            return self.values[reg].clone();
        }
        while let Some(earlier) = self.same_low_bytes(reg, unit) {
            reg = earlier;
        }
        let vector = self.vector(reg);
        if let Some(&Op::Saturate { mem, a, round }) = self.defs[reg]
            && mem.bytes() == unit
        {
            let integers = self.before_saturation(mem, a, round);
            return self.pack(&integers, unit, saturation(mem));
        }
        for overflow in [Overflow::Unsigned, Overflow::Signed] {
            if vector.lane != Lane::I64
                && unit < lane_bytes(vector.lane)
                && let Some(unclamped) = self.clamped(reg, limits(unit, overflow))
            {
                return self.pack(&self.vector(unclamped), unit, overflow);
            }
        }
        self.pack(&vector, unit, Overflow::Wrap)
    }

    pub(super) fn pack(&mut self, a: &Vector, unit: u32, overflow: Overflow) -> Registers {
        let (from, ratio) = (self.piece_of(a), lane_bytes(a.lane) / unit);
        if ratio == 1 {
            return a.registers.clone();
        }
        a.registers
            .chunks(ratio as usize)
            .map(|sources| self.out.narrow(from, unit, overflow, sources))
            .collect()
    }

    /// `I32` lanes that saturate to what the floats in `reg` do.
    fn before_saturation(&mut self, mem: Mem, mut reg: Reg, round: bool) -> Vector {
        let (low, high) = limits(mem.bytes(), saturation(mem));
        let bits = |limit: i64| i64::from((limit as f32).to_bits() as i32);
        reg = self.clamped(reg, (bits(low), bits(high))).unwrap_or(reg);
        let mut a = self.vector(reg);
        // On x86, a NaN and whatever is out of range convert to the lowest integer.
        if low < 0 {
            let (ordered, zero) = (self.compare(Compare::Eq, &a, &a), self.constant(a.lane, a.lanes, 0));
            a = self.select(&ordered, &a, &zero);
        }
        let highest = self.constant(a.lane, a.lanes, bits(high));
        let a = self.binary(Binary::Min, &a, &highest);
        if round { self.round_to_integers(&a) } else { self.convert(&a, Lane::I32) }
    }

    /// From `F32` to the nearest `I32`.
    pub(super) fn round_to_integers(&mut self, a: &Vector) -> Vector {
        if self.out.wide().is_none() {
            let rounded = self.unary(Unary::Round, a);
            return self.convert(&rounded, Lane::I32);
        }
        self.convert_parts(a, Lane::I32, |this, from, part| this.wide().round_to_integers(from, part))
    }

    pub(super) fn saturate(&mut self, mem: Mem, a: Reg, round: bool) -> Vector {
        let integers = self.before_saturation(mem, a, round);
        let overflow = if mem == Mem::U16 { Overflow::Unsigned } else { Overflow::Signed };
        let mut result =
            Vector { lane: Lane::I16, lanes: integers.lanes, registers: self.pack(&integers, 2, overflow) };
        if mem.bytes() == 1 {
            let lowest = self.constant(Lane::I16, result.lanes, limits(1, saturation(mem)).0);
            result = self.binary(Binary::Max, &result, &lowest);
        }
        result
    }
}
