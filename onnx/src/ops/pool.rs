//! Pooling, over any number of axes.

use super::reduce::Over;
use super::window::{self, Window};
use crate::Elem;
use crate::op::{Op, Result};
use crate::size::Size;
use crate::value::{Number, Value, real};

struct Pool {
    x: Value,
    windows: Vec<Window>,
    /// The result's.
    shape: Vec<Size>,
    rounds_up: bool,
}

impl Pool {
    fn of(op: &Op, accepts: fn(Elem) -> bool) -> Result<Pool> {
        let (x, rounds_up) =
            (op.typed(0, accepts).and_then(|_| op.ranked(0, 3))?, op.flag("ceil_mode", false)?);
        let (windows, places) = Window::sliding(op, &x, None, rounds_up)?;
        Ok(Pool { shape: [&x.shape[..2], &places].concat(), x, windows, rounds_up })
    }

    /// A call of a task of `std.nn`, if the windows are of the kind that it has.
    fn call(&self, op: &Op, task: &str) -> Option<Value> {
        let (Window { taps, stride, dilation, .. }, padding) = Window::uniform(&self.windows, true)?;
        let call = format!("{task}({}, {taps}, {stride}, {padding})", self.x);
        let is_plain = self.windows.len() == 2 && *dilation == 1 && padding < *taps && !self.rounds_up;
        is_plain.then(|| op.whole("y", self.x.elem, &self.shape, call))
    }

    fn read(&self, mode: &str, index: &[String], taps: &[String]) -> String {
        self.x.read(mode, &[&index[..2], &window::reads(&self.windows, &index[2..], taps)].concat())
    }

    /// The tests that some taps must pass to be outside the padding.
    fn tests(&self, index: &[String], taps: &[String]) -> Vec<String> {
        let axis = |(at, window): (usize, &Window)| {
            window.tests(&index[2 + at], &taps[at], &self.shape[2 + at], &0.into(), &self.x.shape[2 + at])
        };
        self.windows.iter().enumerate().flat_map(axis).collect()
    }
}

pub fn maximum(op: &Op) -> Result<Vec<Value>> {
    let (pool, by_columns) = (Pool::of(op, Elem::is_number)?, op.flag("storage_order", false)?);
    let elem = pool.x.elem;
    let lowest = if elem.is_float() {
        real(f64::NEG_INFINITY, elem)
    } else {
        Number::from(elem.lowest()).literal(elem)
    };
    let element = |index: &[String]| {
        op.reduce("max", index.len(), &window::taps(&pool.windows), |taps| {
            // Where a window has no gaps and reaches the input, the edge that stands for the padding is in it.
            let has_edge =
                |own: &Window| own.dilation == 1 && own.front.range().1.max(own.back.range().1) < own.taps;
            match pool.tests(index, taps) {
                tests if tests.is_empty() || pool.windows.iter().all(has_edge) => {
                    pool.read("clamp", index, taps)
                }
                tests => format!(
                    "if {} {{ {} }} else {{ {lowest} }}",
                    tests.join(" && "),
                    pool.read("zero", index, taps)
                ),
            }
        })
    };
    let y = pool.call(op, "max_pool2d").unwrap_or_else(|| op.map("y", elem, &pool.shape, element));
    let positions = op.wants(1).then(|| positions(op, &pool, &y, by_columns));
    Ok([y].into_iter().chain(positions).collect())
}

/// Where in the whole input each window first has its maximum.
fn positions(op: &Op, pool: &Pool, y: &Value, by_columns: bool) -> Value {
    let extents = window::taps(&pool.windows);
    let taps_of = |number: &str| -> Vec<String> {
        let tap = |at: usize| format!("({number} / {} % {})", Size::product(&extents[at + 1..]), extents[at]);
        (0..extents.len()).map(tap).collect()
    };
    let best = op.map("tap", Elem::I32, &y.shape, |index| {
        op.reduce("argmax", index.len(), &[Size::product(&extents)], |number| {
            let taps = taps_of(&number[0]);
            let is_best = format!("!({} < {})", pool.read("zero", index, &taps), y.at(index));
            format!("i32({})", [pool.tests(index, &taps), vec![is_best]].concat().join(" && "))
        })
    });
    op.map("positions", Elem::I64, &y.shape, |index| {
        let source =
            [&index[..2], &window::reads(&pool.windows, &index[2..], &taps_of(&best.at(index)))].concat();
        let mut axes: Vec<_> = source.iter().zip(&pool.x.shape).collect();
        if by_columns {
            axes[2..].reverse();
        }
        let nested =
            |outer, (at, extent): &(&String, &Size)| format!("({outer}) * i64({extent}) + i64({at})");
        axes[1..].iter().fold(format!("i64({})", source[0]), nested)
    })
}

pub fn average(op: &Op) -> Result<Value> {
    let (pool, counts_padding) = (Pool::of(op, Elem::is_float)?, op.flag("count_include_pad", false)?);
    let is_padded = pool.windows.iter().any(|own| !own.front.is(0) || !own.back.is(0));
    if let Some(y) = (counts_padding || !is_padded).then(|| pool.call(op, "average_pool2d")).flatten() {
        return Ok(y);
    }
    // The taps that count are the product of those on each axis.
    let counts = pool.windows.iter().enumerate().map(|(at, window)| {
        let (places, extent) = (&pool.shape[2 + at], &pool.x.shape[2 + at]);
        let (start, end) = if counts_padding {
            (&window.front * -1, extent + &window.back)
        } else {
            (0.into(), extent.clone())
        };
        if window.tests("i", "j", places, &start, &end).is_empty() {
            return Value::scalar(window.taps.into(), Elem::I32);
        }
        op.map("count", Elem::I32, std::slice::from_ref(places), |i| {
            op.reduce("sum", 1, &[window.taps.into()], |tap| {
                format!("i32({})", window.tests(&i[0], &tap[0], places, &start, &end).join(" && "))
            })
        })
    });
    let counts: Vec<Value> = counts.collect();
    Ok(op.map("y", pool.x.elem, &pool.shape, |index| {
        let total = op
            .reduce("sum", index.len(), &window::taps(&pool.windows), |taps| pool.read("zero", index, taps));
        let factors = counts
            .iter()
            .zip(&index[2..])
            .map(|(count, i)| count.at(&std::slice::from_ref(i)[..count.rank()]));
        format!("{total} / {}({})", pool.x.elem, factors.collect::<Vec<_>>().join(" * "))
    }))
}

pub fn global(op: &Op) -> Result<Value> {
    let x = op.typed(0, Elem::is_float).and_then(|_| op.ranked(0, 2))?;
    let over = Over::new(&x.shape, 2..x.rank(), true);
    Ok(match op.kind() {
        "GlobalMaxPool" => op.map("y", x.elem, &over.shape, |index| over.at(op, "max", index, |at| x.at(at))),
        _ if x.rank() == 4 => op.reshape(
            &op.whole("mean", x.elem, &x.shape[..2], format!("global_average_pool2d({x})")),
            &over.shape,
        ),
        _ => op.map("y", x.elem, &over.shape, |index| over.mean(op, x.elem, index, |at| x.at(at))),
    })
}
