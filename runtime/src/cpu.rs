//! What this CPU can run, and how machine code is made runnable on it.

use memmap2::{Mmap, MmapMut};
use tegula_plan::Isa;

use crate::error::{Error, ErrorKind, Result};

/// Runs a range of a kernel's tiles: `(buffers, sizes, scratch, first_tile, end_tile)`.
#[cfg(target_arch = "x86_64")]
pub(crate) type Kernel = unsafe extern "sysv64" fn(*const *mut u8, *const i64, *mut u8, i64, i64);
#[cfg(not(target_arch = "x86_64"))]
pub(crate) type Kernel = unsafe extern "C" fn(*const *mut u8, *const i64, *mut u8, i64, i64);

/// The features that code for `isa` needs and this CPU lacks.
#[cfg(target_arch = "x86_64")]
pub(crate) fn lacks(isa: Isa) -> Vec<&'static str> {
    macro_rules! missing {
        ($($feature:tt),*) => {
            [$(($feature, is_x86_feature_detected!($feature))),*].into_iter().filter(|has| !has.1).map(|has| has.0)
        };
    }
    match isa {
        Isa::Sse42 => missing!("ssse3", "sse4.1", "sse4.2", "popcnt").collect(),
        Isa::Avx2 => missing!("avx2", "fma", "f16c", "bmi1", "bmi2", "lzcnt").collect(),
        Isa::Avx512 => {
            missing!("avx512f", "avx512vl", "avx512bw", "avx512dq").chain(lacks(Isa::Avx2)).collect()
        }
        Isa::Aarch64 => vec!["the AArch64 architecture"],
    }
}

/// The features that code for `isa` needs and this CPU lacks.
#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn lacks(isa: Isa) -> Vec<&'static str> {
    match isa {
        Isa::Aarch64 if cfg!(all(target_arch = "aarch64", target_endian = "little")) => Vec::new(),
        Isa::Aarch64 => vec!["the AArch64 architecture"],
        _ => vec!["the x86-64 architecture"],
    }
}

/// A copy of `code` in pages that can be read and executed, and are never writable at the same time.
pub(crate) fn executable(code: &[u8]) -> Result<Mmap> {
    let map = || {
        let mut pages = MmapMut::map_anon(code.len().max(1))?;
        pages[..code.len()].copy_from_slice(code);
        pages.make_exec()
    };
    let pages = map().map_err(|error| {
        Error::new(ErrorKind::Memory, format!("cannot map the plan's code as executable: {error}"))
    })?;
    // On x86-64 the instruction cache sees stores; on AArch64 it has to be told.
    #[cfg(target_arch = "aarch64")]
    {
        let range = pages.as_ptr_range();
        // SAFETY: the range is that of a live mapping.
        if !unsafe { clear_cache::clear_cache(range.start, range.end) } {
            return Err(Error::new(ErrorKind::Unsupported, "cannot flush the instruction cache"));
        }
    }
    Ok(pages)
}
