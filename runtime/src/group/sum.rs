//! Adds tensors element by element, in order.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{bf16, f16};
use tegula_plan::Elem;

/// The elements of a partial sum that stay in the first cache.
const BLOCK: usize = 1024;

/// Each term is as long as `to`, and all are aligned for `elem`. There is at least one.
pub fn sum<'a>(elem: Elem, to: &mut [u8], terms: impl ExactSizeIterator<Item = &'a [u8]> + Clone) {
    if to.is_empty() || terms.len() == 1 {
        return terms.take(1).for_each(|only| to.copy_from_slice(only));
    }
    match elem {
        Elem::F32 => in_place(to, terms, |a: f32, b| a + b),
        Elem::F64 => in_place(to, terms, |a: f64, b| a + b),
        Elem::F16 => widened(to, terms, f16::to_f32, f16::from_f32),
        Elem::Bf16 => widened(to, terms, bf16::to_f32, bf16::from_f32),
        Elem::I64 => in_place(to, terms, u64::wrapping_add),
        Elem::I32 | Elem::U32 => in_place(to, terms, u32::wrapping_add),
        Elem::I16 | Elem::U16 => in_place(to, terms, u16::wrapping_add),
        Elem::I8 | Elem::U8 | Elem::Bool => in_place(to, terms, u8::wrapping_add),
        _ => unreachable!("a new element type needs its sum"),
    }
}

fn in_place<'a, T: Pod>(to: &mut [u8], terms: impl Iterator<Item = &'a [u8]>, add: impl Fn(T, T) -> T) {
    let (to, mut terms) = (cast_slice_mut::<u8, T>(to), terms.map(cast_slice::<u8, T>));
    let (first, second) = terms.next().zip(terms.next()).expect("there are two terms or more");
    to.iter_mut().zip(first).zip(second).for_each(|((to, &a), &b)| *to = add(a, b));
    terms.for_each(|term| to.iter_mut().zip(term).for_each(|(to, &b)| *to = add(*to, b)));
}

/// Adds in `f32`, and rounds once.
fn widened<'a, T: Pod>(
    to: &mut [u8],
    terms: impl Iterator<Item = &'a [u8]> + Clone,
    widen: impl Fn(T) -> f32,
    narrow: impl Fn(f32) -> T,
) {
    for (block, to) in cast_slice_mut::<u8, T>(to).chunks_mut(BLOCK).enumerate() {
        let mut totals = [-0.0f32; BLOCK];
        for term in terms.clone().map(cast_slice::<u8, T>) {
            totals.iter_mut().zip(&term[block * BLOCK..]).for_each(|(total, &b)| *total += widen(b));
        }
        to.iter_mut().zip(totals).for_each(|(to, total)| *to = narrow(total));
    }
}
