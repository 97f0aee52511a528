//! Operations on values, which keep track of what is known of a float.

use tegula_ir::scalar::Elem;

use super::{Generator, Scope, Value};
use crate::random::num::Num;

/// A function of `#` on a safe domain, the most that it gives, and its steepest slope.
const FUNCTIONS: [(&str, f64, f64); 12] = [
    ("exp(clamp(#, -3, 2))", 7.4, 7.4),
    ("expm1(clamp(#, -3, 2))", 7.4, 7.4),
    ("log(abs(#) + 0.5)", 14.0, 2.0),
    ("log2(abs(#) + 0.5)", 20.0, 3.0),
    ("log1p(abs(#))", 14.0, 1.0),
    ("sqrt(min(abs(#), 50) + 0.5)", 7.2, 0.8),
    ("rsqrt(abs(#) + 0.5)", 1.5, 1.5),
    ("sin(clamp(#, -100, 100))", 1.0, 1.0),
    ("cos(clamp(#, -100, 100))", 1.0, 1.0),
    ("tan(clamp(#, -1, 1))", 1.6, 3.5),
    ("tanh(#)", 1.0, 1.0),
    ("erf(#)", 1.0, 1.2),
];

pub fn is_real(elem: Elem) -> bool {
    elem.is_float() || elem.is_storage()
}

pub fn number(elem: Elem, value: f64) -> Value {
    let text = match elem {
        Elem::Bool => (value > 0.0).to_string(),
        Elem::U32 | Elem::U16 | Elem::U8 => format!("{elem}({})", value.abs() as i64),
        _ if elem.is_int() => format!("{elem}({})", value as i64),
        _ => format!("{elem}({value:?})"),
    };
    let grid = (0..4).find(|&grid| (value * f64::from(1 << grid)).fract() == 0.0);
    Value::new(text, elem).with(Num { grid, ..Num::whole(value.abs()) })
}

impl Value {
    pub fn inside(self, template: &str) -> Value {
        Value { text: template.replace('#', &self.text), ..self }
    }

    /// A value that is finite and not huge.
    pub fn tame(self) -> Value {
        if !self.elem.is_float() || (!self.num.is_wild && self.num.max <= 1e6) {
            return self;
        }
        let num = Num { max: 64.0, is_wild: false, ..self.num };
        self.inside("min(64, max(-64, #))").with(num)
    }

    /// An exact value, made [`Num::SMALL`].
    pub fn small(self) -> Value {
        match self.elem {
            elem if !is_real(elem) || self.num.is_small() => self,
            elem if elem.is_storage() => self.cast(Elem::F32).small().cast(elem),
            _ => {
                let tame = self.tame();
                let whole = if tame.num.grid == Some(0) { tame } else { tame.inside("round(#)") };
                whole.inside("(# % 13 - 6)").with(Num::SMALL)
            }
        }
    }

    /// The conversion. Unless both types can be computed with as floats, the value must be exact.
    pub fn cast(self, to: Elem) -> Value {
        let num = match self.elem.int_range() {
            _ if self.elem == to => return self,
            _ if !is_real(to) || self.elem == Elem::Bool => Num::whole(1.0),
            Some((min, max)) => Num::whole((max as f64).max(-(min as f64))),
            None => self.num,
        };
        let num = Num { is_wild: num.is_wild || (to == Elem::F16 && num.max > 6e4), ..num };
        let num = if is_real(to) { num.rounded(to) } else { num };
        Value::new(format!("{to}({})", self.text), to).with(num)
    }

    /// `+` or `-`.
    pub fn add(self, op: &str, other: Value) -> Value {
        let is_exact = self.num.is_exact() && other.num.is_exact();
        let (a, b) = if is_exact { (self, other) } else { (self.tame(), other.tame()) };
        let num = if a.elem.is_float() { a.num.plus(b.num).rounded(a.elem) } else { a.num };
        Value::new(format!("({} {op} {})", a.text, b.text), a.elem).with(num)
    }

    pub fn mul(self, scope: &Scope, other: Value) -> Value {
        let (mut a, mut b) = (self.tame(), other.tame());
        let elem = a.elem;
        if elem.is_float() && scope.is_exact && !a.num.times(b.num).fits(elem) {
            (a, b) = (a.small(), b.small());
        }
        let num = if elem.is_float() { a.num.times(b.num).loosely(elem, 1.0) } else { a.num };
        Value::new(format!("({} * {})", a.text, b.text), elem).with(num)
    }

    /// The value as a term of a sum of `count`, and what is known of that sum.
    pub fn term(self, scope: &Scope, count: usize) -> (Value, Num) {
        let (elem, mut term) = (self.elem, self.tame());
        if !elem.is_float() {
            return (term, Num::whole(1.0));
        }
        if scope.is_exact && !term.num.repeated(count).fits(elem) {
            term = term.small();
        }
        let total = term.num.repeated(count).loosely(elem, 16.0);
        (term, total)
    }

    /// `min`, `max`, or another call that gives one of its arguments.
    pub fn either(self, function: &str, other: Value) -> Value {
        Value::new(format!("{function}({}, {})", self.text, other.text), self.elem)
            .with(self.num.join(other.num))
    }

    pub fn select(self, then: Value, otherwise: Value) -> Value {
        let text = format!("(if {} {{ {} }} else {{ {} }})", self.text, then.text, otherwise.text);
        Value::new(text, then.elem).with(then.num.join(otherwise.num))
    }
}

impl Generator {
    pub(super) fn literal(&self, scope: &Scope, elem: Elem) -> Value {
        match (elem.int_range(), self.range(0..=11)) {
            (Some((min, max)), 0) => {
                let value = self.pick(&[min, max, max / 2 + 1, self.between(min..=max)]);
                Value::new(format!("{elem}({value})"), elem)
            }
            (None, 0) if elem.is_float() => {
                let name = self.pick(&["INF", "-INF", "-0.0", "3e9"]);
                Value::new(format!("{elem}({name})"), elem).with(Num::WILD)
            }
            (None, 1..6) if elem.is_float() && !scope.is_exact => {
                number(elem, self.between(-20..=20) as f64 / 10.0)
            }
            (None, 1..3) => number(elem, self.between(-8..=8) as f64 / 4.0),
            _ => number(elem, self.between(-4..=8) as f64),
        }
    }

    pub(super) fn integer_operation(&self, scope: &Scope, elem: Elem, depth: usize) -> Value {
        let operand = || self.expr(scope, elem, depth).text;
        let other = || if self.one_in(2) { self.literal(scope, elem).text } else { operand() };
        let text = match self.range(0..=15) {
            0..8 => format!(
                "({} {} {})",
                operand(),
                self.pick(&["+", "+", "-", "*", "/", "%", "&", "|", "^"]),
                other()
            ),
            8 => format!(
                "({} {} {})",
                operand(),
                self.pick(&["<<", ">>"]),
                self.between(0..=70) % self.pick(&[9, 71])
            ),
            9 => {
                let count = self.expr(scope, self.pick(&super::INTS), depth).text;
                format!("({} {} {count})", operand(), self.pick(&["<<", ">>"]))
            }
            10 | 11 => format!("{}({}, {})", self.pick(&["min", "max"]), operand(), other()),
            12 => format!("clamp({}, {}, {})", operand(), other(), other()),
            13 if elem.bytes() == 4 => format!("mul_hi({}, {})", operand(), other()),
            14 if elem == Elem::U32 => {
                format!("to_bits(abs({}))", self.expr(&scope.exact(), Elem::F32, depth).tame().text)
            }
            _ => format!("({}({}))", self.pick(&["-", "!", "abs", "count_ones", "leading_zeros"]), operand()),
        };
        Value::new(text, elem)
    }

    pub(super) fn condition(&self, scope: &Scope, depth: usize) -> Value {
        let scope = &scope.exact();
        let operand = |elem| self.expr(scope, elem, depth).text;
        let text = match self.range(0..=9) {
            0 | 1 => {
                let op = self.pick(&["&&", "||", "&", "|", "^", "==", "!="]);
                format!("({} {op} {})", operand(Elem::Bool), operand(Elem::Bool))
            }
            2 => format!("(!{})", operand(Elem::Bool)),
            3 if self.one_in(2) => format!("is_nan({})", operand(self.pick(&[Elem::F32, Elem::F64]))),
            kind => {
                let op = self.pick(&["<", "<=", ">", ">=", "==", "!="]);
                let elem = self.number_elem();
                match kind {
                    4 | 5 => format!("(i32({}) {op} i32({}))", self.affine(scope), self.affine(scope)),
                    _ => format!("({} {op} {})", operand(elem), operand(elem)),
                }
            }
        };
        Value::new(text, Elem::Bool)
    }

    pub(super) fn float_operation(&self, scope: &Scope, elem: Elem, depth: usize) -> Value {
        let operand = || self.expr(scope, elem, depth);
        let exact = || self.expr(&scope.exact(), elem, depth);
        let other = || if self.one_in(3) { self.literal(scope, elem) } else { operand() };
        match self.range(0..=if scope.is_exact { 15 } else { 22 }) {
            0..4 => operand().add(self.pick(&["+", "-"]), other()),
            4..7 => operand().mul(scope, other()),
            7 | 8 => operand().either(self.pick(&["min", "max"]), other()),
            9 => {
                let (value, low, high) = (operand(), other(), other());
                let text = format!("clamp({}, {}, {})", value.text, low.text, high.text);
                Value::new(text, elem).with(value.num.join(low.num).join(high.num))
            }
            10 => operand().inside(self.pick(&["(-#)", "abs(#)"])),
            11 => {
                let value = exact();
                let num = Num { max: value.num.max + 1.0, grid: Some(0), ..value.num }.rounded(elem);
                value.inside(self.pick(&["floor(#)", "ceil(#)", "round(#)", "trunc(#)"])).with(num)
            }
            12 => {
                let (a, b) = (operand().tame(), operand().tame());
                let num = Num { error: a.num.error + b.num.error * a.num.max, grid: None, ..a.num };
                let num = if b.num.is_exact() { num.rounded(elem) } else { num.loosely(elem, 2.0) };
                Value::new(format!("({} / (abs({}) + 1))", a.text, b.text), elem).with(num)
            }
            13 => {
                let [a, b, c] = [(); 3].map(|()| operand().tame());
                let num = a.num.times(b.num).plus(c.num).rounded(elem);
                Value::new(format!("fma({}, {}, {})", a.text, b.text, c.text), elem).with(num)
            }
            14 => {
                let (a, b) = (exact().small(), exact().small());
                let text = self.pick(&["(# / abs(@))", "(# % @)", "sqrt(#)"]).replace('#', &a.text);
                Value::new(text.replace('@', &b.text), elem).with(Num::WILD.join(Num::SMALL))
            }
            15 => {
                let bits = self.expr(&scope.exact(), Elem::U32, depth).text;
                let value = Value::new(format!("from_bits(({bits} & 0x807fffff) | 0x3f800000)"), Elem::F32);
                value.with(Num { grid: None, ..Num::whole(2.0) }).cast(elem)
            }
            16 => {
                let (a, b) = (operand().tame(), operand().tame());
                let (template, max, slope) = self.pick(&[
                    ("pow(min(abs(#), 2) + 0.5, clamp(@, -2, 2))", 6.3, 16.0),
                    ("atan2(#, abs(@) + 1)", 1.6, 1.0),
                ]);
                let value = Value::new(template.replace('#', &a.text).replace('@', &b.text), elem);
                value.with(smooth(a.num.plus(b.num), elem, max, slope))
            }
            _ => self.function(operand()),
        }
    }

    /// A maths function of a float.
    pub(super) fn function(&self, value: Value) -> Value {
        let ((template, max, slope), value) = (self.pick(&FUNCTIONS), value.tame());
        let num = smooth(value.num, value.elem, max, slope);
        value.inside(template).with(num)
    }
}

/// What is known of an approximate function with this greatest value and slope.
pub fn smooth(of: Num, elem: Elem, max: f64, slope: f64) -> Num {
    Num { max, error: of.error * slope, grid: None, is_wild: false, is_signless: true }.loosely(elem, 16.0)
}
