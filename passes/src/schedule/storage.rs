//! The storage that values lie in, before any of it is tied to a memory or an offset.

use std::collections::BTreeMap;
use std::ops::{Index, Range};
use std::sync::Arc;

use cranelift_entity::PrimaryMap;
use tegula_ir::graph::{Graph, Layout, ValueId};
use tegula_ir::scalar::BinOp;
use tegula_ir::schedule::{BufferId, Role, View};
use tegula_ir::size::Size;

/// Until steps are placed, a view names a storage where it will name one of that storage's buffers.
pub type StorageId = BufferId;

pub const TEMP: Role = Role::Temp { offset: 0 };

/// A number of bytes.
#[derive(Clone)]
pub struct Length {
    pub per_run: Size,
    pub most: u64,
}

impl Length {
    /// That of `value`'s sub-tensors at `depth` subscripts.
    pub fn of(graph: &mut Graph, value: ValueId, depth: usize) -> Length {
        let value = &graph.values[value];
        let mut factors = value.ty.shape[depth..].to_vec();
        if let Layout::Panels { axis, width, .. } = value.layout {
            let (extent, width) = (&mut factors[usize::from(axis)], i64::from(width));
            *extent = graph.dims.apply(BinOp::Div, &(extent.clone() + (width - 1)), &width.into()) * width;
        }
        factors.push((value.ty.elem.bytes() as i64).into());
        let bounds = factors.iter().map(|factor| graph.dims.upper(factor).max(0) as u64);
        Length { most: bounds.fold(1, u64::saturating_mul), per_run: graph.dims.product(&factors) }
    }
}

/// Some bytes of a storage, counted with per-run dims at their bounds. It is never empty: a storage
/// of no bytes counts as one, so that it still orders the steps that use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Place {
    pub storage: StorageId,
    pub start: u64,
    pub end: u64,
}

impl Place {
    pub fn range(self) -> Range<u64> {
        self.start..self.end
    }

    pub fn within(self, range: Range<u64>) -> Place {
        Place { start: range.start, end: range.end, ..self }
    }

    pub fn overlaps(self, other: Place) -> bool {
        self.storage == other.storage && self.start < other.end && other.start < self.end
    }
}

pub struct Storage {
    pub name: Arc<str>,
    pub role: Role,
    pub length: Length,
    /// The offset in a run of each inner end of a place, where the length is per-run.
    cuts: BTreeMap<u64, Size>,
}

impl Storage {
    /// Whether it is the same in every run, so that each memory can keep its own copy.
    pub fn is_fixed(&self) -> bool {
        matches!(self.role, Role::Constant(_) | Role::Weight(_) | Role::Prepared)
    }

    fn offset(&self, at: u64) -> Size {
        if at >= self.length.most.max(1) {
            self.length.per_run.clone()
        } else {
            self.cuts.get(&at).cloned().unwrap_or_else(|| (at as i64).into())
        }
    }
}

#[derive(Default)]
pub struct Storages(PrimaryMap<StorageId, Storage>);

impl Storages {
    pub fn add(&mut self, name: Arc<str>, role: Role, length: Length) -> Place {
        let storage = self.0.push(Storage { name, role, length, cuts: BTreeMap::new() });
        self.whole(storage)
    }

    pub fn iter(&self) -> impl Iterator<Item = (StorageId, &Storage)> {
        self.0.iter()
    }

    /// Later storages have this id or a higher one.
    pub fn next_id(&self) -> StorageId {
        self.0.next_key()
    }

    pub fn whole(&self, storage: StorageId) -> Place {
        Place { storage, start: 0, end: self[storage].length.most.max(1) }
    }

    /// The `index`-th of the parts of `whole` that have this length, which is not 0.
    pub fn part(&mut self, whole: Place, index: u64, length: &Length) -> Place {
        let start = whole.start + index * length.most;
        let storage = &mut self.0[whole.storage];
        if storage.length.per_run.as_const().is_none() {
            let offset = storage.offset(whole.start) + &(length.per_run.clone() * index as i64);
            storage.cuts.entry(start + length.most).or_insert_with(|| offset.clone() + &length.per_run);
            storage.cuts.entry(start).or_insert(offset);
        }
        whole.within(start..start + length.most)
    }

    pub fn view(&self, place: Place) -> View {
        let storage = &self[place.storage];
        let offset = storage.offset(place.start);
        View { buffer: place.storage, bytes: storage.offset(place.end) - &offset, offset }
    }

    pub fn bytes(&self, place: Place) -> u64 {
        (place.end - place.start).min(self[place.storage].length.most)
    }
}

impl Index<StorageId> for Storages {
    type Output = Storage;
    fn index(&self, id: StorageId) -> &Storage {
        &self.0[id]
    }
}
