//! How the window of a convolution or a pool moves along each spatial axis.

use crate::limits::MOST_EXTENT;
use crate::op::{Op, Result};
use crate::size::Size;
use crate::value::Value;

#[derive(Clone, PartialEq)]
pub struct Window {
    pub taps: i64,
    pub stride: i64,
    pub dilation: i64,
    /// The padding on each side.
    pub front: Size,
    pub back: Size,
}

/// A list that has `count` numbers from `lowest` up, all of which are `lowest` if it is absent.
pub fn numbers(op: &Op, name: &'static str, count: usize, lowest: i64) -> Result<Vec<i64>> {
    let numbers = op.ints(name)?.filter(|numbers| !numbers.is_empty()).unwrap_or_else(|| vec![lowest; count]);
    op.counted(&numbers, count, name)?;
    match numbers.iter().find(|number| !(lowest..=MOST_EXTENT).contains(number)) {
        Some(number) => refuse!("`{name}` cannot hold {number}"),
        None => Ok(numbers),
    }
}

pub fn auto_pad(op: &Op) -> Result<&'static str> {
    op.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
}

impl Window {
    /// The windows that the attributes state, over the axes of `x` after its first two. `filters` gives their
    /// size, if there are any.
    pub fn stated(op: &Op, x: &Value, filters: Option<&Value>) -> Result<Vec<Window>> {
        let axes = x.rank() - 2;
        let taps = match filters {
            Some(filters) if filters.rank() != x.rank() => {
                refuse!("its input is {}, so its filters cannot be {}", x.type_name(), filters.type_name())
            }
            Some(filters) => {
                filters.shape[2..].iter().map(|extent| op.fixed(extent)).collect::<Result<_>>()?
            }
            None => op.required("kernel_shape", op.ints("kernel_shape")?)?,
        };
        if taps.contains(&0)
            || op.ints("kernel_shape")?.is_some() && numbers(op, "kernel_shape", axes, 1)? != taps
        {
            refuse!("its kernel's shape is empty, or is not that of its filters");
        }
        op.counted(&taps, axes, "kernel_shape")?;
        let (strides, dilations) = (numbers(op, "strides", axes, 1)?, numbers(op, "dilations", axes, 1)?);
        let (pads, is_stated) = (numbers(op, "pads", 2 * axes, 0)?, auto_pad(op)? == "NOTSET");
        let window = |axis: usize| {
            let [front, back] =
                [axis, axes + axis].map(|at| Size::from(if is_stated { pads[at] } else { 0 }));
            Window { taps: taps[axis], stride: strides[axis], dilation: dilations[axis], front, back }
        };
        Ok((0..axes).map(window).collect())
    }

    /// The same with any automatic padding, and the number of places that each takes.
    pub fn sliding(
        op: &Op,
        x: &Value,
        filters: Option<&Value>,
        rounds_up: bool,
    ) -> Result<(Vec<Window>, Vec<Size>)> {
        let (mut windows, mut places) = (Window::stated(op, x, filters)?, Vec::new());
        for (window, extent) in windows.iter_mut().zip(&x.shape[2..]) {
            let stride = window.stride;
            if auto_pad(op)?.starts_with("SAME") {
                places.push(extent.div_ceil(stride));
                window.share(op, (extent.div_ceil(stride) - 1) * stride + window.span() - extent)?;
                continue;
            }
            let room = extent + &window.front + &window.back - window.span();
            let count = match rounds_up {
                // No window starts in the padding at the back.
                true => (room.div_ceil(stride) + 1).at_most((extent + &window.front).div_ceil(stride)),
                false => room / stride + 1,
            };
            if count.fixed().is_some_and(|count| count < 1) {
                refuse!("a window of {} does not fit an axis of {extent}", window.span());
            }
            places.push(count.extent());
        }
        Ok((windows, places))
    }

    pub fn span(&self) -> i64 {
        (self.taps - 1) * self.dilation + 1
    }

    /// Divides this much padding between the sides.
    pub fn share(&mut self, op: &Op, total: Size) -> Result<()> {
        let total = total.at_least(0);
        self.front = if auto_pad(op)? == "SAME_UPPER" { &total / 2 } else { total.div_ceil(2) };
        self.back = total - &self.front;
        Ok(())
    }

    /// The one window that all of these are, with its padding, if that is fixed and the same on every side.
    pub fn uniform(windows: &[Window], by_size_too: bool) -> Option<(&Window, i64)> {
        let first = &windows[0];
        let is_alike = |own: &Window| {
            *first == Window { taps: if by_size_too { own.taps } else { first.taps }, ..own.clone() }
        };
        first
            .front
            .fixed()
            .filter(|_| first.front == first.back && windows.iter().all(is_alike))
            .map(|pad| (first, pad))
    }

    /// The subscript of a tap, when the window is at a place.
    pub fn reads(&self, place: &str, tap: &str) -> String {
        (Size::dim(place) * self.stride + Size::dim(tap) * self.dilation - &self.front).to_string()
    }

    /// The tests that a tap must pass to be from `start` up to `end`, when the window takes `places` places.
    pub fn tests(&self, place: &str, tap: &str, places: &Size, start: &Size, end: &Size) -> Vec<String> {
        let reach = (places - 1) * self.stride + self.span() - &self.front;
        let at = self.reads(place, tap);
        let low = (!start.never_exceeds(&(&self.front * -1))).then(|| format!("{at} >= {start}"));
        low.into_iter().chain((!reach.never_exceeds(end)).then(|| format!("{at} < {end}"))).collect()
    }
}

/// The extents of the binders that run over some windows' taps.
pub fn taps(windows: &[Window]) -> Vec<Size> {
    windows.iter().map(|window| window.taps.into()).collect()
}

/// The subscripts that some windows read.
pub fn reads(windows: &[Window], places: &[String], taps: &[String]) -> Vec<String> {
    windows.iter().zip(places).zip(taps).map(|((window, place), tap)| window.reads(place, tap)).collect()
}
