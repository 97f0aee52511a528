//! Operators that move elements to places that do not depend on the data.

use crate::Elem;
use crate::limits::MOST_EXTENT;
use crate::op::{Op, Result};
use crate::size::Size;
use crate::value::{Number, Value, affine, joined, with, zero};

pub fn transpose(op: &Op) -> Result<Value> {
    let x = op.input(0)?;
    let order = op.ints("perm")?.unwrap_or_else(|| (0..x.rank() as i64).rev().collect());
    op.counted(&order, x.rank(), "perm")?;
    Ok(op.transpose(&x, &op.axes(&order, x.rank())?))
}

/// The part of an axis that a slice takes.
#[derive(Clone)]
pub struct Cut {
    pub start: Size,
    pub step: i64,
    pub count: Size,
}

/// Every element of each axis.
pub fn uncut(x: &Value) -> Vec<Cut> {
    x.shape.iter().map(|extent| Cut { start: 0.into(), step: 1, count: extent.clone() }).collect()
}

/// Each cut lies within its axis.
pub fn cut(op: &Op, x: &Value, cuts: &[Cut]) -> Value {
    let shape: Vec<Size> = cuts.iter().map(|cut| cut.count.clone()).collect();
    if shape == x.shape && cuts.iter().all(|cut| cut.step == 1) {
        return x.clone();
    }
    let known = op.fold(x.elem, &shape, |index| {
        let source = cuts.iter().zip(index).map(|(cut, i)| Some(cut.start.fixed()? + cut.step * i));
        x.get(&source.collect::<Option<Vec<_>>>()?)
    });
    let element = |index: &[String]| {
        let source: Vec<String> =
            cuts.iter().zip(index).map(|(cut, i)| affine(cut.step, i, &cut.start)).collect();
        x.within(&source, cuts.iter().flat_map(|cut| [&cut.start, &cut.count]))
    };
    known.unwrap_or_else(|| op.map("part", x.elem, &shape, element))
}

pub fn slice(op: &Op) -> Result<Value> {
    let x = op.input(0)?;
    let starts = op.required("starts", op.sizes_from("starts", 1)?)?;
    let ends = op.required("ends", op.sizes_from("ends", 2)?)?;
    let axes = op.ints_from("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = op.ints_from("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    if [ends.len(), axes.len(), steps.len()] != [starts.len(); 3] {
        refuse!("its starts, ends, axes and steps differ in number");
    }
    let mut cuts = uncut(&x);
    for (at, axis) in op.axes(&axes, x.rank())?.into_iter().enumerate() {
        let (extent, step) = (&x.shape[axis], steps[at].clamp(-MOST_EXTENT, MOST_EXTENT));
        if step == 0 {
            refuse!("a step is 0");
        }
        let last = extent - i64::from(step < 0);
        let start = place(op, &starts[at], extent, 0, &last)?;
        let end = place(op, &ends[at], extent, -i64::from(step < 0), &last)?;
        let count = ((end - &start) * step.signum()).div_ceil(step.abs()).extent();
        let count = if step < 0 { count.at_most(extent) } else { count };
        cuts[axis] = Cut { start, step: if count.is(1) { 1 } else { step }, count };
    }
    Ok(cut(op, &x, &cuts))
}

/// A start or an end, counted from the front and brought between `lowest` and `highest`.
fn place(op: &Op, given: &Size, extent: &Size, lowest: i64, highest: &Size) -> Result<Size> {
    let from_front = match given.range() {
        (MOST_EXTENT.., _) => return Ok(highest.clone()),
        (_, high) if high < -MOST_EXTENT => return Ok(lowest.into()),
        (_, ..0) => given + extent,
        _ => op.natural(given, "a start or an end changes sign")?,
    };
    if given.fixed().is_some() {
        return Ok(from_front.at_most(highest).at_least(lowest));
    }
    // A place that the model computed from its shapes is almost always in range, and taking it to be so
    // keeps the sizes that follow simple.
    if (highest - &from_front).fixed().is_some_and(|room| room < 0) {
        return Ok(highest.clone());
    }
    op.at_most(&from_front, highest, "")?;
    Ok(from_front.at_least(lowest))
}

pub fn split(op: &Op) -> Result<Vec<Value>> {
    /// Where each equal part of a symbolic axis starts takes longer to write than the one before.
    const MOST_SYMBOLIC_PARTS: i64 = 64;
    let x = op.input(0)?;
    let (axis, parts) = (op.axis(op.int("axis", 0)?, x.rank())?, op.node.output.len() as i64);
    if op.count("num_outputs", Some(parts))? != parts {
        refuse!("`num_outputs` is not the number of its outputs");
    }
    let extent = &x.shape[axis];
    let stated = op.sizes_from("split", 1)?.filter(|counts| !counts.is_empty());
    if stated.is_none() && parts > MOST_SYMBOLIC_PARTS {
        op.fixed(extent)?;
    }
    let counts = stated.unwrap_or_else(|| {
        let each = extent.div_ceil(parts);
        (0..parts).map(|part| each.at_most((extent - &each * part).extent())).collect()
    });
    op.counted(&counts, parts as usize, "split")?;
    let (mut start, mut cuts) = (Size::from(0), Vec::new());
    for count in &counts {
        cuts.push(Cut { start: start.clone(), step: 1, count: op.natural(count, "a part is negative")? });
        start = start + count;
    }
    op.equal(&start, extent, "the sum of the parts and the axis's extent")?;
    Ok(cuts.into_iter().map(|part| cut(op, &x, &with(&uncut(&x), axis, part))).collect())
}

pub fn concat(op: &Op) -> Result<Value> {
    let parts = op.variadic()?;
    let axis = op.axis(op.required("axis", op.maybe_int("axis")?)?, parts[0].rank())?;
    for part in &parts {
        if part.rank() != parts[0].rank() {
            refuse!("it cannot join {} to {}", part.type_name(), parts[0].type_name());
        }
        for other in (0..part.rank()).filter(|&other| other != axis) {
            op.equal_in_each_run(&parts[0].shape[other], &part.shape[other], "its inputs' other axes")?;
        }
    }
    Ok(join(op, &parts, axis))
}

/// There is at least one part, and they differ only along `axis`.
pub fn join(op: &Op, parts: &[Value], axis: usize) -> Value {
    /// More parts than this are joined in groups, so that no element takes long to find.
    const MOST_CHOICES: usize = 16;
    let filled: Vec<&Value> = parts.iter().filter(|part| !part.shape[axis].is(0)).collect();
    let first = *filled.first().unwrap_or(&&parts[0]);
    if filled.len() <= 1 {
        return first.clone();
    } else if parts.len() > MOST_CHOICES {
        let groups: Vec<Value> = parts.chunks(MOST_CHOICES).map(|group| join(op, group, axis)).collect();
        return join(op, &groups, axis);
    }
    let mut starts = vec![Size::from(0)];
    filled.iter().enumerate().for_each(|(at, part)| starts.push(&starts[at] + &part.shape[axis]));
    let shape = with(&first.shape, axis, &starts[filled.len()]);
    let known = op.fold(first.elem, &shape, |index| {
        let mut each = filled.iter().zip(&starts);
        each.find_map(|(part, start)| part.get(&with(index, axis, index[axis] - start.fixed()?)))
    });
    let element = |index: &[String]| {
        let choices = filled.iter().zip(starts.windows(2)).enumerate().map(|(at, (part, ends))| {
            let read = part.read("zero", &with(index, axis, affine(1, &index[axis], &(&ends[0] * -1))));
            let is_last = at + 1 == filled.len();
            if is_last {
                format!("{{ {read} }}")
            } else {
                format!("if {} < {} {{ {read} }}", index[axis], ends[1])
            }
        });
        joined(choices, " else ")
    };
    known.unwrap_or_else(|| match filled[..] {
        [a, b] if axis + 1 == a.rank() && a.shape[..axis] == b.shape[..axis] => {
            op.whole("joined", a.elem, &shape, format!("concat({a}, {b})"))
        }
        _ => op.map("joined", first.elem, &shape, element),
    })
}

pub fn tile(op: &Op) -> Result<Value> {
    let (x, repeats) = (op.input(0)?, op.extents(1)?);
    op.counted(&repeats, x.rank(), "repeats")?;
    let shape: Vec<Size> = x.shape.iter().zip(&repeats).map(|(extent, times)| extent * times).collect();
    let known = op.fold(x.elem, &shape, |index| {
        let source = index.iter().zip(&x.shape).map(|(i, extent)| Some(i % extent.fixed()?));
        x.get(&source.collect::<Option<Vec<_>>>()?)
    });
    Ok(known.unwrap_or_else(|| op.map("y", x.elem, &shape, |index| x.read("wrap", index))))
}

pub fn pad(op: &Op) -> Result<Value> {
    let mut x = op.input(0)?;
    let pads = op.required("pads", op.sizes_from("pads", 1)?)?;
    let axes = op.ints_from("axes", 3)?.unwrap_or_else(|| (0..x.rank() as i64).collect());
    op.counted(&pads, 2 * axes.len(), "pads")?;
    let mut sides = vec![[Size::from(0), Size::from(0)]; x.rank()];
    for (at, axis) in op.axes(&axes, x.rank())?.into_iter().enumerate() {
        sides[axis] = [pads[at].clone(), pads[axes.len() + at].clone()];
    }
    let filler = match (op.maybe_float("value")?, op.optional_like(2, &x)?) {
        (Some(value), _) => op.cast(&Value::scalar(Number::Float(value), Elem::F32), x.elem),
        (_, Some(value)) if !Size::product(&value.shape).is(0) => op.scalar(&value, "the constant value")?,
        _ => zero(x.elem),
    };
    let mode = match op.choice("mode", &["constant", "edge", "reflect", "wrap"])? {
        "constant" => "zero",
        "edge" => "clamp",
        "reflect" => "mirror",
        wrap => wrap,
    };
    if mode != "zero" {
        // What a negative pad removes is gone before the rest is repeated.
        let mut cuts = uncut(&x);
        for (cut, sides) in cuts.iter_mut().zip(&mut sides) {
            let [front, back] = sides.each_ref().map(|side| (side * -1).at_least(0));
            op.at_most(&(&front + &back), &cut.count, "it removes more than there is")?;
            (cut.count, cut.start) = (&cut.count - &front - back, front);
            *sides = sides.each_ref().map(|side| side.at_least(0));
        }
        x = cut(op, &x, &cuts);
    }
    let padded = x.shape.iter().zip(&sides).map(|(extent, [front, back])| extent + front + back);
    let shape = padded.map(|extent| op.natural(&extent, "it removes more than there is"));
    let shape = shape.collect::<Result<Vec<_>>>()?;
    Ok(op.map("y", x.elem, &shape, |index| {
        let (mut source, mut inside) = (Vec::new(), Vec::new());
        for ((i, [front, back]), extent) in index.iter().zip(&sides).zip(&x.shape) {
            source.push(affine(1, i, &(front * -1)));
            inside.extend((front.range().1 > 0).then(|| format!("{i} >= {front}")));
            inside.extend((back.range().1 > 0).then(|| format!("{i} < {}", extent + front)));
        }
        let read = x.read(mode, &source);
        match mode != "zero" || inside.is_empty() || filler.text == zero(x.elem).text {
            true => read,
            false => format!("if {} {{ {read} }} else {{ {filler} }}", inside.join(" && ")),
        }
    }))
}

pub fn triangle(op: &Op) -> Result<Value> {
    let (x, sign) = (op.ranked(0, 2)?, if op.flag("upper", true)? { ">=" } else { "<=" });
    let diagonal = match op.optional(1) {
        Some(_) => op.scalar(&op.typed(1, Elem::is_int)?, "the diagonal")?,
        None => zero(Elem::I32),
    };
    let diagonal = match diagonal.only().and_then(Number::size) {
        Some(known) => known.at_most(MOST_EXTENT).at_least(-MOST_EXTENT).to_string(),
        None => format!("i32(clamp(i64({diagonal}), -{MOST_EXTENT}, {MOST_EXTENT}))"),
    };
    Ok(op.map("y", x.elem, &x.shape, |index| {
        let (row, column) = (&index[x.rank() - 2], &index[x.rank() - 1]);
        format!("if {column} - {row} {sign} {diagonal} {{ {} }} else {{ {} }}", x.at(index), zero(x.elem))
    }))
}

/// The input, its four extents, and the side of a block.
fn blocked(op: &Op) -> Result<(Value, [Size; 4], i64)> {
    let x = op.input(0)?;
    let Ok(extents) = x.shape.clone().try_into() else {
        refuse!("its input is {}, but needs 4 axes", x.type_name())
    };
    Ok((x, extents, op.count("blocksize", None)?))
}

pub fn depth_to_space(op: &Op) -> Result<Value> {
    let (x, [batch, channels, rows, columns], side) = blocked(op)?;
    let depth = op.quotient(&channels, side * side, "the channels")?;
    let is_depth_last = op.choice("mode", &["DCR", "CRD"])? == "DCR";
    Ok(op.map("y", x.elem, &[batch, depth.clone(), rows * side, columns * side], |index| {
        let (c, i, j) = (&index[1], &index[2], &index[3]);
        let block = format!("{i} % {side} * {side} + {j} % {side}");
        let channel = match is_depth_last {
            true => format!("({block}) * {} + {c}", depth.tight()),
            false => format!("{c} * {} + {block}", side * side),
        };
        x.within(&[index[0].clone(), channel, format!("{i} / {side}"), format!("{j} / {side}")], [])
    }))
}

pub fn space_to_depth(op: &Op) -> Result<Value> {
    let (x, [batch, channels, rows, columns], side) = blocked(op)?;
    let (rows, columns) =
        (op.quotient(&rows, side, "the rows")?, op.quotient(&columns, side, "the columns")?);
    Ok(op.map("y", x.elem, &[batch, &channels * (side * side), rows, columns], |index| {
        let (c, depth) = (&index[1], channels.tight());
        let row = format!("{} * {side} + {c} / {depth} / {side}", index[2]);
        let column = format!("{} * {side} + {c} / {depth} % {side}", index[3]);
        x.within(&[index[0].clone(), format!("{c} % {depth}"), row, column], [])
    }))
}
