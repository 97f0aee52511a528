//! What is known of a tensor while its graph is imported.

use std::fmt::{self, Display};
use std::rc::Rc;

use crate::Elem;
use crate::size::Size;

/// An element that is known at import. A `bool` is 0 or 1.
#[derive(Clone, Debug, PartialEq)]
pub enum Number {
    Int(Size),
    Float(f64),
}

impl From<i64> for Number {
    fn from(value: i64) -> Number {
        Number::Int(value.into())
    }
}

impl Number {
    /// An integer of type `elem`, unless it depends on dims, and is long or might not fit the `i32` that source
    /// computes it in.
    pub fn of_size(size: Size, elem: Elem) -> Option<Number> {
        match size.fixed() {
            Some(value) => Some(elem.wrap(value).into()),
            None => (matches!(elem, Elem::I32 | Elem::I64) && size.has_small_multiples() && !size.is_long())
                .then_some(Number::Int(size)),
        }
    }

    pub fn size(&self) -> Option<&Size> {
        if let Number::Int(size) = self { Some(size) } else { None }
    }

    pub fn int(&self) -> Option<i64> {
        self.size()?.fixed()
    }

    pub fn real(&self) -> Option<f64> {
        match self {
            Number::Int(size) => Some(size.fixed()? as f64),
            Number::Float(value) => Some(*value),
        }
    }

    /// An expression that has type `elem` where nothing asks for another.
    pub fn literal(&self, elem: Elem) -> String {
        match (elem, self.int()) {
            (Elem::I32, None) => format!("({})", self.untyped(elem)),
            (Elem::Bool | Elem::F32 | Elem::I32, _) => self.untyped(elem),
            (Elem::I64, None) => self.untyped(elem),
            _ => format!("{elem}({})", self.untyped(elem)),
        }
    }

    /// An expression for a place that asks for `elem` or, if that is a storage type, for `f32`.
    fn untyped(&self, elem: Elem) -> String {
        match self {
            Number::Int(size) if elem == Elem::Bool => (!size.is(0)).to_string(),
            Number::Int(size) if elem == Elem::I64 && size.fixed().is_none() => format!("i64({size})"),
            Number::Int(size) => size.to_string(),
            Number::Float(value) if value.is_nan() => "(0.0 / 0.0)".to_owned(),
            Number::Float(value) if value.is_infinite() => {
                if *value < 0.0 { "-INF" } else { "INF" }.to_owned()
            }
            Number::Float(value) if elem == Elem::F64 => format!("{value:?}"),
            Number::Float(value) => format!("{:?}", *value as f32),
        }
    }
}

/// A float of a type that can be computed with, as a literal.
pub fn real(value: f64, elem: Elem) -> String {
    Number::Float(value).literal(elem)
}

pub fn zero(elem: Elem) -> Value {
    Value::scalar(if elem.is_float() { Number::Float(0.0) } else { 0.into() }, elem)
}

/// The right side of a `let` with a type, which gives these elements.
pub fn table(elem: Elem, shape: &[usize], numbers: &[Number]) -> String {
    let item = |number: &Number| if elem.is_storage() { number.literal(elem) } else { number.untyped(elem) };
    let mut items: Vec<String> = numbers.iter().map(item).collect();
    if items.iter().all(|item| *item == items[0]) {
        return items.pop().unwrap_or_else(|| format!("{elem}(0)"));
    }
    for &extent in shape.iter().rev() {
        items = items.chunks(extent).map(|row| format!("[{}]", list(row))).collect();
    }
    items.concat()
}

/// The items with commas between them.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    joined(items, ", ")
}

pub fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// A type as source writes it.
pub fn type_name(elem: Elem, shape: &[Size]) -> String {
    if shape.is_empty() { elem.to_string() } else { format!("{elem}[{}]", list(shape)) }
}

/// The subscript `stride * binder + offset`.
pub fn affine(stride: i64, binder: &str, offset: &Size) -> String {
    (Size::dim(binder) * stride + offset).to_string()
}

#[derive(Clone)]
pub struct Value {
    /// Its name in source or, for a known scalar, its literal.
    pub text: String,
    pub elem: Elem,
    pub shape: Vec<Size>,
    /// Its elements, if it is small and they follow from constants and shapes.
    pub known: Option<Rc<[Number]>>,
}

impl Value {
    pub fn named(text: String, elem: Elem, shape: Vec<Size>) -> Value {
        Value { text, elem, shape, known: None }
    }

    pub fn scalar(number: Number, elem: Elem) -> Value {
        Value { text: number.literal(elem), elem, shape: Vec::new(), known: Some([number].into()) }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn type_name(&self) -> String {
        type_name(self.elem, &self.shape)
    }

    /// Its one element, if that is all it has and it is known.
    pub fn only(&self) -> Option<&Number> {
        self.known.as_deref().filter(|known| known.len() == 1).map(|known| &known[0])
    }

    /// An element, if it is known.
    pub fn get(&self, index: &[i64]) -> Option<Number> {
        let known = self.known.as_ref().filter(|known| !known.is_empty())?;
        let at = self.shape.iter().zip(index).try_fold(0, |at, (extent, &i)| {
            extent.fixed().filter(|&extent| (0..extent).contains(&i)).map(|extent| at * extent + i)
        });
        known.get(at? as usize).cloned()
    }

    /// The same, at a position in a tensor that this is broadcast to.
    pub fn get_broadcast(&self, index: &[i64]) -> Option<Number> {
        self.get(&self.aligned(index, 0))
    }

    /// The expression that reads an element.
    pub fn at(&self, index: &[String]) -> String {
        if index.is_empty() { self.text.clone() } else { format!("{self}[{}]", list(index)) }
    }

    /// The same, with a mode for subscripts that are out of range.
    pub fn read(&self, mode: &str, index: &[String]) -> String {
        if index.is_empty() { self.text.clone() } else { format!("{self}.{mode}[{}]", list(index)) }
    }

    /// The same, for subscripts that are in range. The compiler may not be able to prove that if this
    /// tensor's shape or `sizes` depend on dims, so then there is a mode.
    pub fn within<'a>(&'a self, index: &[String], sizes: impl IntoIterator<Item = &'a Size>) -> String {
        let is_fixed = self.shape.iter().chain(sizes).all(|size| size.fixed().is_some());
        if is_fixed { self.at(index) } else { self.read("zero", index) }
    }

    /// The same, at a position in a tensor that this is broadcast to.
    pub fn at_broadcast(&self, index: &[String]) -> String {
        self.at(&self.aligned(index, "0".to_owned()))
    }

    /// The position that broadcasting reads for one of at least as many axes.
    pub fn aligned<T: Clone>(&self, index: &[T], zero: T) -> Vec<T> {
        let own = self.shape.iter().zip(&index[index.len() - self.rank()..]);
        own.map(|(extent, i)| if extent.is(1) { &zero } else { i }.clone()).collect()
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// A shape or a position, with one axis changed.
pub fn with<T: Clone>(items: &[T], axis: usize, item: impl Into<T>) -> Vec<T> {
    let mut items = items.to_vec();
    items[axis] = item.into();
    items
}
