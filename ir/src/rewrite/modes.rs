//! Boundary modes as arithmetic on subscripts.

use super::Rewriter;
use crate::bounds::Limits;
use crate::expr::{Expr, ExprId, Subscripts};
use crate::graph::ValueId;
use crate::scalar::{BinOp, Elem, Mode, Scalar};
use crate::size::{Dims, Size};

/// Whether a tensor of this shape may be empty in a run in which one with `extents` is not.
pub fn is_empty_with(dims: &Dims, shape: &[Size], extents: &[Size]) -> bool {
    shape.iter().any(|axis| can_be_zero(dims, axis, extents))
}

fn can_be_zero(dims: &Dims, axis: &Size, extents: &[Size]) -> bool {
    dims.lower(axis) < 1 && extents.iter().all(|extent| dims.lower(&(axis.clone() - extent)) < 0)
}

impl Rewriter<'_> {
    /// An `i32` subscript that reads the same element as `e`.
    pub(super) fn narrow(&mut self, e: ExprId, mode: Option<Mode>, extent: &Size) -> ExprId {
        let e = match mode {
            Some(mode) if !Limits::of(Elem::I32).contains(self.limits(e)) => {
                // It stays in its own type, since a GPU has a `u32` and no `i64`.
                let elem = self.func.elem(e);
                if matches!(mode, Mode::Clamp | Mode::Zero) {
                    let capped = self.with(BinOp::Min, e, 1 << 30);
                    if elem.is_signed_int() { self.with(BinOp::Max, capped, -1) } else { capped }
                } else {
                    let period = self.period(mode, extent);
                    let period = self.add(Expr::Cast(elem, period));
                    self.binary(BinOp::Rem, e, period)
                }
            }
            _ => e,
        };
        self.add(Expr::Cast(Elem::I32, e))
    }

    /// A write's subscript as an `i32`, which is out of range if `e` is.
    pub fn subscript_or_outside(&mut self, e: ExprId) -> ExprId {
        self.narrow(e, Some(Mode::Zero), &Size::default())
    }

    /// A remainder by 0 is 0, which is right for an axis too short to have a period.
    fn period(&mut self, mode: Mode, extent: &Size) -> ExprId {
        let period = self.size(&if mode == Mode::Wrap { extent.clone() } else { extent.clone() * 2 + -2 });
        self.with(BinOp::Max, period, 0)
    }

    /// An element of `value` under a mode, by a `read` that is given subscripts in range. They are
    /// all 0 in a run in which the tensor is empty.
    pub fn read_with_mode(
        &mut self,
        value: ValueId,
        mode: Option<Mode>,
        index: &[ExprId],
        read: impl FnOnce(&mut Self, &[ExprId]) -> ExprId,
    ) -> ExprId {
        let Some(mode) = mode else { return read(self, index) };
        let mut shape = self.graph.values[value].ty.shape.clone();
        let dims = &mut self.graph.dims;
        let doubtful: Vec<Size> =
            shape.iter().filter(|axis| can_be_zero(dims, axis, &self.extents)).cloned().collect();
        if let Some(least) =
            doubtful.into_iter().reduce(|a, b| dims.apply(BinOp::Min, &a, &b)).filter(|_| shape.len() > 1)
        {
            let present = dims.apply(BinOp::Min, &least, &1.into());
            shape.iter_mut().for_each(|axis| *axis = dims.apply(BinOp::Mul, axis, &present));
        }
        let mut inside = self.constant(Scalar::bool(true));
        let mut resolved = Subscripts::new();
        for (&e, extent) in index.iter().zip(&shape) {
            if self.within(e, extent) {
                resolved.push(e);
                continue;
            }
            let (zero, last) = (self.int(0), self.size(&(extent.clone() + -1)));
            let (low, high) = (self.binary(BinOp::Le, zero, e), self.binary(BinOp::Le, e, last));
            let fits = self.binary(BinOp::And, low, high);
            inside = self.binary(BinOp::And, inside, fits);
            resolved.push(match mode {
                Mode::Clamp | Mode::Zero => {
                    let capped = self.binary(BinOp::Min, e, last);
                    self.binary(BinOp::Max, capped, zero)
                }
                Mode::Wrap | Mode::Mirror => {
                    // The test lets a loop's interior skip the rest.
                    let outside = self.fold_back(mode, e, extent, low);
                    self.add(Expr::Select(fits, e, outside))
                }
            });
        }
        let element = read(self, &resolved);
        if mode != Mode::Zero {
            return element;
        }
        let zero = self.constant(Scalar::zero(self.func.elem(element)));
        self.add(Expr::Select(inside, element, zero))
    }

    /// Where a wrapped or mirrored subscript outside its axis lands. `above` tells which side it is on.
    fn fold_back(&mut self, mode: Mode, e: ExprId, extent: &Size, above: ExprId) -> ExprId {
        let period = self.period(mode, extent);
        let limits = self.limits(e);
        let near = extent.as_const().is_some_and(|n| limits.min > -n && limits.max < 2 * n - 1);
        if near {
            let zero = self.int(0);
            let (high, low) = match mode {
                Mode::Wrap => (self.binary(BinOp::Sub, e, period), self.binary(BinOp::Add, e, period)),
                _ => (self.binary(BinOp::Sub, period, e), self.binary(BinOp::Sub, zero, e)),
            };
            return self.add(Expr::Select(above, high, low));
        }
        let phase = self.binary(BinOp::Rem, e, period);
        if mode == Mode::Wrap {
            return phase;
        }
        let back = self.binary(BinOp::Sub, period, phase);
        self.binary(BinOp::Min, phase, back)
    }
}
