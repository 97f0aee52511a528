//! Decides which constants and loop invariants stay in registers, and which are read from memory.
//!
//! The register allocator cannot rebuild a constant, and does not know that spilling an invariant
//! costs no store. So each inner loop's spare registers are shared out here, and whatever gets none
//! is fetched from its home as late as possible, best as a memory operand.

use std::cmp::Reverse;
use std::ops::Range;

use cranelift_entity::SecondaryMap;
use iced_x86::Mnemonic;
use rustc_hash::FxHashMap;

use super::code::{Arg, Base, Class, DWORD, Function, Home, Inst, Kind, Location, Size, ValueData, XMM};
use super::fold::{memory_bytes, memory_slot, use_memory};
use super::forms;
use super::lifetimes::Lifetimes;
use crate::cpu::emitter::Value;

const CLASSES: [Class; 3] = [Class::Word, Class::Vector, Class::Mask];

/// Uses of a value at most this many instructions apart can share one fetch.
const NEARBY: usize = 12;

/// For each position and class, how many values are live from that instruction to the next.
type Pressure = Vec<[i32; 3]>;

struct Settler<'a> {
    function: &'a mut Function,
    lifetimes: Lifetimes,
    pressure: Pressure,
    /// The instructions to insert before each position.
    before: FxHashMap<usize, Vec<Inst>>,
    /// The copies in stack memory of values that some loop has no register for.
    stored: FxHashMap<Value, Value>,
}

pub fn settle(function: &mut Function) {
    let lifetimes = Lifetimes::of(function);
    let pressure = pressure(function, &lifetimes, 0..function.insts.len());
    let mut settler =
        Settler { function, lifetimes, pressure, before: FxHashMap::default(), stored: FxHashMap::default() };
    for body in std::mem::take(&mut settler.lifetimes.inner_loops) {
        settler.share_registers(body);
    }
    settler.fetch_from_homes();
}

/// The pressure over `range` from the values that are defined there.
fn pressure(function: &Function, lifetimes: &Lifetimes, range: Range<usize>) -> Pressure {
    let mut pressure = vec![[0; 3]; range.len() + 1];
    for value in function.insts[range.clone()].iter().flat_map(Inst::defs) {
        let (span, class) = (&lifetimes.spans[value], function.class(value) as usize);
        pressure[span.start - range.start][class] += 1;
        pressure[span.end.min(range.end) - range.start][class] -= 1;
    }
    for at in 1..pressure.len() {
        pressure[at] = std::array::from_fn(|class| pressure[at][class] + pressure[at - 1][class]);
    }
    pressure
}

fn peak(pressure: &[[i32; 3]], class: Class) -> i32 {
    pressure.iter().map(|live| live[class as usize]).max().unwrap_or(0)
}

impl Settler<'_> {
    fn has_home(&self, value: Value) -> bool {
        self.function.values[value].home.is_some()
    }

    /// What a loop reads and does not define, from the dearest to keep in memory to the cheapest.
    fn invariants(&self, body: Range<usize>) -> Vec<Value> {
        let mut costs = FxHashMap::<Value, u32>::default();
        for inst in &self.function.insts[body.clone()] {
            inst.for_each_use(|value| {
                if self.has_home(value) || self.lifetimes.spans[value].start < body.start {
                    *costs.entry(value).or_default() +=
                        if memory_slot(inst, value).is_some() { 1 } else { 3 };
                }
            });
        }
        let mut invariants: Vec<Value> = costs.keys().copied().collect();
        invariants.sort_by_key(|value| (Reverse(costs[value]), *value));
        invariants
    }

    fn share_registers(&mut self, body: Range<usize>) {
        let own = pressure(self.function, &self.lifetimes, body.clone());
        let invariants = self.invariants(body.clone());
        let mut renamed = FxHashMap::default();
        for class in CLASSES {
            let registers = self.function.registers(class);
            let wanted: Vec<Value> =
                invariants.iter().copied().filter(|&value| self.function.class(value) == class).collect();
            let spare = registers - peak(&own, class);
            // Those left in memory need a register to pass through.
            let kept = if wanted.len() as i32 <= spare { wanted.len() } else { (spare - 1).max(0) as usize };
            let fetched = wanted[..kept].iter().filter(|&&value| self.has_home(value)).count();
            let crowded = peak(&self.pressure[body.clone()], class) + fetched as i32 > registers;

            for &value in &wanted[..kept] {
                // A copy that lasts only for the loop outweighs whatever waits for the loop to end.
                if self.has_home(value) || crowded && self.lifetimes.spans[value].end > body.end + 1 {
                    let (copy, inst) = self.fetch(value);
                    self.before.entry(body.start - 1).or_default().push(inst);
                    renamed.insert(value, copy);
                }
            }
            for &value in &wanted[kept..] {
                if !self.has_home(value) {
                    renamed.insert(value, self.store(value));
                }
            }
            for (position, live) in body.clone().zip(&own) {
                self.pressure[position][class as usize] = live[class as usize] + kept as i32;
            }
        }
        for inst in &mut self.function.insts[body] {
            inst.rename_uses(|value| renamed.get(&value).copied().unwrap_or(value));
        }
    }

    /// A twin of `value` whose home is on the stack, where its definition stores it.
    fn store(&mut self, value: Value) -> Value {
        if let Some(&twin) = self.stored.get(&value) {
            return twin;
        }
        let function = &mut *self.function;
        let size = function.values[value].size;
        // An instruction may name a wider register than the value fills.
        let room = if size.class() == Class::Vector { function.width } else { size.bytes() };
        let offset = function.stack_bytes.next_multiple_of(room) as i32;
        function.stack_bytes = offset as u32 + room;
        let args = [Arg::Memory(Location::new(Base::Stack, offset, size.bytes())), Arg::Use(value, size)];
        let store = forms::inst(function.isa, Kind::Write, forms::mover(size), &args);
        self.before.entry(self.lifetimes.spans[value].start + 1).or_default().insert(0, store);
        let twin = function.values.push(ValueData { size, home: Some(Home::Stack(offset)) });
        self.stored.insert(value, twin);
        twin
    }

    /// A new value in a register that equals `value`, and the instruction that makes it. That
    /// instruction leaves the flags alone.
    fn fetch(&mut self, value: Value) -> (Value, Inst) {
        let function = &mut *self.function;
        let size = function.values[value].size;
        let copy = function.value(size);
        let (mnemonic, size, source) = match function.values[value].home.clone() {
            None => (forms::mover(size), size, Arg::Use(value, size)),
            Some(Home::Immediate(word)) if word >> 31 == 0 => (Mnemonic::Mov, DWORD, Arg::Imm(word)),
            Some(Home::Immediate(word)) => (Mnemonic::Mov, size, Arg::Imm(word)),
            Some(Home::Stack(offset)) => {
                (forms::mover(size), size, Arg::Memory(Location::new(Base::Stack, offset, size.bytes())))
            }
            Some(Home::Constant(pattern)) => match size {
                Size::Vector(_) if pattern == [0] => {
                    let mut zero =
                        forms::inst(function.isa, Kind::Pure, Mnemonic::Vxorps, &[Arg::Def(copy, XMM); 3]);
                    zero.args.truncate(1);
                    return (copy, zero);
                }
                Size::Vector(_) if pattern.len() <= 4 => {
                    (Mnemonic::Vbroadcastss, size, Arg::Memory(function.pooled(&pattern, 4)))
                }
                _ => (forms::mover(size), size, Arg::Memory(function.pooled(&pattern, size.bytes()))),
            },
        };
        let kind = if matches!(source, Arg::Use(..)) { Kind::Copy } else { Kind::Pure };
        (copy, forms::inst(function.isa, kind, mnemonic, &[Arg::Def(copy, size), source]))
    }

    /// Makes the home of `value` a memory operand of `inst`, if it can take one.
    fn fold(&mut self, inst: &mut Inst, value: Value) -> bool {
        let Some(slot) = memory_slot(inst, value) else { return false };
        let (whole, element) = memory_bytes(inst);
        let location = match self.function.values[value].home.clone() {
            Some(Home::Stack(offset)) => Location::new(Base::Stack, offset, whole),
            Some(Home::Constant(pattern)) => match element.filter(|&bytes| pattern.len() <= bytes as usize) {
                Some(bytes) => Location { broadcast: true, ..self.function.pooled(&pattern, bytes) },
                None => self.function.pooled(&pattern, whole),
            },
            Some(Home::Immediate(_)) | None => return false,
        };
        use_memory(inst, slot, location);
        true
    }

    /// How many of the `uses`, which lie in one block, one fetch can serve without causing a spill.
    fn run_length(&self, class: Class, uses: &[usize]) -> usize {
        let registers = self.function.registers(class);
        let joins = |pair: &&[usize]| {
            pair[1] - pair[0] <= NEARBY && peak(&self.pressure[pair[0] - 1..pair[1]], class) < registers
        };
        1 + uses.windows(2).take_while(joins).count()
    }

    fn fetch_from_homes(mut self) {
        let insts = std::mem::take(&mut self.function.insts);
        let mut uses = SecondaryMap::<Value, Vec<usize>>::new();
        let mut block_ends = vec![insts.len(); insts.len()];
        for (position, inst) in insts.iter().enumerate() {
            inst.for_each_use(|value| {
                if self.has_home(value) && uses[value].last() != Some(&position) {
                    uses[value].push(position);
                }
            });
        }
        for position in (1..insts.len()).rev() {
            let starts_block = matches!(insts[position].kind, Kind::Label(_));
            block_ends[position - 1] = if starts_block { position } else { block_ends[position] };
        }

        // Each value's copy in a register, and the last position that it serves.
        let mut fetched = FxHashMap::<Value, (Value, usize)>::default();
        let mut settled = Vec::with_capacity(insts.len());
        for (position, mut inst) in insts.into_iter().enumerate() {
            settled.extend(self.before.remove(&position).unwrap_or_default());
            // Each argument of a jump needs a register of its own.
            let shares = !matches!(inst.kind, Kind::Jump(_));
            for value in inst.uses() {
                if !shares
                    || !self.has_home(value)
                    || fetched.get(&value).is_some_and(|copy| copy.1 >= position)
                {
                    continue;
                }
                let (all, class) = (&uses[value], self.function.class(value));
                let ahead = &all[all.partition_point(|&at| at < position)
                    ..all.partition_point(|&at| at < block_ends[position])];
                let run = self.run_length(class, ahead);
                if run > 2 || !self.fold(&mut inst, value) {
                    let (copy, fetch) = self.fetch(value);
                    settled.push(fetch);
                    fetched.insert(value, (copy, ahead[run - 1]));
                    self.pressure[position - 1..ahead[run - 1]]
                        .iter_mut()
                        .for_each(|live| live[class as usize] += 1);
                }
            }
            inst.rename_uses(|value| match self.has_home(value) {
                false => value,
                true if shares => fetched[&value].0,
                true => {
                    let (copy, fetch) = self.fetch(value);
                    settled.push(fetch);
                    copy
                }
            });
            settled.push(inst);
        }
        self.function.insts = settled;
    }
}
