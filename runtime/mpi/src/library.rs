//! The part of Open MPI's binary interface that is used, as its `mpi.h` declares it from version 3 on.

use std::ffi::{CStr, c_char, c_int, c_void};

use libloading::os::unix::{self, RTLD_GLOBAL, RTLD_NOW};

const NAMES: [&str; 2] = ["libmpi.so.40", "libmpi.40.dylib"];

pub const ANY_SOURCE: c_int = -1;
pub const THREAD_SERIALIZED: c_int = 2;
const MAX_ERROR_STRING: usize = 256;

/// A communicator, a type, an error handler or a request: the address of an object of the library's.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(*mut c_void);

// SAFETY: it is never followed here, and the library is initialised for calls from any one thread at a time.
unsafe impl Send for Handle {}

impl Handle {
    pub const NONE: Handle = Handle(std::ptr::null_mut());
}

#[derive(Default)]
#[repr(C)]
pub struct Status {
    pub source: c_int,
    tag: c_int,
    error: c_int,
    cancelled: c_int,
    count: usize,
}

macro_rules! interface {
    ($($object:ident = $address:literal;)* --- $($function:ident = $symbol:literal ($($param:ty),*);)*) => {
        pub struct Library {
            $(pub $object: Handle,)*
            $(pub $function: unsafe extern "C" fn($($param),*) -> c_int,)*
        }

        impl Library {
            /// # Safety
            /// `library` must be Open MPI, and stay loaded.
            unsafe fn bind(library: &unix::Library) -> Result<Library, libloading::Error> {
                // SAFETY: the caller's promise, and each type is the one in `mpi.h`.
                unsafe {
                    Ok(Library {
                        $($object: Handle(*library.get($address.as_bytes())?),)*
                        $($function: *library.get($symbol.as_bytes())?,)*
                    })
                }
            }
        }
    };
}

interface! {
    world = "ompi_mpi_comm_world";
    word = "ompi_mpi_uint64_t";
    errors_return = "ompi_mpi_errors_return";
    ---
    initialized = "MPI_Initialized" (*mut c_int);
    init_thread = "MPI_Init_thread" (*mut c_int, *mut c_void, c_int, *mut c_int);
    query_thread = "MPI_Query_thread" (*mut c_int);
    finalize = "MPI_Finalize" ();
    comm_dup = "MPI_Comm_dup" (Handle, *mut Handle);
    comm_set_errhandler = "MPI_Comm_set_errhandler" (Handle, Handle);
    comm_rank = "MPI_Comm_rank" (Handle, *mut c_int);
    comm_size = "MPI_Comm_size" (Handle, *mut c_int);
    isend = "MPI_Isend" (*const u64, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    irecv = "MPI_Irecv" (*mut u64, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    iprobe = "MPI_Iprobe" (c_int, c_int, Handle, *mut c_int, *mut Status);
    get_count = "MPI_Get_count" (*const Status, Handle, *mut c_int);
    test = "MPI_Test" (*mut Handle, *mut c_int, *mut Status);
    error_string = "MPI_Error_string" (c_int, *mut c_char, *mut c_int);
}

impl Library {
    /// Loads it for the rest of the process. Its plug-ins look for its symbols among the global ones.
    pub fn load() -> Result<Library, String> {
        let name = NAMES[usize::from(cfg!(target_os = "macos"))];
        // SAFETY: the library of this name is Open MPI, which is made to be loaded, and it is never closed.
        let bound = unsafe {
            unix::Library::open(Some(name), RTLD_NOW | RTLD_GLOBAL)
                .and_then(|library| Library::bind(&std::mem::ManuallyDrop::new(library)))
        };
        bound.map_err(|cause| format!("cannot load Open MPI: {cause}"))
    }

    /// Turns what a call returned into its message.
    pub fn check(&self, code: c_int) -> Result<(), String> {
        if code == 0 {
            return Ok(());
        }
        let (mut text, mut length) = ([0u8; MAX_ERROR_STRING + 1], 0);
        // SAFETY: the text has the room that the call asks for.
        unsafe { (self.error_string)(code, text.as_mut_ptr().cast(), &mut length) };
        Err(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned())
    }
}
