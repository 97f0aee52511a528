//! Variables, their updates, and the statements that steer a run.

use std::rc::Rc;

use tegula_ir::scalar::Elem;

use super::arithmetic::{is_real, number};
use super::{Extent, Generator, Role, Scope, Tensor, Value, count, list, type_text};
use crate::random::num::Num;

impl Generator {
    fn new_var(&mut self, is_carried: bool) -> Rc<Tensor> {
        let (shape, elem) = (self.likely_shape(), self.any_elem());
        let may_be_state = self.nesting == 0 && shape.iter().all(|extent| extent.is_fixed);
        let is_state = may_be_state && self.one_in(3);
        let scope = match (is_state, is_carried) {
            (true, _) => self.closed(),
            (_, true) => self.scope.exact(),
            _ => self.scope.clone(),
        };
        let first = self.expr(&self.whole_scope(&scope, &shape), elem, self.range(0..=1));
        let first = if is_state || is_carried { first.small() } else { first };
        let (keyword, ty) = (if is_state { "state" } else { "var" }, type_text(elem, &shape));
        let var = self.declare(self.name("v"), &first, shape, 0);
        var.role.set(Role::Var);
        if is_state {
            carry(&var);
        }
        self.line(format!("{keyword} {}: {ty} = {};", var.name, first.text), &[]);
        var
    }

    pub(super) fn update(&mut self) {
        let is_affordable = |t: &Tensor| count(&t.shape) * self.scope.points <= 4 * self.most_points;
        let earlier = self
            .recent(self.tensors.iter().filter(|t| t.role.get() != Role::Fixed && is_affordable(t)))
            .cloned();
        let var =
            earlier.filter(|_| self.nesting > 0 || !self.one_in(3)).unwrap_or_else(|| self.new_var(false));
        for _ in 0..self.range(1..=2) {
            self.assign(&var);
        }
    }

    /// Counts or sums every element of a tensor into a few bins.
    pub(super) fn histogram(&mut self) {
        let source = self.source(true);
        let (scope, binders) = self.bind(&self.scope.exact(), &source.shape);
        let (elem, bins) = (self.number_elem(), self.range(1..=40));
        let (Some(other), true) = (self.data_index(&scope), source.num.get().is_exact()) else { return };
        let key = format!("i32({})", source.at("", &self.axes(&scope)).text);
        let (mut shape, mut at) = (vec![Extent::literal(bins)], vec![format!("{key} % {} - 1", bins + 2)]);
        if self.one_in(3) {
            shape.push(Extent::literal(3));
            at.push(self.pick(&[other, format!("({}) % 3", self.affine(&scope))]));
        }
        let (term, total) = self.expr(&scope, elem, 0).small().term(&scope, count(&source.shape));
        let var = self.declare(self.name("v"), &term.clone().with(total.plus(Num::SMALL)), shape, 0);
        var.role.set(Role::Var);
        self.line(format!("var {}: {} = 1;", var.name, var.port().ty), &[]);
        self.line(format!("{}[{}] += {} for {binders};", var.name, list(at), term.text), &[]);
    }

    /// Updates sub-tensors of a variable from others of it, as a blocked algorithm does.
    pub(super) fn tiles(&mut self) {
        let grid: Vec<_> = (0..self.range(1..=2)).map(|_| Extent::literal(self.range(2..=3))).collect();
        let tile = self.source(true).shape.iter().take(2).cloned().collect::<Vec<_>>();
        let shape =
            [grid.clone(), self.affordable([grid.clone(), tile].concat())[grid.len()..].to_vec()].concat();
        let (scope, binders) = self.bind(&self.scope.exact(), &shape);
        let first = self.expr(&scope, self.number_elem(), 1).small();
        let var = self.declare(self.name("v"), &first, shape.clone(), 0);
        carry(&var);
        self.line(format!("var {}{binders} = {};", var.name, first.text), &[]);
        for _ in 0..self.range(1..=3) {
            let places = |this: &Self| {
                let depth = if this.one_in(4) { 1 } else { grid.len() };
                this.places(&this.scope, &grid[..depth]).unwrap_or_default()
            };
            for _ in 0..self.range(0..=2) {
                let at = grid
                    .iter()
                    .take(self.range(1..=2))
                    .filter_map(|e| self.proved(&self.scope, e, &mut Vec::new()));
                let at: Vec<_> = at.collect();
                self.finish("", &var.at("", &at), shape[at.len()..].to_vec(), 0);
            }
            if self.one_in(2) {
                self.assign(&var);
            } else {
                let at = places(self);
                let scope = self.whole_scope(&self.scope.exact(), &shape[at.len()..]);
                let value = self.expr(&scope, var.elem, self.range(0..=2)).small();
                self.line(format!("{} = {};", var.at("", &at).text, value.text), &[]);
            }
        }
    }

    fn assign(&mut self, var: &Tensor) {
        let base = if var.role.get() == Role::Carried { self.scope.exact() } else { self.scope.clone() };
        let rank = var.shape.len();
        let (scope, subscripts, binders) = if rank > 0 && !self.one_in(3) {
            let domain = match self.range(0..=3) {
                0 => self.source(true).shape.clone(),
                1 => var.shape[self.range(0..=rank - 1)..].to_vec(),
                _ => var.shape.clone(),
            };
            let (scope, binders) = self.bind(&base, &domain);
            let subscripts = self.places(&scope, &var.shape).filter(|subscripts| subscripts.len() == rank);
            let Some(subscripts) = subscripts else { return };
            (scope, subscripts, format!(" for {binders}"))
        } else {
            let subscripts = self.places(&base, &var.shape[..self.range(0..=rank)]).unwrap_or_default();
            (self.whole_scope(&base, &var.shape[subscripts.len()..]), subscripts, String::new())
        };
        let mut value = self.expr(&scope, var.elem, self.range(0..=2));
        let (elem, before) = (var.elem, var.num.get());
        let op = match (elem.is_int() || elem.is_float())
            .then(|| self.pick(&["=", "=", "+=", "+=", "-=", "*=", "max=", "min="]))
        {
            Some(op) if elem.is_int() => op,
            Some("*=") => {
                value = self.condition(&scope, 0).select(number(elem, -1.0), number(elem, 1.0));
                "*="
            }
            Some(op @ ("+=" | "-=")) if var.role.get() == Role::Var && !before.is_wild => {
                let hits = if binders.is_empty() { 1 } else { scope.points / self.scope.points };
                let (term, total) = value.term(&scope, hits);
                let after = before.plus(total).loosely(elem, hits as f64 + 1.0);
                value = term;
                if scope.allows(after) {
                    value.num = after;
                    op
                } else {
                    "="
                }
            }
            Some(op @ ("max=" | "min=")) if binders.is_empty() || !(before.is_wild || value.num.is_wild) => {
                value.num.is_signless = true;
                op
            }
            _ => "=",
        };
        if var.role.get() == Role::Carried {
            value = value.small();
        } else {
            var.num.set(before.join(value.num));
        }
        let index = if subscripts.is_empty() { String::new() } else { format!("[{}]", list(subscripts)) };
        self.line(format!("{}{index} {op} {}{binders};", var.name, value.text), &[]);
    }

    /// Subscripts to write at: each is proved, or comes from data and may be out of range.
    fn places(&self, scope: &Scope, shape: &[Extent]) -> Option<Vec<String>> {
        let mut used = Vec::new();
        let mut place = |extent: &Extent| {
            self.proved(scope, extent, &mut used).filter(|_| !self.one_in(5)).or_else(|| {
                // A scalar `let` may read no data, and would then need a proof.
                let index =
                    self.data_index(scope).filter(|index| index.contains('[') || !index.starts_with('t'))?;
                Some(if self.one_in(3) { index } else { format!("i32({index}) % {} - 1", extent.max + 2) })
            })
        };
        let mut places = shape.iter().rev().map(&mut place).collect::<Option<Vec<_>>>()?;
        places.reverse();
        Some(places)
    }

    pub(super) fn control(&mut self) {
        if self.one_in(6) {
            let rare = format!("i32({}) % 3 != 0", self.data_index(&self.scope).unwrap_or("1".into()));
            let holds = self.condition(&self.scope, 1).text;
            return self.line(format!("assert {rare} || {holds}, \"the run fails\";"), &[]);
        }
        for _ in 0..self.range(1..=2) {
            self.new_var(true);
        }
        let text = match self.range(0..=5) {
            0 | 1 => self.when(),
            2 => {
                let (name, rounds) = (self.name("n"), self.range(0..=3));
                let body = self.looping(|this| {
                    this.scope.points *= rounds.max(1);
                    this.scope.locals.push(Value::new(format!("i32({name})"), Elem::I32));
                    this.body();
                });
                format!("for {name} < {rounds} {}", body.0)
            }
            _ => {
                let (body, head) = self.looping(|this| {
                    let largest = this
                        .tensors
                        .iter()
                        .filter(|t| t.role.get() != Role::Fixed)
                        .map(|t| count(&t.shape))
                        .max();
                    let mut inner =
                        Scope { points: this.scope.points * largest.unwrap_or(1), ..this.scope.exact() };
                    let (binder, rounds, _) = this.loop_binder(&mut inner);
                    this.scope.binders = inner.binders;
                    this.scope.points *= rounds.div_ceil(4);
                    let test =
                        this.one_in(2).then(|| format!(" while {}", this.condition(&this.scope, 1).text));
                    this.body();
                    binder + &test.unwrap_or_default()
                });
                format!("repeat {head} {body}")
            }
        };
        self.line(text, &[]);
    }

    fn when(&mut self) -> String {
        let condition = self.condition(&self.scope, 1).text;
        let (then, ()) = self.nested(Self::body);
        match self.range(0..=4) {
            0 | 1 => format!("when {condition} {then}"),
            2 => format!("when {condition} {then} else {}", self.when()),
            _ => format!("when {condition} {then} else {}", self.nested(Self::body).0),
        }
    }

    fn body(&mut self) {
        if self.one_in(2) {
            self.statement();
        }
        self.update();
    }

    /// The body of a loop. It may assign only the variables that it can keep small.
    fn looping<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> (String, T) {
        let vars: Vec<_> =
            self.tensors.iter().filter(|tensor| tensor.role.get() == Role::Var).cloned().collect();
        for var in &vars {
            if !is_real(var.elem) || var.num.get().is_small() {
                carry(var)
            } else {
                var.role.set(Role::Fixed)
            }
        }
        let result = self.nested(write);
        vars.iter().for_each(|var| var.role.set(Role::Var));
        result
    }
}

fn carry(var: &Tensor) {
    var.role.set(Role::Carried);
    var.num.set(Num::SMALL);
}
