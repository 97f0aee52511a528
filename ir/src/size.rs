//! Sizes that are known only when a run starts.

use std::ops::{Add, Index, Mul, Neg, Sub};

use cranelift_entity::{PrimaryMap, entity_impl};
use smallvec::SmallVec;

use crate::scalar::BinOp;

/// A per-run integer. Kernels find its value at this index of their `sizes` argument.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DimId(u32);
entity_impl!(DimId, "d");

/// A constant plus multiples of per-run dims. Equal sizes are equal as values of this type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Size {
    pub constant: i64,
    /// Sorted by dim, with no zero multiple.
    pub terms: SmallVec<[(DimId, i64); 1]>,
}

impl Size {
    pub fn as_const(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// The value in a run whose dims have these values.
    pub fn eval(&self, dims: &[i64]) -> i64 {
        self.constant + self.terms.iter().map(|&(dim, k)| k * dims[dim.0 as usize]).sum::<i64>()
    }
}

impl From<i64> for Size {
    fn from(constant: i64) -> Size {
        Size { constant, terms: SmallVec::new() }
    }
}

impl From<DimId> for Size {
    fn from(dim: DimId) -> Size {
        Size { constant: 0, terms: SmallVec::from_buf([(dim, 1)]) }
    }
}

impl Add<&Size> for Size {
    type Output = Size;
    fn add(mut self, other: &Size) -> Size {
        self.constant = self.constant.saturating_add(other.constant);
        for &(dim, k) in &other.terms {
            match self.terms.binary_search_by_key(&dim, |term| term.0) {
                Ok(at) => self.terms[at].1 = self.terms[at].1.saturating_add(k),
                Err(at) => self.terms.insert(at, (dim, k)),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        self
    }
}

impl Add<i64> for Size {
    type Output = Size;
    fn add(self, other: i64) -> Size {
        self + &Size::from(other)
    }
}

impl Sub<&Size> for Size {
    type Output = Size;
    fn sub(self, other: &Size) -> Size {
        self + &-other.clone()
    }
}

impl Mul<i64> for Size {
    type Output = Size;
    fn mul(mut self, factor: i64) -> Size {
        self.constant = self.constant.saturating_mul(factor);
        self.terms.iter_mut().for_each(|term| term.1 = term.1.saturating_mul(factor));
        self.terms.retain(|term| term.1 != 0);
        self
    }
}

impl Neg for Size {
    type Output = Size;
    fn neg(self) -> Size {
        self * -1
    }
}

/// Where a per-run dim gets its value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DimDef {
    /// `dim NAME <= bound;`, or an input's row pitch: the caller sets it.
    Given(String),
    /// An integer operation on sizes of earlier dims, in 64 bits. A comparison gives 0 or 1.
    Derived(BinOp, Size, Size),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dim {
    pub def: DimDef,
    /// The lowest and highest value in any run.
    pub min: i64,
    pub max: i64,
}

/// The per-run dims of a graph: a small integer program, evaluated in order once per run.
#[derive(Clone, Debug, Default)]
pub struct Dims {
    dims: PrimaryMap<DimId, Dim>,
}

impl Dims {
    /// Declares a dim that the caller sets, from 0 to `max`.
    pub fn given(&mut self, name: &str, max: i64) -> DimId {
        self.dims.push(Dim { def: DimDef::Given(name.into()), min: 0, max })
    }

    pub fn iter(&self) -> impl Iterator<Item = (DimId, &Dim)> {
        self.dims.iter()
    }

    /// A value that `size` never exceeds.
    pub fn upper(&self, size: &Size) -> i64 {
        size.terms.iter().fold(size.constant, |sum, &(dim, k)| {
            sum.saturating_add(k.saturating_mul(if k > 0 { self[dim].max } else { self[dim].min }))
        })
    }

    /// A value that `size` is never below.
    pub fn lower(&self, size: &Size) -> i64 {
        self.upper(&-size.clone()).saturating_neg()
    }
}

impl Index<DimId> for Dims {
    type Output = Dim;
    fn index(&self, dim: DimId) -> &Dim {
        &self.dims[dim]
    }
}
