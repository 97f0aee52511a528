//! Reductions, running sums and ranking.

use super::arithmetic::{divided, fold};
use super::layout::{Cut, cut, uncut};
use crate::Elem;
use crate::op::{Op, Result};
use crate::size::Size;
use crate::value::{Number, Value, affine, joined, with};

/// A reduction of a tensor of some shape over some of its axes.
pub struct Over {
    axes: Vec<usize>,
    keeps_axes: bool,
    extents: Vec<Size>,
    /// The result's.
    pub shape: Vec<Size>,
}

impl Over {
    pub fn new(shape: &[Size], axes: impl IntoIterator<Item = usize>, keeps_axes: bool) -> Over {
        let mut axes: Vec<usize> = axes.into_iter().collect();
        axes.sort();
        let result = shape.iter().enumerate().filter_map(|(axis, extent)| match axes.contains(&axis) {
            true => keeps_axes.then(|| 1.into()),
            false => Some(extent.clone()),
        });
        let extents = axes.iter().map(|&axis| shape[axis].clone()).collect();
        Over { shape: result.collect(), extents, axes, keeps_axes }
    }

    /// The expression for the result's element at `index`. `term` is given a position in the input.
    pub fn at(
        &self,
        op: &Op,
        reducer: &str,
        index: &[String],
        term: impl FnOnce(&[String]) -> String,
    ) -> String {
        op.reduce(reducer, index.len(), &self.extents, |inner| {
            let mut source = index.to_vec();
            for (&axis, binder) in self.axes.iter().zip(inner) {
                source.splice(axis..axis + usize::from(self.keeps_axes), [binder.clone()]);
            }
            term(&source)
        })
    }

    pub fn mean(
        &self,
        op: &Op,
        elem: Elem,
        index: &[String],
        term: impl FnOnce(&[String]) -> String,
    ) -> String {
        let count = Size::product(&self.extents);
        let count = if count.fixed().is_some() { count.to_string() } else { format!("{elem}({count})") };
        divided(elem, &self.at(op, "sum", index, term), &count)
    }
}

pub fn reduce(op: &Op) -> Result<Value> {
    let kind = op.kind().trim_start_matches("Reduce");
    let given = op.typed(0, |elem| elem.is_number() || matches!(kind, "Max" | "Min"))?;
    let axes = match (op.ints_from("axes", 1)?.unwrap_or_default(), op.flag("noop_with_empty_axes", false)?) {
        (axes, false) if axes.is_empty() => (0..given.rank()).collect(),
        (axes, _) => op.axes(&axes, given.rank())?,
    };
    let over = Over::new(&given.shape, axes, op.flag("keepdims", true)?);
    if let Some(known) = folded(op, kind, &given, &over) {
        return Ok(known);
    }
    let needs_floats = matches!(kind, "L2" | "LogSum" | "LogSumExp") && given.elem.is_int();
    let x = if needs_floats { op.cast(&given, Elem::F64) } else { given.clone() };
    let peak = (kind == "LogSumExp").then(|| {
        let peak = op.map("peak", x.elem, &over.shape, |index| over.at(op, "max", index, |at| x.at(at)));
        op.like("offset", &peak, format!("if abs({peak}) < INF {{ {peak} }} else {{ 0 }}"))
    });
    let y = op.map("y", x.elem, &over.shape, |index| {
        let of = |reducer, term: &dyn Fn(String) -> String| over.at(op, reducer, index, |at| term(x.at(at)));
        let squares = || of("sum", &|x| format!("{x} * {x}"));
        match (kind, &peak) {
            (_, Some(peak)) => format!(
                "log({}) + {}",
                of("sum", &|x| format!("exp({x} - {})", peak.at(index))),
                peak.at(index)
            ),
            ("Max", _) if x.elem == Elem::Bool => of("any", &|x| x),
            ("Min", _) if x.elem == Elem::Bool => of("all", &|x| x),
            ("Mean", _) => over.mean(op, x.elem, index, |at| x.at(at)),
            ("L1", _) => of("sum", &|x| format!("abs({x})")),
            ("L2", _) => format!("sqrt({})", squares()),
            ("LogSum", _) => format!("log({})", of("sum", &|x| x)),
            ("SumSquare", _) => squares(),
            _ => of(&kind.to_lowercase(), &|x| x),
        }
    });
    Ok(op.cast(&y, given.elem))
}

/// The reduction of all of a known list of integers.
fn folded(op: &Op, kind: &str, x: &Value, over: &Over) -> Option<Value> {
    let known = x.known.as_deref().filter(|_| x.elem.is_int() && Size::product(&over.shape).is(1))?;
    let operation = [("Sum", "Add"), ("Prod", "Mul"), ("Max", "Max"), ("Min", "Min")];
    let (_, operation) = operation.into_iter().find(|pair| pair.0 == kind)?;
    let (first, rest) = known.split_first()?;
    let total: Number =
        rest.iter().try_fold(first.clone(), |total, next| fold(operation, x.elem, total, next.clone()))?;
    op.listed(x.elem, &over.shape, &[total])
}

pub fn position(op: &Op) -> Result<Value> {
    let x = op.typed(0, Elem::is_number)?;
    let axis = op.axis(op.int("axis", 0)?, x.rank())?;
    let over = Over::new(&x.shape, [axis], op.flag("keepdims", true)?);
    if x.shape[axis].is(0) && !Size::product(&over.shape).is(0) {
        refuse!("its axis is empty");
    }
    let (reducer, last) = (op.kind().to_lowercase(), &x.shape[axis] - 1);
    let prefers_last = op.flag("select_last_index", false)?;
    Ok(op.map("y", Elem::I64, &over.shape, |index| {
        let reversed = |at: &[String]| x.at(&with(at, axis, affine(-1, &at[axis], &last)));
        match prefers_last {
            true => format!("i64({last} - {})", over.at(op, &reducer, index, reversed)),
            false => format!("i64({})", over.at(op, &reducer, index, |at| x.at(at))),
        }
    }))
}

pub fn running_sum(op: &Op) -> Result<Value> {
    op.typed(0, Elem::is_number)?;
    let (x, axis) = (op.ranked(0, 1)?, op.scalar(&op.typed(1, Elem::is_int)?, "the axis")?);
    let (is_exclusive, is_reversed) = (op.flag("exclusive", false)?, op.flag("reverse", false)?);
    let along = |axis: usize| {
        if axis + 1 == x.rank() && !is_exclusive && !is_reversed {
            return op.like("y", &x, format!("cumsum({x})"));
        }
        let (total, direction) = (op.name("total"), if is_reversed { "rev " } else { "" });
        op.map("y", x.elem, &x.shape, |index| {
            let before = affine(1, &index[axis], &if is_reversed { 1 } else { -1 }.into());
            let term = if is_exclusive { x.read("zero", &with(index, axis, before)) } else { x.at(index) };
            format!("scan[{direction}{}]({total} = 0; {total} + {term})", index[axis])
        })
    };
    if let Some(axis) = axis.only().and_then(Number::int) {
        return Ok(along(op.axis(axis, x.rank())?));
    }
    // The axis decides no shape, so each run may choose it.
    op.assert_each(&[], "there is no such axis", |_| format!("is_index({axis}, {})", x.rank()));
    let earlier = (0..x.rank() - 1)
        .map(|k| format!("if from_end({axis}, {}) == {k} {{ {} }} else ", x.rank(), along(k)));
    let (earlier, last) = (joined(earlier, ""), along(x.rank() - 1));
    Ok(if earlier.is_empty() { last } else { op.like("chosen", &x, format!("{earlier}{{ {last} }}")) })
}

pub fn top_k(op: &Op) -> Result<Vec<Value>> {
    /// Beyond this many, sorting takes fewer passes than picking.
    const MOST_PICKED: i64 = 16;
    let x = op.typed(0, Elem::is_number)?;
    let (axis, wants_largest) = (op.axis(op.int("axis", -1)?, x.rank())?, op.flag("largest", true)?);
    op.ignore("sorted");
    let count = match op.maybe_int("k")? {
        Some(count) => Size::from(count),
        None => op.scalar(&op.input(1)?, "K").and_then(|_| op.sizes(1))?.remove(0),
    };
    op.natural(&count, "K is negative")?;
    op.at_most(&count, &x.shape[axis], "K exceeds its axis")?;
    let order = op.along_last(&x, axis, |rows| {
        let last = rows.rank() - 1;
        let picks = count.fixed().is_some_and(|count| (1..=MOST_PICKED).contains(&count));
        // `top_k` starts from the largest, and `argsort` from the smallest.
        let flip = if picks == wants_largest {
            ""
        } else if x.elem.is_float() {
            "-"
        } else {
            "!"
        };
        if picks {
            let order = Value::named(op.name("order"), Elem::I32, with(&rows.shape, last, &count));
            op.statement(&[&order], format!("let (_, {order}) = top_k({flip}{rows}, {count});"));
            return order;
        }
        let order = op.whole("order", Elem::I32, &rows.shape, format!("argsort({flip}{rows})"));
        cut(op, &order, &with(&uncut(&order), last, Cut { start: 0.into(), step: 1, count: count.clone() }))
    });
    let values = op.map("values", x.elem, &order.shape, |at| x.read("zero", &with(at, axis, order.at(at))));
    Ok(vec![values, op.cast(&order, Elem::I64)])
}
