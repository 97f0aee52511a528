//! Extern tasks supplied as C functions.

use std::ffi::{c_char, c_int, c_void};

use tegula_runtime::{Call, Driver};

use crate::instance::{TgInstance, with};
use crate::status::{TgStatus, guard, present, text};
use crate::tensor::{TgShape, elem_code};

/// One call of an extern task. It is valid until the task returns.
pub struct TgCall<'a, 'b>(&'a mut Call<'b>);

/// An argument or result of an extern task: dense, row-major, and valid until the task returns.
#[repr(C)]
pub struct TgOperand {
    /// A TgElem.
    pub elem: u32,
    /// An argument's is only to be read.
    pub data: *mut c_void,
    pub bytes: usize,
    pub shape: TgShape,
}

/// The code of an extern task. It writes every result and returns 0, or returns anything else to fail.
/// Any of the runtime's threads may call it, several at once. It must not throw or `longjmp`.
pub type TgTask = Option<unsafe extern "C" fn(call: *mut TgCall, context: *mut c_void) -> c_int>;

struct Context(*mut c_void);

// SAFETY: the header says that any thread may call a task, and this pointer is only handed to it.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    fn get(&self) -> *mut c_void {
        self.0
    }
}

/// Supplies an extern task, which gets `context` with each call. If it fails, the task's body runs
/// instead; if it has none, the run fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tg_instance_supply(
    instance: Option<&TgInstance>,
    name: *const c_char,
    task: TgTask,
    context: *mut c_void,
) -> TgStatus {
    with(instance, |held| {
        // SAFETY: the header's demand.
        let name = unsafe { text(name, "name")? };
        let (task, context) = (present(task, "task")?, Context(context));
        // SAFETY: the header's demand.
        let call = move |call: &mut Call| match unsafe { task(&mut TgCall(call), context.get()) } {
            0 => Ok(()),
            code => Err(format!("it returned {code}").into()),
        };
        Ok(held.instance.supply(name, call)?)
    })
}

/// Loads a library that keeps to `tegula_driver.h`, and has it run the extern tasks that it lists. What
/// was supplied before, or else a task's body, stands in when it fails. The path is UTF-8.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tg_instance_attach(instance: Option<&TgInstance>, path: *const c_char) -> TgStatus {
    with(instance, |held| {
        // SAFETY: the header's demands.
        let driver = unsafe { Driver::load(text(path, "path")?)? };
        Ok(held.instance.attach(&driver)?)
    })
}

/// An argument, by its position in the declaration. One that is named like a result is read from there.
#[unsafe(no_mangle)]
pub extern "C" fn tg_call_input(
    call: Option<&mut TgCall>,
    index: usize,
    out: Option<&mut TgOperand>,
) -> TgStatus {
    guard(|| {
        let input = present(call, "call")?.0.input(index)?;
        *present(out, "out")? = TgOperand {
            elem: elem_code(input.elem()),
            data: input.bytes().as_ptr().cast_mut().cast(),
            bytes: input.bytes().len(),
            shape: TgShape::of(input.shape()),
        };
        Ok(())
    })
}

/// A result, by its position in the declaration.
#[unsafe(no_mangle)]
pub extern "C" fn tg_call_output(
    call: Option<&mut TgCall>,
    index: usize,
    out: Option<&mut TgOperand>,
) -> TgStatus {
    guard(|| {
        let mut output = present(call, "call")?.0.output(index)?;
        let data = output.as_mut_ptr();
        *present(out, "out")? = TgOperand {
            elem: elem_code(output.elem()),
            data: data.cast(),
            bytes: data.len(),
            shape: TgShape::of(output.shape()),
        };
        Ok(())
    })
}
