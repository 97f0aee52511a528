//! The shapes of computation that the passes look for: stencils, reductions along rows, contractions.

use std::rc::Rc;

use tegula_ir::scalar::Elem;

use super::arithmetic::smooth;
use super::subscripts::MODES;
use super::{Binder, Extent, Generator, Scope, Tensor, Value, count, list};
use crate::random::num::Num;

/// How one axis of a stencil's result lies over its source.
#[derive(Clone, Copy, PartialEq)]
enum Window {
    /// The same element.
    Point,
    /// Neighbours within this distance on both sides, which needs a mode.
    Around(i64),
    /// This many further elements, with the result that much shorter.
    Valid(i64),
    /// Every second element and the next.
    Down,
    /// Each element twice.
    Up,
}

impl Window {
    fn extent(self, source: &Extent) -> Extent {
        match self {
            Window::Point | Window::Around(_) => source.clone(),
            Window::Valid(reach) => {
                source.derived("-", reach as usize, source.max.saturating_sub(reach as usize))
            }
            Window::Down => source.derived("/", 2, source.max / 2),
            Window::Up => source.derived("*", 2, source.max * 2),
        }
    }

    fn offsets(self) -> (i64, i64) {
        match self {
            Window::Point | Window::Up => (0, 0),
            Window::Around(reach) => (-reach, reach),
            Window::Valid(reach) => (0, reach),
            Window::Down => (0, 1),
        }
    }

    fn subscript(self, binder: &str, offset: &str) -> String {
        match self {
            Window::Point => binder.into(),
            Window::Up => format!("{binder} / 2"),
            Window::Down => format!("2 * {binder} + {offset}"),
            _ => format!("{binder} + {offset}"),
        }
    }
}

impl Generator {
    /// The type to compute with the elements of a tensor in.
    pub(super) fn working_elem(&self, tensor: &Tensor) -> Elem {
        let is_number = tensor.elem.is_float() || tensor.elem.is_int();
        let keeps = !tensor.num.get().is_exact() || (is_number && !self.one_in(4));
        if keeps { tensor.elem } else { self.number_elem() }
    }

    pub(super) fn stencil(&mut self) {
        let source = self.source(true);
        let elem = self.working_elem(&source);
        let has_room = |factor| count(&source.shape) * self.scope.points * factor <= self.most_points;
        let is_valid = self.one_in(4);
        let mut windows: Vec<_> = (0..source.shape.len())
            .map(|axis| match self.range(0..=11) {
                _ if axis >= 2 && !self.one_in(4) => Window::Point,
                0..3 => Window::Point,
                3 if self.one_in(2) => Window::Down,
                3 if has_room(4) => Window::Up,
                _ if is_valid => Window::Valid(self.between(1..=2)),
                _ => Window::Around(self.pick(&[1, 1, 1, 2, 4])),
            })
            .collect();
        let is_unbounded = |tensor: &Tensor, axis: usize| tensor.unbounded >> axis & 1 != 0;
        for (axis, window) in windows.iter_mut().enumerate() {
            if source.unbounded != 0 && !is_unbounded(&source, axis) {
                *window = Window::Point;
            }
        }
        // A second source of the same shape makes a diamond.
        let is_alike = |t: &Tensor| t.shape == source.shape && t.elem == source.elem;
        let other = self
            .tensor(&self.scope, |t| is_alike(t) && (t.unbounded == 0 || t.unbounded == source.unbounded));
        let sources = [source.clone(), other.filter(|_| self.one_in(2)).unwrap_or(source.clone())];
        let elem = if sources[1].num.get().is_exact() { elem } else { source.elem };

        let shape: Vec<_> =
            windows.iter().zip(&source.shape).map(|(window, extent)| window.extent(extent)).collect();
        let (mut scope, _) = self.bind(&self.scope, &shape);
        let axes = self.axes(&scope);
        let may_be_unbounded = |axis| source.unbounded == 0 || is_unbounded(&source, axis);
        let wants_unbounded = self.one_in(2);
        let unbounded = (0..shape.len())
            .filter(|&axis| wants_unbounded && may_be_unbounded(axis) && (axis < 2 || self.one_in(2)))
            .fold(0, |bits, axis| bits | 1 << axis);
        let mut binders = Vec::new();
        for (axis, Binder { name, within }) in
            scope.binders[self.scope.binders.len()..].iter_mut().enumerate()
        {
            let is_bare = unbounded >> axis & 1 != 0;
            binders.push(if is_bare { name.clone() } else { format!("{name} < {}", shape[axis].text) });
            *within = within.take().filter(|_| !is_bare);
        }

        let needs_mode = unbounded != 0 || windows.iter().any(|window| matches!(window, Window::Around(_)));
        let mode = if needs_mode { self.pick(&MODES) } else { "" };
        let tap = |source: &Tensor, offsets: &[String]| {
            let subscripts: Vec<_> =
                (0..axes.len()).map(|a| windows[a].subscript(&axes[a], &offsets[a])).collect();
            source.at(if source.unbounded == 0 { mode } else { "" }, &subscripts).cast(elem)
        };
        let area: usize =
            windows.iter().map(|window| (window.offsets().1 - window.offsets().0 + 1) as usize).product();
        let value = if area > 1 && self.one_in(2) && has_room(area / 4) {
            self.window_reduction(&scope, &windows, area, |offsets| tap(&source, offsets))
        } else {
            let terms = (0..self.range(2..=5)).map(|n| {
                let offsets: Vec<_> =
                    windows.iter().map(|w| self.between(w.offsets().0..=w.offsets().1).to_string()).collect();
                let tap = tap(&sources[n % 2], &offsets);
                if self.one_in(2) { self.coefficient(&scope, elem).mul(&scope, tap) } else { tap }
            });
            let combine = |a: Value, b| match self.range(0..=9) {
                0 => a.either("max", b),
                1 => a.mul(&scope, b),
                _ => a.add(self.pick(&["+", "+", "-"]), b),
            };
            terms.reduce(combine).expect("there are taps")
        };
        let value = self.epilogue(&scope, value);
        self.finish(&format!("[{}]", list(binders)), &value, shape, unbounded);
    }

    fn window_reduction(
        &self,
        scope: &Scope,
        windows: &[Window],
        area: usize,
        tap: impl Fn(&[String]) -> Value,
    ) -> Value {
        let offsets: Vec<_> = windows.iter().map(|_| self.name("d")).collect();
        let moving = || windows.iter().zip(&offsets).filter(|(window, _)| window.offsets() != (0, 0));
        let binders = list(
            moving()
                .map(|(window, name)| format!("{name} in {}..={}", window.offsets().0, window.offsets().1)),
        );
        let mut term = tap(&offsets);
        for (window, name) in moving().filter(|_| self.one_in(3)) {
            let (first, last) = window.offsets();
            let weights: Vec<_> = (first..=last).map(|_| self.coefficient(scope, term.elem)).collect();
            let (table, num) =
                (self.name("K"), weights.iter().fold(Num::whole(1.0), |num, weight| num.join(weight.num)));
            self.items
                .borrow_mut()
                .push(format!("const {table} = [{}];", list(weights.iter().map(|w| &w.text))));
            term = Value::new(format!("{table}[{name} + {}]", -first), term.elem).with(num).mul(scope, term);
        }
        self.reduce(scope, &binders, term, area, true)
    }

    /// Some work on each element of a result, or none.
    fn epilogue(&self, scope: &Scope, value: Value) -> Value {
        let elem = value.elem;
        match self.range(0..=9) {
            _ if elem == Elem::Bool => value,
            0 => value.either("max", super::arithmetic::number(elem, 0.0)),
            1 => value.mul(scope, self.coefficient(scope, elem)).add("+", self.expr(scope, elem, 0)),
            2 => value.add(self.pick(&["+", "-"]), self.expr(scope, elem, 1)),
            3 if elem.is_float() && !scope.is_exact => self.function(value),
            3 if elem.is_int() => value.inside(self.pick(&["(# >> 2)", "(# / 3)", "((# + 8) / 16)"])),
            4 if value.num.is_exact() => value.cast(self.any_elem()),
            _ => value,
        }
    }

    /// Reduces a tensor along some axes, and as a rule uses that with each of its elements again.
    pub(super) fn rows(&mut self) {
        let mut source = self.source(true);
        let rank = source.shape.len();
        let reduced: Vec<usize> = match self.range(0..=5) {
            0 => (0..rank).collect(),
            1 | 2 => self.shuffled((0..rank).collect())[..self.range(1..=rank)].to_vec(),
            _ => vec![rank - 1],
        };
        for _ in 0..self.range(1..=2) {
            let elem = self.working_elem(&source);
            let is_softmax = elem.is_float() && !self.scope.is_exact && self.one_in(3);
            let row = self.reduce_axes(&source, elem, &reduced, is_softmax);
            if self.one_in(4) {
                return;
            }
            source = self.define(source.shape.clone(), |this, scope| {
                let axes = this.axes(scope);
                let kept: Vec<_> =
                    (0..rank).filter(|axis| !reduced.contains(axis)).map(|axis| axes[axis].clone()).collect();
                let (element, row) = (source.at("", &axes).cast(elem), row.at("", &kept).cast(elem));
                match this.range(0..=3) {
                    _ if is_softmax => {
                        let element = element.tame();
                        let num = smooth(element.num.plus(element.num).rounded(elem), elem, 1.0, 1.0);
                        Value::new(format!("exp({} - {})", element.text, row.text), elem).with(num)
                    }
                    0 => element.mul(scope, row),
                    _ => this.epilogue(scope, element.add("-", row)),
                }
            });
            if !self.scope.allows(source.num.get()) {
                return;
            }
        }
    }

    fn reduce_axes(&mut self, source: &Tensor, elem: Elem, reduced: &[usize], is_peak: bool) -> Rc<Tensor> {
        let (gone, kept): (Vec<_>, Vec<_>) = (0..source.shape.len()).partition(|axis| reduced.contains(axis));
        let extents =
            |axes: &[usize]| axes.iter().map(|&axis| source.shape[axis].clone()).collect::<Vec<_>>();
        self.define(extents(&kept), |this, scope| {
            let (inner, binders) = this.bind(scope, &extents(reduced));
            let (names, order) = (this.axes(&inner), [&kept, reduced].concat());
            let mut subscripts = names.clone();
            order.iter().zip(&names).for_each(|(&axis, name)| subscripts[axis] = name.clone());
            let is_bare = source.unbounded == 0 && this.one_in(2);
            let binders =
                if is_bare { list(&names[kept.len()..]) } else { binders[1..binders.len() - 1].into() };
            let term = source.at("", &subscripts).cast(elem);
            match this.range(0..=7) {
                _ if is_peak => {
                    let term = term.tame();
                    let num = Num { is_wild: true, is_signless: true, ..term.num };
                    term.inside(&format!("max[{binders}](#)")).with(num)
                }
                0 if gone.len() == 1 && term.num.is_exact() => Value::new(
                    format!("{}[{binders}]({})", this.pick(&["argmax", "argmin"]), term.text),
                    Elem::I32,
                ),
                kind => {
                    let term = if kind == 1 { term.clone().mul(scope, term) } else { term };
                    let gone = extents(&gone);
                    this.reduce(scope, &binders, term, count(&gone), gone.iter().all(Extent::is_never_empty))
                }
            }
        })
    }

    /// A sum of products, with the axes of both factors and of the result in any order.
    pub(super) fn contraction(&mut self) {
        let left = self.source(true);
        let elem = self.working_elem(&left);
        let rank = left.shape.len();
        // Axes are numbered: those of `left`, and then perhaps one that only the right factor has.
        let mut extents = left.shape.clone();
        if !self.one_in(5) {
            let fits =
                |extent: &Extent| count(&extents) * self.scope.points * extent.max <= 8 * self.most_points;
            extents.push(Some(self.extent()).filter(fits).unwrap_or(Extent::literal(2)));
        }
        let order =
            if self.one_in(2) { (0..rank).rev().collect() } else { self.shuffled((0..rank).collect()) };
        let (summed, free) = order.split_at(if rank > 2 && self.one_in(3) { 2 } else { 1 });
        let batch = free.iter().copied().filter(|_| rank > 2 && self.one_in(2));
        let right_axes =
            self.shuffled(batch.chain(summed.iter().copied()).chain(rank..extents.len()).collect());
        let mut result_axes: Vec<_> = free.iter().rev().copied().chain(rank..extents.len()).collect();
        if self.one_in(3) {
            result_axes = self.shuffled(result_axes);
        }
        let of = |axes: &[usize]| axes.iter().map(|&axis| extents[axis].clone()).collect::<Vec<_>>();

        // A convolution slides a window along free axes of the left factor.
        let can_slide = left.unbounded == 0 && count(&extents) * self.scope.points <= 2 * self.most_points;
        let slides: Vec<_> =
            if can_slide && self.one_in(3) { free.iter().take(2).collect() } else { Vec::new() };
        let window: Vec<_> = slides.iter().map(|_| Extent::literal(self.pick(&[3, 3, 1, 2]))).collect();
        let right = self.operand(elem, [of(&right_axes), window.clone()].concat());

        self.define(of(&result_axes), |this, scope| {
            let terms = [of(summed), window].concat();
            let (inner, binders) = this.bind(scope, &terms);
            let (names, all) = (this.axes(&inner), [&result_axes, summed].concat());
            let name = |axis: usize| {
                names[all.iter().position(|&other| other == axis).expect("every axis is bound")].clone()
            };
            let mut subscripts: Vec<_> = (0..rank).map(name).collect();
            for (&&axis, tap) in slides.iter().zip(&names[all.len()..]) {
                subscripts[axis] =
                    format!("{}{} + {tap} - 1", this.pick(&["", "", "", "2 * "]), subscripts[axis]);
            }
            let a = left.at(
                if slides.is_empty() { "" } else { this.pick(&[".zero", ".zero", ".clamp"]) },
                &subscripts,
            );
            let b = right.at(
                "",
                &right_axes.iter().copied().map(name).chain(names[all.len()..].to_vec()).collect::<Vec<_>>(),
            );
            let (a, b) =
                if this.one_in(2) { (a.cast(elem), b.cast(elem)) } else { (b.cast(elem), a.cast(elem)) };
            let product = match this.range(0..=9) {
                0 => a.mul(scope, b).mul(scope, this.expr(scope, elem, 0)),
                1 => this.condition(&inner, 0).select(a.mul(scope, b), super::arithmetic::number(elem, 0.0)),
                _ => a.mul(scope, b),
            };
            let (term, total) = product.term(scope, count(&terms));
            this.epilogue(scope, term.inside(&format!("sum{binders}(#)")).with(total))
        });
    }
}
