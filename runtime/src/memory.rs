//! Memory for arenas, scratch and state.

use memmap2::{MmapMut, MmapRaw};

use crate::error::{Error, ErrorKind, Result};
use crate::numa;

const PAGE: usize = 4 << 10;
const HUGE_PAGE: usize = 2 << 20;

/// Memory beyond this is left untouched until it is used: it is usually there for the bound of a
/// per-run dim, which most runs stay far below.
const MOST_TOUCHED: usize = 1 << 30;

/// Fills new memory in debug builds, so that reading what was never written gives a wrong result.
const GARBAGE: u8 = 0xcd;

/// Page-aligned bytes that many threads write through raw pointers.
pub(crate) struct Pages {
    map: MmapRaw,
    start: usize,
    bytes: usize,
}

impl Pages {
    /// Memory that costs nothing until it is written. `purpose` completes "memory for".
    pub fn reserve(bytes: u64, purpose: &str) -> Result<Pages> {
        let refused = |cause: &dyn std::fmt::Display| {
            Error::new(
                ErrorKind::Memory,
                format!("cannot get {bytes} bytes of memory for {purpose}: {cause}"),
            )
        };
        let bytes = isize::try_from(bytes).map_err(|error| refused(&error))? as usize;
        let page = if cfg!(target_os = "linux") && bytes >= HUGE_PAGE / 4 { HUGE_PAGE } else { PAGE };
        let length = bytes.max(1).next_multiple_of(page) + (page - PAGE);
        let map = MmapRaw::from(MmapMut::map_anon(length).map_err(|error| refused(&error))?);
        #[cfg(target_os = "linux")]
        if page == HUGE_PAGE {
            // It is only advice: without huge pages the plan is slower, and no less right.
            let _ = map.advise(memmap2::Advice::HugePage);
        }
        Ok(Pages { start: map.as_ptr().align_offset(page), map, bytes })
    }

    /// Memory whose page faults are over, so that the first run is as quick as the rest.
    ///
    /// Where there are several NUMA nodes, a large block is left for the first run to touch, which puts
    /// each page on the node of the worker that uses it.
    pub fn touched(bytes: u64, purpose: &str) -> Result<Pages> {
        let pages = Pages::reserve(bytes, purpose)?;
        let touched = pages.bytes.min(MOST_TOUCHED);
        if pages.bytes >= HUGE_PAGE && numa::has_several_nodes() {
            return Ok(pages);
        } else if cfg!(debug_assertions) {
            // SAFETY: the bytes are in the mapping, which nothing else knows yet.
            unsafe { pages.at(0).write_bytes(GARBAGE, touched) };
        } else {
            // SAFETY: as above.
            (0..touched).step_by(PAGE).for_each(|at| unsafe { pages.at(at as u64).write_volatile(0) });
        }
        Ok(pages)
    }

    pub fn copy_of(bytes: &[u8], purpose: &str) -> Result<Pages> {
        let pages = Pages::reserve(bytes.len() as u64, purpose)?;
        // SAFETY: the new mapping is as long as `bytes`.
        unsafe { pages.at(0).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(pages)
    }

    #[inline]
    pub fn at(&self, offset: u64) -> *mut u8 {
        self.map.as_mut_ptr().wrapping_add(self.start).wrapping_add(offset as usize)
    }

    pub fn len(&self) -> usize {
        self.bytes
    }
}
