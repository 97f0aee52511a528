//! Tensors as C describes them.

use std::ffi::{c_char, c_void};
use std::ops::Range;

use tegula_runtime::{Elem, Input, Output};

use crate::status::{Failure, Result, array, text};

/// The most axes that a tensor has.
pub const TG_MAX_RANK: usize = 8;

/// The type of a tensor's elements. A `bool` is one byte.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum TgElem {
    F32 = 1,
    F64,
    F16,
    Bf16,
    I64,
    I32,
    U32,
    I16,
    U16,
    I8,
    U8,
    Bool,
}

/// In the order of [`TgElem`].
const ELEMS: [Elem; TgElem::Bool as usize] = {
    use Elem::*;
    [F32, F64, F16, Bf16, I64, I32, U32, I16, U16, I8, U8, Bool]
};

pub(crate) fn elem_code(elem: Elem) -> u32 {
    (TgElem::F32 as u32..).zip(ELEMS).find(|known| known.1 == elem).map_or(0, |known| known.0)
}

fn elem(code: u32) -> Result<Elem> {
    let found = ELEMS.get(code.wrapping_sub(TgElem::F32 as u32) as usize);
    found
        .copied()
        .ok_or_else(|| Failure::argument(format!("a tensor's `elem` is {code}, which is no TgElem")))
}

/// A row-major tensor to read. Fields that are not needed are left zero.
#[repr(C)]
pub struct TgInput {
    /// Which of the plan's inputs this is. If it is null, the position in the array says.
    pub name: *const c_char,
    /// A TgElem.
    pub elem: u32,
    /// Aligned for that type.
    pub data: *const c_void,
    pub bytes: usize,
    /// `rank` extents. It may be null unless the length leaves a per-run dim in doubt.
    pub shape: *const usize,
    pub rank: usize,
    /// For an input compiled as pitched, the elements from one row to the next. 0 means that rows touch.
    pub pitch: usize,
    /// For later versions. It must be null.
    pub reserved: *const c_void,
}

/// Room for a dense, row-major tensor. With per-run dims it may be longer than a run needs.
#[repr(C)]
pub struct TgOutput {
    /// Which of the plan's outputs this is. If it is null, the position in the array says.
    pub name: *const c_char,
    /// A TgElem.
    pub elem: u32,
    /// Aligned for that type.
    pub data: *mut c_void,
    pub bytes: usize,
    /// For later versions. It must be null.
    pub reserved: *const c_void,
}

/// A tensor's extents, outermost first.
#[repr(C)]
pub struct TgShape {
    pub rank: usize,
    pub extents: [usize; TG_MAX_RANK],
}

impl TgShape {
    pub(crate) fn of(shape: &[usize]) -> TgShape {
        TgShape {
            rank: shape.len(),
            extents: std::array::from_fn(|axis| shape.get(axis).copied().unwrap_or(0)),
        }
    }
}

/// The addresses of a buffer, if it can be one.
fn addresses(data: *const c_void, bytes: usize) -> Result<Range<usize>> {
    match data.addr().checked_add(bytes).filter(|_| isize::try_from(bytes).is_ok()) {
        _ if data.is_null() && bytes > 0 => Err(Failure::argument("a tensor's `data` is null")),
        Some(end) => Ok(data.addr()..end),
        None => Err(Failure::argument(format!("no buffer is {bytes} bytes long"))),
    }
}

fn unused(reserved: *const c_void) -> Result {
    if reserved.is_null() { Ok(()) } else { Err(Failure::argument("a tensor's `reserved` is not null")) }
}

impl TgInput {
    /// # Safety
    /// Its pointers must be null or valid for as long as the result is used.
    pub(crate) unsafe fn borrow<'a>(&self) -> Result<Input<'a>> {
        addresses(self.data, self.bytes)?;
        unused(self.reserved)?;
        if self.rank > TG_MAX_RANK {
            return Err(Failure::argument(format!(
                "a tensor has at most {TG_MAX_RANK} axes, not {}",
                self.rank
            )));
        }
        // SAFETY: the caller's promise.
        unsafe {
            let mut input = Input::from_raw(elem(self.elem)?, self.data.cast(), self.bytes);
            if !self.name.is_null() {
                input = input.named(text(self.name, "name")?);
            }
            if !self.shape.is_null() || self.rank > 0 {
                input = input.with_shape(array(self.shape, self.rank, "shape")?);
            }
            Ok(if self.pitch == 0 { input } else { input.with_pitch(self.pitch) })
        }
    }
}

impl TgOutput {
    /// # Safety
    /// Its pointers must be null or valid for as long as the result is used, and it must be [`apart`].
    pub(crate) unsafe fn borrow<'a>(&self) -> Result<Output<'a>> {
        addresses(self.data, self.bytes)?;
        unused(self.reserved)?;
        // SAFETY: the caller's promise.
        unsafe {
            let output = Output::from_raw(elem(self.elem)?, self.data.cast(), self.bytes);
            Ok(if self.name.is_null() { output } else { output.named(text(self.name, "name")?) })
        }
    }
}

/// Checks that no output shares a byte with another argument.
pub(crate) fn apart(inputs: &[TgInput], outputs: &[TgOutput]) -> Result {
    for (at, output) in outputs.iter().enumerate() {
        let own = addresses(output.data, output.bytes)?;
        let inputs =
            inputs.iter().map(|input| (input.data, input.bytes)).enumerate().map(|each| ("inputs", each));
        let earlier = outputs[..at].iter().map(|output| (output.data.cast_const(), output.bytes));
        for (list, (position, (data, bytes))) in
            inputs.chain(earlier.enumerate().map(|each| ("outputs", each)))
        {
            let other = addresses(data, bytes)?;
            if own.start.max(other.start) < own.end.min(other.end) {
                return Err(Failure::argument(format!("outputs[{at}] overlaps {list}[{position}]")));
            }
        }
    }
    Ok(())
}
