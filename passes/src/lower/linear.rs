//! Sums of multiples of words, kept apart until they are needed so that loops share their parts.

use smallvec::{SmallVec, smallvec};
use tegula_ir::size::Size;
use tegula_ir::strip::{Address, Binary, Builder, Lane, Mem, Op, Reg, Type, WordOp};

/// An offset beyond this goes in a register.
const LONGEST_OFFSET: i64 = 1 << 29;

/// In lane `k`, the constant plus the terms plus `k * lane`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Linear {
    pub constant: i64,
    pub terms: SmallVec<[(Reg, i64); 3]>,
    pub lane: i64,
}

impl Linear {
    pub fn of(b: &Builder, word: Reg) -> Linear {
        match b.as_const(word) {
            Some(constant) => Linear::default().plus(constant),
            None => Linear { constant: 0, terms: smallvec![(word, 1)], lane: 0 },
        }
    }

    /// A size, given the address of the dims' values.
    pub fn size(b: &mut Builder, sizes: Reg, size: &Size) -> Linear {
        let value = |&(dim, k): &(tegula_ir::size::DimId, i64)| {
            (b.op(Type::Word, Op::LoadWord(Mem::I64, Address::new(sizes, 8 * dim.as_u32() as i32))), k)
        };
        Linear { constant: size.constant, terms: size.terms.iter().map(value).collect(), lane: 0 }
    }

    pub fn as_const(&self) -> Option<i64> {
        (self.terms.is_empty() && self.lane == 0).then_some(self.constant)
    }

    pub fn plus(mut self, constant: i64) -> Linear {
        self.constant = self.constant.wrapping_add(constant);
        self
    }

    /// `self + other * times`.
    pub fn add(mut self, other: &Linear, times: i64) -> Linear {
        self.lane = self.lane.wrapping_add(other.lane.wrapping_mul(times));
        for &(word, k) in &other.terms {
            match self.terms.iter_mut().find(|term| term.0 == word) {
                Some(term) => term.1 = term.1.wrapping_add(k.wrapping_mul(times)),
                None => self.terms.push((word, k.wrapping_mul(times))),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        self.plus(other.constant.wrapping_mul(times))
    }

    pub fn times(&self, factor: i64) -> Linear {
        Linear::default().add(self, factor)
    }

    /// The quotient, rounded down, and the remainder, if that is the same in every lane.
    pub fn divided(&self, b: &mut Builder, by: i64) -> Option<(Linear, Linear)> {
        if self.lane % by != 0 {
            return None;
        }
        let (mut whole, terms): (SmallVec<[_; 3]>, _) =
            self.terms.iter().copied().partition(|term| term.1 % by == 0);
        whole.iter_mut().for_each(|term| term.1 /= by);
        let rest = Linear { constant: self.constant, terms, lane: 0 };
        let word = rest.word(b);
        let part = b.word_imm(WordOp::Div, word, by);
        let part = Linear::of(b, part);
        Some((Linear { constant: 0, terms: whole, lane: self.lane / by }.add(&part, 1), rest.add(&part, -by)))
    }

    /// The product of two sums that are the same in every lane.
    pub fn product(&self, b: &mut Builder, other: &Linear) -> Linear {
        match (self.as_const(), other.as_const()) {
            (_, Some(factor)) => self.times(factor),
            (Some(factor), _) => other.times(factor),
            _ => {
                let (x, y) = (self.word(b), other.word(b));
                let product = b.word_op(WordOp::Mul, x, y);
                Linear::of(b, product)
            }
        }
    }

    /// Lane 0's value. The terms of outer loops are added first, so that their sum leaves the inner ones.
    pub fn word(&self, b: &mut Builder) -> Reg {
        let mut terms = self.terms.clone();
        terms.sort_by_key(|&(word, _)| (b.depth(word), word));
        let sum = terms.into_iter().fold(b.word(0), |sum, (word, k)| {
            let (op, k) = if k < 0 && k != i64::MIN { (WordOp::Sub, -k) } else { (WordOp::Add, k) };
            let term = b.word_imm(WordOp::Mul, word, k);
            b.word_op(op, sum, term)
        });
        b.word_imm(WordOp::Add, sum, self.constant)
    }

    pub fn vector(&self, b: &mut Builder, lane: Lane, lanes: u16) -> Reg {
        let ty = Type::Vector(lane, lanes);
        let first = if self.terms.is_empty() {
            b.constant(lane, lanes, self.constant)
        } else {
            let word = self.word(b);
            b.op(ty, Op::Splat(word))
        };
        if self.lane == 0 || lanes == 1 {
            return first;
        }
        let (iota, step) = (b.op(ty, Op::Iota), b.constant(lane, lanes, self.lane));
        let steps = if self.lane == 1 { iota } else { b.binary(Binary::Mul, iota, step) };
        b.binary(Binary::Add, first, steps)
    }

    /// Lane 0's value as an address, with the term of the innermost loop as its index.
    pub fn address(&self, b: &mut Builder) -> Address {
        let mut rest = self.clone();
        let offset =
            if rest.constant.abs() < LONGEST_OFFSET { std::mem::take(&mut rest.constant) } else { 0 };
        let innermost = rest.terms.iter().map(|term| b.depth(term.0)).max().unwrap_or(0);
        let (inner, outer): (SmallVec<_>, SmallVec<_>) =
            rest.terms.iter().copied().partition(|term| b.depth(term.0) == innermost);
        let index = match inner[..] {
            _ if outer.is_empty() => return Address::new(rest.word(b), offset as i32),
            [(word, scale @ (1 | 2 | 4 | 8))] => (word, scale as u8),
            _ => (Linear { constant: 0, terms: inner, lane: 0 }.word(b), 1),
        };
        Address { base: Linear { terms: outer, ..rest }.word(b), index: Some(index), offset: offset as i32 }
    }
}
