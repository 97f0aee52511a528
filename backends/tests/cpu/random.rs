//! Random strips in which every value is defined, and every access has a buffer that just holds it.

use fastrand::Rng;
use tegula_ir::strip::{
    Access, Address, Binary, Builder, Compare, Inst, Lane, Mem, Op, Program, Reg, Routine, Shift, Store,
    Stride, Type, Unary, WordOp,
};
use tegula_ir::target::Isa;

use crate::case::{Buffer, Case};

const INTEGERS: [Lane; 3] = [Lane::I16, Lane::I32, Lane::I64];
const NUMBERS: [Lane; 5] = [Lane::I16, Lane::I32, Lane::I64, Lane::F32, Lane::F64];
const MASKS: [Lane; 3] = [Lane::M16, Lane::M32, Lane::M64];
const SHIFTS: [Shift; 3] = [Shift::Left, Shift::Right, Shift::RightU];

pub struct Generator {
    rng: Rng,
    pub b: Builder,
    /// The strip's first parameter, which points to the buffers' addresses.
    table: Reg,
    /// The values of its other parameters.
    args: Vec<i64>,
    buffers: Vec<Buffer>,
    /// The values that are in scope.
    pool: Vec<Reg>,
    lanes: u16,
}

/// A nest that calls one strip, with the table of buffers and then `args`.
fn nest(isa: Isa, args: &[i64]) -> Routine {
    let mut b = Builder::new(isa);
    let [table, sizes, _, first, end] = [(); 5].map(|()| b.param());
    let tiles = b.begin_loop(first, end, 1, &[], false);
    let load = |at| b.op(Type::Word, Op::LoadWord(Mem::I64, Address::new(sizes, 8 * at as i32)));
    let args = [table].into_iter().chain((0..args.len()).map(load)).collect();
    b.inst(Inst::Call(0, args));
    b.end_loop(tiles, &[]);
    b.inst(Inst::Fence);
    b.finish()
}

impl Generator {
    pub fn new(isa: Isa, seed: u64, lanes: u16) -> Generator {
        let mut b = Builder::new(isa);
        let table = b.param();
        Generator {
            rng: Rng::with_seed(seed),
            b,
            table,
            args: Vec::new(),
            buffers: Vec::new(),
            pool: Vec::new(),
            lanes,
        }
    }

    pub fn finish(self, name: String) -> Case {
        let program = Program { nest: nest(self.b.isa, &self.args), strips: vec![self.b.finish()] };
        Case { name, program, buffers: self.buffers, sizes: self.args, scratch_bytes: 0, tiles: 1 }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(..100) < percent
    }

    fn integer(&mut self, bits: u32) -> i64 {
        let lowest = i64::MIN >> (64 - bits);
        match self.rng.u32(..6) {
            0 => self.pick(&[0, 1, -1, lowest, !lowest, lowest + 1]),
            1 => self.rng.i64(-9..10),
            2 => self.rng.i64(..) >> self.rng.u32(64 - bits..64),
            _ => self.rng.i64(..) >> (64 - bits),
        }
    }

    /// The bits of a number, which is never subnormal.
    fn bits(&mut self, float: bool, bits: u32) -> i64 {
        if !float {
            return self.integer(bits);
        }
        let value = match self.rng.u32(..8) {
            0 => self.pick(&[0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 1.0]),
            1 | 2 => f64::from(self.rng.i32(-9..10)) / 2.0,
            3 => (self.rng.f64() - 0.5) * 2f64.powi(self.rng.i32(-20..64)),
            _ => (self.rng.f64() - 0.5) * 100.0,
        };
        // Bochs 2.7 rounds a tie between two `f16` away from zero, where a CPU takes the even one.
        let single = (value as f32).to_bits();
        let is_tie = self.b.isa == Isa::Avx512 && single & 0x1fff == 0x1000;
        if bits == 32 { (single | u32::from(is_tie)).into() } else { value.to_bits() as i64 }
    }

    /// A word with this value, which the emitter may or may not be able to see.
    pub fn known(&mut self, value: i64) -> Reg {
        if self.chance(30) {
            return self.b.word(value);
        }
        self.args.push(value);
        self.b.param()
    }

    /// The address of a new buffer with these bytes.
    pub fn buffer_of(&mut self, bytes: Vec<u8>, written: Option<Mem>) -> Reg {
        let slot = Address::new(self.table, 8 * self.buffers.len() as i32);
        self.buffers.push(Buffer { bytes, written });
        let load = Op::LoadWord(Mem::I64, slot);
        if self.chance(50) { self.b.op(Type::Word, load) } else { self.b.pinned(Type::Word, load) }
    }

    /// The address of a new buffer of random elements.
    pub fn buffer(&mut self, mem: Mem, elements: usize, written: bool) -> Reg {
        let (float, unit) = (matches!(mem, Mem::F32 | Mem::F64), mem.bytes());
        let element = |_| self.bits(float, 8 * unit).to_le_bytes().into_iter().take(unit as usize);
        let bytes = (0..elements).flat_map(element).collect();
        self.buffer_of(bytes, written.then_some(mem))
    }

    /// `base + offset`, in any form.
    fn address(&mut self, base: Reg, offset: i32) -> Address {
        if self.chance(60) {
            return Address::new(base, offset);
        }
        let (index, scale) = (self.rng.i32(-300..300), self.pick(&[1, 2, 4, 8]));
        Address {
            base,
            index: Some((self.known(index.into()), scale)),
            offset: offset - index * i32::from(scale),
        }
    }

    fn mem(&mut self, lane: Lane) -> Mem {
        use Mem::*;
        match lane {
            Lane::F32 => F32,
            Lane::F64 => F64,
            _ => self.pick(&[I8, U8, I16, U16, I32, U32, I64, I64][..2 * lane.bits().ilog2() as usize - 4]),
        }
    }

    fn access(&mut self, lane: Lane, lanes: u16, stride: i32, fields: i32, written: bool) -> Access {
        let mem = self.mem(lane);
        let count = self.chance(25).then(|| self.rng.i32(1..=lanes.into()));
        let reach = (count.unwrap_or(lanes.into()) - 1) * stride;
        let base = self.buffer(mem, (reach.abs() + fields) as usize, written);
        Access {
            mem,
            address: self.address(base, (-reach).max(0) * mem.bytes() as i32),
            stride: if self.chance(12) {
                Stride::Word(self.known(stride.into()))
            } else {
                Stride::Const(stride)
            },
            count: count.map(|count| self.known(count.into())),
        }
    }

    fn load_with(&mut self, lane: Lane, access: Access, lanes: u16) -> Reg {
        let loaded = self.b.pinned(Type::Vector(lane, lanes), Op::Load(access));
        let Some(count) = access.count else { return loaded };
        let [numbers, count] =
            [Op::Iota, Op::Splat(count)].map(|op| self.b.op(Type::Vector(Lane::I16, lanes), op));
        let (inside, zero) = (self.b.compare(Compare::Lt, numbers, count), self.b.constant(lane, lanes, 0));
        self.b.select(inside, loaded, zero)
    }

    fn load(&mut self, lane: Lane, lanes: u16) -> Reg {
        let stride =
            if self.chance(40) { 1 } else { self.pick(&[0, 0, -1, -1, 2, 2, 3, 3, 4, -2, -3, -4, 5, -7]) };
        let access = self.access(lane, lanes, stride, 1, false);
        self.load_with(lane, access, lanes)
    }

    fn constant(&mut self, lane: Lane, lanes: u16) -> Reg {
        let bits = if lane.is_mask() { self.rng.i64(0..2) } else { self.bits(lane.is_float(), lane.bits()) };
        self.b.constant(lane, lanes, bits)
    }

    /// A value of this type: an earlier one, or a new one.
    fn value(&mut self, ty: Type) -> Reg {
        let earlier: Vec<Reg> = self.pool.iter().copied().filter(|&reg| self.b.ty(reg) == ty).collect();
        match ty {
            _ if !earlier.is_empty() && self.chance(70) => self.pick(&earlier),
            Type::Word => {
                let bits = self.pick(&[8, 32, 64]);
                let value = self.integer(bits);
                self.known(value)
            }
            Type::Vector(lane, lanes) if self.chance(20) => self.constant(lane, lanes),
            Type::Vector(lane, lanes) if lane.is_mask() => self.compare(lane, lanes),
            Type::Vector(lane, lanes) => self.load(lane, lanes),
        }
    }

    fn vector(&mut self, lane: Lane) -> Reg {
        self.value(Type::Vector(lane, self.lanes))
    }

    fn compare(&mut self, mask: Lane, lanes: u16) -> Reg {
        use Compare::*;
        let lane = self.pick(&NUMBERS.into_iter().filter(|lane| lane.mask() == mask).collect::<Vec<_>>());
        let op = self
            .pick(&[Eq, Ne, Lt, Le, LtU, LeU][..if matches!(lane, Lane::I16 | Lane::I32) { 6 } else { 4 }]);
        let [a, b] = [(); 2].map(|()| self.value(Type::Vector(lane, lanes)));
        self.b.compare(op, a, b)
    }

    fn float(&mut self, lane: Lane, value: f64) -> Reg {
        let bits = if lane == Lane::F32 { (value as f32).to_bits().into() } else { value.to_bits() as i64 };
        self.b.constant(lane, self.lanes, bits)
    }

    /// A float with no NaN, whose bits are then the same on every CPU. Other values are as they were.
    fn ordered(&mut self, a: Reg) -> Reg {
        let lane = self.b.shape(a).0;
        if !lane.is_float() {
            return a;
        }
        let (ordered, other) = (self.b.compare(Compare::Eq, a, a), self.float(lane, 7.0));
        self.b.select(ordered, a, other)
    }

    /// A float with no subnormal, which CPUs flush at different points.
    fn normal(&mut self, a: Reg) -> Reg {
        let lane = self.b.shape(a).0;
        if !lane.is_float() {
            return a;
        }
        let one = self.float(lane, 1.0);
        self.b.binary(Binary::Mul, a, one)
    }

    fn binary(&mut self, lane: Lane) -> Reg {
        use Binary::*;
        let shifts = SHIFTS.map(Shift);
        let all = [
            &[And, Or, Xor, AndNot, Add, Sub, Mul, Min, Max, Div],
            &shifts[..],
            &[MinU, MaxU, MulHi, MulHiU],
        ];
        let taken = match lane {
            Lane::I16 | Lane::I32 => 17,
            Lane::I64 => 13,
            _ if lane.is_float() => 10,
            _ => 4,
        };
        let op = self.pick(&all.concat()[..taken]);
        let (a, mut b) = (self.vector(lane), self.vector(lane));
        match op {
            And | Or | Xor | AndNot => {
                let (a, b) = (self.ordered(a), self.ordered(b));
                let result = self.b.binary(op, a, b);
                return self.normal(result);
            }
            Div if matches!(lane, Lane::I16 | Lane::I32) => return self.b.binary(Mul, a, b),
            Div if lane == Lane::I64 => {
                for undefined in [0, -1] {
                    let [undefined, other] =
                        [undefined, 3].map(|bits| self.b.constant(lane, self.lanes, bits));
                    let avoid = self.b.compare(Compare::Eq, b, undefined);
                    b = self.b.select(avoid, other, b);
                }
            }
            Shift(_) => {
                let largest = self.b.constant(lane, self.lanes, (lane.bits() - 1).into());
                b = self.b.binary(And, b, largest);
            }
            _ => {}
        }
        self.b.binary(op, a, b)
    }

    fn convert(&mut self, to: Lane) -> Reg {
        let is_legal = |from: &Lane| from.is_float() == to.is_float() || from.bits().min(to.bits()) > 16;
        let from =
            self.pick(&NUMBERS.into_iter().filter(|from| *from != to && is_legal(from)).collect::<Vec<_>>());
        let mut a = self.vector(from);
        if from.is_float() && !to.is_float() {
            a = self.ordered(a);
            for (op, sign) in [(Binary::Min, 0.99), (Binary::Max, -1.0)] {
                let limit = self.float(from, sign * 2f64.powi(to.bits() as i32 - 1));
                a = self.b.binary(op, a, limit);
            }
            if self.chance(30) {
                a = self.b.unary(Unary::Round, a);
            }
        }
        let unsigned = !from.is_float() && !to.is_float() && from.bits() < to.bits() && self.chance(50);
        self.b.op(Type::Vector(to, self.lanes), if unsigned { Op::ConvertU(a) } else { Op::Convert(a) })
    }

    /// The steps that lead to a narrow store, at and just off the limits that let a pack stand for them.
    fn narrowing(&mut self) -> Reg {
        let (mem, low, high) = self.pick(&[
            (Mem::U8, 0, 255),
            (Mem::I8, -128, 127),
            (Mem::U16, 0, 65535),
            (Mem::I16, -32768, 32767),
        ]);
        let lane = self.pick(&[Lane::F32, Lane::F32, Lane::I16, Lane::I32, Lane::I32, Lane::I64]);
        let mut a = self.vector(lane);
        if lane.is_float() {
            let scale = self.float(lane, f64::from(high / 25));
            a = self.b.binary(Binary::Mul, a, scale);
        }
        let mut bounds = [(Binary::Max, low), (Binary::Min, high)];
        self.rng.shuffle(&mut bounds);
        for (op, bound) in bounds.into_iter().take(self.pick(&[0, 1, 2, 2, 2])) {
            let bound = bound + self.pick(&[0, 0, 0, 0, 0, 0, -1, 1]);
            let bound = if lane.is_float() {
                self.float(lane, bound.into())
            } else {
                self.b.constant(lane, self.lanes, bound.into())
            };
            a = self.b.binary(op, a, bound);
        }
        a = match lane {
            Lane::F32 => self
                .b
                .op(Type::Vector(Lane::I16, self.lanes), Op::Saturate { mem, a, round: self.rng.bool() }),
            _ => self.b.convert(Lane::I16, a),
        };
        match self.rng.u32(..4) {
            0 => {
                let bits = self.pick(&[0xff, 0xff, 0x7f]);
                let mask = self.b.constant(Lane::I16, self.lanes, bits);
                self.b.binary(Binary::And, a, mask)
            }
            1 => {
                let count = self.pick(&[8, 8, 9]);
                let raised = self.b.shift(Shift::Left, a, count);
                self.b.shift(Shift::Right, raised, count)
            }
            _ => a,
        }
    }

    fn column(&mut self, lane: Lane) -> Reg {
        let (side, lanes) = (lane.columns(), self.lanes);
        if lanes < side || lanes * side > 256 {
            return self.load(lane, lanes);
        }
        let stride = self.pick(&[0, 1, 8, 9, 21, -8, -13]);
        let access = loop {
            let access = self.access(lane, lanes, stride, side.into(), false);
            if access.count.is_none() {
                break access;
            }
        };
        let all = self.b.pinned(Type::Vector(lane, lanes * side), Op::Columns(access));
        self.b.op(Type::Vector(lane, lanes), Op::Part(all, self.rng.u16(..side)))
    }

    fn gather(&mut self, lane: Lane) -> Reg {
        let (mem, index_lane) = (self.mem(lane), self.pick(&[Lane::I32, Lane::I32, Lane::I64]));
        let (buffer, any) = (self.buffer(mem, 8, false), self.vector(index_lane));
        // From -4 to 3.
        let raised = self.b.shift(Shift::Left, any, index_lane.bits() as u8 - 3);
        let index = self.b.shift(Shift::Right, raised, index_lane.bits() as u8 - 3);
        let base = self.b.word_imm(WordOp::Add, buffer, (4 * mem.bytes()).into());
        self.b.op(Type::Vector(lane, self.lanes), Op::Gather { mem, base, index })
    }

    fn word(&mut self) -> Reg {
        use WordOp::*;
        let op = match self.rng.u32(..8) {
            0 => {
                let mem = self.mem(Lane::I64);
                let base = self.buffer(mem, 1, false);
                Op::LoadWord(mem, self.address(base, 0))
            }
            1 => {
                let lane = self.pick(&INTEGERS);
                Op::Extract(self.vector(lane))
            }
            2 => {
                // Few lanes are true in three masks at once.
                let lane = self.pick(&MASKS);
                let masks = [(); 3].map(|()| self.vector(lane));
                Op::Any(masks.into_iter().reduce(|a, b| self.b.binary(Binary::And, a, b)).unwrap())
            }
            _ => {
                let op =
                    self.pick(&[Add, Add, Sub, Mul, Div, Div, Min, Max, And, Or, Xor, Shl, Shl, Sar, Lt, Eq]);
                let (a, b) = (self.value(Type::Word), self.value(Type::Word));
                let largest_count = self.pick(&[3, 63]);
                match op {
                    Div => Op::Word(op, a, self.b.word_imm(Max, b, 1)),
                    Shl | Sar => Op::Word(op, a, self.b.word_imm(And, b, largest_count)),
                    _ => Op::Word(op, a, b),
                }
            }
        };
        self.b.op(Type::Word, op)
    }

    fn operation(&mut self) -> Reg {
        let (number, integer, mask) = (self.pick(&NUMBERS), self.pick(&INTEGERS), self.pick(&MASKS));
        let (float, lanes) = (self.pick(&[Lane::F32, Lane::F64]), self.lanes);
        let (lane, op) = match self.rng.u32(..38) {
            36 | 37 => return self.column(number),
            32..=35 => return self.narrowing(),
            0..=6 => return self.binary(number),
            7 => return self.binary(mask),
            8..=10 => return self.convert(number),
            11 => return self.gather(number),
            12..=15 => return self.word(),
            16 | 17 => return self.load(number, lanes),
            18 | 19 => return self.compare(mask, lanes),
            20 => {
                let a = self.vector(mask);
                return self.b.convert(integer.mask(), a);
            }
            21 => {
                let to_float = self.chance(50);
                let a = self.vector(if to_float { float.int() } else { float });
                let a = self.ordered(a);
                let cast = self.b.bitcast(if to_float { float } else { float.int() }, a);
                return self.normal(cast);
            }
            22 => (integer, Op::Splat(self.value(Type::Word))),
            23 => {
                let from = 1 << self.rng.u32(..6);
                (number, Op::Broadcast(self.value(Type::Vector(number, from))))
            }
            24 if lanes < 256 => {
                let parts = (1 << self.rng.u32(1..6)).min(256 / lanes);
                (number, Op::Part(self.value(Type::Vector(number, lanes * parts)), self.rng.u16(..parts)))
            }
            25 => {
                use Unary::*;
                (float, Op::Unary(self.pick(&[Sqrt, Floor, Ceil, Round, Trunc]), self.vector(float)))
            }
            26 if self.chance(30) => (integer, Op::Iota),
            26 => (integer, Op::Unary(Unary::Abs, self.vector(integer))),
            27 => (
                integer,
                Op::Shift(self.pick(&SHIFTS), self.vector(integer), self.rng.u8(..integer.bits() as u8)),
            ),
            30 if self.b.isa.converts_halves() => {
                let (from, to) = self.pick(&[(Lane::I16, Lane::F32), (Lane::F32, Lane::I16)]);
                let a = self.vector(from);
                (to, Op::ConvertHalf(self.ordered(a)))
            }
            28 | 29 if self.b.isa.has_fma() => {
                let [a, b, c] = [(); 3].map(|()| self.vector(float));
                (float, Op::Fma { a, b, c, negate_product: self.rng.bool(), negate_addend: self.rng.bool() })
            }
            _ => (number, Op::Select(self.vector(number.mask()), self.vector(number), self.vector(number))),
        };
        self.b.op(Type::Vector(lane, lanes), op)
    }

    /// Stores a value, so that a fault in it shows.
    fn observe(&mut self, value: Reg) {
        let Type::Vector(lane, lanes) = self.b.ty(value) else {
            let vector = self.b.op(Type::Vector(Lane::I64, 1), Op::Splat(value));
            return self.observe(vector);
        };
        if lane.is_mask() {
            let [yes, no] = [3, 5].map(|bits| self.b.constant(lane.int(), lanes, bits));
            let vector = self.b.select(value, yes, no);
            return self.observe(vector);
        }
        let fields = self.pick(&[1, 1, 1, 1, 2, 3, 4]);
        let stride = if self.chance(85) { fields } else { self.pick(&[-fields, fields + 1, fields + 4]) };
        let mut values: Vec<Reg> = (1..fields).map(|_| self.value(Type::Vector(lane, lanes))).collect();
        values.insert(self.rng.usize(..=values.len()), value);
        let access = self.access(lane, lanes, stride, fields, true);
        // What a store overwrites must be read before it, though it is first used after it.
        let old = self.chance(15).then(|| self.load_with(lane, access, lanes));
        let streaming = self.chance(20);
        self.b.inst(Inst::Store(Store { access, values: values.into(), streaming }));
        self.pool.extend(old);
        if self.chance(5) {
            let (base, level) = (self.value(Type::Word), self.rng.u8(1..=2));
            self.b.inst(Inst::Prefetch(Address::new(base, 64), level));
        }
    }

    /// A nested block's steps, and then values of the types of `like`.
    fn nested(&mut self, steps: usize, params: &[Reg], like: &[Reg]) -> (Vec<Reg>, Reg) {
        let outer = self.pool.len();
        self.pool.extend(params);
        self.steps(steps);
        let results = like.iter().map(|&reg| self.value(self.b.ty(reg))).collect();
        let condition = self.word();
        self.pool.truncate(outer);
        (results, condition)
    }

    fn control(&mut self, steps: usize) -> Vec<Reg> {
        let pool = self.pool.clone();
        let carried: Vec<Reg> =
            (0..self.rng.usize(..=pool.len().min(12))).map(|_| self.pick(&pool)).collect();
        if self.chance(35) {
            let condition = self.word();
            let [then, otherwise] = [(); 2].map(|()| {
                self.b.begin_branch();
                let (results, _) = self.nested(steps / 2, &[], &carried);
                self.b.end_block(&results)
            });
            return self.b.branch(condition, then, otherwise);
        }
        let (start, length, step) = (self.rng.i64(-3..4), self.rng.i64(-1..7), self.rng.i32(1..4));
        let (start, end) = (self.known(start), self.known(start + length));
        let mut open = self.b.begin_loop(start, end, step, &carried, length > 0);
        let (next, condition) = self.nested(steps, &[&[open.counter], &open.params[..]].concat(), &carried);
        open.proceed = self.chance(25).then_some(condition);
        self.b.end_loop(open, &next)
    }

    /// About so many operations. Some results are stored at once, and the rest stay live to the end.
    pub fn steps(&mut self, mut steps: usize) {
        let (mut waiting, patience) = (Vec::new(), self.pick(&[0, 50, 90]));
        while steps > 0 {
            let spent = if steps > 3 && self.chance(12) { self.rng.usize(2..steps) } else { 1 };
            steps -= spent;
            for value in if spent > 1 { self.control(spent - 1) } else { vec![self.operation()] } {
                self.pool.push(value);
                if self.chance(patience) { waiting.push(value) } else { self.observe(value) }
            }
        }
        waiting.into_iter().for_each(|value| self.observe(value));
    }
}
