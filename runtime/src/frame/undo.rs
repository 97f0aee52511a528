//! What a run has overwritten in the state, kept so that a failed run can put it back.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tegula_plan::{NodeId, Save};

use super::Frame;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Pages;

/// Entries end to end, with no alignment. Each is the saved elements, then their positions if they are
/// scattered, then a [`Trailer`], by which the log is read from its end.
pub(super) struct UndoLog {
    pages: Option<Pages>,
    used: AtomicUsize,
}

#[derive(Clone, Copy)]
struct Trailer {
    state: *mut u8,
    count: usize,
    element_bytes: usize,
    scattered: bool,
}

// The schedule allows each entry this much beside its elements and positions.
const _: () = assert!(size_of::<Trailer>() <= 32);

impl Trailer {
    fn entry_bytes(self) -> usize {
        self.count * (self.element_bytes + if self.scattered { size_of::<i64>() } else { 0 })
            + size_of::<Trailer>()
    }

    /// Visits each piece that the entry at `entry` holds: where it is in the state, and in the entry.
    ///
    /// # Safety
    /// The entry's positions must have been written.
    unsafe fn for_each_piece(self, entry: *mut u8, mut visit: impl FnMut(*mut u8, *mut u8)) {
        let positions = entry.wrapping_add(self.count * self.element_bytes).cast::<i64>();
        for at in 0..self.count {
            // SAFETY: the caller's promise.
            let position = if self.scattered { unsafe { positions.add(at).read_unaligned() } } else { 0 };
            if let Ok(position) = usize::try_from(position) {
                let piece = |base: *mut u8, index: usize| base.wrapping_add(index * self.element_bytes);
                visit(piece(self.state, position), piece(entry, at));
            }
        }
    }
}

impl UndoLog {
    pub fn new(bytes: u64) -> Result<UndoLog> {
        let pages = (bytes > 0).then(|| Pages::reserve(bytes, "the undo log")).transpose()?;
        Ok(UndoLog { pages, used: AtomicUsize::new(0) })
    }

    #[inline]
    pub fn clear(&mut self) {
        *self.used.get_mut() = 0;
    }

    fn reserve(&self, bytes: usize) -> Option<*mut u8> {
        let pages = self.pages.as_ref()?;
        let grown = |used: usize| Some(used + bytes).filter(|&used| used <= pages.len());
        self.used.fetch_update(Relaxed, Relaxed, grown).ok().map(|start| pages.at(start as u64))
    }

    /// Puts back all that was saved, newest first.
    ///
    /// # Safety
    /// The states that it was saved from must still be there, with nothing else using them.
    pub unsafe fn restore(&mut self) {
        let Some(pages) = &self.pages else { return };
        let used = self.used.get_mut();
        while *used > 0 {
            // SAFETY: `save` wrote a whole entry that ends here; and the caller's promise.
            unsafe {
                let trailer =
                    pages.at((*used - size_of::<Trailer>()) as u64).cast::<Trailer>().read_unaligned();
                *used -= trailer.entry_bytes();
                let put_back = |state: *mut u8, saved: *mut u8| {
                    state.copy_from_nonoverlapping(saved, trailer.element_bytes)
                };
                trailer.for_each_piece(pages.at(*used as u64), put_back);
            }
        }
    }
}

impl Frame {
    pub(super) fn save(&self, node: NodeId, save: &Save) {
        let state = self.address(&save.state);
        let trailer = match &save.elements {
            None => Trailer { state, count: 1, element_bytes: self.bytes(&save.state), scattered: false },
            Some((positions, element_bytes)) => Trailer {
                state,
                count: self.bytes(positions) / size_of::<i64>(),
                element_bytes: *element_bytes as usize,
                scattered: true,
            },
        };
        let Some(entry) = self.undo.reserve(trailer.entry_bytes()) else {
            let message = "the plan's undo log is too small; this is a fault in Tegula, please report it";
            return self.fail(node, Error::new(ErrorKind::Plan, message));
        };
        // SAFETY: the entry is this step's alone, each position is in the state, and nothing writes to
        // the state or the positions until this step is done.
        unsafe {
            if let Some((positions, _)) = &save.elements {
                let to = entry.add(trailer.count * trailer.element_bytes);
                to.copy_from_nonoverlapping(self.address(positions), trailer.count * size_of::<i64>());
            }
            trailer.for_each_piece(entry, |state, saved| {
                saved.copy_from_nonoverlapping(state, trailer.element_bytes)
            });
            entry
                .add(trailer.entry_bytes() - size_of::<Trailer>())
                .cast::<Trailer>()
                .write_unaligned(trailer);
        }
        if let Some(gpus) = &self.offload {
            let (offset, bytes) = (self.size(save.state.offset) as u64, trailer.element_bytes as u64);
            let note = |piece: *mut u8, _| {
                let start = offset + (piece.addr() - state.addr()) as u64;
                gpus.note_saved(save.state.buffer, start..start + bytes);
            };
            // SAFETY: the positions have just been written.
            unsafe { trailer.for_each_piece(entry, note) };
        }
    }
}
