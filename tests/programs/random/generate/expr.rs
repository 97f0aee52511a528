//! Expressions: leaves, reductions, blocks with control, and calls of new `fn`s.

use tegula_ir::scalar::Elem;

use super::arithmetic::{is_real, number};
use super::{Binder, Generator, Scope, Value, list};
use crate::random::num::Num;

impl Generator {
    /// An expression with operations nested about `depth` deep.
    pub(super) fn expr(&self, scope: &Scope, elem: Elem, depth: usize) -> Value {
        let Some(depth) = depth.checked_sub(1).filter(|_| !self.one_in(8)) else {
            return self.leaf(scope, elem);
        };
        let is_per_element = scope.whole.is_none();
        // With no binder around it, a block steers the run, which a mapped task may not do.
        let may_steer = is_per_element && !(self.is_in_task && scope.binders.is_empty());
        match self.range(0..=23) {
            0 | 1 => {
                let condition = self.condition(scope, depth.min(1));
                condition.select(self.expr(scope, elem, depth), self.expr(scope, elem, depth))
            }
            2..4 => self.converted(scope, elem, depth),
            4 | 5 if is_per_element && !elem.is_storage() => self.reduction(scope, elem, depth),
            6 if may_steer && scope.points * 6 <= self.most_points => self.block(scope, elem, depth),
            7 => self.fn_call(scope, elem, depth),
            _ if elem.is_storage() => self.converted(scope, elem, depth),
            _ if elem == Elem::Bool => self.condition(scope, depth),
            _ if elem.is_int() => self.integer_operation(scope, elem, depth),
            _ => self.float_operation(scope, elem, depth),
        }
    }

    fn converted(&self, scope: &Scope, to: Elem, depth: usize) -> Value {
        let from = self.any_elem();
        let scope = if from.is_float() && to.is_float() { scope } else { &scope.exact() };
        self.expr(scope, from, depth).cast(to)
    }

    fn leaf(&self, scope: &Scope, elem: Elem) -> Value {
        let local = self.recent(scope.locals.iter().filter(|local| scope.allows(local.num)));
        let converts = |value: &Value| value.elem == elem || value.num.is_exact();
        let found = match self.range(0..=11) {
            0 => None,
            1 if !scope.is_closed && self.one_in(2) => {
                let extent = self.pick(&self.extents);
                return index(format!("i32({})", extent.text), elem);
            }
            1 => return index(format!("i32({})", self.affine(scope)), elem),
            2..8 if local.is_some() => local.cloned().filter(converts),
            2 => self.load(&scope.exact(), |_| true),
            _ => self.load(scope, |other| other == elem).or_else(|| self.load(&scope.exact(), |_| true)),
        };
        match found {
            Some(value) => value.cast(elem),
            None if self.one_in(2) && scope.is_closed => index(format!("i32({})", self.affine(scope)), elem),
            None => self.literal(scope, elem),
        }
    }

    /// Adds the binder of a reduction or a loop to `scope`. Returns its text, and the most values it has.
    pub(super) fn loop_binder(&self, scope: &mut Scope) -> (String, usize, bool) {
        let name = self.name("k");
        let is_affordable = |count: usize| scope.points * count <= self.most_points;
        let outer = self
            .recent(scope.binders.iter().filter(|b| b.within.as_ref().is_some_and(|e| is_affordable(e.max))));
        let along =
            self.tensor(scope, |tensor| !tensor.shape.is_empty()).map(|tensor| self.pick(&tensor.shape));
        let (range, within, is_never_empty) =
            match (self.range(0..=9), outer, along.filter(|e| is_affordable(e.max))) {
                (0 | 1, Some(Binder { name: i, within: Some(extent) }), _) => {
                    let n = &extent.text;
                    let ranges = [
                        format!("< {i}"),
                        format!("< {i} + 1"),
                        format!("in {i}..{n}"),
                        format!("in max({i} - 2, 0)..={i}"),
                    ];
                    (self.pick(&ranges), Some(extent.clone()), false)
                }
                (2, _, Some(extent))
                    if let (Some(a), Some(b)) = (self.data_index(scope), self.data_index(scope)) =>
                {
                    (
                        format!("in clamp(i32({a}) / 2, 0, {0})..clamp(i32({b}), 0, {0})", extent.text),
                        Some(extent),
                        false,
                    )
                }
                (3..8, _, Some(extent)) => {
                    (format!("< {}", extent.text), Some(extent.clone()), extent.is_never_empty())
                }
                _ => {
                    let (start, length) = (self.between(-2..=1), self.between(0..=3) + self.between(0..=1));
                    let range = if self.one_in(2) {
                        format!("..{}", start + length)
                    } else {
                        format!("..={}", start + length - 1)
                    };
                    (format!("in {start}{range}"), None, length > 0)
                }
            };
        let count = within.as_ref().map_or(4, |extent| extent.max.max(1));
        scope.points *= count;
        scope.binders.push(Binder { name: name.clone(), within });
        (format!("{name} {range}"), count, is_never_empty)
    }

    fn reduction(&self, scope: &Scope, elem: Elem, depth: usize) -> Value {
        let is_position = elem == Elem::I32 && self.one_in(3);
        let mut inner = if is_position { scope.exact() } else { scope.clone() };
        let rank = if !is_position && self.one_in(4) { 2 } else { 1 };
        let binders: Vec<_> = (0..rank).map(|_| self.loop_binder(&mut inner)).collect();
        let term = self.expr(&inner, if is_position { self.number_elem() } else { elem }, depth);
        let (count, is_never_empty) = (binders.iter().map(|b| b.1).product(), binders.iter().all(|b| b.2));
        let binders = list(binders.iter().map(|binder| &binder.0));
        if is_position {
            return Value::new(
                format!("{}[{binders}]({})", self.pick(&["argmax", "argmin"]), term.text),
                elem,
            );
        }
        self.reduce(&inner, &binders, term, count, is_never_empty)
    }

    /// Some reduction of at most `count` terms that keeps their type.
    pub(super) fn reduce(
        &self,
        scope: &Scope,
        binders: &str,
        term: Value,
        count: usize,
        is_never_empty: bool,
    ) -> Value {
        let elem = term.elem;
        let (op, term, num) = match self.range(0..=9) {
            _ if elem == Elem::Bool => (self.pick(&["any", "all"]), term, Num::whole(1.0)),
            0 if elem.is_int() => ("prod", term.inside("(# | 1)"), Num::whole(1.0)),
            0 if term.num.is_exact() => (
                "prod",
                term.inside("(# < 0)").select(number(elem, -1.0), number(elem, 1.0)),
                Num::whole(1.0),
            ),
            1..4 => {
                let is_wild = term.num.is_wild || (elem.is_float() && !is_never_empty);
                let num = Num { is_wild, is_signless: true, ..term.num };
                (self.pick(&["max", "min"]), term, num)
            }
            _ => {
                let (term, total) = term.term(scope, count);
                ("sum", term, total)
            }
        };
        Value::new(format!("{op}[{binders}]({})", term.text), elem).with(num)
    }

    /// A block of statements that run per element.
    fn block(&self, scope: &Scope, elem: Elem, depth: usize) -> Value {
        if self.one_in(4) {
            let (name, first) = (self.name("s"), self.expr(scope, self.any_elem(), depth));
            let last = self.expr(&scope.with(Value { text: name.clone(), ..first.clone() }), elem, depth + 1);
            return last.inside(&format!("({{ let {name} = {}; # }})", first.text));
        }
        let mut inner = scope.exact();
        let mut text = String::new();
        let elems = [elem, self.any_elem()];
        let vars: Vec<_> = elems[..self.range(1..=2)]
            .iter()
            .map(|&elem| Value::new(self.name("v"), elem).with(Num::SMALL))
            .collect();
        for var in &vars {
            text +=
                &format!("var {} = {}; ", var.text, self.expr(&inner, var.elem, depth.min(1)).small().text);
            inner.locals.push(var.clone());
        }
        text += &self.element_statement(&inner, &vars, depth.min(2), 2);
        vars[0].clone().inside(&format!("({{ {text} # }})"))
    }

    fn element_statement(&self, scope: &Scope, vars: &[Value], depth: usize, nesting: usize) -> String {
        let body = |scope: &Scope| {
            let statement =
                |_| self.element_statement(scope, vars, depth, (nesting - 1).min(self.range(0..=2) / 2));
            format!("{{ {} }}", (0..self.range(1..=2)).map(statement).collect::<Vec<_>>().join(" "))
        };
        let mut inner = scope.clone();
        match self.range(0..=5) {
            _ if nesting == 0 => {
                let var = self.pick(vars);
                let op =
                    if var.elem.is_int() { self.pick(&["=", "+=", "-=", "*=", "max=", "min="]) } else { "=" };
                format!("{} {op} {};", var.text, self.expr(scope, var.elem, depth.max(1)).small().text)
            }
            0 => format!("when {} {}", self.condition(scope, 0).text, body(scope)),
            1 => format!("when {} {} else {}", self.condition(scope, 0).text, body(scope), body(scope)),
            2 => {
                let name = self.name("n");
                inner.points *= 3;
                format!(
                    "for {name} < {} {}",
                    self.range(0..=3),
                    body(&inner.with(Value::new(format!("i32({name})"), Elem::I32)))
                )
            }
            _ => {
                let (binder, ..) = self.loop_binder(&mut inner);
                let test = if self.one_in(2) {
                    format!(" while {}", self.condition(&inner, 1).text)
                } else {
                    String::new()
                };
                format!("repeat {binder}{test} {}", body(&inner))
            }
        }
    }

    /// A new `fn` of these arguments. Returns the call and the results.
    pub(super) fn new_fn(
        &self,
        scope: &Scope,
        args: &[Value],
        results: &[Elem],
        depth: usize,
    ) -> (String, Vec<Value>) {
        let locals: Vec<_> = args.iter().map(|arg| Value { text: self.name("p"), ..arg.clone() }).collect();
        let params = list(locals.iter().map(|local| format!("{}: {}", local.text, local.elem)));
        let inner = Scope { locals, is_exact: scope.is_exact, points: scope.points, ..self.closed() };
        let values: Vec<_> = results.iter().map(|&elem| self.expr(&inner, elem, depth)).collect();
        let (name, body) = (self.name("f"), list(values.iter().map(|value| &value.text)));
        let types = if let [one] = results { one.to_string() } else { format!("({})", list(results)) };
        self.items.borrow_mut().push(format!("fn {name}({params}) -> {types} {{ ({body}) }}"));
        (format!("{name}({})", list(args.iter().map(|arg| &arg.text))), values)
    }

    fn fn_call(&self, scope: &Scope, elem: Elem, depth: usize) -> Value {
        let args = [self.expr(scope, self.any_elem(), 0), self.expr(scope, elem, depth)];
        let (text, mut results) = self.new_fn(scope, &args, &[elem], depth + 1);
        Value { text, ..results.remove(0) }
    }
}

/// A binder or a size, as any type. Unbounded binders are read at small subscripts too.
fn index(text: String, elem: Elem) -> Value {
    let value = Value::new(text, Elem::I32);
    if is_real(elem) { value.inside("(# % 16)").cast(elem).with(Num::whole(16.0)) } else { value.cast(elem) }
}
