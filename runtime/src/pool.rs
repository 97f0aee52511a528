//! Starts and ends the threads of a runtime.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Once};
use std::thread::{self, JoinHandle};

use crate::error::{Error, ErrorKind, Result};
use crate::executor::{Crew, Lender};
use crate::numa;

/// The threads that a runtime is to have.
#[derive(Clone, Default)]
pub(crate) struct Threads {
    /// The caller included.
    pub count: usize,
    /// Whether they outnumber the cores.
    pub crowded: bool,
    pub cores: Vec<usize>,
    pub on_start: Option<Arc<dyn Fn(usize) + Send + Sync>>,
    pub lender: Option<Lender>,
}

pub(crate) struct Pool {
    pub crew: Arc<Crew>,
    handles: Vec<JoinHandle<()>>,
    /// Why a worker could not be pinned.
    fault: Option<String>,
    forks: u32,
}

impl Pool {
    pub fn start(threads: &Threads) -> Pool {
        let mut crew = Crew::new(threads.count - 1, threads.lender.clone(), threads.crowded);
        crew.locate = (threads.count > 2 && numa::has_several_nodes()).then_some(numa::current_node);
        let crew = Arc::new(crew);
        let mut pool = Pool { crew, handles: Vec::new(), fault: None, forks: forks() };
        for number in (1..threads.count).filter(|_| threads.lender.is_none()) {
            let (crew, hook) = (pool.crew.clone(), threads.on_start.clone());
            let ready = move || drop(catch_unwind(AssertUnwindSafe(|| hook.map(|hook| hook(number)))));
            let work = Box::new(move || crew.work(number - 1, ready));
            // If the system has no more threads to give, those that did start share the work.
            let Some(handle) = spawn(format!("tegula-{number}"), work) else { break };
            if let Some(&core) = threads.cores.iter().cycle().nth(number)
                && let Err(error) = pin(&handle, core)
            {
                pool.fault = Some(format!("cannot pin worker {number} to core {core}: {error}"));
            }
            pool.handles.push(handle);
        }
        pool
    }

    /// Fails if the threads are not as they were asked for.
    pub fn check(&self) -> Result<()> {
        self.fault.as_ref().map_or(Ok(()), |fault| Err(Error::new(ErrorKind::Unsupported, fault)))
    }

    /// Whether this is a child's copy of its parent's pool. It has no threads, and its locks may be held.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.forks != forks()
    }
}

/// Not generic, so that a program carries the code for starting a thread once.
#[inline(never)]
pub(crate) fn spawn(name: String, work: Box<dyn FnOnce() + Send>) -> Option<JoinHandle<()>> {
    thread::Builder::new().name(name).spawn(work).ok()
}

impl Drop for Pool {
    fn drop(&mut self) {
        let handles = std::mem::take(&mut self.handles);
        if self.is_inherited() {
            return std::mem::forget(handles);
        }
        self.crew.dismiss();
        for handle in handles.into_iter().filter(|handle| handle.thread().id() != thread::current().id()) {
            drop(handle.join());
        }
    }
}

#[cfg(target_os = "linux")]
fn pin(thread: &JoinHandle<()>, core: usize) -> io::Result<()> {
    use std::os::unix::thread::JoinHandleExt;
    if core >= libc::CPU_SETSIZE as usize {
        return Err(io::Error::from_raw_os_error(libc::EINVAL));
    }
    // SAFETY: all zeros is the empty set, the core is within it, and the thread has not been joined.
    let code = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(core, &mut set);
        libc::pthread_setaffinity_np(thread.as_pthread_t() as libc::pthread_t, size_of_val(&set), &set)
    };
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
}

#[cfg(not(target_os = "linux"))]
fn pin(_: &JoinHandle<()>, _: usize) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

static FORKS: AtomicU32 = AtomicU32::new(0);

/// A number that is different in a child of `fork` from what it was in the parent.
#[inline]
pub(crate) fn forks() -> u32 {
    FORKS.load(Ordering::Relaxed)
}

/// Makes [`forks`] count from now on.
pub(crate) fn watch_forks() {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        #[cfg(unix)]
        {
            extern "C" fn in_child() {
                FORKS.fetch_add(1, Ordering::Relaxed);
            }
            // SAFETY: the handler only adds to an atomic, which is allowed straight after a fork.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        }
    });
}
