//! One node while it is imported: its inputs, and what may be asked about their sizes.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use crate::body::Body;
use crate::names::quoted;
use crate::size::Size;
use crate::value::{Number, Value, list};
use crate::{Elem, Surroundings, proto};

/// Why a node was not imported. The last two may be cured by importing again with more fixed.
pub enum Fault {
    Refused(String),
    /// The elements of the input at this place are needed.
    Unknown(usize),
    /// The values of these dims are needed.
    Symbolic(BTreeSet<String>),
}

impl From<String> for Fault {
    fn from(reason: String) -> Fault {
        Fault::Refused(reason)
    }
}

pub type Result<T> = std::result::Result<T, Fault>;

pub struct Op<'a> {
    pub node: &'a proto::Node,
    pub opset: i64,
    pub inputs: Vec<Option<Value>>,
    /// What the names of its definitions start with.
    pub stem: String,
    pub body: &'a RefCell<Body>,
    /// The values that fixed dims are expected to have.
    pub expected: &'a BTreeMap<String, i64>,
    /// The bounds of the per-run dims.
    pub bounds: &'a BTreeMap<String, i64>,
    pub surroundings: &'a dyn Surroundings,
    /// What its operator has looked at. Anything else in the node is not understood.
    pub read_inputs: RefCell<BTreeSet<usize>>,
    pub read_attributes: RefCell<BTreeSet<&'static str>>,
}

impl Op<'_> {
    /// The name of its operator.
    pub fn kind(&self) -> &str {
        &self.node.op_type
    }

    pub fn optional(&self, at: usize) -> Option<Value> {
        self.read_inputs.borrow_mut().insert(at);
        self.inputs.get(at)?.clone()
    }

    pub fn input(&self, at: usize) -> Result<Value> {
        self.optional(at).ok_or_else(|| format!("it lacks input {at}").into())
    }

    /// An input that must have the element type of another.
    pub fn optional_like(&self, at: usize, other: &Value) -> Result<Option<Value>> {
        match self.optional(at) {
            Some(own) if own.elem != other.elem => refuse!("it mixes {} with {}", other.elem, own.elem),
            own => Ok(own),
        }
    }

    pub fn input_like(&self, at: usize, other: &Value) -> Result<Value> {
        self.optional_like(at, other)?.map_or_else(|| self.input(at), Ok)
    }

    /// Every input, of which there is at least one. They have one element type.
    pub fn variadic(&self) -> Result<Vec<Value>> {
        let first = self.input(0)?;
        (0..self.inputs.len()).map(|at| self.input_like(at, &first)).collect()
    }

    /// An input that must have at least this many axes.
    pub fn ranked(&self, at: usize, fewest: usize) -> Result<Value> {
        let input = self.input(at)?;
        if input.rank() < fewest {
            refuse!("input {at} is {}, but needs {fewest} or more axes", input.type_name());
        }
        Ok(input)
    }

    /// An input whose element type must pass a test.
    pub fn typed(&self, at: usize, accepts: impl Fn(Elem) -> bool) -> Result<Value> {
        let input = self.input(at)?;
        if !accepts(input.elem) {
            refuse!("input {at} cannot be of type {}", input.elem);
        }
        Ok(input)
    }

    /// The elements of an input that decides a shape.
    pub fn numbers(&self, at: usize) -> Result<Vec<Number>> {
        let input = self.input(at)?;
        let empty = input.shape.iter().any(|extent| extent.is(0)).then(Vec::new);
        input.known.map(|known| known.to_vec()).or(empty).ok_or(Fault::Unknown(at))
    }

    pub fn sizes(&self, at: usize) -> Result<Vec<Size>> {
        self.typed(at, Elem::is_int)?;
        Ok(self.numbers(at)?.iter().filter_map(Number::size).cloned().collect())
    }

    /// An input that is a shape.
    pub fn extents(&self, at: usize) -> Result<Vec<Size>> {
        self.sizes(at)?.iter().map(|size| self.natural(size, "an extent is negative")).collect()
    }

    /// Requires a list to have `count` items.
    pub fn counted<T>(&self, items: &[T], count: usize, name: &str) -> Result<()> {
        if items.len() != count {
            refuse!("`{name}` should have {count} items, not {}", items.len());
        }
        Ok(())
    }

    /// A list that older opsets give as an attribute, and newer ones as an input.
    pub fn sizes_from(&self, attribute: &'static str, at: usize) -> Result<Option<Vec<Size>>> {
        match self.ints(attribute)? {
            Some(ints) => Ok(Some(ints.into_iter().map(Size::from).collect())),
            None => self.optional(at).map(|_| self.sizes(at)).transpose(),
        }
    }

    pub fn ints_from(&self, attribute: &'static str, at: usize) -> Result<Option<Vec<i64>>> {
        let fixed = |sizes: Vec<Size>| sizes.iter().map(|size| self.fixed(size)).collect();
        self.sizes_from(attribute, at)?.map(fixed).transpose()
    }

    /// Whether the graph names this output.
    pub fn wants(&self, output: usize) -> bool {
        self.node.output.get(output).is_some_and(|name| !name.is_empty())
    }

    /// An axis, which counts from the end if it is negative.
    pub fn axis(&self, axis: i64, rank: usize) -> Result<usize> {
        match usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }) {
            Ok(axis) if axis < rank => Ok(axis),
            _ => refuse!("there is no axis {axis} among {rank}"),
        }
    }

    /// Axes that differ from each other.
    pub fn axes(&self, axes: &[i64], rank: usize) -> Result<Vec<usize>> {
        let found = axes.iter().map(|&axis| self.axis(axis, rank)).collect::<Result<Vec<_>>>()?;
        if found.iter().collect::<BTreeSet<_>>().len() < found.len() {
            refuse!("it names an axis twice");
        }
        Ok(found)
    }

    pub fn fixed(&self, size: &Size) -> Result<i64> {
        size.fixed().ok_or_else(|| Fault::Symbolic(Size::dims([size])))
    }

    /// Goes on as if `a` and `b` stand in a relation that their form does not prove. The source asserts
    /// it. If the expected dims break it, they are needed, as the node may be right in some other way.
    fn assume(&self, a: &Size, relation: &str, b: &Size, holds: fn(&i64, &i64) -> bool) -> Result<()> {
        if a.eval(self.expected).zip(b.eval(self.expected)).is_some_and(|(a, b)| !holds(&a, &b)) {
            return Err(Fault::Symbolic(Size::dims([a, b])));
        }
        let message = format!("{} was imported for sizes at which {a} {relation} {b}", self.stem);
        self.body.borrow_mut().assert(format!("{a} {relation} {b}"), &message);
        Ok(())
    }

    /// Requires that the compiler can tell how two sizes compare, which it cannot if per-run dims decide that.
    pub fn comparable(&self, a: &Size, b: &Size) -> Result<()> {
        let mut dims = Size::dims([&(a - b)]);
        dims.retain(|dim| self.bounds.contains_key(dim));
        if dims.is_empty() { Ok(()) } else { Err(Fault::Symbolic(dims)) }
    }

    /// Requires two sizes to be equal, and gives the simpler. `what` names them, in the plural.
    pub fn equal(&self, a: &Size, b: &Size, what: &str) -> Result<Size> {
        self.comparable(a, b).and_then(|()| self.equal_in_each_run(a, b, what))
    }

    /// The same, where the source will not need the compiler to know it.
    pub fn equal_in_each_run(&self, a: &Size, b: &Size, what: &str) -> Result<Size> {
        match (a - b).fixed() {
            Some(0) => {}
            Some(_) => refuse!("{what} differ: {a} and {b}"),
            None => self.assume(a, "==", b, i64::eq)?,
        }
        Ok(if b.length() < a.length() { b } else { a }.clone())
    }

    /// Requires `a` to be at most `b`. `otherwise` is the reason to give if it is not.
    pub fn at_most(&self, a: &Size, b: &Size, otherwise: &str) -> Result<()> {
        match (b - a).fixed() {
            _ if a.never_exceeds(b) => Ok(()),
            Some(_) => refuse!("{otherwise}: {a} is more than {b}"),
            None => self.assume(a, "<=", b, i64::le),
        }
    }

    /// Requires a size not to be negative. `otherwise` is the reason to give if it is.
    pub fn natural(&self, size: &Size, otherwise: &str) -> Result<Size> {
        if size.fixed().is_some_and(|value| value < 0) {
            refuse!("{otherwise}: {size}");
        }
        self.at_most(&0.into(), size, otherwise).map(|()| size.clone())
    }

    /// A division that must leave nothing over. `what` names the things that are divided.
    pub fn quotient(&self, size: &Size, by: i64, what: &str) -> Result<Size> {
        if size.fixed().is_some_and(|count| count % by != 0) {
            refuse!("{what} number {size}, which {by} does not divide");
        }
        self.equal_in_each_run(size, &(size / by * by), what).map(|_| size / by)
    }

    /// Requires a tensor to have a shape.
    pub fn shaped(&self, value: &Value, shape: &[Size], what: &str) -> Result<()> {
        let differs = |(a, b): (&Size, &Size)| (a - b).fixed().is_some_and(|gap| gap != 0);
        if value.rank() != shape.len() || value.shape.iter().zip(shape).any(differs) {
            refuse!("{what} should have the shape [{}], not [{}]", list(shape), list(&value.shape));
        }
        value.shape.iter().zip(shape).try_for_each(|(a, b)| self.equal(a, b, "extents").map(drop))
    }

    /// The shape that two broadcast to.
    pub fn broadcast(&self, a: &[Size], b: &[Size]) -> Result<Vec<Size>> {
        let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
        let mut shape = long.to_vec();
        for (extent, other) in shape.iter_mut().rev().zip(short.iter().rev()).filter(|pair| !pair.1.is(1)) {
            *extent = match (extent.fixed(), other.fixed()) {
                (Some(1), _) => other.clone(),
                (Some(x), Some(y)) if x != y => refuse!("[{}] and [{}] do not broadcast", list(a), list(b)),
                _ => self.equal_in_each_run(extent, other, "extents")?,
            };
        }
        Ok(shape)
    }

    /// Requires a tensor to broadcast to a shape without changing it.
    pub fn fits(&self, value: &Value, shape: &[Size], what: &str) -> Result<()> {
        if value.rank() > shape.len() {
            refuse!("{what} has too many axes to broadcast to [{}]", list(shape));
        }
        let pairs = value.shape.iter().rev().zip(shape.iter().rev()).filter(|pair| !pair.0.is(1));
        pairs.into_iter().try_for_each(|(own, extent)| {
            self.equal(own, extent, &format!("the extents of {what} and of its target")).map(drop)
        })
    }

    /// Fails on an input or an attribute that the operator did not look at.
    pub fn check_all_read(&self) -> Result<()> {
        let (inputs, attributes) = (self.read_inputs.borrow(), self.read_attributes.borrow());
        if let Some(at) = (0..self.inputs.len()).find(|at| self.inputs[*at].is_some() && !inputs.contains(at))
        {
            refuse!("input {at} is not supported");
        }
        match self.node.attribute.iter().find(|attribute| !attributes.contains(attribute.name.as_str())) {
            Some(attribute) => refuse!("the attribute {} is not supported", quoted(&attribute.name)),
            None => Ok(()),
        }
    }
}
