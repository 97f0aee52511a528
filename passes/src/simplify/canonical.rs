//! Fixes how each definition rounds, before anything is inlined: which multiplies fuse with adds, and
//! how short reductions are grouped. Every copy of a definition then gives the same bits.
//!
//! A sum whose term may fuse with it keeps that term as `fma(a, b, -0.0)`, which equals `a * b`.

use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tegula_ir::expr::{Binder, Expr, ExprId, Func, VarId};
use tegula_ir::graph::{Graph, Node, Op, Source, ValueId};
use tegula_ir::scalar::{BinOp, Elem, Mode, Reducer, UnOp};
use tegula_ir::size::Size;
use tegula_ir::target::Isa;

use crate::analysis::{self, Facts, FreeVars};
use crate::rewrite::{Import, Rewriter, rewrite};

/// A reduction of so few terms is always unrolled.
const FEW_TERMS: f64 = 8.0;
/// A stencil's window is unrolled up to this many terms, and this many operations.
const MOST_TERMS: f64 = 64.0;
const MOST_UNROLLED: f64 = 1200.0;
/// A filter of more terms is quicker as a loop, which takes each weight once for several vectors.
const MOST_TAPS: f64 = 24.0;

/// The views that loads can see through.
enum View {
    Reshape(ValueId),
    Join(FxHashMap<Vec<u32>, ValueId>),
}

pub fn canonicalise(graph: &mut Graph, isa: Isa) {
    let mut views = FxHashMap::default();
    for body in [&graph.init, &graph.main] {
        super::visit(body, &mut |node| match &node.op {
            Op::Reshape => drop(views.insert(node.outputs[0], View::Reshape(node.inputs[0]))),
            Op::Join(at) => {
                views.insert(
                    node.outputs[0],
                    View::Join(at.iter().cloned().zip(node.inputs.iter().copied()).collect()),
                );
            }
            _ => {}
        });
    }
    super::expand(graph, &mut |graph, node, out| {
        let definition = Definition::new(graph, &node, isa, &views);
        out.push(rewrite(graph, &node, &|r, from, e| definition.rewrite(r, from, e)));
    });
}

struct Definition<'a> {
    fuses: bool,
    views: &'a FxHashMap<ValueId, View>,
    /// How many expressions use each one.
    uses: Vec<u32>,
    /// The reductions to unroll, and the variables that each expression needs, if there are any.
    unrolled: Option<(FxHashSet<ExprId>, FreeVars)>,
    /// The factors in the sums that stay loops.
    summed: FxHashSet<ExprId>,
    /// The last axis and its extent, if that is fixed and this is a map with no loops.
    last_axis: Option<(usize, i64)>,
}

impl<'a> Definition<'a> {
    fn new(graph: &mut Graph, node: &Node, isa: Isa, views: &'a FxHashMap<ValueId, View>) -> Definition<'a> {
        let func = analysis::func(node);
        let roots = analysis::kind(node).roots();
        let live = func.reachable(roots.iter().copied());
        let mut uses = vec![0; func.len()];
        let operands = func.iter().filter(|(e, _)| live[e.index()]).flat_map(|(_, expr)| expr.operands());
        operands.chain(roots).for_each(|e| uses[e.index()] += 1);
        let unrolled = analysis::has_loops(func).then(|| {
            let facts = Facts::of(&mut graph.dims, func, &mut tegula_ir::bounds::Bounds::of(func));
            (short_reductions(graph, node, &facts), facts.free)
        });
        let kept = func.iter().filter(|(e, _)| unrolled.as_ref().is_some_and(|own| !own.0.contains(e)));
        let summed = kept.filter_map(|(_, expr)| match *expr {
            Expr::Reduce { op: Reducer::Sum, term, .. } => match func[term] {
                Expr::Binary(BinOp::Mul, a, b) => Some([a, b]),
                _ => None,
            },
            _ => None,
        });
        let (summed, extents) = (summed.flatten().collect(), analysis::extents(graph, node));
        let is_plain = matches!(node.op, Op::Map(_)) && unrolled.is_none();
        let last_axis = extents
            .last()
            .and_then(Size::as_const)
            .filter(|_| is_plain)
            .map(|last| (extents.len() - 1, last));
        Definition { fuses: isa.has_fma(), views, uses, summed, unrolled, last_axis }
    }

    fn rewrite(&self, r: &mut Rewriter, from: &mut Import, e: ExprId) -> Option<ExprId> {
        let func = from.func;
        match &func[e] {
            Expr::Load { mode, index, .. } => {
                let value = from.load(e)?.0;
                let is_flat = |source: ValueId| r.graph.values[source].ty.shape.len() == 1;
                let is_unfolded =
                    matches!(*self.views.get(&value)?, View::Reshape(source) if is_flat(source));
                (!is_unfolded || !self.is_factor(func, e)).then(|| {
                    let index = r.copy_each(from, index);
                    let chosen = mode.is_none().then(|| self.interleaved(r, value, &index)).flatten();
                    chosen.unwrap_or_else(|| self.load_through(r, value, *mode, &index))
                })
            }
            &Expr::Binary(op @ (BinOp::Add | BinOp::Sub), a, b) => {
                let product = |e: ExprId| self.factors(func, e).filter(|_| self.uses[e.index()] == 1);
                let ((x, y), other, negate_product) = match (product(a), product(b)) {
                    (_, Some(factors)) => (factors, a, op == BinOp::Sub),
                    (Some(factors), None) => (factors, b, false),
                    (None, None) => return None,
                };
                let [mut x, y, mut other] = [x, y, other].map(|e| r.copy(from, e));
                if op == BinOp::Sub {
                    let negated = if negate_product { &mut x } else { &mut other };
                    *negated = r.add(Expr::Unary(UnOp::Neg, *negated));
                }
                Some(r.add(Expr::Fma(x, y, other)))
            }
            &Expr::Unary(op @ (UnOp::Sin | UnOp::Tan | UnOp::Tanh | UnOp::Erf), a) => {
                // These are odd, so the function of `-x` can share that of `x`.
                let a = r.copy(from, a);
                let positive = without_sign(r, a)?;
                let odd = r.add(Expr::Unary(op, positive));
                Some(r.add(Expr::Unary(UnOp::Neg, odd)))
            }
            Expr::Reduce { op, binders, term } => match &self.unrolled {
                Some((unrolled, free)) if unrolled.contains(&e) => {
                    let total = self.unroll(r, from, free, *op, binders, *term);
                    Some(total.unwrap_or_else(|| r.constant(op.identity(func.elem(*term)))))
                }
                _ if *op == Reducer::Sum => self.sum_of_products(r, from, binders, *term),
                _ => None,
            },
            _ => None,
        }
    }

    /// Whether a load of several axes is a factor in a sum that stays a loop. Later passes know a product
    /// or a convolution by its subscripts, so those must not be merged.
    fn is_factor(&self, func: &Func, load: ExprId) -> bool {
        let varying = func[load].operands().into_iter().filter(|&e| func.as_int(e).is_none());
        self.summed.contains(&load) && varying.count() > 1
    }

    /// One sum for a nest of them around a product, with no binder that makes a single round.
    fn sum_of_products(
        &self,
        r: &mut Rewriter,
        from: &mut Import,
        binders: &[Binder],
        mut term: ExprId,
    ) -> Option<ExprId> {
        let (func, mut all) = (from.func, binders.to_vec());
        while let Expr::Reduce { op: Reducer::Sum, binders, term: inner } = &func[term]
            && self.uses[term.index()] == 1
            && self.unrolled.as_ref().is_some_and(|(unrolled, free)| {
                !unrolled.contains(&term) && all.iter().all(|binder| free.has(term, binder.var))
            })
        {
            all.extend(binders);
            term = *inner;
        }
        let Expr::Binary(BinOp::Mul, a, b) = func[term] else { return None };
        let mut kept = SmallVec::new();
        for (at, binder) in all.iter().enumerate() {
            let is_needed = kept.is_empty() && at + 1 == all.len();
            match constant_range(func, binder).filter(|range| range.end - range.start == 1 && !is_needed) {
                Some(range) => drop(from.vars.insert(binder.var, r.int(range.start))),
                None => kept.push(r.copy_binder(from, binder)),
            }
        }
        let term = if self.factors(func, term).is_some() {
            let (a, b, zero) = (r.copy(from, a), r.copy(from, b), r.float(func.elem(term), -0.0));
            r.add(Expr::Fma(a, b, zero))
        } else {
            r.copy(from, term)
        };
        Some(r.add(Expr::Reduce { op: Reducer::Sum, binders: kept, term }))
    }

    /// The factors of `e`, if it is a product that may fuse with an add.
    fn factors(&self, func: &Func, e: ExprId) -> Option<(ExprId, ExprId)> {
        match func[e] {
            Expr::Binary(BinOp::Mul, a, b) if self.fuses && func.elem(e).is_float() => Some((a, b)),
            _ => None,
        }
    }

    /// The terms of each binder are combined on their own, so that a window's rows can be shared. It
    /// gives nothing if no term is left.
    fn unroll(
        &self,
        r: &mut Rewriter,
        from: &mut Import,
        free: &FreeVars,
        op: Reducer,
        binders: &[Binder],
        term: ExprId,
    ) -> Option<ExprId> {
        let (func, binder) = (from.func, binders[0]);
        let range = |binder| constant_range(func, binder).expect("only constant ranges are unrolled");
        // The binders around an empty one may be of any length.
        if binders.iter().any(|binder| range(binder).is_empty()) {
            return None;
        }
        let mut total = None;
        for i in range(&binders[0]) {
            from.vars.insert(binder.var, r.int(i));
            from.done.retain(|&e, _| !free.has(e, binder.var));
            let next = match func[term] {
                _ if binders.len() > 1 => match self.unroll(r, from, free, op, &binders[1..], term) {
                    Some(row) => row,
                    None => continue,
                },
                Expr::Binary(BinOp::Mul, a, b) if op == Reducer::Sum => {
                    let (a, b) = (r.copy(from, a), r.copy(from, b));
                    if [a, b].iter().any(|&factor| r.as_float(factor) == Some(0.0)) {
                        continue;
                    }
                    if let Some(sum) = total.filter(|_| self.factors(func, term).is_some()) {
                        total = Some(r.add(Expr::Fma(a, b, sum)));
                        continue;
                    }
                    r.binary(BinOp::Mul, a, b)
                }
                _ => r.copy(from, term),
            };
            total = Some(total.map_or(next, |total| combine(r, op, total, next)));
        }
        total
    }

    /// A load of what a view is made of, where the subscripts stay simple.
    fn load_through(&self, r: &mut Rewriter, value: ValueId, mode: Option<Mode>, index: &[ExprId]) -> ExprId {
        let inner = match self.views.get(&value) {
            Some(View::Reshape(source)) if mode.is_none() => {
                merged_subscripts(r, value, *source, index).map(|index| (*source, index))
            }
            Some(View::Join(parts)) => parts.keys().next().and_then(|first| {
                let (at, rest) = index.split_at(first.len());
                let at: Option<Vec<u32>> =
                    at.iter().map(|&e| u32::try_from(r.func.as_int(e)?).ok()).collect();
                Some((*parts.get(&at?)?, rest.to_vec()))
            }),
            _ => None,
        };
        match inner {
            Some((source, index)) => crate::rewrite::deep(|| self.load_through(r, source, mode, &index)),
            None => r.load(value, mode, index),
        }
    }

    /// A load from a short stack, as a choice among its parts, where the last axis goes through them. Each
    /// place of that axis is computed on its own, which settles the choice.
    fn interleaved(&self, r: &mut Rewriter, value: ValueId, index: &[ExprId]) -> Option<ExprId> {
        let View::Join(parts) = self.views.get(&value)? else { return None };
        let (&which, rest) = index.split_first().filter(|(_, rest)| !rest.is_empty())?;
        let (axis, places) = self.last_axis.filter(|(_, places)| (2..=4).contains(places))?;
        let parts = (0..places).map(|at| parts.get(&[at as u32][..]).copied()).collect::<Option<Vec<_>>>()?;
        if r.func[which] != Expr::Var(VarId::axis(axis)) {
            return None;
        }
        let first = self.load_through(r, parts[0], None, rest);
        Some((1..places).fold(first, |others, at| {
            let (test, own) =
                (r.with(BinOp::Eq, which, at), self.load_through(r, parts[at as usize], None, rest));
            r.add(Expr::Select(test, own, others))
        }))
    }
}

/// The negative of `e`, if that is `-x`, or `-x` times or over something.
fn without_sign(r: &mut Rewriter, e: ExprId) -> Option<ExprId> {
    let negated = |e: ExprId| if let Expr::Unary(UnOp::Neg, x) = r.func[e] { Some(x) } else { None };
    match r.func[e] {
        Expr::Binary(op @ (BinOp::Mul | BinOp::Div), a, b) => negated(a).map(|x| r.binary(op, x, b)),
        _ => negated(e),
    }
}

fn combine(r: &mut Rewriter, op: Reducer, total: ExprId, next: ExprId) -> ExprId {
    let binary = op.binary().expect("a search for a place is not unrolled");
    let combined = r.binary(binary, total, next);
    if !(r.func.elem(next).is_float() && matches!(op, Reducer::Max | Reducer::Min)) {
        return combined;
    }
    let is_nan = r.add(Expr::Unary(UnOp::IsNan, next));
    r.add(Expr::Select(is_nan, next, combined))
}

fn constant_range(func: &Func, binder: &Binder) -> Option<std::ops::Range<i64>> {
    Some(func.as_int(binder.start)?..func.as_int(binder.end)?)
}

/// The reductions worth unrolling: the shortest, and a stencil's, but not a row's or a product's.
fn short_reductions(graph: &Graph, node: &Node, facts: &Facts) -> FxHashSet<ExprId> {
    let func = analysis::func(node);
    let rank = analysis::extents(graph, node).len();
    let mut unrolled = FxHashSet::default();
    // How many copies of each expression the unrolling so far has made.
    let mut copies = vec![1.0; func.len()];
    for (e, expr) in func.iter() {
        let Expr::Reduce { op, binders, term } = expr else { continue };
        let ranges = binders.iter().map(|binder| Some(constant_range(func, binder)?.count() as f64));
        let Some(terms) = ranges.product::<Option<f64>>().filter(|&terms| terms <= MOST_TERMS) else {
            continue;
        };
        let is_own = |var: &VarId| binders.iter().any(|binder| binder.var == *var);
        let inside = func.reachable([*term]);
        let body: Vec<ExprId> = func
            .iter()
            .map(|(e, _)| e)
            .filter(|&e| inside[e.index()] && facts.free.get(e).iter().any(is_own))
            .collect();
        let is_stencil = analysis::loads(func).filter(|load| body.binary_search(&load.0).is_ok()).all(
            |(load, arg, _, index)| {
                let slides = |&e: &ExprId| {
                    let free = facts.free.get(e);
                    !free.iter().any(is_own) || free.iter().any(|var| var.index() < rank)
                };
                let is_table = facts.free.get(load).iter().all(is_own);
                is_table
                    || matches!(graph.values[node.inputs[arg]].source, Source::Constant(_))
                    || index.iter().all(slides)
            },
        );
        // Unrolled, the rows of a window share their conversions, and what equal constants multiply.
        let converts = body.iter().any(|&e| matches!(func[e], Expr::Cast(..)));
        let is_weight = |(load, arg, ..): (ExprId, usize, _, _)| {
            let is_constant = matches!(graph.values[node.inputs[arg]].source, Source::Constant(_));
            body.binary_search(&load).is_ok()
                && facts.free.get(load).iter().all(is_own)
                && (binders.len() == 1 || !is_constant && !converts)
        };
        let is_stencil = is_stencil && (terms <= MOST_TAPS || !analysis::loads(func).any(is_weight));
        let keeps_a_loop = body.iter().any(|e| !func[*e].binders().is_empty() && !unrolled.contains(e));
        let size: f64 =
            body.iter().map(|e| copies[e.index()] * f64::from(1 + analysis::op_cost(func, *e))).sum();
        let is_arg = matches!(op, Reducer::ArgMax | Reducer::ArgMin);
        if !is_arg && !keeps_a_loop && (terms <= FEW_TERMS || is_stencil) && size * terms <= MOST_UNROLLED {
            unrolled.insert(e);
            body.iter().for_each(|e| copies[e.index()] *= terms);
        }
    }
    unrolled
}

/// The subscripts in `source` of an element of its reshape, if each of its axes was only split.
fn merged_subscripts(
    r: &mut Rewriter,
    view: ValueId,
    source: ValueId,
    index: &[ExprId],
) -> Option<Vec<ExprId>> {
    let shape = |value: ValueId| r.graph.values[value].ty.shape.clone();
    let (outer, inner) = (shape(view), shape(source));
    let one = Size::from(1);
    let mut pieces = outer.iter().zip(index).filter(|(extent, _)| **extent != one);
    let mut merged = Vec::new();
    for extent in &inner {
        let (mut covered, mut subscript) = (one.clone(), r.int(0));
        while covered != *extent {
            let (piece, &e) = pieces.next()?;
            let length = r.size(piece);
            let (scaled, e) = (r.binary(BinOp::Mul, subscript, length), r.add(Expr::Cast(Elem::I32, e)));
            subscript = r.binary(BinOp::Add, scaled, e);
            covered = r.graph.dims.product(&[covered, piece.clone()]);
        }
        merged.push(subscript);
    }
    pieces.next().is_none().then_some(merged)
}
