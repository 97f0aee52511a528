//! Convolution and its transpose, over any number of axes.

use super::window::{self, Window};
use crate::Elem;
use crate::op::{Op, Result};
use crate::size::Size;
use crate::value::{Value, affine};

/// The input, the filters and the number of groups.
fn operands(op: &Op) -> Result<(Value, Value, i64)> {
    let x = op.typed(0, Elem::is_float).and_then(|_| op.ranked(0, 3))?;
    Ok((x.clone(), op.input_like(1, &x)?, op.count("group", Some(1))?))
}

fn with_bias(op: &Op, y: Value) -> Result<Value> {
    let Some(bias) = op.optional_like(2, &y)? else { return Ok(y) };
    op.shaped(&bias, &y.shape[1..2], "the bias")?;
    Ok(op.map("biased", y.elem, &y.shape, |index| format!("{} + {}", y.at(index), bias.at(&index[1..2]))))
}

/// The input channel that output channel `m` reads as its `k`-th, where a group has `inputs` and `outputs`.
fn channel(m: &str, k: &str, groups: i64, inputs: &Size, outputs: &Size) -> String {
    match groups {
        1 => k.to_owned(),
        _ if inputs.is(1) && outputs.is(1) => m.to_owned(),
        _ => format!("{m} / {} * {} + {k}", outputs.tight(), inputs.tight()),
    }
}

pub fn forward(op: &Op) -> Result<Value> {
    let (x, w, groups) = operands(op)?;
    let (windows, places) = Window::sliding(op, &x, Some(&w), false)?;
    op.equal(&x.shape[1], &(&w.shape[1] * groups), "the channels of its input and of its filters")?;
    let outputs = op.quotient(&w.shape[0], groups, "its filters")?;
    op.comparable(&(&outputs * groups), &w.shape[0])?;
    let shape = [&x.shape[..1], &w.shape[..1], &places].concat();
    let y = match Window::uniform(&windows, false).filter(|_| windows.len() <= 2) {
        Some((Window { stride, dilation, .. }, padding)) => op.whole(
            "y",
            x.elem,
            &shape,
            format!("conv{}d({x}, {w}, {stride}, {padding}, {dilation})", windows.len()),
        ),
        None => op.map("y", x.elem, &shape, |index| {
            op.reduce("sum", index.len(), &w.shape[1..], |k| {
                let front = vec![index[0].clone(), channel(&index[1], &k[0], groups, &w.shape[1], &outputs)];
                let source = [front, window::reads(&windows, &index[2..], &k[1..])].concat();
                format!("{} * {}", x.read("zero", &source), w.at(&[&index[1..2], k].concat()))
            })
        }),
    };
    with_bias(op, y)
}

pub fn transposed(op: &Op) -> Result<Value> {
    let (x, w, groups) = operands(op)?;
    let mut windows = Window::stated(op, &x, Some(&w))?;
    op.equal(&x.shape[1], &w.shape[0], "the channels of its input and of its filters")?;
    let (axes, inputs, outputs) =
        (windows.len(), op.quotient(&w.shape[0], groups, "its filters")?, &w.shape[1]);
    op.comparable(&(&inputs * groups), &w.shape[0])?;
    let extra = window::numbers(op, "output_padding", axes, 0)?;
    // Some exporters put the batch and the channels before the extents.
    let asked = op.ints("output_shape")?.filter(|asked| !asked.is_empty());
    let asked = asked.as_deref().map(|asked| &asked[if asked.len() == axes + 2 { 2 } else { 0 }..]);
    asked.iter().try_for_each(|asked| op.counted(asked, axes, "output_shape"))?;

    let mut shape = vec![x.shape[0].clone(), outputs * groups];
    for (axis, (window, extent)) in windows.iter_mut().zip(&x.shape[2..]).enumerate() {
        let full = (extent - 1) * window.stride + window.span() + extra[axis];
        let same = window::auto_pad(op)?.starts_with("SAME").then(|| extent * window.stride);
        let wanted = asked.map(|asked| Size::from(asked[axis])).or(same);
        wanted.iter().try_for_each(|wanted| window.share(op, &full - wanted))?;
        let own = wanted.unwrap_or_else(|| full - &window.front - &window.back);
        shape.push(if own.fixed().is_some() { own } else { own.extent() });
    }
    let is_plain = axes == 2 && extra[0] == extra[1] && asked.is_none() && window::auto_pad(op)? == "NOTSET";
    let y = match Window::uniform(&windows, false).filter(|_| is_plain) {
        Some((Window { stride, dilation, .. }, padding)) => {
            let call = format!(
                "conv_transpose2d({x}, {w}, {stride}, {padding}, {dilation}, {}, {groups})",
                extra[0]
            );
            op.whole("y", x.elem, &shape, call)
        }
        None => op.map("y", x.elem, &shape, |index| {
            // Without dilation, every `stride`-th tap meets an input, and only those are visited.
            let visited =
                |own: &Window| Size::from(own.taps).div_ceil(if own.dilation == 1 { own.stride } else { 1 });
            let inner: Vec<Size> = [inputs.clone()].into_iter().chain(windows.iter().map(visited)).collect();
            op.reduce("sum", index.len(), &inner, |k| {
                let from = channel(&index[1], &k[0], groups, &inputs, outputs);
                let own = if groups == 1 {
                    index[1].clone()
                } else {
                    format!("{} % {}", index[1], outputs.tight())
                };
                let (mut source, mut tap, mut tests) =
                    (vec![index[0].clone(), from.clone()], vec![from, own], Vec::new());
                for ((Window { stride, dilation, front, .. }, i), u) in
                    windows.iter().zip(&index[2..]).zip(&k[1..])
                {
                    let at = affine(1, i, front);
                    if *dilation == 1 {
                        source.push(format!("({at}) / {stride} - {u}"));
                        tap.push(format!("({at}) % {stride} + {stride} * {u}"));
                    } else {
                        source.push(format!("({at} - {dilation} * {u}) / {stride}"));
                        tap.push(u.clone());
                        tests.extend(
                            (*stride > 1).then(|| format!("({at} - {dilation} * {u}) % {stride} == 0")),
                        );
                    }
                }
                let term = format!("{} * {}", x.read("zero", &source), w.read("zero", &tap));
                if tests.is_empty() {
                    term
                } else {
                    format!("if {} {{ {term} }} else {{ 0 }}", tests.join(" && "))
                }
            })
        }),
    };
    with_bias(op, y)
}
