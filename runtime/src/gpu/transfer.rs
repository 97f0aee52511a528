//! Moves bytes between the host and a GPU: through pooled staging buffers, or by mapping the GPU's own
//! where the two share their memory.

use std::num::NonZero;
use std::sync::{Arc, OnceLock};

use wgpu::{BufferUsages, MapMode};

use super::arena::Place;
use super::commands::{Commands, Spare};
use super::device::{Device, Stop, Submission};
use crate::error::Result;

/// An upload of this much is submitted at once, so that it travels while the host fills the next part.
const UPLOAD_CHUNK: usize = 8 << 20;

/// The most staging buffers that are kept for downloads.
const MOST_LANDINGS: usize = 64;

/// Bytes on their way to the host.
pub(super) struct Download {
    landing: Place,
    mapped: Arc<OnceLock<bool>>,
}

impl Commands {
    /// `bytes` is as long as `to`, and is free again when this returns.
    pub fn upload(&mut self, bytes: &[u8], to: &Place, stop: Stop) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        if to.allows(BufferUsages::MAP_WRITE) {
            return self.mapped(to, MapMode::Write, stop, |slice, start| {
                let mut view = slice.get_mapped_range_mut().ok()?;
                view.slice(start..start + bytes.len()).copy_from_slice(bytes);
                Some(())
            });
        }
        if !(to.owns_words() && to.allows(BufferUsages::COPY_DST)) {
            let transit = self.spare(Spare::Transit, to.bytes)?;
            self.upload(bytes, &transit, stop)?;
            return self.copy(&transit, to, stop);
        }
        for (offset, chunk) in (to.offset..).step_by(UPLOAD_CHUNK).zip(bytes.chunks(UPLOAD_CHUNK)) {
            let length = NonZero::new(chunk.len().next_multiple_of(4) as u64).expect("no chunk is empty");
            let staged = self.belt.allocate(length, NonZero::new(wgpu::MAP_ALIGNMENT).expect("it is 8"));
            let mut view = staged.get_mapped_range_mut().map_err(|_| self.device.lose("was lost"))?;
            view.slice(..chunk.len()).copy_from_slice(chunk);
            drop(view);
            let (staging, start) = (staged.buffer().clone(), staged.offset());
            self.encoder().copy_buffer_to_buffer(&staging, start, &to.buffer, offset, length.get());
            if chunk.len() == UPLOAD_CHUNK {
                self.flush(stop)?;
            }
        }
        Ok(())
    }

    /// Waits for `from`, which is as long as `bytes`.
    pub fn download(&mut self, from: &Place, bytes: &mut [u8], stop: Stop) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        if from.allows(BufferUsages::MAP_READ) {
            return self.mapped(from, MapMode::Read, stop, |slice, start| {
                bytes.copy_from_slice(&slice.get_mapped_range().ok()?[start..start + bytes.len()]);
                Some(())
            });
        }
        let download = self.send(from, stop)?;
        self.flush(stop)?;
        let landing = download.receive(&self.device, self.latest().as_ref(), bytes, stop)?;
        self.recycle(landing);
        Ok(())
    }

    /// Starts a download, which is not empty, with the next submission.
    pub fn send(&mut self, from: &Place, stop: Stop) -> Result<Download> {
        if !from.allows(BufferUsages::COPY_SRC) {
            let transit = self.spare(Spare::Transit, from.bytes)?;
            self.copy(from, &transit, stop)?;
            return self.send(&transit, stop);
        }
        let words = from.widened(4);
        let fits = self.landings.iter().enumerate().filter(|(_, free)| free.size() >= words.bytes);
        let buffer = match fits.min_by_key(|(_, free)| free.size()) {
            Some((at, _)) => self.landings.swap_remove(at),
            None => {
                // One that is too short was for an earlier value of some per-run dim.
                self.landings.pop();
                self.device.buffer(
                    "a download",
                    words.bytes,
                    BufferUsages::MAP_READ | BufferUsages::COPY_DST,
                )?
            }
        };
        self.encoder().copy_buffer_to_buffer(&from.buffer, words.offset, &buffer, 0, words.bytes);
        let mapped = Arc::new(OnceLock::new());
        self.mappings.push((buffer.clone(), words.bytes, mapped.clone()));
        let landing = Place { buffer, offset: from.offset - words.offset, bytes: from.bytes, padded: true };
        Ok(Download { landing, mapped })
    }

    pub fn recycle(&mut self, landing: wgpu::Buffer) {
        if self.landings.len() < MOST_LANDINGS {
            self.landings.push(landing);
        }
    }

    /// Maps the words around `place` once the GPU has finished with its buffer, and visits them with
    /// the place's offset among them.
    fn mapped(
        &mut self,
        place: &Place,
        mode: MapMode,
        stop: Stop,
        visit: impl FnOnce(wgpu::BufferSlice, usize) -> Option<()>,
    ) -> Result<()> {
        self.flush(stop)?;
        let words = place.widened(wgpu::MAP_ALIGNMENT);
        let slice = place.buffer.slice(words.offset..words.offset + words.bytes);
        let (mapped, start) = (Arc::new(OnceLock::new()), (place.offset - words.offset) as usize);
        let outcome = mapped.clone();
        slice.map_async(mode, move |result| _ = outcome.set(result.is_ok()));
        // A buffer that is idle is mapped by any poll, without waiting for other work.
        drop(self.device.gpu.poll(wgpu::PollType::Poll));
        let waited = self.device.wait(self.latest().as_ref(), &mapped, stop);
        let visited = waited.and_then(|()| visit(slice, start).ok_or_else(|| self.device.lose("was lost")));
        if !self.device.is_lost() {
            place.buffer.unmap();
        }
        visited
    }
}

impl Download {
    /// Waits for it, once `after` or an earlier submission has taken it. Gives its staging buffer.
    pub fn receive(
        self,
        device: &Device,
        after: Option<&Submission>,
        bytes: &mut [u8],
        stop: Stop,
    ) -> Result<wgpu::Buffer> {
        device.wait(after, &self.mapped, stop)?;
        let Download { landing, .. } = self;
        let view = landing
            .buffer
            .get_mapped_range(..landing.widened(4).bytes)
            .map_err(|_| device.lose("was lost"))?;
        bytes.copy_from_slice(&view[landing.offset as usize..][..bytes.len()]);
        drop(view);
        landing.buffer.unmap();
        Ok(landing.buffer)
    }
}
