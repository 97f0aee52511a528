//! Builds a routine, sharing equal operations and moving each out of the loops that it does not need.

use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::FxHashMap;

use super::{
    Access, Binary, Block, Compare, If, Inst, Lane, Loop, Mem, Op, Reg, Routine, Shift, Stride, Type, Unary,
    WordOp,
};
use crate::target::Isa;

/// A block that is still being filled.
#[derive(Default)]
struct Open {
    insts: Vec<Inst>,
    shared: FxHashMap<(Op, Type), Reg>,
    /// Whether the block might not run, so that a load must stay inside it.
    conditional: bool,
    /// Whether it is an arm of an `If`, which only constants leave.
    branch: bool,
}

pub struct Builder {
    pub isa: Isa,
    routine: Routine,
    open: Vec<Open>,
    /// The place in `open` of the block that defines each register.
    depths: SecondaryMap<Reg, u32>,
    constants: SecondaryMap<Reg, Option<i64>>,
    loads: FxHashMap<Reg, Loaded>,
}

/// A dense load, which costs less to do again than to keep in a register for long.
struct Loaded {
    op: Op,
    /// The latest copy of it, and the place in its block of that copy's last use.
    copy: Reg,
    last_use: usize,
}

/// A load is done again if it has not been used for this many instructions.
const RELOAD_AFTER: usize = 16;

impl Builder {
    pub fn new(isa: Isa) -> Builder {
        let (depths, constants) = (SecondaryMap::new(), SecondaryMap::new());
        Builder {
            isa,
            routine: Routine::default(),
            open: vec![Open::default()],
            depths,
            constants,
            loads: FxHashMap::default(),
        }
    }

    /// Adds a parameter to the routine.
    pub fn param(&mut self) -> Reg {
        let reg = self.routine.types.push(Type::Word);
        self.routine.params.push(reg);
        reg
    }

    pub fn ty(&self, reg: Reg) -> Type {
        self.routine.types[reg]
    }

    /// The lane type and the number of lanes of a vector.
    pub fn shape(&self, vector: Reg) -> (Lane, u16) {
        match self.ty(vector) {
            Type::Vector(lane, lanes) => (lane, lanes),
            Type::Word => unreachable!("{vector} is a word"),
        }
    }

    /// The bits of a register made by [`Op::Const`].
    pub fn as_const(&self, reg: Reg) -> Option<i64> {
        self.constants[reg]
    }

    /// How many loops and branches are around the definition of `reg`.
    pub fn depth(&self, reg: Reg) -> u32 {
        self.depths[reg]
    }

    fn fresh(&mut self, ty: Type) -> Reg {
        let reg = self.routine.types.push(ty);
        self.depths[reg] = self.open.len() as u32 - 1;
        reg
    }

    /// Adds an operation. A load must be of memory that the routine does not write.
    pub fn op(&mut self, ty: Type, op: Op) -> Reg {
        let needed = op.operands().iter().map(|&reg| self.depths[reg] as usize).max().unwrap_or(0);
        let key = (op, ty);
        if let Some(&reg) = self.open[needed..].iter().find_map(|block| block.shared.get(&key)) {
            return reg;
        }
        let holds = |block: &Open| match key.0 {
            Op::Const(_) | Op::Iota => false,
            _ => block.branch || block.conditional && key.0.reads_memory(),
        };
        let depth = self.open.iter().rposition(holds).unwrap_or(0).max(needed);
        let reg = self.routine.types.push(ty);
        self.depths[reg] = depth as u32;
        if let Op::Const(bits) = key.0 {
            self.constants[reg] = Some(bits);
        }
        let op = match key.0 {
            Op::Binary(op, a, b) => Op::Binary(op, self.nearby(a, depth), self.nearby(b, depth)),
            Op::Load(Access {
                stride: Stride::Const(1),
                count: None,
                mem: Mem::F32 | Mem::F64 | Mem::I32,
                ..
            }) => {
                let last_use = self.open[depth].insts.len();
                self.loads.insert(reg, Loaded { op: key.0.clone(), copy: reg, last_use });
                key.0.clone()
            }
            _ => key.0.clone(),
        };
        self.open[depth].insts.push(Inst::Def(reg, op));
        self.open[depth].shared.insert(key, reg);
        reg
    }

    /// `reg`, or a fresh copy if it is a load that the block at `depth` last used long ago.
    fn nearby(&mut self, reg: Reg, depth: usize) -> Reg {
        let Some(loaded) = self.loads.get_mut(&reg).filter(|_| self.depths[reg] as usize == depth) else {
            return reg;
        };
        let insts = &mut self.open[depth].insts;
        if insts.len() > loaded.last_use + RELOAD_AFTER {
            loaded.copy = self.routine.types.push(self.routine.types[reg]);
            insts.push(Inst::Def(loaded.copy, loaded.op.clone()));
        }
        loaded.last_use = insts.len();
        loaded.copy
    }

    /// Adds an operation just here, without sharing or moving it.
    pub fn pinned(&mut self, ty: Type, op: Op) -> Reg {
        let reg = self.fresh(ty);
        self.inst(Inst::Def(reg, op));
        reg
    }

    pub fn inst(&mut self, inst: Inst) {
        self.open.last_mut().expect("the routine's own block").insts.push(inst);
    }

    pub fn word(&mut self, value: i64) -> Reg {
        self.op(Type::Word, Op::Const(value))
    }

    pub fn word_op(&mut self, op: WordOp, a: Reg, b: Reg) -> Reg {
        use WordOp::*;
        match (op, self.as_const(a), self.as_const(b)) {
            (_, Some(a), Some(b)) => self.word(op.apply(a, b)),
            (Add | Mul | Min | Max | And | Or | Xor | Eq, Some(_), None) => self.word_op(op, b, a),
            (Add | Sub | Or | Xor | Shl | Sar, _, Some(0)) | (Mul | Div, _, Some(1)) => a,
            (Mul | And, _, Some(0)) => b,
            (Min | Max | And | Or, ..) if a == b => a,
            (Mul | Div, _, Some(k)) if k > 0 && k.count_ones() == 1 => {
                self.word_imm(if op == Mul { Shl } else { Sar }, a, k.trailing_zeros().into())
            }
            _ => self.op(Type::Word, Op::Word(op, a, b)),
        }
    }

    pub fn word_imm(&mut self, op: WordOp, a: Reg, b: i64) -> Reg {
        let b = self.word(b);
        self.word_op(op, a, b)
    }

    /// A vector with these bits in every lane.
    pub fn constant(&mut self, lane: Lane, lanes: u16, bits: i64) -> Reg {
        let spare = 64 - lane.bits();
        let bits = if lane.is_mask() { -i64::from(bits != 0) } else { (bits << spare) >> spare };
        self.op(Type::Vector(lane, lanes), Op::Const(bits))
    }

    pub fn unary(&mut self, op: Unary, a: Reg) -> Reg {
        self.op(self.ty(a), Op::Unary(op, a))
    }

    /// Masks of different widths combine in the width of the first.
    pub fn binary(&mut self, op: Binary, a: Reg, b: Reg) -> Reg {
        let lane = self.shape(a).0;
        let b = if lane.is_mask() { self.convert(lane, b) } else { b };
        self.op(self.ty(a), Op::Binary(op, a, b))
    }

    pub fn shift(&mut self, op: Shift, a: Reg, count: u8) -> Reg {
        if count == 0 { a } else { self.op(self.ty(a), Op::Shift(op, a, count)) }
    }

    pub fn compare(&mut self, op: Compare, a: Reg, b: Reg) -> Reg {
        let (lane, lanes) = self.shape(a);
        self.op(Type::Vector(lane.mask(), lanes), Op::Compare(op, a, b))
    }

    /// Takes a mask of any width, and arms that are masks too.
    pub fn select(&mut self, mask: Reg, then: Reg, otherwise: Reg) -> Reg {
        if let Some(bits) = self.as_const(mask) {
            return if bits != 0 { then } else { otherwise };
        }
        let lane = self.shape(then).0;
        if lane.is_mask() {
            let (then, otherwise) =
                (self.binary(Binary::And, then, mask), self.binary(Binary::AndNot, otherwise, mask));
            return self.binary(Binary::Or, then, otherwise);
        }
        let mask = self.convert(lane.mask(), mask);
        self.op(self.ty(then), Op::Select(mask, then, otherwise))
    }

    /// [`Op::Convert`], or nothing if `a` has that lane type.
    pub fn convert(&mut self, to: Lane, a: Reg) -> Reg {
        let (from, lanes) = self.shape(a);
        match self.as_const(a) {
            _ if from == to => a,
            Some(bits) if !from.is_float() && !to.is_float() => self.constant(to, lanes, bits),
            _ => self.op(Type::Vector(to, lanes), Op::Convert(a)),
        }
    }

    pub fn bitcast(&mut self, to: Lane, a: Reg) -> Reg {
        let (from, lanes) = self.shape(a);
        match self.as_const(a) {
            _ if from == to => a,
            Some(bits) => self.constant(to, lanes, bits),
            None => self.op(Type::Vector(to, lanes), Op::Bitcast(a)),
        }
    }

    /// Opens a loop, whose counter and parameters the caller uses until [`Builder::end_loop`].
    /// Loads leave it only if the caller promises that it `runs` at least once.
    pub fn begin_loop(&mut self, start: Reg, end: Reg, step: i32, inits: &[Reg], runs: bool) -> Loop {
        self.open.push(Open { conditional: !runs, ..Open::default() });
        let counter = self.fresh(Type::Word);
        let params = inits.iter().map(|&init| self.fresh(self.ty(init))).collect();
        let (inits, body) = (inits.to_vec(), Block::default());
        Loop { counter, start, end, step, params, inits, body, proceed: None, results: Vec::new() }
    }

    /// Closes the innermost open loop, and gives its results.
    pub fn end_loop(&mut self, mut open: Loop, next: &[Reg]) -> Vec<Reg> {
        open.body = self.end_block(next);
        open.results = open.inits.iter().map(|&init| self.fresh(self.ty(init))).collect();
        let results = open.results.clone();
        self.inst(Inst::Loop(Box::new(open)));
        results
    }

    /// Opens one arm of an `If`.
    pub fn begin_branch(&mut self) {
        self.open.push(Open { conditional: true, branch: true, ..Open::default() });
    }

    /// Closes the innermost open block.
    pub fn end_block(&mut self, results: &[Reg]) -> Block {
        Block { insts: self.open.pop().expect("an open block").insts, results: results.to_vec() }
    }

    /// Adds an `If` of two closed arms, and gives its results.
    pub fn branch(&mut self, condition: Reg, then: Block, otherwise: Block) -> Vec<Reg> {
        let results: Vec<Reg> = then.results.iter().map(|&reg| self.fresh(self.ty(reg))).collect();
        self.inst(Inst::If(Box::new(If { condition, then, otherwise, results: results.clone() })));
        results
    }

    /// The routine, without the operations that nothing uses.
    pub fn finish(mut self) -> Routine {
        self.routine.body = self.end_block(&[]);
        sweep(&mut self.routine.body, &mut vec![false; self.routine.types.len()]);
        self.routine
    }
}

fn sweep(block: &mut Block, live: &mut [bool]) {
    fn mark(live: &mut [bool], regs: impl IntoIterator<Item = Reg>) {
        regs.into_iter().for_each(|reg| live[reg.index()] = true);
    }
    mark(live, block.results.iter().copied());
    block.insts.reverse();
    block.insts.retain_mut(|inst| {
        match inst {
            Inst::Def(reg, _) if !live[reg.index()] => return false,
            Inst::Def(_, op) => mark(live, op.operands()),
            Inst::Store(store) => mark(live, store.access.operands().chain(store.values.iter().copied())),
            Inst::Prefetch(address, _) => mark(live, address.operands()),
            Inst::Fence => {}
            Inst::Loop(l) => {
                mark(live, [l.start, l.end].into_iter().chain(l.proceed).chain(l.inits.iter().copied()));
                sweep(&mut l.body, live);
            }
            Inst::If(branch) => {
                mark(live, [branch.condition]);
                sweep(&mut branch.then, live);
                sweep(&mut branch.otherwise, live);
            }
            Inst::Call(_, args) => mark(live, args.iter().copied()),
        }
        true
    });
    block.insts.reverse();
}
