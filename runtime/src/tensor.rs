//! Borrowed tensors whose element type is known at run time.

use std::marker::PhantomData;
use std::slice;

use half::{bf16, f16};
use tegula_plan::Elem;

use crate::error::{Error, Result};
use crate::gpu::Lent;

/// A Rust type that a tensor's elements can have.
pub trait Element: Copy + Send + Sync + 'static + sealed::Sealed {
    /// The same type in a pipeline.
    const ELEM: Elem;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($type:ty => $elem:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const ELEM: Elem = Elem::$elem;
        }
    )*};
}

elements!(f32 => F32, f64 => F64, f16 => F16, bf16 => Bf16, i64 => I64, i32 => I32, u32 => U32);
elements!(i16 => I16, u16 => U16, i8 => I8, u8 => U8, bool => Bool);

/// What an input and an output have in common.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Raw<'a> {
    pub elem: Elem,
    /// Never null. It is aligned unless the maker was careless, so each use checks.
    pub data: *mut u8,
    pub bytes: usize,
    pub name: Option<&'a str>,
    pub shape: Option<&'a [usize]>,
    /// Where its bytes are, if they are on a GPU. `data` then points to none.
    pub lent: Option<Lent<'a>>,
}

// SAFETY: it stands for a reference to a slice of plain numbers, and its wrappers say which kind.
unsafe impl Send for Raw<'_> {}
// SAFETY: as above.
unsafe impl Sync for Raw<'_> {}

impl Raw<'_> {
    #[inline]
    pub fn new(elem: Elem, data: *mut u8, bytes: usize) -> Self {
        // An empty buffer may come with any address, null included.
        let data = if bytes == 0 { std::ptr::dangling_mut::<u64>().cast() } else { data };
        Raw { elem, data, bytes, name: None, shape: None, lent: None }
    }

    /// How many bytes are at `data`.
    #[inline]
    fn host_bytes(&self) -> usize {
        if self.lent.is_some() { 0 } else { self.bytes }
    }

    /// Fails unless the host can use it as elements of this type.
    #[inline]
    pub fn check(&self, elem: Elem) -> Result<()> {
        if self.lent.is_some() {
            return Err(Error::argument("the tensor is in a GPU's buffer, and is needed on the host"));
        }
        if self.holds(elem) { Ok(()) } else { Err(self.mismatch(elem)) }
    }

    /// Whether it is whole, aligned elements of this type.
    #[inline]
    pub fn holds(&self, elem: Elem) -> bool {
        self.elem == elem && (self.data.addr() | self.bytes) & (elem.bytes() - 1) == 0
    }

    /// Why it does not [hold](Raw::holds) `elem`.
    #[inline]
    pub fn mismatch(&self, elem: Elem) -> Error {
        mismatch(elem, self.elem, self.bytes)
    }
}

/// It takes no [`Raw`], which would then have to be in memory wherever one is checked.
#[cold]
fn mismatch(wanted: Elem, found: Elem, bytes: usize) -> Error {
    Error::argument(if found != wanted {
        format!("expected elements of type {wanted}, found {found}")
    } else if !bytes.is_multiple_of(wanted.bytes()) {
        format!("{bytes} bytes are not a whole number of {wanted} elements")
    } else {
        format!("the address of {wanted} data must be a multiple of {}", wanted.bytes())
    })
}

/// A tensor to read: dense and row-major unless it has a [pitch](Input::with_pitch).
///
/// ```
/// use tegula_runtime::{Elem, Input};
///
/// let pixels = [0u8; 6];
/// let img = Input::new(&pixels).named("img").with_shape(&[2, 3]);
/// assert_eq!((img.elem(), img.shape()), (Elem::U8, &[2, 3][..]));
/// assert!(img.as_slice::<f32>().is_err());
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    pub(crate) raw: Raw<'a>,
    pub(crate) pitch: Option<usize>,
}

impl<'a> Input<'a> {
    /// Borrows elements. A scalar is a slice of one.
    #[inline]
    pub fn new<T: Element>(elements: &'a [T]) -> Input<'a> {
        // SAFETY: the slice is borrowed for as long.
        unsafe { Input::from_raw(T::ELEM, elements.as_ptr().cast(), size_of_val(elements)) }
    }

    /// Borrows the bytes of elements, which must be aligned for their type.
    #[inline]
    pub fn from_bytes(elem: Elem, bytes: &'a [u8]) -> Input<'a> {
        // SAFETY: the slice is borrowed for as long.
        unsafe { Input::from_raw(elem, bytes.as_ptr(), bytes.len()) }
    }

    /// Borrows memory that another language owns.
    ///
    /// # Safety
    /// Whenever the result is in use, the `bytes` bytes at `data` must be readable and not change.
    #[inline]
    pub unsafe fn from_raw(elem: Elem, data: *const u8, bytes: usize) -> Input<'a> {
        Input { raw: Raw::new(elem, data.cast_mut(), bytes), pitch: None }
    }

    /// Says which of the plan's inputs this is. Without a name, its position in the list says.
    #[inline]
    pub fn named(mut self, name: &'a str) -> Input<'a> {
        self.raw.name = Some(name);
        self
    }

    /// States its shape, which a run checks and takes per-run dims from. This is needed only where
    /// the length leaves a dim in doubt.
    #[inline]
    pub fn with_shape(mut self, shape: &'a [usize]) -> Input<'a> {
        self.raw.shape = Some(shape);
        self
    }

    /// States the elements from the start of one row (an index of the first axis) to the next.
    /// Unless the rows touch, the input must have been compiled as pitched.
    #[inline]
    pub fn with_pitch(mut self, elements: usize) -> Input<'a> {
        self.pitch = Some(elements);
        self
    }

    /// The type of its elements.
    pub fn elem(&self) -> Elem {
        self.raw.elem
    }

    /// Its shape, or an empty one if none was stated. A tensor that the runtime gives always has one.
    pub fn shape(&self) -> &'a [usize] {
        self.raw.shape.unwrap_or_default()
    }

    /// Its bytes, or none if they are on a GPU.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        // SAFETY: every constructor borrows these bytes for 'a.
        unsafe { slice::from_raw_parts(self.raw.data, self.raw.host_bytes()) }
    }

    /// Its elements. Fails if they are not `T`s.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T]> {
        self.raw.check(T::ELEM)?;
        if T::ELEM == Elem::Bool && self.bytes().iter().any(|&byte| byte > 1) {
            return Err(Error::argument("a bool is neither 0 nor 1; read the tensor as bytes"));
        }
        // SAFETY: the bytes are aligned, and each element is a valid `T`.
        Ok(unsafe { slice::from_raw_parts(self.raw.data.cast(), self.raw.bytes / size_of::<T>()) })
    }
}

/// Room for a dense, row-major tensor.
///
/// An output whose shape has per-run dims may be longer than the run needs; the rest is not touched.
///
/// ```
/// use tegula_runtime::Output;
///
/// let mut scores = [0.0f32; 4];
/// Output::new(&mut scores).named("scores").into_slice::<f32>()?.fill(1.0);
/// assert_eq!(scores, [1.0; 4]);
/// # Ok::<(), tegula_runtime::Error>(())
/// ```
#[derive(Debug)]
pub struct Output<'a> {
    pub(crate) raw: Raw<'a>,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> Output<'a> {
    /// Borrows elements. A scalar is a slice of one.
    #[inline]
    pub fn new<T: Element>(elements: &'a mut [T]) -> Output<'a> {
        // SAFETY: the slice is borrowed for as long, and the only bytes left in a `bool` are 0 and 1.
        unsafe { Output::from_raw(T::ELEM, elements.as_mut_ptr().cast(), size_of_val(elements)) }
    }

    /// Borrows the bytes of elements, which must be aligned for their type.
    #[inline]
    pub fn from_bytes(elem: Elem, bytes: &'a mut [u8]) -> Output<'a> {
        // SAFETY: the slice is borrowed for as long.
        unsafe { Output::from_raw(elem, bytes.as_mut_ptr(), bytes.len()) }
    }

    /// Borrows memory that another language owns.
    ///
    /// # Safety
    /// Whenever the result is in use, the `bytes` bytes at `data` must be writable, and nothing else,
    /// another argument of the run included, may use them.
    #[inline]
    pub unsafe fn from_raw(elem: Elem, data: *mut u8, bytes: usize) -> Output<'a> {
        Output::of(Raw::new(elem, data, bytes))
    }

    #[inline]
    pub(crate) fn of(raw: Raw<'a>) -> Output<'a> {
        Output { raw, borrow: PhantomData }
    }

    /// Says which of the plan's outputs this is. Without a name, its position in the list says.
    #[inline]
    pub fn named(mut self, name: &'a str) -> Output<'a> {
        self.raw.name = Some(name);
        self
    }

    /// The type of its elements.
    pub fn elem(&self) -> Elem {
        self.raw.elem
    }

    /// For the result of an extern task, its shape. Otherwise an empty one.
    pub fn shape(&self) -> &'a [usize] {
        self.raw.shape.unwrap_or_default()
    }

    /// The address and length of its bytes, for code in another language to fill.
    pub fn as_mut_ptr(&mut self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.raw.data, self.raw.host_bytes())
    }

    /// Its elements. Fails if they are not `T`s.
    #[inline]
    pub fn into_slice<T: Element>(mut self) -> Result<&'a mut [T]> {
        self.raw.check(T::ELEM)?;
        if T::ELEM == Elem::Bool {
            self.tidy_bools(self.raw.bytes);
        }
        // SAFETY: the bytes are borrowed for 'a and aligned, and each element is a valid `T`.
        Ok(unsafe { slice::from_raw_parts_mut(self.raw.data.cast(), self.raw.bytes / size_of::<T>()) })
    }

    /// Makes each of the first `bytes` bytes 0 or 1.
    pub(crate) fn tidy_bools(&mut self, bytes: usize) {
        // SAFETY: every constructor borrows these bytes mutably.
        let all = unsafe { &mut *self.as_mut_ptr() };
        all.iter_mut().take(bytes).for_each(|byte| *byte = u8::from(*byte != 0));
    }
}
