//! Finds sums of products in which each factor serves many elements: matrix products, convolutions
//! and their batches, however they are written.

use cranelift_entity::EntityRef;
use tegula_ir::expr::{Expr, ExprId};
use tegula_ir::gpu::VECTOR;
use tegula_ir::graph::{Graph, Node, Op};
use tegula_ir::scalar::{BinOp, Elem, Reducer, Scalar};

use crate::analysis::{self, Facts};

/// A smaller product does not repay its tiles.
const FEWEST_TERMS: f64 = 8.0;
const FEWEST_ELEMENTS: f64 = 256.0;

/// The one loop of a map.
pub struct Product {
    pub sum: ExprId,
    /// That of the rows, and that of the columns, which have the last of these axes.
    pub factors: [ExprId; 2],
    /// The axes that only that factor uses, and then the others.
    pub axes: [Vec<usize>; 3],
    /// The most elements along each of those three.
    pub lengths: [f64; 3],
    pub terms: f64,
}

impl Product {
    /// The most terms that a workgroup adds.
    pub const MOST_TERMS: f64 = 8192.0;

    pub fn find(graph: &Graph, node: &Node, facts: &Facts) -> Option<Product> {
        let Op::Map(map) = &node.op else { return None };
        let (func, extents) = (&map.func, analysis::extents(graph, node));
        let mut loops = func.iter().filter(|(_, expr)| !expr.binders().is_empty());
        let (Some((sum, Expr::Reduce { op: Reducer::Sum, binders, term })), None) =
            (loops.next(), loops.next())
        else {
            return None;
        };
        let mut factors = match func[*term] {
            Expr::Binary(BinOp::Mul, a, b) => [a, b],
            Expr::Fma(a, b, c) if func.as_const(c) == Some(Scalar::f32(-0.0)) => [a, b],
            _ => return None,
        };
        let ends = || binders.iter().flat_map(|binder| [binder.start, binder.end]);
        let mut axes: [Vec<usize>; 3] = Default::default();
        for axis in 0..extents.len() {
            let group = match factors.map(|factor| facts.free.has_axis(factor, axis)) {
                _ if ends().any(|end| facts.free.has_axis(end, axis)) => 2,
                [true, false] => 0,
                [false, true] => 1,
                _ => 2,
            };
            axes[group].push(axis);
        }
        if axes[0].last() > axes[1].last() {
            axes.swap(0, 1);
            factors.swap(0, 1);
        }
        let lengths =
            axes.each_ref().map(|own| own.iter().map(|&a| graph.dims.upper(&extents[a]) as f64).product());
        let (plain, terms, [rows, columns, _]) = (analysis::index_like(func), facts.terms(binders), lengths);
        let pays = f64::min(rows, columns) >= VECTOR as f64
            && rows * columns >= FEWEST_ELEMENTS
            && terms >= FEWEST_TERMS;
        let is_word = matches!(func.elem(sum), Elem::F32 | Elem::I32 | Elem::U32);
        (pays && is_word && ends().all(|end| plain[end.index()])).then_some(Product {
            sum,
            factors,
            axes,
            lengths,
            terms,
        })
    }
}
