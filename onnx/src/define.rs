//! The definitions that operators are written with.
//!
//! Each takes a `role`, a word for the end of its name. One that turns out to be an output of the node
//! is renamed after that.

use crate::Elem;
use crate::body::most_known;
use crate::op::{Op, Result};
use crate::size::Size;
use crate::value::{Number, Value, list, type_name};

impl Op<'_> {
    pub fn name(&self, role: &str) -> String {
        self.body.borrow_mut().names.fresh(&format!("{}_{role}", self.stem))
    }

    /// Adds a statement that defines or assigns these values.
    pub fn statement(&self, values: &[&Value], text: String) {
        self.body.borrow_mut().push(values.iter().map(|value| value.text.clone()).collect(), text);
    }

    /// Puts the statements that `inner` adds in the body of a loop, which assigns `values`.
    pub fn repeat(&self, values: &[&Value], counter: &str, rounds: &Size, inner: impl FnOnce()) {
        let first = self.body.borrow().statements.len();
        inner();
        let inside = self.body.borrow_mut().statements.split_off(first);
        let lines: Vec<String> = inside.iter().map(|statement| format!("    {}\n", statement.text)).collect();
        self.statement(values, format!("repeat {counter} < {rounds} {{\n{}}}", lines.concat()));
    }

    /// Fails any run in which `holds` is false for some position in `shape`.
    pub fn assert_each(&self, shape: &[Size], fault: &str, holds: impl FnOnce(&[String]) -> String) {
        let condition = self.reduce("all", 0, shape, holds);
        self.body.borrow_mut().assert(condition, &format!("{}: {fault}", self.stem));
    }

    /// `let NAME = expression;`
    pub fn whole(&self, role: &str, elem: Elem, shape: &[Size], expression: String) -> Value {
        let value = Value::named(self.name(role), elem, shape.to_vec());
        self.statement(&[&value], format!("let {value} = {expression};"));
        value
    }

    /// The same, of the type of another tensor.
    pub fn like(&self, role: &str, other: &Value, expression: String) -> Value {
        self.whole(role, other.elem, &other.shape, expression)
    }

    /// `KEYWORD NAME: TYPE = expression;`, which broadcasts the expression.
    pub fn declared(&self, keyword: &str, role: &str, elem: Elem, shape: &[Size], expression: &str) -> Value {
        let value = Value::named(self.name(role), elem, shape.to_vec());
        self.statement(&[&value], format!("{keyword} {value}: {} = {expression};", type_name(elem, shape)));
        value
    }

    /// Binders with these extents, and how they are declared. `outer` binders are in use already.
    pub fn binders(&self, outer: usize, extents: &[Size]) -> (Vec<String>, String) {
        let names: Vec<String> =
            (0..extents.len()).map(|at| self.body.borrow_mut().binder(outer + at)).collect();
        let declared = list(names.iter().zip(extents).map(|(name, extent)| format!("{name} < {extent}")));
        (names, if extents.is_empty() { declared } else { format!("[{declared}]") })
    }

    /// `let NAME[binders] = element;`
    pub fn map(
        &self,
        role: &str,
        elem: Elem,
        shape: &[Size],
        element: impl FnOnce(&[String]) -> String,
    ) -> Value {
        let (index, binders) = self.binders(0, shape);
        let (element, value) = (element(&index), Value::named(self.name(role), elem, shape.to_vec()));
        self.statement(&[&value], format!("let {value}{binders} = {element};"));
        value
    }

    /// The expression `reducer[binders](term)`, inside a definition that has `outer` binders.
    pub fn reduce(
        &self,
        reducer: &str,
        outer: usize,
        extents: &[Size],
        term: impl FnOnce(&[String]) -> String,
    ) -> String {
        let (index, binders) = self.binders(outer, extents);
        format!("{}{binders}({})", if extents.is_empty() { "" } else { reducer }, term(&index))
    }

    /// A known tensor, if it is small and `element` knows every element.
    pub fn fold(
        &self,
        elem: Elem,
        shape: &[Size],
        mut element: impl FnMut(&[i64]) -> Option<Number>,
    ) -> Option<Value> {
        let extents: Vec<usize> =
            shape.iter().map(|size| size.fixed()?.try_into().ok()).collect::<Option<_>>()?;
        let count = extents.iter().fold(1usize, |count, &extent| count.saturating_mul(extent));
        if count > most_known(elem) || self.body.borrow().steps.are_spent() {
            return None;
        }
        let mut index = vec![0; shape.len()];
        let numbers = (0..count).map(|mut at| {
            self.body.borrow_mut().steps.spend(2);
            for (i, extent) in index.iter_mut().zip(&extents).rev() {
                (*i, at) = ((at % extent) as i64, at / extent);
            }
            element(&index)
        });
        let numbers = numbers.collect::<Option<_>>()?;
        Some(self.body.borrow_mut().constant(&format!("{}_known", self.stem), elem, &extents, numbers))
    }

    /// A known tensor with these elements, if it is small.
    pub fn listed(&self, elem: Elem, shape: &[Size], numbers: &[Number]) -> Option<Value> {
        let mut numbers = numbers.iter();
        self.fold(elem, shape, |_| numbers.next().cloned())
    }

    /// The same elements in another shape, which has as many.
    pub fn reshape(&self, x: &Value, shape: &[Size]) -> Value {
        if x.shape == shape {
            return x.clone();
        }
        let known = x.known.as_ref().and_then(|known| self.listed(x.elem, shape, known));
        known.unwrap_or_else(|| {
            self.whole("reshaped", x.elem, shape, format!("reshape({x}, [{}])", list(shape)))
        })
    }

    /// A tensor of one element, as a scalar.
    pub fn scalar(&self, x: &Value, what: &str) -> Result<Value> {
        self.shaped(x, &vec![1.into(); x.rank()], what)?;
        Ok(self.reshape(x, &[]))
    }

    /// `x` broadcast to a shape that it fits.
    pub fn expand(&self, x: &Value, shape: &[Size]) -> Value {
        if x.shape == shape {
            return x.clone();
        }
        let known = self.fold(x.elem, shape, |index| x.get_broadcast(index));
        known.unwrap_or_else(|| self.declared("let", "expanded", x.elem, shape, &x.text))
    }

    /// `x` with its extents written as they are in a shape that it broadcasts to. They were required to be equal.
    pub fn conformed(&self, x: &Value, shape: &[Size]) -> Value {
        let own = x.aligned(shape, 1.into());
        if own == x.shape {
            x.clone()
        } else {
            self.map("conformed", x.elem, &own, |index| x.read("zero", index))
        }
    }

    /// Applies something that works along the last axis to another.
    pub fn along_last(&self, x: &Value, axis: usize, apply: impl FnOnce(&Value) -> Value) -> Value {
        let mut order: Vec<usize> = (0..x.rank()).collect();
        order.swap(axis, x.rank() - 1);
        self.transpose(&apply(&self.transpose(x, &order)), &order)
    }

    /// The tensor whose axis `k` is axis `order[k]` of `x`.
    pub fn transpose(&self, x: &Value, order: &[usize]) -> Value {
        fn source<T: Clone>(order: &[usize], index: &[T]) -> Vec<T> {
            let mut source = index.to_vec();
            order.iter().zip(index).for_each(|(&axis, i)| source[axis] = i.clone());
            source
        }
        if order.is_sorted() {
            return x.clone();
        }
        let shape: Vec<Size> = order.iter().map(|&axis| x.shape[axis].clone()).collect();
        let known = self.fold(x.elem, &shape, |index| x.get(&source(order, index)));
        known.unwrap_or_else(|| self.map("transposed", x.elem, &shape, |index| x.at(&source(order, index))))
    }

    pub fn cast(&self, x: &Value, to: Elem) -> Value {
        if x.elem == to {
            return x.clone();
        }
        let known = self.fold(to, &x.shape, |index| match x.get(index)? {
            number if to.is_float() => Some(Number::Float(to.round(number.real()?))),
            Number::Float(value) if to == Elem::Bool => Some(i64::from(value != 0.0).into()),
            Number::Float(value) => Some(value as i64).filter(|&int| to.wrap(int) == int).map(Number::from),
            size if size.int().is_none() => Some(size).filter(|_| matches!(to, Elem::I64 | Elem::I32)),
            int => Some(to.wrap(int.int()?).into()),
        });
        known.unwrap_or_else(|| self.whole(to.name(), to, &x.shape, format!("{to}({x})")))
    }

    /// `x` in a type that can be computed with.
    pub fn widened(&self, x: &Value) -> Value {
        if x.elem.is_storage() { self.cast(x, Elem::F32) } else { x.clone() }
    }
}
