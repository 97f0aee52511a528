//! Loads and gathers.

use tegula_ir::strip::{Access, Binary, Lane, Mem, Shift, Stride, WordOp};
use tegula_ir::target::Isa;

use super::{Registers, Rounds, Splitter, Vector};
use crate::cpu::emitter::{BLOCK, BlockKind, Place, Shape, Tail, Value, ZERO, lane_bytes};

/// The longest stride at which shuffling whole registers beats loading each lane.
const SHUFFLED_STRIDE: u32 = 4;

/// The fewest lanes for which a gather instruction beats loading each lane.
const GATHERED_LANES: u32 = 8;

/// What a load gives, and from which type of element.
#[derive(Clone, Copy)]
struct Loaded {
    mem: Mem,
    lane: Lane,
    lanes: u32,
    /// How many of the lanes to read. The others hold anything.
    wanted: u32,
}

/// Gives the places of a strided access's lanes, in order.
pub(super) enum Cursor {
    Fixed {
        next: Place,
        step: i64,
    },
    /// Every other lane is reached by indexing, so `base` moves two steps at a time.
    Moving {
        base: Value,
        step: Value,
        lane: u32,
    },
}

pub(super) fn is_signed(mem: Mem) -> bool {
    matches!(mem, Mem::I8 | Mem::I16 | Mem::I32)
}

/// Cuts so many bytes into runs, longest first, and gives each one's start and length.
pub(super) fn powers_of_two(bytes: u32) -> impl Iterator<Item = (u32, u32)> {
    let sizes = (0..=bytes.ilog2()).rev().map(|bit| 1 << bit);
    sizes.filter(move |size| bytes & size != 0).map(move |size| (bytes & !(2 * size - 1), size))
}

impl Splitter<'_> {
    /// Whether the ISA can mask off elements of this size in a load or store.
    pub(super) fn has_tails(&self, unit: u32) -> bool {
        self.isa == Isa::Avx512 || self.isa == Isa::Avx2 && unit >= 4
    }

    /// Whether one instruction can move elements of this size anywhere in a wide register.
    pub(super) fn has_permutes(&self, unit: u32) -> bool {
        self.isa == Isa::Avx512 && unit >= 2 || self.isa == Isa::Avx2 && unit >= 4
    }

    /// The most lanes that an access touches, and their number if only a run can tell it.
    pub(super) fn extent(&self, access: &Access, lanes: u32) -> (u32, Option<Value>) {
        let count = access.count.filter(|_| lanes > 1).map(|count| self.scalar(count));
        match count.and_then(|count| self.constants.get(&count)) {
            // Out of range, the access is in code that never runs.
            Some(&known) => (known.clamp(1, lanes.into()) as u32, None),
            None => (lanes, count),
        }
    }

    /// The bytes from one lane's element to the next.
    pub(super) fn step(&mut self, access: &Access) -> Value {
        let unit = i64::from(access.mem.bytes());
        match access.stride {
            Stride::Const(stride) => self.word(i64::from(stride) * unit),
            Stride::Word(stride) => self.word_imm(WordOp::Mul, self.scalar(stride), unit),
        }
    }

    pub(super) fn cursor(&mut self, access: &Access) -> Cursor {
        let place = self.place(access.address);
        match access.stride {
            Stride::Const(stride) => {
                Cursor::Fixed { next: place, step: i64::from(stride) * i64::from(access.mem.bytes()) }
            }
            Stride::Word(_) => {
                Cursor::Moving { base: self.out.address(place), step: self.step(access), lane: 0 }
            }
        }
    }

    pub(super) fn advance(&mut self, cursor: &mut Cursor) -> Place {
        match cursor {
            Cursor::Fixed { next, step } => std::mem::replace(next, next.plus(*step)),
            Cursor::Moving { base, step, lane } => {
                let odd = *lane % 2 == 1;
                if *lane > 0 && !odd {
                    *base = self.out.address(Place { base: *base, index: Some((*step, 2)), offset: 0 });
                }
                *lane += 1;
                Place { base: *base, index: odd.then_some((*step, 1)), offset: 0 }
            }
        }
    }

    pub(super) fn copy_element(&mut self, bytes: u32, from: Place, to: Place) {
        let mem = [Mem::U8, Mem::U16, Mem::U32, Mem::I64][bytes.ilog2() as usize];
        let word = self.out.load_word(mem, from);
        self.out.store_word(bytes, to, word);
    }

    /// Copies `count` consecutive elements, a word at a time while that many bytes are left.
    pub(super) fn copy_dense(&mut self, unit: u32, count: Value, from: Place, to: Place) {
        let (from, to) = (self.out.address(from), self.out.address(to));
        let (zero, bytes) = (self.word(0), self.word_imm(WordOp::Mul, count, unit.into()));
        let words = self.word_imm(WordOp::And, bytes, !7);
        for (start, end, step) in
            [(zero, words, 8), (words, bytes, unit)].into_iter().take(2 - unit as usize / 8)
        {
            self.count(start, end, step, |this, at| {
                let [from, to] = [from, to].map(|base| Place { base, index: Some((at, 1)), offset: 0 });
                this.copy_element(step, from, to);
            });
        }
    }

    /// A loop over the first `count` lanes of an access: `body` is given each one's number and place.
    pub(super) fn visit_lanes(
        &mut self,
        access: &Access,
        count: Value,
        body: impl FnOnce(&mut Self, Value, Place),
    ) {
        let (start, step) = (self.word(0), self.step(access));
        let inits = &[self.out.address(self.place(access.address))];
        let rounds = Rounds { start, end: count, step: 1, kind: BlockKind::Plain, inits, shapes: &[None] };
        self.rounds(rounds, |this, lane, pointer| {
            body(this, lane, Place::at(pointer[0]));
            (vec![this.out.word_op(WordOp::Add, pointer[0], step)], None)
        });
    }

    pub(super) fn load(&mut self, access: &Access, lane: Lane, lanes: u32) -> Vector {
        let (place, unit) = (self.place(access.address), access.mem.bytes());
        let (wanted, count) = self.extent(access, lanes);
        let loaded = Loaded { mem: access.mem, lane, lanes, wanted };
        match (access.stride, count) {
            _ if lanes == 1 => self.load_dense(loaded, place),
            (Stride::Const(0), _) => self.load_broadcast(loaded, place),
            (Stride::Const(1), None) => self.load_dense(loaded, place),
            (Stride::Const(1), Some(count)) if self.has_tails(unit) => {
                self.pieces(loaded, |this, first, lanes| {
                    let tail = Tail { unit, width: (lanes * unit).max(BLOCK), first, count };
                    this.wide().load_tail(tail, place.plus(first * unit))
                })
            }
            (stride, Some(count)) => {
                let copy = self.temporary(lanes * unit);
                if stride == Stride::Const(1) {
                    self.copy_dense(unit, count, place, copy);
                } else {
                    self.visit_lanes(access, count, |this, lane, from| {
                        this.copy_element(unit, from, Place { index: Some((lane, unit as u8)), ..copy });
                    });
                }
                self.load_dense(loaded, copy)
            }
            (Stride::Const(stride), None)
                if wanted == lanes
                    && stride.unsigned_abs() <= SHUFFLED_STRIDE
                    && ((lanes - 1) * stride.unsigned_abs() + 1) * unit >= BLOCK =>
            {
                if self.has_permutes(unit) && self.piece(lane, lanes).lanes * unit > BLOCK {
                    self.load_permuted(loaded, place, stride)
                } else {
                    self.load_shuffled(loaded, place, stride)
                }
            }
            (_, None) => {
                let mut cursor = self.cursor(access);
                self.load_lanes(loaded, |this, _| this.advance(&mut cursor))
            }
        }
    }

    /// Builds each register from its elements, which `fetch` packs given the first lane and how many.
    fn pieces(&mut self, loaded: Loaded, mut fetch: impl FnMut(&mut Self, u32, u32) -> Value) -> Vector {
        let Loaded { mem, lane, lanes, wanted } = loaded;
        let piece = self.piece(lane, lanes);
        let registers = (0..wanted).step_by(piece.lanes as usize).map(|first| {
            let packed = fetch(self, first, piece.lanes);
            let fills_lane = mem.bytes() == lane_bytes(lane);
            if fills_lane { packed } else { self.out.extend(mem.bytes(), is_signed(mem), piece, packed) }
        });
        let mut registers: Registers = registers.collect();
        registers.resize((lanes / piece.lanes) as usize, registers[registers.len() - 1]);
        Vector { lane, lanes, registers }
    }

    fn load_dense(&mut self, loaded: Loaded, place: Place) -> Vector {
        let unit = loaded.mem.bytes();
        self.pieces(loaded, |this, first, lanes| {
            let (place, width, left) = (place.plus(first * unit), lanes * unit, loaded.wanted - first);
            let bytes = width.min(left * unit);
            if bytes.is_power_of_two() {
                this.out.load(bytes, place)
            } else if this.has_tails(unit) {
                let tail = Tail { unit, width: width.max(BLOCK), first: 0, count: this.word(left.into()) };
                this.wide().load_tail(tail, place)
            } else {
                this.load_bytes(bytes, place)
            }
        })
    }

    /// Reads just so many bytes into a register.
    fn load_bytes(&mut self, bytes: u32, place: Place) -> Value {
        let block = |start: u32| {
            let mut runs = powers_of_two((bytes - start).min(BLOCK));
            let (_, first) = runs.next().expect("a block has a byte");
            let low = self.out.load(first, place.plus(start));
            runs.fold(low, |block, (at, size)| {
                self.out.load_lane(size, at / size, place.plus(start + at), block)
            })
        };
        let blocks = (0..bytes).step_by(BLOCK as usize).map(block).collect();
        self.join_blocks(blocks)
    }

    fn load_broadcast(&mut self, Loaded { mem, lane, lanes, .. }: Loaded, place: Place) -> Vector {
        let piece = self.piece(lane, lanes);
        let register = if mem.bytes() == lane_bytes(lane) {
            self.out.load_broadcast(piece, place)
        } else {
            let word = self.out.load_word(mem, place);
            self.out.splat(piece, word)
        };
        self.repeat(lane, lanes, register)
    }

    /// Windows that overlap by one element cover a register's span exactly.
    fn load_permuted(&mut self, loaded: Loaded, place: Place, stride: i32) -> Vector {
        let (unit, windows) = (loaded.mem.bytes(), stride.unsigned_abs());
        self.pieces(loaded, |this, first, lanes| {
            let last = lanes - 1;
            let lowest = i64::from(stride) * i64::from(if stride > 0 { first } else { first + last });
            let start = |window: u32| place.plus((lowest + i64::from(window * last)) * i64::from(unit));
            let sources: Registers = (0..windows).map(|at| this.out.load(lanes * unit, start(at))).collect();
            let pick = |lane: u32| {
                let element = windows * if stride > 0 { lane } else { last - lane };
                let window = (element / last).min(windows - 1);
                (window as usize, element - window * last)
            };
            this.wide().permute(unit, &sources, &(0..lanes).map(pick).collect::<Vec<_>>())
        })
    }

    /// Shuffles each block's elements out of windows of a block's size, which extends them too.
    fn load_shuffled(
        &mut self,
        Loaded { mem, lane, lanes, .. }: Loaded,
        place: Place,
        stride: i32,
    ) -> Vector {
        let (unit, size, piece) = (mem.bytes(), lane_bytes(lane), self.piece(lane, lanes));
        let offset = |lane: u32| lane as i32 * stride * unit as i32;
        let last_window = offset(0).max(offset(lanes - 1)) + unit as i32 - BLOCK as i32;
        // A signed element goes to the top of its lane, to be shifted down.
        let padding = if is_signed(mem) { size - unit } else { 0 };
        let (width, block_lanes) = (piece.bytes().max(BLOCK), piece.lanes.min(BLOCK / size));

        let mut registers = Registers::new();
        for first in (0..lanes).step_by(piece.lanes as usize) {
            let mut missing: Vec<u32> = (0..piece.lanes).collect();
            let mut merged = None;
            while !missing.is_empty() {
                let (mut pattern, mut blocks) = (vec![ZERO; width as usize], Registers::new());
                for block in 0..width / BLOCK {
                    let own = missing.iter().filter(|&&at| at / block_lanes == block);
                    let window = own.map(|&at| offset(first + at)).fold(last_window, i32::min);
                    blocks.push(self.out.load(BLOCK, place.plus(window)));
                    missing.retain(|&at| {
                        let within = (offset(first + at) - window) as u32;
                        let covered = at / block_lanes == block && within + unit <= BLOCK;
                        for byte in (0..unit).filter(|_| covered) {
                            pattern[(at * size + padding + byte) as usize] = (within + byte) as u8;
                        }
                        !covered
                    });
                }
                let source = self.join_blocks(blocks);
                let found = self.out.shuffle(source, &pattern);
                merged =
                    Some(merged.map_or(found, |merged| self.out.binary(piece, Binary::Or, merged, found)));
            }
            registers.extend(merged);
        }
        let vector = Vector { lane, lanes, registers };
        if padding == 0 { vector } else { self.shift(Shift::Right, &vector, 8 * padding as u8) }
    }

    pub(super) fn join_blocks(&mut self, mut blocks: Registers) -> Value {
        blocks.resize(blocks.len().next_power_of_two(), blocks[0]);
        self.regroup(Shape::raw(BLOCK), &blocks, Shape::raw(BLOCK * blocks.len() as u32).lanes)[0]
    }

    /// Loads each lane from the place that `locate` gives for it.
    fn load_lanes(&mut self, loaded: Loaded, mut locate: impl FnMut(&mut Self, u32) -> Place) -> Vector {
        let unit = loaded.mem.bytes();
        self.pieces(loaded, |this, first, lanes| {
            let block_lanes = lanes.min(BLOCK / unit);
            let mut blocks = Registers::new();
            for start in (first..loaded.wanted.min(first + lanes)).step_by(block_lanes as usize) {
                let place = locate(this, start);
                let mut block = this.out.load(unit, place);
                for lane in 1..block_lanes.min(loaded.wanted - start) {
                    let place = locate(this, start + lane);
                    block = this.out.load_lane(unit, lane, place, block);
                }
                blocks.push(block);
            }
            this.join_blocks(blocks)
        })
    }

    pub(super) fn gather(&mut self, mem: Mem, base: Value, index: &Vector, lane: Lane) -> Vector {
        let (unit, loaded) = (mem.bytes(), Loaded { mem, lane, lanes: index.lanes, wanted: index.lanes });
        let element = |index| Place { base, index: Some((index, unit as u8)), offset: 0 };
        if index.lanes == 1 {
            let index = self.out.extract(index.lane, index.registers[0]);
            return self.load_dense(loaded, element(index));
        }
        if index.lane == Lane::I32 && unit >= 4 && self.piece(lane, index.lanes).lanes >= GATHERED_LANES {
            return self.pieces(loaded, |this, first, lanes| {
                let part = this.part(index, first, lanes).registers[0];
                this.wide().gather(unit, lanes, base, part)
            });
        }
        let (indices, index_mem) =
            (self.spill(index), if index.lane == Lane::I32 { Mem::I32 } else { Mem::I64 });
        self.load_lanes(loaded, |this, at| {
            element(this.out.load_word(index_mem, indices.plus(at * index_mem.bytes())))
        })
    }
}
