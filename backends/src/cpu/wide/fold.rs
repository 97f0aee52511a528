//! Rewrites that need to know every use of a value.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::code::{Arg, Function, Inst, Kind, Location};
use super::forms;
use super::lifetimes::Lifetimes;
use crate::cpu::emitter::Value;

/// Drops what selection emitted and then found a better way to do.
pub fn remove_unused(function: &mut Function) {
    let mut used = SecondaryMap::<Value, bool>::with_capacity(function.values.len());
    let mut flags_used = false;
    function.insts.reverse();
    function.insts.retain(|inst| {
        let keep = match inst.kind {
            Kind::SetsFlags => std::mem::take(&mut flags_used),
            Kind::Pure
            | Kind::Commutative
            | Kind::Fma(_)
            | Kind::Load
            | Kind::Read
            | Kind::Gather
            | Kind::ReadsFlags => inst.defs().any(|value| used[value]),
            _ => true,
        };
        if keep {
            flags_used |= inst.kind == Kind::ReadsFlags;
            inst.for_each_use(|value| used[value] = true);
        }
        keep
    });
    function.insts.reverse();
}

/// The argument that reads `value`, if memory could take its place, and the one that it must then
/// change places with.
pub fn memory_slot(inst: &Inst, value: Value) -> Option<(usize, usize)> {
    let mut uses = 0;
    inst.for_each_use(|used| uses += usize::from(used == value));
    if uses != 1 || inst.args.iter().any(|arg| matches!(arg, Arg::Memory(_))) {
        return None;
    }
    let at = inst.args.iter().position(|arg| matches!(*arg, Arg::Use(used, _) if used == value))?;
    let slot = inst.code.op_code().op_kinds().iter().position(|&slot| forms::takes_memory(slot))?;
    match inst.kind {
        Kind::Fma(_) => Some((at, at)),
        Kind::Commutative if matches!(inst.args[slot], Arg::Use(..)) => Some((at, slot)),
        _ => (at == slot).then_some((at, slot)),
    }
}

/// The bytes that a memory operand of `inst` would read, whole and as a broadcast element.
pub fn memory_bytes(inst: &Inst) -> (u32, Option<u32>) {
    let form = inst.code.op_code();
    (
        form.memory_size().size() as u32,
        form.can_broadcast().then(|| form.broadcast_memory_size().size() as u32),
    )
}

pub fn use_memory(inst: &mut Inst, (at, slot): (usize, usize), location: Location) {
    inst.args[at] = Arg::Memory(location);
    inst.args.swap(at, slot);
}

/// Turns each load with one use into its user's memory operand, unless a store comes between them.
pub fn fold_loads(function: &mut Function) {
    let mut uses = SecondaryMap::<Value, u32>::with_capacity(function.values.len());
    function.insts.iter().for_each(|inst| inst.for_each_use(|value| uses[value] += 1));
    let mut loads = FxHashMap::<Value, (usize, Location)>::default();
    let mut folded = vec![false; function.insts.len()];
    for (position, inst) in function.insts.iter_mut().enumerate() {
        // The latest load first: the others were waiting in registers anyway.
        let mut candidates = inst.uses();
        candidates.retain(|value| loads.contains_key(value));
        candidates.sort_by_key(|value| std::cmp::Reverse(loads[value].0));
        for value in candidates {
            let (load, location) = loads[&value];
            let Some(slot) = memory_slot(inst, value) else { continue };
            let (whole, element) = memory_bytes(inst);
            let bytes = u32::from(location.bytes);
            if if location.broadcast { element == Some(bytes) } else { whole <= bytes } {
                use_memory(inst, slot, location);
                folded[load] = true;
            }
        }
        match (inst.kind, &mut inst.args[..]) {
            (Kind::Write | Kind::Label(_), _) => loads.clear(),
            (Kind::Load, [Arg::Def(value, _), Arg::Memory(location)]) => {
                if uses[*value] == 1 {
                    loads.insert(*value, (position, *location));
                }
                // The load itself broadcasts by its mnemonic.
                location.broadcast = false;
            }
            _ => {}
        }
    }
    let mut folded = folded.into_iter();
    function.insts.retain(|_| folded.next() == Some(false));
}

/// Decides which input each destructive instruction overwrites: one that it is the last to read,
/// and for choice one that a loop carries, so that no move is needed.
pub fn tie_operands(function: &mut Function) {
    let lifetimes = Lifetimes::of(function);
    let mut carried = SecondaryMap::<Value, bool>::with_capacity(function.values.len());
    for (position, inst) in function.insts.iter_mut().enumerate() {
        let merit = |arg: Arg| match arg {
            Arg::Use(value, _) if lifetimes.spans[value].end == position => 2 + u8::from(carried[value]),
            Arg::Use(..) => 1,
            _ => 0,
        };
        match (inst.kind, &inst.args[..]) {
            (Kind::Label(_), _) => inst.defs().for_each(|param| carried[param] = true),
            (Kind::Fma(mnemonics), &[Arg::Def(result, size), a, b, c]) => {
                let (a, b) = if merit(b) > merit(a) { (b, a) } else { (a, b) };
                let in_memory = |arg| matches!(arg, Arg::Memory(_));
                let (mnemonic, [tied, second, third]) = match merit(a) > merit(c) {
                    true if in_memory(b) => (mnemonics[0], [a, c, b]),
                    true => (mnemonics[1], [a, b, c]),
                    false => (mnemonics[2], [c, a, b]),
                };
                let Arg::Use(tied, _) = tied else { unreachable!("only one operand is in memory") };
                carried[result] = carried[tied];
                let registers = [Arg::Use(tied, size); 3];
                *inst = forms::inst(function.isa, Kind::Pure, mnemonic, &registers);
                inst.args.copy_from_slice(&[Arg::Tied(result, tied, size), second, third]);
            }
            (Kind::Commutative, &[Arg::Tied(result, a, size), second @ Arg::Use(b, _)])
                if merit(second) > merit(Arg::Use(a, size)) =>
            {
                inst.args.copy_from_slice(&[Arg::Tied(result, b, size), Arg::Use(a, size)]);
            }
            _ => {}
        }
    }
}
