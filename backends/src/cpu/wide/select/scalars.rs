//! Words and control flow.

use iced_x86::Mnemonic::{self, *};
use tegula_ir::strip::{Mem, WordOp};

use super::{Condition, Selector};
use crate::cpu::emitter::{Block, BlockKind, Place, Scalars, Shape, Value};
use crate::cpu::wide::code::{Arg, DWORD, Home, Inst, Kind, QWORD, RAX, RDX, Size};

impl Selector {
    fn short_immediate(&self, word: Value) -> Option<i32> {
        self.immediate(word).and_then(|value| i32::try_from(value).ok())
    }

    /// A second operand: an immediate if it can be.
    fn operand(&self, word: Value) -> Arg {
        self.short_immediate(word).map_or(Arg::Use(word, QWORD), |value| Arg::Imm(value.into()))
    }

    /// The word, 0 or 1, that says whether a condition holds.
    pub(super) fn truth(&mut self, condition: Condition, set: Mnemonic) -> Value {
        self.emit(Kind::SetsFlags, condition.compare, &condition.args);
        let byte = self.define(Kind::ReadsFlags, set, Size::Word(1), &[]);
        let word = self.pure(Movzx, DWORD, &[Arg::Use(byte, Size::Word(1))]);
        self.conditions.insert(word, condition);
        word
    }

    fn add(&mut self, a: Value, b: Value) -> Value {
        let indexed = |base, index| Place { base, index: Some(index), offset: 0 };
        self.address(match (self.short_immediate(b), self.multiples.get(&a), self.multiples.get(&b)) {
            (Some(offset), ..) => Place::at(a).plus(offset),
            (_, _, Some(&multiple)) => indexed(a, multiple),
            (_, Some(&multiple), _) => indexed(b, multiple),
            _ => indexed(a, (b, 1)),
        })
    }

    /// `mul` or `div`, with these inputs in their registers. Gives `rax` and `rdx`.
    fn double_width(&mut self, mnemonic: Mnemonic, b: Value, inputs: &[Arg]) -> [Value; 2] {
        let results = [QWORD; 2].map(|size| self.function.value(size));
        let outputs = [Arg::FixedDef(results[0], RAX), Arg::FixedDef(results[1], RDX)];
        self.emit(Kind::Pure, mnemonic, &[&[Arg::Use(b, QWORD)], inputs, &outputs].concat());
        results
    }
}

impl Scalars for Selector {
    fn word(&mut self, value: i64) -> Value {
        self.homed(Home::Immediate(value), QWORD)
    }

    fn word_op(&mut self, op: WordOp, a: Value, b: Value) -> Value {
        let (first, second) = (Arg::Use(a, QWORD), self.operand(b));
        match op {
            WordOp::Add => self.add(a, b),
            WordOp::Sub => match self.short_immediate(b).and_then(i32::checked_neg) {
                Some(offset) => self.address(Place::at(a).plus(offset)),
                None => self.update(Kind::Pure, Sub, QWORD, a, &[second]),
            },
            WordOp::Mul => match second {
                Arg::Imm(factor @ (2 | 4 | 8)) => {
                    let count = self.word(factor.ilog2().into());
                    self.word_op(WordOp::Shl, a, count)
                }
                Arg::Imm(_) => self.pure(Imul, QWORD, &[first, second]),
                _ => self.update(Kind::Commutative, Imul, QWORD, a, &[second]),
            },
            WordOp::Div => {
                let zero = self.word(0);
                self.double_width(Div, b, &[Arg::FixedUse(a, RAX), Arg::FixedUse(zero, RDX)])[0]
            }
            WordOp::Min | WordOp::Max => {
                self.emit(Kind::SetsFlags, Cmp, &[first, second]);
                let take = if op == WordOp::Min { Cmovg } else { Cmovl };
                self.update(Kind::ReadsFlags, take, QWORD, a, &[Arg::Use(b, QWORD)])
            }
            WordOp::And => {
                let result = self.update(Kind::Commutative, And, QWORD, a, &[second]);
                self.conditions.insert(result, Condition { compare: Test, args: [first, second], jump: Jne });
                result
            }
            WordOp::Or => self.update(Kind::Commutative, Or, QWORD, a, &[second]),
            WordOp::Xor => self.update(Kind::Commutative, Xor, QWORD, a, &[second]),
            WordOp::Shl | WordOp::Sar => {
                let (by_immediate, by_register) = if op == WordOp::Shl { (Shl, Shlx) } else { (Sar, Sarx) };
                let Some(count) = self.immediate(b) else {
                    return self.pair(Kind::Pure, by_register, QWORD, a, b);
                };
                let result = self.update(Kind::Pure, by_immediate, QWORD, a, &[Arg::Imm(count & 63)]);
                if op == WordOp::Shl && (1..=3).contains(&count) {
                    self.multiples.insert(result, (a, 1 << count));
                }
                result
            }
            WordOp::Lt if self.short_immediate(a).is_some() => self.truth(
                Condition { compare: Cmp, args: [Arg::Use(b, QWORD), self.operand(a)], jump: Jg },
                Setg,
            ),
            WordOp::Lt => self.truth(Condition { compare: Cmp, args: [first, second], jump: Jl }, Setl),
            WordOp::Eq => self.truth(Condition { compare: Cmp, args: [first, second], jump: Je }, Sete),
        }
    }

    fn mul_high(&mut self, a: Value, b: Value) -> Value {
        self.double_width(Mul, a, &[Arg::FixedUse(b, RAX)])[1]
    }

    fn address(&mut self, place: Place) -> Value {
        if place == Place::at(place.base) && place.base != self.stack {
            return place.base;
        }
        self.pure(Lea, QWORD, &[self.memory(place, 0)])
    }

    fn load_word(&mut self, mem: Mem, place: Place) -> Value {
        let (kind, mnemonic, size) = match mem {
            Mem::I8 | Mem::I16 => (Kind::Read, Movsx, QWORD),
            Mem::U8 | Mem::U16 => (Kind::Read, Movzx, DWORD),
            Mem::I32 => (Kind::Read, Movsxd, QWORD),
            Mem::U32 | Mem::F32 => (Kind::Load, Mov, DWORD),
            Mem::I64 | Mem::F64 => (Kind::Load, Mov, QWORD),
        };
        self.define(kind, mnemonic, size, &[self.memory(place, mem.bytes())])
    }

    fn store_word(&mut self, bytes: u32, place: Place, word: Value) {
        self.emit(Kind::Write, Mov, &[self.memory(place, bytes), Arg::Use(word, Size::Word(bytes as u8))]);
    }

    fn stack(&mut self, bytes: u32) -> Value {
        self.function.stack_bytes = self.function.stack_bytes.max(bytes);
        self.stack
    }

    fn prefetch(&mut self, place: Place, level: u8) {
        self.emit(Kind::Hint, if level == 1 { Prefetcht0 } else { Prefetcht1 }, &[self.memory(place, 0)]);
    }

    fn fence(&mut self) {
        self.emit(Kind::Write, Sfence, &[]);
    }

    fn call(&mut self, _: u32, _: Value) {
        unreachable!("strips call nothing")
    }

    fn block(&mut self, kind: BlockKind) -> Block {
        self.function.blocks.push(kind)
    }

    fn block_param(&mut self, block: Block, shape: Option<Shape>) -> Value {
        let param = self.function.value(shape.map_or(QWORD, |shape| self.size(shape)));
        self.params[block].push(param);
        param
    }

    fn enter(&mut self, block: Block) {
        self.current = block;
        self.order.push(block);
        let params =
            self.params[block].iter().map(|&param| Arg::Def(param, self.function.values[param].size));
        self.push(Inst::pseudo(Kind::Label(block), params));
    }

    fn jump(&mut self, to: Block, args: &[Value]) {
        let args = args.iter().map(|&arg| Arg::Use(arg, self.function.values[arg].size));
        self.push(Inst::pseudo(Kind::Jump(to), args));
    }

    fn branch(&mut self, condition: Value, then: Block, otherwise: Block) {
        let nonzero = Condition { compare: Test, args: [Arg::Use(condition, QWORD); 2], jump: Jne };
        let Condition { compare, args, jump } = self.conditions.get(&condition).copied().unwrap_or(nonzero);
        self.emit(Kind::Branch { jump, then, otherwise }, compare, &args);
    }
}
