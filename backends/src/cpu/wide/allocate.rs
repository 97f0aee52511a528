//! Register allocation, by regalloc2.

use std::ops::Range;

use cranelift_entity::{EntityRef, SecondaryMap};
use regalloc2::{
    InstRange, MachineEnv, Operand, OperandConstraint, OperandKind, OperandPos, Output, PReg, PRegSet,
    RegClass, RegallocOptions, VReg,
};
use smallvec::SmallVec;

use super::code::{Arg, Base, Class, Function, Inst, Kind, Size};
use super::fold::memory_slot;
use crate::cpu::Error;
use crate::cpu::emitter::{Block, BlockKind, Value};

/// The general registers that a strip may overwrite, and those that it must put back.
const CALLER_SAVED: [usize; 9] = [0, 1, 2, 6, 7, 8, 9, 10, 11];
pub const CALLEE_SAVED: [usize; 6] = [3, 5, 12, 13, 14, 15];

/// The bytes in which the allocator measures spill slots.
pub const SLOT_BYTES: u32 = 8;

#[derive(Default)]
struct Node {
    insts: Range<usize>,
    cold: bool,
    successors: SmallVec<[regalloc2::Block; 2]>,
    predecessors: SmallVec<[regalloc2::Block; 2]>,
    params: Vec<VReg>,
    jump_args: Vec<VReg>,
}

/// The function as regalloc2 sees it. Operands are in the order of the arguments, with a mask last.
struct View<'a> {
    function: &'a Function,
    nodes: Vec<Node>,
    operands: Vec<Operand>,
    operand_starts: Vec<usize>,
}

/// Masks take the allocator's third class, whatever its name.
fn reg_class(class: Class) -> RegClass {
    match class {
        Class::Word => RegClass::Int,
        Class::Vector => RegClass::Float,
        Class::Mask => RegClass::Vector,
    }
}

impl<'a> View<'a> {
    fn new(function: &'a Function) -> View<'a> {
        let mut view = View { function, nodes: Vec::new(), operands: Vec::new(), operand_starts: vec![0] };
        let mut numbers = SecondaryMap::<Block, usize>::new();
        for (position, inst) in function.insts.iter().enumerate() {
            if let Kind::Label(block) = inst.kind {
                numbers[block] = view.nodes.len();
                let params = inst.defs().map(|param| view.vreg(param)).collect();
                let cold = function.blocks[block] == BlockKind::Cold;
                view.nodes.push(Node { insts: position..position, cold, params, ..Node::default() });
            }
        }
        let mut current = 0;
        for (position, inst) in function.insts.iter().enumerate() {
            match inst.kind {
                Kind::Label(block) => current = numbers[block],
                Kind::Jump(to) => {
                    view.nodes[current].jump_args = inst.uses().iter().map(|&arg| view.vreg(arg)).collect();
                    view.connect(current, numbers[to]);
                }
                Kind::Branch { then, otherwise, .. } => {
                    view.connect(current, numbers[then]);
                    view.connect(current, numbers[otherwise]);
                    view.add_operands(inst);
                }
                _ => view.add_operands(inst),
            }
            view.nodes[current].insts.end = position + 1;
            view.operand_starts.push(view.operands.len());
        }
        view
    }

    fn vreg(&self, value: Value) -> VReg {
        VReg::new(value.index(), reg_class(self.function.class(value)))
    }

    fn connect(&mut self, from: usize, to: usize) {
        self.nodes[from].successors.push(regalloc2::Block::new(to));
        self.nodes[to].predecessors.push(regalloc2::Block::new(from));
    }

    fn add_operands(&mut self, inst: &Inst) {
        let first = self.operands.len();
        let general = |number: u8| PReg::new(number.into(), RegClass::Int);
        for (at, arg) in inst.args.iter().enumerate() {
            let operand = match *arg {
                Arg::Use(value, _) if memory_slot(inst, value) == Some((at, at)) => {
                    Operand::any_use(self.vreg(value))
                }
                Arg::Use(value, _) => Operand::reg_use(self.vreg(value)),
                Arg::Def(value, _) => Operand::reg_def(self.vreg(value)),
                Arg::EarlyDef(value, _) => Operand::reg_def_at_start(self.vreg(value)),
                Arg::Tied(result, input, _) => {
                    self.operands.push(Operand::reg_use(self.vreg(input)));
                    Operand::reg_reuse_def(self.vreg(result), self.operands.len() - 1 - first)
                }
                Arg::FixedUse(value, number) => Operand::reg_fixed_use(self.vreg(value), general(number)),
                Arg::FixedDef(value, number) => Operand::reg_fixed_def(self.vreg(value), general(number)),
                Arg::Memory(location) => {
                    if let Base::Value(base) = location.base {
                        self.operands.push(Operand::reg_use(self.vreg(base)));
                    }
                    match location.index {
                        // Bochs, on which the tests run AVX-512, refuses the upper sixteen here.
                        Some((index, Size::Vector(_), _)) => Operand::new(
                            self.vreg(index),
                            OperandConstraint::Limit(16),
                            OperandKind::Use,
                            OperandPos::Early,
                        ),
                        Some((index, ..)) => Operand::reg_use(self.vreg(index)),
                        None => continue,
                    }
                }
                Arg::Imm(_) => continue,
            };
            self.operands.push(operand);
        }
        self.operands.extend(inst.mask.map(|mask| Operand::reg_use(self.vreg(mask.0))));
    }
}

impl regalloc2::Function for View<'_> {
    fn num_insts(&self) -> usize {
        self.function.insts.len()
    }

    fn num_blocks(&self) -> usize {
        self.nodes.len()
    }

    fn entry_block(&self) -> regalloc2::Block {
        regalloc2::Block::new(0)
    }

    fn block_insns(&self, block: regalloc2::Block) -> InstRange {
        let insts = &self.nodes[block.index()].insts;
        InstRange::new(regalloc2::Inst::new(insts.start), regalloc2::Inst::new(insts.end))
    }

    fn block_succs(&self, block: regalloc2::Block) -> &[regalloc2::Block] {
        &self.nodes[block.index()].successors
    }

    fn block_preds(&self, block: regalloc2::Block) -> &[regalloc2::Block] {
        &self.nodes[block.index()].predecessors
    }

    fn block_params(&self, block: regalloc2::Block) -> &[VReg] {
        &self.nodes[block.index()].params
    }

    fn is_block_cold(&self, block: regalloc2::Block) -> bool {
        self.nodes[block.index()].cold
    }

    fn is_ret(&self, inst: regalloc2::Inst) -> bool {
        self.function.insts[inst.index()].kind == Kind::Return
    }

    fn is_branch(&self, inst: regalloc2::Inst) -> bool {
        matches!(self.function.insts[inst.index()].kind, Kind::Jump(_) | Kind::Branch { .. })
    }

    fn branch_blockparams(&self, block: regalloc2::Block, _: regalloc2::Inst, _: usize) -> &[VReg] {
        &self.nodes[block.index()].jump_args
    }

    fn inst_operands(&self, inst: regalloc2::Inst) -> &[Operand] {
        &self.operands[self.operand_starts[inst.index()]..self.operand_starts[inst.index() + 1]]
    }

    fn inst_clobbers(&self, _: regalloc2::Inst) -> PRegSet {
        PRegSet::empty()
    }

    fn num_vregs(&self) -> usize {
        self.function.values.len()
    }

    fn spillslot_size(&self, class: RegClass) -> usize {
        if class == RegClass::Float { (self.function.width / SLOT_BYTES) as usize } else { 1 }
    }
}

pub fn allocate(function: &Function) -> Result<Output, Error> {
    fn set(class: Class, numbers: impl IntoIterator<Item = usize>) -> PRegSet {
        numbers.into_iter().map(|number| PReg::new(number, reg_class(class))).collect()
    }
    // The allocator packs a value's number into a few bits, and checks that only in a debug build.
    if function.values.len() >= VReg::MAX {
        return Err(Error::new(format!("the body of one loop has more than {} values", VReg::MAX - 1)));
    }
    let vectors = set(Class::Vector, 0..function.isa.vector_registers() as usize);
    let environment = MachineEnv {
        // `k0` cannot mask an instruction.
        preferred_regs_by_class: [set(Class::Word, CALLER_SAVED), vectors, set(Class::Mask, 1..8)],
        non_preferred_regs_by_class: [set(Class::Word, CALLEE_SAVED), PRegSet::empty(), PRegSet::empty()],
        scratch_by_class: [None; 3],
        fixed_stack_slots: Vec::new(),
    };
    let options = RegallocOptions { validate_ssa: cfg!(debug_assertions), ..RegallocOptions::default() };
    regalloc2::run(&View::new(function), &environment, &options).map_err(Error::new)
}
