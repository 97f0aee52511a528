//! Runs verified routines slowly and checks what they touch: the meaning that emitters are tested against.
//!
//! Floats behave as in a kernel, with subnormal operands and results taken as zero. The sign and
//! payload of a NaN that arithmetic gives are the host's, so compare such NaNs as equal.
//!
//! What the IR calls "anything" is *undefined*, and so is whatever depends on it, in registers and in
//! memory. An undefined value may not decide an address, a count or a loop's rounds, with two
//! exceptions. An `If` on one runs both arms, which may not store, and keeps the lanes on which they
//! agree. A gather at one reads where a large made-up value leads, so it passes once clamped.

mod lanes;
mod memory;

use cranelift_entity::SecondaryMap;

use super::{Access, Address, Block, If, Inst, Lane, Loop, Op, Program, Reg, Routine, Store, Stride, Type};

pub use memory::Memory;

/// Why a routine is wrong. Buffers are numbered in the order in which they were added.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvalError {
    #[error("{bytes} bytes at offset {offset} are outside buffer {buffer}, of {len} bytes")]
    OutOfBounds { buffer: usize, offset: i64, bytes: u32, len: usize },
    #[error("address {0:#x} is near no buffer")]
    WildAddress(i64),
    #[error("buffer {buffer} is read-only")]
    ReadOnly { buffer: usize },
    #[error("{0} is undefined, but decides an address or what runs")]
    Undefined(Reg),
    #[error("{reg} is {value}, which is out of range for {role}")]
    OutOfRange { reg: Reg, value: i64, role: &'static str },
    #[error("a streaming store is not followed by a fence")]
    MissingFence,
}

type Result<T> = std::result::Result<T, EvalError>;

/// Runs a program's nest on `[buffers, sizes, scratch, first_tile, end_tile]`.
pub fn run_program(program: &Program, args: [i64; 5], memory: &mut Memory) -> Result<()> {
    let mut machine = Machine { strips: &program.strips, memory, unfenced: false, guess: None };
    machine.call(&program.nest, &args.map(Cell::new))?;
    if machine.unfenced { Err(EvalError::MissingFence) } else { Ok(()) }
}

/// Runs a routine that calls nothing, with one word for each parameter.
pub fn run_routine(routine: &Routine, args: &[i64], memory: &mut Memory) -> Result<()> {
    let args: Vec<Cell> = args.iter().copied().map(Cell::new).collect();
    Machine { strips: &[], memory, unfenced: false, guess: None }.call(routine, &args)
}

/// A word or a lane, sign-extended. A true mask is all ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Cell {
    bits: i64,
    defined: bool,
}

impl Cell {
    /// Large in every lane type, so that using it as an index is noticed.
    const UNDEFINED: Cell = Cell { bits: 0x5a5a_5a5a_5a5a_5a5a, defined: false };

    fn new(bits: i64) -> Cell {
        Cell { bits, defined: true }
    }

    fn fit(self, lane: Lane) -> Cell {
        let spare = 64 - lane.bits();
        let bits = if lane.is_mask() { -i64::from(self.bits != 0) } else { self.bits << spare >> spare };
        Cell { bits, ..self }
    }
}

/// The registers of one call. A word is a single cell.
struct Frame<'a> {
    routine: &'a Routine,
    values: SecondaryMap<Reg, Vec<Cell>>,
}

impl Frame<'_> {
    /// A word is taken as one `I64` lane.
    fn shape(&self, reg: Reg) -> (Lane, usize) {
        match self.routine.types[reg] {
            Type::Word => (Lane::I64, 1),
            Type::Vector(lane, lanes) => (lane, lanes.into()),
        }
    }

    fn word(&self, reg: Reg) -> Result<i64> {
        let cell = self.values[reg][0];
        if cell.defined { Ok(cell.bits) } else { Err(EvalError::Undefined(reg)) }
    }

    fn address(&self, address: Address) -> Result<i64> {
        let index = match address.index {
            Some((index, scale)) => self.word(index)?.wrapping_mul(scale.into()),
            None => 0,
        };
        Ok(self.word(address.base)?.wrapping_add(index).wrapping_add(address.offset.into()))
    }

    /// The address of each lane that is touched.
    fn addresses(&self, access: &Access, lanes: usize) -> Result<impl Iterator<Item = i64> + use<>> {
        let stride = match access.stride {
            Stride::Const(stride) => stride.into(),
            Stride::Word(stride) => self.word(stride)?,
        };
        let count = access.count.map_or(Ok(lanes as i64), |reg| match self.word(reg)? {
            count if (1..=lanes as i64).contains(&count) => Ok(count),
            value => Err(EvalError::OutOfRange { reg, value, role: "a count of lanes" }),
        })?;
        let (first, step) = (self.address(access.address)?, stride.wrapping_mul(access.mem.bytes().into()));
        Ok((0..count).map(move |k| first.wrapping_add(k.wrapping_mul(step))))
    }

    fn get_all(&self, regs: &[Reg]) -> Vec<Vec<Cell>> {
        regs.iter().map(|&reg| self.values[reg].clone()).collect()
    }

    fn set_all(&mut self, regs: &[Reg], values: impl IntoIterator<Item = Vec<Cell>>) {
        regs.iter().zip(values).for_each(|(&reg, value)| self.values[reg] = value);
    }
}

struct Machine<'a> {
    strips: &'a [Routine],
    memory: &'a mut Memory,
    /// Whether a streaming store waits for its fence.
    unfenced: bool,
    /// The undefined condition of the `If` whose arms are being tried.
    guess: Option<Reg>,
}

impl Machine<'_> {
    fn call(&mut self, routine: &Routine, args: &[Cell]) -> Result<()> {
        assert_eq!(args.len(), routine.params.len(), "one argument for each parameter");
        let mut frame = Frame { routine, values: SecondaryMap::new() };
        frame.set_all(&routine.params, args.iter().map(|&arg| vec![arg]));
        self.block(&mut frame, &routine.body).map(drop)
    }

    fn block(&mut self, frame: &mut Frame, block: &Block) -> Result<Vec<Vec<Cell>>> {
        for inst in &block.insts {
            match inst {
                Inst::Def(reg, op) => frame.values[*reg] = self.op(frame, *reg, op)?,
                Inst::Store(store) => self.store(frame, store)?,
                Inst::Prefetch(..) => {}
                Inst::Fence => self.unfenced = false,
                Inst::Loop(repeat) => self.repeat(frame, repeat)?,
                Inst::If(branch) => self.branch(frame, branch)?,
                Inst::Call(strip, args) => {
                    let args: Vec<Cell> = args.iter().map(|&arg| frame.values[arg][0]).collect();
                    self.call(&self.strips[*strip as usize], &args)?;
                }
            }
        }
        Ok(frame.get_all(&block.results))
    }

    fn repeat(&mut self, frame: &mut Frame, repeat: &Loop) -> Result<()> {
        let mut carried = frame.get_all(&repeat.inits);
        for counter in (frame.word(repeat.start)?..frame.word(repeat.end)?).step_by(repeat.step as usize) {
            frame.values[repeat.counter] = vec![Cell::new(counter)];
            frame.set_all(&repeat.params, carried);
            carried = self.block(frame, &repeat.body)?;
            if repeat.proceed.map(|proceed| frame.word(proceed)).transpose()? == Some(0) {
                break;
            }
        }
        frame.set_all(&repeat.results, carried);
        Ok(())
    }

    fn branch(&mut self, frame: &mut Frame, branch: &If) -> Result<()> {
        let condition = frame.values[branch.condition][0];
        let results = if condition.defined {
            self.block(frame, if condition.bits != 0 { &branch.then } else { &branch.otherwise })?
        } else {
            let outer = self.guess.replace(branch.condition);
            let (then, otherwise) = (self.block(frame, &branch.then)?, self.block(frame, &branch.otherwise)?);
            self.guess = outer;
            let agreed = |(a, b): (&Vec<Cell>, &Vec<Cell>)| {
                a.iter().zip(b).map(|(&a, &b)| lanes::select(condition, a, b)).collect()
            };
            then.iter().zip(&otherwise).map(agreed).collect()
        };
        frame.set_all(&branch.results, results);
        Ok(())
    }

    fn store(&mut self, frame: &Frame, store: &Store) -> Result<()> {
        if let Some(condition) = self.guess {
            return Err(EvalError::Undefined(condition));
        }
        self.unfenced |= store.streaming;
        let mem = store.access.mem;
        for (k, first) in frame.addresses(&store.access, frame.shape(store.values[0]).1)?.enumerate() {
            for (&value, j) in store.values.iter().zip(0..) {
                let address = first.wrapping_add(j * i64::from(mem.bytes()));
                self.memory.store(mem, address, frame.values[value][k])?;
            }
        }
        Ok(())
    }

    fn op(&self, frame: &Frame, result: Reg, op: &Op) -> Result<Vec<Cell>> {
        let (lane, count) = frame.shape(result);
        let get = |reg: Reg| frame.values[reg].as_slice();
        let each = |f: &dyn Fn(usize) -> Cell| (0..count).map(f).collect();
        Ok(match *op {
            Op::Const(bits) => vec![Cell::new(bits).fit(lane); count],
            Op::Word(op, a, b) => {
                let (x, y) = (get(a)[0], get(b)[0]);
                if y.defined && !op.accepts(y.bits) {
                    let role = "a divisor or a shift count";
                    return Err(EvalError::OutOfRange { reg: b, value: y.bits, role });
                }
                vec![Cell { bits: op.apply(x.bits, y.bits), defined: x.defined && y.defined }]
            }
            Op::LoadWord(mem, address) => vec![self.memory.load(mem, frame.address(address)?)?],
            Op::Splat(a) | Op::Extract(a) | Op::Broadcast(a) => vec![get(a)[0].fit(lane); count],
            Op::Any(mask) => {
                let or = |any, &cell| lanes::binary(super::Binary::Or, Lane::M64, any, cell);
                let any = get(mask).iter().fold(Cell::new(0), or);
                vec![Cell { bits: any.bits & 1, ..any }]
            }
            Op::Iota => each(&|k| Cell::new(k as i64)),
            Op::Part(a, n) => get(a)[usize::from(n) * count..][..count].to_vec(),
            Op::Load(ref access) => {
                let mut cells = vec![Cell::UNDEFINED.fit(lane); count];
                for (cell, address) in cells.iter_mut().zip(frame.addresses(access, count)?) {
                    *cell = self.memory.load(access.mem, address)?.fit(lane);
                }
                cells
            }
            Op::Columns(ref access) => {
                let rows: Vec<i64> = frame.addresses(access, count / usize::from(lane.columns()))?.collect();
                let offsets = (0..lane.columns()).map(|at| i64::from(at) * i64::from(access.mem.bytes()));
                let addresses =
                    offsets.flat_map(|offset| rows.iter().map(move |row| row.wrapping_add(offset)));
                let load = |address| Ok(self.memory.load(access.mem, address)?.fit(lane));
                addresses.map(load).collect::<Result<_>>()?
            }
            Op::Gather { mem, base, index } => {
                let base = frame.word(base)?;
                let load = |index: &Cell| {
                    let address = base.wrapping_add(index.bits.wrapping_mul(mem.bytes().into()));
                    let cell = self.memory.load(mem, address)?.fit(lane);
                    Ok(Cell { defined: cell.defined && index.defined, ..cell })
                };
                get(index).iter().map(load).collect::<Result<_>>()?
            }
            Op::Unary(op, a) => each(&|k| lanes::unary(op, lane, get(a)[k])),
            Op::Binary(op, a, b) => each(&|k| lanes::binary(op, lane, get(a)[k], get(b)[k])),
            Op::Shift(op, a, by) => each(&|k| lanes::shift(op, lane, get(a)[k], by)),
            Op::Fma { a, b, c, negate_product, negate_addend } => {
                each(&|k| lanes::fma(lane, [a, b, c].map(|reg| get(reg)[k]), negate_product, negate_addend))
            }
            Op::Compare(op, a, b) => each(&|k| lanes::compare(op, frame.shape(a).0, get(a)[k], get(b)[k])),
            Op::Select(mask, a, b) => each(&|k| lanes::select(get(mask)[k], get(a)[k], get(b)[k])),
            Op::Convert(a) => each(&|k| lanes::convert(frame.shape(a).0, lane, get(a)[k])),
            Op::ConvertU(a) => each(&|k| lanes::zero_extend(frame.shape(a).0, get(a)[k])),
            Op::ConvertHalf(a) => each(&|k| lanes::convert_half(lane, get(a)[k])),
            Op::Saturate { mem, a, round } => each(&|k| lanes::saturate(mem, round, get(a)[k])),
            Op::Bitcast(a) => get(a).to_vec(),
        })
    }
}

impl super::WordOp {
    /// Whether the operation is defined for this second operand.
    fn accepts(self, b: i64) -> bool {
        match self {
            Self::Div => b > 0,
            Self::Shl | Self::Sar => (0..64).contains(&b),
            _ => true,
        }
    }
}
