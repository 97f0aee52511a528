//! A tensor's values for a terminal, laid out as NumPy would.

use tegula_data::{convert, type_name};
use tegula_ir::tensor::Tensor;

/// A larger tensor shows only the ends of each axis.
const MOST_IN_FULL: usize = 1000;
const SHOWN_AT_EACH_END: usize = 3;
const LINE_WIDTH: usize = 100;

pub fn summary(name: &str, tensor: &Tensor) -> String {
    let heading = format!("{name}: {}", type_name(tensor.elem, &tensor.shape));
    if tensor.shape.is_empty() {
        return format!("{heading} = {}\n", convert::text(tensor.get(0)));
    }
    if tensor.is_empty() {
        return format!("{heading}\n[]\n");
    }
    let mut layout = Layout { tensor, width: 0 };
    layout.width = layout.widest(0, 0);
    let mut text = format!("{heading}\n{}\n", layout.block(0, 0));
    if tensor.len() > MOST_IN_FULL {
        text += &statistics(tensor);
    }
    text
}

struct Layout<'a> {
    tensor: &'a Tensor,
    width: usize,
}

impl Layout<'_> {
    /// The row-major number of each part shown along an axis of the block `at`, and `None` for the gap.
    fn parts(&self, axis: usize, at: usize) -> Vec<Option<usize>> {
        let extent = self.tensor.shape[axis];
        let all = at * extent..(at + 1) * extent;
        if self.tensor.len() <= MOST_IN_FULL || extent <= 2 * SHOWN_AT_EACH_END {
            return all.map(Some).collect();
        }
        let (first, last) = (all.start..all.start + SHOWN_AT_EACH_END, all.end - SHOWN_AT_EACH_END..all.end);
        first.map(Some).chain([None]).chain(last.map(Some)).collect()
    }

    fn widest(&self, axis: usize, at: usize) -> usize {
        if axis == self.tensor.shape.len() {
            return convert::text(self.tensor.get(at)).len();
        }
        self.parts(axis, at).into_iter().flatten().map(|part| self.widest(axis + 1, part)).max().unwrap_or(0)
    }

    fn block(&self, axis: usize, at: usize) -> String {
        let inner_axes = self.tensor.shape.len() - axis;
        if inner_axes == 0 {
            return format!("{:>1$}", convert::text(self.tensor.get(at)), self.width);
        }
        let part = |part: Option<usize>| part.map_or("...".to_owned(), |part| self.block(axis + 1, part));
        let parts: Vec<String> = self.parts(axis, at).into_iter().map(part).collect();
        let per_line = if inner_axes == 1 { LINE_WIDTH / (self.width + 1) } else { 1 };
        let lines: Vec<String> = parts.chunks(per_line).map(|line| line.join(" ")).collect();
        let between = "\n".repeat((inner_axes - 1).max(1)) + &" ".repeat(axis + 1);
        format!("[{}]", lines.join(&between))
    }
}

fn statistics(tensor: &Tensor) -> String {
    let (mut least, mut most, mut total, mut nans) = (f64::INFINITY, f64::NEG_INFINITY, 0.0, 0);
    for value in tensor.iter().map(convert::number) {
        match value.is_nan() {
            true => nans += 1,
            false => (least, most, total) = (least.min(value), most.max(value), total + value),
        }
    }
    if nans == tensor.len() {
        return "every element is NaN\n".to_owned();
    }
    let mean = (total / (tensor.len() - nans) as f64) as f32;
    let show = |value: f64| match convert::is_real(tensor.elem) {
        true => convert::text(convert::real(tensor.elem, value)),
        false => value.to_string(),
    };
    let nans = if nans > 0 { format!(", without {nans} NaN") } else { String::new() };
    format!("min {}, mean {mean:?}, max {}{nans}\n", show(least), show(most))
}
