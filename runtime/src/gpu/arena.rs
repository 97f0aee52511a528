//! Lays a plan's buffers out in as few of a GPU's as its limits allow.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use wgpu::BufferUsages;

use super::device::Device;
use crate::error::Result;

/// A binding's length is a multiple of this, and not 0.
pub(super) const BINDING_UNIT: u64 = 16;

/// Some drivers accept longer buffers than they can address.
const LONGEST_SHARED: u64 = 1 << 30;

pub(super) const WORKING: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

/// Some bytes on a GPU.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub buffer: wgpu::Buffer,
    pub offset: u64,
    pub bytes: u64,
    /// Whether the rest of its last word belongs to nothing else.
    pub padded: bool,
}

impl Place {
    /// In a buffer of its own.
    pub fn new(device: &Device, label: &str, bytes: u64, usage: BufferUsages) -> Result<Place> {
        Ok(Place { buffer: device.buffer(label, room(bytes), usage)?, offset: 0, bytes, padded: true })
    }

    pub fn part(&self, offset: u64, bytes: u64) -> Place {
        let padded = self.padded && offset + bytes == self.bytes;
        Place { buffer: self.buffer.clone(), offset: self.offset + offset, bytes, padded }
    }

    pub fn allows(&self, usage: BufferUsages) -> bool {
        self.buffer.usage().contains(usage)
    }

    /// Whether writing it in whole words harms nothing else.
    pub fn owns_words(&self) -> bool {
        self.offset.is_multiple_of(4) && (self.padded || self.bytes.is_multiple_of(4))
    }

    /// The least range around it that starts at a multiple of `alignment` and is whole words.
    pub fn widened(&self, alignment: u64) -> Place {
        let offset = self.offset - self.offset % alignment;
        let bytes = (self.offset + self.bytes).next_multiple_of(4) - offset;
        Place { buffer: self.buffer.clone(), offset, bytes, padded: false }
    }
}

/// The length of a binding that holds this many bytes.
pub(super) fn room(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(BINDING_UNIT)
}

/// A place for each of `ranges`, which are offsets and lengths. Those that were apart stay apart.
pub(super) fn allocate(device: &Device, label: &str, ranges: &[(u64, u64)]) -> Result<Vec<Place>> {
    let longest = device.limits.max_buffer_size.min(LONGEST_SHARED);
    let spots = lay_out(ranges, device.alignment(), longest);
    let mut lengths = Vec::new();
    for (&(buffer, offset), &(_, bytes)) in spots.iter().zip(ranges) {
        lengths.resize(lengths.len().max(buffer + 1), 0);
        lengths[buffer] = lengths[buffer].max(offset + room(bytes));
    }
    let buffers = lengths.iter().map(|&bytes| device.buffer(label, bytes, WORKING));
    let buffers = buffers.collect::<Result<Vec<_>>>()?;
    let place = |(&(buffer, offset), &(_, bytes)): (&(usize, u64), &(u64, u64))| Place {
        buffer: buffers[buffer].clone(),
        offset,
        bytes,
        padded: true,
    };
    Ok(spots.iter().zip(ranges).map(place).collect())
}

/// The buffer and offset of each range. Only a range that is longer than `longest` goes beyond that.
fn lay_out(ranges: &[(u64, u64)], alignment: u64, longest: u64) -> Vec<(usize, u64)> {
    let mut order: Vec<usize> = (0..ranges.len()).collect();
    order.sort_unstable_by_key(|&at| ranges[at]);
    let mut spots = vec![(0, 0); ranges.len()];
    // The old and new ends of those that the sweep is in, and the latest new end of those before it.
    let (mut open, mut floor) = (BinaryHeap::new(), (0, 0));
    for at in order {
        let (offset, bytes) = ranges[at];
        while let Some(&Reverse((old_end, new_end))) = open.peek()
            && old_end <= offset
        {
            floor = floor.max(new_end);
            open.pop();
        }
        let (buffer, start) = floor;
        spots[at] = if start > 0 && start + room(bytes) > longest { (buffer + 1, 0) } else { floor };
        let new_end = (spots[at].0, (spots[at].1 + room(bytes)).next_multiple_of(alignment));
        open.push(Reverse((offset + bytes, new_end)));
    }
    spots
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_that_were_apart_stay_apart_aligned_and_within_the_limit() {
        let ranges: Vec<(u64, u64)> = (0..200).map(|k| (k * k % 53 * 64, 1 + k * 37 % 700)).collect();
        let spots = lay_out(&ranges, 256, 2048);
        for (&(offset, bytes), &(buffer, start)) in ranges.iter().zip(&spots) {
            assert!(start % 256 == 0 && start + room(bytes) <= 2048);
            for (&(later, length), &(other, at)) in ranges.iter().zip(&spots) {
                let apart = buffer != other || start + room(bytes) <= at || at + room(length) <= start;
                assert!(apart || offset + bytes > later);
            }
        }
    }
}
