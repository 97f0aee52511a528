//! Softmax and the normalisations.

use super::reduce::Over;
use crate::Elem;
use crate::op::{Op, Result};
use crate::size::Size;
use crate::value::{Value, affine, real, with, zero};

pub fn softmax(op: &Op) -> Result<Value> {
    let x = op.typed(0, Elem::is_float)?;
    let task = if op.kind() == "Softmax" { "softmax" } else { "log_softmax" };
    let call = |rows: &Value| op.like("y", rows, format!("{task}({rows})"));
    if op.opset >= 13 {
        return Ok(op.along_last(&x, op.axis(op.int("axis", -1)?, x.rank())?, call));
    }
    // The older form takes all the axes from one on as a row.
    let (outer, row) = x.shape.split_at(op.axis(op.int("axis", 1)?, x.rank())?);
    Ok(op.reshape(&call(&op.reshape(&x, &[outer, &[Size::product(row)]].concat())), &x.shape))
}

fn epsilon(op: &Op, x: &Value) -> Result<String> {
    Ok(real(op.float("epsilon", 1e-5)?, x.elem))
}

/// A float input, in the type that `x` has.
fn parameter(op: &Op, at: usize, x: &Value) -> Result<Value> {
    Ok(op.cast(&op.typed(at, Elem::is_float)?, x.elem))
}

/// The mean and the variance, which keep the reduced axes, and `x` less its mean.
fn moments(op: &Op, x: &Value, axes: impl IntoIterator<Item = usize>) -> [Value; 3] {
    let over = Over::new(&x.shape, axes, true);
    let mean = op.map("mean", x.elem, &over.shape, |index| over.mean(op, x.elem, index, |at| x.at(at)));
    let centred = op.like("centred", x, format!("{x} - {mean}"));
    [mean, mean_square(op, &centred, &over), centred]
}

fn mean_square(op: &Op, x: &Value, over: &Over) -> Value {
    op.map("square", x.elem, &over.shape, |index| {
        over.mean(op, x.elem, index, |at| format!("{0} * {0}", x.at(at)))
    })
}

/// A tensor whose first axis is the channels, shaped to broadcast against `x`.
fn by_channel(op: &Op, value: &Value, x: &Value) -> Value {
    op.reshape(value, &[value.shape.clone(), vec![1.into(); x.rank() - 1 - value.rank()]].concat())
}

pub fn batch(op: &Op) -> Result<Vec<Value>> {
    let given = op.typed(0, Elem::is_float).and_then(|_| op.ranked(0, 2))?;
    let (x, momentum) = (op.widened(&given), op.float("momentum", 0.9)?);
    let (epsilon, is_training) = (epsilon(op, &x)?, op.flag("training_mode", false)?);
    let own = &x.shape[1..if op.flag("spatial", true)? { 2 } else { x.rank() }];
    let stored =
        |at, what| parameter(op, at, &x).and_then(|value| op.shaped(&value, own, what).map(|()| value));
    let stored =
        [stored(1, "the scale")?, stored(2, "the bias")?, stored(3, "the mean")?, stored(4, "the variance")?];
    let [scale, bias, mean, variance] = &stored;
    if x.rank() == 4 && own.len() == 1 && !is_training {
        let y = op.like("y", &x, format!("batch_norm({x}, {scale}, {bias}, {mean}, {variance}, {epsilon})"));
        return Ok(vec![op.cast(&y, given.elem)]);
    }
    let (mut used, mut running) = ([mean.clone(), variance.clone()], Vec::new());
    if is_training {
        let seen = moments(op, &x, (0..x.rank()).filter(|axis| !(1..=own.len()).contains(axis)));
        let [kept, taken] = [momentum, 1.0 - momentum].map(|share| real(share, x.elem));
        for at in 0..2 {
            used[at] = op.reshape(&seen[at], own);
            let blend =
                op.like("running", mean, format!("{} * {kept} + {} * {taken}", stored[2 + at], used[at]));
            running.push(op.cast(&blend, op.input(3 + at)?.elem));
        }
    }
    let gain = op.like("gain", scale, format!("{scale} / sqrt({} + {epsilon})", used[1]));
    let [mean, gain, bias] = [&used[0], &gain, bias].map(|value| by_channel(op, value, &x));
    let y = op.like("y", &x, format!("({x} - {mean}) * {gain} + {bias}"));
    Ok([vec![op.cast(&y, given.elem)], running].concat())
}

/// The input of a normalisation over its last axes, the first of those axes, and the scale.
fn trailing(op: &Op) -> Result<(Value, usize, Value)> {
    let x = op.widened(&op.typed(0, Elem::is_float)?);
    let (axis, scale) = (op.axis(op.int("axis", -1)?, x.rank())?, parameter(op, 1, &x)?);
    op.fits(&scale, &x.shape, "the scale")?;
    Ok((x, axis, scale))
}

pub fn layer(op: &Op) -> Result<Vec<Value>> {
    let (x, axis, scale) = trailing(op)?;
    let (elem, epsilon, stash) =
        (op.input(0)?.elem, epsilon(op, &x)?, Elem::numbered(op.int("stash_type", 1)?)?);
    let bias =
        if op.optional(2).is_some() { parameter(op, 2, &x)? } else { op.expand(&zero(x.elem), &scale.shape) };
    op.fits(&bias, &x.shape, "the bias")?;
    let row = &x.shape[axis..];
    if row.len() == 1 && scale.shape == row && bias.shape == row && !op.wants(1) && !op.wants(2) {
        return Ok(vec![
            op.cast(&op.like("y", &x, format!("layer_norm({x}, {scale}, {bias}, {epsilon})")), elem),
        ]);
    }
    let [mean, variance, centred] = moments(op, &x, axis..x.rank());
    let gain = op.like("gain", &variance, format!("rsqrt({variance} + {epsilon})"));
    let y = op.like("y", &x, format!("{centred} * {gain} * {scale} + {bias}"));
    Ok(vec![op.cast(&y, elem), op.cast(&mean, stash), op.cast(&gain, stash)])
}

pub fn root_mean_square(op: &Op) -> Result<Value> {
    let (x, axis, scale) = trailing(op)?;
    let epsilon = epsilon(op, &x)?;
    // The statistics are never computed in less than `f32`.
    op.ignore("stash_type");
    let expression = if axis + 1 == x.rank() && scale.shape == x.shape[axis..] {
        format!("rms_norm({x}, {scale}, {epsilon})")
    } else {
        let square = mean_square(op, &x, &Over::new(&x.shape, axis..x.rank(), true));
        format!("{x} * rsqrt({square} + {epsilon}) * {scale}")
    };
    Ok(op.cast(&op.like("y", &x, expression), op.input(1)?.elem))
}

pub fn group(op: &Op) -> Result<Value> {
    let x = op.typed(0, Elem::is_float).and_then(|_| op.ranked(0, 2))?;
    let (scale, bias, epsilon) = (op.input_like(1, &x)?, op.input_like(2, &x)?, epsilon(op, &x)?);
    op.ignore("stash_type");
    let is_by_instance = op.kind() == "InstanceNormalization";
    let groups = if is_by_instance { op.fixed(&x.shape[1])?.max(1) } else { op.count("num_groups", None)? };
    let size = op.quotient(&x.shape[1], groups, "the channels")?;
    op.comparable(&(&size * groups), &x.shape[1])?;
    // Before opset 21 there is a scale for each group, and not for each channel.
    let is_by_group = !is_by_instance && op.opset < 21;
    let own = [if is_by_group { groups.into() } else { x.shape[1].clone() }];
    op.shaped(&scale, &own, "the scale").and_then(|()| op.shaped(&bias, &own, "the bias"))?;
    let [scale, bias] = [scale, bias].map(|value| match is_by_group {
        true => op.map("spread", x.elem, &x.shape[1..2], |c| {
            value.within(&[format!("{} / {}", c[0], size.tight())], [&size])
        }),
        false => value,
    });
    if x.rank() == 4 {
        return Ok(op.like("y", &x, format!("group_norm({x}, {scale}, {bias}, {groups}, {epsilon})")));
    }
    let rows = op.reshape(&x, &[x.shape[0].clone(), groups.into(), size * Size::product(&x.shape[2..])]);
    let [_, variance, centred] = moments(op, &rows, [2]);
    let unit =
        op.reshape(&op.like("unit", &rows, format!("{centred} * rsqrt({variance} + {epsilon})")), &x.shape);
    Ok(op.like("y", &x, format!("{unit} * {} + {}", by_channel(op, &scale, &x), by_channel(op, &bias, &x))))
}

pub fn local_response(op: &Op) -> Result<Value> {
    let (x, size) = (op.typed(0, Elem::is_float).and_then(|_| op.ranked(0, 2))?, op.count("size", None)?);
    let [alpha, beta, bias] =
        [op.float("alpha", 1e-4)? / size as f64, op.float("beta", 0.75)?, op.float("bias", 1.0)?]
            .map(|value| real(value, x.elem));
    Ok(op.map("y", x.elem, &x.shape, |index| {
        let squares = op.reduce("sum", index.len(), &[size.into()], |k| {
            let channel = affine(1, &index[1], &(Size::dim(&k[0]) - (size - 1) / 2));
            format!("{0} * {0}", x.read("zero", &with(index, 1, channel)))
        });
        format!("{} / pow({bias} + {alpha} * {squares}, {beta})", x.at(index))
    }))
}
