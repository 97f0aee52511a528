//! Checks what emitters and the evaluator take for granted:
//!
//! 1. A register has a type, is defined once, and is used only where its definition is visible.
//! 2. A vector has a power of two of lanes, up to [`MAX_LANES`].
//! 3. Operands and results have the types that their operation names, and an FMA needs an ISA with it.
//! 4. Scales, offsets, constant strides, shift counts, parts, steps and cache levels are in range.
//! 5. An element in memory fits its lane. A store has one to four values of one type, and a constant
//!    stride is at least their number.
//! 6. A loop's inits, parameters, body and results agree in type, as do an `If`'s arms and results.
//! 7. A routine takes words and gives nothing.
//! 8. The nest takes five words, has no vectors, and passes each strip as many words as it takes.
//!    A strip calls nothing.

use cranelift_entity::SecondaryMap;

use super::print::op_text;
use super::{
    Access, Address, Binary, Block, Compare, If, Inst, Lane, Loop, MAX_LANES, Mem, Op, Program, Reg, Routine,
    Store, Stride, Type, Unary,
};
use crate::target::Isa;

/// A broken invariant, which is a fault of the compiler.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct VerifyError(String);

type Result<T = ()> = std::result::Result<T, VerifyError>;

macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {
        if $holds { Ok(()) } else { Err(VerifyError(format!($($message)*))) }
    };
}

fn within(place: impl std::fmt::Display, error: VerifyError) -> VerifyError {
    VerifyError(format!("{place}: {error}"))
}

pub fn verify_program(program: &Program, isa: Isa) -> Result {
    ensure!(program.nest.params.len() == 5, "the nest does not take five words")?;
    check(&program.nest, Some(&program.strips), isa).map_err(|error| within("nest", error))?;
    program.strips.iter().enumerate().try_for_each(|(index, strip)| {
        verify_routine(strip, isa).map_err(|error| within(format_args!("strip{index}"), error))
    })
}

/// Checks a strip.
pub fn verify_routine(routine: &Routine, isa: Isa) -> Result {
    check(routine, None, isa)
}

fn check(routine: &Routine, callees: Option<&[Routine]>, isa: Isa) -> Result {
    let mut verifier = Verifier { routine, callees, isa, defined: SecondaryMap::new(), scope: Vec::new() };
    for &param in &routine.params {
        ensure!(verifier.define(param)? == Type::Word, "parameter {param} is not a word")?;
    }
    ensure!(verifier.block(&routine.body, &[], None)?.is_empty(), "a routine has results")
}

fn is_int(lane: Lane) -> bool {
    lane == lane.int()
}

fn fits(mem: Mem, lane: Lane) -> bool {
    match mem {
        Mem::F32 => lane == Lane::F32,
        Mem::F64 => lane == Lane::F64,
        _ => is_int(lane) && 8 * mem.bytes() <= lane.bits(),
    }
}

fn binary_takes(op: Binary, lane: Lane) -> bool {
    use Binary::*;
    match op {
        Add | Sub | Mul | Min | Max => !lane.is_mask(),
        Div => lane.is_float() || lane == Lane::I64,
        MinU | MaxU | MulHi | MulHiU => matches!(lane, Lane::I16 | Lane::I32),
        And | Or | Xor | AndNot => true,
        Shift(_) => is_int(lane),
    }
}

fn converts(from: Lane, to: Lane) -> bool {
    let crosses = from.is_float() != to.is_float();
    from != to && from.is_mask() == to.is_mask() && !(crosses && from.bits().min(to.bits()) == 16)
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Defined {
    #[default]
    NotYet,
    Visible,
    OutOfScope,
}

struct Verifier<'a> {
    routine: &'a Routine,
    /// The strips, if this is the nest.
    callees: Option<&'a [Routine]>,
    isa: Isa,
    defined: SecondaryMap<Reg, Defined>,
    /// The visible registers, in the order of their definitions.
    scope: Vec<Reg>,
}

impl Verifier<'_> {
    fn define(&mut self, reg: Reg) -> Result<Type> {
        ensure!(self.routine.types.is_valid(reg), "{reg} has no type")?;
        ensure!(self.defined[reg] == Defined::NotYet, "{reg} is defined twice")?;
        let ty = self.routine.types[reg];
        if let Type::Vector(_, lanes) = ty {
            ensure!(lanes.is_power_of_two() && lanes <= MAX_LANES, "{reg} has {lanes} lanes")?;
            ensure!(self.callees.is_none(), "{reg} is a vector")?;
        }
        self.defined[reg] = Defined::Visible;
        self.scope.push(reg);
        Ok(ty)
    }

    fn define_all(&mut self, regs: &[Reg]) -> Result<Vec<Type>> {
        regs.iter().map(|&reg| self.define(reg)).collect()
    }

    fn ty(&self, reg: Reg) -> Result<Type> {
        ensure!(self.defined[reg] == Defined::Visible, "{reg} is used where it is not defined")?;
        Ok(self.routine.types[reg])
    }

    fn types(&self, regs: &[Reg]) -> Result<Vec<Type>> {
        regs.iter().map(|&reg| self.ty(reg)).collect()
    }

    fn words(&self, regs: impl IntoIterator<Item = Reg>) -> Result {
        regs.into_iter().try_for_each(|reg| ensure!(self.ty(reg)? == Type::Word, "{reg} is not a word"))
    }

    fn vector(&self, reg: Reg) -> Result<(Lane, u16)> {
        match self.ty(reg)? {
            Type::Vector(lane, lanes) => Ok((lane, lanes)),
            Type::Word => Err(VerifyError(format!("{reg} is not a vector"))),
        }
    }

    /// Checks a block that sees `params` and must compute the word `proceed`. Gives its results' types.
    fn block(&mut self, block: &Block, params: &[Reg], proceed: Option<Reg>) -> Result<Vec<Type>> {
        let outer = self.scope.len();
        self.define_all(params)?;
        block.insts.iter().try_for_each(|inst| self.inst(inst))?;
        self.words(proceed)?;
        let types = self.types(&block.results)?;
        self.scope.drain(outer..).for_each(|reg| self.defined[reg] = Defined::OutOfScope);
        Ok(types)
    }

    fn inst(&mut self, inst: &Inst) -> Result {
        match inst {
            Inst::Def(reg, op) => {
                let operands = self.types(&op.operands())?;
                let ty = self.define(*reg)?;
                let place = |error| within(format_args!("{reg}: {ty} = {}", op_text(op, ty)), error);
                let typed = self.op(op, ty).map_err(place)?;
                let operands = || operands.iter().map(Type::to_string).collect::<Vec<_>>().join(", ");
                ensure!(typed, "not allowed on ({})", operands()).map_err(place)
            }
            Inst::Store(store) => {
                self.store(store).map_err(|error| within(format_args!("store {}", store.access), error))
            }
            Inst::Prefetch(address, level) => {
                self.address(address)?;
                ensure!(matches!(level, 1 | 2), "a prefetch into level {level}")
            }
            Inst::Fence => Ok(()),
            Inst::Loop(repeat) => self.repeat(repeat),
            Inst::If(branch) => self.branch(branch),
            Inst::Call(index, args) => {
                self.words(args.iter().copied())?;
                let callee = self.callees.and_then(|strips| strips.get(*index as usize));
                let takes = callee.is_some_and(|strip| strip.params.len() == args.len());
                ensure!(takes, "strip{index} cannot be called here with {} words", args.len())
            }
        }
    }

    fn repeat(&mut self, repeat: &Loop) -> Result {
        let Loop { counter, step, .. } = *repeat;
        self.words([repeat.start, repeat.end])?;
        ensure!(step > 0, "the loop over {counter} has step {step}")?;
        let inits = self.types(&repeat.inits)?;
        let body = self.block(&repeat.body, &[&[counter], &repeat.params[..]].concat(), repeat.proceed)?;
        ensure!(self.routine.types[counter] == Type::Word, "counter {counter} is not a word")?;
        let params: Vec<Type> = repeat.params.iter().map(|&param| self.routine.types[param]).collect();
        let agree = [params, body, self.define_all(&repeat.results)?].iter().all(|types| *types == inits);
        ensure!(agree, "the loop over {counter} carries values of changing types")
    }

    fn branch(&mut self, branch: &If) -> Result {
        self.words([branch.condition])?;
        let arms = [self.block(&branch.then, &[], None)?, self.block(&branch.otherwise, &[], None)?];
        let results = self.define_all(&branch.results)?;
        ensure!(arms.iter().all(|arm| *arm == results), "the arms on {} differ in type", branch.condition)
    }

    fn address(&self, address: &Address) -> Result {
        self.words(address.operands())?;
        let scaled = address.index.is_none_or(|(_, scale)| matches!(scale, 1 | 2 | 4 | 8));
        ensure!(scaled && address.offset.unsigned_abs() <= 1 << 30, "{address} cannot be encoded")
    }

    fn access(&self, access: &Access, lane: Lane) -> Result {
        self.words(access.operands())?;
        self.address(&access.address)?;
        if let Stride::Const(stride) = access.stride {
            ensure!(stride.unsigned_abs() <= 1 << 18, "the stride is too long")?;
        }
        ensure!(fits(access.mem, lane), "the element does not go with {lane:?} lanes")
    }

    fn store(&self, store: &Store) -> Result {
        let (types, number) = (self.types(&store.values)?, store.values.len());
        ensure!((1..=4).contains(&number), "it has {number} values")?;
        ensure!(types.iter().all(|&ty| ty == types[0]), "its values differ in type")?;
        let (lane, lanes) = self.vector(store.values[0])?;
        if let Stride::Const(stride) = store.access.stride {
            ensure!(lanes == 1 || stride.unsigned_abs() as usize >= number, "its lanes overlap")?;
        }
        self.access(&store.access, lane)
    }

    /// Whether `op` can give a `ty`.
    fn op(&self, op: &Op, ty: Type) -> Result<bool> {
        let Type::Vector(lane, lanes) = ty else {
            return Ok(match *op {
                Op::Const(_) => true,
                Op::Word(_, a, b) => self.words([a, b]).is_ok(),
                Op::LoadWord(mem, address) => self.address(&address).map(|()| fits(mem, Lane::I64))?,
                Op::Extract(a) => is_int(self.vector(a)?.0),
                Op::Any(a) => self.vector(a)?.0.is_mask(),
                _ => false,
            });
        };
        let alike = |regs: &[Reg]| regs.iter().all(|&reg| self.routine.types[reg] == ty);
        let lane_of = |reg: Reg| {
            let (lane, own) = self.vector(reg)?;
            ensure!(own == lanes, "{reg} has {own} lanes").map(|()| lane)
        };
        Ok(match *op {
            Op::Const(_) => true,
            Op::Word(..) | Op::LoadWord(..) | Op::Extract(_) | Op::Any(_) => false,
            Op::Splat(a) => self.ty(a)? == Type::Word && is_int(lane),
            Op::Iota => is_int(lane),
            Op::Broadcast(a) => self.vector(a)?.0 == lane && !lane.is_mask(),
            Op::Part(a, n) => {
                let (from, all) = self.vector(a)?;
                from == lane && !lane.is_mask() && lanes < all && n < all / lanes
            }
            Op::Load(access) => self.access(&access, lane).map(|()| true)?,
            Op::Columns(access) => {
                self.access(&access, lane)?;
                lanes >= lane.columns().pow(2) && access.count.is_none()
            }
            Op::Gather { mem, base, index } => {
                self.words([base])?;
                matches!(lane_of(index)?, Lane::I32 | Lane::I64) && fits(mem, lane)
            }
            Op::Unary(Unary::Abs, a) => alike(&[a]) && is_int(lane),
            Op::Unary(_, a) => alike(&[a]) && lane.is_float(),
            Op::Binary(op, a, b) => alike(&[a, b]) && binary_takes(op, lane),
            Op::Shift(_, a, count) => alike(&[a]) && is_int(lane) && u32::from(count) < lane.bits(),
            Op::Fma { a, b, c, .. } => {
                ensure!(self.isa.has_fma(), "{:?} has no FMA", self.isa)?;
                alike(&[a, b, c]) && lane.is_float()
            }
            Op::Compare(op, a, b) => {
                let from = lane_of(a)?;
                let takes = match op {
                    Compare::LtU | Compare::LeU => matches!(from, Lane::I16 | Lane::I32),
                    _ => !from.is_mask(),
                };
                takes && lane_of(b)? == from && lane == from.mask()
            }
            Op::Select(mask, a, b) => lane_of(mask)? == lane.mask() && alike(&[a, b]) && !lane.is_mask(),
            Op::Convert(a) => converts(lane_of(a)?, lane),
            Op::ConvertU(a) => {
                lane_of(a).map(|from| is_int(from) && is_int(lane) && from.bits() < lane.bits())?
            }
            Op::ConvertHalf(a) => {
                ensure!(self.isa.converts_halves(), "{:?} cannot convert halves", self.isa)?;
                matches!((lane_of(a)?, lane), (Lane::F32, Lane::I16) | (Lane::I16, Lane::F32))
            }
            Op::Saturate { mem, a, .. } => lane_of(a)? == Lane::F32 && lane == Lane::I16 && fits(mem, lane),
            Op::Bitcast(a) => {
                let from = lane_of(a)?;
                from != lane && from.bits() == lane.bits() && !from.is_mask() && !lane.is_mask()
            }
        })
    }
}
