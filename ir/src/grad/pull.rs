//! Passes cotangents down a site's expressions to its loads. A reduction's binders become more axes, so
//! that each load ends as one write for each point of a box.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

use super::Obstacle;
use super::emit::{Site, or_zero};
use super::slopes::{Factors, Flow, Link};
use super::sweep::{Backward, Passed};
use super::updates::no_position;
use crate::analysis::{self, FreeVars};
use crate::expr::{Binder, Expr, ExprId};
use crate::graph::ValueId;
use crate::kernel::StageKind;
use crate::rewrite::{Import, Rewriter, Rule, copy_all, deep};
use crate::scalar::{BinOp, Reducer, UnOp};
use crate::size::Size;

/// Cotangents that take more expressions than this are computed together, and not once for each load. So
/// is one that several loads share.
const MOST_REPEATED: usize = 96;
/// A factor that is read this many times for each of its elements is made finite beforehand.
const OFTEN: f64 = 8.0;
const LONGEST_RANGE: i64 = 1 << 30;

/// An expression and its cotangent. A *seeded* site's roots are the condition under which a point counts,
/// and then those of each seed.
#[derive(Clone, Copy)]
pub struct Seed {
    pub of: ExprId,
    /// Has the value of `of`, and may be cheaper.
    pub known: ExprId,
    pub cotangent: ExprId,
}

impl Seed {
    pub fn roots(self) -> [ExprId; 3] {
        [self.of, self.known, self.cotangent]
    }

    fn all(site: &Site) -> impl Iterator<Item = Seed> {
        site.roots()[1..].as_chunks().0.iter().map(|&[of, known, cotangent]| Seed { of, known, cotangent })
    }
}

/// How a binder becomes an axis.
struct Range {
    /// Its value at 0, where that is the same everywhere. Otherwise the axis starts where the binder does.
    origin: Option<Size>,
    extent: Size,
    /// Whether the axis covers just the binder's range.
    is_exact: bool,
}

impl Backward<'_> {
    /// Takes a seeded site. `is_inner` says that some of its axes are binders, so it is too large to store.
    pub fn pull(&mut self, site: &Site, is_masked: bool, is_inner: bool) -> Passed {
        let (mut ends, masks) = self.chain(site, is_masked)?;
        if !is_inner && masks.len() > 1 {
            let (roots, is_long) = (ends.roots().to_vec(), ends.func().len() > MOST_REPEATED);
            let mut uses = vec![0; ends.func().len()];
            Seed::all(&ends).for_each(|end| uses[end.cotangent.index()] += 1);
            let is_shared = |e: ExprId| uses[e.index()] > 1;
            ends = self.emit.store(ends, |at| at > 0 && at % 3 == 0 && (is_long || is_shared(roots[at])));
        }
        for (end, is_masked) in Seed::all(&ends).zip(masks) {
            match &ends.func()[end.of] {
                Expr::Load { arg, mode, index } => {
                    let writes = ends.derive(self.emit.graph, |r, from| {
                        let [counts, cotangent] = [ends.roots()[0], end.cotangent].map(|e| r.copy(from, e));
                        let value = r.only_if(counts, cotangent);
                        r.copy_each(from, index).into_iter().chain([value]).collect()
                    });
                    self.transpose(ends.node.inputs[*arg as usize], *mode, writes, is_masked);
                }
                Expr::Reduce { .. } => {
                    let terms = self.terms(&ends, end);
                    deep(|| self.pull(&terms, is_masked, true))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A seeded site of the loads and reductions that cotangents reach, and whether each came through an `if`.
    fn chain(&mut self, site: &Site, is_masked: bool) -> Result<(Site, Vec<bool>), Obstacle> {
        let (func, active) = (site.func(), self.active.exprs(&site.node));
        let is_work = |seed: &Seed| {
            seed.of != seed.known && !matches!(func[seed.of], Expr::Load { .. } | Expr::Const(_))
        };
        let known: FxHashMap<ExprId, ExprId> =
            Seed::all(site).filter(is_work).map(|seed| (seed.of, seed.known)).collect();
        let rule = |r: &mut Rewriter, from: &mut Import, e| Some(r.copy(from, *known.get(&e)?));
        let (free, mut unmade) = (FreeVars::of(func), Vec::new());
        let mut finite = |r: &mut Rewriter, from: &mut Import, e: ExprId| {
            let (value, mode, index) = from.load(e)?;
            let others = site.extents.iter().enumerate().filter(|(axis, _)| !free.has_axis(e, *axis));
            let uses: f64 = others.map(|(_, extent)| r.graph.dims.upper(extent) as f64).product();
            (uses >= OFTEN).then(|| {
                let copy = *self.finite.entry(value).or_insert_with(|| {
                    unmade.push(value);
                    let described = r.graph.values[value].clone();
                    r.graph.computed(described.name, described.ty, described.span)
                });
                let index = r.copy_each(from, index);
                r.load(copy, mode, &index)
            })
        };

        let mut r = Rewriter::new(self.emit.graph, &site.extents, 0);
        let axes = r.axes();
        let (values, written) =
            (&mut Import::new(&site.node, &axes, &rule), &mut Import::new(&site.node, &axes, &copy_all));
        let mut flows: Vec<Option<Flow>> = vec![None; func.len()];
        let merge = |r: &mut Rewriter, into: &mut Option<Flow>, flow: Flow| {
            let sum = |old: Flow| Flow {
                e: r.binary(BinOp::Add, old.e, flow.e),
                is_masked: old.is_masked || flow.is_masked,
            };
            *into = Some(into.map_or(flow, sum));
        };
        for seed in Seed::all(site).filter(|seed| active[seed.of.index()]) {
            let flow = Flow { e: r.copy(values, seed.cotangent), is_masked };
            merge(&mut r, &mut flows[seed.of.index()], flow);
        }
        let (mut roots, mut masks) = (vec![r.copy(values, site.roots()[0])], Vec::new());
        for (e, expr) in func.iter().rev() {
            let Some(flow) = flows[e.index()] else { continue };
            match expr {
                Expr::Load { .. } | Expr::Reduce { .. } => {
                    let of = r.copy(written, e);
                    let known = if known.contains_key(&e) { r.copy(values, e) } else { of };
                    roots.extend(Seed { of, known, cotangent: flow.e }.roots());
                    masks.push(flow.is_masked);
                }
                Expr::Pick(..) => return Err(Obstacle::Loop(self.emit.span)),
                _ => {
                    for (at, a) in expr.operands().into_iter().enumerate().filter(|(_, a)| active[a.index()])
                    {
                        let passed =
                            Link { r: &mut r, from: values, e, flow, finite: &mut finite }.operand(at);
                        merge(&mut r, &mut flows[a.index()], passed);
                    }
                }
            }
        }
        let ends = Site::new(r, roots);
        unmade.into_iter().for_each(|value| self.make_finite(value));
        Ok((ends, masks))
    }

    fn make_finite(&mut self, value: ValueId) {
        self.emit.compute(&self.emit.shape(value), |r, axes| {
            let element = r.load(value, None, axes);
            let (size, limit) =
                (r.add(Expr::Unary(UnOp::Abs, element)), r.float(r.func.elem(element), f64::INFINITY));
            let is_finite = r.binary(BinOp::Lt, size, limit);
            StageKind::Map(vec![r.only_if(is_finite, element)])
        });
        self.emit.nodes.last_mut().expect("it was just added").outputs = vec![self.finite[&value]];
    }

    fn ranges(&mut self, site: &Site, binders: &[Binder]) -> Vec<Range> {
        let (func, dims) = (site.func(), &mut self.emit.graph.dims);
        let mut bounds = analysis::bounds(dims, func, &site.extents);
        for (&input, arg) in site.node.inputs.iter().zip(0..) {
            (self.request.limits)(input).into_iter().for_each(|limits| bounds.set_arg(arg, limits));
        }
        let range = |binder: &Binder| {
            let [start, end] = [binder.start, binder.end].map(|e| bounds.interval(func, dims, e));
            let longest = bounds.max_length(func, dims, binder.start, binder.end).min(LONGEST_RANGE);
            let (hull, is_exact) =
                (end.hi.clone() - &start.lo, start.as_exact().and(end.as_exact()).is_some());
            if is_exact || dims.upper(&hull) <= longest {
                Range { origin: Some(start.lo), extent: dims.at_least_zero(&hull), is_exact }
            } else {
                Range { origin: None, extent: longest.into(), is_exact }
            }
        };
        binders.iter().map(range).collect()
    }

    /// The seeded site of the terms of a reduction.
    fn terms(&mut self, site: &Site, seed: Seed) -> Site {
        let Expr::Reduce { op, binders, term } = &site.func()[seed.of] else {
            unreachable!("only a reduction has terms")
        };
        let ranges = self.ranges(site, binders);
        let most: Vec<i64> = ranges.iter().map(|range| self.emit.graph.dims.upper(&range.extent)).collect();
        // The reduction, the condition, the cotangent, and what says each term's share of it.
        let outer = site.derive(self.emit.graph, |r, from| {
            let mut roots = r.copy_each(from, &[seed.of, site.roots()[0], seed.cotangent]).to_vec();
            let again = |r: &mut Rewriter, op, make: &dyn Fn(&mut Rewriter, ExprId, ExprId) -> ExprId| {
                let axes = r.axes();
                let from = &mut Import::new(&site.node, &axes, &copy_all);
                let own: Vec<Binder> = binders.iter().map(|binder| r.copy_binder(from, binder)).collect();
                let (term, position) = (r.copy(from, *term), position(r, from, binders, &most));
                let term = make(r, term, position);
                r.reduce(op, &own, term)
            };
            match op {
                Reducer::Sum => {}
                Reducer::Prod => {
                    roots.extend(
                        (0..3).map(|k| again(r, Factors::OPS[k], &|r, term, _| Factors::term(r, k, term))),
                    );
                }
                _ => {
                    // Arithmetic may round differently in another node.
                    let is_load = matches!(site.func()[*term], Expr::Load { .. });
                    let best =
                        if is_load { r.copy(from, seed.known) } else { again(r, *op, &|_, term, _| term) };
                    roots.push(again(r, Reducer::Min, &|r, term, position| {
                        let (is_equal, is_nan) =
                            (r.binary(BinOp::Eq, term, best), r.add(Expr::Unary(UnOp::IsNan, term)));
                        let (is_best, none) =
                            (r.binary(BinOp::Or, is_equal, is_nan), no_position(r, position));
                        r.select(is_best, position, none)
                    }));
                }
            }
            roots
        });
        let outer = self.emit.store(outer, |at| at >= 2);

        let Expr::Reduce { binders, term, .. } = &outer.func()[outer.roots()[0]] else {
            unreachable!("it was copied")
        };
        let extents: Vec<Size> =
            outer.extents.iter().chain(ranges.iter().map(|range| &range.extent)).cloned().collect();
        let mut r = Rewriter::new(self.emit.graph, &extents, 0);
        let axes = r.axes();
        let (around, own) = axes.split_at(outer.extents.len());
        let rule: Rule = if ranges.iter().all(|range| range.is_exact) { &copy_all } else { &or_zero };
        let from = &mut Import::new(&outer.node, around, rule);
        let shared = r.copy_each(from, &outer.roots()[1..]);
        let (mut counts, whole) = (shared[0], shared[1]);
        for ((binder, range), &axis) in binders.iter().zip(&ranges).zip(own) {
            let (start, end) = (r.copy(from, binder.start), r.copy(from, binder.end));
            let origin = range.origin.as_ref().map_or(start, |origin| r.size(origin));
            let value = r.binary(BinOp::Add, axis, origin);
            from.vars.insert(binder.var, value);
            if !range.is_exact {
                let is_inside = r.between(start, value, end);
                counts = r.binary(BinOp::And, counts, is_inside);
            }
        }
        let of = r.copy(from, *term);
        let cotangent = match op {
            Reducer::Sum => whole,
            Reducer::Prod => Factors::of(&mut r, |_, k| shared[2 + k]).share(&mut r, of, whole),
            _ => {
                let position = position(&mut r, from, binders, &most);
                let is_first = r.binary(BinOp::Eq, position, shared[2]);
                r.only_if(is_first, whole)
            }
        };
        Site::new(r, [counts].into_iter().chain(Seed { of, known: of, cotangent }.roots()).collect())
    }
}

/// A number that rises from each term of a reduction to the next.
fn position(r: &mut Rewriter, from: &mut Import, binders: &[Binder], most: &[i64]) -> ExprId {
    let mut offset = |binder: &Binder| {
        let start = r.copy(from, binder.start);
        r.binary(BinOp::Sub, from.vars[&binder.var], start)
    };
    let point: Vec<ExprId> = binders.iter().map(&mut offset).collect();
    r.position(&point, most)
}
