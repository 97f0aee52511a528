//! Shared libraries that supply the extern tasks of a device. `tegula_driver.h` is their side of this.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use tegula_plan::{Action, Operand};

use crate::call::{Call, Declined, Task};
use crate::error::{Error, ErrorKind, Result, TaskError};
use crate::instance::Instance;

/// `TG_DRIVER_VERSION`.
const VERSION: u32 = 1;
const MESSAGE_BYTES: usize = 256;

type Message = [u8; MESSAGE_BYTES];

/// `TgDriver`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Table {
    version: u32,
    device: *const c_char,
    tasks: *const *const c_char,
    open: Option<unsafe extern "C" fn(*const c_char, *mut *mut c_void, *mut Message) -> c_int>,
    call: Option<unsafe extern "C" fn(*mut c_void, *const Request, *mut Message) -> c_int>,
    close: Option<unsafe extern "C" fn(*mut c_void)>,
}

/// `TgDriverCall`.
#[repr(C)]
struct Request {
    task: u32,
    args: *const Tensor,
    arg_count: usize,
    results: *const Tensor,
    result_count: usize,
}

/// `TgDriverTensor`.
#[repr(C)]
struct Tensor {
    elem: u32,
    data: *mut u8,
    bytes: usize,
    shape: *const usize,
    rank: usize,
}

/// A shared library that runs extern tasks on a device of any kind: an FPGA, say. It is written against
/// `tegula_driver.h`. Clones share the library and the devices that it has opened.
///
/// ```no_run
/// # fn example(instance: &mut tegula_runtime::Instance) -> tegula_runtime::Result<()> {
/// // SAFETY: the library is a driver that we trust.
/// let driver = unsafe { tegula_runtime::Driver::load("./libplanner.so")? };
/// instance.attach(&driver)
/// # }
/// ```
#[derive(Clone)]
pub struct Driver(Arc<Library>);

struct Library {
    path: String,
    /// The name or kind of the devices that it drives.
    device: String,
    tasks: Vec<String>,
    table: Table,
    /// Each device by its name, and its handle once it is open. It takes one call at a time.
    devices: Mutex<Vec<(String, Slot)>>,
    _code: libloading::Library,
}

type Slot = Arc<Mutex<Option<Handle>>>;

struct Handle(*mut c_void);

// SAFETY: the header says that any thread may use a handle, one at a time.
unsafe impl Send for Handle {}
// SAFETY: the table's pointers are to the library's code and constants, which any thread may use.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

impl Driver {
    /// Loads a library, and checks its version. A name with no folder is looked for in the current
    /// folder, and then wherever the system keeps libraries. No device is opened until it is needed.
    ///
    /// # Safety
    /// This runs the library's code, which must keep to `tegula_driver.h`.
    pub unsafe fn load(path: impl AsRef<Path>) -> Result<Driver> {
        let path = path.as_ref();
        let refused = |why: &dyn fmt::Display| {
            Error::new(ErrorKind::Device, format!("cannot load the driver {}: {why}", path.display()))
        };
        let file = if path.is_file() { Path::new(".").join(path) } else { path.to_owned() };
        // SAFETY: the caller's promise.
        let code = unsafe { libloading::Library::new(file) }.map_err(|error| refused(&error))?;
        // SAFETY: the header gives the function this type.
        let entry = unsafe { code.get::<unsafe extern "C" fn(u32) -> *const Table>(b"tg_driver\0") };
        let entry = entry.map_err(|_| refused(&"it has no function `tg_driver`"))?;
        // SAFETY: the caller's promise. Every version of the table starts with its number.
        let (table, version) = unsafe {
            let table = entry(VERSION);
            (table, table.cast::<u32>().as_ref().copied())
        };
        if version != Some(VERSION) {
            let its = version.map_or(String::new(), |version| format!(", but version {version}"));
            return Err(refused(&format!("it does not offer version {VERSION} of the interface{its}")));
        }
        // SAFETY: it is a table of this version.
        let table = unsafe { *table };
        if table.device.is_null() || table.tasks.is_null() || table.call.is_none() {
            return Err(refused(&"its `device`, `tasks` or `call` is null"));
        }
        // SAFETY: the header says that these are strings, and that a null pointer ends the list.
        let (device, tasks) = unsafe {
            let text = |text: *const c_char| CStr::from_ptr(text).to_string_lossy().into_owned();
            let tasks = (0..).map(|at| table.tasks.add(at).read()).take_while(|task| !task.is_null());
            (text(table.device), tasks.map(text).collect())
        };
        let (path, devices) = (path.display().to_string(), Mutex::default());
        Ok(Driver(Arc::new(Library { path, device, tasks, table, devices, _code: code })))
    }
}

impl Library {
    fn drives(&self, device: &tegula_plan::Device) -> bool {
        device.name == self.device || device.kind == self.device
    }

    /// Has a device make a call, after opening it if need be. The error is the driver's message.
    fn call(&self, device: &str, task: u32, call: &Call) -> Result<(), String> {
        let slot = {
            let mut devices = self.devices.lock().unwrap_or_else(PoisonError::into_inner);
            let at = devices.iter().position(|(name, _)| name == device).unwrap_or_else(|| {
                devices.push((device.to_owned(), Arc::default()));
                devices.len() - 1
            });
            devices[at].1.clone()
        };
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        if slot.is_none() {
            let (name, mut handle) = (format!("{device}\0"), std::ptr::null_mut());
            let open = |message: &mut Message| {
                // SAFETY: the name ends in a zero, and the other two are there to be written.
                self.table.open.map_or(0, |open| unsafe { open(name.as_ptr().cast(), &mut handle, message) })
            };
            attempt(open).map_err(|why| format!("cannot open `{device}`: {why}"))?;
            *slot = Some(Handle(handle));
        }
        let tensor = |operand: &Operand| {
            let shape = call.frame.shape(operand.shape);
            let (data, bytes) = (call.frame.address(&operand.view), call.frame.bytes(&operand.view));
            Tensor { elem: operand.elem as u32 + 1, data, bytes, shape: shape.as_ptr(), rank: shape.len() }
        };
        let [args, results] = [&call.operands.args, &call.operands.results]
            .map(|all| all.iter().map(tensor).collect::<Vec<_>>());
        let request = Request {
            task,
            args: args.as_ptr(),
            arg_count: args.len(),
            results: results.as_ptr(),
            result_count: results.len(),
        };
        let (handle, run) =
            slot.as_ref().zip(self.table.call).expect("it is open, and its table was checked");
        // SAFETY: the handle is locked, and the schedule lets nothing else use the results during the call.
        attempt(|message| unsafe { run(handle.0, &request, message) })
    }

    /// Does a call by the driver if it should, and otherwise or failing that by `closure` or by the body.
    fn serve(
        &self,
        task: u32,
        closure: Option<&Task>,
        falls_back: bool,
        call: &mut Call,
    ) -> Result<(), TaskError> {
        let (frame, name) = (call.frame, &self.tasks[task as usize]);
        let (devices, node) = (&frame.plan().schedule().devices, call.node as usize);
        let planned = &devices[frame.phase().nodes[node].device as usize];
        let has_body = matches!(frame.phase().actions[node], Action::Call { fallback: Some(_), .. });
        let otherwise =
            |call: &mut Call| closure.map_or_else(|| Err(Declined.into()), |closure| closure(call));
        let device = match devices.iter().find(|device| self.drives(device)) {
            _ if self.drives(planned) => &planned.name,
            // The scheduler knew of the device, and chose another.
            Some(_) if has_body || closure.is_some() => return otherwise(call),
            Some(first) => &first.name,
            None => &self.device,
        };
        // A body keeps its own copy of an argument that is updated in place, but a closure does not.
        let updated = call.operands.args.iter().filter(|arg| arg.result.is_some() && closure.is_some());
        let updated = updated
            .map(|arg| std::ptr::slice_from_raw_parts_mut(frame.address(&arg.view), frame.bytes(&arg.view)));
        // SAFETY: nothing else uses a result during its call.
        let saved: Vec<_> = updated.map(|bytes| (bytes, unsafe { &*bytes }.to_vec())).collect();
        let Err(why) = self.call(device, task, call) else { return Ok(()) };
        let why = format!("driver {}: {why}", self.path);
        if !falls_back {
            frame.fail(
                call.node,
                Error::new(ErrorKind::Device, format!("extern task `{name}` failed: {why}")),
            );
            return Err(Declined.into());
        }
        let Some(closure) = closure else { return Err(why.into()) };
        // SAFETY: as above.
        saved.iter().for_each(|(bytes, old)| unsafe { &mut **bytes }.copy_from_slice(old));
        let message = format!("extern task `{name}` failed, so what was supplied before ran instead: {why}");
        frame.warn(call.node, Error::new(ErrorKind::Extern, message));
        closure(call)
    }
}

/// Calls a function of the driver's that gives 0 or else leaves a message.
fn attempt(function: impl FnOnce(&mut Message) -> c_int) -> Result<(), String> {
    let mut message = [0; MESSAGE_BYTES];
    match (function(&mut message), message.split(|&byte| byte == 0).next().unwrap_or_default()) {
        (0, _) => Ok(()),
        (code, []) => Err(format!("it returned {code}")),
        (_, text) => Err(String::from_utf8_lossy(text).replace(char::is_control, " ")),
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        for (_, slot) in self.devices.get_mut().unwrap_or_else(PoisonError::into_inner) {
            if let Some((handle, close)) =
                slot.lock().unwrap_or_else(PoisonError::into_inner).take().zip(self.table.close)
            {
                // SAFETY: the handle is open, and the library is unloaded only after this.
                unsafe { close(handle.0) };
            }
        }
    }
}

impl Instance {
    /// Has a driver run those of the plan's extern tasks that it lists. Fails if that is none of them.
    ///
    /// If a call fails, or its device cannot be opened, what was [supplied](Instance::supply) before this
    /// runs instead, or else the task's body. Those also take the calls that the schedule puts on another
    /// device than the driver's.
    pub fn attach(&mut self, driver: &Driver) -> Result<()> {
        let (plan, falls_back) = (self.plan().clone(), self.seat.runner.runtime().gpus().options.fallback);
        let is_called = |name: &String| plan.signature().externs.iter().any(|task| task.name == *name);
        if !driver.0.tasks.iter().any(is_called) {
            let Library { path, tasks, .. } = &*driver.0;
            let (pipeline, tasks) = (&plan.signature().name, tasks.join(", "));
            return Err(Error::argument(format!(
                "`{pipeline}` calls none of the tasks of the driver {path} ({tasks})"
            )));
        }
        for (task, name) in (0..).zip(&driver.0.tasks) {
            let (library, closure) = (driver.0.clone(), self.seat.runner.frame.supplied(name));
            let serve = move |call: &mut Call| library.serve(task, closure.as_ref(), falls_back, call);
            self.seat.runner.supply(name, Arc::new(serve));
        }
        Ok(())
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").field("path", &self.0.path).field("device", &self.0.device).finish()
    }
}
