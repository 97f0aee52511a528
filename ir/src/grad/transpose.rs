//! A load owes its tensor one addition at each point of a box. This rewrites those *writes*, a site of
//! the subscripts and the value, until `solve` can turn them round into a sum of loads. Only subscripts
//! that follow no pattern are left to a scatter.

use cranelift_entity::EntityRef;

use super::emit::{Emitter, MOST_AXES, Site};
use super::solve::{Linear, covers, index_of, moved, value_of};
use super::sweep::Backward;
use super::totals::{Margins, padded_shape};
use crate::analysis::{self, Affine, FreeVars};
use crate::expr::{Expr, ExprId, VarId};
use crate::graph::ValueId;
use crate::rewrite::Rewriter;
use crate::scalar::{BinOp, Mode};
use crate::size::{Size, gcd};

/// A sum of loads may do this many times the work of a scatter.
const MOST_WASTE: f64 = 4.0;
/// So little work is never worth a scatter.
const TRIFLE: f64 = 256.0;
/// A mode may always reach this far outside its tensor.
const MARGIN: f64 = 64.0;

impl Backward<'_> {
    pub fn transpose(&mut self, target: ValueId, mode: Option<Mode>, mut writes: Site, is_masked: bool) {
        self.emit.call_after(target);
        let shape = self.emit.shape(target);
        while let Some(plainer) = self.emit.split_divided(&writes) {
            writes = plainer;
        }
        if let Some(mode) = mode.filter(|&mode| mode != Mode::Zero) {
            if let Some((margins, padded)) = self.emit.pad(&writes, &shape) {
                return self.owed(target, is_masked).padded.push((mode, margins, padded));
            }
            writes = writes.derive(self.emit.graph, |r, from| {
                let (index, mut roots) = (r.copy_each(from, index_of(&writes)), Vec::new());
                let value = r.copy(from, value_of(&writes));
                r.read_with_mode(target, Some(mode), &index, |_, index| {
                    roots = [index, &[value]].concat();
                    value
                });
                roots
            });
        }

        let dims = &self.emit.graph.dims;
        let fixed = |(&e, extent): (&ExprId, &Size)| {
            writes.func().as_int(e).filter(|at| (0..dims.lower(extent)).contains(at)).map(|at| at as u32)
        };
        let place: Vec<u32> = index_of(&writes).iter().zip(&shape).map_while(fixed).collect();
        if (1..shape.len()).contains(&place.len()) {
            let rest = writes.derive(self.emit.graph, |r, from| {
                r.copy_each(from, &writes.roots()[place.len()..]).to_vec()
            });
            if let Ok(part) = self.emit.gather(rest, &shape[place.len()..]) {
                return self.owed(target, is_masked).placed.push((place, part));
            }
        }
        match self.emit.gather(writes, &shape) {
            Ok(whole) => self.owed(target, is_masked).wholes.push(whole),
            Err(writes) => self.owed(target, is_masked).writes.push(*writes),
        }
    }
}

impl Emitter<'_> {
    /// What the writes add to zeros of this shape, or else equal writes for a scatter.
    fn gather(&mut self, writes: Site, shape: &[Size]) -> Result<ValueId, Box<Site>> {
        let writes = self.sum_first(&writes, shape).unwrap_or(writes);
        self.gather_within(&writes, shape, self.budget(&writes, shape)).ok_or_else(|| writes.into())
    }

    fn budget(&self, writes: &Site, shape: &[Size]) -> f64 {
        let (points, elements) = (self.volume(&writes.extents), self.volume(shape));
        // A few scattered writes go into the sum of the tensor's other parts, with no pass over it.
        let is_pattern =
            index_of(writes).iter().all(|&e| Linear::of(writes, e).is_some_and(|form| !form.axes.is_empty()));
        TRIFLE + MOST_WASTE * if is_pattern { points + elements } else { 4.0 * points }
    }

    fn gather_within(&mut self, writes: &Site, shape: &[Size], budget: f64) -> Option<ValueId> {
        let strided =
            (0..shape.len()).filter(|_| shape.len() < MOST_AXES).find_map(|axis| self.stride(writes, axis));
        match strided {
            Some(stride) => self.by_phases(writes, shape, &stride, budget),
            None => self.solve(writes, shape, budget),
        }
    }

    /// Makes two axes of one that a subscript divides by a constant: the quotient and the remainder.
    fn split_divided(&mut self, writes: &Site) -> Option<Site> {
        let (func, rank) = (writes.func(), writes.extents.len());
        let forms = index_of(writes).iter().map(|&e| Affine::of(func, e));
        let (axis, offset, by) = forms.flat_map(|form| form.terms).find_map(|(e, _)| {
            let Expr::Binary(BinOp::Div | BinOp::Rem, a, by) = func[e] else { return None };
            let (by, Affine { constant, terms }) =
                (func.as_int(by).filter(|&by| by > 1)?, Affine::of(func, a));
            let [(own, 1)] = terms[..] else { return None };
            let axis = analysis::as_axis(func, own, rank)?;
            let is_plain = by < self.graph.dims.upper(&writes.extents[axis]) && constant.abs() < 1 << 29;
            is_plain.then(|| (axis, constant.rem_euclid(by), by))
        })?;
        let mut extents = writes.extents.clone();
        extents[axis] =
            self.graph.dims.apply(BinOp::Div, &(extents[axis].clone() + (offset + by - 1)), &by.into());
        extents.insert(axis + 1, by.into());
        let mut r = Rewriter::new(self.graph, &extents, 0);
        let mut point = r.axes();
        let (whole, rest) = (r.with(BinOp::Mul, point[axis], by), point.remove(axis + 1));
        let sum = r.binary(BinOp::Add, whole, rest);
        point[axis] = r.with(BinOp::Sub, sum, offset);
        let roots = moved(&mut r, writes, &point);
        Some(Site::new(r, roots))
    }

    /// The cotangent of a tensor with margins as wide as a mode reaches, if those are narrow.
    fn pad(&mut self, writes: &Site, shape: &[Size]) -> Option<(Margins, ValueId)> {
        let widest =
            MARGIN.max(self.volume(&writes.extents) / self.volume(shape).max(1.0)).min(f64::from(1 << 28));
        let (func, dims) = (writes.func(), &mut self.graph.dims);
        let mut bounds = analysis::bounds(dims, func, &writes.extents);
        let reach = |(&e, extent): (&ExprId, &Size)| {
            let hull = bounds.interval(func, dims, e);
            let (before, after) = (dims.upper(&-hull.lo).max(0), dims.upper(&(hull.hi + 1 - extent)).max(0));
            (before.saturating_add(after) as f64 <= widest).then_some((before, after))
        };
        let margins: Margins = index_of(writes).iter().zip(shape).map(reach).collect::<Option<_>>()?;
        let shifted = writes.derive(self.graph, |r, from| {
            let mut roots = r.copy_each(from, writes.roots()).to_vec();
            roots.iter_mut().zip(&margins).for_each(|(e, margin)| *e = r.with(BinOp::Add, *e, margin.0));
            roots
        });
        let padded = self.gather(shifted, &padded_shape(shape, &margins)).ok()?;
        Some((margins, padded))
    }

    /// Where some subscripts reach only a part of their axes, and many writes share them: fewer writes, of
    /// sums that are worked out first. Those then have no test in their loops.
    fn sum_first(&mut self, writes: &Site, shape: &[Size]) -> Option<Site> {
        let (index, free) = (index_of(writes), FreeVars::of(writes.func()));
        let is_whole = |(&e, extent): (&ExprId, &Size)| match Linear::of(writes, e) {
            Some(form) if form.axes.len() == 1 => covers(&form, writes, extent),
            form => form.is_some_and(|form| form.axes.len() > 1),
        };
        let mut is_whole: Vec<bool> = index.iter().zip(shape).map(is_whole).collect();
        let shares = |is_whole: &[bool], k: usize| {
            let partial = index.iter().zip(is_whole).filter(|pair| !pair.1);
            is_whole[k] && partial.flat_map(|pair| free.get(*pair.0)).any(|&var| free.has(index[k], var))
        };
        while let Some(k) = (0..index.len()).find(|&k| shares(&is_whole, k)) {
            is_whole[k] = false;
        }
        // Each axis of the sums is one of the tensor's, or one of the writes' that a partial subscript uses.
        let mut axes: Vec<Result<usize, VarId>> = Vec::new();
        for (k, &e) in index.iter().enumerate() {
            let own: Vec<_> =
                if is_whole[k] { vec![Ok(k)] } else { free.get(e).iter().map(|&var| Err(var)).collect() };
            axes.extend(own.into_iter().filter(|axis| !axes.contains(axis)).collect::<Vec<_>>());
        }
        let extent = |axis: &Result<usize, VarId>| {
            axis.map_or_else(|var| &writes.extents[var.index()], |k| &shape[k]).clone()
        };
        let extents: Vec<Size> = axes.iter().map(extent).collect();
        let is_fewer = 2.0 * self.volume(&extents) <= self.volume(&writes.extents);
        if !is_whole.contains(&false) || !is_fewer || extents.len() > MOST_AXES {
            return None;
        }
        let terms = writes.derive(self.graph, |r, from| {
            let mut subscript = |axis: &Result<usize, VarId>| match *axis {
                Ok(k) => r.copy(from, index[k]),
                Err(var) => from.vars[&var],
            };
            let mut roots: Vec<ExprId> = axes.iter().map(&mut subscript).collect();
            roots.push(r.copy(from, value_of(writes)));
            roots
        });
        let sums = self.gather_within(&terms, &extents, self.budget(&terms, &extents))?;

        let mut r = Rewriter::new(self.graph, &extents, 0);
        let own = r.axes();
        let find = |axis| axes.iter().position(|other| *other == axis).map(|at| own[at]);
        let point: Vec<ExprId> = (0..writes.extents.len())
            .map(|axis| find(Err(VarId::axis(axis))).unwrap_or_else(|| r.int(0)))
            .collect();
        let mut roots = moved(&mut r, writes, &point);
        (0..index.len()).for_each(|k| roots[k] = find(Ok(k)).unwrap_or(roots[k]));
        roots[index.len()] = r.load(sums, None, &own);
        Some(Site::new(r, roots))
    }

    /// How the subscript of `axis` skips elements, if treating each remainder apart saves work.
    fn stride(&self, writes: &Site, axis: usize) -> Option<Stride> {
        let (index, free) = (index_of(writes), FreeVars::of(writes.func()));
        let form = Linear::of(writes, index[axis])?;
        let most = |axis: usize| self.graph.dims.upper(&writes.extents[axis]);
        let offset = self.graph.dims.limits(&form.offset);
        let reach: f64 = form.axes.iter().map(|&(axis, k)| (k.abs() * most(axis)) as f64).sum();
        let is_shared = |own: usize| index.iter().filter(|&&e| free.has_axis(e, own)).count() > 1;
        if reach + offset.max.abs().max(offset.min.abs()) as f64 >= f64::from(1 << 30)
            || form.axes.iter().any(|term| is_shared(term.0))
        {
            return None;
        }
        let units = form.axes.iter().filter(|term| term.1.abs() == 1).map(|&term| Some(term));
        [None].into_iter().chain(units).find_map(|unit| {
            let others = || form.axes.iter().filter(move |&&term| Some(term) != unit);
            let step = others().fold(0, |step, term| gcd(step, term.1.unsigned_abs())) as i64;
            let spared: f64 = others().map(|term| most(term.0) as f64).product();
            let is_worth =
                step > 1 && unit.is_none_or(|unit| (most(unit.0) as f64 / step as f64).ceil() < spared);
            is_worth.then(|| Stride { axis, step, unit, form: form.clone() })
        })
    }

    /// With a subscript such as `2 * y + v`, only every second `v` reaches an element. So this works out a
    /// tensor for each remainder, whose subscript `y + v / 2` has no stride, and interleaves them.
    fn by_phases(&mut self, writes: &Site, shape: &[Size], stride: &Stride, budget: f64) -> Option<ValueId> {
        let &Stride { axis, step, unit, ref form } = stride;
        let (mut extents, mut offset, mut phases) = (writes.extents.clone(), form.offset.clone(), 1);
        let mut terms: Vec<(usize, i64)> =
            form.axes.iter().filter(|&&term| Some(term) != unit).map(|&(own, k)| (own, k / step)).collect();
        if let Some((own, sign)) = unit {
            phases = step.min(self.graph.dims.upper(&extents[own]));
            if sign < 0 {
                offset = offset - &(extents[own].clone() + -1);
            }
            extents[own] =
                self.graph.dims.apply(BinOp::Div, &(extents[own].clone() + (step - 1)), &step.into());
            terms.push((own, 1));
        }
        let reach = |sign: i64| {
            let terms = terms.iter().filter(|term| term.1.signum() == sign);
            terms.fold(Size::from(0), |sum, &(own, k)| sum + &((extents[own].clone() + -1) * k))
        };
        let (lowest, highest) = (reach(-1), reach(1));
        let mut split = shape.to_vec();
        split[axis] = self.graph.dims.at_least_zero(&(highest + 1 - &lowest));
        // A few phases act as more channels, and many are the axis that vectors run along.
        let phase_axis = if phases > 4 { axis + 1 } else { 0 };
        split.insert(phase_axis, phases.into());
        extents.push(phases.into());

        let mut r = Rewriter::new(self.graph, &extents, 0);
        let mut point = r.axes();
        let phase = point.pop().expect("the phase is an axis");
        let quotient = terms.iter().fold(r.size(&-lowest.clone()), |sum, &(own, k)| {
            let term = r.with(BinOp::Mul, point[own], k);
            r.binary(BinOp::Add, sum, term)
        });
        if let Some((own, sign)) = unit {
            let whole = r.with(BinOp::Mul, point[own], step);
            point[own] = r.binary(BinOp::Add, whole, phase);
            if sign < 0 {
                let last = r.size(&(writes.extents[own].clone() + -1));
                point[own] = r.binary(BinOp::Sub, last, point[own]);
            }
        }
        let mut roots = moved(&mut r, writes, &point);
        roots[axis] = quotient;
        roots.insert(phase_axis, phase);
        let writes = Site::new(r, roots);
        let parts = self.gather_within(&writes, &split, budget)?;

        Some(self.map(shape, |r, axes| {
            let (mut index, from_first) = (axes.to_vec(), r.plus(axes[axis], &-(offset + &(lowest * step))));
            index[axis] = r.with(BinOp::Div, from_first, step);
            index.insert(phase_axis, r.with(BinOp::Rem, from_first, step));
            r.load(parts, Some(Mode::Zero), &index)
        }))
    }
}

/// A subscript in which every axis of the writes but `unit` moves by a multiple of `step`.
struct Stride {
    axis: usize,
    step: i64,
    unit: Option<(usize, i64)>,
    form: Linear,
}
