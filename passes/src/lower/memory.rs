//! Addresses of elements, and loads.

use tegula_ir::expr::ExprId;
use tegula_ir::graph::Layout;
use tegula_ir::kernel::{Place, Slot};
use tegula_ir::scalar::Elem;
use tegula_ir::strip::{Access, Binary, Builder, Lane, MAX_LANES, Op, Reg, Shift, Stride, Type, WordOp};

use super::context::{Context, Value};
use super::linear::Linear;
use super::ops;

const LONGEST_STRIDE: i64 = 1 << 17;

/// The lane that an element is loaded into.
pub fn stored_lane(elem: Elem) -> Lane {
    if elem == Elem::Bool { Lane::I16 } else { ops::lane(elem) }
}

/// The elements from one subscript to the next on each axis, and from one panel to the next.
fn strides(b: &mut Builder, sizes: Reg, slot: &Slot) -> (Vec<Linear>, Linear) {
    let shape: Vec<Linear> = match &slot.place {
        Place::Scratch { shape, .. } => shape.iter().map(|&length| Linear::default().plus(length)).collect(),
        _ => slot.ty.shape.iter().map(|extent| Linear::size(b, sizes, extent)).collect(),
    };
    let one = Linear::default().plus(1);
    let (mut strides, mut stride, mut panel) = (vec![one.clone(); shape.len()], one, Linear::default());
    let panels = match slot.layout {
        Layout::Panels { outer, axis, width } => {
            Some((usize::from(outer), usize::from(axis), i64::from(width)))
        }
        _ => None,
    };
    stride = stride.times(panels.map_or(1, |(.., width)| width));
    for axis in (0..shape.len()).rev() {
        if panels.is_none_or(|(_, cut, _)| cut != axis) {
            strides[axis] = stride.clone();
            stride = stride.product(b, &shape[axis]);
        }
        if let Some((_, cut, width)) = panels.filter(|&(outer, ..)| outer == axis) {
            let count = shape[cut].clone().plus(width - 1).word(b);
            let count = b.word_imm(WordOp::Div, count, width);
            panel = stride.clone();
            stride = stride.product(b, &Linear::of(b, count));
        }
    }
    if let Layout::Pitched(pitch) = slot.layout {
        strides[0] = Linear::size(b, sizes, &pitch.into());
    }
    (strides, panel)
}

/// Each subscript with its stride. That of a panel's axis becomes two: the panel, and the place in it.
fn steps(b: &mut Builder, sizes: Reg, slot: &Slot, index: Vec<Value>, lanes: u16) -> Vec<(Value, Linear)> {
    let (strides, panel_stride) = strides(b, sizes, slot);
    let mut steps: Vec<(Value, Linear)> = index.into_iter().zip(strides).collect();
    let Layout::Panels { axis, width, .. } = slot.layout else { return steps };
    let (at, width) = (usize::from(axis), i64::from(width));
    let (panel, place) = match &steps[at].0 {
        Value::Index(index)
            if index.terms.iter().all(|term| term.1 % width == 0)
                && (0..width)
                    .contains(&(index.constant.rem_euclid(width) + index.lane * (i64::from(lanes) - 1))) =>
        {
            let terms = index.terms.iter().map(|&(word, k)| (word, k / width)).collect();
            let panel = Linear { constant: index.constant.div_euclid(width), terms, lane: 0 };
            (
                Value::Index(panel),
                Value::Index(
                    Linear { lane: index.lane, ..Linear::default() }.plus(index.constant.rem_euclid(width)),
                ),
            )
        }
        Value::Index(index) if index.lane == 0 || lanes == 1 => {
            let word = index.word(b);
            let (panel, place) =
                (b.word_imm(WordOp::Div, word, width), b.word_imm(WordOp::And, word, width - 1));
            (Value::Index(Linear::of(b, panel)), Value::Index(Linear::of(b, place)))
        }
        other => {
            let all = match other {
                Value::Index(index) => index.vector(b, Lane::I32, lanes),
                Value::Vector(all) => *all,
            };
            let low = b.constant(Lane::I32, lanes, width - 1);
            (
                Value::Vector(b.shift(Shift::Right, all, width.ilog2() as u8)),
                Value::Vector(b.binary(Binary::And, all, low)),
            )
        }
    };
    steps[at].0 = place;
    steps.push((panel, panel_stride));
    steps
}

/// The bytes from a slot's first element to the one at these subscripts.
pub fn offset(b: &mut Builder, sizes: Reg, slot: &Slot, index: Vec<Linear>) -> Linear {
    let steps = steps(b, sizes, slot, index.into_iter().map(Value::Index).collect(), 1);
    steps.iter().fold(Linear::default(), |sum, (index, stride)| match index {
        Value::Index(index) => {
            sum.add(&Linear { lane: 0, ..index.clone() }.product(b, stride), slot.ty.elem.bytes() as i64)
        }
        Value::Vector(_) => unreachable!("one lane needs no vector"),
    })
}

/// Where the elements of a vector are.
pub struct Location {
    /// The address of lane 0, but for `scattered`.
    pub first: Linear,
    /// The elements from each lane to the next.
    pub stride: Linear,
    /// Subscripts that differ unevenly between lanes, each with its stride.
    scattered: Vec<(Reg, Linear)>,
}

impl Location {
    /// Whether the lanes are too far apart to be shuffled out of whole registers.
    pub fn is_far(&self) -> bool {
        self.stride.as_const().is_none_or(|stride| stride.abs() > 4)
    }
}

impl Context<'_> {
    pub fn subscripts(&mut self, index: &[ExprId], row: usize) -> Vec<Value> {
        index
            .iter()
            .map(|&e| self.index(e, row).map_or_else(|| Value::Vector(self.value(e, row)), Value::Index))
            .collect()
    }

    pub fn locate(&mut self, slot: u32, index: Vec<Value>, lanes: u16) -> Location {
        let mut location = Location {
            first: Linear::of(&self.b, self.bases[&slot]),
            stride: Linear::default(),
            scattered: Vec::new(),
        };
        let slot = &self.kernel.slots[slot as usize];
        for (index, stride) in steps(&mut self.b, self.sizes, slot, index, lanes) {
            match index {
                Value::Vector(index) => location.scattered.push((index, stride)),
                Value::Index(index) => {
                    location.stride = location.stride.add(&stride, if lanes > 1 { index.lane } else { 0 });
                    let skipped = Linear { lane: 0, ..index }.product(&mut self.b, &stride);
                    location.first = location.first.add(&skipped, slot.ty.elem.bytes() as i64);
                }
            }
        }
        location
    }

    /// The access to evenly spaced elements, of the lanes that hold any.
    pub fn access(&mut self, elem: Elem, location: &Location) -> Access {
        let stride = match location.stride.as_const() {
            Some(stride) if stride.abs() <= LONGEST_STRIDE => Stride::Const(stride as i32),
            _ => Stride::Word(location.stride.word(&mut self.b)),
        };
        let count = self.frame.count.filter(|_| stride != Stride::Const(0));
        Access { mem: ops::mem(elem), address: location.first.address(&mut self.b), stride, count }
    }

    fn locate_row(&mut self, slot: u32, index: &[ExprId], row: usize, lanes: u16) -> Location {
        let index = self.subscripts(index, row);
        self.locate(slot, index, lanes)
    }

    /// A load whose lanes lie far apart, as one of several if the rows beside it read its neighbours.
    fn column(&mut self, slot: u32, index: &[ExprId], row: usize, lanes: u16) -> Option<Reg> {
        let elem = self.kernel.slots[slot as usize].ty.elem;
        let (lane, rows) = (stored_lane(elem), self.frame.rows.clone());
        let side = usize::from(lane.columns());
        let start = row - (row - rows.start) % side;
        if start + side > rows.end
            || !(lane.columns()..=MAX_LANES / lane.columns()).contains(&lanes)
            || self.frame.count.is_some()
        {
            return None;
        }
        let mut all: Vec<(usize, Location)> =
            (start..start + side).map(|row| (row, self.locate_row(slot, index, row, lanes))).collect();
        all.sort_by_key(|(_, location)| location.first.constant);
        let lowest = &all[0].1;
        let is_in_line = (0..).zip(&all).all(|(at, (_, location))| {
            location.scattered.is_empty()
                && location.stride == lowest.stride
                && location.first == lowest.first.clone().plus(at * elem.bytes() as i64)
        });
        let at = all.iter().position(|(own, _)| *own == row).filter(|_| is_in_line)?;
        let access = self.access(elem, lowest);
        let columns = self.b.op(Type::Vector(lane, lanes * lane.columns()), Op::Columns(access));
        Some(self.b.op(Type::Vector(lane, lanes), Op::Part(columns, at as u16)))
    }

    pub fn load(&mut self, at: u32, index: &[ExprId], row: usize, lanes: u16) -> Reg {
        let location = self.locate_row(at, index, row, lanes);
        let slot = &self.kernel.slots[at as usize];
        let (elem, ty) = (slot.ty.elem, Type::Vector(stored_lane(slot.ty.elem), lanes));
        let is_even = location.scattered.is_empty()
            && (self.frame.active.is_none() || location.stride.as_const() == Some(0));
        if is_even
            && location.is_far()
            && let Some(loaded) = self.column(at, index, row, lanes)
        {
            return ops::from_memory(&mut self.b, elem, loaded);
        }
        let op = if is_even {
            let mut access = self.access(elem, &location);
            // A panel is padded to its width.
            access.count = access.count.filter(|_| {
                !matches!(slot.layout, Layout::Panels { .. }) || access.stride != Stride::Const(1)
            });
            Op::Load(access)
        } else {
            let index = self.gathered(slot, &location, lanes);
            Op::Gather { mem: ops::mem(elem), base: location.first.word(&mut self.b), index }
        };
        let loaded = if self.reloads { self.b.pinned(ty, op) } else { self.b.op(ty, op) };
        ops::from_memory(&mut self.b, elem, loaded)
    }

    /// Each lane's distance from `location.first`. A lane with no element repeats one that has.
    fn gathered(&mut self, slot: &Slot, location: &Location, lanes: u16) -> Reg {
        let padding =
            |axis: usize| if let Place::Scratch { shape, .. } = &slot.place { shape[axis] } else { 256 };
        let lengths = slot
            .ty
            .shape
            .iter()
            .enumerate()
            .map(|(axis, extent)| self.dims.upper(extent).max(padding(axis)) as f64);
        let is_plain = slot.layout == Layout::RowMajor && !matches!(slot.place, Place::Scratch { .. });
        let span =
            if is_plain { crate::analysis::volume(self.dims, &slot.ty.shape) } else { lengths.product() };
        let lane = if span < f64::from(i32::MAX) && !matches!(slot.layout, Layout::Pitched(_)) {
            Lane::I32
        } else {
            Lane::I64
        };
        let iota = (location.stride.as_const() != Some(0))
            .then(|| self.b.op(Type::Vector(Lane::I32, lanes), Op::Iota));
        let parts =
            location.scattered.iter().cloned().chain(iota.map(|iota| (iota, location.stride.clone())));
        let mut sum = None;
        for (index, stride) in parts {
            let index = self.b.convert(lane, index);
            let part = match stride.as_const() {
                Some(stride) if stride.count_ones() == 1 && stride.ilog2() < 31 => {
                    self.b.shift(Shift::Left, index, stride.ilog2() as u8)
                }
                _ => {
                    let stride = stride.vector(&mut self.b, lane, lanes);
                    self.b.binary(Binary::Mul, index, stride)
                }
            };
            sum = Some(sum.map_or(part, |sum| self.b.binary(Binary::Add, sum, part)));
        }
        let index = sum.expect("some subscript varies");
        let Some(mask) = self.mask() else { return index };
        let valid = match self.frame.active {
            Some(active) => self.greatest(index, Some(active)),
            None => index,
        };
        let valid = self.broadcast(valid, lanes);
        self.b.select(mask, index, valid)
    }

    pub fn load_word(&mut self, slot: u32, index: &[ExprId], row: usize) -> Reg {
        let (address, elem) = (
            self.locate_row(slot, index, row, 1).first.address(&mut self.b),
            self.kernel.slots[slot as usize].ty.elem,
        );
        let word = self.b.op(Type::Word, Op::LoadWord(ops::mem(elem), address));
        if elem == Elem::Bool { self.b.word_imm(WordOp::Min, word, 1) } else { word }
    }
}
