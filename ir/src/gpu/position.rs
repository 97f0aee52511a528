//! Where in a row-major tensor a load reads.

use crate::analysis::Affine;
use crate::expr::{Expr, ExprId, Func};
use crate::scalar::BinOp;
use crate::size::Size;

/// An element's position, as far as strides are constants.
pub struct Position {
    /// The first axes, whose strides are known only in a run.
    pub leading: usize,
    /// Their strides are all multiples of this.
    pub stride: i64,
    /// What the other axes add.
    pub offset: Affine,
}

impl Position {
    pub fn of(func: &Func, index: &[ExprId], shape: &[Size]) -> Position {
        let leading = shape.iter().rposition(|extent| extent.as_const().is_none()).unwrap_or(0);
        let (mut stride, mut parts) = (1, Vec::new());
        for (&e, extent) in index.iter().zip(shape).skip(leading).rev() {
            parts.push((e, stride));
            stride *= extent.as_const().unwrap_or(1);
        }
        let mut offset = Affine::sum(func, &parts, &|e| e);
        while let Some(joined) = rejoined(func, &offset) {
            offset = joined;
        }
        Position { leading, stride, offset }
    }
}

/// The sum with `n * (a / n) + a % n` as `a`, which undoes the cutting of one counter into several.
fn rejoined(func: &Func, sum: &Affine) -> Option<Affine> {
    sum.terms.iter().find_map(|&(remainder, k)| {
        let Expr::Binary(BinOp::Rem, a, n) = func[remainder] else { return None };
        let by = func.as_int(n).filter(|&by| by > 0)?;
        let is_quotient =
            |&&(e, j): &&(ExprId, i64)| func[e] == Expr::Binary(BinOp::Div, a, n) && j == k * by;
        let &(quotient, _) = sum.terms.iter().find(is_quotient)?;
        let others = sum.terms.iter().copied().filter(|&(e, _)| e != remainder && e != quotient);
        let joined = Affine::sum(func, &others.chain([(a, k)]).collect::<Vec<_>>(), &|e| e);
        Some(Affine { constant: joined.constant + sum.constant, ..joined })
    })
}
