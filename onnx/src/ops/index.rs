//! Gathers and scatters. An index that is out of range fails the import if it is known, and else the run.

use crate::Elem;
use crate::op::{Op, Result};
use crate::size::Size;
use crate::value::{Number, Value, with};

const OUT_OF_RANGE: &str = "an index is out of range";

/// Input 1, whose elements are checked against `extents`: one for all, or one for each place on its last axis.
fn indices(op: &Op, extents: &[Size]) -> Result<Value> {
    let indices = op.typed(1, |elem| matches!(elem, Elem::I32 | Elem::I64))?;
    if let Some(known) = &indices.known {
        for (index, extent) in known.iter().filter_map(Number::size).zip(extents.iter().cycle()) {
            match index.fixed().zip(extent.fixed()) {
                Some((index, extent)) if !(-extent..extent).contains(&index) => {
                    refuse!("the index {index} is out of range for an axis of {extent}")
                }
                _ if index.range().1 < 0 => op.at_most(&(index * -1), extent, OUT_OF_RANGE)?,
                _ => op.at_most(&(op.natural(index, OUT_OF_RANGE)? + 1), extent, OUT_OF_RANGE)?,
            }
        }
    } else if let [extent] = extents {
        op.assert_each(&indices.shape, OUT_OF_RANGE, |at| format!("is_index({}, {extent})", indices.at(at)));
    } else {
        for (place, extent) in extents.iter().enumerate() {
            op.assert_each(&indices.shape[..indices.rank() - 1], OUT_OF_RANGE, |at| {
                format!("is_index({}, {extent})", indices.at(&[at, &[place.to_string()]].concat()))
            });
        }
    }
    Ok(indices)
}

/// The subscript that an element of `indices` stands for.
fn subscript(indices: &Value, at: &[String], extent: &Size) -> String {
    let is_natural = |number: &Number| number.size().is_some_and(|size| size.range().0 >= 0);
    match indices.only().and_then(Number::size) {
        Some(only) if only.range().1 < 0 => (only + extent).to_string(),
        Some(only) => only.to_string(),
        None if indices.known.as_ref().is_some_and(|known| known.iter().all(is_natural)) => {
            format!("i32({})", indices.at(at))
        }
        None => format!("from_end({}, {extent})", indices.at(at)),
    }
}

pub fn gather(op: &Op) -> Result<Value> {
    let x = op.input(0)?;
    let axis = op.axis(op.int("axis", 0)?, x.rank())?;
    let (extent, indices) = (&x.shape[axis], indices(op, &x.shape[axis..=axis])?);
    let after = axis + indices.rank();
    let shape = [&x.shape[..axis], &indices.shape, &x.shape[axis + 1..]].concat();
    let known = op.fold(x.elem, &shape, |index| {
        let chosen = indices.get(&index[axis..after])?.int()?.checked_rem_euclid(extent.fixed()?)?;
        x.get(&[&index[..axis], &[chosen], &index[after..]].concat())
    });
    let element = |index: &[String]| {
        x.read(
            "zero",
            &[&index[..axis], &[subscript(&indices, &index[axis..after], extent)], &index[after..]].concat(),
        )
    };
    Ok(known.unwrap_or_else(|| op.map("y", x.elem, &shape, element)))
}

/// The data, the axis and the indices of an operator that takes one index for each element.
fn by_element(op: &Op) -> Result<(Value, usize, Value)> {
    let x = op.input(0)?;
    let axis = op.axis(op.int("axis", 0)?, x.rank())?;
    let indices = indices(op, &x.shape[axis..=axis])?;
    if indices.rank() != x.rank() {
        refuse!("its data is {}, so its indices cannot be {}", x.type_name(), indices.type_name());
    }
    for other in (0..x.rank()).filter(|&other| other != axis) {
        op.at_most(&indices.shape[other], &x.shape[other], "its indices reach beyond its data")?;
    }
    Ok((x, axis, indices))
}

pub fn gather_elements(op: &Op) -> Result<Value> {
    let (x, axis, indices) = by_element(op)?;
    let element = |at: &[String]| x.read("zero", &with(at, axis, subscript(&indices, at, &x.shape[axis])));
    Ok(op.map("y", x.elem, &indices.shape, element))
}

/// Indices whose last axis picks a sub-tensor of the data, after some axes that the two share.
struct Tuples {
    x: Value,
    indices: Value,
    shared: usize,
    length: usize,
}

impl Tuples {
    fn of(op: &Op, shared: i64) -> Result<Tuples> {
        let (x, shape) = (op.input(0)?, op.ranked(1, 1)?.shape);
        let length = op.fixed(&shape[shape.len() - 1])? as usize;
        let fits = |&shared: &usize| shared < shape.len() && shared + length <= x.rank();
        let Some(shared) = usize::try_from(shared).ok().filter(fits) else {
            refuse!("{} cannot take indices of {length} axes after {shared} batch axes", x.type_name());
        };
        for (own, other) in x.shape[..shared].iter().zip(&shape) {
            op.equal(own, other, "the batch axes of its data and its indices")?;
        }
        Ok(Tuples { indices: indices(op, &x.shape[shared..shared + length])?, x, shared, length })
    }

    /// The shape of all that is picked.
    fn shape(&self) -> Vec<Size> {
        [&self.indices.shape[..self.indices.rank() - 1], &self.x.shape[self.shared + self.length..]].concat()
    }

    /// The place in the data of a position in that shape.
    fn source(&self, index: &[String]) -> Vec<String> {
        let (tuple, inner) = index.split_at(self.indices.rank() - 1);
        let picked = (0..self.length).map(|place| {
            subscript(
                &self.indices,
                &[tuple, &[place.to_string()]].concat(),
                &self.x.shape[self.shared + place],
            )
        });
        [&tuple[..self.shared], &picked.collect::<Vec<_>>(), inner].concat()
    }
}

pub fn gather_nd(op: &Op) -> Result<Value> {
    let tuples = Tuples::of(op, op.int("batch_dims", 0)?)?;
    Ok(op.map("y", tuples.x.elem, &tuples.shape(), |index| tuples.x.read("zero", &tuples.source(index))))
}

/// `x` with input 2, of this shape, written to the places that `target` gives.
fn scatter(op: &Op, x: &Value, shape: &[Size], target: impl Fn(&[String]) -> Vec<String>) -> Result<Value> {
    let updates = op.input_like(2, x)?;
    op.shaped(&updates, shape, "the updates")?;
    let assign = match (op.choice("reduction", &["none", "add", "mul", "max", "min"])?, x.elem) {
        ("none", _) => "=",
        (reduction, Elem::Bool) => refuse!("it cannot {reduction} values of type bool"),
        ("add", _) => "+=",
        ("mul", _) => "*=",
        ("max", _) => "max=",
        _ => "min=",
    };
    let y = op.declared("var", "y", x.elem, &x.shape, &x.text);
    let (index, binders) = op.binders(0, shape);
    let binders = if index.is_empty() { binders } else { format!(" for {binders}") };
    op.statement(
        &[&y],
        format!("{} {assign} {}{binders};", y.at(&target(&index)), updates.within(&index, shape)),
    );
    Ok(y)
}

pub fn scatter_elements(op: &Op) -> Result<Value> {
    let (x, axis, indices) = by_element(op)?;
    for other in (0..x.rank()).filter(|&other| other != axis) {
        op.comparable(&indices.shape[other], &x.shape[other])?;
    }
    scatter(op, &x, &indices.shape, |at| with(at, axis, subscript(&indices, at, &x.shape[axis])))
}

pub fn scatter_nd(op: &Op) -> Result<Value> {
    let tuples = Tuples::of(op, 0)?;
    scatter(op, &tuples.x, &tuples.shape(), |index| tuples.source(index))
}
