//! NumPy arrays as the runtime's tensors.

use std::ops::Range;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use tegula_runtime::{Elem, Input, Output};

const HELPERS: &str = "tegula._arrays";

pub fn dtype(py: Python<'_>, elem: Elem) -> PyResult<&Bound<'_, PyArrayDescr>> {
    static DTYPES: [PyOnceLock<Py<PyArrayDescr>>; Elem::Bool as usize + 1] = [const { PyOnceLock::new() }; _];
    let look_up =
        || PyResult::Ok(py.import(HELPERS)?.call_method1("dtype", (elem.name(),))?.cast_into()?.unbind());
    Ok(DTYPES[elem as usize].get_or_try_init(py, look_up)?.bind(py))
}

/// A dense, aligned array of a known type, which this keeps alive.
pub struct Dense {
    pub array: Py<PyUntypedArray>,
    shape: Vec<usize>,
    /// Where its elements are. NumPy does not move those of an array that is referred to.
    addresses: Range<usize>,
    pub writable: bool,
    elem: Elem,
}

impl Dense {
    /// `value` itself, if it is such an array.
    pub fn borrow(value: &Bound<PyAny>, elem: Elem) -> PyResult<Option<Dense>> {
        let Ok(array) = value.cast::<PyUntypedArray>() else { return Ok(None) };
        // SAFETY: the pointer is to a live array object, and this thread is attached to Python.
        let fields = unsafe { &*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr()) };
        let (start, flags) = (fields.data.expose_provenance(), fields.flags);
        let fits = array.is_c_contiguous() && start.is_multiple_of(elem.bytes());
        Ok((fits && array.dtype().is_equiv_to(dtype(value.py(), elem)?)).then(|| Dense {
            array: array.clone().unbind(),
            shape: array.shape().to_vec(),
            addresses: start..start + array.len() * elem.bytes(),
            writable: flags & NPY_ARRAY_WRITEABLE != 0,
            elem,
        }))
    }

    /// `value` itself if possible, and otherwise a converted copy. Errors call it `name`.
    pub fn conform(value: &Bound<PyAny>, elem: Elem, name: &str) -> PyResult<Dense> {
        let py = value.py();
        match Dense::borrow(value, elem)? {
            Some(dense) => Ok(dense),
            None => Dense::made(
                &py.import(HELPERS)?.call_method1("conform", (value, dtype(py, elem)?, name))?,
                elem,
            ),
        }
    }

    /// A new array whose elements are not yet set.
    pub fn empty(py: Python, elem: Elem, shape: &[usize]) -> PyResult<Dense> {
        static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        Dense::made(&EMPTY.import(py, "numpy", "empty")?.call1((shape, dtype(py, elem)?))?, elem)
    }

    /// A new array of these elements.
    pub fn copy_of(py: Python, elem: Elem, shape: &[usize], bytes: &[u8]) -> PyResult<Dense> {
        let dense = Dense::empty(py, elem, shape)?;
        // SAFETY: nothing else has seen the new array.
        unsafe { (*dense.output().as_mut_ptr()).copy_from_slice(bytes) };
        Ok(dense)
    }

    fn made(array: &Bound<PyAny>, elem: Elem) -> PyResult<Dense> {
        Ok(Dense::borrow(array, elem)?.expect("NumPy's new arrays are dense and aligned"))
    }

    pub fn check_shape(&self, shape: &[usize], role: &str, name: &str) -> PyResult<()> {
        if self.shape == shape {
            return Ok(());
        }
        Err(PyValueError::new_err(format!(
            "{role} `{name}`: expected the shape {shape:?}, found {:?}",
            self.shape
        )))
    }

    pub fn input(&self) -> Input<'_> {
        let start = std::ptr::with_exposed_provenance(self.addresses.start);
        // SAFETY: `self` keeps the elements alive. As with NumPy's own functions, it is the caller's
        // task to keep other threads from writing to them.
        unsafe { Input::from_raw(self.elem, start, self.addresses.len()) }.with_shape(&self.shape)
    }

    /// # Safety
    /// The array must be writable, and no other argument of the run may overlap it.
    pub unsafe fn output(&self) -> Output<'_> {
        let start = std::ptr::with_exposed_provenance_mut(self.addresses.start);
        // SAFETY: as in `input`, with the caller's promise.
        unsafe { Output::from_raw(self.elem, start, self.addresses.len()) }
    }

    pub fn overlaps(&self, other: &Dense) -> bool {
        self.addresses.start.max(other.addresses.start) < self.addresses.end.min(other.addresses.end)
    }
}
