//! Sizes that are known only when a run starts.

mod derive;
#[cfg(test)]
mod tests;

use std::fmt::{self, Display};
use std::ops::{Add, Index, Mul, Neg, Sub};

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::scalar::{self, BinOp};
pub(crate) use derive::gcd;

/// Dims nested deeper than this are shown by number: written out, a size can be exponentially long.
const DISPLAY_DEPTH: u32 = 6;

/// A per-run integer. Kernels find its value at this index of their `sizes` argument.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DimId(u32);
entity_impl!(DimId, "d");

/// A constant plus multiples of per-run dims. Equal sizes are equal as values of this type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Size {
    pub constant: i64,
    /// Sorted by dim, with no zero multiple.
    pub terms: SmallVec<[(DimId, i64); 1]>,
}

impl Size {
    pub fn as_const(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// The dim that this size is, with no constant or multiple.
    pub fn as_dim(&self) -> Option<DimId> {
        if let (0, &[(dim, 1)]) = (self.constant, &self.terms[..]) { Some(dim) } else { None }
    }

    /// The value in a run whose dims have these values.
    pub fn eval(&self, dims: &[i64]) -> i64 {
        self.terms
            .iter()
            .fold(self.constant, |sum, &(dim, k)| sum.wrapping_add(k.wrapping_mul(dims[dim.0 as usize])))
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
    derived: FxHashMap<DimDef, DimId>,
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
        size.terms.iter().fold(size.constant, |sum, &(dim, k)| {
            sum.saturating_add(k.saturating_mul(if k > 0 { self[dim].min } else { self[dim].max }))
        })
    }

    /// The value of every dim in a run, from those that the caller sets.
    pub fn eval(&self, mut given: impl FnMut(DimId) -> i64) -> Vec<i64> {
        let mut values = Vec::with_capacity(self.dims.len());
        for (id, dim) in self.iter() {
            values.push(match &dim.def {
                DimDef::Given(_) => given(id),
                DimDef::Derived(op, a, b) => scalar::integer(*op, a.eval(&values), b.eval(&values), 64),
            });
        }
        values
    }

    /// A size as source would write it, such as `2 * N + M / 2 - 1`.
    pub fn display<'a>(&'a self, size: &'a Size) -> impl Display + 'a {
        fmt::from_fn(move |f| self.write(f, size, DISPLAY_DEPTH))
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, size: &Size, depth: u32) -> fmt::Result {
        for (at, &(dim, k)) in size.terms.iter().enumerate() {
            f.write_str([["", "-"], [" + ", " - "]][usize::from(at > 0)][usize::from(k < 0)])?;
            if k.unsigned_abs() != 1 {
                write!(f, "{} * ", k.unsigned_abs())?;
            }
            let is_tight = matches!(self[dim].def, DimDef::Derived(BinOp::Mul | BinOp::Div | BinOp::Rem, ..));
            let is_plain = k == 1 || (k == -1 && at > 0);
            self.write_dim(f, dim, depth, size.as_dim().is_none() && !(is_tight && is_plain))?;
        }
        match size.constant {
            constant if size.terms.is_empty() => write!(f, "{constant}"),
            0 => Ok(()),
            constant => write!(f, " {} {}", if constant < 0 { '-' } else { '+' }, constant.unsigned_abs()),
        }
    }

    fn write_dim(&self, f: &mut fmt::Formatter<'_>, dim: DimId, depth: u32, bracket: bool) -> fmt::Result {
        let (op, a, b) = match &self[dim].def {
            DimDef::Given(name) => return f.write_str(name),
            DimDef::Derived(..) if depth == 0 => return write!(f, "{dim}"),
            DimDef::Derived(op, a, b) => (op, a, b),
        };
        let whole = |size| fmt::from_fn(move |f| self.write(f, size, depth - 1));
        let operand = |f: &mut fmt::Formatter<'_>, size| match Size::as_dim(size) {
            Some(dim) => self.write_dim(f, dim, depth - 1, true),
            None if size.terms.is_empty() => write!(f, "{}", size.constant),
            None => write!(f, "({})", whole(size)),
        };
        let Some(symbol) = op.symbol() else { return write!(f, "{op}({}, {})", whole(a), whole(b)) };
        f.write_str(if bracket { "(" } else { "" })?;
        operand(f, a)?;
        write!(f, " {symbol} ")?;
        operand(f, b)?;
        f.write_str(if bracket { ")" } else { "" })
    }
}

impl Index<DimId> for Dims {
    type Output = Dim;
    fn index(&self, dim: DimId) -> &Dim {
        &self.dims[dim]
    }
}
