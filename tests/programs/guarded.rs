//! Memory that shows any access outside it.

use std::ops::Range;

use memmap2::MmapMut;

/// A multiple of the page size on every system that Tegula runs on.
const GUARD: usize = 64 << 10;
const CANARY: u8 = 0xa5;
/// Repeated, it is a NaN or a large number in every type, so no sum hides it.
pub const GARBAGE: u8 = 0x7f;

/// Bytes that touch an inaccessible page at one end, and have canaries at the other.
pub struct Guarded {
    pages: MmapMut,
    bytes: Range<usize>,
}

impl Guarded {
    /// They start out holding the canary, so that an element that is never written shows too.
    pub fn new(len: usize, is_guarded_above: bool) -> Guarded {
        let inside = (len + 1).next_multiple_of(GUARD);
        let mut pages = MmapMut::map_anon(inside + 2 * GUARD).unwrap();
        for guard in [0, GUARD + inside] {
            // SAFETY: these are whole pages of our own mapping, which nothing reads or writes.
            let status =
                unsafe { libc::mprotect(pages.as_mut_ptr().add(guard).cast(), GUARD, libc::PROT_NONE) };
            assert_eq!(status, 0);
        }
        let start = if is_guarded_above { GUARD + inside - len } else { GUARD };
        let mut this = Guarded { pages, bytes: start..start + len };
        let watched = this.watched();
        this.pages[watched].fill(CANARY);
        this
    }

    pub fn holding(bytes: &[u8], is_guarded_above: bool) -> Guarded {
        let mut this = Guarded::new(bytes.len(), is_guarded_above);
        this.bytes_mut().copy_from_slice(bytes);
        this
    }

    /// The bytes, and the canaries beside them.
    fn watched(&self) -> Range<usize> {
        const MARGIN: usize = 1024;
        (self.bytes.start - MARGIN).max(GUARD)..(self.bytes.end + MARGIN).min(self.pages.len() - GUARD)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.pages[self.bytes.clone()]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.pages[self.bytes.clone()]
    }

    /// Whether the canaries are as they were.
    pub fn is_intact(&self) -> bool {
        let Range { start, end } = self.watched();
        let margins = [&self.pages[start..self.bytes.start], &self.pages[self.bytes.end..end]];
        margins.iter().all(|margin| margin.iter().all(|&byte| byte == CANARY))
    }
}
