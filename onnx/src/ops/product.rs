//! Products of matrices, and Einstein sums.

use indexmap::IndexMap;

use crate::Elem;
use crate::names::quoted;
use crate::op::{Op, Result};
use crate::size::Size;
use crate::value::{Number, Value, joined, real};

const INNER: &str = "the summed axes of its two sides";

pub fn matmul(op: &Op) -> Result<Value> {
    op.typed(0, Elem::is_number)?;
    let a = op.ranked(0, 1)?;
    let b = op.ranked(1, 1).and_then(|_| op.input_like(1, &a))?;
    // A vector has no rows, or no columns, and neither has the result.
    let ((a_batch, a_own), (b_batch, b_own)) =
        (a.shape.split_at(a.rank().saturating_sub(2)), b.shape.split_at(b.rank().saturating_sub(2)));
    let ((rows, a_inner), (b_inner, columns)) = (a_own.split_at(a_own.len() - 1), b_own.split_at(1));
    let inner = op.equal(&a_inner[0], &b_inner[0], INNER)?;
    let batch = op.broadcast(a_batch, b_batch)?;
    let shape = [&batch, rows, columns].concat();
    let maps = [a_batch, b_batch].iter().all(|own| own.is_empty() || *own == batch);
    if maps && a.rank() > 1 && b.rank() > 1 && a_inner == b_inner {
        return Ok(op.whole("y", a.elem, &shape, format!("matmul({a}, {b})")));
    }
    Ok(op.map("y", a.elem, &shape, |index| {
        let (outer, own) = index.split_at(batch.len());
        let (row, column) = own.split_at(rows.len());
        op.reduce("sum", index.len(), &[inner], |k| {
            let (left, right) = ([outer, row, k].concat(), [outer, k, column].concat());
            format!(
                "{} * {}",
                a.within(&a.aligned(&left, "0".into()), []),
                b.within(&b.aligned(&right, "0".into()), [])
            )
        })
    }))
}

pub fn gemm(op: &Op) -> Result<Value> {
    let a = op.typed(0, Elem::is_number)?;
    let (b, c) = (op.input_like(1, &a)?, op.optional_like(2, &a)?);
    if a.rank() != 2 || b.rank() != 2 {
        refuse!("it needs two matrices, not {} and {}", a.type_name(), b.type_name());
    }
    let [turn_a, turn_b] = [op.flag("transA", false)?, op.flag("transB", false)?].map(usize::from);
    let (alpha, beta) = (op.float("alpha", 1.0)?, op.float("beta", 1.0)?);
    if a.elem.is_int() && [alpha, beta].iter().any(|&factor| a.elem.wrap(factor as i64) as f64 != factor) {
        refuse!("`alpha` and `beta` should be values of {}", a.elem);
    }
    let inner = op.equal(&a.shape[1 - turn_a], &b.shape[turn_b], INNER)?;
    let shape = [a.shape[turn_a].clone(), b.shape[1 - turn_b].clone()];
    c.iter().try_for_each(|c| op.fits(c, &shape, "the addend"))?;
    let c = c.filter(|_| beta != 0.0).map(|c| op.conformed(&c, &shape));
    let is_dense = (turn_a, turn_b, alpha, beta) == (0, 1, 1.0, 1.0) && a.shape[1] == b.shape[1];
    if let Some(bias) = c.as_ref().filter(|c| is_dense && c.shape == shape[1..]) {
        return Ok(op.whole("y", a.elem, &shape, format!("dense({a}, {b}, {bias})")));
    }
    let times = |factor: f64| match factor {
        1.0 => String::new(),
        _ if a.elem.is_int() => format!("{} * ", Number::from(factor as i64).literal(a.elem)),
        _ => format!("{} * ", real(factor, a.elem)),
    };
    Ok(op.map("y", a.elem, &shape, |index| {
        let product = op.reduce("sum", 2, &[inner], |k| {
            let [mut left, mut right] =
                [[&index[0], &k[0]], [&k[0], &index[1]]].map(|pair| pair.map(String::clone));
            left.rotate_left(turn_a);
            right.rotate_left(turn_b);
            format!("{} * {}", a.within(&left, []), b.within(&right, []))
        });
        let addend = c.map(|c| format!(" + {}{}", times(beta), c.at_broadcast(index)));
        format!("{}{product}{}", times(alpha), addend.unwrap_or_default())
    }))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Label {
    /// An axis under the ellipsis, by its place counted back from the last, which is -1.
    Unnamed(isize),
    Letter(char),
}

/// The labels of a term. `unnamed` gives the number of axes under an ellipsis from the number of letters.
fn labels(term: &str, unnamed: impl FnOnce(usize) -> usize) -> Option<Vec<Label>> {
    let letters = |text: &str| -> Option<Vec<Label>> {
        text.chars().map(|c| c.is_ascii_alphabetic().then_some(Label::Letter(c))).collect()
    };
    let Some((before, after)) = term.split_once("...") else { return letters(term) };
    let (before, after) = (letters(before)?, letters(after)?);
    let hidden = (-(unnamed(before.len() + after.len()) as isize)..0).map(Label::Unnamed);
    Some([before, hidden.collect(), after].concat())
}

pub fn einsum(op: &Op) -> Result<Value> {
    let (elem, operands) = (op.typed(0, Elem::is_number)?.elem, op.variadic()?);
    let equation = op.required("equation", op.text("equation")?)?.replace(' ', "");
    let misfit = || format!("the equation {} does not fit its inputs", quoted(&equation));
    let (left, right) =
        equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    if left.split(',').count() != operands.len() {
        return Err(misfit().into());
    }
    let (mut terms, mut extents) = (Vec::new(), IndexMap::<Label, Size>::new());
    for (term, operand) in left.split(',').zip(&operands) {
        let own = labels(term, |letters| operand.rank().saturating_sub(letters));
        let own = own.filter(|own| own.len() == operand.rank()).ok_or_else(misfit)?;
        for (&label, extent) in own.iter().zip(&operand.shape) {
            let shared = extents.entry(label).or_insert_with(|| 1.into());
            *shared = op.broadcast(std::slice::from_ref(shared), std::slice::from_ref(extent))?.remove(0);
        }
        terms.push(own);
    }
    let is_unnamed = |label: &Label| matches!(label, Label::Unnamed(_));
    let kept = match right {
        Some(right) => {
            labels(right, |_| extents.keys().filter(|label| is_unnamed(label)).count()).ok_or_else(misfit)?
        }
        None => {
            let uses = |label: &Label| terms.iter().flatten().filter(|own| *own == label).count();
            let mut kept: Vec<Label> =
                extents.keys().copied().filter(|label| is_unnamed(label) || uses(label) == 1).collect();
            kept.sort();
            kept
        }
    };
    let shape = kept
        .iter()
        .map(|label| extents.shift_remove(label))
        .collect::<Option<Vec<_>>>()
        .ok_or_else(misfit)?;
    let (summed, inner): (Vec<Label>, Vec<Size>) = extents.into_iter().unzip();
    Ok(op.map("y", elem, &shape, |index| {
        op.reduce("sum", index.len(), &inner, |k| {
            let binders: IndexMap<&Label, &String> =
                kept.iter().zip(index).chain(summed.iter().zip(k)).collect();
            let factors = operands.iter().zip(&terms).map(|(operand, term)| {
                let at: Vec<String> = term.iter().map(|label| binders[label].clone()).collect();
                operand.within(&operand.aligned(&at, "0".into()), &inner)
            });
            joined(factors, " * ")
        })
    }))
}
