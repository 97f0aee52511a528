//! Writes a valid program from a seed.
//!
//! Every expression is bracketed and every literal has a type, so that no context can change them.

mod arithmetic;
mod control;
mod definitions;
mod expr;
mod patterns;
mod subscripts;

use std::cell::{Cell, RefCell};
use std::ops::RangeInclusive;
use std::rc::Rc;

use fastrand::Rng;
use tegula_ir::scalar::Elem;

use super::case::{Case, Dim, Line, Port};
use super::num::Num;

const SIZES: [usize; 24] =
    [0, 1, 1, 2, 3, 3, 4, 5, 5, 7, 7, 8, 9, 11, 13, 15, 16, 17, 23, 31, 32, 33, 37, 64];
const LARGE_SIZES: [usize; 12] = [47, 63, 64, 65, 97, 127, 128, 129, 193, 256, 257, 331];
/// Long enough for a reduction or a histogram to be split into blocks.
const LONG_SIZES: [usize; 4] = [4099, 32_768, 40_961, 70_001];
const INTS: [Elem; 7] = [Elem::I32, Elem::U8, Elem::U32, Elem::I64, Elem::I16, Elem::U16, Elem::I8];

/// The length of an axis. Two are equal if their texts are.
#[derive(Clone, Debug, PartialEq)]
struct Extent {
    text: String,
    max: usize,
    is_fixed: bool,
}

impl Extent {
    fn literal(value: usize) -> Extent {
        Extent { text: value.to_string(), max: value, is_fixed: true }
    }

    /// `self op by`, where that gives at most `max`.
    fn derived(&self, op: &str, by: usize, max: usize) -> Extent {
        Extent { text: format!("({} {op} {by})", self.text), max, ..*self }
    }

    fn is_never_empty(&self) -> bool {
        self.is_fixed && self.max > 0 && !self.text.contains(" - ")
    }
}

fn count(shape: &[Extent]) -> usize {
    shape.iter().map(|extent| extent.max.max(1)).product()
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn type_text(elem: Elem, shape: &[Extent]) -> String {
    if shape.is_empty() {
        elem.to_string()
    } else {
        format!("{elem}[{}]", list(shape.iter().map(|e| &e.text)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Fixed,
    Var,
    /// A `var` or `state` that goes round a loop or from run to run: a float stays [`Num::SMALL`].
    Carried,
}

#[derive(Debug)]
struct Tensor {
    name: String,
    elem: Elem,
    /// For an unbounded axis, the extent that it is likely to be read over.
    shape: Vec<Extent>,
    /// A bit for each unbounded axis.
    unbounded: u8,
    num: Cell<Num>,
    role: Cell<Role>,
    is_read: Cell<bool>,
}

impl Tensor {
    fn at(&self, mode: &str, subscripts: &[String]) -> Value {
        self.is_read.set(true);
        let index =
            if subscripts.is_empty() { String::new() } else { format!("{mode}[{}]", list(subscripts)) };
        Value { text: format!("{}{index}", self.name), elem: self.elem, num: self.num.get() }
    }

    fn whole(&self) -> Value {
        self.at("", &[])
    }

    fn port(&self) -> Port {
        Port { name: self.name.clone(), ty: type_text(self.elem, &self.shape), num: self.num.get() }
    }
}

/// An expression. `num` means nothing for an integer or a `bool`.
#[derive(Clone, Debug)]
struct Value {
    text: String,
    elem: Elem,
    num: Num,
}

impl Value {
    fn new(text: String, elem: Elem) -> Value {
        Value { text, elem, num: Num::whole(1.0) }
    }

    fn with(self, num: Num) -> Value {
        Value { num, ..self }
    }
}

#[derive(Clone, Debug)]
struct Binder {
    name: String,
    /// An extent whose subscripts include all its values.
    within: Option<Extent>,
}

/// What an expression may use.
#[derive(Clone, Debug)]
struct Scope {
    binders: Vec<Binder>,
    locals: Vec<Value>,
    /// Whether the value must be the same on every path.
    is_exact: bool,
    /// Whether it is in a `fn`, which sees no tensor.
    is_closed: bool,
    /// The shape that whole tensors must broadcast to, in an expression of whole tensors.
    whole: Option<Vec<Extent>>,
    /// How many times the expression is computed.
    points: usize,
}

impl Scope {
    fn exact(&self) -> Scope {
        Scope { is_exact: true, ..self.clone() }
    }

    fn with(&self, local: Value) -> Scope {
        Scope { locals: [&self.locals[..], &[local]].concat(), ..self.clone() }
    }

    fn allows(&self, num: Num) -> bool {
        num.is_exact() || (!self.is_exact && num.error < 0.01 + 1e-4 * num.max)
    }
}

struct Generator {
    rng: RefCell<Rng>,
    names: Cell<usize>,
    items: RefCell<Vec<String>>,
    extents: Vec<Extent>,
    /// The type that most of the program computes in.
    usual: Elem,
    /// The most times that one expression may be computed.
    most_points: usize,
    /// Where statements stand.
    scope: Scope,
    nesting: usize,
    is_in_task: bool,
    /// What statements can see, in the order of definition.
    tensors: Vec<Rc<Tensor>>,
    inputs: Vec<Port>,
    lines: Vec<Line>,
}

pub fn generate(seed: u64) -> Case {
    let mut rng = Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let (is_exact, has_per_run) = (seed.is_multiple_of(2), rng.u32(..3) == 0);
    let (first, second, most_points): (&[usize], &[usize], _) = match rng.u32(..50) {
        0 => (&LONG_SIZES, &[1, 2, 3], 300_000),
        1 => (&[300, 521, 1031], &[17, 40, 67], 100_000),
        2..8 => (&LARGE_SIZES, &LARGE_SIZES, 120_000),
        8..16 => (&LARGE_SIZES, &SIZES, 20_000),
        16..24 => (&SIZES, &LARGE_SIZES, 20_000),
        _ => (&SIZES, &SIZES, 6_000),
    };
    let dim = |(name, sizes): (&str, &[usize])| Dim {
        name: name.into(),
        value: *rng.choice(sizes).unwrap(),
        is_per_run: has_per_run && rng.bool(),
    };
    let dims = [("A", first), ("B", second), ("C", &SIZES)].map(dim).to_vec();
    let usual = match rng.u32(..10) {
        0 => Elem::F64,
        1..5 if is_exact => rng.choice(INTS).unwrap(),
        _ => Elem::F32,
    };
    let mut generator = Generator {
        rng: rng.into(),
        names: 0.into(),
        items: RefCell::default(),
        extents: dims
            .iter()
            .map(|d| Extent { text: d.name.clone(), max: d.value, is_fixed: !d.is_per_run })
            .collect(),
        usual,
        most_points,
        scope: Scope { binders: vec![], locals: vec![], is_exact, is_closed: false, whole: None, points: 1 },
        nesting: 0,
        is_in_task: false,
        tensors: Vec::new(),
        inputs: Vec::new(),
        lines: Vec::new(),
    };
    let outputs = generator.pipeline();
    let Generator { items, inputs, lines, .. } = generator;
    Case { seed, dims, items: items.into_inner(), inputs, lines, outputs }
}

impl Generator {
    fn pipeline(&mut self) -> Vec<Port> {
        for extent in self.extents.clone() {
            self.input(self.pick(&INTS), vec![extent]);
        }
        self.input(self.any_elem(), self.shape(0..=2));
        let main = match self.range(0..=7) {
            0 if self.one_in(3) => self.shape(5..=7),
            0 | 1 => self.shape(1..=4),
            2 => self.affordable([&self.extents[..2], &[Extent::literal(self.range(2..=4))]].concat()),
            3 => self.affordable([&self.extents[2..], &self.extents[..2]].concat()),
            _ => self.affordable(self.extents[..2].to_vec()),
        };
        self.input(self.usual, main);
        // Some programs keep to one family of statements, so that long chains of it are fused.
        let family = self.one_in(2).then(|| self.range(0..=2));
        let is_long = self.most_points < 100_000 && self.one_in(12);
        for _ in 0..self.range(if is_long { 8..=18 } else { 1..=5 }) {
            match family.filter(|_| !self.one_in(5)) {
                Some(0) => self.stencil(),
                Some(1) => self.rows(),
                Some(_) => self.contraction(),
                None => self.statement(),
            }
        }
        let is_input = |tensor: &Tensor| self.inputs.iter().any(|input| input.name == tensor.name);
        let loose_ends: Vec<_> =
            self.tensors.iter().filter(|t| t.unbounded != 0 && !t.is_read.get()).cloned().collect();
        let is_output = |t: &&Rc<Tensor>| !t.is_read.get() || t.role.get() != Role::Fixed || self.one_in(8);
        let stored = self.tensors.iter().filter(|t| t.unbounded == 0 && !is_input(t));
        let mut outputs: Vec<_> = stored.filter(is_output).map(|tensor| tensor.port()).collect();
        outputs.extend(loose_ends.iter().map(|tensor| self.store(tensor).port()));
        outputs
    }

    fn statement(&mut self) {
        match self.range(0..=29) {
            0..4 => self.map(),
            4..7 => self.stencil(),
            7..9 => self.rows(),
            9..11 => self.contraction(),
            11..13 => self.scan(),
            13..16 => self.update(),
            16..18 => self.view(),
            18 => self.whole(),
            19 => self.tuple(),
            24 | 25 => self.unbounded(),
            26 => self.tiles(),
            27 => self.lookup(),
            28 => self.regroup(),
            29 => self.histogram(),
            _ if self.is_in_task || self.nesting > 1 => self.map(),
            20 => self.call(),
            _ => self.control(),
        }
    }

    fn range(&self, range: RangeInclusive<usize>) -> usize {
        self.rng.borrow_mut().usize(range)
    }

    fn between(&self, range: RangeInclusive<i64>) -> i64 {
        self.rng.borrow_mut().i64(range)
    }

    fn one_in(&self, n: usize) -> bool {
        self.range(1..=n) == 1
    }

    fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.range(0..=choices.len() - 1)].clone()
    }

    /// One of `choices`, most likely one of the last.
    fn recent<T>(&self, choices: impl Iterator<Item = T>) -> Option<T> {
        let mut choices: Vec<_> = choices.collect();
        while choices.len() > 1 && self.one_in(2) {
            choices.pop();
        }
        choices.pop()
    }

    fn shuffled<T>(&self, mut items: Vec<T>) -> Vec<T> {
        self.rng.borrow_mut().shuffle(&mut items);
        items
    }

    fn name(&self, stem: &str) -> String {
        format!("{stem}_{}", self.names.replace(self.names.get() + 1))
    }

    fn any_elem(&self) -> Elem {
        if self.one_in(2) { self.usual } else { self.pick(&Elem::ALL) }
    }

    fn number_elem(&self) -> Elem {
        Some(self.any_elem()).filter(|elem| elem.is_int() || elem.is_float()).unwrap_or(self.usual)
    }

    fn extent(&self) -> Extent {
        if self.one_in(4) { Extent::literal(self.range(1..=4)) } else { self.pick(&self.extents) }
    }

    fn shape(&self, ranks: RangeInclusive<usize>) -> Vec<Extent> {
        self.affordable((0..self.range(ranks)).map(|_| self.extent()).collect())
    }

    /// `shape`, with its longest axes made short until it is not too much to compute.
    fn affordable(&self, mut shape: Vec<Extent>) -> Vec<Extent> {
        while count(&shape) * self.scope.points > self.most_points {
            let Some(longest) = shape.iter_mut().filter(|e| e.max > 3).max_by_key(|e| e.max) else { break };
            *longest = Extent::literal(self.range(1..=3));
        }
        shape
    }

    /// A tensor that suits, most likely a recent one.
    fn tensor(&self, scope: &Scope, suits: impl Fn(&Tensor) -> bool) -> Option<Rc<Tensor>> {
        self.recent(self.tensors.iter().filter(|t| !scope.is_closed && scope.allows(t.num.get()) && suits(t)))
            .cloned()
    }

    /// A tensor to compute the next from, which has axes and is not too large.
    fn source(&mut self, may_be_unbounded: bool) -> Rc<Tensor> {
        let is_affordable = |t: &Tensor| count(&t.shape) * self.scope.points <= self.most_points;
        // A convolution's filter has up to three axes more.
        let suits = |t: &Tensor| {
            (1..=5).contains(&t.shape.len()) && (may_be_unbounded || t.unbounded == 0) && is_affordable(t)
        };
        self.tensor(&self.scope, suits).unwrap_or_else(|| self.fresh(self.usual, self.shape(1..=2)))
    }

    fn declare(&mut self, name: String, value: &Value, shape: Vec<Extent>, unbounded: u8) -> Rc<Tensor> {
        let (num, role) = (value.num.into(), Role::Fixed.into());
        let tensor =
            Rc::new(Tensor { name, elem: value.elem, shape, unbounded, num, role, is_read: false.into() });
        self.tensors.push(tensor.clone());
        tensor
    }

    fn line(&mut self, text: String, defines: &[&Tensor]) {
        let defines =
            defines.iter().filter(|tensor| tensor.unbounded == 0).map(|tensor| tensor.port()).collect();
        self.lines.push(Line { text, defines });
    }

    fn data(&self, elem: Elem) -> Value {
        let num = match self.range(0..=7) {
            _ if elem.is_int() || elem == Elem::Bool => Num::whole(1.0),
            0 => Num::WILD,
            1 => Num { grid: Some(2), ..Num::whole(4.0) },
            2.. if self.scope.is_exact => Num::whole(4.0),
            _ => Num { grid: None, ..Num::whole(2.0) },
        };
        Value::new(String::new(), elem).with(num)
    }

    fn input(&mut self, elem: Elem, shape: Vec<Extent>) -> Rc<Tensor> {
        let tensor = self.declare(self.name("x"), &self.data(elem), shape, 0);
        self.inputs.push(tensor.port());
        tensor
    }

    /// A new tensor of this type: an input, a weight, a constant, or one that is computed.
    fn fresh(&mut self, elem: Elem, shape: Vec<Extent>) -> Rc<Tensor> {
        let is_fixed = shape.iter().all(|extent| extent.is_fixed) && !self.is_in_task;
        match self.range(0..=7) {
            0 | 1 if is_fixed && self.nesting == 0 => {
                let tensor = self.declare(self.name("w"), &self.data(elem), shape, 0);
                let Port { name, ty, .. } = tensor.port();
                // It may become a result, which a `weight` cannot be.
                self.line(format!("weight {name}: {ty} = \"{name}\"; let {name} = {name};"), &[&tensor]);
                tensor
            }
            2 if is_fixed && !shape.is_empty() && count(&shape) < 300 => {
                let (scope, binders) = self.bind(&self.closed(), &shape);
                let value = self.expr(&scope, elem, 2);
                let name = self.name("K");
                self.items
                    .borrow_mut()
                    .push(format!("const {name} = {{ let table{binders} = {}; table }};", value.text));
                let table = self.declare(name, &value, shape, 0);
                let copy = self.declare(self.name("t"), &table.whole(), table.shape.clone(), 0);
                self.line(format!("let {} = {};", copy.name, table.name), &[&copy]);
                self.tensors.retain(|tensor| tensor.name != table.name);
                copy
            }
            3.. if !self.is_in_task => self.input(elem, shape),
            _ => self.define(shape, |this, scope| this.expr(scope, elem, 1)),
        }
    }

    /// A scope that sees nothing, as in a `fn` or a `const`.
    fn closed(&self) -> Scope {
        Scope { binders: vec![], locals: vec![], is_closed: true, whole: None, ..self.scope.exact() }
    }

    /// `scope` with a binder for each axis, and the binders in brackets.
    fn bind(&self, scope: &Scope, shape: &[Extent]) -> (Scope, String) {
        let mut inner = Scope { points: scope.points * count(shape), whole: None, ..scope.clone() };
        let texts = list(shape.iter().map(|extent| {
            let name = self.name("i");
            inner.binders.push(Binder { name: name.clone(), within: Some(extent.clone()) });
            format!("{name} < {}", extent.text)
        }));
        (inner, if shape.is_empty() { texts } else { format!("[{texts}]") })
    }

    /// The names of the binders that `scope` has and statements do not.
    fn axes(&self, scope: &Scope) -> Vec<String> {
        scope.binders[self.scope.binders.len()..].iter().map(|binder| binder.name.clone()).collect()
    }

    /// A `let` by element.
    fn define(&mut self, shape: Vec<Extent>, element: impl FnOnce(&Self, &Scope) -> Value) -> Rc<Tensor> {
        let (scope, binders) = self.bind(&self.scope, &shape);
        let value = element(self, &scope);
        self.finish(&binders, &value, shape, 0)
    }

    fn finish(&mut self, binders: &str, value: &Value, shape: Vec<Extent>, unbounded: u8) -> Rc<Tensor> {
        let attribute = match self.range(0..=39) {
            0 if unbounded == 0 => "@keep ",
            1 => self.pick(&["@grain(16) ", "@grain(1, dynamic) ", "@grain(100, static) ", "@priority(2) "]),
            _ => "",
        };
        let tensor = self.declare(self.name("t"), value, shape, unbounded);
        self.line(format!("{attribute}let {}{binders} = {};", tensor.name, value.text), &[&tensor]);
        tensor
    }

    /// A bounded copy of a tensor.
    fn store(&mut self, tensor: &Tensor) -> Rc<Tensor> {
        self.define(tensor.shape.clone(), |this, scope| tensor.at("", &this.axes(scope)))
    }
}
