//! Statements that define tensors: maps, scans, views and calls of new tasks.

use std::rc::Rc;

use tegula_ir::scalar::Elem;

use super::arithmetic::number;
use super::{Extent, Generator, Scope, Tensor, Value, count, list, type_text};
use crate::random::num::Num;

impl Generator {
    /// The shape of a recent tensor, perhaps with its axes moved, or a new one.
    pub(super) fn likely_shape(&mut self) -> Vec<Extent> {
        match self.range(0..=7) {
            0 => self.shape(0..=4),
            1 => {
                let source = self.source(true);
                self.shuffled(source.shape.clone())
            }
            _ => self.source(true).shape.clone(),
        }
    }

    pub(super) fn map(&mut self) {
        let shape = self.likely_shape();
        self.define(shape, |this, scope| this.expr(scope, this.any_elem(), this.range(1..=3)));
    }

    /// An unbounded tensor of any expression, or one whose subscripts are in range only where it is read.
    pub(super) fn unbounded(&mut self) {
        let source = self.source(false);
        let (mut scope, _) = self.bind(&self.scope, &source.shape);
        let axes = self.axes(&scope);
        scope.binders[self.scope.binders.len()..].iter_mut().for_each(|binder| binder.within = None);
        let (binders, every_axis) = (format!("[{}]", list(&axes)), (1 << axes.len()) - 1);
        if self.one_in(2) {
            let value = self.expr(&scope, self.any_elem(), 2);
            self.finish(&binders, &value, source.shape.clone(), every_axis);
            return;
        }
        let reaches: Vec<_> = axes.iter().map(|_| self.range(0..=2)).collect();
        let shifted = |axes: &[String], most: &[usize]| -> Vec<_> {
            axes.iter().zip(most).map(|(axis, &most)| format!("{axis} + {}", self.range(0..=most))).collect()
        };
        let taps = [(); 2].map(|()| source.at("", &shifted(&axes, &reaches)));
        let shape = source
            .shape
            .iter()
            .zip(&reaches)
            .map(|(e, r)| e.derived("-", r + 1, e.max.saturating_sub(r + 1)));
        let shape: Vec<_> = shape.collect();
        let (reader, reader_binders) = self.bind(&self.scope, &shape);
        let reads = [(); 2].map(|()| shifted(&self.axes(&reader), &vec![1; axes.len()]));
        let [first, second] = taps;
        let value = self.condition(&scope, 0).select(first, second);
        let inner = self.finish(&binders, &value, source.shape.clone(), every_axis);
        self.tensors.pop();
        let value = self.condition(&reader, 0).select(inner.at("", &reads[0]), inner.at("", &reads[1]));
        self.finish(&reader_binders, &value, shape, 0);
    }

    pub(super) fn whole_scope(&self, scope: &Scope, shape: &[Extent]) -> Scope {
        Scope { whole: Some(shape.to_vec()), points: scope.points * count(shape), ..scope.clone() }
    }

    pub(super) fn whole(&mut self) {
        let (shape, elem) = (self.likely_shape(), self.any_elem());
        let value = self.expr(&self.whole_scope(&self.scope, &shape), elem, self.range(1..=3));
        self.finish(&format!(": {}", type_text(elem, &shape)), &value, shape, 0);
    }

    pub(super) fn tuple(&mut self) {
        let source = self.source(false);
        let (scope, mut binders) = self.bind(&self.scope, &source.shape);
        let elems = [self.any_elem(), self.any_elem()];
        let (text, values) = if self.one_in(3) {
            binders.clear();
            self.new_fn(&scope, &[source.whole()], &elems, 2)
        } else {
            let (name, shared) = (self.name("s"), self.expr(&scope, self.any_elem(), 2));
            let scope = scope.with(Value { text: name.clone(), ..shared.clone() });
            let values = elems.map(|elem| self.expr(&scope, elem, 1)).to_vec();
            (
                format!("{{ let {name} = {}; ({}) }}", shared.text, list(values.iter().map(|v| &v.text))),
                values,
            )
        };
        self.several(&binders, &text, &values, &source.shape);
    }

    fn several(&mut self, binders: &str, text: &str, values: &[Value], shape: &[Extent]) {
        let tensors: Vec<_> =
            values.iter().map(|value| self.declare(self.name("t"), value, shape.to_vec(), 0)).collect();
        let names = list(tensors.iter().map(|tensor| &tensor.name));
        let names = if tensors.len() == 1 { names } else { format!("({names})") };
        self.line(
            format!("let {names}{binders} = {text};"),
            &tensors.iter().map(|t| &**t).collect::<Vec<_>>(),
        );
    }

    pub(super) fn scan(&mut self) {
        let shape = self.source(true).shape.clone();
        let (scope, binders) = self.bind(&self.scope, &shape);
        let axis = self.range(0..=shape.len() - 1);
        let mut across = scope.exact();
        let along = across.binders.remove(self.scope.binders.len() + axis).name;
        let elems: Vec<_> = (0..self.pick(&[1, 1, 2, 3])).map(|_| self.any_elem()).collect();
        let starts: Vec<_> =
            elems.iter().map(|&elem| self.expr(&across, elem, self.range(0..=1)).small()).collect();
        let carried: Vec<_> =
            elems.iter().map(|&elem| Value::new(self.name("acc"), elem).with(Num::SMALL)).collect();
        let steps: Vec<_> = match &carried[..] {
            [acc] if (acc.elem.is_float() || acc.elem.is_int()) && !self.one_in(4) => {
                vec![self.running(&scope, acc.clone(), shape[axis].max)]
            }
            _ => {
                let scope = Scope { locals: [&scope.locals[..], &carried].concat(), ..scope.exact() };
                elems.iter().map(|&elem| self.expr(&scope, elem, 2).small().with(Num::SMALL)).collect()
            }
        };
        let firsts =
            list(carried.iter().zip(&starts).map(|(acc, start)| format!("{} = {}", acc.text, start.text)));
        let direction = if self.one_in(3) { "rev " } else { "" };
        let text =
            format!("scan[{direction}{along}]({firsts}; ({}))", list(steps.iter().map(|step| &step.text)));
        self.several(&binders, &text, &steps, &shape);
    }

    /// The step of a running sum, a running maximum or a decaying average.
    fn running(&self, scope: &Scope, acc: Value, length: usize) -> Value {
        let (elem, term) = (acc.elem, self.expr(scope, acc.elem, self.range(0..=1)));
        match self.range(0..=2) {
            0 => acc.either(self.pick(&["min", "max"]), term),
            1 if elem.is_float() && !scope.is_exact => {
                let term = term.tame();
                let num = Num { grid: None, ..term.num.repeated(4).plus(Num::SMALL) }.loosely(elem, 8.0);
                term.inside(&format!("(0.75 * {} + #)", acc.text)).with(num)
            }
            _ => {
                let (term, total) = term.term(scope, 2 * length + 16);
                let is_rounded = elem.is_float() && !total.is_exact();
                let total = if is_rounded { total.loosely(elem, length as f64) } else { total };
                term.inside(&format!("({} + #)", acc.text)).with(total)
            }
        }
    }

    pub(super) fn view(&mut self) {
        let source = self.source(false);
        let (first, rest) = (source.shape[0].clone(), source.shape[1..].to_vec());
        let reshape = |shape: &[Extent]| {
            source.whole().inside(&format!("reshape(#, [{}])", list(shape.iter().map(|e| &e.text))))
        };
        let is_plain = source.shape.iter().all(|extent| !extent.text.contains(' '));
        let (value, shape) = match self.range(0..=5) {
            0 | 1 if let Some(index) = self.proved(&self.scope, &first, &mut Vec::new()) => {
                (source.at("", &[index]), rest)
            }
            2 if is_plain && !rest.is_empty() => {
                let text = format!("({} * {})", first.text, rest[0].text);
                let both = Extent {
                    text,
                    max: first.max * rest[0].max,
                    is_fixed: first.is_fixed && rest[0].is_fixed,
                };
                let shape = [&[both], &rest[1..]].concat();
                (reshape(&shape), shape)
            }
            3 | 4
                if source.shape.len() < 4
                    && count(&source.shape) * self.scope.points * 3 <= self.most_points =>
            {
                let is_alike =
                    |t: &Tensor| (t.elem, &t.shape, t.unbounded) == (source.elem, &source.shape, 0);
                let parts: Vec<_> = (0..self.range(1..=3))
                    .map(|_| self.tensor(&self.scope, is_alike).expect("the source is").whole())
                    .collect();
                let num = parts.iter().fold(parts[0].num, |num, part| num.join(part.num));
                let stack =
                    Value::new(format!("[{}]", list(parts.iter().map(|part| &part.text))), source.elem)
                        .with(num);
                (stack, [&[Extent::literal(parts.len())], &source.shape[..]].concat())
            }
            _ => {
                let shape = self.shuffled(source.shape.clone());
                (reshape(&shape), shape)
            }
        };
        self.finish("", &value, shape, 0);
    }

    /// Calls a new task, which is generic in its sizes and is mapped over any leading axes.
    pub(super) fn call(&mut self) {
        let source = self.source(false);
        let is_extern = self.one_in(3);
        let (leading, own) =
            source.shape.split_at(if is_extern { 0 } else { self.range(0..=source.shape.len() - 1) });
        let sizes: Vec<_> =
            own.iter().map(|extent| Extent { text: self.name("N"), is_fixed: false, ..*extent }).collect();
        let kept = self.range(0..=own.len()).max(self.range(0..=own.len()));

        let scope = Scope {
            binders: vec![],
            locals: vec![],
            points: self.scope.points * count(leading),
            ..self.scope.clone()
        };
        let outside = (std::mem::replace(&mut self.scope, scope), std::mem::take(&mut self.tensors));
        self.is_in_task = true;
        let param = self.declare(self.name("p"), &source.whole(), sizes.clone(), 0);
        let (body, result) = self.nested(|this| {
            (0..this.range(0..=2)).for_each(|_| this.statement());
            this.define(sizes[..kept].to_vec(), |this, scope| this.expr(scope, this.any_elem(), 2))
        });
        self.is_in_task = false;
        (self.scope, self.tensors) = outside;

        let (name, param, port) = (self.name("task"), param.port(), result.port());
        let (kind, generics) =
            (if is_extern { "extern task" } else { "task" }, list(sizes.iter().map(|size| &size.text)));
        let item = format!(
            "{kind} {name}<{generics}>({}: {}) -> ({}: {}) {body}",
            param.name, param.ty, port.name, port.ty
        );
        self.items.borrow_mut().push(item);
        let value = Value { text: format!("{name}({})", source.name), ..result.whole() };
        if is_extern && self.one_in(4) {
            self.line(format!("{};", value.text), &[]);
        }
        self.finish("", &value, [leading, &own[..kept]].concat(), 0);
    }

    /// The statements that `write` adds, in braces. What they define ends with them.
    pub(super) fn nested<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> (String, T) {
        let (outer, visible, scope) =
            (std::mem::take(&mut self.lines), self.tensors.len(), self.scope.clone());
        self.nesting += 1;
        let result = write(self);
        self.nesting -= 1;
        self.tensors.truncate(visible);
        self.scope = scope;
        let lines = std::mem::replace(&mut self.lines, outer);
        let indent = "    ".repeat(self.nesting + 1);
        let body: String = lines.iter().map(|line| format!("\n{indent}    {}", line.text)).collect();
        (format!("{{{body}\n{indent}}}"), result)
    }

    /// A tensor of this shape whose elements can be had as `elem`: an earlier one, or a new one.
    pub(super) fn operand(&mut self, elem: Elem, shape: Vec<Extent>) -> Rc<Tensor> {
        let earlier =
            self.tensor(&self.scope, |t| t.shape == shape && (t.elem == elem || t.num.get().is_exact()));
        let stored =
            if self.one_in(6) { self.pick(&[Elem::F16, Elem::Bf16, Elem::I8, Elem::U8]) } else { elem };
        earlier.filter(|_| !self.one_in(4)).unwrap_or_else(|| self.fresh(stored, shape))
    }

    /// A small factor that is not zero, as a rule.
    pub(super) fn coefficient(&self, scope: &Scope, elem: Elem) -> Value {
        let scale = if elem.is_float() && !scope.is_exact { 0.1 } else { 1.0 };
        number(elem, self.pick(&[-2.0, -1.0, 1.0, 2.0, 3.0, 4.0, 0.0]) * scale)
    }
}
