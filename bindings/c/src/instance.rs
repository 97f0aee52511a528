//! Instances: running, state and options.

use std::ffi::{c_char, c_void};
use std::sync::{Mutex, TryLockError};
use std::time::Duration;

use tegula_runtime::{Input, Instance, Output, Runtime};

use crate::plan::{TgPlan, TgRuntime};
use crate::status::{Failure, Result, TgStatus, array, c_string, create, destroy, guard, present, text};
use crate::tensor::{TgInput, TgOutput, TgShape, apart};

/// A plan with its own state, temporaries and extern tasks. A call on it fails while another is under
/// way; use an instance for each thread.
pub struct TgInstance(Mutex<Held>);

pub(crate) struct Held {
    pub(crate) instance: Instance,
    // Kept for their memory, so that a run allocates nothing. Each call fills them anew.
    inputs: Vec<Input<'static>>,
    outputs: Vec<Output<'static>>,
}

pub(crate) fn with(instance: Option<&TgInstance>, work: impl FnOnce(&mut Held) -> Result) -> TgStatus {
    guard(|| match present(instance, "instance")?.0.try_lock() {
        Ok(mut held) => work(&mut held),
        Err(TryLockError::WouldBlock) => Err(Failure::argument("the instance is in use by another call")),
        Err(TryLockError::Poisoned(_)) => Err(Failure::internal()),
    })
}

impl Held {
    /// # Safety
    /// The pointers of `inputs` must be valid until the call that this is part of returns.
    unsafe fn take_inputs(&mut self, inputs: &[TgInput]) -> Result {
        self.inputs.clear();
        for input in inputs {
            // SAFETY: the caller's promise.
            self.inputs.push(unsafe { input.borrow()? });
        }
        Ok(())
    }
}

/// Makes an instance, with every state at its first value. A null `runtime` means one that the whole
/// process shares.
#[unsafe(no_mangle)]
pub extern "C" fn tg_instance_new(
    plan: Option<&TgPlan>,
    runtime: Option<&TgRuntime>,
    out: Option<&mut *mut TgInstance>,
) -> TgStatus {
    create(out, || {
        let runtime = runtime.map_or_else(Runtime::default, |runtime| runtime.0.clone());
        let instance = Instance::new(&present(plan, "plan")?.plan, &runtime)?;
        Ok(TgInstance(Mutex::new(Held { instance, inputs: Vec::new(), outputs: Vec::new() })))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tg_instance_free(instance: *mut TgInstance) {
    // SAFETY: the header's demand.
    unsafe { destroy(instance) }
}

/// Runs the pipeline once, with no copy of any input. Each input and output is given once, and no
/// output may overlap another argument. If the run fails, the state is as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tg_instance_run(
    instance: Option<&TgInstance>,
    inputs: *const TgInput,
    input_count: usize,
    outputs: *const TgOutput,
    output_count: usize,
) -> TgStatus {
    // SAFETY: the header's demand; and the outputs are checked to be apart before they are borrowed.
    with(instance, |held| unsafe {
        let (inputs, outputs) =
            (array(inputs, input_count, "inputs")?, array(outputs, output_count, "outputs")?);
        apart(inputs, outputs)?;
        held.take_inputs(inputs)?;
        held.outputs.clear();
        for output in outputs {
            held.outputs.push(output.borrow()?);
        }
        Ok(held.instance.run(&held.inputs, &mut held.outputs)?)
    })
}

/// Checks inputs and takes the per-run dims from them, without running.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tg_instance_resolve(
    instance: Option<&TgInstance>,
    inputs: *const TgInput,
    input_count: usize,
) -> TgStatus {
    with(instance, |held| {
        // SAFETY: the header's demand.
        unsafe { held.take_inputs(array(inputs, input_count, "inputs")?)? };
        Ok(held.instance.resolve(&held.inputs)?)
    })
}

/// The shape of an output for the latest inputs. Before any, per-run dims are at their bounds.
#[unsafe(no_mangle)]
pub extern "C" fn tg_instance_output_shape(
    instance: Option<&TgInstance>,
    index: usize,
    out: Option<&mut TgShape>,
) -> TgStatus {
    with(instance, |held| {
        if index >= held.instance.plan().signature().outputs.len() {
            return Err(Failure::argument(format!("the plan has no output {index}")));
        }
        *present(out, "out")? = TgShape::of(held.instance.output_shape(index));
        Ok(())
    })
}

/// Copies a state to `data`, which is exactly as long.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tg_instance_get_state(
    instance: Option<&TgInstance>,
    name: *const c_char,
    data: *mut c_void,
    bytes: usize,
) -> TgStatus {
    with(instance, |held| {
        // SAFETY: the header's demand.
        let name = unsafe { text(name, "name")? };
        let state = held.instance.state(name)?.bytes();
        if bytes != state.len() {
            return Err(Failure::argument(format!("state `{name}` has {} bytes, not {bytes}", state.len())));
        }
        if bytes > 0 {
            let data = present((!data.is_null()).then_some(data), "data")?;
            // SAFETY: the header's demand, and the lengths agree.
            unsafe { data.copy_from(state.as_ptr().cast(), bytes) };
        }
        Ok(())
    })
}

/// Copies `data` to a state, which is exactly as long.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tg_instance_set_state(
    instance: Option<&TgInstance>,
    name: *const c_char,
    data: *const c_void,
    bytes: usize,
) -> TgStatus {
    with(instance, |held| {
        // SAFETY: the header's demand.
        let (name, data) = unsafe { (text(name, "name")?, array(data.cast(), bytes, "data")?) };
        let elem = held.instance.state(name)?.elem();
        Ok(held.instance.set_state(name, Input::from_bytes(elem, data))?)
    })
}

/// Gives every state its first value again.
#[unsafe(no_mangle)]
pub extern "C" fn tg_instance_reset_state(instance: Option<&TgInstance>) -> TgStatus {
    with(instance, |held| Ok(held.instance.reset_state()?))
}

/// Stops any run that takes longer than this, with its state as it was. 0 means no limit.
#[unsafe(no_mangle)]
pub extern "C" fn tg_instance_set_timeout(instance: Option<&TgInstance>, nanoseconds: u64) -> TgStatus {
    with(instance, |held| {
        held.instance.set_timeout((nanoseconds > 0).then(|| Duration::from_nanos(nanoseconds)));
        Ok(())
    })
}

/// Sets its priority among the instances of its runtime. Higher goes first, and the default is 0.
#[unsafe(no_mangle)]
pub extern "C" fn tg_instance_set_priority(instance: Option<&TgInstance>, priority: i32) -> TgStatus {
    with(instance, |held| {
        held.instance.set_priority(priority);
        Ok(())
    })
}

/// Copies the text of one of the latest run's warnings to `text`, cut to `bytes` with its final zero: a
/// GPU that was given up for the CPU, say. An `index` past the last gives an empty text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tg_instance_warning(
    instance: Option<&TgInstance>,
    index: usize,
    text: *mut c_char,
    bytes: usize,
) -> TgStatus {
    with(instance, |held| {
        let room = present(bytes.checked_sub(1).filter(|_| !text.is_null()), "text")?;
        let warning = held.instance.warnings().get(index).map(ToString::to_string).unwrap_or_default();
        let warning = c_string(&warning[..warning.floor_char_boundary(room)]);
        let length = warning.count_bytes().min(room);
        // SAFETY: the header's demand, and no more than `bytes` are written.
        unsafe {
            text.copy_from_nonoverlapping(warning.as_ptr(), length);
            text.add(length).write(0);
        }
        Ok(())
    })
}
