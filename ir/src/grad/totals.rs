//! Adds up what a tensor is owed by its readers.

use std::collections::BTreeMap;

use super::emit::{Emitter, Site};
use crate::expr::ExprId;
use crate::graph::{Op, Type, ValueId};
use crate::rewrite::Rewriter;
use crate::scalar::{BinOp, Mode, Reducer};
use crate::size::Size;

/// One map adds at most this many tensors.
const MOST_TERMS: usize = 16;

#[derive(Clone, Copy)]
pub struct Cotangent {
    pub value: ValueId,
    /// Whether any of it has come through an `if`.
    pub is_masked: bool,
}

/// For each axis, how far a tensor reaches before its first element and after its last.
pub type Margins = Vec<(i64, i64)>;

#[derive(Default)]
pub struct Owed {
    pub wholes: Vec<ValueId>,
    /// For the sub-tensors at these leading subscripts.
    pub placed: Vec<(Vec<u32>, ValueId)>,
    /// For the tensor as a mode extends it.
    pub padded: Vec<(Mode, Margins, ValueId)>,
    /// The subscripts and values of scatters.
    pub writes: Vec<Site>,
    pub is_masked: bool,
}

pub fn padded_shape(shape: &[Size], margins: &Margins) -> Vec<Size> {
    shape.iter().zip(margins).map(|(extent, (before, after))| extent.clone() + (before + after)).collect()
}

impl Emitter<'_> {
    pub fn total(&mut self, of: ValueId, owed: Owed) -> Cotangent {
        self.call_after(of);
        let (ty, mut wholes) = (self.cotangent_type(of), owed.wholes);
        for mode in Mode::ALL {
            let parts: Vec<_> =
                owed.padded.iter().filter(|part| part.0 == mode).map(|part| (&part.1, part.2)).collect();
            wholes.extend((!parts.is_empty()).then(|| self.unpad(of, mode, &parts)));
        }
        let mut by_depth: BTreeMap<usize, BTreeMap<Vec<u32>, Vec<ValueId>>> = BTreeMap::new();
        for (at, part) in owed.placed {
            by_depth.entry(at.len()).or_default().entry(at).or_default().push(part);
        }
        for (depth, parts) in by_depth {
            let (places, mut inputs): (Vec<_>, Vec<_>) =
                parts.into_iter().map(|(at, parts)| (at, self.sum(&ty.shape[depth..], parts))).unzip();
            let count =
                ty.shape[..depth].iter().try_fold(1i64, |count, axis| count.checked_mul(axis.as_const()?));
            if count != Some(places.len() as i64) {
                inputs.push(self.zeros(&ty));
            }
            wholes.push(self.node(Op::Join(places), inputs, ty.clone()));
        }
        let sum = if wholes.is_empty() { self.zeros(&ty) } else { self.sum(&ty.shape, wholes) };
        let value = owed.writes.iter().fold(sum, |sum, writes| self.scatter(sum, writes, Some(BinOp::Add)));
        Cotangent { value, is_masked: owed.is_masked }
    }

    fn sum(&mut self, shape: &[Size], parts: Vec<ValueId>) -> ValueId {
        self.sum_of(shape, &parts, |r, axes, &part| r.load(part, None, axes))
    }

    /// The sum of a term for each of `parts`, of which there is at least one.
    fn sum_of<T>(
        &mut self,
        shape: &[Size],
        parts: &[T],
        term: impl Fn(&mut Rewriter, &[ExprId], &T) -> ExprId,
    ) -> ValueId {
        let total = parts.chunks(MOST_TERMS).fold(None, |total: Option<ValueId>, parts| {
            Some(self.map(shape, |r, axes| {
                let mut terms: Vec<ExprId> = total.iter().map(|&total| r.load(total, None, axes)).collect();
                terms.extend(parts.iter().map(|part| term(r, axes, part)));
                terms.into_iter().reduce(|a, b| r.binary(BinOp::Add, a, b)).expect("a chunk is not empty")
            }))
        });
        total.expect("there is a part")
    }

    /// Adds each element in the margins to the one that `mode` reads for it, an axis at a time.
    fn unpad(&mut self, of: ValueId, mode: Mode, parts: &[(&Margins, ValueId)]) -> ValueId {
        let Type { shape, .. } = self.cotangent_type(of);
        let widest = |axis: usize| {
            parts.iter().map(|part| part.0[axis]).fold((0, 0), |a, b| (b.0.max(a.0), b.1.max(a.1)))
        };
        let mut margins: Margins = (0..shape.len()).map(widest).collect();
        let mut padded = self.sum_of(&padded_shape(&shape, &margins), parts, |r, axes, &(own, part)| {
            let shifted = |(axis, &e): (usize, &ExprId)| r.with(BinOp::Add, e, own[axis].0 - margins[axis].0);
            let index: Vec<ExprId> = axes.iter().enumerate().map(shifted).collect();
            r.load(part, Some(Mode::Zero), &index)
        });
        for (axis, extent) in shape.iter().enumerate() {
            let (before, after) = std::mem::take(&mut margins[axis]);
            padded = self.map(&padded_shape(&shape, &margins), |r, axes| {
                let at = |r: &mut Rewriter, e: ExprId| {
                    let mut index = axes.to_vec();
                    index[axis] = r.with(BinOp::Add, e, before);
                    r.load(padded, None, &index)
                };
                let sides = [(Size::from(-before), Size::from(0)), (extent.clone(), extent.clone() + after)];
                sides.iter().filter(|(start, end)| start != end).fold(
                    at(r, axes[axis]),
                    |sum, (start, end)| {
                        let (binder, outside) = r.counter(start, end);
                        let mut index = vec![r.int(0); shape.len()];
                        index[axis] = outside;
                        let lands = r.read_with_mode(of, Some(mode), &index, |r, index| {
                            r.binary(BinOp::Eq, index[axis], axes[axis])
                        });
                        let element = at(r, outside);
                        let term = r.only_if(lands, element);
                        let side = r.reduce(Reducer::Sum, &[binder], term);
                        r.binary(BinOp::Add, sum, side)
                    },
                )
            });
        }
        padded
    }
}
