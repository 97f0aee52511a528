//! Failures, and the checks on pointers that every function starts with.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;

use tegula_runtime::{Error, ErrorKind};

/// Whether a call succeeded, and if not, what kind of thing went wrong.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TgStatus {
    Ok = 0,
    /// A file could not be read.
    Io = 1,
    /// The bytes are not a plan, are damaged, or are in another format.
    Plan = 2,
    /// The plan needs something that this machine lacks.
    Unsupported = 3,
    /// An argument is null, overlaps another, or has the wrong name, type, shape or length.
    Argument = 4,
    /// An `assert` of the pipeline was false.
    Assert = 5,
    /// An extern task was not supplied, or failed.
    Extern = 6,
    /// The system refused memory.
    Memory = 7,
    /// The run was stopped by its time-out.
    TimedOut = 8,
    /// A fault in Tegula. Please report it.
    Internal = 9,
    /// A GPU or a driver is missing or has failed.
    Device = 10,
    /// The copies of a `@redundant` result had no majority.
    Vote = 11,
}

pub(crate) struct Failure(TgStatus, String);

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

impl Failure {
    pub(crate) fn argument(message: impl Into<String>) -> Failure {
        Failure(TgStatus::Argument, message.into())
    }

    pub(crate) fn internal() -> Failure {
        Failure(TgStatus::Internal, "a fault in Tegula; please report it".into())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        let status = match error.kind() {
            ErrorKind::Io => TgStatus::Io,
            ErrorKind::Plan => TgStatus::Plan,
            ErrorKind::Unsupported => TgStatus::Unsupported,
            ErrorKind::Argument => TgStatus::Argument,
            ErrorKind::Assert => TgStatus::Assert,
            ErrorKind::Extern => TgStatus::Extern,
            ErrorKind::Memory => TgStatus::Memory,
            ErrorKind::TimedOut => TgStatus::TimedOut,
            ErrorKind::Device => TgStatus::Device,
            ErrorKind::Vote => TgStatus::Vote,
            // C has no way to cancel a run or to join a group.
            _ => TgStatus::Internal,
        };
        Failure(status, error.to_string())
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The message of this thread's latest failure, in UTF-8, or "" if it has had none. It is valid until
/// the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn tg_last_error() -> *const c_char {
    LAST_ERROR.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Does the work of a function, and keeps any failure or panic from going further.
pub(crate) fn guard(work: impl FnOnce() -> Result) -> TgStatus {
    let Failure(status, message) = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return TgStatus::Ok,
        Ok(Err(failure)) => failure,
        Err(_) => Failure::internal(),
    };
    _ = LAST_ERROR.try_with(|last| last.replace(c_string(&message)));
    status
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

pub(crate) fn present<T>(value: Option<T>, what: &str) -> Result<T> {
    value.ok_or_else(|| Failure::argument(format!("`{what}` is null")))
}

/// # Safety
/// `text` must be null or end in a zero.
pub(crate) unsafe fn text<'a>(text: *const c_char, what: &str) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    let text = present((!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }), what)?;
    text.to_str().map_err(|_| Failure::argument(format!("`{what}` is not UTF-8")))
}

/// # Safety
/// `first` must be null or point to `count` elements.
pub(crate) unsafe fn array<'a, T>(first: *const T, count: usize, what: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: the caller's promise.
    present((!first.is_null()).then(|| unsafe { slice::from_raw_parts(first, count) }), what)
}

/// Stores a new object in `out`, or null if it cannot be made.
pub(crate) fn create<T>(out: Option<&mut *mut T>, make: impl FnOnce() -> Result<T>) -> TgStatus {
    guard(|| {
        let out = present(out, "out")?;
        *out = std::ptr::null_mut();
        *out = Box::into_raw(Box::new(make()?));
        Ok(())
    })
}

/// # Safety
/// `object` must be null, or made by [`create`] and not used again.
pub(crate) unsafe fn destroy<T>(object: *mut T) {
    if !object.is_null() {
        // SAFETY: the caller's promise.
        let object = unsafe { Box::from_raw(object) };
        drop(catch_unwind(AssertUnwindSafe(|| drop(object))));
    }
}
