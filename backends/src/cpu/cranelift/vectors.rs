//! Vector arithmetic and shuffles in Cranelift's IR.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{InstBuilder, Type, types};
use tegula_ir::strip::{Binary, Compare, Lane, Shift, Unary};
use tegula_ir::target::Isa;

use super::Translator;
use crate::cpu::emitter::{Arithmetic, BLOCK, Overflow, Shape, Shuffles, Value, lane_bytes};

pub fn integers(bytes: u32) -> Type {
    [types::I8X16, types::I16X8, types::I32X4, types::I64X2][bytes.ilog2() as usize]
}

pub fn vector_type(lane: Lane) -> Type {
    match lane {
        Lane::F32 => types::F32X4,
        Lane::F64 => types::F64X2,
        _ => integers(lane_bytes(lane)),
    }
}

impl Translator<'_> {
    fn literal(&mut self, ty: Type, bytes: &[u8]) -> Value {
        let constant =
            self.builder.func.dfg.constants.insert(bytes.repeat(BLOCK as usize / bytes.len()).into());
        self.builder.ins().vconst(ty, constant)
    }

    /// Byte `at` of the result is byte `pick(at)` of `a` followed by `b`.
    fn pick_bytes(&mut self, a: Value, b: Value, pick: impl Fn(u32) -> u32) -> Value {
        let [a, b] = [a, b].map(|operand| self.cast(types::I8X16, operand));
        let pattern: Vec<u8> = (0..BLOCK).map(|at| pick(at) as u8).collect();
        let pattern = self.builder.func.dfg.immediates.push(pattern.into());
        self.builder.ins().shuffle(a, b, pattern)
    }

    /// `fmin` and `fmax` treat NaN otherwise, and are slow. On x86 this pattern is one instruction.
    fn float_extreme(&mut self, ty: Type, op: Binary, a: Value, b: Value) -> Value {
        let (low, high) = if op == Binary::Min { (b, a) } else { (a, b) };
        let take = self.builder.ins().fcmp(FloatCC::LessThan, low, high);
        let take = self.cast(ty, take);
        self.builder.ins().bitselect(take, b, a)
    }
}

impl Arithmetic for Translator<'_> {
    fn constant(&mut self, shape: Shape, bytes: &[u8]) -> Value {
        self.literal(vector_type(shape.lane), bytes)
    }

    fn splat(&mut self, shape: Shape, word: Value) -> Value {
        let ty = vector_type(shape.lane);
        let low =
            if shape.lane == Lane::I64 { word } else { self.builder.ins().ireduce(ty.lane_type(), word) };
        self.builder.ins().splat(ty, low)
    }

    fn broadcast(&mut self, shape: Shape, a: Value) -> Value {
        self.pick_bytes(a, a, |at| at % lane_bytes(shape.lane))
    }

    fn extract(&mut self, lane: Lane, a: Value) -> Value {
        let a = self.cast(vector_type(lane), a);
        let scalar = self.builder.ins().extractlane(a, 0);
        if lane == Lane::I64 { scalar } else { self.builder.ins().sextend(types::I64, scalar) }
    }

    fn any(&mut self, shape: Shape, mask: Value) -> Value {
        let own =
            if shape.bytes() < BLOCK { self.pick_bytes(mask, mask, |at| at % shape.bytes()) } else { mask };
        let own = self.cast(types::I32X4, own);
        let any = self.builder.ins().vany_true(own);
        self.builder.ins().uextend(types::I64, any)
    }

    fn unary(&mut self, shape: Shape, op: Unary, a: Value) -> Value {
        let a = self.cast(vector_type(shape.lane), a);
        let ins = self.builder.ins();
        match op {
            Unary::Sqrt => ins.sqrt(a),
            Unary::Floor => ins.floor(a),
            Unary::Ceil => ins.ceil(a),
            Unary::Round => ins.nearest(a),
            Unary::Trunc => ins.trunc(a),
            Unary::Abs => ins.iabs(a),
        }
    }

    fn binary(&mut self, shape: Shape, op: Binary, a: Value, b: Value) -> Value {
        let ty = vector_type(shape.lane);
        let [a, b] = [a, b].map(|operand| self.cast(ty, operand));
        if shape.lane.is_float() && matches!(op, Binary::Min | Binary::Max) {
            return self.float_extreme(ty, op, a, b);
        }
        let ins = self.builder.ins();
        match (op, shape.lane.is_float()) {
            (Binary::Add, true) => ins.fadd(a, b),
            (Binary::Sub, true) => ins.fsub(a, b),
            (Binary::Mul, true) => ins.fmul(a, b),
            (Binary::Div, true) => ins.fdiv(a, b),
            (Binary::Add, false) => ins.iadd(a, b),
            (Binary::Sub, false) => ins.isub(a, b),
            (Binary::Mul, false) => ins.imul(a, b),
            (Binary::Min, _) => ins.smin(a, b),
            (Binary::Max, _) => ins.smax(a, b),
            (Binary::MinU, _) => ins.umin(a, b),
            (Binary::MaxU, _) => ins.umax(a, b),
            (Binary::And, _) => ins.band(a, b),
            (Binary::Or, _) => ins.bor(a, b),
            (Binary::Xor, _) => ins.bxor(a, b),
            (Binary::AndNot, _) => ins.band_not(a, b),
            (Binary::Div | Binary::MulHi | Binary::MulHiU | Binary::Shift(_), _) => {
                unreachable!("{op:?} is built from other operations")
            }
        }
    }

    fn shift(&mut self, shape: Shape, op: Shift, a: Value, count: u8) -> Value {
        let a = self.cast(vector_type(shape.lane), a);
        let count = self.builder.ins().iconst(types::I32, i64::from(count));
        match op {
            Shift::Left => self.builder.ins().ishl(a, count),
            Shift::Right => self.builder.ins().sshr(a, count),
            Shift::RightU => self.builder.ins().ushr(a, count),
        }
    }

    fn fma(&mut self, shape: Shape, operands: [Value; 3], negate: [bool; 2]) -> Value {
        let [a, b, c] = operands.map(|operand| self.cast(vector_type(shape.lane), operand));
        let [a, c] = [(a, negate[0]), (c, negate[1])]
            .map(|(operand, negate)| if negate { self.builder.ins().fneg(operand) } else { operand });
        self.builder.ins().fma(a, b, c)
    }

    fn compare(&mut self, shape: Shape, op: Compare, a: Value, b: Value) -> Value {
        let [a, b] = [a, b].map(|operand| self.cast(vector_type(shape.lane), operand));
        let (float, int) = match op {
            Compare::Eq => (FloatCC::Equal, IntCC::Equal),
            Compare::Ne => (FloatCC::NotEqual, IntCC::NotEqual),
            Compare::Lt => (FloatCC::LessThan, IntCC::SignedLessThan),
            Compare::Le => (FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual),
            Compare::LtU => (FloatCC::LessThan, IntCC::UnsignedLessThan),
            Compare::LeU => (FloatCC::LessThanOrEqual, IntCC::UnsignedLessThanOrEqual),
        };
        let ins = self.builder.ins();
        if shape.lane.is_float() { ins.fcmp(float, a, b) } else { ins.icmp(int, a, b) }
    }

    fn select(&mut self, shape: Shape, mask: Value, then: Value, otherwise: Value) -> Value {
        let ty = vector_type(shape.lane.int());
        let [mask, a, b] = [mask, then, otherwise].map(|operand| self.cast(ty, operand));
        self.builder.ins().bitselect(mask, a, b)
    }

    fn convert(&mut self, from: Shape, to: Lane, a: Value) -> Value {
        let (a, ty) = (self.cast(vector_type(from.lane), a), vector_type(to));
        let builder = &mut self.builder;
        match (from.lane, to) {
            (Lane::F32, Lane::F64) => builder.ins().fvpromote_low(a),
            (Lane::F64, Lane::F32) => builder.ins().fvdemote(a),
            (Lane::I32, Lane::F32) => builder.ins().fcvt_from_sint(ty, a),
            (Lane::I32, Lane::F64) => {
                let wide = builder.ins().swiden_low(a);
                builder.ins().fcvt_from_sint(ty, wide)
            }
            (Lane::F32, Lane::I32) if self.isa != Isa::Aarch64 => builder.ins().x86_cvtt2dq(ty, a),
            (Lane::F32, Lane::I32) => builder.ins().fcvt_to_sint_sat(ty, a),
            (Lane::F64, Lane::I32) => {
                let wide = builder.ins().fcvt_to_sint_sat(types::I64X2, a);
                let zero = self.literal(types::I64X2, &[0]);
                self.builder.ins().snarrow(wide, zero)
            }
            _ => {
                let scalar = builder.ins().extractlane(a, 0);
                let converted = match to {
                    Lane::I64 => builder.ins().fcvt_to_sint_sat(types::I64, scalar),
                    _ => builder.ins().fcvt_from_sint(ty.lane_type(), scalar),
                };
                builder.ins().scalar_to_vector(ty, converted)
            }
        }
    }
}

impl Shuffles for Translator<'_> {
    fn part(&mut self, from: Shape, a: Value, first: u32, lanes: u32) -> Value {
        let (start, bytes) = (first * lane_bytes(from.lane), lanes * lane_bytes(from.lane));
        if first == 0 { a } else { self.pick_bytes(a, a, |at| start + at % bytes) }
    }

    fn concat(&mut self, half: Shape, low: Value, high: Value) -> Value {
        self.zip(BLOCK, half.bytes(), false, low, high)
    }

    fn extend(&mut self, from: u32, signed: bool, to: Shape, a: Value) -> Value {
        let a = self.cast(integers(from), a);
        (from.ilog2()..lane_bytes(to.lane).ilog2()).fold(a, |a, _| {
            if signed { self.builder.ins().swiden_low(a) } else { self.builder.ins().uwiden_low(a) }
        })
    }

    fn narrow(&mut self, from: Shape, to: u32, overflow: Overflow, sources: &[Value]) -> Value {
        let (mut unit, mut sources) = (lane_bytes(from.lane), sources.to_vec());
        while unit > to {
            unit /= 2;
            let halve = |pair: &[Value]| {
                let [a, b] =
                    [pair[0], pair[pair.len() - 1]].map(|source| self.cast(integers(2 * unit), source));
                match overflow {
                    _ if overflow == Overflow::Wrap || unit == 4 => {
                        self.pick_bytes(a, b, |at| 2 * at - at % unit)
                    }
                    Overflow::Unsigned if unit == to => self.builder.ins().unarrow(a, b),
                    _ => self.builder.ins().snarrow(a, b),
                }
            };
            sources = sources.chunks(2).map(halve).collect();
        }
        sources[0]
    }

    fn shuffle(&mut self, a: Value, pattern: &[u8]) -> Value {
        let (a, pattern) = (self.cast(types::I8X16, a), self.literal(types::I8X16, pattern));
        let ins = self.builder.ins();
        if self.isa == Isa::Aarch64 { ins.swizzle(a, pattern) } else { ins.x86_pshufb(a, pattern) }
    }

    fn zip(&mut self, _: u32, unit: u32, high: bool, a: Value, b: Value) -> Value {
        let half = u32::from(high) * BLOCK / 2;
        self.pick_bytes(a, b, |at| at / unit % 2 * BLOCK + half + at / unit / 2 * unit + at % unit)
    }

    fn blend(&mut self, a: Value, b: Value, pattern: &[bool]) -> Value {
        let bytes: Vec<u8> = pattern.iter().map(|&taken| if taken { u8::MAX } else { 0 }).collect();
        let mask = self.literal(types::I16X8, &bytes);
        self.select(Shape::raw(BLOCK), mask, b, a)
    }
}
