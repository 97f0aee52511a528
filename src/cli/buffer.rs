//! Memory for inputs and outputs, as a careful application would allocate it.

use std::ops::{Deref, DerefMut, Range};

use memmap2::MmapMut;
use tegula_compiler::{Error, ErrorKind, Result};

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Zeroed bytes that start on a cache line, and lie on huge pages if they are many.
pub struct Buffer {
    memory: Memory,
    used: Range<usize>,
}

enum Memory {
    Heap(Vec<u8>),
    Mapped(MmapMut),
}

impl Buffer {
    pub fn zeroed(bytes: usize) -> Result<Buffer> {
        let (memory, start) = if bytes < HUGE_PAGE / 2 {
            let heap = vec![0; bytes + CACHE_LINE];
            let start = heap.as_ptr().align_offset(CACHE_LINE);
            (Memory::Heap(heap), start)
        } else {
            let map = MmapMut::map_anon(bytes.saturating_add(2 * HUGE_PAGE)).map_err(|cause| {
                Error::new(ErrorKind::Run, format!("cannot allocate {bytes} bytes: {cause}"))
            })?;
            // A system without huge pages only runs a little slower.
            #[cfg(target_os = "linux")]
            let _ = map.advise(memmap2::Advice::HugePage);
            let start = map.as_ptr().align_offset(HUGE_PAGE);
            (Memory::Mapped(map), start)
        };
        Ok(Buffer { memory, used: start..start + bytes })
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Buffer> {
        let mut buffer = Buffer::zeroed(bytes.len())?;
        buffer.copy_from_slice(bytes);
        Ok(buffer)
    }
}

impl Deref for Buffer {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        match &self.memory {
            Memory::Heap(heap) => &heap[self.used.clone()],
            Memory::Mapped(map) => &map[self.used.clone()],
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.memory {
            Memory::Heap(heap) => &mut heap[self.used.clone()],
            Memory::Mapped(map) => &mut map[self.used.clone()],
        }
    }
}
