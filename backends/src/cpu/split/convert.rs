//! Operations that change how many lanes a register holds.

use tegula_ir::strip::{Lane, Mem, Op, Reg, Unary};
use tegula_ir::target::Isa;

use super::load::is_signed;
use super::{Registers, Splitter, Vector};
use crate::cpu::emitter::{Overflow, Place, Shape, Value, lane_bytes};

/// Whether extending a loaded lane gives what loading into the wider lane would.
fn widens_alike(mem: Mem, lane: Lane, signed: bool) -> bool {
    is_signed(mem) == signed || !is_signed(mem) && mem.bytes() < lane_bytes(lane)
}

impl Splitter<'_> {
    /// Splits or joins registers of shape `from`, so that each holds `lanes`.
    pub(super) fn regroup(&mut self, mut from: Shape, registers: &[Value], lanes: u32) -> Registers {
        let mut registers = Registers::from(registers);
        while from.lanes < lanes {
            registers = registers.chunks(2).map(|pair| self.out.concat(from, pair[0], pair[1])).collect();
            from.lanes *= 2;
        }
        let firsts = (0..from.lanes).step_by(lanes as usize);
        let parts = registers.iter().flat_map(|&a| firsts.clone().map(move |first| (a, first)));
        parts.map(|(a, first)| self.out.part(from, a, first, lanes)).collect()
    }

    pub(super) fn part(&mut self, a: &Vector, first: u32, lanes: u32) -> Vector {
        let from = self.piece_of(a);
        let holders = &a.registers[(first / from.lanes) as usize..][..lanes.div_ceil(from.lanes) as usize];
        let part = |&holder| self.out.part(from, holder, first % from.lanes, lanes.min(from.lanes));
        Vector { lane: a.lane, lanes, registers: holders.iter().map(part).collect() }
    }

    /// The conversion of `reg`, by a shorter way than from its registers if there is one.
    pub(super) fn convert_reg(&mut self, reg: Reg, to: Lane, signed: bool) -> Vector {
        let a = self.vector(reg);
        let integers = a.lane == a.lane.int() && to == to.int();
        match self.defs[reg] {
            Some(&Op::Unary(Unary::Round, x)) if (a.lane, to) == (Lane::F32, Lane::I32) => {
                self.round_to_integers(&self.vector(x))
            }
            _ if integers && to.bits() < a.lane.bits() => {
                Vector { lane: to, lanes: a.lanes, registers: self.low_bytes(reg, lane_bytes(to)) }
            }
            Some(Op::Load(access))
                if integers && self.reloadable.contains(&reg) && widens_alike(access.mem, a.lane, signed) =>
            {
                self.load(access, to, a.lanes)
            }
            _ if integers => self.resize(&a, to, signed),
            _ => self.convert(&a, to),
        }
    }

    /// Between integers, or between masks.
    pub(super) fn resize(&mut self, a: &Vector, to: Lane, signed: bool) -> Vector {
        let (from, piece) = (self.piece_of(a), self.piece(to, a.lanes));
        let registers = if to.is_mask() && self.isa == Isa::Avx512 {
            self.regroup(from, &a.registers, piece.lanes)
        } else if to.bits() <= a.lane.bits() {
            self.pack(a, lane_bytes(to), if to.is_mask() { Overflow::Signed } else { Overflow::Wrap })
        } else {
            let parts = self.regroup(from, &a.registers, piece.lanes);
            parts.iter().map(|&part| self.out.extend(lane_bytes(a.lane), signed, piece, part)).collect()
        };
        Vector { lane: to, lanes: a.lanes, registers }
    }

    pub(super) fn convert(&mut self, a: &Vector, to: Lane) -> Vector {
        if a.lane == to || !a.lane.is_float() && !to.is_float() {
            return self.resize(a, to, true);
        }
        if (a.lane == Lane::I64 || to == Lane::I64) && self.isa != Isa::Avx512 && a.lanes > 1 {
            let (inputs, unit) = (self.spill(a), lane_bytes(a.lane));
            return self.lane_by_lane(to, a.lanes, |this, lane, result| {
                let input = this.out.load(unit, Place { index: Some((lane, unit as u8)), ..inputs });
                let output = this.out.convert(Shape { lane: a.lane, lanes: 1 }, to, input);
                this.out.store(lane_bytes(to), result, output);
            });
        }
        self.convert_parts(a, to, |this, from, part| this.out.convert(from, to, part))
    }

    pub(super) fn convert_half(&mut self, a: &Vector, to: Lane) -> Vector {
        self.convert_parts(a, to, |this, from, part| this.wide().convert_half(from, part))
    }

    /// Applies `convert` to as many lanes at a time as fit a register both before and after.
    pub(super) fn convert_parts(
        &mut self,
        a: &Vector,
        to: Lane,
        convert: impl Fn(&mut Self, Shape, Value) -> Value,
    ) -> Vector {
        let (from, piece) = (self.piece_of(a), self.piece(to, a.lanes));
        let lanes = from.lanes.min(piece.lanes);
        let parts = self.regroup(from, &a.registers, lanes);
        let converted: Registers =
            parts.iter().map(|&part| convert(self, Shape { lane: a.lane, lanes }, part)).collect();
        let registers = self.regroup(Shape { lane: to, lanes }, &converted, piece.lanes);
        Vector { lane: to, lanes: a.lanes, registers }
    }
}
