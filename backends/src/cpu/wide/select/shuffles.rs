//! Moves of lanes within and between registers.

use iced_x86::Mnemonic::*;
use smallvec::SmallVec;
use tegula_ir::strip::{Binary, Lane};

use super::{Selector, by_unit};
use crate::cpu::emitter::{Arithmetic, BLOCK, Overflow, Shape, Shuffles, Value, Wide, lane_bytes};
use crate::cpu::wide::code::{Arg, Kind, Size, XMM, YMM};

/// One bit for each flag, the first lowest.
fn bit_set(flags: impl DoubleEndedIterator<Item = bool>) -> u64 {
    flags.rfold(0, |bits, flag| bits << 1 | u64::from(flag))
}

impl Selector {
    /// AVX-512 truncates a register at a time.
    fn narrow_each(&mut self, from: Shape, to: u32, sources: &[Value]) -> Value {
        let mnemonic = match (lane_bytes(from.lane), to) {
            (2, _) => Vpmovwb,
            (4, 1) => Vpmovdb,
            (4, _) => Vpmovdw,
            (_, 1) => Vpmovqb,
            (_, 2) => Vpmovqw,
            _ => Vpmovqd,
        };
        let (size, mut bytes) = (self.size(from), from.lanes * to);
        let narrow = |&source| self.pure(mnemonic, Size::holding(bytes), &[Arg::Use(source, size)]);
        let mut parts: SmallVec<[Value; 8]> = sources.iter().map(narrow).collect();
        while parts.len() > 1 {
            parts = parts.chunks(2).map(|pair| self.concat(Shape::raw(bytes), pair[0], pair[1])).collect();
            bytes *= 2;
        }
        parts[0]
    }

    /// Packs pairs of registers with saturation, each block by itself.
    fn narrow_by_packs(&mut self, from: Shape, to: u32, mut overflow: Overflow, sources: &[Value]) -> Value {
        let (size, mut unit) = (self.size(from), lane_bytes(from.lane));
        let mut parts = SmallVec::<[Value; 8]>::from(sources);
        while unit > to {
            if unit < 8 && overflow == Overflow::Wrap {
                let low = self.literal(size, &(u32::MAX >> (32 - 8 * to)).to_le_bytes()[..unit as usize]);
                parts.iter_mut().for_each(|part| *part = self.binary(from, Binary::And, *part, low));
                overflow = Overflow::Unsigned;
            }
            let unsigned = overflow == Overflow::Unsigned && unit == 2 * to;
            let halve = |pair: &[Value]| {
                let (a, b) = (pair[0], pair[pair.len() - 1]);
                match unit {
                    8 => self.pair_with_imm(Vshufps, size, a, b, 0b10_00_10_00),
                    4 => self.pair(Kind::Pure, if unsigned { Vpackusdw } else { Vpackssdw }, size, a, b),
                    _ => self.pair(Kind::Pure, if unsigned { Vpackuswb } else { Vpacksswb }, size, a, b),
                }
            };
            parts = parts.chunks(2).map(halve).collect();
            unit /= 2;
        }
        let (packed, blocks) = (parts[0], size.bytes() / BLOCK);
        if blocks == 1 {
            return packed;
        }
        // Each block now has a run from every source, and each source's runs must come together.
        let run = from.lanes / blocks * to;
        match (run, blocks) {
            (8, 2) => self.with_imm(Vpermq, YMM, packed, 0b11_01_10_00),
            (2, _) => {
                let high = self.part(Shape::raw(2 * BLOCK), packed, BLOCK / 2, BLOCK / 2);
                let [first, second] = [false, true].map(|half| self.zip(BLOCK, run, half, packed, high));
                if sources.len() > 4 { self.concat(Shape::raw(BLOCK), first, second) } else { first }
            }
            _ => {
                let runs = BLOCK / run;
                let picks: Vec<_> =
                    (0..blocks * runs).map(|at| (0, at % blocks * runs + at / blocks)).collect();
                self.permute(run, &[packed], &picks)
            }
        }
    }

    fn permute_words(&mut self, a: Value, positions: [u32; 8]) -> Value {
        if positions == [0, 1, 2, 3, 4, 5, 6, 7] {
            return a;
        }
        let table = self.table(4, positions);
        self.pair(Kind::Pure, Vpermps, YMM, table, a)
    }

    /// Takes each 32-bit word from the same position of the source that `owners` names for it.
    fn blend_words(&mut self, sources: &[Value], owners: [Option<usize>; 8]) -> Value {
        let mut used = (0..sources.len()).filter(|&source| owners.contains(&Some(source)));
        let first = sources[used.next().expect("a source")];
        used.fold(first, |merged, source| {
            let taken = bit_set(owners.iter().map(|&owner| owner == Some(source)));
            self.pair_with_imm(Vblendps, YMM, merged, sources[source], taken as u32)
        })
    }

    /// A permutation of the eight 32-bit words of AVX2 registers.
    pub(super) fn permute_avx2(&mut self, sources: &[Value], picks: [(usize, u32); 8]) -> Value {
        let is_block =
            |half: &[(usize, u32)]| (0..4).all(|at| half[at] == (half[0].0, half[0].1 / 4 * 4 + at as u32));
        if picks.chunks(4).all(is_block) {
            let (low, high) = (sources[picks[0].0], sources[picks[4].0]);
            return match (picks[0].1 / 4, picks[4].1 / 4) {
                (0, 0) => self.concat(Shape::raw(BLOCK), low, high),
                (0, 1) => self.pair_with_imm(Vblendps, YMM, low, high, 0xf0),
                (first, second) => self.pair_with_imm(Vperm2f128, YMM, low, high, first | (2 + second) << 4),
            };
        }
        let positions = picks.map(|pick| pick.1);
        let mut owners = [None; 8];
        if picks.iter().all(|&(source, position)| *owners[position as usize].get_or_insert(source) == source)
        {
            let blended = self.blend_words(sources, owners);
            return self.permute_words(blended, positions);
        }
        let permuted: SmallVec<[Value; 4]> =
            sources.iter().map(|&source| self.permute_words(source, positions)).collect();
        self.blend_words(&permuted, picks.map(|pick| Some(pick.0)))
    }

    /// Merges the sources one after another, by permutations of two tables.
    pub(super) fn permute_avx512(&mut self, unit: u32, sources: &[Value], picks: &[(usize, u32)]) -> Value {
        let (lanes, size) = (picks.len() as u32, Size::holding(picks.len() as u32 * unit));
        let mut used =
            (0..sources.len()).filter(|&source| picks.iter().any(|pick| pick.0 == source)).peekable();
        let first = sources[used.next().expect("a source")];
        if used.peek().is_none() {
            let table = self.table(unit, picks.iter().map(|pick| pick.1));
            return self.pair(Kind::Pure, by_unit(unit, [Vpermw, Vpermd, Vpermq]), size, table, first);
        }
        used.enumerate().fold(first, |merged, (round, source)| {
            let position = |(at, &(owner, position))| match owner == source {
                true => lanes + position,
                false if round == 0 => position,
                false => at,
            };
            let table = self.table(unit, (0..).zip(picks).map(position));
            let inputs = [Arg::Use(table, size), Arg::Use(sources[source], size)];
            self.update(Kind::Pure, by_unit(unit, [Vpermt2w, Vpermt2d, Vpermt2q]), size, merged, &inputs)
        })
    }
}

impl Shuffles for Selector {
    fn part(&mut self, from: Shape, a: Value, first: u32, lanes: u32) -> Value {
        let (size, unit) = (self.size(from), lane_bytes(from.lane));
        if first == 0 {
            return a;
        }
        if size == Size::Mask {
            return self.with_imm(Kshiftrd, size, a, first);
        }
        if lanes * unit == 2 * BLOCK {
            return self.pure(Vextracti64x4, YMM, &[Arg::Use(a, size), Arg::Imm(1)]);
        }
        let block = match first * unit / BLOCK {
            0 => a,
            number => self.pure(
                self.either(Vextracti128, Vextracti32x4),
                XMM,
                &[Arg::Use(a, size), Arg::Imm(number.into())],
            ),
        };
        match first * unit % BLOCK {
            0 => block,
            bytes => self.with_imm(Vpsrldq, XMM, block, bytes),
        }
    }

    fn concat(&mut self, half: Shape, low: Value, high: Value) -> Value {
        let size = self.size(half);
        if size == Size::Mask {
            // Masks are joined only to fill a register, so each half has at least eight lanes.
            return self.pair(Kind::Pure, if half.lanes == 8 { Kunpckbw } else { Kunpckwd }, size, high, low);
        }
        if half.bytes() < BLOCK {
            return self.zip(BLOCK, half.bytes(), false, low, high);
        }
        let insert = if size == YMM { Vinserti64x4 } else { self.either(Vinserti128, Vinserti32x4) };
        let whole = Size::holding(2 * half.bytes());
        self.pure(insert, whole, &[Arg::Use(low, whole), Arg::Use(high, size), Arg::Imm(1)])
    }

    fn extend(&mut self, from: u32, signed: bool, to: Shape, a: Value) -> Value {
        let mnemonics = match (from, to.lane.int()) {
            (1, Lane::I16) => [Vpmovzxbw, Vpmovsxbw],
            (1, Lane::I32) => [Vpmovzxbd, Vpmovsxbd],
            (1, _) => [Vpmovzxbq, Vpmovsxbq],
            (2, Lane::I32) => [Vpmovzxwd, Vpmovsxwd],
            (2, _) => [Vpmovzxwq, Vpmovsxwq],
            _ => [Vpmovzxdq, Vpmovsxdq],
        };
        self.pure(
            mnemonics[usize::from(signed)],
            self.size(to),
            &[Arg::Use(a, Size::holding(to.lanes * from))],
        )
    }

    fn narrow(&mut self, from: Shape, to: u32, overflow: Overflow, sources: &[Value]) -> Value {
        match overflow {
            Overflow::Wrap if from.lanes == 1 => sources[0],
            Overflow::Wrap if self.is_avx512() => self.narrow_each(from, to, sources),
            _ => self.narrow_by_packs(from, to, overflow, sources),
        }
    }

    fn shuffle(&mut self, a: Value, pattern: &[u8]) -> Value {
        let size = Size::holding(pattern.len() as u32);
        let pattern = self.literal(size, pattern);
        self.pair(Kind::Pure, Vpshufb, size, a, pattern)
    }

    fn zip(&mut self, width: u32, unit: u32, high: bool, a: Value, b: Value) -> Value {
        let mnemonics = match high {
            false => [Vpunpcklbw, Vpunpcklwd, Vpunpckldq, Vpunpcklqdq],
            true => [Vpunpckhbw, Vpunpckhwd, Vpunpckhdq, Vpunpckhqdq],
        };
        self.pair(Kind::Pure, by_unit(unit, mnemonics), Size::holding(width), a, b)
    }

    fn blend(&mut self, a: Value, b: Value, pattern: &[bool]) -> Value {
        let size = Size::holding(pattern.len() as u32);
        if self.is_avx512() {
            let mask = self.literal(Size::Mask, &bit_set(pattern.iter().copied()).to_le_bytes());
            let result = self.pair(Kind::Pure, Vpblendmb, size, a, b);
            self.under_mask(mask, false);
            return result;
        }
        if pattern.chunks(4).all(|word| word == [word[0]; 4]) {
            return self.pair_with_imm(
                Vpblendd,
                size,
                a,
                b,
                bit_set(pattern.iter().copied().step_by(4)) as u32,
            );
        }
        let mask = self.table(1, pattern.iter().map(|&taken| if taken { 0xff } else { 0 }));
        self.pure(Vpblendvb, size, &[a, b, mask].map(|input| Arg::Use(input, size)))
    }
}
