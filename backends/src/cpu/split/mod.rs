//! Walks a routine for an emitter, splitting long vectors into registers and building what the ISA
//! lacks from what it has.

mod arithmetic;
mod convert;
mod load;
mod narrow;
mod store;
mod transpose;

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};
use tegula_ir::strip::{
    self, Access, Address, Binary, If, Inst, Lane, Loop, Mem, Op, Reg, Routine, Stride, Type, WordOp,
};
use tegula_ir::target::Isa;

use super::emitter::{Block, BlockKind, Emitter, Place, Shape, Value, Wide, lane_bytes};

type Registers = SmallVec<[Value; 4]>;

/// A vector of the strip IR, in as many registers as it fills.
#[derive(Clone)]
struct Vector {
    lane: Lane,
    lanes: u32,
    registers: Registers,
}

/// How a routine receives its parameters.
pub enum Parameters<'a> {
    Direct(&'a [Value]),
    /// As consecutive words at this address.
    InMemory(Value),
}

/// `for (counter = start; counter < end; counter += step)`, with values carried from round to round.
struct Rounds<'a> {
    start: Value,
    end: Value,
    step: i64,
    kind: BlockKind,
    inits: &'a [Value],
    shapes: &'a [Option<Shape>],
}

struct Splitter<'a> {
    out: &'a mut dyn Emitter,
    isa: Isa,
    routine: &'a Routine,
    values: SecondaryMap<Reg, Registers>,
    defs: SecondaryMap<Reg, Option<&'a Op>>,
    /// The plain loads of this block since its last store, which can be made again into wider lanes.
    reloadable: FxHashSet<Reg>,
    constants: FxHashMap<Value, i64>,
    /// Words that are another plus a positive constant: a loop between the two always runs.
    advanced: FxHashMap<Value, Value>,
    /// The stack memory that the current instruction has taken.
    stack_bytes: u32,
}

/// Emits the body of `routine` into the current block, and leaves its last block open.
pub fn split(out: &mut dyn Emitter, isa: Isa, routine: &Routine, parameters: Parameters) {
    let mut values = SecondaryMap::new();
    for (at, &param) in routine.params.iter().enumerate() {
        values[param] = smallvec![match parameters {
            Parameters::Direct(words) => words[at],
            Parameters::InMemory(base) => out.load_word(Mem::I64, Place::at(base).plus(8 * at as i64)),
        }];
    }
    let (defs, reloadable, constants, advanced) = Default::default();
    Splitter { out, isa, routine, values, defs, reloadable, constants, advanced, stack_bytes: 0 }
        .block(&routine.body);
}

impl<'a> Splitter<'a> {
    fn register_bytes(&self) -> u32 {
        self.isa.vector_bits() / 8
    }

    /// What each register of a vector holds.
    fn piece(&self, lane: Lane, lanes: u32) -> Shape {
        Shape { lane, lanes: lanes.min(self.register_bytes() / lane_bytes(lane)) }
    }

    fn piece_of(&self, a: &Vector) -> Shape {
        self.piece(a.lane, a.lanes)
    }

    fn wide(&mut self) -> &mut dyn Wide {
        self.out.wide().expect("the ISA is a wide one")
    }

    fn scalar(&self, reg: Reg) -> Value {
        self.values[reg][0]
    }

    fn vector(&self, reg: Reg) -> Vector {
        let Type::Vector(lane, lanes) = self.routine.types[reg] else { unreachable!("{reg} is a word") };
        Vector { lane, lanes: lanes.into(), registers: self.values[reg].clone() }
    }

    fn place(&self, address: Address) -> Place {
        let index = address.index.map(|(index, scale)| (self.scalar(index), scale));
        Place { base: self.scalar(address.base), index, offset: address.offset }
    }

    /// Stack memory that lasts for the current instruction.
    fn temporary(&mut self, bytes: u32) -> Place {
        let offset = self.stack_bytes;
        self.stack_bytes += bytes.next_multiple_of(self.register_bytes());
        Place::at(self.out.stack(self.stack_bytes)).plus(offset)
    }

    /// Stores the registers of `a` on the stack.
    fn spill(&mut self, a: &Vector) -> Place {
        let bytes = self.piece_of(a).bytes();
        let place = self.temporary(bytes * a.registers.len() as u32);
        for (at, &register) in (0..).zip(&a.registers) {
            self.out.store(bytes, place.plus(at * bytes), register);
        }
        place
    }

    fn word(&mut self, value: i64) -> Value {
        let word = self.out.word(value);
        self.constants.insert(word, value);
        word
    }

    fn word_imm(&mut self, op: WordOp, a: Value, b: i64) -> Value {
        match (op, self.constants.get(&a)) {
            (_, Some(&a)) => self.word(op.apply(a, b)),
            (WordOp::Mul, None) if b == 1 => a,
            _ => {
                let b = self.word(b);
                self.out.word_op(op, a, b)
            }
        }
    }

    /// Complementing a negative dividend, and then the quotient, makes an unsigned division round down.
    fn divide_words(&mut self, a: Value, b: Value) -> Value {
        let divisor = self.constants.get(&b).map(|&divisor| divisor.max(1) as u64);
        if let Some(divisor) = divisor.filter(|divisor| divisor.is_power_of_two()) {
            return self.word_imm(WordOp::Sar, a, divisor.ilog2().into());
        }
        let sign = self.word_imm(WordOp::Sar, a, 63);
        let magnitude = self.out.word_op(WordOp::Xor, a, sign);
        let quotient = if let Some(divisor) = divisor {
            // The reciprocal, rounded up to 64 bits, is exact for dividends of 63.
            let shift = divisor.ilog2();
            let reciprocal = self.word(((1u128 << (64 + shift)) / u128::from(divisor) + 1) as i64);
            let high = self.out.mul_high(magnitude, reciprocal);
            self.word_imm(WordOp::Sar, high, shift.into())
        } else {
            let divisor = self.word_imm(WordOp::Max, b, 1);
            self.out.word_op(WordOp::Div, magnitude, divisor)
        };
        self.out.word_op(WordOp::Xor, quotient, sign)
    }

    /// Emits a block and gives the registers of its results.
    fn block(&mut self, block: &'a strip::Block) -> Vec<Value> {
        self.reloadable.clear();
        for inst in &block.insts {
            self.stack_bytes = 0;
            match inst {
                Inst::Def(reg, op) => {
                    self.defs[*reg] = Some(op);
                    if let Op::Load(Access { stride: Stride::Const(-4..=4), count: None, .. }) = op {
                        self.reloadable.insert(*reg);
                    }
                    self.values[*reg] = match self.routine.types[*reg] {
                        Type::Word => smallvec![self.word_def(op)],
                        Type::Vector(lane, lanes) => self.vector_def(op, lane, lanes.into()).registers,
                    }
                }
                Inst::Store(store) => {
                    self.reloadable.clear();
                    self.store(store);
                }
                Inst::Prefetch(address, level) => self.out.prefetch(self.place(*address), *level),
                Inst::Fence => self.out.fence(),
                Inst::Loop(each) => self.strip_loop(each),
                Inst::If(branch) => self.strip_if(branch),
                Inst::Call(strip, args) => self.call(*strip, args),
            }
        }
        self.reloadable.clear();
        self.flatten(&block.results)
    }

    fn word_def(&mut self, op: &Op) -> Value {
        match *op {
            Op::Const(value) => self.word(value),
            Op::Word(WordOp::Div, a, b) => self.divide_words(self.scalar(a), self.scalar(b)),
            Op::Word(op, a, b) => {
                let (a, b) = (self.scalar(a), self.scalar(b));
                let result = self.out.word_op(op, a, b);
                if op == WordOp::Add && self.constants.get(&b).is_some_and(|&b| b > 0) {
                    self.advanced.insert(result, a);
                }
                result
            }
            Op::LoadWord(mem, address) => self.out.load_word(mem, self.place(address)),
            Op::Extract(a) => self.out.extract(self.vector(a).lane, self.scalar(a)),
            Op::Any(mask) => {
                let mask = self.vector(mask);
                let shape = self.piece_of(&mask);
                let merge = |a, &b| self.out.binary(shape, Binary::Or, a, b);
                let merged = mask.registers[1..].iter().fold(mask.registers[0], merge);
                self.out.any(shape, merged)
            }
            _ => unreachable!("{op:?} gives a vector"),
        }
    }

    fn vector_def(&mut self, op: &Op, lane: Lane, lanes: u32) -> Vector {
        let shape = self.piece(lane, lanes);
        match *op {
            Op::Const(bits) => self.constant(lane, lanes, bits),
            Op::Iota => self.iota(lane, lanes),
            Op::Splat(word) => match self.constants.get(&self.scalar(word)) {
                Some(&bits) => self.constant(lane, lanes, bits),
                None => {
                    let register = self.out.splat(shape, self.scalar(word));
                    self.repeat(lane, lanes, register)
                }
            },
            Op::Broadcast(a) => {
                let register = self.out.broadcast(shape, self.scalar(a));
                self.repeat(lane, lanes, register)
            }
            Op::Part(a, number) => self.part(&self.vector(a), u32::from(number) * lanes, lanes),
            Op::Load(access) => self.load(&access, lane, lanes),
            Op::Columns(access) => self.load_columns(&access, lane, lanes),
            Op::Gather { mem, base, index } => self.gather(mem, self.scalar(base), &self.vector(index), lane),
            Op::Unary(op, a) => self.unary(op, &self.vector(a)),
            Op::Binary(op, a, b) => self.binary(op, &self.vector(a), &self.vector(b)),
            Op::Shift(op, a, count) => self.shift(op, &self.vector(a), count),
            Op::Fma { a, b, c, negate_product, negate_addend } => {
                let operands = [a, b, c].map(|reg| self.vector(reg));
                self.each(lane, operands.each_ref(), |out, registers| {
                    out.fma(shape, registers, [negate_product, negate_addend])
                })
            }
            Op::Compare(op, a, b) => self.compare(op, &self.vector(a), &self.vector(b)),
            Op::Select(mask, a, b) => self.select(&self.vector(mask), &self.vector(a), &self.vector(b)),
            Op::Convert(a) => self.convert_reg(a, lane, true),
            Op::ConvertU(a) => self.convert_reg(a, lane, false),
            Op::Saturate { mem, a, round } => self.saturate(mem, a, round),
            Op::ConvertHalf(a) => self.convert_half(&self.vector(a), lane),
            Op::Bitcast(a) => Vector { lane, ..self.vector(a) },
            Op::Word(..) | Op::LoadWord(..) | Op::Extract(_) | Op::Any(_) => {
                unreachable!("{op:?} gives a word")
            }
        }
    }

    fn call(&mut self, strip: u32, args: &[Reg]) {
        let place = self.temporary(8 * args.len() as u32);
        for (at, &arg) in (0..).zip(args) {
            self.out.store_word(8, place.plus(8 * at), self.scalar(arg));
        }
        let arguments = self.out.address(place);
        self.out.call(strip, arguments);
    }

    fn flatten(&self, regs: &[Reg]) -> Vec<Value> {
        regs.iter().flat_map(|&reg| self.values[reg].iter().copied()).collect()
    }

    /// What each register of `reg` holds, and how many there are.
    fn layout(&self, reg: Reg) -> (Option<Shape>, usize) {
        let Type::Vector(lane, lanes) = self.routine.types[reg] else { return (None, 1) };
        let piece = self.piece(lane, lanes.into());
        (Some(piece), usize::from(lanes) / piece.lanes as usize)
    }

    fn shapes(&self, regs: &[Reg]) -> Vec<Option<Shape>> {
        let layouts = regs.iter().map(|&reg| self.layout(reg));
        layouts.flat_map(|(shape, count)| std::iter::repeat_n(shape, count)).collect()
    }

    fn bind(&mut self, regs: &[Reg], mut values: &[Value]) {
        for &reg in regs {
            let (own, rest) = values.split_at(self.layout(reg).1);
            (self.values[reg], values) = (own.into(), rest);
        }
    }

    fn block_params(&mut self, block: Block, shapes: &[Option<Shape>]) -> Vec<Value> {
        shapes.iter().map(|&shape| self.out.block_param(block, shape)).collect()
    }

    fn strip_if(&mut self, branch: &'a If) {
        let [then, otherwise, join] = [BlockKind::Plain; 3].map(|kind| self.out.block(kind));
        let results = self.block_params(join, &self.shapes(&branch.results));
        self.out.branch(self.scalar(branch.condition), then, otherwise);
        for (block, arm) in [(then, &branch.then), (otherwise, &branch.otherwise)] {
            self.out.enter(block);
            let values = self.block(arm);
            self.out.jump(join, &values);
        }
        self.out.enter(join);
        self.bind(&branch.results, &results);
    }

    fn strip_loop(&mut self, each: &'a Loop) {
        let rounds = Rounds {
            start: self.scalar(each.start),
            end: self.scalar(each.end),
            step: each.step.into(),
            kind: BlockKind::Loop,
            inits: &self.flatten(&each.inits),
            shapes: &self.shapes(&each.inits),
        };
        let results = self.rounds(rounds, |this, counter, params| {
            this.values[each.counter] = smallvec![counter];
            this.bind(&each.params, params);
            (this.block(&each.body), each.proceed.map(|proceed| this.scalar(proceed)))
        });
        self.bind(&each.results, &results);
    }

    /// Emits a loop that tests at its bottom. `body` gives the next values, and perhaps a word that
    /// ends the loop when it is zero.
    fn rounds(
        &mut self,
        rounds: Rounds,
        body: impl FnOnce(&mut Self, Value, &[Value]) -> (Vec<Value>, Option<Value>),
    ) -> Vec<Value> {
        let Rounds { start, end, step, kind, inits, shapes } = rounds;
        let (head, exit) = (self.out.block(kind), self.out.block(BlockKind::Plain));
        let counter = self.out.block_param(head, None);
        let (params, results) = (self.block_params(head, shapes), self.block_params(exit, shapes));

        let known = self.constants.get(&start).zip(self.constants.get(&end));
        if known.is_none_or(|(start, end)| start >= end) && self.advanced.get(&end) != Some(&start) {
            let (run, skip) = (self.out.block(BlockKind::Plain), self.out.block(BlockKind::Cold));
            let runs = self.out.word_op(WordOp::Lt, start, end);
            self.out.branch(runs, run, skip);
            self.out.enter(skip);
            self.out.jump(exit, inits);
            self.out.enter(run);
        }
        self.out.jump(head, &[&[start], inits].concat());

        self.out.enter(head);
        let (next, proceed) = body(self, counter, &params);
        let mut leaving: SmallVec<[Block; 2]> = SmallVec::new();
        let mut leave_unless = |out: &mut dyn Emitter, condition| {
            let [stay, leave] = [BlockKind::Plain; 2].map(|kind| out.block(kind));
            out.branch(condition, stay, leave);
            out.enter(stay);
            leaving.push(leave);
        };
        if let Some(proceed) = proceed {
            leave_unless(self.out, proceed);
        }
        let following = self.word_imm(WordOp::Add, counter, step);
        let more = self.out.word_op(WordOp::Lt, following, end);
        leave_unless(self.out, more);
        self.out.jump(head, &[&[following], &next[..]].concat());

        for &leave in leaving.iter().rev() {
            self.out.enter(leave);
            self.out.jump(exit, &next);
        }
        self.out.enter(exit);
        results
    }

    /// A small loop of our own, within one instruction of the routine.
    fn count(&mut self, start: Value, end: Value, step: u32, body: impl FnOnce(&mut Self, Value)) {
        let rounds =
            Rounds { start, end, step: step.into(), kind: BlockKind::Plain, inits: &[], shapes: &[] };
        self.rounds(rounds, |this, counter, _| {
            body(this, counter);
            (Vec::new(), None)
        });
    }
}
