//! Constants, and the operators that read or change only a shape.

use crate::limits::check_rank;
use crate::op::{Op, Result};
use crate::size::Size;
use crate::value::{Number, Value, list, real};
use crate::{Elem, Tensor};

pub fn constant(op: &Op) -> Result<Value> {
    let ints = |ints: Vec<i64>, is_list: bool| Tensor {
        elem: Elem::I64,
        shape: is_list.then_some(ints.len()).into_iter().collect(),
        bytes: ints.into_iter().flat_map(i64::to_le_bytes).collect(),
    };
    let floats = |floats: Vec<f64>, is_list: bool| Tensor {
        elem: Elem::F32,
        shape: is_list.then_some(floats.len()).into_iter().collect(),
        bytes: floats.into_iter().flat_map(|value| (value as f32).to_le_bytes()).collect(),
    };
    let forms = [
        op.tensor("value")?,
        op.maybe_int("value_int")?.map(|value| ints(vec![value], false)),
        op.elements("value_ints")?.map(|values| ints(values, true)),
        op.maybe_float("value_float")?.map(|value| floats(vec![value], false)),
        op.floats("value_floats")?.map(|values| floats(values, true)),
    ];
    op.check_all_read()?;
    let tensor = op.required("value", forms.into_iter().flatten().next())?;
    let name = op.name("value");
    Ok(op.body.borrow_mut().stored(&name, &op.stem, tensor))
}

pub fn constant_of_shape(op: &Op) -> Result<Value> {
    let (elem, number) = match op.tensor("value")? {
        None => (Elem::F32, Number::Float(0.0)),
        Some(tensor) if tensor.count() == 1 => (tensor.elem, tensor.numbers().remove(0)),
        Some(_) => refuse!("`value` should have one element"),
    };
    Ok(op.expand(&Value::scalar(number, elem), &op.extents(0)?))
}

pub fn identity(op: &Op) -> Result<Value> {
    op.input(0)
}

pub fn dropout(op: &Op) -> Result<Vec<Value>> {
    op.ignore("ratio");
    op.ignore("seed");
    op.optional(1);
    if op.optional(2).is_some() && op.numbers(2)?.iter().any(|flag| flag.int() != Some(0)) {
        refuse!("its training mode is not supported");
    }
    let x = op.input(0)?;
    let kept = op.cast(&Value::scalar(1.into(), Elem::Bool), if op.opset < 10 { x.elem } else { Elem::Bool });
    Ok(vec![x.clone(), op.expand(&kept, &x.shape)])
}

pub fn shape(op: &Op) -> Result<Value> {
    let x = op.input(0)?;
    let rank = x.rank() as i64;
    let place = |axis: i64| if axis < 0 { axis + rank } else { axis }.clamp(0, rank) as usize;
    let (start, end) = (place(op.int("start", 0)?), place(op.int("end", rank)?));
    let extents: Vec<Number> = x.shape[start..end.max(start)].iter().cloned().map(Number::Int).collect();
    let name = op.name("extents");
    Ok(op.body.borrow_mut().constant(&name, Elem::I64, &[extents.len()], extents))
}

pub fn size(op: &Op) -> Result<Value> {
    Ok(Value::scalar(Number::Int(Size::product(&op.input(0)?.shape)), Elem::I64))
}

pub fn range(op: &Op) -> Result<Value> {
    let first = op.typed(0, Elem::is_number)?;
    let number = |at: usize| -> Result<Number> {
        op.scalar(&op.input_like(at, &first)?, "each input")?;
        Ok(op.numbers(at)?.remove(0))
    };
    let elem = first.elem;
    match (number(0)?, number(1)?, number(2)?) {
        (.., step) if step.real() == Some(0.0) => refuse!("its step is 0"),
        (Number::Float(start), Number::Float(limit), Number::Float(step)) => {
            let shape = [Size::from((elem.round(limit - start) / step).ceil().max(0.0) as i64)];
            let (start, step) = (real(start, elem), real(step, elem));
            Ok(op.map("y", elem, &shape, |i| format!("{start} + {elem}({}) * {step}", i[0])))
        }
        (Number::Int(start), Number::Int(limit), Number::Int(step)) => {
            let step = op.fixed(&step)?;
            let shape = [((&limit - &start) * step.signum()).div_ceil(step.saturating_abs()).extent()];
            let known = op.fold(elem, &shape, |i| Number::of_size(&start + i[0].saturating_mul(step), elem));
            let [first, stride] = [start.clone(), step.into()].map(|size| Number::Int(size).literal(elem));
            let element = |i: &[String]| match (start.is(0), step) {
                (true, 1) => format!("{elem}({})", i[0]),
                _ => format!("{first} + {elem}({}) * {stride}", i[0]),
            };
            Ok(known.unwrap_or_else(|| op.map("y", elem, &shape, element)))
        }
        _ => refuse!("its inputs differ in type"),
    }
}

pub fn reshape(op: &Op) -> Result<Value> {
    let (x, keeps_zeros) = (op.input(0)?, op.flag("allowzero", false)?);
    let asked = op.required("shape", op.sizes_from("shape", 1)?)?;
    check_rank(asked.len())?;
    let (mut shape, mut inferred) = (Vec::new(), None);
    for (axis, extent) in asked.iter().enumerate() {
        shape.push(match (extent.fixed(), x.shape.get(axis)) {
            (Some(0), Some(copied)) if !keeps_zeros => copied.clone(),
            (Some(-1), _) if inferred.replace(axis).is_none() => 1.into(),
            (Some(0), None) if !keeps_zeros => refuse!("[{}] copies an axis that is not there", list(&asked)),
            (Some(..0), _) => refuse!("[{}] is not a shape", list(&asked)),
            _ => op.natural(extent, "an extent is negative")?,
        });
    }
    let count = Size::product(&x.shape);
    if let Some(axis) = inferred {
        shape[axis] = &count / Size::product(&shape);
    }
    if (&count - Size::product(&shape)).fixed().is_some_and(|gap| gap != 0) {
        refuse!("{} cannot take the shape [{}]", x.type_name(), list(&asked));
    }
    op.equal(&count, &Size::product(&shape), "the numbers of elements")?;
    Ok(op.reshape(&x, &shape))
}

pub fn flatten(op: &Op) -> Result<Value> {
    let (x, axis) = (op.input(0)?, op.int("axis", 1)?);
    let (rows, columns) =
        x.shape.split_at(if axis == x.rank() as i64 { x.rank() } else { op.axis(axis, x.rank())? });
    Ok(op.reshape(&x, &[Size::product(rows), Size::product(columns)]))
}

pub fn squeeze(op: &Op) -> Result<Value> {
    let x = op.input(0)?;
    let mut shape = Vec::new();
    let axes = op.ints_from("axes", 1)?.filter(|axes| !axes.is_empty());
    let axes = axes.map(|axes| op.axes(&axes, x.rank())).transpose()?;
    for (axis, extent) in x.shape.iter().enumerate() {
        match &axes {
            Some(axes) if axes.contains(&axis) => {
                _ = op.equal(extent, &1.into(), "its axis's extent and 1")?
            }
            None if op.fixed(extent)? == 1 => {}
            _ => shape.push(extent.clone()),
        }
    }
    Ok(op.reshape(&x, &shape))
}

pub fn unsqueeze(op: &Op) -> Result<Value> {
    let (x, axes) = (op.input(0)?, op.required("axes", op.ints_from("axes", 1)?)?);
    check_rank(x.rank() + axes.len())?;
    let mut axes = op.axes(&axes, x.rank() + axes.len())?;
    axes.sort();
    let mut shape = x.shape.clone();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1.into()));
    Ok(op.reshape(&x, &shape))
}

pub fn expand(op: &Op) -> Result<Value> {
    let x = op.input(0)?;
    let shape = op.broadcast(&x.shape, &op.extents(1)?)?;
    Ok(op.expand(&op.conformed(&x, &shape), &shape))
}
