//! The integer program that gives a run its sizes.

use serde::{Deserialize, Serialize};

/// A constant plus multiples of per-run dims, each named by its index.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Size {
    pub constant: i64,
    pub terms: Vec<(u32, i64)>,
}

impl Size {
    pub fn as_const(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// The dim that this is, if it is one alone.
    pub fn as_dim(&self) -> Option<usize> {
        match self.terms[..] {
            [(dim, 1)] if self.constant == 0 => Some(dim as usize),
            _ => None,
        }
    }

    /// The value in a run whose dims have these values.
    pub fn eval(&self, dims: &[i64]) -> i64 {
        let add = |sum: i64, &(dim, k): &(u32, i64)| sum.wrapping_add(k.wrapping_mul(dims[dim as usize]));
        self.terms.iter().fold(self.constant, add)
    }

    /// A value that it never exceeds.
    pub fn upper(&self, dims: &[Dim]) -> i64 {
        self.terms.iter().fold(self.constant, |sum, &(dim, k)| {
            let dim = &dims[dim as usize];
            sum.saturating_add(k.saturating_mul(if k > 0 { dim.max } else { dim.min }))
        })
    }
}

impl From<i64> for Size {
    fn from(constant: i64) -> Size {
        Size { constant, terms: Vec::new() }
    }
}

/// A per-run integer. Kernels find its value at its index in their `sizes` argument.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dim {
    pub def: DimDef,
    pub min: i64,
    pub max: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DimDef {
    /// Set by the shapes of the inputs, or by one's row pitch.
    Given(String),
    /// Computed from earlier dims.
    Derived(DimOp, Size, Size),
}

/// The language's integer operations, on 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DimOp {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Min,
    Max,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    Eq,
    Ne,
    Lt,
    Le,
}

impl DimOp {
    pub fn eval(self, a: i64, b: i64) -> i64 {
        match self {
            DimOp::Add => a.wrapping_add(b),
            DimOp::Sub => a.wrapping_sub(b),
            DimOp::Mul => a.wrapping_mul(b),
            DimOp::Div | DimOp::Rem if b == 0 => 0,
            DimOp::Div => a.wrapping_div(b) - i64::from(a.wrapping_rem(b) != 0 && (a < 0) != (b < 0)),
            DimOp::Rem => a.wrapping_sub(DimOp::Div.eval(a, b).wrapping_mul(b)),
            DimOp::Min => a.min(b),
            DimOp::Max => a.max(b),
            DimOp::And => a & b,
            DimOp::Or => a | b,
            DimOp::Xor => a ^ b,
            DimOp::Shl => a.wrapping_shl(b as u32),
            DimOp::Shr => a.wrapping_shr(b as u32),
            DimOp::Eq => (a == b).into(),
            DimOp::Ne => (a != b).into(),
            DimOp::Lt => (a < b).into(),
            DimOp::Le => (a <= b).into(),
        }
    }
}
