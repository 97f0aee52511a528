//! Arithmetic on vectors. A mask is a vector of all-ones lanes in AVX2, and a `k` register in AVX-512.

use iced_x86::Mnemonic::{self, *};
use tegula_ir::strip::{Binary, Compare, Lane, Shift, Unary};

use super::{Condition, Selector, by_unit};
use crate::cpu::emitter::{Arithmetic, Shape, Value, lane_bytes};
use crate::cpu::wide::code::{Arg, DWORD, Kind, QWORD, Size, XMM};
use crate::cpu::wide::forms;

/// The 132, 213 and 231 forms, by the float's width, the product's sign and the addend's.
static FUSED: [[[[Mnemonic; 3]; 2]; 2]; 2] = [
    [
        [[Vfmadd132ps, Vfmadd213ps, Vfmadd231ps], [Vfmsub132ps, Vfmsub213ps, Vfmsub231ps]],
        [[Vfnmadd132ps, Vfnmadd213ps, Vfnmadd231ps], [Vfnmsub132ps, Vfnmsub213ps, Vfnmsub231ps]],
    ],
    [
        [[Vfmadd132pd, Vfmadd213pd, Vfmadd231pd], [Vfmsub132pd, Vfmsub213pd, Vfmsub231pd]],
        [[Vfnmadd132pd, Vfnmadd213pd, Vfnmadd231pd], [Vfnmsub132pd, Vfnmsub213pd, Vfnmsub231pd]],
    ],
];

impl Selector {
    pub(super) fn size(&self, shape: Shape) -> Size {
        if shape.lane.is_mask() && self.is_avx512() { Size::Mask } else { Size::holding(shape.bytes()) }
    }

    fn bitwise(&mut self, shape: Shape, op: Binary, a: Value, b: Value) -> Value {
        let size = self.size(shape);
        let [and, or, xor, and_not] = match shape.lane {
            _ if size == Size::Mask => [Kandd, Kord, Kxord, Kandnd],
            Lane::F32 => [Vandps, Vorps, Vxorps, Vandnps],
            Lane::F64 => [Vandpd, Vorpd, Vxorpd, Vandnpd],
            Lane::I64 if self.is_avx512() => [Vpandq, Vporq, Vpxorq, Vpandnq],
            _ if self.is_avx512() => [Vpandd, Vpord, Vpxord, Vpandnd],
            _ => [Vpand, Vpor, Vpxor, Vpandn],
        };
        match (op, self.complements.get(&a), self.complements.get(&b)) {
            (Binary::And, _, Some(&b)) => self.pair(Kind::Pure, and_not, size, b, a),
            (Binary::And, Some(&a), _) => self.pair(Kind::Pure, and_not, size, a, b),
            (Binary::And, ..) => self.pair(Kind::Commutative, and, size, a, b),
            (Binary::AndNot, _, Some(&b)) => self.pair(Kind::Commutative, and, size, a, b),
            (Binary::AndNot, ..) => self.pair(Kind::Pure, and_not, size, b, a),
            (Binary::Or, ..) => self.pair(Kind::Commutative, or, size, a, b),
            _ => {
                let result = self.pair(Kind::Commutative, xor, size, a, b);
                if shape.lane.is_mask() && self.is_filled(b, u8::MAX) {
                    self.complements.insert(result, a);
                }
                result
            }
        }
    }

    fn complement(&mut self, shape: Shape, mask: Value) -> Value {
        let ones = self.literal(self.size(shape), &[u8::MAX]);
        self.bitwise(Shape { lane: shape.lane.mask(), ..shape }, Binary::Xor, mask, ones)
    }

    /// From the products of 32-bit halves.
    fn multiply_long(&mut self, size: Size, a: Value, b: Value) -> Value {
        let [a_high, b_high] = [a, b].map(|operand| self.with_imm(Vpsrlq, size, operand, 32));
        let [low, left, right] = [(a, b), (a_high, b), (a, b_high)]
            .map(|(a, b)| self.pair(Kind::Commutative, Vpmuludq, size, a, b));
        let cross = self.pair(Kind::Commutative, Vpaddq, size, left, right);
        let high = self.with_imm(Vpsllq, size, cross, 32);
        self.pair(Kind::Commutative, Vpaddq, size, low, high)
    }

    /// From the long products of the even lanes and of the odd ones.
    fn multiply_high(&mut self, size: Size, multiply: Mnemonic, a: Value, b: Value) -> Value {
        let [a_odd, b_odd] = [a, b].map(|operand| self.with_imm(Vpshufd, size, operand, 0b11_11_01_01));
        let [even, odd] =
            [(a, b), (a_odd, b_odd)].map(|(a, b)| self.pair(Kind::Commutative, multiply, size, a, b));
        let grouped = self.pair_with_imm(Vshufps, size, even, odd, 0b11_01_11_01);
        self.with_imm(Vpshufd, size, grouped, 0b11_01_10_00)
    }

    /// AVX2 compares integers only by `==` and by signed `>`.
    fn compare_integers(&mut self, shape: Shape, op: Compare, a: Value, b: Value) -> Value {
        let (size, unit) = (self.size(shape), lane_bytes(shape.lane));
        let opposite = match op {
            Compare::Eq => {
                return self.pair(
                    Kind::Commutative,
                    by_unit(unit, [Vpcmpeqw, Vpcmpeqd, Vpcmpeqq]),
                    size,
                    a,
                    b,
                );
            }
            Compare::Lt => {
                return self.pair(Kind::Pure, by_unit(unit, [Vpcmpgtw, Vpcmpgtd, Vpcmpgtq]), size, b, a);
            }
            Compare::LeU => {
                let least = self.binary(shape, Binary::MinU, a, b);
                return self.compare_integers(shape, Compare::Eq, least, a);
            }
            Compare::Ne => Compare::Eq,
            Compare::Le => Compare::Lt,
            Compare::LtU => Compare::LeU,
        };
        let fails = self.compare_integers(shape, opposite, b, a);
        self.complement(shape, fails)
    }
}

impl Arithmetic for Selector {
    fn constant(&mut self, shape: Shape, bytes: &[u8]) -> Value {
        self.literal(self.size(shape), bytes)
    }

    fn splat(&mut self, shape: Shape, word: Value) -> Value {
        let (mover, source) = if shape.lane == Lane::I64 { (Vmovq, QWORD) } else { (Vmovd, DWORD) };
        if self.is_avx512() && shape.lanes > 1 {
            let mnemonic = by_unit(lane_bytes(shape.lane), [Vpbroadcastw, Vpbroadcastd, Vpbroadcastq]);
            return self.pure(mnemonic, self.size(shape), &[Arg::Use(word, source)]);
        }
        let low = self.pure(mover, XMM, &[Arg::Use(word, source)]);
        self.broadcast(shape, low)
    }

    fn broadcast(&mut self, shape: Shape, a: Value) -> Value {
        if shape.lanes == 1 {
            return a;
        }
        let mnemonic = by_unit(lane_bytes(shape.lane), [Vpbroadcastw, Vpbroadcastd, Vpbroadcastq]);
        self.pure(mnemonic, self.size(shape), &[Arg::Use(a, XMM)])
    }

    fn extract(&mut self, lane: Lane, a: Value) -> Value {
        if lane == Lane::I64 {
            return self.pure(Vmovq, QWORD, &[Arg::Use(a, XMM)]);
        }
        let low = self.pure(Vmovd, DWORD, &[Arg::Use(a, XMM)]);
        let extend = if lane == Lane::I32 { Movsxd } else { Movsx };
        self.pure(extend, QWORD, &[Arg::Use(low, Size::Word(lane_bytes(lane) as u8))])
    }

    fn any(&mut self, shape: Shape, mask: Value) -> Value {
        let (gather, bits) = if self.is_avx512() { (Kmovd, shape.lanes) } else { (Vpmovmskb, shape.bytes()) };
        let word = self.pure(gather, DWORD, &[Arg::Use(mask, self.size(shape))]);
        let own = Arg::Imm(((u32::MAX >> (32 - bits)) as i32).into());
        self.truth(Condition { compare: Test, args: [Arg::Use(word, DWORD), own], jump: Jne }, Setne)
    }

    fn unary(&mut self, shape: Shape, op: Unary, a: Value) -> Value {
        let (size, unit) = (self.size(shape), lane_bytes(shape.lane));
        let direction = match op {
            Unary::Sqrt => return self.pure(by_unit(unit, [Vsqrtps, Vsqrtpd]), size, &[Arg::Use(a, size)]),
            Unary::Abs => {
                return self.pure(by_unit(unit, [Vpabsw, Vpabsd, Vpabsq]), size, &[Arg::Use(a, size)]);
            }
            Unary::Round => 0,
            Unary::Floor => 1,
            Unary::Ceil => 2,
            Unary::Trunc => 3,
        };
        let round =
            self.either(by_unit(unit, [Vroundps, Vroundpd]), by_unit(unit, [Vrndscaleps, Vrndscalepd]));
        self.with_imm(round, size, a, direction)
    }

    fn binary(&mut self, shape: Shape, op: Binary, a: Value, b: Value) -> Value {
        let (size, unit) = (self.size(shape), lane_bytes(shape.lane));
        let short = |mnemonics: [Mnemonic; 2]| mnemonics[usize::from(unit == 4)];
        let (kind, mnemonic) = match (op, shape.lane.is_float()) {
            (Binary::And | Binary::Or | Binary::Xor | Binary::AndNot, _) => {
                return self.bitwise(shape, op, a, b);
            }
            (Binary::Add, true) => (Kind::Commutative, by_unit(unit, [Vaddps, Vaddpd])),
            (Binary::Sub, true) => (Kind::Pure, by_unit(unit, [Vsubps, Vsubpd])),
            (Binary::Mul, true) => (Kind::Commutative, by_unit(unit, [Vmulps, Vmulpd])),
            (Binary::Div, true) => (Kind::Pure, by_unit(unit, [Vdivps, Vdivpd])),
            // These give their second operand unless the first wins.
            (Binary::Min, true) => return self.pair(Kind::Pure, by_unit(unit, [Vminps, Vminpd]), size, b, a),
            (Binary::Max, true) => return self.pair(Kind::Pure, by_unit(unit, [Vmaxps, Vmaxpd]), size, b, a),
            (Binary::Add, false) => (Kind::Commutative, by_unit(unit, [Vpaddw, Vpaddd, Vpaddq])),
            (Binary::Sub, false) => (Kind::Pure, by_unit(unit, [Vpsubw, Vpsubd, Vpsubq])),
            (Binary::Mul, false) if unit == 8 && !self.is_avx512() => return self.multiply_long(size, a, b),
            (Binary::Mul, false) => (Kind::Commutative, by_unit(unit, [Vpmullw, Vpmulld, Vpmullq])),
            (Binary::Min, false) => (Kind::Commutative, by_unit(unit, [Vpminsw, Vpminsd, Vpminsq])),
            (Binary::Max, false) => (Kind::Commutative, by_unit(unit, [Vpmaxsw, Vpmaxsd, Vpmaxsq])),
            (Binary::MinU, _) => (Kind::Commutative, short([Vpminuw, Vpminud])),
            (Binary::MaxU, _) => (Kind::Commutative, short([Vpmaxuw, Vpmaxud])),
            (Binary::MulHi, _) if unit == 2 => (Kind::Commutative, Vpmulhw),
            (Binary::MulHiU, _) if unit == 2 => (Kind::Commutative, Vpmulhuw),
            (Binary::MulHi, _) => return self.multiply_high(size, Vpmuldq, a, b),
            (Binary::MulHiU, _) => return self.multiply_high(size, Vpmuludq, a, b),
            (Binary::Shift(Shift::Left), _) => (Kind::Pure, by_unit(unit, [Vpsllvw, Vpsllvd, Vpsllvq])),
            (Binary::Shift(Shift::Right), _) => (Kind::Pure, by_unit(unit, [Vpsravw, Vpsravd, Vpsravq])),
            (Binary::Shift(Shift::RightU), _) => (Kind::Pure, by_unit(unit, [Vpsrlvw, Vpsrlvd, Vpsrlvq])),
            (Binary::Div, false) => unreachable!("{op:?} is built from other operations"),
        };
        self.pair(kind, mnemonic, size, a, b)
    }

    fn shift(&mut self, shape: Shape, op: Shift, a: Value, count: u8) -> Value {
        let mnemonics = match op {
            Shift::Left => [Vpsllw, Vpslld, Vpsllq],
            Shift::Right => [Vpsraw, Vpsrad, Vpsraq],
            Shift::RightU => [Vpsrlw, Vpsrld, Vpsrlq],
        };
        self.with_imm(by_unit(lane_bytes(shape.lane), mnemonics), self.size(shape), a, count.into())
    }

    fn fma(&mut self, shape: Shape, operands: [Value; 3], negate: [bool; 2]) -> Value {
        let mnemonics =
            &FUSED[usize::from(shape.lane == Lane::F64)][usize::from(negate[0])][usize::from(negate[1])];
        let size = self.size(shape);
        let inputs = operands.map(|operand| Arg::Use(operand, size));
        let mut inst = forms::inst(self.function.isa, Kind::Fma(mnemonics), mnemonics[0], &inputs);
        let result = self.function.value(size);
        inst.args.insert(0, Arg::Def(result, size));
        self.push(inst);
        result
    }

    fn compare(&mut self, shape: Shape, op: Compare, a: Value, b: Value) -> Value {
        let (size, unit) = (self.size(shape), lane_bytes(shape.lane));
        let mnemonic = match op {
            _ if shape.lane.is_float() => by_unit(unit, [Vcmpps, Vcmppd]),
            _ if !self.is_avx512() => return self.compare_integers(shape, op, a, b),
            Compare::LtU | Compare::LeU => by_unit(unit, [Vpcmpuw, Vpcmpud, Vpcmpuq]),
            _ => by_unit(unit, [Vpcmpw, Vpcmpd, Vpcmpq]),
        };
        // The predicate, and the one for exchanged operands, which lets a constant be read from memory.
        let (predicate, exchanged) = match op {
            Compare::Eq => (0, 0),
            Compare::Ne => (4, 4),
            Compare::Lt | Compare::LtU => (1, if shape.lane.is_float() { 14 } else { 6 }),
            Compare::Le | Compare::LeU => (2, if shape.lane.is_float() { 13 } else { 5 }),
        };
        let (a, b, predicate) =
            if self.function.values[a].home.is_some() { (b, a, exchanged) } else { (a, b, predicate) };
        let result = self.size(Shape { lane: shape.lane.mask(), ..shape });
        self.pure(mnemonic, result, &[Arg::Use(a, size), Arg::Use(b, size), Arg::Imm(predicate)])
    }

    fn select(&mut self, shape: Shape, mask: Value, then: Value, otherwise: Value) -> Value {
        if let Some(&complement) = self.complements.get(&mask) {
            return self.select(shape, complement, otherwise, then);
        }
        let (size, unit) = (self.size(shape), lane_bytes(shape.lane));
        if self.is_avx512() {
            let zeroing = self.is_filled(otherwise, 0);
            let result = match zeroing {
                true => {
                    self.pure(by_unit(unit, [Vmovdqu16, Vmovups, Vmovupd]), size, &[Arg::Use(then, size)])
                }
                false => self.pair(
                    Kind::Pure,
                    by_unit(unit, [Vpblendmw, Vblendmps, Vblendmpd]),
                    size,
                    otherwise,
                    then,
                ),
            };
            self.under_mask(mask, zeroing);
            result
        } else if self.is_filled(otherwise, 0) {
            self.bitwise(shape, Binary::And, then, mask)
        } else if self.is_filled(then, 0) {
            self.bitwise(shape, Binary::AndNot, otherwise, mask)
        } else if self.is_filled(then, u8::MAX) {
            self.bitwise(shape, Binary::Or, otherwise, mask)
        } else {
            let inputs = [otherwise, then, mask].map(|input| Arg::Use(input, size));
            self.pure(by_unit(unit, [Vpblendvb, Vblendvps, Vblendvpd]), size, &inputs)
        }
    }

    fn convert(&mut self, from: Shape, to: Lane, a: Value) -> Value {
        let (input, size) = (Arg::Use(a, self.size(from)), self.size(Shape { lane: to, ..from }));
        let mnemonic = match (from.lane, to) {
            (Lane::F32, Lane::F64) => Vcvtps2pd,
            (Lane::F64, Lane::F32) => Vcvtpd2ps,
            (Lane::I32, _) => by_unit(lane_bytes(to), [Vcvtdq2ps, Vcvtdq2pd]),
            (_, Lane::I32) => by_unit(lane_bytes(from.lane), [Vcvttps2dq, Vcvttpd2dq]),
            (Lane::I64, _) if self.is_avx512() => by_unit(lane_bytes(to), [Vcvtqq2ps, Vcvtqq2pd]),
            _ if self.is_avx512() => by_unit(lane_bytes(from.lane), [Vcvttps2qq, Vcvttpd2qq]),
            (Lane::I64, _) => {
                let word = self.extract(Lane::I64, a);
                return self.pure(
                    by_unit(lane_bytes(to), [Vcvtsi2ss, Vcvtsi2sd]),
                    XMM,
                    &[input, Arg::Use(word, QWORD)],
                );
            }
            _ => {
                let word =
                    self.pure(by_unit(lane_bytes(from.lane), [Vcvttss2si, Vcvttsd2si]), QWORD, &[input]);
                return self.splat(Shape { lane: to, lanes: 1 }, word);
            }
        };
        self.pure(mnemonic, size, &[input])
    }
}
