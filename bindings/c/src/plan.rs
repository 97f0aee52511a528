//! Runtimes and plans.

use std::ffi::{CString, c_char, c_void};

use tegula_runtime::{Plan, Runtime, TensorInfo};

use crate::status::{Failure, TgStatus, array, c_string, create, destroy, guard, present, text};
use crate::tensor::{TgShape, elem_code};

/// Worker threads, for any number of instances.
pub struct TgRuntime(pub(crate) Runtime);

/// A loaded `.tgp` file. Any threads may use it at once.
pub struct TgPlan {
    pub(crate) plan: Plan,
    /// For each role.
    names: [Vec<CString>; 3],
}

/// One of a plan's lists of tensors.
#[repr(C)]
pub enum TgRole {
    Input = 0,
    Output = 1,
    State = 2,
}

/// An input, an output or a state.
#[repr(C)]
pub struct TgTensorInfo {
    /// Valid until the plan is freed.
    pub name: *const c_char,
    /// A TgElem.
    pub elem: u32,
    /// With per-run dims at their bounds.
    pub shape: TgShape,
    /// The length of a dense tensor of that shape.
    pub bytes: usize,
}

fn lists(plan: &Plan) -> [&[TensorInfo]; 3] {
    let signature = plan.signature();
    [&signature.inputs, &signature.outputs, &signature.states]
}

impl From<Plan> for TgPlan {
    fn from(plan: Plan) -> TgPlan {
        let names = lists(&plan).map(|list| list.iter().map(|tensor| c_string(&tensor.name)).collect());
        TgPlan { plan, names }
    }
}

/// The version of the library, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn tg_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Makes a runtime of `threads` threads, the caller included. With 0 it takes TG_THREADS, or else every
/// core that the process may use.
#[unsafe(no_mangle)]
pub extern "C" fn tg_runtime_new(threads: usize, out: Option<&mut *mut TgRuntime>) -> TgStatus {
    let builder = Runtime::builder();
    create(out, || Ok(TgRuntime(if threads == 0 { builder } else { builder.threads(threads) }.build())))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tg_runtime_free(runtime: *mut TgRuntime) {
    // SAFETY: the header's demand.
    unsafe { destroy(runtime) }
}

/// Maps and checks a plan, whose path is UTF-8. A plan is machine code: load only one that you would
/// trust as a shared library, and do not change its file in place while it is loaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tg_plan_load(path: *const c_char, out: Option<&mut *mut TgPlan>) -> TgStatus {
    // SAFETY: the header's demands.
    create(out, || Ok(unsafe { Plan::load(text(path, "path")?)? }.into()))
}

/// The same for a plan in memory, which it copies. Its weights must be embedded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tg_plan_from_memory(
    data: *const c_void,
    bytes: usize,
    out: Option<&mut *mut TgPlan>,
) -> TgStatus {
    // SAFETY: the header's demands.
    create(out, || Ok(unsafe { Plan::from_bytes(array(data.cast(), bytes, "data")?)? }.into()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tg_plan_free(plan: *mut TgPlan) {
    // SAFETY: the header's demand.
    unsafe { destroy(plan) }
}

/// How many tensors of a TgRole the plan has. It is 0 for a null plan, or for what is no role.
#[unsafe(no_mangle)]
pub extern "C" fn tg_plan_count(plan: Option<&TgPlan>, role: u32) -> usize {
    plan.and_then(|plan| plan.names.get(role as usize)).map_or(0, Vec::len)
}

/// Describes one of the plan's tensors of a TgRole.
#[unsafe(no_mangle)]
pub extern "C" fn tg_plan_tensor(
    plan: Option<&TgPlan>,
    role: u32,
    index: usize,
    out: Option<&mut TgTensorInfo>,
) -> TgStatus {
    guard(|| {
        let TgPlan { plan, names } = present(plan, "plan")?;
        let Some(tensor) = lists(plan).get(role as usize).and_then(|list| list.get(index)) else {
            return Err(Failure::argument(format!("the plan has no tensor {index} of role {role}")));
        };
        let shape = tensor.max_shape();
        *present(out, "out")? = TgTensorInfo {
            name: names[role as usize][index].as_ptr(),
            elem: elem_code(tensor.elem),
            shape: TgShape::of(&shape),
            bytes: shape.iter().product::<usize>() * tensor.elem.bytes(),
        };
        Ok(())
    })
}
